"""The aggregating algorithm, for probabilities.

An expert's weight is ∝ prior·exp(−its total loss). The action loses no more than the weighted experts' mix loss,
whatever happens, so the regret never exceeds ln N. It ends up with the best expert, and not with the best mix.

V. Vovk, "Aggregating strategies", COLT 1990. V. Vovk and F. Zhdanov, "Prediction with expert advice for the Brier
game", JMLR 10, 2009.

Under the log loss it is Bayes' rule:

>>> from hedgerow import Learner
>>> learner = Learner("probability", ["ann", "bob"], algorithm="aggregating", loss="log")
>>> settled = learner.settle(learner.open({"ann": 0.9, "bob": 0.3}).id, 1)
>>> round(settled.weights["ann"], 6)
0.75
"""

import math

from hedgerow.learning import hedging
from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import Array
from hedgerow.learning.hedging import Hedge
from hedgerow.learning.losses import LOSSES, code_of
from hedgerow.learning.numerics import (
    FLOOR,
    LN2,
    awake,
    exp2,
    fill,
)
from hedgerow.learning.rule import Algorithm, Row, Rule

_LOG = code_of(LOSSES["log"])


@inline
def weigh(rule: Rule[Hedge], row: Row) -> None:
    hedging.weigh(rule, row, 1.0)


@inline
def act(rule: Rule[Hedge], row: Row) -> None:
    chances, norms, is_log = row.predictions, row.work[0], row.settings.loss == _LOG
    fill(norms, 1.0)
    for label in range(len(chances)):
        for i in range(len(norms)):
            norms[i] += chances[label, i] ** 2
    for label in range(len(chances)):
        # The weighted mean of exp(−loss), were this label to happen.
        total = 0.0
        for i in range(len(norms)):
            chance = chances[label, i]
            merit = max(chance, FLOOR) if is_log else exp2((2 * chance - norms[i]) / LN2)
            total += row.weights[i] * merit if awake(chance) else 0.0
        row.action[label] = min(total, 1.0) if is_log else math.log(total) / 2
    if not is_log:
        _project(row.action)


@inline
def _project(values: Array) -> None:
    """Onto the simplex, which is the substitution function of the Brier game."""
    shift = -math.inf
    for _ in range(len(values)):
        total, count = 0.0, 0
        for label in range(len(values)):
            total += values[label] if values[label] > shift else 0.0
            count += values[label] > shift
        previous, shift = shift, (total - 1) / count
        if shift == previous:
            break
    for label in range(len(values)):
        values[label] = min(max(values[label] - shift, 0.0), 1.0)


@inline
def update(rule: Rule[Hedge], row: Row) -> None:
    hedging.charge(rule, row, 1.0, 1.0, 0.0, 1.0)


def change_experts(rule: Rule[Hedge], old_prior: Array) -> None:
    hedging.change_experts(rule, old_prior, lambda _: 1.0, at_mean=True)


def bound(rule: Rule[Hedge], losses: Array) -> Array:
    return hedging.mix_regret(rule, 1.0)


ALGORITHM = Algorithm(
    name="aggregating",
    tasks=("probability",),
    summary="Vovk's aggregating algorithm, whose regret is a constant.",
    source="Vovk 1990; Vovk and Zhdanov 2009",
    state=Hedge,
    weigh=weigh,
    act=act,
    update=update,
    change_experts=change_experts,
    guarantee="loss ≤ m + ln N, for the Brier and the log loss",
    bound=bound,
    needs_convex=False,
)
