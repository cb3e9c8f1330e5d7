"""Online Newton step: play the projection of δA⁻¹b onto the simplex, in the norm of A.

A = I + Σ∇∇ᵀ and b = (1 + 1/β)Σ∇, for the gradients ∇ of log-wealth. With the regrets r = ∇ − 1, that is the
portfolio p that minimises ½|p − prior|² + ½pᵀ(Σrrᵀ)p + (1 − δ(1 + 1/β))pᵀΣr, so no inverse is needed.

At the paper's δ and β the last factor is positive: the rule buys what has lagged. That pays where prices
revert, and loses where they trend.
"""

import math

from pydantic import Field

from hedgerow.learning.jit import Array, inline
from hedgerow.learning.numerics import awake, copy, normalise
from hedgerow.learning.rule import Algorithm, Params, Row, State

DELTA, BETA = range(2)
REGRET, LATEST, PRODUCTS = range(3)
_TOLERANCE = 1e-11
_LARGEST_REGRET = 1e3
"""A near-total loss makes the gradient explode, and its square would freeze the portfolio for good."""


class Parameters(Params):
    delta: float = Field(0.125, gt=0, le=1e6, description="The length of the Newton step.")
    beta: float = Field(1.0, ge=1e-6, le=1e6, description="Gradients are weighted by 1 + 1/beta.")


@inline
def weigh(state: State, row: Row) -> None:
    shares, slopes, presence = row.weights, row.work[0], row.predictions[0]
    products, everyone = state.cells[PRODUCTS:], 0.0
    for i in range(len(shares)):
        shares[i] = state.cells[LATEST, i] * awake(presence[i])
        everyone += state.prior[i]
    normalise(shares, state.prior, presence)
    pull = 1 - state.params[DELTA] * (1 + 1 / state.params[BETA])
    for i in range(len(shares)):
        slope = shares[i] - state.prior[i] / everyone + pull * state.cells[REGRET, i]
        for j in range(len(shares)):
            slope += products[i, j] * shares[j]
        slopes[i] = slope if awake(presence[i]) else math.nan
    _descend(shares, slopes, products)


@inline
def _descend(shares: Array, slopes: Array, products: Array) -> None:
    """Moves wealth from the held asset with the steepest slope to the one with the least, until they meet."""
    for _ in range(200 * len(shares)):
        seller = buyer = 0
        steepest, least = -math.inf, math.inf
        for i in range(len(shares)):
            if shares[i] > 0 and slopes[i] > steepest:
                seller, steepest = i, slopes[i]
            if slopes[i] < least:
                buyer, least = i, slopes[i]
        curvature = 2 + max(products[seller, seller] + products[buyer, buyer] - 2 * products[seller, buyer], 0.0)
        step = (steepest - least) / curvature
        if not step > _TOLERANCE:
            return
        step = min(step, shares[seller])
        shares[seller] -= step
        shares[buyer] += step
        slopes[seller] -= step
        slopes[buyer] += step
        for i in range(len(shares)):
            slopes[i] += step * (products[buyer, i] - products[seller, i])


@inline
def update(state: State, row: Row) -> None:
    regrets, products = row.work[0], state.cells[PRODUCTS:]
    for i in range(len(regrets)):
        regrets[i] = min(row.regrets[i], _LARGEST_REGRET)
        state.cells[REGRET, i] += regrets[i]
    for i in range(len(regrets)):
        for j in range(len(regrets)):
            products[i, j] += regrets[i] * regrets[j]
    copy(row.weights, state.cells[LATEST])  # The next search starts here.


ALGORITHM = Algorithm(
    name="online_newton_step",
    tasks=("portfolio",),
    summary="A second-order rule on log-wealth. At its default parameters it buys what has lagged.",
    source="Agarwal, Hazan, Kale and Schapire 2006",
    params=Parameters,
    weigh=weigh,
    update=update,
    cells=(0.0, 0.0),
    matrix=True,
    linearised=True,
)
