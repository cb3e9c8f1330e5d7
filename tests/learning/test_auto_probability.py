"""The log-linear pool of `auto` for probabilities."""

import numpy as np
import pytest

from benchmarks.classifiers import BOOKMAKERS, bookmakers, brier_scores, classifiers

KINDS = classifiers(seed=1)


def brier(scores, outcomes):
    chances = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    return np.sum((chances - np.eye(4)[outcomes]) ** 2) / len(outcomes)


@pytest.mark.parametrize(
    ("kind", "powers"),
    [
        ("Five independent", [1] * 5),
        ("Five overconfident", [1 / 4] * 5),
        ("Eight alike, two others", [1 / 8] * 8 + [1] * 2),
    ],
)
def test_classifiers_are_pooled_nearly_as_bayes_rule_would(kind, powers):
    predictions, outcomes = KINDS[kind]
    mean, _, pooled = brier_scores(predictions, outcomes)
    best = brier(np.log(predictions) @ powers, outcomes)
    assert pooled - best < 0.15 * (mean - best)


@pytest.mark.slow
@pytest.mark.parametrize("name", BOOKMAKERS)
def test_the_pool_costs_bookmakers_nothing(data, name):
    mean, mixed, pooled = brier_scores(*bookmakers(data, name))
    assert pooled < mean
    assert pooled < mixed + 1e-5  # A tenth of the last digit that the docs give.
