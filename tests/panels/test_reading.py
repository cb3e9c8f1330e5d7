"""Keyed tables as people send them. Expected horizons are counted by hand, on a calendar."""

import json
from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hedgerow import limits
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import ConflictError, InvalidError, TooLargeError
from hedgerow.history.panels import schedule
from hedgerow.history.tables import (
    Answers,
    Calendar,
    Layout,
    answer_rows,
    last_values,
    read_forecasts,
    read_outcomes,
    short_forecasts,
    short_outcomes,
    write_answer,
)


@pytest.fixture
def file(tmp_path):
    def file(table):
        path = tmp_path / "table"
        if isinstance(table, pl.DataFrame):
            table.write_parquet(path)
        else:
            path.write_text(table if isinstance(table, str) else json.dumps(table))
        return path

    return file


@pytest.fixture
def forecasts(file):
    def forecasts(table, layout=None, task=None, history=False, **options):
        return read_forecasts(file(table), TableOptions(**options), task, None, layout, history)

    return forecasts


@pytest.fixture
def outcomes(file):
    return lambda table, layout=None, **options: read_outcomes(file(table), TableOptions(**options), layout)


def ahead(cutoff, *times):
    return [{"series": "oslo", "cutoff": cutoff, "time": time, "ets": 10, "gbm": 12} for time in times]


@pytest.mark.parametrize(
    ("cutoff", "times", "period", "horizons"),
    [
        ("2027-01-01", ["2027-01-03"], "1d", [2]),
        ("2027-01-02", ["2027-01-16"], "1w", [2]),
        ("2027-01-02", ["2027-01-16", "2027-01-30", "2027-02-13"], "2w", [1, 2, 3]),
        ("2027-01-06", ["2027-01-09", "2027-01-16"], "1w", [1, 2]),
        ("2027-01-07", ["2027-01-08", "2027-01-11", "2027-01-12"], "1b", [1, 2, 3]),
        ("2027-01-01", ["2027-02-01", "2027-03-01", "2028-01-01"], "1mo", [1, 2, 12]),
        ("2027-01-31", ["2027-02-28", "2027-03-31", "2027-04-30"], "1mo", [1, 2, 3]),
        ("2027-01-30", ["2027-02-28", "2027-03-30"], "1mo", [1, 2]),
        ("2027-01-20", ["2027-02-01", "2027-03-01"], "1mo", [1, 2]),
        ("2026-12-31", ["2027-03-31", "2027-06-30"], "1q", [1, 2]),
        ("2026Q4", ["2027Q1", "2027Q3"], "1q", [1, 3]),
        ("2027-01-01", ["2028-01-01", "2029-01-01"], "1y", [1, 2]),
        ("2027-01-01 11:00", ["2027-01-02 00:00", "2027-01-03 00:00"], "1d", [1, 2]),
        ("2027-01-01 09:00", ["2027-01-01 09:15", "2027-01-01 10:00"], "15min", [1, 4]),
        ("2027-03-27T00:00+01:00", ["2027-03-28T00:00+01:00", "2027-03-29T00:00+02:00"], "1d", [1, 2]),
        ("2027-10-29T22:00Z", ["2027-10-30T22:00Z", "2027-10-31T23:00Z", "2027-11-01T23:00Z"], "1d", [1, 2, 3]),
        ("2027-02-01T00:00+01:00", ["2027-03-01T00:00+01:00", "2027-04-01T00:00+02:00"], "1mo", [1, 2]),
        ("2027-10-31T01:00+02:00", ["2027-10-31T02:00+02:00", "2027-10-31T02:00+01:00"], "1h", [1, 2]),
        (7, [9], "1", [2]),
        (0, [10, 20, 30], "10", [1, 2, 3]),
    ],
)
def test_horizons_count_a_stated_period(forecasts, cutoff, times, period, horizons):
    read = forecasts(ahead(cutoff, *times), period=period)
    assert read.horizons.tolist() == horizons
    assert Layout.model_validate_json(read.layout.model_dump_json()) == read.layout


def test_days_follow_a_frame_s_own_zone(forecasts):
    days = pl.datetime_range(date(2027, 3, 28), date(2027, 3, 31), "1d", time_zone="Europe/Berlin", eager=True)
    read = forecasts(pl.DataFrame({"time": days[1:], "ets": [1.0, 2, 3]}))
    assert read.horizons.tolist() == [1, 2, 3]
    assert read.calendar.spell(read.cutoffs[:1]) == ["2027-03-27T23:00:00Z"]


def test_a_lone_time_with_no_cutoff_needs_a_period(forecasts):
    table = [{"time": "2027-01-02", "ets": 1}]
    with pytest.raises(InvalidError, match="Set `period`"):
        forecasts(table)
    assert forecasts(table, period="1d").calendar.spell_one(forecasts(table, period="1d").cutoffs[0]) == "2027-01-01"


def test_a_stated_period_is_kept_and_so_is_one_that_an_older_release_inferred(forecasts):
    daily = forecasts(ahead("2027-01-01", "2027-01-02"), period="1d").layout
    stored = {"kind": "date", "zone": None, "period": "1d", "origin": 1_798_848_000_000_000}
    older = Layout(calendar=stored, series_columns=["series"], constants={"series": "oslo"}, first_horizon=None)
    for layout in (daily, older):
        assert forecasts(ahead("2027-01-02", "2027-01-09"), layout).horizons.tolist() == [7]
        with pytest.raises(ConflictError, match="periods of 1d"):
            forecasts(ahead("2027-01-02", "2027-01-09"), layout, period="1w")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (ahead(1, 2, 3, 2), r"Row 3: series 'oslo', time 2, cutoff 1 already has a forecast in row 1"),
        (ahead(1, 2.5), "not a whole number"),
        (ahead(1, "2027-01-02"), "Row 1"),
        (ahead("2027-01-01", "2027-01-02T00:00Z"), "not like this panel's other times"),
        ([*ahead(1, 2), {"series": "oslo", "cutoff": 1, "time": 3}], "Row 2: no expert has a value"),
        ("cutoff,time,expert,prediction\n1,2,a,5\n1,2,b,5\n1,2,a,6\n", "Row 4.*same expert in row 2"),
    ],
)
def test_a_bad_key_is_refused_by_row(forecasts, table, message):
    with pytest.raises(InvalidError, match=message):
        forecasts(table)


@pytest.mark.parametrize(("limit", "message"), [("SERIES", "2 series"), ("ROWS", "2 keys"), ("HORIZON", "2 periods")])
def test_limits(forecasts, monkeypatch, limit, message):
    monkeypatch.setattr(limits, f"PANEL_{limit}", 1)
    with pytest.raises(TooLargeError, match=message):
        forecasts("series,cutoff,time,a\nx,1,2,5\ny,1,3,5\n")


def test_the_long_form_keeps_the_order_of_first_appearance(forecasts):
    read = forecasts("series,cutoff,time,expert,prediction\nz,1,3,b,1\na,1,2,a,2\nz,1,3,a,3\n")
    assert [read.series_names[code] for code in read.series] == ["z", "a"]
    np.testing.assert_array_equal(read.predictions[:, 0], [[3, 1], [2, np.nan]])


NIXTLA = """unique_id,ds,ETS,ETS-lo-90,ETS-hi-90,NHITS,NHITS-lo-90,NHITS-hi-90
a,2027-02-28,10,8,12,11,9,13
a,2027-03-31,10,7,13,11,8,14
b,2027-04-30,20,18,22,21,19,23
"""


def test_a_forecast_frame_s_cutoff_is_the_period_before_each_series_first_time(forecasts):
    read = forecasts(NIXTLA)
    assert read.experts == ["ETS", "NHITS"]
    assert read.calendar.spell(read.cutoffs) == ["2027-01-31", "2027-01-31", "2027-03-31"]
    assert forecasts(NIXTLA, cutoff="2026-12-31", period="1mo").horizons.tolist() == [2, 3, 4]
    quantiles = forecasts(NIXTLA, task="quantiles")
    assert (quantiles.levels[0], quantiles.levels[-1]) == (0.05, 0.95)
    assert quantiles.predictions[0, -1].tolist() == [12, 13]


def test_a_column_of_horizons_gives_the_cutoffs_and_is_no_expert(forecasts):
    read = forecasts("time,horizon,a\n2027-01-02,1,5\n2027-01-03,2,5\n2027-01-03,1,5\n")
    assert read.experts == ["a"]
    assert read.calendar.spell(read.cutoffs) == ["2027-01-01", "2027-01-01", "2027-01-02"]


def test_a_series_of_several_columns_is_matched_in_any_order(forecasts, outcomes):
    read = forecasts("store,item,cutoff,time,a\nx/y,z,1,2,5\nx,y/z,1,2,6\n", series=["store", "item"])
    assert [read.layout.parts(read.series_names[code]) for code in read.series] == [["x/y", "z"], ["x", "y/z"]]
    truth = "item,store,time,outcome\ny/z,x,2,7\nz,x/y,2,8\n"
    for options in ({}, {"series": ["item", "store"]}):
        assert last_values(read, outcomes(truth, read.layout, **options)).tolist() == [8, 7]
    with pytest.raises(InvalidError, match="named by 'store', 'item'"):
        outcomes("item,time,outcome\nz,2,8\n", read.layout)


def test_outcomes_are_told_once_both_their_time_and_their_vintage_have_come(forecasts, outcomes):
    read = forecasts([row for cutoff in (1, 2, 4) for row in ahead(cutoff, cutoff + 1, cutoff + 2)])
    vintages = [(2, 2, 20), (2, 3, 21), (2, 4, 22), (3, 1, 30), (4, 5, 40), (5, 5, 50), (5, 6, 51)]
    truth = outcomes("time,as_of,outcome\n" + "\n".join(",".join(map(str, row)) for row in vintages), read.layout)
    steps = [(step.cutoff, truth.values[step.told].tolist(), step.served.tolist()) for step in schedule(read, truth)]
    assert steps == [(1, [], [0, 1]), (2, [20], [2, 3]), (4, [22, 30], [4, 5]), (None, [40, 51], [])]
    assert [truth.values[step.told].tolist() for step in schedule(read, truth, 2)] == [[], [], [22], [30, 40, 51]]
    np.testing.assert_array_equal(last_values(read, truth), [22, 30, 30, 40, 51, np.nan])


@pytest.mark.parametrize(
    ("cutoff", "time"),
    [(1, 2), ("2027-01-01", "2027-01-02"), ("2027-01-01T05:00:00Z", "2027-01-01T06:00:00Z")],
)
def test_every_format_of_answer_has_the_keys_as_sent(forecasts, tmp_path, cutoff, time):
    read = forecasts([{"series": name, "cutoff": cutoff, "time": time, "a": 1, "b": 2} for name in ("z", "=1+1")])
    weights = np.array([[0.25, 0.75], [1, np.nan]])
    answers = Answers(actions=np.array([[1.5], [1 / 3]]), weights=weights, experts=read.experts)
    expected = {"series": "=1+1", "cutoff": cutoff, "time": time, "action": 1 / 3, "weights": {"a": 1}}
    assert answer_rows(read, answers)[1] == expected
    for format in ("json", "csv", "parquet"):
        write_answer(read, answers, tmp_path / format, format)
    assert json.loads((tmp_path / "json").read_text())["rows"][1] == expected
    assert (tmp_path / "csv").read_text().splitlines()[::2] == [
        "series,cutoff,time,action,weight:a,weight:b",
        f"'=1+1,{cutoff},{time},{1 / 3},1.0,",
    ]
    again = read_forecasts(tmp_path / "parquet", TableOptions(experts=["action"]), layout=read.layout)
    assert answer_rows(again, Answers(actions=again.predictions[:, 0])) == answer_rows(
        read, Answers(actions=answers.actions)
    )


def test_pandas_own_zoned_times_are_read(data):
    read = read_forecasts(data / "panels/intraday_load/forecasts.parquet", TableOptions())
    assert (read.calendar.zone, read.calendar.period) == ("Australia/Melbourne", "1h")
    assert read.horizons.reshape(-1, 12).tolist() == [list(range(1, 13))] * 1465


def as_csv(records):
    rows = [records[0], *(record.values() for record in records)]
    return "".join(",".join("" if cell is None else str(cell) for cell in row) + "\r\n" for row in rows)


CELLS = st.sampled_from([1, 2.5, -0.0, 1e-7, 3, 4, 5, None, None, True, "7", 1e60])
NAMES = st.sampled_from(["oslo", "oslo", "bergen", "a/b", "NA", "Total", "Oslo", " oslo", "", 7, "04", '"oslo"'])


@pytest.mark.parametrize("spell", [json.dumps, as_csv])
@settings(max_examples=25)
@given(st.lists(st.tuples(NAMES, st.integers(0, 3), CELLS, CELLS), min_size=1, max_size=2), st.sampled_from([0, 1, 2]))
def test_the_shortcut_for_a_few_records_reads_as_the_general_reader_does(tmp_path_factory, spell, rows, kind):
    times = [range(4), [f"2027-01-0{day}" for day in "1234"], [f"2027-01-01T0{hour}:00:00+01:00" for hour in "1234"]][
        kind
    ]
    path, options = tmp_path_factory.mktemp("short") / "table", TableOptions()
    layout = Layout(
        calendar=Calendar(kind=["number", "date", "instant"][kind], period=["1", "1d", "1h"][kind]),
        series_columns=("series",),
        constants={"series": "oslo"},
    )
    if kind == 1:
        layout = layout.model_copy(update={"calendar": layout.calendar.with_steps([0])})
    records = [
        {"series": name, "cutoff": times[0], "time": times[time], "ets": a, "gbm": b} for name, time, a, b in rows
    ]
    path.write_text(spell(records))
    if (short := short_forecasts(path.read_bytes(), options, None, layout, ["gbm", "ets"])) is not None:
        general = read_forecasts(path, options, "forecast", None, layout)
        np.testing.assert_equal(vars(short) | {"reading": None}, vars(general) | {"reading": None})
    path.write_text(spell([{"series": name, "time": times[time], "outcome": a} for name, time, a, _ in rows]))
    if (short := short_outcomes(path.read_bytes(), options, layout)) is not None:
        np.testing.assert_equal(vars(short), vars(read_outcomes(path, TableOptions(outcome="outcome"), layout)))


@pytest.mark.parametrize("spell", [json.dumps, as_csv])
def test_plain_quantiles_take_the_shortcut(file, forecasts, spell):
    table = spell([{"cutoff": 1, "time": 2, "b:0.1": 1, "b:0.9": 2, "a:0.1": 3, "a:0.9": 4}])
    general = forecasts(table)
    short = short_forecasts(file(table).read_bytes(), TableOptions(), [0.1, 0.9], general.layout, ["a", "b", "c"])
    assert short.predictions.tolist() == general.predictions.tolist() == [[[3, 1], [4, 2]]]


def test_a_session_s_expert_is_not_taken_for_a_count_of_the_rows(file):
    table = file("cutoff,time,a\n" + "\n".join(f"0,{time},{time + 5}" for time in range(1, 13)))
    assert read_forecasts(table, TableOptions(), experts=["a", "b"]).experts == ["a"]


def test_a_span_that_would_overflow_is_refused(forecasts, outcomes):
    table = ahead("2027-01-01", "2027-01-02")
    with pytest.raises(InvalidError, match="over 500 years"):
        forecasts(table, period="999999999w")
    with pytest.raises(InvalidError, match="over 500 years"):
        schedule(forecasts(table), outcomes("time,outcome\n2027-01-02,1\n"), delay=10**9)
