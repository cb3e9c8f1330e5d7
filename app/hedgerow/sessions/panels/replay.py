"""Playing a panel's log again, and the repairs, each of which edits the facts and then replays them."""

import io
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from heapq import merge
from typing import Any

import numpy as np
import orjson

from hedgerow.contract.export import ChangeKind, PruneQuery
from hedgerow.contract.panels import Selection
from hedgerow.errors import InvalidError
from hedgerow.history.tables.table import Ints, Mask
from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array
from hedgerow.learning.results import TOTALS, Rounds, Served, Totals, pad
from hedgerow.learning.schedule import RECALL, SERVE
from hedgerow.sessions.changes import Change
from hedgerow.sessions.panels.log import Log, Progress, all_or_nothing
from hedgerow.sessions.panels.pieces import FIRST, LAST, Kind, Pieces, batches
from hedgerow.sessions.panels.player import Checkpoints, OutOfRangeError, Player
from hedgerow.sessions.panels.rows import (
    AMENDS,
    REPLACED,
    RETRACTED,
    TEACHES,
    UNMATCHED,
    VOID,
    Records,
    Rows,
    groups_of,
    look_up,
)
from hedgerow.sessions.session import Session, Spec
from hedgerow.storage.tables import Piece

_BYTES_AT_ONCE = 8 * 2**20


class Replay(Player):
    """A player on its way through the log, with the facts that are now in force."""

    position = 0
    opens = RECALL
    mends_expiry = False
    """Whether outcomes that came too late may teach after all, since the cutoff that expired their rows is void."""

    @classmethod
    def before(cls, log: Log, position: int, anew: bool = False) -> "Replay":
        """Stands at the last checkpoint that is not past `position`. With `anew`, or a new rule, it uses none."""
        session, head = log.session, log.head
        log.pieces.expect_long_work()
        anew, head.learned_by = anew or head.learned_by != log.rule, log.rule
        found = Checkpoints(log.pieces, head.checkpoints).rewind(-1 if anew else max(position, head.cut))
        if found:
            heading, _, state = log.pieces.load([found])[0].partition(b"\n")
            changes_made, progress, totals = orjson.loads(heading)
            engine = Engine.restore(session.spec.setup.design, session.engine.seed, bytes.fromhex(totals), state)
            head.progress, replay = Progress(**progress), cls(log, engine, changes_made)
            replay.position = found.position
        else:
            head.progress, replay = Progress(), cls(log, session.spec.setup.start(session.engine.seed), 0)
            if head.cut:
                replay._start_at_cut()
        if head.cut and replay.position == head.cut:
            replay._forget_void_before_cut()
        return replay

    def run_to(self, stop: int | None = None, check: Callable[[], None] = lambda: None) -> "Replay":
        """Up to the event at a position, or to the present."""
        stop = self.log.session.position if stop is None else stop
        calls = (self.log.calls(kind, self.position) for kind in (Kind.FORECASTS, Kind.OUTCOMES))
        with self.log.pieces.gathering():
            for position, pieces in merge(*calls, key=lambda call: call[0]):
                if position >= stop:
                    break
                check()
                self.make_changes(position)
                (self._open_again if pieces[0].kind == Kind.FORECASTS else self._learn_again)(pieces, position)
            self.make_changes(stop)
        self.position = stop
        return self

    def keep_sums(self) -> None:
        """Stores what the report has counted, by name, so that it outlives both the rows and the rule."""
        engine, file = self.load_all(), io.BytesIO()
        sums = {name: np.array(values) for name, values in engine.sums().items()} | _scores(engine)
        np.savez(file, horizons=self.log.head.progress.horizons, **sums)  # type: ignore[arg-type]
        self.log.pieces.drop([piece.key for piece in self.log.pieces.find(Kind.PRUNED)])
        self.log.pieces.add(Kind.PRUNED, file.getvalue())

    def _start_at_cut(self) -> None:
        """For a pruned log whose state at the cut is another rule's. The scores stay, and the weights start afresh."""
        head = self.log.head
        sums = dict(np.load(io.BytesIO(self.log.pieces.load(self.log.pieces.find(Kind.PRUNED))[0])))
        head.progress.horizons, head.is_relearned = sums.pop("horizons").tolist(), True
        for position, pieces in self.log.calls(Kind.FORECASTS):
            if position >= head.cut:
                break
            self.make_changes(position)
            self._open_again(pieces, position, uncounted=AMENDS)
        self.make_changes(head.cut, head.cut_changes)
        engine = self.load_all(to_change=True)
        engine.take_sums(sums)
        for name, values in _scores(engine).items():
            if name in sums:
                common = tuple(slice(min(lengths)) for lengths in zip(values.shape, sums[name].shape, strict=True))
                values[common] = sums[name][common]
        self.take_checkpoint(head.cut)
        self.position = head.cut

    def _forget_void_before_cut(self) -> None:
        """Rows that were open at the cut are part of its state, even if they have been voided since."""
        for pieces in batches(self.log.pieces.find(Kind.FORECASTS, high=self.log.head.cut - 1)):
            rows = self.log.rows_in(pieces)
            self.log.head.progress.withdraw(rows.take(rows.marked(VOID) & ~rows.marked(AMENDS)).runs())

    def _open_again(self, pieces: list[Piece], position: int, uncounted: int = AMENDS | VOID) -> None:
        parts = [self.log.rows_in(some, self.engine.sizes) for some in batches(pieces, _BYTES_AT_ONCE)]
        self.log.head.progress.open([run for rows in parts for run in rows.without(uncounted).runs()])
        for rows in (rows.without(VOID) for rows in parts):
            if len(rows.series):
                self.open(self.opens, rows, rows.runs(), position)

    def _learn_again(self, pieces: list[Piece], position: int) -> None:
        told = self.log.told_in(pieces)
        is_due = told.roles == TEACHES
        if self.mends_expiry and (is_missed := (told.roles == UNMATCHED) & self.log.are_awaited(told.times)).any():
            is_last = look_up(told.key, told.key) == np.arange(len(is_due))
            is_due |= is_missed & is_last & (self.log.told(*told.key).taught_at(told.key) == LAST)
        if len((first := told.take(is_due)).series):
            values = self.log.told(*first.key).in_force().at("values", first.key, np.nan)
            is_due[is_due.copy()] = self.learn(first._replace(values=values), self._ranks[first.series], position)
            if (is_new := is_due & (told.roles != TEACHES)).any():
                self.log.rewrite(pieces, told._replace(roles=np.where(is_new, TEACHES, told.roles)), is_new)

    @cached_property
    def _ranks(self) -> Ints:
        return np.argsort(np.argsort(np.array(self.log.names(), object)))


class _Rehearsal(Replay):
    """Keeps each row's scores. Under another rule, it serves the rows itself and keeps the answers with the memos."""

    scores: list[tuple[Totals, Ints]]

    def _memos_of(self, rounds: Rounds) -> Array:
        actions, weights, intervals = rounds.served
        ends = intervals.reshape(len(intervals), 1, -1).repeat(actions.shape[1], axis=1)
        return np.concatenate([rounds.memos, actions, ends, weights], axis=2)

    def _read_memos(self, data: bytes, experts: int) -> tuple[Records, Array]:
        sizes, now = self.engine.design.sizes(experts), self.engine.sizes
        length = self.engine.design.layout.memo.length(sizes)
        records = np.frombuffer(data, self.memo_type((sizes.levels, length + 1 + 2 * sizes.coverages + experts)))
        memos, served = np.split(records["memo"], [length], axis=2)
        served = pad(served, 1 + 2 * now.coverages + now.experts, 0)
        return records, np.concatenate([self.engine.fit_memos(memos, experts), served], axis=2)

    def _settle(self, order: Ints, rounds: Rounds) -> None:
        sizes, served = self.engine.sizes, rounds.served
        splits = np.cumsum([self.engine.design.layout.memo.length(sizes), 1, 2 * sizes.coverages])
        memos, actions, ends, weights = (part.copy() for part in np.split(rounds.memos, splits, axis=2))
        if self.opens == SERVE:
            served = Served(actions, weights, ends[:, 0].reshape(served.intervals.shape).copy())
        scores = np.zeros(len(order), TOTALS)
        super()._settle(order, rounds._replace(served=served, memos=memos, scores=scores))
        self.scores.append((scores[order], rounds.keys["cutoff"][order]))

    def take_checkpoint(self, position: int) -> None:
        """It is never played again."""


def rebuild(session: Session) -> None:
    """Learns the whole log under the session's rule, which may be new. Raises a `RangeError` if that refuses it."""
    with all_or_nothing(session) as log:
        try:
            Replay.before(log, 0).run_to().finish()
        except OutOfRangeError as error:
            raise error.cause from None


def rehearse(session: Session, spec: Spec | None, check: Callable[[], None]) -> tuple[Totals, Ints, Engine]:
    """Plays the log under another rule, or with None scores what was served. Nothing is stored.

    Gives each learned row's scores and the number of its cutoff, in the order of learning, and the engine at the end.
    """
    log = Log(replace(session, spec=spec or session.spec))
    log.head.progress, log.head.checkpoints = Progress(), []
    rehearsal = _Rehearsal(log, log.session.spec.setup.start(session.engine.seed), 0, Pieces())
    rehearsal.opens, rehearsal.scores = SERVE if spec else RECALL, [(np.zeros(0, TOTALS), np.zeros(0, np.int64))]
    try:
        rehearsal.run_to(check=check)
    except OutOfRangeError as error:
        raise error.cause from None
    scores, cutoffs = map(np.concatenate, zip(*rehearsal.scores, strict=True))
    return scores, cutoffs, rehearsal.summary()


def _scores(engine: Engine) -> dict[str, Array]:
    """Views of the sums that `Engine.sums` leaves out."""
    errors = {f"by_{by}.{name}": values for by in ("series", "horizon") for name, values in engine.errors(by).by_name()}
    return errors | {f"totals.{name}": engine.totals[name] for name in TOTALS.names or ()}


# Repairs


class _Filter:
    def __init__(self, log: Log, query: Selection) -> None:
        self.given = query.model_dump(include={"series", "cutoff", "time", "after"}, exclude_defaults=True)
        if not self.given:
            raise InvalidError("Say which with `series`, `cutoff`, `time` or `after`. With no filter, nothing is done.")
        self.log, parse = log, log.parse
        self.series = log.numbers_of(query.series, adds=False) if query.series else None
        if self.series is not None and (self.series < 0).any():
            raise InvalidError(f"series: the panel has no series {query.series[self.series.argmin()]!r:.200}.")
        self.groups = log.groups if self.series is None else groups_of(self.series)
        self.cutoffs, self.times = ([parse(text, name) for text in getattr(query, name)] for name in ("cutoff", "time"))
        self.after = FIRST if query.after is None else parse(query.after, "after")

    def pieces(self, kind: Kind) -> list[Piece]:
        find, groups = self.log.pieces.find, self.groups
        if self.cutoffs and kind == Kind.FORECASTS:
            found = find(kind, "cutoff", min(self.cutoffs), max(self.cutoffs), groups)
            return [piece for piece in found if piece.cutoff in self.cutoffs]
        if self.times:
            return self.log.pieces.at_times(kind, groups, set(self.times), self.log.head.span)
        return find(kind, "time", self.after, LAST, groups)

    def passes(self, series: Ints, times: Ints) -> Mask:
        passes = (times > self.after) & (np.isin(times, self.times) if self.times else True)
        return np.asarray(passes if self.series is None else passes & np.isin(series, self.series))

    def reaches_before_cut(self) -> bool:
        """Whether it may select a pruned row. The outcomes that settled those are all that is left of them."""
        head, cutoff = self.log.head, min(self.cutoffs, default=FIRST)
        for told in map(self.log.told_in, batches(self.pieces(Kind.OUTCOMES) if cutoff < head.whole_from else [])):
            may_be_forecast = (told.times > cutoff) | (self.log.horizon_number(1) < 1)  # Nowcasts look back.
            if ((told.roles == TEACHES) & (told.positions < head.cut) & may_be_forecast & self.passes(*told.key)).any():
                return True
        return False

    def rows(self) -> Iterator[tuple[list[Piece], Rows, Mask]]:
        for pieces in batches(self.pieces(Kind.FORECASTS)):
            rows = self.log.rows_in(pieces)
            yield pieces, rows, self.passes(rows.series, rows.times) & ~rows.marked(VOID)


def repair(log: Log, kind: ChangeKind, query: Selection) -> dict[str, Any]:
    """The weights become those of a session that was never sent the rows, or never told the outcomes."""
    session, wanted = log.session, _Filter(log, query)
    if first := log.receipt(query.request_id, digest := repr((kind, wanted.given))):
        return dict(first)
    if wanted.reaches_before_cut():
        raise log.refuse_before_cut("This selects old rows")
    counts = _void(log, wanted) if kind == "void" else _retract(log, wanted)
    if any(counts.values()):
        session.note(Change(session.position, kind, [], reason=query.reason, after=wanted.given | counts))
        session.updated_at = time.time()
    log.keep_receipt(query.request_id, digest, counts)
    return counts


def _void(log: Log, wanted: _Filter) -> dict[str, int]:
    count, earliest, settled = 0, LAST, 0
    for pieces, rows, is_void in wanted.rows():
        key = rows.take(is_void & ~rows.marked(REPLACED)).key[:2]
        count, settled = count + len(key[0]), settled + int(np.count_nonzero(log.told(*key).taught_at(key) < LAST))
        earliest = min(earliest, int(rows.positions[is_void].min(initial=LAST)))
        rows.records["marks"][is_void] |= VOID
        log.rewrite(pieces, rows, is_void)
    if count:
        replay = Replay.before(log, earliest)
        replay.mends_expiry = bool(log.session.spec.expire_after)
        replay.run_to().finish()
    return {"voided": count, "settled": settled}


def _retract(log: Log, wanted: _Filter) -> dict[str, int]:
    forecast = None
    if wanted.cutoffs:  # An outcome has no cutoff of its own, so these stand for what their rows forecast.
        keys = [(rows.series[passes], rows.times[passes]) for _, rows, passes in wanted.rows()]
        forecast = tuple(map(np.concatenate, zip((np.zeros(0, np.int64),) * 2, *keys, strict=True)))
        wanted.times = np.unique(forecast[1]).tolist()
    pieces = wanted.pieces(Kind.OUTCOMES) if forecast is None or wanted.times else []
    told, settled = log.told_in(pieces), log.session.settled
    is_retracted = wanted.passes(*told.key) & (told.roles != RETRACTED)
    if forecast is not None:
        is_retracted &= look_up(told.key, forecast) >= 0
    taught_at = told.positions[is_retracted & (told.roles == TEACHES)]
    count = len(told.take(is_retracted).in_force().series)
    log.rewrite(pieces, told._replace(roles=np.where(is_retracted, RETRACTED, told.roles)), is_retracted)
    if len(taught_at):
        Replay.before(log, int(taught_at.min())).run_to().finish()
    return {"retracted": count, "reopened": settled - log.session.settled}


def prune(log: Log, query: PruneQuery) -> dict[str, Any]:
    """Erases the settled rows whose time is before `query.before`. The outcomes stay, as the series' history."""
    session, head, before = log.session, log.head, log.parse(query.before, "before", any_zone=True)
    if first := log.receipt(query.request_id, digest := repr(("prune", before))):
        return dict(first)
    # No replay may need a row that is gone, so the cut comes before the first outcome that can still be revised.
    later = (log.told_in(some) for some in batches(log.pieces.find(Kind.OUTCOMES, "time", before, LAST, log.groups)))
    cut = min([session.position, *(int(told.positions[told.roles == TEACHES].min(initial=LAST)) for told in later)])
    count = _cut_at(log, cut, before) if cut > head.cut and session.settled > head.pruned else 0
    if count:
        after = {"before": query.before, "rounds": count, "kept": head.kept(session)}
        session.note(Change(session.position, "prune", [], reason=query.reason, after=after))
    answer = {"id": session.id, "before": query.before, "rounds_pruned": count, "rounds_kept": head.kept(session)}
    log.keep_receipt(query.request_id, digest, answer)
    return answer


def _cut_at(log: Log, cut: int, before: int) -> int:
    head = log.head
    replay = Replay.before(log, cut).run_to(cut)
    if count := int(replay.engine.totals["rounds"].sum()) - head.pruned:
        replay.take_checkpoint(cut)
        replay.checkpoints.keep_only_newest()
        replay.keep_sums()
        head.cut, head.cut_changes, head.pruned = cut, replay.changes_made, head.pruned + count
        for pieces in batches(log.pieces.find(Kind.FORECASTS, high=cut - 1)):
            rows = log.rows_in(pieces)
            told = log.told(rows.series, rows.times)
            is_settled = told.taught_at(rows.key[:2]) < cut
            # `before` may lie past the last outcome, and rows that come later for those times are not pruned.
            head.pruned_before = int(np.minimum(told.times + 1, before).max(initial=head.pruned_before))
            head.whole_from = int((rows.cutoffs[is_settled] + 1).max(initial=head.whole_from))
            head.erased += int(np.count_nonzero(rows.marked(VOID) & ~rows.marked(AMENDS)))
            # Void rows for later times stay, uncounted, or a file that has grown would bring them back.
            rows.records["marks"][is_void := rows.marked(VOID)] |= AMENDS
            log.rewrite(pieces, rows, is_settled | is_void, ~is_settled & ~(is_void & (rows.times < before)))
        log.pieces.drop([piece.key for piece in log.pieces.find(Kind.RECEIPT, high=cut - 1)])
        log.pieces.free_space()
    replay.run_to().finish()
    return count
