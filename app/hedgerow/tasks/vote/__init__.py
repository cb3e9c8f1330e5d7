"""`vote`: experts vote for a label, and the action is a label."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow.contract.requests import LearnerSpec, Predictions
from hedgerow.errors import InvalidError
from hedgerow.learning.fields import Array
from hedgerow.learning.numerics import awake
from hedgerow.learning.results import Served
from hedgerow.learning.tasks import vote
from hedgerow.tasks.base import Task
from hedgerow.tasks.columns import Coded, Columns, by_name
from hedgerow.tasks.labels import Labels
from hedgerow.tasks.roster import Roster


class Vote(Task):
    name = "vote"
    default_algorithm = "weighted_majority"
    baseline = "average expert"
    game = vote.GAME

    def __init__(self, spec: LearnerSpec) -> None:
        self.labels = Labels(spec.labels)
        self.configure(spec, {"labels": self.labels.values})
        if self.loss_range != (0, 1):
            raise InvalidError("loss_range: a vote's losses are 0 and 1, so leave the field out.")

    def read_predictions(self, request: Predictions, roster: Roster) -> tuple[Array, int]:
        votes = roster.align(self.predictions_in(request))
        predictions = np.array(self.labels.encode(votes, "predictions", roster.names), np.float64, ndmin=3)
        if None in votes:
            self.check_predictions(predictions)
        return predictions, 0

    def read_outcome(self, given: Any, predictions: Array, served: Served, form: int, roster: Roster) -> Array:
        return np.array(self.labels.encode([given], "outcome"), np.float64, ndmin=2)

    def write_predictions(self, predictions: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        votes = zip(names, predictions[0, 0].tolist(), strict=False)
        return {"predictions": {name: self.labels.decode(vote) for name, vote in votes if awake(vote)}}

    def write_action(self, served: Served, form: int, names: Sequence[str]) -> dict[str, Any]:
        return {"action": self.labels.values[int(served.actions.item())]}

    def write_outcome(self, outcomes: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        return {"outcome": self.labels.decode(outcomes.item(0))}

    def is_possible(self, served: Served) -> bool:
        return bool(np.isin(served.actions, np.arange(len(self.labels.values))).all())

    def knows_labels(self, predictions: Array, outcomes: Array) -> bool:
        return self.labels.are_codes(predictions) and self.labels.are_codes(outcomes)

    def prediction_columns(self, predictions: Array, names: Sequence[str]) -> Columns:
        votes = by_name("prediction", names, predictions[:, 0])
        return {heading: Coded(codes, self.labels.values) for heading, codes in votes.items()}

    def action_columns(self, served: Served, names: Sequence[str]) -> Columns:
        return {"action": Coded(served.actions[:, 0, 0], self.labels.values)}

    def outcome_columns(self, outcomes: Array, names: Sequence[str]) -> Columns:
        return {"outcome": Coded(outcomes[:, 0], self.labels.values)}

    @property
    def unit(self) -> str:
        return "error rate"
