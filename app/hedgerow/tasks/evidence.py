"""Hedgerow's statistical tests. `docs/reference/statistics.md` explains them, and gives their rates of false alarms."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from hedgerow.learning import scoreboard
from hedgerow.learning.fields import Array
from hedgerow.learning.scoreboard import CAUTION, FEWEST_PERIODS, LEVEL, Moments, Scoreboard, Share

FEWEST_SPANS = 8
"""A test needs so many spans of delay + 1 periods, since the periods within one are not independent."""
NEGLIGIBLE = 1e-9
"""A total gain below this share of the loss may be rounding, which a loss magnifies where errors are small."""
_NORMAL_QUANTILE = 1.959964
_IMAGINED_DRAWS = 2
_STAKES = 1 / (1 + 2.0 ** np.arange(-6, 14))
Test = dict[str, Any]
"""In the shape of `Significance`, but for its `gain`."""
_TOO_SHORT: Test = {"statistic": None, "p_value": None, "verdict": "too short"}


def fixed_test(gains: Array, delay: int) -> Test:
    """For one look at each period's gain: a t-test that must pass with both estimates of the long-run variance."""
    periods = len(gains)
    if periods < FEWEST_SPANS * (delay + 1):
        return _TOO_SHORT
    mean, variance, by_steps, by_batches = _variances(gains, 0.0)
    independent = periods * min(variance / by_steps, 1) if by_steps else periods
    statistics = (scoreboard.t_statistic(periods, mean, each) for each in (by_steps, by_batches))
    freedoms = independent - 1, _batches(periods) - 1
    p_value, statistic = max((student_tail(t, freedom), t) for t, freedom in zip(statistics, freedoms, strict=True))
    return _decided(statistic, p_value)


def anytime_test(gains: Array, delay: int) -> Test:
    """For gains that are looked at again as they grow."""
    periods = len(gains)
    if periods < max(FEWEST_SPANS * (delay + 1), FEWEST_PERIODS):
        return _TOO_SHORT
    mean, _, by_steps, by_batches = _variances(gains, CAUTION)
    statistic = scoreboard.t_statistic(periods, mean, max(by_steps, by_batches))
    return _decided(statistic, _p_value(scoreboard.log_evidence(periods, statistic)))


def running_test(moments: Moments, loss: float) -> Test:
    """`anytime_test` from a session's running sums, which have no batches."""
    if moments.weight < FEWEST_PERIODS:
        return _TOO_SHORT
    if abs(moments.total) <= NEGLIGIBLE * abs(loss):
        return _decided(0.0, 1.0)
    statistic, evidence = scoreboard.evidence_in(moments, 1.0, 0.0)
    return _decided(statistic, _p_value(evidence))


def student_tail(statistic: float, freedom: float) -> float:
    """P(|t| > |statistic|). The degrees of freedom are rounded to an even number, for which it is a finite sum."""
    half = max(round(min(freedom, 5_000) / 2), 1)
    spread, k = 2 * half + statistic**2, np.arange(1, half)
    terms = np.cumprod((1 - 0.5 / k) * 2 * half / spread)
    return max(float(1 - abs(statistic) / math.sqrt(spread) * (1 + terms.sum())), 0.0)


def _variances(gains: Array, caution: float) -> tuple[float, float, float, float]:
    """The mean, the variance, and two estimates of the long-run variance, all in the unit of the largest gain.

    That from the steps between periods sees short spells well. That from the means of a few batches sees long ones.
    """
    periods, gains = len(gains), gains / (np.abs(gains).max() or 1.0)
    mean = float(gains.mean())
    deviations, steps = gains - mean, np.diff(gains)
    variance = float(deviations @ deviations) / periods
    by_steps = scoreboard.long_run_variance(periods, variance, float(steps @ steps) / periods, caution)
    edges = np.arange(_batches(periods) + 1) * periods // _batches(periods)
    sums = np.add.reduceat(deviations, edges[:-1])
    return mean, variance, by_steps, float(np.sum(sums**2 / np.diff(edges))) / (len(sums) - 1)


def _batches(periods: int) -> int:
    return 1 + 2 * max(round(math.sqrt(periods) / 4), 3)


def _p_value(log_evidence: float) -> float:
    return math.exp(-max(log_evidence, 0.0))


def _decided(statistic: float, p_value: float) -> Test:
    verdict = "noise" if p_value >= LEVEL else "better" if statistic > 0 else "worse"
    return {"statistic": statistic, "p_value": p_value, "verdict": verdict}


def breaches(board: Scoreboard, place: int, level: float) -> dict[str, Any]:
    """Tests the quantile at one of a learner's levels, with one observation for each period."""
    rows, ranks = int(board.headline.rows), board.ranks[place]
    below, up_to = (int(share.count + share.current) for share in (ranks.below, ranks.up_to))
    if rows == board.periods + 1:
        return counted_breaches(below, up_to, rows, level)
    too_high, too_low = _betting_tail(board, ranks.below, level, 1), _betting_tail(board, ranks.up_to, level, -1)
    return _breaches(below, up_to, rows, level, too_high, too_low)


def counted_breaches(below: int, up_to: int, rows: int, level: float, together: int = 1) -> dict[str, Any]:
    """The exact binomial test. Where up to so many rows share an outcome, those `together` count as one."""
    trials = -(-rows // together)
    too_high = _binomial_tail(below // together, trials, level)
    too_low = _binomial_tail((rows - up_to) // together, trials, 1 - level)
    return _breaches(below, up_to, rows, level, too_high, too_low)


def _breaches(below: int, up_to: int, rows: int, level: float, too_high: float, too_low: float) -> dict[str, Any]:
    """A breach is an outcome in the quantile's own tail: below a low quantile, or above a high one.

    An outcome that equals the quantile counts in its favour on both sides, so ties raise no alarm.
    """
    count, expected = (below, level) if level <= 0.5 else (rows - up_to, 1 - level)
    p_value, are_many = min(2 * too_high, 2 * too_low, 1.0), (too_high < too_low) == (level <= 0.5)
    return {
        "level": level,
        "count": count,
        "ties": up_to - below,
        "rows": rows,
        "rate": count / rows,
        "expected_rate": expected,
        "p_value": p_value,
        "verdict": "as expected" if p_value >= LEVEL else "too many" if are_many else "too few",
    }


@lru_cache(4096)
def _binomial_tail(count: int, trials: int, chance: float) -> float:
    """P(X ≥ count), or 1 where that is at least a half."""
    if count <= trials * chance:
        return 1.0
    ways = math.lgamma(trials + 1) - math.lgamma(count + 1) - math.lgamma(trials - count + 1)
    first = math.exp(ways + count * math.log(chance) + (trials - count) * math.log1p(-chance))
    further = np.arange(count, min(count + 10 * math.isqrt(trials) + 10, trials))  # Later terms are below rounding.
    return first * float(1 + np.cumprod((trials - further) / (further + 1) * chance / (1 - chance)).sum())


def _betting_tail(board: Scoreboard, share: Share, level: float, sign: int) -> float:
    """A p-value for a mean share above `level` or, with a `sign` of -1, below it, however a period's rows depend.

    It is the inverse of the mean wealth of gamblers who each stake a fixed part of theirs on that, period by period.
    Their wealth is bounded from sums by ln(1 + λy) ≥ λy + (λ + ln(1 - λ))y², which holds for y ≥ -1.
    """
    periods, latest = board.periods + 1, share.current / board.period_rows
    total, squares, stake = share.total + latest, share.squares + latest**2, level if sign > 0 else 1 - level
    won = sign * (total - periods * level) / stake
    risked = (squares - 2 * level * total + periods * level**2) / stake**2
    log_wealths = _STAKES * won + (_STAKES + np.log1p(-_STAKES)) * risked
    return _p_value(float(np.logaddexp.reduce(log_wealths)) - math.log(len(_STAKES)))


def mean_interval(count: Array, total: Array, squares: Array) -> tuple[Array, Array]:
    """A 95% interval for the mean of values in [0, 1], from their count, their sum and that of their squares.

    Much as in Agresti and Coull's interval, each end is found with two imagined values at that end of the range. A few
    draws that happen to agree then give a wide interval, and not a point.
    """
    ends, size = [], count + _IMAGINED_DRAWS
    for end, sign in (0.0, -1), (1.0, 1):
        mean = (total + _IMAGINED_DRAWS * end) / size
        variance = np.maximum((squares + _IMAGINED_DRAWS * end) / size - mean**2, 0.0)
        ends.append(np.clip(mean + sign * _NORMAL_QUANTILE * np.sqrt(variance / (size + 1)), 0.0, 1.0))
    return ends[0], ends[1]
