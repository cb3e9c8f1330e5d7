"""Exp3: exponential weights on importance-weighted losses, at the rate √(ln N / (Nt)) unless one is given.

It is safe against any losses, but keeps exploring at that pace even when one expert is plainly the best.
"""

import math

from pydantic import Field

from hedgerow.learning.hedging import log_experts
from hedgerow.learning.jit import inline
from hedgerow.learning.numerics import awake, softmax
from hedgerow.learning.rule import Algorithm, Params, Row, State

ETA = 0
REGRET = 0


class Parameters(Params):
    eta: float | None = Field(None, gt=0, le=1e6, description="The rate, for losses scaled to [0, 1].")


@inline
def weigh(state: State, row: Row) -> None:
    tuned = math.sqrt(log_experts(state) / (len(state.prior) * (state.settled + 1)))
    rate = state.params[ETA] if state.params[ETA] > 0 else tuned
    softmax(row.weights, state.prior, state.cells[REGRET], rate, row.predictions[0])


@inline
def update(state: State, row: Row) -> None:
    """The drawn expert's loss is estimated as loss / probability, and the others' as 0."""
    regrets, chosen = state.cells[REGRET], int(row.action[0])
    loss = (row.outcome[chosen] - row.low) / (row.high - row.low)
    # Crediting all who were awake with the learner's loss keeps a sleeper from gaining by its sleep.
    for i in range(len(regrets)):
        regrets[i] += loss if awake(row.predictions[0, i]) else 0.0
    regrets[chosen] -= loss / row.weights[chosen]


ALGORITHM = Algorithm(
    name="exp3",
    tasks=("bandit",),
    summary="Exponential weights on importance-weighted losses: the textbook bandit rule.",
    source="Auer, Cesa-Bianchi, Freund and Schapire 2002",
    params=Parameters,
    weigh=weigh,
    update=update,
    guarantee="regret ≤ 2√(TN ln N), on average over the draws",
)
