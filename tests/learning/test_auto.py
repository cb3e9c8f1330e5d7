import json

import numpy as np
import pytest
from scipy.stats import gmean

from benchmarks.feeds import brier, feed_of, pinball, plain_mean, play, read, rmse, wild_ratio
from benchmarks.harness import DATA
from hedgerow.learning.numerics import median

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real tables are absent")
LOSSES = [{}, {"loss": "absolute"}, {"loss": "percentage"}, {"loss": "pinball", "level": 0.8}]


def panel(errors=(1, 2, 3), rows=400, seed=0):
    """Outcomes that jump about near 1000, and experts whose errors have the given deviations."""
    rng = np.random.default_rng(seed)
    outcomes = rng.normal(1000, 30, rows)
    return outcomes[:, None] + rng.normal(0, errors, (rows, len(errors))), outcomes


def test_starts_at_the_mean_and_stays_where_that_was_right():
    assert play(feed_of([[1000, 1100]] * 3, [1050] * 3)).actions.tolist() == [1050] * 3


def test_starts_at_the_priors_mean():
    run = play(feed_of([[1000, 1100]], [0]), prior={"00000": 3.0, "00001": 1.0})
    assert run.actions == pytest.approx([1025])


@pytest.mark.parametrize("experts", [1, 2, 5])
@pytest.mark.parametrize("error", [0, 1])
def test_identical_experts_keep_even_weights(experts, error):
    predictions, outcomes = panel([error])
    run = play(feed_of(np.repeat(predictions, experts, axis=1), outcomes))
    assert run.weights == pytest.approx(1 / experts)
    assert np.abs(run.actions - predictions[:, 0]).max() <= 3 * error + 1e-9


@pytest.mark.parametrize("fields", LOSSES)
def test_weights_are_a_mix_of_those_awake(fields):
    predictions, outcomes = panel([0.1, 2, 3, 4])
    asleep = np.random.default_rng(1).random(predictions.shape) < [0.5, 0.5, 0.5, 0]
    run = play(feed_of(np.where(asleep, np.nan, predictions), outcomes, block=3, delay=2, **fields))
    assert np.isfinite(run.actions).all()
    assert run.weights.min() >= 0
    assert not run.weights[asleep].any()
    assert run.weights.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("fields", LOSSES)
@pytest.mark.parametrize("factor", [1e-40, 1e-9, 1e9, 1e46])
def test_units_change_nothing(fields, factor):
    predictions, outcomes = panel()
    plain, scaled = (play(feed_of(predictions * unit, outcomes * unit, **fields)) for unit in (1, factor))
    assert scaled.weights == pytest.approx(plain.weights, abs=1e-8)
    assert scaled.actions / factor == pytest.approx(plain.actions)


def test_a_shift_changes_nothing():
    predictions, outcomes = panel()
    plain, shifted = (play(feed_of(predictions + shift, outcomes + shift)) for shift in (-1000, 273.15))
    assert shifted.weights == pytest.approx(plain.weights, abs=1e-8)
    assert shifted.actions[20:] - 1273.15 == pytest.approx(plain.actions[20:], abs=1e-6)


@pytest.mark.parametrize("fields", LOSSES)
@pytest.mark.parametrize("seed", range(10))
def test_any_magnitudes_stay_finite(fields, seed):
    rng = np.random.default_rng(seed)
    values = rng.choice([-1, 1], (300, 4)) * 10.0 ** rng.choice([-300, -50, -9, 0, 9, 50], (300, 4))
    outcomes = np.copysign(np.maximum(np.abs(values[:, 0]), 1e-50), values[:, 0]) if fields else values[:, 0]
    run = play(feed_of(values[:, 1:], outcomes, delay=seed % 3, coverage=0.9, **fields))
    assert np.isfinite(run.actions).all()
    assert np.isfinite(run.intervals).all()
    assert run.weights.sum(axis=1) == pytest.approx(1)


def test_the_lead_changes_hands_after_a_long_reign():
    predictions, outcomes = panel([0, 0], rows=5200)
    predictions[:5000, 1] += 1
    predictions[5000:, 0] += 1
    run = play(feed_of(predictions, outcomes))
    assert run.weights[4999, 0] > 0.99
    assert run.weights[-1, 1] > 0.9


def test_a_shared_bias_is_removed():
    predictions, outcomes = panel([1, 1, 1, 1])
    errors = play(feed_of(predictions - 9, outcomes)).actions - outcomes
    assert errors[200:].std() < 0.8  # One unbiased expert would have 1, and the mean of four 0.5.
    assert abs(errors[200:].mean()) < 0.2


def test_no_share_of_a_huge_bias_is_left():
    predictions, outcomes = panel([1, 1, 1, 1], rows=1500)
    errors = play(feed_of(predictions - 300, outcomes)).actions - outcomes
    assert abs(errors[1000:].mean()) < 0.5


def test_the_offset_costs_little_where_there_is_nothing_to_correct():
    feed = feed_of(*panel([1] * 4, rows=3000))
    assert rmse(feed, play(feed).actions) < 1.05 * rmse(feed, plain_mean(feed))


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_the_pinball_loss_moves_point_forecasts_to_the_quantile(level):
    predictions, outcomes = panel([1, 1], rows=3000)
    actions = play(feed_of(predictions, outcomes, loss="pinball", level=level)).actions
    assert np.mean(outcomes[500:] <= actions[500:]) == pytest.approx(level, abs=0.02)


def test_no_offset_takes_a_positive_forecast_to_zero():
    outcomes = np.tile([50.0, 40, 30, 0], 50)
    predictions = np.where(outcomes > 0, outcomes + 20, 1)[:, None] * [1, 1.01]
    assert play(feed_of(predictions, outcomes)).actions.min() > 0


def test_wild_first_outcomes_are_not_taken_for_a_bias():
    assert wild_ratio(feed_of(*panel()), "auto", 0, [], outcome=True) < 1.5


def test_a_spell_of_everything_wild_is_soon_forgotten():
    predictions, outcomes = panel()
    predictions[100:105] *= 1000
    outcomes[100:105] *= 1000
    assert np.abs(play(feed_of(predictions, outcomes)).actions - outcomes)[105:].max() < 10


def test_the_median_agrees_with_numpys():
    rng = np.random.default_rng(0)
    for size in np.repeat(np.arange(1, 40), 5):
        values = np.append(rng.integers(0, rng.integers(1, 50), size), [np.nan] * (size % 3))
        assert median(rng.permutation(values), np.empty(len(values))) == np.nanmedian(values)


@pytest.mark.parametrize("loss", ["brier", "log"])
def test_probabilities_find_the_expert_who_knows_despite_certain_misses(loss):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet([1, 1, 1], 2000)
    outcomes = [rng.choice(3, p=chances) for chances in truth]
    cocksure = np.eye(3)[rng.integers(3, size=2000)]
    predictions = np.stack([truth, cocksure, np.full_like(truth, 1 / 3)], axis=2)
    predictions[0] = np.eye(3)[(outcomes[0] + 1) % 3][:, None]
    run = play(feed_of(predictions, outcomes, task="probability", labels=[0, 1, 2], loss=loss))
    assert run.actions.min() >= 0
    assert run.actions.sum(axis=1) == pytest.approx(1)
    assert run.weights[-500:, 0].mean() > 0.75


@needs_data
def test_beats_operas_default_on_the_real_tables():
    ratios = []
    for name, peer in json.loads((DATA / "peers.json").read_text())["forecast_rmse"].items():
        feed = read(DATA, name, peer["delay"])
        ratios.append(rmse(feed, play(feed).actions) / peer["opera"]["MLpol"])
    assert gmean(ratios) <= 0.86
    assert np.median(ratios) <= 0.96
    assert max(ratios) <= 1.01


@needs_data
def test_beats_the_cdcs_ensemble_without_crossing():
    feed = read(DATA, "flu_quantiles", task="quantiles")
    actions = play(feed).actions
    assert pinball(feed, actions, feed.fields["levels"]) <= 650  # The ensemble's is 733.
    assert np.diff(actions).min() >= 0


@needs_data
@pytest.mark.parametrize(("name", "bar"), [("tennis", 1.0005), ("football_premier_league", 1.0005), ("nfl", 1)])
def test_matches_the_mean_of_real_probabilities(name, bar):
    feed = read(DATA, name, task="probability")
    assert brier(feed, play(feed).actions) < bar * brier(feed, plain_mean(feed))


@pytest.mark.parametrize("season", [4, 12, 24])
def test_a_bias_that_follows_the_season_is_removed(season):
    predictions, outcomes = panel([1, 1, 1, 1], rows=1500)
    biases = np.random.default_rng(1).normal(0, 2, season)[np.arange(1500) % season]
    errors = play(feed_of(predictions + biases[:, None], outcomes)).actions - outcomes
    assert errors[1000:].std() < 0.8  # The mean of the four has 0.5 with no bias.
