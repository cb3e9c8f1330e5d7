"""Which task a table shows."""

from collections.abc import Sequence

import numpy as np

from hedgerow.contract.base import Label, TaskName
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.columns import Roles
from hedgerow.history.tables.grid import Grid
from hedgerow.history.tables.labels import labels_in
from hedgerow.history.tables.names import BOUND, level_of, suffix_of
from hedgerow.history.tables.reader import Source, TaskReader
from hedgerow.history.tables.table import Floats, is_whole
from hedgerow.history.tables.values import Values, holds_text
from hedgerow.tasks import TASKS, part_of


def reader_of(task: str) -> TaskReader:
    reader: type[TaskReader] = part_of(TASKS[task], "reading", TaskReader)
    return reader()


def reader_for(source: Source, task: TaskName | None) -> TaskReader:
    names = {name.casefold() for name in source.grid.names}
    if source.prices or (task is None and {"asset", "position"} <= names and source.roles.outcome is None):
        if task not in (None, "positions"):
            raise InvalidError(f"prices: only a table of positions takes them apart, and this one's task is {task}.")
        return reader_of("positions")
    if task is None and source.options.values is None:
        source.check_roles(None)
    reader = reader_of(task or ("portfolio" if source.options.values else _infer(source)))
    if source.options.values and not reader.takes_prices:
        raise InvalidError(f"`values` says what a table of assets holds, and this table's task is {task}.")
    return reader


def read_values(
    grid: Grid,
    roles: Roles,
    options: TableOptions,
    task: TaskName | None = None,
    labels: Sequence[Label] | None = None,
    levels: Sequence[float] | None = None,
) -> Values:
    """The cells alone, for a reader that arranges the rows itself. It needs no column of outcomes."""
    source = Source(grid, options, labels, levels)
    source.roles = roles
    return reader_of(task or _infer(source)).values(source)


def _infer(source: Source) -> TaskName:
    values = source.values
    names = values.numeric_names()
    levelled = [name for name in names if level_of(name) is not None]
    if source.roles.quantile is not None or (names and levelled == names):
        return "quantiles"
    if not all(map(BOUND.fullmatch, levelled)):
        raise InvalidError("Only some experts are named like `expert:level`. Set `task`, or `ignore` the rest.")
    if values.outcomes is None or source.roles.cutoff is not None:
        return "forecast"
    known = values.outcomes[~np.isnan(values.outcomes)]
    if not len(known):
        raise InvalidError("No row has an outcome, so the table does not show its task. Set `task`.")
    suffixes = {suffix_of(name) for name in names} - {None}
    if suffixes and suffixes & set(labels_in(source.grid, source.outcome)):
        return "probability"

    is_worded = holds_text(source.grid, source.outcome, values.outcomes[None])[0]
    if not (is_worded or np.isin(known, (-1, 0, 1)).all()):
        return "forecast"
    # Scores or years beside the experts must not turn labels into numbers. The task's reader refuses them by name.
    experts = [cells for cells in values.cells if not _holds_counts(cells)] if len(set(known)) > 1 else []
    numbers = np.concatenate(experts or list(values.cells))
    numbers = numbers[np.isfinite(numbers)]
    are_fractions = len(numbers) and ((numbers >= 0) & (numbers <= 1)).all()
    if is_worded:
        return "probability" if are_fractions else "vote"
    if np.isin(numbers, (-1, 0, 1) if -1 in known else (0, 1)).all():
        return "vote"
    return "probability" if are_fractions and not {-1, 0} <= set(known) else "forecast"


def _holds_counts(cells: Floats) -> bool:
    return is_whole(cells) and bool(np.mean(np.abs(cells[np.isfinite(cells)]) > 1) > 0.25)
