"""Learning from a panel's past, by the calls that a live job would have made: all of it or none."""

import hashlib
import time
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from hedgerow.contract.panels import ForecastsQuery, OutcomesQuery
from hedgerow.contract.steering import UploadOptions
from hedgerow.contract.tables import HistoryOptions
from hedgerow.errors import ConflictError, InvalidError
from hedgerow.history.panels import located, schedule
from hedgerow.history.table_rounds import columns_for
from hedgerow.history.tables import Forecasts, Outcomes, PanelHistory, last_values, read_panel
from hedgerow.history.tables.table import Mask
from hedgerow.learning.results import UPLOADED
from hedgerow.sessions import views
from hedgerow.sessions.changes import Change, roster_after
from hedgerow.sessions.panels.forecasts import Sent, differ, serve, were_retired
from hedgerow.sessions.panels.log import Log, all_or_nothing
from hedgerow.sessions.panels.outcomes import as_told, describe, newest_of, observe
from hedgerow.sessions.panels.pieces import Kind, batches
from hedgerow.sessions.panels.player import OutOfRangeError
from hedgerow.sessions.panels.replay import Replay
from hedgerow.sessions.panels.reports import weigh_all_series
from hedgerow.sessions.panels.rows import BACKFILLED, REPLACED, VOID, Rows, look_up
from hedgerow.sessions.session import Reply, Session
from hedgerow.tasks.base import RowError


class PanelUpload:
    """The files are read only once the session is held, since its earlier tables say how."""

    def __init__(self, path: Path, options: HistoryOptions, outcomes: Path | None) -> None:
        self._path, self._truth = path, outcomes
        self._options = UploadOptions.model_construct(**dict(options))
        fields = {*HistoryOptions.model_fields, "correct", "backfill"}
        digest = hashlib.sha256(orjson.dumps(self._options.model_dump(include=fields, exclude_defaults=True)))
        for part in filter(None, (path, outcomes)):
            with part.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        self.digest = digest.hexdigest()

    def learn(self, session: Session) -> Reply:
        """The answer is in the shape of `Uploaded`, in which each row counts as a round."""
        first, before = session.record.uploads.get(self.digest), (session.position, len(session.changes))
        # What a table corrects or backfills depends on the panel, so the same one may have more to do by now.
        if not first or self._options.correct or self._options.backfill:
            with all_or_nothing(session) as log:
                answer = self._teach(log)
        if first and before == (session.position, len(session.changes)):
            return Reply(orjson.loads(first))
        session.record.uploads[self.digest] = orjson.dumps(answer)
        return Reply(answer)

    def _teach(self, log: Log) -> dict[str, Any]:
        session, options, settled = log.session, self._options, log.session.settled
        if options.gains:
            raise InvalidError("gains: a panel is not settled with gains.")
        task, names = session.task, session.roster.names
        history = read_panel(self._path, options, self._truth, task.name, task.fields.get("levels"), log.layout, names)
        if options.backfill:
            counts: dict[str, Any] = {"backfilled": _backfill(log, history.forecasts, options.reason)}
        else:
            with log.pieces.gathering():
                counts = _play(log, history, options)
        weigh_all_series(session)
        unknown = np.isnan(last_values(history.forecasts, history.outcomes))
        return {
            "id": session.id,
            "rounds_settled": session.settled - settled,
            "rounds_open": min(int(unknown.sum()), session.pending),
            **counts,
            "weights": views.weights_view(session.roster.names, session.weights),
            "table": history.forecasts.reading.model_dump(),
        }


def _play(log: Log, history: PanelHistory, options: UploadOptions) -> dict[str, Any]:
    session, forecasts, opened = log.session, history.forecasts, log.session.opened
    outcomes, corrected = _correct(log, history.outcomes, options)
    forecasts_query, outcomes_query, left_out = ForecastsQuery(), OutcomesQuery(), set[str]()
    for step in schedule(forecasts, outcomes, options.delay or 0):
        if len(step.told):
            observe(log, outcomes.take(step.told), outcomes_query)
        if len(step.served):
            left_out.update(serve(log, forecasts.take(step.served), forecasts_query, UPLOADED)[1].get("left_out", ()))
    known = len(forecasts) - (session.opened - opened)
    return {"rounds_known": known, "rounds_corrected": corrected, "left_out": sorted(left_out)}


def _correct(log: Log, outcomes: Outcomes, options: UploadOptions) -> tuple[Outcomes, int]:
    """Tells the outcomes that the session knows already, all at once. Gives the others, and how many it changed."""
    if not (len(outcomes) and log.session.position):
        return outcomes, 0
    sent = as_told(log, outcomes)
    standing = log.told(*sent.key).in_force()
    old = standing.at("values", sent.key, np.nan)
    is_known = ~np.isnan(old)
    is_changed = is_known & newest_of(sent, standing) & (sent.values != old)
    if is_changed.any() and not options.correct:
        row = int(is_changed.argmax())
        raise ConflictError(
            f"{describe(outcomes, row)} has the outcome {float(sent.values[row])!r}, but the session has "
            f"{float(old[row])!r}. {is_changed.sum():,} differ in all. If the table is right, upload it with "
            "correct=true. If the session is, mend the table.",
            kind="known-outcome",
        )
    if is_known.any():
        observe(log, outcomes.take(is_known), OutcomesQuery())
    if count := int(is_changed.sum()):
        log.session.note(Change(log.session.position, "correct", [], reason=options.reason, after={"outcomes": count}))
    return outcomes.take(~is_known), count


def _backfill(log: Log, table: Forecasts, reason: str | None) -> dict[str, int]:
    """Adds predictions to the rows that lack them, and gives how many rows each expert gained."""
    session, head = log.session, log.head
    try:
        session.task.check_predictions(table.predictions)
    except RowError as error:
        raise located(error, table) from None
    if (is_pruned := table.times < head.pruned_before).any():
        raise log.refuse_before_cut(f"Row {table.lines[is_pruned.argmax()]} is for an old time")
    names = session.roster.names + [name for name in table.experts if name not in session.roster.places]
    session.spec.setup.check_room(len(names), 1)
    series = log.numbers_of(table.series_names, adds=False)[table.series]
    sent = Sent(table, series, names, columns_for(table.predictions, table.experts, names))
    sizes, pieces = session.engine.design.sizes(len(names)), log.pieces.find(Kind.FORECASTS)

    gains, found = np.zeros(len(names), np.int64), 0
    for some in batches(pieces):
        is_added, matches = _fill(session, log.rows_in(some, sizes), sent)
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
        is_changed = _fill(session, rows, sent)[0].any(axis=(1, 2)) | (order != sorted(order))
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


def _fill(session: Session, rows: Rows, sent: Sent) -> tuple[Mask, int]:
    """Writes the predictions that stored rows lack. Gives which cells those are, and how many rows were sent."""
    places = np.where(rows.marked(VOID | REPLACED), -1, look_up(rows.key, sent.key))
    given, stored = sent.predictions[places], rows.records["predictions"]
    given[places < 0] = given[were_retired(session, rows, sent.names)] = np.nan
    is_added = np.isnan(stored) & ~np.isnan(given)
    for row, _, expert in np.argwhere(differ(given, stored) & ~np.isnan(given + stored))[:1].tolist():
        raise ConflictError(
            f"{describe(sent.table, places[row])} already has another prediction of expert {sent.names[expert]!r}. "
            "A backfill only adds predictions. Leave that expert out with `ignore`, or give a new model a new name.",
            kind="other-predictions",
        )
    stored[is_added], rows.records["weights"][is_added] = given[is_added], np.nan
    rows.records["marks"][is_added.any(axis=(1, 2))] |= BACKFILLED
    return is_added, int(np.count_nonzero(places >= 0))
