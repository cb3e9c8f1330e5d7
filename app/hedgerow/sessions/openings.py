"""Opening a round, asking without opening, and changing who the experts are."""

import secrets
import time
from contextlib import suppress
from typing import Any

import numpy as np

from hedgerow import limits
from hedgerow.contract.requests import Predictions
from hedgerow.errors import ConflictError, InvalidError, NotFoundError
from hedgerow.learning.fields import Array
from hedgerow.learning.results import pad
from hedgerow.learning.schedule import OPEN
from hedgerow.sessions import views
from hedgerow.sessions.changes import Change, apply_change, before_cut, fingerprint, is_retry, roster_after, was_pruned
from hedgerow.sessions.round import Replaced, Round
from hedgerow.sessions.session import Reply, Session
from hedgerow.sessions.settlements import void_open
from hedgerow.tasks.base import BLOCK, COMPACT, EVERYONE, RowError, Task
from hedgerow.tasks.roster import Roster
from hedgerow.tasks.setup import check_awake, check_bounds


def open_round(session: Session, round_id: str | None, request: Predictions) -> Reply:
    predictions, form, newcomers, assets = read_predictions(session, request)
    if round_id is None:
        round_id = f"{session.opened + 1:08}-{secrets.token_hex(4)}"
    elif stored := session.record.find(round_id):
        return _retry(session, stored, predictions, form, newcomers)
    elif session.cut and was_pruned(session.changes, round_id):
        raise before_cut(session.changes, round_id, "It has been counted already. A new round needs a later id.")
    if not session.roster.retired:
        round = serve(session, round_id, predictions, form, newcomers, assets)
        return Reply(views.opened_view(session, round), created=True)
    predictions, left_out = without_retired(session.task, session.roster, predictions)
    round = serve(session, round_id, predictions, form, newcomers, assets)
    return Reply(views.opened_view(session, round) | left_out, created=True)


def serve(
    session: Session,
    round_id: str,
    predictions: Array,
    form: int,
    newcomers: list[str],
    assets: list[str],
    flags: int = 0,
) -> Round:
    """Opens a round whose id is new."""
    if session.changes:
        check_servable(session, predictions, session.roster.names + newcomers)
    expiring = _expiring(session) if session.spec.expire_after else None
    if session.pending >= limits.OPEN_ROUNDS and not expiring:
        raise InvalidError(
            f"The session has {limits.OPEN_ROUNDS:,} open rounds, which is the limit. Settle or void some, or use "
            "a session with expire_after."
        )
    if newcomers or assets:
        for change in _joinings(session, newcomers, assets):
            session.change(change)
    if expiring:
        expiring.expired = True
        void_open(session, expiring)
    session.updated_at = now = time.time()
    served, memo = session.engine.open(predictions, session.opened)
    flags |= session.engine.design.flags
    round = Round(session.opened, round_id, session.position, now, flags, form, predictions, served, memo)
    session.record.keep(round)
    session.opened += 1
    session.pending += 1
    session.advance()
    return round


def predict(session: Session, request: Predictions) -> dict[str, Any]:
    predictions, form, newcomers, assets = read_predictions(session, request)
    predictions, left_out = without_retired(session.task, session.roster, predictions)
    check_servable(session, predictions, session.roster.names + newcomers)
    engine, roster = session.engine.copy(), session.roster
    for change in _joinings(session, newcomers, assets):
        roster = apply_change(session.spec.setup, engine, roster, change)
    served, _ = engine.open(predictions, session.opened)
    task = _with_assets(session.task, assets)
    return task.write_served(predictions, served, form, engine.design.flags, roster.names) | left_out


def add_expert(session: Session, name: str, reason: str | None = None, request_id: str | None = None) -> Reply:
    """A retired expert comes back as one that has been asleep."""
    change = Change(session.position, "join", [name], reason=reason, request=fingerprint(request_id, ["join", name]))
    if not _is_needed(session, change, is_so=name in session.roster.active):
        return Reply(views.session_view(session))
    session.change(change)
    return Reply(views.session_view(session), created=True)


def retire_expert(session: Session, name: str, reason: str | None = None, request_id: str | None = None) -> Reply:
    if name not in session.roster.places:
        raise NotFoundError(
            f"There is no expert {name!r}; the nearest is {session.roster.nearest(name)!r}.", kind="no-expert"
        )
    request = fingerprint(request_id, ["retire", name])
    change = Change(session.position, "retire", [name], reason=reason, request=request)
    if _is_needed(session, change, is_so=name in session.roster.retired):
        session.task.check_retirement(name)
        session.task.check_enough(len(session.roster.active) - 1)
        check_bounds(session.task, roster_after(session.roster, [change]), session.bounds)
        session.change(change)
    return Reply(views.session_view(session))


def _is_needed(session: Session, change: Change, is_so: bool) -> bool:
    """False for a retry, and for what is already so. That request is remembered, so that its retry is known."""
    if is_retry(session.changes, change.request):
        return False
    if is_so and change.request:
        session.note(Change(session.position, "unchanged", [], request=change.request))
    return not is_so


def check_servable(session: Session, predictions: Array, names: list[str]) -> None:
    refuse_retired(session.roster, predictions)
    if bounds := session.bounds:
        try:
            check_awake(session.task, names, bounds, predictions)
        except RowError as error:
            raise _worded(error, names) from None


def without_retired(task: Task, roster: Roster, predictions: Array) -> tuple[Array, dict[str, list[str]]]:
    """The predictions with the retired asleep, and the field of an answer that names those who were not."""
    names = [name for name in sorted(roster.retired) if not np.isnan(predictions[:, :, roster.places[name]]).all()]
    if not names:
        return predictions, {}
    predictions = predictions.copy()
    predictions[:, :, [roster.places[name] for name in names]] = np.nan
    try:
        task.check_predictions(predictions)
    except RowError as error:
        raise InvalidError(
            f"Expert {names[0]!r} is retired, and without it {error.detail}.", kind="nobody-awake"
        ) from None
    return predictions, {"left_out": names}


def refuse_retired(roster: Roster, predictions: Array) -> None:
    for name in roster.retired:
        if not np.isnan(predictions[:, :, roster.places[name]]).all():
            raise InvalidError(f"Expert {name!r} is retired. Leave it out, or add it again first.")


def _joinings(session: Session, experts: list[str], assets: list[str]) -> list[Change]:
    changes = Change(session.position, "join", experts), Change(session.position, "assets", assets)
    return [change for change in changes if change.names]


def _with_assets(task: Task, new: list[str]) -> Task:
    return task.changed(assets=[*task.assets, *new]) if new else task


def read_predictions(session: Session, request: Predictions) -> tuple[Array, int, list[str], list[str]]:
    """The predictions, their form, the experts who join by being awake in them, and the assets that they first name."""
    if session.is_panel:
        raise InvalidError(
            f"Session {session.id!r} is a panel, which takes no rounds. POST a table of rows with their series, cutoff "
            "and time to its /forecasts."
        )
    roster, task = session.roster, session.task
    strangers = _strangers(roster, request) if session.spec.adds_experts else []
    if strangers:
        roster = Roster(roster.names + strangers, roster.retired)
    if assets := task.new_assets(request):
        task = _with_assets(task, assets)
        session.spec.setup.check_room(len(roster.names), task.width)
    try:
        predictions, form = task.read_predictions(request, roster)
    except RowError as error:
        raise _worded(error, roster.names) from None
    if not strangers:
        return predictions, form, strangers, assets
    known = len(session.roster.names)
    joining = ~np.isnan(np.fmax.reduce(predictions, axis=(0, 1)))
    joining[:known] = True
    newcomers = [name for name, joins in zip(strangers, joining[known:], strict=True) if joins]
    return np.ascontiguousarray(predictions[:, :, joining]), form, newcomers, assets


def _worded(error: RowError, names: list[str]) -> InvalidError:
    return error.worded(names, f"predictions, row {error.row + 1}" if error.row else "predictions")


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
    with suppress(ConflictError):  # A round that was pruned is not open.
        if (round := session.record.at(number)).status == OPEN:
            return round
    return None


def difference(stored: Round | Replaced, predictions: Array, form: int, names: list[str]) -> str | None:
    """How predictions differ from those that a round was given, if they do."""
    if form & stored.form & EVERYONE:
        return None
    first = pad(pad(stored.predictions, predictions.shape[2]), predictions.shape[1], axis=1)
    if (form ^ stored.form) & (BLOCK | COMPACT) or first.shape != predictions.shape:
        return "the predictions have another shape"
    if (differing := ((first != predictions) & ~(np.isnan(first) & np.isnan(predictions))).any(axis=(0, 1))).any():
        return f"what was sent for expert {names[differing.argmax()]!r} differs"
    return None


def as_opened(session: Session, round: Round, predictions: Array, form: int) -> tuple[Array, dict[str, list[str]]]:
    """Predictions for a known round, without those who were retired when it was opened."""
    if form & EVERYONE:  # The client named nobody.
        return predictions, {}
    return without_retired(session.task, session.roster_at(round.opening), predictions)


def _retry(session: Session, stored: Round, predictions: Array, form: int, newcomers: list[str]) -> Reply:
    names, versions = [*session.roster.names, *newcomers], stored.versions()
    predictions, left_out = as_opened(session, stored, predictions, form)
    # A backfilled expert may or may not be in the retry.
    for number, version in [(len(versions), views.as_served(session, stored)), *reversed([*enumerate(versions, 1)])]:
        if not difference(version, predictions, form, names):
            return Reply(views.version_view(session, stored, number) | left_out)
    advice = "amend the round with PUT" if stored.status == OPEN else "use a new id"
    raise ConflictError(
        f"Round {stored.id!r} was already opened with other predictions: "
        f"{difference(stored, predictions, form, names)}. Send the same ones to retry, or {advice}.",
        stored=views.version_view(session, stored, len(versions)),
    )
