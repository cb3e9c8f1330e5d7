"""Forms, tasks, columns and cells."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hedgerow import limits
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables import read_tables
from tests.conftest import DATA

NAN = math.nan
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real forecasts in ../shared/data are absent")


@pytest.fixture
def read(tmp_path):
    """Reads a CSV file whose rows are given on one line, between ` | `."""

    def read(text, task=None, labels=None, levels=None, **options):
        path = tmp_path / "upload"
        path.write_text(text.replace(" | ", "\n"), encoding="utf-8")
        tables, reading = read_tables(path, TableOptions(**options), task, labels, levels)
        return (tables if len(tables) > 1 else tables[0]), reading

    return read


def test_wide_table_with_gaps_blocks_and_open_periods(read):
    table, reading = read("time,b,a,outcome | 1,1,2,3 | 1,,5, |  | 2,,,9 | 3,7,NA,8 | 4,6,5, | 5,4,3,", delay=2)
    assert (table.task, table.experts, table.ids) == ("forecast", ["a", "b"], ["1", "3", "4", "5"])
    assert_array_equal(table.predictions[:, 0], [[2, 1], [5, NAN], [NAN, 7], [5, 6], [3, 4]])
    assert_array_equal(table.outcomes[:, 0], [3, NAN, 8, NAN, NAN])
    assert table.starts.tolist() == [0, 2, 3, 4, 5]
    assert table.lines.tolist() == [2, 3, 6, 7, 8]
    assert (table.known, table.delay, table.timed) == (2, 2, True)
    assert table.predictions.flags.c_contiguous
    assert table.predictions.flags.writeable
    assert (reading.periods, reading.rows, reading.open_periods, reading.resorted) == (4, 5, 2, False)
    assert reading.skipped == {"no expert has a value": 1}


def test_long_table_is_pivoted(read):
    table, reading = read(
        "when,model,yhat,y,run | 2,b,4,,x | 1,b,2,10,x | 1,a,1,10,x | 2,,,20,x | 3,a,,30,x",
        time="when",
        expert="model",
        prediction="yhat",
        outcome="y",
    )
    assert_array_equal(table.predictions[:, 0], [[1, 2], [NAN, 4]])
    assert table.outcomes.tolist() == [[10], [20]]
    assert (reading.form, reading.ignored, reading.resorted) == ("long", ["run"], True)
    assert reading.skipped == {"no expert has a value": 1}


@pytest.mark.parametrize("name", ["series", "Unique ID", "series.id"])
def test_each_series_is_a_table(read, name):
    (eu, na), reading = read(f"{name},time,a,b,outcome | NA,1,1,2,3 | EU,1,4,5,6 | NA,2,7,8, | EU,2,9,,2")
    assert (eu.series, eu.ids, eu.known, eu.lines.tolist()) == ("EU", ["1", "2"], 2, [3, 5])
    assert (na.series, na.known, na.starts.tolist()) == ("NA", 1, [0, 1, 2])
    assert na.predictions[:, 0].tolist() == [[1, 2], [7, 8]]
    assert (reading.series, reading.open_periods, reading.resorted) == (2, 1, False)


@pytest.mark.parametrize(
    ("text", "given", "task", "choices", "first_row", "outcome"),
    [
        ("a,b,outcome | 0,1.0,1", {}, "vote", [0, 1], [[0, 1]], [1]),
        ("a,b,outcome | TRUE,false,True", {}, "vote", [False, True], [[1, 0]], [1]),
        ("a,b,outcome | up,None,down | down,up,up", {}, "vote", ["None", "down", "up"], [[2, 0]], [1]),
        ("a,b,outcome | NA,,EU", {"task": "vote", "labels": ["NA", "EU"]}, "vote", ["NA", "EU"], [[0]], [1]),
        ("a,b,outcome | 3,2,2", {"task": "vote", "labels": [3, 2]}, "vote", [3, 2], [[0, 1]], [1]),
        ("a,b,outcome | 0.25,1,1", {}, "probability", [0, 1], [[0.75, 0], [0.25, 1]], [1]),
        ("a,outcome | 0.25,False", {}, "probability", [False, True], [[0.75], [0.25]], [0]),
        ("a:H,a:A,outcome | 0.7,0.3,H", {}, "probability", ["A", "H"], [[0.3], [0.7]], [1]),
        (
            "a,outcome | 0.25,wet",
            {"task": "probability", "labels": ["wet", "dry"]},
            "probability",
            ["wet", "dry"],
            [[0.75], [0.25]],
            [0],
        ),
        ("a:0.9,a:0.1,b:0.90,outcome | 9,1,8,5", {}, "quantiles", [0.1, 0.9], [[1, NAN], [9, 8]], [5]),
        (
            "a:0.9,outcome | 9,5",
            {"task": "quantiles", "levels": [0.5, 0.9]},
            "quantiles",
            [0.5, 0.9],
            [[NAN], [9]],
            [5],
        ),
        (
            "time,expert,prediction,outcome | 1,a:0.9,9,5 | 1,a:0.1,1,5",
            {},
            "quantiles",
            [0.1, 0.9],
            [[1], [9]],
            [5],
        ),
        ("a,b,outcome | 0.5,1.5,1", {}, "forecast", None, [[0.5, 1.5]], [1]),
        ("lab:v1,lab:v2,outcome | 5,6,7", {}, "forecast", None, [[5, 6]], [7]),
        ("a,b | ,1.5 | 1,1", {"task": "portfolio"}, "portfolio", None, [[NAN, 0]], [NAN, 1.5]),
    ],
)
def test_tasks(read, text, given, task, choices, first_row, outcome):
    table, _ = read(text, **given)
    assert table.task == task
    assert repr(table.labels or table.levels) == repr(choices)
    assert_array_equal(table.predictions[0], first_row)
    assert_array_equal(table.outcomes[0], outcome)


@pytest.mark.parametrize("cell", ["NaN", "nan", "inf", "1e999", "1e200", "true", "#DIV/0!", "12 MW", "1_0", "-", "+-5"])
def test_bad_cell_is_named(read, cell):
    with pytest.raises(InvalidError, match=r"Row 4, column 'b'") as caught:
        read(f"time,a,b,outcome | 1,1,2,3 |  | 2,1,{cell},3")
    assert caught.value.extra == {"row": 4, "column": "b"}


@pytest.mark.parametrize("cell", ["", " ", "NA", "n/a", "#N/A", "null", "NULL", "<NA>"])
def test_missing_marks_are_asleep(read, cell):
    table, _ = read(f"a,b,outcome | 1,2,3 | 1,{cell},3")
    assert_array_equal(table.predictions[1, 0], [1, NAN])


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a;b;outcome | 1,5;1.234;3", {}, [1.5, 1234]),
        ("a;b;outcome | 1.5;1.234;3", {}, [1.5, 1.234]),
        ("a;b;outcome | 1\xa0234,5;-1,5e3;3", {}, [1234.5, -1500]),
        ('a,b,outcome | "1,234","1,234.5",3', {}, [1234, 1234.5]),
        ("a,b,outcome | 1.234,2.345,3", {}, [1.234, 2.345]),
        ("a;b;outcome | 1,234;2;3", {"decimal": "comma"}, [1.234, 2]),
        ("a;b;outcome | 1,234;2;3", {"decimal": "point"}, [1234, 2]),
    ],
)
def test_decimal_marks(read, text, options, expected):
    assert read(text, **options)[0].predictions[0, 0].tolist() == expected


@pytest.mark.parametrize("index", ["", "Unnamed: 0", "index", "ID"])
def test_indexes_remarks_and_empty_columns_are_no_experts(read, index):
    table, reading = read(f"{index},a,b,notes,spare,outcome | 0,1,2,fine,,3 | 1,4,5,,,6")
    assert (table.experts, table.ids, table.timed) == (["a", "b"], ["1", "2"], False)
    assert reading.ignored == [index or "column 1", "notes", "spare"]


def test_names_stay_text(read):
    names = ["A", "a", "c0", "x'); DROP TABLE cells; --"]
    assert read(f"{','.join(names)},outcome | 1,2,3,4,5")[0].experts == names


LONG = "time,expert,prediction,outcome"


@pytest.mark.parametrize(
    ("text", "given", "message"),
    [
        ("", {}, "empty"),
        ("a,outcome", {}, "no rows"),
        ("1.5,2.5 | 3.5,4.5", {"task": "choice"}, "Add a header"),
        ("time,a,b | 1,2,3", {}, "`outcome`.*`task`"),
        ("a,b,outcome | 1,2,", {}, "Set `task`"),
        ("a,outcome | 1,2", {"task": "choice"}, "no outcome column"),
        ("a,outcome | 1,2", {"outcome": "y"}, "'y' is not among 'a', 'outcome'"),
        ("a,outcome | 1,2", {"ignore": ["y"]}, "'y' is not among"),
        ("a,b,outcome | 1,2,3", {"time": "a", "outcome": "a"}, "another option"),
        ("a,a,outcome | 1,2,3", {}, "2 columns are named 'a'"),
        ("a,outcome,Outcome | 1,2,3", {}, "2 columns are named 'outcome'"),
        ("a,,outcome | 1,2,3", {}, "without a name"),
        ("a,b,outcome | 1,2,3 | 1,3", {}, "Row 3 has fewer"),
        ("a,b,outcome | 1,2,3 | 1,234.5,2,3", {}, "Row 3 has more"),
        ("a,b,outcome" + " | 1,2,3" * 99 + " | 1,234.5,2,3", {}, "Row 101 has more"),
        ('a,b,outcome | 1,2,3 | "1,2,3 | 1,2,3', {}, "Row 2 or the next.*never closed"),
        ('a,outcome,notes | 1,2,"x | 1,2,y', {}, "never closed"),
        ("a,b,outcome | 12 MW,2,3", {}, "'12 MW' is not a number"),
        ("a;b;outcome | 1,234;2;3", {}, "Row 2, column 'a'.*`decimal`"),
        ("a;b;outcome | 1.234;2;3", {}, "`decimal`"),
        ("a;b;outcome | 1,5;2,5;3.5", {}, "'3.5' is not a number"),
        ("date,hour,a,outcome | 2024-01-01,1,2,3", {}, "'hour' looks like a time"),
        ("time,store_id,a,outcome | 1,7,2,3", {}, "'store_id' looks like"),
        (",a,outcome | 2,5,6 | 1,5,6", {}, "out of order"),
        ("time,method,value,outcome | 1,gam,2,3", {}, "long form"),
        ("time,member,prediction,outcome | 1,1,2,3", {}, "long form"),
        (f"{LONG} | 1,a,1,3 | 1,b,1,3 | 1,a,2,3", {}, "Row 4, column 'expert'.*in row 2"),
        (f"{LONG} | 1,a,1,3 | 1,b,1,4", {}, "Row 3, column 'outcome'.*in row 2"),
        (f"{LONG} | 1,gam,1,3 | 2,gam,1,3 | 3,GAM,1,3", {}, "Row 4.*'GAM' is spelled 'gam'"),
        (f"{LONG} | 1,,1,3", {}, "names no expert"),
        ("series,a,outcome | x,1,2 | ,1,2", {}, "Row 3.*names no series"),
        ("a,b,outcome | yes,Yes,yes | no,no,no", {}, "'Yes' is spelled 'yes'"),
        ("a,b,outcome | yes,nan,yes | no,no,no", {}, "'nan' is not one of the labels"),
        ("a,b,notes,outcome | no,no,fine,yes", {}, "column 'notes'.*`experts`"),
        ("a,outcome | 2,1", {"task": "vote", "labels": [0, 1]}, "'2' is not one of the labels 0, 1"),
        ("a,outcome | 0.2,wet | 0.3,dry", {}, "which label"),
        ("a:H,a:A,outcome | 0.5,0.5,H | 0.5,0.5,D", {}, "Row 3.*'D' is not one of"),
        ("a:H,a:A,outcome | 0.5,0.5,H | 0.5,,A", {}, "Row 3.*only some labels"),
        ("a:0.5,b,outcome | 1,2,3", {}, "Set `task`"),
        ("a:0.5,a:0.50,outcome | 1,2,3", {}, "same expert and level"),
        ("a:0.5,outcome | 1,3", {"task": "quantiles", "levels": [0.9]}, "level among 0.9"),
        (f"{'a' * 300},outcome | 1,3", {}, "256 characters"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_refusals_name_their_cause(read, text, given, message):
    with pytest.raises(InvalidError, match=message):
        read(text, **given)


@pytest.mark.parametrize(("limit", "value"), [("TABLE_CELLS", 399), ("EXPERTS", 19)])
def test_long_table_that_would_pivot_past_a_limit(read, monkeypatch, limit, value):
    text = LONG + "".join(f" | {n},e{n},2,3" for n in range(20))
    monkeypatch.setattr(limits, limit, value + 1)
    assert read(text)[0].predictions.size == 400
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(TooLargeError, match=str(value)):
        read(text)


@needs_data
@pytest.mark.parametrize("path", sorted(DATA.glob("*.csv")), ids=lambda path: path.stem)
def test_real_tables_agree_with_pandas(path):
    market = path.stem.startswith("market")
    (table,), _ = read_tables(path, TableOptions(), "portfolio" if market else None)
    frame = pd.read_csv(path, dtype={"time": str})
    assert table.ids == [time.replace(" ", "T") for time in frame.pop("time").unique()]
    if market:
        assert_array_equal(table.outcomes, frame[table.experts])
        return
    outcomes = frame.pop("outcome")
    assert_array_equal(table.outcomes[:, 0], outcomes.map(table.labels.index) if table.labels else outcomes)
    choices = [str(choice) for choice in table.labels or table.levels or []]
    for name, column in frame.items():
        expert, _, choice = name.partition(":")
        cells = table.predictions[:, choices.index(choice) if choice else -1, table.experts.index(expert)]
        assert_array_equal(cells, column)


@needs_data
def test_power_prices_as_published():
    path = DATA / "as_published" / "power_price_de.csv"
    with pytest.raises(InvalidError, match=r"`block`.*`delay`"):
        read_tables(path, TableOptions(outcome="Real price"))
    (table,), _ = read_tables(path, TableOptions(outcome="Real price", block="1d"))
    assert table.ids == [f"2016-01-{day:02}" for day in range(4, 14)]
    assert np.diff(table.starts).tolist() == [24] * 10
    assert (len(table.experts), table.outcomes[0, 0]) == (10, 13.78)
