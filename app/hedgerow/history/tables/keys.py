"""Read the columns that make up a row's key: its series, and its times."""

from collections.abc import Sequence
from datetime import timedelta, timezone

import numpy as np

from hedgerow import limits
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables.calendar import KINDS, Calendar
from hedgerow.history.tables.columns import find_column
from hedgerow.history.tables.grid import Grid, quoted, tidy
from hedgerow.history.tables.layout import Layout, series_name
from hedgerow.history.tables.rows import read_series
from hedgerow.history.tables.table import Ints, Mask
from hedgerow.history.tables.times import DAY, Times, read_times


def column_named(grid: Grid, *names: str) -> int | None:
    """The column that has the first of these names to be present, in any letter case."""
    found = find_column(grid, [tidy(name).casefold() for name in names], range(len(grid.names)))
    return found[0] if found else None


def with_series_columns(grid: Grid, options: TableOptions, layout: Layout | None) -> TableOptions:
    """A panel's later tables need not name the columns of its series again."""
    kept = [name for name in (layout.series_columns if layout else ()) if column_named(grid, name) is not None]
    return options if options.series or not kept else options.model_copy(update={"series": kept})


def read_names(
    grid: Grid, columns: Sequence[int], rows: Ints, layout: Layout, first: bool
) -> tuple[Ints, list[str], Layout]:
    """Each row's series, the series' sorted names, and the layout with what they show.

    Unless these are the panel's `first` rows, the names are put together as the earlier ones were.
    """
    codes, names = read_series(grid, list(columns), rows)
    used = np.bincount(codes) > 0
    names = [names[code] for code in np.flatnonzero(used)] if names else [""]
    codes = (np.cumsum(used) - 1)[codes]
    if len(names) > limits.PANEL_SERIES:
        raise TooLargeError(f"The table has {len(names):,} series; the limit is {limits.PANEL_SERIES:,}.")

    given = layout.model_copy(update={"series_columns": tuple(grid.names[column].casefold() for column in columns)})
    if first:
        constants = dict(zip(given.series_columns, given.parts(names[0]), strict=True))
        layout = given.model_copy(update={"constants": constants})
    elif given.series_columns != layout.series_columns:
        renamed = _rename(names, given, layout)
        names = sorted(renamed)
        places = {name: place for place, name in enumerate(names)}
        codes = np.array([places[name] for name in renamed])[codes]

    return codes, names, with_constants(layout, names)


def with_constants(layout: Layout, names: list[str]) -> Layout:
    """The layout with only those of its constants that these series share."""
    constants = layout.constants
    for name in names:
        if not constants:
            break
        parts = dict(zip(layout.series_columns, layout.parts(name), strict=True))
        constants = {column: value for column, value in constants.items() if parts[column] == value}
    return layout.model_copy(update={"constants": constants})


def _rename(names: list[str], given: Layout, kept: Layout) -> list[str]:
    """Names made of the `given` columns, as the `kept` columns make them."""
    columns, wanted = given.series_columns, kept.series_columns
    if set(columns) <= set(wanted) <= {*columns, *kept.constants}:
        parts = (kept.constants | dict(zip(columns, given.parts(name), strict=True)) for name in names)
        return [series_name([values[column] for column in wanted]) for values in parts]
    # One column under another heading may hold whole names, as the panel's answers do.
    if len(columns) == 1 and all(len(kept.parts(name)) == len(wanted) > 0 for name in names):
        return names
    raise InvalidError(
        f"This panel's series are named by {quoted(wanted) or 'no column'}, and this table's by "
        f"{quoted(columns) or 'no column'}. Give the table the same columns, and name them as `series`."
    )


def read_keyed_times(
    grid: Grid, column: int, rows: Ints, options: TableOptions, calendar: Calendar | None, clock: int | None = None
) -> tuple[Ints, Calendar]:
    """A column of times on the calendar's scale. Without a calendar, the column shows what kind it is."""
    times = _read(grid, column, rows, options, calendar, clock)
    calendar = calendar or _calendar_of(options, times)

    def refuse(bad: Mask | bool, problem: str) -> None:
        if np.any(bad):
            raise grid.fault(rows[np.argmax(bad)], column, problem)

    kind = "number" if times.kind == "number" else "instant" if times.absolute else "date"
    if (kind, calendar.kind) == ("date", "instant") and options.timezone:
        local = Calendar(kind="instant", zone=options.timezone)
        instants = local.from_clock(times.clock)
        problem = f"happens twice or never in {options.timezone}. Write the times with their offsets from UTC."
        refuse(instants != local.from_clock(times.clock, late=True), problem)
        return instants, calendar
    advice = "Write it like them" + ", or set `timezone`" * (kind == "date" and calendar.kind == "instant")
    refuse(kind != calendar.kind, f"is not like this panel's other times, which are {KINDS[calendar.kind]}. {advice}.")
    refuse(times.order != np.floor(times.order) if kind == "number" else False, "is not a whole number.")
    return times.order.astype(np.int64), calendar


def read_vintages(grid: Grid, column: int, rows: Ints, options: TableOptions, calendar: Calendar) -> Ints:
    """When each value became known. An offset from UTC is optional here, whatever the panel's times have."""
    times = _read(grid, column, rows, options, calendar, None)
    if times.dated != (calendar.kind != "number"):
        raise grid.fault(rows[0], column, f"is not like this panel's times, which are {KINDS[calendar.kind]}.")
    in_utc = times.absolute and calendar.kind == "instant"
    return times.order if in_utc else calendar.from_clock(times.clock.astype(np.int64))


def _read(
    grid: Grid, column: int, rows: Ints, options: TableOptions, calendar: Calendar | None, clock: int | None
) -> Times:
    if options.time_format == "text":
        raise InvalidError("A panel counts periods between its times, so `time_format` cannot be `text`.")
    if calendar and calendar.kind == "number":
        options = options.model_copy(update={"time_format": "number"})
    return read_times(grid, column, rows, options, clock)


def _calendar_of(options: TableOptions, times: Times) -> Calendar:
    if not times.dated:
        return Calendar(kind="number")
    if not times.absolute and not (options.timezone and (times.clock % DAY).any()):
        return Calendar(kind="date")
    offset = timezone(timedelta(microseconds=int(times.clock[0] - times.order[0])))
    return Calendar(kind="instant", zone=options.timezone or times.zone or str(offset))
