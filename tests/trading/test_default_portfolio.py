import json
import math
import statistics

import numpy as np
import pytest

from benchmarks import portfolios
from benchmarks.playing import play_rounds
from hedgerow import Client, Learner
from hedgerow.contract.requests import LearnerSpec
from hedgerow.tasks.setup import Setup


def beside_even_rebalancing(relatives, fee, delay=0):
    rounds, assets = relatives.shape
    setup = Setup(LearnerSpec(task="portfolio", experts=[f"{asset:02}" for asset in range(assets)], fee=fee))
    engine, _ = play_rounds(setup, np.arange(rounds + 1), np.zeros((rounds, 1, assets)), relatives, delay)
    metrics = setup.task.metrics(engine, rounds, setup.experts)
    return metrics["wealth"] / metrics["even_rebalancing"]["wealth"]


def reverting(days, seed):
    """Prices are noise around a level, so every move is taken back on the next day."""
    return np.exp(np.diff(np.random.default_rng(seed).normal(0, 0.005, (days + 1, 5)), axis=0))


def test_on_real_markets_it_is_never_far_below_even_rebalancing_and_mostly_above(data):
    tables = {data / f"market_{market}.csv": "relatives" for market in portfolios.MARKETS}
    tables |= {data / "trading/prices.csv": "prices", data / "trading/strategies.csv": "relatives"}
    found = [portfolios.wealth(path, values=values, fee=0.001, algorithm=["auto"]) for path, values in tables.items()]
    ratios = [wealth["`auto`"] / wealth["even_rebalancing"] for wealth in found]
    assert min(ratios) >= 0.8
    assert statistics.geometric_mean(ratios) >= 1.2


def test_it_leaves_little_in_a_steady_loser():
    learner = Learner("portfolio", ["cash", "gainer", "loser"], cash="cash", fee=0.001)
    for _ in range(300):
        learner.settle(learner.open().id, {"gainer": 1.001, "loser": 0.999})
    assert learner.weights["loser"] < 0.1
    assert learner.weights["gainer"] > 0.8


@pytest.mark.parametrize("algorithm", ["auto", "exponentiated_gradient", "online_newton_step"])
@pytest.mark.parametrize(("delist_after", "is_newcomer"), [(3, True), (10, False)])
def test_an_asset_that_returns_after_its_delisting_is_weighed_as_a_newcomer(algorithm, delist_after, is_newcomer):
    learner = Learner("portfolio", ["a", "b", "star"], algorithm=algorithm, delist_after=delist_after)
    for day in range(45):
        opened = learner.open(halted=["star"] * (day >= 40))
        learner.settle(opened.id, {"a": 1, "b": 1} | ({"star": 1.03} if day < 40 else {}))
    weights = learner.add_expert("new").weights
    assert (weights["star"] == pytest.approx(weights["new"], rel=0.01)) == is_newcomer


def test_a_halted_asset_that_is_sent_prices_keeps_its_record():
    learner = Learner("portfolio", ["a", "b", "star"], delist_after=3)
    for day in range(45):
        learner.settle(learner.open(halted=["star"] * (day >= 40)).id, {"a": 1, "b": 1, "star": 1.03})
    assert learner.weights["star"] > 2 * learner.weights["a"]


def test_it_trades_on_reversal_only_where_that_survives_the_fee_and_the_delay():
    assert beside_even_rebalancing(reverting(2_000, 0), fee=0.0005) > 10
    assert beside_even_rebalancing(reverting(2_000, 0), fee=0.02) > 0.9
    assert beside_even_rebalancing(reverting(2_000, 0), fee=0.0005, delay=1) > 0.9


def test_it_costs_little_where_there_is_nothing_to_find():
    markets = (np.exp(np.random.default_rng(seed).normal(0, 0.015, (2_000, 8))) for seed in range(10))
    assert min(beside_even_rebalancing(relatives, fee=0.001) for relatives in markets) > 0.8


@pytest.mark.parametrize("fee", [0, 0.001, 0.05, 0.3])
@pytest.mark.parametrize("bait", [0, 60])
def test_the_bound_holds_at_every_round_against_prices_that_punish_each_action(fee, bait):
    """Prices first revert, to draw it in. Then its largest holding halves and its smallest doubles, every day."""
    learner, assets = Learner("portfolio", list("abcd"), fee=fee), np.arange(4)
    log_wealths, held, charges = np.zeros(2), None, np.array([fee, fee / (1 - 2 * fee)])
    for day in range(bait + 60):
        opened = learner.open()
        books = np.array([list(opened.action.values()), [0.25] * 4])
        punished = 2.0 ** ((assets == books[0].argmin()) * 1 - (assets == books[0].argmax()))
        relatives = punished if day >= bait else 1.1 ** ((-1.0) ** (assets + day))
        learner.settle(opened.id, dict(zip("abcd", relatives, strict=True)))
        traded = 0 if held is None else np.abs(books - held).sum(axis=1)
        log_wealths += np.log((1 - charges * traded) * (books @ relatives))
        held = books * relatives / (books @ relatives)[:, None]
        assert log_wealths[0] >= math.log(0.25) + log_wealths[1]
        report = learner.report(hindsight=False)
        parts, wealth = report.metrics["parts"], math.exp(log_wealths[0])
        assert parts["even_rebalancing"]["wealth"] == pytest.approx(math.exp(log_wealths[1]), rel=1e-9, abs=0)
        pooled = np.dot([0.25, 0.05, 0.05, 0.65], [part["wealth"] for part in parts.values()])
        assert wealth >= pooled * (1 - 1e-9)
        assert (report.guarantee.applies, report.guarantee.holds) == (True, True)


@pytest.mark.parametrize("fault", ["overlap", "suspension", "correction"])
def test_the_bound_is_not_claimed_once_the_holdings_were_not_the_parts(fault):
    learner, moves = Learner("portfolio", list("abc"), fee=0.001), {"a": 1.1, "b": 1.0, "c": 0.9}
    learner.settle(learner.open().id, moves)
    learner.open(id="1")
    if fault != "overlap":
        learner.settle("1", moves)
    learner.open(id="2", awake=["a", "b"] if fault == "suspension" else None)
    learner.settle("1", moves)
    learner.settle("2", moves)
    if fault == "correction":
        learner.correct("1", {"a": 0.9, "b": 1.0, "c": 1.1})
    assert not learner.report().guarantee.applies


def test_the_bound_fails_for_actions_that_are_not_the_rules_own(server, tmp_path):
    with Client(server.url) as client:
        name = client.create("portfolio", ["gainer", "loser"]).id
        for _ in range(10):
            client.settle(name, client.open(name).id, {"gainer": 1.2, "loser": 0.8})
        assert client.report(name).guarantee.holds
        exported = json.loads(client.export(name, tmp_path / "export.json").read_text())
        for round in exported["rounds"]:
            round["actions"] = round["weights"] = [0.0, 1.0]
        (tmp_path / "export.json").write_text(json.dumps(exported))
        guarantee = client.report(client.import_(tmp_path / "export.json", id=f"{name}-broken").id).guarantee
    assert (guarantee.applies, guarantee.holds) == (True, False)
    assert guarantee.regret > guarantee.allowance
    assert f"Wealth is {0.8**10:.4g}" in guarantee.reason
