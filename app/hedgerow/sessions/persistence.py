"""Sessions in the database: loading them, and saving what has changed."""

import math
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from hedgerow.errors import ConflictError, NotFoundError
from hedgerow.learning.engine import Engine
from hedgerow.learning.results import TOTALS
from hedgerow.learning.schedule import NEVER, OPEN, SETTLED
from hedgerow.sessions.changes import read_changes, roster_after, write_changes
from hedgerow.sessions.notices import Summary
from hedgerow.sessions.panels.pieces import StoredPieces
from hedgerow.sessions.record import pruned_away
from hedgerow.sessions.round import Checkpoint, Round, floats, read_round, round_progress, round_row
from hedgerow.sessions.session import Reply, Session, Spec
from hedgerow.sessions.views import session_view
from hedgerow.storage.session_index import IndexChanges
from hedgerow.storage.store import Store, Values
from hedgerow.storage.tables import SPAN, CheckpointRow, RoundProgress, RoundRow, SessionProgress, SessionRow

if TYPE_CHECKING:
    from hedgerow.sessions.runtime.lease import Lease

_KEPT_ROUNDS = 64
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
        self.checkpoints: dict[int, Checkpoint] = {}
        self.memos: dict[int, bytes] = {}
        self.cut = 0
        self.lease: Lease | None = None
        """Set for long work, which may then add any number of rounds."""
        self.saved_changes = 0
        self.is_held = False
        self.visible = SPAN
        """Rounds from this number on are an upload's, staged and not yet published."""
        self.allowance = math.inf
        """Bytes of rounds that may still be read."""
        self.kept_bytes = 0
        self.largest_open = 0
        """Roughly the bytes of the largest round that it has remembered from one transaction to the next."""
        self.is_uncontested = False
        """Whether no other server had changed the session when this one last locked it."""
        self.stored_summary: bytes | None = None
        """As it was read. Few readers need it parsed."""
        self.summary: Summary | None = None

    @cached_property
    def pieces(self) -> StoredPieces:
        return StoredPieces(self, self.published_pieces)

    @cached_property
    def uploads(self) -> dict[str, bytes]:
        uploads = self.store.uploads(self.key)
        self._saved_uploads = set(uploads)
        return uploads

    def new_uploads(self) -> dict[str, bytes]:
        uploads = vars(self).get("uploads", {})
        return {digest: answer for digest, answer in uploads.items() if digest not in self._saved_uploads}

    def spend(self, size: int) -> None:
        self.allowance -= _ROUND_COST + size
        if self.allowance < 0:
            raise LongReadError

    def find(self, round_id: str) -> Round | None:
        if round_id not in self.known:
            self.known[round_id] = next(self._rounds(self.store.rounds_by_id([(self.key, round_id)])), None)
        return self.known[round_id]

    def find_all(self, ids: Sequence[str]) -> Iterator[Round]:
        return self._rounds(self.store.rounds_by_id([(self.key, round_id) for round_id in ids]))

    def at(self, number: int) -> Round:
        if round := self.changed.get(number) or next(self.numbered([number]), None):
            return round
        raise pruned_away(number)

    def first_kept(self) -> int:
        numbers = self.store.round_numbers(self.key, 0, self.visible, None, False, 1, self.cut) if self.cut else [0]
        return next(iter(numbers), SPAN)

    def numbered(self, numbers: Sequence[int]) -> Iterator[Round]:
        return self._rounds(self.store.rounds_at(self.key, numbers))

    def keep(self, round: Round) -> None:
        self.known[round.id] = self.changed[round.number] = round
        self.kept_bytes += round.predictions.nbytes + round.served.weights.nbytes

    def mark_saved(self, changes: int) -> None:
        """Forgets all the rounds but the latest open ones, whose outcomes are likely to come next."""
        self.known = {name: round for name, round in self.known.items() if round and round.status == OPEN}
        for name in list(self.known)[:-_KEPT_ROUNDS] if len(self.known) > _KEPT_ROUNDS else ():
            del self.known[name]
        for round in self.known.values():
            assert round
            if not round.is_cached:
                round.is_stored = round.is_cached = True
                self.largest_open = max(self.largest_open, _ROUND_COST + round.nbytes)
        self.changed, self.checkpoints, self.memos, self.saved_changes = {}, {}, {}, changes

    def opened(self, first: int, stop: int) -> Iterator[Round]:
        return self._rounds(self.store.rounds(self.key, first, stop))

    def rows(self, first: int, stop: int, opened_before: int = NEVER) -> list[RoundRow]:
        rows = list(self.store.rounds(self.key, first, min(stop, self.visible), opened_before))
        if self.cut:
            rows = [row for row in rows if row.closing is None or row.closing >= self.cut]
        if self.allowance < math.inf:
            self.spend(sum([_ROUND_COST // 4 + len(row.predictions) for row in rows]))
        for number in self.changed.keys() & range(first, stop) if self.changed else ():
            if (place := bisect_left(rows, (key := self.key * SPAN + number,))) < len(rows) and rows[place].key == key:
                rows[place] = round_row(self.key, self.changed[number])
        return rows

    def closed(self, start: int, stop: int, opened_before: int) -> Iterator[Round]:
        return self._rounds(self.store.rounds_closed(self.key, start, stop, opened_before))

    def headings(self, first: int, stop: int) -> list[tuple[int, str, float, int]]:
        self.spend((stop - first) * _ROUND_COST // 10)
        return self.store.headings(self.key, first, stop, self.cut)

    def latest_closings(self, before: int, count: int) -> Sequence[int]:
        if count * _ROUND_COST > self.allowance:
            raise LongReadError
        return self.store.latest_closings(self.key, SETTLED, before, count, self.cut)

    def checkpoint(self, position: int) -> Checkpoint:
        return self.checkpoints.get(position) or Checkpoint(position, *self.store.checkpoint(self.key, position)[1:])

    def keep_checkpoint(self, checkpoint: Checkpoint) -> None:
        if self.lease and checkpoint.position > self.lease.published_position:
            self.lease.staging.add([], [_checkpoint_row(self.key, checkpoint)], len(checkpoint.state))
        else:
            self.checkpoints[checkpoint.position] = checkpoint

    def append(self, rows: Sequence[Values], size: int) -> None:
        assert self.lease
        self.lease.staging.add(rows, [], size)

    def flush(self) -> None:
        if self.lease:
            self.lease.staging.finish()
            self.store.end_snapshot()  # The next read must see them.

    def keep_memos(self, memos: Mapping[int, bytes]) -> None:
        self.memos |= memos
        for round in filter(None, self.known.values()):
            round.memo = memos.get(round.number, round.memo)

    def prune(self, cut: int) -> None:
        """The lease's end erases them."""
        self.cut = cut

    def successor(self) -> "StoredRecord":
        assert self.lease
        return self.lease.successor()

    def _rounds(self, rows: Iterable[RoundRow]) -> Iterator[Round]:
        for row in rows:
            self.spend(len(row.predictions))
            if (number := row.key % SPAN) < self.visible and (row.closing is None or row.closing >= self.cut):
                row = row._replace(memo=self.memos[number]) if number in self.memos else row
                yield self.changed.get(number) or read_round(row)


def record_of(session: Session) -> StoredRecord:
    assert isinstance(session.record, StoredRecord)
    return session.record


def load(store: Store, session_id: str) -> Session:
    for row in store.sessions([session_id]):
        return read_session(store, row)
    raise no_session(session_id)


def first_answer(new: Session, digest: str, store: Store) -> Reply | None:
    """None if the id is free. It is refused unless its session was made from the same file with the same settings."""
    for row in store.sessions([new.id]):
        first = store.uploads(row.key).get(digest)
        if first and orjson.loads(row.request) == orjson.loads(new.request):
            return Reply(orjson.loads(first))
        raise ConflictError(
            f"Session {new.id!r} already exists, and was made from another file or with other settings. Choose "
            "another id with ?id=, or delete it first.",
            stored=session_view(read_session(store, row)),
        )
    return None


def no_session(session_id: str) -> NotFoundError:
    return NotFoundError(
        f"There is no session {session_id!r}. Check the id, or create it with POST /v1/sessions.", kind="no-session"
    )


def read_session(store: Store, row: SessionRow) -> Session:
    record = StoredRecord(store, row.key, row.version, row.pieces)
    spec, changes = Spec.read(row.spec), read_changes(row.changes)
    roster, design = roster_after(spec.roster, changes), spec.setup.design
    if is_stale := row.state_tag != design.tag:
        engine = Engine.start(design, row.seed, [1.0] * len(roster.names))
        engine.totals[:] = np.frombuffer(row.totals, TOTALS)
    else:
        engine = Engine.restore(design, row.seed, row.totals, row.state)
    session = Session(
        row.id, spec, row.request, engine, roster, record, row.created_at, row.updated_at, floats(row.weights),
        changes, row.position, row.opened, row.pending, row.corrections, is_stale, row.cut,
    )  # fmt: skip
    if is_stale and session.task.width != engine.sizes.width:  # It still scores rounds, so it needs all their assets.
        engine.grow(design.sizes(len(roster.names), session.task.width))
    record.saved_changes, record.is_held = len(session.changes), row.holder is not None
    record.stored_summary, record.cut = row.summary, row.cut
    if record.is_held:
        record.visible = session.opened
    return session


def insert(store: Store, session: Session, **overrides: Any) -> None:
    record, fields = record_of(session), _progress(session, 0, b"", 0)._asdict()
    del fields["key"]
    if "id" in overrides:  # It is listed when it is published.
        fields["summary"] = None
    else:
        fields["summary"] = summarise(store, session, index := IndexChanges())
        index.write(store)
    fields |= {
        "id": session.id,
        "created_at": session.created_at,
        "seed": session.engine.seed,
        "spec": session.spec.text,
        "request": session.request,
        "changes": write_changes(session.changes),
        "state_tag": session.engine.design.tag,
    }
    record.key, record.saved_changes = store.add_session(**fields | overrides), len(session.changes)


def summarise(store: Store, session: Session, index: IndexChanges) -> bytes:
    """Gives the session's summary, brought up to date. What has changed for the lists is added to `index`."""
    record = record_of(session)
    record.summary = record.summary or Summary.read(record.stored_summary)
    record.summary.update(session, record, index)
    return orjson.dumps(record.summary)


def save(store: Store, sessions: Iterable[Session]) -> None:
    """Writes what has changed, in a few statements for all the sessions."""
    progress: list[SessionProgress] = []
    new: list[RoundRow] = []
    changed: list[RoundProgress] = []
    checkpoints: list[CheckpointRow] = []
    index = IndexChanges()
    for session in sessions:
        record = record_of(session)
        progress.append(_progress(session, record.version + 1, summarise(store, session, index), record.key))
        for round in record.changed.values():
            if round.is_stored and round.amendments:
                store.remove_round(record.key, round.number)  # Its predictions and its action may be new too.
            if round.is_stored and not round.amendments:
                changed.append(round_progress(record.key, round))
            else:
                new.append(round_row(record.key, round))
        if record.memos:  # Rounds that have changed carry theirs already.
            store.replace_memos(record.key, record.memos)
        if record.checkpoints:
            checkpoints += [_checkpoint_row(record.key, checkpoint) for checkpoint in record.checkpoints.values()]
        if "pieces" in vars(record) and record.pieces.has_changed:
            record.pieces.write(store)
        if len(session.changes) != record.saved_changes:
            store.change_session(record.key, changes=write_changes(session.changes), spec=session.spec.text)
    store.advance_sessions(progress)
    store.add_rounds(new)
    store.advance_rounds(changed)
    if checkpoints:
        store.put_checkpoints(checkpoints)
    if index:
        index.write(store)


def save_unlocked(store: Store, session: Session) -> bool:
    """Saves a session that was not locked, if only one round has changed and no other server has changed it."""
    record = record_of(session)
    if len(record.changed) != 1 or record.checkpoints or len(session.changes) != record.saved_changes:
        return False
    (round,) = record.changed.values()
    summary = summarise(store, session, index := IndexChanges())
    if round.amendments:
        return False
    if index:  # They must commit with the round, so a transaction is begun after all.
        list(store.lock_sessions([session.id]))
    row = (round_progress if round.is_stored else round_row)(record.key, round)
    is_saved = store.advance_unlocked(_progress(session, record.version + 1, summary, record.key), row)
    if is_saved:
        index.write(store)
    return is_saved


def _progress(session: Session, version: int, summary: bytes, key: int) -> SessionProgress:
    engine = session.engine
    return SessionProgress(
        version, session.updated_at, session.position, session.opened, session.pending, session.corrections,
        engine.totals.tobytes(), array("d", session.weights).tobytes(), engine.snapshot(), summary, key,
    )  # fmt: skip


def has_changed(session: Session) -> bool:
    record = record_of(session)
    has_new_pieces = "pieces" in vars(record) and record.pieces.has_changed
    return bool(record.changed) or len(session.changes) != record.saved_changes or has_new_pieces


def _checkpoint_row(key: int, checkpoint: Checkpoint) -> CheckpointRow:
    return CheckpointRow(key * SPAN + checkpoint.position, checkpoint.totals, checkpoint.state)
