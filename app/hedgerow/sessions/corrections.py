"""Changing a session's past: correcting, voiding or amending a round, and pruning.

The log is changed first, and one replay then serves all the changes.
"""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hedgerow import limits
from hedgerow.contract.export import PruneQuery
from hedgerow.contract.requests import Amendment, Correction
from hedgerow.errors import ConflictError, HedgerowError, InvalidError
from hedgerow.learning.engine import RangeError
from hedgerow.learning.fields import Array, Indexes
from hedgerow.learning.results import UPLOADED
from hedgerow.learning.schedule import NEVER, OPEN, SETTLED, VOID
from hedgerow.sessions import views
from hedgerow.sessions.batch import pages
from hedgerow.sessions.changes import Change, before_cut, fingerprint, id_spans, is_retry, latest, was_pruned
from hedgerow.sessions.openings import as_opened, check_servable, difference, read_predictions, refuse_retired
from hedgerow.sessions.replay import Replay, keep_cut, rebuild
from hedgerow.sessions.reporting import Window
from hedgerow.sessions.round import Replaced, Revision, Round
from hedgerow.sessions.session import Reply, Session
from hedgerow.sessions.settlements import read_outcomes, refusal, same_outcomes, void_open
from hedgerow.storage.tables import SPAN
from hedgerow.tasks.base import BLOCK, EVERYONE
from hedgerow.tasks.setup import set_bounds


class _Revised(NamedTuple):
    round: Round
    number: int
    """The revision's, from 1."""
    is_new: bool


def correct_all(session: Session, corrections: Sequence[tuple[str, Correction]]) -> list[Reply | HedgerowError]:
    """Each correction comes with its round's id. All are answered with the weights that follow the last of them."""
    revised: list[_Revised | HedgerowError] = []
    for round_id, request in corrections:
        try:
            revised.append(_revise(session, round_id, request))
        except HedgerowError as error:
            revised.append(error.with_traceback(None))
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
    _check_room(session, round, len(round.revisions))
    try:
        session.engine.judge(round, outcomes)  # Refuses a loss out of range before anything changes.
    except RangeError as error:
        raise refusal(session, error) from None
    _keep_score(session, round)
    round.revisions = [*round.revisions, Revision(outcomes, form)]
    session.record.keep(round)


def _keep_score(session: Session, round: Round) -> None:
    """Stores the score of an outcome that is about to be unlearned.

    An uploaded outcome is otherwise scored when it is read, which would fail under a later rule whose range it is
    outside.
    """
    round.revisions[-1].result = views.result_of(session, round, round.revisions[-1])


def _check_replaceable(session: Session, round: Round, replaces: int, latest: int, what: str) -> None:
    if round.status == VOID:
        raise _conflict(session, round, f"is void, so it has no {what} to replace. Open a new round", "round-void")
    if replaces != latest:
        advice = f'Check its {what}, and send "revision": {latest} with the replacement'
        raise _conflict(session, round, f"is at revision {latest}, not {replaces}. {advice}", "stale-revision")


def _check_room(session: Session, round: Round, revisions: int) -> None:
    if revisions >= limits.REVISIONS:
        raise _conflict(session, round, f"has {revisions} revisions, which is the limit")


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
    _check_room(session, round, len(round.versions()))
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


def prune(session: Session, query: PruneQuery) -> Reply:
    """The engine's state at the cut takes the place of the rounds before it."""
    if session.is_panel:
        from hedgerow.sessions.panels.log import long_call  # These bring in the readers of tables.
        from hedgerow.sessions.panels.replay import prune as prune_panel

        return Reply(long_call(prune_panel, query)(session))
    request = fingerprint(query.request_id, ["prune", query.before])
    if is_retry(session.changes, request):
        first = next(change for change in session.changes if change.request == request)
        return _pruning_answer(session, first.after or {})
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
    return _pruning_answer(session, after)


def _kept(session: Session) -> tuple[list[str], Indexes, Indexes]:
    """The ids, the numbers and the closings of the rounds that it has."""
    ids, places = list[str](), [np.zeros((0, 2), np.int64)]
    for page in pages(session.record, session.opened):
        ids += [row.id for row in page]
        places.append(np.array([(row.key % SPAN, NEVER if row.closing is None else row.closing) for row in page]))
    numbers, closing = np.concatenate(places).T
    return ids, numbers, closing


def _are_early(session: Session, before: str, numbers: Indexes) -> NDArray[np.bool_]:
    """Which of the rounds with these numbers come before a day, a time or the round with that id."""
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


def _pruning_answer(session: Session, after: dict[str, Any]) -> Reply:
    counts = {"rounds_pruned": after["rounds"], "rounds_kept": after["kept"]}
    return Reply({"id": session.id, "before": after["before"], **counts})
