"""Frames on their way to the reader, and answers on their way back."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from hedgerow.contract import frames
from hedgerow.contract.frames import answer_format, table_like
from hedgerow.contract.tables import TableOptions
from hedgerow.history.tables import Answers, read_forecasts, write_answer

COLUMNS = {"unique_id": ["b", "b", "a"], "ds": ["2027-01-02", "2027-01-03", "2027-01-02"], "ets": [1 / 3, 2.0, 3.0]}


def echo(table, folder):
    """What the client would give if the answer were the first expert's forecasts."""
    read = read_forecasts(frames.table_file(table, folder), TableOptions())
    write_answer(read, Answers(actions=read.predictions[:, :, 0]), folder / "answer", answer_format(table, None, False))
    return table_like(table, (folder / "answer").read_bytes())


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_a_pandas_frame_keeps_its_index_and_its_keys(tmp_path, zone):
    frame = pd.DataFrame(COLUMNS, index=[7, 3, 5]).assign(
        ds=lambda frame: pd.to_datetime(frame.ds).dt.tz_localize(zone)
    )
    answer = echo(frame, tmp_path)
    assert list(answer.columns) == ["unique_id", "cutoff", "ds", "action"]
    pd.testing.assert_frame_equal(answer.drop(columns="cutoff"), frame.rename(columns={"ets": "action"}))
    assert set(answer.cutoff) == {pd.Timestamp("2027-01-01", tz=zone)}


def test_other_tables_come_back_as_their_own_kind(tmp_path):
    assert echo(pl.DataFrame(COLUMNS), tmp_path)["action"].to_list() == COLUMNS["ets"]
    assert echo(COLUMNS, tmp_path)["action"] == COLUMNS["ets"]
    assert echo(pl.DataFrame(COLUMNS).to_dicts(), tmp_path)[2] == {
        "series": "a",
        "cutoff": "2027-01-01",
        "time": "2027-01-02",
        "action": 3,
    }
    long = pl.DataFrame(COLUMNS).with_columns(gbm=5.0).unpivot(index=["unique_id", "ds"])
    answer = echo(long.rename({"variable": "expert", "value": "prediction"}), tmp_path)
    assert answer.select("series", "action").rows() == list(zip("bba", COLUMNS["ets"], strict=True))


def test_a_long_frame_reads_as_a_short_one_does(tmp_path, monkeypatch):
    frame = pd.DataFrame(COLUMNS).assign(ds=lambda frame: pd.to_datetime(frame.ds), gbm=[np.nan, 1e-300, 5])
    short = read_forecasts(frames.table_file(frame, tmp_path), TableOptions())
    monkeypatch.setattr(frames, "LONG_FRAME", 1)
    long = read_forecasts(frames.table_file(frame, tmp_path), TableOptions())
    assert (short.reading.format, long.reading.format) == ("csv", "parquet")
    for name in ("series_names", "series", "times", "cutoffs", "experts", "predictions"):
        np.testing.assert_array_equal(getattr(long, name), getattr(short, name))


@pytest.mark.parametrize("library", [pd, pl])
def test_names_and_numbers_come_back_exactly(tmp_path, library):
    names, values = ["007", "-1", "=1+1", "null"], [0.1 + 0.2, 1 / 3, 2.0, 5e-324]
    long = {"series": names * 2, "cutoff": 1, "time": 2, "expert": [*"aaaabbbb"], "prediction": values * 2}
    answer = echo(library.DataFrame(long), tmp_path)
    assert dict(zip(answer["series"], answer["action"], strict=True)) == dict(zip(names, values, strict=True))
    assert list(answer["time"]) == [2] * 4
