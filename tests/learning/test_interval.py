import json

import numpy as np
import pytest
from scipy.stats import gmean

from benchmarks.feeds import covered, feed_of, judge_intervals, play, read
from benchmarks.harness import DATA


def noisy(deviations, seed=0, **timing):
    """Two experts who bracket 100, and outcomes scattered about it."""
    outcomes = np.random.default_rng(seed).normal(100, deviations)
    return feed_of(np.tile([99.0, 101.0], (len(outcomes), 1)), outcomes, **timing)


@pytest.mark.parametrize("algorithm", ["auto", "mlpol"])
@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
@pytest.mark.parametrize(("block", "delay"), [(1, 0), (1, 5), (24, 1)])
def test_covers_what_was_asked_while_the_noise_changes(algorithm, coverage, block, delay):
    feed = noisy(np.repeat([1, 10, 0.5, 3], 1500), block=block, delay=delay)
    intervals = play(feed, algorithm, coverage=coverage).intervals
    assert covered(feed, intervals).mean() == pytest.approx(coverage, abs=(1 - coverage) / 5 + 0.003)


def test_is_about_as_wide_as_the_normal_law_says():
    widths = np.diff(play(noisy(np.full(4000, 5)), coverage=0.9).intervals)
    assert widths[500:].mean() == pytest.approx(2 * 1.645 * 5, rel=0.12)


@pytest.mark.parametrize("forecasts", [[1000, 1100], [7], [0, 0], [1e50, -1e50]])
def test_is_finite_and_holds_the_action_before_any_outcome(forecasts):
    run = play(feed_of([forecasts] * 3, [0] * 3, delay=2), coverage=0.9)
    assert np.isfinite(run.intervals).all()
    assert (run.intervals[:, 0] <= run.actions).all()
    assert (run.actions <= run.intervals[:, 1]).all()


def test_follows_the_units():
    feed = noisy(np.ones(300))
    scaled = feed._replace(predictions=feed.predictions * 1e-9, outcomes=feed.outcomes * 1e-9)
    assert play(scaled, coverage=0.9).intervals * 1e9 == pytest.approx(play(feed, coverage=0.9).intervals)


@pytest.mark.parametrize("first", [0, 100])
def test_narrows_again_after_a_wild_outcome(first):
    feed = noisy(np.ones(400))
    feed.outcomes[first] *= 1000
    assert np.diff(play(feed, coverage=0.9).intervals)[300:].mean() < 2 * 2 * 1.645


def test_opens_again_after_a_long_run_of_exact_forecasts():
    feed = noisy(np.repeat([0, 1], [5000, 400]))
    assert covered(feed, play(feed, coverage=0.9).intervals)[5100:].mean() > 0.85


@pytest.mark.skipif(not DATA.is_dir(), reason="the real tables are absent")
def test_is_calibrated_and_sharper_than_split_conformal_on_the_real_tables():
    scores = []
    for name, peer in json.loads((DATA / "peers.json").read_text())["forecast_rmse"].items():
        feed = read(DATA, name, peer["delay"])
        coverage, score = judge_intervals(feed)
        scores.append(score)
        if len(feed.outcomes) >= 300:
            assert 0.88 <= coverage <= 0.92, name
            assert score <= 1, name
    assert gmean(scores) <= 1


def test_each_place_in_a_block_is_covered():
    feed = noisy(np.tile(np.geomspace(1, 10, 24), 400), block=24)
    hits = covered(feed, play(feed, coverage=0.9).intervals).reshape(-1, 24)
    assert hits.mean(axis=0) == pytest.approx([0.9] * 24, abs=0.03)


def test_reaches_further_on_the_side_of_the_longer_tail():
    feed = feed_of(np.tile([100.9, 101.1], (6000, 1)), 100 + np.random.default_rng(0).exponential(1, 6000))
    run = play(feed, "mlpol", coverage=0.9)
    # The exponential law's 5% and 95% quantiles are 0.05 and 3.
    assert run.intervals[2000:].mean(axis=0) == pytest.approx([100.05, 103], abs=0.35)


def test_stays_above_zero_until_an_outcome_is_negative():
    outcomes = np.random.default_rng(0).exponential(1, 600) ** 2
    outcomes[500] = -0.1
    low = play(feed_of(np.tile([1.0, 2.0], (600, 1)), outcomes), coverage=0.9).intervals[:, 0]
    assert low[:501].min() == 0
    assert low[501:].min() < 0


@pytest.mark.parametrize("algorithm", ["auto", "mlpol"])
@pytest.mark.parametrize("huge", [1e3, 1e9])
@pytest.mark.parametrize("timing", [{}, {"block": 24, "delay": 1}])
def test_covers_in_the_long_run_though_some_outcomes_are_huge(algorithm, huge, timing):
    feed = noisy(np.where(np.random.default_rng(1).random(48_000) < 0.03, huge, 1), **timing)
    hits = covered(feed, play(feed, algorithm, coverage=0.99).intervals)
    assert hits[24_000:].mean() == pytest.approx(0.99, abs=0.003)


@pytest.mark.parametrize("algorithm", ["auto", "mlpol"])
def test_ignores_a_wild_expert_that_has_no_weight(algorithm):
    rng = np.random.default_rng(0)
    predictions, outcomes = rng.normal(100, [1, 1, 1, 5], (400, 4)), rng.normal(100, 3, 400)
    predictions[200:, 3] *= 1000
    run = play(feed_of(predictions, outcomes), algorithm, coverage=0.8)
    unused = run.weights[200:, 3] == 0
    assert unused.mean() > 0.5
    assert np.median(np.diff(run.intervals)[200:][unused]) < 1.5 * 2 * 1.282 * 3
