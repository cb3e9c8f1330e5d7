"""Four ways to weigh the experts, and a blend of them by their own record.

The prior's mean is hard to beat on short data, and ML-Poly finds the best fixed mix in the long run. The
other two weigh each expert by (recent loss)⁻⁸, over a short and a long memory, and so follow change.
"""

import math

from hedgerow.learning.algorithms import mlpol
from hedgerow.learning.jit import Array, inline
from hedgerow.learning.losses import FLOOR, LOG, log_regrets, number_loss, number_regrets, significant
from hedgerow.learning.numerics import LN2, TINY, awake, copy, exp2, fill, largest, mean, mix, normalise
from hedgerow.learning.rule import Row, State
from hedgerow.learning.running import WILD, retention

MEAN, POLYNOMIAL, RECENT, MIXES = 0, 1, 2, 4
"""The first rows of `Row.work` hold each mix's weights, and the memo holds what each proposed."""
TRUSTED, _SCRATCH = MIXES, MIXES + 1
MEMO = MIXES
_EXCESS, CELLS = mlpol.SQUARES + 1, mlpol.SQUARES + 3
"""ML-Poly's rows, then for each memory an expert's loss less the panel's. A sleeper's is the panel's."""
_PANEL_LOSS, _ROUNDS, _REGRET, _SQUARES, SHARED = 1, 3, 5, 5 + MIXES, 6 + MIXES
"""After ML-Poly's one: two cells a memory, the blend's regret to each mix, and those regrets' squares."""
_MEMORIES = (0.7, 0.98)
_BLEND_MEMORY = 0.995


@inline
def blend(state: State, row: Row) -> None:
    _weigh_mixes(state, row)
    work, shares = row.work, _shares(state.shared)
    for which in range(MIXES):
        row.memo[which] = mix(work[which], work[TRUSTED])
    for i in range(len(row.weights)):
        row.weights[i] = (
            shares[0] * work[0, i] + shares[1] * work[1, i] + shares[2] * work[2, i] + shares[3] * work[3, i]
        )


@inline
def _weigh_mixes(state: State, row: Row) -> None:
    shared, prior, trusted = state.shared, state.prior, row.work[TRUSTED]
    even = row.work[MEAN]
    for i in range(len(even)):
        even[i] = prior[i] if awake(trusted[i]) else 0.0
    for memory in range(len(_MEMORIES)):
        weights, excess = row.work[RECENT + memory], state.cells[_EXCESS + memory]
        # One more round of the panel's loss for everyone keeps a lucky start from taking all the weight.
        base = 1 + 1 / max(shared[_ROUNDS + memory], 1.0)
        per_loss = 1 / (shared[_PANEL_LOSS + memory] + TINY)
        for i in range(len(weights)):
            weights[i] = even[i] / (base + excess[i] * per_loss) ** 8
        normalise(weights, prior, trusted)
    normalise(even, prior, trusted)
    mlpol.polynomial_weights(row.work[POLYNOMIAL], prior, state.cells, shared[mlpol.LARGEST], trusted)


@inline
def _shares(shared: Array) -> tuple[float, float, float, float]:
    """Exponential weights on the mixes, at the rate 1 / √(summed squared regret)."""
    rate, regrets = 1 / (LN2 * math.sqrt(shared[_SQUARES] + TINY)), shared[_REGRET:]
    top = max(regrets[0], regrets[1], regrets[2], regrets[3])
    a, b = exp2(rate * (regrets[0] - top)), exp2(rate * (regrets[1] - top))
    c, d = exp2(rate * (regrets[2] - top)), exp2(rate * (regrets[3] - top))
    total = a + b + c + d
    return a / total, b / total, c / total, d / total


@inline
def learn_numbers(state: State, row: Row, importance: float) -> None:
    """Learns from what the mixes proposed when the row was served, so that delay flatters none of them."""
    trusted, losses, memo = row.work[TRUSTED], row.work[MEAN], row.memo
    number_regrets(row, memo[POLYNOMIAL], trusted, row.regrets)
    for i in range(len(losses)):
        row.regrets[i] *= importance
        losses[i] = importance * row.losses[i] if awake(trusted[i]) else math.nan
    blended = number_loss(row, mix(row.weights, row.predictions[0]))
    for which in range(MIXES):
        _credit(state.shared, row, which, importance * significant(blended - number_loss(row, memo[which]), blended))
    _learn_experts(state, row, losses)


@inline
def learn_probabilities(state: State, row: Row) -> None:
    """The memo has no room for four distributions, so the mixes are weighed again."""
    copy(row.predictions[0], row.work[TRUSTED])
    _weigh_mixes(state, row)
    if not awake(row.work[MEAN, 0]):  # Everyone who spoke has since retired.
        return
    blended = _loss_of_mix(row, row.weights)
    for which in range(MIXES):
        _credit(state.shared, row, which, significant(blended - _loss_of_mix(row, row.work[which]), 1.0))
    _regrets_of_mix(row, row.work[POLYNOMIAL])
    _learn_experts(state, row, row.losses)


@inline
def _loss_of_mix(row: Row, weights: Array) -> float:
    happened = int(row.outcome[0])
    if row.loss == LOG:
        return -math.log(max(mix(weights, row.predictions[happened]), FLOOR))
    total = 0.0
    for label in range(len(row.predictions)):
        total += (mix(weights, row.predictions[label]) - (label == happened)) ** 2
    return total


@inline
def _regrets_of_mix(row: Row, weights: Array) -> None:
    happened, regrets = int(row.outcome[0]), row.regrets
    if row.loss == LOG:
        chances = row.predictions[happened]
        # Unbounded, one regret after a near-certain miss would slow ML-Poly for good.
        log_regrets(max(mix(weights, chances), largest(chances, chances) / WILD), chances, regrets)
        return
    fill(regrets, 0.0)
    for label in range(len(row.predictions)):
        chances = row.predictions[label]
        mixed = mix(weights, chances)
        gradient = 2 * significant(mixed - (label == happened), 1.0)
        for i in range(len(regrets)):
            regrets[i] += gradient * significant(mixed - chances[i], 1.0)


@inline
def _credit(shared: Array, row: Row, which: int, regret: float) -> None:
    """Adds the blend's regret to one mix. Over the four calls of a row, the squares fade once."""
    keep = retention(_BLEND_MEMORY, row)
    shared[_REGRET + which] = keep * shared[_REGRET + which] + regret
    shared[_SQUARES] = (keep if which == 0 else 1.0) * shared[_SQUARES] + regret**2 / MIXES


@inline
def _learn_experts(state: State, row: Row, losses: Array) -> None:
    shared, panel = state.shared, mean(losses)
    shared[mlpol.LARGEST] = mlpol.accumulate(state.cells, shared[mlpol.LARGEST], row.regrets, row.work[_SCRATCH])
    for memory in range(len(_MEMORIES)):
        keep, excess = retention(_MEMORIES[memory], row), state.cells[_EXCESS + memory]
        total = shared[_PANEL_LOSS + memory] = keep * shared[_PANEL_LOSS + memory] + panel
        shared[_ROUNDS + memory] = keep * shared[_ROUNDS + memory] + 1 / row.size
        for i in range(len(excess)):
            excess[i] = significant(keep * excess[i] + significant(losses[i] - panel, panel), total)
