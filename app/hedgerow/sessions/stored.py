"""Sessions and rounds as rows of the database, and back."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import orjson

from hedgerow.errors import NotFoundError, UnavailableError
from hedgerow.learning.jit import Array
from hedgerow.learning.learner import SNAPSHOT_VERSION, Learner
from hedgerow.sessions.round import SETTLED, Checkpoint, Round
from hedgerow.sessions.session import Change, Session, Spec, roster_after
from hedgerow.storage import tables
from hedgerow.storage.store import Row, Store
from hedgerow.storage.tables import SPAN


class StoredRecord:
    """A session's record in the database, with the changes that are still to be written."""

    def __init__(self, store: Store, key: int = 0, lanes: int = 1, version: int = 0) -> None:
        self.store, self.key, self.lanes, self.version = store, key, lanes, version
        self.known: dict[str, Round | None] = {}
        self.changed: dict[int, Round] = {}
        self.checkpoints: list[Checkpoint] = []
        self.saved_changes = 0
        self.is_held = False
        self.visible = SPAN
        """Rounds from this number on are an upload's, staged and not yet published."""

    def find(self, round_id: str) -> Round | None:
        if round_id not in self.known:
            self.known[round_id] = next(self._rounds(self.store.rounds_by_id([(self.key, round_id)])), None)
        return self.known[round_id]

    def at(self, number: int) -> Round:
        return self.changed.get(number) or next(self.numbered([number]))

    def numbered(self, numbers: Sequence[int]) -> Iterator[Round]:
        return self._rounds(self.store.rounds_at(self.key, numbers))

    def keep(self, round: Round) -> None:
        self.known[round.id] = self.changed[round.number] = round

    def opened(self, first: int, stop: int) -> Iterator[Round]:
        return self._rounds(self.store.rounds(self.key, first, stop))

    def closed(self, start: int, stop: int, opened_before: int) -> Iterator[Round]:
        return self._rounds(self.store.rounds_closed(self.key, start, stop, opened_before))

    def latest_closings(self, before: int, count: int) -> Sequence[int]:
        return self.store.latest_closings(self.key, SETTLED, before, count)

    def checkpoint(self, position: int) -> Checkpoint:
        _, booked, snapshot = self.store.checkpoint(self.key, position)
        return Checkpoint(position, booked, snapshot)

    def keep_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.checkpoints.append(checkpoint)

    def _rounds(self, rows: Iterable[Row]) -> Iterator[Round]:
        for row in rows:
            if (number := row[0] % SPAN) < self.visible:
                yield self.changed.get(number) or read_round(row, self.lanes)


def record_of(session: Session) -> StoredRecord:
    assert isinstance(session.record, StoredRecord)
    return session.record


def load(store: Store, session_id: str) -> Session:
    for row in store.sessions([session_id]):
        return read_session(store, row)
    raise no_session(session_id)


def no_session(session_id: str) -> NotFoundError:
    return NotFoundError(f"There is no session {session_id!r}. Check the id, or create it with POST /v1/sessions.")


def read_session(store: Store, row: Row) -> Session:
    key, name, version, holder, _, created_at, updated_at, *counts, seed, layout, text, request, log, snapshot = row
    if layout != SNAPSHOT_VERSION:
        raise UnavailableError(f"Session {name!r} was written by another release of Hedgerow. Upgrade this server.")
    spec, changes = Spec.read(text), [Change(*change) for change in orjson.loads(log)]
    roster = roster_after(spec.roster, changes)
    record = StoredRecord(store, key, spec.setup.task.lanes, version)
    learner = Learner(spec.seeded(seed), len(roster.names), snapshot)
    session = Session(name, spec, request, learner, roster, record, created_at, updated_at, changes, *counts)
    record.saved_changes, record.is_held = len(changes), holder is not None
    if record.is_held:
        record.visible = session.opened
    return session


def insert(store: Store, session: Session, **overrides: Any) -> None:
    record = record_of(session)
    record.lanes, record.saved_changes = session.learner.task.lanes, len(session.changes)
    fields = dict(zip(tables.SESSION_PROGRESS, _progress(session, 0), strict=True)) | {
        "id": session.id,
        "created_at": session.created_at,
        "seed": session.learner.setup.seed,
        "snapshot_version": SNAPSHOT_VERSION,
        "spec": session.spec.text,
        "request": session.request,
        "changes": _changes(session),
    }
    record.key = store.add_session(**fields | overrides)


def save(store: Store, sessions: Iterable[Session]) -> None:
    """Writes what has changed, in a few statements for all the sessions."""
    progress: list[Row] = []
    new: list[Row] = []
    changed: list[Row] = []
    checkpoints: list[Row] = []
    for session in sessions:
        record = record_of(session)
        key, base = record.key, record.key * SPAN
        progress.append((*_progress(session, record.version + 1), key))
        for round in record.changed.values():
            if round.is_stored:
                changed.append((*_round_progress(round), base + round.number))
            else:
                new.append(round_row(key, round))
        if record.checkpoints:
            checkpoints += checkpoint_rows(key, record.checkpoints)
        if len(session.changes) != record.saved_changes:
            store.change_session(key, changes=_changes(session))
    store.advance_sessions(progress)
    store.add_rounds(new)
    store.advance_rounds(changed)
    store.add_checkpoints(checkpoints)


def checkpoint_rows(key: int, checkpoints: Iterable[Checkpoint]) -> list[Row]:
    return [(key * SPAN + position, booked, snapshot) for position, booked, snapshot in checkpoints]


def round_row(key: int, round: Round) -> Row:
    rows, _, experts = round.predictions.shape
    fixed = key * SPAN + round.number, key, round.id, rows, experts, round.opening, round.opened_at
    return (*fixed, *_round_progress(round), round.predictions.tobytes(), round.served.tobytes())


def read_round(row: Row, lanes: int) -> Round:
    (key, _, round_id, rows, experts, opening, opened_at, status, form, closing, closed_at,
     outcomes, verdict, amendments, replayed, predictions, served) = row  # fmt: skip
    return Round(
        key % SPAN,
        round_id,
        opening,
        opened_at,
        form,
        _array(predictions, rows, -1, experts),
        _array(served, rows, lanes, -1),
        status,
        closing,
        closed_at,
        outcomes and _array(outcomes, rows, -1),
        verdict and array("d", verdict),
        amendments and orjson.loads(amendments),
        replayed and _array(replayed, rows, lanes, -1),
        is_stored=True,
    )


def _progress(session: Session, version: int) -> Row:
    counts = session.position, session.opened, session.pending, session.booked, session.corrections
    return version, session.updated_at, *counts, session.learner.snapshot()


def _round_progress(round: Round) -> Row:
    return (
        round.status,
        round.form,
        round.closing,
        round.closed_at,
        None if round.outcomes is None else round.outcomes.tobytes(),
        round.verdict and array("d", round.verdict).tobytes(),
        round.amendments and orjson.dumps(round.amendments),
        None if round.replayed is None else round.replayed.tobytes(),
    )


def _changes(session: Session) -> bytes:
    return orjson.dumps([tuple(change) for change in session.changes])


def _array(stored: bytes, *shape: int) -> Array:
    return np.frombuffer(bytearray(stored)).reshape(shape)
