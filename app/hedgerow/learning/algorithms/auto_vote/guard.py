"""Keeps weighted majority's mistake bound, while leaving nearly every action to the learned probabilities.

Each voter, and the plain majority, has a claim on the learner. It grows by a third when the learner errs, and is halved
when its owner does. While the claims are small, any action is allowed. Otherwise the action is the label with the
most claims behind it, which cannot raise their sum. `docs/reference/votes.md` has the proof.
"""

import math

import numpy as np

from hedgerow.learning.compiled import exact
from hedgerow.learning.fields import EXPERTS, Array, Fields, array, number
from hedgerow.learning.numerics import awake, exp2, fill, largest

_GROWTH = math.log2(4 / 3)
_CLOSE = 1e-9
"""Numbers of about 1 that differ by less than this are tied, so that no action depends on the order of a sum."""


class Guard(Fields):
    claims: Array = array(EXPERTS)
    """As logarithms to base 2, before they are slowed for delay."""
    majority_claim: float = number()
    majority_mistakes: float = number()
    settled: float = number()
    span: float = number(1.0)
    """It allows for fewer than this many other settlements between a round's opening and its own."""
    overdue: float = number()
    """How many rounds have waited longer since the span was last doubled."""
    skipped: float = number()
    """The overdue rounds, and those that were open when the span was doubled. They change no claim."""


class Memo(Fields):
    """The rule's own action and the plain majority, and how the guard stood, when the round was opened."""

    action: float = number()
    majority: float = number()
    settled: float = number()
    span: float = number()


@exact
def first_largest(values: Array) -> int:
    top, label = largest(values, values), 0
    while values[label] < top - _CLOSE:
        label += 1
    return label


@exact
def count_votes(votes: Array, weights: Array, tally: Array) -> None:
    fill(tally, 0.0)
    for i in range(len(votes)):
        if awake(votes[i]):
            tally[int(votes[i])] += weights[i]


@exact
def permitted(guard: Guard, memo: Memo, votes: Array, wanted: int, claims: Array, tally: Array) -> int:
    """The action: `wanted`, unless the bound is at risk. `claims` and `tally` are work space."""
    fill(claims, 1.0)
    count_votes(votes, claims, tally)
    majority, rate = first_largest(tally), 1 / (3 * guard.span - 2)
    # The claims at stake count twice, which leaves room for them to grow.
    exposure = 2 * exp2(rate * guard.majority_claim)
    for i in range(len(votes)):
        exposure += exp2(rate * guard.claims[i]) * (2 if awake(votes[i]) else 1)
    action = wanted
    if exposure > (3 - _CLOSE) * (len(votes) + 1):
        top = max(largest(guard.claims, votes), guard.majority_claim)
        for i in range(len(votes)):
            claims[i] = exp2(rate * (guard.claims[i] - top))
        count_votes(votes, claims, tally)
        tally[majority] += exp2(rate * (guard.majority_claim - top))
        action = first_largest(tally)
    memo.action, memo.majority, memo.settled, memo.span = action, majority, guard.settled, guard.span
    return action


@exact
def learn(guard: Guard, memo: Memo, votes: Array, outcome: int) -> None:
    is_overdue = guard.settled - memo.settled >= guard.span
    guard.settled += 1
    guard.majority_mistakes += memo.majority != outcome
    if is_overdue or memo.span < guard.span:
        guard.skipped += 1
        guard.overdue += is_overdue
        if guard.overdue == guard.span:
            guard.span, guard.overdue = 2 * guard.span, 0.0
    else:
        growth = _GROWTH * (memo.action != outcome)
        guard.majority_claim += growth - (memo.majority != outcome)
        for i in range(len(votes)):
            if awake(votes[i]):
                guard.claims[i] += growth - (votes[i] != outcome)


def most_regret(guard: Guard, mistakes: Array) -> Array:
    """To a voter, or the majority, with so many mistakes. No claim can exceed 4(N + 1), the most that all sum to."""
    head_start = (3 * guard.span - 2) * math.log2(4 * (guard.claims.shape[-1] + 1))
    return np.asarray((mistakes + head_start) / _GROWTH + guard.skipped - mistakes)
