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
"""1 for an expert that is in, 0 for one that is dropped, and the mean of these for a newcomer."""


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
    standing, left = state.cells[STANDING], 0.0
    for i in range(len(standing)):
        if row.losses[i] > 0:
            standing[i] = 0
        left += state.prior[i] * standing[i]
    state.shared[RESTARTED] = left == 0
    if left == 0:
        fill(standing, 1.0)


def admit(state: State, newcomers: Indexes) -> None:
    state.cells[STANDING, newcomers] = np.average(state.cells[STANDING], weights=state.prior)


def bound(state: State, mistakes: Array) -> Array:
    halvings = np.log2(state.prior.sum() / state.prior)
    whole = np.floor(halvings + 1e-9)
    # A spell that ends in a restart may be outlasted by the expert with the least prior, whoever is best.
    return np.where(mistakes == 0, halvings, mistakes * (whole.max() + 1) + whole)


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
