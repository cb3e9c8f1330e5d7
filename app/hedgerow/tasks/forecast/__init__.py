"""`forecast`: experts send a number, and the action is a number, with an interval on request."""

import math
from collections.abc import Sequence
from operator import mul
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from hedgerow import limits
from hedgerow.contract.base import ByName, ListOf, Number
from hedgerow.contract.requests import LearnerSpec, Predictions
from hedgerow.errors import InvalidError
from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array
from hedgerow.learning.results import Served
from hedgerow.learning.tasks import forecast
from hedgerow.tasks.base import BLOCK, Columns, RowError, parse
from hedgerow.tasks.blocks import Blocks
from hedgerow.tasks.roster import Roster

_NUMBERS = TypeAdapter(ByName[Number | None])
_BLOCKS = TypeAdapter(ByName[ListOf[Number | None] | None])
_HINT = "Every expert sends one number, or every expert a list of numbers; null is for a missing one."


class Forecast(Blocks):
    name = "forecast"
    game = forecast.GAME
    default_loss = "square"
    takes_panels = True

    def __init__(self, spec: LearnerSpec) -> None:
        self.choose_loss(spec.loss)
        if self.loss.takes_level != (spec.level is not None):
            raise InvalidError("level: the pinball loss needs a level between 0 and 1, and no other takes one.")
        listed = spec.coverage if isinstance(spec.coverage, list) else []
        if len(set(listed)) < len(listed):
            raise InvalidError("coverage: list each coverage once.")
        self.levels = [spec.level or math.nan]
        self.coverages = [spec.coverage] if isinstance(spec.coverage, float) else listed
        self._coverage_names = [str(coverage) for coverage in listed]
        fields = {"loss": self.loss.name, "level": spec.level, "coverage": spec.coverage}
        self.configure(
            spec, fields, self.loss.usual_range, coverages=self.coverages, needs_positive=self.loss.needs_positive
        )

    def read_predictions(self, request: Predictions, roster: Roster) -> tuple[Array, int]:
        given = self.predictions_in(request)
        if list in map(type, given.values()):
            return self.stack(parse(_BLOCKS, given, "predictions", _HINT), roster), BLOCK
        forecasts = roster.align(parse(_NUMBERS, given, "predictions", _HINT))
        predictions = np.array(forecasts, np.float64, ndmin=3)
        if None in forecasts or self.loss.needs_positive:
            self.check_predictions(predictions)
        return predictions, 0

    def check_predictions(self, predictions: Array) -> None:
        super().check_predictions(predictions)
        if self.loss.needs_positive and (low := predictions[:, 0] < 1 / limits.MAGNITUDE).any():
            row, expert = np.argwhere(low)[0]
            fault = f"forecasts {predictions[row, 0, expert]:g}, and the {self.loss.name} loss needs forecasts above 0"
            raise RowError(f"{fault}. Send null to leave it out", row, expert)

    def write_action(self, served: Served, form: int, names: Sequence[str]) -> dict[str, Any]:
        answer: dict[str, Any] = {"action": served.actions.ravel().tolist() if form & BLOCK else served.actions.item()}
        if self.coverages:
            intervals = (served.intervals.swapaxes(0, 1) if form & BLOCK else served.intervals[0]).tolist()
            answer["interval"] = intervals[0]
            if self._coverage_names:
                answer["intervals"] = dict(zip(self._coverage_names, intervals, strict=True))
        return answer

    def write_offset(self, predictions: Array, served: Served, form: int) -> Any:
        if form & BLOCK:
            return super().write_offset(predictions, served, form)
        # NumPy's calls would cost several times the rest of a single row's answer.
        terms = map(mul, served.weights[0, 0].tolist(), predictions[0, 0].tolist())
        return served.actions.item() - sum([term for term in terms if term == term])

    def write_row(self, values: list[float], form: int) -> Any:
        return values[0] if values[0] == values[0] else None

    def action_columns(self, served: Served, names: Sequence[str]) -> Columns:
        return {"action": served.actions[:, 0, 0], **self.interval_columns(served)}

    def interval_columns(self, served: Served) -> Columns:
        suffixes = [("", 0)] if self.coverages else []
        suffixes += [(f":{name}", which) for which, name in enumerate(self._coverage_names)]
        return {
            end + suffix: served.intervals[:, which, side]
            for suffix, which in suffixes
            for side, end in enumerate(("low", "high"))
        }

    def metrics(self, engine: Engine, rows: float, names: Sequence[str]) -> dict[str, Any]:
        sums: forecast.Measures = engine.measures[0]
        metrics: dict[str, Any] = {
            "rmse": math.sqrt(sums.squared_error / rows),
            "mae": sums.absolute_error / rows,
            "baseline_rmse": math.sqrt(sums.baseline_squared_error / rows),
            "baseline_mae": sums.baseline_absolute_error / rows,
        }
        metrics |= super().metrics(engine, rows, names)
        intervals = [
            {
                "coverage": sums.covered.item(which) / rows,
                "interval_width": sums.width.item(which) / rows,
                "interval_score": (sums.width.item(which) + 2 / (1 - coverage) * sums.miss.item(which)) / rows,
            }
            for which, coverage in enumerate(self.coverages)
        ]
        if intervals:
            metrics |= intervals[0]
        if self._coverage_names:
            metrics["intervals"] = dict(zip(self._coverage_names, intervals, strict=True))
        return metrics
