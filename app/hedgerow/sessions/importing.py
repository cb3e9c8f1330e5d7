"""An exported session, read back.

An import trusts only the log. Kernels do not check their indexes, so each round is checked as a live one is,
the learner is rebuilt from them, and the snapshot is taken only where it agrees with what was rebuilt.
"""

import base64
import binascii
import hashlib
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from pydantic import ValidationError

from hedgerow import limits
from hedgerow.contract.export import FORMAT, VERSION, ExportedRound, ExportedSession
from hedgerow.contract.requests import Settlement
from hedgerow.errors import ConflictError, InvalidError, Model, explain
from hedgerow.learning import kernel
from hedgerow.learning.jit import Array
from hedgerow.learning.learner import SNAPSHOT_VERSION, Learner
from hedgerow.learning.roster import Roster
from hedgerow.learning.task import BLOCK, EVERYONE
from hedgerow.sessions import stored, views
from hedgerow.sessions.lease import STAGE_BYTES, Lease
from hedgerow.sessions.replay import rebuild
from hedgerow.sessions.round import OPEN, SETTLED, STATUSES, VOID, Revision, Round
from hedgerow.sessions.session import Change, Reply, Session, roster_after
from hedgerow.sessions.settling import read_outcomes
from hedgerow.storage.database import Database
from hedgerow.storage.store import Row, Store

_LONGEST_LINE = 256 * 2**20


class Import:
    def __init__(self, path: Path, session_id: str | None, store: Store) -> None:
        with path.open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()
        self._entries = _entries(path)
        self.header = header = _parse(ExportedSession, next(self._entries), "session")
        self.session = session = Session.create(session_id or header.id, header.spec, stored.StoredRecord(store))
        session.request, session.created_at = orjson.dumps(header.request), header.created_at
        session.changes = [Change(change.position, change.name, change.joins) for change in header.changes]
        self._joined = _check_changes(session, header.position)
        session.roster = roster_after(session.roster, session.changes)
        session.learner.admit(len(self._joined))
        self._roster = lru_cache(1)(lambda experts: Roster(session.roster.names[:experts]))

    def repeated(self, store: Store) -> Reply | None:
        """The first answer, if this file has been imported under this id."""
        for row in store.sessions([self.session.id]):
            if first := store.uploads(row[0]).get(self.digest):
                return 200, orjson.loads(first)
            raise ConflictError(
                f"Session {self.session.id!r} already exists. Delete it first, or import under another id with ?id=.",
                stored=views.session_view(stored.read_session(store, row)),
            )
        return None

    def restore(self, database: Database, lease: Lease) -> Reply:
        session, header = self.session, self.header
        self._stage(lease)
        session.position, session.corrections, session.updated_at = (
            header.position,
            header.corrections,
            header.updated_at,
        )
        with database.reading() as store:
            store.end_snapshot()
            stored.record_of(session).store = store
            rebuild(session, 0)
        session.learner = self._agreed(session.learner)
        answer = views.session_view(session)
        uploads = {**header.uploads, self.digest: answer}
        lease.publish(session, {digest: orjson.dumps(first) for digest, first in uploads.items()})
        return 201, answer

    def _stage(self, lease: Lease) -> None:
        session, ids, positions = self.session, set[str](), array("q")
        rows: list[Row] = []
        size, latest = 0, -1
        for entry in self._entries:
            where = f"rounds.{session.opened}"
            exported = _parse(ExportedRound, entry, where)
            try:
                _require(exported.id not in ids and exported.opening > latest, "its id repeats, or it is out of order")
                round = self._round(exported)
            except InvalidError as error:
                raise InvalidError(f"{where}: {error.detail}") from None
            ids.add(round.id)
            positions.extend([round.opening, round.closing or 0] if round.was_settled else [round.opening])
            latest = round.opening
            session.opened += 1
            session.pending += round.status == OPEN
            rows.append(stored.round_row(lease.key, round))
            size += 1_000 + round.predictions.nbytes + round.served.nbytes
            if size > STAGE_BYTES:
                lease.stage(rows, [])
                rows, size = [], 0
        whole = session.opened == self.header.rounds and len(positions) == self.header.position
        _require(whole and np.array_equal(np.sort(positions), np.arange(len(positions))), "rounds are missing")
        lease.stage(rows, [])

    def _round(self, exported: ExportedRound) -> Round:
        session, setup, status = self.session, self.session.learner.setup, STATUSES.index(exported.status)
        present = len(setup.experts) + bisect_right(self._joined, exported.opening)
        predictions, form = setup.task.read_predictions(exported, self._roster(present))
        served = self._served(exported, len(predictions), present)
        form |= EVERYONE * exported.everyone
        round = Round(
            session.opened, exported.id, exported.opening, exported.opened_at, form, predictions, served, status
        )
        if status != OPEN:
            round.closing, round.closed_at = exported.closing, exported.closed_at
            _require(round.opening < (round.closing or 0) <= self.header.position, "its closing is out of order")
        _require(status == VOID or bool(exported.revisions) == (status == SETTLED), "its status does not fit it")
        if exported.expired:
            round.note(expired=True)
        if exported.patched is not None:
            _require(bool(form & BLOCK), "only a block is patched")
            round.outcomes, _ = read_outcomes(session, round, Settlement(outcome=exported.patched))
        if exported.revisions:
            self._revise(round, exported)
        return round

    def _revise(self, round: Round, exported: ExportedRound) -> None:
        if round.outcomes is not None:
            round.note(patched=round.outcomes.tolist())
        if round.status == VOID:
            round.note(withdrawn=True)
        history, shortest = [], 2 + len(self.session.learner.algorithm.notices)
        for told in exported.revisions:
            told.confirm = True
            verdict = None if told.verdict is None else np.array(told.verdict, np.float64).tolist()
            _require(verdict is None or (len(verdict) > shortest and None not in told.verdict[:2]), "a verdict is cut")  # type: ignore[index]
            history.append(Revision(*read_outcomes(self.session, round, told), verdict))
        round.revise(history)

    def _served(self, exported: ExportedRound, rows: int, experts: int) -> Array:
        setup, task = self.session.learner.setup, self.session.learner.task
        kept = setup.head - setup.algorithm.memo
        width = kept + task.action_size(experts) + experts
        _require(len(exported.served) == rows * task.lanes * width, "`served` has the wrong length")
        values = np.array(exported.served).reshape(rows, task.lanes, width)
        served = np.concatenate(
            [values[..., :kept], np.zeros((rows, task.lanes, setup.algorithm.memo)), values[..., kept:]], 2
        )
        choices = task.choices(experts)
        _require(served.item(kernel.UPLOADED) in (0, 1), "`served` has a wrong stamp")
        _require(not choices or _is_index(served.item(setup.head), choices), "its action is not a possible one")
        return served

    def _agreed(self, rebuilt: Learner) -> Learner:
        """Another processor may round differently, and the snapshot keeps the very weights that were exported."""
        totals = [*rebuilt.weights(), *rebuilt.memory.totals.ravel(), *rebuilt.memory.tallies.ravel()]
        _require(bool(np.isfinite(totals).all()), "its rounds give numbers that are not finite")
        try:
            values = base64.b64decode(self.header.snapshot.values)
        except (binascii.Error, ValueError):
            raise _damaged("its snapshot is not base64") from None
        ours = rebuilt.snapshot()
        if self.header.snapshot.version != SNAPSHOT_VERSION or len(values) != len(ours):
            return rebuilt
        theirs, mine = np.frombuffer(values), np.frombuffer(ours)
        agrees = np.allclose(theirs, mine, rtol=1e-9, atol=0, equal_nan=True)
        exact = np.array_equal(theirs[: kernel.CLOCK], mine[: kernel.CLOCK])
        return Learner(rebuilt.setup, rebuilt.experts, values) if agrees and exact else rebuilt


def _entries(path: Path) -> Iterator[Any]:
    """The session's part, then each round. Only a small document may be laid out otherwise than it was exported."""
    with path.open("rb") as file:
        is_small = path.stat().st_size <= limits.BODY_BYTES
        document = _loads(file.read() if is_small else file.readline(_LONGEST_LINE) + b"]}")
        if (
            not isinstance(document, dict)
            or document.get("format") != FORMAT
            or type(document.get("rounds")) is not list
        ):
            raise InvalidError("This is not a session's export. Send what GET /v1/sessions/{id}/export answers.")
        if document.get("version") != VERSION:
            raise InvalidError(f"The export is not of format version {VERSION}. If it is newer, upgrade Hedgerow.")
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
        active ^= {change.name}
        _require(bool(active) and change.joins == (change.name in active), "its changes do not fit its experts")
        if change.name not in known:
            known.add(change.name)
            joined.append(position)
    return joined


def _is_index(value: float, size: int) -> bool:
    return value.is_integer() and 0 <= value < size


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
