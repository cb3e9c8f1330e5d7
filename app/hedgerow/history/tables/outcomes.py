"""Read a table of outcomes, with or without their vintages, and match it to the forecasts."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.calendar import KINDS, Calendar
from hedgerow.history.tables.columns import column_named, find_column, find_roles
from hedgerow.history.tables.grid import Grid, quoted
from hedgerow.history.tables.hubs import TIME_NAMES
from hedgerow.history.tables.keyed import Forecasts, Keyed, Layout, Outcomes, check_keys, on_calendar
from hedgerow.history.tables.rows import read_series, unfold
from hedgerow.history.tables.table import Floats, Ints, Mask, lasts, number_keys
from hedgerow.history.tables.times import holds_dates, read_times
from hedgerow.history.tables.values import MOST_INSPECTED, NOT_A_NUMBER

OUTCOME_NAMES = "y", "observation", "oracle_value", "value"
TRUTH_NAMES = "outcome", "truth", "gold", "true_label", "ground_truth", "label", "answer"  # Those of labels.
VINTAGE_NAMES = "as_of", "vintage", "vintage_date", "release_date", "realtime_start"
HUB_SERIES = "age_group", "location", "target"
MOST_NAMED = 100


@dataclass(frozen=True, eq=False)
class PanelHistory:
    forecasts: Forecasts
    outcomes: Outcomes


def outcomes_of(grid: Grid, options: TableOptions, layout: Layout | None) -> Outcomes:
    """Rows with no value are left out, and so are columns that are neither keys nor the outcome."""
    check_keys(grid.height)
    options = layout.options_for(grid, options) if layout else options
    found, free = find_roles(grid, options)
    [outcome] = _require(grid, "outcome", found.get("outcome") or find_column(grid, OUTCOME_NAMES, free))
    vintage = find_column(grid, VINTAGE_NAMES, free)
    times_in = found.get("time") or find_column(grid, TIME_NAMES, free)
    times_in = times_in or [c for c in free[:MOST_INSPECTED] if c not in vintage and holds_dates(grid, c)]
    time, *clock = _require(grid, "time", times_in if "time" in found or len(times_in) == 1 else [])
    columns = found.get("series") or [c for name in HUB_SERIES for c in find_column(grid, [name], free)]

    values = grid.numbers([outcome], options.decimal)[0]
    if (kind := column_named(grid, "output_type")) is not None:
        # A hub's oracle output also has rows of 0 and 1, for forecasts of categories.
        values[grid.select([kind], "cell IN ('quantile', 'mean', 'median', 'sample')")[0] == 0] = np.nan
    if outcome == column_named(grid, "oracle_value"):
        vintage = []  # There `as_of` says which release all values were taken from, and not when each became known.
    grid.refuse(np.isinf(values), [outcome], NOT_A_NUMBER)
    rows = np.flatnonzero(~np.isnan(values))
    if not len(rows):
        raise InvalidError(f"No row has a value in the column {quoted([grid.names[outcome]])}.")

    series, names = read_series(grid, columns, rows)
    times = read_times(grid, time, rows, options, *clock)
    times = unfold(times, [series], grid.lines[rows], options.timezone) if options.timezone and not vintage else times
    kept = layout or Layout.shown_by(times, options)
    series, names, shown = kept.naming([grid.names[c] for c in columns], series, names or [""], not layout)
    outcomes = Outcomes(
        # Once there are forecasts, the truth about other series must not change how a table is matched to them.
        layout=kept if kept.calendar.period else shown,
        series_names=names,
        series=series,
        times=on_calendar(grid, time, rows, times, kept.calendar, options.timezone),
        values=values[rows],
        as_of=_read_vintages(grid, vintage[0], rows, options, kept.calendar) if vintage else None,
        lines=grid.lines[rows],
    )
    return _once_each(outcomes)


def outcomes_in(forecasts: Keyed, values: Floats | None, lines: Ints) -> Outcomes:
    """The outcomes that stand beside the forecasts, as in a cross-validation frame. There may be none."""
    values = np.full(len(forecasts), np.nan) if values is None else values
    keys = {name: getattr(forecasts, name) for name in ("layout", "series_names", "series", "times")}
    return _once_each(Outcomes(**keys, values=values, as_of=None, lines=lines).take(~np.isnan(values)))


def last_values(rows: Keyed, outcomes: Outcomes) -> Floats:
    """Each row's outcome in its last vintage, or NaN."""
    return _join(rows, with_series_of(rows, outcomes))[0]


def with_series_of(rows: Keyed, outcomes: Outcomes) -> Outcomes:
    """The outcomes of the series that `rows` have, with the series numbered as they are there."""
    places = {name: place for place, name in enumerate(rows.series_names)}
    series = np.array([places.get(name, -1) for name in outcomes.series_names])[outcomes.series]
    return replace(outcomes, series_names=rows.series_names, series=series).take(series >= 0)


def match(forecasts: Forecasts, outcomes: Outcomes, file: Path | None, delay: int) -> tuple[PanelHistory, Floats]:
    """Says in the reading what did not match, and gives `last_values` too. The outcomes may come from a `file`."""
    names, own = forecasts.series_names, with_series_of(forecasts, outcomes)
    truth, is_matched = _join(forecasts, own)
    if file:
        _refuse_mismatch(forecasts, outcomes, truth, file)
    known, is_last = ~np.isnan(truth), lasts(own.series, own.times)
    first, last = np.full((2, len(names)), [[np.iinfo(np.int64).max], [np.iinfo(np.int64).min]])
    np.minimum.at(first, forecasts.series[known], forecasts.times[known])
    np.maximum.at(last, forecasts.series[known], forecasts.times[known])
    lies_within = (own.times > first[own.series]) & (own.times < last[own.series])
    matched, between = int(is_matched[is_last].sum()), int((lies_within & ~is_matched)[is_last].sum())
    unscored = [names[code] for code in np.flatnonzero(first > last)] if known.any() else []

    warnings = list(forecasts.reading.warnings)
    if between and (per_step := round(between / (matched - len(names) + len(unscored)))):
        warnings.append(
            f"{per_step} of {per_step + 1} outcomes lie between the forecasts' times. If each forecast is of a sum "
            "over its period, sum the outcomes likewise."
        )
    if unscored:
        others = sorted(set(outcomes.series_names) - set(names))
        warnings.append(
            f"{len(unscored):,} of {len(names):,} series have no outcome, and are not scored: {quoted(unscored)}."
            + f" Only the outcomes have {quoted(others)}." * bool(others)
        )
    due = own.calendar.shift(own.times, delay) if delay and len(own) else own.times
    due = due if own.as_of is None else np.maximum(due, own.as_of)
    if matched and due[is_matched].min() > forecasts.cutoffs.max():
        warnings.append("No outcome was known before any cutoff, so no forecast was made from anything learned.")

    waits = forecasts.times > last[forecasts.series]  # A cutoff is open while its last rows wait.
    facts = {
        "open_periods": len(np.unique(forecasts.cutoffs[waits])),
        "missing_outcomes": int(np.count_nonzero(~known & ~waits)),
        "unmatched_outcomes": len(lasts(outcomes.series, outcomes.times)) - matched,
        "unscored_series": unscored[:MOST_NAMED],
        "outcomes_file": file.name if file else None,
        "warnings": warnings,
    }
    return PanelHistory(replace(forecasts, reading=forecasts.reading.model_copy(update=facts)), outcomes), truth


def _refuse_mismatch(forecasts: Forecasts, outcomes: Outcomes, truth: Floats, file: Path) -> None:
    if set(forecasts.series_names).isdisjoint(outcomes.series_names):
        raise InvalidError(
            f"No outcome is of a series that is forecast. The forecasts have {quoted(forecasts.series_names, 3)}, "
            f"and the outcomes {quoted(outcomes.series_names, 3)}."
        )
    if np.isnan(truth).all() and outcomes.times.max() > forecasts.times.min():
        ours, theirs = (quoted(rows.calendar.spell(np.unique(rows.times)[:4]), 3) for rows in (forecasts, outcomes))
        raise InvalidError(
            f"No outcome is of a time that is forecast. The forecasts are for {ours}, and the outcomes for {theirs}. "
            "Date both alike, such as every month by its first day."
        )
    if (beside := forecasts.outcomes) is not None:
        for row in np.flatnonzero(np.abs(beside - truth) > 1e-6 * np.abs(truth))[:1]:
            raise InvalidError(
                f"Row {forecasts.lines[row]}: the outcome for {forecasts.describe(row)} is {beside[row]:g} beside the "
                f"forecasts, and {truth[row]:g} in {quoted([file.name])}. Leave out the file, or list the column "
                f"{quoted([forecasts.reading.outcome])} in `ignore`.",
                row=int(forecasts.lines[row]),
            )


def after_nowcasts(forecasts: Forecasts, outcomes: Outcomes, is_meant: bool) -> Outcomes:
    """Refuses a nowcast, whose time is not after its cutoff, if its outcome was published by that cutoff.

    Where nowcasts are meant and outcomes have no vintages, each counts as published just after its last nowcast.
    """
    nowcasts = forecasts.take(forecasts.times <= forecasts.cutoffs)
    if not len(nowcasts):
        return outcomes
    # With the roles swapped, this looks up for each outcome the last cutoff at which it was forecast.
    nowcasts = nowcasts.take(np.lexsort((nowcasts.cutoffs, nowcasts.times, nowcasts.series)))
    last = nowcasts.take(lasts(nowcasts.series, nowcasts.times))
    found = last_values(outcomes, outcomes_in(last, np.arange(len(last), dtype=float), last.lines))
    rows, places = np.flatnonzero(~np.isnan(found)), found[~np.isnan(found)].astype(np.int64)
    as_of = outcomes.times.copy() if outcomes.as_of is None else outcomes.as_of
    if outcomes.as_of is None and is_meant:
        as_of[rows] = last.cutoffs[places] + 1
    for row in places[as_of[rows] <= last.cutoffs[places]][:1]:
        raise InvalidError(
            f"Row {last.lines[row]}: {last.describe(row)} is not after its cutoff, and its outcome was known by then. "
            "Correct or remove the row. If it is a nowcast, give the outcomes apart, "
            "with their dates of publication as 'as_of'.",
            row=int(last.lines[row]),
        )
    return replace(outcomes, as_of=as_of)


def join_outcomes(grid: Grid, key: str, truth: Grid, options: TableOptions) -> int:
    """Gives rounds that are named by text a column 'outcome', from a table of both. Counts those that find no round."""
    [item] = _require(truth, key, find_column(truth, [key], range(len(truth.names))))
    others = [column for column in range(len(truth.names)) if column != item]
    named = find_column(truth, [options.outcome] if options.outcome else TRUTH_NAMES, others)
    [outcome] = _require(truth, "outcome", named or others * (len(others) == 1))
    items, labels = (truth.fetch(f"SELECT cell FROM ({truth.stack([column])})") for column in (item, outcome))
    known = dict(zip(items, labels, strict=True))
    truth.refuse(labels != [known[name] for name in items], [outcome], "is not its item's only outcome. Correct one.")
    grid.db.register("truth", {"item": np.array([*known], object), "label": np.array([*known.values()], object)})
    column = column_named(grid, key) or 0
    joined = f"LEFT JOIN truth ON trim(c{column}::VARCHAR) = item::VARCHAR ORDER BY line"
    grid.redefine([*grid.columns(), ("outcome", "label::VARCHAR")], joined)
    if known.keys().isdisjoint(names := grid.words([column])[1]):
        raise InvalidError(f"None is of an item. They are of {quoted([*known], 3)}, not of {quoted(names, 3)}.")
    return len(known.keys() - names)


def _join(rows: Keyed, outcomes: Outcomes) -> tuple[Floats, Mask]:
    """Each row's outcome in its last vintage, and whether each outcome has a row. Both number their series alike."""
    firsts, keys = number_keys(np.append(rows.series, outcomes.series), np.append(rows.times, outcomes.times))
    row_keys, outcome_keys = keys[: len(rows)], keys[len(rows) :]
    values = np.full(len(firsts), np.nan)
    values[outcome_keys] = outcomes.values  # Of several vintages, the last is written last.
    return values[row_keys], firsts[outcome_keys] < len(rows)


def _read_vintages(grid: Grid, column: int, rows: Ints, options: TableOptions, calendar: Calendar) -> Ints:
    """When each value became known. An offset from UTC is optional here, whatever the panel's times have."""
    times = read_times(grid, column, rows, options)
    if times.dated != (calendar.kind != "number"):
        raise grid.fault(rows[0], column, f"is not like this panel's times, which are {KINDS[calendar.kind]}.")
    in_utc = times.absolute and calendar.kind == "instant"
    return times.order if in_utc else calendar.from_clock(times.clock.astype(np.int64))


def _once_each(outcomes: Outcomes) -> Outcomes:
    vintages: list[Ints] = [] if outcomes.as_of is None else [outcomes.as_of]
    firsts, keys = number_keys(outcomes.series, outcomes.times, *vintages)
    for row in np.flatnonzero(outcomes.values != outcomes.values[firsts][keys])[:1]:
        raise InvalidError(
            f"Rows {outcomes.lines[firsts[keys[row]]]} and {outcomes.lines[row]} give different outcomes for "
            f"{outcomes.describe(row)}. Correct one, or name the columns that tell them apart as `series`. "
            "Revisions belong in a table of outcomes with an `as_of` column.",
            row=int(outcomes.lines[row]),
        )
    return outcomes.take(firsts)


def _require(grid: Grid, role: str, columns: list[int]) -> list[int]:
    if not columns:
        raise InvalidError(f"None of the columns {quoted(grid.names)} is called {role!r}. Name one as `{role}`.")
    return columns
