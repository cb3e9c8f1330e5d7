"""What `choice`, `bandit` and `portfolio` share: experts predict nothing, and are only awake or asleep."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from hedgerow.contract.base import ByName, Number
from hedgerow.contract.requests import LearnerSpec, Predictions
from hedgerow.errors import InvalidError
from hedgerow.learning.fields import Array
from hedgerow.learning.numerics import awake
from hedgerow.learning.results import Served
from hedgerow.tasks.base import EVERYONE, Coded, Columns, RowError, Task, by_name, parse
from hedgerow.tasks.roster import Roster

_BY_NAME = TypeAdapter(ByName[Number | None])


class Picking(Task):
    def read_predictions(self, request: Predictions, roster: Roster) -> tuple[Array, int]:
        if request.predictions is not None or request.halted is not None:
            raise InvalidError(f"A {self.name} round takes no 'predictions' or 'halted'. It may list who is 'awake'.")
        listed = roster.active if request.awake is None else request.awake
        if not listed:
            raise InvalidError(
                "awake: nobody is awake. List at least one expert, or leave the field out.", kind="nobody-awake"
            )
        presence = roster.align(dict.fromkeys(listed, 0.0))
        return np.array(presence, np.float64, ndmin=3), EVERYONE * (request.awake is None)

    def write_predictions(self, predictions: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        return {"awake": list(present(names, predictions[0, 0]))}

    def arrange_outcomes(self, outcomes: Array, arrange: Callable[[Array], Array]) -> Array:
        return arrange(outcomes)

    def prediction_columns(self, predictions: Array, names: Sequence[str]) -> Columns:
        return by_name("awake", names, ~np.isnan(predictions[:, 0]))

    def read_by_name(self, given: Any, field: str, predictions: Array, roster: Roster) -> Array:
        """One number an expert. Each expert that was awake needs one."""
        values = numbers_by_name(given, field, roster)
        if None in values:
            for place, (value, presence) in enumerate(zip(values, predictions[0, 0].tolist(), strict=False)):
                if value is None and not math.isnan(presence):
                    raise RowError("was awake in this round, so it needs a value", 0, place)
        return np.array(values, np.float64, ndmin=2)


class Drawing(Picking):
    """The action is one expert, drawn by weight. Results come as losses or as gains."""

    baseline = "average expert"

    def __init__(self, spec: LearnerSpec) -> None:
        loss_range = [0 - gain for gain in reversed(spec.gain_range)] if spec.gain_range else [0.0, 1.0]
        if spec.gain_range and (spec.loss_range or loss_range) != loss_range:
            raise InvalidError("Give loss_range or gain_range, not both: each is the other's negative.")
        self.configure(spec, {"gain_range": spec.gain_range}, loss_range=loss_range)
        self.fields["loss_range"] = list(self.loss_range)
        self.of_gains = spec.gain_range is not None

    def is_possible(self, served: Served) -> bool:
        return bool(np.isin(served.actions, np.arange(served.weights.shape[2])).all())

    def action_columns(self, served: Served, names: Sequence[str]) -> Columns:
        return {"action": Coded(served.actions[:, 0, 0], names)}

    def outcome_columns(self, outcomes: Array, names: Sequence[str]) -> Columns:
        gains = by_name("gain", names, self.opposite(outcomes)) if self.of_gains else {}
        return by_name("loss", names, outcomes) | gains

    def faced(self, outcomes: Array, served: Served) -> Array:
        return np.take_along_axis(outcomes, served.actions[:, 0].astype(np.int64), axis=1)[:, 0]


def numbers_by_name(given: Any, field: str, roster: Roster) -> list[float | None]:
    return roster.align(parse(_BY_NAME, given, field, "Send a number for each expert's name."))


def present(names: Sequence[str], values: Array) -> dict[str, float]:
    return {name: value for name, value in zip(names, values.tolist(), strict=False) if awake(value)}
