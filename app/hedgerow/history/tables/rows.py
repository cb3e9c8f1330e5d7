"""Sort a file's rows into time order, and pivot the long form."""

from dataclasses import dataclass, replace

import numpy as np

from hedgerow import limits
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables.columns import LEVEL_NAMES, Roles
from hedgerow.history.tables.grid import Grid, check_cells, check_names, quoted
from hedgerow.history.tables.labels import as_label
from hedgerow.history.tables.names import HORIZON, ISSUE
from hedgerow.history.tables.periods import count_within, unfold
from hedgerow.history.tables.spellings import BARE_CLOCK, holds_dates
from hedgerow.history.tables.table import Floats, Ints, Mask, changes
from hedgerow.history.tables.times import Times, read_times
from hedgerow.history.tables.values import MOST_INSPECTED, Values, split_times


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


def arrange(grid: Grid, roles: Roles, values: Values, options: TableOptions) -> Rows:
    filled = np.asarray(~np.isnan(values.cells).all(axis=0))
    if not filled.any():
        raise InvalidError("No expert has a value in any row.")
    experts, depth, slots = layout(values)

    # In the long form, a time's outcome may stand in a row that has no prediction.
    outcome_only = values.codes is not None and values.outcomes is not None and ~np.isnan(values.outcomes)
    rows = np.flatnonzero(filled | outcome_only)
    series, series_names = read_series(grid, roles.series, rows)
    if roles.time is None:
        times = Times("number", rows, rows)
    else:
        streams = series
        if values.codes is not None:
            streams = series * (len(values.names) + 1) + np.where(filled[rows], values.codes[rows] + 1, 0)
        times = read_times(grid, roles.time, rows, options, roles.clock)
        times = unfold(times, streams, grid.lines[rows], options.timezone)

    order = np.lexsort((times.order, series))
    rows, series, times = rows[order], series[order], times.take(order)
    resorted = bool((np.diff(rows) < 0)[~changes(series)[1:]].any())
    if roles.time is None:
        numbers = count_within(changes(series))
        times = Times("number", numbers, numbers)

    places = np.full(len(grid.lines), -1)
    if values.codes is None:
        predictions = gather(values, rows, slots, depth * len(experts))
        outcomes = None if values.outcomes is None else values.outcomes[rows]
        used, places[rows] = len(rows), np.arange(len(rows))
    else:
        # Each time of a series is a group. Those in which some expert has a value become rows.
        groups = np.cumsum(changes(series, times.order)) - 1
        given = np.flatnonzero(filled[rows])
        opens = changes(groups[given])
        predictions = pivot(grid, roles, values, rows[given], opens, slots, depth * len(experts))
        firsts, places[rows[given]] = given[opens], np.cumsum(opens) - 1
        outcomes = agreed_outcomes(grid, roles, values, rows, groups)
        outcomes = None if outcomes is None else outcomes[groups[firsts]]
        used = int(np.bincount(groups)[groups[firsts]].sum())
        rows, series, times = rows[firsts], series[firsts], times.take(firsts)

    return Rows(
        experts=experts,
        series_names=series_names,
        series=series,
        times=times,
        predictions=predictions.reshape(len(rows), depth, len(experts)),
        outcomes=(np.full(len(rows), np.nan) if outcomes is None else outcomes)[:, None],
        lines=grid.lines[rows],
        places=places,
        columns=values.columns,
        skipped={"no expert has a value": len(grid.lines) - used, **values.skipped},
        resorted=resorted,
    )


def layout(values: Values) -> tuple[list[str], int, Ints]:
    """The experts, how many numbers each gives, and each name's place in a flat row of predictions."""
    experts = sorted({expert for expert, _ in values.slots})
    if len(experts) > limits.EXPERTS:
        raise TooLargeError(f"The table has {len(experts):,} experts; the limit is {limits.EXPERTS:,}.")
    check_names(experts, "expert")
    index = {expert: column for column, expert in enumerate(experts)}
    slots = np.array([level * len(experts) + index[expert] for expert, level in values.slots])
    return experts, values.depth, slots


def read_series(grid: Grid, columns: list[int], rows: Ints) -> tuple[Ints, list[str] | None]:
    """Each row's index among the sorted names. Several columns make one name, such as `oslo/bread`."""
    if not columns:
        return np.zeros(len(rows), dtype=np.int64), None
    series, names = _read_names(grid, columns[0], rows)
    if len(columns) > 1:
        names = list(map(_escaped, names))
    for column in columns[1:]:
        codes, words = _read_names(grid, column, rows)
        pairs, series = np.unique(series * len(words) + codes, return_inverse=True)
        names = [f"{names[pair // len(words)]}/{_escaped(words[pair % len(words)])}" for pair in pairs.tolist()]
        order = sorted(range(len(names)), key=names.__getitem__)
        series, names = np.argsort(order)[series], [names[place] for place in order]
    check_names(names, "series")
    return series, names


def _read_names(grid: Grid, column: int, rows: Ints) -> tuple[Ints, list[str]]:
    codes, names = grid.words([column])
    series = codes[0, rows]
    if names[series.min()] == "":
        raise grid.fault(rows[series.argmin()], column, "names no series.")
    grid.refuse_respellings([column], codes, names)
    return series, names


def _escaped(part: str) -> str:
    return part.replace("\\", "\\\\").replace("/", "\\/")


def gather(values: Values, rows: Ints, slots: Ints, width: int) -> Floats:
    check_cells(len(rows), width)
    predictions = np.full((len(rows), width), np.nan)
    for start in range(0, len(rows), 2**12):  # In pieces, so that no third copy of the table is made.
        piece = slice(start, start + 2**12)
        predictions[piece, slots] = values.cells[:, rows[piece]].T
    return predictions


def pivot(grid: Grid, roles: Roles, values: Values, rows: Ints, opens: Mask, slots: Ints, width: int) -> Floats:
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
        raise _repeated(grid, roles, rows[order[repeat - 1]], rows[order[repeat]])
    return predictions


def _repeated(grid: Grid, roles: Roles, first: int, second: int) -> InvalidError:
    """The advice follows from the column in which the rows differ, since `series` would misread some of those."""
    assert roles.expert is not None
    advice = "Remove one."
    spare = [column for column in range(len(grid.names)) if column not in {*roles.named(), *roles.values}]
    for column in reversed(spare[:MOST_INSPECTED]):
        name, text = grid.names[column], grid.text(second, column)
        if text == grid.text(first, column):
            continue
        number = as_label(text.replace(",", "."))
        if BARE_CLOCK.fullmatch(text) and roles.time is not None:
            return split_times(grid, roles.time, column)
        if (isinstance(number, float) and 0 < number < 1) or (name.casefold() in LEVEL_NAMES and text[:1].isdigit()):
            advice = f"If {quoted([name])} holds levels between 0 and 1, name it as `quantile`, for the task quantiles."
        elif HORIZON.fullmatch(name):
            advice = "Add a column 'cutoff', with the latest time whose outcome was known, to make the table a panel."
        elif ISSUE.fullmatch(name) or holds_dates(grid, column):
            advice = "Name the time that is forecast as `time`, and the time when the forecast was made as `cutoff`."
        else:
            advice = f"Remove one, or name the columns that tell them apart, such as {quoted([name])}, as `series`."
            continue
        break
    return grid.fault(second, roles.expert, f"already has a value for this time, in row {grid.lines[first]}. {advice}")


def agreed_outcomes(grid: Grid, roles: Roles, values: Values, rows: Ints, groups: Ints) -> Floats | None:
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
