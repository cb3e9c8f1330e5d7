"""Routes that take or give files: uploads, backtests, exports and imports.

The readers of tables are imported where they are used, so that a server which reads none never loads DuckDB.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hedgerow import limits
from hedgerow.api.routes import File, Scratch, route
from hedgerow.contract import answers
from hedgerow.contract.backtests import Backtest, BacktestOptions, NewFromTable
from hedgerow.contract.export import ExportQuery, ImportQuery, PruneQuery
from hedgerow.contract.steering import UploadOptions
from hedgerow.sessions.bulk.exports import write_export
from hedgerow.sessions.corrections import prune
from hedgerow.sessions.runtime.service import Service
from hedgerow.sessions.session import Reply, Session


@route("POST", "/v1/sessions/{session}/history", answers.Uploaded)
async def upload_history(
    service: Service, session: str, query: UploadOptions, table: Path, outcomes: Path | None, prices: Path | None
) -> Reply:
    """Learns from a table of past rounds: all of it or none. Rounds that the session has are skipped."""
    return await service.upload(session, table, query, outcomes, prices)


@route("DELETE", "/v1/sessions/{session}/history", answers.Pruned)
async def prune_history(service: Service, session: str, query: PruneQuery) -> Reply:
    """Erases what was settled before a time. The report's totals and the present weights stay."""
    return await service.rework(session, lambda found: prune(found, query), frees_space=True)


@route("POST", "/v1/sessions/from-table", answers.Uploaded, creates=True)
async def create_session_from_table(
    service: Service, query: NewFromTable, table: Path, outcomes: Path | None, prices: Path | None
) -> Reply:
    """Creates the session that a backtest of the table would run, whole or not at all. The same again answers 200."""
    from hedgerow.sessions.bulk.upload import create_from_table

    return await create_from_table(service, table, query, outcomes, prices)


@route("POST", "/v1/backtests", Backtest, only_reads=True, stoppable=True)
async def run_backtest(
    service: Service, query: BacktestOptions, table: Path, outcomes: Path | None, prices: Path | None
) -> dict[str, Any]:
    """Ranks the algorithms on a table, beside baselines and the oracles of hindsight. Nothing is stored."""
    from hedgerow.history.backtest import backtest

    def run(check: Callable[[], None]) -> dict[str, Any]:
        return backtest(table, query, None, outcomes, prices, check).answer

    return await service.compute_until_cancelled(run)


@route("GET", "/v1/sessions/{session}/export", formats=("json", "csv", "parquet"))
async def export_session(service: Service, session: str, query: ExportQuery, scratch: Scratch) -> File:
    """The whole session at one moment, or its record as a table."""

    def write(found: Session) -> Path:
        path = scratch.file()
        if query.format == "json":
            write_export(found, path)
        else:
            from hedgerow.sessions.bulk.exports import write_record

            write_record(found, path, query.format)
        return path

    async with service.long_job() as turn, turn:
        return File(await service.view_long(session, write), query.format, f"{session}.{query.format}")


@route("POST", "/v1/sessions/import", answers.Session, creates=True, table_bytes=limits.IMPORT_BYTES)
async def import_session(service: Service, query: ImportQuery, table: Path) -> Reply:
    """Restores an exported session, whole or not at all. Sending the same again answers 200."""
    return await service.restore(table, query.id)
