"""Read a user's file of past rounds into arrays. `docs/tables.md` gives the rules."""

from collections.abc import Sequence
from pathlib import Path

from hedgerow.contract.base import Label, TaskName
from hedgerow.contract.tables import Reading, TableOptions
from hedgerow.history.tables.calendar import Calendar
from hedgerow.history.tables.files import open_grid, unpacked_size
from hedgerow.history.tables.forecasts import read_forecasts
from hedgerow.history.tables.history import PanelHistory, read_history, read_panel
from hedgerow.history.tables.keyed import Forecasts, Keyed, Keys, Outcomes
from hedgerow.history.tables.layout import Layout
from hedgerow.history.tables.outcomes import last_values, outcomes_in, read_outcomes, with_series_of
from hedgerow.history.tables.reader import Source
from hedgerow.history.tables.short import short_forecasts, short_outcomes
from hedgerow.history.tables.table import Table
from hedgerow.history.tables.tasks import reader_for
from hedgerow.history.tables.writer import Answers, answer_bytes, answer_rows, check_format, write_answer, write_stacked

__all__ = [
    "Answers",
    "Calendar",
    "Forecasts",
    "Keyed",
    "Keys",
    "Layout",
    "Outcomes",
    "PanelHistory",
    "Table",
    "answer_bytes",
    "answer_rows",
    "check_format",
    "last_values",
    "outcomes_in",
    "read_forecasts",
    "read_history",
    "read_outcomes",
    "read_panel",
    "read_tables",
    "short_forecasts",
    "short_outcomes",
    "unpacked_size",
    "with_series_of",
    "write_answer",
    "write_stacked",
]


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
