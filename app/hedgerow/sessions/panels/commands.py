"""A panel's calls, from their tables to their answers. The server and the in-process learner both make them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hedgerow.contract.panels import ForecastsQuery, OutcomesQuery, RecordQuery
from hedgerow.history import tables
from hedgerow.sessions.commands import Command
from hedgerow.sessions.panels.forecasts import serve
from hedgerow.sessions.panels.log import Log, all_or_nothing
from hedgerow.sessions.panels.outcomes import observe
from hedgerow.sessions.panels.record import read_record
from hedgerow.sessions.session import Session
from hedgerow.sessions.stored import LongReadError


@dataclass(slots=True)
class LongCall(Command):
    """It runs under the session's lease."""

    work: Callable[[Log], Any]

    def apply(self, session: Session) -> Any:
        with all_or_nothing(session) as log:
            return self.work(log)


@dataclass(slots=True)
class ShortCall(Command):
    """It runs on the writer, as a round does. It gives None, and changes nothing, if it turns out not to be short."""

    is_quick = True
    work: Callable[[Log], Any]

    def apply(self, session: Session) -> Any:
        try:
            with session.record.pieces.briefly(), all_or_nothing(session) as log:
                return self.work(log)
        except LongReadError:
            return None


def forecast(table: bytes | Path, query: ForecastsQuery, new_file: Callable[[], Path], log: Log) -> tuple[Path, Any]:
    """Gives the file with the answer, and what is said beside its rows."""
    task, experts = log.session.task, log.session.roster.names
    forecasts = tables.read_forecasts(table, query, task.name, task.fields.get("levels"), log.layout, experts=experts)
    tables.check_format(forecasts, query.format)
    answers, notes = serve(log, forecasts, query)
    tables.write_answer(forecasts, answers, answer := new_file(), query.format, notes)
    return answer, notes


def forecast_briefly(body: bytes, query: ForecastsQuery, log: Log) -> tuple[bytes, dict[str, Any]] | None:
    session = log.session
    forecasts = tables.short_forecasts(body, query, session.task.fields.get("levels"), log.layout, session.roster.names)
    if forecasts is None:
        return None
    answers, notes = serve(log, forecasts, query)
    return tables.answer_bytes(forecasts, answers, notes), notes


def tell(table: bytes | Path, query: OutcomesQuery, log: Log) -> dict[str, int]:
    return observe(log, tables.read_outcomes(table, query, log.layout), query)


def tell_briefly(body: bytes, query: OutcomesQuery, log: Log) -> dict[str, int] | None:
    outcomes = tables.short_outcomes(body, query, log.layout)
    return None if outcomes is None else observe(log, outcomes, query)


def record_page(session: Session, query: RecordQuery) -> dict[str, Any]:
    keys, answers, cursor = read_record(Log(session), query)
    return {"rows": tables.answer_rows(keys, answers), "next_cursor": cursor}


def write_record(session: Session, query: RecordQuery, path: Path) -> Path:
    keys, answers, _ = read_record(Log(session), query)
    tables.write_answer(keys, answers, path, query.format)
    return path
