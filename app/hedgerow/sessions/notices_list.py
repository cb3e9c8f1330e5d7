"""Lists the notices of all sessions, and refreshes those that time alone may have changed."""

import time
from typing import Any, get_args

from hedgerow.contract.answers import NoticeKind
from hedgerow.contract.steering import NoticeQuery
from hedgerow.sessions import stored, views
from hedgerow.sessions.notices import Summary
from hedgerow.storage import session_index
from hedgerow.storage.store import Store


def list_notices(store: Store, query: NoticeQuery) -> dict[str, Any]:
    """In the order of their sessions' ids. The cursor is the last one's session and kind."""
    session, _, kind = (query.cursor or "").partition("~")
    key = f"notice:{query.kind}" if query.kind else session_index.ANY_NOTICE
    ids = (
        [query.session]
        if query.session
        else [session, *session_index.ids_by_name(store, [key], session, query.limit + 1)]
    )
    summaries = session_index.summaries(store, ids)
    if query.session and not summaries:
        raise stored.no_session(query.session)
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


def refresh(session_id: str, store: Store) -> None:
    """A chore for the writer. A session that is held is refreshed after its holder has finished."""
    session = stored.load(store, session_id)
    record = stored.record_of(session)
    if record.is_held:
        store.change_session(record.key, review_at=time.time() + 1)
        return
    record.summary, changes = Summary.read(record.stored_summary), session_index.IndexChanges()
    record.summary.due_at = None
    summary = stored.summarise(store, session, changes)
    store.change_session(record.key, version=record.version + 1, filing=summary, review_at=None)
    changes.write(store)
