"""Correcting or voiding settled rounds. The log is changed first, and one replay then serves all the changes."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from hedgerow import limits
from hedgerow.contract.requests import Correction
from hedgerow.errors import ConflictError, HedgerowError, InvalidError
from hedgerow.learning.engine import RangeError
from hedgerow.learning.fields import Array
from hedgerow.learning.schedule import OPEN, SETTLED, VOID
from hedgerow.sessions import views
from hedgerow.sessions.replay import rebuild
from hedgerow.sessions.round import Revision, Round
from hedgerow.sessions.session import Reply, Session
from hedgerow.sessions.settling import read_outcomes, refusal, same_outcomes, void_open
from hedgerow.tasks.base import BLOCK


class _Revised(NamedTuple):
    round: Round
    number: int
    """The revision's, from 1."""
    is_new: bool


def correct_all(session: Session, corrections: Sequence[tuple[str, Correction]]) -> list[Reply | HedgerowError]:
    """Each names its round. All are answered with the weights that follow the last of them."""
    revised = [_attempt(partial(_revise, session, *correction)) for correction in corrections]
    new = [entry for entry in revised if isinstance(entry, _Revised) and entry.is_new]
    if new:
        _relearn(session, [entry.round for entry in new])
    for round, number, _ in new:
        round.revisions[number - 1].result = views.result_of(session, round, round.revisions[number - 1])
    return [_answer(session, entry) if isinstance(entry, _Revised) else entry for entry in revised]


def void(session: Session, round_id: str) -> Reply:
    """Voids a round, whether or not it was learned from."""
    round = session.round_to_change(round_id)
    if round.status == SETTLED:
        _keep_score(session, round)
        round.status = VOID
        session.record.keep(round)
        _relearn(session, [round])
    elif round.status == OPEN:
        void_open(session, round)
    return Reply(views.round_view(session, round))


def _attempt(revise: Callable[[], _Revised]) -> _Revised | HedgerowError:
    try:
        return revise()
    except HedgerowError as error:
        return error.with_traceback(None)


def _revise(session: Session, round_id: str, request: Correction) -> _Revised:
    round = session.round_to_change(round_id)
    outcomes, form = read_outcomes(session, round, request)
    if request.revision < len(round.revisions) and same_outcomes(round.revisions[request.revision].outcomes, outcomes):
        return _Revised(round, request.revision + 1, is_new=False)
    if round.status == OPEN:
        advice = "Settle it with POST, or send new values for some of a block's rows with PATCH"
        raise _conflict(session, round, f"is still open. {advice}")
    _check_replaceable(session, round, request.revision, len(round.revisions), "outcome")
    if form & BLOCK and not (outcomes == outcomes).any():
        raise InvalidError("outcome: every value is null. Send at least one, or void the round.")
    add_revision(session, round, outcomes, form)
    return _Revised(round, len(round.revisions), is_new=True)


def add_revision(session: Session, round: Round, outcomes: Array, form: int) -> None:
    """The session must then be rebuilt from the round's closing."""
    try:
        session.engine.judge(round, outcomes)  # Refuses a loss out of range before anything changes.
    except RangeError as error:
        raise refusal(session, error) from None
    _keep_score(session, round)
    round.revisions = [*round.revisions, Revision(outcomes, form)]
    session.record.keep(round)


def _keep_score(session: Session, round: Round) -> None:
    """An uploaded outcome is scored when it is read. Once it is unlearned, a later rule's range may refuse it."""
    latest = round.revisions[-1]
    latest.result = views.result_of(session, round, latest)


def _check_replaceable(session: Session, round: Round, replaces: int, latest: int, what: str) -> None:
    if round.status == VOID:
        raise _conflict(session, round, f"is void, so it has no {what} to replace. Open a new round", "round-void")
    if replaces != latest:
        advice = f'Check its {what}, and send "revision": {latest} with the replacement'
        raise _conflict(session, round, f"is at revision {latest}, not {replaces}. {advice}", "stale-revision")
    if latest >= limits.REVISIONS:
        raise _conflict(session, round, f"has {latest} revisions, which is the limit")


def _conflict(session: Session, round: Round, fault: str, kind: str | None = None) -> ConflictError:
    return ConflictError(f"Round {round.id!r} {fault}.", kind=kind, stored=views.round_view(session, round))


def _relearn(session: Session, changed: list[Round]) -> None:
    rebuild(session, min(round.closing or 0 for round in changed))
    session.corrections += len(changed)
    session.updated_at = time.time()


def _answer(session: Session, revised: _Revised) -> Reply:
    round, number, _ = revised
    return Reply(
        views.settled_view(session, round, views.result_of(session, round, round.revisions[number - 1]), number)
    )
