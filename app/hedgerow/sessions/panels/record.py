"""A panel's record: each row with what it was made from, what it was served with, and what became of it."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hedgerow import limits
from hedgerow.contract.panels import RecordQuery
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history import tables
from hedgerow.history.panels import answers_of
from hedgerow.history.tables import Answers, Keys, Layout
from hedgerow.history.tables.table import Floats, Ints, Mask
from hedgerow.sessions.panels.log import Log
from hedgerow.sessions.panels.pieces import FIRST, LAST, Kind, batches
from hedgerow.sessions.panels.rows import REPLACED, VOID, Rows, groups_of, look_up
from hedgerow.sessions.session import Session
from hedgerow.sessions.views import NO_WEIGHT, reasons_for_no_weight
from hedgerow.storage.tables import Piece

STATUSES = "void", "replaced", "settled", "expired", "open"
"""A row has the first that applies."""
_BYTES_AT_ONCE = 2**20
"""Most of a piece's rows are of other series, and are let go at once."""


def record_page(session: Session, query: RecordQuery) -> dict[str, Any]:
    keys, answers, cursor = _read(Log(session), query)
    return {"rows": tables.answer_rows(keys, answers), "next_cursor": cursor}


def write_record(session: Session, query: RecordQuery, path: Path) -> Path:
    keys, answers, _ = _read(Log(session), query)
    tables.write_answer(keys, answers, path, query.format)
    return path


def _read(log: Log, query: RecordQuery) -> tuple[Keys, Answers, str | None]:
    """The rows by series, cutoff and time, and the cursor of the next page. Only JSON is paged."""
    numbers = _series(log, query.series)
    names, most = list(numbers), query.limit if query.format == "json" else limits.PANEL_ROWS
    after_name, after = _read_cursor(query.cursor)
    parts, count, first = [(log.rows_in([]), np.zeros(0, np.int64))], 0, bisect_left(names, after_name)
    # It reads about as many series as will fill the page, and more at a time if a filter leaves too few rows.
    width = most * log.head.series // max(log.head.kept(log.session), 1) + 1
    while first < len(names) and count <= most:
        some = np.array([numbers[name] for name in names[first : first + width]])
        start = after if names[first] == after_name else (FIRST, 0, 0)
        rows, places = _first_rows(log, query, some, start, most + 1 - count)
        parts.append((rows, first + places))
        count, first, width = count + len(places), first + width, width * (4 if 2 * (count + len(places)) < most else 1)
    if count > most and query.format != "json":
        raise TooLargeError(f"The table would have over {most:,} rows. Ask for one `cutoff` or `series` at a time.")
    rows, places = _joined([rows for rows, _ in parts]), np.concatenate([places for _, places in parts])[:most]
    rows = rows.take(slice(most))
    layout = log.layout or Layout(calendar=log.calendar)
    keys = Keys(layout=layout, series_names=names, series=places, cutoffs=rows.cutoffs, times=rows.times)
    cursor = f"{rows.cutoffs[-1]},{rows.times[-1]},{rows.positions[-1]},{names[places[-1]]}" if count > most else None
    return keys, _answers(log, rows, query.weights), cursor


def _series(log: Log, only: str | None) -> dict[str, int]:
    """Numbers by name, in the order of the names."""
    if only is None:
        return dict(sorted((name, number) for number, name in enumerate(log.names())))
    number = int(log.numbers_of([only], adds=False)[0])
    return {only: number} if number >= 0 else {}


def _first_rows(log: Log, query: RecordQuery, series: Ints, after: tuple[int, ...], most: int) -> tuple[Rows, Ints]:
    """Of some series in turn, with each row's place among them. The first series starts after a row."""
    parts, of_first = [log.rows_in([])], 0
    for pieces in _pieces(log, query, groups_of(series), after[0] if len(series) == 1 else FIRST):
        rows = _joined([parts[0], *(log.rows_in(some, series=series) for some in batches(pieces, _BYTES_AT_ONCE))])
        is_later = (rows.times > after[1]) | ((rows.times == after[1]) & (rows.positions > after[2]))
        is_wanted = (rows.series != series[0]) | (rows.cutoffs > after[0]) | ((rows.cutoffs == after[0]) & is_later)
        if query.time is not None:
            is_wanted &= rows.times == log.calendar.parse(query.time)
        if query.status:
            is_wanted &= _fates(log, rows)[0] == STATUSES.index(query.status)
        parts.append(rows.take(is_wanted if query.status else is_wanted & ~rows.marked(VOID | REPLACED)))
        of_first += int(np.count_nonzero(parts[-1].series == series[0]))
        if of_first >= most or sum(len(part.series) for part in parts) > limits.PANEL_ROWS + most * len(series):
            break
    rows = _joined(parts)
    places = look_up((rows.series,), (series,))
    order = np.lexsort((rows.positions, rows.times, rows.cutoffs, places))[:most]
    return rows.take(order), places[order]


def _pieces(log: Log, query: RecordQuery, groups: list[int], first_cutoff: int) -> Iterator[list[Piece]]:
    """Those that the filters allow, a few cutoffs at a time."""
    pieces, head = log.pieces, log.head
    if query.cutoff is not None:
        cutoff = log.calendar.parse(query.cutoff, "cutoff")
        yield pieces.find(Kind.FORECASTS, "cutoff", cutoff, cutoff, groups)
    elif query.time is not None:
        yield pieces.at_times(Kind.FORECASTS, groups, {log.calendar.parse(query.time)}, head.span)
    elif query.status in ("open", "expired"):
        yield pieces.at_times(Kind.FORECASTS, groups, set(map(int, head.progress.waiting)), head.span)
    else:
        for low, high in pieces.ranges(Kind.FORECASTS, "cutoff", first_cutoff, groups[0]):
            yield pieces.find(Kind.FORECASTS, "cutoff", low, high, groups)


def _joined(parts: list[Rows]) -> Rows:
    return Rows(*map(np.concatenate, zip(*parts, strict=True)))


def _fates(log: Log, rows: Rows) -> tuple[Ints, Floats]:
    """Each row's place in `STATUSES`, and its latest outcome."""
    told, key = log.told(rows.series, rows.times), (rows.series, rows.times)
    periods, after = rows.numbers + rows.records["horizon"], log.session.spec.expire_after
    is_settled, has_expired = told.taught_at(key) < LAST, periods <= log.head.progress.expired_until(after)
    statuses = np.argmax([rows.marked(VOID), rows.marked(REPLACED), is_settled, has_expired, ~is_settled], axis=0)
    return statuses, np.where(rows.marked(VOID | REPLACED), np.nan, told.in_force().at("values", key, np.nan))


def _answers(log: Log, rows: Rows, with_weights: bool) -> Answers:
    session, predictions, (statuses, outcomes) = log.session, rows.records["predictions"], _fates(log, rows)
    answers = answers_of(session.spec.setup, session.roster.names, predictions, rows.served, with_weights)
    is_backfilled = np.isnan(rows.records["weights"])
    has_backfill = any(change.kind == "backfill" for change in session.changes)
    return replace(
        answers,
        numbers={**answers.numbers, "outcome": outcomes},
        columns={"status": np.array(STATUSES, object)[statuses]},
        predictions=np.where(is_backfilled, np.nan, predictions),
        backfilled=np.where(is_backfilled, predictions, np.nan) if has_backfill else None,
        by_expert={"no_weight": _why_no_weight(session, rows, np.logical_and.reduce(is_backfilled, axis=1))},
    )


def _why_no_weight(session: Session, rows: Rows, is_backfilled: Mask) -> Any:
    """`[row, expert]`. The rows between two changes of the session are explained together."""
    is_awake = ~np.isnan(np.fmax.reduce(rows.records["predictions"], axis=1))
    weights, reasons = np.abs(rows.records["weights"]).max(axis=1), np.empty(is_awake.shape)
    starts = np.array([0, *(change.position for change in session.changes)])
    eras = starts[starts.searchsorted(rows.positions, side="right") - 1]
    for era in np.unique(eras).tolist():
        within = eras == era
        reasons[within] = reasons_for_no_weight(session, era, is_awake[within], weights[within])
    return np.array([*NO_WEIGHT, None])[np.where(np.isnan(reasons) | is_backfilled, -1, reasons).astype(int)]


def _read_cursor(cursor: str | None) -> tuple[str, tuple[int, ...]]:
    if cursor is None:
        return "", (FIRST, 0, 0)
    try:
        cutoff, time, position, name = cursor.split(",", 3)
        return name, tuple(int(np.int64(number)) for number in (cutoff, time, position))
    except (ValueError, OverflowError):
        raise InvalidError("cursor: send the previous page's next_cursor.") from None
