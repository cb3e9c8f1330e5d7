"""Multiplicative weights, or Hedge: weight ∝ prior·exp(−ε·cumulative loss), with losses in a known range.

It learns from the experts' own losses, so it competes with the best expert and not with the best mix.
"""

import math
from typing import Self

from pydantic import Field, model_validator

from hedgerow.learning import hedging
from hedgerow.learning.jit import Array, Indexes, inline
from hedgerow.learning.numerics import softmax
from hedgerow.learning.rule import Algorithm, Params, Row, State

EPSILON, HORIZON = range(2)


class Parameters(Params):
    epsilon: float | None = Field(None, ge=1e-12, le=1e12, description="The rate, for losses scaled to [0, 1].")
    horizon: int | None = Field(None, ge=1, le=10**15, description="The rounds T to tune for: ε = √(ln N / T).")

    @model_validator(mode="after")
    def _one_of(self) -> Self:
        if self.epsilon and self.horizon:
            raise ValueError("give epsilon or horizon, not both")
        return self


@inline
def epsilon(state: State) -> float:
    """NaN where neither it nor a horizon is given."""
    if state.params[HORIZON] > 0:
        return math.sqrt(hedging.log_experts(state) / state.params[HORIZON])
    return float(state.params[EPSILON])


@inline
def rate(state: State) -> float:
    return epsilon(state) if epsilon(state) > 0 else hedging.anytime_rate(state)


@inline
def weigh(state: State, row: Row) -> None:
    softmax(row.weights, state.prior, state.cells[hedging.SCORE], rate(state), row.predictions[0])


@inline
def update(state: State, row: Row) -> None:
    hedging.charge(state, row, rate(state), row.low, row.high)


def admit(state: State, newcomers: Indexes) -> None:
    hedging.admit_at_mean(state, newcomers, rate(state))


def bound(state: State, losses: Array) -> Array:
    if epsilon(state) > 0:
        return losses + epsilon(state) * state.settled + hedging.surprise(state) / epsilon(state)
    return hedging.anytime_bound(state, losses)


ALGORITHM = Algorithm(
    name="multiplicative_weights",
    tasks=("vote", "choice", "forecast", "probability", "quantiles"),
    summary="Multiplies each weight by exp(−epsilon·loss), for losses in a known range.",
    source="Freund and Schapire 1997; Arora, Hazan and Kale 2012",
    params=Parameters,
    weigh=weigh,
    update=update,
    admit=admit,
    bounded=True,
    guarantee="expected loss ≤ m + εT + ln N / ε; with no epsilon or horizon, ≤ m + √(T ln N)",
    bound=bound,
)
