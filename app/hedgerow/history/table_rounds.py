"""A table as the rounds of a learner. Uploads and backtests both play this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hedgerow import limits
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables.table import Mask, Table
from hedgerow.learning.fields import Array, Indexes
from hedgerow.learning.schedule import Timeline, delayed
from hedgerow.tasks.base import BLOCK, RowError, Task

FEWEST_RECENT_BLOCKS = 7
"""Blocks that overlap may have as many partly observed as they have rows, so then that many count as recent."""


@dataclass(frozen=True, eq=False)
class TableRounds:
    table: Table
    starts: Indexes
    """Round r holds the rows from `starts[r]` up to `starts[r + 1]`."""
    settles: Mask
    """Whether each round's outcome is in."""

    @classmethod
    def of(cls, table: Table, task: Task, confirmed: bool = False) -> "TableRounds":
        """A period is one block or, for a task that takes none, rounds that are open together."""
        try:
            task.check_predictions(table.predictions)
            task.check_outcomes(table.outcomes, confirmed)
        except RowError as error:
            raise locate(error, table, table.experts) from None
        starts = task.split(table.starts)
        if np.diff(starts).max() > limits.BLOCK_ROWS:
            raise TooLargeError(f"A block has at most {limits.BLOCK_ROWS:,} rows. Use a shorter block.")
        known = ~np.isnan(np.fmax.reduce(table.outcomes, axis=1))
        settles = np.logical_or.reduceat(known, starts[:-1])
        if settles.any():
            # The rest of the latest blocks' outcomes may still come. Before a whole block, a gap is there for good.
            # So is an old one, or a table in which every block has a gap would never be learned.
            last, whole = np.flatnonzero(settles)[-1], np.flatnonzero(np.logical_and.reduceat(known, starts[:-1]))
            recent = max(starts[last + 1] - starts[last], FEWEST_RECENT_BLOCKS)
            settles[max(whole.max(initial=-1), last - recent) + 1 :] = False
        return cls(table, starts, settles)

    def timeline(self, start: int = 0) -> Timeline:
        """Where the rounds fall in a log that goes on from the position `start`."""
        periods = (
            np.searchsorted(self.starts, self.table.starts)
            if len(self) >= len(self.table.starts)
            else np.arange(len(self) + 1)
        )
        return delayed(periods, self.settles, min(self.table.delay, len(periods)), start)

    def __len__(self) -> int:
        return len(self.settles)

    @property
    def positions(self) -> int:
        """How many the rounds take in a log."""
        return len(self) + int(self.settles.sum())

    def scored_rows(self) -> Mask:
        return np.asarray(np.repeat(self.settles, np.diff(self.starts)) & ~np.isnan(self.table.outcomes).all(axis=1))

    def form(self, task: Task) -> int:
        """How a client would have written these rounds."""
        return BLOCK * (len(self) < len(self.table.predictions)) | task.table_form

    def ids(self) -> list[str]:
        """One a round. Rounds that share a period are numbered within it."""
        if len(self.starts) == len(self.table.starts):
            return self.table.ids
        sizes = zip(self.table.ids, np.diff(self.table.starts).tolist(), strict=True)
        return [name if size == 1 else f"{name[:120]}+{row + 1}" for name, size in sizes for row in range(size)]


def as_told(table: Table, task: Task) -> Table:
    """A table of gains or rewards, as one of losses."""
    return replace(table, outcomes=task.opposite(table.outcomes)) if task.of_gains else table


def locate(error: RowError, table: Table, names: Sequence[str]) -> InvalidError:
    return error.worded(names, f"Row {table.lines[error.row]}")


def columns_for(values: Array, experts: Sequence[str], names: Sequence[str]) -> Array:
    """Moves the last axis from the order of `experts` to that of `names`. Those not in it are asleep."""
    if experts == names:
        return values
    if values[..., 0].size * len(names) > limits.TABLE_CELLS:
        raise TooLargeError(f"With the session's experts, the table has over {limits.TABLE_CELLS:,} cells. Split it.")
    places = {name: place for place, name in enumerate(experts)}
    moved = np.take(values, [places.get(name, 0) for name in names], axis=-1)
    moved[..., [name not in places for name in names]] = np.nan
    return moved
