"""The books against a broker's account, through halts, delistings, partial fills, corrections and changed limits."""

import math
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from hedgerow import Client, Learner
from hedgerow.contract.backtests import BacktestOptions
from hedgerow.errors import ConflictError, InvalidError
from hedgerow.history.backtest import backtest
from tests.trading.broker import ASSETS, STRATEGIES, Broker, random_books, random_prices

TASKS = pytest.mark.parametrize("task", ["portfolio", "positions"])
DELIST_AFTER, SAMPLE = 5, 13
EXACTLY = {"rel": 1e-9, "abs": 1e-12}


@pytest.fixture
def client(server):
    with Client(server.url) as connected:
        yield connected


def days_of(prices):
    return [str(day.date()) for day in pd.bdate_range("2027-01-04", periods=len(prices))]


def random_limits(task, rng):
    limits = {"fee": rng.uniform(0, 0.01), "inertia": rng.uniform(0, 0.8), "max_turnover": rng.uniform(0.05, 0.6)}
    limits["max_share"] = rng.uniform(0.3, 0.6)
    if task == "positions":
        limits |= {"max_gross": rng.uniform(0.3, 1), "max_net": rng.uniform(0, 0.3)}
    return {name: limit if rng.random() < 0.6 else None for name, limit in limits.items()}


def random_holdings(task, rng):
    shares = rng.dirichlet([1] * len(ASSETS)) if task == "portfolio" else rng.normal(0, 0.3, len(ASSETS))
    return dict(zip(ASSETS, shares.tolist(), strict=True))


def new_broker(task, prices, holdings):
    broker = Broker(prices[0], DELIST_AFTER, first_is_free=task == "portfolio" and not holdings)
    broker.buy(holdings or {})
    return broker


def assert_could_be_traded(task, opened, broker, limits):
    action, held = dict.fromkeys(ASSETS, 0.0) | opened.action, broker.shares
    for asset in broker.halted:
        assert action[asset] == pytest.approx(0 if asset in broker.delisted else held[asset], **EXACTLY)
    assert (opened.delisted or []) == [asset for asset in broker.delisted if abs(held[asset]) > 1e-12]
    if task == "positions":
        assert opened.trades == pytest.approx({asset: action[asset] - held[asset] for asset in opened.trades}, abs=1e-9)
    if broker.halted:
        return

    def is_within(shares):
        sizes = {"max_share": max(map(abs, shares)), "max_gross": sum(map(abs, shares)), "max_net": abs(sum(shares))}
        return all(limits.get(name) is None or size <= limits[name] + 1e-9 for name, size in sizes.items())

    assert is_within(list(action.values()))
    if limits["max_turnover"] and is_within(list(held.values())) and (broker.ledger or not broker.first_is_free):
        assert sum(abs(action[asset] - held[asset]) for asset in ASSETS) <= limits["max_turnover"] + 1e-9


def partly_filled(broker, orders, rng):
    fill, held = rng.random(), broker.shares
    return held | {asset: held[asset] + fill * (share - held[asset]) for asset, share in orders.items()}


def assert_same_books(metrics, rounds, broker, step=1):
    entries = [{name: getattr(round, name) for name in ("wealth", "fees", "turnover")} for round in rounds]
    assert entries == [pytest.approx(entry, **EXACTLY) for entry in broker.ledger[::step]]
    assert metrics["wealth"] == pytest.approx(broker.wealth, **EXACTLY)
    assert metrics["fees"] == pytest.approx(sum(entry["fees"] for entry in broker.ledger), **EXACTLY)


def live_run(task, seed, days):
    """Gives the learner, the prices, the first holdings, and each day's action, what it held and its fee."""
    rng, prices, log = np.random.default_rng(seed), random_prices(days, seed), []
    limits, holdings = random_limits(task, rng), random_holdings(task, rng) if seed % 2 else None
    experts = ASSETS if task == "portfolio" else STRATEGIES
    learner = Learner(task, experts, holdings=holdings, delist_after=DELIST_AFTER, **limits)
    broker = new_broker(task, prices, holdings)
    for day, closes in zip(days_of(prices)[1:], prices[1:], strict=True):
        books = None if task == "portfolio" else random_books(rng) | {"value": dict.fromkeys(ASSETS, 0.1)}
        opened, fee = learner.open(books, id=day, halted=broker.halted), limits["fee"] or 0
        assert_could_be_traded(task, opened, broker, limits)
        if rng.random() < 0.15:  # The open round keeps the old fee.
            learner.steer(**(limits := random_limits(task, rng)))
        orders = broker.feasible(opened.action, task == "portfolio")
        held = partly_filled(broker, orders, rng) if (broker.ledger or holdings) and rng.random() < 0.2 else None
        learner.settle(day, broker.relatives(closes), held=held)
        broker.run(held or orders, fee, closes)
        log.append([opened.action, held, fee])
    return learner, prices, holdings, log


def rerun(task, prices, holdings, log, is_filled=False):
    broker = new_broker(task, prices, holdings)
    for (action, held, fee), closes in zip(log, prices[1:], strict=True):
        broker.run(broker.feasible(action, task == "portfolio") if is_filled or not held else held, fee, closes)
    return broker


@TASKS
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))])
def test_live_books_match_the_brokers_and_still_do_after_corrections(task, seed):
    learner, prices, holdings, log = live_run(task, seed, 150)
    days, rng = days_of(prices)[1:], np.random.default_rng(seed)
    for step in range(2):
        if step:
            learner.steer(holdings=(holdings := random_holdings(task, rng)))
            for place in rng.choice(len(days), 3, replace=False):
                log[place][1] = None if log[place][1] else random_holdings(task, rng)
                learner.correct(days[place], learner.round(days[place]).outcome, held=log[place][1])
        metrics, rounds = learner.report(hindsight=False).metrics, map(learner.round, days[::SAMPLE])
        assert_same_books(metrics, rounds, broker := rerun(task, prices, holdings, log), SAMPLE)
        filled = rerun(task, prices, holdings, log, is_filled=True)
        assert metrics["shortfall"] == pytest.approx(filled.wealth - broker.wealth, **EXACTLY)


@pytest.mark.parametrize("seed", range(2))
def test_a_portfolios_baselines_make_only_trades_that_could_be_made(seed):
    learner, prices, holdings, log = live_run("portfolio", seed, 60)
    even, bought, calm = (new_broker("portfolio", prices, holdings) for _ in range(3))
    moves = {asset: [] for asset in ASSETS}
    for (_, _, fee), closes in zip(log, prices[1:], strict=True):
        volatilities = {
            asset: math.sqrt(np.average(np.square(own), weights=0.98 ** np.arange(len(own))[::-1]))
            for asset, own in moves.items()
            if len(own) >= 10
        }
        for asset in set(ASSETS) - set(calm.halted):
            moves[asset].append(calm.relatives(closes)[asset] - 1)
        calm.run(calm.feasible({asset: 1 / size for asset, size in volatilities.items()}, True), fee, closes)
        even.run(even.feasible(dict.fromkeys(ASSETS, 1), True), fee, closes)
        bought.run(bought.feasible(bought.shares, True), fee, closes)
    metrics = learner.report().metrics
    found = [metrics[name]["wealth"] for name in ("even_rebalancing", "buy_and_hold", "inverse_volatility")]
    assert found == pytest.approx([even.wealth, bought.wealth, calm.wealth], **EXACTLY)


@TASKS
def test_any_split_into_windows_multiplies_to_the_whole(task):
    learner, prices, _, _ = live_run(task, 1, 150)
    days, whole = days_of(prices)[1:], learner.report().metrics
    for cuts in ([1, 2, 127, 128, 129], [75], [149]):
        ends = pairwise([0, *cuts, len(days)])
        parts = [learner.report(since=days[first], until=days[stop - 1]).metrics for first, stop in ends]
        for name in ("even_rebalancing", "buy_and_hold", "inverse_volatility", "as_served"):
            assert math.prod(part[name]["wealth"] for part in parts) == pytest.approx(whole[name]["wealth"], **EXACTLY)
        wealths = np.cumprod([1, *(part["wealth"] for part in parts)])
        assert wealths[-1] == pytest.approx(whole["wealth"], **EXACTLY)
        assert wealths[:-1] @ [part["fees"] for part in parts] == pytest.approx(whole["fees"], **EXACTLY)
        assert sum(part["turnover"] * part["periods"] for part in parts) == pytest.approx(whole["turnover"] * len(days))
        assert learner.report(last=len(days) - cuts[-1]).metrics == parts[-1]


def test_a_window_leaves_out_the_rounds_between_its_own_and_keeps_their_trades():
    learner = Learner("portfolio", ["a", "b"], algorithm="exponentiated_gradient", params={"eta": 1e-300}, fee=0.01)
    for name in "123":
        learner.open(id=name)
    for name, relative in ("2", 3.0), ("1", 1.2), ("3", 0.8):
        learner.settle(name, {"a": relative, "b": 1.0})
    assert learner.report(last=2).metrics["wealth"] == pytest.approx(1.1 * 0.995 * 0.9)


@TASKS
def test_rounds_that_are_open_together_keep_the_fee_that_each_was_opened_under(task, client, tmp_path):
    name = client.create(task, ["a", "b"], holdings={"a": 1.0}).id
    books = {"a": {"a": 1.0}, "b": {"b": 1.0}} if task == "positions" else None
    for day in range(3):
        client.steer(name, fee=0.01 * (day + 1))
        client.open(name, books, id=str(day))
    client.steer(name, fee=0.4)
    for day in (2, 0, 1):
        client.settle(name, str(day), {"a": 1.0, "b": 1.0}, held={"ba"[day % 2]: 1.0})
    copy = client.import_(client.export(name, tmp_path / "export.json"), id=f"{name}-copy").id
    for session in (name, copy):
        assert client.report(session).metrics["wealth"] == pytest.approx(0.98 * 0.96 * 0.94)
        record = pd.read_csv(client.export(session, tmp_path / "record.csv"))
        assert record["wealth"].tolist() == pytest.approx([0.98, 0.98 * 0.96, 0.98 * 0.96 * 0.94])
        assert (record["turnover"].tolist(), record["held:a"].tolist()) == ([2, 2, 2], [0, 1, 0])


def test_a_what_if_trades_each_rules_own_actions_whatever_was_really_held():
    learner = Learner("portfolio", ["a", "b"])
    learner.settle(learner.open().id, {"a": 1.2, "b": 1.0}, held={"b": 1})
    found = learner.what_if(algorithm=["auto"])
    assert (found.served.score, found.results[0].score) == pytest.approx((1, 1.1))


def write_tables(folder, task, prices, books, first=0):
    """Gives the table from the day `first` on, and the further arguments of an upload."""
    days, prices, books = days_of(prices)[first:], prices[first:], books[first:]
    pd.DataFrame(prices, pd.Index(days, name="time"), ASSETS).to_csv(folder / "prices.csv")
    if task == "portfolio":
        return folder / "prices.csv", {}
    rows = [
        (day, strategy, asset, share)
        for day, sent in zip(days[1:], books, strict=False)
        for strategy, book in sent.items()
        for asset, share in book.items()
    ]
    pd.DataFrame(rows, columns=["time", "expert", "asset", "position"]).to_csv(folder / "books.csv", index=False)
    return folder / "books.csv", {"prices": folder / "prices.csv"}


@TASKS
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
def test_daily_uploads_match_the_broker_and_end_as_one_upload_does(task, seed, client, tmp_path):
    rng, prices = np.random.default_rng(seed), random_prices(24, seed)
    books, limits, holdings = [random_books(rng) for _ in prices[1:]], random_limits(task, rng), None
    holdings = random_holdings(task, rng) if seed % 2 else None
    experts, fields = ASSETS if task == "portfolio" else STRATEGIES, {"delist_after": DELIST_AFTER, **limits}
    daily, once = (client.create(task, experts, holdings=holdings, **fields).id for _ in range(2))
    broker = new_broker(task, prices, holdings)
    for count, day in enumerate(days_of(prices)[1:], 2):
        table, apart = write_tables(tmp_path, task, prices[:count], books)
        client.upload(daily, table, values="prices", **apart)
        assert_could_be_traded(task, served := client.round(daily, day), broker, limits)
        broker.run(broker.feasible(served.action, task == "portfolio"), limits["fee"] or 0, prices[count - 1])
    client.upload(once, table, values="prices", **apart)
    copy = client.import_(client.export(daily, tmp_path / "export.json"), id=f"{daily}-copy").id
    for session in (daily, once, copy):
        assert_same_books(client.report(session).metrics, client.rounds(session).rounds, broker)


@TASKS
@pytest.mark.parametrize("window", [2, 4])
def test_a_sliding_file_is_refused_just_when_it_lacks_the_last_price_of_a_halted_holding(
    task, window, client, tmp_path
):
    rng, halts = np.random.default_rng(0), {"ASH": range(3, 4), "ELM": range(5, 9), "FIR": range(4, 11)}
    prices = [{asset: rng.uniform(90, 110) for asset in ASSETS if day not in halts.get(asset, ())} for day in range(13)]
    books = [{name: {asset: round(rng.random(), 3) for asset in ASSETS} for name in STRATEGIES} for _ in prices[1:]]
    name = client.create(task, ASSETS if task == "portfolio" else STRATEGIES, delist_after=DELIST_AFTER).id
    broker = new_broker(task, prices, None)

    def upload(first, last):
        table, apart = write_tables(tmp_path, task, prices[: last + 1], books, max(first, 0))
        client.upload(name, table, values="prices", **apart)

    for day, round_id in enumerate(days_of(prices)[1:], 1):
        first = day + 1 - window
        for halt in halts.values():
            reopens = day == halt.stop and len(halt) < DELIST_AFTER
            is_blank = task == "positions" and day in halt  # It is then as if the prices lacked its column.
            if first >= halt.start and (reopens or is_blank):
                with pytest.raises(InvalidError, match="at or before its last price"):
                    upload(first, day)
                first = halt.start - 1
        upload(first, day)
        broker.run(broker.feasible(client.round(name, round_id).action, task == "portfolio"), 0, prices[day])
    assert_same_books(client.report(name).metrics, client.rounds(name).rounds, broker)


@TASKS
@pytest.mark.parametrize("overlap", [0, 1])
def test_a_short_file_of_returns_does_not_trade_an_asset_before_it_reopens(task, overlap, client, tmp_path):
    rng, halts = np.random.default_rng(0), {"ASH": range(3, 4), "ELM": range(5, 8)}
    prices = [{asset: rng.uniform(90, 110) for asset in ASSETS if day not in halts.get(asset, ())} for day in range(10)]
    books = [{name: {asset: round(rng.random(), 3) for asset in ASSETS} for name in STRATEGIES} for _ in prices[1:]]
    closes = pd.DataFrame(prices, pd.Index(days_of(prices), name="time"), ASSETS)
    returns = closes / closes.ffill().shift() - 1
    name = client.create(task, ASSETS if task == "portfolio" else STRATEGIES).id
    broker = new_broker(task, prices, None)
    # Each later file starts on a day when an asset reopens, or repeats the day before.
    for first, last in [(1, 3), (4 - overlap, 7), (8 - overlap, 9)]:
        table, apart = write_tables(tmp_path, task, prices[: last + 1], books, first - 1)
        returns[first : last + 1].to_csv(tmp_path / "prices.csv")
        client.upload(name, table, values="returns", **apart)
    for day, round_id in enumerate(days_of(prices)[1:], 1):
        assert_could_be_traded(task, served := client.round(name, round_id), broker, {"max_turnover": None})
        broker.run(broker.feasible(served.action, task == "portfolio"), 0, prices[day])
    assert_same_books(client.report(name).metrics, client.rounds(name).rounds, broker)


def test_returns_that_start_with_only_a_reopening_asset_need_the_row_before(tmp_path):
    learner, path = Learner("portfolio", ["a", "b"]), tmp_path / "returns.csv"
    rows = ["2027-01-04,0.1,0.1", "2027-01-05,0,", "2027-01-06,,0.2"]

    def upload(first, stop):
        path.write_text("\n".join(["time,a,b", *rows[first:stop]]))
        learner.upload(path, values="returns")

    upload(0, 2)
    with pytest.raises(InvalidError, match="one period earlier"):
        upload(2, 3)
    upload(1, 3)
    assert learner.report().metrics["wealth"] == pytest.approx(1.1 * (1 + 0.2 / 2))


@TASKS
def test_a_price_that_comes_late_in_a_files_first_row_is_not_lost(task, client, tmp_path):
    prices = [dict.fromkeys(ASSETS, close) for close in (10, 11, 12)]
    books = [{name: dict.fromkeys(ASSETS, 0.25) for name in STRATEGIES}] * 2
    name = client.create(task, ASSETS if task == "portfolio" else STRATEGIES).id
    table, apart = write_tables(tmp_path, task, [prices[0], prices[1] | {"ELM": None}], books)
    client.upload(name, table, values="prices", **apart)
    write_tables(tmp_path, task, prices, books, first=1)
    with pytest.raises(InvalidError, match="during a halt of 'ELM'"):
        client.upload(name, table, values="prices", **apart)
    write_tables(tmp_path, task, prices, books)
    client.upload(name, table, values="prices", correct=True, **apart)
    assert client.report(name).metrics["wealth"] == pytest.approx(1.2)


@TASKS
def test_no_trade_of_a_backtest_depends_on_its_own_row_of_prices_or_a_later_one(task, tmp_path):
    rng, prices, other = np.random.default_rng(0), random_prices(40, 1), random_prices(40, 2)
    books = [random_books(rng) for _ in prices[1:]]

    def actions(closes):
        table, apart = write_tables(tmp_path, task, closes, books)
        options = BacktestOptions(values="prices", algorithm=["auto"], actions=True, delist_after=DELIST_AFTER)
        return [round["action"] for round in backtest(table, options, **apart).answer["results"][0]["rounds"]]

    whole = actions(prices)
    for row in (3, 11, 20, 33):
        assert actions(prices[:row] + other[row:])[:row] == whole[:row]
        gone = [{"OAK": closes["OAK"]} for closes in prices[row:]]
        assert actions(prices[:row] + gone)[:row] == whole[:row]


@pytest.mark.parametrize(
    ("task", "held", "cause"),
    [
        ("portfolio", {"a": 0.5, "b": 0.3}, "sum to 0.8"),
        ("portfolio", {"a": 1.5, "b": -0.5}, "'b' is negative"),
        ("portfolio", {"a": 0.5, "c": 0.5}, "Unknown expert 'c'"),
        ("positions", {"a": 60}, "not percentages"),
        ("positions", {"c": 0.1}, "no book had named 'c'"),
        ("choice", {"a": 1}, "'held'"),
    ],
)
def test_shares_that_cannot_have_been_held_are_refused(task, held, cause):
    learner = Learner(task, ["a", "b"])
    opened = learner.open({"a": {"a": 1, "b": 0}} if task == "positions" else None)
    with pytest.raises(InvalidError, match=cause):
        learner.settle(opened.id, held=held, **{"losses" if task == "choice" else "outcome": {"a": 1, "b": 1}})
    assert learner.report().rounds == 0


def test_prices_that_start_after_the_latest_round_are_refused():
    days = ["2027-01-28", "2027-01-29", "2027-02-01", "2027-02-02"]
    prices, learner = (
        {"date": days, "ASH": [100, 101, 110, 111], "ELM": [50, 50.5, 55, 55.5]},
        Learner("portfolio", ["ASH", "ELM"]),
    )
    learner.upload({name: column[:2] for name, column in prices.items()}, values="prices")
    with pytest.raises(ConflictError, match="Start the table at 2027-01-29 or earlier"):
        learner.upload({name: column[2:] for name, column in prices.items()}, values="prices")
    learner.upload({name: column[1:] for name, column in prices.items()}, values="prices")
    assert learner.report().metrics["wealth"] == pytest.approx(1.11)
