"""A whole session as one JSON document, with a round or a run to a line so that neither side holds it all."""

from base64 import b64encode
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from hedgerow.contract.export import FORMAT, VERSION
from hedgerow.learning.results import DRAWN, OFFSET, UPLOADED
from hedgerow.learning.schedule import SETTLED
from hedgerow.sessions import codec, views
from hedgerow.sessions.batch import Batch, likeness, pages
from hedgerow.sessions.replay import cut_of
from hedgerow.sessions.round import STATUSES, Patch, Replaced, Round
from hedgerow.sessions.session import Session
from hedgerow.storage.tables import SPAN, RoundRow
from hedgerow.tasks.base import EVERYONE

RUNS_FROM = 10_000
"""A session of up to this many rounds has each on a line of its own, which people can read."""
SHORTEST_RUN = 32


def write_export(session: Session, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(_lines(session))


def _lines(session: Session) -> Iterator[bytes]:
    header = {
        "id": session.id,
        "spec": {**orjson.loads(session.spec.text), "seed": session.engine.seed},
        "request": orjson.loads(session.request),
        "rule": session.spec.rule,
        "created_at": session.created_at,
        "updated_at": session.updated_at,
        "changes": list(map(codec.change_fields, session.changes)),
        "rounds": session.opened,
        "position": session.position,
        "corrections": session.corrections,
        "uploads": {digest: orjson.loads(answer) for digest, answer in session.record.uploads.items()},
    }
    entries = _entries(session)
    if session.cut and not session.is_panel:
        header["cut"] = cut_of(session).model_dump()
    if session.is_panel:
        from hedgerow.sessions.panels import export

        header["panel"], entries = export.exported_head(session), export.exported_entries(session)
    yield orjson.dumps({"format": FORMAT, "version": VERSION, "session": header})[:-1] + b',"rounds":['
    for count, entry in enumerate(entries):
        yield b",\n" if count else b"\n"
        yield orjson.dumps(entry)
    yield b"\n]}\n"


def _entries(session: Session) -> Iterator[dict[str, Any]]:
    previous, following = None, 0
    for page in pages(session.record, session.opened):
        # The rounds of a run are alike, and their numbers follow each other.
        for (alike, _), group in groupby(enumerate(page), lambda pair: (_run_of(pair[1]), pair[1].key - pair[0])):
            rows = [row for _, row in group]
            alone, follows = len(rows), rows[0].key % SPAN == following
            if alike and session.opened > RUNS_FROM and len(rows) > SHORTEST_RUN:
                alone = int(alike != previous or not follows)  # A run needs a round like its own before it.
            for round in map(codec.read_round, rows[:alone]):
                yield _exported(session, round) | ({} if round.number == following else {"number": round.number})
                following = round.number + 1
            if rows[alone:]:
                yield {"run": _exported_run(Batch.of(rows[alone:]))}
            previous, following = alike, rows[-1].key % SPAN + 1


def _run_of(row: RoundRow) -> Any:
    """None for a round that cannot be in one."""
    return likeness(row) if row.status == SETTLED and not row.details else None


def _exported_run(run: Batch) -> dict[str, Any]:
    columns = {
        "rows": np.diff(run.starts),
        "opening": run.timeline.opening,
        "closing": run.timeline.closing,
        "opened_at": run.opened_at,
        "closed_at": run.closed_at,
        "predictions": run.predictions,
        **run.served._asdict(),
        "outcomes": run.learned_outcomes,
        "result": run.results,
    }
    packed = {name: b64encode(values.tobytes()).decode() for name, values in columns.items() if values is not None}
    return {"ids": run.ids, **packed}


def _exported(session: Session, round: Round) -> dict[str, Any]:
    exported = {
        "id": round.id,
        "status": STATUSES[round.status],
        "opening": round.opening,
        "opened_at": round.opened_at,
        "closing": round.closing,
        "closed_at": round.closed_at,
        **_exported_opening(session, round),
    }
    rare = {
        "amendments": [
            {**_exported_opening(session, old), "at": old.at, "reason": old.reason, "changes": old.changes}
            for old in round.amendments
        ],
        "patches": [_exported_patch(session, round, patch) for patch in round.patches],
        "revisions": [
            {**views.outcome_view(session, told.outcomes, told.form), "result": told.result and told.result._asdict()}
            for told in round.revisions
        ],
        "expired": round.expired,
    }
    return exported | {name: value for name, value in rare.items() if value}


def _exported_opening(session: Session, round: Round | Replaced) -> dict[str, Any]:
    actions, weights, intervals = round.served
    exported = {
        **session.task.write_predictions(round.predictions, round.form, session.roster.names),
        "actions": actions.ravel().tolist(),
        "weights": weights.ravel().tolist(),
    }
    rare = {
        "intervals": intervals.ravel().tolist(),
        "everyone": bool(round.form & EVERYONE),
        "uploaded": bool(round.flags & UPLOADED),
        "drawn": bool(round.flags & DRAWN),
        "offset": bool(round.flags & OFFSET),
    }
    return exported | {name: value for name, value in rare.items() if value}


def _exported_patch(session: Session, round: Round, patch: Patch) -> dict[str, Any]:
    values = views.outcome_view(session, np.array(patch.values).reshape(-1, 1), round.form)["outcome"]
    return {"digest": patch.digest, "rows": patch.rows, "outcome": values}
