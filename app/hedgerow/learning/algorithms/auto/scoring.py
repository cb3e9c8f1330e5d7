"""What the steps of `auto` share: losses in a row's own unit, and sums of gains with their standard errors."""

from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import Fields, number
from hedgerow.learning.numerics import awake
from hedgerow.learning.rule import Row
from hedgerow.learning.running import LONG, Clock, kept

OWN, MEAN, MEDIAN = range(3)
"""Rows of `memo.proposals`."""
_NEAR_MISS = 0.02
_CORRELATION = 0.5


class Evidence(Fields):
    """A sum of gains, with an estimate of how far chance alone would have moved it.

    A thousand series that move together are one round of evidence, and not a thousand. So the variance counts the
    product of every two gains: in full within a period, and halved for each period between them (Newey and West 1987).
    """

    gain: float = number()
    recent_gain: float = number()
    products: float = number()
    squares: float = number()


@inline
def add_gain(evidence: Evidence, gain: float, clock: Clock) -> None:
    keep, earlier = kept(clock, LONG), kept(clock, LONG * _CORRELATION) * evidence.recent_gain
    evidence.gain = keep * evidence.gain + gain
    evidence.recent_gain = earlier + gain
    evidence.products = keep * keep * evidence.products + gain * (gain + 2 * earlier)
    evidence.squares = keep * keep * evidence.squares + gain * gain


@inline
def fade(evidence: Evidence, keep: float) -> None:
    evidence.gain *= keep
    evidence.recent_gain *= keep
    evidence.products *= keep * keep
    evidence.squares *= keep * keep


@inline
def variance_of(evidence: Evidence) -> float:
    """Never less than that of independent gains."""
    return max(evidence.products, evidence.squares)


@inline
def is_number(row: Row) -> bool:
    """Probabilities have no unit and cannot be wild, and an offset could carry them out of [0, 1]."""
    return len(row.action) == 1


@inline
def level_of(row: Row) -> float:
    """The quantile that the loss aims at, or 0.5 where it has no level."""
    return row.level if awake(row.level) else 0.5


@inline
def outcome_of(row: Row, label: int) -> float:
    """The number, or 1 for the label that happened and 0 for the others."""
    return float(row.outcome[0]) if len(row.action) == 1 else 1.0 if label == row.outcome[0] else 0.0


@inline
def near(value: float, other: float) -> float:
    """A point just off `value`, toward `other`. It stands in for an exact forecast or outcome, since `qlike` has no
    least loss at an outcome of 0, and the percentage loss has no value there."""
    return value + _NEAR_MISS * (other - value)
