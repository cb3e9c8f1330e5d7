"""Exp3: exponential weights on importance-weighted losses.

The drawn expert's loss is estimated as its loss over the probability of its draw, and the others' as 0. The rate is
`eta`, or else √(ln N / (Nt)) in round t. It is safe against any losses, but keeps exploring at that pace even when one
expert is plainly the best.

P. Auer, N. Cesa-Bianchi, Y. Freund and R. Schapire, "The nonstochastic multiarmed bandit problem", 2002, learn from
gains and add even exploration. This form, for losses and with none added, is that of S. Bubeck and N. Cesa-Bianchi,
"Regret analysis of stochastic and nonstochastic multi-armed bandit problems", 2012. Its rate and its bound on the
pseudo-regret are their Theorem 3.1, which has an even prior, no delay and no sleepers.

A loss of 1, drawn with probability ½, is estimated as 2:

>>> from hedgerow import Learner
>>> learner = Learner("bandit", ["a", "b"], algorithm="exp3", params={"eta": math.log(2)})
>>> opened = learner.open()
>>> round(learner.settle(opened.id, loss=1).weights[opened.action], 6)
0.2
"""

import math

from pydantic import Field

from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import EXPERTS, Array, Fields, array, number
from hedgerow.learning.hedging import log_experts
from hedgerow.learning.numerics import awake, softmax
from hedgerow.learning.rule import Algorithm, Params, Row, Rule
from hedgerow.learning.tasks.bandit import scaled_loss


class Parameters(Params):
    eta: float | None = Field(None, gt=0, le=1e6, description="The rate, for losses scaled to [0, 1].")


class State(Fields):
    regrets: Array = array(EXPERTS)
    rounds: float = number()


@inline
def weigh(rule: Rule[State], row: Row) -> None:
    tuned = math.sqrt(log_experts(rule.prior) / (len(rule.prior) * (rule.state.rounds + 1)))
    rate = rule.params.eta if rule.params.eta > 0 else tuned
    softmax(row.weights, rule.prior, rule.state.regrets, rate, row.predictions[0])


@inline
def update(rule: Rule[State], row: Row) -> None:
    regrets, chosen, loss = rule.state.regrets, int(row.action[0]), scaled_loss(row)
    # Crediting all who were awake with the learner's loss keeps a sleeper from gaining by its sleep.
    for i in range(len(regrets)):
        regrets[i] += loss if awake(row.predictions[0, i]) else 0.0
    regrets[chosen] -= loss / row.weights[chosen]
    rule.state.rounds += 1


ALGORITHM = Algorithm(
    name="exp3",
    tasks=("bandit",),
    summary="Exponential weights on importance-weighted losses: the textbook bandit rule.",
    source="Auer, Cesa-Bianchi, Freund and Schapire 2002, as in Bubeck and Cesa-Bianchi 2012",
    params=Parameters,
    state=State,
    weigh=weigh,
    update=update,
    reweighs=False,
    guarantee="with no eta, delay or sleepers, regret to each expert ≤ 2√(TN ln N), on average over the draws",
)
