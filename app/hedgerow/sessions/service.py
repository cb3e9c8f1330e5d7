"""The use cases as the API calls them. Short writes go to the writer, and all else to threads."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from hedgerow import limits
from hedgerow.contract.tables import HistoryOptions
from hedgerow.errors import HedgerowError, UnavailableError
from hedgerow.sessions import correcting, stored
from hedgerow.sessions.importing import Import
from hedgerow.sessions.lease import Lease
from hedgerow.sessions.session import Reply, Session
from hedgerow.sessions.settling import SettledError
from hedgerow.sessions.workspace import Action, ColdError, HeldError, Step, Workspace
from hedgerow.storage.database import READERS, Database
from hedgerow.storage.health import Health
from hedgerow.storage.store import Store
from hedgerow.storage.writer import Writer

WAIT_FOR_SESSION = 20.0
"""Seconds that a write waits for a session that long work holds."""
WAIT_FOR_READER = 3.0
TIDY_EVERY = 30.0
T = TypeVar("T")

log = logging.getLogger("hedgerow")


class Service:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.writer = Writer(database, Workspace())
        self._readers = ThreadPoolExecutor(READERS, "reader")
        self.check = Health(database, self.writer).check
        self._long_jobs = 0
        self._turns = asyncio.Semaphore(2)  # Tables are large, so few are in memory at once.

    @classmethod
    @asynccontextmanager
    async def running(cls, database: Database) -> AsyncIterator["Service"]:
        service = cls(database)
        if database.exclusive:  # Whoever held a session was an earlier run of this server.
            await service.writer.submit((None, Store.end_leases))
        tidying = asyncio.create_task(service._tidy())
        try:
            yield service
        finally:
            tidying.cancel()
            await service.writer.close()
            service._readers.shutdown(cancel_futures=True)

    async def write(self, step: Step) -> Reply:
        (result,) = await self.write_some([step])
        if isinstance(result, HedgerowError):
            raise result
        return result

    async def write_some(self, steps: list[Step]) -> list[Reply | HedgerowError]:
        """Applies the first steps in order, as many as make one job, and gives their results."""
        results: list[Any] = []
        while not results:
            replay = next((place for place, step in enumerate(steps) if step[2] is correcting.correct), len(steps))
            results = await self.writer.submit(steps[:replay], replay) if replay else [SettledError()]
            if not isinstance(results[-1], tuple | HedgerowError):
                detour = results.pop()
                results += await self._detour(detour, steps[len(results)])
        return results

    async def read(self, work: Callable[[Store], T]) -> T:
        deadline = time.monotonic() + WAIT_FOR_READER

        def run() -> T:
            if time.monotonic() > deadline:
                raise UnavailableError("The server is overloaded. Retry shortly.")
            with self.database.reading() as store:
                return work(store)

        return await asyncio.get_running_loop().run_in_executor(self._readers, run)

    async def view(self, session_id: str, work: Callable[[Session], T]) -> T:
        return await self.read(lambda store: work(stored.load(store, session_id)))

    async def rework(self, session_id: str, work: Callable[[Session, Lease], T]) -> T:
        """Does long work on a session, which no one else changes meanwhile."""
        async with self._held(session_id) as lease:
            return await asyncio.to_thread(self._work_on, lease, work)

    def _work_on(self, lease: Lease, work: Callable[[Session, Lease], T]) -> T:
        with self.database.reading() as store:
            row = store.session(lease.key)
            if row is None:
                raise UnavailableError("The session was deleted while this was at work. Retry.")
            store.end_snapshot()
            return work(stored.read_session(store, row), lease)

    async def upload(self, session_id: str, path: Path, options: HistoryOptions) -> Reply:
        from hedgerow.sessions.upload import Upload  # DuckDB is loaded only by a server that reads tables.

        task = await self.view(session_id, lambda session: session.learner.task)
        upload = await asyncio.to_thread(Upload, path, options, task)
        return await self.rework(session_id, upload.learn)

    async def restore(self, path: Path, session_id: str | None) -> Reply:
        job = await self.read(lambda store: Import(path, session_id, store))
        if first := await self.read(job.repeated):
            return first
        lease = Lease(self.writer)
        await lease.take_new(job.session)
        async with lease.kept():
            return await asyncio.to_thread(job.restore, self.database, lease)

    async def delete(self, session_id: str) -> None:
        async with self._held(session_id) as lease:
            await lease.hide()

    @asynccontextmanager
    async def long_job(self) -> AsyncIterator[asyncio.Semaphore]:
        """Admits work on a file. It then takes a turn, but not while a slow client is still sending."""
        if self._long_jobs >= limits.LONG_JOBS:
            raise UnavailableError(f"{limits.LONG_JOBS} uploads, backtests and exports are under way. Retry shortly.")
        self._long_jobs += 1
        try:
            yield self._turns
        finally:
            self._long_jobs -= 1

    async def _detour(self, detour: Exception, step: Step) -> list[Reply | HedgerowError]:
        """Gives the step's result, or none where the way is now clear to try it again."""
        session_id, round_id, action, request = step
        try:
            if isinstance(detour, ColdError):
                await asyncio.to_thread(getattr, detour.setup, "kernel")
            elif isinstance(detour, HeldError):
                await self._wait_for(session_id)
            else:
                replay: Action = correcting.correct if action is correcting.correct else correcting.withdraw
                return [await self.rework(session_id, _publishing(replay, round_id, request))]
        except UnavailableError:
            raise
        except HedgerowError as error:
            return [error]
        return []

    @asynccontextmanager
    async def _held(self, session_id: str) -> AsyncIterator[Lease]:
        lease, pause = Lease(self.writer, session_id), _patience(session_id)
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

    async def _tidy(self) -> None:
        """Clears what the long work of a server that died left behind."""
        while True:
            try:
                for key in await self.read(lambda store: store.held_sessions(time.time())):
                    if await (lease := Lease(self.writer, key=key)).take():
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
            raise UnavailableError(f"Session {session_id!r} is busy with an upload or a correction. Retry.")
        await asyncio.sleep(min(0.002 + waited / 4, 0.2))

    return pause


def _publishing(action: Action, round_id: str | None, request: Any) -> Callable[[Session, Lease], Reply]:
    def work(session: Session, lease: Lease) -> Reply:
        reply = action(session, round_id, request)
        if stored.record_of(session).changed:
            lease.publish(session)
        return reply

    return work
