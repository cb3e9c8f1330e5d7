"""Pages of sessions, of rounds and of notices."""

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any, get_args

import numpy as np

from hedgerow import limits
from hedgerow.contract.answers import NoticeKind
from hedgerow.contract.requests import RoundQuery, SessionQuery
from hedgerow.contract.steering import NoticeQuery
from hedgerow.errors import InvalidError
from hedgerow.learning.results import TOTALS
from hedgerow.sessions import books, persistence, views
from hedgerow.sessions.changes import read_changes, roster_after, tags_after, task_after
from hedgerow.sessions.notices import Summary
from hedgerow.sessions.reporting import Window
from hedgerow.sessions.round import STATUSES, floats
from hedgerow.sessions.session import Session, Spec
from hedgerow.storage import session_index
from hedgerow.storage.session_index import ANY_NOTICE, EVERY_SESSION
from hedgerow.storage.store import Store
from hedgerow.tasks.report import summary

_AT_ONCE = 16
"""Rounds may be megabytes each, so few are read at a time."""


def list_sessions(store: Store, query: SessionQuery) -> dict[str, Any]:
    """It reads no session's state, so one that has yet to be rebuilt holds up nobody."""
    found = list(map(_summary, _rows(store, query, query.limit + 1)))
    page, cursor = found[: query.limit], None
    if len(found) > len(page):
        cursor = page[-1]["id"] if query.sort == "id" else f"{page[-1]['lead'] or 0}~{page[-1]['id']}"
    return {"sessions": page, "next_cursor": cursor}


def _rows(store: Store, query: SessionQuery, limit: int) -> Iterable[Any]:
    wanted = [f"notice:{query.notice}"] * bool(query.notice) + [f"tag:{tag}" for tag in query.tag]
    wanted += [f"task:{query.task}"] * bool(query.task)
    if query.sort != "id":
        after = _place(query.cursor) if query.cursor else None
        ids = session_index.ids_by_lead(
            store, wanted or [EVERY_SESSION], after, limit, query.search, query.sort == "-lead"
        )
    elif wanted:
        ids = session_index.ids_by_name(store, wanted, query.cursor or "", limit, query.search)
    else:
        return store.session_summaries(query.cursor or "", query.search, limit)
    rows = {row.id: row for row in store.summaries_of(ids)}
    return [rows[name] for name in ids if name in rows]


def _place(cursor: str) -> tuple[float, str]:
    lead, _, session_id = cursor.partition("~")
    with suppress(ValueError):
        if session_id and math.isfinite(float(lead)):
            return float(lead), session_id
    raise InvalidError("cursor: it is not one of this order. Send the previous page's next_cursor, with the same sort.")


def _summary(row: Any) -> dict[str, Any]:
    known = Summary.read(row.summary)
    spec, changes = Spec.read(row.spec), read_changes(row.changes)
    task, roster = task_after(spec.setup.task, changes), roster_after(spec.roster, changes)
    weights = views.weights_view(roster.names, floats(row.weights))
    totals = summary(task, np.frombuffer(row.totals, TOTALS))
    return {
        "id": row.id,
        "task": task.name,
        "algorithm": spec.setup.algorithm.name,
        "experts": len(roster.active),
        "rounds_settled": totals["rounds"],
        "rounds_open": row.pending,
        "leader": known.leader or max(weights, key=weights.__getitem__),
        "unit": task.unit,
        "higher_is_better": task.of_gains,
        "score": totals["score"],
        "baseline": task.baseline,
        "baseline_score": totals["baseline_score"],
        "rival": known.rival,
        "rival_score": known.rival_score,
        "lead": known.lead if totals["rows"] else None,
        "tags": tags_after(changes),
        "notices": sorted(known.notices),
        "updated_at": views.moment(row.updated_at),
    }


def list_rounds(session: Session, query: RoundQuery) -> dict[str, Any]:
    """A page of large rounds ends early. The cursor is the last round's number."""
    record, newest = persistence.record_of(session), query.order == "newest"
    first, stop = 0, session.opened
    if query.cursor is not None:
        first, stop = (0, min(query.cursor - 1, stop)) if newest else (query.cursor, stop)
    status = None if query.status is None else STATUSES.index(query.status)
    if window := Window.of(query.since, query.until):
        numbers = list(islice(window.numbers(session, first, stop, status, newest), query.limit + 1))
    else:
        numbers = record.store.round_numbers(record.key, first, stop, status, newest, query.limit + 1, record.cut)
    wanted, page, size = numbers[: query.limit], list[dict[str, Any]](), 0
    while len(page) < len(wanted) and size < limits.PAGE_BYTES:
        rounds = record.numbered(wanted[len(page) : len(page) + min(len(page) + 1, _AT_ONCE)])
        for round in sorted(rounds, key=lambda round: round.number, reverse=newest):
            page.append(views.round_view(session, round))
            size += 4 * round.nbytes
    return {
        "rounds": books.with_entries(session, page),
        "next_cursor": str(page[-1]["number"]) if len(numbers) > len(page) else None,
    }


def list_notices(store: Store, query: NoticeQuery) -> dict[str, Any]:
    """In the order of their sessions' ids. The cursor is the last one's session and kind."""
    session, _, kind = (query.cursor or "").partition("~")
    key = f"notice:{query.kind}" if query.kind else ANY_NOTICE
    ids = (
        [query.session]
        if query.session
        else [session, *session_index.ids_by_name(store, [key], session, query.limit + 1)]
    )
    summaries = session_index.summaries(store, ids)
    if query.session and not summaries:
        raise persistence.no_session(query.session)
    found = [
        {
            "session": name,
            "kind": its_kind,
            "experts": [],
            "round": None,
            **notice,
            "since": views.moment(notice["since"]),
        }
        for name in sorted(summaries)
        for its_kind, notice in sorted(Summary.read(summaries[name]).notices.items())
        if query.kind in (None, its_kind) and (name, its_kind) > (session, kind)
    ]
    page = found[: query.limit]
    return {"notices": page, "next_cursor": "{session}~{kind}".format(**page[-1]) if len(found) > len(page) else None}


def count_notices(store: Store) -> dict[str, int]:
    """How many sessions have each kind."""
    return {kind: session_index.count(store, f"notice:{kind}") for kind in get_args(NoticeKind)}


def refresh_notices(session_id: str, store: Store) -> None:
    """Updates the notices that depend on the clock. A session that long work holds is tried again a second later."""
    session = persistence.load(store, session_id)
    record = persistence.record_of(session)
    if record.is_held:
        store.change_session(record.key, due_at=time.time() + 1)
        return
    record.summary, changes = Summary.read(record.stored_summary), session_index.IndexChanges()
    record.summary.due_at = None
    summary = persistence.summarise(store, session, changes)
    store.change_session(record.key, version=record.version + 1, summary=summary, due_at=None)
    changes.write(store)
