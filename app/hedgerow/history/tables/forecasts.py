"""Read a table of forecasts by key."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import numpy as np

from hedgerow import limits
from hedgerow.contract.base import TaskName
from hedgerow.contract.tables import Reading, TableOptions
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables.columns import assign_roles, find_roles
from hedgerow.history.tables.cutoffs import Source, read_keys
from hedgerow.history.tables.files import open_grid
from hedgerow.history.tables.folders import is_folder, open_folder
from hedgerow.history.tables.grid import Grid, check_cells, quoted
from hedgerow.history.tables.hubs import is_hub, open_hub
from hedgerow.history.tables.keyed import Forecasts, Keys
from hedgerow.history.tables.keys import column_named, with_series_columns
from hedgerow.history.tables.layout import Layout
from hedgerow.history.tables.names import expert_of
from hedgerow.history.tables.outcomes import outcomes_in
from hedgerow.history.tables.reader import file_facts
from hedgerow.history.tables.rows import gather
from hedgerow.history.tables.rows import layout as layout_of
from hedgerow.history.tables.short import short_forecasts, small_body
from hedgerow.history.tables.strays import refuse_strangers
from hedgerow.history.tables.table import Floats, Ints, number_keys
from hedgerow.history.tables.tasks import read_values
from hedgerow.history.tables.values import Values

PANEL_TASKS = ("forecast", "quantiles")


def read_forecasts(
    path: Path | bytes,
    options: TableOptions,
    task: TaskName | None = None,
    levels: Sequence[float] | None = None,
    layout: Layout | None = None,
    history: bool = False,
    experts: Sequence[str] = (),
) -> Forecasts:
    """`path` is a table, or a hub's folder or a zip file of one. What a session does not fix is inferred.

    A live call answers every key, so a key with no prediction is refused. In a `history`, it is left out.
    A session's own `experts` are taken for experts whatever their values look like.
    """
    if experts and (short := short_forecasts(small_body(path), options, levels, layout, experts)) is not None:
        return short
    with open_forecasts(path, options) as grid:
        return forecasts_of(grid, options, task, levels, layout, history, experts)


def open_forecasts(path: Path | bytes, options: TableOptions) -> AbstractContextManager[Grid]:
    return open_folder(path, options) if isinstance(path, Path) and is_folder(path) else open_grid(path, options)


def is_panel(grid: Grid, options: TableOptions) -> bool:
    return (
        bool(options.cutoff) or is_hub(grid) or "cutoff" in find_roles(replace(grid, names=[*grid.names]), options)[0]
    )


def forecasts_of(
    grid: Grid,
    options: TableOptions,
    task: TaskName | None,
    levels: Sequence[float] | None,
    layout: Layout | None,
    history: bool,
    experts: Sequence[str] = (),
) -> Forecasts:
    if task not in (None, *PANEL_TASKS):
        raise InvalidError(f"`task` is {task}, but a panel's task is one of {quoted(PANEL_TASKS)}.")
    if options.block is not None:
        raise InvalidError("`block` does not apply to a panel, whose cutoffs say what was forecast together.")
    if not is_hub(grid):
        return _read(_source(grid, options, layout, set(experts)), options, task, levels, layout, history)
    with open_hub(grid, options, task) as table:
        roles = assign_roles(table.grid, table.options)
        source = Source(
            table.grid, table.options, roles, column_named(table.grid, "horizon"), options.cutoff, table.hub
        )
        forecasts = _read(source, options, task, levels, layout, history)
    forecasts.reading.skipped |= table.skipped
    return forecasts


def _source(grid: Grid, options: TableOptions, layout: Layout | None, known: set[str]) -> Source:
    options = with_series_columns(grid, options, layout)
    stated = options.cutoff if options.cutoff and column_named(grid, options.cutoff) is None else None
    horizon = (
        None
        if "horizon" in (*known, *options.experts, *options.series, *options.ignore)
        else column_named(grid, "horizon")
    )
    ignore = options.ignore + ([] if horizon is None else [grid.names[horizon]])
    options = options.model_copy(update={"ignore": ignore, "cutoff": None if stated else options.cutoff})
    roles = assign_roles(grid, options)
    if roles.time is None:
        raise InvalidError(f"None of the columns {quoted(grid.names)} is called 'time' or 'ds'. Name one as `time`.")
    if stated and roles.cutoff is not None:
        raise InvalidError(f"`cutoff` is {quoted([stated])}, but the table has a column of cutoffs. Leave one out.")
    named = {name if name in known else expert_of(name) for name in (grid.names[column] for column in roles.values)}
    if roles.expert is None and not options.experts and named <= known:
        options = options.model_copy(update={"experts": sorted(named)})
    return Source(grid, options, roles, horizon, stated_cutoff=stated)


def _read(
    source: Source,
    given: TableOptions,
    task: TaskName | None,
    levels: Sequence[float] | None,
    layout: Layout | None,
    history: bool,
) -> Forecasts:
    grid, options, roles = source.grid, source.options, source.roles
    # Only a table with a cutoff is taken for numbers whatever its values are, so an implied cutoff needs a stand-in.
    values = read_values(
        grid, replace(roles, cutoff=roles.time if roles.cutoff is None else roles.cutoff), options, task, None, levels
    )
    keys, rows = read_keys(source, layout)
    firsts, places = _in_order_sent(keys)
    if values.codes is None and len(firsts) < len(rows):
        _refuse_repeat(grid, keys, rows, places, "")
    experts, predictions = _place(grid, values, keys, rows, places, len(firsts))

    outcomes = None
    if values.outcomes is not None:
        outcomes_in(keys, values.outcomes[rows], grid.lines[rows])  # It refuses rows that disagree.
        outcomes = np.full(len(firsts), np.nan)
        np.fmax.at(outcomes, places, values.outcomes[rows])
        if values.levels is None:
            refuse_strangers(predictions[:, 0], outcomes, experts, options)

    awake = np.asarray(~np.isnan(predictions).all(axis=(1, 2)))
    if not awake.all() and not (history and awake.any()):
        row = firsts[awake.argmin()]
        line = int(grid.lines[rows[row]])
        raise InvalidError(f"Row {line}: no expert has a value for {keys.describe(row)}. Leave it out.", row=line)
    skipped = {
        "no expert has a value": int(np.count_nonzero(~awake[places])),
        "its time is not after the cutoff": len(grid.lines) - len(rows),
        "there are units, totals or notes": len(grid.passed_over),
    }
    keys, lines = keys.take(firsts), grid.lines[rows[firsts]]
    horizons = keys.calendar.horizons(keys.cutoffs, keys.times)
    if horizons.max() > limits.PANEL_HORIZON:
        row = int(horizons.argmax())
        raise TooLargeError(
            f"Row {lines[row]}: {keys.describe(row)} is {horizons[row]:,} periods of {keys.calendar.period} ahead; "
            f"the limit is {limits.PANEL_HORIZON:,}. Correct the row, or set a longer `period`."
        )
    reading = Reading(
        **file_facts(grid, roles, values, given),
        experts=experts,
        series=len(keys.series_names),
        periods=len(np.unique(keys.cutoffs)),
        rows=int(awake.sum()),
        open_periods=0,
        block=None,
        delay=options.delay or 0,
        skipped={reason: count for reason, count in skipped.items() if count},
        resorted=False,
        period=keys.calendar.period,
    )
    forecasts = Forecasts(
        **vars(keys),
        task=values.task,
        horizons=horizons,
        experts=experts,
        levels=values.levels,
        predictions=predictions,
        outcomes=outcomes,
        lines=lines,
        reading=reading,
    )
    return forecasts if awake.all() else forecasts.take(awake)


def _in_order_sent(keys: Keys) -> tuple[Ints, Ints]:
    """Each distinct key's first row, in order, and each row's place among those."""
    firsts, numbers = number_keys(keys.series, keys.cutoffs, keys.times)
    if len(firsts) > limits.PANEL_ROWS:
        raise TooLargeError(f"The table has {len(firsts):,} keys; the limit is {limits.PANEL_ROWS:,}. Split it.")
    is_first = np.zeros(len(keys), bool)
    is_first[firsts] = True
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[firsts][numbers]


def _place(grid: Grid, values: Values, keys: Keys, rows: Ints, places: Ints, count: int) -> tuple[list[str], Floats]:
    """The experts, and their predictions for each of `count` keys. `places` gives the key of each of `rows`."""
    experts, depth, slots = layout_of(values)
    if values.codes is None:
        predictions = gather(values, rows, slots, depth * len(experts))
    else:
        check_cells(count, depth * len(experts))
        predictions = np.full((count, depth * len(experts)), np.nan)
        given = np.flatnonzero(~np.isnan(values.cells[0, rows]))
        cells = places[given] * predictions.shape[1] + slots[values.codes[rows[given]]]
        predictions.ravel()[cells] = values.cells[0, rows[given]]
        if np.count_nonzero(~np.isnan(predictions)) < len(given):
            _refuse_repeat(grid, keys.take(given), rows[given], cells, " from the same expert")
    return experts, predictions.reshape(count, depth, len(experts))


def _refuse_repeat(grid: Grid, keys: Keys, rows: Ints, cells: Ints, whose: str) -> None:
    firsts, numbers = number_keys(cells)
    repeat = int((firsts[numbers] != np.arange(len(cells))).argmax())
    line, first = int(grid.lines[rows[repeat]]), grid.lines[rows[firsts[numbers[repeat]]]]
    raise InvalidError(
        f"Row {line}: {keys.describe(repeat)} already has a forecast{whose} in row {first}. Remove one, or name the "
        "columns that tell them apart as `series`.",
        row=line,
    )
