"""A session's record as a table, with a line for each row of each round. `docs/history.md` lists the columns."""

from itertools import chain, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hedgerow.contract.panels import RecordQuery
from hedgerow.history.tables.writer import check_width, write_table
from hedgerow.learning.fields import Array, Indexes
from hedgerow.learning.results import UPLOADED, Rounds, Served, pad
from hedgerow.sessions import books, views
from hedgerow.sessions.batch import pages
from hedgerow.sessions.changes import backfilled_in
from hedgerow.sessions.codec import read_round
from hedgerow.sessions.panels import record as panel_record
from hedgerow.sessions.round import STATUSES, Round
from hedgerow.sessions.session import Session
from hedgerow.tasks.columns import Coded, Columns, by_name


def write_record(session: Session, path: Path, format: str) -> None:
    if session.is_panel:
        panel_record.write_record(session, RecordQuery.model_validate({"format": format, "weights": True}), path)
        return
    sizes = session.engine.sizes
    check_width(sizes.experts * (sizes.levels * sizes.width + 2))
    # The empty page gives a session without rounds its headings.
    every_page = chain([[]], pages(session.record, session.opened))
    write_table((_columns(session, list(map(read_round, page))) for page in every_page), path, format)


def _columns(session: Session, page: list[Round]) -> Columns:
    task, names, rounds = session.task, session.roster.names, session.engine.gather(page)
    sizes, losses, told = np.diff(rounds.starts), session.engine.row_losses(rounds), rounds.outcomes.copy()
    for round, start in zip(page, rounds.starts.tolist(), strict=False):
        if round.learned_outcomes is None and (outcomes := round.outcomes) is not None:
            told[start : start + len(outcomes)] = pad(outcomes, told.shape[1])
    times = np.array([(round.opened_at, round.closed_at) for round in page], np.float64).reshape(-1, 2)
    opened_at, closed_at = np.floor(times.repeat(sizes, axis=0).T * 1e3).astype("datetime64[ms]")
    weights = rounds.served.weights.mean(axis=1)
    live, backfilled = _set_apart(session, rounds)
    reasons = _reasons(session, page, rounds.starts, ~np.isnan(np.fmax.reduce(live, axis=1)), weights)
    reasons[np.isnan(np.fmax.reduce(live, axis=1)) & ~np.isnan(np.fmax.reduce(rounds.predictions, axis=1))] = np.nan
    return {
        "round": np.array([round.id for round in page], object).repeat(sizes),
        "row": np.arange(len(told)) - rounds.starts[:-1].repeat(sizes) + 1,
        "status": np.array([STATUSES[round.status] for round in page], object).repeat(sizes),
        "uploaded": (rounds.flags & UPLOADED != 0).repeat(sizes),
        "opened_at": opened_at,
        "closed_at": closed_at,
        **task.action_columns(_alike(session, rounds.served), names),
        **task.outcome_columns(told, names),
        "loss": losses,
        **books.ledger_columns(session, rounds.numbers.tolist()),
        "revision": np.ma.masked_equal(np.array([len(round.revisions) for round in page], np.int64).repeat(sizes), 0),
        **task.prediction_columns(live, names),
        **by_name("weight", names, weights),
        **{heading: Coded(codes, views.NO_WEIGHT) for heading, codes in by_name("no_weight", names, reasons).items()},
        **{heading.replace("prediction", "backfilled", 1): column for heading, column in backfilled.items()},
        **_algorithms(session, page, sizes),
    }


def _alike(session: Session, served: Served) -> Served:
    """After a switch, actions may differ in length. Padded to the longest, every page has the same columns."""
    if not any(change.kind == "switch" for change in session.changes):
        return served
    longest = session.task.action_length(served.actions.shape[2], given=0)
    return served._replace(actions=pad(served.actions, longest, 0))


def _set_apart(session: Session, rounds: Rounds) -> tuple[Array, Columns]:
    """The predictions that were made live, and the columns of those that were backfilled."""
    found = backfilled_in(session.changes, rounds.numbers.repeat(np.diff(rounds.starts)))
    if not found:
        return rounds.predictions, {}
    live, places = rounds.predictions.copy(), [session.roster.places[name] for name in found]
    is_apart = np.column_stack(list(found.values()))[:, None] & ~rounds.served.weights[:, :, places].any(
        1, keepdims=True
    )
    given = live[:, :, places]
    live[:, :, places] = np.where(is_apart, np.nan, given)
    return live, session.task.prediction_columns(np.where(is_apart, given, np.nan), list(found))


def _reasons(
    session: Session, page: list[Round], starts: Indexes, is_awake: NDArray[np.bool_], weights: Array
) -> Array:
    reasons, openings = np.zeros(weights.shape), [round.opening for round in page]
    changed = np.searchsorted(openings, [change.position for change in session.changes]).tolist()
    for first, stop in pairwise(sorted({0, *changed, len(page)})):
        rows = slice(starts[first], starts[stop])
        reasons[rows] = views.reasons_for_no_weight(session, openings[first], is_awake[rows], weights[rows])
    return reasons


def _algorithms(session: Session, page: list[Round], sizes: Indexes) -> Columns:
    """Only a session that was switched needs to say which one served each row."""
    if not any(change.kind == "switch" for change in session.changes):
        return {}
    return {"algorithm": np.array([views.algorithm_of(session, round) for round in page], object).repeat(sizes)}
