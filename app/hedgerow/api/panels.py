"""Routes for panels: forecasts and outcomes by key, their repair, and a series' own weights.

Each imports the panels' code when it is called, so a server without panels never loads the readers of tables.
"""

from pathlib import Path
from typing import Any

from hedgerow.api.routes import File, Scratch, route
from hedgerow.contract import panels
from hedgerow.contract.panels import ForecastsQuery, OutcomesQuery, RecordQuery, Selection, WeightsQuery
from hedgerow.sessions.commands import QuickCall
from hedgerow.sessions.runtime.service import Service


@route("POST", "/v1/sessions/{session}/forecasts", panels.ForecastRows, formats=("csv", "parquet"))
async def combine_forecasts(
    service: Service, session: str, query: ForecastsQuery, table: bytes | Path, scratch: Scratch
) -> File:
    """Takes the experts' forecasts by series, cutoff and time, and answers with each row's action."""
    from hedgerow.sessions.panels import forecasts, log

    if isinstance(table, bytes) and query.format == "json":
        call = QuickCall(session, None, log.short_call(forecasts.forecast_briefly, table, query))
        short: Any = await service.apply(call)
        if short:
            return File(short[0], query.format, notes=short[1])
    answer, notes = await service.rework(session, log.long_call(forecasts.forecast, table, query, scratch.file))
    return File(answer, query.format, notes=notes)


@route("PUT", "/v1/sessions/{session}/outcomes", panels.OutcomesTold)
async def tell_outcomes(service: Service, session: str, query: OutcomesQuery, table: bytes | Path) -> Any:
    """Takes outcomes by series and time. Another value for a known one is a revision."""
    from hedgerow.sessions.panels import log, outcomes

    if isinstance(table, bytes):
        short = QuickCall(session, None, log.short_call(outcomes.tell_briefly, table, query))
        if counts := await service.apply(short):
            return counts
    return await service.rework(session, log.long_call(outcomes.tell, table, query))


@route("GET", "/v1/sessions/{session}/forecasts", panels.ForecastRows, formats=("csv", "parquet"))
async def read_forecasts(service: Service, session: str, query: RecordQuery, scratch: Scratch) -> dict[str, Any] | File:
    """The record, by series, cutoff and time."""
    from hedgerow.sessions.panels import record

    if query.status:  # Which rows are open is known only once the log has been learned.
        await service.view(session, lambda found: None)
    if query.format == "json":
        return await service.view_log(session, lambda found: record.record_page(found, query))
    async with service.long_job() as turn, turn:
        path = await service.view_long(session, lambda found: record.write_record(found, query, scratch.file()))
    return File(path, query.format)


@route("DELETE", "/v1/sessions/{session}/forecasts", panels.Voided)
async def void_forecasts(service: Service, session: str, query: Selection) -> Any:
    """Voids the rows that pass the filters. The weights become those of a panel that was never sent them."""
    from hedgerow.sessions.panels import log, replay

    return await service.rework(session, log.long_call(replay.repair, "void", query))


@route("DELETE", "/v1/sessions/{session}/outcomes", panels.Retracted)
async def retract_outcomes(service: Service, session: str, query: Selection) -> Any:
    """Takes back the outcomes that pass the filters. Their rows are open again, and their keys can be forecast."""
    from hedgerow.sessions.panels import log, replay

    return await service.rework(session, log.long_call(replay.repair, "retract", query))


@route("GET", "/v1/sessions/{session}/weights", panels.SeriesWeights)
async def read_series_weights(service: Service, session: str, query: WeightsQuery) -> dict[str, Any]:
    """One series' own weights, by horizon and by level."""
    from hedgerow.sessions.panels import reports

    return await service.view(session, lambda found: reports.series_weights(found, query))
