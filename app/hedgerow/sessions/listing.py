"""Pages of sessions and of rounds."""

from typing import Any

from hedgerow import limits
from hedgerow.contract.requests import RoundQuery, SessionQuery
from hedgerow.sessions import stored, views
from hedgerow.sessions.round import STATUSES
from hedgerow.sessions.session import Session
from hedgerow.storage.store import Store

_AT_ONCE = 16
"""Sessions and rounds may be megabytes each, so few are read at a time."""


def list_sessions(store: Store, query: SessionQuery) -> dict[str, Any]:
    ids = store.session_ids(query.cursor or "", query.search, query.limit + 1)
    page, summaries = ids[: query.limit], {}
    for start in range(0, len(page), _AT_ONCE):
        for row in store.sessions(page[start : start + _AT_ONCE]):
            summaries[row[1]] = views.summary_view(stored.read_session(store, row))
    return {"sessions": [summaries[name] for name in page], "next_cursor": page[-1] if len(ids) > len(page) else None}


def list_rounds(session: Session, query: RoundQuery) -> dict[str, Any]:
    """A page of large rounds ends early. The cursor is the last round's number."""
    record, newest = stored.record_of(session), query.order == "newest"
    first, stop = 0, session.opened
    if query.cursor is not None:
        first, stop = (0, min(query.cursor - 1, stop)) if newest else (query.cursor, stop)
    status = None if query.status is None else STATUSES.index(query.status)
    numbers = record.store.round_numbers(record.key, first, stop, status, newest, query.limit + 1)
    wanted, page, size = numbers[: query.limit], list[dict[str, Any]](), 0
    while len(page) < len(wanted) and size < limits.PAGE_BYTES:
        rounds = record.numbered(wanted[len(page) : len(page) + min(len(page) + 1, _AT_ONCE)])
        for round in sorted(rounds, key=lambda round: round.number, reverse=newest):
            page.append(views.round_view(session, round))
            size += 4 * (round.predictions.nbytes + round.served.nbytes)
    return {"rounds": page, "next_cursor": str(page[-1]["number"]) if len(numbers) > len(page) else None}
