"""Group rows into the periods that become rounds, name those, and refuse a table whose periods would look ahead."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from hedgerow.contract.tables import BLOCK_PATTERN, TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.calendar import LENGTHS, MONTHS
from hedgerow.history.tables.columns import HORIZON, ISSUE, USUAL_NAMES, Roles, counts_windows, listed
from hedgerow.history.tables.grid import Grid, quoted
from hedgerow.history.tables.rows import RowKeys, Rows
from hedgerow.history.tables.table import Floats, Ints, changes, count_within, is_whole, number_keys
from hedgerow.history.tables.times import ANY_CLOCK, DAY, HOUR, SECOND, Times, holds_dates, read_times
from hedgerow.history.tables.values import MOST_INSPECTED, Values

FIRST_MONDAY = 4 * DAY
SHORT_HORIZON = re.compile(r"h|fh|lead|steps?", re.IGNORECASE)
CALENDAR_NAME = re.compile(r"year|season|quarter|month|week|day", re.IGNORECASE)
OTHERWISE = " If the column means something else, remove it from the file."


@dataclass(frozen=True)
class Evidence:
    """What a column shows of when some rows were forecast and when their outcomes came, both on one scale."""

    rows: Ints
    made: Floats | Ints
    observed: Floats | Ints
    message: str  # The advice to set `delay` is put between this and `ending`.
    ending: str = ""


def periods_of(grid: Grid, roles: Roles, keys: RowKeys, rows: Rows, options: TableOptions) -> tuple[Ints, list[str]]:
    """Each period's first row and its id. Windows that follow one another are a period each."""
    times, windows = rows.times, np.full(len(grid.lines), -1)
    if keys.windows is not None and roles.outcome is not None:
        windows[keys.rows] = keys.windows
        own = np.zeros(len(rows.lines), np.int64)
        own[rows.places[rows.places >= 0]] = windows[rows.places >= 0]
        opens = changes(rows.series, own)
        if options.block is None and opens.sum() == len(number_keys(rows.series, own)[0]):
            times = times.take(np.flatnonzero(opens)[np.cumsum(opens) - 1])
    starts, ids = split_periods(times, rows.series, options)
    periods = np.searchsorted(starts, np.arange(len(rows.lines)), side="right") - 1
    for evidence in _evidence(grid, roles, rows, periods, windows, options):
        delay = _safe_delay(evidence, periods, rows.series[starts])
        if delay > (options.delay or 0):
            raise InvalidError(f"{evidence.message} set `delay` to {delay}.{evidence.ending}")
    return starts, ids


def warnings_of_folds(grid: Grid, roles: Roles, values: Values, rows: Rows, options: TableOptions) -> list[str]:
    """Refuses a column that may number folds under a name that we do not know, or warns if an option left it out.

    Rows of one fold that are learned one by one look ahead. `block` or `delay` says that they do not.
    """
    is_settled = options.block is not None or options.delay is not None
    if is_settled or None in (roles.time, roles.outcome) or values.labels or rows.times.kind == "text":
        return []
    ignored, warnings = listed(options.ignore, grid.names, "ignore"), []
    for column, marks in _marks(grid, roles, values, rows):
        if (length := _fold_length(marks, rows)) > 1 and not holds_dates(grid, column):
            name = grid.names[column]
            message = (
                f"The column {quoted([name])} changes every {length:,} times, as folds do. If each fold's rows were "
                "forecast together, name it as `window`. If each row was forecast with the last one's outcome in hand, "
                "set `delay` to 0."
            )
            if column not in ignored and not options.experts:
                raise InvalidError(message, column=name)
            warnings.append(message)
    return warnings


def _marks(grid: Grid, roles: Roles, values: Values, rows: Rows) -> Iterator[tuple[int, Floats]]:
    """The columns that could number folds, each with a number for its cell in every one of `rows`.

    They are those that were not read, unless they are named like `year`, and the experts' that count from 0 or 1.
    """
    sources = np.flatnonzero(rows.places >= 0)
    for column in _spare_columns(grid, roles, rows)[:MOST_INSPECTED]:
        if column not in roles.series and not CALENDAR_NAME.search(grid.names[column]):
            marks = np.empty(len(rows.lines))
            marks[rows.places[sources]] = grid.select([column], "hash(raw) >> 11")[0, sources]  # A float has 53 bits.
            yield column, marks
    for place in np.flatnonzero(values.judged(rows.experts)):
        name, cells = rows.experts[place], rows.predictions[:, 0, place]
        if cells[0] % 1 == 0 and name in grid.names and is_whole(cells):
            counts = np.unique(cells)
            if len(counts) > 2 and counts[0] in (0, 1) and (np.diff(counts) == 1).all():
                yield grid.names.index(name), cells


def _fold_length(marks: Floats, rows: Rows) -> int:
    """How many times most stretches of equal marks last, if no mark comes back within its series. Otherwise 0."""
    opens, is_new_time = changes(rows.series, marks), changes(rows.series, rows.times.order)
    starts = np.flatnonzero(opens)
    if not is_new_time[starts].all() or len(number_keys(rows.series[starts], marks[starts])[0]) < len(starts):
        return 0
    # A mark that never changes describes its series.
    is_cut = np.bincount(rows.series[starts])[rows.series[starts]] > 1
    stretches = np.bincount(np.add.reduceat(is_new_time, starts)[is_cut], minlength=1)
    return int(stretches.argmax()) if 2 * stretches.max() > stretches.sum() else 0


def _spare_columns(grid: Grid, roles: Roles, rows: Rows) -> list[int]:
    """Those that gave the rounds neither values nor times. A session's own record has none that needs a look."""
    taken = {*rows.columns, *roles.named()} - {*roles.series, roles.horizon}
    return [column for column in range(len(grid.names)) if column not in taken and not grid.recorded]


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
    # orjson spells a whole array at once, where `str` would need an object for each number.
    ids = orjson.dumps(numbers.astype(np.int64), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].decode().split(",")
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


def _safe_delay(evidence: Evidence, periods: Ints, series: Ints) -> int:
    """The most periods that were forecast after some period, yet before all of its outcomes were in."""
    made, observed = np.full(len(series), np.inf), np.full(len(series), -np.inf)
    np.minimum.at(made, periods[evidence.rows], evidence.made)
    np.maximum.at(observed, periods[evidence.rows], evidence.observed)
    delay = 0
    for first, last in pairwise([*np.flatnonzero(changes(series)), len(series)]):
        earliest_from = np.minimum.accumulate(made[first:last][::-1])[::-1]
        made_before = np.searchsorted(earliest_from, observed[first:last])
        delay = max(delay, int((made_before - np.arange(last - first)).max()) - 1)
    return delay


def _evidence(
    grid: Grid, roles: Roles, rows: Rows, periods: Ints, windows: Ints, options: TableOptions
) -> Iterator[Evidence]:
    times = rows.times
    if times.lengths is not None:
        message = "The intervals overlap, so each starts before earlier ones have their outcomes. To wait for them,"
        yield Evidence(np.arange(len(periods)), times.order, times.order + times.lengths, message)
    sources = np.flatnonzero(rows.places >= 0)
    if windows.max() >= 0:
        yield _windows(rows, sources, windows, "Some rows")
    ignored = set(listed(options.ignore, grid.names, "ignore"))
    spare = _spare_columns(grid, roles, rows)
    inspected = set([column for column in spare if column not in ignored][:MOST_INSPECTED])
    for column in spare:
        name = grid.names[column]
        if name.casefold() in USUAL_NAMES["window"] and None not in (roles.time, roles.outcome):
            if counts_windows(grid, column) and np.ptp(windows := grid.words([column])[0][0]):
                yield replace(_windows(rows, sources, windows, f"The rows of each {quoted([name])}"), ending=OTHERWISE)
        elif HORIZON.fullmatch(name) or SHORT_HORIZON.fullmatch(name):
            yield from _horizons(grid, column, rows, sources, periods)
        elif roles.time is not None and (ISSUE.fullmatch(name) or (column in inspected and holds_dates(grid, column))):
            yield from _other_times(grid, column, grid.names[roles.time], rows, sources, options)


def _windows(rows: Rows, sources: Ints, windows: Ints, which: str) -> Evidence:
    places = rows.places[sources]
    steps: Ints = np.cumsum(changes(rows.series, rows.times.order), dtype=np.int64)[places]
    firsts, groups = number_keys(rows.series[places], windows[sources])
    starts = steps[firsts]
    np.minimum.at(starts, groups, steps)
    message = (
        f"{which} were forecast together, before any of them had its outcome. A panel reads them so, if their column "
        "is its `window`. To learn them as rounds,"
    )
    return Evidence(places, starts[groups] - 1, steps, message)


def _horizons(grid: Grid, column: int, rows: Rows, sources: Ints, periods: Ints) -> Iterator[Evidence]:
    number = r"coalesce(try_cast(regexp_extract(cell, '-?\d+(\.\d+)?(e[+-]?\d+)?') AS DOUBLE), 'nan')"
    horizons = grid.select([column], number)[0, sources]
    horizons, places = horizons[np.isfinite(horizons)], rows.places[sources[np.isfinite(horizons)]]
    name = grid.names[column]
    if not is_whole(horizons) or (SHORT_HORIZON.fullmatch(name) and len(np.unique(horizons)) == len(horizons)):
        return
    steps: Ints = np.cumsum(changes(rows.series, rows.times.order), dtype=np.int64)
    # A horizon that is constant within blocks, and shorter than they are, counts blocks.
    is_constant = len(np.unique(np.stack([periods[places], horizons]), axis=1)[0]) == len(np.unique(periods[places]))
    if is_constant and horizons.max() < steps[-1] / (periods[-1] + 1) - 1:
        steps = periods
    ahead = horizons + max(1 - horizons.min(), 0)  # Some count from 0.
    message = (
        f"The column {quoted([name])} shows that rows were forecast before earlier rows had their outcomes. Add a "
        "column 'cutoff', with the latest time whose outcome was known, which makes the table a panel. Or, if "
        "horizons count the table's own steps,"
    )
    yield Evidence(places, steps[places] - ahead, steps[places], message, OTHERWISE)


def _other_times(
    grid: Grid, column: int, time: str, rows: Rows, sources: Ints, options: TableOptions
) -> Iterator[Evidence]:
    """Of a row's two times, the earlier may be when it was forecast and the later when its outcome came."""
    name = grid.names[column]
    sources = sources[grid.select([column], "cell != ''")[0, sources] > 0]
    if not len(sources) or rows.times.kind == "text":
        return
    try:
        other = read_times(grid, column, sources, options)
    except InvalidError:
        if holds_dates(grid, column):
            raise
        return  # Such as an `origin` that is a place.
    places = rows.places[sources]
    own = rows.times.take(places)
    if other.dated != own.dated:
        return
    lead = own.order - other.order if own.absolute and other.absolute else own.clock - other.clock
    if own.dated and not (other.clock % DAY).any() and (own.clock % DAY).any():
        # Beside finer times, an earlier date stands for its whole day. The row's own date says nothing new.
        same_day = lead * bool(ISSUE.fullmatch(name))
        lead = np.where(lead >= DAY, lead - DAY + 1, np.where(lead >= 0, same_day, lead))
    if (lead <= 0).all() and np.ptp(other.order) == 0:  # Such as the day on which the file was saved.
        return
    is_later = np.median(lead) < 0
    advice = f"it as `time` and {quoted([time])} as `cutoff`" if is_later else "it as `cutoff`"
    message = (
        f"The column {quoted([name])} shows that rows were forecast before earlier rows had their outcomes. "
        f"Name {advice}, which makes the table a panel. Or"
    )
    yield Evidence(places, own.order - np.maximum(lead, 0), own.order - np.minimum(lead, 0), message, OTHERWISE)
