"""Sessions in the database: loading them, and saving what has changed."""

import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import orjson

from hedgerow.errors import NotFoundError
from hedgerow.learning.engine import Engine
from hedgerow.learning.results import TOTALS
from hedgerow.learning.schedule import SETTLED
from hedgerow.sessions import codec
from hedgerow.sessions.attention.filing import Filing, Review
from hedgerow.sessions.changes import roster_after
from hedgerow.sessions.panels.pieces import StoredPieces
from hedgerow.sessions.round import Checkpoint, Round
from hedgerow.sessions.session import Session, Spec
from hedgerow.storage.marks import Marks
from hedgerow.storage.store import Store
from hedgerow.storage.tables import SPAN, CheckpointRow, RoundProgress, RoundRow, SessionProgress, SessionRow

_ROUND_COST = 1_000
"""Reading a round costs about as much as this many bytes more of it would."""


class LongReadError(Exception):
    """A read has used up its allowance."""


class StoredRecord:
    """A session's record in the database, with the changes that are still to be written."""

    def __init__(self, store: Store, key: int = 0, version: int = 0, pieces: int = 0) -> None:
        self.published_pieces = pieces
        self.store, self.key, self.version = store, key, version
        self.known: dict[str, Round | None] = {}
        self.changed: dict[int, Round] = {}
        self.checkpoints: list[Checkpoint] = []
        self.saved_changes = 0
        self.is_held = False
        self.visible = SPAN
        """Rounds from this number on are an upload's, staged and not yet published."""
        self.allowance = math.inf
        """Bytes of rounds that may still be read."""
        self.kept_bytes = 0
        self.is_uncontested = False
        """Whether no other server had changed the session when this one last locked it."""
        self.stored_filing: bytes | None = None
        """As it was read. Few readers need it parsed."""
        self.filing: Filing | None = None

    @cached_property
    def pieces(self) -> StoredPieces:
        return StoredPieces(self.store, self.key, self.published_pieces, self.spend)

    def spend(self, size: int) -> None:
        self.allowance -= _ROUND_COST + size
        if self.allowance < 0:
            raise LongReadError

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
        self.kept_bytes += round.predictions.nbytes + round.served.weights.nbytes

    def opened(self, first: int, stop: int) -> Iterator[Round]:
        return self._rounds(self.store.rounds(self.key, first, stop))

    def closed(self, start: int, stop: int, opened_before: int) -> Iterator[Round]:
        return self._rounds(self.store.rounds_closed(self.key, start, stop, opened_before))

    def headings(self, first: int, stop: int) -> list[tuple[int, str, float, int]]:
        self.spend((stop - first) * _ROUND_COST // 10)
        return self.store.headings(self.key, first, stop)

    def latest_closings(self, before: int, count: int) -> Sequence[int]:
        if count * _ROUND_COST > self.allowance:
            raise LongReadError
        return self.store.latest_closings(self.key, SETTLED, before, count)

    def checkpoint(self, position: int) -> Checkpoint:
        return Checkpoint(position, *self.store.checkpoint(self.key, position)[1:])

    def keep_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.checkpoints.append(checkpoint)

    def _rounds(self, rows: Iterable[RoundRow]) -> Iterator[Round]:
        for row in rows:
            self.spend(len(row.predictions))
            if (number := row.key % SPAN) < self.visible:
                yield self.changed.get(number) or codec.read_round(row)


def record_of(session: Session) -> StoredRecord:
    assert isinstance(session.record, StoredRecord)
    return session.record


def load(store: Store, session_id: str) -> Session:
    for row in store.sessions([session_id]):
        return read_session(store, row)
    raise no_session(session_id)


def no_session(session_id: str) -> NotFoundError:
    return NotFoundError(f"There is no session {session_id!r}. Check the id, or create it with POST /v1/sessions.")


def read_session(store: Store, row: SessionRow) -> Session:
    record = StoredRecord(store, row.key, row.version, row.pieces)
    spec, changes = Spec.read(row.spec), codec.read_changes(row.changes)
    roster, design = roster_after(spec.roster, changes), spec.setup.design
    if is_stale := row.state_tag != design.tag:
        engine = Engine.start(design, row.seed, [1.0] * len(roster.names))
        engine.totals[:] = np.frombuffer(row.totals, TOTALS)
    else:
        engine = Engine.restore(design, row.seed, row.totals, row.state)
    session = Session(
        row.id, spec, row.request, engine, roster, record, row.created_at, row.updated_at, codec.floats(row.weights),
        changes, row.position, row.opened, row.pending, row.corrections, is_stale, row.cut,
    )  # fmt: skip
    record.saved_changes, record.is_held = len(session.changes), row.holder is not None
    record.stored_filing = row.filing
    if record.is_held:
        record.visible = session.opened
    return session


def insert(store: Store, session: Session, **overrides: Any) -> None:
    record, fields = record_of(session), _progress(session, 0, b"", 0)._asdict()
    del fields["key"]
    if "id" in overrides:  # It is filed when it is published.
        fields["filing"] = None
    else:
        fields["filing"] = file(store, session, marks := Marks())
        marks.write(store)
    fields |= {
        "id": session.id,
        "created_at": session.created_at,
        "seed": session.engine.seed,
        "spec": session.spec.text,
        "request": session.request,
        "changes": codec.write_changes(session.changes),
        "state_tag": session.engine.design.tag,
    }
    record.key, record.saved_changes = store.add_session(**fields | overrides), len(session.changes)


def file(store: Store, session: Session, marks: Marks) -> bytes:
    """Reviews a session, and gives its filing to store. What has changed for the lists is added to `marks`."""
    record = record_of(session)
    record.filing = record.filing or Filing.read(record.stored_filing)
    Review(store, record.key, session, record.filing, record.changed).run(marks, record.known)
    return orjson.dumps(record.filing)


def save(store: Store, sessions: Iterable[Session]) -> None:
    """Writes what has changed, in a few statements for all the sessions."""
    progress: list[SessionProgress] = []
    new: list[RoundRow] = []
    changed: list[RoundProgress] = []
    checkpoints: list[CheckpointRow] = []
    marks = Marks()
    for session in sessions:
        record = record_of(session)
        progress.append(_progress(session, record.version + 1, file(store, session, marks), record.key))
        for round in record.changed.values():
            if round.is_stored and round.amendments:
                store.remove_round(record.key, round.number)  # Its predictions and its action may be new too.
            if round.is_stored and not round.amendments:
                changed.append(codec.round_progress(record.key, round))
            else:
                new.append(codec.round_row(record.key, round))
        if record.checkpoints:
            checkpoints += codec.checkpoint_rows(record.key, record.checkpoints)
        if len(session.changes) != record.saved_changes:
            store.change_session(record.key, changes=codec.write_changes(session.changes), spec=session.spec.text)
    store.advance_sessions(progress)
    store.add_rounds(new)
    store.advance_rounds(changed)
    store.add_checkpoints(checkpoints)
    marks.write(store)


def save_unlocked(store: Store, session: Session) -> bool:
    """Saves a session that was not locked, if only one round has changed and no other server has changed it."""
    record = record_of(session)
    if len(record.changed) != 1 or record.checkpoints or len(session.changes) != record.saved_changes:
        return False
    (round,) = record.changed.values()
    filing = file(store, session, marks := Marks())
    if round.amendments:
        return False
    if marks:  # They must commit with the round, so a transaction is begun after all.
        list(store.lock_sessions([session.id]))
    row = (codec.round_progress if round.is_stored else codec.round_row)(record.key, round)
    is_saved = store.advance_unlocked(_progress(session, record.version + 1, filing, record.key), row)
    if is_saved:
        marks.write(store)
    return is_saved


def _progress(session: Session, version: int, filing: bytes, key: int) -> SessionProgress:
    engine = session.engine
    return SessionProgress(
        version, session.updated_at, session.position, session.opened, session.pending, session.corrections,
        engine.totals.tobytes(), array("d", session.weights).tobytes(), engine.snapshot(), filing, key,
    )  # fmt: skip


def has_changed(session: Session) -> bool:
    record = record_of(session)
    has_new_pieces = "pieces" in vars(record) and record.pieces.count != record.published_pieces
    return bool(record.changed) or len(session.changes) != record.saved_changes or has_new_pieces
