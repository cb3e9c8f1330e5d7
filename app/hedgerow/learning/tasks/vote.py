"""Experts vote for a label, and a mistake costs 1. Unless the rule acts itself, one expert is drawn.

An action is a label's index. A rule that learns about the labels adds each one's probability after it.
"""

import math

from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import CONFUSED, EXPERTS, Array, Fields, array, part
from hedgerow.learning.game import Books, Game
from hedgerow.learning.numerics import awake, draw, mix
from hedgerow.learning.rivals import OF_VOTES
from hedgerow.learning.rule import Row
from hedgerow.learning.tasks.choice import linearise, score_average_expert
from hedgerow.learning.tasks.probability import Calibration, calibrate


class Measures(Fields):
    calibration: Calibration = part(Calibration)
    """That of the probability of the action's own label."""
    confusions: Array = array(EXPERTS, CONFUSED, CONFUSED)
    """`[expert, outcome, vote]`."""


@inline
def act(row: Row, chance: float) -> None:
    row.action[0] = row.predictions[0, draw(row.weights, chance)]


@inline
def score_experts(row: Row, books: Books) -> None:
    votes, outcome = row.predictions[0], row.outcome[0]
    for i in range(len(votes)):
        row.losses[i] = (1.0 if votes[i] != outcome else 0.0) if awake(votes[i]) else math.nan


@inline
def score_action(row: Row, is_drawn: bool) -> tuple[float, float]:
    mistake = 1.0 if row.action[0] != row.outcome[0] else 0.0
    return mistake, mix(row.weights, row.losses) if is_drawn else mistake


@inline
def measure(row: Row, books: Books, intervals: Array) -> float:
    votes, outcome, label = row.predictions[0], int(row.outcome[0]), int(row.action[0])
    # A round that another rule served has no probabilities, or is padded with zeros.
    if len(row.action) > 1 and row.action[1 + label] > 0:
        calibrate(books.measures.calibration, row.action[1 + label], 1.0 if label == outcome else 0.0)
    confusions = books.measures.confusions
    if confusions.size:
        for i in range(len(votes)):
            if awake(votes[i]):
                confusions[i, outcome, int(votes[i])] += 1
    return score_average_expert(row, books, intervals)


GAME = Game(
    "vote",
    act,
    score_experts,
    score_action,
    measure,
    linearise,
    rivals=OF_VOTES,
    measures=Measures,
    action="label_and_probabilities",
    draws=True,
)
