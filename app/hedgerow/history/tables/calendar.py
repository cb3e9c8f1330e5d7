"""A panel's times: what kind they are, how steps are counted between them, and how they are written."""

import re
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveInt

from hedgerow.errors import ConflictError, InvalidError
from hedgerow.history.tables.grid import quoted
from hedgerow.history.tables.table import Ints, Mask
from hedgerow.history.tables.times import (
    DAY,
    EPOCH,
    HOUR,
    MICROSECOND,
    MINUTE,
    NO_TIME,
    SECOND,
    on_clock,
    parse_time,
    spellings_of,
    zone_named,
)

KINDS = {"number": "whole numbers", "date": "dates with no offset from UTC", "instant": "times with an offset from UTC"}
LENGTHS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "min": MINUTE, "s": SECOND}
MONTHS = {"y": 12, "q": 3, "mo": 1}
MONTH_END = 31
DAYS_IN_MONTH = 30.44
LONGEST_YEARS = 500
SET_PERIOD = "Set `period`, such as `1h`, `1d`, `1b` for business days, `1w`, `1mo`, or `1` for whole numbers."


class Calendar(BaseModel):
    """Times are 64-bit integers: the whole numbers themselves, or microseconds since 1970.

    A `date` may have a time of day, but no zone. An `instant` is held in UTC, and its days are those of `zone`.
    The steps are the times that have been seen, if there are `runs` of them, and otherwise all whole periods.
    """

    model_config = ConfigDict(frozen=True)

    kind: Literal["number", "date", "instant"]
    zone: str | None = None  # A name such as Europe/Berlin, or an offset such as +01:00.
    period: str | None = None  # Such as 1d, 3mo or 1. Beside `runs`, it is only their shortest step.
    runs: tuple[tuple[int, PositiveInt, PositiveInt], ...] = ()  # Each has a first time, a spacing and a count.

    def with_period(self, period: str) -> Self:
        """The calendar whose steps are whole periods."""
        if period.isdigit() != (self.kind == "number"):
            raise InvalidError(f"`period` is {period}, but the times are {KINDS[self.kind]}. {SET_PERIOD}")
        if self.period not in (None, period) and not self.runs:
            raise ConflictError(
                f"`period` is {period}, but this panel counts its horizons in periods of {self.period}. "
                "Leave `period` out, or send the forecasts to a new session."
            )
        regular = self.model_copy(update={"period": period, "runs": ()})
        regular._check_span(1)
        return regular

    def with_steps(self, times: list[int]) -> Self:
        """The calendar that has these steps too. Runs that end before the earliest of them stay as they are."""
        runs, steps, earliest = list(self.runs), set(times), min(times)
        while runs and runs[-1][0] + runs[-1][1] * (runs[-1][2] - 1) >= earliest:
            first, spacing, count = runs.pop()
            kept = max(-((first - earliest) // spacing), 0)
            steps.update(range(first + kept * spacing, first + count * spacing, spacing))
            runs += [(first, spacing, kept)] * (kept > 0)
        for step in sorted(steps):
            first, spacing, count = runs[-1] if runs else (0, 0, 0)
            if count == 1 or (count and step == first + count * spacing):
                runs[-1] = first, (step - first) // count, count + 1
            else:
                runs.append((step, 1, 1))
        return self.model_copy(update={"runs": tuple(runs)})

    def shortest_period(self, starts: Ints, ends: Ints) -> str:
        """The shortest of the spans from each start to its end."""
        spans = ends - starts
        if self.kind == "number":
            return str(spans.min())
        spans = spans if spans.min() < DAY - HOUR else self._elapsed(starts, ends)  # Days go by the wall clock.
        span = int(spans.min())
        months = round(span / DAY / DAYS_IN_MONTH)
        # February is also four weeks, so then most of the spans must be months.
        are_months = Calendar(kind=self.kind, zone=self.zone, period="1mo").count(starts, ends)[1].mean() > 0.5
        if months and abs(span / DAY - months * DAYS_IN_MONTH) <= 3 and (are_months or (spans % LENGTHS["w"]).any()):
            return next(f"{months // size}{unit}" for unit, size in MONTHS.items() if months % size == 0)
        return next((f"{span // size}{unit}" for unit, size in LENGTHS.items() if span % size == 0), "1s")

    def count(self, starts: Ints, ends: Ints) -> tuple[Ints, Mask]:
        """The steps after each start up to its end, and whether that was exact. Periods are rounded up."""
        size, unit = self.step
        whole: Any = True
        if self.runs:
            units, size = self._steps_until(ends) - self._steps_until(starts), 1
        elif unit in MONTHS:
            (first, first_day), (last, last_day) = (_months(self._days(times)) for times in (starts, ends))
            # The 30th of January is a month before the last of February, and so is the 31st.
            whole = (first_day == last_day) | (_in_month(last, first_day) == self._days(ends))
            whole |= _in_month(first, last_day) == self._days(starts)
            units, size = last - first + (~whole & (last_day > first_day)), size * MONTHS[unit]
        elif unit == "b":
            first, last = (self._days(times).astype("M8[D]") for times in (starts, ends))
            units = np.busday_count(first + 1, last + 1)
        else:
            size *= LENGTHS.get(unit, 1)
            units = self._elapsed(starts, ends) if unit in ("d", "w") else ends - starts
        counts = -(-units // size)
        return counts, whole & (counts * size == units)

    def shift(self, times: Ints, steps: Ints | int) -> Ints:
        """The times that lie so many steps later. Beyond the known steps, it goes by the period."""
        self._check_span(int(np.abs(steps).max(initial=0)))
        if self.runs:
            firsts, spacings, counts = np.array(self.runs).T
            before, wanted = np.cumsum(counts) - counts, self._steps_until(times) - 1 + steps
            known = np.clip(wanted, 0, counts.sum() - 1)
            run = np.searchsorted(before, known, side="right") - 1
            times = firsts[run] + (known - before[run]) * spacings[run]
            return np.where(known == wanted, times, self._add_periods(times, wanted - known))
        return self._add_periods(times, steps)

    def clock(self, times: Ints) -> Ints:
        """What the zone's wall clock showed."""
        return on_clock(times, zone_named(self.zone)) if self.zone and len(times) else times

    def from_clock(self, clocks: Ints, late: bool = False) -> Ints:
        """The instants of wall clock times. Within a clock change it takes the earlier offset, unless `late`."""
        if not self.zone:
            return clocks
        before, after = (self.clock(clocks + shift) - clocks - shift for shift in (-DAY, DAY))
        first, second = (clocks - after, clocks - before) if late else (clocks - before, clocks - after)
        return np.where((self.clock(first) != clocks) & (self.clock(second) == clocks), second, first)

    def spell(self, times: Ints) -> list[Any]:
        """As JSON has them: whole numbers, or ISO 8601 text. Instants are in UTC."""
        given: list[int] = times.tolist()
        if self.kind == "number":
            return given
        end, suffix = 10 if self.holds_days(times) else None, "Z" * (self.kind == "instant")
        texts = {time: (EPOCH + time * MICROSECOND).isoformat()[:end] + suffix for time in set(given)}
        return [texts[time] for time in given]

    def spell_one(self, time: int) -> Any:
        return self.spell(np.array([time]))[0]

    def holds_days(self, times: Ints) -> bool:
        """Whether the times are written as dates alone."""
        within_days = self.period is not None and self.period.endswith(("s", "min", "h"))
        return self.kind == "date" and not within_days and not (times % DAY).any()

    def parse(self, text: str, name: str = "time", any_zone: bool = False) -> int:
        """One time from the parameter `name`. With `any_zone`, as for `as_of`, an offset from UTC is optional."""
        if self.kind == "number" and re.fullmatch(r"[+-]?\d{1,18}", text):
            return int(text)
        # An unescaped `+` in a query arrives as a space.
        spelled = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text)
        if self.kind != "number" and len(spellings := spellings_of(spelled)) == 1:
            clock, offset, _ = parse_time(spelled, spellings[0])
            if offset != NO_TIME and self.kind == "instant":
                return clock - offset
            if any_zone or (offset == NO_TIME and self.kind == "date"):
                return int(self.from_clock(np.array([clock]))[0])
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

    def _steps_until(self, times: Ints) -> Ints:
        """How many of the known steps are not after each time."""
        firsts, spacings, counts = np.array(self.runs).T
        run = np.maximum(firsts.searchsorted(times, side="right") - 1, 0) if len(firsts) > 1 else 0
        within = np.minimum(np.maximum((times - firsts[run]) // spacings[run] + 1, 0), counts[run])
        return np.asarray((counts.cumsum() - counts)[run] + within)

    def _add_periods(self, times: Ints, periods: Ints | int) -> Ints:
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

    def _check_span(self, periods: int) -> None:
        """Microseconds would overflow, without a word, some way past the longest span."""
        size, unit = self.step
        length = 31 * DAY * MONTHS[unit] if unit in MONTHS else LENGTHS.get(unit, DAY)
        if self.kind != "number" and periods * size * length > LONGEST_YEARS * 12 * 31 * DAY:
            raise InvalidError(
                f"{periods:,} times {self.period} is over {LONGEST_YEARS} years. Check `period` and `delay`."
            )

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
