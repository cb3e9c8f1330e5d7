"""Keeps wild numbers out of the action and out of what is learned.

The yardstick is the experts' usual error. An expert is benched, and treated as asleep, when it lies many of
those from the others' median, or when it missed the latest outcome by as many and another expert did not.
"""

import math

from hedgerow.learning.jit import Array, exact, inline
from hedgerow.learning.losses import SQUARE
from hedgerow.learning.numerics import awake, copy, largest, mean
from hedgerow.learning.rule import Row
from hedgerow.learning.running import SURPRISE, WILD, absorb, error_of, retention

USUAL_ERROR, _MASS, OUTCOME, SHARED = range(4)
CENTRE, REACH, MEMO = range(3)
_MEMORY = 0.95
_UNTRIED = 10
"""Until an error has been seen, disagreement is the only yardstick, and the fence is this much wider."""


@inline
def screen(shared: Array, marks: Array, memo: Array, row: Row, trusted: Array) -> None:
    """Writes to `trusted` the forecasts that may be mixed, and NaN for the others."""
    forecasts, usual = row.predictions[0], shared[USUAL_ERROR]
    for i in range(len(trusted)):
        trusted[i] = math.nan if marks[i] else forecasts[i]
    centre = mean(trusted)
    if not awake(centre):
        copy(forecasts, trusted)
        centre = mean(trusted)
    far = 0
    for i in range(len(trusted)):
        far += abs(trusted[i] - centre) > WILD * usual / 2
    memo[CENTRE], memo[REACH] = centre, math.inf
    if far:  # Most rows are spared the medians.
        _fence(shared, memo, trusted, row.weights)


@exact
def _fence(shared: Array, memo: Array, trusted: Array, scratch: Array) -> None:
    count = 0
    for forecast in trusted:
        if awake(forecast):
            scratch[count] = forecast
            count += 1
    values = scratch[:count]
    low, high = _select(values, (count - 1) // 2), _select(values, count // 2)
    # In an even split, such as one expert against one, the latest outcome has the casting vote.
    centre = low if abs(low - shared[OUTCOME]) <= abs(high - shared[OUTCOME]) else high
    for i in range(count):
        values[i] = error_of(values[i], centre)
    disagreement, usual = _select(values, (count - 1) // 2), shared[USUAL_ERROR]
    reach = WILD * (usual + disagreement if usual else _UNTRIED * disagreement)
    if reach > 0:
        memo[CENTRE], memo[REACH] = centre, reach
        for i in range(len(trusted)):
            if abs(trusted[i] - centre) > reach:
                trusted[i] = math.nan


@exact
def _select(values: Array, rank: int) -> float:
    """The value of that rank, by Hoare's selection in place. NumPy's would allocate."""
    first, last = 0, len(values) - 1
    while first < last:
        pivot, left, right = values[rank], first, last
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        if right < rank:
            first = left
        if left > rank:
            last = right
    return float(values[rank])


@inline
def review(shared: Array, marks: Array, memo: Array, row: Row, trusted: Array) -> float:
    """Marks the experts that proved wild and writes the rest to `trusted`. Gives their mean error."""
    forecasts, outcome, usual = row.predictions[0], row.outcome[0], shared[USUAL_ERROR]
    for i in range(len(trusted)):
        trusted[i] = -abs(forecasts[i] - outcome)
    limit = WILD * (usual - largest(trusted, forecasts)) if usual else math.inf
    centre, reach, total, count = memo[CENTRE], memo[REACH], 0.0, 0
    for i in range(len(trusted)):
        error = error_of(forecasts[i], outcome)
        marks[i] = error > limit if awake(forecasts[i]) else marks[i]
        kept = (error <= limit) & (abs(forecasts[i] - centre) <= reach)
        trusted[i] = forecasts[i] if kept else math.nan
        total += error if kept else 0.0
        count += kept
    if not usual or total <= WILD * usual * count:
        shared[OUTCOME] = outcome
    return total / max(count, 1)


@inline
def importance(shared: Array, row: Row, error: float, proposals: Array) -> float:
    """Takes in a row's mean error, and gives the factor that puts its losses in units of the usual error.
    Calm and rough spells then teach alike, and no row counts for more than a bounded surprise."""
    absorb(shared[USUAL_ERROR:], error, retention(_MEMORY, row))
    for proposal in proposals:
        error = max(error, abs(proposal - row.outcome[0]))
    unit = max(shared[USUAL_ERROR], error / SURPRISE)
    return float(1 / unit**2 if row.loss == SQUARE else 1 / unit)
