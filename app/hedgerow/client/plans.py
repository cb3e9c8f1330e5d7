"""A call as a plan: a generator that yields steps, is sent their results, and returns the answer.

Plans never wait themselves, so the same one serves the blocking client, the asynchronous one and the learner.
"""

from collections.abc import Callable, Coroutine, Generator, Mapping, Sequence
from functools import update_wrapper
from pathlib import Path
from types import MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar, overload

if TYPE_CHECKING:
    from hedgerow.client import Client

P = ParamSpec("P")
Rest = ParamSpec("Rest")
T = TypeVar("T")

Plan = Generator[Any, Any, T]
"""A step is an `Exchange` with the server, seconds to pause for, or a slow function, which asyncio runs in a thread."""


class Ask(NamedTuple):
    """A request to the API."""

    method: str
    path: str
    body: Any = None
    query: Sequence[tuple[str, str]] = ()
    tables: Mapping[str, Path] | None = None
    download: Path | None = None
    """Where the answer goes, if it is not kept in memory."""
    long: bool = False
    """Whether its work grows with a table or a history."""
    notes: dict[str, Any] | None = None
    """Is filled with what the answer says beside its table."""


class Blocking:
    """Its calls return their answers."""

    def _run(self, plan: Plan[T]) -> T:
        result = None
        try:
            while True:
                result = self._take(plan.send(result))
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            plan.close()

    def _take(self, step: Any) -> Any:
        return step()


class Awaited:
    """Its calls are awaited."""

    async def _run(self, plan: Plan[T]) -> T:
        result = None
        try:
            while True:
                result = await self._take(plan.send(result))
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            plan.close()

    async def _take(self, step: Any) -> Any:
        import asyncio  # Imported here, so that a blocking client starts without it.

        return await (asyncio.to_thread(step) if callable(step) else asyncio.sleep(step))


class OneSession(Blocking):
    """Its calls take no session's id."""

    _session_id: str


class Call(Generic[P, T]):
    """Turns a plan into a method. Its owner's class decides whether it is awaited, and takes a session's id."""

    def __init__(self, plan: Callable[Concatenate[Any, P], Plan[T]]) -> None:
        self.__doc__ = plan.__doc__

        def method(owner: Any, /, *arguments: Any, **options: Any) -> Any:
            return owner._run(plan(owner, *arguments, **options))

        self._method = update_wrapper(method, plan)

    @overload
    def __get__(self, owner: None, _: type) -> Callable[..., Any]: ...

    @overload
    def __get__(self: "Call[Concatenate[str, Rest], T]", owner: OneSession, _: type) -> Callable[Rest, T]: ...

    @overload
    def __get__(self, owner: "Client", _: type) -> Callable[P, T]: ...

    @overload
    def __get__(self, owner: Awaited, _: type) -> Callable[P, Coroutine[Any, Any, T]]: ...

    def __get__(self, owner: Any, _: type) -> Any:
        if owner is None:
            return self._method
        method = MethodType(self._method, owner)
        return MethodType(method, owner._session_id) if isinstance(owner, OneSession) else method
