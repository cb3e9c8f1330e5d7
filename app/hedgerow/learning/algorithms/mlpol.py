"""ML-Poly: weight ∝ max(R, 0) / (V + B), for an expert's summed regret R and summed squared regret V.

B is the largest squared regret seen. Experts that the learner has beaten get no weight at all. It forgets
nothing, so one wild forecast slows it for good.
"""

from hedgerow.learning.jit import Array, inline
from hedgerow.learning.numerics import TINY, awake, largest, normalise
from hedgerow.learning.rule import FULL_INFORMATION, Algorithm, Row, State

LARGEST = 0
REGRET, SQUARES = range(2)


@inline
def polynomial_weights(weights: Array, prior: Array, cells: Array, bound: float, presence: Array) -> None:
    regrets, squares = cells[REGRET], cells[SQUARES]
    for i in range(len(weights)):
        weight = prior[i] * max(regrets[i], 0.0) / (squares[i] + bound + TINY)
        weights[i] = weight if awake(presence[i]) else 0.0
    normalise(weights, prior, presence)


@inline
def accumulate(cells: Array, bound: float, regrets: Array, work: Array) -> float:
    """Adds a row's regrets, and gives the new largest square."""
    sums, squares = cells[REGRET], cells[SQUARES]
    for i in range(len(regrets)):
        work[i] = regrets[i] ** 2
        sums[i] += regrets[i]
        squares[i] += work[i]
    return max(bound, largest(work, work))


@inline
def weigh(state: State, row: Row) -> None:
    polynomial_weights(row.weights, state.prior, state.cells, state.shared[LARGEST], row.predictions[0])


@inline
def update(state: State, row: Row) -> None:
    state.shared[LARGEST] = accumulate(state.cells, state.shared[LARGEST], row.regrets, row.work[0])


ALGORITHM = Algorithm(
    name="mlpol",
    tasks=FULL_INFORMATION,
    summary="Weights each expert by the learner's regret to it, at a rate of its own. opera's default.",
    source="Gaillard, Stoltz and van Erven 2014",
    weigh=weigh,
    update=update,
    shared=1,
    cells=(0.0, 0.0),
    linearised=True,
    reweighs=True,
)
