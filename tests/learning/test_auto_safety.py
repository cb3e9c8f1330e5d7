"""Where `auto` must do no harm, and the bound that it states."""

import numpy as np
import pytest

from benchmarks.feeds import feed_of, pinball, plain_mean, play, qlike, rmse, wild_ratio
from hedgerow import Learner
from hedgerow.errors import InvalidError
from hedgerow.learning.algorithms.auto import bench, safeguard


@pytest.mark.parametrize("seed", range(5))
def test_good_forecasts_of_a_tail_quantile_are_left_alone(seed):
    returns = np.random.default_rng(seed).normal(0, 0.01, 5000)
    feed = feed_of(np.tile(-0.02326 * np.array([0.95, 1, 1.05]), (5000, 1)), returns, loss="pinball", level=0.01)
    actions = play(feed).actions
    assert pinball(feed, actions, [0.01]) < 1.02 * pinball(feed, plain_mean(feed), [0.01])
    assert actions.max() < 0


def variances(seed, **fields):
    """Squared returns with heavy tails, and forecasts that are right but for some noise."""
    rng = np.random.default_rng(seed)
    truth = 1e-4 * np.exp(np.sin(np.arange(3000) / 80))
    forecasts = truth[:, None] * rng.lognormal(0, 0.2, (3000, 4))
    return feed_of(forecasts, truth * rng.standard_t(3, 3000) ** 2 / 3, **fields)


@pytest.mark.parametrize("seed", range(5))
def test_a_variance_with_rare_huge_outcomes_stays_positive(seed):
    feed = variances(seed)
    actions = play(feed).actions
    assert actions.min() > 0
    assert rmse(feed, actions) < 1.01 * rmse(feed, plain_mean(feed))


def test_under_qlike_it_is_about_as_good_as_the_mean_of_equal_experts():
    feeds = [variances(seed, loss="qlike") for seed in range(5)]
    assert np.mean([qlike(feed, play(feed).actions) - qlike(feed, plain_mean(feed)) for feed in feeds]) < 0.015


@pytest.mark.parametrize("seed", range(5))
def test_noise_earns_no_offset(seed):
    rng = np.random.default_rng(seed)
    feed = feed_of(rng.normal(3e-4, 3e-4, (3000, 5)), rng.standard_t(4, 3000) / 100)
    assert rmse(feed, play(feed).actions) < 1.002 * rmse(feed, plain_mean(feed))


@pytest.mark.parametrize("sign", [1, -1])
def test_an_offset_crosses_zero_only_toward_a_sign_that_outcomes_have_had(sign):
    forecasts = sign * np.tile([[30.0, 31], [1, 2]], (200, 1))
    never, often = (play(feed_of(forecasts, sign * np.tile([10, low], 200))).actions for low in (0, -19))
    assert (sign * never > 0).all()
    assert sign * often[-1] < -15


def test_without_an_offset_the_action_stays_among_the_experts():
    rng = np.random.default_rng(0)
    forecasts = rng.normal(0, 1, (500, 3))
    actions = play(feed_of(forecasts, forecasts[:, 0] + 9, block=5), params={"offset": False}).actions
    assert (forecasts.min(axis=1) - 1e-12 <= actions).all()
    assert (actions <= forecasts.max(axis=1) + 1e-12).all()
    with pytest.raises(InvalidError, match="offset"):
        Learner("forecast", ["a"], params={"offset": 2})


def test_wild_outcomes_hand_nothing_to_the_expert_on_their_side():
    rng = np.random.default_rng(0)
    outcomes = rng.normal(1000, 30, 400)
    feed = feed_of(outcomes[:, None] + rng.normal([0, 0, 20], 1, (400, 3)), outcomes)
    assert wild_ratio(feed, "auto", 100, [], outcome=True) < 1.2


def test_the_weights_explain_the_action_when_a_rival_has_taken_over():
    """The median is exact here, so it soon leads."""
    rng = np.random.default_rng(0)
    outcomes = rng.normal(100, 10, 300)
    forecasts = outcomes[:, None] + rng.permuted(np.tile([-1.0, 0, 3], (300, 1)), axis=1)
    run = play(feed_of(forecasts, outcomes), params={"offset": False})
    assert run.actions == pytest.approx((run.weights * forecasts).sum(axis=1))
    assert run.actions[50:] == pytest.approx(outcomes[50:])


@pytest.mark.parametrize("delay", [0, 4])
@pytest.mark.parametrize("seed", range(3))
def test_an_adversary_cannot_break_the_bound(seed, delay):
    """The outcome is whichever of 0 and 1 is further from the action. The rivals' losses are summed here."""
    rng, names, count = np.random.default_rng(seed), ["a", "b", "c", "d"], 300
    learner, waiting, losses = Learner("forecast", names), [], {"own": 0.0, "mean": 0.0, "median": 0.0}
    for _ in range(count):
        given = {name: rng.beta(1 + at, 2) for at, name in enumerate(names) if at == 0 or rng.random() < 0.7}
        opened, values = learner.open(given), list(given.values())
        outcome = float(opened.action < 0.5)
        for name, forecast in zip(losses, (opened.action, np.mean(values), np.median(values)), strict=True):
            losses[name] += (forecast - outcome) ** 2
        waiting.append((opened.id, outcome))
        while len(waiting) > rng.integers(delay + 1):
            learner.settle(*waiting.pop(rng.integers(len(waiting))))
    for round in waiting:
        learner.settle(*round)

    guarantee = learner.report().guarantee
    assert guarantee.holds
    assert losses["own"] <= guarantee.bound
    for name, baseline in guarantee.baselines.items():
        assert baseline.loss == pytest.approx(losses[name])
        assert losses["own"] <= baseline.bound
        assert baseline.delay_cost == 0
        # No regret here exceeds 1. With 6 rivals and the own proposal's 4², the proof gives this beforehand.
        assert delay or baseline.allowance <= 2 * np.sqrt(count) + np.sqrt((6 + 16) * count)
    assert guarantee.baselines.keys() == {"mean", "median"}


def test_the_regret_to_a_slightly_better_expert_grows_like_a_square_root():
    """The losses differ too little for the blend to tell, so only the safeguard can find the better expert."""
    rng = np.random.default_rng(0)
    outcomes = rng.choice([-1.0, 1.0], 20_000)
    forecasts = outcomes[:, None] * [0.004, 0.0]
    actions = play(feed_of(forecasts, outcomes), params={"offset": False}).actions
    regret = np.sum((actions - outcomes) ** 2 - (forecasts[:, 0] - outcomes) ** 2)
    assert regret <= 0.008 * (2 + np.sqrt(5)) * np.sqrt(20_000)


def taking_turns(rows):
    """Each of two experts is right for 42 rows, which is just long enough to mislead a rule that is 20 rows late."""
    return np.tile([0.0, 1.0], (rows, 1)), np.arange(rows) // 42 % 2


def crying_wolf(rows):
    """The last expert alone foresees a peak in every tenth row, and then loses its leeway by a small false alarm."""
    outcomes = np.where(np.arange(rows) % 10 == 4, 300.0, 100.0)
    forecasts = np.column_stack([np.full(rows, 99.9), np.full(rows, 100.1), np.full(rows, 100.2), outcomes])
    forecasts[9::10, -1] = 120
    return forecasts, outcomes


def half_right(rows):
    """The last expert sees less than half of each peak, which earns no leeway. So only the safeguard can follow it."""
    forecasts, outcomes = crying_wolf(rows)
    forecasts[:, -1] = 100 + 0.4 * (outcomes - 100)
    return forecasts, outcomes


@pytest.mark.parametrize("sequence", [taking_turns, crying_wolf, half_right])
@pytest.mark.parametrize("timing", [{}, {"delay": 20}, {"block": 7, "delay": 2}])
@pytest.mark.parametrize("fields", [{}, {"loss": "absolute"}, {"loss": "qlike"}, {"params": {"offset": False}}])
@pytest.mark.parametrize("asleep", [0, 0.3])
def test_the_allowance_holds_and_grows_like_a_square_root(sequence, timing, fields, asleep):
    allowances = []
    for rows in (1680, 16 * 1680):
        forecasts, outcomes = sequence(rows)
        forecasts[:, 1:][np.random.default_rng(0).random((rows, forecasts.shape[1] - 1)) < asleep] = np.nan
        bound = play(feed_of(forecasts + 1, outcomes + 1, **timing, **fields)).learner.bound()
        assert (bound.regrets <= bound.allowances + bound.rounding).all()
        assert all(regret <= allowance + bound.rounding for regret, allowance in bound.baselines.values())
        allowances.append(bound.allowances[-1])
    assert allowances[1] <= 6 * allowances[0]  # A square root gives 4 in the long run, and linear growth 16.


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_bench_that_never_lets_go_breaks_the_bound_and_is_blamed(monkeypatch):
    """Only uncompiled code can be patched."""
    share = safeguard._share
    monkeypatch.setattr(bench, "_LEEWAY", 0.0)
    monkeypatch.setattr(safeguard, "_share", lambda *given: 0.0 if given[-1] else share(*given))
    learner = Learner("forecast", ["a", "b", "c", "lone"])
    kernel = learner._session.engine.kernel
    monkeypatch.setattr(kernel, "play", kernel._compilation.function)
    for forecasts, outcome in zip(*crying_wolf(400), strict=True):
        learner.settle(learner.open(dict(zip(learner.weights, forecasts, strict=True))).id, outcome)
    guarantee = learner.report().guarantee
    assert (guarantee.holds, guarantee.against) == (False, "lone")
    assert "Benching" in guarantee.reason
