"""Tsallis-INF: weight = 1 / (x + 1/√prior − 2R/√t)², with x such that the weights sum to 1.

R is the learner's estimated regret to an expert, from the task's reduced-variance estimates. The paper's rate for those
is η = 4/√t, and its weights have η/2 where this has 2/√t. Weights fall off as a power, not exponentially, so a beaten
expert is still tried now and then. It seeks the best expert overall, and is slow to follow a lead that changes hands.

J. Zimmert and Y. Seldin, "Tsallis-INF: an optimal algorithm for stochastic and adversarial bandits", JMLR 22, 2021.

>>> from hedgerow import Learner
>>> learner = Learner("bandit", ["a", "b"], algorithm="tsallis_inf")
>>> opened = learner.open()
>>> opened.probability, learner.settle(opened.id, loss=1).weights[opened.action] < 0.5
(0.5, True)
"""

import math

from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import EXPERTS, Array, Fields, array, number
from hedgerow.learning.numerics import awake, largest, normalise
from hedgerow.learning.rule import Algorithm, Row, Rule


class State(Fields):
    regrets: Array = array(EXPERTS)
    rounds: float = number()


@inline
def weigh(rule: Rule[State], row: Row) -> None:
    scores, presence = row.work[0], row.predictions[0]
    rate, everyone = 2 / math.sqrt(rule.state.rounds + 1), 0.0
    for i in range(len(scores)):
        everyone += rule.prior[i]
    for i in range(len(scores)):
        scores[i] = rate * rule.state.regrets[i] - math.sqrt(everyone / rule.prior[i])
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
    normalise(row.weights, rule.prior, presence)


@inline
def update(rule: Rule[State], row: Row) -> None:
    regrets = rule.state.regrets
    for i in range(len(regrets)):
        regrets[i] += row.regrets[i] / (row.settings.high - row.settings.low)
    rule.state.rounds += 1


ALGORITHM = Algorithm(
    name="tsallis_inf",
    tasks=("bandit",),
    summary="Does well on steady and on adversarial losses alike, without being told which it faces.",
    source="Zimmert and Seldin 2021",
    state=State,
    weigh=weigh,
    update=update,
    linearised=True,
    reweighs=False,
)
