"""Turns the kinds of evidence into probabilities, by three logistic regressions that are averaged by their records.

One regression has all the evidence. The others have only the majority and only the leader: where one of those is all
there is to know, they are spared the noise of learning the rest.
"""

import math

from hedgerow.learning.algorithms.auto_vote.evidence import KINDS, Evidence, softened, to_probabilities
from hedgerow.learning.compiled import exact
from hedgerow.learning.fields import LABELS, Array, Fields, array, number, part
from hedgerow.learning.numerics import TINY, fill

MODELS = 3
# A row for each regression, with the kinds in order: majority, leader, confusions, logit and frequency.
_FIRST_SLOPES = (0.3, 0.0, 0.4, 0.4, 0.5), (1.5, 0.0, 0.0, 0.0, 0.0), (0.0, 1.5, 0.0, 0.0, 0.0)
_FIRST_VARIANCES = (0.1, 0.5, 0.1, 0.1, 0.1), (1.0, 0.0, 0.0, 0.0, 0.0), (0.0, 1.0, 0.0, 0.0, 0.0)
_FIRST_SHARES = 0.6, 0.2, 0.2
_RETURNING = 1e-4
"""How far the shares and the covariances go back toward the first ones in each round, so that learning never ends."""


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
    centre: Array = array(KINDS)
    gain: Array = array(KINDS)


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
        fill(chances, 0.0)
        for kind in range(KINDS):
            steepness, values = _FIRST_SLOPES[m][kind] + model.slopes[kind], evidence.by_label[kind]
            for label in range(len(chances)):
                chances[label] += steepness * values[label]
        to_probabilities(chances)
        for label in range(len(chances)):
            probabilities[label] += (_FIRST_SHARES[m] + model.share) * chances[label]


@exact
def learn(pool: Pool, evidence: Evidence, work: Work, outcome: int) -> None:
    """Follows `forecast`. The shares move by Bayes' rule at half its pace, since no regression is the truth."""
    total = 0.0
    for m in range(MODELS):
        total += (_FIRST_SHARES[m] + pool.models[m].share) * math.sqrt(work.chances[m, outcome] + TINY)
    for m in range(MODELS):
        model = pool.models[m]
        share = (_FIRST_SHARES[m] + model.share) * math.sqrt(work.chances[m, outcome] + TINY) / total
        model.share = (1 - _RETURNING) * (share - _FIRST_SHARES[m])
        _newton_step(model, m, evidence.by_label, work, outcome)


@exact
def _newton_step(model: Model, m: int, by_label: Array, work: Work, outcome: int) -> None:
    """The covariance is the inverse of the curvature so far, which gains one term a label (Sherman and Morrison)."""
    chances, centre, gain, covariance = work.chances[m], work.centre, work.gain, model.covariance
    fill(centre, 0.0)
    for kind in range(KINDS):
        for label in range(len(chances)):
            centre[kind] += chances[label] * by_label[kind, label]
    for label in range(len(chances)):
        weight, spread = softened(chances[label], label == outcome), 0.0
        _times_covariance(model, m, by_label, label, work)
        for kind in range(KINDS):
            spread += gain[kind] * (by_label[kind, label] - centre[kind])
        shrinkage = weight / (1 + weight * spread)
        for kind in range(KINDS):
            for other in range(KINDS):
                covariance[kind, other] -= gain[kind] * gain[other] * shrinkage
    _times_covariance(model, m, by_label, outcome, work)
    for kind in range(KINDS):
        model.slopes[kind] += gain[kind]
        for other in range(KINDS):
            covariance[kind, other] *= 1 - _RETURNING


@exact
def _times_covariance(model: Model, m: int, by_label: Array, label: int, work: Work) -> None:
    """Sets the gain to the covariance times the label's evidence, less the evidence that was expected."""
    for kind in range(KINDS):
        total = _FIRST_VARIANCES[m][kind] * (by_label[kind, label] - work.centre[kind])
        for other in range(KINDS):
            total += model.covariance[kind, other] * (by_label[other, label] - work.centre[other])
        work.gain[kind] = total
