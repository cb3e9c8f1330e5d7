"""A panel's record and its report."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hedgerow import limits
from hedgerow.contract.panels import Measures, RecordQuery
from hedgerow.contract.requests import ReportQuery
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.panels import measures
from hedgerow.history.panels.playing import answers_of
from hedgerow.history.tables import Answers, Calendar, Keys, Layout
from hedgerow.history.tables.table import Ints
from hedgerow.sessions.panels.log import GROUP, Log, Rows, groups_of
from hedgerow.sessions.panels.matching import in_force, key_of, look_up
from hedgerow.sessions.panels.pieces import Kind
from hedgerow.sessions.panels.player import Player
from hedgerow.sessions.session import Session
from hedgerow.sessions.views import served_by
from hedgerow.tasks.blocks import Blocks
from hedgerow.tasks.report import report


def record(log: Log, query: RecordQuery) -> tuple[Keys, Answers, str | None]:
    """The rows by series, cutoff and time, and the cursor of the next page. Only JSON is paged."""
    layout = log.layout or Layout(calendar=Calendar(kind="number"))
    numbers = _series(log, query.series)
    names, most = list(numbers), query.limit if query.format == "json" else limits.PANEL_ROWS
    after_name, after = _read_cursor(query.cursor)
    parts, count = [(log.rows_in([], log.session.engine.sizes), np.zeros(0, np.int64))], 0
    for some in _runs(numbers, bisect_left(names, after_name)):
        rows = _rows(log, layout.calendar, query, np.array([numbers[names[place]] for place in some]))
        places = some[look_up((rows.records["series"],), (np.array([numbers[names[place]] for place in some]),))]
        order = np.lexsort((rows.times, rows.cutoffs, places))
        if names[some[0]] == after_name:
            is_later = (rows.cutoffs > after[0]) | ((rows.cutoffs == after[0]) & (rows.times > after[1]))
            order = order[(is_later | (places != some[0]))[order]]
        parts.append((rows.take(order[: most + 1 - count]), places[order[: most + 1 - count]]))
        if (count := count + len(parts[-1][1])) > most:
            break
    if count > most and query.format != "json":
        raise TooLargeError(f"The table would have over {most:,} rows. Ask for one `cutoff` or `series` at a time.")
    whole = Rows(*map(np.concatenate, zip(*(rows for rows, _ in parts), strict=True)))
    rows, places = whole.take(np.arange(min(count, most))), np.concatenate([places for _, places in parts])[:most]
    keys = Keys(layout=layout, series_names=names, series=places, cutoffs=rows.cutoffs, times=rows.times)
    cursor = f"{rows.cutoffs[-1]},{rows.times[-1]},{names[places[-1]]}" if count > most else None
    return keys, _answers(log, rows, query.weights), cursor


def panel_report(session: Session, query: ReportQuery) -> dict[str, Any]:
    for field in query.model_dump(include={"last", "since", "until"}, exclude_none=True):
        raise InvalidError(f"{field}: a panel has no rounds to count. Use `by`, or GET …/forecasts with a `cutoff`.")
    log, task, names = Log(session), session.task, session.roster.names
    assert isinstance(task, Blocks)
    engine = (
        Player.now(log).load_all()
        if query.by == "series" or _learns_by_series(session) or not query.by
        else session.engine
    )
    if query.by:
        groups = measures.groups(engine, task, query.by, log.names() if query.by == "series" else names)
        return {"by": query.by, **_page(groups, query)}
    answer = report(task, engine, names, engine.weights() if _learns_by_series(session) else session.weights)
    answer["metrics"] |= {"series": log.head.series, "panel": measures.overall(engine, task)}
    return {"id": session.id, **answer, "served_by": served_by(session)}


def weigh_all_series(session: Session) -> None:
    """Where each series has its own weights, the stored ones are only those of the series in the latest call."""
    if _learns_by_series(session):
        session.weights = Player.now(Log(session)).load_all().weights()


def _learns_by_series(session: Session) -> bool:
    return bool(session.engine.design.panel and session.engine.design.panel.series)


def _page(groups: list[dict[str, Any]], query: ReportQuery) -> dict[str, Any]:
    sort = query.sort or str(query.by)
    measure, known = (
        sort.removeprefix("-"),
        [str(query.by), *(name for name in Measures.model_fields if name != "coverage")],
    )
    if measure not in known:
        raise InvalidError(f"sort: use one of {', '.join(known)}, with a minus before it for the largest first.")
    groups.sort(key=lambda group: group[str(query.by)])
    ranked = sorted(
        (group for group in groups if group[measure] is not None),
        key=lambda group: group[measure],
        reverse=sort != measure,
    )
    ranked += [group for group in groups if group[measure] is None]
    stop = query.cursor + query.limit
    return {"groups": ranked[query.cursor : stop], "next_cursor": str(stop) if stop < len(ranked) else None}


def _series(log: Log, only: str | None) -> dict[str, int]:
    """Numbers by name, in the order of the names."""
    if only is None:
        return dict(sorted((name, number) for number, name in enumerate(log.names())))
    number = int(log.numbers_of([only], adds=False)[0])
    return {only: number} if number >= 0 else {}


def _runs(numbers: dict[str, int], first: int) -> Iterator[Ints]:
    """Places among the sorted names, in runs of series that are stored together."""
    groups = np.array(list(numbers.values()), np.int64)[first:] // GROUP
    if len(groups):
        yield from np.split(np.arange(first, len(numbers)), np.flatnonzero(np.diff(groups)) + 1)


def _rows(log: Log, calendar: Calendar, query: RecordQuery, series: Ints) -> Rows:
    times, cutoffs = (
        None if text is None else [calendar.parse(text, name)]
        for name, text in (("time", query.time), ("cutoff", query.cutoff))
    )
    sizes, parts = log.session.engine.sizes, []
    for pieces in log.pieces.each(Kind.FORECASTS, groups_of(series), times, cutoffs):
        rows = log.rows_in(pieces, sizes)
        parts.append(rows.take(np.isin(rows.records["series"], series)))
    return Rows(*map(np.concatenate, zip(log.rows_in([], sizes), *parts, strict=True)))


def _answers(log: Log, rows: Rows, with_weights: bool) -> Answers:
    session, series = log.session, rows.records["series"]
    answers = answers_of(
        session.spec.setup, session.roster.names, rows.records["predictions"], rows.served, with_weights
    )
    latest = in_force(log.outcomes(groups_of(series), np.unique(rows.times).tolist())[0])
    outcomes = np.append(latest["value"], np.nan)[look_up((series, rows.times), key_of(latest))]
    return replace(answers, numbers={**answers.numbers, "outcome": outcomes})


def _read_cursor(cursor: str | None) -> tuple[str, tuple[int, int]]:
    if cursor is None:
        return "", (-(2**63), 0)
    try:
        cutoff, time, name = cursor.split(",", 2)
        return name, (int(np.int64(cutoff)), int(np.int64(time)))
    except (ValueError, OverflowError):
        raise InvalidError("cursor: send the previous page's next_cursor.") from None
