"""The Python client. `calls.py` says what each call sends, and these two classes carry it out."""

import time
from contextlib import aclosing, closing
from typing import Any, Self

import httpx

from hedgerow.client.calls import BatchError
from hedgerow.client.connection import Connection, Exchange
from hedgerow.client.plans import Awaited, Blocking

__all__ = ["AsyncClient", "BatchError", "Client"]


class Client(Connection[httpx.Client], Blocking):
    """A Hedgerow server, for code that blocks. Threads may share one."""

    _http_class = httpx.Client

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take(self, step: Any) -> Any:
        if not isinstance(step, Exchange):
            return step() if callable(step) else time.sleep(step)
        try:
            with closing(self._http.send(step.request, stream=True)) as response, step.sink(response) as sink:
                for chunk in response.iter_bytes():
                    sink.write(chunk)
        except httpx.TransportError as error:
            return error
        return response


class AsyncClient(Connection[httpx.AsyncClient], Awaited):
    """A Hedgerow server, for asyncio. Every call is awaited."""

    _http_class = httpx.AsyncClient

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _take(self, step: Any) -> Any:
        if not isinstance(step, Exchange):
            return await super()._take(step)
        try:
            async with aclosing(await self._http.send(step.request, stream=True)) as response:
                with step.sink(response) as sink:
                    async for chunk in response.aiter_bytes():
                        sink.write(chunk)
        except httpx.TransportError as error:
            return error
        return response
