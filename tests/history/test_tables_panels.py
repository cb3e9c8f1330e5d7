"""A panel's tables as other tools write them: which columns are experts, which rows are data, and what matched."""

import json
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pytest

from hedgerow import limits
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError, TooLargeError, UnavailableError
from hedgerow.history.tables import (
    Answers,
    answer_bytes,
    files,
    last_values,
    read_forecasts,
    read_history,
    read_outcomes,
    read_tables,
    write_answer,
)
from tests.history.test_tables_windows import windows

MONTHS = pd.date_range("2027-01-01", periods=14, freq="MS")
FRAME = windows(MONTHS, range(1, 11), 2, ["04", "17"]).drop(columns=["fold", "horizon"])
FORECASTS, TRUTH = FRAME.drop(columns="outcome"), FRAME[["series", "time", "outcome"]].drop_duplicates()


def csv(frame):
    return frame.to_csv(index=False).encode()


@pytest.fixture
def read(tmp_path):
    def read(frame, truth=None, task=None, **options):
        (tmp_path / "table").write_bytes(csv(frame))
        if truth is not None:
            (tmp_path / "truth.csv").write_bytes(csv(truth))
        apart = None if truth is None else tmp_path / "truth.csv"
        return read_history(tmp_path / "table", TableOptions(**options), task, apart)

    return read


def test_series_that_go_unscored_are_named_with_the_file(read):
    reading = read(FORECASTS, TRUTH.replace({"series": {"04": "4"}})).forecasts.reading
    assert (reading.unscored_series, reading.unmatched_outcomes, reading.outcomes_file) == (["04"], 11, "truth.csv")
    assert reading.warnings == ["1 of 2 series have no outcome, and are not scored: '04'. Only the outcomes have '4'."]
    assert read(FORECASTS, TRUTH).forecasts.reading.warnings == []


def test_outcomes_on_another_calendar_are_noticed(read):
    days = pd.DataFrame({"time": range(71), "outcome": 100.0})
    weekly = windows(range(0, 71, 7), range(1, 11), 1)[["cutoff", "time", "a", "b"]]
    assert read(weekly, days).forecasts.reading.warnings[0].startswith("6 of 7 outcomes lie between")
    with pytest.raises(InvalidError, match=r"are for '2027-02-01'.*outcomes for '2027-02-28'"):
        read(FORECASTS, TRUTH.assign(time=TRUTH.time + pd.offsets.MonthEnd()))


def test_it_is_said_when_nothing_could_be_learned(read):
    [warning] = read(FORECASTS, TRUTH.assign(as_of="2030-01-01")).forecasts.reading.warnings
    assert warning.startswith("No outcome was known before any cutoff")


def test_outcomes_must_agree_wherever_they_stand(read):
    named = {"columns": {"outcome": "actual"}}
    assert read(FRAME.rename(**named), TRUTH.rename(**named), outcome="actual").forecasts.experts == ["a", "b"]
    with pytest.raises(InvalidError, match=r"beside the forecasts, and .* in 'truth.csv'"):
        read(FRAME, TRUTH.assign(outcome=TRUTH.outcome + 1))
    with pytest.raises(InvalidError, match="Rows 3 and 4 give different outcomes"):
        read(FRAME.assign(outcome=FRAME.outcome + FRAME.index))


def test_the_truth_s_time_may_have_any_name(read):
    truth = TRUTH.rename(columns={"time": "week"})
    for history in (read(FORECASTS, truth), read(FORECASTS, truth.assign(loaded="2030-01-01"), time="week")):
        assert last_values(history.forecasts, history.outcomes) == pytest.approx(FRAME.outcome.to_numpy())


def test_a_period_may_be_forecast_until_it_is_published(read):
    nowcasts = FRAME.assign(cutoff=FRAME.cutoff + pd.DateOffset(months=1, days=14))
    published = TRUTH.assign(vintage_date=TRUTH.time + pd.DateOffset(months=1, days=5))
    assert read(nowcasts.drop(columns="outcome"), published).forecasts.reading.horizons == [0, 1]
    assert read_forecasts(csv(nowcasts[:2]), TableOptions()).layout.horizon_number(1) == 0
    held = read(nowcasts, first_horizon=0)
    assert (held.outcomes.as_of[:10] > np.unique(held.forecasts.cutoffs)).all()
    for truth in (None, TRUTH.assign(as_of=TRUTH.time)):
        with pytest.raises(InvalidError, match=r"Row 2: .* is not after its cutoff"):
            read(nowcasts, truth)


def test_a_live_call_answers_a_series_called_total_and_says_what_it_passed_over():
    body = b"series,cutoff,time,a\n1,1,2,10\n2,1,2,20\nTotal,1,2,30\nSource: us\n"
    read = read_forecasts(body, TableOptions())
    answer = json.loads(answer_bytes(read, Answers(actions=read.predictions[:, 0])))
    assert [row["series"] for row in answer["rows"]] == ["1", "2", "Total"]
    assert answer["passed_over"] == {"5": "Source: us"}


def test_newcomers_in_a_live_call_are_judged_as_in_a_backtest(read):
    frame = FRAME.assign(price=2.49, promo=(FRAME.index % 7 == 0) * 1, new=FRAME.a * 1.2)
    with pytest.raises(InvalidError, match=r"'price' is no forecast.*'promo'\. .*`experts`"):
        read(frame)
    live = csv(frame.drop(columns="outcome"))
    with pytest.raises(InvalidError, match=r"'price' is no forecast.*'promo'\. .*`experts`"):
        read_forecasts(live, TableOptions(), "forecast", experts=["a", "b"])
    assert len(read_forecasts(live, TableOptions(), "forecast", experts=["a", "b", "price", "promo"]).experts) == 5


@pytest.mark.parametrize("kind", ["copy", "error", "size of the error"])
def test_a_column_from_which_the_outcome_follows_is_refused(read, kind):
    centred = (FRAME[["a", "b", "outcome"]] - 100).round(1)
    error = (FRAME.a - FRAME.outcome).round(1)
    leak = {"copy": centred.outcome, "error": error, "size of the error": error.abs()}[kind]
    with pytest.raises(InvalidError, match=r"'leak' gives the outcome away.*`experts`"):
        read(FRAME.assign(**centred, leak=leak))


@pytest.mark.parametrize("names", [("a_lower", "a_upper"), ("Lo.80", "Hi.80"), ("a_q0.05", "a_q0.95")])
def test_bounds_and_levels_are_no_experts(read, names):
    reading = read(FRAME.assign(**dict.fromkeys(names, FRAME.a))).forecasts.reading
    assert (reading.experts, reading.ignored) == (["a", "b"], list(names))


@pytest.mark.parametrize("spell", ["{}_q{:.3f}", "{}_ql{}", "{}-ql{}"])
def test_levels_in_other_tools_names(read, spell):
    named = {spell.format(name, level): FRAME[name] + 9 * level for name in "ab" for level in (0.1, 0.5)}
    forecasts = read(FRAME.drop(columns=["a", "b"]).assign(**named)).forecasts
    assert (forecasts.task, forecasts.experts, forecasts.levels) == ("quantiles", ["a", "b"], [0.1, 0.5])


def test_a_column_of_models_beside_a_column_for_each_level(read):
    long = FRAME.melt(list(FRAME.columns[:-2]), var_name="model", value_name="mean")
    forecasts = read(long.assign(**{"0.1": long["mean"] - 1, "0.9": long["mean"] + 2}), expert="model").forecasts
    assert forecasts.levels == [0.1, 0.9]
    assert forecasts.predictions[0].ravel() == pytest.approx([FRAME[name][0] + by for by in (-1, 2) for name in "ab"])


def test_a_point_and_a_median_stand_in_for_each_other():
    body = b"cutoff,time,ets,ets-lo-80,ets-hi-80,nn,nn-median,nn-lo-80,nn-hi-80,tf-median,tf-lo-80,tf-hi-80\n"
    body += b"1,2,10,8,12,20,21,18,22,30,28,32\n"
    points = read_forecasts(body, TableOptions(), "forecast")
    assert (points.experts, points.predictions[0, 0].tolist()) == (["ets", "nn", "tf"], [10, 20, 30])
    assert read_forecasts(body, TableOptions(), "quantiles", [0.1, 0.5, 0.9]).predictions[0, 1].tolist() == [10, 21, 30]


@pytest.mark.parametrize("spelling", ["%Y %b", "%b-%y", "%B %Y"])
def test_spellings_of_months(read, spelling):
    spelled = FRAME.assign(time=FRAME.time.dt.strftime(spelling), cutoff=FRAME.cutoff.dt.strftime(spelling))
    assert read(spelled).forecasts.times.tolist() == FRAME.time.to_numpy("M8[us]").astype(int).tolist()


@pytest.mark.parametrize("frequency", ["M", "Q-DEC", "W-SUN", "D", "h"])
def test_pandas_periods_in_parquet(tmp_path, frequency):
    periods = pd.period_range("2027-02-03", periods=3, freq=frequency)
    metadata = {"pandas": json.dumps({"columns": [{"field_name": "ds", "numpy_type": str(periods.dtype)}]})}
    pl.DataFrame({"ds": periods.asi8, "a": 1.5}).write_parquet(tmp_path / "table", metadata=metadata)
    starts = periods.start_time.to_numpy("M8[us]").astype(int)
    assert read_forecasts(tmp_path / "table", TableOptions()).times.tolist() == starts.tolist()


def test_the_hour_that_comes_twice_goes_by_row_order(read):
    hours = pd.date_range("2027-10-30 22:00", periods=9, freq="h", tz="Europe/Berlin")
    local = windows(hours.tz_localize(None), [1], 8).drop(columns=["fold", "horizon"])
    with pytest.raises(InvalidError, match="Set `timezone`"):
        read(local)
    forecasts = read(local, timezone="Europe/Berlin").forecasts
    assert (forecasts.times.tolist(), forecasts.horizons.max()) == (hours[1:].as_unit("us").asi8.tolist(), 8)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sku,kind,2027-01,2027-02,2027-03\nx,Actual,1,2,3\n", "times run across"),
        ("model,key,at,value\nACTUAL,actual,2027-01-01,1.5\nets,prediction,2027-01-01,2.5\n", "rows of their own"),
    ],
)
def test_a_shape_that_is_not_read_is_named(tmp_path, text, cause):
    (tmp_path / "table").write_text(text)
    with pytest.raises(InvalidError, match=cause):
        read_history(tmp_path / "table", TableOptions(), None)


@pytest.mark.parametrize("format", ["json", "csv", "parquet"])
def test_a_record_is_read_as_it_is(read, tmp_path, format):
    sent = read(FRAME).forecasts
    answers = Answers(
        actions=sent.predictions.mean(axis=2),
        numbers={"outcome": sent.outcomes},
        columns={"status": np.array(["void"] + ["settled"] * (len(sent) - 1), object)},
        experts=["a", "time"],
        predictions=sent.predictions,
        weights=np.full((len(sent), 2), 0.5),
        by_expert={"no_weight": np.full((len(sent), 2), None)},
    )
    write_answer(sent, answers, tmp_path / "record", format, {"next_cursor": None})
    again = read_history(tmp_path / "record", TableOptions(), None).forecasts
    assert (again.experts, again.series_names) == (["a", "time"], ["04", "17"])
    for name in ("predictions", "outcomes", "times", "cutoffs"):
        np.testing.assert_array_equal(getattr(again, name), getattr(sent, name)[1:])


def test_a_few_records_need_no_file_and_no_database(monkeypatch):
    body = b'[{"unique_id": "x", "cutoff": "2027-01-01", "ds": "2027-01-02", "a": 1}]'
    layout = read_forecasts(body, TableOptions()).layout
    monkeypatch.setattr(files, "connect", None)
    assert read_forecasts(body, TableOptions(), "forecast", None, layout, experts=["a"]).series_names == ["x"]


def test_a_text_that_is_stored_once_counts_for_every_row(tmp_path):
    rows = pl.select(a=pl.repeat(1.5, 30_000), outcome=2.5, notes=pl.lit("x" * 40_000, pl.Categorical))
    rows.write_parquet(tmp_path / "table", statistics=False)
    with pytest.raises(TooLargeError, match="unpacked"):
        read_tables(tmp_path / "table", TableOptions())


@pytest.mark.parametrize(
    "start", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x01", b"\xff\xd8\xff\xe0\0\x10JFIF", b"%PDF-1.7\n"]
)
def test_a_picture_is_no_table(start):
    with pytest.raises(InvalidError, match="no table"):
        read_forecasts(start + b"\xff" * 99, TableOptions())


@pytest.mark.parametrize("writer", ["Python", "DuckDB"])
def test_a_full_temporary_folder_is_named(writer):
    def fill():
        with files.connect() as (db, folder):
            (folder / "full").symlink_to("/dev/full")
            if writer == "Python":
                (folder / "full").write_text("x")
            db.execute("COPY (SELECT 1) TO ? (FORMAT csv)", [str(folder / "full")])

    with pytest.raises(UnavailableError, match=f"temporary folder {tempfile.gettempdir()} is full"):
        fill()


def test_too_many_keys_are_refused_before_any_cell_is_read(monkeypatch):
    monkeypatch.setattr(limits, "PANEL_ROWS", 2)
    body = b"cutoff,time,a,outcome\n" + b"1,2,?,?\n" * 3
    for read in (read_forecasts, read_outcomes):
        with pytest.raises(TooLargeError, match="3 keys"):
            read(body, TableOptions())
