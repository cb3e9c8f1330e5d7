"""Closing an open round: settling it at once or in parts, or voiding it."""

import time

import numpy as np

from hedgerow.contract.requests import PartialSettlement, Settlement
from hedgerow.errors import ConflictError, InvalidError
from hedgerow.learning.jit import Array
from hedgerow.learning.learner import Learner
from hedgerow.learning.task import BLOCK, GAINS, RowError
from hedgerow.sessions import views
from hedgerow.sessions.round import OPEN, SETTLED, VOID, Round
from hedgerow.sessions.session import Reply, Session


class SettledError(Exception):
    """The round has been learned from, so voiding it takes a replay."""


def settle(session: Session, round_id: str, request: Settlement) -> Reply:
    round = session.round(round_id)
    outcomes, form = read_outcomes(session, round, request)
    if round.status != OPEN:
        patched = round.noted("patched")
        return _retry(session, round, _fill(outcomes, np.array(patched, np.float64)) if patched else outcomes)
    if round.outcomes is not None:
        outcomes = _merge(session, round, outcomes)
    if form & BLOCK and np.isnan(outcomes).all():
        raise InvalidError("outcome: every value is null. Send at least one, or void the round.")
    return _learn(session, round, outcomes, form)


def settle_in_part(session: Session, round_id: str, request: PartialSettlement) -> Reply:
    round = session.round(round_id)
    if request.final and not request.sent() and round.form & BLOCK:
        outcomes, form = np.full((len(round.predictions), 1), np.nan), round.form
    else:
        outcomes, form = read_outcomes(session, round, request)
    if round.status != OPEN:
        whole = round.was_settled and form & BLOCK
        return _retry(session, round, _fill(outcomes, views.revisions(round)[0].outcomes) if whole else outcomes)
    if round.outcomes is not None:
        outcomes = _merge(session, round, outcomes)
    missing = int(np.isnan(outcomes).sum()) if form & BLOCK else 0
    if request.final and missing == len(outcomes):
        raise InvalidError("No outcome of this round is known, so it cannot be final. Send one, or void the round.")
    if request.final or not missing:
        return _learn(session, round, outcomes, form)
    round.outcomes, session.updated_at = outcomes, time.time()
    session.record.keep(round)
    return 200, {"id": round.id, "status": "open", "missing": missing, **views.outcome_view(session, outcomes, form)}


def void(session: Session, round_id: str, _: None) -> Reply:
    round = session.round(round_id)
    if round.status == SETTLED:
        raise SettledError
    if round.status == OPEN:
        void_open(session, round)
    return 200, views.round_view(session, round)


def void_open(session: Session, round: Round) -> None:
    _close(session, round, VOID)


def read_outcomes(session: Session, round: Round, request: Settlement) -> tuple[Array, int]:
    """The outcomes, as wide as today's roster, and the round's form with them."""
    learner, task = session.learner, session.learner.task
    given, form = task.given(request)
    form |= round.form & ~GAINS
    try:
        outcomes = task.read_outcome(given, *views.arrays(learner, round), form, session.roster)
        task.check_outcomes(outcomes, request.confirm)
    except RowError as error:
        raise word(session, error) from None
    return outcomes, form


def word(session: Session, error: RowError) -> InvalidError:
    field = session.learner.task.settled_with[0]
    return error.worded(session.roster.names, f"{field}, row {error.row + 1}" if error.row else field)


def learned_outcomes(learner: Learner, round: Round) -> Array:
    """All NaN for a round that is open or void."""
    if round.status == SETTLED and round.outcomes is not None:
        return views.fit_outcomes(learner, round.outcomes)
    return views.fit_outcomes(learner, np.full((len(round.predictions), 1), np.nan))


def same_outcomes(learner: Learner, stored: Array, sent: Array) -> bool:
    return np.array_equal(views.fit_outcomes(learner, stored), sent, equal_nan=True)


def _learn(session: Session, round: Round, outcomes: Array, form: int) -> Reply:
    learner = session.learner
    predictions, served = views.arrays(learner, round)
    replayed = served if round.replayed is None else learner.fit(round.replayed, round.experts)
    try:
        verdict = views.without_retired(session, learner.settle(predictions, outcomes, served, replayed))
    except RowError as error:
        raise word(session, error) from None
    if round.outcomes is not None:
        round.note(patched=round.outcomes.tolist())
    round.outcomes, round.form, round.verdict = outcomes, form, verdict
    _close(session, round, SETTLED)
    session.advance()
    return 200, views.settled_view(session, round, verdict)


def _close(session: Session, round: Round, status: int) -> None:
    round.status, round.closing = status, session.position
    round.closed_at = session.updated_at = time.time()
    session.record.keep(round)
    session.pending -= 1
    learner = session.learner
    while learner.task.keeps_ledger and session.booked == round.number and round.status != OPEN:
        predictions, served = views.arrays(learner, round)
        learner.account(predictions, learned_outcomes(learner, round), served)
        session.booked += 1
        if session.booked < session.opened:
            round = session.record.at(session.booked)


def _fill(outcomes: Array, known: Array) -> Array:
    return np.where(np.isnan(outcomes), known, outcomes)


def _merge(session: Session, round: Round, outcomes: Array) -> Array:
    assert round.outcomes is not None
    merged = _fill(outcomes, round.outcomes)
    if (differing := (merged != round.outcomes) & ~np.isnan(round.outcomes)).any():
        raise ConflictError(
            f"Row {differing.argmax() + 1} of round {round.id!r} already has another outcome. Settle the round, and "
            "then correct it with PUT.",
            stored=views.round_view(session, round),
        )
    return merged


def _retry(session: Session, round: Round, outcomes: Array) -> Reply:
    if not round.was_settled:
        cause = "expired" if round.noted("expired") else "was voided"
        raise ConflictError(
            f"Round {round.id!r} {cause}, so it takes no outcome. Open a new round.",
            stored=views.round_view(session, round),
        )
    first = views.revisions(round)[0]
    answer = views.settled_view(session, round, views.verdict_of(session, round, first))
    if same_outcomes(session.learner, first.outcomes, outcomes):
        return 200, answer
    told = str(views.outcome_view(session, first.outcomes, first.form))[1:-1][:300]
    raise ConflictError(
        f"Round {round.id!r} was already settled with another outcome ({told}). To correct it, use PUT.", stored=answer
    )
