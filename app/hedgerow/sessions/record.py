"""The place that keeps a session's rounds: what a session needs of it, and the one in memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from hedgerow.errors import ConflictError
from hedgerow.learning.schedule import NEVER, SETTLED
from hedgerow.sessions.round import Checkpoint, Round, read_round, round_row
from hedgerow.storage.store import Values
from hedgerow.storage.tables import SPAN, RoundRow

if TYPE_CHECKING:
    from hedgerow.sessions.panels.pieces import Pieces


class Record(Protocol):
    """Asking twice for a round that has been changed gives one object. Rounds that were pruned are passed over."""

    key: int
    """The session's key in the database. The keys of its rows start with it."""

    @property
    def pieces(self) -> "Pieces":
        """What a panel stores instead of rounds."""

    @property
    def uploads(self) -> dict[str, bytes]:
        """The first answer to each file that was learned, by its digest. What is added is saved."""

    def find(self, round_id: str) -> Round | None: ...

    def find_all(self, ids: Sequence[str]) -> Iterator[Round]:
        """Those of the rounds that it has, in any order."""

    def at(self, number: int) -> Round:
        """Refuses a round that was pruned."""

    def first_kept(self) -> int:
        """The number of the first round that was not pruned, or one past all."""

    def opened(self, first: int, stop: int) -> Iterator[Round]:
        """The rounds numbered from `first` up to `stop`."""

    def rows(self, first: int, stop: int, opened_before: int = NEVER) -> list[RoundRow]:
        """The same as rows, which are quicker to gather by column, as far as they were opened before a position."""

    def closed(self, start: int, stop: int, opened_before: int) -> Iterator[Round]:
        """The rounds closed at positions from `start` up to `stop`, of those opened before a position."""

    def headings(self, first: int, stop: int) -> list[tuple[int, str, float, int]]:
        """The number, the id, the time of opening and the status of the rounds from `first` up to `stop`."""

    def latest_closings(self, before: int, count: int) -> Sequence[int]:
        """The positions of the last settlements before a position, the latest first."""

    def checkpoint(self, position: int) -> Checkpoint: ...

    def keep(self, round: Round) -> None:
        """Saves a new or changed round."""

    def append(self, rows: Sequence[Values], size: int) -> None:
        """Saves many new rounds, whose arrays have so many bytes. It is for long work."""

    def flush(self) -> None:
        """Waits until the rounds that were appended can be read."""

    def keep_memos(self, memos: Mapping[int, bytes]) -> None:
        """Replaces the memos of the rounds with these numbers."""

    def keep_checkpoint(self, checkpoint: Checkpoint) -> None: ...

    def prune(self, cut: int) -> None:
        """Drops the rounds that closed before a position, and the checkpoints up to it."""

    def successor(self) -> "Record":
        """An empty record, for long work that writes the log anew. It replaces this one if the session takes it."""


def pruned_away(number: int) -> ConflictError:
    return ConflictError(
        f"This needs round number {number + 1:,}, which was pruned. Ask only for what is kept.", kind="pruned"
    )


class MemoryRecord:
    """For the in-process learner."""

    def __init__(self) -> None:
        self.key = 0
        self.uploads: dict[str, bytes] = {}
        self._rounds: dict[int, Round] = {}
        self._by_id: dict[str, Round] = {}
        self._by_closing: dict[int, dict[int, Round]] = {}
        self._checkpoints: dict[int, Checkpoint] = {}

    @cached_property
    def pieces(self) -> "Pieces":
        from hedgerow.sessions.panels.pieces import Pieces

        return Pieces()

    def find(self, round_id: str) -> Round | None:
        return self._by_id.get(round_id)

    def find_all(self, ids: Sequence[str]) -> Iterator[Round]:
        return filter(None, map(self._by_id.get, ids))

    def at(self, number: int) -> Round:
        if number not in self._rounds:
            raise pruned_away(number)
        return self._rounds[number]

    def first_kept(self) -> int:
        return next(iter(self._rounds), SPAN)

    def opened(self, first: int, stop: int) -> Iterator[Round]:
        return filter(None, map(self._rounds.get, range(first, stop)))

    def rows(self, first: int, stop: int, opened_before: int = NEVER) -> list[RoundRow]:
        return [round_row(self.key, round) for round in self.opened(first, stop) if round.opening < opened_before]

    def closed(self, start: int, stop: int, opened_before: int) -> Iterator[Round]:
        for position in range(start, stop):
            yield from (round for round in self._by_closing.get(position, {}).values() if round.opening < opened_before)

    def headings(self, first: int, stop: int) -> list[tuple[int, str, float, int]]:
        return [(round.number, round.id, round.opened_at, round.status) for round in self.opened(first, stop)]

    def latest_closings(self, before: int, count: int) -> Sequence[int]:
        closings = (round.closing or 0 for round in self._rounds.values() if round.status == SETTLED)
        return sorted((closing for closing in closings if closing < before), reverse=True)[:count]

    def checkpoint(self, position: int) -> Checkpoint:
        return self._checkpoints[position]

    def keep(self, round: Round) -> None:
        self._rounds[round.number] = self._by_id[round.id] = round
        if round.closing is not None:
            self._by_closing.setdefault(round.closing, {})[round.number] = round

    def append(self, rows: Sequence[Values], size: int) -> None:
        for row in rows:
            self.keep(read_round(RoundRow._make(row)))

    def flush(self) -> None:
        """Rounds in memory can be read at once."""

    def keep_memos(self, memos: Mapping[int, bytes]) -> None:
        for number, memo in memos.items():
            self._rounds[number].memo = memo

    def keep_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._checkpoints[checkpoint.position] = checkpoint

    def prune(self, cut: int) -> None:
        for closing in [closing for closing in self._by_closing if closing < cut]:
            for round in self._by_closing.pop(closing).values():
                del self._rounds[round.number], self._by_id[round.id]
        self._checkpoints = {place: kept for place, kept in self._checkpoints.items() if not 0 < place <= cut}

    def successor(self) -> "MemoryRecord":
        return MemoryRecord()

    def copy(self) -> "MemoryRecord":
        """For work that may fail halfway. A panel's pieces are not copied."""
        other = MemoryRecord()
        other.uploads, other._checkpoints = dict(self.uploads), dict(self._checkpoints)
        for round in self._rounds.values():
            other.keep(replace(round))
        return other
