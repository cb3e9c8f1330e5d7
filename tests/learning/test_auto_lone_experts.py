"""An expert that alone is right must win soon, and one whose feed breaks must do no harm."""

import numpy as np
import pytest

from benchmarks.feeds import best_expert, feed_of, play, read, rmse, wild_ratio
from hedgerow import Learner
from hedgerow.learning.running import has_weight
from tests.learning.test_auto import LOSSES, panel

TIMINGS = [{}, {"delay": 3}, {"delay": 9}, {"block": 4, "delay": 1}]


def promotions(rows=1600, others=2, noise=0.0, peak=300.0):
    """Outcomes near 100, with a peak in every tenth row that only the last expert foresees."""
    rng = np.random.default_rng(0)
    outcomes = np.where(np.arange(rows) % 10 == 9, peak, 100.0) + rng.normal(0, noise, rows)
    lone = np.where(np.arange(rows) % 10 == 9, peak, 100.0) + rng.normal(0, noise, rows)
    return np.column_stack([rng.normal(100, 1, (rows, others)), lone]), outcomes


@pytest.mark.parametrize("fields", [*LOSSES, {"loss": "qlike"}, {"params": {"offset": False}}])
@pytest.mark.parametrize("timing", TIMINGS)
@pytest.mark.parametrize(("others", "noise", "peak"), [(2, 0, 300), (1, 0, 300), (9, 1, 300), (4, 1, 130), (2, 1, 10)])
def test_an_expert_that_alone_foresees_peaks_is_soon_followed(others, noise, peak, timing, fields):
    predictions, outcomes = promotions(400, others, noise, peak)
    run = play(feed_of(predictions, outcomes, **timing, **fields))
    # Under a loss with a kink, a peak counts for its size and not for its square, so more of them are needed.
    needed = 30 if fields.get("loss") in ("absolute", "percentage", "pinball") else 5
    assert np.abs(run.actions - outcomes)[9::10][needed : needed + 10].mean() < abs(peak - 100) / 5
    assert run.learner.bound().regrets[-1] <= run.learner.bound().allowances[-1]


@pytest.mark.slow
def test_it_is_followed_at_every_level_of_quantiles():
    predictions, outcomes = promotions(400, noise=1)
    quantiles = predictions[:, None] + np.array([-2.0, 0, 2])[:, None]
    actions = play(feed_of(quantiles, outcomes, task="quantiles", levels=[0.1, 0.5, 0.9])).actions
    assert np.abs(actions - outcomes[:, None])[309::10].mean(axis=0).max() < 200 / 5


def test_the_regret_to_it_stops_growing_and_benching_is_blamed():
    predictions, outcomes = promotions()
    run = play(feed_of(predictions, outcomes))
    regrets = np.cumsum((run.actions - outcomes) ** 2)
    assert regrets[-1] < 1.1 * 200**2  # Only the first peak is missed.
    assert run.learner.bound().costs["benching"] == pytest.approx(200**2, rel=0.01)


@pytest.mark.parametrize("timing", TIMINGS)
@pytest.mark.parametrize("first", [500, 505, 510])
@pytest.mark.parametrize("factor", [1000, -3])
def test_a_leader_that_has_passed_the_bench_is_caught_when_its_feed_breaks(first, timing, factor):
    predictions, outcomes = promotions(800)
    is_broken = (first <= np.arange(800)) & (np.arange(800) < first + 25)
    predictions[is_broken, -1] *= factor
    errors = np.abs(play(feed_of(predictions, outcomes, **timing)).actions - outcomes)
    assert errors[is_broken & (outcomes == 100)].max() < 10
    assert errors[is_broken].max() < 210
    assert errors[first + 60 :].max() < 200 / 5


def test_a_break_that_looks_like_a_peak_misleads_once():
    predictions, outcomes = promotions(800)
    predictions[502:, -1] = 500
    errors = np.abs(play(feed_of(predictions, outcomes)).actions - outcomes)
    assert errors[503:][outcomes[503:] == 100].max() < 10


@pytest.mark.parametrize("fields", LOSSES)
def test_a_feed_that_stays_broken_is_as_good_as_asleep(fields):
    predictions, outcomes = panel([0.5, 2, 2, 3])
    broken, asleep = predictions.copy(), predictions.copy()
    broken[200:, 0] *= 1000
    asleep[200:, 0] = np.nan
    feed = feed_of(broken, outcomes, coverage=0.8, **fields)
    run, without = play(feed), play(feed_of(asleep, outcomes, coverage=0.8, **fields))
    assert rmse(feed, run.actions) < 1.01 * rmse(feed, without.actions)
    assert np.diff(run.intervals)[200:].mean() == pytest.approx(np.diff(without.intervals)[200:].mean(), rel=0.01)
    assert np.abs(run.intervals - without.intervals).max() < 1
    assert (~has_weight(run.weights) == (broken > 1e4)).all()
    assert run.learner.benched() == pytest.approx([1, 0, 0, 0])
    assert run.learner.weights()[0] < 1e-3


@pytest.mark.parametrize("errors", [(1, 2), (1, 2, 3), (1,) * 10])
@pytest.mark.parametrize("block", [1, 4])
@pytest.mark.parametrize("fault", [{"experts": [0]}, {"experts": [1]}, {"experts": [], "outcome": True}])
def test_five_wild_rounds_do_little_harm(errors, block, fault):
    feed = feed_of(*panel(errors), block=block, delay=1)
    assert wild_ratio(feed, "auto", 40, **fault) < 1.2


@pytest.mark.parametrize("first", [0, 200])
def test_survives_the_best_load_forecast_going_wild(first, data):
    feed = read(data, "load_daily")
    assert wild_ratio(feed, "auto", first, [best_expert(feed)]) < 1.1


def test_a_wild_majority_is_benched_once_an_outcome_shows_it():
    predictions, outcomes = panel()
    predictions[100:, 1:] *= 1000
    run = play(feed_of(predictions, outcomes))
    assert np.abs(run.actions - outcomes)[101:].max() < 10
    assert run.learner.weights() == pytest.approx([1, 0, 0])


@pytest.mark.parametrize(("joins", "window"), [(20, slice(6, 15)), (500, slice(6, 15)), (5000, slice(20, 40))])
def test_most_of_a_better_newcomers_gain_is_soon_had(joins, window):
    """The mean of the three others was best before, and a lead that it has built up for long takes longer to undo."""
    errors = np.zeros(3)
    for seed in range(20):
        predictions, outcomes = panel([2, 2, 2, 0.5], rows=joins + window.stop, seed=seed)
        for at, first in enumerate((0, joins, len(outcomes))):
            predictions[:first, 3] = np.nan
            errors[at] += np.abs(play(feed_of(predictions, outcomes)).actions - outcomes)[joins:][window].sum()
    always, joined, never = errors
    assert never - joined > 0.7 * (never - always)


def test_a_late_expert_that_is_average_gets_an_average_weight():
    shares = []
    for seed in range(20):
        predictions, outcomes = panel([1] * 4, rows=50, seed=seed)
        predictions[:30, 0] = np.nan
        shares.append(play(feed_of(predictions, outcomes)).weights[30:, 0].mean())
    assert np.mean(shares) == pytest.approx(1 / 4, abs=0.08)


@pytest.mark.parametrize("bounds", [[0, 0], [0, 0.1], [0.6, 1]])
def test_a_bound_on_a_weight_keeps_the_offset(bounds):
    learner, rng = Learner("forecast", ["a", "b", "c"]), np.random.default_rng(0)
    for number in range(120):
        if number == 100:
            learner.steer(bounds={"a": bounds})
        opened = learner.open(dict(zip("abc", rng.normal(120, 1, 3), strict=True)))
        learner.settle(opened.id, 100 + rng.normal())
        assert number < 100 or abs(opened.action - 100) < 4
    assert bounds[0] - 1e-9 <= opened.weights["a"] <= bounds[1] + 1e-9
