"""Keeps wild numbers out of the action and out of what is learned.

The yardstick is the experts' usual error on the series. A fence stands many of those from their median, and an expert
beyond it is benched: it is treated as asleep. One that proves right from the bench may go that far the next time, and
somewhat further. It loses that leeway as soon as it misleads.
"""

import math
from typing import Any

from hedgerow.learning.algorithms.auto.scoring import MEDIAN, SURPRISE, is_number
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
    has_shares: float = number()


class Series(Fields):
    usual_error: Mean = part(Mean)
    median_was_wild: float = number()
    """1 if the median missed the latest outcome wildly, and some expert did not."""
    wild_misses: float = number()
    """How many of the benched missed it wildly. Disagreement then widens the fence no more, so that they stay out."""
    leeways: Array = array(2, EXPERTS)
    """Below the median and above it, since knowing of peaks is no excuse for a feed that drops to 0."""
    has_leeways: float = number()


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
    elif not series.wild_misses:
        for i in range(len(forecasts)):
            spare[i] = error_of(forecasts[i], centre) if awake(forecasts[i]) else math.nan
        disagreement = middles(spare, spare)[0]
    # Until an error has been seen, disagreement is the only yardstick, and errors may well be far larger.
    reach = WILD * (usual + disagreement if usual else SURPRISE * disagreement)
    if reach == 0:
        return

    low, high = centre - reach, centre + reach
    for i in range(len(forecasts)):
        if abs(forecasts[i] - centre) <= series.leeways[int(forecasts[i] > centre), i]:
            low, high = min(low, forecasts[i]), max(high, forecasts[i])
    for i in range(len(forecasts)):
        if forecasts[i] < low or forecasts[i] > high:
            forecasts[i], fence.low, fence.high = math.nan, low, high


@inline
def review(rule: Rule[Any], row: Row) -> tuple[float, float]:
    """Writes to the scratch the forecasts to learn from: those that were trusted, and those that proved right from the
    bench. Gives their mean error, and the least error of all."""
    state, series, memo, trusted = rule.state.bench, rule.series.bench, rule.memo, rule.scratch.trusted
    forecasts, outcome, nearness = row.predictions[0], row.outcome[0], rule.scratch.spare
    total, count, usual = 0.0, 0, series.usual_error.value
    for i in range(len(forecasts)):
        trusted[i], nearness[i] = forecasts[i], -abs(forecasts[i] - outcome)
        total += error_of(forecasts[i], outcome)
        count += awake(forecasts[i])
    least_error = -largest(nearness, forecasts)
    wild_error = WILD * (usual + least_error) if usual else math.inf
    series.median_was_wild = abs(memo.proposals[MEDIAN, 0] - outcome) > wild_error
    state.rows = kept(rule.state.clock, SHORT) * state.rows + 1
    series.wild_misses = 0
    if is_in_use(memo.fence) or state.has_shares or series.has_leeways:  # Most rows are spared this.
        total, count = _judge(state, series, memo, trusted, outcome, rule.series.history.outcome, wild_error)
    if total > 0 and not series.median_was_wild:  # Peaks that most experts miss must not push the fence out.
        absorb(series.usual_error, total / count, kept(rule.series.clock, USUAL))
    return total / max(count, 1), least_error


@exact
def _judge(
    state: State, series: Series, memo: Any, forecasts: Array, outcome: float, last_outcome: float, wild_error: float
) -> tuple[float, int]:
    """Grants and takes leeway, and blanks the forecasts that were rightly benched. Gives the others' summed error, and
    their number."""
    # Only a jump in the outcomes earns leeway, and not a jump in the other experts' forecasts.
    jump = outcome - memo.proposals[MEDIAN, 0]
    earned, side = _LEEWAY * min(abs(jump), abs(outcome - last_outcome)), int(jump > 0)
    leeways, shares, blend_error = series.leeways, state.shares, abs(memo.blend.action[0] - outcome)
    total, count, with_shares, with_leeways = 0.0, 0, 0, 0
    for i in range(len(forecasts)):
        error, is_benched = error_of(forecasts[i], outcome), is_outside(memo.fence, forecasts[i])
        if awake(forecasts[i]):
            shares[i] = significant(shares[i] + (is_benched - shares[i]) / state.rows, 1.0)
        if not is_benched:
            if error > wild_error:
                leeways[0, i] = leeways[1, i] = 0.0
        elif 2 * error < blend_error:
            leeways[side, i] = max(leeways[side, i], earned)
        else:
            series.wild_misses += error > wild_error
            forecasts[i], error = math.nan, 0.0
        total += error
        count += awake(forecasts[i])
        with_shares += shares[i] > 0
        with_leeways += leeways[0, i] + leeways[1, i] > 0
    state.has_shares, series.has_leeways = with_shares > 0, with_leeways > 0
    return total, count


def shares(rule: Rule[Any]) -> Array:
    """The mean over levels."""
    by_level: Array = rule.state.bench.shares
    return by_level.reshape(-1, len(rule.prior)).mean(axis=0)  # type: ignore[no-any-return]
