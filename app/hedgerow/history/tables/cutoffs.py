"""Read each forecast's key. Where a table has no column of cutoffs, they follow from what it does have."""

from dataclasses import dataclass

import numpy as np

from hedgerow import limits
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import ConflictError, InvalidError
from hedgerow.history.tables.calendar import Calendar
from hedgerow.history.tables.columns import Roles
from hedgerow.history.tables.grid import Grid, quoted
from hedgerow.history.tables.hubs import hub_period
from hedgerow.history.tables.keyed import Hub, Keys
from hedgerow.history.tables.keys import column_named, read_keyed_times, read_names
from hedgerow.history.tables.layout import Layout
from hedgerow.history.tables.steps import infer_period, refuse_between_periods, with_period
from hedgerow.history.tables.table import Ints


@dataclass(frozen=True)
class Source:
    """A table of forecasts, and which column holds what."""

    grid: Grid
    options: TableOptions
    roles: Roles
    horizon: int | None
    stated_cutoff: str | None = None  # One time for all rows, from the option `cutoff`.
    hub: Hub | None = None  # In a hub's table, `roles.cutoff` is the column of rounds.


def read_keys(source: Source, layout: Layout | None) -> tuple[Keys, Ints]:
    """The keys, and the grid's rows that they are of: all but a hub's rows from before its first horizon."""
    grid, options, roles = source.grid, source.options, source.roles
    rows, calendar = np.arange(len(grid.lines)), layout.calendar if layout else None
    assert roles.time is not None
    times = cutoffs = None
    if roles.time != source.horizon:
        times, calendar = read_keyed_times(grid, roles.time, rows, options, calendar, roles.clock)
    if roles.cutoff is not None:
        cutoffs, calendar = read_keyed_times(grid, roles.cutoff, rows, options, calendar)
    assert calendar is not None
    # The first forecasts say how series are named, even if outcomes came before them.
    is_first, calendar = calendar.period is None, with_period(calendar, options.period)
    series, names, layout = read_names(grid, roles.series, rows, layout or Layout(calendar=calendar), is_first)
    layout = layout.model_copy(update={"calendar": calendar})

    if source.hub:
        assert cutoffs is not None
        keys = _hub_keys(source, layout, names, series, cutoffs, times)
        rows = np.flatnonzero(keys.times > keys.cutoffs)
        if not len(rows):
            raise InvalidError("No row's time is after its cutoff. Set `first_horizon` to the hub's first horizon.")
        keys = keys.take(rows)
    else:
        assert times is not None
        if source.stated_cutoff:
            cutoffs = np.full(len(times), _stated(source, calendar))
        if cutoffs is not None:
            grid.refuse(times <= cutoffs, [roles.time], "is not after its cutoff. Correct one, or remove the row.")
        calendar = calendar if calendar.period else infer_period(calendar, series, cutoffs, times)
        cutoffs = _implied(source, calendar, series, times) if cutoffs is None else cutoffs
        layout = layout.model_copy(update={"calendar": calendar})
        keys = Keys(layout=layout, series_names=names, series=series, cutoffs=cutoffs, times=times)
    refuse_between_periods(keys.calendar, keys.times, grid.lines[rows])
    return keys, rows


def _stated(source: Source, calendar: Calendar) -> int:
    try:
        return calendar.parse(source.stated_cutoff or "", "cutoff")
    except InvalidError as error:
        raise InvalidError(f"{error.detail} Nor is it among the columns {quoted(source.grid.names)}.") from None


def _implied(source: Source, calendar: Calendar, series: Ints, times: Ints) -> Ints:
    """By a column of horizons, or else the period before each series' first time, as in a forecast frame."""
    if source.horizon is not None:
        horizons = _read_horizons(source.grid, source.horizon)
        source.grid.refuse(horizons < 1, [source.horizon], "is below 1, the first horizon. Add a column of cutoffs.")
        return calendar.shift(times, -horizons)
    firsts = np.full(series.max() + 1, times.max())
    np.minimum.at(firsts, series, times)
    return np.asarray(calendar.shift(firsts, -1)[series])


def _read_horizons(grid: Grid, column: int) -> Ints:
    horizons = grid.numbers([column], "point")[0]
    usable = (horizons == np.floor(horizons)) & (np.abs(horizons) <= limits.PANEL_HORIZON)
    grid.refuse(~usable, [column], f"is not a whole number within ±{limits.PANEL_HORIZON:,}.")
    return np.asarray(horizons, np.int64)


def _hub_keys(source: Source, layout: Layout, names: list[str], series: Ints, rounds: Ints, times: Ints | None) -> Keys:
    """A round's cutoff is the period before its first horizon, and is never after the round's own date."""
    grid, options, calendar = source.grid, source.options, layout.calendar
    horizons = None if source.horizon is None else _read_horizons(grid, source.horizon)
    calendar = calendar if calendar.period else hub_period(calendar, series, rounds, times, horizons)
    if times is None:
        assert horizons is not None
        times = calendar.shift(rounds, horizons)
    elif horizons is None:
        horizons = calendar.count(rounds, times)[0]

    first = next(h for h in (options.first_horizon, layout.first_horizon, min(horizons.min(), 1)) if h is not None)
    if layout.first_horizon not in (None, first):
        raise ConflictError(f"`first_horizon` is {first}, but this panel's is {layout.first_horizon}. Leave it out.")
    cutoffs = calendar.shift(times, first - 1 - horizons)
    problem = "is before the row's cutoff, the period before the first horizon. Check `period` and `first_horizon`."
    if source.stated_cutoff:
        column = column_named(grid, source.stated_cutoff)
        rows = np.arange(len(times))
        stated = (
            _stated(source, calendar) if column is None else read_keyed_times(grid, column, rows, options, calendar)[0]
        )
        cutoffs = np.broadcast_to(stated, times.shape)
    else:
        grid.refuse(cutoffs > rounds, [source.roles.cutoff or 0], problem)
    return Keys(
        layout=layout.model_copy(update={"calendar": calendar, "first_horizon": int(first)}),
        series_names=names,
        series=series,
        cutoffs=cutoffs,
        times=times,
        hub=source.hub,
        hub_rounds=rounds,
        hub_horizons=horizons,
    )
