"""`quantiles`: experts send a number for each level, and so does the action."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from pydantic import TypeAdapter

from hedgerow.contract.base import ByName, ListOf, Number
from hedgerow.contract.requests import LearnerSpec, Predictions
from hedgerow.errors import InvalidError
from hedgerow.learning.fields import Array
from hedgerow.learning.tasks import quantiles
from hedgerow.tasks.base import BLOCK, nullable, parse
from hedgerow.tasks.blocks import Blocks
from hedgerow.tasks.roster import Roster

_ROWS = TypeAdapter(ByName[ListOf[Number | None] | None])
_BLOCKS = TypeAdapter(ByName[ListOf[ListOf[Number | None] | None] | None])
_HINT = "Every expert sends a list with one number a level, or every expert a list of such lists."


class Quantiles(Blocks):
    name = "quantiles"
    game = quantiles.GAME
    default_loss = "pinball"
    takes_panels = True

    def __init__(self, spec: LearnerSpec) -> None:
        if not spec.levels or any(low >= high for low, high in pairwise(spec.levels)):
            raise InvalidError("levels: list the quantiles' levels in rising order, such as [0.1, 0.5, 0.9].")
        self.choose_loss(spec.loss)
        self.keys = self.levels = spec.levels
        self.configure(spec, {"levels": spec.levels, "loss": self.loss.name}, self.loss.usual_range)

    def read_predictions(self, request: Predictions, roster: Roster) -> tuple[Array, int]:
        given = self.predictions_in(request)
        if any(isinstance(value, list) and list in map(type, value) for value in given.values()):
            blocks, form = parse(_BLOCKS, given, "predictions", _HINT), BLOCK
        else:
            rows, form = parse(_ROWS, given, "predictions", _HINT), 0
            blocks = {name: None if row is None else [row] for name, row in rows.items()}
        missing: list[float | None] = [None] * len(self.levels)
        for name, block in blocks.items():
            for place, row in enumerate(block or ()):
                if row is None:
                    block[place] = missing  # type: ignore[index]
                elif len(row) != len(self.levels):
                    raise InvalidError(
                        f"predictions.{name}: send {len(self.levels)} values, one a level, not {len(row)}. "
                        "Use null for a missing level."
                    )
        return self.stack(blocks, roster), form

    def write_row(self, values: list[float], form: int) -> Any:
        return nullable(values)

    def quantile_metrics(self, test: Callable[[int, float], dict[str, Any]]) -> dict[str, Any]:
        tests = [test(place, level) for place, level in enumerate(self.levels)]
        return {"calibration": [*map(_calibration, tests)], **({"breaches": tests[0]} if len(tests) == 1 else {})}


def _calibration(test: dict[str, Any]) -> dict[str, Any]:
    """With ties, a true quantile has any level from the share of outcomes below it to the share up to it."""
    level, ties = test["level"], test["ties"] / test["rows"]
    up_to = test["rate"] + ties if level <= 0.5 else 1 - test["rate"]
    return {"forecast": level, "observed": up_to, "ties": ties, "count": test["rows"], "p_value": test["p_value"]}
