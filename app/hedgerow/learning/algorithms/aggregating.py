"""The aggregating algorithm: weight ∝ prior·exp(−cumulative loss), and an action that beats their mix loss.

Its regret never exceeds ln N, however long it runs. It ends up with the best expert, not with the best mix.
"""

import math

from hedgerow.learning.hedging import SCORE, admit_at_mean, charge, surprise
from hedgerow.learning.jit import Array, Indexes, inline
from hedgerow.learning.losses import FLOOR, LOG
from hedgerow.learning.numerics import LN2, awake, exp2, fill, softmax
from hedgerow.learning.rule import Algorithm, Row, State


@inline
def weigh(state: State, row: Row) -> None:
    softmax(row.weights, state.prior, state.cells[SCORE], 1.0, row.predictions[0])


@inline
def act(state: State, row: Row) -> None:
    chances, norms = row.predictions, row.work[0]
    fill(norms, 1.0)
    for label in range(len(chances)):
        for i in range(len(norms)):
            norms[i] += chances[label, i] ** 2
    for label in range(len(chances)):
        # The weighted mean of exp(−loss), were this label to happen.
        total = 0.0
        for i in range(len(norms)):
            chance = chances[label, i]
            merit = max(chance, FLOOR) if row.loss == LOG else exp2((2 * chance - norms[i]) / LN2)
            total += row.weights[i] * merit if awake(chance) else 0.0
        row.action[label] = min(total, 1.0) if row.loss == LOG else math.log(total) / 2
    if row.loss != LOG:
        _project(row.action)


@inline
def _project(values: Array) -> None:
    """Onto the simplex, which is the substitution function of the Brier game."""
    shift = -math.inf
    for _ in range(len(values)):
        total, count = 0.0, 0
        for label in range(len(values)):
            total += values[label] if values[label] > shift else 0.0
            count += values[label] > shift
        previous, shift = shift, (total - 1) / count
        if shift == previous:
            break
    for label in range(len(values)):
        values[label] = min(max(values[label] - shift, 0.0), 1.0)


@inline
def update(state: State, row: Row) -> None:
    charge(state, row, 1.0, 0.0, 1.0)


def admit(state: State, newcomers: Indexes) -> None:
    admit_at_mean(state, newcomers, 1.0)


def bound(state: State, losses: Array) -> Array:
    return losses + surprise(state)


ALGORITHM = Algorithm(
    name="aggregating",
    tasks=("probability",),
    summary="Vovk's aggregating algorithm, whose regret is a constant.",
    source="Vovk 1990; Vovk and Zhdanov 2009",
    weigh=weigh,
    act=act,
    update=update,
    admit=admit,
    guarantee="loss ≤ m + ln N, for the Brier and the log loss",
    bound=bound,
)
