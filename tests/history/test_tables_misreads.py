"""Tables that would give a wrong number if they were read as they stand, and the ordinary ones that must pass."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables import read_tables
from hedgerow.tasks.portfolio.tables import refuse_unlike_relatives

ROWS = 60
DAYS = pd.date_range("2027-01-01", periods=ROWS)
STEPS = np.arange(ROWS)


def noise(seed, scale=1.0):
    return np.random.default_rng(seed).normal(0, scale, ROWS)


@pytest.fixture
def read(tmp_path):
    """Reads columns, or a CSV file whose rows are given on one line, between ` | `."""

    def read(table, task=None, labels=None, levels=None, **options):
        text = table.replace(" | ", "\n") if isinstance(table, str) else pd.DataFrame(table).to_csv(index=False)
        (tmp_path / "upload").write_text(text)
        tables, reading = read_tables(tmp_path / "upload", TableOptions(**options), task, labels, levels)
        return tables[0], reading

    return read


def forecasts(outcome, error):
    return {"time": DAYS, "a": outcome + noise(1, error), "b": outcome + noise(2, error), "outcome": outcome}


LOAD = forecasts(50_000 + noise(0, 9_000), 900)
DEGREES = forecasts(8 + noise(0, 5), 1)
RETURNS = forecasts(noise(0, 0.01), 0.01)
WINS = (noise(0) + noise(1) > 0).astype(int)
CHANCES = {"time": DAYS, "a": 1 / (1 + np.exp(-noise(0))), "b": 1 / (1 + np.exp(-noise(1))), "outcome": WINS}
VOTES = {"time": DAYS, "a": (noise(0) > 0).astype(int), "b": (noise(1) > 0).astype(int), "outcome": WINS}


@pytest.mark.parametrize(
    ("table", "column"),
    [
        (LOAD, 9 + noise(3, 5)),
        (LOAD, 9 - (LOAD["outcome"] - 50_000) / 2_000),
        (LOAD, LOAD["a"] / 1_000),
        (LOAD, 2020 + STEPS // 12),
        (LOAD, STEPS + 1),
        (DEGREES, 1_013 + noise(3, 8)),
        (DEGREES, 70 + noise(3, 12)),
        (DEGREES, np.full(ROWS, 2027)),
        (CHANCES, STEPS * 7 % 5),
        (CHANCES, STEPS % 2),
        (VOTES, STEPS * 7 % 31),
    ],
)
def test_a_column_that_is_no_forecast_is_refused_until_it_is_placed(read, table, column):
    with pytest.raises(InvalidError, match=r"The column 'extra'.*`experts`"):
        read({**table, "extra": column})
    plain, _ = read(table)
    for options in ({"ignore": "extra"}, {"experts": ["a", "b"]}, {"experts": "a,b"}):
        without, reading = read({**table, "extra": column}, **options)
        assert (without.task, reading.ignored) == (plain.task, ["extra"])
        assert_array_equal(without.predictions, plain.predictions)
    assert read({**table, "extra": column}, "forecast", experts="a,extra")[0].experts == ["a", "extra"]


def test_columns_that_outnumber_the_experts_are_named_together(read):
    table = {**LOAD, "b": 5 + noise(3, 4), "c": 12 + noise(4, 4), "d": 70 + noise(5, 9)}
    with pytest.raises(InvalidError, match=r"'b' is no forecast.*'c', 'd'"):
        read(table)
    with pytest.raises(InvalidError, match="'b' is no forecast"):
        read(pd.DataFrame(table).melt(["time", "outcome"], var_name="expert", value_name="prediction"))


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        (DEGREES, {"a": DEGREES["a"] - 19, "b": DEGREES["b"] - 19}),
        (DEGREES, {"c": DEGREES["a"] - 19}),
        (DEGREES, {"c": np.where(STEPS % 7, DEGREES["a"], 1e6)}),
        (DEGREES, {"c": DEGREES["outcome"] + noise(3, 60)}),
        (DEGREES, {"c": np.round(DEGREES["a"])}),
        (DEGREES, {"c": np.zeros(ROWS)}),
        (DEGREES, {"c": np.full(ROWS, 8)}),
        (LOAD, {"c": LOAD["a"] * 0.4}),
        (RETURNS, {"c": noise(3, 1e-4), "d": np.zeros(ROWS)}),
        (RETURNS, {"a": -0.025 + noise(3, 0.002), "b": -0.03 + noise(4, 0.002)}),
        (LOAD, {"reference": np.round(LOAD["a"]), "lead": np.round(LOAD["b"])}),
        (CHANCES, {"c": VOTES["a"]}),
    ],
)
def test_biased_wild_and_weak_experts_pass(read, table, columns):
    assert read({**table, **columns})[0].experts == sorted({"a", "b", *columns})


def test_rs_row_numbers_are_left_out_but_an_expert_called_x_is_not(read):
    table, reading = read({"X.1": STEPS + 1, "X": np.delete(np.arange(ROWS + 1), 9), **LOAD})
    assert (table.experts, reading.ignored) == (["a", "b"], ["X.1", "X"])
    assert read({"X": np.round(LOAD["a"]), **LOAD})[0].experts == ["X", "a", "b"]


def test_bounds_are_quantiles_and_no_point_forecasts(read):
    text = "time,ets,ets-lo-80,ets-hi-80,ets-lo-95,ets-hi-95,outcome | 1,5,4,6,3,7,5.5"
    assert read(text)[0].experts == ["ets"]
    table, reading = read(text, "quantiles")
    assert (table.levels, reading.ignored) == ([0.025, 0.1, 0.9, 0.975], ["ets"])
    assert table.predictions[0, :, 0].tolist() == [3, 4, 6, 7]


def test_levels_that_differ_by_rounding_are_one(read):
    text = f"a:0.3,b:{0.1 + 0.2},c:{float(np.float32(0.3))},c:0.3001,outcome | 1,2,3,4,5"
    assert read(text)[0].levels == [0.3, 0.3001]
    assert read(text, "quantiles", levels=[0.1 + 0.2, 0.3001])[0].predictions[0, 0].tolist() == [1, 2, 3]


def test_long_quantiles(read):
    rows = " | 1,a,0.9,8,5 | 1,a,0.1,2,5 | 1,a,NA,4,5 | 1,b,0.09999999999999998,3,5"
    table, reading = read("time,expert,quantile,prediction,outcome" + rows)
    assert (table.task, table.levels, reading.skipped) == ("quantiles", [0.1, 0.9], {"there is no level": 1})
    assert_array_equal(table.predictions[0], [[2, 3], [8, np.nan]])
    with pytest.raises(InvalidError, match=r"'tau'.*`quantile`") as caught:
        read("time,expert,tau,prediction,outcome" + rows)
    assert "series" not in caught.value.detail
    assert read("time,expert,tau,prediction,outcome" + rows, quantile="tau", experts="a")[0].experts == ["a"]


def test_quantiles_are_not_scored_as_points(read):
    text = "time,model,level,value,outcome | 1,a,0.1,2,5 | 1,a,0.9,8,5"
    for options in ({"ignore": "model"}, {"expert": "model", "prediction": "value"}):
        with pytest.raises(InvalidError, match="'level' holds levels"):
            read(text, "forecast", **options)


def test_odds_are_neither_votes_nor_probabilities(read):
    with pytest.raises(InvalidError, match="No vote is ever an outcome"):
        read("home,away,outcome | 1.5,2.7,H | 2.1,1.8,A")
    with pytest.raises(InvalidError, match="1/odds"):
        read("x:H,x:A,outcome | 1.5,2.7,H", rescale=True)
    with pytest.raises(InvalidError, match=r"'host' holds labels.*'guest'"):
        read("host,guest,a,outcome | Ayr,Bath,H,H | Bath,Cork,H,A | Cork,Ayr,A,A")


def test_a_margin_is_removed_only_on_request(read):
    text = "x:H,x:A,outcome | 0.66,0.44,H"
    with pytest.raises(InvalidError, match=r"sum to 1\.1,.*`rescale`"):
        read(text)
    assert_allclose(read(text, rescale=True)[0].predictions[0, :, 0], [0.4, 0.6])


def test_plus_and_minus_one_are_labels(read):
    votes, _ = read("a,b,outcome | 1,-1,-1 | +1,1,1")
    assert (votes.task, votes.labels, votes.outcomes[:, 0].tolist()) == ("vote", [-1, 1], [0, 1])
    chances, _ = read("a,outcome | 0.25,-1 | 0.5,1")
    assert (chances.labels, chances.predictions[0, :, 0].tolist()) == ([-1, 1], [0.75, 0.25])
    assert read("a,outcome | -0.25,-1 | 0.5,1")[0].task == "forecast"


def test_a_bandits_log_is_refused_and_sleeping_arms_are_not(read):
    with pytest.raises(InvalidError, match="every arm's loss"):
        read("a,b,c | 0.1,, | ,0.5, | 0.2,,", "bandit")
    with pytest.raises(InvalidError, match="every arm's loss"):
        read("action,reward | 0,0.5 | 1,0.2", "bandit")
    assert len(read("a,b,c | 0.1,0.3, | ,0.5, | 0.2,,0.9", "bandit")[0].ids) == 3


def test_the_reading_counts_gaps_and_states_the_options(read):
    _, reading = read("time,a,y | 1,5.5, | 2,5,6 | 3,5, | 4,5,7 | 5,5,", outcome="y", delay=1)
    assert (reading.missing_outcomes, reading.open_periods) == (2, 1)
    assert reading.options == {"outcome": "y", "delay": 1}


AHEAD = STEPS % 4 + 1
MADE = DAYS - pd.to_timedelta(AHEAD, "D")


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"horizon": AHEAD}, {}),
        ({"horizon": AHEAD - 1}, {"ignore": "horizon"}),
        ({"horizon": AHEAD}, {"delay": 2}),
        ({"lead_time": [f"{days} days" for days in AHEAD]}, {"experts": "a,b"}),
        ({"h": AHEAD}, {"ignore": "h"}),
        ({"cutoff": MADE}, {"ignore": "cutoff"}),
        ({"sent": MADE}, {}),
        ({"issue_date": MADE.strftime("%Y%m%d")}, {}),
        ({"due": DAYS + pd.Timedelta(days=4)}, {}),
        ({"time": [f"{day:%F} - {day + pd.Timedelta(days=4):%F}" for day in DAYS]}, {}),
    ],
)
@pytest.mark.parametrize("long", [False, True])
def test_rows_forecast_four_days_ahead_wait_three_more_days(read, columns, options, long):
    table = pd.DataFrame({**LOAD, **columns})
    if long:
        table = table.melt(list(table.columns.difference(["a", "b"])), var_name="expert", value_name="prediction")
    with pytest.raises(InvalidError, match=r"set `delay` to 3\.") as caught:
        read(table, **options)
    assert set(re.findall(r"`(\w+)`", caught.value.detail)) <= {"delay", "cutoff", "time"}
    assert read(table, **{**options, "delay": 3})[0].experts == ["a", "b"]


@pytest.mark.parametrize(
    "columns",
    [{"horizon": 1}, {"issued": DAYS.shift(-1)}, {"until": DAYS.shift(1)}, {"saved": "2030-01-01"}, {"origin": "OSL"}],
)
def test_columns_that_show_no_overlap_are_left_out(read, columns):
    assert read({**LOAD, **columns})[1].ignored == list(columns)


def test_blocks_that_were_forecast_together_need_no_delay(read):
    hours = pd.date_range("2027-01-01", periods=ROWS, freq="h")
    for columns in ({"horizon": hours.hour + 1}, {"issued": hours.floor("D") - pd.Timedelta(days=1)}):
        table = {**LOAD, "time": hours, **columns}
        assert len(read(table, block="1d")[0].ids) == 3
        with pytest.raises(InvalidError, match="`delay` to 23"):
            read(table, delay=0)
    with pytest.raises(InvalidError, match="`delay` to 2"):
        read({**LOAD, "time": hours, "lead_days": 3}, block="1d")


def test_overlapping_long_rows_are_not_told_to_become_series(read):
    for name, first, second in [("horizon", 1, 2), ("sent", "2027-01-08", "2027-01-07")]:
        text = f"time,{name},expert,prediction,outcome | 2027-01-09,{first},a,1,2 | 2027-01-09,{second},a,1,2"
        with pytest.raises(InvalidError, match="cutoff") as caught:
            read(text)
        assert "series" not in caught.value.detail
    with pytest.raises(InvalidError, match="`delay` to 3"):
        read({**LOAD, "horizon": 4}, series="horizon")


def test_a_counter_that_comes_round_again_is_not_offered_as_the_time(read):
    untimed = pd.DataFrame(LOAD).drop(columns="time")
    for table, is_offered in [(untimed.assign(hour=STEPS % 24), False), (untimed.assign(year=STEPS // 12), True)]:
        with pytest.raises(InvalidError, match="looks like a time") as caught:
            read(table)
        assert ("`time`" in caught.value.detail) == is_offered


def test_hourly_rows_cannot_pass_as_text(read):
    table = {**LOAD, "time": [f"day {step // 24} {step % 24}:00" for step in STEPS]}
    with pytest.raises(InvalidError) as caught:
        read(table)
    assert "time_format" not in caught.value.detail
    with pytest.raises(InvalidError, match="`delay`"):
        read(table, time_format="text")


WALKS = {name: np.exp(np.cumsum(noise(seed, 0.01))) for seed, name in enumerate("abc")}
RELATIVES = {name: 1 + noise(seed, 0.02) for seed, name in enumerate("abc")}


@pytest.mark.parametrize(
    "columns",
    [
        WALKS,
        {name: 100 * walk for name, walk in WALKS.items()},
        {"eur": 1.09 * WALKS["a"] ** 0.3, "chf": 0.93 * WALKS["b"] ** 0.3, "cash": 1.0},
        {name: cells - 1 for name, cells in RELATIVES.items()},
        {name: np.abs(cells - 1) for name, cells in RELATIVES.items()},
        {**RELATIVES, "index": 1.0, "level": 4_000 * WALKS["a"]},
    ],
)
def test_what_does_not_behave_like_relatives_is_refused(read, columns):
    with pytest.raises(InvalidError, match="`values`"):
        read(columns, "portfolio")


@pytest.mark.parametrize(
    "columns",
    [
        RELATIVES,
        {"gainer": 1.01 + noise(0, 0.001), "loser": 0.99 + noise(1, 0.001), "cash": 1.0},
        {"swing": np.where(STEPS % 2, 2, 0.5), "cash": 1.0},
        {"turns": np.where(STEPS < 30, 1.05, 0.95), "cash": 1.0},
        {"a": RELATIVES["a"], "bills": 1 + 0.0002 * WALKS["a"]},
    ],
)
def test_relatives_need_no_option(read, columns):
    table, _ = read(columns, "portfolio")
    assert_allclose(table.outcomes, pd.DataFrame(columns)[table.experts])


@pytest.mark.parametrize(
    ("values", "rows"),
    [
        ("prices", "0,50,20 | 1,55,19 | 2,44,19"),
        ("returns", "1,0.1,-0.05 | 2,-0.2,0"),
        ("percent", "1,10,-5 | 2,-20,0"),
        ("percent", "1,10.0%,-5 % | 2,-20%,0%"),
        ("relatives", "1,1.1,0.95 | 2,0.8,1"),
    ],
)
def test_every_form_gives_the_same_relatives(read, values, rows):
    table, _ = read("time,a,b | " + rows, values=values)
    assert (table.task, table.ids) == ("portfolio", ["1", "2"])
    assert_allclose(table.outcomes, [[1.1, 0.95], [0.8, 1]])


@pytest.mark.parametrize("values", ["prices", "returns"])
def test_a_wrong_form_is_refused(read, values):
    with pytest.raises(InvalidError, match="`values`"):
        read(RELATIVES, values=values)


def test_halts_listings_and_delistings(read):
    table, reading = read("time,gone,halt,new | 4,,15,6 | 3,,,5 | 2,8,12, | 1,10,10,", values="prices")
    assert_allclose(table.outcomes, [[0.8, 1.2, np.nan], [np.nan, 1.25, 1.2]])
    assert (table.ids, reading.delisted) == (["2", "4"], {})
    assert_allclose(table.predictions[:, 0], [[0, 0, np.nan], [np.nan, np.nan, 0]])  # Awake after a row with a price.
    with pytest.raises(InvalidError, match=r"Row 4: 'a'.*`missing`"):
        read("a,b | 5,5 | 0,6 | 6,7", values="prices")
    with pytest.raises(InvalidError, match="negative"):
        read("a,b | -5,5 | -4,6", values="prices")


def test_quotes_with_one_row_an_asset(read):
    text = "Date,Ticker,Open,Close | 1,A,1,4 | 2,A,1,5 | 1,B,1,8 | 2,B,1,6"
    with pytest.raises(InvalidError, match=r"repeats a time.*`expert`"):
        read(text, "portfolio")
    assert read(text, expert="Ticker", prediction="Close", values="prices")[0].outcomes.tolist() == [[1.25, 0.75]]


@pytest.mark.parametrize(
    "header",
    [
        "Price,Adj Close,Adj Close,Close,Volume | Ticker,OAK,ELM,OAK,OAK | Date,,,,",
        "Ticker,OAK,ELM,OAK,ELM | Price,Close,Close,High,Volume | Date,,,,",
        "Date,Close:OAK,Close:ELM,Open:OAK,Low:OAK",
        "Date,Close_OAK,Close_ELM,Volume_OAK,Volume_ELM",
        "Date,OAK Adj Close,ELM Close,OAK Close,OAK Volume",
        "Index,OAK.Adjusted,ELM.Adjusted,OAK.Close,OAK.Volume",
    ],
)
def test_yfinance_gives_closing_prices(read, header):
    table, reading = read(header + " | 2027-02-01,10,20,11,900 | 2027-02-02,12,15,11,800", "portfolio")
    assert (table.experts, table.ids, table.outcomes.tolist()) == (["ELM", "OAK"], ["2027-02-02"], [[0.75, 1.2]])
    assert (reading.options, len(reading.ignored)) == ({"values": "prices"}, 2)


def test_a_few_rows_of_relatives_are_rarely_taken_for_prices():
    refused = 0
    for relatives in np.random.default_rng(0).uniform(0.95, 1.05, (300, 8, 3)):
        try:
            refuse_unlike_relatives(relatives, "abc", None)
        except InvalidError:
            refused += 1
    assert refused <= 3


def test_a_ticker_may_be_named_like_a_quote(read):
    text = "Date,LOW:Close,LOW:Open,OAK:Close,OAK:Open | 2027-02-01,10,1,20,1 | 2027-02-02,12,1,15,1"
    table, _ = read(text, "portfolio")
    assert (table.experts, table.outcomes.tolist()) == (["LOW", "OAK"], [[1.2, 0.75]])


def test_a_session_keeps_the_names_that_it_has_for_closes(tmp_path):
    (path := tmp_path / "prices.csv").write_text("Date,ELM_close,OAK_close\n2027-02-01,10,20\n2027-02-02,12,15\n")
    [table], _ = read_tables(path, TableOptions(values="prices"), "portfolio", experts=["ELM_close", "OAK_close"])
    assert table.experts == ["ELM_close", "OAK_close"]


@pytest.mark.parametrize(
    "bounds", [("a-q-10", "a-q-90"), (".conf_lo", ".conf_hi"), ("conf.low", "conf.high"), ("0.1", "0.9")]
)
def test_other_tools_bounds_and_levels_are_no_experts(read, bounds):
    table, reading = read({**LOAD, bounds[0]: LOAD["a"] - 900, bounds[1]: LOAD["a"] + 900})
    assert (table.experts, reading.ignored) == (["a", "b"], list(bounds))


def test_timegpts_percentiles_are_levels(read):
    table, _ = read("time,TimeGPT,TimeGPT-q-5,TimeGPT-q-50,TimeGPT-q-90,outcome | 1,5,3,5.5,7,6", "quantiles")
    assert (table.experts, table.levels) == (["TimeGPT"], [0.05, 0.5, 0.9])
    assert table.predictions[0, :, 0].tolist() == [3, 5.5, 7]


@pytest.mark.parametrize("name", ["Index", "ID", "ROW"])
def test_an_asset_may_be_named_like_an_index(read, name):
    table, _ = read(f"date,{name},Tree | 2027-02-01,2.5,20 | 2027-02-02,3,15", values="prices")
    assert (table.experts, table.outcomes.tolist()) == ([name, "Tree"], [[1.2, 0.75]])
    assert read(f"date,{name},Tree | 2027-02-01,1,20 | 2027-02-02,2,15", values="prices")[0].experts == ["Tree"]
