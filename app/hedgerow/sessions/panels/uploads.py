"""Learning from a panel's past, by the calls that a live job would have made: all of it or none."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from hedgerow.contract.panels import ForecastsQuery, OutcomesQuery
from hedgerow.contract.steering import UploadOptions
from hedgerow.contract.tables import HistoryOptions
from hedgerow.errors import ConflictError, InvalidError
from hedgerow.history.panels.schedule import schedule
from hedgerow.history.tables import Outcomes, PanelHistory, last_values, read_panel
from hedgerow.learning.results import UPLOADED
from hedgerow.sessions import views
from hedgerow.sessions.changes import Change
from hedgerow.sessions.panels.forecasts import serve
from hedgerow.sessions.panels.log import Log, all_or_nothing
from hedgerow.sessions.panels.outcomes import as_told, describe, newest_of, observe
from hedgerow.sessions.panels.repairs import backfill
from hedgerow.sessions.panels.reports import weigh_all_series
from hedgerow.sessions.session import Reply, Session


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
        if first := session.record.uploads.get(self.digest):
            return Reply(orjson.loads(first))
        with all_or_nothing(session) as log:
            answer = self._teach(log)
        session.record.uploads[self.digest] = orjson.dumps(answer)
        return Reply(answer)

    def _teach(self, log: Log) -> dict[str, Any]:
        session, options, settled = log.session, self._options, log.session.settled
        if options.gains:
            raise InvalidError("gains: a panel is not settled with gains.")
        task, names = session.task, session.roster.names
        history = read_panel(self._path, options, self._truth, task.name, task.fields.get("levels"), log.layout, names)
        if options.backfill:
            counts: dict[str, Any] = {"backfilled": backfill(log, history.forecasts, options.reason)}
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
