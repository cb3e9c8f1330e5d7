"""Experts forecast quantiles. Each level has its own learner, and their answers are sorted."""

from itertools import pairwise
from typing import Any

from pydantic import TypeAdapter

from hedgerow.contract.base import ByName, ListOf, Number
from hedgerow.contract.requests import LearnerSpec, Predictions
from hedgerow.errors import InvalidError
from hedgerow.learning.jit import Array, inline
from hedgerow.learning.kernel import Moves
from hedgerow.learning.losses import number_regrets
from hedgerow.learning.numerics import mean, mix
from hedgerow.learning.roster import Roster
from hedgerow.learning.rule import Row
from hedgerow.learning.task import BLOCK, nullable, parse
from hedgerow.learning.tasks.blocks import Blocks, act, choose_loss
from hedgerow.learning.tasks.forecast import score_numbers

_ROWS = TypeAdapter(ByName[ListOf[Number | None] | None])
_BLOCKS = TypeAdapter(ByName[ListOf[ListOf[Number | None] | None] | None])
_HINT = "Every expert sends a list with one number a level, or every expert a list of such lists."


@inline
def score(row: Row, measures: Array) -> tuple[float, float, float]:
    measures[0] += row.outcome[0] <= row.action[0]
    return score_numbers(row, mean(row.predictions[0]))


@inline
def linearise(row: Row) -> None:
    """At the level's own mix, from before the sorting."""
    number_regrets(row, mix(row.weights, row.predictions[0]), row.predictions[0], row.regrets)


@inline
def finish(settings: Array, book: Array, prior: Array, row: Row, levels: Array) -> None:
    """Sorts the levels' actions, which never raises their summed pinball loss."""
    action = levels.shape[1] - len(row.weights) - 1
    for level in range(1, len(levels)):
        value, place = levels[level, action], level
        while place > 0 and levels[place - 1, action] > value:
            levels[place, action] = levels[place - 1, action]
            place -= 1
        levels[place, action] = value


class Quantiles(Blocks):
    name = "quantiles"
    measures = 1
    moves = Moves(act, score, linearise, finish=finish)

    def __init__(self, spec: LearnerSpec) -> None:
        if not spec.levels or any(low >= high for low, high in pairwise(spec.levels)):
            raise InvalidError("levels: list the quantiles' levels in rising order, such as [0.1, 0.5, 0.9].")
        self.lanes = len(spec.levels)
        fields = {"levels": spec.levels, "loss": choose_loss(spec.loss, ["pinball"])}
        self.configure(spec, fields, levels=spec.levels)

    def read_predictions(self, request: Predictions, roster: Roster) -> tuple[Array, int]:
        given = self.predictions_in(request)
        if any(isinstance(value, list) and list in map(type, value) for value in given.values()):
            blocks, form = parse(_BLOCKS, given, "predictions", _HINT), BLOCK
        else:
            rows, form = parse(_ROWS, given, "predictions", _HINT), 0
            blocks = {name: None if row is None else [row] for name, row in rows.items()}
        missing: list[float | None] = [None] * self.lanes
        for name, block in blocks.items():
            for place, row in enumerate(block or ()):
                if row is None:
                    block[place] = missing  # type: ignore[index]
                elif len(row) != self.lanes:
                    raise InvalidError(
                        f"predictions.{name}: send {self.lanes} values, one a level, not {len(row)}. "
                        "Use null for a missing level."
                    )
        return self.stack(blocks, roster), form

    def write_row(self, values: list[float], form: int) -> Any:
        return nullable(values)

    def metrics(self, rows: float, measures: Array, book: Array) -> dict[str, Any]:
        observed = zip(self.levels.tolist(), (measures[:, 0] / rows).tolist(), strict=True)
        return {"calibration": [{"forecast": level, "observed": share, "count": rows} for level, share in observed]}

    @property
    def unit(self) -> str:
        return "pinball loss"
