"""Read the experts' cells and the outcomes as numbers, and leave out the columns that hold something else."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from hedgerow import limits
from hedgerow.contract.base import Label, TaskName
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.columns import HORIZON, ISSUE, Roles, chosen_experts, expert_of
from hedgerow.history.tables.grid import Grid, quoted
from hedgerow.history.tables.strays import refuse_keys
from hedgerow.history.tables.table import Floats, Ints, Mask, is_whole
from hedgerow.history.tables.times import ANY_CLOCK, BARE_CLOCK, holds_dates

NOT_A_NUMBER = (
    f"is not a number within ±{limits.MAGNITUDE:g}. Correct it or, if it marks a missing value, list it in `missing`."
)
MOST_INSPECTED = 50
"""Telling whether a column holds times takes several queries, so only so many columns are asked."""


@dataclass
class Values:
    """The cells of the file's rows, before they are sorted or pivoted."""

    columns: list[int]
    cells: Floats  # [columns, rows]
    outcomes: Floats | None  # [rows]
    names: list[str]  # Such as `expert` or `expert:level`: one a column, or the long form's distinct ones.
    codes: Ints | None  # In the long form, each row's index in `names`, or -1 if it is left out.
    task: TaskName = "forecast"
    labels: list[Label] | None = None
    levels: list[float] | None = None
    depth: int = 1  # How many numbers each expert gives for a row.
    slots: list[tuple[str, int]] = field(default_factory=list)  # Each name's expert, and label or level.
    left_out: list[str] = field(default_factory=list)  # The long form's names that were dropped.
    skipped: dict[str, int] = field(default_factory=dict)  # Counts of the long form's dropped rows, by reason.
    trusted: Collection[str] = ()  # The experts that an option or a session names. They are not judged.

    def judged(self, names: Sequence[str]) -> Mask:
        return np.array([name not in self.trusted and expert_of(name) not in self.trusted for name in names], bool)

    def filled(self) -> Mask:
        """Whether each of the file's rows has a prediction."""
        filled: Mask = ~np.isnan(self.cells[0])
        return filled if filled.all() else np.asarray(~np.isnan(self.cells).all(axis=0))

    def keep(self, kept: Mask | list[bool]) -> None:
        """Leave out the other names: columns of a wide table, or rows of a long one."""
        places = np.flatnonzero(kept)
        if not len(places):
            raise InvalidError("No column holds an expert's values.")
        if len(places) == len(self.names):
            return
        if self.codes is None:
            self.columns, self.cells = [self.columns[place] for place in places], self.cells[places]
        else:
            self.left_out += [name for name, is_kept in zip(self.names, kept, strict=True) if not is_kept]
            self.codes = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)[self.codes]
            self.cells[0, self.codes < 0] = np.nan
        self.names = [self.names[place] for place in places]

    def drop_empty(self) -> None:
        if self.codes is None:
            self.keep([not (np.isnan(cells[0]) and np.isnan(cells).all()) for cells in self.cells])

    def place(self, indexes: list[int | None], choices: Sequence[Label], kind: str) -> None:
        """`indexes` holds each name's label or level, as its place among `choices`."""
        taken: dict[tuple[str, int], str] = {}
        for name, index in zip(self.names, indexes, strict=True):
            if index is None:
                among = f", with a {kind} among {quoted(choices)}" if choices else ""
                advice = " Rename the column, or list it in `ignore`." * (self.codes is None)
                raise InvalidError(f"{quoted([name])} is not named like `expert:{kind}`{among}.{advice}")
            if (other := taken.setdefault((expert_of(name), index), name)) != name:
                raise InvalidError(f"{quoted([other, name])} name the same expert and {kind}. Remove one.")
        self.slots = list(taken)

    def numeric_names(self) -> list[str]:
        """The names, without those of columns that hold no number."""
        if self.codes is not None:
            return self.names
        return [name for name, cells in zip(self.names, self.cells, strict=True) if _has_number(cells)]


def read_cells(grid: Grid, roles: Roles, options: TableOptions, known: Collection[str], unit: str = "") -> Values:
    """Cells that hold no number are infinite. A number may end in `unit`. `known` are a session's experts."""
    columns = roles.values
    numbers = grid.numbers(columns + ([] if roles.outcome is None else [roles.outcome]), options.decimal, unit=unit)
    cells, outcomes = numbers[: len(columns)], None if roles.outcome is None else numbers[-1].copy()
    if roles.expert is None:
        names = [grid.names[column] for column in columns]
        trusted = {*known, *([*names, *map(expert_of, names)] if options.experts or grid.recorded else ())}
        values = Values(columns, cells, outcomes, names, None, trusted=trusted)
        _drop_times(grid, roles, values)
        refuse_keys(values.cells, values.names, values.judged(values.names), roles.time is not None)
        return values

    codes, words = grid.words([roles.expert])
    filled = ~np.isnan(cells[0])
    if not filled.any():
        raise InvalidError("No expert has a value in any row.")
    grid.refuse(filled & (codes[0] == 0) & (words[0] == ""), [roles.expert], "names no expert.")
    grid.refuse_respellings([roles.expert], codes, words)
    values = Values(columns, cells, outcomes, words, codes[0], trusted={*known, *(words if options.experts else ())})
    kept = np.bincount(codes[0, filled], minlength=len(words)) > 0
    if options.experts:
        kept &= np.isin(range(len(words)), chosen_experts(words, options, "expert"))
    values.keep(kept)
    values.left_out = list(filter(None, values.left_out))
    return values


def holds_text(grid: Grid, columns: list[int], cells: Floats) -> Mask:
    """Whether each column holds words, as opposed to numbers, even spoiled ones such as `12 MW`."""
    text = _without_numbers(cells)
    suspects = np.flatnonzero(text)
    numeral = r"regexp_matches(cell, '(?i)(^|[^\pL\d_])\d|^[+-]?(nan|inf|infinity)$|^#')"
    numerals = grid.select([columns[i] for i in suspects], numeral).sum(axis=1)
    text[suspects] = 2 * numerals <= np.isinf(cells[suspects]).sum(axis=1)
    return text


def require_numbers(grid: Grid, values: Values) -> None:
    """Leave out the columns of remarks and the empty ones, and refuse any other cell that is no number."""
    if values.codes is None and (judged := values.judged(values.names)).any():
        text = holds_text(grid, values.columns, values.cells) & judged
        dropped = [name for name, is_text in zip(values.names, text, strict=True) if is_text]
        values.keep(~text)
        values.drop_empty()
        names_experts = {"expert", "model", "forecaster"} & {name.casefold() for name in dropped}
        if dropped and values.judged(values.names).all() and (len(values.columns) == 1 or names_experts):
            raise InvalidError(
                f"The table may be in the long form, with experts' names in {quoted(dropped)}. If so, name the "
                "columns `expert` and `prediction`. If not, list the text columns in `ignore`."
            )
        for place in np.flatnonzero(_without_numbers(values.cells))[:1]:
            # Hourly rows would no longer show that they are hourly if their times were ignored.
            if ANY_CLOCK.search(grid.first_text(values.columns[place])):
                advice = " If the column holds the times, write them like 2024-01-31 06:00 and name it as `time`."
            else:
                advice = " If the column is no expert's, list it in `ignore`."
            grid.refuse(np.isinf(values.cells[place]), [values.columns[place]], NOT_A_NUMBER + advice)
    values.drop_empty()
    grid.refuse(np.isinf(values.cells), values.columns, NOT_A_NUMBER)


def _has_number(cells: Floats) -> bool:
    return bool(np.isfinite(cells[0]) or np.isfinite(cells).any())  # The first cell nearly always spares the pass.


def _without_numbers(columns: Floats) -> Mask:
    """Whether each column holds something, but no number."""
    return np.array([not _has_number(cells) and np.isinf(cells).any() for cells in columns], bool)


def _drop_times(grid: Grid, roles: Roles, values: Values) -> None:
    """A further column of dates, or one of horizons, is no expert. What it says of overlap is checked later."""
    dropped = np.zeros(len(values.names), dtype=bool)
    suspects = np.flatnonzero(_without_numbers(values.cells))[:MOST_INSPECTED].tolist()
    if suspects and not (roles.outcome is not None and holds_dates(grid, roles.outcome)):
        dropped[suspects] = [holds_dates(grid, values.columns[place]) for place in suspects]
        dates = [values.columns[place] for place in np.flatnonzero(dropped)]
        _refuse_unnamed_times(grid, roles, dates, [values.columns[place] for place in suspects])
    for place in np.flatnonzero(values.judged(values.names)):
        if HORIZON.fullmatch(values.names[place]) or ISSUE.fullmatch(values.names[place]):
            dropped[place] |= place in suspects or is_whole(values.cells[place])
    values.keep(~dropped)


def _refuse_unnamed_times(grid: Grid, roles: Roles, dates: list[int], others: list[int]) -> None:
    if roles.time is None and dates:
        raise InvalidError(f"The column {quoted([grid.names[dates[0]]])} holds times. Name the rows' own as `time`.")
    if roles.time is None or roles.clock is not None:
        return
    clocks = [column for column in [roles.time, *others] if BARE_CLOCK.fullmatch(grid.first_text(column))]
    days = [column for column in [roles.time, *dates] if column not in clocks]
    if clocks and days and not ANY_CLOCK.search(grid.first_text(days[0]).removesuffix("00:00:00")):
        raise split_times(grid, days[0], clocks[0])


def split_times(grid: Grid, date: int, clock: int) -> InvalidError:
    both = f"{grid.names[date]},{grid.names[clock]}"
    return InvalidError(f"The date and the time of day are in two columns. Name both as `time`: {quoted([both])}.")
