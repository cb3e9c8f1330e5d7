"""Routes for panels: forecasts and outcomes by key."""

from pathlib import Path
from typing import Any

from hedgerow.api.routes import File, Scratch, route
from hedgerow.contract.panels import ForecastRows, ForecastsQuery, OutcomesQuery, OutcomesTold, RecordQuery
from hedgerow.sessions.panels.commands import Forecast, Observe
from hedgerow.sessions.serving.service import Service


@route("POST", "/v1/sessions/{session}/forecasts", ForecastRows, formats=("csv", "parquet"))
async def combine_forecasts(
    service: Service, session: str, query: ForecastsQuery, table: bytes | Path, scratch: Scratch
) -> File:
    """Takes the experts' forecasts by series, cutoff and time, and answers with each row's action."""
    answer = scratch.file()
    await service.apply_long(Forecast(session, None, _as_file(table, scratch), query, answer))
    return File(answer, query.format)


@route("PUT", "/v1/sessions/{session}/outcomes", OutcomesTold)
async def tell_outcomes(
    service: Service, session: str, query: OutcomesQuery, table: bytes | Path, scratch: Scratch
) -> Any:
    """Takes outcomes by series and time. Another value for a known one is a revision."""
    return await service.apply_long(Observe(session, None, _as_file(table, scratch), query))


@route("GET", "/v1/sessions/{session}/forecasts", ForecastRows, formats=("csv", "parquet"))
async def read_forecasts(service: Service, session: str, query: RecordQuery, scratch: Scratch) -> dict[str, Any] | File:
    """The record, by series, cutoff and time."""
    from hedgerow.sessions.panels import calls  # A server without panels never loads the readers of tables.

    if query.format == "json":
        return await service.view_log(session, lambda found: calls.record_page(found, query))
    path = scratch.file()
    async with service.long_job() as turn, turn:
        await service.view_long(session, lambda found: calls.write_record(found, query, path))
    return File(path, query.format)


def _as_file(table: bytes | Path, scratch: Scratch) -> Path:
    if isinstance(table, Path):
        return table
    (path := scratch.file("table")).write_bytes(table)
    return path
