"""Correcting or voiding a settled round, by replaying the log since it."""

import time

from hedgerow import limits
from hedgerow.contract.requests import Correction
from hedgerow.errors import ConflictError, InvalidError
from hedgerow.learning.task import BLOCK, RowError
from hedgerow.sessions import views
from hedgerow.sessions.replay import rebuild
from hedgerow.sessions.round import OPEN, SETTLED, VOID, Revision, Round
from hedgerow.sessions.session import Reply, Session
from hedgerow.sessions.settling import read_outcomes, same_outcomes, void, word


def correct(session: Session, round_id: str, request: Correction) -> Reply:
    round = session.round(round_id)
    outcomes, form = read_outcomes(session, round, request)
    history = views.revisions(round) if round.was_settled else []
    replacement = history[request.revision] if request.revision < len(history) else None
    if replacement and same_outcomes(session.learner, replacement.outcomes, outcomes):
        return 200, views.settled_view(
            session, round, views.verdict_of(session, round, replacement), request.revision + 1
        )
    _check(session, round, request.revision, len(history))
    if form & BLOCK and not (outcomes == outcomes).any():
        raise InvalidError("outcome: every value is null. Send at least one, or void the round.")
    revision = Revision(outcomes, form, None)
    try:
        views.verdict_of(session, round, revision)  # Refuses a loss out of range before anything changes.
    except RowError as error:
        raise word(session, error) from None
    round.revise([*history, revision])
    _relearn(session, round)
    round.verdict = views.verdict_of(session, round, revision)
    return 200, views.settled_view(session, round, round.verdict, len(history) + 1)


def withdraw(session: Session, round_id: str, _: None) -> Reply:
    """Voids a round, whether or not it was learned from."""
    round = session.round(round_id)
    if round.status == SETTLED:
        round.status = VOID
        round.note(withdrawn=True)
        _relearn(session, round)
    return void(session, round_id, None)


def _check(session: Session, round: Round, replaces: int, latest: int) -> None:
    if round.status == OPEN:
        fault = "is still open. Settle it with POST"
    elif round.status == VOID:
        fault = "is void, so it has no outcome to correct"
    elif replaces != latest:
        fault = (
            f'is at revision {latest}, not {replaces}. Check its outcome, and send "revision": {latest} to replace it'
        )
    elif latest >= limits.REVISIONS:
        fault = f"has {latest} revisions, which is the limit"
    else:
        return
    raise ConflictError(f"Round {round.id!r} {fault}.", stored=views.round_view(session, round))


def _relearn(session: Session, round: Round) -> None:
    session.record.keep(round)
    rebuild(session, round.closing or 0)
    session.corrections += 1
    session.updated_at = time.time()
