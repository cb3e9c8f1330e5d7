"""AdaHedge: exponential weights that tune their own rate.

An expert's weight is ∝ prior·exp(ηR), for the learner's summed regret R to it. The rate η is ln N / Δ, where Δ is the
summed mixability gap: what mixing the experts has cost so far. So it follows the leader while that is safe, and needs
no range for the losses. One huge loss slows it for good.

What a late outcome has cost is added to Δ too. So delay lowers the rate, and the bound covers what was served.

S. de Rooij, T. van Erven, P. Grünwald and W. Koolen, "Follow the leader if you can, hedge if you must", JMLR 15, 2014.
G. Flaspohler and others, "Online learning with optimism and delay", ICML 2021.

After one round Δ is ½, so η is 2 ln 2, and a lead of 1 is worth odds of 4 to 1:

>>> from hedgerow import Learner
>>> learner = Learner("choice", ["bus", "train"], algorithm="adahedge")
>>> settled = learner.settle(learner.open().id, losses={"bus": 1, "train": 0})
>>> round(settled.weights["train"], 6)
0.8
"""

import math

from hedgerow.learning import hedging
from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import Array, Fields, number
from hedgerow.learning.hedging import Hedge, log_experts
from hedgerow.learning.numerics import largest, mix
from hedgerow.learning.rule import FULL_INFORMATION, Algorithm, Row, Rule

_COMEBACK = 100.0
"""An expert whose weight has underflowed counts again only if one row multiplies that by more than exp of this."""
_DELAY_FACTOR = 3.0
"""Any factor from 1 gives the bound. A larger one loses less when the lead swings, and finds a steady leader later."""


class State(Hedge):
    gap: float = number()


class Scratch(Fields):
    delay_cost: float = number()


@inline
def rate(rule: Rule[State]) -> float:
    return log_experts(rule.prior) / rule.state.gap if rule.state.gap > 0 else math.inf


@inline
def weigh(rule: Rule[State], row: Row) -> None:
    hedging.weigh(rule, row, rate(rule))


@inline
def update(rule: Rule[State], row: Row) -> None:
    state, presence = rule.state, row.predictions[0]
    before, top = rate(rule), largest(row.regrets, presence)
    if before * top < _COMEBACK:
        gap = hedging.mixability_gap(row, before, top)
    else:
        gap = hedging.gap_from_scores(rule.prior, state.scores, row.regrets, presence, before, row.work[0])
    # The weights' own regret is 0 unless the action was not their mix, and that must not pass for a gap.
    gap -= min(max(mix(row.weights, row.regrets), 0.0), gap)
    state.gap += gap + _DELAY_FACTOR * max(rule.scratch.delay_cost, 0.0)
    hedging.credit(rule, row, row.regrets, before, rate(rule))


def change_experts(rule: Rule[State], old_prior: Array) -> None:
    hedging.change_experts(rule, old_prior, rate, at_mean=False)


def bound(rule: Rule[State], losses: Array) -> Array:
    """The learner's loss exceeds the mix loss by at most Δ."""
    return rule.state.gap + hedging.mix_regret(rule, log_experts(rule.prior) / rule.state.gap)


ALGORITHM = Algorithm(
    name="adahedge",
    tasks=(*FULL_INFORMATION, "positions"),
    summary="Exponential weights that tune their own rate, for losses of any size and sign.",
    source="de Rooij, van Erven, Grünwald and Koolen 2014",
    state=State,
    scratch=Scratch,
    weigh=weigh,
    update=update,
    change_experts=change_experts,
    linearised=True,
    knows_delay=True,
    guarantee="expected loss ≤ m + 2Δ; with a delay of d, the mixability gap Δ grows at most like √((d + 1)T ln N)",
    bound=bound,
)
