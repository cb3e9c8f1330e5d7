"""Weighted majority: play the label with the most weight, then multiply each wrong expert's weight by β.

Like every deterministic rule, it can be forced to make twice the best expert's mistakes.
"""

import math

from pydantic import Field

from hedgerow.learning.hedging import SCORE, admit_at_mean, charge, surprise
from hedgerow.learning.jit import Array, Indexes, inline
from hedgerow.learning.majority import elect
from hedgerow.learning.numerics import softmax
from hedgerow.learning.rule import Algorithm, Params, Row, State

BETA = 0


class Parameters(Params):
    beta: float = Field(0.5, gt=0, lt=1, description="What a wrong expert's weight is multiplied by.")


@inline
def rate(state: State) -> float:
    return -math.log(state.params[BETA])


@inline
def weigh(state: State, row: Row) -> None:
    softmax(row.weights, state.prior, state.cells[SCORE], rate(state), row.predictions[0])


@inline
def act(state: State, row: Row) -> None:
    elect(row, state.prior, state.cells[SCORE], state.params[BETA])


@inline
def update(state: State, row: Row) -> None:
    charge(state, row, rate(state), 0.0, 1.0)


def admit(state: State, newcomers: Indexes) -> None:
    admit_at_mean(state, newcomers, rate(state))


def bound(state: State, mistakes: Array) -> Array:
    return (mistakes * rate(state) + surprise(state)) / -math.log1p((state.params[BETA] - 1) / 2)


ALGORITHM = Algorithm(
    name="weighted_majority",
    tasks=("vote",),
    summary="Plays the label with the most weight. Each wrong expert's weight is multiplied by beta.",
    source="Littlestone and Warmuth 1994",
    params=Parameters,
    weigh=weigh,
    act=act,
    update=update,
    admit=admit,
    guarantee="mistakes ≤ (m·ln(1/β) + ln N) / ln(2/(1 + β))",
    bound=bound,
)
