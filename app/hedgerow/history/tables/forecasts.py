"""Make a panel's forecasts of keyed rows. Where a table has no cutoffs or no horizons, they follow from what it has."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow import limits
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import ConflictError, InvalidError, TooLargeError
from hedgerow.history.tables.calendar import SET_PERIOD, Calendar
from hedgerow.history.tables.columns import column_named
from hedgerow.history.tables.grid import quoted
from hedgerow.history.tables.keyed import Forecasts, Keys, Layout, check_keys, on_calendar
from hedgerow.history.tables.reader import Source, TaskReader, describe_file
from hedgerow.history.tables.rows import advice_on_repeat, combine
from hedgerow.history.tables.table import Ints, Mask, number_keys
from hedgerow.history.tables.times import DAY, HOUR, read_times

YEAR_FIRST = range(190_001, 210_000)
"""Whole numbers such as 202112 are months or weeks, and leap at the turn of a year."""


@dataclass(frozen=True)
class SeriesTimes:
    """The times that each series has in one table."""

    series: Ints
    times: Ints

    @cached_property
    def numbered(self) -> tuple[Ints, Ints]:
        return number_keys(self.series, self.times)

    @cached_property
    def steps(self) -> Ints:
        """From each time of a series to its next, as [start or end, step], with each step once."""
        firsts = self.numbered[0]
        steps = np.array([self.times[firsts[:-1]], self.times[firsts[1:]]])[:, np.diff(self.series[firsts]) == 0]
        return steps[:, number_keys(*steps)[0]]

    def horizons(self, calendar: Calendar, cutoffs: Ints) -> Ints:
        """By the calendar's steps or, where series have holidays of their own, by each one's own times."""
        shared = calendar.count(cutoffs, self.times)[0]
        # Where every horizon is as common as every other, no series is out of step.
        if not calendar.runs or not self.series.any() or np.ptp(np.bincount(shared - shared.min())) == 0:
            return shared
        distinct, (firsts, places) = np.unique(self.times), self.numbered
        ranks = self.series * (len(distinct) + 1) + np.searchsorted(distinct, [self.times, cutoffs], side="right")
        own = places + 1 - np.searchsorted(ranks[0, firsts], ranks[1], side="right")
        return own if len(np.unique(own)) < len(np.unique(shared)) else shared

    def before(self, calendar: Calendar, rows: Ints | slice, steps: Ints | int) -> Ints:
        """The times that lie so many steps before those of the rows."""
        if calendar.runs and self.steps.size:
            regular = calendar.with_period(calendar.shortest_period(*self.steps))
            counts, whole = regular.count(*self.steps)
            if not (whole & (counts == 1)).all():
                firsts, places = self.numbered
                starts = np.searchsorted(self.series[firsts], self.series[rows])
                own = np.maximum(places[rows] - steps, starts)
                return calendar.shift(self.times[firsts[np.minimum(own, len(firsts) - 1)]], places[rows] - steps - own)
            calendar = regular
        return calendar.shift(self.times[rows], -steps)


def forecasts_of(source: Source, reader: TaskReader, layout: Layout | None, history: bool) -> Forecasts:
    """A live call answers every key, so a key with no prediction is refused. In a `history`, it is left out."""
    grid, roles, values = source.grid, source.roles, reader.values(source)
    keys, horizons = _read_keys(source, layout)
    left_out = _left_out_of_hub(source, keys) if keys.hub else {}
    rows = source.keys.rows
    if left_out:
        kept = ~np.logical_or.reduce(list(left_out.values()))
        keys, horizons, rows = keys.take(kept), horizons[kept], rows[kept]
    firsts, places = _in_order_sent(keys)

    def repeat(first: int, second: int) -> InvalidError:
        whose, line = " from the same expert" * (values.codes is not None), int(grid.lines[rows[second]])
        advice = advice_on_repeat(grid, roles, source.keys, rows[first], rows[second])
        where = f"Row {line}: {keys.describe(second)}"
        return InvalidError(
            f"{where} already has a forecast{whose} in row {grid.lines[rows[first]]}. {advice}", row=line
        )

    experts, predictions, outcomes = combine(grid, roles, values, rows, places, repeat)
    awake = np.bincount(places, values.filled()[rows]) > 0
    distinct, horizons, lines = keys.take(firsts), horizons[firsts], grid.lines[rows[firsts]]
    if not awake.all() and not (history and awake.any()):
        row = int(awake.argmin())
        problem = f"no expert has a value for {distinct.describe(row)}. Leave it out."
        raise InvalidError(f"Row {lines[row]}: {problem}", row=int(lines[row]))
    if horizons.max() > limits.PANEL_HORIZON:
        row = int(horizons.argmax())
        raise TooLargeError(
            f"Row {lines[row]}: {distinct.describe(row)} is {horizons[row]:,} periods of {keys.calendar.period} ahead; "
            f"the limit is {limits.PANEL_HORIZON:,}. Correct the row, or set a longer `period`."
        )
    skipped = {"no expert has a value": len(grid.lines) - len(source.keys.rows) + int((~awake[places]).sum())}
    counts_first_times = roles.horizon is None and not (layout and layout.calendar.period)
    made = [grid.names[column] for column in (roles.cutoff, roles.window) if column is not None]
    reading = describe_file(
        source,
        skipped | {reason: int(dropped.sum()) for reason, dropped in left_out.items()},
        experts=experts,
        series=len(keys.series_names),
        periods=len(np.unique(distinct.cutoffs)),
        rows=int(awake.sum()),
        period=keys.calendar.period,
        cutoff=made[0] if made else keys.hub.round_column if keys.hub else None,
        horizons=list(map(keys.layout.horizon_number, np.unique(horizons[awake]).tolist())),
        warnings=_warnings_of_skips(keys.calendar, distinct.cutoffs, distinct.times) if counts_first_times else [],
    )
    forecasts = Forecasts(
        **vars(distinct),
        task=values.task,
        horizons=horizons,
        experts=experts,
        levels=values.levels,
        predictions=predictions,
        outcomes=None if values.outcomes is None else outcomes,
        lines=lines,
        reading=reading,
    )
    return forecasts.take(awake)


def _read_keys(source: Source, layout: Layout | None) -> tuple[Keys, Ints]:
    """The keys of the source's rows, and their horizons from 1."""
    grid, options, roles, hub = source.grid, source.options, source.roles, source.hub
    if roles.time is None:
        raise InvalidError(f"None of the columns {quoted(grid.names)} is called 'time' or 'ds'. Name one as `time`.")
    if options.block is not None:
        raise InvalidError("`block` does not apply to a panel, whose cutoffs say what was forecast together.")
    given = source.keys
    layout = layout or Layout.shown_by(given.times, options)
    # The first forecasts say how series are named, even if outcomes came before them.
    calendar, is_first = layout.calendar, layout.calendar.period is None
    calendar = calendar.with_period(options.period) if options.period else calendar
    columns = [grid.names[column] for column in roles.series]
    series, names, layout = layout.naming(columns, given.series, given.series_names or [""], is_first)
    times = on_calendar(grid, roles.time, given.rows, given.times, calendar, options.timezone)
    cutoffs, ahead, rounds = _given_cutoffs(source, calendar), _given_horizons(source), None
    if hub:
        calendar, rounds, times, ahead = _hub_steps(source, calendar, SeriesTimes(series, times), ahead)
    own = SeriesTimes(series, times)
    if calendar.period is None or calendar.runs:
        calendar = _with_times(calendar, own, cutoffs)

    kept = None if is_first else layout.horizon_number(1)
    if ahead is None:  # Horizons follow from cutoffs, and those may follow from windows.
        if cutoffs is None:
            starts = _window_starts(own, given.windows)
            cutoffs, counted_from = own.before(calendar, starts, 1), times[starts] - 1
        else:
            counted_from = cutoffs
        ahead = own.horizons(calendar, counted_from)
        if is_first and calendar.runs:
            calendar, ahead = _regular_if_simpler(calendar, own, counted_from, ahead)
    first = _first_horizon(options, kept, ahead)
    if cutoffs is None:  # A running panel may stop taking its first horizons, and keeps the others' numbers.
        unknown_from = first if options.first_horizon is None else options.first_horizon
        cutoffs = _counted_back(source, calendar, own, ahead - unknown_from + 1, rounds)
    layout = layout.model_copy(update={"calendar": calendar, "first_horizon": first if hub or first != 1 else None})
    keys = Keys(
        layout=layout,
        series_names=names,
        series=series,
        cutoffs=cutoffs,
        times=times,
        hub=hub,
        hub_rounds=rounds,
        hub_horizons=ahead if hub else None,
    )
    return keys, np.maximum(ahead - first + 1, 1)


def _first_horizon(options: TableOptions, kept: int | None, ahead: Ints) -> int:
    """The number of the first horizon: the one that the panel has `kept`, or the option, or the table's own."""
    if kept is not None and options.first_horizon is not None and options.first_horizon < kept:
        raise ConflictError(f"`first_horizon` is {options.first_horizon}, but this panel's is {kept}. Leave it out.")
    return next(first for first in (kept, options.first_horizon, min(int(ahead.min()), 1)) if first is not None)


def _counted_back(source: Source, calendar: Calendar, own: SeriesTimes, steps: Ints, rounds: Ints | None) -> Ints:
    """The cutoffs that horizons imply. None is within the row's window, or after a hub's round."""
    cutoffs = own.before(calendar, slice(None), steps)
    if source.hub and rounds is not None:
        problem = "is before the row's cutoff, the period before the first horizon. Check `period` and `first_horizon`."
        source.grid.refuse(cutoffs > rounds, [column_named(source.grid, source.hub.round_column) or 0], problem)
    if source.keys.windows is None:
        return cutoffs
    return np.minimum(cutoffs, own.before(calendar, _window_starts(own, source.keys.windows), 1))


def _given_cutoffs(source: Source, calendar: Calendar) -> Ints | None:
    """Those of a column, or the one time that the option `cutoff` states."""
    grid, column, stated, keys = source.grid, source.roles.cutoff, source.options.cutoff, source.keys
    if column is not None and keys.cutoffs is not None:
        if stated and column_named(grid, stated) is None:
            raise InvalidError(f"`cutoff` is {quoted([stated])}, but the table has a column of cutoffs. Leave one out.")
        return on_calendar(grid, column, keys.rows, keys.cutoffs, calendar, source.options.timezone)
    try:
        return np.full(len(keys.rows), calendar.parse(stated, "cutoff")) if stated else None
    except InvalidError as error:
        raise InvalidError(f"{error.detail} Nor is it among the columns {quoted(grid.names)}.") from None


def _given_horizons(source: Source) -> Ints | None:
    if (column := source.roles.horizon) is None:
        return None
    horizons = source.grid.numbers([column], source.options.decimal)[0, source.keys.rows]
    for row in source.keys.rows[~(np.abs(horizons) <= limits.PANEL_HORIZON)][:1]:
        raise source.grid.fault(row, column, f"is not a whole number within ±{limits.PANEL_HORIZON:,}.")
    return np.asarray(horizons, np.int64)


def _with_times(calendar: Calendar, own: SeriesTimes, cutoffs: Ints | None) -> Calendar:
    """The calendar whose steps include this table's times. A panel's first table also shows the steps before them."""
    steps = np.unique(own.times)
    if calendar.period is not None:
        return calendar.with_steps(steps.tolist())
    made = steps[:0] if cutoffs is None else np.unique(cutoffs)
    # Where cutoffs fall on steps, those before the first time are steps too.
    if (made >= steps[0]).any() and np.isin(made[made >= steps[0]], steps).all():
        steps = np.union1d(made, steps)
    spans = own.steps if own.steps.size or cutoffs is None else np.array([cutoffs, own.times])[:, own.times > cutoffs]
    if calendar.kind == "number":
        period = str(np.gcd.reduce(np.diff(np.union1d(made, steps))) if own.steps.size > 2 else 1)
    elif spans.size:
        period = calendar.shortest_period(*spans)
    else:
        raise InvalidError(f"The times do not show how long a step is. {SET_PERIOD}")
    calendar = calendar.model_copy(update={"period": period})
    earlier = _steps_leading_to(steps, made[:1], calendar.with_period(period))
    return calendar.with_steps([*earlier, *steps.tolist()])


def _steps_leading_to(steps: Ints, cutoff: Ints, regular: Calendar) -> list[int]:
    """The periods between the first cutoff and the first time, where the times show that every period is a step.

    They show it by running on without a break for as long as it takes nights or weekends to come round. So the first
    call for a day's hours, made the morning before, has the horizons that later calls and a backtest give it.
    """
    if not len(cutoff) or len(steps) < 2 or regular.kind == "number":
        return []
    (counts, whole), ([lead], [is_on_step]) = regular.count(steps[:-1], steps[1:]), regular.count(cutoff, steps[:1])
    if not (whole & (counts == 1)).all() or not 1 < lead <= limits.PANEL_HORIZON:
        return []
    spacing = steps[1] - steps[0]
    cycle = DAY if spacing < DAY - HOUR else 7 * DAY  # A day of 23 hours is still a day.
    # Periods of weeks may be of uneven lengths, as half months are, which a cutoff between two of them shows.
    is_unbroken = is_on_step if spacing >= cycle - HOUR else len(steps) * spacing >= cycle - HOUR
    return regular.shift(steps[:1], -np.arange(1, lead)).tolist() if is_unbroken else []


def _warnings_of_skips(calendar: Calendar, cutoffs: Ints, times: Ints) -> list[str]:
    """With just one cutoff, a panel's first table cannot show whether the periods that it skips are steps."""
    if not calendar.runs or calendar.kind == "number" or np.ptp(cutoffs) > 0 or times.min() <= cutoffs[0]:
        return []
    marks = np.union1d(cutoffs[:1], times)
    starts, ends = marks[:-1], marks[1:]
    regular = calendar.with_period(calendar.shortest_period(starts, ends))
    periods, whole = regular.count(starts, ends)
    is_lone_leap = len(ends) == 1 and regular.step[0] > 1  # Two days ahead may be one step or two.
    if not (is_lone_leap or (whole & (periods > calendar.count(starts, ends)[0])).any()):
        return []
    return [
        "Horizons count this panel's own times, so the periods that this table skips are taken for holidays or nights. "
        "If later calls will forecast those periods, set `period`."
    ]


def _regular_if_simpler(calendar: Calendar, own: SeriesTimes, cutoffs: Ints, ahead: Ints) -> tuple[Calendar, Ints]:
    """Counts whole periods, missing ones too, if that gives fewer distinct horizons. For numbers, as few is enough."""
    assert calendar.period is not None
    regular = calendar.with_period(calendar.period)
    by_period = regular.count(cutoffs, own.times)[0]
    wins_ties = calendar.kind == "number" and int(own.times[0]) not in YEAR_FIRST
    if regular.count(*own.steps)[1].all() and len(np.unique(by_period)) < len(np.unique(ahead)) + wins_ties:
        return regular, by_period
    return calendar, ahead


def _window_starts(own: SeriesTimes, windows: Ints | None) -> Ints:
    """For each row, the row with its window's first time. Without windows, each series is one, as in a forecast frame.

    Series whose parts of a window end together share its start, so that one which joins late learns nothing of it.
    """

    def earliest(groups: Ints, times: Ints) -> Ints:
        order = np.lexsort((times, groups))
        return order[np.searchsorted(groups[order], groups)]

    if windows is None:
        return earliest(own.series, own.times)
    ends = own.times[earliest(number_keys(windows, own.series)[1], -own.times)]
    return earliest(number_keys(windows, ends)[1], own.times)


def _hub_steps(
    source: Source, calendar: Calendar, own: SeriesTimes, ahead: Ints | None
) -> tuple[Calendar, Ints, Ints, Ints]:
    """The period that a hub's horizons count from its rounds, with the rounds, the times and the horizons."""
    assert source.hub is not None
    grid, column, rows = source.grid, column_named(source.grid, source.hub.round_column) or 0, source.keys.rows
    rounds = on_calendar(grid, column, rows, read_times(grid, column, rows, source.options), calendar, None)
    if calendar.period is None and ahead is not None and ahead.any():
        trials = map(calendar.with_period, ("1d", "1w", "1mo", "1q", "1y"))
        fitting = (trial for trial in trials if np.array_equal(trial.shift(rounds, ahead), own.times))
        calendar = next(fitting, calendar)
    if calendar.period is None:
        if not source.hub.time_column or not own.steps.size:
            raise InvalidError(f"The hub's rows do not show how long a period is. {SET_PERIOD}")
        calendar = calendar.with_period(calendar.shortest_period(*own.steps))
    if ahead is None:
        return calendar, rounds, own.times, calendar.count(rounds, own.times)[0]
    return calendar, rounds, own.times if source.hub.time_column else calendar.shift(rounds, ahead), ahead


def _left_out_of_hub(source: Source, keys: Keys) -> dict[str, Mask]:
    """Rows before the first horizon, and those that a later round forecast again from the same data."""
    is_early, rounds, codes = keys.times <= keys.cutoffs, keys.hub_rounds, source.values.codes
    assert rounds is not None
    assert codes is not None
    if is_early.all():
        raise InvalidError("No row's time is after its cutoff. Set `first_horizon` to the hub's first horizon.")
    is_replaced = np.zeros(len(keys), bool)
    if len(number_keys(keys.cutoffs, rounds)[0]) > len(np.unique(keys.cutoffs)):
        cells = number_keys(keys.series, keys.cutoffs, keys.times, codes)[1]
        latest = np.full(cells.max() + 1, rounds.min())
        np.maximum.at(latest, cells, rounds)
        is_replaced = (rounds < latest[cells]) & ~is_early
    return {"its time is not after the cutoff": is_early, "a later round forecast it from the same data": is_replaced}


def _in_order_sent(keys: Keys) -> tuple[Ints, Ints]:
    """Each distinct key's first row, in order, and each row's place among those."""
    firsts, numbers = number_keys(keys.series, keys.cutoffs, keys.times)
    check_keys(len(firsts))
    is_first = np.zeros(len(keys), bool)
    is_first[firsts] = True
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[firsts][numbers]
