"""A session's record as a table, with a line for each row of each round. `docs/cli.md` lists the columns."""

from itertools import chain
from pathlib import Path

import numpy as np

from hedgerow.history.tables.table import Mask
from hedgerow.history.writing import Columns, action_columns, by_name, check_width, decoded, write_table
from hedgerow.learning import kernel
from hedgerow.learning.jit import Array
from hedgerow.learning.learner import Learner
from hedgerow.learning.tape import Tape, resize
from hedgerow.sessions.exporting import pages
from hedgerow.sessions.round import SETTLED, STATUSES, Round
from hedgerow.sessions.session import Session
from hedgerow.sessions.views import arrays


def write_record(session: Session, path: Path, format: str) -> None:
    task = session.learner.task
    check_width(session.learner.experts * (task.lanes * task.width + 1))
    # The empty page gives a session without rounds its headings.
    write_table((_columns(session, page, format) for page in chain([[]], pages(session))), path, format)


def _columns(session: Session, page: list[Round], format: str) -> Columns:
    learner, names = session.learner, session.roster.names
    tape = _tape(learner, page)
    sizes = np.diff(tape.starts)
    status = np.array([round.status for round in page], np.int64).repeat(sizes)
    times = np.array([(round.opened_at, round.closed_at) for round in page], np.float64).reshape(-1, 2)
    opened_at, closed_at = np.floor(times.repeat(sizes, axis=0).T * 1e3).astype("datetime64[ms]")
    revisions = [round.was_settled * (1 + len(round.noted("earlier", ()))) for round in page]
    return {
        "round": np.array([round.id for round in page], object).repeat(sizes),
        "row": np.arange(len(status)) - tape.starts[:-1].repeat(sizes) + 1,
        "status": np.array(STATUSES, object)[status],
        "uploaded": tape.served[:, 0, kernel.UPLOADED] != 0,
        "opened_at": opened_at,
        "closed_at": closed_at,
        **action_columns(learner.setup, names, tape.served, format),
        **_outcomes(learner, names, tape.outcomes, format),
        "loss": _losses(learner, tape, (status == SETTLED) & ~np.isnan(tape.outcomes).all(axis=1)),
        "revision": np.ma.masked_equal(np.array(revisions, np.int64).repeat(sizes), 0),
        **_predictions(learner, names, tape.predictions, format),
        **by_name("weight", names, tape.served[:, :, -len(names) :].mean(axis=1)),
    }


def _tape(learner: Learner, page: list[Round]) -> Tape:
    """As wide as today's roster. Those who joined later were asleep before."""
    task, width = learner.task, learner.experts if learner.task.outcome_per_expert else 1
    nothing = np.empty((0, task.lanes * task.width, learner.experts))
    given = [arrays(learner, round) for round in page]
    starts = np.cumsum([0, *(len(predictions) for predictions, _ in given)])
    outcomes = [
        np.full((len(round.served), width), np.nan) if round.outcomes is None else resize(round.outcomes, width)
        for round in page
    ]
    empty = learner.tape(starts, nothing, np.empty((0, width)))
    served = np.concatenate([empty.served, *(served for _, served in given)])
    predictions = np.concatenate([nothing, *(predictions for predictions, _ in given)])
    return Tape(starts, predictions, np.concatenate([empty.outcomes, *outcomes]), served, served)


def _losses(learner: Learner, tape: Tape, scored: Mask) -> Array:
    """The kernel scores each row as a round of its own."""
    scores = np.full((len(scored), kernel.TOTALS), np.nan)
    events = np.flatnonzero(scored) * kernel.KINDS + kernel.SCORE
    learner.copy().play(events, tape._replace(starts=np.arange(len(scored) + 1)), scores=scores)
    return scores[:, kernel.LOSS]


def _outcomes(learner: Learner, names: list[str], outcomes: Array, format: str) -> Columns:
    task = learner.task
    if task.outcome_per_expert:
        return by_name("outcome" if task.keeps_ledger else "loss", names, outcomes)
    labels = task.fields.get("labels")
    return {"outcome": decoded(outcomes[:, 0], labels, format) if labels else outcomes[:, 0]}


def _predictions(learner: Learner, names: list[str], predictions: Array, format: str) -> Columns:
    task = learner.task
    keys = task.fields.get("labels") or task.fields.get("levels")
    if task.outcome_per_expert:
        return by_name("awake", names, ~np.isnan(predictions[:, 0]))
    if not keys:
        return by_name("prediction", names, predictions[:, 0])
    if not task.takes_blocks:
        return by_name("prediction", names, decoded(predictions[:, 0], keys, format))
    pairs = [f"{name}:{key}" for name in names for key in keys]
    return by_name("prediction", pairs, predictions.swapaxes(1, 2).reshape(len(predictions), len(pairs)))
