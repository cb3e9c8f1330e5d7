"""Simulates each statistical test with nothing to find, and with something: `python -m benchmarks.false_alarms`.

Sessions' tests are driven through the kernel. `docs/reference/statistics.md` has the tables that this prints.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import signal, stats

from benchmarks.harness import print_table
from hedgerow.contract.requests import LearnerSpec
from hedgerow.learning.schedule import delayed
from hedgerow.tasks.evidence import anytime_test, coverage_off, fixed_test, is_behind, running_test
from hedgerow.tasks.setup import Setup

Draw = Callable[[np.random.Generator, int], np.ndarray]
WARM_UP = 200


def spells(rng: np.random.Generator, periods: int, kept: float = 0.9) -> np.ndarray:
    """A stationary AR(1) series with a variance of 1."""
    return signal.lfilter([np.sqrt(1 - kept**2)], [1, -kept], rng.normal(size=periods + WARM_UP))[WARM_UP:]


GAINS: dict[str, Draw] = {
    "Independent": lambda rng, periods: rng.normal(size=periods),
    "Skewed": lambda rng, periods: rng.exponential(size=periods) - 1,
    "Heavy-tailed (t, 2 degrees)": lambda rng, periods: rng.standard_t(2, periods),
    "Overlapping, 20 late": lambda rng, periods: np.convolve(rng.normal(size=periods + 20), np.ones(21), "valid"),
    "AR(0.9)": spells,
    "AR(0.9) plus as much noise": lambda rng, periods: (spells(rng, periods) + rng.normal(size=periods)) / 2**0.5,
    "A true gain of 0.3 deviations": lambda rng, periods: rng.normal(0.3, 1, periods),
    "A true gain of 1 deviation": lambda rng, periods: rng.normal(1, 1, periods),
}
DELAYS = {"Overlapping, 20 late": 20}


def is_decided(test: dict) -> bool:
    return test["verdict"] in ("better", "worse")


def backtest(gains: np.ndarray, delay: int = 0) -> bool:
    return is_decided(fixed_test(gains, delay))


def what_if(gains: np.ndarray, delay: int = 0) -> bool:
    return any(is_decided(anytime_test(gains[:stop], delay)) for stop in range(1, len(gains) + 1))


def session(gains: np.ndarray, delay: int = 0) -> tuple[bool, bool]:
    """Whether a report ever gives a verdict, and whether `behind_baseline` ever stands, if both are read each round.

    The learner is pinned to one of two experts, and loses `gains` more than their average.
    """
    engine = Setup(LearnerSpec(task="choice", experts=["a", "b"], seed=0)).start()
    engine.set_bounds({0: (1, 1)}, 1.0)
    losses = np.column_stack([gains, -gains]) + 1
    rounds, events = _rounds(engine, np.zeros((len(gains), 1, 2)), losses, delay=delay)
    has_verdict = has_notice = False
    for pair in events.reshape(-1, 2):
        engine.play(pair, rounds)
        has_verdict = has_verdict or is_decided(running_test(engine.scoreboard, 0))
        has_notice = has_notice or bool(engine.headline[1] and any(is_behind(engine.scoreboard, at) for at in range(3)))
    return has_verdict, has_notice


def intervals(rng: np.random.Generator, periods: int, growth: float) -> bool:
    """For 80% intervals around noise whose size grows by a factor each round."""
    engine = Setup(LearnerSpec(task="forecast", experts=["a"], algorithm="mlpol", coverage=0.8)).start()
    outcomes = rng.normal(size=(periods, 1)) * growth ** np.arange(periods)[:, None]
    rounds, events = _rounds(engine, np.zeros((periods, 1, 1)), outcomes)
    for pair in events.reshape(-1, 2):
        engine.play(pair, rounds)
        if engine.headline[1] and coverage_off(engine.scoreboard, 0, 0.8) is not None:
            return True
    return False


def is_rejected(level: float, quantile: float, outcomes: np.ndarray) -> bool:
    """Whether the report rejects a constant quantile. `outcomes` has a row for each period."""
    setup = Setup(LearnerSpec(task="forecast", experts=["a"], algorithm="mlpol", loss="pinball", level=level))
    engine, predictions = setup.start(), np.full((outcomes.size, 1, 1), float(quantile))
    rounds, events = _rounds(engine, predictions, outcomes.reshape(-1, 1).astype(float), outcomes.shape[1])
    engine.play(events, rounds)
    return setup.task.metrics(engine, outcomes.size, ["a"])["breaches"]["verdict"] != "as expected"


def assets(rng: np.random.Generator, count: int, correlation: float, true_level: float = 0.01) -> bool:
    returns = correlation**0.5 * rng.normal(size=(250, 1)) + (1 - correlation) ** 0.5 * rng.normal(size=(250, count))
    return is_rejected(0.01, stats.norm.ppf(true_level), returns)


def counts(rng: np.random.Generator, level: float, shift: int = 0) -> bool:
    return is_rejected(level, stats.poisson.ppf(level, 1) + shift, rng.poisson(1, (1000, 1)))


def _rounds(engine, predictions: np.ndarray, outcomes: np.ndarray, size: int = 1, delay: int = 0):
    periods = len(predictions) // size
    rounds = engine.new_rounds(np.arange(periods + 1) * size, predictions, outcomes)
    timeline = delayed(np.arange(periods + 1), np.ones(periods, bool), delay)
    return rounds, engine.schedule(timeline, 0, 2 * periods).events


def rate(trial: Callable[[np.random.Generator], object], runs: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.mean([trial(rng) for _ in range(runs)], axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs, rows = parser.parse_args().runs, []

    def all_tests(name: str, periods: int, rng: np.random.Generator) -> list[bool]:
        gains, delay = GAINS[name](rng, periods), DELAYS.get(name, 0)
        return [backtest(gains, delay), what_if(gains, delay), *session(gains, delay)]

    for name in GAINS:
        for periods in 52, 200:
            rows.append([name, periods, *(f"{each:.1%}" for each in rate(partial(all_tests, name, periods), runs))])
    print_table(["Gains", "Periods", "Backtest", "What-if", "Report", "`behind_baseline`"], rows)
    trials = {
        "True 1% quantile, 1 asset, 250 days": partial(assets, count=1, correlation=0),
        "The same, 50 assets with correlation 0.5": partial(assets, count=50, correlation=0.5),
        "The same, 50 independent assets": partial(assets, count=50, correlation=0),
        "True median of 1,000 Poisson(1) counts": partial(counts, level=0.5),
        "Their true 90% quantile": partial(counts, level=0.9),
        "80% intervals on steady noise, 500 rounds": partial(intervals, periods=500, growth=1),
        "Wrong: 4% quantile, 1 asset": partial(assets, count=1, correlation=0, true_level=0.04),
        "Wrong: 4% quantile, 50 assets with correlation 0.5": partial(
            assets, count=50, correlation=0.5, true_level=0.04
        ),
        "Wrong: 2% quantile, 50 independent assets": partial(assets, count=50, correlation=0, true_level=0.02),
        "Wrong: the counts' median plus 1": partial(counts, level=0.5, shift=1),
        "Wrong: noise that grows tenfold each round, 40 rounds": partial(intervals, periods=40, growth=10),
    }
    print_table(["Forecast", "Rejected"], [[name, f"{rate(trial, runs):.1%}"] for name, trial in trials.items()])


if __name__ == "__main__":
    main()
