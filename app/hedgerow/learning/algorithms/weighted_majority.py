"""Weighted majority: play the label with the most weight, then multiply each wrong expert's weight by β.

A tie goes to the earliest label. Like every deterministic rule, it can be forced to make twice the best expert's
mistakes.

N. Littlestone and M. Warmuth, "The weighted majority algorithm", Information and Computation 108, 1994.

>>> from hedgerow import Learner
>>> learner = Learner("vote", ["ann", "bob", "cy"], algorithm="weighted_majority")
>>> opened = learner.open({"ann": 1, "bob": 1, "cy": 0})
>>> opened.action, learner.settle(opened.id, 0).weights
(1, {'ann': 0.25, 'bob': 0.25, 'cy': 0.5})
"""

import math

from pydantic import Field

from hedgerow.learning import hedging
from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import Array
from hedgerow.learning.hedging import Hedge, elect
from hedgerow.learning.rule import Algorithm, Params, Row, Rule


class Parameters(Params):
    beta: float = Field(0.5, gt=0, lt=1, description="What a wrong expert's weight is multiplied by.")


@inline
def rate(rule: Rule[Hedge]) -> float:
    return -math.log(rule.params.beta)


@inline
def weigh(rule: Rule[Hedge], row: Row) -> None:
    hedging.weigh(rule, row, rate(rule))


@inline
def act(rule: Rule[Hedge], row: Row) -> None:
    elect(row, rule.prior, rule.state.scores, rule.params.beta)


@inline
def update(rule: Rule[Hedge], row: Row) -> None:
    hedging.charge(rule, row, rate(rule), rate(rule), 0.0, 1.0)


def change_experts(rule: Rule[Hedge], old_prior: Array) -> None:
    hedging.change_experts(rule, old_prior, rate, at_mean=True)


def bound(rule: Rule[Hedge], mistakes: Array) -> Array:
    """Each mistake costs those awake at least a share (1 − β)/2 of their weight."""
    mix_loss = mistakes + hedging.mix_regret(rule, rate(rule))
    return mix_loss * rate(rule) / -math.log1p((rule.params.beta - 1) / 2) - mistakes


ALGORITHM = Algorithm(
    name="weighted_majority",
    tasks=("vote",),
    summary="Plays the label with the most weight. Each wrong expert's weight is multiplied by beta.",
    source="Littlestone and Warmuth 1994",
    params=Parameters,
    state=Hedge,
    weigh=weigh,
    act=act,
    update=update,
    change_experts=change_experts,
    guarantee="mistakes ≤ (m·ln(1/β) + ln N) / ln(2/(1 + β))",
    bound=bound,
)
