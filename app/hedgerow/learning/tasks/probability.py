"""Experts give each label a probability, and the action is a mix of them."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field, TypeAdapter

from hedgerow.contract.base import ByName, ListOf
from hedgerow.contract.requests import LearnerSpec, Predictions
from hedgerow.errors import InvalidError
from hedgerow.learning.jit import Array, inline
from hedgerow.learning.kernel import Moves
from hedgerow.learning.losses import FLOOR, LOG, probability_loss, probability_regrets
from hedgerow.learning.numerics import ROUNDING, mean
from hedgerow.learning.roster import Roster
from hedgerow.learning.rule import Row
from hedgerow.learning.task import BLOCK, COMPACT, RowError, parse
from hedgerow.learning.tasks.blocks import Blocks, act, choose_loss
from hedgerow.learning.tasks.labels import Labels

BINS = 10
"""For calibration. Each has a count, a sum of probabilities and a count of what happened."""
SLACK = 0.0201
"""How far from 1 a rounded distribution may sum. It is then scaled to sum to 1."""

_Chance = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
_ADAPTERS: dict[int, TypeAdapter[dict[str, Any]]] = {
    0: TypeAdapter(ByName[ByName[_Chance] | None]),
    COMPACT: TypeAdapter(ByName[_Chance | None]),
    BLOCK: TypeAdapter(ByName[ListOf[ByName[_Chance] | None] | None]),
    BLOCK | COMPACT: TypeAdapter(ByName[ListOf[_Chance | None] | None]),
}
_HINT = "All experts use one shape: label to probability, one number where there are two labels, or a list of either."


@inline
def score(row: Row, measures: Array) -> tuple[float, float, float]:
    happened, labels = int(row.outcome[0]), len(row.action)
    for i in range(len(row.losses)):
        row.losses[i] = probability_loss(row, row.predictions[:, i])
    if row.loss == LOG:
        baseline = -math.log(max(mean(row.predictions[happened]), FLOOR))
    else:
        baseline = 0.0
        for label in range(labels):
            baseline += (mean(row.predictions[label]) - (label == happened)) ** 2
    # With two labels, the first one's calibration only mirrors the second's.
    for label in range(1 if labels == 2 else 0, labels):
        at = 3 * max(min(int(row.action[label] * BINS), BINS - 1), 0)
        measures[at] += 1
        measures[at + 1] += row.action[label]
        measures[at + 2] += label == happened
    loss = probability_loss(row, row.action)
    return loss, loss, baseline


@inline
def linearise(row: Row) -> None:
    probability_regrets(row, row.action, row.predictions, row.regrets)


class Probability(Blocks):
    name = "probability"
    measures = 3 * BINS
    moves = Moves(act, score, linearise)

    def __init__(self, spec: LearnerSpec) -> None:
        self.labels, self.loss = Labels(spec.labels), choose_loss(spec.loss, ["brier", "log"])
        self.width = len(self.labels.values)
        # Rounded up, so that the worst possible loss is inside the range however it is rounded.
        worst = 2.000001 if self.loss == "brier" else math.ceil(-math.log(FLOOR))
        self.configure(spec, {"labels": self.labels.values, "loss": self.loss}, loss_range=(0.0, worst))

    def read_predictions(self, request: Predictions, roster: Roster) -> tuple[Array, int]:
        given = self.predictions_in(request)
        form = BLOCK * (list in map(type, given.values()))
        rows = (row for value in given.values() for row in (value if isinstance(value, list) else [value]))
        if self.width == 2 and not isinstance(next((row for row in rows if row is not None), None), dict):
            form |= COMPACT
        blocks = {
            name: None if value is None else [self._spread(name, row) for row in (value if form & BLOCK else [value])]
            for name, value in parse(_ADAPTERS[form], given, "predictions", _HINT).items()
        }
        return self.stack(blocks, roster), form

    def _spread(self, name: str, row: dict[str, float] | float | None) -> list[float]:
        if row is None:
            return [math.nan] * self.width
        if not isinstance(row, dict):
            return [1 - row, row]
        if unknown := row.keys() - self.labels.keys:
            known = ", ".join(self.labels.keys)[:500]
            raise InvalidError(f"predictions.{name}: {min(unknown)[:100]!r} is not a label. Use: {known}.")
        return [row.get(key, 0.0) for key in self.labels.keys]

    def check_predictions(self, predictions: Array) -> None:
        super().check_predictions(predictions)
        sums = np.nansum(predictions, axis=1)
        missing = np.isnan(predictions)
        present = ~missing.all(axis=1)
        wrong = present & ((np.abs(sums - 1) > SLACK) | (missing | (predictions < 0)).any(axis=1))
        if wrong.any():
            row, expert = np.argwhere(wrong)[0]
            given = predictions[row, :20, expert].tolist()
            raise RowError(f"gives {given}. Probabilities lie between 0 and 1 and sum to 1", row, expert)
        predictions /= np.where(present & (np.abs(sums - 1) > ROUNDING), sums, 1)[:, None]

    def encode_outcomes(self, given: Any, form: int) -> Any:
        return self.labels.encode(given if form & BLOCK else [given], "outcome")

    def write_outcome(self, outcomes: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        labels = [self.labels.decode(code) for code in outcomes[:, 0].tolist()]
        return {"outcome": labels if form & BLOCK else labels[0]}

    def write_row(self, values: list[float], form: int) -> Any:
        if math.isnan(values[1]):
            return None
        return values[1] if form & COMPACT else dict(zip(self.labels.keys, values, strict=True))

    def metrics(self, rows: float, measures: Array, book: Array) -> dict[str, Any]:
        return {
            "calibration": [
                {"forecast": forecast / count, "observed": happened / count, "count": count}
                for count, forecast, happened in measures[0].reshape(BINS, 3).tolist()
                if count
            ]
        }

    @property
    def unit(self) -> str:
        return "Brier loss" if self.loss == "brier" else "log loss"
