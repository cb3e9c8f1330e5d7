"""Keeps wild numbers out of the action and out of what is learned.

The yardstick is the experts' usual error on the series. A fence stands many of those from their median, and an expert
beyond it is benched: it is treated as asleep. One that proves right from the bench may go that far the next time, and
somewhat further. It loses that leeway as soon as it misleads.
"""

import math
from typing import Any

from hedgerow.learning.algorithms.auto.history import SURPRISE
from hedgerow.learning.algorithms.auto.scoring import MEDIAN, is_number
from hedgerow.learning.compiled import exact, inline
from hedgerow.learning.fields import EXPERTS, Array, Fields, array, number, part
from hedgerow.learning.numerics import awake, largest, middles, significant
from hedgerow.learning.rule import Row, Rule
from hedgerow.learning.running import SHORT, USUAL, WILD, Mean, absorb, error_of, kept

_LEEWAY = 3.0
"""An expert may stray this many times as far as the largest jump that it has foreseen."""


class State(Fields):
    rows: float = number()
    shares: Array = array(EXPERTS)
    """In how many of its rows of the last few periods each expert was benched, as a share."""


class Series(Fields):
    usual_error: Mean = part(Mean)
    median_was_wild: float = number()
    """1 if the median missed the latest outcome wildly, and some expert did not."""
    leeways: Array = array(EXPERTS)


class Fence(Fields):
    """Forecasts outside this range are benched. It is infinite in a row that has none."""

    low: float = number()
    high: float = number()


@inline
def is_in_use(fence: Fence) -> bool:
    return fence.high < math.inf


@inline
def is_outside(fence: Fence, forecast: float) -> bool:
    return (forecast < fence.low) | (forecast > fence.high)


@inline
def screen(rule: Rule[Any], row: Row, median: float) -> None:
    """Sets the row's fence, and writes the forecasts within it to the scratch."""
    series, fence, forecasts, trusted = rule.series.bench, rule.memo.fence, row.predictions[0], rule.scratch.trusted
    fence.low, fence.high = -math.inf, math.inf
    safe, suspects = WILD * series.usual_error.value / 2, 0
    for i in range(len(forecasts)):
        trusted[i] = forecasts[i]
        suspects += abs(forecasts[i] - median) > safe
    if suspects and is_number(row):  # Most rows are spared the further medians.
        _set_fence(series, rule.series.history.outcome, trusted, rule.scratch.spare, fence)


@exact
def _set_fence(series: Series, latest_outcome: float, forecasts: Array, spare: Array, fence: Fence) -> None:
    # In an even split, such as one expert against one, the latest outcome has the casting vote.
    lower, upper = middles(forecasts, spare)
    centre = lower if abs(lower - latest_outcome) <= abs(upper - latest_outcome) else upper
    disagreement, usual = 0.0, series.usual_error.value
    if series.median_was_wild:  # The majority may be wild, and then the latest outcome decides alone.
        for i in range(len(forecasts)):
            if abs(forecasts[i] - latest_outcome) < abs(centre - latest_outcome):
                centre = forecasts[i]
    else:
        for i in range(len(forecasts)):
            spare[i] = error_of(forecasts[i], centre) if awake(forecasts[i]) else math.nan
        disagreement = middles(spare, spare)[0]
    # Until an error has been seen, disagreement is the only yardstick, and errors may well be far larger.
    reach = WILD * (usual + disagreement if usual else SURPRISE * disagreement)
    if reach == 0:
        return

    low, high = centre - reach, centre + reach
    for i in range(len(forecasts)):
        if abs(forecasts[i] - centre) <= series.leeways[i]:
            low, high = min(low, forecasts[i]), max(high, forecasts[i])
    for i in range(len(forecasts)):
        if forecasts[i] < low or forecasts[i] > high:
            forecasts[i], fence.low, fence.high = math.nan, low, high


@inline
def review(rule: Rule[Any], row: Row) -> tuple[float, float]:
    """Writes to the scratch the forecasts to learn from: those that were trusted, and those that proved right from the
    bench. Gives their mean error, and the least error of all."""
    state, series, fence, trusted = rule.state.bench, rule.series.bench, rule.memo.fence, rule.scratch.trusted
    forecasts, outcome, median = row.predictions[0], row.outcome[0], rule.memo.proposals[MEDIAN, 0]
    nearness, leeways, shares, usual = rule.scratch.spare, series.leeways, state.shares, series.usual_error.value
    for i in range(len(forecasts)):
        nearness[i] = -abs(forecasts[i] - outcome)
    least_error, blend_error = -largest(nearness, forecasts), abs(rule.memo.blend.action[0] - outcome)
    wild_error = WILD * (usual + least_error) if usual else math.inf
    series.median_was_wild = abs(median - outcome) > wild_error
    # Only a jump in the outcomes earns leeway, and not a jump in the other experts' forecasts.
    earned = _LEEWAY * min(abs(outcome - median), abs(outcome - rule.series.history.outcome))

    state.rows = kept(rule.state.clock, SHORT) * state.rows + 1
    total, count, per_row = 0.0, 0, 1 / state.rows
    for i in range(len(forecasts)):
        error, is_benched = error_of(forecasts[i], outcome), is_outside(fence, forecasts[i])
        proved_right, misled = is_benched & (2 * error < blend_error), (not is_benched) & (error > wild_error)
        leeways[i] = 0.0 if misled else max(leeways[i], earned if proved_right else 0.0)
        shares[i] = significant(shares[i] + (is_benched - shares[i]) * per_row * awake(forecasts[i]), 1.0)
        trusted[i] = forecasts[i] if proved_right or not is_benched else math.nan
        total += error if awake(trusted[i]) else 0.0
        count += awake(trusted[i])
    if total > 0:
        absorb(series.usual_error, total / count, kept(rule.series.clock, USUAL))
    return total / max(count, 1), least_error


def shares(rule: Rule[Any]) -> Array:
    """The mean over levels."""
    by_level: Array = rule.state.bench.shares
    return by_level.reshape(-1, len(rule.prior)).mean(axis=0)  # type: ignore[no-any-return]
