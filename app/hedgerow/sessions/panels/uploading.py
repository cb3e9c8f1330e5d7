"""Learning from a panel's past, by the calls that a live job would have made: all of it or none."""

import hashlib
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from hedgerow.contract.tables import HistoryOptions
from hedgerow.errors import InvalidError
from hedgerow.history.panels.schedule import schedule
from hedgerow.history.tables import last_values, read_panel
from hedgerow.learning.results import UPLOADED
from hedgerow.sessions import stored, views
from hedgerow.sessions.panels import forecasting, observing, reading
from hedgerow.sessions.panels.calls import log_of
from hedgerow.sessions.serving.lease import Lease
from hedgerow.sessions.session import Reply, Session


class PanelUpload:
    """The files are read only once the session is held, since its earlier tables say how."""

    def __init__(self, path: Path, options: HistoryOptions, outcomes: Path | None) -> None:
        self._given = path, options, outcomes
        reading_options = options.model_dump(include=set(HistoryOptions.model_fields), exclude_defaults=True)
        digest = hashlib.sha256(orjson.dumps(reading_options))
        for part in filter(None, (path, outcomes)):
            with part.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        self.digest = digest.hexdigest()

    def learn(self, session: Session, lease: Lease) -> Reply:
        record = stored.record_of(session)
        if first := record.store.uploads(record.key).get(self.digest):
            return Reply(orjson.loads(first))
        lease.attach(session)
        answer = teach(session, *self._given)
        lease.publish(session, {self.digest: orjson.dumps(answer)})
        return Reply(answer)


def teach(session: Session, path: Path, options: HistoryOptions, truth: Path | None) -> dict[str, Any]:
    """The answer is in the shape of `Uploaded`, in which each row counts as a round."""
    log, task, settled = log_of(session), session.task, session.settled
    if options.gains:
        raise InvalidError("gains: a panel is not settled with gains.")
    history = read_panel(path, options, truth, task.name, task.fields.get("levels"), log.layout, session.roster.names)
    forecasts, outcomes = history.forecasts, history.outcomes
    # With vintages, each cutoff may replay the whole past, and would store the engine's notes on it once more.
    with nullcontext() if outcomes.as_of is None else log.pieces.gathering():
        for step in schedule(forecasts, outcomes, options.delay or 0):
            if len(step.told):
                observing.observe(log, outcomes.take(step.told))
            if len(step.served):
                forecasting.serve(log, forecasts.take(step.served), flags=UPLOADED)
    reading.weigh_all_series(session)
    return {
        "id": session.id,
        "rounds_settled": session.settled - settled,
        "rounds_open": min(int(np.isnan(last_values(forecasts, outcomes)).sum()), session.pending),
        "weights": views.weights_view(session.roster.names, session.weights),
        "table": {**forecasts.reading.model_dump(), **history.gaps()},
    }
