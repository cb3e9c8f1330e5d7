"""Experts vote for a label, and a mistake costs 1. Unless the rule acts itself, one expert is drawn."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow.contract.requests import LearnerSpec, Predictions
from hedgerow.errors import InvalidError
from hedgerow.learning.jit import Array, inline
from hedgerow.learning.kernel import Moves
from hedgerow.learning.losses import drawn_regrets
from hedgerow.learning.numerics import awake, draw, mean, mix
from hedgerow.learning.roster import Roster
from hedgerow.learning.rule import Row
from hedgerow.learning.task import Task
from hedgerow.learning.tasks.labels import Labels

DRAWN = 0
"""A note on whether the action was drawn; if not, its expected loss is its loss."""


@inline
def act(row: Row, chance: float) -> None:
    row.action[0] = row.predictions[0, draw(row.weights, chance)]
    row.notes[DRAWN] = 1


@inline
def score(row: Row, measures: Array) -> tuple[float, float, float]:
    votes, outcome = row.predictions[0], row.outcome[0]
    for i in range(len(votes)):
        row.losses[i] = (1.0 if votes[i] != outcome else 0.0) if awake(votes[i]) else math.nan
    mistake = 1.0 if row.action[0] != outcome else 0.0
    return mistake, mix(row.weights, row.losses) if row.notes[DRAWN] else mistake, mean(row.losses)


class Vote(Task):
    name = "vote"
    default_algorithm = "weighted_majority"
    baseline = "average expert"
    moves = Moves(act, score, drawn_regrets, notes=1)

    def __init__(self, spec: LearnerSpec) -> None:
        self.labels = Labels(spec.labels)
        self.configure(spec, {"labels": self.labels.values})
        if self.loss_range != (0, 1):
            raise InvalidError("loss_range: a vote's losses are 0 and 1, so leave the field out.")

    def choices(self, experts: int) -> int:
        return len(self.labels.values)

    def read_predictions(self, request: Predictions, roster: Roster) -> tuple[Array, int]:
        votes = roster.align(self.predictions_in(request))
        predictions = np.array(self.labels.encode(votes, "predictions", roster.names), np.float64, ndmin=3)
        if None in votes:
            self.check_predictions(predictions)
        return predictions, 0

    def read_outcome(self, given: Any, predictions: Array, served: Array, form: int, roster: Roster) -> Array:
        return np.array(self.labels.encode([given], "outcome"), np.float64, ndmin=2)

    def write_predictions(self, predictions: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        votes = zip(names, predictions[0, 0].tolist(), strict=False)
        return {"predictions": {name: self.labels.decode(vote) for name, vote in votes if awake(vote)}}

    def write_action(self, served: Array, head: int, form: int, names: Sequence[str]) -> dict[str, Any]:
        return {"action": self.labels.values[int(served.item(head))]}

    def write_outcome(self, outcomes: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        return {"outcome": self.labels.decode(outcomes.item(0))}

    @property
    def unit(self) -> str:
        return "error rate"
