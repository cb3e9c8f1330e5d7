"""How the steps of `auto` keep score: in a unit that follows from a series' history, and with standard errors."""

from typing import Any

from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import Fields, number, part
from hedgerow.learning.numerics import awake, significant
from hedgerow.learning.rule import Row, Rule
from hedgerow.learning.running import LONG, NEGLIGIBLE, SHORT, USUAL, WILD, Clock, Mean, average, clip, kept

OWN, MEAN, MEDIAN = range(3)
"""Rows of `memo.proposals`."""
OUTLIER = 3.0
"""In units. An error or a distance counts in full only up to this size."""
SURPRISE = 10.0
"""In units. No row's losses count for more than those of an error of this size, and no offset is larger."""
_NEAR_MISS = 0.02
_CORRELATION = 0.5


class History(Fields):
    """What a series' outcomes, and the blend's errors on it, have lately been."""

    usual_error: Mean = part(Mean)
    recent_error: Mean = part(Mean)
    usual_bias: Mean = part(Mean)
    recent_bias: Mean = part(Mean)
    known: float = number()
    """One more than the newest period that has been learned."""
    issued: float = number()
    """The number of the round, or the cutoff, from which the newest outcome was last forecast."""
    outcome: float = number()
    change: float = number()
    """The newest outcome less the one before it."""
    error: float = number()
    """The newest outcome less the blend."""
    outcomes: float = number()
    positives: float = number()
    negatives: float = number()


@inline
def unit_of(history: History, spread: float) -> float:
    """The experts' disagreement is part of it, because it grows with an epidemic or a storm before the errors do."""
    # The recent error lets the unit fall soon after a wild spell. Until there is an error, disagreement stands in.
    usual = history.usual_error.value
    unit = (min(usual, SURPRISE * history.recent_error.value) if usual else spread) + spread / 2
    return unit if unit > NEGLIGIBLE**2 else 0.0


@inline
def update_history(rule: Rule[Any], row: Row) -> None:
    history, clock, unit, outcome = rule.series.history, rule.series.clock, rule.memo.unit, row.outcome[0]
    error = significant(outcome - rule.memo.blend.action[0], max(abs(outcome), NEGLIGIBLE))
    usual = history.usual_error.value
    is_wild = usual > 0 and abs(error) > WILD * max(unit, usual)
    if unit > 0:
        error = clip(error, OUTLIER * unit)
    if usual > 0:
        error = clip(error, SURPRISE * usual)

    if error != 0:  # A long run of exact forecasts must not leave a unit from which no error can be measured.
        average(history.usual_error, abs(error), kept(clock, USUAL))
    average(history.recent_error, abs(error), kept(clock, SHORT))
    average(history.usual_bias, error, kept(clock, USUAL))
    average(history.recent_bias, error, kept(clock, SHORT))
    history.outcomes += 1
    history.positives += outcome > 0
    history.negatives += outcome < 0

    if is_wild or row.period + 1 < history.known:
        return
    # A panel forecasts one outcome from several cutoffs. The error that counts is that from the latest of them.
    is_repeat = row.period + 1 == history.known and row.number != history.issued
    if not is_repeat:
        history.change = outcome - history.outcome if history.known else 0.0
    if not is_repeat or row.number > history.issued:
        history.outcome, history.error, history.issued = outcome, error, row.number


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
def rarity_of(row: Row) -> float:
    """How many rows test a quantile as well as one row tests the median."""
    return 1 / (4 * level_of(row) * (1 - level_of(row)))


@inline
def outcome_of(row: Row, label: int) -> float:
    """The number, or 1 for the label that happened and 0 for the others."""
    return float(row.outcome[0]) if len(row.action) == 1 else 1.0 if label == row.outcome[0] else 0.0


@inline
def near(value: float, other: float) -> float:
    """A point just off `value`, toward `other`. It stands in for an exact forecast or outcome, since `qlike` has no
    least loss at an outcome of 0, and the percentage loss has no value there."""
    return value + _NEAR_MISS * (other - value)
