"""Keeps weights within the ranges that a session's owner has set. The rule itself never sees them."""

import math

from hedgerow.learning.compiled import exact, inline
from hedgerow.learning.fields import EXPERTS, Array, Fields, array, number
from hedgerow.learning.hedging import elect
from hedgerow.learning.numerics import awake, fill
from hedgerow.learning.rule import Row

SLACK = 1e-9
"""Bounds that miss a sum of 1 by less than this, as three thirds may, count as meeting it."""
_SPECK = 1e-200
"""Every expert awake starts with this much, so that those with no weight can share what the others must give up."""


class Bounds(Fields):
    are_set: float = number()
    cap: float = number(1.0)
    """The most that one without a high end may be given, which is a portfolio's `max_share`."""
    lows: Array = array(EXPERTS, start=-math.inf)
    highs: Array = array(EXPERTS, start=math.inf)


@exact
def confine(weights: Array, presence: Array, lows: Array, highs: Array, cap: float, total: float, free: Array) -> bool:
    """Says whether a weight was out of its range. If so, each becomes clip(λ·weight, low, high) for the λ at which
    those awake sum to `total`. That is the projection in relative entropy, and keeps the ratios of all the others."""
    is_outside = False
    for i in range(len(weights)):
        free[i] = awake(presence[i])
        is_outside |= awake(presence[i]) and not lows[i] <= weights[i] <= highs[i]
    if not is_outside:
        return False
    left = total
    for _ in range(len(weights)):
        mass = over = under = 0.0
        for i in range(len(weights)):
            mass += free[i] * max(weights[i], _SPECK)
        for i in range(len(weights)):
            if free[i]:
                share = left * (max(weights[i], _SPECK) / mass)
                over += max(share - _high(highs[i], cap), 0.0)
                under += max(max(lows[i], 0.0) - share, 0.0)
        # Those on the side that misses by more are at their bound in the answer too, so they can be fixed there.
        shared = left
        for i in range(len(weights)):
            if free[i]:
                share = shared * (max(weights[i], _SPECK) / mass)
                kept = min(share, _high(highs[i], cap)) if over >= under else max(share, lows[i], 0.0)
                if kept != share or over == under == 0:
                    weights[i], free[i], left = kept, 0.0, left - kept
        if over == under == 0:
            break
    if abs(left) > SLACK and total > left:  # What a portfolio cannot trade may leave too little for the floors.
        for i in range(len(weights)):
            weights[i] *= total / (total - left) if awake(presence[i]) else 1.0
    return True


@inline
def _high(own: float, cap: float) -> float:
    return own if own < math.inf else cap


@inline
def confine_weights(row: Row, bounds: Bounds) -> bool:
    return confine(row.weights, row.predictions[0], bounds.lows, bounds.highs, bounds.cap, 1.0, row.work[0])


@inline
def confine_shares(row: Row, bounds: Bounds) -> None:
    """For an action that is a share for each expert, which inertia may have kept out of range."""
    shares, presence, total = row.action, row.predictions[0], 0.0
    for i in range(len(shares)):
        total += shares[i] if awake(presence[i]) else 0.0
    confine(shares, presence, bounds.lows, bounds.highs, bounds.cap, total, row.work[0])


@inline
def follow_majority(row: Row, chance: float) -> None:
    """The action of a voting rule that draws nothing, from the weights alone."""
    fill(row.work[0], 1.0)
    elect(row, row.weights, row.work[0], 1.0)
