"""Bernstein online aggregation: V += 2.2r², S += r − r²/√V, and weight ∝ prior·exp(S/√V)/√V.

The second-order term favours experts that stay close to the mix, which makes it steady but slow to switch.
"""

import math

from hedgerow.learning.jit import Array, inline
from hedgerow.learning.numerics import LN2, TINY, awake, exp2, largest, normalise
from hedgerow.learning.rule import FULL_INFORMATION, Algorithm, Row, State

SCORE, SQUARES, RATE = range(3)
"""RATE is 1/√V, and 0 while V is."""


@inline
def bernstein_weights(weights: Array, prior: Array, cells: Array, presence: Array, work: Array) -> None:
    scores, rates = cells[SCORE], cells[RATE]
    for i in range(len(weights)):
        work[i] = scores[i] * rates[i] if rates[i] > 0 and awake(presence[i]) else math.nan
    top, total, tried = largest(work, work), 0.0, 0.0
    for i in range(len(weights)):
        weight = prior[i] * rates[i] * exp2((work[i] - top) / LN2)
        weights[i] = weight if awake(work[i]) else 0.0
        total += weights[i]
        tried += prior[i] if awake(work[i]) else 0.0
    # An expert with no regret yet has no rate, and keeps its prior share.
    for i in range(len(weights)):
        weights[i] = weights[i] / total * tried if awake(work[i]) else prior[i] * awake(presence[i])
    normalise(weights, prior, presence)


@inline
def accumulate(cells: Array, regrets: Array) -> None:
    scores, squares, rates = cells[SCORE], cells[SQUARES], cells[RATE]
    for i in range(len(regrets)):
        squares[i] += 2.2 * regrets[i] ** 2
        rates[i] = 1 / math.sqrt(squares[i]) if squares[i] > TINY else 0.0
        scores[i] += regrets[i] - regrets[i] ** 2 * rates[i]


@inline
def weigh(state: State, row: Row) -> None:
    bernstein_weights(row.weights, state.prior, state.cells, row.predictions[0], row.work[0])


@inline
def update(state: State, row: Row) -> None:
    accumulate(state.cells, row.regrets)


ALGORITHM = Algorithm(
    name="boa",
    tasks=FULL_INFORMATION,
    summary="Exponential weights with a second-order correction and a rate for each expert.",
    source="Wintenberger 2017",
    weigh=weigh,
    update=update,
    cells=(0.0, 0.0, 0.0),
    linearised=True,
    reweighs=True,
)
