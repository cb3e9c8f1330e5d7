"""Read times as files spell them, and in the zones that they follow."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from hashlib import sha256
from typing import Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from numpy.typing import NDArray

from hedgerow import limits
from hedgerow.contract.base import ID_PATTERN
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.grid import ZONED_TYPES, Grid, quoted
from hedgerow.history.tables.table import Floats, Ints, Mask

Kind = Literal["number", "text", "datetime", "month", "quarter"]

SECOND = 10**6
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
EPOCH, MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
NO_TIME = -(2**63)
SERIAL_1970 = 25569  # Spreadsheets count days from the end of 1899.

NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?(e[+-]?\d+)?", re.IGNORECASE)
ANY_CLOCK = re.compile(r"\d:\d\d|\d[hH]\d\d")
BARE_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([AP]M)?(?: ?[-–] ?\d\d?:\d\d.*)?", re.IGNORECASE)
OFFSET = re.compile(r"(?:UTC)?([+-])([01]?\d|2[0-3])(?::?([0-5]\d))?")
DATE_AND_CLOCK = re.compile(r"(.+?)(?:[T ] *(\d\d?:[\d:.]+(?: ?[AaPp][Mm])?) ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?)?")
INTERVAL = re.compile(r"(.+?)(?: +(?:-|–|—|to) +|(?<=-\d\d)/|(?<=:\d\d)/|(?<=Z)/)(.+?)(?: \([A-Z/]+\))?")
ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*)?"

# The formats are of a date whose separators have all become spaces. A quarter has become its first month.
SPELLINGS: dict[str, tuple[Kind, list[str]]] = {
    "iso": ("datetime", ["%Y %m %d"]),
    "year-first": ("datetime", ["%y %m %d"]),
    "day-first": ("datetime", ["%d %m %Y", "%d %m %y"]),
    "month-first": ("datetime", ["%m %d %Y", "%m %d %y"]),
    "named": ("datetime", ["%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%d%b%Y"]),
    "week": ("datetime", ["%G W%V", "%GW%V"]),
    "month": ("month", ["%Y %m", "%YM%m", "%m %Y", "%b %Y", "%Y %b", "%b %y"]),
    "quarter": ("quarter", ["%Y Q%m", "%YQ%m", "Q%m %Y", "Q%m%Y"]),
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
    zone: str | None = None  # The zone that `clock` follows, where one is known.
    lengths: Ints | None = None  # How long each lasts, where times are written as intervals.
    repeated: Mask | None = None  # The second pass through an hour, on the night that clocks go back.

    @property
    def dated(self) -> bool:
        return self.kind not in ("number", "text")

    def take(self, rows: Ints) -> "Times":
        order = self.order[rows]
        clock = order if self.clock is self.order else self.clock[rows]
        lengths = None if self.lengths is None else self.lengths[rows]
        return replace(self, order=order, clock=clock, lengths=lengths, repeated=None)


def zone_named(name: str) -> tzinfo:
    """An offset, or any zone of the IANA database."""
    if (offset := _offset(name)) != NO_TIME:
        return timezone(offset * MICROSECOND) if offset else UTC
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise _unknown_zone(name) from None


def _unknown_zone(name: str) -> InvalidError:
    return InvalidError(
        f"The time zone {quoted([name])} is unknown. Set `timezone` to an area such as Europe/London, to UTC, or to "
        "an offset such as +01:00."
    )


def on_clock(utc: Ints, zone: tzinfo) -> Ints:
    """What the zone's clocks showed at these instants."""
    if (fixed := zone.utcoffset(None)) is not None:
        return utc + fixed // MICROSECOND
    # Clocks change on a quarter hour, so the zone is asked once for each.
    quarters = np.unique(utc // (15 * MINUTE))
    offsets = [datetime.fromtimestamp(quarter * 900, zone).utcoffset() for quarter in quarters.tolist()]
    shifts: Ints = np.array([offset // MICROSECOND for offset in offsets if offset is not None], np.int64)
    return utc + shifts[np.searchsorted(quarters, utc // (15 * MINUTE))]


def parse_time(text: str, spelling: str) -> tuple[int, int, int]:
    """Its clock, its offset from UTC and, for an interval, its length. Each is `NO_TIME` where there is none."""
    if interval := INTERVAL.fullmatch(text):
        start, offset, _ = parse_time(re.sub(r" \([A-Z/]+\)", "", interval[1]), spelling)
        end, time_of_day = parse_time(interval[2], spelling)[0], _time_of_day(interval[2])
        if NO_TIME not in (start, time_of_day) and ":" in interval[1]:
            return start, offset, (time_of_day - start) % DAY
        return (NO_TIME,) * 3 if NO_TIME in (start, end) else (start, offset, end - start)
    if parts := DATE_AND_CLOCK.fullmatch(text):
        day, time_of_day, offset = _day(parts[1], spelling), _time_of_day(parts[2] or "0:00"), _offset(parts[3] or "")
        if NO_TIME not in (day, time_of_day) and (offset != NO_TIME or not parts[3]):
            return day + time_of_day, offset, NO_TIME
    return (NO_TIME,) * 3


@lru_cache(4096)
def _day(text: str, spelling: str) -> int:
    text = re.sub(r"[ ,./-]+", " ", re.sub(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", "", text)).strip()
    text = re.sub(r"(?i)(Q)([1-9])|([a-z]{3})[a-z]+", lambda part: part[3] or f"Q{3 * int(part[2]) - 2}", text)
    for form in SPELLINGS[spelling][1]:
        with suppress(ValueError):
            day = datetime.strptime(f"{text} 1", f"{form} %u")  # A week starts on its first day.
            # A year such as `68` would be taken for 2068, and sorted after `69`.
            if 1000 <= day.year < 2050 or (str(day.year) in text and 1000 <= day.year < 9999):
                return (day - EPOCH) // MICROSECOND
    return NO_TIME


@lru_cache(4096)
def _time_of_day(text: str) -> int:
    """Of `06:00`, `6:00 AM` or the start of `06:00-06:15`."""
    if not (clock := BARE_CLOCK.fullmatch(text)):
        return NO_TIME
    hour, minute, second = int(clock[1]), int(clock[2]), float(clock[3] or 0)
    if clock[4] and hour <= 12:
        hour = hour % 12 + 12 * (clock[4].upper() == "PM")
    time = hour * HOUR + minute * MINUTE + round(second * SECOND)
    return time if time <= DAY and minute < 60 and second < 60 else NO_TIME


@lru_cache(4096)
def _offset(text: str) -> int:
    if offset := OFFSET.fullmatch(text):
        sign, hours, minutes = offset.groups("0")
        return int(sign + hours) * HOUR + int(sign + minutes) * MINUTE
    return 0 if text in ("Z", "UTC") else NO_TIME


def spellings_of(text: str) -> list[str]:
    """The spellings that fit `text`: just one, unless its numbers could stand in several orders."""
    is_candidate = len(text) <= 100 and any(map(str.isdigit, text)) and not NUMBER.fullmatch(text)
    return [name for name in SPELLINGS if is_candidate and parse_time(text, name)[0] != NO_TIME]


def holds_dates(grid: Grid, column: int, epochs: bool = False) -> bool:
    first = grid.first_text(column)
    # pandas writes a date index to JSON as milliseconds.
    is_epoch = epochs and grid.format == "json" and first.lstrip("-").isdigit() and len(first) >= 11
    return is_epoch or bool(spellings_of(first))


def read_times(grid: Grid, column: int, rows: Ints, options: TableOptions, clock: int | None = None) -> Times:
    """The times of `rows`, with the time of day from the column `clock`. Other rows' cells may hold anything."""
    # People mean several zones by `BST` or `IST`, and by `EST` one that keeps summer time, which IANA's does not.
    if (zone := options.timezone) not in (None, "UTC") and (zone.isalpha() or not zone_named(zone)):
        raise _unknown_zone(zone)
    times = _Column(grid, column, rows, options).read()
    if clock is not None:
        times = _Column(grid, clock, rows, options).added_to(times)
    return _without_drift(times, grid.format == "xlsx") if times.dated else times


def _without_drift(times: Times, in_workbook: bool) -> Times:
    """Times that a spreadsheet filled down drift off the minute, so midnight becomes 23:59:59.999 the day before.

    Such a column starts exact. Where no time is, the fraction was meant, as in a stamp for the end of a day.
    """
    drift = (times.clock + MINUTE // 2) % MINUTE - MINUTE // 2
    if not drift.any() or np.abs(drift).max() >= SECOND // 2 or (drift.all() and not in_workbook):
        return times
    rounded = replace(times, order=times.order - drift, clock=times.clock - drift)
    return rounded if len(np.unique(rounded.order)) > 1 or len(np.unique(times.order)) == 1 else times


@dataclass(frozen=True)
class _Column:
    grid: Grid
    column: int
    rows: Ints
    options: TableOptions

    def read(self) -> Times:
        kind = self.grid.types[self.column]
        if self.options.time_format == "text":
            return self.names()
        if not kind.startswith(("DATE", "TIMESTAMP")):
            first = self.grid.text(self.rows[0], self.column)
            return self.numbers() if NUMBER.fullmatch(first) else self.dates(first)
        clock = self.micros(f"c{self.column}::TIMESTAMP")
        self.refuse(clock == NO_TIME, "is not a time.")
        if not kind.startswith(ZONED_TYPES):
            return Times("datetime", clock, clock)
        zone = self.options.timezone or self.grid.zones.get(self.grid.names[self.column])
        if zone is None and self.options.block not in (None, "row"):
            raise InvalidError("The file does not say whose clock `block` should follow. Set `timezone`.")
        return _in_zone(clock, zone, clock)

    def refuse(self, bad: Mask, problem: str) -> None:
        if bad.any():
            raise self.grid.fault(self.rows[bad.argmax()], self.column, problem)

    def micros(self, timestamp: str) -> Ints:
        micros = f"CASE WHEN {timestamp} BETWEEN '1000-01-01' AND '9998-12-31' THEN epoch_us({timestamp}) END"
        return self.grid.fetch(f"SELECT coalesce({micros}, {NO_TIME}) FROM {self.grid.relation}")[self.rows]

    def texts(self) -> tuple[Ints, list[str]]:
        codes, texts = self.grid.words([self.column], most=limits.TABLE_CELLS)
        return codes[0, self.rows], texts

    def dates(self, first: str) -> Times:
        # The database reads the commonest spelling much faster, which matters where most times differ.
        cell = f"c{self.column}::VARCHAR"
        if re.fullmatch(ISO, first):
            clock = self.micros(f"try_cast(if(regexp_full_match({cell}, '{ISO}'), {cell}, NULL) AS TIMESTAMP)")
            if NO_TIME not in clock:
                return Times("datetime", clock, clock)
        names, (codes, texts) = spellings_of(first), self.texts()
        # Read as text, hourly rows would no longer show that they are hourly.
        may_be_names = not names and not ANY_CLOCK.search(first)
        if self.options.time_format in RIVALS and names and names[0] in RIVALS:
            names = [self.options.time_format]
        readings = {name: np.array([parse_time(text, name) for text in texts]).T for name in names or ["iso"]}
        best = min(readings, key=lambda name: np.sum(readings[name][0, codes] == NO_TIME))
        kind, (clock, offsets, lengths) = SPELLINGS[best][0], readings.pop(best)[:, codes]
        self.refuse(
            clock == NO_TIME,
            "is not a time, or is not spelled like the others. Write times like 2024-01-31 06:00, or remove the row."
            + " If the column just names periods in their order, set `time_format` to `text`." * may_be_names,
        )
        for other in (reading[0, codes] for reading in readings.values()):
            if NO_TIME not in other:
                self.refuse(other != clock, f"reads in several ways. Set `time_format` to one of {quoted(names)}.")

        self.refuse((lengths == NO_TIME) != (lengths[0] == NO_TIME), "and the first time are not both intervals.")
        # Where clocks change, an interval's ends are an hour further apart, or nearer, than it is long.
        usual = 0 if lengths[0] == NO_TIME else int(np.median(lengths))
        lengths = np.where(np.abs(lengths - usual) == HOUR, usual, lengths) if usual else None
        if (offsets == NO_TIME).all():
            return Times(kind, clock, clock, lengths=lengths)
        self.refuse(offsets == NO_TIME, "has no offset from UTC, though other times have. Give all of them one.")
        until = (-offsets - clock) % DAY
        if np.ptp(offsets) > 0 and np.ptp(until) == 0:  # In `06:00-07:00, 07:00-08:00`, they are ends and no offsets.
            return Times(kind, clock, clock, lengths=until)
        return replace(_in_zone(clock - offsets, self.options.timezone, clock), lengths=lengths)

    def added_to(self, days: Times) -> Times:
        if days.kind != "datetime" or days.absolute or (days.clock % DAY).any():
            raise InvalidError("Of the two columns in `time`, the first must hold plain dates.")
        codes, texts = self.texts()
        clock = np.array(list(map(_time_of_day, texts)))[codes]
        self.refuse(
            (clock == NO_TIME) | (clock == DAY), "is not a time of day from 00:00 to 23:59, at which it starts."
        )
        return Times("datetime", days.clock + clock, days.clock + clock)

    def numbers(self) -> Times:
        values = self.grid.numbers([self.column], self.options.decimal, with_gaps=False)[0, self.rows]
        self.refuse(~np.isfinite(values), "is not a number, as the other times are. Correct or remove the row.")
        if self.options.time_format != "number" and (times := self.numbered_dates(values)):
            return times
        self.refuse(np.abs(values) >= 2**53, "is too large to tell from its neighbours. Set `time_format` to `text`.")
        return Times("number", values, values)

    def numbered_dates(self, values: Floats) -> Times | None:
        low, high = values.min(), values.max()
        if self.options.time_format == "serial":
            self.refuse((values < 61) | (values > 2_958_465), "is not a spreadsheet date.")
            clock = np.round((values - SERIAL_1970) * (DAY // SECOND)).astype(np.int64) * SECOND
            return Times("datetime", clock, clock)
        if low >= SERIAL_1970 and high < SERIAL_1970 + 36525:
            # Fractions would be times of day, which plain numbers would hide.
            otherwise = "" if (values % 1).any() else ", or else to `number`"
            problem = f"may be a spreadsheet's date. Set `time_format` to `serial` if so{otherwise}."
            raise self.grid.fault(self.rows[0], self.column, problem)
        digits = str(int(low))
        if len(digits) in COMPACT and digits.startswith(("19", "20")):
            clock = self.micros(f"try_strptime(try_cast(c{self.column} AS BIGINT)::VARCHAR, '{COMPACT[len(digits)]}')")
            if NO_TIME not in clock:
                return Times("datetime", clock, clock)
        for per_second in (1, 10**3, 10**6, 10**9):
            if 5e8 <= high / per_second < 4e9 and low / per_second > -4e9:  # Ends between 1985 and 2096.
                utc = np.round(values * (SECOND / per_second)).astype(np.int64)
                # Without a zone they stay plain clock times, which is how pandas writes those to JSON.
                zone = self.options.timezone
                return _in_zone(utc, zone, utc) if zone else Times("datetime", utc, utc)
        return None

    def names(self) -> Times:
        codes, texts = self.texts()
        self.refuse((codes == 0) & (texts[0] == ""), "names no round.")
        _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
        return Times("text", first[inverse], codes, words=[_as_id(text, bool(self.grid.recorded)) for text in texts])


def _as_id(name: str, is_recorded: bool) -> str:
    """No plain name holds `+` or `@`, so spaces and repeats are spelled with them. A digest keeps others unique."""
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9 ._:-]{0,99}", name) or (is_recorded and re.fullmatch(ID_PATTERN, name)):
        return name.replace(" ", "+")
    return f"{sha256(name.encode()).hexdigest()[:16]}+{re.sub(r'[^A-Za-z0-9._:-]', '+', name[-80:])}"


def _in_zone(utc: Ints, zone: str | None, written: Ints) -> Times:
    return Times("datetime", utc, written if zone is None else on_clock(utc, zone_named(zone)), True, zone=zone)
