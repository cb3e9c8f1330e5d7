"""The dashboard: its document and files, which are public, and its pages, which need the key."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from hedgerow.api.access import Access
from hedgerow.api.bodies import spooled, while_connected
from hedgerow.api.sessions import run_what_if
from hedgerow.contract.backtests import BacktestOptions
from hedgerow.contract.base import is_id
from hedgerow.contract.requests import TABLES, SessionQuery
from hedgerow.contract.steering import WhatIfOptions
from hedgerow.dashboard import session_page
from hedgerow.dashboard.backtest_page import backtest_result
from hedgerow.dashboard.display import display_of
from hedgerow.dashboard.pages import PAGE, PLOTLY_STYLES, STATIC, plotly_folder, render, sessions_page, shell
from hedgerow.dashboard.session_page import PanelView, experts_csv
from hedgerow.errors import NotFoundError
from hedgerow.sessions import lists
from hedgerow.sessions.persistence import record_of
from hedgerow.sessions.runtime.service import Service
from hedgerow.sessions.session import Session

_POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' {PLOTLY_STYLES}; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-store", "Referrer-Policy": "same-origin"}
_page = partial(HTMLResponse, headers=_HEADERS)

router = APIRouter(include_in_schema=False)
_shell = cache(shell)


async def _service(request: Request) -> Service:
    service: Service = request.state.service
    return service


async def _may_write(request: Request) -> bool:
    access: Access = request.app.state.access
    return access.may_write(dict(request.headers.raw))


async def _session_id(session: str) -> str:
    if not is_id(session):
        raise NotFoundError(f"There is no session {session[:200]!r}.", kind="no-session")
    return session


Sessions = Annotated[Service, Depends(_service)]
MayWrite = Annotated[bool, Depends(_may_write)]
SessionId = Annotated[str, Depends(_session_id)]


@router.get("/")
async def dashboard(request: Request) -> Response:
    return _page(_shell(request.app.state.access.needs_key))


@router.get("/dashboard/sessions")
async def show_sessions(query: Annotated[SessionQuery, Query()], request: Request, service: Sessions) -> Response:
    page = await service.read(lambda store: lists.list_sessions(store, query.model_copy(update={"limit": PAGE})))
    for summary in page["sessions"]:
        if display_of(summary).needs_report:
            with suppress(NotFoundError):  # It may have been deleted since it was listed.
                summary["metrics"] = await service.view_log(summary["id"], _metrics)
    return _page(sessions_page(page, request.query_params.multi_items(), request.app.state.access.needs_key))


@router.get("/dashboard/sessions/{session}")
async def show_session(
    session: SessionId, view: Annotated[PanelView, Query()], request: Request, service: Sessions, may_write: MayWrite
) -> Response:
    def show(found: Session) -> Response:
        # A round becomes overdue by waiting, so the page is stale after a minute even if nothing has happened.
        record = record_of(found)
        headers = {**_HEADERS, "ETag": f'"{record.key}-{record.version}-{time.time() // 60:.0f}"'}
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        return HTMLResponse(session_page.page_of(found, view, may_write), headers=headers)

    return await service.view(session, show)


@router.get("/dashboard/sessions/{session}/figures")
async def session_figures(session: SessionId, service: Sessions, series: str | None = None) -> Response:
    figures = await service.view(session, lambda found: session_page.session_figures(found, series))
    return Response(orjson.dumps([figure._asdict() for figure in figures]), media_type="application/json")


@router.get("/dashboard/sessions/{session}/what-if")
async def show_what_if(session: SessionId, request: Request, service: Sessions, may_write: MayWrite) -> Response:
    ranking = await while_connected(request, run_what_if(service, session, WhatIfOptions()))
    answer = orjson.loads(orjson.dumps(ranking))
    return _page(render("what_if.html", answer=answer, may_write=may_write))


@router.get("/dashboard/sessions/{session}/experts.csv")
async def download_experts(session: SessionId, service: Sessions) -> Response:
    content = await service.view(session, lambda found: experts_csv(session_page.report_of(found)))
    return Response(content, media_type="text/csv", headers=_HEADERS)


@router.post("/dashboard/backtests")
async def show_backtest(
    options: Annotated[BacktestOptions, Query()], request: Request, service: Sessions, may_write: MayWrite
) -> Response:
    from hedgerow.history.backtest import backtest  # DuckDB is loaded only by a server that reads tables.

    def show(check: Callable[[], None]) -> str:
        run = backtest(parts["table"], options, None, parts["outcomes"], parts["prices"], check)
        return backtest_result(run, can_go_live=may_write)

    async with spooled(request, service, TABLES) as parts:
        return _page(await while_connected(request, service.compute_until_cancelled(show)))


def _metrics(session: Session) -> dict[str, Any]:
    """They are empty for a session that has yet to be rebuilt, since the list must not wait for that."""
    return {} if session.is_stale else session_page.report_of(session)["metrics"]


class _Files(StaticFiles):
    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        """A browser asks again each time, so that an upgrade never meets an old script."""
        response = super().file_response(*args, **kwargs)
        response.headers["Cache-Control"] = "no-cache"
        return response


def add_dashboard(app: FastAPI, access: Access) -> None:
    app.state.access = access
    app.router.routes += router.routes
    app.mount("/static/dashboard", _Files(directory=STATIC))
    app.mount("/static/plotly", _Files(directory=plotly_folder()))
