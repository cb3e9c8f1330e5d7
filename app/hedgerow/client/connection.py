"""Where the server is, and how a request is repeated until it is answered."""

import io
import json
import os
import random
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

import httpx

from hedgerow.client.calls import Calls
from hedgerow.client.plans import Ask, Plan
from hedgerow.errors import HedgerowError, InvalidError, UnavailableError, error_for
from hedgerow.hosts import is_this_machine

DEFAULT_URL = "http://127.0.0.1:8000"
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 4.0
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)
_JITTER = random.SystemRandom()  # The `random` module's own generator may be seeded by the caller.


@dataclass
class Exchange:
    """One attempt at a request, as a step of a plan. Its result is the response, or the transport's error."""

    request: httpx.Request
    download: Path | None
    body: io.BytesIO = field(default_factory=io.BytesIO)

    def sink(self, response: httpx.Response) -> AbstractContextManager[IO[bytes]]:
        return self.download.open("wb") if self.download and response.is_success else nullcontext(self.body)


class Connection(Calls, Generic[Http]):
    _http_class: type[Http]

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float | None = 60.0,
        long_timeout: float | None = 3600.0,
        retry_for: float = 60.0,
        **httpx_options: Any,
    ) -> None:
        """`url` and `api_key` default to HEDGEROW_URL and HEDGEROW_API_KEY.

        `timeout` is how many seconds the server may be silent, and `long_timeout` the same for calls whose work
        grows with a table or a history. A request that fails in a way that may pass is repeated for `retry_for`
        seconds. Other options, such as `verify` or `proxy`, go to httpx.
        """
        address = _address(url or os.environ.get("HEDGEROW_URL") or DEFAULT_URL)
        self.url, self._retry_for = str(address.copy_with(userinfo=b"")).rstrip("/"), retry_for
        self._long_timeout = httpx.Timeout(timeout, read=long_timeout, write=long_timeout)
        if is_this_machine(address.host):
            # httpx would send these calls, with the key, through HTTP_PROXY. SSL_CERT_FILE still applies.
            httpx_options = {"trust_env": False, "verify": httpx.create_ssl_context(), **httpx_options}
        self._http: Http = self._http_class(base_url=address, timeout=timeout, **httpx_options)
        if key := (api_key or os.environ.get("HEDGEROW_API_KEY", "")).strip():
            if not (key.isascii() and key.isprintable()):
                raise InvalidError("The API key holds characters that a header cannot. Check how it was copied.")
            self._http.headers["Authorization"] = f"Bearer {key}"

    def _send(self, ask: Ask) -> Plan[bytes]:
        with ExitStack() as open_files:
            try:
                request = self._request(ask, open_files)
            except httpx.InvalidURL as error:
                raise InvalidError(f"The options do not fit in a URL ({error}). Send a long list in parts.") from None
            return (yield from self._repeat(ask, request))

    def _repeat(self, ask: Ask, request: httpx.Request) -> Plan[bytes]:
        """Sends the request until it is answered. That is safe, since whatever it creates already has an id.

        Its steps are exchanges, and between them the seconds to pause for.
        """
        pause, deadline = FIRST_PAUSE, None
        while True:
            exchange = Exchange(request, ask.download)
            result: httpx.Response | httpx.TransportError = yield exchange
            wait = _JITTER.uniform(pause / 2, pause)
            if isinstance(result, httpx.Response):
                if result.is_success:
                    if ask.notes is not None:
                        ask.notes.update(json.loads(result.headers.get("hedgerow-notes", "{}")))
                    return exchange.body.getvalue()
                error = _refusal(result, exchange.body.getvalue())
                if not isinstance(error, UnavailableError):
                    raise error
                asked_wait = _retry_after(result)
            else:
                cause = str(result).rstrip(".") or type(result).__name__
                error = UnavailableError(f"No answer from {self.url} ({cause}). Check that the server runs there.")
                error.__cause__, asked_wait = result, 0.0
            deadline = deadline or time.monotonic() + self._retry_for
            if (left := deadline - time.monotonic()) <= asked_wait:
                error.extra["sent"] = ask.body
                raise error
            yield min(asked_wait + wait, left)
            pause = min(2 * pause, LONGEST_PAUSE)

    def _request(self, ask: Ask, open_files: ExitStack) -> httpx.Request:
        """One table is the body itself, and several go in a form."""
        timeout = self._long_timeout if ask.long else self._http.timeout
        build = partial(self._http.build_request, ask.method, ask.path, params=tuple(ask.query), timeout=timeout)
        if ask.body is not None:
            return build(content=_encode(ask.body), headers={"Content-Type": "application/json"})
        if not ask.tables:
            return build()
        if len(ask.tables) > 1:
            return build(files={name: open_files.enter_context(path.open("rb")) for name, path in ask.tables.items()})
        (path,) = ask.tables.values()
        request = build(
            headers={"Content-Type": "application/octet-stream", "Content-Length": str(path.stat().st_size)}
        )
        request.stream = _FileBody(path)
        return request


class _FileBody(httpx.SyncByteStream, httpx.AsyncByteStream):
    """Streams a file, from its start again at each attempt."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            yield from iter(partial(file.read, 2**18), b"")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


def _refusal(response: httpx.Response, body: bytes) -> HedgerowError:
    """An answer from a proxy or another server may have any body."""
    if response.headers.get("content-type", "").startswith("application/problem+json"):
        with suppress(ValueError, TypeError, AttributeError):
            return error_for(response.status_code, json.loads(body))
    url, status = response.url.copy_with(userinfo=b"", query=None), response.status_code
    return error_for(status, {"detail": f"{url} answered {status} {response.reason_phrase}."})


def _address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise InvalidError(f"The server's URL must look like {DEFAULT_URL}.")
    return address


def _encode(body: Any) -> bytes:
    """Sends an infinity as it is, for the server to refuse. orjson would send null, which means a sleeping expert."""
    try:
        return json.dumps(body, separators=(",", ":")).encode()
    except TypeError as error:
        raise InvalidError(f"{error}. Send numbers, text, dicts, lists, arrays, series or frames.") from None


def _retry_after(response: httpx.Response) -> float:
    """The seconds to wait. The header gives either seconds or a date."""
    given = response.headers.get("retry-after", "0")
    try:
        seconds = (
            float(given) if given.isdigit() else (parsedate_to_datetime(given) - datetime.now(UTC)).total_seconds()
        )
    except (ValueError, TypeError):
        return 0.0
    return max(seconds, 0.0)
