"""The default for probabilities: `auto`, with a log-linear pool that takes over from its mix once that has paid.

A mix can never be surer than its surest expert, nor doubt them all. Adding log-probabilities can do both. The pool is a
logistic regression on three sums: the log of the mix, the experts' mean log, and their logs under a weight each.
Those weights are learned from what the others leave unexplained, so experts who are alike share one.

It comes before `auto`'s safeguard, whose bound holds for any proposal. `docs/reference/votes.md` has the figures.

>>> from hedgerow import Learner
>>> learner = Learner("probability", ["sure", "surer"])
>>> for outcome in [1, 1, 1, 0] * 25:
...     _ = learner.settle(learner.open({"sure": 0.98, "surer": 0.99}).id, outcome)
>>> 0.7 < learner.predict({"sure": 0.98, "surer": 0.99}).action < 0.85
True
"""

import math
from dataclasses import replace
from typing import Any

from hedgerow.learning import logistic
from hedgerow.learning.algorithms import auto
from hedgerow.learning.algorithms.auto import safeguard
from hedgerow.learning.algorithms.auto.scoring import OWN
from hedgerow.learning.compiled import exact, inline
from hedgerow.learning.fields import EXPERTS, WIDTH, Array, Fields, array, number, part
from hedgerow.learning.numerics import awake, fill, mean, mix
from hedgerow.learning.rule import Row, Rule

_FEATURES = 3
_MIX, _MEAN_LOG, _WEIGHTED_LOGS = range(_FEATURES)
_FIRST_SLOPES, _FIRST_VARIANCES = (0.5, 0.5, 0.5), (0.1, 0.1, 0.1)
_FIRST_SHARE = 0.01
_WEIGHT_VARIANCE = 0.05
_LEAST = 1e-4
"""It is added to each probability, so that one expert's 0 cannot veto a label."""


class Pool(Fields):
    share: float = number(_FIRST_SHARE)
    """The belief that the pool is better than the mix. It has a say once that is over a half."""
    slopes: Array = array(_FEATURES)
    covariance: Array = array(_FEATURES, _FEATURES)
    weights: Array = array(EXPERTS)
    variances: Array = array(EXPERTS, start=_WEIGHT_VARIANCE)


class Work(Fields):
    logs: Array = array(WIDTH, EXPERTS)
    features: Array = array(_FEATURES, WIDTH)
    chances: Array = array(WIDTH)
    newton: Array = array(2, _FEATURES)
    gradients: Array = array(EXPERTS)
    curvatures: Array = array(EXPERTS)


class State(auto.State):
    pool: Pool = part(Pool)


class Scratch(auto.Scratch):
    pool: Work = part(Work)


@inline
def weigh(rule: Rule[Any], row: Row) -> None:
    auto.propose(rule, row)
    pool, work, proposal = rule.state.pool, rule.scratch.pool, rule.memo.proposals[OWN]
    if pool.share > 0.5 and rule.params.offset:
        _forecast(pool, work, row.predictions, proposal)
        for label in range(len(proposal)):
            proposal[label] += (2 * pool.share - 1) * (work.chances[label] - proposal[label])
    safeguard.weigh(rule, row)


@exact
def _forecast(pool: Pool, work: Work, predictions: Array, mixed: Array) -> None:
    for label in range(len(mixed)):
        logs = work.logs[label]
        for i in range(len(logs)):
            logs[i] = math.log(predictions[label, i] + _LEAST)
        work.features[_MIX, label] = math.log(mixed[label] + _LEAST)
        work.features[_MEAN_LOG, label] = mean(logs)
        work.features[_WEIGHTED_LOGS, label] = mix(pool.weights, logs)
    logistic.predict(_FIRST_SLOPES, pool.slopes, work.features, work.chances)


@inline
def update(rule: Rule[Any], row: Row) -> None:
    if rule.params.offset:
        _learn(rule.state.pool, rule.scratch.pool, row.predictions, rule.memo.blend.action, int(row.outcome[0]))
    auto.update(rule, row)


@exact
def _learn(pool: Pool, work: Work, predictions: Array, mixed: Array, outcome: int) -> None:
    _forecast(pool, work, predictions, mixed)
    own = logistic.credence(pool.share, work.chances[outcome])
    share = own / (own + logistic.credence(1 - pool.share, mixed[outcome]))
    pool.share = share + logistic.RETURNING * (_FIRST_SHARE - share)
    logistic.newton_step(
        _FIRST_VARIANCES, pool.slopes, pool.covariance, work.features, work.chances, outcome, work.newton
    )
    _learn_weights(pool, work, outcome)


@exact
def _learn_weights(pool: Pool, work: Work, outcome: int) -> None:
    """A Kalman step on the log loss, with one variance an expert. The experts of a row share the step among them."""
    chances, logs, doubt = work.chances, work.logs, 1.0
    for label in range(len(chances)):
        chances[label] = work.features[_MEAN_LOG, label] + work.features[_WEIGHTED_LOGS, label]
    logistic.to_probabilities(chances)
    fill(work.gradients, 0.0)
    fill(work.curvatures, 0.0)
    for i in range(len(pool.weights)):
        if awake(logs[0, i]):
            expected = mix(chances, logs[:, i])
            work.gradients[i] = logs[outcome, i] - expected
            for label in range(len(chances)):
                weight = logistic.softened(chances[label], label == outcome)
                work.curvatures[i] += weight * (logs[label, i] - expected) ** 2
            doubt += pool.variances[i] * work.curvatures[i]
    for i in range(len(pool.weights)):
        step = pool.variances[i] / doubt
        pool.weights[i] += step * work.gradients[i]
        narrowed = pool.variances[i] * (1 - step * work.curvatures[i] / 2)
        pool.variances[i] = narrowed + logistic.RETURNING * (_WEIGHT_VARIANCE - narrowed)


ALGORITHM = replace(
    auto.ALGORITHM,
    tasks=("probability",),
    summary="Weighs the experts by their losses, and sharpens or tempers their probabilities where that has paid.",
    state=State,
    scratch=Scratch,
    weigh=weigh,
    update=update,
)
