"""Plays a panel's calls on its engine, which holds only the series in play."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from hedgerow.history.panels.order import learning_order
from hedgerow.history.tables.table import Ints, Mask
from hedgerow.learning.engine import Engine, RangeError
from hedgerow.learning.fields import Array
from hedgerow.learning.results import KEYS, Rounds, Served
from hedgerow.learning.schedule import LEARN, RECALL, SERVE, each
from hedgerow.sessions.changes import apply_change, roster_after
from hedgerow.sessions.panels.log import GROUP, TEACHES, Call, Log, Records, Rows, experts_in, groups_of, spans
from hedgerow.sessions.panels.matching import in_force, key_of, look_up
from hedgerow.sessions.panels.pieces import Kind
from hedgerow.storage.tables import SPAN, Piece

_ROWS_AT_ONCE = 250_000
"""Outcomes are learned a few times at a time, so that about this many rows and levels are in memory."""
_TOTALS_BYTES = 80


class OutOfRangeError(Exception):
    """An outcome gives an expert a loss outside the range that the algorithm needs."""

    def __init__(self, cause: RangeError, series: int, time: int) -> None:
        self.cause, self.series, self.time = cause, series, time


class Player:
    def __init__(self, log: Log, engine: Engine, checkpoint: int, changes_made: int, stored_before: int = SPAN) -> None:
        """`checkpoint` is the latest that the engine has passed. Series' state is read from before `stored_before`."""
        self.log, self.engine, self._checkpoint, self._changes_made = log, engine, checkpoint, changes_made
        self._stored_before = stored_before
        self._blocks: dict[int, bytes | None] = {}
        """Each group's state, after the number of changes that it has had."""
        self._unsaved: set[int] = set()

    @classmethod
    def now(cls, log: Log) -> "Player":
        return cls(log, log.session.engine.copy(), log.head.checkpoint, len(log.session.changes))

    @classmethod
    def replayed(cls, log: Log, position: int) -> "Player":
        """Plays the log again, with the outcomes now in force, from the last checkpoint that is not past `position`."""
        session, setup = log.session, log.session.spec.setup
        found = log.pieces.latest(Kind.CHECKPOINT, before=position + 1)
        start, engine = 0, setup.start(session.engine.seed)
        if found:
            totals, state = found.data[:_TOTALS_BYTES], found.data[_TOTALS_BYTES:]
            start, engine = found.position, Engine.restore(setup.design, engine.seed, totals, state)
        player = cls(log, engine, start, bisect_left(session.changes, start, key=lambda change: change.position), start)
        for call in log.calls(start):
            player._make_changes(call.position)
            player._play_again(call)
            player.end(call)
        player._make_changes(session.position)
        return player

    def serve(self, rows: Rows) -> Served:
        """The rows are in the order of their pieces, and belong to the call that is under way."""
        return self._open(SERVE, self.log.session.position, rows)

    def learn(self, outcomes: Records, position: int) -> tuple[Mask, Ints]:
        """Gives which outcomes had forecasts, and for each row that was learned the period that it forecast."""
        is_matched, periods = np.zeros(len(outcomes), bool), [np.zeros(0, np.int64)]
        for some in self._by_time(outcomes):
            told, groups, times = (
                outcomes[some],
                groups_of(outcomes["series"][some]),
                np.unique(outcomes["time"][some]).tolist(),
            )
            pieces = self.log.pieces.find(Kind.FORECASTS, groups, times)
            rows = self.log.rows_in(
                pieces := [piece for piece in pieces if piece.position < position], self.engine.sizes
            )
            matches = look_up((rows.records["series"], rows.times), key_of(told))
            due = np.flatnonzero(matches >= 0)
            if len(due):
                due = due[learning_order(rows.times[due], rows.cutoffs[due], told["rank"][matches[due]])]
                self._learn_rows(rows, self._memos(pieces, groups, times), told["value"][matches], due, position)
                is_matched[some[matches[due]]] = True
                periods.append((rows.records["number"] + rows.records["horizon"])[due].astype(np.int64))
        return is_matched, np.concatenate(periods)

    def end(self, call: Call) -> None:
        if call.has_checkpoint:
            self._save_series()
            self._checkpoint = call.position + 1
            state = self.engine.totals.tobytes() + self.engine.snapshot()
            self.log.pieces.add(Kind.CHECKPOINT, state, position=self._checkpoint)

    def finish(self) -> None:
        """Leaves the session as the calls have made it."""
        session, design = self.log.session, self.engine.design
        self._save_series()
        if not (design.panel and design.panel.series):  # The pooled weights must not depend on which series are loaded.
            self.engine.load_series([None], 1)
        session.engine, session.weights, session.is_stale = self.engine, self.engine.weights(), False
        self.log.save_head()

    def load_all(self) -> Engine:
        self._load(range(-(-max(self.log.head.series, 1) // GROUP)))
        self.engine.keep_series(max(self.log.head.series, 1))
        return self.engine

    def _play_again(self, call: Call) -> None:
        if call.kind == "outcomes":
            told, positions = self.log.outcomes(call.groups, call.times)
            first, latest = told[(positions == call.position) & (told["role"] == TEACHES)], in_force(told)
            first["value"] = latest["value"][look_up(key_of(first), key_of(latest))]
            self.learn(first, call.position)
            return
        self._open(RECALL, call.position, self.log.rows_in(self.log.forecast_pieces(call), self.engine.sizes))

    def _open(self, kind: int, position: int, rows: Rows) -> Served:
        """Serving changes no series' state, and no row depends on another."""
        keys, predictions = self._keys(rows.records, rows.cutoffs, position), rows.records["predictions"].copy()
        starts, no_outcome = np.arange(len(keys) + 1), np.full((1, 1), np.nan)
        rounds = self.engine.new_rounds(starts, predictions, no_outcome, keys=keys)
        self.engine.play(each(kind, starts[:-1]), rounds)
        for group, time, cutoff, span in spans(rows.records["series"], rows.times, rows.cutoffs):
            self.log.pieces.add(Kind.MEMOS, rounds.memos[span].tobytes(), group, time, cutoff, position)
        return rounds.served

    def _learn_rows(self, rows: Rows, memos: Array, values: Array, due: Ints, position: int) -> None:
        records, count = rows.records[due], len(due)
        keys = self._keys(records, rows.cutoffs[due], position)
        predictions, served = np.ascontiguousarray(records["predictions"]), Rows(records, due, due).served
        flags, starts = records["flags"].astype(np.int64), np.arange(count + 1)
        scores = self.engine.totals[:0]
        rounds = Rounds(starts, starts[:-1], flags, predictions, values[due, None], served, memos[due], keys, scores)
        try:
            self.engine.play(each(LEARN, starts[:-1]), rounds)
        except RangeError as error:
            raise OutOfRangeError(error, int(records["series"][error.row]), int(rows.times[due[error.row]])) from None
        groups, changes_made = groups_of(records["series"]), np.int64(self._changes_made).tobytes()
        self._blocks.update(
            zip(groups, (changes_made + block for block in self.engine.series_blocks(GROUP)), strict=True)
        )
        self._unsaved.update(groups)

    def _keys(self, records: Records, cutoffs: Ints, position: int) -> Records:
        """Loads the rows' series into the engine, where they are numbered by their places."""
        series, distinct = records["series"], np.unique(cutoffs)
        groups = groups_of(series)
        self._load(groups)
        keys = np.zeros(len(series), KEYS)
        keys["series"] = np.searchsorted(groups, series // GROUP) * GROUP + series % GROUP
        keys["horizon"], keys["cutoff"] = records["horizon"], records["number"]
        keys["period"] = keys["cutoff"] + keys["horizon"]
        counts = np.array([self.log.rows_of_cutoff(cutoff, position) for cutoff in distinct.tolist()])
        # A cutoff's earlier calls count too, so that sending it in parts does not change how fast a rule forgets.
        keys["cutoff_rows"] = counts[np.searchsorted(distinct, cutoffs)]
        return keys

    def _memos(self, pieces: Sequence[Piece], groups: list[int], times: list[int]) -> Array:
        stored = {piece.place: piece.data for piece in self.log.pieces.find(Kind.MEMOS, groups, times)}
        runs = ((experts, [stored[piece.place] for piece in same]) for experts, same in groupby(pieces, experts_in))
        return np.concatenate([self.engine.read_memos(b"".join(memos), experts) for experts, memos in runs])

    def _by_time(self, outcomes: Records) -> Iterator[Ints]:
        if len(outcomes):
            _, places = np.unique(outcomes["time"], return_inverse=True)
            series = min(len(groups_of(outcomes["series"])) * GROUP, self.log.head.series)
            batches = places // max(_ROWS_AT_ONCE // (series * self.engine.horizons * self.engine.sizes.levels), 1)
            order = np.argsort(batches, kind="stable")
            yield from np.split(order, np.flatnonzero(np.diff(batches[order])) + 1)

    # The series' state

    def _load(self, groups: Sequence[int]) -> None:
        for group in groups:
            if group not in self._blocks:
                found = self.log.pieces.latest(Kind.SERIES, group, before=self._stored_before)
                self._blocks[group] = found and found.data
        self.engine.load_series([block and self._up_to_date(block) for block in map(self._blocks.get, groups)], GROUP)

    def _up_to_date(self, block: bytes) -> bytes:
        """Series hear of a change of experts when they are next used, so that the change itself costs little."""
        session, made = self.log.session, int.from_bytes(block[:8], "little")
        if made == self._changes_made:
            return block[8:]
        engine, roster = session.spec.setup.start(), session.spec.roster
        for number, change in enumerate(session.changes[: self._changes_made]):
            if number == made:
                engine.reach(1, self.engine.horizons)
                engine.load_series([block[8:]], GROUP)
            roster = apply_change(session.spec.setup, engine, roster, change)
        return engine.series_blocks(GROUP)[0]

    def _save_series(self) -> None:
        for group in sorted(self._unsaved):
            self.log.pieces.add(Kind.SERIES, self._blocks[group] or b"", group, position=self._checkpoint)
        self._unsaved.clear()

    def _make_changes(self, position: int) -> None:
        session = self.log.session
        while self._changes_made < len(session.changes) and session.changes[self._changes_made].position <= position:
            roster = roster_after(session.spec.roster, session.changes[: self._changes_made])
            self.engine.load_series([None], 1)
            apply_change(session.spec.setup, self.engine, roster, session.changes[self._changes_made])
            self._changes_made += 1
