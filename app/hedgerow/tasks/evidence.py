"""Hedgerow's statistical tests. `docs/reference/statistics.md` explains them, and gives their rates of false alarms."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from hedgerow.learning.fields import Array
from hedgerow.learning.scoreboard import COVERAGE_MEMORY, LOSS_MEMORY, MARGIN, Moments, Scoreboard, Share

LEVEL = 0.05
FEWEST_SPANS = 8
"""A test needs so many spans of delay + 1 periods, since the periods within one are not independent."""
FEWEST_PERIODS, CAUTION = 20, 2.0
"""A test that is read again and again needs so many periods, and adds so many standard errors to their correlation."""
MOST_CORRELATION = 0.9
"""The most that a test assumes between neighbouring periods, unless a delay makes them overlap by more. With no limit,
any lasting gain could be explained as one long spell of luck."""
WINDOW = 100
"""A test on recent periods alone gets a new chance of a false alarm every so many periods, so its p-value is multiplied
by the number of such windows."""
NEGLIGIBLE = 1e-9
"""A total gain below this share of the loss may be rounding, which a loss magnifies where errors are small."""
_NORMAL_QUANTILE = 1.959964
_IMAGINED_DRAWS = 2
_STAKES = 1 / (1 + 2.0 ** np.arange(-6, 14))
"""The shares of their wealth that the gamblers of `_betting_tail` stake."""
Test = dict[str, Any]
"""In the shape of `Significance`, but for its `gain`."""
_TOO_SHORT: Test = {"statistic": None, "p_value": None, "verdict": "too short"}


def fixed_test(gains: Array, delay: int) -> Test:
    """For one look at each period's gain: a t-test that must pass both by periods and by batches."""
    periods = len(gains)
    if periods < FEWEST_SPANS * (delay + 1):
        return _TOO_SHORT
    mean, variance, by_steps, batches = _variances(gains, delay, 0.0)
    independent = periods * min(variance / by_steps, 1) if by_steps else periods
    batches = _without_outliers(batches, 1)  # One spell of great gains must not hide that the others gained too.
    statistics = _t_statistic(periods, mean, by_steps), _t_statistic(len(batches), batches.mean(), batches.var(ddof=1))
    freedoms = independent - 1, len(batches) - 1
    p_value, statistic = max((student_tail(t, freedom), t) for t, freedom in zip(statistics, freedoms, strict=True))
    return _decided(float(statistic), p_value)


def anytime_test(gains: Array, delay: int) -> Test:
    """For gains that are looked at again as they grow."""
    periods = len(gains)
    if periods < max(FEWEST_SPANS * (delay + 1), FEWEST_PERIODS):
        return _TOO_SHORT
    mean, _, by_steps, batches = _variances(gains, delay, CAUTION)
    by_batches = float(batches.var(ddof=1)) * periods / len(batches)
    statistic = _t_statistic(periods, mean, max(by_steps, by_batches))
    return _decided(statistic, _p_value(_log_evidence(periods, statistic)))


def running_test(board: Scoreboard, place: int) -> Test:
    """`anytime_test` against one rival, from a session's running sums, which have no batches."""
    if board.periods < FEWEST_PERIODS:
        return _TOO_SHORT
    gains = board.gains[place]
    if abs(gains.overall.total) <= NEGLIGIBLE * abs(board.headline.loss):
        return _decided(0.0, 1.0)
    statistic, evidence = _evidence_in(board, gains.overall, 1.0)
    # Outliers can drown a steady gap, so it looks again with them capped: at all gains, or at the recent losses.
    moments, memory = (gains.capped, 1.0) if statistic > 0 else (gains.recent, LOSS_MEMORY)
    second_statistic, second_evidence = _evidence_in(board, moments, memory)
    if second_statistic * statistic > 0 and second_evidence > evidence:
        statistic, evidence = second_statistic, second_evidence
    return _decided(statistic, _p_value(evidence))


def is_behind(board: Scoreboard, place: int) -> bool:
    """Whether the learner has of late lost more than a rival by the margin, and not by chance."""
    gains = board.gains[place]
    if board.periods < FEWEST_PERIODS or gains.recent.total >= -MARGIN * abs(gains.rival_loss):
        return False
    # A small gap shows only over the whole past, and a new one only in the recent.
    found = _evidence_in(board, gains.recent, LOSS_MEMORY), _evidence_in(board, gains.overall, 1.0)
    return any(statistic < 0 and _p_value(evidence) < LEVEL for statistic, evidence in found)


def coverage_off(board: Scoreboard, which: int, asked: float) -> float | None:
    """The share of outcomes that an interval has held of late, if that is off by the margin and not by chance."""
    recent = board.coverage[which].recent
    if board.periods < FEWEST_PERIODS or abs(recent.total) <= MARGIN * recent.weight:
        return None
    # A run of hits has no variance of its own, and still may be chance.
    evidence = _evidence_in(board, recent, COVERAGE_MEMORY, asked * (1 - asked))[1]
    return asked + recent.total / recent.weight if _p_value(evidence) < LEVEL else None


def _evidence_in(
    board: Scoreboard, moments: Moments, memory: float, least_variance: float = 0.0
) -> tuple[float, float]:
    """The t statistic of the mean, and `_log_evidence` that it is not 0."""
    weight = moments.weight
    periods = weight * (1 + memory) / (2 - weight * (1 - memory))  # The effective number, given their fading weights.
    mean = moments.total / weight
    variance = _long_run_variance(
        periods, moments.squares / weight - mean**2, moments.steps / weight, board.delay, CAUTION
    )
    statistic = _t_statistic(periods, mean, max(variance, least_variance))
    windows = max(board.periods / WINDOW, 1) if memory < 1 else 1
    return statistic, _log_evidence(periods, statistic) - math.log(windows)


def _long_run_variance(periods: float, variance: float, mean_step: float, delay: float, caution: float) -> float:
    """The variance of a mean, times the periods, for an autoregression of the first order.

    Its correlation is found from the mean squared step, and raised by its bias and by `caution` standard errors.
    """
    if variance <= 0:
        return 0.0
    found = max(1 - mean_step / (2 * variance), -1.0)
    feared = found + (1 + 3 * found) / periods + caution * math.sqrt((1 - found**2) / periods)
    feared = min(max(feared, 0.0), max(MOST_CORRELATION, delay / (delay + 1)))
    return variance * (1 - 2 * feared * found + feared**2) / (1 - feared) ** 2


def _t_statistic(periods: float, mean: float, variance: float) -> float:
    """The floor on the deviation keeps it finite where every period has the same gain."""
    return mean * math.sqrt(periods) / max(math.sqrt(variance), 1e-12 * abs(mean)) if mean else 0.0


def _log_evidence(periods: float, statistic: float) -> float:
    """The log of the likelihood ratio of a t-test, mixed over a standard normal effect.

    For independent normal gains with a mean of 0 that ratio is a martingale. So the chance that it ever passes 1/α is
    at most α, however often it is looked at.
    """
    squared = statistic**2 / periods
    return (periods * math.log((1 + squared) / (1 + squared / (periods + 1))) - math.log(periods + 1)) / 2


def student_tail(statistic: float, freedom: float) -> float:
    """P(|t| > |statistic|). The degrees of freedom are rounded to an even number, for which it is a finite sum."""
    half = max(round(min(freedom, 5_000) / 2), 1)
    spread, k = 2 * half + statistic**2, np.arange(1, half)
    terms = np.cumprod((1 - 0.5 / k) * 2 * half / spread)
    return max(float(1 - abs(statistic) / math.sqrt(spread) * (1 + terms.sum())), 0.0)


def _variances(gains: Array, delay: int, caution: float) -> tuple[float, float, float, Array]:
    """The mean, the variance, the long-run variance and the means of a few batches, in the unit of the largest gain.

    The long-run variance comes from the steps between periods, and sees short spells well. The batches see long ones.
    """
    periods, gains = len(gains), _without_outliers(gains, delay + 2)
    gains /= max(gains.max(), -gains.min()) or 1.0
    mean = float(gains.mean())
    variance = _mean_square(gains - mean, periods)
    by_steps = _long_run_variance(periods, variance, _mean_square(np.diff(gains), periods), delay, caution)
    batches = 1 + 2 * max(round(math.sqrt(periods) / 4), 3)
    edges = np.arange(batches + 1) * periods // batches
    return mean, variance, by_steps, np.add.reduceat(gains, edges[:-1]) / np.diff(edges)


def _mean_square(values: Array, count: int) -> float:
    # `@` would wake the threads of BLAS, which then spin on the cores that other trials need.
    return float(np.einsum("t,t->", values, values)) / count


def _without_outliers(gains: Array, count: int) -> Array:
    """Caps the `count` most extreme gains on the side of the mean, since their variance would drown the others.

    That only moves the mean toward 0. If it would cross 0, all the gains become 0.
    """
    if (total := gains.sum()) > 0:
        capped = np.minimum(gains, np.partition(gains, -count - 1)[-count - 1])
    else:
        capped = np.maximum(gains, np.partition(gains, count)[count])
    return np.asarray(capped if np.sign(capped.sum()) * total > 0 else np.zeros(len(gains)))


def _p_value(evidence: float) -> float:
    return math.exp(-max(evidence, 0.0))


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
    """The exact binomial test. Up to `together` rows may share an outcome, so that many count as one trial."""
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
