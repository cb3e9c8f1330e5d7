"""A table with all that is known of it, and what each task's reader adds to the steps that all share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from hedgerow.contract.base import Label, TaskName
from hedgerow.contract.tables import Reading, TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.columns import Roles, assign_roles, column_named, find_roles
from hedgerow.history.tables.grid import Grid, quoted
from hedgerow.history.tables.hubs import is_hub, stage_hub
from hedgerow.history.tables.keyed import Hub, Layout, check_keys
from hedgerow.history.tables.periods import periods_of, warnings_of_folds
from hedgerow.history.tables.rows import RowKeys, Rows, arrange, read_keys
from hedgerow.history.tables.table import Floats, Ints, Table, changes
from hedgerow.history.tables.times import DAY, spellings_of
from hedgerow.history.tables.values import MOST_INSPECTED, NOT_A_NUMBER, Values, read_cells, require_numbers
from hedgerow.tasks import TASKS, part_of


@dataclass
class Source:
    """A file, with all that is known of it. Each part is worked out when it is first needed."""

    grid: Grid
    options: TableOptions
    labels: Sequence[Label] | None = None  # Those that a session fixes.
    levels: Sequence[float] | None = None
    prices: Path | None = None  # The second table, which goes with one of positions.
    known: Sequence[str] = ()  # A session's experts.
    needs_outcomes: bool = True
    layout: Layout | None = None
    is_panel: bool = False  # Whether a session or a column of cutoffs says so.
    hub: Hub | None = None

    def __post_init__(self) -> None:
        self.given = self.options  # As the user gave them, before a layout or a task added to them.

    @cached_property
    def roles(self) -> Roles:
        return assign_roles(self.grid, self.options, self.known)

    @cached_property
    def values(self) -> Values:
        if self.is_panel and self.roles.expert is None:  # A tiny Parquet file may have millions of rows.
            check_keys(self.grid.height)
        values = read_cells(self.grid, self.roles, self.options, self.known, "%" * (self.options.values == "percent"))
        values.trusted = {*values.trusted, *values.names} if self.hub else values.trusted
        return values

    @cached_property
    def keys(self) -> RowKeys:
        """Ask only once a task's reader has read the values."""
        return read_keys(self.grid, self.roles, self.values, self.options, self.is_panel)

    @property
    def outcome(self) -> list[int]:
        """The column of outcomes, if there is one."""
        return [] if self.roles.outcome is None else [self.roles.outcome]

    def shows_panel(self, reader: "TaskReader") -> bool:
        """Whether the table is a panel. Windows or horizons make it one, unless an option says how to make rounds."""
        if self.is_panel or not TASKS[reader.name].takes_panels or self.roles.time is None or self.options.block:
            return self.is_panel
        self.check_roles(reader.name)
        reader.values(self)
        times = self.keys.times
        if self.keys.windows is not None or self.roles.horizon is None:
            return self.keys.windows is not None and times.kind != "text"
        # Beside hourly rows, horizons may well count days.
        counts_steps = self.options.period or not (times.dated and (times.clock % DAY).any())
        overlaps = np.any(self.grid.numbers([self.roles.horizon], self.options.decimal) != 1)
        return bool(self.options.delay is None and counts_steps and overlaps and times.kind != "text")

    def check_roles(self, task: TaskName | None, has_outcome: bool = True) -> None:
        """Refuses a table that cannot be read as rounds of this task."""
        grid, roles = self.grid, self.roles
        if self.is_panel:
            raise InvalidError(f"A column of cutoffs makes the table a panel. {_only_panels()}")
        if has_outcome and self.needs_outcomes and roles.outcome is None:
            raise InvalidError(
                f"None of the columns {quoted(grid.names)} is called 'outcome'. {_advice_on_outcomes(grid)}"
            )
        if not has_outcome and roles.outcome is not None:
            name = quoted([grid.names[roles.outcome]])
            raise InvalidError(f"A {task} table has no outcome column. List {name} in `ignore`, or change `task`.")


def _only_panels() -> str:
    tasks = " or ".join(name for name, task in TASKS.items() if task.takes_panels)
    return f"Only a session with `panel` set, for the task {tasks}, learns from one."


def _advice_on_outcomes(grid: Grid) -> str:
    reshape = "Reshape the table to have a row for each time, and a column for each expert and for the outcome."
    if sum(bool(spellings_of(name)) for name in grid.names[:MOST_INSPECTED]) > 2:
        return f"Its times run across the columns. {reshape}"
    for column, name in enumerate(grid.names[:MOST_INSPECTED]):
        if (word := grid.first_text(column)).casefold() in ("actual", "actuals", "observed", "outcome"):
            return f"Its outcomes stand in rows of their own, where {quoted([name])} is {quoted([word])}. {reshape}"
    return "Name it as `outcome`. Or set `task`: `choice` or `bandit` for a table of losses, `portfolio` for assets."


class TaskReader:
    """By default, each expert gives one number for a row, and the outcome is a number."""

    name: ClassVar[TaskName]
    has_outcome: ClassVar[bool] = True
    takes_prices: ClassVar[bool] = False
    """Whether the option `values` applies."""
    needs_prices: ClassVar[bool] = False
    """Whether it reads a second table, of prices."""
    keeps_empty_rows: ClassVar[bool] = False
    output_types: ClassVar[tuple[str, ...]] = ()
    """The output types of a hub that it can use, in order of preference."""
    precedence: ClassVar[int] = 0
    """Of the readers that claim a table whose task is not named, the highest gets it."""

    def claims_columns(self, source: Source) -> bool:
        """Whether the options and the columns' names show this task."""
        return False

    def claims(self, source: Source) -> bool:
        """Whether the cells show this task. Only a panel's task is asked about a table with no outcomes."""
        return False

    def options_for(self, source: Source) -> TableOptions:
        """The options, with the columns that this task knows by name."""
        return source.options

    def read(self, source: Source) -> tuple[list[Table], Reading]:
        grid, roles, options = source.grid, source.roles, source.options
        source.check_roles(self.name, self.has_outcome)
        values = self.values(source)
        keys = read_keys(grid, roles, values, options, True) if self.keeps_empty_rows else source.keys
        rows = arrange(grid, roles, values, options, keys, self.keeps_empty_rows)
        values.cells = np.empty((0, 0))  # The rows hold a copy, and a large table should not be held twice.
        rows = self.finish(source, rows)
        self.check_experts(source, rows.experts, rows.predictions, rows.outcomes[:, 0])
        tables = self._tables(source, rows, *periods_of(grid, roles, keys, rows, options))
        warnings = warnings_of_folds(grid, roles, values, rows, options) if keys.windows is None else []
        return tables, describe(source, rows, tables, warnings)

    def values(self, source: Source) -> Values:
        if (values := source.values).slots:
            return values
        values.task = self.name
        self.read_cells(source, values)
        values.slots = values.slots or [(name, 0) for name in values.names]
        if values.outcomes is not None:
            source.grid.refuse(np.isinf(values.outcomes), source.outcome, NOT_A_NUMBER)
        return values

    def read_cells(self, source: Source, values: Values) -> None:
        """Check the file's cells, and say in `values` whose they are."""
        require_numbers(source.grid, values)

    def finish(self, source: Source, rows: Rows) -> Rows:
        """Check or convert the rows, which are now wide and in time order."""
        return rows

    def check_experts(self, source: Source, experts: list[str], predictions: Floats, outcomes: Floats | None) -> None:
        """Refuse the columns that are no expert's, in rounds and in panels. A live call has no outcomes."""

    def fit(
        self, tables: list[Table], reading: Reading, fields: Mapping[str, Any], assets: Sequence[str] = ()
    ) -> tuple[list[Table], Reading]:
        """What was read, for a learner whose task has these fields and already knows these assets."""
        return tables, reading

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
                )
            )
        return tables


def reader_of(task: str) -> TaskReader:
    return part_of(TASKS[task], "tables", TaskReader)()  # type: ignore[no-any-return]


def reader_for(source: Source, task: TaskName | None) -> TaskReader:
    """The reader of the task that is named, or else that the table shows. The source gets the options that it needs."""
    grid, options = source.grid, source.options
    readers = [reader_of(name) for name in ([task] if task else TASKS)]
    readers.sort(key=lambda reader: -reader.precedence)
    for_panels = [reader for reader in readers if TASKS[reader.name].takes_panels]
    source.is_panel |= bool(options.cutoff) or is_hub(grid) or "cutoff" in find_roles(grid, options)[0]
    if source.is_panel and not for_panels:
        raise InvalidError(f"`task` is {task}, but the table is a panel. {_only_panels()}")
    if is_hub(grid):
        output_types = tuple(kind for reader in for_panels for kind in reader.output_types)
        source.hub, source.options = stage_hub(grid, options, output_types)
    if source.layout:
        source.options = source.layout.options_for(grid, source.options)

    readers = for_panels if source.is_panel else readers
    if reader := next((reader for reader in readers if task or reader.claims_columns(source)), None):
        source.options = reader.options_for(source)
        vars(source).pop("roles", None)
    else:
        if not source.is_panel:
            source.check_roles(None)
        outcomes = source.values.outcomes
        has_outcomes = outcomes is not None and not np.isnan(outcomes).all()
        reader = next(reader for reader in (readers if has_outcomes else for_panels) if reader.claims(source))
    if source.prices and not reader.needs_prices:
        raise InvalidError(f"prices: only a table of positions takes them apart, and this one's task is {reader.name}.")
    if options.values and not reader.takes_prices:
        raise InvalidError(f"`values` says what a table of assets holds, and this table's task is {reader.name}.")
    return reader


def describe_file(source: Source, skipped: dict[str, int], **facts: Any) -> Reading:
    """`facts` are the fields that depend on how the rows were grouped."""
    grid, roles, values = source.grid, source.roles, source.values
    used = {*roles.named(), *values.columns, source.hub and column_named(grid, source.hub.round_column)}
    used -= set() if facts.get("period") else {roles.horizon}
    skipped = {
        **skipped,
        **values.skipped,
        "there are units, totals or notes": len(grid.passed_over),
        "the output type, model or round is another, or there is no time": source.hub.other_rows if source.hub else 0,
    }
    return Reading(
        format=grid.format,
        form="wide" if roles.expert is None else "long",
        task=values.task,
        time=",".join(grid.names[column] for column in (roles.time, roles.clock) if column is not None) or None,
        outcome=None if roles.outcome is None else grid.names[roles.outcome],
        series_columns=[grid.names[column] for column in roles.series],
        labels=values.labels,
        levels=values.levels,
        block=source.options.block,
        delay=source.options.delay or 0,
        skipped={reason: count for reason, count in skipped.items() if count},
        ignored=[name for column, name in enumerate(grid.names) if column not in used] + values.left_out,
        passed_over={str(line): text for line, text in grid.passed_over.items()},
        options=(source.given if source.is_panel else source.options).model_dump(exclude_defaults=True),
        **facts,
    )


def describe(source: Source, rows: Rows, tables: list[Table], warnings: Sequence[str] = ()) -> Reading:
    periods = sum(len(table.ids) for table in tables)
    return describe_file(
        source,
        rows.skipped,
        experts=rows.experts,
        series=len(tables),
        periods=periods,
        rows=len(rows.lines),
        open_periods=periods - sum(table.known for table in tables),
        unscored_series=[table.series for table in tables if table.series and not table.known][:100],
        resorted=rows.resorted,
        warnings=warnings,
        missing_outcomes=sum(map(_missing_outcomes, tables)),
    )


def _missing_outcomes(table: Table) -> int:
    answered = np.flatnonzero(~np.isnan(table.outcomes).all(axis=1))
    return int(answered[-1]) + 1 - len(answered) if len(answered) else 0
