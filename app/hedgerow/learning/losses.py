"""The losses of numbers and probabilities, and the regrets that follow from them."""

import math

from hedgerow.learning.jit import Array, inline
from hedgerow.learning.numerics import ROUNDING, awake, fill, mix
from hedgerow.learning.rule import Row

SQUARE, ABSOLUTE, PERCENTAGE, PINBALL, BRIER, LOG = range(6)
CODES = {
    "square": SQUARE,
    "absolute": ABSOLUTE,
    "percentage": PERCENTAGE,
    "pinball": PINBALL,
    "brier": BRIER,
    "log": LOG,
}
FLOOR = 1e-15
"""A probability or price relative below this is scored as this, so that no logarithm is infinite."""


@inline
def slopes(row: Row) -> tuple[float, float]:
    """What a unit of error costs above and below the outcome, for every loss of numbers but the square."""
    if row.loss == PINBALL:
        return 1 - row.level, row.level
    unit = 1 / abs(row.outcome[0]) if row.loss == PERCENTAGE else 1.0
    return unit, unit


@inline
def number_loss(row: Row, forecast: float) -> float:
    error: float = forecast - row.outcome[0]
    above, below = slopes(row)
    return error * (error if row.loss == SQUARE else above if error > 0 else -below)


@inline
def number_gradient(row: Row, forecast: float) -> float:
    error = significant(forecast - row.outcome[0], forecast)
    above, below = slopes(row)
    if row.loss == SQUARE or error == 0:
        return 2 * error
    return above if error > 0 else -below


@inline
def number_regrets(row: Row, forecast: float, forecasts: Array, regrets: Array) -> None:
    gradient = number_gradient(row, forecast)
    for i in range(len(regrets)):
        regrets[i] = gradient * significant(forecast - forecasts[i], forecast)


@inline
def probability_loss(row: Row, forecast: Array) -> float:
    happened = int(row.outcome[0])
    if row.loss == LOG:
        return -math.log(FLOOR if forecast[happened] < FLOOR else forecast[happened])
    total = 0.0
    for label in range(len(forecast)):
        total += (forecast[label] - (label == happened)) ** 2
    return total


@inline
def probability_regrets(row: Row, forecast: Array, forecasts: Array, regrets: Array) -> None:
    """`forecasts` is `[label, expert]`."""
    happened = int(row.outcome[0])
    if row.loss == LOG:
        log_regrets(forecast[happened], forecasts[happened], regrets)
        return
    fill(regrets, 0.0)
    for label in range(len(forecast)):
        gradient = 2 * significant(forecast[label] - (label == happened), 1.0)
        for i in range(len(regrets)):
            regrets[i] += gradient * significant(forecast[label] - forecasts[label, i], 1.0)


@inline
def log_regrets(mixed: float, values: Array, regrets: Array) -> None:
    """The regrets of the loss −ln(mixed), where `mixed` is a weighted mean of `values`."""
    for i in range(len(regrets)):
        ratio = max(values[i], FLOOR) / max(mixed, FLOOR)
        regrets[i] = significant(ratio - 1, 1.0) if awake(values[i]) else 0.0


@inline
def drawn_regrets(row: Row) -> None:
    """The regrets of a draw by weight, whose expected loss is linear already."""
    expected = mix(row.weights, row.losses)
    for i in range(len(row.regrets)):
        row.regrets[i] = significant(expected - row.losses[i], expected)


@inline
def significant(difference: float, magnitude: float) -> float:
    """The difference, or 0 where it is only rounding or is a sleeper's NaN."""
    return difference if abs(difference) > ROUNDING * abs(magnitude) else 0.0
