"""Read a user's file of past rounds into arrays. `docs/tables.md` gives the rules."""

from collections.abc import Sequence
from pathlib import Path

from hedgerow.contract.base import Label, TaskName
from hedgerow.contract.tables import Reading, TableOptions
from hedgerow.history.tables.files import open_grid
from hedgerow.history.tables.reader import Source
from hedgerow.history.tables.table import Table
from hedgerow.history.tables.tasks import reader_for

__all__ = ["Table", "read_tables"]


def read_tables(
    path: Path,
    options: TableOptions,
    task: TaskName | None = None,
    labels: Sequence[Label] | None = None,
    levels: Sequence[float] | None = None,
    prices: Path | None = None,
) -> tuple[list[Table], Reading]:
    """One table a series, in the order of their names. What a session does not fix is inferred."""
    with open_grid(path, options) as grid:
        source = Source(grid, options, labels, levels, prices)
        return reader_for(source, task).read(source)
