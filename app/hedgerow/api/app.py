"""The application. It calls the API's endpoints directly, and leaves its pages and documents to FastAPI.

FastAPI's general way of filling an endpoint's arguments costs more than learning and storing a round does.
"""

import asyncio
import itertools
import json
import logging
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import IO, Any
from urllib.parse import parse_qsl

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.asyncexitstack import AsyncExitStackMiddleware
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hedgerow.api import history, panels, rounds, sessions, status  # noqa: F401 (They declare the routes.)
from hedgerow.api.access import Access
from hedgerow.api.bodies import BodyDeadlines, json_body, small_text, spooled, temporary_files, while_connected
from hedgerow.api.dashboard import add_dashboard
from hedgerow.api.openapi import MEDIA_TYPES, PROBLEM, add_docs
from hedgerow.api.routes import DECLARED, File, Route, find_route
from hedgerow.contract.base import ID_PATTERN, is_id
from hedgerow.contract.requests import read_query
from hedgerow.errors import HedgerowError, InvalidError, MethodError, NotFoundError, explain_faults
from hedgerow.sessions.runtime.service import Service
from hedgerow.sessions.session import Reply
from hedgerow.storage.database import Database

_IS_REQUEST_ID = re.compile(rb"[\w.:-]{1,64}").fullmatch
_NO_SNIFFING = b"x-content-type-options", b"nosniff"
_JSON = b"content-type", b"application/json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}
_CHUNK_BYTES = 2**20

log = logging.getLogger("hedgerow")
request_id: ContextVar[bytes | None] = ContextVar("request_id", default=None)


class Application:
    """Every request gets the access check, a request id, a problem answer if it fails, metrics and a log line."""

    def __init__(self, database: Database, access: Access, log_all: bool) -> None:
        self._pages, self._access = _Pages(database, access), access
        self._deadlines = BodyDeadlines()
        self._logged_from = 0 if log_all else 400
        self._prefix, self._count = secrets.token_hex(4).encode(), itertools.count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._pages(scope, receive, send)
        started, code, headers = perf_counter(), 0, dict(scope["headers"])
        name = headers.get(b"x-request-id")
        if name is None or not _IS_REQUEST_ID(name):
            name = b"%s-%d" % (self._prefix, next(self._count))
        request_id.set(name)

        def stamp(message: Message) -> Awaitable[None]:
            nonlocal code
            if not code:
                code = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", name), _NO_SNIFFING]
            return send(message)

        route, ids = find_route(scope["method"], scope["path"])
        try:
            self._access.check(scope["method"], scope["path"], headers, route)
            if route:
                await _serve(route, ids, scope, headers, self._deadlines.apply_to(receive), stamp)
            else:
                await self._pages(scope, self._deadlines.apply_to(receive), stamp)
        except ClientDisconnect:
            code = 499
        except Exception as error:
            refusal = self._refusal(error, scope)
            if not code:
                await refusal(scope, receive, stamp)
        seconds = perf_counter() - started
        status.request_seconds(getattr(route or scope.get("route"), "name", None) or "none", code).observe(seconds)
        if code >= self._logged_from:
            fields = {"method": scope["method"], "path": scope["path"][:400], "status": code}
            level = logging.ERROR if code >= 500 else logging.INFO
            log.log(level, "request", extra=fields | {"seconds": round(seconds, 6)})
        return None

    def _refusal(self, error: Exception, scope: Scope) -> Response:
        headers = None
        if isinstance(error, RequestValidationError):
            error = InvalidError(explain_faults(error.errors()))
        elif isinstance(error, HTTPException):
            error = NotFoundError("There is no such route. /docs lists them.", kind="no-route")
            if methods := ", ".join(self._methods_at(scope)):
                error, headers = MethodError(f"This route takes only the methods {methods}."), {"Allow": methods}
        elif not isinstance(error, HedgerowError):
            log.exception("request failed")
            name = (request_id.get() or b"").decode()
            error = HedgerowError(f"Hedgerow failed. Its log has the cause, under the request id {name}.")
        return Response(orjson.dumps(error.problem()), error.status, headers or _HEADERS.get(error.status), PROBLEM)

    def _methods_at(self, scope: Scope) -> list[str]:
        pages = (page for page in self._pages.routes if page.matches(scope)[0] is Match.PARTIAL)
        methods = {method for page in pages for method in getattr(page, "methods", ())}
        if scope["path"].startswith("/static/") and scope["method"] not in ("GET", "HEAD"):
            methods = {"GET", "HEAD"}
        return sorted(methods.union(route.method for route in DECLARED if route.match(scope["path"])))


class _Pages(FastAPI):
    """The dashboard and the OpenAPI document. It also runs the service."""

    def __init__(self, database: Database, access: Access) -> None:
        @asynccontextmanager
        async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Service]]:
            try:
                async with Service.running(database) as service:
                    yield {"service": service}
            finally:
                database.close()

        super().__init__(
            title="Hedgerow",
            version=status.VERSION,
            lifespan=lifespan,
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,
            telemetry={"tracing": False, "metrics": False, "logs": False},
        )
        add_docs(self)
        add_dashboard(self, access)

    def build_middleware_stack(self) -> ASGIApp:
        """Leaves out the layers that turn errors into answers, which the application does."""
        return AsyncExitStackMiddleware(self.router)


async def _serve(
    route: Route, given: dict[str, Any], scope: Scope, headers: dict[bytes, bytes], receive: Receive, send: Send
) -> None:
    """`given` starts as the ids in the path, and gets whatever else the endpoint needs."""
    for name, value in given.items():
        if not is_id(value):
            raise NotFoundError(f"There is no {name} {value[:200]!r}. Ids match {ID_PATTERN}.", kind=f"no-{name}")
    if "service" in route.needs:
        given["service"] = scope["state"]["service"]
    if route.query:
        given["query"] = read_query(route.query, parse_qsl(scope["query_string"].decode("latin-1"), True))
    if route.body:
        given["body"] = await json_body(route.body, headers, receive)
    if route.tables or route.stoppable or "scratch" in route.needs:
        answer = await _call_at_length(route, given, Request(scope, receive))
    else:
        answer = await route.endpoint(**given)
    if not isinstance(answer, Reply):
        return await (await _response(answer))(scope, receive, send)
    body = orjson.dumps(answer.answer)
    start = {"status": 201 if answer.created else 200, "headers": [_JSON, (b"content-length", b"%d" % len(body))]}
    await send({"type": "http.response.start", **start})
    return await send({"type": "http.response.body", "body": body})


async def _call_at_length(route: Route, given: dict[str, Any], request: Request) -> Reply | Response:
    async with temporary_files() as scratch, AsyncExitStack() as stack:
        if "scratch" in route.needs:
            given["scratch"] = scratch
        if route.takes_bytes and (text := await small_text(request)) is not None:
            given["table"] = text
        elif route.tables:
            given |= await stack.enter_async_context(
                spooled(request, given["service"], route.tables, route.table_bytes, not route.only_reads)
            )
        work = route.endpoint(**given)
        answer = await (while_connected(request, work) if route.stoppable else work)
        return answer if isinstance(answer, Reply) else await _response(answer)


async def _response(answer: Any) -> Response:
    """An answer is not checked against its model, which would cost more than a round does."""
    if isinstance(answer, Response):
        return answer
    if not isinstance(answer, File):
        return (
            Response(status_code=204)
            if answer is None
            else Response(orjson.dumps(answer), media_type=MEDIA_TYPES["json"])
        )
    content, headers = answer.content, {}
    if answer.name:
        headers["Content-Disposition"] = f'attachment; filename="{answer.name}"'
    if answer.notes:
        headers["Hedgerow-Notes"] = json.dumps(answer.notes)
    if isinstance(content, Path):
        content, headers["Content-Length"] = await asyncio.to_thread(_opened, content)
    if isinstance(content, bytes):
        return Response(content, headers=headers, media_type=MEDIA_TYPES[answer.format])
    return StreamingResponse(content, headers=headers, media_type=MEDIA_TYPES[answer.format])


def _opened(path: Path) -> tuple[bytes | Iterator[bytes], str]:
    """Its content and its size. A large file is opened at once, so its folder may go before it has been sent."""
    size = path.stat().st_size
    return path.read_bytes() if size <= _CHUNK_BYTES else _chunks(path.open("rb")), str(size)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")
