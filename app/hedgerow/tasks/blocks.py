"""What `forecast`, `probability` and `quantiles` share: a round may be a block of rows."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from pydantic import TypeAdapter

from hedgerow import limits
from hedgerow.contract.base import ListOf, Number
from hedgerow.errors import InvalidError
from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array, Indexes
from hedgerow.learning.losses import LOSSES, Loss
from hedgerow.learning.results import Served
from hedgerow.tasks.base import BLOCK, Columns, RowError, Task, by_name, nullable, parse
from hedgerow.tasks.evidence import breaches
from hedgerow.tasks.roster import Roster

_NUMBER: TypeAdapter[float] = TypeAdapter(Number)
_NUMBERS = TypeAdapter(ListOf[Number | None])


class Blocks(Task):
    default_algorithm = "auto"
    default_loss: ClassVar[str]
    loss: Loss
    keys: Sequence[Any] = ()
    """The labels or levels that an expert's prediction has a number for."""

    def choose_loss(self, given: str | None) -> None:
        known = dict.fromkeys([self.default_loss, *(name for name, loss in LOSSES.items() if self.name in loss.tasks)])
        if given not in (None, *known):
            raise InvalidError(f"loss: {given!r} is not one for this task. Use one of: {', '.join(known)}.")
        self.loss = LOSSES[given or self.default_loss]

    def check_outcomes(self, outcomes: Array, confirmed: bool) -> None:
        if (refusal := self.loss.bad_outcomes) and (bad := refusal.applies(outcomes[:, 0])).any():
            raise RowError(refusal.reason, int(bad.argmax()))

    def metrics(self, engine: Engine, rows: float, names: Sequence[str]) -> dict[str, Any]:
        return self.quantile_metrics(partial(breaches, engine.scoreboard))

    def quantile_metrics(self, test: Callable[[int, float], dict[str, Any]]) -> dict[str, Any]:
        """The metrics of actions that are quantiles. `test(place, level)` gives the breaches at one level."""
        return {"breaches": test(0, self.levels[0])} if self.loss.takes_level else {}

    def split(self, periods: Indexes) -> Indexes:
        """A period is one block."""
        return periods

    def stack(self, blocks: dict[str, Any], roster: Roster) -> Array:
        """Each expert's list of rows, as `[row, label or level, expert]`."""
        values, depth = roster.align(blocks), len(self.levels) * self.width
        lengths = {len(block): name for name, block in blocks.items() if block is not None}
        if len(lengths) > 1:
            found = " and ".join(f"{name!r} has {rows}" for rows, name in list(lengths.items())[:2])
            raise InvalidError(f"predictions: every expert needs as many rows, but {found}. Pad with null.")
        rows = next(iter(lengths), 1)
        if not 0 < rows <= limits.BLOCK_ROWS or rows * depth * len(values) > limits.ROUND_CELLS:
            raise InvalidError(
                f"predictions: a block has 1 to {limits.BLOCK_ROWS:,} rows, and {limits.ROUND_CELLS:,} numbers "
                "at most, sleepers' included."
            )
        predictions = np.full((rows, depth, len(values)), np.nan)
        for place, block in enumerate(values):
            if block is not None:
                predictions[:, :, place] = np.array(block, np.float64).reshape(rows, depth)
        self.check_predictions(predictions)
        return predictions

    def read_outcome(self, given: Any, predictions: Array, served: Served, form: int, roster: Roster) -> Array:
        rows = len(predictions)
        if form & BLOCK and not (isinstance(given, list) and len(given) == rows):
            raise InvalidError(f"outcome: the round is a block, so send a list of {rows}, null where unknown.")
        return np.array(self.encode_outcomes(given, form), np.float64).reshape(rows, 1)

    def encode_outcomes(self, given: Any, form: int) -> Any:
        return parse(_NUMBERS, given, "outcome") if form & BLOCK else parse(_NUMBER, given, "outcome")

    def write_predictions(self, predictions: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        blocks = zip(names, predictions.transpose(2, 0, 1).tolist(), strict=False)
        present = np.fmax.reduce(predictions, axis=(0, 1)).tolist()
        return {
            "predictions": {
                name: self.write(rows, form) for (name, rows), x in zip(blocks, present, strict=True) if x == x
            }
        }

    def write_action(self, served: Served, form: int, names: Sequence[str]) -> dict[str, Any]:
        return {"action": self.write(served.actions.reshape(len(served.actions), -1).tolist(), form)}

    def write_offset(self, predictions: Array, served: Served, form: int) -> Any:
        mixed = np.nansum(predictions * served.weights, axis=2)
        return self.write((served.actions.reshape(mixed.shape) - mixed).tolist(), form)

    def write_outcome(self, outcomes: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        return {"outcome": nullable(outcomes[:, 0].tolist()) if form & BLOCK else outcomes.item(0)}

    def prediction_columns(self, predictions: Array, names: Sequence[str]) -> Columns:
        headings = [f"{name}:{key}" for name in names for key in self.keys] or names
        return by_name("prediction", headings, predictions.swapaxes(1, 2).reshape(len(predictions), len(headings)))

    def action_columns(self, served: Served, names: Sequence[str]) -> Columns:
        return by_name("action", self.keys, served.actions.reshape(len(served.actions), len(self.keys)))

    def interval_columns(self, served: Served) -> Columns:
        return {}

    def write(self, values: list[list[float]], form: int) -> Any:
        """`[row, label or level]`, in the shape that was sent."""
        return [self.write_row(row, form) for row in values] if form & BLOCK else self.write_row(values[0], form)

    @abstractmethod
    def write_row(self, values: list[float], form: int) -> Any:
        """One row's numbers as a body has them, with None for NaN."""
