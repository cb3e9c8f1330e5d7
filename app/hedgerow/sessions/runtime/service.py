"""The use cases as the API calls them. Short writes go to the writer, and all else to threads."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import copy_context
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

from hedgerow import limits
from hedgerow.contract.tables import HistoryOptions
from hedgerow.errors import HedgerowError, NotFoundError, UnavailableError
from hedgerow.learning.engine import KernelNotReadyError, ready_kernels_only
from hedgerow.sessions import lists, persistence
from hedgerow.sessions.bulk.imports import Import
from hedgerow.sessions.commands import Command, Create, Postponed
from hedgerow.sessions.replay import rebuild
from hedgerow.sessions.runtime.lease import Lease
from hedgerow.sessions.runtime.workspace import IsHeld, IsStale, Kernels, NeedsKernel, Workspace
from hedgerow.sessions.session import Reply, Session
from hedgerow.storage import session_index
from hedgerow.storage.database import READERS, Database
from hedgerow.storage.store import Store
from hedgerow.storage.writer import Health, StoreJob, Writer

WAIT_FOR_SESSION = 600.0
"""Seconds that a write waits for a session that long work holds. A holder that has died is replaced far sooner."""
WAIT_FOR_READER = 3.0
SHORT_READ_BYTES = 4 * 2**20
"""Of rounds, which a read may go through before it counts as long."""
TIDY_EVERY = 30.0
REFRESH_EVERY, REFRESHES_AT_ONCE = 2.0, 32
T = TypeVar("T")

log = logging.getLogger("hedgerow")


class Service:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.writer = Writer(database, Workspace())
        self._readers, self._long_work, self._kernels = Pool("reader", READERS), Pool("long", 64), Kernels()
        self._long_reads = JobQueue("long reports and pages", limits.LONG_READS)
        self._long_writes = JobQueue("uploads, imports and large calls to panels", limits.LONG_JOBS)
        self._analyses = JobQueue("backtests and exports", limits.LONG_JOBS)
        read_once = partial(self.read, lambda store: store.held_until(""))
        self.check = Health(self.writer, read_once, self._kernels.check).check

    @classmethod
    @asynccontextmanager
    async def running(cls, database: Database) -> AsyncIterator["Service"]:
        service = cls(database)
        if database.exclusive:  # Whoever held a session was an earlier run of this server.
            await service.writer.submit(StoreJob(None, Store.end_leases, frees_space=True))
        tidying, refreshing = asyncio.create_task(service._tidy()), asyncio.create_task(service._refresh_notices())
        try:
            yield service
        finally:
            tidying.cancel()
            refreshing.cancel()
            await service.writer.close()
            service._readers.close()
            service._kernels.close()

    def long_job(self, writes: bool = False) -> AbstractAsyncContextManager[asyncio.Semaphore]:
        """Jobs that write have a queue of their own, so that no backtest can keep a live panel's call waiting."""
        return (self._long_writes if writes else self._analyses).admit()

    async def apply(self, command: Command | Create) -> Reply:
        (result,) = await self.apply_some([command])
        if isinstance(result, HedgerowError):
            raise result
        reply: Reply = result
        return reply

    async def apply_some(self, commands: Sequence[Command | Create]) -> list[Any]:
        """Applies the first commands in order, as many as make one job, and gives their results or errors."""
        results: list[Any] = []
        while not results:
            results = await self.writer.submit(commands, len(commands), len(commands) == 1 and commands[0].is_quick)
            if results and isinstance(results[-1], Postponed):
                postponed = results.pop()
                results += await self._clear_the_way(postponed, commands[len(results)])
        return results

    async def read(self, work: Callable[[Store], T]) -> T:
        """For short work. It is started again if it needs a kernel that is not loaded."""
        return await self._read(partial(self._readers.run, start_within=WAIT_FOR_READER), work)

    async def read_long(self, work: Callable[[Store], T]) -> T:
        """For work that has taken its turn among the long jobs."""
        return await self._read(self._long_work.run, work)

    async def view_long(self, session_id: str, work: Callable[[Session], T]) -> T:
        """The same, for work on one session's facts."""
        return await self.read_long(lambda store: work(persistence.load(store, session_id)))

    async def compute(self, work: Callable[[], T]) -> T:
        """For long work that needs no database."""
        return await self._long_work.run(work)

    async def compute_until_cancelled(self, work: Callable[[Callable[[], None]], T]) -> T:
        """The same, for work that often calls the check that it is given, which raises once nobody waits for it."""
        is_cancelled = threading.Event()

        def check() -> None:
            if is_cancelled.is_set():
                raise UnavailableError("The caller has gone.")

        running = asyncio.create_task(self._long_work.run(partial(work, check)))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            is_cancelled.set()
            await asyncio.gather(running, return_exceptions=True)  # It keeps its turn and its files until it stops.
            raise

    async def view_until_cancelled(self, session_id: str, work: Callable[[Session, Callable[[], None]], T]) -> T:
        """The same, for work on one session's facts."""

        def in_transaction(check: Callable[[], None]) -> T:
            with self.database.reading() as store:
                return work(persistence.load(store, session_id), check)

        return await self.compute_until_cancelled(in_transaction)

    async def _read(self, run: Callable[[Callable[[], T]], Awaitable[T]], work: Callable[[Store], T]) -> T:
        def in_transaction() -> T:
            with self.database.reading() as store, ready_kernels_only():
                return work(store)

        while True:
            try:
                return await run(in_transaction)
            except KernelNotReadyError as missing:
                await self._kernels.prepare(missing)

    async def view_log(self, session_id: str, work: Callable[[Session], T]) -> T:
        """For work that reads only a session's facts, and so need not wait for a rebuild.

        Work that turns out to read many rounds is started again among the long reads.
        """

        def within(allowance: float, store: Store) -> T:
            session = persistence.load(store, session_id)
            persistence.record_of(session).allowance = allowance
            return work(session)

        with suppress(persistence.LongReadError):
            return await self.read(partial(within, SHORT_READ_BYTES))
        async with self._long_reads.admit() as turn, turn:
            return await self.read_long(partial(within, math.inf))

    async def view(self, session_id: str, work: Callable[[Session], T]) -> T:
        while not (
            found := await self.view_log(session_id, lambda session: [] if session.is_stale else [work(session)])
        ):
            await self._refresh(session_id)
        return found[0]

    async def rework(self, session_id: str, work: Callable[[Session], T], frees_space: bool = False) -> T:
        """Does long work on a session, which no one else changes meanwhile."""
        async with self._held(session_id, frees_space) as lease:
            return await self._long_work.run(partial(self._work_on, lease, work))

    def _work_on(self, lease: Lease, work: Callable[[Session], T]) -> T:
        with self.database.reading() as store:
            row = store.session(lease.key)
            if row is None:
                raise UnavailableError("The session was deleted while this was at work. Retry.")
            store.end_snapshot()
            session = persistence.read_session(store, row)
            lease.attach(session)
            if session.is_stale:
                rebuild(session)
                lease.publish(session, release=False)
                session = persistence.load(store, session.id)
                lease.attach(session)
                store.end_snapshot()
            return _publish(lease, session, work)

    async def _refresh(self, session_id: str) -> None:
        """Rebuilds a stale session, as all long work does first."""
        await self.rework(session_id, lambda session: None)

    async def upload(
        self,
        session_id: str,
        path: Path,
        options: HistoryOptions,
        outcomes: Path | None = None,
        prices: Path | None = None,
    ) -> Reply:
        from hedgerow.sessions.bulk.upload import upload_for  # Only now is DuckDB loaded.

        session = await self.view_log(session_id, lambda session: session)
        upload = await self.compute(partial(upload_for, session, path, options, outcomes, prices))
        return await self.rework(session_id, upload.learn)

    async def restore(self, path: Path, session_id: str | None) -> Reply:
        job = await self.read_long(lambda store: Import(path, session_id, persistence.StoredRecord(store)))
        return await self.build(job.session, job.restore, job.digest)

    async def build(self, session: Session, work: Callable[[Session], Reply], digest: str) -> Reply:
        """Fills a new session from a file. It appears whole or not at all. The same again gets the first answer."""

        def fill() -> Reply:
            with self.database.reading() as store:
                store.end_snapshot()
                persistence.record_of(session).store = store
                lease.attach(session)
                return Reply(_publish(lease, session, work).answer, created=True)

        repeated = partial(self.read, partial(persistence.first_answer, session, digest))
        if first := await repeated():
            return first
        await (lease := Lease(self.writer)).take_new(session)
        try:
            async with lease.kept():
                return await self._long_work.run(fill)
        except UnavailableError:
            # A retry may have started while the first call was still at work, and then only one of them gets the id.
            if first := await repeated():
                return first
            raise

    async def delete(self, session_id: str, request_id: str | None) -> None:
        """A request with an id acts once, so that its retry spares a session that was created again."""

        def is_new(store: Store) -> bool:
            return not request_id or store.note_deletion(sha256(f"{session_id} {request_id}".encode()).hexdigest())

        try:
            async with self._held(session_id, frees_space=True) as lease:
                await lease.hide(is_new)
        except NotFoundError:
            if await self.writer.submit(StoreJob(None, is_new, frees_space=True)):
                raise

    async def _clear_the_way(self, postponed: Postponed, command: Command | Create) -> list[Any]:
        """Gives the command's result, or none where it can now be tried again."""
        try:
            if isinstance(postponed, NeedsKernel):
                await self._kernels.prepare(postponed.missing)
            elif isinstance(postponed, IsHeld):
                await self._wait_for(command.session)
            elif isinstance(postponed, IsStale):
                await self._refresh(command.session)
            elif isinstance(command, Command):
                return [await self.rework(command.session, command.apply)]
        except UnavailableError:
            raise
        except HedgerowError as error:
            return [error]
        return []

    @asynccontextmanager
    async def _held(self, session_id: str, frees_space: bool = False) -> AsyncIterator[Lease]:
        lease, pause = Lease(self.writer, session_id, frees_space=frees_space), _patience(session_id)
        while not await lease.take():
            await pause()
        async with lease.kept():
            yield lease

    async def _wait_for(self, session_id: str) -> None:
        """Until no one holds the session. A lease that has run out is cleared."""
        pause = _patience(session_id)
        while (until := await self.read(lambda store: store.held_until(session_id))) is not None:
            if until < time.time():
                async with self._held(session_id):
                    return
            await pause()

    async def _refresh_notices(self) -> None:
        """Looks again at the sessions in which a round may have become overdue by the clock."""
        while True:
            due: Sequence[str] = ()
            try:
                due = await self.read(lambda store: session_index.due(store, time.time(), REFRESHES_AT_ONCE))
                await asyncio.gather(
                    *(self.writer.submit(StoreJob(name, partial(lists.refresh_notices, name))) for name in due)
                )
            except HedgerowError:
                due = ()  # The database is away, or a session has just been deleted.
            except Exception:
                due = ()
                log.exception("refreshing notices failed")
            await asyncio.sleep(0 if len(due) == REFRESHES_AT_ONCE else REFRESH_EVERY)

    async def _tidy(self) -> None:
        """Clears what the long work of a server that died left behind."""
        while True:
            try:
                for key in await self.read(lambda store: store.held_sessions(time.time())):
                    if await (lease := Lease(self.writer, key=key, frees_space=True)).take():
                        async with lease.kept():
                            pass
            except UnavailableError:
                pass
            except Exception:
                log.exception("tidying failed")
            await asyncio.sleep(TIDY_EVERY)
            with suppress(UnavailableError):
                await self.check()  # The writer mends some faults when it meets them, which an idle one would not.


def _patience(session_id: str) -> Callable[[], Awaitable[None]]:
    started = time.monotonic()

    async def pause() -> None:
        waited = time.monotonic() - started
        if waited > WAIT_FOR_SESSION:
            raise UnavailableError(
                f"Session {session_id!r} is busy with an upload or a correction. Retry.", kind="session-busy"
            )
        await asyncio.sleep(min(0.002 + waited / 4, 0.2))

    return pause


def _publish(lease: Lease, session: Session, work: Callable[[Session], T]) -> T:
    result = work(session)
    if persistence.has_changed(session) or persistence.record_of(session).new_uploads():
        lease.publish(session)
    return result


class Pool:
    """Threads for one kind of work, so that long work cannot crowd out short work."""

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
