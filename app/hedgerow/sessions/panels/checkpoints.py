"""The points from which a panel's log can be played again.

A checkpoint copies nothing but the engine's shared state. The memos and the series' state that were current at it are
those with smaller keys, and each is held back from removal for as long as a checkpoint needs it.
"""

from collections.abc import Sequence

import numpy as np

from hedgerow.sessions.panels.pieces import Kind, Pieces
from hedgerow.storage.tables import Piece

CACHES = Kind.MEMOS, Kind.SERIES, Kind.CHECKPOINT


class Checkpoints:
    def __init__(self, pieces: Pieces, entries: list[list[int]]) -> None:
        """`entries` are those of the panel's head, oldest first, and are changed in place."""
        self.pieces, self._entries = pieces, entries

    def take(self, position: int, state: bytes) -> None:
        if self._entries and self._entries[-1][0] == position:
            return
        piece = self.pieces.add(Kind.CHECKPOINT, state, position=position)
        self._entries.append([position, piece.key, piece.size])

    def release(self, caches: Sequence[Piece]) -> None:
        """For caches that the present no longer needs."""
        self._hold([(piece.key, piece.size) for piece in caches], len(self._entries) - 1)

    def thin(self, budget: int, now: int, cut: int) -> None:
        """Drops checkpoints until the rest fit in so many bytes, leaving them further apart the older they are.

        The newest stays, since most revisions are of recent outcomes. So does the one at the cut of a pruned log.
        """
        entries, first = self._entries, int(cut > 0)

        def harm(place: int) -> float:
            before, after = entries[place - 1][0] if place else 0, entries[place + 1][0]
            return (after - before) / (now - after + 1)

        while len(entries) > first + 1 and sum(size for _, _, size in entries[first:]) > budget:
            self._remove(min(range(first, len(entries) - 1), key=harm))

    def keep_only_newest(self) -> None:
        while len(self._entries) > 1:
            self._remove(0)

    def rewind(self, position: int) -> Piece | None:
        """Makes the caches those of the last checkpoint that is not past `position`, and gives it, if there is one."""
        self._entries[:] = [entry for entry in self._entries if entry[0] <= position]
        start, key, _ = self._entries[-1] if self._entries else (0, -1, 0)
        self.pieces.drop([piece.key for kind in CACHES for piece in self.pieces.find(kind) if piece.key > key])
        self.pieces.drop([piece.key for piece in self.pieces.find(Kind.HELD, low=start)])
        for piece in self.pieces.find(Kind.CHECKPOINT, low=start):
            self._entries[-1][2] = piece.size
            return piece
        return None

    def _remove(self, place: int) -> None:
        position, key, _ = self._entries.pop(place)
        lists = self.pieces.find(Kind.HELD, low=position, high=position)
        held = np.frombuffer(b"".join(self.pieces.load(lists)), "<i8").reshape(-1, 2)
        self.pieces.drop([key, *(piece.key for piece in lists)])
        self._hold(held.tolist(), place - 1)

    def _hold(self, caches: Sequence[Sequence[int]], place: int) -> None:
        """Keeps those that are older than the checkpoint at a place, and drops the rest. Each is a key and a size."""
        entry = self._entries[place] if place >= 0 else [0, -1, 0]
        self.pieces.drop([key for key, _ in caches if key > entry[1]])
        if held := [(key, size) for key, size in caches if key < entry[1]]:
            self.pieces.add(Kind.HELD, np.array(held, "<i8").tobytes(), position=entry[0])
            entry[2] += sum(size for _, size in held)
