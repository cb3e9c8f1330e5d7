import json
import math
import statistics

import numpy as np
import pytest
from scipy.optimize import minimize

from hedgerow import Learner
from hedgerow.contract.backtests import BacktestOptions
from hedgerow.errors import InvalidError
from hedgerow.history.backtest import backtest
from hedgerow.learning.algorithms import algorithms_for

RULES = algorithms_for("portfolio")
STILL = {"algorithm": "exponentiated_gradient", "params": {"eta": 1e-300}}
"""A rule whose target stays at its prior, so that the books can be worked on paper."""


def market(days, assets, seed):
    relatives = np.exp(np.random.default_rng(seed).normal(0, 0.1, (days, len(assets))))
    return [dict(zip(assets, day, strict=True)) for day in relatives.tolist()]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["market_nyse_o", "market_djia", "market_msci"])
def test_wealth_matches_the_published_figures(data, name):
    published = json.loads((data / "peers.json").read_text())["portfolio_wealth"][name]
    published["even_rebalancing"] = published.pop("uniform_rebalanced")
    options = BacktestOptions(task="portfolio", algorithm=["exponentiated_gradient", "online_newton_step"])
    answer = backtest(data / f"{name}.csv", options).answer
    wealth = {
        entry.get("name") or entry["algorithm"]: entry["score"] for entry in answer["results"] + answer["benchmarks"]
    }
    for rule, figure in published.items():
        assert wealth[rule] == pytest.approx(figure, rel=0.01 if rule == "online_newton_step" else 0.001), rule


@pytest.mark.slow
def test_three_days_on_paper():
    """The target is 60/30/10. The cap is 50%, half of each trade is made, and the fee is 1%."""
    learner = Learner(
        "portfolio", ["a", "b", "c"], **STILL, prior={"a": 6, "b": 3, "c": 1}, max_share=0.5, inertia=0.5, fee=0.01
    )
    # Day 1. The cap hands a's extra 0.1 to b and c, 3 to 1. The first allocation is free.
    first = learner.open()
    assert first.action == pytest.approx({"a": 0.5, "b": 0.375, "c": 0.125})
    # The holdings become 0.75, 0.3 and 0.2, so wealth grows by 1.25 and the shares drift to 0.6, 0.24, 0.16.
    learner.settle(first.id, {"a": 1.5, "b": 0.8, "c": 1.6})

    # Day 2. Halfway to the capped target is 0.55, 0.3075, 0.1425. The cap takes 0.05 from a, and so scales
    # the others by 10/9. The trade is 0.1 + 61/600 + 1/600 = 61/300.
    second = learner.open()
    assert second.action == pytest.approx({"a": 0.5, "b": 41 / 120, "c": 19 / 120})
    # The holdings become 0.2, 0.41 and 0.19, so wealth grows by 0.8 and the shares drift to 0.25, 0.5125, 0.2375.
    learner.settle(second.id, {"a": 0.4, "b": 1.2, "c": 1.2})

    # Day 3. b is suspended, so it is held although it is over the cap. The other 0.4875 is aimed 6 to 1, which
    # is 117/280 and 39/560. Halfway there, a buys 47/560 and c sells as much: a trade of 47/280.
    third = learner.open(awake=["a", "c"])
    assert third.action == pytest.approx({"a": 187 / 560, "b": 0.5125, "c": 86 / 560})
    # b has no price and stands still, so wealth grows by 1 + 0.2 × 187/560 − 0.1 × 86/560 = 1 + 9/175.
    learner.settle(third.id, {"a": 1.2, "c": 0.9})

    growths = [1.25, 0.8 * (1 - 0.61 / 300), (1 + 9 / 175) * (1 - 0.47 / 280)]
    metrics = learner.report().metrics
    assert metrics["wealth"] == pytest.approx(math.prod(growths))
    assert metrics["turnover"] == pytest.approx((61 / 300 + 47 / 280) / 3)
    assert metrics["max_drawdown"] == pytest.approx(1 - growths[1])
    assert metrics["drawdown"] == pytest.approx(1 - growths[1] * growths[2])
    assert metrics["sharpe"] == pytest.approx((statistics.mean(growths) - 1) / statistics.stdev(growths))
    # A third in each ends as 1.5 × 0.4 × 1.2, 0.8 × 1.2 and 1.6 × 1.2 × 0.9.
    assert metrics["buy_and_hold"]["wealth"] == pytest.approx((0.72 + 0.96 + 1.728) / 3)
    # Thirds grow by 1.3 and drift to 15, 8, 16 in 39; the trade back is 10/39. They grow by 14/15 and drift to
    # 1, 3, 3 in 7. With b held, a and c get 2/7 each, a trade of 2/7, and grow by 1 + 0.1 × 2/7.
    even = 1.3 * (1 - 0.1 / 39) * 14 / 15 * (1 - 0.02 / 7) * (1 + 0.2 / 7)
    assert metrics["even_rebalancing"]["wealth"] == pytest.approx(even)


@pytest.mark.slow
def test_rounds_are_booked_in_the_order_that_they_were_opened():
    learner = Learner("portfolio", ["a", "b"], **STILL, fee=0.01)
    first, voided, second, third = (learner.open().id for _ in range(4))
    learner.settle(third, {"a": 0.5, "b": 0.5})
    learner.settle(second, {"a": 1.2, "b": 0.8})
    assert learner.report().metrics["periods"] == 0
    learner.settle(first, {"a": 3.0, "b": 1.0})
    assert learner.report().metrics["wealth"] == pytest.approx(2)
    learner.void(voided)
    # Back to halves from 0.75 trades 0.5, and from 0.6 trades 0.2.
    metrics = learner.report().metrics
    assert metrics["wealth"] == pytest.approx(2 * 0.995 * 0.998 * 0.5)
    assert metrics["max_drawdown"] == pytest.approx(1 - 0.995 * 0.998 * 0.5)


@pytest.mark.parametrize("algorithm", RULES)
def test_the_books_follow_from_the_actions_that_were_served(algorithm):
    assets, rng = list("abcde"), np.random.default_rng(1)
    learner = Learner("portfolio", assets, algorithm=algorithm, fee=0.003, max_share=0.4, inertia=0.3)
    wealth, held = 1.0, None
    for day in market(60, assets, seed=2):
        asleep = None if held is None else assets[rng.integers(5)] if rng.random() < 0.3 else None
        opened = learner.open(awake=[asset for asset in assets if asset != asleep])
        shares = opened.action
        assert sum(shares.values()) == pytest.approx(1)
        for asset, share in shares.items():
            assert share == pytest.approx(held[asset]) if asset == asleep else 0 <= share <= 0.4 + 1e-12
        traded = sum(abs(shares[asset] - held[asset]) for asset in assets) if held else 0
        growth = sum(shares[asset] * day[asset] for asset in assets)
        wealth *= (1 - 0.003 * traded) * growth
        held = {asset: shares[asset] * day[asset] / growth for asset in assets}
        learner.settle(opened.id, day)
    assert learner.report().metrics["wealth"] == pytest.approx(wealth)


def test_full_inertia_is_buy_and_hold():
    learner = Learner("portfolio", list("abc"), inertia=1.0, fee=0.01)
    days = market(30, "abc", seed=3)
    for day in days:
        learner.settle(learner.open().id, day)
    wealth = statistics.mean(math.prod(day[asset] for day in days) for asset in "abc")
    assert learner.report().metrics["wealth"] == pytest.approx(wealth)


@pytest.mark.slow
def test_exponentiated_gradient_is_the_papers_update():
    learner, shares = Learner("portfolio", list("abc"), algorithm="exponentiated_gradient"), np.full(3, 1 / 3)
    for day in market(30, "abc", seed=4):
        learner.settle(learner.open().id, day)
        relatives = np.array(list(day.values()))
        shares *= np.exp(0.05 * relatives / (shares @ relatives))
        shares /= shares.sum()
    assert list(learner.weights.values()) == pytest.approx(shares)


@pytest.mark.slow
@pytest.mark.parametrize(("delta", "beta"), [(0.125, 1.0), (2.0, 0.5)])
def test_online_newton_step_is_the_papers_projection(delta, beta):
    learner = Learner("portfolio", list("abcd"), algorithm="online_newton_step", params={"delta": delta, "beta": beta})
    products, sums = np.eye(4), np.zeros(4)
    for day in market(25, "abcd", seed=5):
        opened = learner.open()
        learner.settle(opened.id, day)
        relatives = np.array(list(day.values()))
        gradient = relatives / (np.array(list(opened.action.values())) @ relatives)
        products += np.outer(gradient, gradient)
        sums += (1 + 1 / beta) * gradient
    point = delta * np.linalg.solve(products, sums)
    projection = minimize(
        lambda shares: (shares - point) @ products @ (shares - point),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda shares: shares.sum() - 1},
        tol=1e-13,
    )
    assert list(learner.weights.values()) == pytest.approx(projection.x, abs=1e-4)


@pytest.mark.parametrize(
    ("outcome", "cause"),
    [
        ({"a": -0.01, "b": 0.02}, "negative"),
        ({"a": 0.01, "b": 0.02}, "returns or prices"),
        ({"a": 0.0, "b": 0.0}, "returns or prices"),
        ({"a": 0.01, "b": 1.0}, "returns or prices"),
        ({"a": 101.5, "b": 37.2}, "returns or prices"),
        ({"a": 187.3, "b": 1.01}, "'a' has a price relative of 187.3"),
        ({"a": 1.01, "b": 0.004}, "'b' has a price relative of 0.004"),
        ({"a": math.inf, "b": 1.0}, "outcome"),
        ({"a": 1.01}, "needs a value"),
    ],
)
def test_what_is_no_price_relative_is_refused(outcome, cause):
    learner = Learner("portfolio", ["a", "b"])
    with pytest.raises(InvalidError, match=cause):
        learner.settle(learner.open().id, outcome)
    assert learner.report().rounds == 0


@pytest.mark.parametrize("algorithm", RULES)
@pytest.mark.parametrize(("crash", "wealth"), [({"a": 0.0, "b": 1.0}, 0.5), ({"a": 0.0, "b": 0.0}, 0.0)])
def test_a_total_loss_leaves_the_session_usable(algorithm, crash, wealth):
    learner = Learner("portfolio", ["a", "b"], algorithm=algorithm, fee=0.001, inertia=0.2)
    learner.settle(learner.open().id, crash, confirm=not wealth)
    assert learner.report().metrics["wealth"] == pytest.approx(wealth)
    for day in [*market(5, "ab", seed=6), {"a": 1.0, "b": 0.0}, *market(5, "ab", seed=7)]:
        opened = learner.open()
        assert sum(opened.action.values()) == pytest.approx(1)
        learner.settle(opened.id, day)
    json.dumps(learner.report().model_dump(), allow_nan=False)


@pytest.mark.slow
def test_a_retired_asset_is_sold_whatever_the_inertia():
    learner = Learner("portfolio", ["a", "b", "c"], algorithm="exponentiated_gradient", inertia=1, fee=0.01)
    learner.settle(learner.open().id, {"a": 1, "b": 1, "c": 1})
    learner.retire_expert("c")
    opened = learner.open()
    assert opened.action == pytest.approx({"a": 0.5, "b": 0.5, "c": 0})
    learner.settle(opened.id, {"a": 1, "b": 1})
    assert learner.report().metrics["wealth"] == pytest.approx(1 - 0.01 * 2 / 3)


@pytest.mark.slow
def test_the_oracles_cover_the_same_rounds_as_the_wealth():
    learner = Learner("portfolio", ["a", "b"], algorithm="exponentiated_gradient")
    for name in "123":
        learner.open(id=name)
    learner.settle("1", {"a": 1.1, "b": 1})
    learner.settle("3", {"a": 1, "b": 2})
    metrics = learner.report().metrics
    assert (metrics["waiting_for"], metrics["best_asset"]) == ("2", {"name": "a", "wealth": pytest.approx(1.1)})
    assert metrics["best_rebalanced"]["wealth"] == pytest.approx(1.1)


@pytest.mark.slow
def test_a_suspended_asset_is_not_traded_when_its_round_was_opened_early():
    learner = Learner("portfolio", ["a", "b", "c"], algorithm="exponentiated_gradient", fee=0.01)
    learner.open(id="1")
    learner.open(id="2", awake=["a", "b"])
    learner.settle("2", {"a": 1, "b": 1})
    learner.settle("1", {"a": 1, "b": 1, "c": 2})
    metrics = learner.report().metrics
    assert (metrics["wealth"], metrics["turnover"]) == pytest.approx((4 / 3, 0))


def test_retiring_cannot_make_the_cap_impossible():
    with pytest.raises(InvalidError, match="max_share: 2 assets"):
        Learner("portfolio", ["a", "b", "c"], max_share=0.4).retire_expert("c")


def test_the_best_with_hindsight_keeps_to_the_cap_and_pays_the_fee():
    learner = Learner("portfolio", ["a", "b", "usd"], cash="usd", max_share=0.25, fee=0.01)
    for _ in range(2):
        learner.settle(learner.open().id, {"a": 2.0, "b": 1.5})
    metrics = learner.report().metrics
    # A quarter in each grows by 11/8, and leaves 4, 3 and 4 elevenths, which is 3/11 of trading from the start.
    weights = pytest.approx({"a": 0.25, "b": 0.25, "usd": 0.5})
    assert metrics["best_rebalanced"] == {"wealth": pytest.approx((11 / 8) ** 2 * (1 - 0.03 / 11)), "weights": weights}
    assert metrics["best_asset"]["wealth"] <= metrics["best_rebalanced"]["wealth"]
    assert learner.report(hindsight=False).metrics["best_asset"] == {"name": "a", "wealth": 4, "within_limits": False}
