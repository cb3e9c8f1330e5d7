"""Voiding rows, retracting outcomes, backfilling an expert and pruning. Each edits the facts, and replays them."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hedgerow.contract.export import ChangeKind, PruneQuery
from hedgerow.contract.panels import Selection
from hedgerow.errors import ConflictError, InvalidError
from hedgerow.history.panels.playing import located
from hedgerow.history.table_rounds import columns_for
from hedgerow.history.tables import Forecasts
from hedgerow.history.tables.table import Ints, Mask
from hedgerow.sessions.changes import Change, roster_after
from hedgerow.sessions.panels.forecasts import Sent, differ
from hedgerow.sessions.panels.keys import groups_of, look_up
from hedgerow.sessions.panels.log import BACKFILLED, REPLACED, RETRACTED, TEACHES, VOID, Log, Rows
from hedgerow.sessions.panels.pieces import FIRST, LAST, Kind, batches
from hedgerow.sessions.panels.player import OutOfRangeError
from hedgerow.sessions.panels.replay import Replay
from hedgerow.storage.tables import Piece
from hedgerow.tasks.base import RowError


class _Filter:
    def __init__(self, log: Log, query: Selection) -> None:
        self.given = query.model_dump(include={"series", "cutoff", "time", "after"}, exclude_defaults=True)
        if not self.given:
            raise InvalidError("Say which with `series`, `cutoff`, `time` or `after`. With no filter, nothing is done.")
        self.log, parse = log, log.calendar.parse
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

    def rows(self) -> Iterator[tuple[list[Piece], Rows, Mask]]:
        for pieces in batches(self.pieces(Kind.FORECASTS)):
            rows = self.log.rows_in(pieces)
            yield pieces, rows, self.passes(rows.series, rows.times) & ~rows.marked(VOID)


def void(log: Log, query: Selection) -> dict[str, Any]:
    """The weights become those of a session that was never sent the rows."""
    return _once(log, "void", query, _void)


def retract(log: Log, query: Selection) -> dict[str, Any]:
    """The weights become those of a session that was never told the outcomes."""
    return _once(log, "retract", query, _retract)


def _once(log: Log, kind: ChangeKind, query: Selection, repair: Callable[[Log, _Filter], Any]) -> dict[str, Any]:
    session, wanted = log.session, _Filter(log, query)
    if first := log.receipt(query.request_id, digest := repr((kind, wanted.given))):
        return dict(first)
    counts: dict[str, int] = repair(log, wanted)
    if any(counts.values()):
        session.note(Change(session.position, kind, [], reason=query.reason, after=wanted.given | counts))
        session.updated_at = time.time()
    log.keep_receipt(query.request_id, digest, counts)
    return counts


def _void(log: Log, wanted: _Filter) -> dict[str, int]:
    is_old = min(wanted.times + wanted.cutoffs, default=LAST) < log.head.pruned_before
    if is_old and not any(wanted.passes(rows.series, rows.times).any() for _, rows, _ in wanted.rows()):
        raise log.refuse_before_cut("This asks for old rows")
    count, earliest, settled = 0, LAST, log.session.settled
    for pieces, rows, is_void in wanted.rows():
        count += int(np.count_nonzero(is_void & ~rows.marked(REPLACED)))
        earliest = min(earliest, int(rows.positions[is_void].min(initial=LAST)))
        rows.records["marks"][is_void] |= VOID
        log.rewrite(pieces, rows, is_void)
    if count:
        Replay.before(log, earliest).run_to().finish()
    return {"voided": count, "settled": settled - log.session.settled}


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
    if (taught_at < log.head.cut).any():
        raise log.refuse_before_cut("This retracts an old outcome")
    count = len(told.take(is_retracted).in_force().series)
    log.rewrite(pieces, told._replace(roles=np.where(is_retracted, RETRACTED, told.roles)), is_retracted)
    if len(taught_at):
        Replay.before(log, int(taught_at.min())).run_to().finish()
    return {"retracted": count, "reopened": settled - log.session.settled}


def backfill(log: Log, table: Forecasts, reason: str | None) -> dict[str, int]:
    """Adds predictions to the rows that lack them, and gives how many rows each expert gained."""
    session, head, old_names = log.session, log.head, log.session.roster.names
    try:
        session.task.check_predictions(table.predictions)
    except RowError as error:
        raise located(error, table) from None
    if (is_pruned := table.times < head.pruned_before).any() and head.pruned:
        raise log.refuse_before_cut(f"Row {table.lines[is_pruned.argmax()]} is for an old time")
    names = old_names + [name for name in table.experts if name not in session.roster.places]
    session.spec.setup.check_room(len(names), 1)
    series = log.numbers_of(table.series_names, adds=False)[table.series]
    sent = Sent(table, series, names, columns_for(table.predictions, table.experts, names))
    sizes, pieces = session.engine.design.sizes(len(names)), log.pieces.find(Kind.FORECASTS)

    gains, found = np.zeros(len(names), np.int64), 0
    for some in batches(pieces):
        is_added, matches = _fill(log.rows_in(some, sizes), sent)
        gains, found = gains + is_added.any(axis=1).sum(axis=0), found + matches
    if not found:
        raise InvalidError("backfill: the panel has none of the table's rows. Check their series, cutoffs and times.")
    table.reading.skipped |= {"rows that the panel does not have": len(table) - found} if found < len(table) else {}
    counts = {name: count for name, count in zip(names, gains.tolist(), strict=True) if count}
    if not counts:
        return counts

    # They join where the log starts, which moves their columns before those of the experts who joined later.
    present = roster_after(session.spec.roster, session.changes[: head.cut_changes]).places
    if joining := [name for name in counts if name not in present]:
        session.changes.insert(head.cut_changes, Change(head.cut, "join", joining, time.time(), 0, reason))
        session.roster = roster_after(session.spec.roster, session.changes)
    order = [names.index(name) for name in session.roster.names]
    for some in batches(pieces):
        rows = log.rows_in(some, sizes)
        is_changed = _fill(rows, sent)[0].any(axis=(1, 2)) | (order[: len(old_names)] != list(range(len(old_names))))
        for name in ("predictions", "weights"):
            rows.records[name] = rows.records[name][..., order]
        log.rewrite(some, rows, np.asarray(is_changed))
    log.pieces.free_space()
    try:
        Replay.before(log, 0, anew=not head.cut).run_to().finish()
    except OutOfRangeError as error:
        fault = session.task.out_of_range(error.cause, session.engine.design.algorithm.name)
        raise fault.worded(session.roster.names, "backfill") from None
    session.note(Change(session.position, "backfill", list(counts), reason=reason, after={"rows": counts}))
    session.updated_at = time.time()
    return counts


def _fill(rows: Rows, sent: Sent) -> tuple[Mask, int]:
    """Writes the predictions that stored rows lack. Gives which cells those are, and how many rows were sent."""
    places = np.where(rows.marked(VOID | REPLACED), -1, look_up(rows.key, sent.key))
    given, stored = sent.predictions[places], rows.records["predictions"]
    given[places < 0] = np.nan
    is_added = np.isnan(stored) & ~np.isnan(given)
    for row, _, expert in np.argwhere(differ(given, stored) & ~np.isnan(given + stored))[:1].tolist():
        raise ConflictError(
            f"{sent.describe(places[row])} already has another prediction of expert {sent.names[expert]!r}. A backfill "
            "only adds predictions. Leave that expert out with `ignore`, or give a new model a new name.",
            kind="other-predictions",
        )
    stored[is_added], rows.records["weights"][is_added] = given[is_added], np.nan
    rows.records["marks"][is_added.any(axis=(1, 2))] |= BACKFILLED
    return is_added, int(np.count_nonzero(places >= 0))


def prune(log: Log, query: PruneQuery) -> dict[str, Any]:
    """Erases the settled rows whose time is before `query.before`. The outcomes stay, as the series' history."""
    session, head, before = log.session, log.head, log.calendar.parse(query.before, "before", any_zone=True)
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
        head.cut, head.cut_changes, head.pruned_before = cut, replay.changes_made, max(before, head.pruned_before)
        head.pruned += count
        for pieces in batches(log.pieces.find(Kind.FORECASTS, high=cut - 1)):
            rows = log.rows_in(pieces)
            told = log.told(rows.series, rows.times)
            is_settled = told.take(told.roles == TEACHES).at("positions", rows.key[:2], LAST) < cut
            head.whole_from = int((rows.cutoffs[is_settled] + 1).max(initial=head.whole_from))
            head.erased += int(np.count_nonzero(rows.marked(VOID) & ~rows.marked(REPLACED)))
            log.rewrite(pieces, rows, is_gone := is_settled | rows.marked(VOID), ~is_gone)
        log.pieces.drop([piece.key for piece in log.pieces.find(Kind.RECEIPT, high=cut - 1)])
        log.pieces.free_space()
    replay.run_to().finish()
    return count
