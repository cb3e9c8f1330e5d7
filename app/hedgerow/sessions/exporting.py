"""A whole session as one JSON document, written a round to a line so that neither side holds it all."""

import base64
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from hedgerow import limits
from hedgerow.contract.export import FORMAT, VERSION
from hedgerow.learning.learner import SNAPSHOT_VERSION
from hedgerow.learning.task import EVERYONE
from hedgerow.sessions import views
from hedgerow.sessions.round import STATUSES, Round
from hedgerow.sessions.session import Session
from hedgerow.sessions.stored import record_of


def write_export(session: Session, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(_lines(session))


def _lines(session: Session) -> Iterator[bytes]:
    record = record_of(session)
    header = {
        "id": session.id,
        "spec": {**orjson.loads(session.spec.text), "seed": session.learner.setup.seed},
        "request": orjson.loads(session.request),
        "created_at": session.created_at,
        "updated_at": session.updated_at,
        "changes": [change._asdict() for change in session.changes],
        "rounds": session.opened,
        "position": session.position,
        "corrections": session.corrections,
        "snapshot": {"version": SNAPSHOT_VERSION, "values": base64.b64encode(session.learner.snapshot()).decode()},
        "uploads": {digest: orjson.loads(answer) for digest, answer in record.store.uploads(record.key).items()},
    }
    yield orjson.dumps({"format": FORMAT, "version": VERSION, "session": header})[:-1] + b',"rounds":['
    for page in pages(session):
        for round in page:
            yield (b",\n" if round.number else b"\n") + orjson.dumps(_exported(session, round))
    yield b"\n]}\n"


def pages(session: Session) -> Iterator[list[Round]]:
    """All of a session's rounds in order, a few megabytes at a time."""
    first, count = 0, 1
    while first < session.opened:
        page = list(session.record.opened(first, min(first + count, session.opened)))
        yield page
        first += count
        largest = max(round.predictions.nbytes + round.served.nbytes for round in page)
        count = max(min(2 * count, limits.PAGE_BYTES // largest, 2_048), 1)


def _exported(session: Session, round: Round) -> dict[str, Any]:
    setup = session.learner.setup
    # A rule's memo is its own affair, which an import derives again.
    served = np.concatenate(
        [round.served[..., : setup.head - setup.algorithm.memo], round.served[..., setup.head :]], 2
    )
    exported = {
        "id": round.id,
        "status": STATUSES[round.status],
        "opening": round.opening,
        "opened_at": round.opened_at,
        "closing": round.closing,
        "closed_at": round.closed_at,
        **setup.task.write_predictions(round.predictions, round.form, session.roster.names),
        "served": served.ravel().tolist(),
    }
    patched = round.noted("patched") if round.was_settled else round.outcomes
    if patched is not None:
        exported["patched"] = views.outcome_view(session, np.array(patched, np.float64), round.form)["outcome"]
    if round.was_settled:
        exported["revisions"] = [
            {**views.outcome_view(session, told.outcomes, told.form), "verdict": told.verdict and list(told.verdict)}
            for told in views.revisions(round)
        ]
    flags = {"everyone": round.form & EVERYONE, "expired": round.noted("expired")}
    return exported | {flag: True for flag, is_set in flags.items() if is_set}
