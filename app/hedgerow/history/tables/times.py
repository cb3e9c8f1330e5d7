"""Read a column of times."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.grid import Grid, quoted
from hedgerow.history.tables.table import Floats, Ints, Mask

SECOND = 10**6
HOUR = 3600 * SECOND
DAY = 24 * HOUR
NO_TIME = np.iinfo(np.int64).min

Kind = Literal["number", "text", "datetime", "month", "quarter"]

OFFSET = r"(:\d\d(?:\.\d+)?) ?(Z|UTC|[+-]\d\d(?::?\d\d)?)$"
CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
SERIAL_1970 = 25569  # Spreadsheets count days from the end of 1899.


def _strptime(*dates: str, clocks: tuple[str, ...] = CLOCKS, text: str = "cell") -> str:
    return f"try_strptime({text}, {[date + clock for date in dates for clock in clocks]})"


def _matching(pattern: str, sql: str) -> str:
    return f"CASE WHEN regexp_full_match(cell, '{pattern}') THEN {sql} END"


def _numerals(pattern: str, *dates: str) -> str:
    """Three numbers between slashes, points or dashes."""
    return _matching(pattern, _strptime(*dates, text=r"regexp_replace(cell, '^(\d+).(\d+).', '\1/\2/')"))


_QUARTER = r"make_date(regexp_extract(cell, '\d{4}')::INT, 3 * regexp_extract(cell, '[Qq](\d)', 1)::INT - 2, 1)"
_NAMED_MONTHS = [form.replace("%b", month) for month in ("%b", "%B") for form in ("%d %b", "%b %d,", "%b %d")]

# Each spelling is SQL that turns `cell`, less any offset, into a timestamp or null.
SPELLINGS: dict[str, tuple[Kind, str]] = {
    "iso": ("datetime", _matching(r"\d{4}-\d\d?-\d\d?([T ][\d:.]+)?", "try_cast(cell AS TIMESTAMP)")),
    "year-first": ("datetime", _numerals(r"\d+[./-]\d+[./-].*", "%y/%m/%d", "%Y/%m/%d")),
    "day-first": ("datetime", _numerals(r"\d+[./-]\d+[./-]\d\d.*", "%d/%m/%y", "%d/%m/%Y")),
    "month-first": ("datetime", _numerals(r"\d+[./-]\d+[./-]\d\d.*", "%m/%d/%y", "%m/%d/%Y")),
    "named": ("datetime", _strptime(*(f"{day} %Y" for day in _NAMED_MONTHS), "%d-%b-%y", "%d-%b-%Y")),
    "week": ("datetime", _strptime("%G-W%V-%u", "%GW%V-%u", clocks=("",), text="cell || '-1'")),
    "month": ("month", _strptime("%Y-%m", "%Y/%m", "%YM%m", "%m/%Y", "%b %Y", "%B %Y", clocks=("",))),
    "quarter": ("quarter", _matching(r"(?i)\d{4}[ -]?Q[1-4]|Q[1-4][ -]?\d{4}", _QUARTER)),
}
RIVALS = ("year-first", "day-first", "month-first")
COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


@dataclass(frozen=True)
class Times:
    """Dates are microseconds since 1970. `order` sorts the rows, and `clock` is what a wall clock showed."""

    kind: Kind
    order: NDArray[Any]
    clock: NDArray[Any]
    absolute: bool = False  # Whether `order` is UTC.
    words: list[str] | None = None  # For text, what `clock` counts in.

    @property
    def dated(self) -> bool:
        return self.kind not in ("number", "text")

    def take(self, rows: Ints) -> "Times":
        order = self.order[rows]
        return replace(self, order=order, clock=order if self.clock is self.order else self.clock[rows])


def holds_dates(grid: Grid, column: int, epochs: bool) -> bool:
    first = grid.fetch(f"SELECT cell FROM ({grid.stack([column])}) WHERE cell != '' LIMIT 1")
    if not len(first):
        return False
    if re.fullmatch(r"-?\d+", first[0]):
        # pandas writes a date index to JSON as milliseconds.
        return epochs and grid.format == "json" and len(first[0]) >= 11
    return bool(_spellings(grid, first[0]))


def read_times(grid: Grid, column: int, rows: Ints, options: TableOptions) -> Times:
    """The times of `rows`. Other rows' cells may hold anything."""
    reader = _Reader(grid, column, rows, options)
    if options.timezone and not len(grid.fetch("SELECT 1 FROM pg_timezone_names() WHERE name = ?", options.timezone)):
        raise InvalidError(f"`timezone` {quoted([options.timezone])} is unknown. Give one like Europe/Berlin.")
    if options.time_format == "text":
        return reader.words()
    if grid.types[column] == "TIMESTAMP WITH TIME ZONE":
        return reader.instants()
    if grid.types[column].startswith(("DATE", "TIMESTAMP")):
        clock = reader.micros(f"c{column}", "cells")
        reader.refuse(clock == NO_TIME, "is not a time.")
        return Times("datetime", clock, clock)
    if re.fullmatch(r"[+-]?\d+([.,]\d+)?(e[+-]?\d+)?", grid.text(rows[0], column), re.IGNORECASE):
        return reader.numbers()
    return reader.dates()


def _without_offset(query: str) -> str:
    return rf"SELECT regexp_replace(cell, '{OFFSET}', '\1') AS cell FROM ({query})"


def _spellings(grid: Grid, text: str) -> list[str]:
    """Those that fit `text`: just one, unless its numbers could stand in several orders."""
    fitting = []
    for name, (_, sql) in SPELLINGS.items():
        if grid.fetch(f"SELECT year({sql}) >= 1000 IS TRUE FROM ({_without_offset('SELECT ? AS cell')})", text)[0]:
            fitting.append(name)
        if fitting and name not in RIVALS[:-1]:
            break
    return fitting


@dataclass(frozen=True)
class _Reader:
    grid: Grid
    column: int
    rows: Ints
    options: TableOptions

    def refuse(self, bad: Mask, problem: str) -> None:
        if bad.any():
            raise self.grid.fault(self.rows[bad.argmax()], self.column, problem)

    def micros(self, timestamp: str, source: str) -> Ints:
        micros = f"CASE WHEN year({timestamp}) BETWEEN 1000 AND 9999 THEN epoch_us({timestamp}) END"
        return self.grid.fetch(f"SELECT coalesce({micros}, {NO_TIME}) FROM {source}")[self.rows]

    def parse(self, sql: str, cells: str) -> Ints:
        # A year such as `68` would be taken for 2068, and sorted after `69`.
        stamp = "CASE WHEN year(stamp) < 2050 OR year(stamp)::VARCHAR IN cell THEN stamp END"
        return self.micros("stamp", f"(SELECT {stamp} AS stamp FROM (SELECT cell, {sql} AS stamp FROM ({cells})))")

    def in_zone(self, utc: Ints, zone: str | None, written: Ints) -> Times:
        if zone in (None, "UTC"):
            return Times("datetime", utc, utc if zone else written, absolute=True)
        # Clocks change on a quarter hour, and ICU is slow, so it is asked once for each.
        quarters, inverse = np.unique(utc // (HOUR // 4) * (HOUR // 4), return_inverse=True)
        self.grid.db.register("quarters", {"utc": quarters})
        query = "SELECT epoch_us(timezone(?, make_timestamptz(utc))) - utc FROM quarters"
        return Times("datetime", utc, utc + self.grid.fetch(query, zone)[inverse], absolute=True)

    def instants(self) -> Times:
        utc = self.micros(f"make_timestamp(epoch_us(c{self.column}))", "cells")
        self.refuse(utc == NO_TIME, "is not a time.")
        zone = self.options.timezone or self.grid.zone
        if zone is None and self.options.block not in (None, "row"):
            raise InvalidError("The file does not say whose clock `block` should follow. Set `timezone`.")
        return self.in_zone(utc, zone, utc)

    def dates(self) -> Times:
        cells = self.grid.stack([self.column])
        names = _spellings(self.grid, self.grid.text(self.rows[0], self.column)) or ["iso"]
        if self.options.time_format in RIVALS and names[0] in RIVALS:
            names = [self.options.time_format]
        readings = [self.parse(SPELLINGS[name][1], _without_offset(cells)) for name in names]
        clock, *others = sorted(readings, key=lambda reading: np.sum(reading == NO_TIME))
        self.refuse(
            clock == NO_TIME,
            "is not a time, or is not spelled like the others. Write times like 2024-01-31 06:00, remove "
            "the row, or set `time_format` to `text` if the column just names periods in their order.",
        )
        for other in others:
            if NO_TIME not in other:
                problem = f"reads in several ways. Set `time_format` to one of {quoted(names)}."
                self.refuse(other != clock, problem)

        suffix = rf"regexp_extract(cell, '{OFFSET}', 2)"
        zoned = self.grid.select([self.column], f"regexp_matches(cell, '{OFFSET}')")[0, self.rows] > 0
        if not zoned.any():
            return Times(SPELLINGS[names[0]][0], clock, clock)
        self.refuse(~zoned, "has no offset from UTC, though other times have. Give all of them one.")
        offset = f"try_cast('1970-01-01 00:00:00' || replace({suffix}, 'UTC', 'Z') AS TIMESTAMPTZ)"
        shift = self.parse(f"make_timestamp(epoch_us({offset}))", cells)
        self.refuse(shift == NO_TIME, "has an offset that is not valid.")
        return self.in_zone(clock + shift, self.options.timezone, clock)

    def numbers(self) -> Times:
        values = self.grid.numbers([self.column], self.options.decimal)[0, self.rows]
        self.refuse(~np.isfinite(values), "is not a number, as the other times are. Correct or remove the row.")
        if self.options.time_format != "number" and (times := self._numbered_dates(values)):
            return times
        self.refuse(np.abs(values) >= 2**53, "is too large to tell from its neighbours. Set `time_format` to `text`.")
        return Times("number", values, values)

    def _numbered_dates(self, values: Floats) -> Times | None:
        low, high = values.min(), values.max()
        if self.options.time_format == "serial":
            self.refuse((values < 61) | (values > 2_958_465), "is not a spreadsheet date.")
            clock = np.round((values - SERIAL_1970) * (DAY // SECOND)).astype(np.int64) * SECOND
            return Times("datetime", clock, clock)
        if low >= SERIAL_1970 and high < SERIAL_1970 + 36525:
            problem = "may be a spreadsheet's date. Set `time_format` to `serial` if so, or else to `number`."
            raise self.grid.fault(self.rows[0], self.column, problem)
        digits = str(int(low))
        if len(digits) in COMPACT and digits.startswith(("19", "20")):
            text = f"try_cast(c{self.column} AS BIGINT)::VARCHAR"
            clock = self.micros(f"try_strptime({text}, '{COMPACT[len(digits)]}')", "cells")
            if NO_TIME not in clock:
                return Times("datetime", clock, clock)
        for per_second in (1, 10**3, 10**6, 10**9):
            if 5e8 <= high / per_second < 4e9 and low / per_second > -4e9:  # Ends between 1985 and 2096.
                utc = np.round(values * (SECOND / per_second)).astype(np.int64)
                # Without a zone they stay plain clock times, which is how pandas writes those to JSON.
                zone = self.options.timezone
                return self.in_zone(utc, zone, utc) if zone else Times("datetime", utc, utc)
        return None

    def words(self) -> Times:
        codes, words = self.grid.words([self.column])
        clock = codes[0, self.rows]
        # No word holds `+` or `@`, so spaces and repeats can be spelled with them and ids stay unique.
        usable = np.array([bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9 ._:-]{0,99}", word)) for word in words])
        self.refuse(~usable[clock], "cannot name a round. Use up to 100 letters, digits, spaces and ._:-")
        ids = [word.replace(" ", "+") for word in words]
        _, first, inverse = np.unique(clock, return_index=True, return_inverse=True)
        return Times("text", first[inverse], clock, words=ids)
