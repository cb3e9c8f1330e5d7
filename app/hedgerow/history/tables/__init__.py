"""Read a user's file of past rounds into arrays. `docs/tables.md` gives the rules."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from hedgerow.contract.base import Label, TaskName
from hedgerow.contract.tables import Reading, TableOptions
from hedgerow.history.tables.arrange import arrange
from hedgerow.history.tables.columns import assign_roles
from hedgerow.history.tables.files import open_grid
from hedgerow.history.tables.periods import changes, split_periods
from hedgerow.history.tables.table import Table
from hedgerow.history.tables.values import read_values

__all__ = ["Table", "read_tables"]


def read_tables(
    path: Path,
    options: TableOptions,
    task: TaskName | None = None,
    labels: Sequence[Label] | None = None,
    levels: Sequence[float] | None = None,
) -> tuple[list[Table], Reading]:
    """One table a series, in the order of their names. What a session does not fix is inferred."""
    with open_grid(path, options) as grid:
        roles = assign_roles(grid, options)
        values = read_values(grid, roles, options, task, labels, levels)
        rows = arrange(grid, roles, values, options)
    used = {roles.time, roles.outcome, roles.series, roles.expert, *values.columns}
    task, labels, levels = values.task, values.labels, values.levels
    del values  # Its copy of the cells need not be held while the ids are written.

    starts, ids = split_periods(rows.times, rows.series, options)
    bounds = [*np.flatnonzero(changes(rows.series[starts])), len(starts)]
    starts = np.append(starts, len(rows.lines))
    tables = []
    for first, last in pairwise(bounds):
        span = slice(starts[first], starts[last])
        offsets = starts[first : last + 1] - starts[first]
        answered = np.flatnonzero(~np.isnan(rows.outcomes[span]).all(axis=1))
        tables.append(
            Table(
                series=rows.series_names[rows.series[span.start]] if rows.series_names else None,
                task=task,
                experts=rows.experts,
                labels=labels,
                levels=levels,
                ids=ids[first:last],
                timed=roles.time is not None,
                starts=offsets,
                predictions=rows.predictions[span],
                outcomes=rows.outcomes[span],
                known=int(np.searchsorted(offsets, answered[-1], side="right")) if len(answered) else 0,
                delay=options.delay or 0,
                lines=rows.lines[span],
            )
        )
    return tables, Reading(
        format=grid.format,
        form="wide" if roles.expert is None else "long",
        task=task,
        time=None if roles.time is None else grid.names[roles.time],
        outcome=None if roles.outcome is None else grid.names[roles.outcome],
        experts=rows.experts,
        labels=labels,
        levels=levels,
        series=len(tables),
        periods=len(ids),
        rows=len(rows.lines),
        open_periods=len(ids) - sum(table.known for table in tables),
        block=options.block,
        delay=options.delay or 0,
        skipped={"no expert has a value": rows.skipped} if rows.skipped else {},
        ignored=[name for column, name in enumerate(grid.names) if column not in used],
        resorted=rows.resorted,
    )
