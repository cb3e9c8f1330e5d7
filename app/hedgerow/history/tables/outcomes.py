"""Read a table of outcomes by key, with or without their vintages."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.columns import find_column, find_roles
from hedgerow.history.tables.files import open_grid
from hedgerow.history.tables.grid import Grid, quoted
from hedgerow.history.tables.keyed import Keyed, Outcomes
from hedgerow.history.tables.keys import column_named, read_keyed_times, read_names, read_vintages, with_series_columns
from hedgerow.history.tables.layout import Layout
from hedgerow.history.tables.short import short_outcomes, small_body
from hedgerow.history.tables.table import Floats, Ints, lasts, number_keys
from hedgerow.history.tables.values import NOT_A_NUMBER

OUTCOME_NAMES = ["y", "observation", "oracle_value", "value"]
HUB_SERIES = ("age_group", "location", "target")


def read_outcomes(path: Path | bytes, options: TableOptions, layout: Layout | None = None) -> Outcomes:
    """Rows with no value are left out, and so are columns that are neither keys nor the outcome."""
    if (short := short_outcomes(small_body(path), options, layout)) is not None:
        return short
    with open_grid(path, options) as grid:
        found, free = find_roles(grid, with_series_columns(grid, options, layout))
        time, *clock = found.get("time") or _require(grid, free, "time", ["target_end_date"])
        [outcome] = found.get("outcome") or _require(grid, free, "outcome", OUTCOME_NAMES)
        series_columns = found.get("series") or [c for name in HUB_SERIES for c in find_column(grid, [name], free)]

        values = grid.numbers([outcome], options.decimal)[0]
        if (kind := column_named(grid, "output_type")) is not None:
            # A hub's oracle output also has rows of 0 and 1, for forecasts of categories.
            values[grid.select([kind], "cell IN ('quantile', 'mean', 'median', 'sample')")[0] == 0] = np.nan
        grid.refuse(np.isinf(values), [outcome], NOT_A_NUMBER)
        rows = np.flatnonzero(~np.isnan(values))
        if not len(rows):
            raise InvalidError(f"No row has a value in the column {quoted([grid.names[outcome]])}.")

        times, calendar = read_keyed_times(grid, time, rows, options, layout.calendar if layout else None, *clock)
        series, names, shown = read_names(grid, series_columns, rows, layout or Layout(calendar=calendar), not layout)
        vintage = column_named(grid, "as_of")
        as_of = None if vintage is None else read_vintages(grid, vintage, rows, options, calendar)
        # Once there are forecasts, the truth about other series must not change how a table is matched to them.
        layout = layout if layout and layout.calendar.period else shown
        return _once_each(
            Outcomes(
                layout=layout,
                series_names=names,
                series=series,
                times=times,
                values=values[rows],
                as_of=as_of,
                lines=grid.lines[rows],
            )
        )


def outcomes_in(forecasts: Keyed, values: Floats | None, lines: Ints) -> Outcomes:
    """The outcomes that stand beside the forecasts, as in a cross-validation frame. There may be none."""
    values = np.full(len(forecasts), np.nan) if values is None else values
    outcomes = Outcomes(
        layout=forecasts.layout,
        series_names=forecasts.series_names,
        series=forecasts.series,
        times=forecasts.times,
        values=values,
        as_of=None,
        lines=lines,
    )
    return _once_each(outcomes.take(~np.isnan(values)))


def _once_each(outcomes: Outcomes) -> Outcomes:
    vintages: list[Ints] = [] if outcomes.as_of is None else [outcomes.as_of]
    firsts, keys = number_keys(outcomes.series, outcomes.times, *vintages)
    if (differs := outcomes.values != outcomes.values[firsts][keys]).any():
        row = int(differs.argmax())
        raise InvalidError(
            f"Rows {outcomes.lines[firsts[keys[row]]]} and {outcomes.lines[row]} give different outcomes for "
            f"{outcomes.describe(row)}. Correct one, or name the columns that tell them apart as `series`. "
            "Revisions belong in a table of outcomes with an `as_of` column.",
            row=int(outcomes.lines[row]),
        )
    return outcomes.take(firsts)


def _require(grid: Grid, free: list[int], role: str, names: list[str]) -> list[int]:
    if columns := find_column(grid, names, free):
        return columns
    raise InvalidError(f"None of the columns {quoted(grid.names)} is called {role!r}. Name one as `{role}`.")


def last_values(rows: Keyed, outcomes: Outcomes) -> Floats:
    """Each row's outcome in its last vintage, or NaN."""
    last = with_series_of(rows, outcomes.take(lasts(outcomes.series, outcomes.times)))
    firsts, keys = number_keys(np.concatenate([rows.series, last.series]), np.concatenate([rows.times, last.times]))
    values = np.full(len(firsts), np.nan)
    values[keys[len(rows) :]] = last.values
    return values[keys[: len(rows)]]


def with_series_of(rows: Keyed, outcomes: Outcomes) -> Outcomes:
    """The outcomes of the series that `rows` have, with the series numbered as they are there."""
    places = {name: place for place, name in enumerate(rows.series_names)}
    series = np.array([places.get(name, -1) for name in outcomes.series_names])[outcomes.series]
    return replace(outcomes, series_names=rows.series_names, series=series).take(series >= 0)
