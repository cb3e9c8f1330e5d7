"""Read each row's keys, and bring together the rows that share them. Rounds and panels both start here."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hedgerow import limits
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables.columns import HORIZON, ISSUE, LEVEL_NAMES, Roles, series_name
from hedgerow.history.tables.grid import Grid, as_label, check_cells, check_names, quoted
from hedgerow.history.tables.table import Floats, Ints, Mask, changes, count_within, number_keys
from hedgerow.history.tables.times import (
    BARE_CLOCK,
    DAY,
    EPOCH,
    HOUR,
    MICROSECOND,
    Times,
    holds_dates,
    read_times,
    zone_named,
)
from hedgerow.history.tables.values import MOST_INSPECTED, Values, split_times

# Between them, these repeat the same local hours as nearly every zone that has daylight saving.
USUAL_ZONES = [
    "America/New_York",
    "Australia/Sydney",
    "Europe/Berlin",
    "Europe/Helsinki",
    "Europe/London",
    "Pacific/Auckland",
]


@dataclass(frozen=True)
class RowKeys:
    """The keys of the grid's `rows`, in the file's order."""

    rows: Ints
    series: Ints
    series_names: list[str] | None
    times: Times
    cutoffs: Times | None
    windows: Ints | None  # Equal for the rows that were forecast together.


@dataclass(frozen=True)
class Rows:
    """The rows of all series, one after another, each in time order."""

    experts: list[str]
    series_names: list[str] | None
    series: Ints
    times: Times
    predictions: Floats  # [rows, labels or levels, experts]
    outcomes: Floats  # [rows, 1], or one for each expert.
    lines: Ints
    places: Ints  # For each row of the file, the one that it became, or -1.
    columns: list[int]  # Those that the values came from.
    skipped: dict[str, int]
    resorted: bool

    def without(self, dropped: Mask, reason: str) -> "Rows":
        kept = np.flatnonzero(~dropped)
        places = np.append(np.where(dropped, -1, np.cumsum(~dropped) - 1), -1)[self.places]
        return replace(
            self,
            series=self.series[kept],
            times=self.times.take(kept),
            predictions=self.predictions[kept],
            outcomes=self.outcomes[kept],
            lines=self.lines[kept],
            places=places,
            skipped={**self.skipped, reason: int(dropped.sum())},
        )


def read_keys(grid: Grid, roles: Roles, values: Values, options: TableOptions, every_row: bool) -> RowKeys:
    """Rows with neither a prediction nor an outcome are left out unchecked, unless `every_row` is wanted."""
    if not (used := values.filled()).any():
        raise InvalidError("No expert has a value in any row.")
    if values.outcomes is not None:
        used |= ~np.isnan(values.outcomes)
    rows = np.flatnonzero(used | every_row)
    series, names = read_series(grid, roles.series, rows)
    cutoffs = None if roles.cutoff is None else read_times(grid, roles.cutoff, rows, options)
    windows = None if roles.window is None else read_names(grid, roles.window, rows, "window")[0]
    if roles.time is None:
        return RowKeys(rows, series, names, Times("number", rows, rows), cutoffs, windows)

    if grid.recorded and grid.names[roles.time] == "round":
        options = options.model_copy(update={"time_format": "text"})
    times = read_times(grid, roles.time, rows, options, roles.clock)
    # A stream is the rows that should each have a time of their own.
    streams = [series] if values.codes is None else [series, values.codes[rows]]
    streams += [key for key in (cutoffs.order if cutoffs else None, windows) if key is not None]
    times = unfold(times, streams, grid.lines[rows], options.timezone)
    if cutoffs is None and windows is None and roles.horizon is None:
        windows = _stacked_windows(times, streams, values, rows, options.block is not None)
    return RowKeys(rows, series, names, times, cutoffs, windows)


def read_series(grid: Grid, columns: list[int], rows: Ints) -> tuple[Ints, list[str] | None]:
    """Each row's index among the sorted names. Several columns make one name, such as `oslo/bread`."""
    if not columns:
        return np.zeros(len(rows), dtype=np.int64), None
    parts = [read_names(grid, column, rows, "series") for column in columns]
    series, names = parts[0]
    if len(parts) > 1 or not np.bincount(series, minlength=len(names)).all():
        firsts, series = number_keys(*(codes for codes, _ in parts))
        joined = zip(*([words[code] for code in codes[firsts].tolist()] for codes, words in parts), strict=True)
        series, names = sort_names(series, list(map(series_name, joined)))
    check_names(names, "series")
    return series, names


def sort_names(codes: Ints, names: list[str]) -> tuple[Ints, list[str]]:
    order = sorted(range(len(names)), key=names.__getitem__)
    return np.argsort(order)[codes], [names[place] for place in order]


def read_names(grid: Grid, column: int, rows: Ints, noun: str) -> tuple[Ints, list[str]]:
    codes, names = grid.words([column])
    used = codes[0, rows]
    if names[used.min()] == "":
        raise grid.fault(rows[used.argmin()], column, f"names no {noun}.")
    grid.refuse_respellings([column], codes, names)
    return used, names


def unfold(times: Times, streams: list[Ints], lines: Ints, timezone: str | None) -> Times:
    """Put the second pass through a local hour, on the night that clocks go back, after the first."""
    if times.kind != "datetime" or times.absolute or not (times.clock % DAY).any():
        return times
    order = np.lexsort((times.clock, *streams))
    second = order[~changes(*(key[order] for key in (times.clock, *streams)))]
    hours = np.unique(times.clock[second] // HOUR * HOUR)
    zones = [timezone] if timezone else USUAL_ZONES
    if not len(hours) or not any(all(_comes_twice(hour, zone) for hour in hours.tolist()) for zone in zones):
        return times

    repeated = np.isin(np.arange(len(lines)), second)
    unfolded = times.clock + HOUR * (np.searchsorted(hours + HOUR, times.clock, side="right") + repeated)
    in_file = np.lexsort(streams)
    if (np.diff(unfolded[in_file]) < 0)[~changes(*(key[in_file] for key in streams))[1:]].any():
        raise InvalidError(
            f"Row {lines[second.min()]} repeats an hour as clocks go back, and the rows are out of order, so "
            "which came first is unknown. Sort the rows, or write the times with their offsets from UTC."
        )
    return replace(times, order=unfolded, repeated=repeated)


def _comes_twice(clock: int, zone: str) -> bool:
    first = (EPOCH + clock * MICROSECOND).replace(tzinfo=zone_named(zone))
    return first.timestamp() < first.replace(fold=1).timestamp()


def _stacked_windows(times: Times, streams: list[Ints], values: Values, rows: Ints, has_block: bool) -> Ints | None:
    """Each row's window, if times come again with the same outcomes. Windows that start at one time are the same."""
    in_file = np.lexsort(streams)
    opens_stream, steps = changes(*(key[in_file] for key in streams)), np.diff(times.order[in_file], prepend=0)
    opens_window = opens_stream | (steps <= 0)
    if times.kind == "text" or np.array_equal(opens_window, opens_stream):
        return None

    # Compare each row with the one before it in time order.
    by_time = np.lexsort((times.order, *streams))
    earlier, later = rows[by_time[:-1]], rows[by_time[1:]]
    same_time = ~(changes(times.order[by_time]) | opens_stream)[1:]
    outcomes = values.outcomes
    differences = np.full(len(later), np.nan) if outcomes is None else outcomes[earlier] - outcomes[later]
    agree, others_agree = (differences[pairs & ~np.isnan(differences)] == 0 for pairs in (same_time, ~same_time))
    chance = others_agree.mean() if len(others_agree) else 0.0

    # Rows that share a time but seldom an outcome are a block, and a few rows that come twice are only copies.
    is_block = 4 * np.sum(~agree) > (1 - chance) * len(agree)
    cells = values.cells[:, earlier[same_time]], values.cells[:, later[same_time]]
    are_copies = 10 * same_time.sum() < len(same_time) and np.array_equal(*cells, equal_nan=True)
    # Windows of two times never step back, so there the outcomes must agree by more than chance.
    is_shown = (steps < 0)[~opens_stream].any() or (not has_block and chance ** agree.sum() < 0.01)
    if is_block or are_copies or not (is_shown and same_time.any()):
        return None
    windows = np.empty(len(rows), np.int64)
    windows[in_file] = number_keys(times.order[in_file][opens_window])[1][np.cumsum(opens_window) - 1]
    return windows


def arrange(
    grid: Grid,
    roles: Roles,
    values: Values,
    options: TableOptions,
    keys: RowKeys | None = None,
    keeps_empty: bool = False,
) -> Rows:
    """Sorts the rows by series and time, and pivots the long form. In the wide form, rows may share a time."""
    keys = keys or read_keys(grid, roles, values, options, keeps_empty)
    order = np.lexsort((keys.times.order, keys.series))
    opens = changes(keys.series[order], keys.times.order[order]) | (values.codes is None)
    groups = np.cumsum(opens) - 1
    # In the long form, a time's outcome may stand in a row that has no prediction.
    is_used = np.bincount(groups, values.filled()[keys.rows[order]] | keeps_empty)[groups] > 0
    order, opens = order[is_used], opens[is_used]
    rows, groups, firsts = keys.rows[order], np.cumsum(opens) - 1, order[opens]

    def repeat(first: int, second: int) -> InvalidError:
        advice = advice_on_repeat(grid, roles, keys, rows[first], rows[second])
        problem = f"already has a value for this time, in row {grid.lines[rows[first]]}. {advice}"
        return grid.fault(rows[second], roles.expert or 0, problem)

    experts, predictions, outcomes = combine(grid, roles, values, rows, groups, repeat)
    series, places = keys.series[firsts], np.full(len(grid.lines), -1)
    places[rows] = groups
    numbers = count_within(changes(series))
    return Rows(
        experts=experts,
        series_names=keys.series_names,
        series=series,
        times=Times("number", numbers, numbers) if roles.time is None else keys.times.take(firsts),
        predictions=predictions,
        outcomes=outcomes[:, None],
        lines=grid.lines[keys.rows[firsts]],
        places=places,
        columns=values.columns,
        skipped={"no expert has a value": len(grid.lines) - len(rows)},
        resorted=bool((np.diff(rows) < 0)[~changes(keys.series[order])[1:]].any()),
    )


def combine(
    grid: Grid, roles: Roles, values: Values, rows: Ints, places: Ints, repeat: Callable[[int, int], InvalidError]
) -> tuple[list[str], Floats, Floats]:
    """The experts, their predictions and the outcomes, with each of `rows` at its place. Wide rows keep their order.

    `repeat` words the refusal of two rows, by their indexes, that give one expert's value for one place.
    """
    experts, count = sorted({expert for expert, _ in values.slots}), int(places.max()) + 1
    if len(experts) > limits.EXPERTS:
        raise TooLargeError(f"The table has {len(experts):,} experts; the limit is {limits.EXPERTS:,}.")
    check_names(experts, "expert")
    check_cells(count, width := values.depth * len(experts))
    index = {expert: column for column, expert in enumerate(experts)}
    slots = np.array([level * len(experts) + index[expert] for expert, level in values.slots])

    is_complete = values.codes is None and len(slots) == width
    predictions = np.empty((count, width)) if is_complete else np.full((count, width), np.nan)
    if values.codes is None:
        given, cells, distinct = np.arange(len(rows)), places, count
        for start in range(0, count, 2**12):  # In pieces, so that no third copy of the table is made.
            predictions[start : start + 2**12, slots] = values.cells[:, rows[start : min(start + 2**12, count)]].T
    else:
        given = np.flatnonzero(values.filled()[rows])
        cells = places[given] * width + slots[values.codes[rows[given]]]
        predictions.ravel()[cells] = values.cells[0, rows[given]]
        distinct = int(np.count_nonzero(~np.isnan(predictions)))
    if distinct < len(given):
        firsts, numbers = number_keys(cells)
        second = (firsts[numbers] != np.arange(len(cells))).argmax()
        raise repeat(given[firsts[numbers[second]]], given[second])

    outcomes = np.full(count, np.nan)
    if values.outcomes is not None and roles.outcome is not None:
        known = ~np.isnan(values.outcomes[rows])
        rows, places = rows[known], places[known]
        outcomes[places[::-1]] = values.outcomes[rows[::-1]]
        for clash in np.flatnonzero(outcomes[places] != values.outcomes[rows])[:1]:
            first = grid.lines[rows[(places == places[clash]).argmax()]]
            problem = f"differs from the outcome for the same time in row {first}. Correct one."
            raise grid.fault(rows[clash], roles.outcome, problem)
    return experts, predictions.reshape(count, values.depth, len(experts)), outcomes


def advice_on_repeat(grid: Grid, roles: Roles, keys: RowKeys, first: int, second: int) -> str:
    """The advice depends on the column in which the two rows differ, since naming it as `series` may look ahead."""
    spare = [column for column in range(len(grid.names)) if column not in {*roles.named(), *roles.values}]
    telling = ""
    for column in reversed([*spare[:MOST_INSPECTED], *filter(None, [roles.horizon, roles.window])]):
        name, text = grid.names[column], grid.text(second, column)
        if text == grid.text(first, column):
            continue
        number = as_label(text.replace(",", "."))
        if BARE_CLOCK.fullmatch(text) and roles.time is not None:
            return split_times(grid, roles.time, column).detail
        if (isinstance(number, float) and 0 < number < 1) or (name.casefold() in LEVEL_NAMES and text[:1].isdigit()):
            return f"If {quoted([name])} holds levels between 0 and 1, name it as `quantile`, for the task quantiles."
        if HORIZON.fullmatch(name) or column == roles.window:
            return "Only a panel takes several forecasts of one time. Give it a column 'cutoff', or a window each."
        if ISSUE.fullmatch(name) or holds_dates(grid, column):
            return "Name the time that is forecast as `time`, and the time when the forecast was made as `cutoff`."
        telling = f", such as {quoted([name])},"
    if keys.windows is not None and roles.window is None and roles.outcome is not None:
        return f"Name the column that says which rows were forecast together{telling} as `window`, or add a 'cutoff'."
    if keys.times.repeated is not None:
        return "Clocks went back in that hour. Set `timezone`."
    return f"Remove one, or name the columns that tell them apart{telling} as `series`."
