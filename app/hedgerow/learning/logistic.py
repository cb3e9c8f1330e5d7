"""Logistic regression over labels, fitted online by Newton steps on the log loss.

A label's score is the sum of its `features[:, label]`, each times a slope that all labels share. The slopes and their
covariance are kept as their changes since the start, so that all state starts at 0.
"""

import math

from hedgerow.learning.compiled import exact
from hedgerow.learning.fields import Array
from hedgerow.learning.numerics import TINY, fill, largest

RETURNING = 1e-4
"""How far a covariance or a share goes back toward its start in each row, so that learning never ends."""
Start = tuple[float, ...]


@exact
def predict(first_slopes: Start, slopes: Array, features: Array, chances: Array) -> None:
    fill(chances, 0.0)
    for j in range(len(slopes)):
        for label in range(len(chances)):
            chances[label] += (first_slopes[j] + slopes[j]) * features[j, label]
    to_probabilities(chances)


@exact
def newton_step(
    first_variances: Start, slopes: Array, covariance: Array, features: Array, chances: Array, outcome: int, work: Array
) -> None:
    """The covariance is the inverse of the curvature so far, which gains one term a label (Sherman and Morrison).

    `chances` are those just predicted, and `work` has two rows at least as long as `slopes`.
    """
    centre, gain = work[0], work[1]
    fill(centre, 0.0)
    for j in range(len(slopes)):
        for label in range(len(chances)):
            centre[j] += chances[label] * features[j, label]
    for label in range(len(chances)):
        weight = softened(chances[label], label == outcome)
        shrinkage = weight / (1 + weight * _find_gain(first_variances, covariance, features, label, centre, gain))
        for j in range(len(slopes)):
            for k in range(len(slopes)):
                covariance[j, k] -= gain[j] * gain[k] * shrinkage
    _find_gain(first_variances, covariance, features, outcome, centre, gain)
    for j in range(len(slopes)):
        slopes[j] += gain[j]
        for k in range(len(slopes)):
            covariance[j, k] *= 1 - RETURNING


@exact
def _find_gain(
    first_variances: Start, covariance: Array, features: Array, label: int, centre: Array, gain: Array
) -> float:
    """Sets `gain` to the covariance times the label's centred features, and gives the variance of its score."""
    variance = 0.0
    for j in range(len(covariance)):
        gain[j] = first_variances[j] * (features[j, label] - centre[j])
        for k in range(len(covariance)):
            gain[j] += covariance[j, k] * (features[k, label] - centre[k])
        variance += gain[j] * (features[j, label] - centre[j])
    return variance


@exact
def credence(share: float, chance: float) -> float:
    """A model's share, before normalising, once it has given this chance to what happened.

    It is Bayes' rule at half its pace, since no model is the truth.
    """
    return share * math.sqrt(chance + TINY)


@exact
def softened(chance: float, has_happened: bool) -> float:
    """A label's weight in the curvature of the log loss.

    The true curvature vanishes where a forecast is sure, so a sure mistake would cause a huge Newton step. Leaning
    toward what happened keeps the step short.
    """
    return 0.75 * chance + 0.25 * has_happened


@exact
def to_probabilities(scores: Array) -> None:
    """The softmax, in place."""
    top, total = largest(scores, scores), 0.0
    for label in range(len(scores)):
        scores[label] = math.exp(scores[label] - top)
        total += scores[label]
    for label in range(len(scores)):
        scores[label] /= total
