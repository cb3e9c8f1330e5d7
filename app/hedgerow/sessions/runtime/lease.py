"""Long work on one session, done off the writer: hold it, stage rows in short commits, publish in a last one.

Other writes to a held session wait. Every step checks that the lease is still its own, so one that ran out,
because its server died or stalled, can do no harm, and the next holder clears what it staged.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from hedgerow.errors import UnavailableError
from hedgerow.sessions import persistence
from hedgerow.sessions.session import Session
from hedgerow.storage import session_index, tables
from hedgerow.storage.store import Store, Values
from hedgerow.storage.tables import SPAN, CheckpointRow
from hedgerow.storage.writer import GROUP_WEIGHT, StoreJob, Writer

TERM = 6.0
"""Seconds that a lease lasts unless it is renewed."""
STAGE_BYTES = 4 * 2**20
"""Written or erased in one commit, which other sessions' rounds wait for."""
_PIECES_AT_ONCE = 512
_ROW_BYTES = 200
_ROOM_A_ROW = 2**15
"""Erasing a row may write a few pages to the log, so few are erased at once on a full disk."""
_GONE: dict[str, Any] = {"id": None, "opened": 0, "position": 0, "pieces": 0, "due_at": None}
T = TypeVar("T")


class Staging:
    """Stores rows past a session's published end, a commit at a time, while the work goes on."""

    def __init__(self, submit: Callable[[Callable[[Store], None]], Future[None]]) -> None:
        self._submit, self._size = submit, 0
        self._rounds: list[Values] = []
        self._checkpoints: list[CheckpointRow] = []
        self.commit: Future[None] | None = None
        """The latest one, which may still be under way."""

    def add(self, rounds: Sequence[Values], checkpoints: list[CheckpointRow], array_bytes: int) -> None:
        size = array_bytes + _ROW_BYTES * len(rounds)
        self._checkpoints += checkpoints
        step = STAGE_BYTES * len(rounds) // size + 1
        for start in range(0, len(rounds) or 1, step):
            self._rounds += (some := rounds[start : start + step])
            self._size += size * len(some) // len(rounds) if rounds else size
            if self._size >= STAGE_BYTES:
                self._start_commit()

    def finish(self) -> None:
        if self._size:
            self._start_commit()
        if self.commit:
            self.commit.result()

    def _start_commit(self) -> None:
        rounds, checkpoints = self._rounds, self._checkpoints

        def add(store: Store) -> None:
            store.add_rounds(rounds)
            store.put_checkpoints(checkpoints)

        if self.commit:
            self.commit.result()
        self._rounds, self._checkpoints, self._size, self.commit = [], [], 0, self._submit(add)


class Lease:
    def __init__(self, writer: Writer, session_id: str | None = None, key: int = 0, frees_space: bool = False) -> None:
        self._writer, self._loop, self._frees_space = writer, asyncio.get_running_loop(), frees_space
        self.session_id, self.key, self.token = session_id, key, secrets.randbits(62)
        self._is_ours = self._has_staged = False
        self.published_position = self._published_cut = 0
        self.staging, self._successors = Staging(self._stage), AsyncExitStack()

    async def take(self) -> bool:
        """False while another holds the session."""
        previous = await self._submit(self._take)
        self._is_ours, self._has_staged = previous is not False, previous is not None
        return self._is_ours

    async def take_new(self, session: Session) -> None:
        """Stores a session that has no id until it is published."""
        await self._submit(
            lambda store: persistence.insert(store, session, id=None, opened=0, position=0, **self._terms())
        )
        self.key, self._is_ours, self._has_staged = persistence.record_of(session).key, True, True

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        renewing = asyncio.create_task(self._keep_renewing())
        try:
            await self._sweep()
            async with self._successors:
                yield
        finally:
            self._frees_space = True  # Work that has filled the disk must still be able to clear up.
            try:
                if self.staging.commit:  # Work that failed may have left one under way.
                    await asyncio.wait([asyncio.wrap_future(self.staging.commit)])
                if self._is_ours:
                    await self._sweep()
                    await self._mine(self._release)
            finally:
                renewing.cancel()

    async def hide(self, is_wanted: Callable[[Store], bool]) -> None:
        """Frees the session's id, if that is still wanted. The lease's end then erases all of it."""
        self._has_staged = True  # First, as a commit that seems to fail may still have happened.

        def free(store: Store) -> None:
            if is_wanted(store):
                session_index.remove(store, self.session_id or "")
                store.change_session(self.key, **_GONE)

        await self._mine(free)

    # These are for the thread that does the work.

    def successor(self) -> persistence.StoredRecord:
        """A record under a new key. If the session is published with it, the old one is erased."""
        old = persistence.record_of(self._session)
        blank = replace(self._session, record=(record := persistence.StoredRecord(old.store)))

        async def take() -> Lease:
            await (lease := Lease(self._writer)).take_new(blank)
            await self._successors.enter_async_context(lease.kept())
            return lease

        record.lease = self._wait(take())
        record.stored_summary, record.saved_changes, record.cut = old.stored_summary, -1, old.cut
        return record

    def attach(self, session: Session) -> None:
        """Lets the session's record stage what it is given."""
        self._session, persistence.record_of(session).lease = session, self
        if self.session_id:
            self.published_position, self._published_cut = session.position, session.cut
        if session.is_panel:
            persistence.record_of(session).pieces.stage = self._stage

    def publish(self, session: Session, release: bool = True) -> None:
        record = persistence.record_of(session)
        lease = record.lease or self  # It is a successor's, if the log was written anew.
        lease.staging.finish()
        has_leftovers = lease is not self or session.cut != self._published_cut
        if session.is_panel:
            record.pieces.prepare()

        def finish(store: Store) -> None:
            if self.session_id is None and any(store.lock_sessions([session.id])):
                raise UnavailableError(f"Session {session.id!r} was created during the import. Retry.")
            if lease is not self:
                lease._renew(store)
                store.change_session(self.key, **_GONE)
                store.change_session(lease.key, due_at=0)
            record.summary = None  # An attempt that was rolled back may have moved it on.
            # Saving reads the staged rounds, which the snapshot that the long work reads from cannot see.
            reader, record.store = record.store, store
            try:
                persistence.save(store, [session])
            finally:
                record.store = reader
            store.add_uploads(lease.key, record.new_uploads())
            store.change_session(lease.key, id=session.id, state_tag=session.engine.design.tag, cut=session.cut)
            if release:
                lease._release(store)

        self._has_staged |= has_leftovers
        release &= not has_leftovers or lease is not self  # Pruned rows are erased first, as the lease ends.
        self._wait(self._mine(finish))
        lease._is_ours = not release
        with suppress(UnavailableError):  # No one reads a piece that is dropped, so one that is left does no harm.
            for work in record.pieces.tidying() if session.is_panel else ():
                self._wait(self._submit(work, GROUP_WEIGHT))

    def _stage(self, work: Callable[[Store], None]) -> Future[None]:
        self._has_staged = True
        return asyncio.run_coroutine_threadsafe(self._mine(work, GROUP_WEIGHT), self._loop)

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _take(self, store: Store) -> Any:
        """The lease that ran out, None if there was none, or False if there is one still."""
        if self.session_id is not None:
            self.key = next((key for _, key, _ in store.lock_sessions([self.session_id])), 0)
            if not self.key:
                raise persistence.no_session(self.session_id)
        row = store.lease(self.key)
        if row is None or (row.held_until or 0) > time.time():
            return False
        store.change_session(self.key, version=row.version + 1, **self._terms())
        return row.holder

    def _release(self, store: Store) -> None:
        row = store.lease(self.key)
        if row and row.id is None:
            store.remove_session(self.key)
        else:
            store.change_session(self.key, holder=None, held_until=None)

    async def _sweep(self) -> None:
        """Erases the rows past the session's published end, and those before its cut."""

        def erase_some(store: Store) -> int:
            row = store.lease(self.key)
            assert row is not None
            most = int(min(store.room / _ROOM_A_ROW, SPAN)) + 1
            limit = min(max(STAGE_BYTES // max(row.size, 1_000), 10), most)
            return (
                store.erase(tables.rounds, self.key, row.opened, limit)
                or store.erase(tables.checkpoints, self.key, row.position + bool(row.id), limit)
                or store.erase(tables.pieces, self.key, row.pieces, min(_PIECES_AT_ONCE, most))
                or store.erase_pruned(self.key, row.cut, limit)
            )

        while self._has_staged:
            self._has_staged = bool(await self._mine(erase_some, GROUP_WEIGHT))

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(TERM / 4)
            with suppress(UnavailableError):
                await self._mine(lambda store: None)

    def _terms(self) -> dict[str, Any]:
        return {"holder": self.token, "held_until": time.time() + TERM}

    def _renew(self, store: Store) -> None:
        if not store.change_session(self.key, tables.sessions.c.holder == self.token, **self._terms()):
            raise UnavailableError("The session was taken over while this was at work. Retry.")

    async def _mine(self, work: Callable[[Store], T], weight: int = 1) -> T:
        def checked(store: Store) -> T:
            self._renew(store)
            return work(store)

        return await self._submit(checked, weight)

    async def _submit(self, work: Callable[[Store], T], weight: int = 1) -> T:
        result: T = await self._writer.submit(StoreJob(self.session_id, work, self._frees_space), weight)
        return result
