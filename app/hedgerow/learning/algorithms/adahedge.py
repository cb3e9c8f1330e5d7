"""AdaHedge: exponential weights at the rate ln N / Δ, where Δ is the mixability gap summed so far.

It follows the leader while that is safe, and needs no range for the losses. One huge loss slows it for good.
"""

import math

from hedgerow.learning.hedging import log_experts, mixability_gap, surprise
from hedgerow.learning.jit import Array, inline
from hedgerow.learning.numerics import softmax
from hedgerow.learning.rule import FULL_INFORMATION, Algorithm, Row, State

GAP = 0
REGRET = 0


@inline
def rate(state: State) -> float:
    return log_experts(state) / state.shared[GAP] if state.shared[GAP] > 0 else math.inf


@inline
def weigh(state: State, row: Row) -> None:
    softmax(row.weights, state.prior, state.cells[REGRET], rate(state), row.predictions[0])


@inline
def update(state: State, row: Row) -> None:
    state.shared[GAP] += mixability_gap(row, rate(state))
    regrets = state.cells[REGRET]
    for i in range(len(regrets)):
        regrets[i] += row.regrets[i]


def bound(state: State, losses: Array) -> Array:
    """The mix loss exceeds an expert's by at most ln(1/π)/η, and the learner's exceeds the mix loss by Δ."""
    return losses + float(state.shared[GAP]) * (1 + surprise(state) / log_experts(state))


ALGORITHM = Algorithm(
    name="adahedge",
    tasks=FULL_INFORMATION,
    summary="Exponential weights that tune their own rate, for losses of any size and sign.",
    source="de Rooij, van Erven, Grünwald and Koolen 2014",
    weigh=weigh,
    update=update,
    shared=1,
    linearised=True,
    reweighs=True,
    guarantee="expected loss ≤ m + 2Δ, where Δ is the summed mixability gap, which grows at most like √(T ln N)",
    bound=bound,
)
