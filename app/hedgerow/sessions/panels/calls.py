"""A panel's calls, from files to answers. The server and the in-process learner both make them."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import fields
from pathlib import Path
from typing import Any

from hedgerow.contract.panels import ForecastsQuery, OutcomesQuery, RecordQuery
from hedgerow.errors import InvalidError
from hedgerow.history.tables import answer_rows, check_format, read_forecasts, read_outcomes, write_answer
from hedgerow.sessions.panels import forecasting, observing, reading
from hedgerow.sessions.panels.log import Log
from hedgerow.sessions.session import Session


def log_of(session: Session) -> Log:
    if not session.is_panel:
        raise InvalidError(
            f"Session {session.id!r} is no panel, so it takes rounds and not rows by key. Create a panel with "
            '"panel": true.'
        )
    return Log(session)


def forecast(session: Session, table: Path, query: ForecastsQuery, answer: Path) -> None:
    """Writes the answer to a file."""
    log, task = log_of(session), session.task
    levels, experts = task.fields.get("levels"), session.roster.names
    forecasts = read_forecasts(table, query, task.name, levels, log.layout, experts=experts)
    check_format(forecasts, query.format)
    write_answer(forecasts, forecasting.serve(log, forecasts, query.weights), answer, query.format)


def observe(session: Session, table: Path, query: OutcomesQuery) -> dict[str, int]:
    log = log_of(session)
    outcomes = read_outcomes(table, query, log.layout)
    as_of = None if query.as_of is None else outcomes.calendar.parse(query.as_of, "as_of", any_zone=True)
    return observing.observe(log, outcomes, as_of)


def record_page(session: Session, query: RecordQuery) -> dict[str, Any]:
    keys, answers, cursor = reading.record(log_of(session), query)
    return {"rows": answer_rows(keys, answers), "next_cursor": cursor}


def write_record(session: Session, query: RecordQuery, path: Path) -> None:
    keys, answers, _ = reading.record(log_of(session), query)
    write_answer(keys, answers, path, query.format)


@contextmanager
def all_or_nothing(session: Session) -> Iterator[None]:
    """For a session in memory. A stored one is published only after its call has succeeded."""
    before, pieces = copy(session), session.record.pieces
    count, before.engine, before.changes = pieces.count, session.engine.copy(), list(session.changes)
    try:
        yield
    except BaseException:
        pieces.roll_back(count)
        for field in fields(session):
            setattr(session, field.name, getattr(before, field.name))
        raise
    pieces.commit()
