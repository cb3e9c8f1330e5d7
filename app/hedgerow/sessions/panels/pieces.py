"""A panel is stored in small pieces, so that a call reads and writes only those of its own series and times.

A piece never changes. A call adds some and drops others, and all of that becomes visible at once or not at all.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np

from hedgerow.storage import pieces as queries
from hedgerow.storage.pieces import Axis
from hedgerow.storage.store import Store
from hedgerow.storage.tables import Piece

FIRST, LAST = -(2**63), 2**63 - 1
STAGE_BYTES = 8 * 2**20
"""Written in one commit, which other sessions' rounds wait for."""
GATHERED_BYTES = 192 * 2**20
"""Held back during a replay or an upload, most of whose pieces are dropped again before they are written."""
REMOVED_AT_ONCE = 512
BRIEF_BYTES = 4 * 2**20
"""What a call may read on the writer."""
_RANGE_PIECES = 32

Work = Callable[[Store], None]


class Kind(IntEnum):
    FORECASTS = 0
    """One call's rows for one group of series, one cutoff and a few times, with what they were served with."""
    OUTCOMES = 1
    """One call's outcomes for one group of series, one time and one vintage, which stands in place of a cutoff."""
    RECEIPT = 2
    """What a request with an id did. A digest of the id stands in place of a time."""
    PRUNED = 3
    """The sums of the scores of the rows that have been pruned."""
    HEAD = 4
    NAMES = 5
    """The numbers of the series whose names have one hash, which stands in place of a group."""
    MEMOS = 6
    """What the engine noted for some rows that are open. This kind and the next three are caches."""
    SERIES = 7
    """The engine's state for one group of series."""
    CHECKPOINT = 8
    HELD = 9
    """The keys and sizes of caches that are kept only for the checkpoint at this position."""
    TRASH = 10
    """The keys of pieces that have been dropped, and were too many to remove in the same commit."""


class Pieces:
    """Those of a panel in memory. A stored panel holds here the ones that are still to be written."""

    def __init__(self, count: int = 0) -> None:
        self.count = count
        """How many have ever been added."""
        self._held: dict[int, Piece] = {}
        self._indexes: dict[tuple[int, Axis, int], list[tuple[int, int]]] = {}
        self._bytes, self._most_bytes = 0, STAGE_BYTES
        self._dropped: set[int] = set()
        """Those that are hidden, and yet to be removed."""
        self._own_from = count
        """The first key of those that the call under way may simply forget."""

    def add(
        self, kind: Kind, data: bytes, group: int = 0, times: tuple[int, int] = (0, 0), cutoff: int = 0,
        position: int = 0, number: int = 0, experts: int = 0, at: float = 0.0,
    ) -> Piece:  # fmt: skip
        """The fields are those of a `Piece`."""
        piece = Piece(self.count, int(kind), group, *times, cutoff, position, number, experts, at, len(data), data)
        self._held[piece.key] = piece
        self.count, self._bytes = self.count + 1, self._bytes + piece.size
        for index, entry in self._entries(piece):
            insort(index, entry)
        if self._bytes > self._most_bytes:
            self._make_room()
        return piece

    def add_like(self, old: Piece, data: bytes, experts: int) -> None:
        times = old.first_time, old.time
        self.add(Kind(old.kind), data, old.group, times, old.cutoff, old.position, old.number, experts, old.at)

    def drop(self, keys: Iterable[int]) -> None:
        for key in keys:
            if key >= self._own_from:
                self._forget(key)
            else:
                self._dropped.add(key)

    def find(
        self, kind: Kind, axis: Axis = "position", low: int = FIRST, high: int = LAST, groups: Sequence[int] = (0,),
        starting_by: int = LAST,
    ) -> list[Piece]:  # fmt: skip
        """In the order of their positions, and then of their keys. Large ones may lack their data."""
        found = list(self._stored(kind, axis, groups, (low, high, starting_by)))
        for group in groups if self._held else ():
            index = self._indexes.get((kind, axis, group), [])
            entries = index[bisect_left(index, (low,)) : bisect_left(index, (high + 1,))]
            found += (self._held[key] for _, key in entries if self._held[key].first_time <= starting_by)
        found.sort(key=lambda piece: (piece.position, piece.key))
        return [piece for piece in found if piece.key not in self._dropped] if self._dropped else found

    def at_times(self, kind: Kind, groups: Sequence[int], times: Collection[int], span: int = 0) -> list[Piece]:
        """Those that may have a row at one of the times. `span` is the most by which one piece's times differ."""
        if not times:
            return []
        found = self.find(kind, "time", min(times), min(max(times) + span, LAST), groups, starting_by=max(times))
        return [piece for piece in found if piece.first_time < piece.time or piece.time in times]

    def ranges(self, kind: Kind, axis: Axis, low: int = FIRST, group: int = 0) -> Iterator[tuple[int, int]]:
        """Cuts the axis from `low` on into ranges of a few pieces each, for a reader that may stop early."""
        yield low, LAST

    def cutoffs(self) -> set[int]:
        """Those that have forecasts."""
        return {piece.cutoff for piece in self.find(Kind.FORECASTS)}

    def load(self, pieces: Sequence[Piece]) -> list[bytes]:
        return [piece.data or b"" for piece in pieces]

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        count, dropped = self.count, set(self._dropped)
        self._own_from = count
        try:
            yield
        except BaseException:
            for key in range(count, self.count):
                self._forget(key)
            self.count, self._dropped = count, dropped
            raise
        self._end_call()

    @contextmanager
    def gathering(self) -> Iterator[None]:
        before, self._most_bytes = self._most_bytes, GATHERED_BYTES
        try:
            yield
        finally:
            self._most_bytes = before

    @contextmanager
    def briefly(self) -> Iterator[None]:
        """For a call on the writer. A stored panel raises a `LongReadError` if the call turns out to be long."""
        yield

    def expect_long_work(self) -> None:
        """Ends a call that was to be brief."""

    def free_space(self) -> None:
        """Says that the space of what this call drops should go back to the disk."""

    def _stored(self, kind: Kind, axis: Axis, groups: Sequence[int], limits: tuple[int, int, int]) -> Iterable[Piece]:
        return ()

    def _make_room(self) -> None:
        """A panel in memory has nowhere else to put its pieces."""

    def _end_call(self) -> None:
        while self._dropped:
            self._forget(self._dropped.pop())

    def _forget(self, key: int) -> None:
        if piece := self._held.pop(key, None):
            self._bytes -= piece.size
            for index, entry in self._entries(piece):
                del index[bisect_left(index, entry)]

    def _entries(self, piece: Piece) -> tuple[tuple[list[tuple[int, int]], tuple[int, int]], ...]:
        index, (key, kind, group) = self._indexes.setdefault, piece[:3]
        return (
            (index((kind, "time", group), []), (piece.time, key)),
            (index((kind, "cutoff", group), []), (piece.cutoff, key)),
            (index((kind, "position", 0), []), (piece.position, key)),
        )


class StoredPieces(Pieces):
    """New pieces are staged past the session's published count, where no one else reads, until it is published."""

    def __init__(self, record: Any, published: int) -> None:
        """`record` is the session's `StoredRecord`, whose store changes from one transaction to the next."""
        super().__init__(published)
        self.stage: Callable[[Work], Future[None]] | None = None
        """Commits some work, and is set by whoever holds the session's lease."""
        self._record, self._published, self._readable = record, published, published
        self._staging: tuple[Future[None], int] | None = None
        """The commit that is under way, and the count that can be read after it."""
        self._leftovers: list[int] = []
        self._is_written = self._frees_space = False
        trash = self.find(Kind.TRASH)
        self._old_trash = {key for data in self.load(trash) for key in np.frombuffer(data, "<i8").tolist()}
        self._old_trash |= {piece.key for piece in trash}
        self._dropped = set(self._old_trash)

    @property
    def has_changed(self) -> bool:
        return not self._is_written and (self.count != self._published or self._dropped != self._old_trash)

    def ranges(self, kind: Kind, axis: Axis, low: int = FIRST, group: int = 0) -> Iterator[tuple[int, int]]:
        record, count = self._record, _RANGE_PIECES
        while (high := queries.value_after(record.store, record.key, int(kind), axis, group, low, count)) is not None:
            yield low, high
            low = high + 1
        yield low, LAST

    def cutoffs(self) -> set[int]:
        return queries.cutoffs(self._record.store, self._record.key, int(Kind.FORECASTS))

    def load(self, pieces: Sequence[Piece]) -> list[bytes]:
        if not (absent := [piece for piece in pieces if piece.data is None]):
            return super().load(pieces)
        self._record.spend(sum(piece.size for piece in absent))
        read = queries.data_of(self._record.store, self._record.key, [piece.key for piece in absent])
        return [read[piece.key] if piece.data is None else piece.data for piece in pieces]

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        if self._is_written:  # The writer forgets a session whose transaction fails, so this one's has committed.
            self._held, self._indexes, self._dropped, self._bytes, self._is_written = {}, {}, set(), 0, False
            self._published = self._readable = self.count
        with super().all_or_nothing():
            yield

    @contextmanager
    def briefly(self) -> Iterator[None]:
        # Trash is left by a server that died while it removed many pieces, and the next long work removes it.
        self._record.allowance = 0 if self._old_trash else BRIEF_BYTES
        try:
            yield
        finally:
            self._record.allowance = math.inf

    def expect_long_work(self) -> None:
        self._record.spend(BRIEF_BYTES)

    def free_space(self) -> None:
        self._frees_space = True

    def prepare(self) -> None:
        """For long work, before it publishes: leaves little enough for one commit."""
        if self._bytes > STAGE_BYTES:
            self._make_room()
        self._finish_staging()
        if len(self._dropped) > REMOVED_AT_ONCE:
            self._leftovers, self._dropped = sorted(self._dropped), set()
            self._leftovers.append(self.add(Kind.TRASH, np.array(self._leftovers, "<i8").tobytes()).key)
            self._finish_staging()

    def write(self, store: Store) -> None:
        """In the transaction that saves the session, which may be tried again."""
        self._write(list(self._held.values()), sorted(self._dropped), store)
        queries.publish(store, self._record.key, self.count)
        self._is_written = True

    def tidying(self) -> Iterator[Work]:
        """What is left to do after long work has published. The list of the trash goes last."""
        for start in range(0, len(self._leftovers), REMOVED_AT_ONCE):
            yield partial(self._write, [], self._leftovers[start : start + REMOVED_AT_ONCE])

    def _write(self, added: list[Piece], removed: list[int], store: Store) -> None:
        queries.remove(store, self._record.key, removed)  # First, so that their pages are used again.
        queries.add(store, self._record.key, [piece for piece in added if piece.key not in self._dropped])
        store.has_erased |= self._frees_space and bool(removed)

    def _stored(self, kind: Kind, axis: Axis, groups: Sequence[int], limits: tuple[int, int, int]) -> Iterable[Piece]:
        record = self._record
        found = list(queries.find(record.store, record.key, self._readable, int(kind), axis, groups, limits))
        record.spend(sum([len(piece.data or b"") + 100 for piece in found]))
        return found

    def _make_room(self) -> None:
        """Stages what is held, a commit at a time. The last one goes on while the caller works."""
        if self.stage is None:
            return
        self._finish_staging()
        unpublished = [key for key in self._dropped if key >= self._published]
        self._dropped.difference_update(unpublished)
        for key in unpublished:
            self._forget(key)
        waiting, self._own_from = list(self._held.values()), self.count
        if unpublished:
            self.stage(partial(self._write, [], unpublished)).result()
        for some in batches(waiting, 2 * STAGE_BYTES):
            self._finish_staging()
            self._staging = self.stage(partial(self._write, some, [])), some[-1].key + 1
            self._bytes -= sum(piece.size for piece in some)

    def _finish_staging(self) -> None:
        if self._staging:
            (commit, count), self._staging = self._staging, None
            commit.result()
            self._readable, waiting = count, self._bytes
            for key in [key for key in self._held if key < count]:
                self._forget(key)
            self._bytes = waiting
        if self.stage:
            self._record.store.end_snapshot()  # The next read must see what was staged.

    def _end_call(self) -> None:
        """What was dropped stays hidden until it is written."""


def batches(pieces: Sequence[Piece], size: int = 32 * 2**20) -> Iterator[list[Piece]]:
    """Runs of pieces with about so many bytes."""
    start = total = 0
    for stop, piece in enumerate(pieces, 1):
        total += piece.size
        if total >= size or stop == len(pieces):
            yield list(pieces[start:stop])
            start, total = stop, 0
