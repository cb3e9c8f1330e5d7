"""Halving: only the experts that have not yet erred may vote.

Each mistake of the learner's drops at least half of their weight. When none would be left, all come back. It is at its
best when one expert is perfect. Otherwise it forgets everything each time the last one errs.

J. Barzdin and R. Freivalds, 1972. N. Littlestone, "Learning quickly when irrelevant attributes abound", Machine
Learning 2, 1988.

>>> from hedgerow import Learner
>>> learner = Learner("vote", ["ann", "bob", "cy"], algorithm="halving")
>>> learner.settle(learner.open({"ann": 1, "bob": 0, "cy": 0}).id, 0).weights
{'ann': 0.0, 'bob': 0.5, 'cy': 0.5}
"""

import numpy as np

from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import EXPERTS, Array, Fields, array, number
from hedgerow.learning.hedging import elect
from hedgerow.learning.numerics import awake, fill, normalise
from hedgerow.learning.rule import Algorithm, Row, Rule


class State(Fields):
    standing: Array = array(EXPERTS, start=1.0)
    """Each expert's weight over its prior, which is 0 once it is dropped."""
    restarted: float = number()


@inline
def weigh(rule: Rule[State], row: Row) -> None:
    votes, equal = row.predictions[0], row.work[0]
    for i in range(len(votes)):
        row.weights[i] = rule.prior[i] * rule.state.standing[i] * awake(votes[i])
    fill(equal, 1.0)
    normalise(row.weights, equal, votes)


@inline
def act(rule: Rule[State], row: Row) -> None:
    elect(row, row.weights, row.work[0], 1.0)


@inline
def update(rule: Rule[State], row: Row) -> None:
    """Survivors take over the share of those dropped, and sleepers do not put off a restart. Otherwise an
    expert could win by sleeping."""
    standing, votes = rule.state.standing, row.predictions[0]
    before = after = everyone = 0.0
    for i in range(len(standing)):
        weight = rule.prior[i] * standing[i]
        everyone += weight
        before += weight if awake(votes[i]) else 0.0
        after += weight if row.losses[i] == 0 else 0.0
    rule.state.restarted = after == 0 and (before > 0 or everyone == 0)
    if rule.state.restarted:
        fill(standing, 1.0)
        return
    for i in range(len(standing)):
        if awake(votes[i]):
            standing[i] = standing[i] * (before / after) if row.losses[i] == 0 and after > 0 else 0.0


def change_experts(rule: Rule[State], old_prior: Array) -> None:
    standing, known = rule.state.standing, len(old_prior)
    standing[known:] = np.average(standing[:known], weights=old_prior)


def bound(rule: Rule[State], mistakes: Array) -> Array:
    halvings = np.log2(float(rule.prior.sum()) / rule.prior)
    whole = np.floor(halvings + 1e-9)
    # A spell that ends in a restart may be outlasted by the expert with the least prior, whoever is best.
    return np.where(mistakes == 0, halvings, mistakes * float(whole.max()) + whole)


ALGORITHM = Algorithm(
    name="halving",
    tasks=("vote",),
    summary="Wrong experts are dropped. When none would be left, all come back.",
    source="Barzdin and Freivalds 1972; Littlestone 1988",
    state=State,
    weigh=weigh,
    act=act,
    update=update,
    change_experts=change_experts,
    notices=("restarted",),
    guarantee="mistakes ≤ log₂N with a perfect expert, and ≤ m(⌊log₂N⌋ + 1) + ⌊log₂N⌋ otherwise",
    bound=bound,
    bounds_sleepers=False,
)
