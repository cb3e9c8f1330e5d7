"""Many rounds by column, which is how uploads, imports, exports and replays move them between rows and the engine."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise, repeat
from typing import Any

import numpy as np
import orjson

from hedgerow import limits
from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array, Indexes
from hedgerow.learning.results import TOTALS, Played, Rounds, Served
from hedgerow.learning.schedule import NEVER, OPEN, SETTLED, Timeline
from hedgerow.sessions.record import Record
from hedgerow.sessions.round import Patch, Round
from hedgerow.storage.store import Values
from hedgerow.storage.tables import SPAN, RoundRow
from hedgerow.tasks.base import BLOCK

MOST_ROUNDS = 8_192
"""In one page of a log."""


@dataclass(eq=False)
class Batch:
    """Rounds whose arrays have one shape but for their rows. To the engine's `gather` it looks like one long round."""

    numbers: Indexes
    ids: Sequence[str]
    flags: int
    form: int
    starts: Indexes
    """Round r holds the rows from `starts[r]` up to `starts[r + 1]`."""
    timeline: Timeline
    opened_at: Array
    closed_at: Array
    predictions: Array
    served: Served
    learned_outcomes: Array | None
    results: Array | None = None
    """For each round, the loss, the expected loss and the weights that its outcome was answered with."""
    memos: Mapping[int, bytes] = field(default_factory=dict)
    """By number, for those that have one."""
    number: int = 0
    memo: bytes | None = None

    @classmethod
    def of(cls, rows: Sequence[RoundRow]) -> "Batch":
        """From rows of one `likeness`. It leaves out their rare details, which nothing is learned from."""
        first, by_name = rows[0], dict(zip(RoundRow._fields, zip(*rows, strict=True), strict=True))
        starts, numbers = np.cumsum([0, *by_name["rows"]]), np.array(by_name["key"]) % SPAN
        levels = len(first.weights) // (8 * first.rows * first.experts)

        def joined(name: str, *shape: int) -> Array:
            return np.frombuffer(bytearray().join(by_name[name])).reshape(starts[-1], *shape)

        intervals = joined("intervals", -1, 2) if first.intervals else np.zeros((starts[-1], 0, 2))
        closing = np.full(len(rows), NEVER) if first.status == OPEN else np.array(by_name["closing"])
        return cls(
            numbers,
            by_name["id"],
            first.flags,
            first.form,
            starts,
            Timeline(np.array(by_name["opening"]), closing, np.full(len(rows), first.status)),
            np.array(by_name["opened_at"]),
            np.array(by_name["closed_at"], np.float64),
            joined("predictions", -1, first.experts),
            Served(joined("actions", levels, -1), joined("weights", levels, -1), intervals),
            joined("outcomes", -1) if first.status == SETTLED else None,
            np.frombuffer(b"".join(by_name["result"])).reshape(len(rows), -1) if first.result else None,
            dict(zip(numbers.tolist(), by_name["memo"], strict=True)),
        )

    @property
    def nbytes(self) -> int:
        return self.predictions.nbytes + self.served.nbytes

    def rows(self, key: int) -> list[Values]:
        """For the database. A round that is closed and not settled has expired, as only an upload's can have."""
        starts, (actions, weights, intervals), (opening, closing, status) = self.starts, self.served, self.timeline
        outcomes, count = self.learned_outcomes, len(self.ids)
        assert outcomes is not None
        columns: dict[str, Any] = {
            "key": (key * SPAN + self.numbers).tolist(),
            "session": repeat(key),
            "id": self.ids,
            "rows": np.diff(starts).tolist(),
            "experts": repeat(self.predictions.shape[2]),
            "opening": opening.tolist(),
            "opened_at": self.opened_at.tolist(),
            "flags": repeat(self.flags),
            "status": status.tolist(),
            "form": repeat(self.form),
            "closing": closing.tolist(),
            "closed_at": self.closed_at.tolist(),
            "outcomes": _blobs(outcomes, starts),
            "result": repeat(None) if self.results is None else _blobs(self.results, np.arange(count + 1)),
            "details": [None] * count,
            "memo": map(self.memos.get, self.numbers.tolist()),
            "predictions": _blobs(self.predictions, starts),
            "actions": _blobs(actions, starts),
            "weights": _blobs(weights, starts),
            "intervals": _blobs(intervals, starts) if intervals.size else repeat(None),
        }
        for place in np.flatnonzero(status != SETTLED).tolist():
            told, details = outcomes[starts[place] : starts[place + 1]], dict[str, Any]()
            if status[place] == OPEN:
                columns["closing"][place] = columns["closed_at"][place] = None
            else:
                details["expired"] = True
            if self.form & BLOCK and not np.isnan(told).all():
                details["patches"] = [Patch.of(told)._asdict()]
            columns["outcomes"][place], columns["details"][place] = None, orjson.dumps(details) if details else None
        return list(zip(*map(columns.get, RoundRow._fields), strict=False))


def likeness(row: RoundRow) -> tuple[Any, ...]:
    """What the rounds of a batch have in common."""
    rows = row.rows
    widths = len(row.predictions) // rows, len(row.actions) // rows, len(row.outcomes or b"") // rows
    return row.status, row.experts, row.flags, row.form, widths, len(row.result or b"")


def batches_of(rows: Sequence[RoundRow]) -> list[Batch]:
    return [Batch.of(list(alike)) for _, alike in groupby(rows, likeness)]


def pages(record: Record, stop: int) -> Iterator[list[RoundRow]]:
    """All the rounds numbered below `stop`, in order and a few megabytes at a time."""
    first, count = record.first_kept(), 1
    while first < stop:
        page = record.rows(first, min(first + count, stop))
        first, count = first + count, next_page(count, page)
        if page:
            yield page


def next_page(count: int, page: Sequence[RoundRow]) -> int:
    """How many rounds to read next, after asking for `count`."""
    largest = 3 * max([len(row.predictions) for row in page], default=1)  # Actions and weights are no larger.
    return max(min(2 * count, limits.PAGE_BYTES // largest, MOST_ROUNDS), 1)


def gather(
    engine: Engine, singles: Sequence[Round], memos: Sequence[bytes | None], batches: Sequence[Batch]
) -> tuple[Rounds, Timeline]:
    """Some single rounds with their memos, and then the batches, as the engine plays them."""
    parts: list[Played] = [*singles, *batches]
    rounds = engine.gather(parts, [*memos, *[None] * len(batches)])
    counts, firsts = [1] * len(singles) + [len(batch.ids) for batch in batches], rounds.starts[len(singles) : -1]
    starts = [first + batch.starts[1:] for first, batch in zip(firsts, batches, strict=True)]
    timelines = timeline_of(singles), *(batch.timeline for batch in batches)
    return rounds._replace(
        starts=np.concatenate([rounds.starts[: len(singles) + 1], *starts]),
        numbers=np.concatenate([rounds.numbers[: len(singles)], *(batch.numbers for batch in batches)]),
        flags=rounds.flags.repeat(counts),
        scores=np.zeros(sum(counts), TOTALS),
    ), Timeline(*map(np.concatenate, zip(*timelines, strict=True)))


def timeline_of(rounds: Sequence[Round]) -> Timeline:
    places = [(round.opening, NEVER if round.closing is None else round.closing, round.status) for round in rounds]
    return Timeline(*np.array(places, np.int64).reshape(-1, 3).T)


def _blobs(values: Array, starts: Indexes) -> list[bytes]:
    """The bytes of each round's rows."""
    if len(starts) == len(values) + 1:
        return np.frombuffer(values.tobytes(), f"V{values[0].nbytes}").tolist()  # type: ignore[no-any-return]
    whole, offsets = values.tobytes(), starts * values[0].nbytes
    return [whole[start:stop] for start, stop in pairwise(offsets.tolist())]
