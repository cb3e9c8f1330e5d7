"""What `forecast`, `probability` and `quantiles` share: a round may be a block of rows."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from hedgerow import limits
from hedgerow.contract.base import ListOf, Number
from hedgerow.errors import InvalidError
from hedgerow.learning.jit import Array, inline
from hedgerow.learning.numerics import mix
from hedgerow.learning.roster import Roster
from hedgerow.learning.rule import Row
from hedgerow.learning.task import BLOCK, Task, nullable, parse

_NUMBER: TypeAdapter[float] = TypeAdapter(Number)
_NUMBERS = TypeAdapter(ListOf[Number | None])


@inline
def act(row: Row, chance: float) -> None:
    for label in range(len(row.action)):
        row.action[label] = mix(row.weights, row.predictions[label])


class Blocks(Task):
    takes_blocks = True
    default_algorithm = "auto"

    def stack(self, blocks: dict[str, Any], roster: Roster) -> Array:
        """Each expert's list of rows, as `[row, label or level, expert]`."""
        values, depth = roster.align(blocks), self.lanes * self.width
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

    def read_outcome(self, given: Any, predictions: Array, served: Array, form: int, roster: Roster) -> Array:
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

    def write_action(self, served: Array, head: int, form: int, names: Sequence[str]) -> dict[str, Any]:
        return {"action": self.write(self.actions(served, head).tolist(), form)}

    def write_offset(self, predictions: Array, served: Array, head: int, form: int) -> Any:
        """What the action adds to the weighted mix of the predictions."""
        mixed = np.nansum(predictions * served[:, :, head + self.width :], axis=2)
        return self.write((self.actions(served, head) - mixed).tolist(), form)

    def write_outcome(self, outcomes: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        return {"outcome": nullable(outcomes[:, 0].tolist()) if form & BLOCK else outcomes.item(0)}

    def actions(self, served: Array, head: int) -> Array:
        return served[:, :, head : head + self.width].reshape(len(served), -1)

    def write(self, values: list[list[float]], form: int) -> Any:
        """`[row, label or level]`, in the shape that was sent."""
        return [self.write_row(row, form) for row in values] if form & BLOCK else self.write_row(values[0], form)

    @abstractmethod
    def write_row(self, values: list[float], form: int) -> Any:
        """With None for NaN."""


def choose_loss(given: str | None, known: Sequence[str]) -> str:
    """The first of those known is the default."""
    if given not in (None, *known):
        raise InvalidError(f"loss: {given!r} is not one for this task. Use one of: {', '.join(known)}.")
    return given or known[0]
