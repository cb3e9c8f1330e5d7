"""An exported session, read back.

An import holds only facts. Kernels do not check their indexes, so each round is checked as a live one is, and the
engine is then rebuilt from them.
"""

import hashlib
import math
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from pydantic import ValidationError

from hedgerow import limits
from hedgerow.contract.export import (
    FORMAT,
    VERSION,
    ExportedForecasts,
    ExportedOpening,
    ExportedOutcomes,
    ExportedPatch,
    ExportedRevision,
    ExportedRound,
    ExportedRun,
    ExportedSession,
)
from hedgerow.contract.requests import Settlement
from hedgerow.errors import ConflictError, InvalidError, Model, explain
from hedgerow.learning.engine import RangeError
from hedgerow.learning.fields import Array
from hedgerow.learning.results import DRAWN, OFFSET, UPLOADED, Result, Served
from hedgerow.learning.schedule import OPEN, SETTLED, VOID
from hedgerow.sessions import codec, stored, views
from hedgerow.sessions.changes import OF_EXPERTS, Change, roster_after
from hedgerow.sessions.replay import Replay
from hedgerow.sessions.round import STATUSES, Patch, Replaced, Revision, Round
from hedgerow.sessions.serving.lease import Lease
from hedgerow.sessions.session import Reply, Session
from hedgerow.sessions.settling import read_outcomes
from hedgerow.sessions.transfer.formats import version_1
from hedgerow.sessions.transfer.imported_changes import check_steering, note_edited_rule
from hedgerow.sessions.transfer.runs import Run
from hedgerow.sessions.transfer.staging import Staging
from hedgerow.storage.database import Database
from hedgerow.storage.store import Store
from hedgerow.tasks.base import BLOCK, EVERYONE, Task
from hedgerow.tasks.roster import Roster

_LONGEST_LINE = 256 * 2**20


class Import:
    def __init__(self, path: Path, session_id: str | None, store: Store) -> None:
        with path.open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()
        self._entries = _entries(path)
        self._is_old, given = next(self._entries) == 1, next(self._entries)
        self.header = header = _parse(
            ExportedSession, _upgraded(version_1.upgrade_session, given) if self._is_old else given, "session"
        )
        self.session = session = Session.create(session_id or header.id, header.spec, stored.StoredRecord(store))
        session.request, session.created_at = orjson.dumps(header.request), header.created_at
        session.changes = [Change(**change.model_dump()) for change in header.changes]
        self._joined = _check_changes(session, header.position)
        session.roster = roster_after(session.roster, session.changes)
        session.spec.setup.check_room(len(session.roster.names), session.task.width)
        self._listed = [change.position for change in session.changes if change.kind == "assets" for _ in change.names]
        with _located("session.changes"):
            check_steering(session)
            note_edited_rule(session, header)
        self._roster = lru_cache(1)(lambda experts: Roster(session.roster.names[:experts]))

    def repeated(self, store: Store) -> Reply | None:
        """The first answer, if this file has been imported under this id."""
        for row in store.sessions([self.session.id]):
            if first := store.uploads(row.key).get(self.digest):
                return Reply(orjson.loads(first))
            raise ConflictError(
                f"Session {self.session.id!r} already exists. Delete it first, or import under another id with ?id=.",
                stored=views.session_view(stored.read_session(store, row)),
            )
        return None

    def restore(self, database: Database, lease: Lease) -> Reply:
        session, header = self.session, self.header
        session.position, session.corrections = header.position, header.corrections
        session.updated_at = header.updated_at
        with database.reading() as store:
            store.end_snapshot()
            stored.record_of(session).store = store
            try:
                self._learn_panel(lease) if session.is_panel else self._learn(lease, store)
            except RangeError:
                raise _damaged("a loss lies outside the session's loss_range") from None
        sums = [
            *np.nan_to_num(session.weights, nan=0, posinf=np.inf),
            *np.ravel([*session.engine.tallies]),
            *session.engine.totals["loss"],
        ]
        _require(bool(np.isfinite(sums).all()), "its rounds give numbers that are not finite")
        answer = views.session_view(session)
        uploads = {**header.uploads, self.digest: answer}
        lease.publish(session, {digest: orjson.dumps(first) for digest, first in uploads.items()})
        return Reply(answer, created=True)

    def _learn(self, lease: Lease, store: Store) -> None:
        """Single rounds are stored first and replayed from the database. A run is replayed from memory."""
        session, replay = self.session, Replay.before(self.session, 0)
        staging = Staging(lease, store, replay)
        for part in self._parts():
            if isinstance(part, Run):
                if replay.engine.opened < session.opened:
                    staging.finish()
                    replay.relearn_to(int(part.timeline.opening[0]))
                if replay.engine.keeps_books:  # The books may need rounds that closed long ago.
                    staging.finish()
                rows = part.rows(lease.key, replay.play_run(part))
                staging.add(rows, part.predictions.nbytes + part.served.nbytes)
                session.opened += len(rows)
            else:
                staging.add([codec.round_row(lease.key, part)], part.nbytes)
                session.opened += 1
                session.pending += part.status == OPEN
        staging.finish()
        replay.relearn_to(session.position + 1)
        staging.finish()
        replay.finish()

    def _learn_panel(self, lease: Lease) -> None:
        from hedgerow.sessions.panels import transfer

        session, header = self.session, self.header
        entries = (
            _parse(ExportedOutcomes, entry, f"rounds.{place}")
            if type(entry) is dict and "outcomes" in entry
            else _parse(ExportedForecasts, entry, f"rounds.{place}")
            for place, entry in enumerate(self._entries)
        )
        lease.attach(session)
        try:
            transfer.restore(session, header, entries)
        except transfer.DamageError as error:
            raise _damaged(str(error)) from None

    def _parts(self) -> Iterator[Round | Run]:
        """Each is checked, against those before it too. The session must count each before it asks for the next."""
        session, ids, positions = self.session, set[str](), array("q")
        latest, previous = -1, None
        for place, entry in enumerate(self._entries):
            where = f"rounds.{place}"
            part: Round | Run
            if type(entry) is dict and entry.keys() == {"run"}:
                exported = _parse(ExportedRun, entry["run"], f"{where}.run")
                with _located(where):
                    part = self._run(exported, previous)
                new_ids, opening, closing = part.ids, part.timeline.opening.tolist(), part.timeline.closing.tolist()
            else:
                single = _parse(ExportedRound, _upgraded(self._upgrade_round, entry) if self._is_old else entry, where)
                with _located(where):
                    part = previous = self._round(single)
                new_ids, opening, closing = [part.id], [part.opening], [part.closing or 0] * bool(part.revisions)
            ids.update(new_ids)
            count = session.opened + len(new_ids)
            if len(ids) < count or not latest < opening[0] <= opening[-1] < min(2 * count, self.header.position):
                raise InvalidError(f"{where}: {_damaged('its id repeats, or it is out of order').detail}")
            positions.extend(opening + closing)
            latest = opening[-1]
            yield part
        whole = session.opened == self.header.rounds and len(positions) == self.header.position
        _require(whole and np.array_equal(np.sort(positions), np.arange(len(positions))), "rounds are missing")

    def _run(self, exported: ExportedRun, like: Round | None) -> Run:
        if like is None:
            raise _damaged("a run comes before any round")
        try:
            run = Run.read(exported, like, self.session.opened)
        except ValueError:
            raise _damaged("a run's columns have the wrong length") from None
        opening, closing, _ = run.timeline
        is_ordered = (opening[:-1] < opening[1:]).all() and (opening < closing).all()
        _require(is_ordered and closing.max() <= self.header.position, "its closing is out of order")
        _require(self._experts_at(opening[-1]) == like.predictions.shape[2], "experts join within a run")
        _require(run.has_possible_values(self.session.task), "a run holds numbers that are not possible")
        return run

    def _experts_at(self, position: int) -> int:
        return len(self.session.spec.setup.experts) + bisect_right(self._joined, position)

    def _upgrade_round(self, entry: Any) -> Any:
        return version_1.upgrade_round(entry, self.session.spec.setup.filled, self._experts_at(entry["opening"]))

    def _round(self, exported: ExportedRound) -> Round:
        session, status, experts = self.session, STATUSES.index(exported.status), self._experts_at(exported.opening)
        task = session.task.changed(assets=session.task.assets[: bisect_right(self._listed, exported.opening)])
        predictions, served, form, flags = self._opening(exported, task, experts)
        round = Round(
            session.opened, exported.id, exported.opening, exported.opened_at, flags, form,
            predictions, served, None, status, expired=exported.expired,
        )  # fmt: skip
        round.amendments = [
            Replaced(*self._opening(old, task, experts), old.at, old.reason, old.changes) for old in exported.amendments
        ]
        if status != OPEN:
            round.closing, round.closed_at = exported.closing, exported.closed_at
            _require(round.opening < (round.closing or 0) <= self.header.position, "its closing is out of order")
        _require(status == VOID or bool(exported.revisions) == (status == SETTLED), "its status does not fit it")
        round.patches = [self._patch(round, patch) for patch in exported.patches]
        round.revisions = [self._revision(round, told) for told in exported.revisions]
        return round

    def _opening(self, exported: ExportedOpening, task: Task, experts: int) -> tuple[Array, Served, int, int]:
        """Its predictions, what it was served with, its form and its flags."""
        predictions, form = task.read_predictions(exported, self._roster(experts))
        flags = UPLOADED * exported.uploaded | DRAWN * exported.drawn | OFFSET * exported.offset
        form |= EVERYONE * exported.everyone
        return predictions, self._served(exported, predictions, task.width), form, flags

    def _patch(self, round: Round, patch: ExportedPatch) -> Patch:
        fits = len(patch.rows) == len(patch.outcome) and max(patch.rows, default=0) < len(round.predictions)
        _require(fits and round.form & BLOCK, "a patch does not fit its round")
        by_row = dict(zip(patch.rows, patch.outcome, strict=True))
        sent = Settlement(outcome=[by_row.get(row) for row in range(len(round.predictions))])
        return Patch.of(read_outcomes(self.session, round, sent)[0], patch.digest)

    def _revision(self, round: Round, told: ExportedRevision) -> Revision:
        told.confirm, given = True, told.result
        weights = np.array(given.weights, np.float64).tolist() if given else []
        result = Result(given.loss, given.expected_loss, weights, given.notices) if given else None
        return Revision(*read_outcomes(self.session, round, told), result)

    def _served(self, exported: ExportedOpening, predictions: Array, width: int) -> Served:
        rows, _, experts = predictions.shape
        sizes = self.session.engine.design.sizes(experts, width)
        action = self.session.task.action_length(sizes.action, len(exported.actions))
        shapes = (rows, sizes.levels, action), (rows, sizes.levels, experts), (rows, sizes.coverages, 2)
        given = exported.actions, exported.weights, exported.intervals
        _require(list(map(len, given)) == list(map(math.prod, shapes)), "what it was served with has the wrong length")
        served = Served(*(np.array(values).reshape(shape) for values, shape in zip(given, shapes, strict=True)))
        _require(self.session.task.is_possible(served), "its action is not a possible one")
        return served


def _entries(path: Path) -> Iterator[Any]:
    """The format's version, the session's part, then each round.

    Only a small document may be laid out otherwise than it was exported."""
    with path.open("rb") as file:
        is_small = path.stat().st_size <= limits.BODY_BYTES
        document = _loads(file.read() if is_small else file.readline(_LONGEST_LINE) + b"]}")
        if (
            not isinstance(document, dict)
            or document.get("format") != FORMAT
            or type(document.get("rounds")) is not list
        ):
            raise InvalidError("This is not a session's export. Send what GET /v1/sessions/{id}/export answers.")
        if document.get("version") not in range(1, VERSION + 1):
            raise InvalidError(
                f"The export is not of a format version from 1 to {VERSION}. If it is newer, upgrade Hedgerow."
            )
        yield document["version"]
        yield document.get("session")
        yield from document["rounds"]
        while (line := file.readline(_LONGEST_LINE).rstrip(b",\r\n")) not in (b"", b"]}"):
            yield _loads(line)


def _check_changes(session: Session, end: int) -> list[int]:
    """Gives the positions at which new experts joined."""
    known, active, joined, position = set(session.roster.names), set(session.roster.names), [], 0
    for change in session.changes:
        _require(position <= change.position <= end, "its changes are out of order")
        position = change.position
        if change.kind not in OF_EXPERTS:
            continue
        names = set(change.names)
        fits = not names & active if change.kind == "join" else names < active
        _require(fits and 0 < len(names) == len(change.names), "its changes do not fit its experts")
        joined += [position] * len(names - known)
        active, known = active ^ names, known | names
    first, task = session.spec.setup.task, session.task
    _require(task.width - first.width == len(task.assets) == len({*task.assets}), "its assets do not fit its task")
    _require(task.gains_field or not task.of_gains, "its task has no gains")
    return joined


@contextmanager
def _located(where: str) -> Iterator[None]:
    try:
        yield
    except InvalidError as error:
        raise InvalidError(f"{where}: {error.detail}") from None


def _upgraded(upgrade: Callable[[Any], Any], part: Any) -> Any:
    try:
        return upgrade(part)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise _damaged("a part of it is missing or has the wrong length") from None


def _loads(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise _damaged(f"it is not JSON laid out as exported ({error.msg})") from None


def _parse(model: type[Model], value: Any, where: str) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise _damaged(explain(error, where).rstrip(".")) from None


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise _damaged(fault)


def _damaged(fault: str) -> InvalidError:
    return InvalidError(f"The export is damaged: {fault}. Export the session again.")
