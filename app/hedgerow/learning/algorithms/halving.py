"""Halving: the experts that have not yet erred vote, and each mistake of theirs drops half their weight.

It is at its best when one expert is perfect. Otherwise it forgets everything each time the last one errs.
"""

import numpy as np

from hedgerow.learning.jit import Array, Indexes, inline
from hedgerow.learning.majority import elect
from hedgerow.learning.numerics import awake, fill, normalise
from hedgerow.learning.rule import Algorithm, Row, State

RESTARTED = 0
STANDING = 0
"""An expert's weight over its prior, which is 0 once it is dropped."""


@inline
def weigh(state: State, row: Row) -> None:
    votes, equal = row.predictions[0], row.work[0]
    for i in range(len(votes)):
        row.weights[i] = state.prior[i] * state.cells[STANDING, i] * awake(votes[i])
    fill(equal, 1.0)
    normalise(row.weights, equal, votes)


@inline
def act(state: State, row: Row) -> None:
    elect(row, row.weights, row.work[0], 1.0)


@inline
def update(state: State, row: Row) -> None:
    """Survivors take over the share of those dropped, and sleepers do not put off a restart. Otherwise an
    expert could win by sleeping."""
    standing, votes = state.cells[STANDING], row.predictions[0]
    before = after = everyone = 0.0
    for i in range(len(standing)):
        weight = state.prior[i] * standing[i]
        everyone += weight
        before += weight if awake(votes[i]) else 0.0
        after += weight if row.losses[i] == 0 else 0.0
    state.shared[RESTARTED] = after == 0 and (before > 0 or everyone == 0)
    if state.shared[RESTARTED]:
        fill(standing, 1.0)
        return
    for i in range(len(standing)):
        if awake(votes[i]):
            standing[i] = standing[i] * (before / after) if row.losses[i] == 0 and after > 0 else 0.0


def admit(state: State, newcomers: Indexes) -> None:
    state.cells[STANDING, newcomers] = np.average(state.cells[STANDING], weights=state.prior)


def bound(state: State, mistakes: Array) -> Array:
    halvings = np.log2(float(state.prior.sum()) / state.prior)
    whole = np.floor(halvings + 1e-9)
    # A spell that ends in a restart may be outlasted by the expert with the least prior, whoever is best.
    return np.where(mistakes == 0, halvings, mistakes * (float(whole.max()) + 1) + whole)


ALGORITHM = Algorithm(
    name="halving",
    tasks=("vote",),
    summary="Wrong experts are dropped. When none would be left, all come back.",
    source="Barzdin and Freivalds 1972; Littlestone 1988",
    weigh=weigh,
    act=act,
    update=update,
    shared=1,
    cells=(1.0,),
    admit=admit,
    notices=("restarted",),
    guarantee="mistakes ≤ log₂N with a perfect expert, and ≤ m(⌊log₂N⌋ + 1) + ⌊log₂N⌋ otherwise",
    bound=bound,
)
