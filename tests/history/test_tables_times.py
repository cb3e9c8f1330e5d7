"""Times, their order, and the periods that they make."""

import re
from datetime import datetime
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest

from hedgerow.contract.base import ID_PATTERN
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables import read_tables


@pytest.fixture
def read(tmp_path):
    """Reads a table with these times, whose outcomes are 2, 3, 4 and so on."""

    def read(times, parquet=False, long=False, **options):
        frame = pd.DataFrame({"time": times, "a": 5.0, "b": 6.0, "outcome": np.arange(len(times)) + 2})
        if long:
            frame = frame.melt(["time", "outcome"], var_name="expert", value_name="prediction")
        path = tmp_path / "upload"
        if parquet:
            pl.DataFrame({name: list(column) for name, column in frame.items()}).write_parquet(path)
        else:
            frame.to_csv(path, index=False)
        (table,), _ = read_tables(path, TableOptions(**options))
        assert len(set(table.ids)) == len(table.ids)
        assert all(re.fullmatch(ID_PATTERN, id_) for id_ in table.ids)
        return table

    return read


def file_order(table):
    return (table.outcomes[:, 0] - 2).tolist()


DAYS = ["2023-12-31", "2024-01-02"]
MORNINGS = ["2023-12-31T06:00:00", "2024-01-02T06:00:00"]


@pytest.mark.parametrize(
    ("times", "options", "ids"),
    [
        (["2024-01-02", "2023-12-31"], {}, DAYS),
        (["2024-01-02 00:00:00", "2023-12-31"], {}, DAYS),
        (["2024/1/2", "2023/12/31"], {}, DAYS),
        (["02.01.2024", "31.12.2023"], {}, DAYS),
        (["1/2/24", "12/31/23"], {}, DAYS),
        (["02/01/24", "31/12/23"], {"time_format": "day-first"}, DAYS),
        (["24-01-02", "23-12-31"], {"time_format": "year-first"}, DAYS),
        (["2 Jan 2024", "31 December 2023"], {}, DAYS),
        (["Jan 2, 2024", "Dec 31, 2023"], {}, DAYS),
        ([20240102, 20231231], {}, DAYS),
        ([1704153600, 1703980800], {}, DAYS),
        ([1704153600000, 1703980800000], {}, DAYS),
        ([45293, 45291], {"time_format": "serial"}, DAYS),
        ([45293, 45291], {"time_format": "number"}, ["45291", "45293"]),
        (["2024-01-02T06:00", "2023-12-31 06:00:00"], {}, MORNINGS),
        (["1/2/2024 6:00 AM", "12/31/2023 6:00 AM"], {}, MORNINGS),
        (["01/03/2024", "01/02/2024"], {"time_format": "month-first"}, ["2024-01-02", "2024-01-03"]),
        (["2024-01-02T00:00+01:00", "2023-12-31T00:00+01:00"], {}, DAYS),
        (
            ["2024-01-01T09:00Z", "2024-01-01T12:00+0530"],
            {"delay": 0},
            ["2024-01-01T06:30:00Z", "2024-01-01T09:00:00Z"],
        ),
        (
            ["2024-01-01 09:00:00.5", "2024-01-01 09:00"],
            {"delay": 0},
            ["2024-01-01T09:00:00", "2024-01-01T09:00:00.500000"],
        ),
        (["2007-10", "2007-2"], {}, ["2007-02", "2007-10"]),
        (["Q1 1969", "1968-Q4"], {}, ["1968Q4", "1969Q1"]),
        (["2024-W10", "2024-W01"], {}, ["2024-01-01", "2024-03-04"]),
        (["10.0", "9"], {}, ["9", "10"]),
        ([0.5, -2], {}, ["t-2", "0.5"]),
    ],
)
def test_spellings_are_sorted_and_get_the_same_ids(read, times, options, ids):
    table = read(times, **options)
    assert (table.ids, file_order(table)) == (ids, [1, 0])


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (["01/02/2024", "01/03/2024"], {}, "Row 2.*'day-first', 'month-first'"),
        (["24-01-02", "23-12-31"], {}, "'year-first', 'day-first'"),
        (["12/31/68", "12/31/69"], {}, "Row 2.*not a time"),
        (["13/01/2024", "01/14/2024"], {}, "Row 3.*not a time"),
        (["2024-01-01", "soon"], {}, "Row 3, column 'time': 'soon'"),
        (["2024-01-01", ""], {}, "Row 3.*empty cell"),
        (["2024-02-30"], {}, "not a time"),
        ([1, "x"], {}, "Row 3"),
        (["r1", "r2"], {}, "`time_format` to `text`"),
        ([45293, 45294], {}, "`serial`"),
        (["2024-01-01 01:00+01:00", "2024-01-02 01:00"], {}, "Row 3.*no offset"),
        (["2024-01-01 01:00", "2024-01-01 02:00"], {}, "`block`.*`delay`"),
        ([1, 2], {"block": "1d"}, "needs dates"),
        (DAYS, {"timezone": "Europe/Atlantis"}, "unknown"),
        (["2024-01-02 01:00+09:00", "2024-01-01 20:00Z"], {"block": "1d"}, "`timezone`"),
        ([f"2023-10-29 {time}" for time in ("03:00", "02:00", "02:00")], {"delay": 0}, "clocks go back"),
    ],
)
def test_doubtful_times_are_refused(read, times, options, message):
    with pytest.raises(InvalidError, match=message):
        read(times, **options)


def test_rows_that_share_a_time_keep_their_order(read):
    table = read([2, 1, 2, 1])
    assert (table.ids, table.starts.tolist(), file_order(table)) == (["1", "2"], [0, 2, 4], [1, 3, 0, 2])
    assert read([2, 1, 2, 2], block="row").ids == ["1", "2", "2@2", "2@3"]


def test_text_names_periods_in_file_order(read):
    table = read(["week 9", "week 10", "week 9"], time_format="text")
    assert (table.ids, file_order(table)) == (["week+9", "week+10"], [0, 2, 1])


@pytest.mark.parametrize(
    ("block", "ids"),
    [
        ("6h", ["2023-12-31T18:00:00", "2024-01-01T00:00:00", "2024-01-07T12:00:00", "2024-02-01T00:00:00"]),
        ("1d", ["2023-12-31", "2024-01-01", "2024-01-07", "2024-02-01"]),
        ("1w", ["2023-12-25", "2024-01-01", "2024-01-29"]),
        ("1mo", ["2023-12", "2024-01", "2024-02"]),
        ("1q", ["2023Q4", "2024Q1"]),
        ("1y", ["2023", "2024"]),
    ],
)
def test_blocks(read, block, ids):
    times = ["2023-12-31 23:59", "2024-01-01 00:00", "2024-01-07 13:00", "2024-02-01 05:00"]
    assert read(times, block=block).ids == ids


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize("written", ["local", "offsets", "utc", "parquet"])
@pytest.mark.parametrize(
    ("zone", "eve", "hours"),
    [
        ("Europe/Berlin", "2023-03-25", 23),
        ("Europe/Berlin", "2023-10-28", 25),
        ("America/Chicago", "2023-11-04", 25),
    ],
)
def test_daylight_saving_days(read, zone, eve, hours, written, long):
    times = pd.date_range(eve, periods=2 * (48 + hours), freq="30min", tz=zone)
    options = {"long": long, "parquet": written == "parquet"}
    if written == "local":
        times = times.tz_localize(None)
    elif written == "utc":
        times, options["timezone"] = times.tz_convert("UTC"), zone
    days = read(times, block="1d", **options)
    assert (days.ids[0], np.diff(days.starts).tolist()) == (eve, [48, 2 * hours, 48])
    assert file_order(days) == list(range(len(times)))
    assert np.diff(read(times, block="1h", **options).starts).tolist() == [2] * (48 + hours)
    assert len(read(times, delay=0, **options).ids) == len(times)


def test_repeat_on_an_ordinary_night_is_a_duplicate(read):
    with pytest.raises(InvalidError, match="already has a value"):
        read(["2023-10-22 02:00", "2023-10-22 02:00"], long=True, block="1d")


@pytest.mark.parametrize(
    "spell",
    [
        "{0:%d.%m.%Y %H:%M} - {1:%d.%m.%Y %H:%M}",
        "{0:%d/%m/%Y %H:%M} - {1:%d/%m/%Y %H:%M} (CET/CEST)",
        "{0:%F %H:%M}-{1:%H:%M}",
        "{0:%F %H:%M} to {1:%H:%M}",
        "{0:%FT%H:%M}/{1:%FT%H:%M}",
    ],
)
def test_intervals_are_read_as_their_starts(read, spell):
    edges = pd.date_range("2027-01-14 22:00", periods=4, freq="h")
    times = [spell.format(*pair) for pair in pairwise(edges)]
    table = read(times, block="1d")
    assert (table.ids, table.starts.tolist()) == (["2027-01-14", "2027-01-15"], [0, 2, 3])
    with pytest.raises(InvalidError, match=r"`block`.*`delay`"):
        read(times)


def test_a_dash_before_the_clock_is_no_interval(read):
    with pytest.raises(InvalidError, match="not a time"):
        read(["2027-01-14 - 06:00", "2027-01-14 - 07:00"])


@pytest.mark.parametrize("header", ["date,clock", "Date,Time"])
@pytest.mark.parametrize("clocks", [("23:45", "00:00"), ("11:45 PM", "12:00 AM"), ("23:45-00:00", "00:00-00:15")])
def test_date_and_clock_in_two_columns(tmp_path, header, clocks):
    path = tmp_path / "upload"
    path.write_text(f"{header},a,outcome\n15.01.2027,{clocks[1]},5,6\n14.01.2027,{clocks[0]},5,7\n")
    with pytest.raises(InvalidError, match=f"`time`: '{header}'"):
        read_tables(path, TableOptions())
    for time in (header, header.split(",")):
        (table,), _ = read_tables(path, TableOptions(time=time, delay=0))
        assert table.ids == ["2027-01-14T23:45:00", "2027-01-15T00:00:00"]


@pytest.mark.parametrize(
    ("zone", "day"), [("Europe/London", "01"), ("UTC", "01"), ("+02:00", "02"), ("UTC+5:30", "02"), ("-0300", "01")]
)
def test_zones_are_areas_or_offsets(read, zone, day):
    assert read(["2027-07-01T22:30Z"], block="1d", timezone=zone).ids == [f"2027-07-{day}"]


@pytest.mark.parametrize("zone", ["BST", "IST", "EST", "cet", "Europe", "../UTC", ""])
def test_abbreviations_are_no_zones(read, zone):
    with pytest.raises(InvalidError, match="Europe/London"):
        read(["2027-07-01T22:30Z"], timezone=zone)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "CET", "Etc/GMT-1"])
@pytest.mark.parametrize("unit", ["ns", "us"])
def test_parquet_keeps_each_columns_zone(tmp_path, zone, unit):
    times = pl.Series([datetime(2027, 1, 1, 22), datetime(2027, 1, 1, 23)], dtype=pl.Datetime(unit, "UTC"))
    frame = pl.DataFrame({"noted": times, "time": times.dt.convert_time_zone(zone), "a": 5.5, "outcome": 6.5})
    frame.write_parquet(tmp_path / "upload")
    (table,), _ = read_tables(tmp_path / "upload", TableOptions(block="1d"))
    assert table.ids == ["2027-01-01", "2027-01-02"]


def test_times_that_drifted_are_put_back_and_meant_fractions_are_kept(read):
    drifted = ["2027-01-01 22:00:00", "2027-01-01 22:59:59.995", "2027-01-01 23:59:59.990"]
    assert read(drifted, block="1d").starts.tolist() == [0, 2, 3]
    day_ends = ["2027-01-01 23:59:59.999", "2027-01-02 23:59:59.999"]
    assert read(day_ends, block="1d").ids == ["2027-01-01", "2027-01-02"]
    assert len(read(["2027-01-01 09:00:00", "2027-01-01 09:00:00.1"], delay=0).ids) == 2
