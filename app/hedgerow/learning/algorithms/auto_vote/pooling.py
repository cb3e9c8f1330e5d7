"""Turns the kinds of evidence into probabilities, by three logistic regressions that are averaged by their records.

One regression has all the evidence. The others have only the majority and only the leader: where one of those is all
there is to know, they are spared the noise of learning the rest.
"""

from hedgerow.learning import logistic
from hedgerow.learning.algorithms.auto_vote.evidence import KINDS, LEADER, MAJORITY
from hedgerow.learning.compiled import exact
from hedgerow.learning.fields import LABELS, Array, Fields, array
from hedgerow.learning.numerics import fill

MODELS = 3
_WHOLE = 2
"""The place of the regression on all the evidence. Each of the others has that of its one kind."""
# The kinds in order are majority, leader, confusions, logit and frequency.
_FIRST_SLOPES, _FIRST_VARIANCES = (0.3, 0.0, 0.4, 0.4, 0.5), (0.1, 0.5, 0.1, 0.1, 0.1)
_FIRST_LONE_SLOPE, _FIRST_LONE_VARIANCE = (1.5,), (1.0,)
_FIRST_SHARES = 0.2, 0.2, 0.6


class Pool(Fields):
    """Each number is kept as its change since the start."""

    shares: Array = array(MODELS)
    slopes: Array = array(KINDS)
    covariance: Array = array(KINDS, KINDS)
    lone_slopes: Array = array(2, 1)
    lone_variances: Array = array(2, 1, 1)


class Work(Fields):
    chances: Array = array(MODELS, LABELS)
    """Each regression's probabilities."""
    newton: Array = array(2, KINDS)


@exact
def _share(pool: Pool, model: int) -> float:
    return float(_FIRST_SHARES[model] + pool.shares[model])


@exact
def slope(pool: Pool, kind: int) -> float:
    """What one unit of this kind of evidence adds to a label's log-odds, on average over the regressions."""
    total: float = _share(pool, _WHOLE) * (_FIRST_SLOPES[kind] + pool.slopes[kind])
    if kind in (MAJORITY, LEADER):
        total += _share(pool, kind) * (_FIRST_LONE_SLOPE[0] + pool.lone_slopes[kind, 0])
    return total


@exact
def forecast(pool: Pool, evidence: Array, work: Work, probabilities: Array) -> None:
    """`evidence` is `[kind, label]`."""
    chances = work.chances
    logistic.predict(_FIRST_SLOPES, pool.slopes, evidence, chances[_WHOLE])
    for kind in (MAJORITY, LEADER):
        logistic.predict(_FIRST_LONE_SLOPE, pool.lone_slopes[kind], evidence[kind : kind + 1], chances[kind])
    fill(probabilities, 0.0)
    for model in range(MODELS):
        for label in range(len(probabilities)):
            probabilities[label] += _share(pool, model) * chances[model, label]


@exact
def learn(pool: Pool, evidence: Array, work: Work, outcome: int) -> None:
    """It follows `forecast`."""
    chances, total = work.chances, 0.0
    for model in range(MODELS):
        total += logistic.credence(_share(pool, model), chances[model, outcome])
    for model in range(MODELS):
        share = logistic.credence(_share(pool, model), chances[model, outcome]) / total
        pool.shares[model] = (1 - logistic.RETURNING) * (share - _FIRST_SHARES[model])
    logistic.newton_step(
        _FIRST_VARIANCES, pool.slopes, pool.covariance, evidence, chances[_WHOLE], outcome, work.newton
    )
    for kind in (MAJORITY, LEADER):
        slopes, variance, alone = pool.lone_slopes[kind], pool.lone_variances[kind], evidence[kind : kind + 1]
        logistic.newton_step(_FIRST_LONE_VARIANCE, slopes, variance, alone, chances[kind], outcome, work.newton)
