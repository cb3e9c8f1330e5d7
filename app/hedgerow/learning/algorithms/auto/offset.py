"""Predicts the blend's next error from six clues, by a robust ridge regression that forgets.

Experts often share a bias, repeat their last error, or have not yet seen the latest outcome. No weighing
mends that. Where the clues say nothing, the penalty keeps the offset near 0.
"""

import math

from hedgerow.learning.jit import Array, inline
from hedgerow.learning.losses import PINBALL, SQUARE, number_gradient, significant, slopes
from hedgerow.learning.numerics import TINY
from hedgerow.learning.rule import Row
from hedgerow.learning.running import NEGLIGIBLE, WILD, absorb, average, clip, lag, retention

_SLOW_BIAS_CLUE, _GAP_CLUE, _ERROR_CLUE, _FAST_BIAS_CLUE, _STEP_CLUE, _MEAN_CLUE, _CLUES = range(7)
_BLEND, _OFFSET, _SHIFT, _LAG, MEMO = range(_CLUES, _CLUES + 5)
"""The memo starts with the clues."""

_SIZE, _RECENT_SIZE, _SLOW_BIAS, _FAST_BIAS = range(0, 8, 2)
"""Running means of the blend's error, two cells each."""
_HORIZON, _OUTCOME, _ERROR, _STEP, _SIGNED, _ROWS, _SQUARES, _RESIDUALS, _QUANTILE, _CLUE_SIZES = range(8, 18)
_COEFFICIENTS, _CROSS, _GRAM = (_CLUE_SIZES + _CLUES * part for part in (1, 2, 3))
SHARED = _GRAM + _CLUES**2

_FIT_MEMORY, _SIZE_MEMORY, _RECENT_MEMORY, _SLOW_MEMORY, _FAST_MEMORY = 0.99, 0.95, 0.6, 0.97, 0.8
_PENALTY = 3.0
"""Rounds of evidence for no offset that the fit always carries."""
_CLIP = 6.0
"""Errors and clues are cut at this many times their usual size."""
_SMOOTHING = 1.0
"""Within this many usual errors of the outcome, the kink of a loss is rounded off."""
_PROBATION = 20
"""For this many rounds, a first outcome that dwarfs its forecast is taken for a fault, not for a bias."""
_QUANTILE_STEP = 0.04
_LEASH = 10.0
"""The offset is at most this many recent errors, so that it goes soon after the bias does."""


@inline
def correct(shared: Array, memo: Array, row: Row, plain: float) -> None:
    """Adds the offset to the action. `plain` is the mean of the trusted experts."""
    blend = row.action[0]
    offset = memo[_SHIFT] = shared[_QUANTILE] * shared[_SIZE]
    memo[_SLOW_BIAS_CLUE], memo[_FAST_BIAS_CLUE] = shared[_SLOW_BIAS], shared[_FAST_BIAS]
    memo[_ERROR_CLUE], memo[_STEP_CLUE] = shared[_ERROR], shared[_STEP]
    memo[_GAP_CLUE], memo[_MEAN_CLUE] = shared[_OUTCOME] - blend, plain - blend
    for clue in range(_CLUES):
        limit = _CLIP * (shared[_CLUE_SIZES + clue] + shared[_SIZE])
        memo[clue] = clip(memo[clue], limit)
        offset += shared[_COEFFICIENTS + clue] * memo[clue]
    offset = clip(offset, _LEASH * shared[_RECENT_SIZE])
    memo[_BLEND], memo[_OFFSET], memo[_LAG] = blend, offset, lag(shared[_HORIZON], row)
    row.action[0] = blend + offset if shared[_SIGNED] else max(blend + offset, min(blend, 0.0))


@inline
def learn(shared: Array, memo: Array, row: Row) -> None:
    outcome, size = row.outcome[0], shared[_SIZE]
    error = significant(outcome - memo[_BLEND], max(abs(outcome), NEGLIGIBLE))
    if size == 0 and row.number < _PROBATION and abs(error) > WILD * abs(memo[_BLEND]):
        return
    wild = 0 < WILD * size < abs(error)
    if size > 0:
        error = clip(error, _CLIP * size)
    if error != 0:
        absorb(shared[_SIZE:], abs(error), retention(_SIZE_MEMORY, row))
    average(shared[_RECENT_SIZE:], abs(error), retention(_RECENT_MEMORY, row))
    average(shared[_SLOW_BIAS:], error, retention(_SLOW_MEMORY, row))
    average(shared[_FAST_BIAS:], error, retention(_FAST_MEMORY, row))
    if shared[_SIZE] > 0:
        _fit(shared, memo, row, error - memo[_SHIFT])
    if row.loss == PINBALL:
        _track_quantile(shared, memo, row)
    shared[_SIGNED] = max(shared[_SIGNED], outcome < 0)
    if row.number + 1 >= shared[_HORIZON] and not wild:  # A late outcome is not the latest.
        shared[_STEP] = outcome - shared[_OUTCOME] if shared[_HORIZON] else 0.0
        shared[_HORIZON], shared[_OUTCOME], shared[_ERROR] = row.number + 1, outcome, error


@inline
def _track_quantile(shared: Array, memo: Array, row: Row) -> None:
    """Steps a shift, in usual errors, until the outcome falls below the action as often as the level says."""
    step = _QUANTILE_STEP / math.sqrt(row.level * (1 - row.level) * row.size * (1 + memo[_LAG]))
    gradient = number_gradient(row, memo[_BLEND] + memo[_OFFSET])
    shared[_QUANTILE] = clip(shared[_QUANTILE] - step * gradient, _CLIP)


@inline
def _fit(shared: Array, memo: Array, row: Row, error: float) -> None:
    """Adds the row to the normal equations, and takes one Gauss-Seidel sweep toward their solution."""
    weight, keep = _weight(shared, memo, row, error), retention(_FIT_MEMORY, row)
    shared[_ROWS] = keep * shared[_ROWS] + 1
    shared[_SQUARES] = keep * shared[_SQUARES] + weight * error**2
    shared[_RESIDUALS] = keep * shared[_RESIDUALS] + weight * (error + memo[_SHIFT] - memo[_OFFSET]) ** 2
    # The rows of a block, and rounds that overlap, share their errors and so hold less evidence.
    penalty = _PENALTY * row.size * (1 + memo[_LAG]) / shared[_ROWS]
    # It fades as the fit proves itself, or a share of a large bias would stay for good.
    penalty *= min(shared[_RESIDUALS] / (shared[_SQUARES] + TINY), 1.0)
    for clue in range(_CLUES):
        gram, weighted = shared[_GRAM + clue * _CLUES :], weight * memo[clue]
        unexplained = shared[_CROSS + clue] = keep * shared[_CROSS + clue] + weighted * error
        shared[_COEFFICIENTS + clue] = 0.0
        for other in range(_CLUES):
            gram[other] = keep * gram[other] + weighted * memo[other]
            unexplained -= gram[other] * shared[_COEFFICIENTS + other]
        curvature = gram[clue] + penalty * (gram[clue] + shared[_SQUARES])
        shared[_COEFFICIENTS + clue] = unexplained / (curvature + TINY)


@inline
def _weight(shared: Array, memo: Array, row: Row, error: float) -> float:
    """A row's weight in the fit: less where its error or its clues are unusual."""
    size, rate = shared[_SIZE], 1 / shared[_SIZE + 1]
    oddness = (error / size) ** 2
    for clue in range(_CLUES):
        shared[_CLUE_SIZES + clue] += rate * (abs(memo[clue]) - shared[_CLUE_SIZES + clue])
        oddness += (2 * memo[clue] / (shared[_CLUE_SIZES + clue] + size)) ** 2 / _CLUES
    weight = 1 / (size**2 * (1 + oddness / 2))
    if row.loss != SQUARE:
        # Reweighted so that least squares has the loss's own gradient, and aims at its quantile.
        residual = row.outcome[0] - memo[_BLEND] - memo[_OFFSET]
        above, below = slopes(row)
        weight *= (below if residual > 0 else above) / max(abs(residual) / size, _SMOOTHING)
    return float(weight)
