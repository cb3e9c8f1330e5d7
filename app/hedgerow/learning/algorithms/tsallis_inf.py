"""Tsallis-INF: weight = 4 / (η(x − R))², with x such that the weights sum to 1 and η = 2/√t."""

import math

from hedgerow.learning.algorithms.exp3 import REGRET, update
from hedgerow.learning.jit import inline
from hedgerow.learning.numerics import awake, largest, normalise
from hedgerow.learning.rule import Algorithm, Row, State


@inline
def weigh(state: State, row: Row) -> None:
    regrets, presence = state.cells[REGRET], row.predictions[0]
    reach = math.sqrt(state.settled + 1)
    top, lift = largest(regrets, presence), reach
    for _ in range(100):
        total = slope = 0.0
        for i in range(len(regrets)):
            root = reach / (lift + (top - regrets[i])) if awake(presence[i]) else 0.0
            row.weights[i] = root**2
            total += root**2
            slope += 2 * root**3 / reach
        if total - 1 < 1e-12:
            break
        lift += (total - 1) / slope
    normalise(row.weights, state.prior, presence)


ALGORITHM = Algorithm(
    name="tsallis_inf",
    tasks=("bandit",),
    summary="Does well on steady and on adversarial losses alike, without being told which it faces.",
    source="Zimmert and Seldin 2021",
    weigh=weigh,
    update=update,
    linearised=True,
)
