"""Experts forecast a number, and the action is a mix of them, with an interval on request."""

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
from hedgerow.learning import interval
from hedgerow.learning.jit import Array, inline
from hedgerow.learning.kernel import SETTINGS, STAMP, Moves
from hedgerow.learning.losses import number_loss, number_regrets
from hedgerow.learning.numerics import awake, mean
from hedgerow.learning.roster import Roster
from hedgerow.learning.rule import Row
from hedgerow.learning.task import BLOCK, RowError, parse
from hedgerow.learning.tasks.blocks import Blocks, act, choose_loss

COVERAGE = SETTINGS
SQUARED, ABSOLUTE, MEAN_SQUARED, MEAN_ABSOLUTE, COVERED, WIDTH, MISS, MEASURES = range(8)

_NUMBERS = TypeAdapter(ByName[Number | None])
_BLOCKS = TypeAdapter(ByName[ListOf[Number | None] | None])
_HINT = "Every expert sends one number, or every expert a list of numbers; null is for a missing one."
_UNITS = {"square": "RMSE", "absolute": "MAE", "percentage": "MAPE", "pinball": "pinball loss"}


@inline
def score_numbers(row: Row, plain: float) -> tuple[float, float, float]:
    forecasts = row.predictions[0]
    for i in range(len(forecasts)):
        row.losses[i] = number_loss(row, forecasts[i])
    loss = number_loss(row, row.action[0])
    return loss, loss, number_loss(row, plain)


@inline
def score(row: Row, measures: Array) -> tuple[float, float, float]:
    outcome, plain = row.outcome[0], mean(row.predictions[0])
    measures[SQUARED] += (row.action[0] - outcome) ** 2
    measures[ABSOLUTE] += abs(row.action[0] - outcome)
    measures[MEAN_SQUARED] += (plain - outcome) ** 2
    measures[MEAN_ABSOLUTE] += abs(plain - outcome)
    low, high = row.notes[interval.LOW], row.notes[interval.HIGH]
    measures[COVERED] += low <= outcome <= high
    measures[WIDTH] += high - low
    measures[MISS] += max(low - outcome, outcome - high, 0.0)
    return score_numbers(row, plain)


@inline
def linearise(row: Row) -> None:
    number_regrets(row, row.action[0], row.predictions[0], row.regrets)


@inline
def finish(settings: Array, book: Array, prior: Array, row: Row, levels: Array) -> None:
    if awake(settings[COVERAGE]):
        interval.serve(settings[COVERAGE], book, row)


@inline
def observe(settings: Array, book: Array, learned: Row, served: Row) -> None:
    if awake(settings[COVERAGE]):
        interval.update(settings[COVERAGE], book, learned)


class Forecast(Blocks):
    name = "forecast"
    measures = MEASURES
    moves = Moves(act, score, linearise, finish=finish, observe=observe, notes=interval.NOTES)

    def __init__(self, spec: LearnerSpec) -> None:
        self.loss, self.coverage = choose_loss(spec.loss, list(_UNITS)), spec.coverage
        if (self.loss == "pinball") != (spec.level is not None):
            raise InvalidError("level: the pinball loss needs a level between 0 and 1, and no other takes one.")
        fields = {"loss": self.loss, "level": spec.level, "coverage": spec.coverage}
        self.configure(spec, fields, [spec.coverage or math.nan], [spec.level or math.nan])

    def book_size(self, experts: int) -> int:
        return interval.BOOK if self.coverage else 0

    def read_predictions(self, request: Predictions, roster: Roster) -> tuple[Array, int]:
        given = self.predictions_in(request)
        if list in map(type, given.values()):
            return self.stack(parse(_BLOCKS, given, "predictions", _HINT), roster), BLOCK
        forecasts = roster.align(parse(_NUMBERS, given, "predictions", _HINT))
        predictions = np.array(forecasts, np.float64, ndmin=3)
        if None in forecasts:
            self.check_predictions(predictions)
        return predictions, 0

    def check_outcomes(self, outcomes: Array, confirmed: bool) -> None:
        if self.loss == "percentage" and (zero := np.abs(outcomes[:, 0]) < 1 / limits.MAGNITUDE).any():
            raise RowError(
                "the percentage loss divides by the outcome, which is 0. Void the round, or use a session "
                "with the absolute loss",
                int(zero.argmax()),
            )

    def write_action(self, served: Array, head: int, form: int, names: Sequence[str]) -> dict[str, Any]:
        answer = {"action": served[:, 0, head].tolist() if form & BLOCK else served.item(head)}
        if self.coverage:
            intervals = served[:, 0, STAMP + interval.LOW : STAMP + interval.HIGH + 1].tolist()
            answer["interval"] = intervals if form & BLOCK else intervals[0]
        return answer

    def write_offset(self, predictions: Array, served: Array, head: int, form: int) -> Any:
        if form & BLOCK:
            return super().write_offset(predictions, served, head, form)
        # NumPy's calls would cost several times the rest of a single row's answer.
        action, *weights = served[0, 0, head:].tolist()
        return action - sum(filter(awake, map(mul, weights, predictions[0, 0].tolist())))

    def write_row(self, values: list[float], form: int) -> Any:
        return values[0] if values[0] == values[0] else None

    def metrics(self, rows: float, measures: Array, book: Array) -> dict[str, Any]:
        means = (measures[0] / rows).tolist()
        metrics = {
            "rmse": math.sqrt(means[SQUARED]),
            "mae": means[ABSOLUTE],
            "baseline_rmse": math.sqrt(means[MEAN_SQUARED]),
            "baseline_mae": means[MEAN_ABSOLUTE],
        }
        if self.coverage:
            metrics["coverage"] = means[COVERED]
            metrics["interval_width"] = means[WIDTH]
            metrics["interval_score"] = means[WIDTH] + 2 / (1 - self.coverage) * means[MISS]
        return metrics

    def quote(self, mean_loss: float) -> float:
        return math.sqrt(mean_loss) if self.loss == "square" else mean_loss

    @property
    def unit(self) -> str:
        return _UNITS[self.loss]
