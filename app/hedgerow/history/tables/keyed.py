"""What reading a panel's tables gives, and what the panel keeps so that later ones are read the same way."""

import re
from dataclasses import dataclass, replace
from datetime import timezone
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from hedgerow import limits
from hedgerow.contract.base import TaskName
from hedgerow.contract.tables import Reading, TableOptions
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables.calendar import KINDS, Calendar
from hedgerow.history.tables.columns import column_named, series_name
from hedgerow.history.tables.grid import Grid, quoted
from hedgerow.history.tables.rows import sort_names
from hedgerow.history.tables.table import Floats, Ints, Mask
from hedgerow.history.tables.times import DAY, MICROSECOND, Times


class Layout(BaseModel):
    model_config = ConfigDict(frozen=True)

    calendar: Calendar
    series_columns: tuple[str, ...] = ()  # The columns that make up a series' name, in order.
    # The columns that have held one value so far. A table may leave them out, as a hub's truth does its `target`.
    constants: dict[str, str] = {}
    first_horizon: int | None = None  # A hub's or a nowcast's number for its first horizon.

    @classmethod
    def shown_by(cls, times: Times, options: TableOptions) -> Self:
        if not times.dated:
            return cls(calendar=Calendar(kind="number"))
        if not times.absolute and not (options.timezone and (times.clock % DAY).any()):
            return cls(calendar=Calendar(kind="date"))
        offset = timezone(int(times.clock[0] - times.order[0]) * MICROSECOND) if times.absolute else None
        return cls(calendar=Calendar(kind="instant", zone=options.timezone or times.zone or str(offset)))

    def horizon_number(self, horizon: int) -> int:
        """What users call the horizon that is counted from 1 here. A hub may count from 0 or -1."""
        return horizon if self.first_horizon is None else horizon - 1 + self.first_horizon

    def parts(self, name: str) -> list[str]:
        """A series' value in each of `series_columns`."""
        if len(self.series_columns) < 2:
            return [name] * len(self.series_columns)
        return [re.sub(r"\\(.)", r"\1", part) for part in re.findall(r"((?:\\.|[^\\/])*)/", name + "/")]

    def options_for(self, grid: Grid, options: TableOptions) -> TableOptions:
        """A later table need not name the columns of its series again, nor say that its times are just numbers."""
        kept = [name for name in self.series_columns if column_named(grid, name) is not None]
        numbers = {"time_format": "number"} if self.calendar.kind == "number" else {}
        return options.model_copy(update={"series": options.series or kept, **numbers})

    def naming(self, columns: list[str], series: Ints, names: list[str], first: bool) -> tuple[Ints, list[str], Self]:
        """The rows' series, their names and the new layout. After the `first` table, names follow the earlier ones."""
        if len(names) > limits.PANEL_SERIES:
            raise TooLargeError(f"The table has {len(names):,} series; the limit is {limits.PANEL_SERIES:,}.")
        given = self.model_copy(update={"series_columns": tuple(map(str.casefold, columns))})
        if first:
            constants = dict(zip(given.series_columns, given.parts(names[0]), strict=True))
            return series, names, given.model_copy(update={"constants": constants}).shared_by(names)
        if given.series_columns != self.series_columns:
            series, names = sort_names(series, self._renamed(names, given))
        return series, names, self.shared_by(names)

    def shared_by(self, names: list[str]) -> Self:
        """The layout with only those of its constants that these series share."""
        constants = self.constants
        for name in names:
            if not constants:
                break
            parts = dict(zip(self.series_columns, self.parts(name), strict=True))
            constants = {column: value for column, value in constants.items() if parts[column] == value}
        return self if constants == self.constants else self.model_copy(update={"constants": constants})

    def _renamed(self, names: list[str], given: "Layout") -> list[str]:
        columns, wanted = given.series_columns, self.series_columns
        if set(columns) <= set(wanted) <= {*columns, *self.constants}:
            parts = (self.constants | dict(zip(columns, given.parts(name), strict=True)) for name in names)
            return [series_name([values[column] for column in wanted]) for values in parts]
        # One column under another heading may hold whole names, as the panel's answers do.
        if len(columns) == 1 and all(len(self.parts(name)) == len(wanted) > 0 for name in names):
            return names
        raise InvalidError(
            f"This panel's series are named by {quoted(wanted) or 'no column'}, and this table's by "
            f"{quoted(columns) or 'no column'}. Give the table the same columns, and name them as `series`."
        )


def check_keys(count: int) -> None:
    if count > limits.PANEL_ROWS:
        raise TooLargeError(f"The table has {count:,} keys; the limit is {limits.PANEL_ROWS:,}. Split it.")


def on_calendar(grid: Grid, column: int, rows: Ints, times: Times, calendar: Calendar, zone: str | None) -> Ints:
    """A column's times on the calendar's scale. `zone` is that of those with no offset from UTC."""

    def refuse(bad: Mask | bool, problem: str) -> None:
        if np.any(bad):
            raise grid.fault(rows[np.argmax(bad)], column, problem)

    if times.kind == "text":
        raise InvalidError("A panel counts the steps between its times, so `time_format` cannot be `text`.")
    kind = "number" if times.kind == "number" else "instant" if times.absolute else "date"
    if (kind, calendar.kind) == ("date", "instant") and zone:
        early, late = (Calendar(kind="instant", zone=zone).from_clock(times.clock, late) for late in (False, True))
        problem = f"happens twice or never in {zone}. Write the times with their offsets from UTC."
        refuse(early != late if times.repeated is None else early > late, problem)
        return early if times.repeated is None else np.where(times.repeated, late, early)
    advice = "Write it like them" + ", or set `timezone`" * (kind == "date" and calendar.kind == "instant")
    refuse(kind != calendar.kind, f"is not like this panel's other times, which are {KINDS[calendar.kind]}. {advice}.")
    refuse(kind == "number" and times.order % 1 != 0, "is not a whole number.")
    return np.asarray(times.order if times.absolute else times.clock, np.int64)


@dataclass(frozen=True, eq=False, kw_only=True)
class Keyed:
    """Rows that each belong to a series and a time. Every array has one entry a row."""

    layout: Layout
    series_names: list[str]  # Sorted. A table with no column of series has one, named "".
    series: Ints  # Places in `series_names`.
    times: Ints

    def __len__(self) -> int:
        return len(self.times)

    @property
    def calendar(self) -> Calendar:
        return self.layout.calendar

    def take(self, rows: Ints | Mask | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return self
        arrays: dict[str, Any] = {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)}
        return replace(self, **{name: array[rows] for name, array in arrays.items()})

    def describe(self, row: int) -> str:
        """The row's key, for a message."""
        name = self.series_names[self.series[row]]
        return f"series {name!r:.80}, " * bool(name) + f"time {self.calendar.spell_one(self.times[row])}"


@dataclass(frozen=True)
class Hub:
    """How a hub's files were laid out, which a submission must repeat."""

    types: dict[str, str]  # Those of its columns, in its order.
    time_column: str  # Empty if it has none.
    round_column: str
    output_type: str
    other_rows: int  # Those that were not read.


@dataclass(frozen=True, eq=False, kw_only=True)
class Keys(Keyed):
    cutoffs: Ints
    hub: Hub | None = None
    hub_rounds: Ints | None = None  # The reference dates.
    hub_horizons: Ints | None = None

    def advice_on_known(self, row: int) -> str:
        """The advice for a row whose outcome is known. Some hubs collect a horizon that is already published."""
        if self.hub_horizons is None:
            return ""
        horizon = self.hub_horizons[row]
        return f" If the hub's horizon {horizon} is always published by then, set `first_horizon` to {horizon + 1}."

    def describe(self, row: int) -> str:
        return f"{super().describe(row)}, cutoff {self.calendar.spell_one(self.cutoffs[row])}"


@dataclass(frozen=True, eq=False, kw_only=True)
class Forecasts(Keys):
    """In the order sent. No two rows have one key, and some expert is awake in each."""

    task: TaskName
    horizons: Ints
    experts: list[str]  # Sorted.
    levels: list[float] | None
    predictions: Floats  # [row, level, expert], with NaN where the expert is asleep.
    outcomes: Floats | None  # NaN where unknown. Rows of one series and time agree.
    lines: Ints  # Each row's number in the user's file.
    reading: Reading


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcomes(Keyed):
    """Sorted by series, time and vintage, with one row for each."""

    values: Floats
    as_of: Ints | None  # When each value became known.
    lines: Ints
