"""A table as the rounds and events of a learner. Uploads and backtests both play this."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hedgerow import limits
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables.table import Table
from hedgerow.learning.jit import Array, Indexes
from hedgerow.learning.kernel import ACCOUNT, KINDS, OPEN, SETTLE
from hedgerow.learning.tape import schedule
from hedgerow.learning.task import BLOCK, COMPACT, RowError, Task


@dataclass(frozen=True, eq=False)
class Course:
    table: Table
    starts: Indexes
    """Round r holds the rows from `starts[r]` up to `starts[r + 1]`."""
    events: Indexes
    """Openings and settlements, in order. A round whose outcome is not in is only opened."""

    @classmethod
    def of(cls, table: Table, task: Task, confirmed: bool = False) -> "Course":
        """A period is one block or, for a task that takes none, rounds that are open together."""
        try:
            task.check_predictions(table.predictions)
            task.check_outcomes(table.outcomes, confirmed)
        except RowError as error:
            raise locate(error, table, table.experts) from None
        if task.takes_blocks:
            starts, periods = table.starts, np.arange(len(table.starts))
            if np.diff(starts).max() > limits.BLOCK_ROWS:
                raise TooLargeError(f"A block has at most {limits.BLOCK_ROWS:,} rows. Use a shorter block.")
        else:
            starts, periods = np.arange(len(table.predictions) + 1), table.starts
        known = ~np.isnan(np.fmax.reduce(table.outcomes, axis=1))
        settles = np.logical_or.reduceat(known, starts[:-1])
        if settles.any():
            # Where the latest outcomes stop short of their block's end, the rest may still come.
            last = np.flatnonzero(settles)[-1]
            settles[last] = known[starts[last + 1] - 1]
        events = schedule(periods, table.known, min(table.delay, len(periods)))
        if not settles.all():
            events = events[(events % KINDS == OPEN) | settles[events // KINDS]]
        return cls(table, starts, events)

    def form(self, task: Task) -> int:
        """How a client would have written these rounds."""
        return BLOCK * (len(self.starts) <= len(self.table.predictions)) | COMPACT * (task.width == 2)

    def ids(self) -> list[str]:
        """One a round. Rounds that share a period are numbered within it."""
        if len(self.starts) == len(self.table.starts):
            return self.table.ids
        sizes = zip(self.table.ids, np.diff(self.table.starts).tolist(), strict=True)
        return [name if size == 1 else f"{name[:120]}+{row + 1}" for name, size in sizes for row in range(size)]


def with_accounts(events: Indexes, task: Task) -> Indexes:
    """A table's rounds settle in the order that they opened, so a ledger books each as it settles."""
    if not task.keeps_ledger:
        return events
    settles = np.flatnonzero(events % KINDS == SETTLE)
    return np.insert(events, settles + 1, events[settles] - SETTLE + ACCOUNT)


def locate(error: RowError, table: Table, names: Sequence[str], first_row: int = 0) -> InvalidError:
    return error.worded(names, f"Row {table.lines[first_row + error.row]}")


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
