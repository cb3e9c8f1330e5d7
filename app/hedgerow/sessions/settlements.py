"""Closing an open round: settling it at once or in parts, or voiding it."""

import hashlib
import time

import numpy as np

from hedgerow.contract.requests import PartialSettlement, Settlement
from hedgerow.errors import ConflictError, InvalidError
from hedgerow.learning.engine import RangeError
from hedgerow.learning.fields import Array
from hedgerow.learning.results import pad
from hedgerow.learning.schedule import OPEN, SETTLED, VOID
from hedgerow.sessions import views
from hedgerow.sessions.changes import Change
from hedgerow.sessions.round import Patch, Revision, Round, needs_memo
from hedgerow.sessions.session import Reply, Session
from hedgerow.tasks.base import BLOCK, GAINS, RowError


def settle(session: Session, round_id: str, request: Settlement) -> Reply:
    round = session.round_to_change(round_id)
    outcomes, form = read_outcomes(session, round, request)
    if round.status != OPEN:
        return _retry(session, round, fill(outcomes, round.patched()))
    if round.patches:
        outcomes = fill(outcomes, round.patched())
    if form & BLOCK and np.isnan(outcomes).all():
        raise InvalidError("outcome: every value is null. Send at least one, or void the round.")
    return learn(session, round, outcomes, form)


def settle_in_part(session: Session, round_id: str, request: PartialSettlement) -> Reply:
    round = session.round_to_change(round_id)
    if request.final and not request.sent() and round.form & BLOCK:
        sent, form = np.full((len(round.predictions), 1), np.nan), round.form
    else:
        sent, form = read_outcomes(session, round, request)
    digest = hashlib.blake2b((sent + 0).tobytes(), digest_size=8).hexdigest()  # Adding 0 makes -0 the same as 0.
    for count, patch in reversed(list(enumerate(round.patches, 1))):
        if patch.digest == digest and not request.final and not (round.status == OPEN and _revises(round, sent)):
            return _pending(session, round, count)
    if round.status != OPEN:
        is_whole = round.revisions and form & BLOCK
        return _retry(session, round, fill(sent, round.revisions[0].outcomes) if is_whole else sent)
    if any(patch.digest == digest for patch in round.patches) and _revises(round, sent) and not request.revise:
        raise ConflictError(
            f"Round {round.id!r} had these outcomes before, and they were revised since, so this may be a late retry. "
            'To go back to them, send "revise": true.',
            stored=views.round_view(session, round),
        )
    outcomes = fill(sent, round.patched())
    missing = int(np.isnan(outcomes).sum()) if form & BLOCK else 0
    if request.final and missing == len(outcomes):
        raise InvalidError("No outcome of this round is known, so it cannot be final. Send one, or void the round.")
    if request.final or not missing:
        return learn(session, round, outcomes, form)
    add_patch(session, round, sent, digest)
    return _pending(session, round, len(round.patches))


def add_patch(session: Session, round: Round, sent: Array, digest: str = "") -> None:
    round.patches = [*round.patches, Patch.of(np.where(sent == round.patched(), np.nan, sent), digest)]
    session.updated_at = time.time()
    session.record.keep(round)


def void_open(session: Session, round: Round) -> None:
    _close(session, round, VOID)


def read_outcomes(session: Session, round: Round, request: Settlement) -> tuple[Array, int]:
    """The outcomes, as wide as today's roster, and the round's form with them."""
    task = session.task
    given, form = task.given(request)
    form |= round.form & ~GAINS
    try:
        outcomes = task.read_outcome(given, round.predictions, round.served, form, session.roster)
        task.check_outcomes(outcomes, request.confirm)
    except RowError as error:
        raise refusal(session, error) from None
    return outcomes, form


def refusal(session: Session, error: RowError | RangeError) -> InvalidError:
    if isinstance(error, RangeError):
        error = session.task.out_of_range(error, session.spec.setup.algorithm.name)
    field = session.task.settled_with[0]
    return error.worded(session.roster.names, f"{field}, row {error.row + 1}" if error.row else field)


def same_outcomes(stored: Array, sent: Array) -> bool:
    width = max(stored.shape[1], sent.shape[1])
    return np.array_equal(pad(stored, width), pad(sent, width), equal_nan=True)


def learn(session: Session, round: Round, outcomes: Array, form: int) -> Reply:
    try:
        result = session.engine.settle(round, outcomes)
    except RangeError as error:
        raise refusal(session, error) from None
    round.revisions, session.weights = [Revision(outcomes, form, result)], result.weights
    _close(session, round, SETTLED)
    session.advance()
    if form & GAINS and not session.task.of_gains:
        session.changes.append(Change(session.position, "gains", [], round.closed_at, session.opened))
    return Reply(views.settled_view(session, round, result))


def _close(session: Session, round: Round, status: int) -> None:
    round.status, round.closing = status, session.position
    round.closed_at = session.updated_at = time.time()
    if not needs_memo(round.opening, round.closing):
        round.memo = None
    session.record.keep(round)
    session.pending -= 1
    engine = session.engine
    while engine.keeps_books and engine.booked == round.number and round.status != OPEN:
        engine.book(round)
        if engine.booked < session.opened:
            round = session.record.at(engine.booked)


def fill(outcomes: Array, known: Array | None) -> Array:
    return outcomes if known is None else np.where(np.isnan(outcomes), known, outcomes)


def _revises(round: Round, sent: Array) -> bool:
    known = round.patched()
    return known is not None and bool(((sent != known) & ~np.isnan(sent + known)).any())


def _pending(session: Session, round: Round, patches: int) -> Reply:
    """The answer that the round's first so many patches led to."""
    outcomes = round.patched(patches)
    assert outcomes is not None
    told = views.outcome_view(session, outcomes, round.form)
    return Reply({"id": round.id, "status": "open", "missing": int(np.isnan(outcomes).sum()), **told})


def _retry(session: Session, round: Round, outcomes: Array) -> Reply:
    if not round.revisions:
        cause = "expired" if round.expired else "was voided"
        raise ConflictError(
            f"Round {round.id!r} {cause}, so it takes no outcome. Open a new round.",
            kind="round-void",
            stored=views.round_view(session, round),
        )
    first = round.revisions[0]
    answer = views.settled_view(session, round, views.result_of(session, round, first))
    if same_outcomes(first.outcomes, outcomes):
        return Reply(answer)
    told = str(views.outcome_view(session, first.outcomes, first.form))[1:-1][:300]
    raise ConflictError(
        f"Round {round.id!r} was already settled with another outcome ({told}). To correct it, use PUT.", stored=answer
    )
