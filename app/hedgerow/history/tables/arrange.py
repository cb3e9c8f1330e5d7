"""Sort a file's rows into time order, and pivot the long form."""

from dataclasses import dataclass

import numpy as np

from hedgerow import limits
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables.columns import Roles
from hedgerow.history.tables.grid import Grid, check_cells, check_names, quoted
from hedgerow.history.tables.periods import changes, count_within, unfold
from hedgerow.history.tables.table import Floats, Ints, Mask
from hedgerow.history.tables.times import Times, read_times
from hedgerow.history.tables.values import Values


@dataclass(frozen=True)
class Rows:
    """The rows of all series, one after another, each in time order."""

    experts: list[str]
    series_names: list[str] | None
    series: Ints
    times: Times
    predictions: Floats
    outcomes: Floats
    lines: Ints
    skipped: int
    resorted: bool


def arrange(grid: Grid, roles: Roles, values: Values, options: TableOptions) -> Rows:
    filled = np.asarray(~np.isnan(values.cells).all(axis=0))
    if not filled.any():
        raise InvalidError("No expert has a value in any row.")
    experts, depth, slots = _layout(values)

    # In the long form, a time's outcome may stand in a row that has no prediction.
    outcome_only = values.codes is not None and values.outcomes is not None and ~np.isnan(values.outcomes)
    rows = np.flatnonzero(filled | outcome_only)
    series, series_names = _read_series(grid, roles, rows)
    if roles.time is None:
        times = Times("number", rows, rows)
    else:
        streams = series
        if values.codes is not None:
            streams = series * (len(values.names) + 1) + np.where(filled[rows], values.codes[rows] + 1, 0)
        times = read_times(grid, roles.time, rows, options)
        times = unfold(grid, times, streams, grid.lines[rows], options.timezone)

    order = np.lexsort((times.order, series))
    rows, series, times = rows[order], series[order], times.take(order)
    resorted = bool((np.diff(rows) < 0)[~changes(series)[1:]].any())
    if roles.time is None:
        numbers = count_within(changes(series))
        times = Times("number", numbers, numbers)

    if values.codes is None:
        predictions = _gather(values, rows, slots, depth * len(experts))
        outcomes = None if values.outcomes is None else values.outcomes[rows]
        used = len(rows)
    else:
        # Each time of a series is a group. Those in which some expert has a value become rows.
        groups = np.cumsum(changes(series, times.order)) - 1
        given = np.flatnonzero(filled[rows])
        opens = changes(groups[given])
        predictions = _pivot(grid, roles, values, rows[given], opens, slots, depth * len(experts))
        firsts = given[opens]
        outcomes = _agreed_outcomes(grid, roles, values, rows, groups)
        outcomes = None if outcomes is None else outcomes[groups[firsts]]
        used = int(np.bincount(groups)[groups[firsts]].sum())
        rows, series, times = rows[firsts], series[firsts], times.take(firsts)

    predictions = predictions.reshape(len(rows), depth, len(experts))
    lines = grid.lines[rows]
    if values.complement:
        predictions[:, 0] = 1 - predictions[:, 1]
    elif values.task == "probability":
        _refuse_partial(predictions, experts, lines)
    if outcomes is None:  # The cells are the experts' own losses or price relatives.
        outcomes, predictions = predictions[:, 0], np.where(np.isnan(predictions), np.nan, 0.0)
    outcomes = outcomes.reshape(len(rows), -1)
    skipped = len(grid.lines) - used
    return Rows(experts, series_names, series, times, predictions, outcomes, lines, skipped, resorted)


def _layout(values: Values) -> tuple[list[str], int, Ints]:
    """The experts, how many numbers each gives, and each name's place in a flat row of predictions."""
    experts = sorted({expert for expert, _ in values.slots})
    if len(experts) > limits.EXPERTS:
        raise TooLargeError(f"The table has {len(experts):,} experts; the limit is {limits.EXPERTS:,}.")
    check_names(experts, "expert")
    index = {expert: column for column, expert in enumerate(experts)}
    depth = 1 if values.task == "vote" else len(values.levels or values.labels or [0])
    return experts, depth, np.array([level * len(experts) + index[expert] for expert, level in values.slots])


def _read_series(grid: Grid, roles: Roles, rows: Ints) -> tuple[Ints, list[str] | None]:
    if roles.series is None:
        return np.zeros(len(rows), dtype=np.int64), None
    codes, names = grid.words([roles.series])
    series = codes[0, rows]
    if names[series.min()] == "":
        raise grid.fault(rows[series.argmin()], roles.series, "names no series.")
    grid.refuse_respellings([roles.series], codes, names)
    check_names(names, "series")
    return series, names


def _gather(values: Values, rows: Ints, slots: Ints, width: int) -> Floats:
    check_cells(len(rows), width)
    predictions = np.full((len(rows), width), np.nan)
    for start in range(0, len(rows), 2**12):  # In pieces, so that no third copy of the table is made.
        piece = slice(start, start + 2**12)
        predictions[piece, slots] = values.cells[:, rows[piece]].T
    return predictions


def _pivot(grid: Grid, roles: Roles, values: Values, rows: Ints, opens: Mask, slots: Ints, width: int) -> Floats:
    """The long form's `rows` as wide ones. `opens` marks the first row of each time."""
    assert values.codes is not None
    assert roles.expert is not None
    check_cells(int(opens.sum()), width)
    predictions = np.full((opens.sum(), width), np.nan)
    places = (np.cumsum(opens) - 1) * width + slots[values.codes[rows]]
    predictions.ravel()[places] = values.cells[0, rows]
    if np.count_nonzero(~np.isnan(predictions)) < len(rows):
        order = np.argsort(places, kind="stable")
        repeat = changes(places[order]).argmin()
        raise grid.fault(
            rows[order[repeat]],
            roles.expert,
            f"already has a value for this time, in row {grid.lines[rows[order[repeat - 1]]]}. Remove one, "
            "or name the column that tells them apart as `series`.",
        )
    return predictions


def _agreed_outcomes(grid: Grid, roles: Roles, values: Values, rows: Ints, groups: Ints) -> Floats | None:
    if values.outcomes is None or roles.outcome is None:
        return None
    outcomes = np.full(groups[-1] + 1, np.nan)
    known = ~np.isnan(values.outcomes[rows])
    rows, groups = rows[known], groups[known]
    given = values.outcomes[rows]
    if (clashes := (np.diff(groups) == 0) & (np.diff(given) != 0)).any():
        first = clashes.argmax()
        problem = f"differs from the outcome for the same time in row {grid.lines[rows[first]]}. Correct one."
        raise grid.fault(rows[first + 1], roles.outcome, problem)
    outcomes[groups] = given
    return outcomes


def _refuse_partial(probabilities: Floats, experts: list[str], lines: Ints) -> None:
    missing = np.isnan(probabilities)
    for row, expert in np.argwhere(missing.any(axis=1) & ~missing.all(axis=1))[:1]:
        raise InvalidError(
            f"Row {lines[row]}: {quoted([experts[expert]])} has probabilities for only some labels. "
            "Fill all of its cells, or none.",
            row=int(lines[row]),
        )
