"""A whole session as one JSON document, and its record as a table.

The document has a round or a run to a line, so that neither side holds it all.
"""

from base64 import b64encode
from collections.abc import Iterator
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from hedgerow.contract.export import FORMAT, VERSION
from hedgerow.learning.fields import Array, Indexes
from hedgerow.learning.results import DRAWN, OFFSET, UPLOADED, Rounds, pad
from hedgerow.learning.schedule import SETTLED
from hedgerow.sessions import books, views
from hedgerow.sessions.batch import Batch, likeness, pages
from hedgerow.sessions.bulk.checks import Checksum, is_pruned
from hedgerow.sessions.changes import backfilled_in, change_fields, of_kind
from hedgerow.sessions.replay import cut_of
from hedgerow.sessions.round import STATUSES, Patch, Replaced, Round, read_round
from hedgerow.sessions.session import Session
from hedgerow.storage.tables import SPAN, RoundRow
from hedgerow.tasks.base import EVERYONE, Coded, Columns, by_name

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
        "changes": list(map(change_fields, session.changes)),
        "rounds": session.opened,
        "position": session.position,
        "corrections": session.corrections,
        "uploads": {digest: orjson.loads(answer) for digest, answer in session.record.uploads.items()},
    }
    entries = _entries(session)
    if session.is_panel:
        from hedgerow.sessions.panels import export

        header["panel"], entries = export.exported_head(session), export.exported_entries(session)
    elif session.cut:
        header["cut"] = cut_of(session).model_dump()
    if is_pruned(header):
        entries = Checksum(header).appended_to(entries)
    yield orjson.dumps({"format": FORMAT, "version": VERSION, "session": header})[:-1] + b',"rounds":['
    for count, entry in enumerate(entries):
        yield b",\n" if count else b"\n"
        yield orjson.dumps(entry)
    yield b"\n]}\n"


def _entries(session: Session) -> Iterator[dict[str, Any]]:
    """Single rounds and, in a long log, runs."""
    previous, next_number = None, 0
    for page in pages(session.record, session.opened):
        # The rounds of a run are alike, and their numbers follow each other.
        for (alike, _), group in groupby(enumerate(page), lambda pair: (_run_of(pair[1]), pair[1].key - pair[0])):
            rows = [row for _, row in group]
            singles, follows = len(rows), rows[0].key % SPAN == next_number
            if alike and session.opened > RUNS_FROM and len(rows) > SHORTEST_RUN:
                singles = int(alike != previous or not follows)  # A run needs a round like its own before it.
            for round in map(read_round, rows[:singles]):
                yield _exported(session, round) | ({} if round.number == next_number else {"number": round.number})
                next_number = round.number + 1
            if rows[singles:]:
                yield {"run": _exported_run(Batch.of(rows[singles:]))}
            previous, next_number = alike, rows[-1].key % SPAN + 1


def _run_of(row: RoundRow) -> Any:
    """What the round shares with the others of its run, or None if it cannot be in a run."""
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


def write_record(session: Session, path: Path, format: str) -> None:
    """A line for each row of each round. `docs/history.md` lists the columns. Only this loads DuckDB."""
    from hedgerow.contract.panels import RecordQuery
    from hedgerow.history.tables.writer import check_width, write_table
    from hedgerow.sessions.panels import record as panel_record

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
    served, weights, algorithms = rounds.served, rounds.served.weights.mean(axis=1), {}
    live, backfilled = _set_apart(session, rounds)
    was_awake = ~np.isnan(np.fmax.reduce(live, axis=1))
    reasons = _reasons(session, page, rounds.starts, was_awake, weights)
    reasons[~was_awake & ~np.isnan(rounds.predictions).all(axis=1)] = np.nan  # The backfilled need no reason.
    if of_kind(session.changes, "switch"):
        algorithms["algorithm"] = np.array([views.algorithm_of(session, round) for round in page], object).repeat(sizes)
        # The rules' actions may differ in length. Padded to the longest, every page has the same columns.
        served = served._replace(actions=pad(served.actions, task.action_length(served.actions.shape[2], given=0), 0))
    return {
        "round": np.array([round.id for round in page], object).repeat(sizes),
        "row": np.arange(len(told)) - rounds.starts[:-1].repeat(sizes) + 1,
        "status": np.array([STATUSES[round.status] for round in page], object).repeat(sizes),
        "uploaded": (rounds.flags & UPLOADED != 0).repeat(sizes),
        "opened_at": opened_at,
        "closed_at": closed_at,
        **task.action_columns(served, names),
        **task.outcome_columns(told, names),
        "loss": losses,
        **books.ledger_columns(session, rounds.numbers.tolist()),
        "revision": np.ma.masked_equal(np.array([len(round.revisions) for round in page], np.int64).repeat(sizes), 0),
        **task.prediction_columns(live, names),
        **by_name("weight", names, weights),
        **{heading: Coded(codes, views.NO_WEIGHT) for heading, codes in by_name("no_weight", names, reasons).items()},
        **{heading.replace("prediction", "backfilled", 1): column for heading, column in backfilled.items()},
        **algorithms,
    }


def _set_apart(session: Session, rounds: Rounds) -> tuple[Array, Columns]:
    """The predictions that were made live, and the columns of those that were backfilled."""
    found = backfilled_in(session.changes, rounds.numbers.repeat(np.diff(rounds.starts)))
    if not found:
        return rounds.predictions, {}
    live, places = rounds.predictions.copy(), [session.roster.places[name] for name in found]
    had_weight = rounds.served.weights[:, :, places].any(axis=1)
    is_apart = (np.column_stack(list(found.values())) & ~had_weight)[:, None]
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
