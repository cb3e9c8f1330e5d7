"""The steps that turn a grid into tables. Each task's reader fills in those that are its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from hedgerow.contract.base import Label, TaskName
from hedgerow.contract.tables import Reading, TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.columns import Roles, assign_roles
from hedgerow.history.tables.grid import Grid, quoted
from hedgerow.history.tables.overlap import refuse_overlap
from hedgerow.history.tables.periods import split_periods
from hedgerow.history.tables.rows import Rows, arrange
from hedgerow.history.tables.table import Floats, Ints, Table, changes
from hedgerow.history.tables.values import NOT_A_NUMBER, Values, read_cells, require_numbers


@dataclass
class Source:
    """A file, with all that is known of it. Each part is worked out when it is first needed."""

    grid: Grid
    options: TableOptions
    labels: Sequence[Label] | None = None  # Those that a session fixes.
    levels: Sequence[float] | None = None
    prices: Path | None = None  # The second table, which goes with one of positions.

    @cached_property
    def roles(self) -> Roles:
        return assign_roles(self.grid, self.options)

    @cached_property
    def values(self) -> Values:
        return read_cells(self.grid, self.roles, self.options, "%" * (self.options.values == "percent"))

    @property
    def outcome(self) -> list[int]:
        """The column of outcomes, if there is one."""
        return [] if self.roles.outcome is None else [self.roles.outcome]

    def check_roles(self, task: TaskName | None, has_outcome: bool = True) -> None:
        names, roles = self.grid.names, self.roles
        if roles.cutoff is not None:
            raise InvalidError(
                f"The column {quoted([names[roles.cutoff]])} makes the table a panel, whose forecasts overlap. "
                "Only a session with `panel` set, for the task forecast or quantiles, learns from one."
            )
        if has_outcome and roles.outcome is None:
            raise InvalidError(
                f"None of the columns {quoted(names)} is called 'outcome'. Name it as `outcome`, or set "
                "`task` to `choice` or `bandit` for a table of losses, or to `portfolio` for one of assets."
            )
        if not has_outcome and roles.outcome is not None:
            name = quoted([names[roles.outcome]])
            raise InvalidError(f"A {task} table has no outcome column. List {name} in `ignore`, or change `task`.")


class TaskReader:
    """By default, each expert gives one number for a row, and the outcome is a number."""

    name: ClassVar[TaskName]
    has_outcome: ClassVar[bool] = True
    takes_prices: ClassVar[bool] = False

    def read(self, source: Source) -> tuple[list[Table], Reading]:
        grid, roles, options = source.grid, source.roles, source.options
        source.check_roles(self.name, self.has_outcome)
        values = self.values(source)
        rows = arrange(grid, roles, values, options)
        values.cells = np.empty((0, 0))  # The rows hold a copy, and a large table should not be held twice.
        rows = self.finish(source, rows)
        starts, ids = split_periods(rows.times, rows.series, options)
        refuse_overlap(grid, roles, rows, starts, options)
        tables = self._tables(source, rows, starts, ids)
        return tables, describe(source, rows, tables)

    def values(self, source: Source) -> Values:
        values = source.values
        values.task = self.name
        self.read_cells(source, values)
        values.slots = values.slots or [(name, 0) for name in values.names]
        if values.outcomes is not None:
            source.grid.refuse(np.isinf(values.outcomes), source.outcome, NOT_A_NUMBER)
        return values

    def read_cells(self, source: Source, values: Values) -> None:
        """Check the file's cells, and say in `values` whose they are."""
        require_numbers(source.grid, values, source.options)

    def finish(self, source: Source, rows: Rows) -> Rows:
        """Check or convert the rows, which are now wide and in time order."""
        return rows

    def delisted(self, experts: list[str], outcomes: Floats) -> dict[str, int]:
        """See `Table.delisted`."""
        return {}

    def _tables(self, source: Source, rows: Rows, starts: Ints, ids: list[str]) -> list[Table]:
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
                    task=self.name,
                    experts=rows.experts,
                    labels=source.values.labels,
                    levels=source.values.levels,
                    ids=ids[first:last],
                    timed=source.roles.time is not None,
                    starts=offsets,
                    predictions=rows.predictions[span],
                    outcomes=rows.outcomes[span],
                    known=int(np.searchsorted(offsets, answered[-1], side="right")) if len(answered) else 0,
                    delay=source.options.delay or 0,
                    lines=rows.lines[span],
                    delisted=self.delisted(rows.experts, rows.outcomes[span]),
                )
            )
        return tables


def file_facts(grid: Grid, roles: Roles, values: Values, options: TableOptions) -> dict[str, Any]:
    """The fields of a `Reading` that do not depend on how rows are grouped."""
    used = {*roles.named(), *values.columns}
    time = [grid.names[column] for column in (roles.time, roles.clock) if column is not None]
    return {
        "format": grid.format,
        "form": "wide" if roles.expert is None else "long",
        "task": values.task,
        "time": ",".join(time) or None,
        "outcome": None if roles.outcome is None else grid.names[roles.outcome],
        "labels": values.labels,
        "levels": values.levels,
        "ignored": [name for column, name in enumerate(grid.names) if column not in used] + values.left_out,
        "passed_over": {str(line): text for line, text in grid.passed_over.items()},
        "options": options.model_dump(exclude_defaults=True),
    }


def describe(source: Source, rows: Rows, tables: list[Table]) -> Reading:
    periods = sum(len(table.ids) for table in tables)
    skipped = {**rows.skipped, "there are units, totals or notes": len(source.grid.passed_over)}
    return Reading(
        **file_facts(source.grid, source.roles, source.values, source.options),
        experts=rows.experts,
        series=len(tables),
        periods=periods,
        rows=len(rows.lines),
        open_periods=periods - sum(table.known for table in tables),
        block=source.options.block,
        delay=source.options.delay or 0,
        skipped={reason: count for reason, count in skipped.items() if count},
        resorted=rows.resorted,
        missing_outcomes=sum(map(_missing_outcomes, tables)),
        delisted={
            asset if len(tables) == 1 else f"{table.series}/{asset}": _period_of(table, row - 1)
            for table in tables
            for asset, row in table.delisted.items()
        },
    )


def _missing_outcomes(table: Table) -> int:
    answered = np.flatnonzero(~np.isnan(table.outcomes).all(axis=1))
    return int(answered[-1]) + 1 - len(answered) if len(answered) else 0


def _period_of(table: Table, row: int) -> str:
    return table.ids[int(np.searchsorted(table.starts, row, side="right")) - 1]
