import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from hedgerow import Client, Learner
from hedgerow.contract.backtests import BacktestOptions
from hedgerow.errors import ConflictError, InvalidError
from hedgerow.history.backtest import backtest

BOOKS = {"trend": {"OAK": 0.6, "ELM": -0.6}, "value": {"OAK": -0.2, "FIR": 1.0}}
POSITIONS = """time,strategy,asset,position
2027-01-05,trend,OAK,0.5
2027-01-05,value,ELM,-0.5
2027-01-06,trend,ASH,1
2027-01-07,trend,OAK,0.2
2027-01-07,value,OAK,0.4
"""
PRICES = "date,OAK,ELM,ASH\n2027-01-04,10,20,\n2027-01-05,11,21,5\n2027-01-06,12,21,4\n"


def by_hand(shares, relatives, fee):
    """The figures of holding `shares[day, asset]`, starting from cash."""
    growth = 1 + (shares * (relatives - 1)).sum(axis=1)
    held = np.vstack([0 * shares[0], (shares * relatives / growth[:, None])[:-1]])
    traded = np.abs(shares - held).sum(axis=1)
    wealth = np.cumprod([1, *(growth * (1 - fee * traded))])
    drawdown = 1 - wealth / np.maximum.accumulate(wealth)
    fees = wealth[:-1] @ (fee * traded)
    return {"wealth": wealth[-1], "fees": fees, "turnover": traded.mean(), "max_drawdown": drawdown.max()}


def assert_figures(metrics, expected):
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-9)


@pytest.fixture
def client(server):
    with Client(server.url) as connected:
        yield connected


@pytest.fixture
def files(tmp_path):
    def write(positions=POSITIONS, prices=PRICES):
        (tmp_path / "positions.csv").write_text(positions)
        (tmp_path / "prices.csv").write_text(prices)
        return tmp_path / "positions.csv", tmp_path / "prices.csv"

    return write


@pytest.mark.slow
def test_two_days_on_paper():
    learner = Learner(
        "positions", ["trend", "value"], algorithm="exponentiated_gradient", params={"eta": 1e-300}, fee=0.01
    )
    first = learner.open(BOOKS)
    assert first.action == first.trades == pytest.approx({"OAK": 0.2, "ELM": -0.3, "FIR": 0.5})
    # Wealth grows by 0.1 + 0.15, so the shares drift to 0.3, −0.15 and 0.5, over 1.25.
    learner.settle(first.id, {"OAK": 1.5, "ELM": 0.5, "FIR": 1.0, "NOT HELD": 1.2})
    second = learner.open({"trend": {"ASH": 0.4, "OAK": 0.48}, "value": {}})
    assert second.action == pytest.approx({"ASH": 0.2, "ELM": 0, "FIR": 0, "OAK": 0.24})
    assert second.trades == pytest.approx({"ASH": 0.2, "ELM": 0.12, "FIR": -0.4, "OAK": 0})
    learner.settle(second.id, {"ASH": 0.5, "OAK": 1.0})
    metrics = learner.report().metrics
    assert metrics["wealth"] == pytest.approx(0.99 * 1.25 * (1 - 0.0072) * 0.9)
    assert metrics["fees"] == pytest.approx(0.01 + 0.99 * 1.25 * 0.0072)
    # Alone, value buys 1.2, loses 0.1, and then sells its −0.3 and 1, over 0.9.
    assert metrics["strategy_wealth"]["value"] == pytest.approx(0.988 * 0.9 * (1 - 0.013 / 0.9))
    assert learner.open({"value": {}}).action == {"ASH": 0, "OAK": 0}


def test_shares_are_cut_and_then_scaled():
    action = Learner("positions", ["trend", "value"], max_share=0.25, max_gross=0.35).predict(BOOKS).action
    assert action == pytest.approx({"OAK": 0.1, "ELM": -0.125, "FIR": 0.125})


@pytest.mark.parametrize(
    ("limits", "action"),
    [
        ({"max_net": 0.05}, {"OAK": 0.1, "ELM": -0.3, "FIR": 0.25}),
        ({"max_net": 0, "max_gross": 0.42}, {"OAK": 0.06, "ELM": -0.21, "FIR": 0.15}),
        ({"inertia": 0.75}, {"OAK": 0.05, "ELM": -0.075, "FIR": 0.125}),
        ({"max_turnover": 0.1}, {"OAK": 0.02, "ELM": -0.03, "FIR": 0.05}),
        # Halving the leverage trades 1, and leaves 0.25 for the way to the target, which is 2 long.
        ({"holdings": {"ASH": 2}, "max_gross": 1, "max_turnover": 1.25}, {"ASH": 0.875, "OAK": 0.025}),
    ],
)
def test_limits_on_paper(limits, action):
    served = Learner("positions", ["trend", "value"], **limits).open(BOOKS).action
    assert {asset: served[asset] for asset in action} == pytest.approx(action)


def test_a_halted_holding_counts_toward_the_limits_and_no_strategy_can_trade_it():
    learner = Learner("positions", ["trend", "value"], holdings={"OAK": 0.5}, max_gross=0.9)
    opened = learner.open(BOOKS, halted=["OAK"])
    assert opened.action == pytest.approx({"OAK": 0.5, "ELM": -0.15, "FIR": 0.25})
    with pytest.raises(ConflictError):
        learner.open(BOOKS, id=opened.id)
    learner.settle(opened.id, {"OAK": 1.5, "ELM": 1.0, "FIR": 1.0})
    shown, metrics = learner.round(opened.id), learner.report().metrics
    assert (shown.predictions, shown.halted) == (BOOKS, ["OAK"])
    assert (metrics["wealth"], metrics["strategy_wealth"]["trend"]) == pytest.approx((1.25, 1))


def test_a_table_gives_prices_to_what_the_session_holds_and_no_strategy_names(client, files):
    positions, prices = files("time,expert,asset,position\n2027-01-06,trend,ELM,0\n")
    name = client.create("positions", ["trend"], holdings={"OAK": 1.0}, inertia=0.5).id
    client.upload(name, positions, prices=prices)
    assert client.report(name).metrics["wealth"] == pytest.approx(1 + 0.5 / 11)


def test_a_strategy_is_judged_after_its_own_fees():
    learner = Learner("positions", ["calm", "restless"], fee=0.002)
    for day in range(100):
        opened = learner.open({"calm": {"OAK": 1}, "restless": {"ELM" if day % 2 else "FIR": 1}})
        learner.settle(opened.id, {"OAK": 1.001, "ELM": 1.002, "FIR": 1.002})
    assert learner.weights["calm"] > 0.8


def test_a_short_that_loses_more_than_everything_leaves_the_session_usable():
    learner = Learner("positions", ["bear", "bull"], fee=0.001)
    for relative in (4.0, 1.01, 0.99):
        learner.settle(learner.open({"bear": {"OAK": -2}, "bull": {"OAK": 0.5}}).id, {"OAK": relative})
    assert learner.report().metrics["wealth"] == 0
    json.dumps(learner.report().model_dump(), allow_nan=False)


@pytest.mark.parametrize(
    ("books", "outcome", "cause"),
    [
        ({"trend": 0.3}, None, "signed shares"),
        ({"trend": {"OAK": "0.3"}}, None, "signed shares"),
        ({"trend": {"OAK": 60, "ELM": -40}}, None, "not percentages"),
        ({"trend": None}, None, "nobody is awake"),
        (BOOKS, {"OAK": 1.0, "ELM": 1.0}, "held 'FIR'"),
        (BOOKS, {"OAK": 0.01, "ELM": -0.02, "FIR": 0.0}, "asset 'ELM' has a negative"),
        (BOOKS, {"OAK": 31.0, "ELM": 12.5, "FIR": 80.0}, "returns or prices"),
    ],
)
def test_what_cannot_be_traded_is_refused(books, outcome, cause):
    learner = Learner("positions", ["trend", "value"])
    with pytest.raises(InvalidError, match=cause):
        learner.settle(learner.open(books).id, outcome)
    assert learner.report().rounds == 0


def test_retries_and_imports_outlast_the_assets_that_came_later(client, tmp_path):
    name = client.create("positions", ["trend", "value"], fee=0.001).id
    feed = {"OAK": 1.01, "ELM": 0.98, "FIR": 1.0, "ASH": 1.03}
    first = client.open(name, pd.DataFrame(BOOKS), id="1")
    settled = client.settle(name, "1", pd.Series(feed))
    client.open(name, {"trend": {"ASH": 1.0}}, id="2")
    copy = client.import_(client.export(name, tmp_path / "export.json"), id=f"{name}-copy").id
    for session in (name, copy):
        assert client.open(session, BOOKS, id="1") == first
        assert client.settle(session, "1", feed) == settled
        with pytest.raises(ConflictError, match="'value' differs"):
            client.open(session, {**BOOKS, "value": {"FIR": 1.0}}, id="1")
        client.settle(session, "2", feed)
    assert client.report(copy).metrics == client.report(name).metrics
    record = pl.read_csv(client.export(name, tmp_path / "record.csv")).row(0, named=True)
    assert (record["trade:ELM"], record["prediction:value:FIR"], record["outcome:OAK"]) == (-0.3, 1.0, 1.01)


def test_an_upload_leaves_todays_round_open_with_its_trades(client, files):
    positions, prices = files()
    name = client.create("positions", ["trend", "value"]).id
    client.void(name, client.open(name, {"trend": {"YEW": 1.0, "OAK": 1.0}}).id)
    uploaded = client.upload(name, positions, prices=prices)
    assert (uploaded.rounds_settled, uploaded.rounds_open) == (2, 1)
    assert client.report(name).metrics["wealth"] == pytest.approx((1 + 0.025 - 0.0125) * 0.8)
    today = client.open(name, {"trend": {"OAK": 0.2}, "value": {"OAK": 0.4}}, id="2027-01-07")
    assert today.trades == pytest.approx({"ASH": -1, "OAK": today.action["OAK"]})


def test_daily_files_end_as_one_upload_does_and_the_log_can_be_played_again(client, files):
    daily, once = (client.create("positions", ["trend", "value"], fee=0.001).id for _ in range(2))
    for books, closes in (4, 3), (6, 4):
        positions, prices = files("\n".join(POSITIONS.splitlines()[:books]), "\n".join(PRICES.splitlines()[:closes]))
        client.upload(daily, positions, prices=prices)
    client.upload(once, positions, prices=prices)
    assert client.round(daily, "2027-01-07").trades == client.round(once, "2027-01-07").trades
    (again,) = client.what_if(daily, algorithm=["auto"]).results
    assert again.score == pytest.approx(client.report(once).metrics["wealth"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"prices": PRICES.replace("ELM", "YEW")}, "'ELM' is held at 2027-01-05"),
        ({"prices": PRICES.replace("2027-01-04,10,20,\n", "")}, "no return for that time"),
        ({"positions": POSITIONS.replace("2027-01-06,trend,ASH,1\n", "")}, "go on at 2027-01-07"),
        ({"positions": POSITIONS + "2027-01-07,value,OAK,0.1\n"}, "already has a value"),
        ({"positions": POSITIONS.replace("asset", "name")}, "called 'asset'"),
    ],
)
def test_tables_that_do_not_fit_each_other_are_refused(files, change, cause):
    positions, prices = files(**change)
    with pytest.raises(InvalidError, match=cause):
        backtest(positions, BacktestOptions(algorithm=["auto"]), prices=prices)


@pytest.mark.slow
def test_the_books_of_real_strategies_match_a_computation_by_hand(data):
    positions, prices = data / "trading/positions.parquet", data / "trading/prices.csv"
    cube = pl.read_parquet(positions).sort("time", "expert", "asset")
    days = cube["time"].dt.to_string("%F").unique(maintain_order=True).to_list()
    names, assets = (sorted(cube[column].unique()) for column in ("expert", "asset"))
    books = cube["position"].to_numpy().reshape(len(days), len(names), len(assets))
    closes = pd.read_csv(prices, index_col="time")[assets]
    relatives = (closes / closes.shift()).loc[days].to_numpy()

    learner, weights = Learner("positions", names, fee=0.001), []
    for day, book, moves in zip(days, books.tolist(), relatives.tolist(), strict=True):
        sent = {name: dict(zip(assets, shares, strict=True)) for name, shares in zip(names, book, strict=True)}
        weights.append(list(learner.open(sent, id=day).weights.values()))
        learner.settle(day, dict(zip(assets, moves, strict=True)))
    (result,) = backtest(positions, BacktestOptions(fee=0.001, algorithm=["auto"]), prices=prices).answer["results"]
    for metrics in (learner.report(hindsight=False).metrics, result["metrics"]):
        assert_figures(metrics, by_hand(np.einsum("te,tea->ta", weights, books), relatives, 0.001))
        assert_figures(metrics["even_rebalancing"], by_hand(books.mean(axis=1), relatives, 0.001))
        assert metrics["wealth"] > metrics["even_rebalancing"]["wealth"]


def test_positions_without_prices_are_refused_with_the_option_that_gives_them(files):
    with pytest.raises(InvalidError, match="Give it as `prices`"):
        backtest(files()[0], BacktestOptions())


def test_prices_may_have_a_row_for_each_time_and_asset(files):
    closes = pd.read_csv(files()[1]).melt("date", var_name="symbol", value_name="adjusted").dropna()
    positions, prices = files(prices=closes.assign(close=1.5, volume=900).to_csv(index=False))
    found = backtest(positions, BacktestOptions(algorithm=["auto"]), prices=prices).answer
    even = next(benchmark for benchmark in found["benchmarks"] if benchmark["name"] == "even_rebalancing")
    assert even["score"] == pytest.approx((1 + 0.25 * 0.1 - 0.25 * 0.05) * (1 - 0.2))
