"""`vote`: experts vote for a label, and the action is a label."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow.contract.requests import LearnerSpec, Predictions
from hedgerow.errors import InvalidError
from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array
from hedgerow.learning.numerics import awake
from hedgerow.learning.results import Served
from hedgerow.learning.tasks import vote
from hedgerow.tasks.base import Coded, Columns, Task, by_name
from hedgerow.tasks.probability import Labels, calibration
from hedgerow.tasks.roster import Roster

USUAL_CONFUSIONS = 3
"""How many of a voter's commonest mistakes the report lists."""


class Vote(Task):
    name = "vote"
    default_algorithm = "auto"
    baseline = "average expert"
    game = vote.GAME

    def __init__(self, spec: LearnerSpec) -> None:
        self.labels = Labels(spec.labels)
        self.label_count = len(self.labels.values)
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
        label, *probabilities = served.actions[0, 0].tolist()
        if not any(probabilities):
            return {"action": self.labels.values[int(label)]}
        by_label = dict(zip(self.labels.keys, probabilities, strict=True))
        return {"action": self.labels.values[int(label)], "probabilities": by_label}

    def write_outcome(self, outcomes: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        return {"outcome": self.labels.decode(outcomes.item(0))}

    def action_length(self, usual: int, given: int) -> int:
        """After a switch of algorithm, a session has rounds with probabilities and rounds without."""
        return 1 if given == 1 else 1 + self.label_count

    def is_possible(self, served: Served) -> bool:
        labels, probabilities = served.actions[:, 0, 0], served.actions[:, 0, 1:]
        sums = probabilities.sum(axis=1)
        are_probabilities = (probabilities >= 0).all() and ((sums == 0) | np.isclose(sums, 1)).all()
        return bool(are_probabilities and np.isin(labels, np.arange(self.label_count)).all())

    def knows_labels(self, predictions: Array, outcomes: Array) -> bool:
        return self.labels.are_codes(predictions) and self.labels.are_codes(outcomes)

    def prediction_columns(self, predictions: Array, names: Sequence[str]) -> Columns:
        votes = by_name("prediction", names, predictions[:, 0])
        return {heading: Coded(codes, self.labels.values) for heading, codes in votes.items()}

    def action_columns(self, served: Served, names: Sequence[str]) -> Columns:
        columns: Columns = {"action": Coded(served.actions[:, 0, 0], self.labels.values)}
        probabilities = served.actions[:, 0, 1:]
        if not probabilities.shape[1]:
            return columns
        stated = np.where(probabilities.any(axis=1, keepdims=True), probabilities, np.nan)
        return columns | by_name("probability", self.labels.keys, stated)

    def outcome_columns(self, outcomes: Array, names: Sequence[str]) -> Columns:
        return {"outcome": Coded(outcomes[:, 0], self.labels.values)}

    def metrics(self, engine: Engine, rows: float, names: Sequence[str]) -> dict[str, Any]:
        measures: vote.Measures = engine.measures[0]
        tallies = engine.tallies
        records = zip(names, tallies.rows.tolist(), tallies.losses.tolist(), measures.confusions, strict=True)
        voters = {
            name: {"votes": int(votes), "accuracy": 1 - mistakes / votes, "confusions": self._usual(confusions)}
            for name, votes, mistakes, confusions in records
            if votes
        }
        return {**calibration(measures.calibration), "voters": voters}

    def _usual(self, confusions: Array) -> list[dict[str, Any]]:
        """A voter's commonest mistakes, each with its share of the voter's votes on that outcome."""
        pairs = zip(*confusions.nonzero(), strict=True)
        mistakes = sorted((pair for pair in pairs if pair[0] != pair[1]), key=lambda pair: -confusions[pair])
        return [
            {
                "outcome": self.labels.values[outcome],
                "vote": self.labels.values[cast],
                "count": int(confusions[outcome, cast]),
                "share": float(confusions[outcome, cast] / confusions[outcome].sum()),
            }
            for outcome, cast in mistakes[:USUAL_CONFUSIONS]
        ]

    @property
    def unit(self) -> str:
        return "error rate"
