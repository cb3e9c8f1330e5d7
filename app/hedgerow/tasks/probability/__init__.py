"""`probability`: experts give each label a probability, and so does the action."""

import json
import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field, TypeAdapter

from hedgerow.contract.base import ByName, Label, ListOf
from hedgerow.contract.requests import LearnerSpec, Predictions
from hedgerow.contract.tables import PROBABILITY_SLACK
from hedgerow.errors import InvalidError
from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array
from hedgerow.learning.numerics import ROUNDING
from hedgerow.learning.tasks import probability
from hedgerow.tasks.base import BLOCK, COMPACT, Coded, Columns, RowError, parse
from hedgerow.tasks.blocks import Blocks
from hedgerow.tasks.roster import Roster

_Chance = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
_ADAPTERS: dict[int, TypeAdapter[dict[str, Any]]] = {
    0: TypeAdapter(ByName[ByName[_Chance] | None]),
    COMPACT: TypeAdapter(ByName[_Chance | None]),
    BLOCK: TypeAdapter(ByName[ListOf[ByName[_Chance] | None] | None]),
    BLOCK | COMPACT: TypeAdapter(ByName[ListOf[_Chance | None] | None]),
}
_HINT = "All experts use one shape: label to probability, one number where there are two labels, or a list of either."


class Labels:
    """A session's labels, for this task and for votes. Arrays hold a label as its place among them."""

    def __init__(self, labels: list[Label] | None) -> None:
        self.values: list[Label] = labels or [0, 1]
        self.keys = [label if isinstance(label, str) else json.dumps(label) for label in self.values]
        """How each is spelled as the key of a JSON object."""
        # Python takes True for 1, and a boolean for a number is a mistake worth refusing.
        self._codes: dict[tuple[bool, Any], float] = {(False, None): math.nan}
        self._codes.update({(type(label) is bool, label): code for code, label in enumerate(self.values)})
        if len(self._codes) <= len(self.values) or len(set(self.keys)) < len(self.keys):
            raise InvalidError("labels: each must differ from the others, as a value and as text.")

    def encode(self, values: list[Any], field: str, names: list[str] | None = None) -> list[float]:
        """Each label's place, NaN for None."""
        codes = self._codes
        try:
            return [codes[type(value) is bool, value] for value in values]
        except (KeyError, TypeError):
            known = list(codes)
            place = next(i for i, value in enumerate(values) if (type(value) is bool, value) not in known)
            where = f"{field}.{names[place]}" if names else field
            raise InvalidError(
                f"{where}: {json.dumps(values[place])[:100]} is not a label. "
                f"Send one of {json.dumps(self.values)[:500]}."
            ) from None

    def are_codes(self, numbers: Array) -> bool:
        return bool((np.isin(numbers, np.arange(len(self.values))) | np.isnan(numbers)).all())

    def decode(self, code: float) -> Label | None:
        return None if math.isnan(code) else self.values[int(code)]


def calibration(sums: probability.Calibration) -> dict[str, Any]:
    """The report's bins, and the expected calibration error: the mean distance from stated to observed."""
    if not sums.counts.any():
        return {}
    bins = zip(sums.counts.tolist(), sums.forecast.tolist(), sums.happened.tolist(), strict=True)
    return {
        "calibration": [
            {"forecast": forecast / count, "observed": happened / count, "count": count}
            for count, forecast, happened in bins
            if count
        ],
        "calibration_error": float(np.abs(sums.forecast - sums.happened).sum() / sums.counts.sum()),
    }


class Probability(Blocks):
    name = "probability"
    game = probability.GAME
    default_loss = "brier"

    def __init__(self, spec: LearnerSpec) -> None:
        self.choose_loss(spec.loss)
        self.labels = Labels(spec.labels)
        self.keys, self.width = self.labels.values, len(self.labels.values)
        self.table_form = COMPACT * (self.width == 2)
        self.configure(spec, {"labels": self.labels.values, "loss": self.loss.name}, self.loss.usual_range)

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
        wrong = present & ((np.abs(sums - 1) > PROBABILITY_SLACK) | (missing | (predictions < 0)).any(axis=1))
        if wrong.any():
            row, expert = np.argwhere(wrong)[0]
            given = predictions[row, :20, expert].tolist()
            raise RowError(f"gives {given}. Probabilities lie between 0 and 1 and sum to 1", row, expert)
        predictions /= np.where(present & (np.abs(sums - 1) > ROUNDING), sums, 1)[:, None]

    def knows_labels(self, predictions: Array, outcomes: Array) -> bool:
        return self.labels.are_codes(outcomes)

    def encode_outcomes(self, given: Any, form: int) -> Any:
        return self.labels.encode(given if form & BLOCK else [given], "outcome")

    def write_outcome(self, outcomes: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        labels = [self.labels.decode(code) for code in outcomes[:, 0].tolist()]
        return {"outcome": labels if form & BLOCK else labels[0]}

    def write_row(self, values: list[float], form: int) -> Any:
        if math.isnan(values[1]):
            return None
        return values[1] if form & COMPACT else dict(zip(self.labels.keys, values, strict=True))

    def outcome_columns(self, outcomes: Array, names: Sequence[str]) -> Columns:
        return {"outcome": Coded(outcomes[:, 0], self.labels.values)}

    def metrics(self, engine: Engine, rows: float, names: Sequence[str]) -> dict[str, Any]:
        return calibration(engine.measures[0])
