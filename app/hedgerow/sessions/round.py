"""A round in a session's log."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hedgerow.learning.fields import Array
from hedgerow.learning.results import Result, Served
from hedgerow.learning.schedule import OPEN, SETTLED

STATUSES = "open", "settled", "void"
CHECKPOINT_EVERY = 256
"""Log positions between checkpoints. Each opening and each settlement takes one position."""


@dataclass(slots=True)
class Revision:
    """An outcome as it was told, and the answer that it got. One that was uploaded got none."""

    outcomes: Array
    form: int
    result: Result | None = None


class Patch(NamedTuple):
    """Some of a block's outcomes, which came while it was open."""

    digest: str
    """Of all that was sent, to recognise a retry."""
    rows: list[int]
    """Those whose outcome it changed."""
    values: list[float]

    @classmethod
    def of(cls, outcomes: Array, digest: str = "") -> "Patch":
        rows = np.flatnonzero(~np.isnan(outcomes[:, 0]))
        return cls(digest, rows.tolist(), outcomes[rows, 0].tolist())


class Replaced(NamedTuple):
    """What a round was opened with and answered with, until an amendment."""

    predictions: Array
    served: Served
    form: int
    flags: int
    at: float
    reason: str | None
    changes: int
    """How many the session had had by then, which says what rule served the amendment."""


@dataclass(slots=True, eq=False)
class Round:
    number: int
    id: str
    opening: int
    """The log position at which it was opened."""
    opened_at: float
    flags: int
    form: int
    predictions: Array
    served: Served
    memo: bytes | None
    """The engine's, and the only part that is no fact. It is kept while a settlement or a replay may need it."""
    status: int = OPEN
    closing: int | None = None
    """The position of its settlement. Voiding takes no position: it comes just before the event at this one."""
    closed_at: float | None = None
    revisions: Sequence[Revision] = ()
    """Every outcome that it was settled with, the original first. They stay if it is voided afterwards."""
    patches: Sequence[Patch] = ()
    expired: bool = False
    is_stored: bool = False
    amendments: Sequence[Replaced] = ()

    def versions(self) -> "list[Replaced | Round]":
        """Each revision of its predictions, with what that was served with."""
        return [*self.amendments, self]

    @property
    def outcomes(self) -> Array | None:
        """The latest ones. For an open block, those that have come so far."""
        return self.revisions[-1].outcomes if self.revisions else self.patched()

    @property
    def learned_outcomes(self) -> Array | None:
        return self.revisions[-1].outcomes if self.status == SETTLED else None

    @property
    def nbytes(self) -> int:
        return self.predictions.nbytes + self.served.nbytes + len(self.memo or b"")

    def patched(self, count: int | None = None) -> Array | None:
        """The outcomes that its patches, or the first so many, add up to."""
        if not self.patches:
            return None
        outcomes = np.full((len(self.predictions), 1), np.nan)
        for patch in self.patches[:count]:
            outcomes[patch.rows, 0] = patch.values
        return outcomes


def needs_memo(opening: Any, closing: Any) -> Any:
    """Whether a checkpoint lies between, so that a replay may close a round that it did not open. For arrays too."""
    return opening // CHECKPOINT_EVERY != closing // CHECKPOINT_EVERY


class Checkpoint(NamedTuple):
    """The engine as it stood at a position."""

    position: int
    totals: bytes
    state: bytes
