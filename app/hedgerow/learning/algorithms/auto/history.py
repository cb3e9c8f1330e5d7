"""What a series' outcomes and the blend's errors on it have lately been, and the unit that follows from them."""

from typing import Any

from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import Fields, number, part
from hedgerow.learning.numerics import significant
from hedgerow.learning.rule import Row, Rule
from hedgerow.learning.running import NEGLIGIBLE, SHORT, USUAL, WILD, Mean, average, clip, kept

OUTLIER = 3.0
"""In units. An error or a distance counts in full only up to this size."""
SURPRISE = 10.0
"""In units. No row's losses count for more than those of an error of this size, and no offset is larger."""


class History(Fields):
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
def update(rule: Rule[Any], row: Row) -> None:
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
