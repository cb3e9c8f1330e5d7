"""Group commit: one thread takes all the jobs that are queued, commits them once, and only then answers.

When a quick job comes alone to an idle server, the event loop waits for it, but only for a moment, so that a disk that
hangs never holds up the loop. Being woken in the usual way would take longer than the job does.

On a busy server, a group's answers wait until the next group goes to disk. The event loop then sends them while the
writer is idle, where it would otherwise fight the writer for the interpreter.
"""

import asyncio
import math
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from hedgerow import limits
from hedgerow.errors import UnavailableError
from hedgerow.storage.database import LOCK_TIMEOUT, Database, RaceError
from hedgerow.storage.store import Store

STUCK_AFTER = 10.0
"""Seconds in one transaction after which those who wait are told to retry."""
GROUP_WEIGHT = 1_000
"""Operations in one commit, so that small jobs never wait long behind large ones."""
FRESH_FOR = 1.0
"""Seconds for which a probe's result is reused. Callers need no key, so they must not be able to load the writer."""
_RACE_TRIES = 5
_FAST_COMMIT = _BRIEF_WAIT = 0.002

_Item = tuple[Any, int, asyncio.Future[Any]]
"""A job, its weight and its answer."""
_Answers = tuple[Sequence[asyncio.Future[Any]], Sequence[Any]]
"""The futures and the results of a group that is on disk."""


class StoreJob(NamedTuple):
    """A job that works on the store itself. It refuses, if at all, before it changes anything that matters."""

    session: str | None
    """The id of the session that it changes, if it changes one."""
    work: Callable[[Store], Any]
    frees_space: bool = False
    """Whether it is a step of erasing something, which must work on a full disk."""


class Worker(Protocol):
    def apply(self, store: Store, jobs: Sequence[Any]) -> list[Any]:
        """Gives each job's result or error. It may be called again with the same jobs."""

    def forget(self) -> None:
        """Drops what it remembers, since the transaction failed."""


class Writer:
    def __init__(self, database: Database, worker: Worker) -> None:
        self._database, self._worker = database, worker
        self._loop = asyncio.get_running_loop()
        self._queue: queue.SimpleQueue[_Item | None] = queue.SimpleQueue()
        self.waiting: set[asyncio.Future[Any]] = set()
        self._busy_since: float | None = None
        self._is_calm = False
        """Whether the latest commit was of one job, and fast."""
        self._kept_back: _Item | None = None
        self._unsent: _Answers | None = None
        self._sent: queue.SimpleQueue[_Answers] = queue.SimpleQueue()
        self._is_awaited = False
        """Whether the event loop is waiting on `_sent`, and so needs no waking."""
        self.failed_at = -math.inf
        """When the database last refused a transaction."""
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)
        self._thread.start()
        self._watch()

    def submit(self, job: Any, weight: int = 1, is_quick: bool = False) -> asyncio.Future[Any]:
        """The future is done once the job's transaction is on disk."""
        if len(self.waiting) >= limits.QUEUE or self._stuck:
            raise UnavailableError("The server is overloaded. Retry shortly with the same ids.", kind="overloaded")
        future = self._loop.create_future()
        if is_quick and self._is_calm and not self.waiting:
            self._kept_back = job, weight, future
            self._loop.call_soon(self._wait_briefly)  # Requests that have already arrived get to join it first.
        else:
            self._hand_over()
            self._queue.put((job, weight, future))
        self.waiting.add(future)
        return future

    async def close(self) -> None:
        """Finishes what was accepted."""
        self._timer.cancel()
        self._hand_over()
        self._queue.put(None)
        await asyncio.to_thread(self._thread.join, STUCK_AFTER)

    def _hand_over(self) -> None:
        if self._kept_back:
            self._queue.put(self._kept_back)
            self._kept_back = None

    def _wait_briefly(self) -> None:
        if self._kept_back:
            self._is_awaited = True
            self._hand_over()
            with suppress(queue.Empty):
                self._answer(*self._sent.get(timeout=_BRIEF_WAIT))
            self._is_awaited = False
            self._answer_sent()

    def _answer_sent(self) -> None:
        while not self._sent.empty():
            self._answer(*self._sent.get())

    def _watch(self) -> None:
        self._stuck = time.monotonic() - (self._busy_since or time.monotonic()) > STUCK_AFTER
        if self._stuck:
            error = UnavailableError("The database is not answering. Retry with the same ids.", kind="storage")
            self._answer(list(self.waiting), [error] * len(self.waiting))
        self._timer = self._loop.call_later(0.5, self._watch)

    def _run(self) -> None:
        while item := self._queue.get():
            group, weight = [item], item[1]
            while weight < GROUP_WEIGHT and not self._queue.empty():
                if (item := self._queue.get()) is None:
                    self._queue.put(None)
                    break
                group.append(item)
                weight += item[1]
            jobs, _, futures = zip(*group, strict=True)
            if self._unsent and (weight > len(group) or not self._database.begin_without_waiting()):
                self._send()
            results = self._commit_timed(jobs)
            self._send()
            self._unsent = futures, results
            if self._queue.empty():
                self._send()
        self._send()

    def _send(self) -> None:
        unsent, self._unsent = self._unsent, None
        if unsent:
            self._sent.put(unsent)
            if not self._is_awaited:
                self._loop.call_soon_threadsafe(self._answer_sent)

    def _commit_timed(self, jobs: Sequence[Any]) -> list[Any]:
        self._busy_since, self._is_calm = (started := time.monotonic()), False
        results = self._commit(jobs)
        self._busy_since = None
        self._is_calm = len(jobs) == 1 and time.monotonic() - started < _FAST_COMMIT and self._queue.empty()
        return results

    def _commit(self, jobs: Sequence[Any], tries: int = _RACE_TRIES) -> list[Any]:
        try:
            with self._database.writing(all(map(_frees_space, jobs))) as store:
                results = self._worker.apply(store, jobs)
                self._send()
                return results
        except Exception as error:
            self._worker.forget()
            if isinstance(error, RaceError) and tries > 1:
                return self._commit(jobs, tries - 1)
            if is_unavailable := type(error) is UnavailableError:
                self.failed_at = time.monotonic()
            if len(jobs) == 1:
                return [error]
            # A job that broke the transaction harms no other when alone, and one that frees space may then find room.
            return [error if is_unavailable and not _frees_space(job) else self._commit([job])[0] for job in jobs]

    def _answer(self, futures: Sequence[asyncio.Future[Any]], results: Sequence[Any]) -> None:
        self.waiting.difference_update(futures)
        for future, result in zip(futures, results, strict=True):
            if future.done():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)


def _frees_space(job: Any) -> bool:
    return isinstance(job, StoreJob) and job.frees_space


class Health:
    """Whether sessions can be served."""

    def __init__(self, writer: Writer, *other_checks: Callable[[], Awaitable[object]]) -> None:
        """Each of the other checks raises `UnavailableError` where it finds a fault."""
        self._writer, self._other_checks = writer, other_checks
        self._probe: asyncio.Task[str | None] | None = None
        self._probed_at = -math.inf

    async def check(self) -> None:
        now = time.monotonic()
        # On a disk that is nearly full, the probe's small write may fit where a round's does not.
        if now - self._writer.failed_at < FRESH_FOR:
            raise UnavailableError("The database has just refused a write. See the server's log.", kind="storage")
        if self._probe is None or (self._probe.done() and now - self._probed_at > FRESH_FOR):
            self._probe, self._probed_at = asyncio.create_task(self._find_fault()), now
        if not self._probe.done():
            await asyncio.wait([self._probe], timeout=max(self._probed_at + LOCK_TIMEOUT + 1 - now, 0))
        if not self._probe.done():
            raise UnavailableError("The database is not answering, or the server is overloaded.", kind="storage")
        if fault := self._probe.result():
            raise UnavailableError(fault)

    async def _find_fault(self) -> str | None:
        try:
            await self._writer.submit(StoreJob(None, Store.touch))
            for check in self._other_checks:
                await check()
        except UnavailableError as error:
            return error.detail
        return None
