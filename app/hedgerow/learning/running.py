"""Running means that forget by the period, and that one wild number cannot carry away."""

from typing import Any

from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import Array, Fields, number
from hedgerow.learning.numerics import awake, significant
from hedgerow.learning.rule import Row

WILD = 50.0
"""An error this many times the usual one is taken for a fault in a feed."""
SURPRISE = 5.0
"""One row counts for at most this many times the usual size."""
NEGLIGIBLE = 1e-50
"""Differences at the rounding level of this magnitude count as 0, so that their squares can be inverted."""
SHORT, USUAL, LONG = 0.7, 0.96, 0.995
"""Memories, as the share of the past that is kept from one period to the next."""
LEAST_WEIGHT = 1e-30
"""`auto` gives at least this to every expert that it trusts, so the served weights tell who was benched."""
_LONGEST_LAG = 20.0


class Mean(Fields):
    value: float = number()
    weight: float = number()
    """How many rows are behind it, less what has been forgotten."""


class Clock(Fields):
    """Tells when the rows that some state learns from move on to another period."""

    period: float = number(-1)
    rows: float = number()
    """How many have come since."""


@inline
def tick(clock: Clock, period: int) -> None:
    clock.rows = clock.rows + 1 if period == clock.period else 1
    clock.period = period


@inline
def kept(clock: Clock, memory: float) -> float:
    """The share of the past to keep at this row: `memory` at a period's first row, and all of it at the others."""
    return memory if clock.rows == 1 else 1.0


@inline
def average(mean: Mean, value: float, keep: float) -> None:
    mean.weight = keep * mean.weight + 1
    mean.value += (value - mean.value) / mean.weight


@inline
def absorb(mean: Mean, size: float, keep: float) -> None:
    """`average` for a size, of which only a bounded surprise is taken in."""
    average(mean, min(size, SURPRISE * mean.value) if mean.value > 0 else size, keep)


@inline
def error_of(forecast: float, outcome: float) -> float:
    """The absolute error, or 0 for a sleeper and where it is only rounding."""
    return abs(significant(forecast - outcome, max(abs(outcome), NEGLIGIBLE)))


@inline
def spread_of(forecasts: Array, centre: float) -> float:
    """The mean distance from the centre to the forecasts that are not NaN."""
    total, count = 0.0, 0
    for i in range(len(forecasts)):
        total += error_of(forecasts[i], centre)
        count += awake(forecasts[i])
    return total / max(count, 1)


@inline
def has_weight(weight: Any) -> Any:
    """For one weight or an array. An expert that sent `auto` a forecast and has no weight was benched, or bounded."""
    return abs(weight) > LEAST_WEIGHT / 10


@inline
def clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@inline
def lag(known: float, row: Row) -> float:
    """How many periods lie between the row's and the newest one settled, which is the one before the `known`-th."""
    return min(max(row.period - (known or row.number), 0.0), _LONGEST_LAG)
