"""Creating a session from a table of past rounds. It appears with all of them, or not at all."""

from functools import partial
from pathlib import Path

from hedgerow.contract.backtests import BacktestOptions, NewFromTable, SetupOptions
from hedgerow.contract.requests import NewSession
from hedgerow.errors import parse
from hedgerow.history.backtest.plan import history_for, plan, plan_panel
from hedgerow.history.tables import PanelHistory
from hedgerow.history.tables.files import open_grid
from hedgerow.sessions import stored
from hedgerow.sessions.serving.service import Service
from hedgerow.sessions.session import Reply, Session
from hedgerow.sessions.uploads.upload import upload_for
from hedgerow.tasks import TASKS


async def create_from_table(
    service: Service, path: Path, options: NewFromTable, outcomes: Path | None, prices: Path | None
) -> Reply:
    request = await service.compute(partial(_request, path, options, outcomes, prices))
    session = await service.read(lambda store: Session.create(options.id, request, stored.StoredRecord(store)))
    upload = await service.compute(partial(upload_for, session, path, options, outcomes, prices))
    return await service.build(session, upload.learn, upload.digest)


def _request(path: Path, options: NewFromTable, outcomes: Path | None, prices: Path | None) -> NewSession:
    """The session that a backtest of the table would run."""
    setup_fields = set(SetupOptions.model_fields)
    backtest = BacktestOptions(**options.model_dump(include=setup_fields, exclude_unset=True))
    history = history_for(path, backtest, outcomes, prices)
    reading = history.forecasts.reading if isinstance(history, PanelHistory) else history[1]
    algorithm = options.algorithm or TASKS[reading.task].default_algorithm
    backtest.algorithm = [algorithm]
    own = options.model_dump(exclude={*setup_fields, "algorithm"}) | {"tags": options.tags or None}
    if isinstance(history, PanelHistory):
        return parse(NewSession, plan_panel(history.forecasts, backtest)[0][algorithm].filled | own)
    experts = _in_column_order(reading.experts, path, options)
    return parse(NewSession, plan(history[0], backtest)[0][algorithm].filled | own | {"experts": experts})


def _in_column_order(experts: list[str], path: Path, options: NewFromTable) -> list[str]:
    """A reading sorts them, but whoever sends a bare array will expect the order of their own columns."""
    with open_grid(path, options) as grid:
        named = [name for column in grid.names for name in (column, column.rpartition(":")[0].strip())]
    known = set(experts)
    return list(dict.fromkeys([*(name for name in named if name in known), *experts]))
