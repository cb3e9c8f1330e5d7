"""The default for forecasting: bench wild experts, blend four mixes of the rest, and correct the blend.

`guard` benches, `mixes` weighs and `offset` corrects. Each has its own stretch of the state and of a row's
memo. `docs/auto.md` gives the reasons for the design and says where it is weak.
"""

from hedgerow.learning.algorithms.auto import guard, mixes, offset
from hedgerow.learning.jit import inline
from hedgerow.learning.losses import BRIER, LOG
from hedgerow.learning.numerics import copy, mix
from hedgerow.learning.rule import Algorithm, Row, State

_GUARD, _OFFSET = mixes.SHARED, mixes.SHARED + guard.SHARED
_GUARD_MEMO, _OFFSET_MEMO = mixes.MEMO, mixes.MEMO + guard.MEMO
_MARKS = mixes.CELLS


@inline
def _of_numbers(row: Row) -> bool:
    """Probabilities cannot be wild, and an offset could carry them out of [0, 1]."""
    return row.loss != BRIER and row.loss != LOG


@inline
def weigh(state: State, row: Row) -> None:
    trusted = row.work[mixes.TRUSTED]
    if _of_numbers(row):
        guard.screen(state.shared[_GUARD:], state.cells[_MARKS], row.memo[_GUARD_MEMO:], row, trusted)
    else:
        copy(row.predictions[0], trusted)
    mixes.blend(state, row)


@inline
def act(state: State, row: Row) -> None:
    for label in range(len(row.action)):
        row.action[label] = mix(row.weights, row.predictions[label])
    if _of_numbers(row):
        offset.correct(state.shared[_OFFSET:], row.memo[_OFFSET_MEMO:], row, row.memo[mixes.MEAN])


@inline
def update(state: State, row: Row) -> None:
    if not _of_numbers(row):
        mixes.learn_probabilities(state, row)
        return
    shared, trusted = state.shared[_GUARD:], row.work[mixes.TRUSTED]
    error = guard.review(shared, state.cells[_MARKS], row.memo[_GUARD_MEMO:], row, trusted)
    if error > 0:
        mixes.learn_numbers(state, row, guard.importance(shared, row, error, row.memo[: mixes.MEMO]))
    offset.learn(state.shared[_OFFSET:], row.memo[_OFFSET_MEMO:], row)


ALGORITHM = Algorithm(
    name="auto",
    tasks=("forecast", "probability", "quantiles"),
    summary="Sets wild forecasts aside, blends slow and fast ways to weigh the rest, and corrects their bias.",
    source="Hedgerow's own, on ML-Poly (Gaillard, Stoltz and van Erven 2014) and Bates and Granger 1969",
    weigh=weigh,
    act=act,
    update=update,
    shared=_OFFSET + offset.SHARED,
    cells=(0.0,) * (_MARKS + 1),
    memo=_OFFSET_MEMO + offset.MEMO,
    offsets=True,
)
