"""Rows that were forecast together, and the calendars on which their horizons are counted."""

import json
import re
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest

import hedgerow
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables import Calendar, Layout, read_forecasts, read_history, read_tables

STEPS = 40
BUSINESS_DAYS = pd.bdate_range("2026-12-14", periods=STEPS + 3).difference(["2026-12-25", "2027-01-01", "2027-01-18"])
CALENDARS = {
    "days": pd.date_range("2027-02-20", periods=STEPS),
    "business months": pd.date_range("2027-01-01", periods=STEPS, freq="BME"),
    "first business days": pd.date_range("2027-05-01", periods=STEPS, freq="BMS"),
    "4-4-5": pd.Timestamp("2027-01-03") + pd.to_timedelta(7 * np.cumsum(np.resize([4, 4, 5], STEPS)), "D"),
    "half months": pd.date_range("2027-01-01", periods=STEPS, freq="SMS"),
    "market holidays": BUSINESS_DAYS,
    "bars": pd.DatetimeIndex(
        [day + pd.Timedelta(hours=hour) for day in BUSINESS_DAYS[3:13] for hour in (10, 11, 12, 13)]
    ),
    "year and month": pd.date_range("2027-10-01", periods=STEPS, freq="MS").strftime("%Y%m").astype(int),
    "numbers": pd.Index(range(STEPS)),
}


def windows(times, firsts, length, series=("x",), seed=0):
    """A cross-validation's rows, with every column that could say which were forecast together."""
    random = np.random.default_rng(seed)
    truth = {name: 100 + random.normal(0, 5, len(times)).cumsum() for name in series}
    rows = []
    for name, (fold, first), ahead in product(series, enumerate(firsts), range(length)):
        outcome, (a, b) = truth[name][first + ahead], truth[name][first - 1] + random.normal([-3, 3], 2)
        rows.append((name, fold + 1, times[first - 1], ahead + 1, times[first + ahead], outcome, a, b))
    return pd.DataFrame(rows, columns=["series", "fold", "cutoff", "horizon", "time", "outcome", "a", "b"])


@pytest.fixture
def file(tmp_path):
    def file(frame):
        frame.to_csv(tmp_path / "table", index=False)
        return tmp_path / "table"

    return file


def horizons(path, **options):
    return read_history(path, TableOptions(**options), None).forecasts.horizons.tolist()


@pytest.mark.parametrize(("calendar", "layout"), [*zip(CALENDARS, ["cutoff", "fold", "none"] * 3, strict=True)])
def test_horizons_count_the_data_s_own_steps(file, calendar, layout):
    table = windows(CALENDARS[calendar], range(1, 30), 3)
    assert horizons(file(table.drop(columns=list({"cutoff", "fold", "horizon"} - {layout})))) == [1, 2, 3] * 29


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize("calendar", CALENDARS)
def test_so_do_those_of_live_calls(calendar, length):
    table, layout = windows(CALENDARS[calendar], range(1, 20), length), None
    for _, rows in table.groupby("fold"):
        body = rows[["series", "cutoff", "time", "a", "b"]].to_json(orient="records", date_format="iso", date_unit="s")
        read = read_forecasts(body.encode(), TableOptions(), "forecast", None, layout, experts=["a", "b"])
        assert read.horizons.tolist() == list(range(1, length + 1))
        layout = Layout.model_validate_json(read.layout.model_dump_json())


def live_readings(table):
    layout = None
    for _, rows in table.groupby("cutoff"):
        read = read_forecasts(rows.to_csv(index=False).encode(), TableOptions(), "forecast", None, layout, experts="ab")
        layout = read.layout
        yield read


@pytest.mark.parametrize(
    ("frequency", "every", "first", "last"), [("h", 24, 13, 36), ("D", 1, 3, 9), ("W", 1, 2, 3), ("ME", 1, 3, 4)]
)
def test_a_first_call_that_starts_some_steps_ahead_has_a_backtest_s_horizons(file, frequency, every, first, last):
    times = pd.date_range("2027-01-04 11:00", periods=150, freq=frequency)
    table = windows(times, range(1, 4 * every + 1, every), last).query(f"horizon >= {first}")
    table = table.drop(columns=["fold", "horizon", "outcome"])
    calls = list(live_readings(table))
    assert [call.horizons.tolist() for call in calls] == [list(range(first, last + 1))] * 4
    assert horizons(file(table)) == list(range(first, last + 1)) * 4
    assert calls[0].reading.warnings == []


@pytest.mark.parametrize(
    ("times", "ahead", "is_in_doubt"),
    [
        (BUSINESS_DAYS[4:], [1, 2, 3, 4], True),  # From a Friday.
        (CALENDARS["bars"][3:], [1, 2, 3, 4], True),  # From the close.
        (CALENDARS["days"], [1, 7, 14], True),
        (CALENDARS["days"], [2], True),
        (CALENDARS["days"], [1], False),
        (CALENDARS["half months"][1:], [1, 2], False),
    ],
)
def test_a_first_call_says_when_it_takes_skipped_periods_for_holidays(times, ahead, is_in_doubt):
    table = windows(times, [1, 2], max(ahead)).query(f"horizon in {ahead}").drop(columns=["fold", "horizon"])
    first, second = live_readings(table)
    assert first.horizons.tolist() == list(range(1, len(ahead) + 1))
    assert ["`period`" in text for text in first.reading.warnings] == [True] * is_in_doubt
    assert second.reading.warnings == []


def test_a_calendar_numbers_its_steps_in_whatever_order_they_came():
    random = np.random.default_rng(0)
    for _ in range(50):
        calendar, seen, probes = Calendar(kind="number", period="1"), set(), np.arange(-2, 45)
        for times in (random.choice(40, random.integers(1, 12)).tolist() for _ in range(4)):
            calendar, seen = calendar.with_steps(times), seen | set(times)
        steps = np.array(sorted(seen))
        assert calendar.count(probes[:1], probes)[0].tolist() == [np.sum(steps <= probe) for probe in probes]
        assert calendar.shift(steps, 1).tolist() == [*steps[1:], steps[-1] + 1]
    assert len(Calendar(kind="number", period="1").with_steps([*range(10**5)]).runs) == 1


def test_a_column_of_horizons_or_a_period_wins(file):
    table = windows(BUSINESS_DAYS, [4], 3).drop(columns="fold")  # From a Thursday.
    assert horizons(file(table.assign(horizon=[2, 5, 9]))) == [2, 5, 9]
    assert horizons(file(table.drop(columns="horizon")), period="1d") == [1, 4, 5]


def test_missing_days_are_no_holidays_and_series_may_have_holidays_of_their_own(file):
    days = CALENDARS["days"].delete([5, 6, 7, 20])
    late = pd.DataFrame({"cutoff": days - pd.Timedelta(days=2), "time": days, "a": 1.5, "outcome": 2.5})
    assert set(horizons(file(late))) == {2}
    markets = [windows(BUSINESS_DAYS.delete(shut), range(1, 30), 2, [f"m{shut}"]) for shut in (6, 12)]
    assert horizons(file(pd.concat(markets).drop(columns=["fold", "horizon"]))) == [1, 2] * 58


def test_a_series_that_joins_late_learns_nothing_of_its_window(file):
    table = windows(CALENDARS["days"], [1, 7], 6, "xy").drop(index=[12, 13], columns=["cutoff", "horizon"])
    assert len(set(read_history(file(table), TableOptions(), None).forecasts.cutoffs)) == 2


def test_rounds_keep_windows_together_too(file):
    table = windows(CALENDARS["days"], [1, 5, 9], 4).drop(columns=["cutoff", "horizon"])
    assert read_tables(file(table), TableOptions())[0][0].starts.tolist() == [0, 4, 8, 12]
    stacked = file(windows(CALENDARS["days"], range(1, 9), 4).drop(columns=["cutoff", "horizon", "fold"]))
    with pytest.raises(InvalidError, match="`delay` to 3"):
        read_tables(stacked, TableOptions())


def test_blocks_copies_and_an_expert_called_window_are_no_windows(file):
    table = windows(CALENDARS["days"], [1], 30).drop(columns=["cutoff", "horizon", "fold"])
    shuffled_blocks = table.assign(time=np.resize(CALENDARS["days"][:10], 30))
    for plain in (shuffled_blocks, pd.concat([table, table[3:4]]), table.rename(columns={"b": "window"})):
        assert len(read_history(file(plain), TableOptions(), None)[1].experts) == 2


@pytest.mark.parametrize("form", ["words", "long", "among the outcomes"])
def test_folds_that_do_not_overlap_are_noticed_under_any_name(file, form):
    table = windows(CALENDARS["days"], [1, 5, 9, 13], 4, "xy").drop(columns=["cutoff", "horizon"])[:-1]
    table = table.rename(columns={"fold": "run"})
    if form == "words":
        table["run"] = "cv" + table.run.astype(str)
    elif form == "long":
        table = table.melt(["series", "run", "time", "outcome"], var_name="expert", value_name="prediction")
    else:
        table[["outcome", "a", "b"]] /= 40
    with pytest.raises(InvalidError, match=r"'run' changes every 4 times.*`window`.*`delay` to 0"):
        horizons(file(table))
    assert horizons(file(table), window="run") == ([1, 2, 3, 4] * 8)[:-1]
    for options, warnings in [({"ignore": "run"}, 1), ({"experts": "a,b"}, 1), ({"delay": 0}, 0)]:
        assert len(read_tables(file(table), TableOptions(**options))[1].warnings) == warnings


def test_columns_that_describe_the_times_or_the_series_are_no_folds(file):
    table = windows(CALENDARS["days"], [1], 12, "xy").drop(columns=["cutoff", "horizon", "fold"])
    columns = {"fiscal week": "aaaabbbbcccc", "shift": "aabbaabbaabb", "regime": "aaaaaaabbbcc", "note": "abcdefghijkl"}
    table = table.assign(**{name: list(marks * 2) for name, marks in columns.items()}, region=table.series)
    assert read_tables(file(table), TableOptions())[1].warnings == []


def test_windows_that_cannot_be_told_apart_are_refused(file):
    table = windows(CALENDARS["days"], range(1, 9), 3).sort_values("time", kind="stable")
    with pytest.raises(InvalidError, match="`window`") as caught:
        horizons(file(table.drop(columns=["cutoff", "horizon", "fold"])))
    assert re.findall(r"`(\w+)`", caught.value.detail) == ["window"]


LAYOUTS = {
    "cutoffs": ("cutoff", {}),
    "folds": ("fold", {}),
    "folds that are ignored": ("fold", {"ignore": "fold"}),
    "folds as series": ("fold", {"series": ["series", "fold"]}),
    "folds by another name": ("run", {}),
    "horizons": ("horizon", {}),
    "horizons that are ignored": ("horizon", {"ignore": "horizon"}),
    "stacked": (None, {}),
}


def advised(path, options, tries=3):
    """Every set of options to which the refusals' advice leads."""
    try:
        read_history(path, TableOptions(**options), None)
        yield options
    except InvalidError as error:
        delay = re.search(r"`delay` to (\d+)", error.detail)
        ways = {"delay": delay and int(delay[1]), "block": "1d", "window": "run", "experts": "a,b", "ignore": "run"}
        named = [name for name in re.findall(r"`(\w+)`", error.detail) if name in ways]
        # "If not, list the experts" is not for a column that does number the windows.
        for name in ["window"] if "name it as `window`" in error.detail else named if tries else []:
            yield from advised(path, options | {name: ways[name]}, tries - 1)


def check_no_look_ahead(tmp_path, seed, layout, long):
    random = np.random.default_rng(seed)
    column, given = LAYOUTS[layout]
    # Hourly rows with no sign of their windows are a plain table's business.
    calendars = [name for name in CALENDARS if name != "bars" or (column in ("cutoff", "fold") and not given)]
    times, length = CALENDARS[random.choice(calendars)], random.integers(2, 6)
    # Only overlap shows the windows where no column names them.
    firsts = np.cumsum(random.integers(1, length if column is None else length + 2, 5))
    table = windows(times, firsts, length, "xy"[: random.integers(1, 3)], seed).assign(run=lambda rows: rows.fold)
    step = random.integers(firsts[0], firsts[-2] + length)
    changed = table.assign(outcome=table.outcome + 9 * (table.time == times[step]))
    is_protected = firsts[table.fold - 1] <= step

    def written(frame):
        frame = frame[["series", *filter(None, [column]), "time", "outcome", "a", "b"]]
        keys = list(frame.columns[:-2])
        (frame.melt(keys, var_name="expert", value_name="prediction") if long else frame).to_csv(path, index=False)
        return path

    def actions(frame, options):
        hedgerow.backtest(written(frame), algorithm="mlpol", save=tmp_path / "saved.parquet", **options)
        saved = pl.read_parquet(tmp_path / "saved.parquet")
        rows = saved["row"].to_numpy() - 2 if "row" in saved.columns else np.arange(len(saved))
        return saved["action"].to_numpy()[is_protected[rows]]

    path = tmp_path / "table"
    ways = list(advised(written(table), given))
    for options in ways:
        np.testing.assert_array_equal(actions(table, options), actions(changed, options), json.dumps(options))
    return len(ways)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_outcome_changes_no_action_of_its_own_window_or_an_earlier_one(tmp_path, layout):
    assert check_no_look_ahead(tmp_path, len(layout), layout, long=False)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_nor_does_it_under_other_calendars_and_in_the_long_form(tmp_path, layout):
    assert sum(check_no_look_ahead(tmp_path, seed, layout, long) for seed, long in product(range(4), (False, True)))


@pytest.mark.slow
def test_that_check_notices_windows_that_are_read_as_rounds(tmp_path, monkeypatch):
    monkeypatch.setitem(LAYOUTS, "folds by another name", ("run", {"ignore": "run", "block": "row"}))
    monkeypatch.setattr("hedgerow.history.tables.rows._stacked_windows", lambda *_: None)
    with pytest.raises(AssertionError, match="not equal"):
        [check_no_look_ahead(tmp_path, seed, "folds by another name", long=False) for seed in range(3)]


def test_fables_distributions_give_way_to_the_outcomes_of_the_same_name(tmp_path):
    rows = windows(CALENDARS["days"], range(4, 24, 4), 4)
    frame = rows.melt(["fold", "time"], ["a", "b"], ".model", ".mean").rename(columns={"fold": ".id"})
    frame.assign(Trips="N(102, 12)").to_csv(table := tmp_path / "fable.csv", index=False)
    rows[["time"]].assign(Trips=rows.outcome).to_csv(truth := tmp_path / "truth.csv", index=False)
    options = {"expert": ".model", "prediction": ".mean", "outcome": "Trips", "ignore": "Trips"}
    found = hedgerow.backtest(table, outcomes=truth, algorithm="auto", **options)
    mean = next(benchmark.score for benchmark in found.benchmarks if benchmark.name == "mean")
    assert mean == pytest.approx(np.sqrt(np.mean(((rows.a + rows.b) / 2 - rows.outcome) ** 2)))
