"""Fixed share: exponential weights, after which a share α of all weight is spread by the prior.

No expert falls far behind, so a beaten one can return. That costs a little while the best never changes.
Unless given, α is 1/(t + 1) and the rate is ln(Nt)/Δ: AdaHedge's, with ln(Nt) the price of one switch.
"""

import math

from pydantic import Field

from hedgerow.learning.hedging import log_experts, mixability_gap
from hedgerow.learning.jit import inline
from hedgerow.learning.numerics import LN2, TINY, awake, exp2, largest, normalise, unretired
from hedgerow.learning.rule import FULL_INFORMATION, Algorithm, Params, Row, State
from hedgerow.limits import MAGNITUDE

ETA, ALPHA = range(2)
GAP, ROWS = range(2)
_LEAST_SHARE = 1e-200
"""Stands in for an α of 0, so that no weight underflows for good."""
FAVOUR = 0
"""An expert's weight over its prior."""


class Parameters(Params):
    eta: float | None = Field(None, ge=1 / MAGNITUDE, le=MAGNITUDE, description="The rate, for each unit of loss.")
    alpha: float | None = Field(None, ge=0, le=1, description="The share of weight spread after a row.")


@inline
def rate(state: State) -> float:
    if state.params[ETA] > 0:
        return float(state.params[ETA])
    price = log_experts(state) + math.log(state.shared[ROWS])
    return price / state.shared[GAP] if state.shared[GAP] > 0 else math.inf


@inline
def weigh(state: State, row: Row) -> None:
    presence = row.predictions[0]
    for i in range(len(presence)):
        row.weights[i] = state.prior[i] * state.cells[FAVOUR, i] * awake(presence[i])
    normalise(row.weights, state.prior, presence)


@inline
def update(state: State, row: Row) -> None:
    favour, presence = state.cells[FAVOUR], row.work[1]
    unretired(state.prior, row.predictions[0], presence)
    state.shared[ROWS] += 1
    state.shared[GAP] += mixability_gap(row, rate(state))
    doublings, top = min(rate(state) / LN2, 1 / TINY), largest(row.regrets, presence)
    before = after = 0.0
    for i in range(len(favour)):
        share = state.prior[i] * awake(presence[i])
        before += share * favour[i]
        favour[i] *= exp2(doublings * (row.regrets[i] - top)) if awake(presence[i]) else 1.0
        after += share * favour[i]
    alpha = max(state.params[ALPHA], _LEAST_SHARE) if state.params[ALPHA] >= 0 else 1 / (state.shared[ROWS] + 1)
    for i in range(len(favour)):
        kept = favour[i] * (before / after) if awake(presence[i]) else favour[i]
        favour[i] = (1 - alpha) * kept + alpha


ALGORITHM = Algorithm(
    name="fixed_share",
    tasks=FULL_INFORMATION,
    summary="Exponential weights that spread a share of the weight evenly, so a beaten expert can return.",
    source="Herbster and Warmuth 1998",
    params=Parameters,
    weigh=weigh,
    update=update,
    shared=2,
    cells=(1.0,),
    linearised=True,
    reweighs=True,
)
