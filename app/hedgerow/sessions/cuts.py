"""Pruning a session's history. The engine's state at the cut takes the place of the rounds before it."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hedgerow.contract.export import PruneQuery
from hedgerow.errors import InvalidError
from hedgerow.learning.fields import Indexes
from hedgerow.learning.schedule import NEVER
from hedgerow.sessions.batch import pages
from hedgerow.sessions.changes import Change, fingerprint, id_spans, is_retry, latest, was_pruned
from hedgerow.sessions.replay import Replay, keep_cut
from hedgerow.sessions.session import Reply, Session
from hedgerow.sessions.window import Window
from hedgerow.storage.tables import SPAN


def prune(session: Session, query: PruneQuery) -> Reply:
    request = fingerprint(query.request_id, ["prune", query.before])
    if is_retry(session.changes, request):
        return _answer(session, next(change.after or {} for change in session.changes if change.request == request))
    ids, numbers, closing = _kept(session)
    cut = _cut_for(session, _are_early(session, query.before, numbers), closing)
    is_pruned = closing < cut
    after: dict[str, Any] = {"before": query.before, "rounds": int(is_pruned.sum()), "kept": int((~is_pruned).sum())}
    if after["rounds"]:
        (replay := Replay.before(session, cut)).run_to(cut)
        keep_cut(session, replay.as_cut())
        session.record.prune(cut)
        after["ids"] = id_spans(latest(session.changes, "prune").get("ids", []), ids, is_pruned.tolist())
        session.updated_at = time.time()
    if after["rounds"] or request:
        kind: Any = "prune" if after["rounds"] else "unchanged"
        session.note(Change(session.position, kind, [], reason=query.reason, after=after, request=request))
    return _answer(session, after)


def _kept(session: Session) -> tuple[list[str], Indexes, Indexes]:
    """The ids, the numbers and the closings of the rounds that it has."""
    ids, places = list[str](), [np.zeros((0, 2), np.int64)]
    for page in pages(session.record, session.opened):
        ids += [row.id for row in page]
        places.append(np.array([(row.key % SPAN, NEVER if row.closing is None else row.closing) for row in page]))
    numbers, closing = np.concatenate(places).T
    return ids, numbers, closing


def _are_early(session: Session, before: str, numbers: Indexes) -> NDArray[np.bool_]:
    try:
        window = Window.of(before, None)
    except InvalidError:
        if round := session.record.find(before):
            return numbers < round.number
        if was_pruned(session.changes, before):
            return np.zeros(len(numbers), bool)
        raise InvalidError(
            f"before: the session has no round {before!r}. Write a round's id, or a day or a time such as 2027-01-02."
        ) from None
    assert window
    return ~np.isin(numbers, list(window.numbers(session, session.record.first_kept(), session.opened, None)))


def _cut_for(session: Session, is_early: NDArray[np.bool_], closing: Indexes) -> int:
    """The position just after the early rounds' closings. It spares every later round's, so each can be corrected."""
    limit = closing[~is_early].min(initial=session.position)
    can_go = is_early & (closing < limit)
    if session.engine.keeps_books:  # The books take rounds in the order of opening, so only the first ones can go.
        later = np.minimum.accumulate(np.append(closing, NEVER)[::-1])[::-1][1:]
        so_far = np.maximum.accumulate(closing)
        return int(so_far[np.logical_and.accumulate(can_go) & (so_far < later)].max(initial=session.cut - 1)) + 1
    return int(closing[can_go].max(initial=session.cut - 1)) + 1


def _answer(session: Session, after: dict[str, Any]) -> Reply:
    counts = {"rounds_pruned": after["rounds"], "rounds_kept": after["kept"]}
    return Reply({"id": session.id, "before": after["before"], **counts})
