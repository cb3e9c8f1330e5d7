"""A round in a session's log, and its row in the database."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import orjson

from hedgerow.learning.fields import Array
from hedgerow.learning.results import Result, Served
from hedgerow.learning.schedule import OPEN, SETTLED
from hedgerow.storage.tables import SPAN, RoundProgress, RoundRow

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
    is_cached: bool = False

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


def round_row(key: int, round: Round) -> RoundRow:
    (rows, _, experts), (actions, weights, intervals) = round.predictions.shape, round.served
    return RoundRow._make((
        key * SPAN + round.number, key, round.id, rows, experts, round.opening, round.opened_at, round.flags,
        *_progress(round), round.predictions.tobytes(), actions.tobytes(), weights.tobytes(),
        intervals.tobytes() or None,
    ))  # fmt: skip


def round_progress(key: int, round: Round) -> RoundProgress:
    return RoundProgress._make((*_progress(round), key * SPAN + round.number))


def _progress(round: Round) -> tuple[Any, ...]:
    form, outcomes, result = round.form, None, None
    details: dict[str, Any] = {}
    if round.revisions:
        latest = round.revisions[-1]
        form, outcomes = latest.form, latest.outcomes.tobytes()
        if latest.result:
            loss, expected_loss, weights, notices = latest.result
            result = array("d", [loss, expected_loss, *weights]).tobytes()
            details = {"notices": notices} if notices else details
        if len(round.revisions) > 1:
            details["earlier"] = [_write_revision(revision) for revision in round.revisions[:-1]]
    if round.patches:
        details["patches"] = [patch._asdict() for patch in round.patches]
    if round.amendments:
        details["amendments"] = list(map(_write_replaced, round.amendments))
    if round.expired:
        details["expired"] = True
    packed = orjson.dumps(details) if details else None
    return round.status, form, round.closing, round.closed_at, outcomes, result, packed, round.memo


def read_round(row: RoundRow) -> Round:
    rows, weights = row.rows, _array(row.weights, row.rows, row.experts)
    levels = weights.shape[1]
    actions = np.ndarray((rows, levels, len(row.actions) // (8 * rows * levels)), np.float64, bytearray(row.actions))
    served = Served(actions, weights, _array(row.intervals, rows, 2) if row.intervals else _no_intervals(rows))
    round = Round(
        row.key % SPAN, row.id, row.opening, row.opened_at, row.flags, row.form,
        _array(row.predictions, rows, row.experts), served, row.memo, row.status, row.closing, row.closed_at,
        is_stored=True,
    )  # fmt: skip
    details = orjson.loads(row.details) if row.details else {}
    if row.outcomes is not None:
        numbers = floats(row.result) if row.result else None
        result = Result(numbers[0], numbers[1], numbers[2:], details.get("notices", {})) if numbers else None
        outcomes = np.ndarray((rows, len(row.outcomes) // (8 * rows)), np.float64, bytearray(row.outcomes))
        round.revisions = [Revision(outcomes, row.form, result)]
    if details:
        round.revisions = [*map(_read_revision, details.get("earlier", ())), *round.revisions]
        round.patches = [Patch(**patch) for patch in details.get("patches", ())]
        round.amendments = list(map(_read_replaced, details.get("amendments", ())))
        round.expired = details.get("expired", False)
    return round


def floats(stored: bytes) -> list[float]:
    return array("d", stored).tolist()


def _write_revision(revision: Revision) -> dict[str, Any]:
    result = revision.result and revision.result._asdict()
    return {"outcomes": revision.outcomes.tolist(), "form": revision.form, "result": result}


def _read_revision(stored: dict[str, Any]) -> Revision:
    """JSON has null for NaN."""
    result = stored["result"] and Result(**stored["result"])
    result = result and result._replace(weights=np.array(result.weights, np.float64).tolist())
    return Revision(np.array(stored["outcomes"], np.float64), stored["form"], result)


def _write_replaced(replaced: Replaced) -> list[Any]:
    predictions, served, *rest = replaced
    return [[(values.shape, values.ravel().tolist()) for values in (predictions, *served)], *rest]


def _read_replaced(stored: list[Any]) -> Replaced:
    predictions, *served = (np.array(values, np.float64).reshape(shape) for shape, values in stored[0])
    return Replaced(predictions, Served(*served), *stored[1:])


def _array(stored: bytes, rows: int, last: int) -> Array:
    """`[row, :, last]`. A replay makes millions, and this takes half the time of `frombuffer` and `reshape`."""
    return np.ndarray((rows, len(stored) // (8 * rows * last), last), np.float64, bytearray(stored))


@lru_cache(64)
def _no_intervals(rows: int) -> Array:
    return np.zeros((rows, 0, 2))
