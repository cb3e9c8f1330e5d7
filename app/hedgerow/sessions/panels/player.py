"""Plays a panel's rows on its engine, which holds only the series in play."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import lru_cache, partial
from itertools import groupby
from operator import attrgetter

import numpy as np
import orjson

from hedgerow.history.panels import learning_order
from hedgerow.history.tables.table import Ints, Mask
from hedgerow.learning.engine import Engine, RangeError
from hedgerow.learning.fields import Array
from hedgerow.learning.results import KEYS, Rounds, Served
from hedgerow.learning.schedule import LEARN, each
from hedgerow.sessions.changes import OF_EXPERTS, apply_change, roster_after
from hedgerow.sessions.panels.log import Log
from hedgerow.sessions.panels.pieces import Kind, Pieces
from hedgerow.sessions.panels.rows import (
    GROUP,
    REPLACED,
    VOID,
    Records,
    Rows,
    Run,
    Told,
    distinct,
    groups_of,
    look_up,
    row_type,
    spans,
)
from hedgerow.storage.tables import Piece

_ROWS_AT_ONCE = 250_000
"""Outcomes are learned a few times at a time, so that about this many rows and levels are in memory."""
_FEWEST_BETWEEN_CHECKPOINTS = 64
_ROWS_A_CHECKPOINT_BYTE = 16
"""Checkpoints may take one part in so many of the bytes of the rows that they save replaying."""
_CACHES = Kind.MEMOS, Kind.SERIES, Kind.CHECKPOINT
NO_OUTCOME = np.full((1, 1), np.nan)


class OutOfRangeError(Exception):
    """An outcome gives an expert a loss outside the range that the algorithm needs."""

    def __init__(self, cause: RangeError, series: int, time: int) -> None:
        self.cause, self.series, self.time = cause, series, time


class Checkpoints:
    """The points from which a panel's log can be played again.

    A checkpoint copies only the engine's shared state. The memos and the series' state that were current at it are
    those with smaller keys, and each is held back from removal for as long as a checkpoint needs it.
    """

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
        self.pieces.drop([piece.key for kind in _CACHES for piece in self.pieces.find(kind) if piece.key > key])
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


class Player:
    def __init__(self, log: Log, engine: Engine, changes_made: int, caches: Pieces | None = None) -> None:
        """The caches are kept with the log, unless another place is given."""
        self.log, self.engine, self.changes_made = log, engine, changes_made
        self.checkpoints = Checkpoints(caches or log.pieces, log.head.checkpoints)
        self._caches = self.checkpoints.pieces
        self._loaded: list[int] = []
        """The groups whose series the engine holds."""
        self._has_learned = False
        """Whether it has changed them since they were loaded."""
        self._stored: dict[int, Piece] = {}
        self._unsaved: dict[int, bytes] = {}
        """The state of the groups that it has used: as stored, and where it has changed since."""

    @classmethod
    def now(cls, log: Log) -> "Player":
        return cls(log, log.session.engine.copy(), len(log.session.changes))

    def open(self, kind: int, rows: Rows, runs: list[Run], position: int) -> Served:
        """Serves or recalls rows that the progress has counted. No row depends on another, or changes its series."""
        keys, starts = self.keys(rows.series, runs), np.arange(len(rows.series) + 1)
        rounds = self.engine.new_rounds(starts, rows.records["predictions"].copy(), NO_OUTCOME, keys=keys)
        self.engine.play_fitting(each(kind, starts[:-1]), rounds)
        records = self._memo_records(rows.series % GROUP, rows.times, self._memos_of(rounds))
        experts = self.engine.sizes.experts
        for run, times, span in spans(runs):
            self._caches.add(Kind.MEMOS, records[span].tobytes(), run.group, times, run.cutoff, position, 0, experts)
            self.log.head.widen(times)
        return rounds.served

    def learn(self, told: Told, ranks: Ints, position: int) -> Mask:
        """Gives which outcomes had forecasts. `ranks` sort them by the names of their series."""
        head, is_matched = self.log.head, np.zeros(len(ranks), bool)
        if head.progress.taught >= max(head.series // 2, _FEWEST_BETWEEN_CHECKPOINTS):
            self.take_checkpoint(position)
        parts, learning = self._by_time(told), None
        with ThreadPoolExecutor(1) if len(parts) > 1 else nullcontext() as kernel_thread:
            for some in parts:
                rows, matches = self._due_rows(told.series[some], told.times[some], position)
                if not len(matches):
                    continue
                is_matched[taught := some[matches]] = True
                runs, rounds = rows.runs(), self._rounds_of(rows, told.values[taught])
                order = learning_order(rows.times, rows.cutoffs, ranks[taught])
                if learning:  # The kernel has been learning the previous part while this one was read.
                    learning.result()
                learn_rows = partial(self._learn_rows, rows, order, rounds._replace(keys=self.keys(rows.series, runs)))
                learning = kernel_thread.submit(learn_rows) if kernel_thread else learn_rows()
                head.progress.learn(runs, int(np.count_nonzero(is_matched[some])))
        if learning:
            learning.result()
        rows_kept = self.engine.totals["rounds"].sum() - head.pruned
        budget = rows_kept * row_type(self.engine.sizes).itemsize // _ROWS_A_CHECKPOINT_BYTE
        self.checkpoints.thin(budget, position, head.cut)
        return is_matched

    def make_changes(self, position: int, most: int | None = None) -> None:
        """Those that come before the event at a position, but no more than so many in all."""
        session = self.log.session
        for change in session.changes[self.changes_made : most]:
            if change.position > position:
                return
            self.load([])
            roster = roster_after(session.spec.roster, session.changes[: self.changes_made])
            apply_change(session.spec.setup, self.engine, roster, change, session.changes)
            self.changes_made += 1

    def take_checkpoint(self, position: int) -> None:
        self._save_series()
        progress, self.log.head.learned_by = self.log.head.progress, self.log.rule
        progress.taught = 0
        heading = orjson.dumps([self.changes_made, progress, self.engine.totals.tobytes().hex()])
        self.checkpoints.take(position, heading + b"\n" + self.engine.snapshot())

    def finish(self) -> None:
        """Leaves the session as the calls have made it."""
        session = self.log.session
        self._save_series()
        if not learns_by_series(self.engine):  # The pooled weights must not depend on which series are loaded.
            self.load([])
        session.engine, session.weights, session.is_stale = self.engine, self.engine.weights(), False
        self.log.save_head()

    def keys(self, series: Ints, runs: list[Run]) -> Records:
        """Loads the rows' series into the engine, where they are numbered by their places."""
        head, places = self.log.head, {group: place for place, group in enumerate(sorted({run.group for run in runs}))}
        self.load(list(places))
        slots, cutoffs = {horizon: slot for slot, horizon in enumerate(head.progress.horizons)}, head.progress.cutoffs
        # A cutoff's earlier calls count too, so that sending it in parts does not change how fast a rule forgets.
        of_runs = [
            (places[run.group] * GROUP, slots[run.horizon], number, number + run.horizon, cutoffs[str(run.cutoff)][0])
            for run in runs
            for number in [max(run.number - head.origin, 0)]
        ]
        keys = np.array(of_runs, KEYS).repeat([run.rows for run in runs])
        keys["series"] += series % GROUP
        return keys

    def _due_rows(self, series: Ints, times: Ints, position: int) -> tuple[Rows, Ints]:
        """The rows that some outcomes score, and the place of each one's outcome."""
        found = self.log.pieces.at_times(Kind.FORECASTS, groups_of(series), distinct(times), self.log.head.span)
        rows = self.log.rows_in([piece for piece in found if piece.position < position], self.engine.sizes)
        matches = look_up((rows.series, rows.times), (series, times))
        is_due = (matches >= 0) & ~rows.marked(VOID | REPLACED)
        return (rows, matches) if is_due.all() else (rows.take(is_due), matches[is_due])

    def _rounds_of(self, rows: Rows, outcomes: Array) -> Rounds:
        """They have no keys yet, since those depend on which series the engine holds."""
        starts, memos, nothing = np.arange(len(outcomes) + 1), self._take_memos(rows), self.engine.totals[:0]
        flags, predictions = rows.records["flags"].astype(np.int64), rows.records["predictions"].copy()
        return Rounds(starts, starts[:-1], flags, predictions, outcomes[:, None], rows.served, memos, nothing, nothing)

    def _learn_rows(self, rows: Rows, order: Ints, rounds: Rounds) -> None:
        try:
            self._settle(order, rounds)
        except RangeError as error:
            raise OutOfRangeError(error, int(rows.series[error.row]), int(rows.times[error.row])) from None
        self._has_learned = True

    def _settle(self, order: Ints, rounds: Rounds) -> None:
        self.engine.play_fitting(each(LEARN, order), rounds)

    def _by_time(self, told: Told) -> list[Ints]:
        head, count = self.log.head, len(told.times)
        series = min(len(groups_of(told.series)) * GROUP, head.series)
        rows_a_time = max(series * len(head.progress.horizons) * self.engine.sizes.levels, 1)
        if count * rows_a_time <= _ROWS_AT_ONCE:
            return [np.arange(count)] if count else []
        batches = np.unique(told.times, return_inverse=True)[1] // max(_ROWS_AT_ONCE // rows_a_time, 1)
        order = np.argsort(batches, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(batches[order])) + 1)

    # The memos

    @staticmethod
    @lru_cache(64)
    def memo_type(shape: tuple[int, ...]) -> np.dtype[np.void]:
        return np.dtype([("member", "u1"), ("time", "<i8"), ("memo", "<f8", shape)])

    def _memo_records(self, members: Ints, times: Ints, memos: Array) -> Records:
        records = np.empty(len(memos), self.memo_type(memos.shape[1:]))
        records["member"], records["time"], records["memo"] = members, times, memos
        return records

    def _memos_of(self, rounds: Rounds) -> Array:
        return rounds.memos

    def _read_memos(self, data: bytes, experts: int) -> tuple[Records, Array]:
        """The records, and their memos at the engine's present width."""
        sizes = self.engine.design.sizes(experts)
        records = np.frombuffer(data, self.memo_type((sizes.levels, self.engine.design.layout.memo.length(sizes))))
        return records, self.engine.fit_memos(records["memo"], experts)

    def _take_memos(self, rows: Rows) -> Array:
        """Gives those of the rows, and leaves only those of other outcomes."""
        found = self._caches.at_times(Kind.MEMOS, groups_of(rows.series), distinct(rows.times), self.log.head.span)
        # An earlier version of a piece may still be there for a checkpoint.
        pieces = list({(piece.group, piece.time, piece.cutoff, piece.position): piece for piece in found}.values())
        data, parts, counts = iter(self._caches.load(pieces)), [], list[int]()
        for experts, run in groupby(pieces, attrgetter("experts")):
            same = list(run)
            records, memos = self._read_memos(b"".join([next(data) for _ in same]), experts)
            counts += [piece.size // records.itemsize for piece in same]
            parts.append((records["member"], records["time"], memos))
        members, their_times, memos = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        firsts, cutoffs = np.array([(piece.group * GROUP, piece.cutoff) for piece in pieces]).repeat(counts, axis=0).T
        key = firsts + members, their_times, cutoffs
        if len(memos) == len(rows.times) and all((mine == its).all() for mine, its in zip(key, rows.key, strict=True)):
            self.checkpoints.release(pieces)
            return memos.copy()
        is_left, stop = look_up(key[:2], rows.key[:2]) < 0, 0
        used = []
        for piece, count in zip(pieces, counts, strict=True):
            left = stop + is_left[stop : (stop := stop + count)].nonzero()[0]
            if len(left) < count:
                used.append(piece)
            if 0 < len(left) < count:
                records = self._memo_records(members[left], their_times[left], memos[left])
                self._caches.add_like(piece, records.tobytes(), self.engine.sizes.experts)
        self.checkpoints.release(used)
        if (places := look_up(rows.key, key)).min() < 0:
            raise LookupError("An open row has no memo.")
        return memos.take(places, axis=0)

    # The series' state

    def load(self, groups: list[int]) -> None:
        """Puts these groups' series in the engine, in place of those that it holds."""
        self.engine.reach(1, len(self.log.head.progress.horizons))
        if groups == self._loaded:
            return
        self._put_away()
        if unseen := [group for group in groups if group not in self._stored and group not in self._unsaved]:
            # The last of a group's versions is the present one.
            self._stored |= {piece.group: piece for piece in self._caches.find(Kind.SERIES, "time", groups=unseen)}
        stored = [self._stored[group] for group in groups if group in self._stored and group not in self._unsaved]
        blocks = dict(zip([piece.group for piece in stored], self._caches.load(stored), strict=True)) | self._unsaved
        wanted = [block and self._up_to_date(block) for block in map(blocks.get, groups)]
        self.engine.load_series(wanted or [None], self._group_size if groups else 1)
        self._loaded = groups

    def load_all(self, to_change: bool = False) -> Engine:
        self.load(self.log.groups)
        self._has_learned |= to_change
        return self.engine

    def summary(self) -> Engine:
        """The engine with every series and no more, for a report. The player is of no further use."""
        self.load_all().keep_series(max(self.log.head.series, 1))
        return self.engine

    @property
    def _group_size(self) -> int:
        return min(GROUP, self.log.head.series)

    def _put_away(self) -> None:
        """Each block starts with the number of changes that it has had."""
        if self._has_learned:
            made = self.changes_made.to_bytes(8, "little")
            blocks = self.engine.series_blocks(self._group_size)
            self._unsaved.update(zip(self._loaded, [made + block for block in blocks], strict=True))
            self._has_learned = False

    def _save_series(self) -> None:
        self._put_away()
        self.checkpoints.release([self._stored[group] for group in self._unsaved if group in self._stored])
        for group in sorted(self._unsaved):
            self._stored[group] = self._caches.add(Kind.SERIES, self._unsaved.pop(group), group)

    def _up_to_date(self, block: bytes) -> bytes:
        """Series hear of a change of experts when they are next used, so that the change itself costs little."""
        session, made = self.log.session, int.from_bytes(block[:8], "little")
        if not any(change.kind in OF_EXPERTS for change in session.changes[made : self.changes_made]):
            return block[8:]
        engine, roster = session.spec.setup.start(), session.spec.roster
        for number, change in enumerate(session.changes[: self.changes_made]):
            if number == made:
                engine.reach(1, self.engine.horizons)
                engine.load_series([block[8:]], self._group_size)
            roster = apply_change(session.spec.setup, engine, roster, change, session.changes)
        return engine.series_blocks(self._group_size)[0]


def learns_by_series(engine: Engine) -> bool:
    return bool(engine.design.panel and engine.design.panel.series)
