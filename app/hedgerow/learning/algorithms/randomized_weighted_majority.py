"""Randomized weighted majority: follow one expert drawn by weight, then multiply each wrong one's by 1 − η.

Drawing escapes the factor of 2 that binds deterministic rules, as long as outcomes do not see the draw.
"""

import math
from typing import Self

from pydantic import Field, model_validator

from hedgerow.learning import hedging
from hedgerow.learning.jit import Array, Indexes, inline
from hedgerow.learning.numerics import softmax
from hedgerow.learning.rule import Algorithm, Params, Row, State

ETA, HORIZON = range(2)
_BELOW_HALF = math.nextafter(0.5, 0)


class Parameters(Params):
    eta: float | None = Field(None, ge=1e-12, lt=0.5, description="The share of its weight that a mistake costs.")
    horizon: int | None = Field(None, ge=1, le=10**15, description="The rounds T to tune for: η = √(ln N / T).")

    @model_validator(mode="after")
    def _one_of(self) -> Self:
        if self.eta and self.horizon:
            raise ValueError("give eta or horizon, not both")
        return self


@inline
def eta(state: State) -> float:
    """NaN where neither it nor a horizon is given."""
    if state.params[HORIZON] > 0:
        return min(math.sqrt(hedging.log_experts(state) / state.params[HORIZON]), _BELOW_HALF)
    return float(state.params[ETA])


@inline
def rate(state: State) -> float:
    return -math.log1p(-eta(state)) if eta(state) > 0 else hedging.anytime_rate(state)


@inline
def weigh(state: State, row: Row) -> None:
    softmax(row.weights, state.prior, state.cells[hedging.SCORE], rate(state), row.predictions[0])


@inline
def update(state: State, row: Row) -> None:
    hedging.charge(state, row, rate(state), row.low, row.high)


def admit(state: State, newcomers: Indexes) -> None:
    hedging.admit_at_mean(state, newcomers, rate(state))


def bound(state: State, losses: Array) -> Array:
    if eta(state) > 0:
        return (1 + eta(state)) * losses + hedging.surprise(state) / eta(state)
    return hedging.anytime_bound(state, losses)


ALGORITHM = Algorithm(
    name="randomized_weighted_majority",
    tasks=("vote", "choice"),
    summary="Follows one expert drawn by weight. Each wrong expert's weight is multiplied by 1 − eta.",
    source="Littlestone and Warmuth 1994",
    params=Parameters,
    weigh=weigh,
    update=update,
    admit=admit,
    bounded=True,
    guarantee="expected loss ≤ (1 + η)m + ln N / η; with no eta or horizon, ≤ m + √(T ln N)",
    bound=bound,
)
