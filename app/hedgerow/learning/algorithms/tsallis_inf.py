"""Tsallis-INF: weight = 1 / (x + 1/√prior − 2R/√t)², with x such that the weights sum to 1.

R is the learner's estimated regret to an expert, from the task's reduced-variance estimates, and 2/√t is the
paper's rate for those. Weights fall off as a power, not exponentially, so a beaten expert is still tried now
and then. It seeks the best expert overall, and is slow to follow a lead that changes hands.
"""

import math

from hedgerow.learning.jit import inline
from hedgerow.learning.numerics import awake, largest, normalise
from hedgerow.learning.rule import Algorithm, Row, State

REGRET = 0


@inline
def weigh(state: State, row: Row) -> None:
    scores, presence = row.work[0], row.predictions[0]
    rate, everyone = 2 / math.sqrt(state.settled + 1), 0.0
    for i in range(len(scores)):
        everyone += state.prior[i]
    for i in range(len(scores)):
        scores[i] = rate * state.cells[REGRET, i] - math.sqrt(everyone / state.prior[i])
    top = largest(scores, presence)
    for i in range(len(scores)):
        scores[i] = top - scores[i] if awake(presence[i]) else math.inf
    # Newton's method on 1/√total, which is concave and nearly linear in x, so it never overshoots.
    lift = 1.0
    for _ in range(50):
        total = cubes = 0.0
        for i in range(len(scores)):
            root = 1 / (lift + scores[i])
            row.weights[i] = root**2
            total += root**2
            cubes += root**3
        if total - 1 < 1e-12:
            break
        lift += (math.sqrt(total) - 1) * total / cubes
    normalise(row.weights, state.prior, presence)


@inline
def update(state: State, row: Row) -> None:
    regrets = state.cells[REGRET]
    for i in range(len(regrets)):
        regrets[i] += row.regrets[i] / (row.high - row.low)


ALGORITHM = Algorithm(
    name="tsallis_inf",
    tasks=("bandit",),
    summary="Does well on steady and on adversarial losses alike, without being told which it faces.",
    source="Zimmert and Seldin 2021",
    weigh=weigh,
    update=update,
    linearised=True,
)
