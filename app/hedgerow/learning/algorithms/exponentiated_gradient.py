"""Exponentiated gradient, for portfolios.

Each share is multiplied by exp(η·the asset's price relative / the portfolio's). At the usual η it moves slowly, trades
little, and stays close to even rebalancing.

D. Helmbold, R. Schapire, Y. Singer and M. Warmuth, "On-line portfolio selection using multiplicative updates",
Mathematical Finance 8, 1998.

Relatives of 1.5 and 0.5 leave an even portfolio at 1, so the odds become exp(η):

>>> from hedgerow import Learner
>>> learner = Learner("portfolio", ["up", "down"], algorithm="exponentiated_gradient", params={"eta": 1})
>>> settled = learner.settle(learner.open().id, {"up": 1.5, "down": 0.5})
>>> round(settled.weights["up"] / settled.weights["down"], 3)
2.718
"""

from pydantic import Field

from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import EXPERTS, Array, Fields, array
from hedgerow.learning.numerics import copy, softmax
from hedgerow.learning.rule import Algorithm, Params, Row, Rule
from hedgerow.learning.tasks.ledger import is_delisted
from hedgerow.learning.tasks.portfolio import growth_regrets


class Parameters(Params):
    eta: float = Field(0.05, gt=0, le=1e6, description="The rate.")


class State(Fields):
    regrets: Array = array(EXPERTS)


class Memo(Fields):
    weights: Array = array(EXPERTS)


@inline
def weigh(rule: Rule[State], row: Row) -> None:
    softmax(row.weights, rule.prior, rule.state.regrets, rule.params.eta, row.predictions[0])
    copy(row.weights, rule.memo.weights)


@inline
def update(rule: Rule[State], row: Row) -> None:
    growth_regrets(row, rule.memo.weights)
    regrets = rule.state.regrets
    for i in range(len(regrets)):
        regrets[i] = 0.0 if is_delisted(row, i) else regrets[i] + row.regrets[i]


ALGORITHM = Algorithm(
    name="exponentiated_gradient",
    tasks=("portfolio", "positions"),
    summary="Moves wealth slowly toward the assets that outgrow the portfolio.",
    source="Helmbold, Schapire, Singer and Warmuth 1998",
    params=Parameters,
    state=State,
    memo=Memo,
    weigh=weigh,
    update=update,
    reweighs=False,
)
