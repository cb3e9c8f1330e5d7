"""Turns the kinds of evidence into probabilities, by three logistic regressions that are averaged by their records.

One regression has all the evidence. The others have only the majority and only the leader: where one of those is all
there is to know, they are spared the noise of learning the rest.
"""

from hedgerow.learning import logistic
from hedgerow.learning.algorithms.auto_vote.evidence import KINDS, Evidence
from hedgerow.learning.compiled import exact
from hedgerow.learning.fields import LABELS, Array, Fields, array, number, part
from hedgerow.learning.numerics import fill

MODELS = 3
# A row for each regression, with the kinds in order: majority, leader, confusions, logit and frequency.
_FIRST_SLOPES = (0.3, 0.0, 0.4, 0.4, 0.5), (1.5, 0.0, 0.0, 0.0, 0.0), (0.0, 1.5, 0.0, 0.0, 0.0)
_FIRST_VARIANCES = (0.1, 0.5, 0.1, 0.1, 0.1), (1.0, 0.0, 0.0, 0.0, 0.0), (0.0, 1.0, 0.0, 0.0, 0.0)
_FIRST_SHARES = 0.6, 0.2, 0.2


class Model(Fields):
    """Each number is kept as its change since the start."""

    share: float = number()
    slopes: Array = array(KINDS)
    covariance: Array = array(KINDS, KINDS)


class Pool(Fields):
    models: Model = part(Model, MODELS)


class Work(Fields):
    chances: Array = array(MODELS, LABELS)
    """Each regression's probabilities."""
    newton: Array = array(2, KINDS)


@exact
def slope(pool: Pool, kind: int) -> float:
    """What one unit of this kind of evidence adds to a label's log-odds, on average over the regressions."""
    total = 0.0
    for m in range(MODELS):
        total += (_FIRST_SHARES[m] + pool.models[m].share) * (_FIRST_SLOPES[m][kind] + pool.models[m].slopes[kind])
    return total


@exact
def forecast(pool: Pool, evidence: Evidence, work: Work, probabilities: Array) -> None:
    fill(probabilities, 0.0)
    for m in range(MODELS):
        model, chances = pool.models[m], work.chances[m]
        logistic.predict(_FIRST_SLOPES[m], model.slopes, evidence.by_label, chances)
        for label in range(len(chances)):
            probabilities[label] += (_FIRST_SHARES[m] + model.share) * chances[label]


@exact
def learn(pool: Pool, evidence: Evidence, work: Work, outcome: int) -> None:
    """It follows `forecast`."""
    total = 0.0
    for m in range(MODELS):
        total += logistic.credence(_FIRST_SHARES[m] + pool.models[m].share, work.chances[m, outcome])
    for m in range(MODELS):
        model, chances = pool.models[m], work.chances[m]
        share = logistic.credence(_FIRST_SHARES[m] + model.share, chances[outcome]) / total
        model.share = (1 - logistic.RETURNING) * (share - _FIRST_SHARES[m])
        logistic.newton_step(
            _FIRST_VARIANCES[m], model.slopes, model.covariance, evidence.by_label, chances, outcome, work.newton
        )
