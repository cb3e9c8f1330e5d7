"""Group rows into periods, and name the periods."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hedgerow.contract.tables import BLOCK_PATTERN, TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.spellings import ANY_CLOCK
from hedgerow.history.tables.table import Ints, Mask, changes
from hedgerow.history.tables.times import DAY, HOUR, MINUTE, SECOND, Times
from hedgerow.history.tables.zones import shows_twice, zone_named

LENGTHS = {"s": SECOND, "min": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
MONTHS = {"mo": 1, "q": 3, "y": 12}
FIRST_MONDAY = 4 * DAY

# Between them, these repeat the same local hours as nearly every zone that has daylight saving.
USUAL_ZONES = [
    "America/New_York",
    "Australia/Sydney",
    "Europe/Berlin",
    "Europe/Helsinki",
    "Europe/London",
    "Pacific/Auckland",
]


def unfold(times: Times, streams: Ints, lines: Ints, timezone: str | None) -> Times:
    """Put the second pass through a local hour, on the night that clocks go back, after the first.

    A stream is the rows that should each have a time of their own: a series, or one expert's part of it.
    """
    if times.kind != "datetime" or times.absolute:
        return times
    order = np.lexsort((times.clock, streams))
    second = order[~changes(streams[order], times.clock[order])]
    hours = np.unique(times.clock[second] // HOUR * HOUR)
    if not len(hours) or (hours % DAY == 0).all():
        return times
    zones = map(zone_named, [timezone] if timezone else USUAL_ZONES)
    if not any(all(shows_twice(hour, zone) for hour in hours.tolist()) for zone in zones):
        return times

    unfolded = times.clock + HOUR * np.searchsorted(hours + HOUR, times.clock, side="right")
    unfolded[second] += HOUR
    in_file = np.argsort(streams, kind="stable")
    if (np.diff(unfolded[in_file]) < 0)[~changes(streams[in_file])[1:]].any():
        raise InvalidError(
            f"Row {lines[second.min()]} repeats an hour as clocks go back, and the rows are out of order, so "
            "which came first is unknown. Sort the rows, or write the times with their offsets from UTC."
        )
    return replace(times, order=unfolded)


def split_periods(times: Times, series: Ints, options: TableOptions) -> tuple[Ints, list[str]]:
    """Each period's first row and its id, for rows that are sorted by series and time."""
    block = options.block
    if block is None and options.delay is None:
        _refuse_hours(times, series)
    if block in (None, "row"):
        unit = {"month": "mo", "quarter": "q"}.get(times.kind, "s" if times.dated else times.kind)
        if unit == "s" and not (times.clock % DAY).any():
            unit = "d"
        periods = times
        starts = np.flatnonzero(changes(series, times.order) | (block == "row"))
    else:
        periods, unit = _floor(times, block)
        starts = np.flatnonzero(changes(series, periods.order))
        if (np.diff(periods.order) < 0)[~changes(series)[1:]].any():
            raise InvalidError("The times are written on several clocks. Set `timezone` for `block` to follow.")

    in_utc = periods.absolute and unit == "s"
    stamps = (periods.order if in_utc else periods.clock)[starts]
    ids = _spell(stamps, unit, times.words, "UTC" if in_utc else "naive")
    _number_repeats(ids, stamps, series[starts])
    return starts, ids


def _refuse_hours(times: Times, series: Ints) -> None:
    if times.words is not None and len(times.words) > 1 and any(map(ANY_CLOCK.search, times.words)):
        raise InvalidError(
            "The periods' names hold times of day, so it is unclear what was known when each row was predicted. "
            "Write them like 2024-01-31 06:00, so that they can be read as times, or say by how many rows "
            "outcomes lag in `delay`: 23 for a day of hourly rows that were predicted together."
        )
    if times.dated and (changes(times.order) & ~changes(series, times.clock // DAY)).any():
        raise InvalidError(
            "The times are finer than a day, so it is unclear what was known when each row was predicted. "
            "If a day's rows were predicted together, set `block` to `1d`. If each row was predicted with "
            "the last one's outcome in hand, set `delay` to 0, or else to the number of rows that it lags."
        )


def _floor(times: Times, block: str) -> tuple[Times, str]:
    """Where each row's block starts, and the unit of its id. By the wall clock, a day has 23 to 25 hours."""
    if not times.dated:
        raise InvalidError(f"`block` {block} needs dates. Name a column of them as `time`.")
    _, count, unit = re.findall(BLOCK_PATTERN, block)[0]
    if unit in MONTHS:
        months = times.clock.astype("M8[us]").astype("M8[M]").astype(np.int64)
        months -= months % (int(count) * MONTHS[unit])
        clock = months.astype("M8[M]").astype("M8[us]").astype(np.int64)
        return Times(times.kind, clock, clock), unit
    length = int(count) * LENGTHS[unit]
    elapsed = (times.clock - (FIRST_MONDAY if length % LENGTHS["w"] == 0 else 0)) % length
    clock = times.clock - elapsed
    if length <= HOUR:  # A repeated hour has blocks of its own.
        return replace(times, order=times.order - elapsed, clock=clock), "s"
    return Times(times.kind, clock, clock), "s" if length % DAY else "d"


def _spell(stamps: NDArray[Any], unit: str, words: list[str] | None, zone: Any) -> list[str]:
    if words is not None:
        return [words[code] for code in stamps]
    ids: list[str] = []
    for start in range(0, len(stamps), 2**15):  # NumPy holds the GIL while it writes text.
        chunk = stamps[start : start + 2**15]
        if unit == "number":
            ids += _spell_numbers(chunk)
        elif unit == "q":
            months = chunk.astype("M8[us]").astype("M8[M]").astype(np.int64).tolist()
            ids += [f"{1970 + month // 12}Q{month % 12 // 3 + 1}" for month in months]
        else:
            precision: Any = {"s": "s", "d": "D", "mo": "M", "y": "Y"}[unit]
            texts = np.datetime_as_string(chunk.astype("M8[us]"), precision, zone).tolist()
            for row in np.flatnonzero(chunk % SECOND):
                texts[row] = str(np.datetime_as_string(chunk[row].astype("M8[us]"), "us", zone))
            ids += texts
    return ids


def _spell_numbers(numbers: NDArray[Any]) -> list[str]:
    ids = list(map(str, numbers.astype(np.int64).tolist()))
    for row in np.flatnonzero((numbers < 0) | (numbers != np.floor(numbers))):
        # An id cannot start with a minus sign.
        ids[row] = ("t" if numbers[row] < 0 else "") + str(numbers[row]).removesuffix(".0")
    return ids


def _number_repeats(ids: list[str], stamps: NDArray[Any], series: Ints) -> None:
    """The second period of a series with the same id becomes `id@2`, and so on."""
    order = np.lexsort((stamps, series))
    ranks = count_within(changes(series[order], stamps[order]))
    for period, rank in zip(order[ranks > 1], ranks[ranks > 1], strict=True):
        ids[period] += f"@{rank}"


def count_within(first: Mask) -> Ints:
    """1, 2, 3 and so on, starting again at each row that is `first`."""
    rows = np.arange(len(first))
    return rows - np.maximum.accumulate(np.where(first, rows, 0)) + 1
