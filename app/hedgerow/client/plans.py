"""A call as a plan: a generator that yields steps, is sent their results, and returns the answer.

Plans never wait themselves, so the same one serves the blocking client and the asynchronous one.
"""

import io
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import httpx

if TYPE_CHECKING:
    from hedgerow.client import AsyncClient, Client

P = ParamSpec("P")
T = TypeVar("T")


@dataclass
class Exchange:
    """One attempt at a request. Its result is the response, or the transport's error."""

    request: httpx.Request
    download: Path | None
    body: io.BytesIO = field(default_factory=io.BytesIO)

    def sink(self, response: httpx.Response) -> AbstractContextManager[IO[bytes]]:
        return self.download.open("wb") if self.download and response.is_success else nullcontext(self.body)


Step = Exchange | float | Callable[[], Any]
"""A request to send, seconds to pause, or slow work that an event loop should leave to a thread."""
Plan = Generator[Step, Any, T]


class Call(Generic[P, T]):
    """Makes a plan a method: one that answers on a `Client`, and one to await on an `AsyncClient`."""

    def __init__(self, plan: Callable[Concatenate[Any, P], Plan[T]]) -> None:
        self._plan, self.__doc__ = plan, plan.__doc__

    @overload
    def __get__(self, client: None, owner: type) -> Self: ...

    @overload
    def __get__(self, client: "Client", owner: type) -> Callable[P, T]: ...

    @overload
    def __get__(self, client: "AsyncClient", owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...

    def __get__(self, client: Any, owner: type) -> Any:
        if client is None:
            return self
        plan = self._plan.__get__(client)
        return update_wrapper(lambda *args, **kwargs: client._run(plan(*args, **kwargs)), plan)


class FileBody(httpx.SyncByteStream, httpx.AsyncByteStream):
    """Streams a file, from its start again at each attempt."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            yield from iter(partial(file.read, 2**18), b"")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk
