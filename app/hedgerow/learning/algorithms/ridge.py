"""Ridge regression with forgetting: action = m + b + β·(x − x̄), for the prior's mean m of the experts.

A sleeper's x is taken to be m, and x̄ is the discounted mean of x. After each round b and β minimise the
discounted squared error plus λγᵗb² + λNσ²|β|², for t rounds forgotten at the rate γ. σ² is the discounted mean
squared error of its own actions, so λ has no units and the pull toward the mean fades as the fit improves.

Weights may be negative and need not sum to 1, so it can cancel errors that experts share. For the same
reason it can leave their range, and one wild number misleads it until that is forgotten.
"""

import math

import numpy as np
from pydantic import Field

from hedgerow.learning.jit import Array, Indexes, inline
from hedgerow.learning.losses import significant
from hedgerow.learning.numerics import ROUNDING, TINY, awake, fill, mix, normalise
from hedgerow.learning.rule import Algorithm, Params, Row, State

FORGETTING, PENALTY = range(2)
AGE, ROUNDS, BIAS, SQUARED_ERROR, INTERCEPT, SHARED = range(6)
"""AGE counts the rounds learned, and ROUNDS those not yet forgotten."""
CENTRE, CROSS, SLOPE, PRODUCTS = range(4)
"""The matrix holds the centred products on and above its diagonal, and their Cholesky factor below."""
_EXPERTS_PER_SKIPPED_FIT = 32
"""A fit costs N³, so within a block a large panel is refitted only every few rows, and at the last."""


class Parameters(Params):
    forgetting: float = Field(0.99, ge=0.5, le=1, description="The share of the past kept at each round.")
    penalty: float = Field(5.0, ge=1e-6, le=1e6, description="How strongly the mix is pulled toward the mean.")


@inline
def weigh(state: State, row: Row) -> None:
    weights, slopes, forecasts = row.weights, state.cells[SLOPE], row.predictions[0]
    fill(weights, 0.0)
    normalise(weights, state.prior, forecasts)
    row.memo[0] = mix(weights, forecasts)
    on_mean = 1.0
    for i in range(len(weights)):
        on_mean += 0.0 if awake(forecasts[i]) else slopes[i]
    for i in range(len(weights)):
        weights[i] = weights[i] * on_mean + slopes[i] if awake(forecasts[i]) else 0.0


@inline
def act(state: State, row: Row) -> None:
    row.action[0] = mix(row.weights, row.predictions[0]) + state.shared[INTERCEPT]


@inline
def update(state: State, row: Row) -> None:
    shared, cells, forecasts, plain = state.shared, state.cells, row.predictions[0], row.memo[0]
    share, keep = 1 / row.size, state.params[FORGETTING] ** (1 / row.size)
    shared[AGE] += share
    shared[ROUNDS] = keep * shared[ROUNDS] + share
    rate = share / shared[ROUNDS]
    # Welford's centred sums, since raw squares of large levels would cancel.
    weight, news = share * (1 - rate), row.work[0]
    for i in range(len(news)):
        news[i] = significant((forecasts[i] if awake(forecasts[i]) else plain) - cells[CENTRE, i], plain)
        cells[CENTRE, i] += rate * news[i]
    surprise = significant(row.outcome[0] - plain - shared[BIAS], plain)
    shared[BIAS] += rate * surprise
    shared[SQUARED_ERROR] = keep * shared[SQUARED_ERROR] + share * (row.outcome[0] - row.action[0]) ** 2
    for i in range(len(news)):
        cells[CROSS, i] = keep * cells[CROSS, i] + weight * news[i] * surprise
        products, others = cells[PRODUCTS + i, i:], news[i:]
        for j in range(len(products)):
            products[j] = keep * products[j] + weight * news[i] * others[j]
    if (row.size - 1 - row.position) % (1 + len(news) // _EXPERTS_PER_SKIPPED_FIT) == 0:
        _fit(state, row.work[0])


@inline
def _fit(state: State, pivots: Array) -> None:
    shared, cells, penalty = state.shared, state.cells, state.params[PENALTY]
    matrix, slopes, experts = cells[PRODUCTS:], cells[SLOPE], len(pivots)
    ridge = TINY
    for i in range(experts):
        ridge += penalty * shared[SQUARED_ERROR] / shared[ROUNDS] * (state.prior[i] > 0) + ROUNDING * matrix[i, i]
    for i in range(experts):
        for j in range(i):
            matrix[i, j] = (matrix[j, i] - _dot(matrix[i], matrix[j], j)) / pivots[j]
        pivots[i] = math.sqrt(ridge + max(matrix[i, i] - _dot(matrix[i], matrix[i], i), -ridge / 2))
        slopes[i] = (cells[CROSS, i] - _dot(matrix[i], slopes, i)) / pivots[i]
    for i in range(experts - 1, -1, -1):
        slopes[i] /= pivots[i]
        for j in range(i):
            slopes[j] -= matrix[i, j] * slopes[i]
    bias = shared[BIAS] * shared[ROUNDS] / (shared[ROUNDS] + penalty * state.params[FORGETTING] ** shared[AGE])
    shared[INTERCEPT] = bias - _dot(slopes, cells[CENTRE], experts)


@inline
def _dot(left: Array, right: Array, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += left[i] * right[i]
    return total


def admit(state: State, newcomers: Indexes) -> None:
    """A newcomer has been asleep so far, so its past is that of the mean."""
    shares, matrix = state.prior / state.prior.sum(), state.cells[PRODUCTS:]
    with_mean = (np.triu(matrix) + np.triu(matrix, 1).T) @ shares
    with_mean[newcomers] = with_mean @ shares
    matrix[:, newcomers] = with_mean[:, None]
    for part in (CENTRE, CROSS):
        state.cells[part, newcomers] = state.cells[part] @ shares


ALGORITHM = Algorithm(
    name="ridge",
    tasks=("forecast",),
    summary="A least-squares mix with an intercept, shrunk toward the mean. Its weights may be negative.",
    source="Hoerl and Kennard 1970, with exponential forgetting",
    weigh=weigh,
    act=act,
    update=update,
    params=Parameters,
    shared=SHARED,
    cells=(0.0, 0.0, 0.0),
    matrix=True,
    memo=1,
    admit=admit,
    offsets=True,
)
