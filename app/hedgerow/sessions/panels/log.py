"""A panel's facts: the forecasts and the outcomes that each call brought, at the call's position."""

import hashlib
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import lru_cache
from itertools import groupby, islice
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
import orjson

from hedgerow import limits
from hedgerow.errors import ConflictError, InvalidError, TooLargeError
from hedgerow.history.tables import Calendar, Layout
from hedgerow.history.tables.table import Ints, Mask
from hedgerow.learning.fields import Sizes
from hedgerow.sessions.changes import latest
from hedgerow.sessions.panels.pieces import FIRST, Kind
from hedgerow.sessions.panels.rows import (
    GROUP,
    OUTCOME,
    RETRACTED,
    Records,
    Rows,
    Run,
    Told,
    distinct,
    groups_of,
    row_type,
    spans,
    starts_of,
)
from hedgerow.sessions.persistence import LongReadError
from hedgerow.sessions.session import Session
from hedgerow.storage.tables import Piece

_NAME_HASHES = 256
_RECENT = 4
_WAIT_MEMORY = 0.9
T = TypeVar("T")


@dataclass
class Progress:
    """Counts of the open rows, and the clock by which they expire. A replay works all of it out again.

    Its keys are text, as JSON's are.
    """

    horizons: list[int] = field(default_factory=list)
    """Those that have occurred. The engine knows each by its place here, so a far one costs no more than a near one."""
    cutoffs: dict[str, list[int]] = field(default_factory=dict)
    """For the recent cutoffs and those with open rows, as they came: all their rows, the open ones, and the number."""
    waiting: dict[str, list[int]] = field(default_factory=dict)
    """For each time that has rows with no outcome: how many, and its period."""
    present: int | None = None
    """The number of the cutoff that the panel has reached."""
    usual_wait: float | None = None
    """How far the present has lately been past a period when its outcomes came."""
    taught: int = 0
    """The outcomes that have been learned since the latest checkpoint."""

    def open(self, runs: list[Run]) -> None:
        self.horizons += sorted({run.horizon for run in runs}.difference(self.horizons))
        for run in sorted(runs, key=lambda run: run.cutoff):
            counts = self.cutoffs.setdefault(str(run.cutoff), [0, 0, run.number])
            counts[0], counts[1] = counts[0] + run.rows, counts[1] + run.rows
            self.waiting.setdefault(str(run.time), [0, run.number + run.horizon])[0] += run.rows
        self._find_present()

    def close(self, runs: list[Run]) -> None:
        for run in runs:
            self.cutoffs[str(run.cutoff)][1] -= run.rows
            waiting = self.waiting[str(run.time)]
            waiting[0] -= run.rows
            if not waiting[0]:
                del self.waiting[str(run.time)]
        recent = list(islice(reversed(self.cutoffs), _RECENT))
        self.cutoffs = {cutoff: counts for cutoff, counts in self.cutoffs.items() if counts[1] or cutoff in recent}

    def withdraw(self, runs: list[Run]) -> None:
        """Counts open rows as if they had never come."""
        for run in runs:
            self.cutoffs[str(run.cutoff)][0] -= run.rows
        self.close(runs)
        self.cutoffs = {cutoff: counts for cutoff, counts in self.cutoffs.items() if counts[0]}
        self._find_present()

    def learn(self, runs: list[Run], outcomes: int) -> None:
        wait = (self.present or 0) - min(run.number + run.horizon for run in runs)
        self.usual_wait, self.taught = max(wait, _WAIT_MEMORY * (self.usual_wait or 0)), self.taught + outcomes
        self.close(runs)

    def expired_until(self, after: int | None) -> float:
        """The last period whose rows have expired. A period has the number of its last possible cutoff."""
        return self.present - after if after and self.present is not None else -math.inf

    def is_awaited(self, time: int, after: int | None) -> bool:
        waiting = self.waiting.get(str(time))
        return waiting is not None and waiting[1] > self.expired_until(after)

    def open_rows(self, after: int | None) -> int:
        until = self.expired_until(after)
        return sum([rows for rows, period in self.waiting.values() if period > until])

    def _find_present(self) -> None:
        """It is the newest cutoff to come with over half as many rows as the two before it.

        So a stray row with a far cutoff expires nothing, and the next good call undoes a whole one with a wrong date.
        """
        recent = list(islice(reversed(self.cutoffs.values()), _RECENT))
        for place, (rows, _, number) in enumerate(recent[:2]):
            if 2 * rows > max([earlier[0] for earlier in recent[place + 1 : place + 3]], default=0):
                self.present = number
                return


@dataclass
class Head:
    """Where the panel stands."""

    layout: dict[str, Any] | None = None
    series: int = 0
    first_cutoff: int | None = None
    origin: int = 0
    """The number of the cutoff from which the engine counts periods."""
    span: int = 0
    """The most by which the times within one piece differ."""
    cut: int = 0
    """The position before which the settled rows have been pruned."""
    cut_changes: int = 0
    """How many changes had been made by then."""
    pruned: int = 0
    """The settled rows that are gone."""
    erased: int = 0
    """The void rows that went with them."""
    pruned_before: int = FIRST
    whole_from: int = FIRST
    """Every cutoff from this one on still has all of its rows."""
    is_relearned: bool = False
    """Whether the weights have been learned anew since pruning, from the rows that are left."""
    learned_by: str = ""
    """The rule and the layout of the caches."""
    progress: Progress = field(default_factory=Progress)
    checkpoints: list[list[int]] = field(default_factory=list)
    """For each its position, its key, and the bytes that it takes with the caches that are kept for it."""

    def widen(self, times: tuple[int, int]) -> None:
        """For a new piece with this first and last time."""
        self.span = max(self.span, times[1] - times[0])

    def kept(self, session: Session) -> int:
        """The rows that are on record."""
        return session.opened - self.pruned - self.erased


class Log:
    def __init__(self, session: Session) -> None:
        if not session.is_panel:
            raise InvalidError(
                f"Session {session.id!r} is no panel, so it takes rounds and not rows by key. Create a panel with "
                '"panel": true.'
            )
        self.session, self.pieces = session, session.record.pieces
        self._stored_head = self.pieces.find(Kind.HEAD)
        stored: dict[str, Any] = next(map(orjson.loads, self.pieces.load(self._stored_head)), {})
        self.head = Head(progress=Progress(**stored.pop("progress", {})), **stored)
        self.layout = None if self.head.layout is None else _read_layout(orjson.dumps(self.head.layout))

    @property
    def calendar(self) -> Calendar:
        return self.layout.calendar if self.layout else Calendar(kind="number")

    def parse(self, text: str, name: str, any_zone: bool = False) -> int:
        """A time in a query. A panel that has had no table has no kind of time yet, and nothing that one selects."""
        return self.calendar.parse(text, name, any_zone=any_zone) if self.layout else 0

    def horizon_number(self, horizon: int) -> int:
        """As its users count it. A hub's first may be 0."""
        return self.layout.horizon_number(horizon) if self.layout else horizon

    @property
    def rule(self) -> str:
        return f"{self.session.spec.setup.design.tag} {self.session.spec.rule}"

    def keep_layout(self, layout: Layout) -> None:
        if layout is not self.layout:
            self.layout, self.head.layout = layout, layout.model_dump(mode="json")

    def save_head(self) -> None:
        self.pieces.drop(piece.key for piece in self._stored_head)
        self._stored_head = [self.pieces.add(Kind.HEAD, orjson.dumps(self.head))]
        self.session.pending = self.head.progress.open_rows(self.session.spec.expire_after)

    def are_awaited(self, times: Ints) -> Mask:
        progress, after, each = self.head.progress, self.session.spec.expire_after, np.unique(times)
        return np.array([progress.is_awaited(time, after) for time in each.tolist()])[each.searchsorted(times)]

    def refuse_before_cut(self, what: str) -> ConflictError:
        before = latest(self.session.changes, "prune").get("before")
        detail = f"{what}, but the history before {before} has been pruned. Leave out what is earlier."
        return ConflictError(detail, kind="pruned")

    # Series

    def numbers_of(self, names: Sequence[str], adds: bool) -> Ints:
        """A series that is new is given the next number or, unless it `adds`, -1."""
        hashes = [zlib.crc32(name.encode()) % _NAME_HASHES for name in names]
        pieces = self.pieces.find(Kind.NAMES, "time", groups=sorted(set(hashes)))
        known = {piece.group: orjson.loads(data) for piece, data in zip(pieces, self.pieces.load(pieces), strict=True)}
        numbers = [known.setdefault(key, {}).get(name, -1) for name, key in zip(names, hashes, strict=True)]
        if adds and (new := [place for place, number in enumerate(numbers) if number < 0]):
            if self.head.series + len(new) > limits.PANEL_SERIES:
                raise TooLargeError(f"A panel has at most {limits.PANEL_SERIES:,} series. Use a second session too.")
            for number, place in enumerate(new, self.head.series):
                known[hashes[place]][names[place]] = numbers[place] = number
            self.head.series += len(new)
            changed = {hashes[place] for place in new}
            self.pieces.drop(piece.key for piece in pieces if piece.group in changed)
            for key in changed:
                self.pieces.add(Kind.NAMES, orjson.dumps(known[key]), key)
        return np.array(numbers, np.int64)

    def names(self) -> list[str]:
        """By number."""
        pieces = self.pieces.load(self.pieces.find(Kind.NAMES))
        numbers = {name: number for piece in pieces for name, number in orjson.loads(piece).items()}
        return sorted(numbers, key=numbers.__getitem__)

    @property
    def groups(self) -> list[int]:
        return list(range(-(-self.head.series // GROUP)))

    # Reading

    def calls(self, kind: Kind, first: int = 0) -> Iterator[tuple[int, list[Piece]]]:
        """The position and the pieces of each call of one kind."""
        for low, high in self.pieces.ranges(kind, "position", first):
            for position, same in groupby(self.pieces.find(kind, "position", low, high), attrgetter("position")):
                yield position, list(same)

    def rows_in(self, pieces: Sequence[Piece], sizes: Sizes | None = None, series: Ints | None = None) -> Rows:
        """As wide as `sizes` or the session: whoever joined later is asleep. `series` picks some."""
        sizes, data = sizes or self.session.engine.sizes, iter(self.pieces.load(pieces))
        kind, parts, counts = row_type(sizes), [], list[int]()
        for experts, same in groupby(pieces, attrgetter("experts")):
            stored = row_type(sizes._replace(experts=experts))
            lengths = [piece.size // stored.itemsize for piece in same]
            parts.append(_fitted(np.frombuffer(bytearray().join([next(data) for _ in lengths]), stored), kind))
            counts += lengths
        records = parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0, kind), *parts])
        headings = [(piece.group * GROUP, piece.cutoff, piece.number, piece.position) for piece in pieces]
        owners, (firsts, *others) = np.arange(len(pieces)).repeat(counts), np.array(headings, int).reshape(-1, 4).T
        numbers = firsts[owners] + records["member"]
        if series is not None:
            wanted = np.flatnonzero(np.isin(numbers, series, kind="table"))
            numbers, owners, records = numbers[wanted], owners[wanted], records[wanted]
        cutoffs, periods, positions = (column[owners] for column in others)
        return Rows(numbers, records["time"].copy(), cutoffs, periods, positions, owners, records)

    def told_in(self, pieces: Sequence[Piece]) -> Told:
        if not pieces:
            return _NOTHING_TOLD
        records = np.frombuffer(b"".join(self.pieces.load(pieces)), OUTCOME)
        headings = [(piece.group * GROUP, piece.time, piece.cutoff, piece.position) for piece in pieces]
        owners = np.arange(len(pieces)).repeat([piece.size // OUTCOME.itemsize for piece in pieces])
        firsts, times, vintages, positions = (column[owners] for column in np.array(headings).T)
        values, roles = records["value"].copy(), records["role"].astype(np.int64)
        return Told(firsts + records["member"], times, vintages, values, roles, positions, owners)

    def told(self, series: Ints, times: Ints) -> Told:
        """Every value of these series at these times that has not been retracted, in the order told."""
        told = self.told_in(self.pieces.at_times(Kind.OUTCOMES, groups_of(series), distinct(times)))
        if not len(told.series):
            return told
        return told.take((told.roles != RETRACTED) & np.isin(told.series, series, kind="table"))

    # Writing

    def add_rows(self, rows: Rows, runs: list[Run], at: float) -> None:
        """They are in the order of `piece_order`, and belong to the call that is under way."""
        records, position = rows.records, self.session.position
        records["member"], records["time"], experts = rows.series % GROUP, rows.times, records["weights"].shape[2]
        for run, times, span in spans(runs):
            data = records[span].tobytes()
            self.pieces.add(Kind.FORECASTS, data, run.group, times, run.cutoff, position, run.number, experts, at)
            self.head.widen(times)

    def add_told(self, told: Told, at: float) -> None:
        if len(told.series) > 1:
            told = told.take(np.lexsort((told.vintages, told.times, told.series // GROUP)))
        records, starts = _outcome_records(told), starts_of(told.series // GROUP, told.times, told.vintages)
        columns = (column[starts].tolist() for column in (told.series // GROUP, told.times, told.vintages))
        for start, stop, group, time, vintage in zip(starts, [*starts[1:], len(records)], *columns, strict=False):
            data = records[start:stop].tobytes()
            self.pieces.add(Kind.OUTCOMES, data, group, (time, time), vintage, self.session.position, at=at)

    def rewrite(self, pieces: Sequence[Piece], read: Rows | Told, changed: Mask, kept: Mask | None = None) -> None:
        """Stores again the pieces in which a row has changed. `read` holds all of their rows, edited."""
        records = read.records if isinstance(read, Rows) else _outcome_records(read)
        experts = records["weights"].shape[2] if isinstance(read, Rows) else 0
        starts = np.searchsorted(read.owners, np.arange(len(pieces) + 1)).tolist()
        for place in np.unique(read.owners[changed]).tolist():
            span = slice(starts[place], starts[place + 1])
            self.pieces.drop([pieces[place].key])
            if len(left := records[span] if kept is None else records[span][kept[span]]):
                self.pieces.add_like(pieces[place], left.tobytes(), experts)

    # Retries

    def receipt(self, request_id: str | None, digest: str) -> Any:
        """What the request did, if this is its retry. An id that was used for another request is refused."""
        if request_id is None:
            return None
        key = _receipt_key(request_id)
        for first, result in map(orjson.loads, self.pieces.load(self.pieces.find(Kind.RECEIPT, "time", key, key))):
            if first != digest:
                raise ConflictError(
                    f"The id {request_id!r} is that of another call. Send the same one to retry, or use a new id."
                )
            return result
        return None

    def keep_receipt(self, request_id: str | None, digest: str, result: Any) -> None:
        if request_id is not None:
            key, data = _receipt_key(request_id), orjson.dumps([digest, result])
            self.pieces.add(Kind.RECEIPT, data, times=(key, key), position=self.session.position)


@contextmanager
def all_or_nothing(session: Session) -> Iterator[Log]:
    """For one call, which leaves the session as it was if it fails. It must not change the engine in place."""
    before, changes = _state_of(session), list(session.changes)
    try:
        with session.record.pieces.all_or_nothing():
            yield Log(session)
    except BaseException:
        for name, value in zip(_STATE, before, strict=True):
            setattr(session, name, value)
        session.changes = changes
        raise


def long_call(work: Callable[..., T], *arguments: Any) -> Callable[[Session], T]:
    """`work(log, *arguments)`, to be run under the session's lease."""

    def call(session: Session) -> T:
        with all_or_nothing(session) as log:
            return work(log, *arguments)

    return call


def short_call(work: Callable[..., T], *arguments: Any) -> Callable[[Session], T | None]:
    """The same for the writer. It gives None, and changes nothing, if it turns out not to be short."""

    def call(session: Session) -> T | None:
        try:
            with session.record.pieces.briefly(), all_or_nothing(session) as log:
                return work(log, *arguments)
        except LongReadError:
            return None

    return call


_STATE = [field.name for field in fields(Session)]
_state_of = attrgetter(*_STATE)
_NOTHING_TOLD = Told(*(np.zeros(0, float if name == "values" else int) for name in Told._fields))
_read_layout = lru_cache(64)(Layout.model_validate_json)


def _receipt_key(request_id: str) -> int:
    return int.from_bytes(hashlib.sha256(request_id.encode()).digest()[:8]) >> 1


def _outcome_records(told: Told) -> Records:
    records = np.empty(len(told.series), OUTCOME)
    records["member"], records["role"], records["value"] = told.series % GROUP, told.roles, told.values
    return records


def _fitted(records: Records, kind: np.dtype[np.void]) -> Records:
    if records.dtype == kind:
        return records
    fitted = np.zeros(len(records), kind)
    fitted["predictions"] = np.nan
    experts = min(fitted["weights"].shape[2], records["weights"].shape[2])
    for name in kind.names or ():
        common = np.s_[..., :experts] if name in ("predictions", "weights") else np.s_[...]
        fitted[name][common] = records[name][common]
    return fitted
