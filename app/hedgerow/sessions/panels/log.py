"""A panel's facts: its calls in order, with the forecasts and the outcomes that each brought."""

import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby, pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from hedgerow import limits
from hedgerow.errors import TooLargeError
from hedgerow.history.tables import Layout
from hedgerow.history.tables.table import Ints, Mask, changes
from hedgerow.learning.fields import Sizes
from hedgerow.learning.results import Served
from hedgerow.sessions.panels.pieces import Kind
from hedgerow.sessions.session import Session
from hedgerow.storage.tables import Piece

GROUP = 128
"""Series are numbered as they come, and stored so many together."""
NO_VINTAGE = -(2**63)
OUTCOME = np.dtype(
    [("series", "<i4"), ("rank", "<i4"), ("time", "<i8"), ("as_of", "<i8"), ("value", "<f8"), ("role", "<i8")]
)
"""`rank` orders a call's series by name."""
TEACHES, REVISES, UNMATCHED = range(3)
"""An outcome's role. A key's first value teaches its forecasts, if it has any, and later ones revise it."""
Records = NDArray[np.void]
_NAME_HASHES = 256
_FEWEST_BETWEEN_CHECKPOINTS = 64


def forecast_type(sizes: Sizes) -> np.dtype[np.void]:
    """A row as it is stored. `number` counts its cutoff from the panel's first, and `flags` are those of a round."""
    by_expert = sizes.levels, sizes.experts
    return np.dtype(
        [
            *((name, "<i4") for name in ("series", "horizon", "number", "flags")),
            ("predictions", "<f8", by_expert),
            ("actions", "<f8", (sizes.levels, 1)),
            ("weights", "<f8", by_expert),
            ("intervals", "<f8", (sizes.coverages, 2)),
        ]
    )


class Rows(NamedTuple):
    """Forecasts, as wide as the session was when the call that asks for them was made."""

    records: Records
    times: Ints
    cutoffs: Ints

    @property
    def served(self) -> Served:
        return Served(*(np.ascontiguousarray(self.records[name]) for name in Served._fields))

    def take(self, which: Ints | Mask) -> "Rows":
        return Rows(self.records[which], self.times[which], self.cutoffs[which])


class Call(NamedTuple):
    position: int
    kind: Literal["forecasts", "outcomes"]
    at: float
    groups: list[int]
    times: list[int]
    cutoffs: list[int]
    experts: int
    has_checkpoint: bool
    """Whether the engine's state was kept after it."""


@dataclass
class Head:
    """Where the panel stands."""

    layout: dict[str, Any] | None = None
    series: int = 0
    first_cutoff: int | None = None
    latest_number: int = 0
    """That of the latest cutoff."""
    checkpoint: int = 0
    """The position of the latest one."""
    taught_since: int = 0
    """The outcomes learned since then."""
    waiting: dict[str, int] = field(default_factory=dict)
    """With `expire_after`, how many rows still wait for their outcome, by the period that they forecast."""


class Log:
    def __init__(self, session: Session) -> None:
        self.session, self.pieces = session, session.record.pieces
        stored = self.pieces.latest(Kind.HEAD)
        self.head = Head(**orjson.loads(stored.data)) if stored else Head()

    @property
    def layout(self) -> Layout | None:
        return None if self.head.layout is None else Layout.model_validate(self.head.layout)

    def save_head(self) -> None:
        self.pieces.add(Kind.HEAD, orjson.dumps(asdict(self.head)))

    # Series

    def numbers_of(self, names: Sequence[str], adds: bool) -> Ints:
        """A series that is new is given the next number or, unless it `adds`, -1."""
        hashes = [zlib.crc32(name.encode()) % _NAME_HASHES for name in names]
        known = {piece.group: orjson.loads(piece.data) for piece in self.pieces.find(Kind.NAMES, set(hashes), [0])}
        numbers = np.array([known.setdefault(key, {}).get(name, -1) for name, key in zip(names, hashes, strict=True)])
        new = np.flatnonzero(numbers < 0).tolist() if adds else []
        if self.head.series + len(new) > limits.PANEL_SERIES:
            raise TooLargeError(f"A panel has at most {limits.PANEL_SERIES:,} series. Use a second session for more.")
        for number, place in enumerate(new, self.head.series):
            known[hashes[place]][names[place]] = numbers[place] = number
        self.head.series += len(new)
        for key in {hashes[place] for place in new}:
            self.pieces.add(Kind.NAMES, orjson.dumps(known[key]), key)
        return numbers.astype(np.int64)

    def names(self) -> list[str]:
        """By number."""
        pieces = self.pieces.find(Kind.NAMES, range(_NAME_HASHES), [0])
        numbers = {name: number for piece in pieces for name, number in orjson.loads(piece.data).items()}
        return sorted(numbers, key=numbers.__getitem__)

    # Reading

    def calls(self, first: int = 0) -> Iterator[Call]:
        while page := self.pieces.since(Kind.CALL, first, 256):
            yield from (Call(**orjson.loads(piece.data)) for piece in page)
            first = page[-1].position + 1

    def forecast_pieces(self, call: Call, groups: Collection[int] | None = None) -> list[Piece]:
        found = self.pieces.find(Kind.FORECASTS, groups or call.groups, call.times, call.cutoffs)
        return [piece for piece in found if piece.position == call.position]

    def rows_in(self, pieces: Sequence[Piece], sizes: Sizes) -> Rows:
        """Those who joined after a row was served are asleep in it."""
        kind, parts, counts = forecast_type(sizes), [], list[int]()
        for experts, same in groupby(pieces, experts_in):
            stored, data = (
                forecast_type(sizes._replace(experts=experts)),
                [memoryview(piece.data)[8:] for piece in same],
            )
            counts += (len(piece) // stored.itemsize for piece in data)
            parts.append(_widened(np.frombuffer(b"".join(data), stored), kind))
        records = parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0, kind), *parts])
        times, cutoffs = np.array([(piece.time, piece.cutoff) for piece in pieces], np.int64).reshape(-1, 2).T
        return Rows(records, times.repeat(counts), cutoffs.repeat(counts))

    def outcomes(self, groups: Collection[int], times: Collection[int] | None) -> tuple[Records, Ints]:
        """Every value that was told, in order, and the position of the call that told it."""
        pieces = self.pieces.find(Kind.OUTCOMES, groups, times)
        counts = [len(piece.data) // OUTCOME.itemsize for piece in pieces]
        positions = np.array([piece.position for piece in pieces], np.int64).repeat(counts)
        return np.frombuffer(b"".join(piece.data for piece in pieces), OUTCOME), positions

    def rows_of_cutoff(self, cutoff: int, position: int) -> int:
        """With those of the call at that position."""
        found = self.pieces.latest(Kind.CUTOFF, time=cutoff, before=position + 1)
        return int(found.data) if found else 0

    # Writing

    def add_forecasts(self, rows: Rows) -> None:
        """They are sorted by `piece_order`, and belong to the call that is under way."""
        position, header = self.session.position, np.int64(rows.records["predictions"].shape[2]).tobytes()
        for group, time, cutoff, span in spans(rows.records["series"], rows.times, rows.cutoffs):
            self.pieces.add(Kind.FORECASTS, header + rows.records[span].tobytes(), group, time, cutoff, position)

    def count_cutoffs(self, cutoffs: Ints) -> None:
        """`cutoffs` are those of the rows of the call that is under way."""
        position, (distinct, counts) = self.session.position, np.unique(cutoffs, return_counts=True)
        for cutoff, count in zip(distinct.tolist(), counts.tolist(), strict=True):
            total = self.rows_of_cutoff(cutoff, position) + count
            self.pieces.add(Kind.CUTOFF, b"%d" % total, time=cutoff, position=position)

    def add_outcomes(self, outcomes: Records) -> None:
        outcomes = outcomes[np.lexsort((outcomes["time"], outcomes["series"] // GROUP))]
        for group, time, _, span in spans(outcomes["series"], outcomes["time"], np.zeros(len(outcomes), np.int64)):
            self.pieces.add(Kind.OUTCOMES, outcomes[span].tobytes(), group, time, position=self.session.position)
        self.head.taught_since += int((outcomes["role"] == TEACHES).sum())

    def end_call(
        self, kind: Literal["forecasts", "outcomes"], at: float, series: Ints, times: Ints, cutoffs: Ints, experts: int
    ) -> Call:
        """Checkpoints are about one period of outcomes apart, so they take room in step with the facts."""
        session, head = self.session, self.head
        has_checkpoint = head.taught_since >= max(head.series // 2, _FEWEST_BETWEEN_CHECKPOINTS)
        distinct_times, distinct_cutoffs = np.unique(times).tolist(), np.unique(cutoffs).tolist()
        call = Call(
            session.position, kind, at, groups_of(series), distinct_times, distinct_cutoffs, experts, has_checkpoint
        )
        self.pieces.add(Kind.CALL, orjson.dumps(call._asdict()), position=call.position)
        session.position, session.updated_at = call.position + 1, at
        if has_checkpoint:
            head.checkpoint, head.taught_since = session.position, 0
        return call


def experts_in(piece: Piece) -> int:
    return int.from_bytes(piece.data[:8], "little")


def groups_of(series: Ints) -> list[int]:
    return np.flatnonzero(np.bincount(series // GROUP)).tolist()


def piece_order(series: Ints, times: Ints, cutoffs: Ints) -> Ints:
    return np.lexsort((series, cutoffs, times, series // GROUP))


def spans(series: Ints, times: Ints, cutoffs: Ints) -> Iterator[tuple[int, int, int, slice]]:
    """The group, the time, the cutoff and the rows of each piece."""
    if len(series):
        starts = np.flatnonzero(changes(series // GROUP, times, cutoffs))
        keys = (values.tolist() for values in (series[starts] // GROUP, times[starts], cutoffs[starts]))
        yield from zip(*keys, (slice(*span) for span in pairwise([*starts.tolist(), len(series)])), strict=True)


def _widened(records: Records, kind: np.dtype[np.void]) -> Records:
    if records.dtype == kind:
        return records
    widened, experts = np.zeros(len(records), kind), records["predictions"].shape[2]
    widened["predictions"] = np.nan
    for name in kind.names or ():
        widened[name][..., : experts if name in ("predictions", "weights") else None] = records[name]
    return widened
