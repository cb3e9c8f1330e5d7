"""Small numeric tools for kernels, written so that loops over experts vectorise."""

import math

import numpy as np

from hedgerow.learning.compiled import exact, inline
from hedgerow.learning.fields import Array

LN2 = math.log(2)
ROUNDING = 1e-12
"""Differences below this fraction of a round's magnitudes are rounding, and count as 0."""
TINY = 1e-300
FLOOR = 1e-15
"""A probability or price relative below this is scored as this, so that no logarithm is infinite."""
_FEW = 16
_MAGNITUDE_BITS = 2**63 - 1
_TAYLOR = tuple(1 / math.factorial(power) for power in range(13))


@inline
def exp2(power: float) -> float:
    """2**power to 1e-15, exact for whole powers, and 0 below 2**-1000. libm's would not vectorise."""
    clipped = min(max(power, -1001.0), 1000.0)
    whole = np.floor(clipped + 0.5)
    x = (clipped - whole) * LN2
    c, x2 = _TAYLOR, x * x
    x4 = x2 * x2
    low = c[0] + c[1] * x + x2 * (c[2] + c[3] * x)
    middle = c[4] + c[5] * x + x2 * (c[6] + c[7] * x)
    high = c[8] + c[9] * x + x2 * (c[10] + c[11] * x) + x4 * c[12]
    scale = np.int64((np.int64(np.int32(whole)) + 1023) << 52).view(np.float64)
    return (low + x4 * (middle + x4 * high)) * scale if power >= -1000.0 else 0.0


@inline
def largest(values: Array, predictions: Array) -> float:
    """The largest of `values` over the experts whose `predictions` are not NaN."""
    # Compared as integers in the floats' order, because a maximum of floats does not vectorise.
    top = np.int64(-_MAGNITUDE_BITS)
    for i in range(len(values)):
        bits = np.float64(values[i]).view(np.int64)
        rank = bits ^ ((bits >> 63) & _MAGNITUDE_BITS)
        top = max(top, rank if awake(predictions[i]) else np.int64(-_MAGNITUDE_BITS))
    return np.int64(top ^ ((top >> 63) & _MAGNITUDE_BITS)).view(np.float64)


@inline
def awake(prediction: float) -> bool:
    return prediction == prediction


@inline
def significant(difference: float, magnitude: float) -> float:
    """The difference, or 0 where it is only rounding or is a sleeper's NaN."""
    return difference if abs(difference) > ROUNDING * abs(magnitude) else 0.0


@inline
def fill(values: Array, value: float) -> None:
    for i in range(len(values)):
        values[i] = value


@inline
def copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inline
def mix(weights: Array, values: Array) -> float:
    """The weighted sum of the values that are not NaN."""
    total = 0.0
    for i in range(len(weights)):
        term = weights[i] * values[i]
        total += term if awake(values[i]) else 0.0
    return total


@inline
def mean(values: Array) -> float:
    """The mean of the values that are not NaN."""
    total, count = 0.0, 0
    for i in range(len(values)):
        total += values[i] if awake(values[i]) else 0.0
        count += awake(values[i])
    return total / count


@inline
def median(values: Array, scratch: Array) -> float:
    """The median of the values that are not NaN."""
    lower, upper = middles(values, scratch)
    return (lower + upper) / 2


@exact
def middles(values: Array, scratch: Array) -> tuple[float, float]:
    """The two middle ones of the values that are not NaN, which are the same if their number is odd.

    Quickselect leaves a few, which are sorted by insertion. No inner loop has a branch, since the processor could not
    foresee one. `scratch` may be `values` itself.
    """
    count = np.uint64(0)
    for i in range(len(values)):
        value = scratch[count] = values[i]
        count += np.uint64(awake(value))
    if count == 0:
        return math.nan, math.nan
    size = np.int64(count)
    lower, upper = (size - 1) // 2, size // 2
    while size > _FEW:
        first, middle, last = scratch[0], scratch[size // 2], scratch[size - 1]
        pivot, below, up_to = max(min(first, middle), min(max(first, middle), last)), 0, 0
        for i in range(size):
            below += scratch[i] < pivot
            up_to += scratch[i] <= pivot
        if below <= upper and lower < up_to:
            before, after = _neighbours(scratch[:size], pivot)
            return pivot if lower >= below else before, pivot if upper < up_to else after
        side, count = 1.0 if upper < below else -1.0, np.uint64(0)
        for i in range(size):
            value = scratch[count] = scratch[i]
            count += np.uint64(side * value < side * pivot)
        size, dropped = np.int64(count), 0 if upper < below else up_to
        lower, upper = lower - dropped, upper - dropped

    for i in range(1, size):
        value = scratch[i]
        for place in range(i if i <= upper else upper + 1):  # The order beyond the middle does not matter.
            scratch[place], value = min(scratch[place], value), max(scratch[place], value)
        scratch[i] = value
    return scratch[lower], scratch[upper]


@inline
def _neighbours(values: Array, pivot: float) -> tuple[float, float]:
    """The nearest values below and above the pivot."""
    before, after = -math.inf, math.inf
    for i in range(len(values)):
        before = max(before, values[i] if values[i] < pivot else -math.inf)
        after = min(after, values[i] if values[i] > pivot else math.inf)
    return before, after


@inline
def normalise(weights: Array, prior: Array, predictions: Array) -> None:
    """Scales `weights` to sum to 1. Where they are all 0, the experts awake get their prior."""
    total = 0.0
    for i in range(len(weights)):
        total += weights[i]
    if total < TINY:
        total = 0.0
        for i in range(len(weights)):
            weights[i] = prior[i] * awake(predictions[i])
            total += weights[i]
    for i in range(len(weights)):
        weights[i] /= total


@inline
def softmax(weights: Array, prior: Array, scores: Array, rate: float, predictions: Array) -> None:
    """weights ∝ prior·exp(rate·score) over the experts awake. An infinite rate follows the leaders."""
    top = largest(scores, predictions)
    doublings = min(rate / LN2, 1 / TINY)
    for i in range(len(weights)):
        weight = prior[i] * exp2(doublings * (scores[i] - top))
        weights[i] = weight if awake(predictions[i]) else 0.0
    normalise(weights, prior, predictions)


@inline
def uniform(seed: int, count: int) -> float:
    """The `count`-th number in [0, 1) of the SplitMix64 stream that starts at `seed`."""
    bits = _scramble(_scramble(np.uint64(seed)) + np.uint64(count + 1) * np.uint64(0x9E3779B97F4A7C15))
    return float(bits >> np.uint64(11)) * 2.0**-53


@inline
def _scramble(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@exact
def draw(weights: Array, chance: float) -> int:
    """The expert in whose stretch of [0, 1) `chance` falls. One with no weight is never drawn."""
    drawn = 0
    for i in range(len(weights)):
        if weights[i] > 0:
            drawn = i
            chance -= weights[i]
            if chance < 0:
                break
    return drawn
