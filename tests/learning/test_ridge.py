import numpy as np
import pytest

from benchmarks.feeds import feed_of, play
from hedgerow import Learner

pytestmark = pytest.mark.slow


def panel(experts, rows=120):
    rng = np.random.default_rng(0)
    outcomes = 50 + rng.normal(size=rows).cumsum()
    return 0.9 * outcomes[:, None] + rng.normal(size=(rows, experts)), outcomes


def least_squares_actions(feed, forgetting, penalty):
    """The documented objective, solved afresh for each round as one stacked least-squares problem."""
    given, outcomes = feed.predictions[:, 0], feed.outcomes
    plain, experts = np.nanmean(given, axis=1), given.shape[1]
    forecasts = np.where(np.isnan(given), plain[:, None], given)
    actions, shares = plain.copy(), 1 / np.repeat(np.diff(feed.starts), np.diff(feed.starts))
    for index in range(feed.delay + 1, len(feed.starts) - 1):
        past, now = slice(feed.starts[index - feed.delay]), slice(*feed.starts[index : index + 2])
        weights = shares[past] * forgetting ** (shares[past].sum() - shares[past].cumsum())
        centre = np.average(forecasts[past], axis=0, weights=weights)
        variance = np.average((outcomes - actions)[past] ** 2, weights=weights)
        design = np.column_stack([np.ones(len(plain)), forecasts - centre])
        pulls = np.diag(
            np.sqrt(penalty * np.array([forgetting ** shares[past].sum()] + [experts * variance] * experts))
        )
        stacked = np.vstack([design[past] * np.sqrt(weights)[:, None], pulls])
        targets = np.append((outcomes - plain)[past] * np.sqrt(weights), np.zeros(experts + 1))
        actions[now] += design[now] @ np.linalg.lstsq(stacked, targets)[0]
    return actions


@pytest.mark.parametrize(("experts", "block", "delay"), [(1, 1, 0), (4, 1, 0), (4, 7, 2), (40, 4, 0)])
@pytest.mark.parametrize("params", [{"forgetting": 1.0, "penalty": 0.1}, {"forgetting": 0.9, "penalty": 5.0}])
def test_agrees_with_least_squares(experts, block, delay, params):
    predictions, outcomes = panel(experts)
    predictions[:, 1:][np.random.default_rng(1).random((len(outcomes), experts - 1)) < 0.2] = np.nan
    feed = feed_of(predictions, outcomes, block, delay)
    run = play(feed, "ridge", params=params)
    assert run.actions == pytest.approx(least_squares_actions(feed, **params), rel=1e-8)
    assert not run.weights[np.isnan(predictions)].any()


def test_recovers_a_linear_law_with_a_negative_weight():
    predictions, _ = panel(3, rows=1000)
    outcomes = predictions @ [2, -0.5, 0] + 3
    run = play(feed_of(predictions, outcomes), "ridge")
    assert run.learner.weights() == pytest.approx([2, -0.5, 0], abs=0.01)


@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e9, 0), (1e47, 0), (1, 273.15)])
def test_units_change_nothing(factor, shift):
    predictions, outcomes = panel(4)
    plain = play(feed_of(predictions, outcomes), "ridge")
    moved = play(feed_of(predictions * factor + shift, outcomes * factor + shift), "ridge")
    assert moved.weights == pytest.approx(plain.weights, abs=1e-8)


@pytest.mark.parametrize("error", [0, 1])
def test_identical_experts_keep_equal_weights(error):
    _, outcomes = panel(1)
    run = play(feed_of(np.repeat(outcomes[:, None] + error, 3, axis=1), outcomes), "ridge")
    assert run.weights == pytest.approx(1 / 3)


@pytest.mark.parametrize("seed", range(10))
def test_any_magnitudes_stay_finite(seed):
    rng = np.random.default_rng(seed)
    values = rng.choice([-1, 1], (300, 4)) * 10.0 ** rng.choice([-300, -50, -9, 0, 9, 50], (300, 4))
    run = play(feed_of(values[:, 1:], values[:, 0], delay=seed % 3), "ridge")
    assert all(np.isfinite(values).all() for _, values in run.learner.rule_state(0).leaves())
    assert np.isfinite(run.actions).all()


def test_a_newcomer_is_an_expert_who_slept_until_now():
    predictions, outcomes = panel(4)
    predictions[:60, 2:] = np.nan
    # The penalty grows with the roster, so only a negligible one lets the two histories be compared.
    params = {"penalty": 1e-6}
    expected = play(feed_of(predictions, outcomes), "ridge", params=params).actions
    learner = Learner("forecast", ["0", "1"], algorithm="ridge", params=params, new_experts="add")
    for given, outcome in zip(predictions.tolist(), outcomes.tolist(), strict=True):
        opened = learner.open({str(place): value for place, value in enumerate(given)})
        learner.settle(opened.id, outcome)
    assert opened.action == pytest.approx(expected[-1], rel=1e-6)
