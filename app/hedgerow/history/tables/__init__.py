"""Read a user's table: the file as a grid, its rows with their keys, and those as rounds or as a panel.

`docs/tables.md` gives the rules.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hedgerow.contract.base import Label, TaskName
from hedgerow.contract.tables import Reading, TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.calendar import Calendar
from hedgerow.history.tables.columns import column_named, each_name, plain_name
from hedgerow.history.tables.files import open_grid, open_second, unpacked_size
from hedgerow.history.tables.forecasts import forecasts_of
from hedgerow.history.tables.grid import Grid
from hedgerow.history.tables.keyed import Forecasts, Keyed, Keys, Layout, Outcomes
from hedgerow.history.tables.outcomes import (
    PanelHistory,
    after_nowcasts,
    join_outcomes,
    last_values,
    match,
    outcomes_in,
    outcomes_of,
    with_series_of,
)
from hedgerow.history.tables.plain_records import MOST_BYTES, short_forecasts, short_outcomes
from hedgerow.history.tables.reader import Source, TaskReader, reader_for
from hedgerow.history.tables.table import Table
from hedgerow.history.tables.writer import Answers, answer_bytes, answer_rows, check_format, write_answer, write_stacked

__all__ = [
    "Answers", "Calendar", "Forecasts", "Keyed", "Keys", "Layout", "Outcomes", "PanelHistory", "Table", "answer_bytes",
    "answer_rows", "check_format", "last_values", "outcomes_in", "read_forecasts", "read_history", "read_outcomes",
    "read_panel", "read_tables", "short_forecasts", "short_outcomes", "unpacked_size", "with_series_of", "write_answer",
    "write_stacked",
]  # fmt: skip


def read_tables(
    path: Path,
    options: TableOptions,
    task: TaskName | None = None,
    labels: Sequence[Label] | None = None,
    levels: Sequence[float] | None = None,
    prices: Path | None = None,
    *,
    experts: Sequence[str] = (),
    outcomes: Path | None = None,
    needs_outcomes: bool = True,
) -> tuple[list[Table], Reading]:
    """Rounds, as one table a series, in the order of their names. What a session does not fix is inferred.

    A session's own `experts` are taken for experts whatever their values look like.
    """
    with open_grid(path, options) as grid:
        source = Source(grid, options, labels, levels, prices, experts, needs_outcomes and not outcomes)
        return _rounds(source, reader_for(source, task), outcomes)


def read_history(
    path: Path, options: TableOptions, task: TaskName | None, outcomes: Path | None = None, prices: Path | None = None
) -> tuple[list[Table], Reading] | PanelHistory:
    """Rounds or a panel, whichever the table shows. This is for a caller that has no session to say which."""
    with open_grid(path, options) as grid:
        source = Source(grid, _own_options(grid, options, outcomes), prices=prices, needs_outcomes=not outcomes)
        reader = reader_for(source, task)
        if not source.shows_panel(reader):
            return _rounds(source, reader, outcomes)
        forecasts = forecasts_of(source, reader, None, history=True)
    return _with_outcomes(source, reader, forecasts, outcomes, options)


def read_panel(
    path: Path,
    options: TableOptions,
    outcomes: Path | None,
    task: TaskName,
    levels: Sequence[float] | None,
    layout: Layout | None,
    experts: Sequence[str],
) -> PanelHistory:
    """The history of a session that is a panel."""
    with open_grid(path, options) as grid:
        source = _panel_source(grid, _own_options(grid, options, outcomes), levels, layout, experts)
        reader = reader_for(source, task)
        forecasts = forecasts_of(source, reader, layout, history=True)
    return _with_outcomes(source, reader, forecasts, outcomes, options)


def read_forecasts(
    table: Path | bytes,
    options: TableOptions,
    task: TaskName | None = None,
    levels: Sequence[float] | None = None,
    layout: Layout | None = None,
    history: bool = False,
    experts: Sequence[str] = (),
) -> Forecasts:
    """A panel's call. It answers every key, so one with no prediction is refused, unless the table is a `history`."""
    if experts and (short := short_forecasts(_small_body(table), options, levels, layout, experts)) is not None:
        return short
    with open_grid(table, options) as grid:
        source = _panel_source(grid, options, levels, layout, experts)
        reader = reader_for(source, task)
        forecasts = forecasts_of(source, reader, layout, history)
    reader.check_experts(source, forecasts.experts, forecasts.predictions, forecasts.outcomes)
    return forecasts


def read_outcomes(table: Path | bytes, options: TableOptions, layout: Layout | None = None) -> Outcomes:
    if (short := short_outcomes(_small_body(table), options, layout)) is not None:
        return short
    with open_grid(table, options) as grid:
        return outcomes_of(grid, options, layout)


def _small_body(table: Path | bytes) -> bytes:
    if isinstance(table, bytes):
        return table
    return table.read_bytes() if table.is_file() and table.stat().st_size <= MOST_BYTES else b""


def _panel_source(
    grid: Grid, options: TableOptions, levels: Sequence[float] | None, layout: Layout | None, experts: Sequence[str]
) -> Source:
    return Source(grid, options, levels=levels, known=experts, needs_outcomes=False, layout=layout, is_panel=True)


def _own_options(grid: Grid, options: TableOptions, outcomes: Path | None) -> TableOptions:
    """With a file of outcomes, `time` and `outcome` name a column in whichever file has it and does not ignore it."""
    if outcomes is None:
        return options
    has_time = any(column_named(grid, name) is not None for name in each_name(options.time))
    is_ignored = plain_name(options.outcome or "") in map(plain_name, each_name(options.ignore))
    outcome = None if is_ignored or column_named(grid, options.outcome or "") is None else options.outcome
    return options.model_copy(update={"time": options.time if has_time else [], "outcome": outcome})


def _rounds(source: Source, reader: TaskReader, outcomes: Path | None) -> tuple[list[Table], Reading]:
    if outcomes is None:
        return reader.read(source)
    if source.options.time_format != "text" or source.roles.time is None or source.roles.outcome is not None:
        raise InvalidError("`outcomes`: only a panel takes its outcomes apart. Name its column of cutoffs as `cutoff`.")
    with open_second(outcomes, source.options, "outcomes") as (truth, _):
        unmatched = join_outcomes(source.grid, source.grid.names[source.roles.time], truth, source.given)
    tables, reading = reader.read(replace(source, options=source.options.model_copy(update={"outcome": "outcome"})))
    return tables, reading.model_copy(update={"unmatched_outcomes": unmatched, "outcomes_file": outcomes.name})


def _with_outcomes(
    source: Source, reader: TaskReader, forecasts: Forecasts, path: Path | None, options: TableOptions
) -> PanelHistory:
    """The outcomes are those of the file, if there is one, or else those that stand beside the forecasts."""
    if path is None:
        outcomes = outcomes_in(forecasts, forecasts.outcomes, forecasts.lines)
    else:
        with open_second(path, options, "outcomes") as (grid, shared):
            own = _own_options(grid, options, path)
            # A name that the forecasts lack is meant for this file, which must then have it.
            time = own.time if source.given.time else options.time
            outcome = own.outcome if source.given.outcome else options.outcome
            outcomes = outcomes_of(grid, shared.model_copy(update={"time": time, "outcome": outcome}), forecasts.layout)
    signs_of_nowcasts = path, options.delay or None, options.first_horizon, source.roles.horizon
    outcomes = after_nowcasts(forecasts, outcomes, is_meant=any(sign is not None for sign in signs_of_nowcasts))
    history, truth = match(forecasts, outcomes, path, options.delay or 0)
    reader.check_experts(source, forecasts.experts, forecasts.predictions, truth)
    return history
