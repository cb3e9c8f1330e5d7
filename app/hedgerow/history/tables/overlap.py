"""Refuse a table whose own columns show that a row was forecast before the outcomes that it would be served from."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.columns import Roles
from hedgerow.history.tables.grid import Grid, quoted
from hedgerow.history.tables.names import HORIZON, ISSUE, listed
from hedgerow.history.tables.rows import Rows
from hedgerow.history.tables.spellings import holds_dates
from hedgerow.history.tables.table import Floats, Ints, changes, is_whole
from hedgerow.history.tables.times import DAY, read_times
from hedgerow.history.tables.values import MOST_INSPECTED

SHORT_HORIZON = re.compile(r"h|fh|lead|steps?", re.IGNORECASE)
OTHERWISE = " If the column means something else, remove it from the file."


@dataclass(frozen=True)
class Evidence:
    """When some of the arranged rows were forecast, and when their outcomes came, on any one scale."""

    rows: Ints
    made: Floats | Ints
    observed: Floats | Ints
    message: str  # It ends where the safe delay is put.
    ending: str = ""


def refuse_overlap(grid: Grid, roles: Roles, rows: Rows, starts: Ints, options: TableOptions) -> None:
    """`starts` holds each period's first row."""
    periods = np.searchsorted(starts, np.arange(len(rows.lines)), side="right") - 1
    for evidence in _evidence(grid, roles, rows, periods, options):
        delay = _safe_delay(evidence, periods, rows.series[starts])
        if delay > (options.delay or 0):
            raise InvalidError(f"{evidence.message} set `delay` to {delay}.{evidence.ending}")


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


def _evidence(grid: Grid, roles: Roles, rows: Rows, periods: Ints, options: TableOptions) -> Iterator[Evidence]:
    times = rows.times
    if times.lengths is not None:
        message = "The intervals overlap, so each starts before earlier ones have their outcomes. To wait for them,"
        yield Evidence(np.arange(len(periods)), times.order, times.order + times.lengths, message)
    sources = np.flatnonzero(rows.places >= 0)
    ignored = set(listed(options.ignore, grid.names, "ignore"))
    taken = {*rows.columns, *roles.named()} - set(roles.series)
    spare = [column for column in range(len(grid.names)) if column not in taken]
    inspected = set([column for column in spare if column not in ignored][:MOST_INSPECTED])
    for column in spare:
        name = grid.names[column]
        if HORIZON.fullmatch(name) or SHORT_HORIZON.fullmatch(name):
            yield from _horizons(grid, column, rows, sources, periods)
        elif roles.time is not None and (ISSUE.fullmatch(name) or (column in inspected and holds_dates(grid, column))):
            yield from _other_times(grid, column, grid.names[roles.time], rows, sources, options)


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
