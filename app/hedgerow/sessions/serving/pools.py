"""Threads for work off the writer. Each kind of work has its own, so that long work cannot crowd out short work."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import copy_context
from typing import TypeVar

from hedgerow.errors import UnavailableError

T = TypeVar("T")


class Pool:
    def __init__(self, name: str, threads: int) -> None:
        self._threads = ThreadPoolExecutor(threads, name)

    async def run(self, work: Callable[[], T], start_within: float = float("inf")) -> T:
        """Refuses work that has waited more than `start_within` seconds for a thread."""
        deadline = time.monotonic() + start_within

        def run_in_time() -> T:
            if time.monotonic() > deadline:
                raise UnavailableError("The server is overloaded. Retry shortly.", kind="overloaded")
            return work()

        return await asyncio.wrap_future(self._threads.submit(copy_context().run, run_in_time))

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)


class JobQueue:
    """Long jobs of one kind. A limited number are admitted, and two run at once, since each may need much memory."""

    def __init__(self, kind: str, limit: int) -> None:
        self._kind, self._limit, self._admitted = kind, limit, 0
        self._turns = asyncio.Semaphore(2)

    @asynccontextmanager
    async def admit(self) -> AsyncIterator[asyncio.Semaphore]:
        """Gives the turn that the job must take before it runs. It should first receive its body."""
        if self._admitted >= self._limit:
            raise UnavailableError(f"{self._limit} {self._kind} are under way. Retry shortly.", kind="overloaded")
        self._admitted += 1
        try:
            yield self._turns
        finally:
            self._admitted -= 1
