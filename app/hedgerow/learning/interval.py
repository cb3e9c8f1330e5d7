"""A prediction interval around any algorithm's action, which calibrates itself.

Its radius is a forecast of the size of the error, times a factor. The size blends the latest errors, the
long-run error and how much the experts disagree now. The factor grows at each miss and shrinks at each hit,
by steps that balance at the coverage asked for (Gibbs and Candès 2021; Angelopoulos, Candès and Tibshirani
2023).
"""

import math

from hedgerow.learning.jit import Array, inline
from hedgerow.learning.numerics import LN2, awake
from hedgerow.learning.rule import Row
from hedgerow.learning.running import absorb, average, clip, error_of, lag, retention

LOW, HIGH, _SPREAD, _LAG, NOTES = range(5)
_LATEST_ERROR, _RECENT_ERROR, _USUAL_ERROR, _USUAL_SPREAD = range(0, 8, 2)
"""Running means, two cells each."""
_LOG_FACTOR, _ROUNDS, _HORIZON, BOOK = range(8, 12)

_LATEST_MEMORY, _RECENT_MEMORY, _USUAL_MEMORY = 0.6, 0.9, 0.995
_LATEST_SHARE, _SPREAD_SHARE = 0.35, 0.25
_STEP = 0.02
_LEAP = 8.0
"""The most by which one size may exceed the size that it is judged against."""
_LOG_FACTOR_LIMIT = 4.0
"""Keeps a long run of exact hits, or of hopeless misses, from taking as long to undo."""


@inline
def serve(coverage: float, book: Array, row: Row) -> None:
    action, spread, waited = row.action[0], _spread(row), lag(book[_HORIZON], row)
    usual = book[_USUAL_ERROR]
    if book[_ROUNDS] == 0:
        size = 2 * spread if spread > 0 else abs(action) / 10
    else:
        discord = min(spread / book[_USUAL_SPREAD], _LEAP) if book[_USUAL_SPREAD] > 0 else 1.0
        size = usual + _LATEST_SHARE / (1 + waited) * (book[_LATEST_ERROR] - usual)
        size += _SPREAD_SHARE * usual * (discord - 1)
    # The factor starts at what logistic errors would need, and wider while few have been seen.
    start = math.log((1 + coverage) / (1 - coverage)) / (2 * LN2) * (1 + 1 / (1 + book[_ROUNDS]))
    radius = size * start * math.exp(book[_LOG_FACTOR])
    row.notes[LOW], row.notes[HIGH] = action - radius, action + radius
    row.notes[_SPREAD], row.notes[_LAG] = spread, waited


@inline
def update(coverage: float, book: Array, row: Row) -> None:
    outcome, notes = row.outcome[0], row.notes
    covered = notes[LOW] <= outcome <= notes[HIGH]
    step = _STEP / math.sqrt(coverage * (1 - coverage) * row.size * (1 + notes[_LAG]))
    book[_LOG_FACTOR] = clip(book[_LOG_FACTOR] + step * (coverage - covered), _LOG_FACTOR_LIMIT)

    error = error_of(row.action[0], outcome)
    if book[_USUAL_ERROR] > 0:
        error = min(error, _LEAP * max(book[_LATEST_ERROR], book[_USUAL_ERROR]))
    average(book[_LATEST_ERROR:], error, retention(_LATEST_MEMORY, row))
    average(book[_USUAL_ERROR:], error, retention(_USUAL_MEMORY, row))
    if error > 0:  # The long memory must let go of a wild spell once it has passed.
        average(book[_RECENT_ERROR:], error, retention(_RECENT_MEMORY, row))
        book[_USUAL_ERROR] = min(book[_USUAL_ERROR], _LEAP * book[_RECENT_ERROR])
    if notes[_SPREAD] > 0:
        absorb(book[_USUAL_SPREAD:], notes[_SPREAD], retention(_USUAL_MEMORY, row))
    book[_ROUNDS] += 1 / row.size
    book[_HORIZON] = max(book[_HORIZON], row.number + 1)


@inline
def _spread(row: Row) -> float:
    """The mean distance from the action to the experts awake."""
    forecasts, total, count = row.predictions[0], 0.0, 0
    for i in range(len(forecasts)):
        total += error_of(forecasts[i], row.action[0])
        count += awake(forecasts[i])
    return total / count
