"""Replacing the predictions of an open round. It is served again as it would have been when it was opened."""

import time

import numpy as np

from hedgerow import limits
from hedgerow.contract.requests import Amendment
from hedgerow.errors import ConflictError, InvalidError
from hedgerow.learning.fields import Array
from hedgerow.learning.results import UPLOADED
from hedgerow.learning.schedule import SETTLED
from hedgerow.sessions import views
from hedgerow.sessions.changes import before_cut
from hedgerow.sessions.correcting import _check_replaceable, _conflict
from hedgerow.sessions.opening import as_opened, check_servable, difference, read_predictions, refuse_retired
from hedgerow.sessions.replay import Replay, rebuild
from hedgerow.sessions.round import Replaced, Round
from hedgerow.sessions.session import Reply, Session
from hedgerow.tasks.base import BLOCK, EVERYONE
from hedgerow.tasks.bounds import set_bounds


def amend(session: Session, round_id: str, request: Amendment) -> Reply:
    """The round is served again as it would have been when it was opened."""
    round = session.round_to_change(round_id)
    predictions, form, newcomers, _ = read_predictions(session, request)
    predictions, left_out = as_opened(session, round, predictions, form)
    versions, names = round.versions(), [*session.roster.names, *newcomers]
    # A retry finds its predictions in the revision that it made. Those that are there already need no new one.
    for number in (request.revision + 1, len(versions)):
        if request.revision <= number <= len(versions) and not difference(
            versions[number - 1], predictions, form, names
        ):
            return Reply(views.version_view(session, round, number) | {"revision": number} | left_out)
    if round.status == SETTLED:
        advice = "To take it out of what was learned, void it"
        raise _conflict(session, round, f"is settled, so its predictions stand. {advice}")
    _check_replaceable(session, round, request.revision, len(versions), "predictions")
    replace_predictions(session, round, predictions, form, names, request.reason)
    rebuild(session, round.opening)
    return Reply(views.opened_view(session, round) | {"revision": len(versions) + 1} | left_out)


def replace_predictions(
    session: Session, round: Round, predictions: Array, form: int, names: list[str], reason: str | None
) -> None:
    """The session must then be rebuilt from the round's opening."""
    if len(round.amendments) + 1 >= limits.REVISIONS:
        raise ConflictError(f"Round {round.id!r} has {limits.REVISIONS} revisions, which is the limit.")
    if round.opening < session.cut:
        raise before_cut(session.changes, round.id, "It can be settled or voided, but not served again.")
    if round.patches and (len(predictions) < len(round.predictions) or not form & BLOCK):
        raise InvalidError(f"Round {round.id!r} has some of its outcomes, so it must stay a block, and lose no row.")
    replay = Replay.at(session, round.opening)
    engine, experts = replay.engine, len(replay.roster.names)
    if form & EVERYONE:  # That means those whom the session had then, and still has.
        predictions = np.where(engine.prior > 0, predictions[:, :, :experts], np.nan)
    elif (is_late := ~np.isnan(predictions[:, :, experts:]).all(axis=(0, 1))).any():
        name = names[experts + int(is_late.argmax())]
        raise InvalidError(f"Expert {name!r} had not joined when round {round.id!r} was opened. Leave it out.")
    depth = round.predictions.shape[1]
    if not np.isnan(predictions[:, depth:]).all():
        raise InvalidError(f"An amendment can name only the assets that the session had when {round.id!r} was opened.")
    refuse_retired(replay.roster, predictions)
    check_servable(session, predictions, names)
    predictions = np.ascontiguousarray(predictions[:, :depth, :experts])
    set_bounds(session.task, engine, replay.roster.names, session.bounds)
    served, _ = engine.open(predictions, round.number)
    session.updated_at = now = time.time()
    old = Replaced(round.predictions, round.served, round.form, round.flags, now, reason, len(session.changes))
    round.amendments = [*round.amendments, old]
    round.predictions, round.served, round.form = predictions, served, form
    round.flags = round.flags & UPLOADED | engine.design.flags
    session.record.keep(round)
