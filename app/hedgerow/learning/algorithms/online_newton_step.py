"""Online Newton step: play the projection of δA⁻¹b onto the simplex, in the norm of A.

A = I + Σ∇∇ᵀ and b = (1 + 1/β)Σ∇, for the gradients ∇ of log-wealth. With the regrets r = ∇ − 1, that is the
portfolio p that minimises ½|p − prior|² + ½pᵀ(Σrrᵀ)p + (1 − δ(1 + 1/β))pᵀΣr, so no inverse is needed.

At the paper's δ and β the last factor is positive: the rule buys what has lagged. That pays where prices
revert, and loses where they trend.

A. Agarwal, E. Hazan, S. Kale and R. Schapire, "Algorithms for portfolio management based on the Newton method",
ICML 2006.

With regrets of ±0.1, the share of the asset that rose moves by −0.75·0.2 / (2 + 0.2²):

>>> from hedgerow import Learner
>>> learner = Learner("portfolio", ["up", "down"], algorithm="online_newton_step")
>>> settled = learner.settle(learner.open().id, {"up": 1.1, "down": 0.9})
>>> round(settled.weights["up"], 4)
0.4265
"""

import math

from pydantic import Field

from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import EXPERTS, Array, Fields, array
from hedgerow.learning.numerics import awake, copy, normalise
from hedgerow.learning.rule import Algorithm, Params, Row, Rule
from hedgerow.learning.tasks.ledger import is_delisted
from hedgerow.learning.tasks.portfolio import growth_regrets

_TOLERANCE = 1e-11
_LARGEST_REGRET = 1e3
"""A near-total loss makes the gradient explode, and its square would freeze the portfolio for good."""


class Parameters(Params):
    delta: float = Field(0.125, gt=0, le=1e6, description="The length of the Newton step.")
    beta: float = Field(1.0, ge=1e-6, le=1e6, description="Gradients are weighted by 1 + 1/beta.")


class State(Fields):
    regrets: Array = array(EXPERTS)
    products: Array = array(EXPERTS, EXPERTS)
    latest: Array = array(EXPERTS)
    """The weights of the last round settled, where the next search starts."""


class Memo(Fields):
    weights: Array = array(EXPERTS)


@inline
def weigh(rule: Rule[State], row: Row) -> None:
    shares, slopes, presence = row.weights, row.work[0], row.predictions[0]
    products, everyone = rule.state.products, 0.0
    for i in range(len(shares)):
        shares[i] = rule.state.latest[i] * awake(presence[i])
        everyone += rule.prior[i]
    normalise(shares, rule.prior, presence)
    pull = 1 - rule.params.delta * (1 + 1 / rule.params.beta)
    for i in range(len(shares)):
        slope = shares[i] - rule.prior[i] / everyone + pull * rule.state.regrets[i]
        for j in range(len(shares)):
            slope += products[i, j] * shares[j]
        slopes[i] = slope if awake(presence[i]) else math.nan
    _descend(shares, slopes, products)
    copy(shares, rule.memo.weights)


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
def update(rule: Rule[State], row: Row) -> None:
    growth_regrets(row, rule.memo.weights)
    regrets, products = row.work[0], rule.state.products
    for i in range(len(regrets)):
        regrets[i] = min(row.regrets[i], _LARGEST_REGRET)
        rule.state.regrets[i] += regrets[i]
        if is_delisted(row, i):
            rule.state.regrets[i] = 0.0
            for j in range(len(regrets)):
                products[i, j] = products[j, i] = 0.0
    for i in range(len(regrets)):
        for j in range(len(regrets)):
            products[i, j] += regrets[i] * regrets[j]
    copy(rule.memo.weights, rule.state.latest)


ALGORITHM = Algorithm(
    name="online_newton_step",
    tasks=("portfolio",),
    summary="A second-order rule on log-wealth. At its default parameters it buys what has lagged.",
    source="Agarwal, Hazan, Kale and Schapire 2006",
    params=Parameters,
    state=State,
    memo=Memo,
    weigh=weigh,
    update=update,
    reweighs=False,
    contrarian=True,
)
