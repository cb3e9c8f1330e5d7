"""A round in a session's log, and what a session needs of the place that keeps them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from hedgerow.learning.jit import Array

OPEN, SETTLED, VOID = range(3)
STATUSES = "open", "settled", "void"
CHECKPOINT_EVERY = 256
"""Log positions between checkpoints. Each opening and each settlement takes one position."""


class Revision(NamedTuple):
    """An outcome as it was told, and the answer that it got."""

    outcomes: Array
    form: int
    verdict: Sequence[float] | None


@dataclass(slots=True, eq=False)
class Round:
    number: int
    id: str
    opening: int
    """The log position at which it was opened."""
    opened_at: float
    form: int
    predictions: Array
    served: Array
    status: int = OPEN
    closing: int | None = None
    """The position of its settlement. Voiding takes no position: it comes just before the event at this one."""
    closed_at: float | None = None
    outcomes: Array | None = None
    """The current ones; for an open block, those that have come so far."""
    verdict: Sequence[float] | None = None
    """The answer to the current outcomes, as numbers. An uploaded round has none."""
    amendments: dict[str, Any] | None = None
    """What few rounds have: `earlier` revisions, the outcomes `patched` in before it settled, and `expired`."""
    replayed: Array | None = None
    """What it would have been served with had a later correction come in time. Learning uses this."""
    is_stored: bool = False

    @property
    def experts(self) -> int:
        return int(self.predictions.shape[2])

    @property
    def was_settled(self) -> bool:
        return self.status == SETTLED or bool(self.noted("withdrawn"))

    def revise(self, history: Sequence[Revision]) -> None:
        """Makes the last of these the current outcome, and keeps the others."""
        *earlier, (self.outcomes, self.form, self.verdict) = history
        if earlier:
            self.note(earlier=[(old.tolist(), form, verdict and list(verdict)) for old, form, verdict in earlier])

    def noted(self, name: str, default: Any = None) -> Any:
        return self.amendments.get(name, default) if self.amendments else default

    def note(self, **amendments: Any) -> None:
        self.amendments = {**(self.amendments or {}), **amendments}


class Checkpoint(NamedTuple):
    position: int
    booked: int
    snapshot: bytes


class Record(Protocol):
    """A session's rounds and checkpoints. Asking twice for a round that has been changed gives one object."""

    def find(self, round_id: str) -> Round | None: ...

    def at(self, number: int) -> Round: ...

    def keep(self, round: Round) -> None:
        """Saves a new or changed round."""

    def opened(self, first: int, stop: int) -> Iterator[Round]:
        """The rounds numbered from `first` up to `stop`."""

    def closed(self, start: int, stop: int, opened_before: int) -> Iterator[Round]:
        """The rounds closed at positions from `start` up to `stop`, of those opened before a position."""

    def latest_closings(self, before: int, count: int) -> Sequence[int]:
        """The positions of the last settlements before a position, the latest first."""

    def checkpoint(self, position: int) -> Checkpoint: ...

    def keep_checkpoint(self, checkpoint: Checkpoint) -> None: ...
