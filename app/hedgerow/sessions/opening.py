"""Opening a round, asking without opening, and changing who the experts are."""

import secrets
import time
from typing import Any

import numpy as np

from hedgerow import limits
from hedgerow.contract.requests import Predictions
from hedgerow.errors import ConflictError, InvalidError, NotFoundError
from hedgerow.learning.action import action_view
from hedgerow.learning.jit import Array
from hedgerow.learning.roster import Roster
from hedgerow.learning.tape import resize
from hedgerow.learning.task import BLOCK, COMPACT, EVERYONE, RowError
from hedgerow.sessions import views
from hedgerow.sessions.round import OPEN, Round
from hedgerow.sessions.session import Change, Reply, Session, apply_changes
from hedgerow.sessions.settling import void_open


def open_round(session: Session, round_id: str | None, request: Predictions) -> Reply:
    predictions, form, newcomers = _read(session, request)
    if round_id is None:
        round_id = f"{session.opened + 1:08}-{secrets.token_hex(4)}"
    elif stored := session.record.find(round_id):
        return _retry(session, stored, predictions, form, newcomers)
    if session.roster.retired:
        refuse_retired(session.roster, predictions)
    expiring = _expiring(session) if session.spec.expire_after else None
    if session.pending >= limits.OPEN_ROUNDS and not expiring:
        raise InvalidError(
            f"The session has {limits.OPEN_ROUNDS:,} open rounds, which is the limit. Settle or void some, or use "
            "a session with expire_after."
        )
    if newcomers:
        session.change_roster([Change(session.position, name, True) for name in newcomers])
    if expiring:
        expiring.note(expired=True)
        void_open(session, expiring)
    session.updated_at = now = time.time()
    round = Round(session.opened, round_id, session.position, now, form, predictions, session.learner.open(predictions))
    session.record.keep(round)
    session.opened += 1
    session.pending += 1
    session.advance()
    return 201, views.opened_view(session, round)


def predict(session: Session, request: Predictions) -> dict[str, Any]:
    predictions, form, newcomers = _read(session, request)
    refuse_retired(session.roster, predictions)
    learner = session.learner.copy()
    roster = apply_changes(learner, session.roster, [Change(session.position, name, True) for name in newcomers])
    return action_view(learner, roster.names, predictions, learner.open(predictions), form)


def add_expert(session: Session, _: None, name: str) -> Reply:
    """A retired expert comes back as one that has been asleep."""
    if name in session.roster.places and name not in session.roster.retired:
        return 200, views.session_view(session)
    return 201, _change(session, name, joins=True)


def retire_expert(session: Session, _: None, name: str) -> Reply:
    if name not in session.roster.places:
        raise NotFoundError(f"There is no expert {name!r}; the nearest is {session.roster.nearest(name)!r}.")
    if name in session.roster.retired:
        return 200, views.session_view(session)
    session.learner.task.check_enough(len(session.roster.active) - 1)
    return 200, _change(session, name, joins=False)


def refuse_retired(roster: Roster, predictions: Array) -> None:
    for name in roster.retired:
        if not np.isnan(predictions[:, :, roster.places[name]]).all():
            raise InvalidError(f"Expert {name!r} is retired. Leave it out, or add it again first.")


def _change(session: Session, name: str, joins: bool) -> dict[str, Any]:
    session.change_roster([Change(session.position, name, joins)])
    session.updated_at = time.time()
    return views.session_view(session)


def _read(session: Session, request: Predictions) -> tuple[Array, int, list[str]]:
    """The predictions, their form, and the experts who join by being awake in them."""
    roster = session.roster
    strangers = _strangers(roster, request) if session.spec.adds_experts else []
    if strangers:
        roster = Roster(roster.names + strangers, roster.retired)
    try:
        predictions, form = session.learner.task.read_predictions(request, roster)
    except RowError as error:
        raise error.worded(roster.names, f"predictions, row {error.row + 1}" if error.row else "predictions") from None
    if not strangers:
        return predictions, form, strangers
    known = len(session.roster.names)
    joining = ~np.isnan(np.fmax.reduce(predictions, axis=(0, 1)))
    joining[:known] = True
    newcomers = [name for name, joins in zip(strangers, joining[known:], strict=True) if joins]
    return np.ascontiguousarray(predictions[:, :, joining]), form, newcomers


def _strangers(roster: Roster, request: Predictions) -> list[str]:
    strangers = sorted({*(request.predictions or ()), *(request.awake or ())} - roster.places.keys())
    if len(strangers) > limits.EXPERTS or not all(0 < len(name) <= limits.NAME_LENGTH for name in strangers):
        raise InvalidError(
            f"A session has at most {limits.EXPERTS:,} experts, with names of 1 to {limits.NAME_LENGTH} characters."
        )
    return strangers


def _expiring(session: Session) -> Round | None:
    number = session.opened - (session.spec.expire_after or 0)
    if number < 0 or not session.pending:
        return None
    round = session.record.at(number)
    return round if round.status == OPEN else None


def _retry(session: Session, stored: Round, predictions: Array, form: int, newcomers: list[str]) -> Reply:
    answer = views.opened_view(session, stored)
    if form & stored.form & EVERYONE:
        return 200, answer
    first = resize(stored.predictions, predictions.shape[2])
    if (form ^ stored.form) & (BLOCK | COMPACT) or first.shape != predictions.shape:
        difference = "the predictions have another shape"
    elif (differing := ((first != predictions) & ~(np.isnan(first) & np.isnan(predictions))).any(axis=(0, 1))).any():
        difference = f"what was sent for expert {[*session.roster.names, *newcomers][differing.argmax()]!r} differs"
    else:
        return 200, answer
    raise ConflictError(
        f"Round {stored.id!r} was already opened with other predictions: {difference}. Send the same ones to retry, "
        "or use a new id.",
        stored=answer,
    )
