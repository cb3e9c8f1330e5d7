"""Each test keeps its size, and can still find something. `benchmarks.false_alarms` does the same at length."""

from functools import partial

import numpy as np
import pytest
from scipy import integrate, stats

from benchmarks import false_alarms
from benchmarks.false_alarms import GAINS, rate
from hedgerow import Learner
from hedgerow.tasks.evidence import anytime_test, counted_breaches, fixed_test, student_tail


@pytest.mark.parametrize("freedom", [2, 10, 5_000])
@pytest.mark.parametrize("statistic", [0.0, -0.7, 2.1, 5.0])
def test_students_tail(statistic, freedom):
    assert student_tail(statistic, freedom) == pytest.approx(2 * stats.t.sf(abs(statistic), freedom), abs=1e-11)


@pytest.mark.parametrize("test", [fixed_test, anytime_test])
def test_a_gain_and_a_loss_are_found_once_there_are_enough_periods(test):
    gains = np.random.default_rng(2).normal(1, 1, 100)
    found = [test(*case)["verdict"] for case in [(gains, 0), (-gains, 0), (gains, 20), (np.ones(30), 0)]]
    assert found == ["better", "worse", "too short", "better"]


@pytest.mark.parametrize(("periods", "delay"), [(12, 0), (200, 0), (60, 3), (400, 20)])
def test_noise_passes_for_a_difference_at_most_one_time_in_twenty(periods, delay):
    noise = np.random.default_rng(1).normal(size=(1000, periods + delay))
    verdicts = [fixed_test(np.convolve(row, np.ones(delay + 1), "valid"), delay)["verdict"] for row in noise]
    assert 0 < 1 - verdicts.count("noise") / 1000 < 0.05


def test_a_backtest_allows_for_long_spells():
    assert rate(lambda rng: false_alarms.backtest(false_alarms.spells(rng, 200)), 1000) <= 0.1


def test_the_anytime_p_value_is_one_over_a_mixed_likelihood_ratio():
    found, periods = anytime_test(np.random.default_rng(0).normal(0.8, 1, 40), 0), 40
    statistic = found["statistic"] * ((periods - 1) / periods) ** 0.5  # Student's has the unbiased variance.

    def density(effect):
        return stats.nct.pdf(statistic, periods - 1, effect * periods**0.5) * stats.norm.pdf(effect)

    ratio = integrate.quad(density, -1, 3)[0] / stats.t.pdf(statistic, periods - 1)
    assert found["p_value"] == pytest.approx(1 / ratio, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("gains", "periods"), [("Independent", 52), ("AR(0.9)", 200)])
def test_looking_every_round_raises_few_false_alarms(gains, periods):
    def alarms(rng):
        drawn = GAINS[gains](rng, periods)
        return false_alarms.what_if(drawn), *false_alarms.session(drawn)

    assert (rate(alarms, 150) <= 0.05).all()


def test_a_session_finds_a_true_gap():
    assert false_alarms.session(np.random.default_rng(0).normal(1, 1, 60)) == (True, True)


@pytest.mark.parametrize(
    ("count", "rows", "level"), [(0, 250, 0.01), (7, 250, 0.01), (0, 700, 0.01), (5200, 10**4, 0.5)]
)
def test_breaches_are_tested_exactly(count, rows, level):
    tail = min(stats.binom.cdf(count, rows, level), stats.binom.sf(count - 1, rows, level))
    assert counted_breaches(count, count, rows, level)["p_value"] == pytest.approx(2 * tail)
    assert counted_breaches(rows - count, rows - count, rows, 1 - level)["p_value"] == pytest.approx(2 * tail)


@pytest.mark.parametrize(("count", "correlation"), [(1, 0), (50, 0.5), (50, 1)])
def test_true_quantiles_of_assets_that_move_together_are_seldom_rejected(count, correlation):
    assert rate(partial(false_alarms.assets, count=count, correlation=correlation), 100) <= 0.05


def test_many_assets_show_what_one_could_not():
    assert rate(partial(false_alarms.assets, count=50, correlation=0, true_level=0.02), 20) == 1


@pytest.mark.parametrize("shift", [0, 1])
def test_calibration_allows_for_ties(shift):
    levels, outcomes = [0.1, 0.5, 0.9], np.random.default_rng(0).poisson(1, (100, 5))
    quantiles = stats.poisson.ppf(levels, 1) + shift
    learner = Learner("quantiles", ["a"], levels=levels, params={"offset": False})
    for block in outcomes.tolist():
        learner.settle(learner.open({"a": [quantiles.tolist()] * 5}).id, block)
    found = learner.report().metrics["calibration"]
    assert [each["observed"] for each in found] == pytest.approx([np.mean(outcomes <= each) for each in quantiles])
    assert [each["ties"] for each in found] == pytest.approx([np.mean(outcomes == each) for each in quantiles])
    assert (min(each["p_value"] for each in found) < 0.05) == bool(shift)
