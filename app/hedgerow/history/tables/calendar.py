"""A panel's times: what kind they are, how periods are counted between them, and how they are written."""

import re
from datetime import datetime
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from hedgerow.errors import InvalidError
from hedgerow.history.tables.grid import quoted
from hedgerow.history.tables.periods import LENGTHS, MONTHS
from hedgerow.history.tables.table import Ints, Mask
from hedgerow.history.tables.times import DAY, HOUR, SECOND
from hedgerow.history.tables.zones import EPOCH, MICROSECOND, on_clock, zone_named

Kind = Literal["number", "date", "instant"]

KINDS = {"number": "whole numbers", "date": "dates with no offset from UTC", "instant": "times with an offset from UTC"}
MONTH_END = 31
LONGEST_YEARS = 500


class Calendar(BaseModel):
    """Times are 64-bit integers: the whole numbers themselves, or microseconds since 1970.

    A `date` may have a time of day, but no zone. An `instant` is held in UTC, and its days are those of `zone`.
    """

    model_config = ConfigDict(frozen=True)

    kind: Kind
    zone: str | None = None  # A name such as Europe/Berlin, or an offset such as +01:00.
    period: str | None = None  # Such as 1d, 3mo or 1. Unknown until the first forecasts.
    origin: int | None = None  # Where the period was inferred, every time must lie whole periods from this one.

    def horizons(self, cutoffs: Ints, times: Ints) -> Ints:
        """1 for the first period after the cutoff. A cutoff may lie between two periods."""
        return np.maximum(self.count(cutoffs, times)[0], 1)

    def count(self, starts: Ints, ends: Ints) -> tuple[Ints, Mask]:
        """The periods from each start to its end, rounded up, and whether there was nothing to round."""
        size, unit = self.step
        if unit in MONTHS:
            (first, first_day), (last, last_day) = (_months(self._days(times)) for times in (starts, ends))
            # The 30th of January is a month before the last of February, and so is the 31st.
            whole = (first_day == last_day) | (_in_month(last, first_day) == self._days(ends))
            whole |= _in_month(first, last_day) == self._days(starts)
            units, size = last - first + (~whole & (last_day > first_day)), size * MONTHS[unit]
        elif unit == "b":
            first, last = (self._days(times).astype("M8[D]") for times in (starts, ends))
            units = np.busday_count(first + 1, last + 1)
            whole = np.is_busday(last) & (self._elapsed(starts, ends) % DAY == 0)
        else:
            size *= LENGTHS.get(unit, 1)
            units = self._elapsed(starts, ends) if unit in ("d", "w") else ends - starts
            whole = np.True_
        counts = -(-units // size)
        return counts, whole & (counts * size == units)

    def shift(self, times: Ints, periods: Ints | int) -> Ints:
        """The times that lie so many periods later."""
        self.check_span(int(np.abs(periods).max(initial=0)))
        size, unit = self.step
        if unit not in ("d", "w", "b", *MONTHS):
            return times + periods * size * LENGTHS.get(unit, 1)
        days = self._days(times)
        if unit in MONTHS:
            months, day = _months(days)
            later = _in_month(months + periods * size * MONTHS[unit], day)
        elif unit == "b":
            later = np.busday_offset(days.astype("M8[D]"), periods * size, roll="backward").astype(np.int64)
        else:
            later = days + periods * size * (LENGTHS[unit] // DAY)
        return self.from_clock(self.clock(times) + (later - days) * DAY)

    def check_span(self, periods: int) -> None:
        """Microseconds would overflow, without a word, some way past the longest span."""
        size, unit = self.step
        length = 31 * DAY * MONTHS[unit] if unit in MONTHS else LENGTHS.get(unit, DAY)
        if self.kind != "number" and periods * size * length > LONGEST_YEARS * 12 * 31 * DAY:
            raise InvalidError(
                f"{periods:,} times {self.period} is over {LONGEST_YEARS} years. Check `period` and `delay`."
            )

    def clock(self, times: Ints) -> Ints:
        """What the zone's wall clock showed."""
        return on_clock(times, zone_named(self.zone)) if self.zone and len(times) else times

    def from_clock(self, clocks: Ints, late: bool = False) -> Ints:
        """Within a clock change, this uses the offset from before it, or with `late` the one from after it."""
        before, after = (self.clock(clocks + shift) - clocks - shift for shift in (-DAY, DAY))
        first, second = (clocks - after, clocks - before) if late else (clocks - before, clocks - after)
        return np.where((self.clock(first) != clocks) & (self.clock(second) == clocks), second, first)

    def spell(self, times: Ints) -> list[Any]:
        """As JSON has them: whole numbers, or ISO 8601 text. Instants are in UTC."""
        distinct, places = np.unique(times, return_inverse=True)
        if self.kind == "number":
            return list(distinct[places].tolist())
        unit: Any = "D" if self.holds_days(distinct) else "us" if (distinct % SECOND).any() else "s"
        texts = np.datetime_as_string(distinct.astype("M8[us]"), unit, "UTC" if self.kind == "instant" else "naive")
        return list(texts.astype(object)[places].tolist())

    def spell_one(self, time: int) -> Any:
        return self.spell(np.array([time]))[0]

    def holds_days(self, times: Ints) -> bool:
        """Whether the times are written as dates alone."""
        within_days = self.period is not None and self.step[1] in ("s", "min", "h")
        return self.kind == "date" and not within_days and not (times % DAY).any()

    def parse(self, text: str, name: str = "time", any_zone: bool = False) -> int:
        """One time from the parameter `name`. With `any_zone`, as for `as_of`, an offset from UTC is optional."""
        try:
            if self.kind == "number":
                return int(np.int64(text))
            # An unescaped `+` in a query arrives as a space.
            time = datetime.fromisoformat(re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text))
            clock, offset = (time.replace(tzinfo=None) - EPOCH) // MICROSECOND, time.utcoffset()
            if any_zone or (offset is None) == (self.kind == "date"):
                if offset is None or self.kind == "date":
                    return int(self.from_clock(np.array([clock]))[0])
                return clock - offset // MICROSECOND
        except (ValueError, OverflowError):
            pass
        example = {"number": "12", "date": "2027-01-31", "instant": "2027-01-31T06:00:00Z"}[self.kind]
        raise InvalidError(
            f"`{name}` is {quoted([text])}, but this panel's times are {KINDS[self.kind]}, such as {example}."
        )

    @property
    def step(self) -> tuple[int, str]:
        """The period, as a number and a unit."""
        assert self.period is not None
        unit = self.period.lstrip("0123456789")
        return int(self.period.removesuffix(unit)), unit

    def _elapsed(self, starts: Ints, ends: Ints) -> Ints:
        """The time between them, where a day of 23 or 25 hours counts as 24."""
        elapsed = self.clock(ends) - self.clock(starts)
        if not self._lacks_rules:
            return elapsed
        days = (elapsed + DAY // 2) // DAY * DAY
        return np.where((np.abs(elapsed - days) == HOUR) & (days != 0), days, elapsed)

    def _days(self, times: Ints) -> Ints:
        """Days since 1970. A fixed offset shows a summer's midnight as 23:00, which must not fall in the day before."""
        return (self.clock(times) + self._lacks_rules * 3 * HOUR // 2) // DAY

    @property
    def _lacks_rules(self) -> bool:
        """Whether the times may follow clock changes that `zone` does not tell of."""
        return self.kind == "instant" and "/" not in (self.zone or "")


def _months(days: Ints) -> tuple[Ints, Ints]:
    """Months since 1970, and the day of the month. Every month's last day is `MONTH_END`."""
    months = days.astype("M8[D]").astype("M8[M]").astype(np.int64)
    return months, np.where(days + 1 == _first_day(months + 1), MONTH_END, days - _first_day(months) + 1)


def _in_month(months: Ints, day: Ints) -> Ints:
    return np.asarray(np.minimum(_first_day(months) + day, _first_day(months + 1)) - 1)


def _first_day(months: Ints) -> Ints:
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)
