"""Long work on one session, done off the writer: hold it, stage rows in short commits, publish in a last one.

Other writes to a held session wait. Every step checks that the lease is still its own, so one that ran out,
because its server died or stalled, can do no harm, and the next holder clears what it staged.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from hedgerow.errors import UnavailableError
from hedgerow.sessions import stored
from hedgerow.sessions.session import Session
from hedgerow.storage import marks, pieces, tables
from hedgerow.storage.store import Store, Values
from hedgerow.storage.tables import SPAN, CheckpointRow, Piece
from hedgerow.storage.writer import GROUP_WEIGHT, Chore, Writer

TERM = 6.0
"""Seconds that a lease lasts unless it is renewed."""
STAGE_BYTES = 4 * 2**20
"""Written or erased in one commit, which other sessions' rounds wait for."""
_PIECES_AT_ONCE = 512
_ROOM_A_ROW = 2**15
"""Erasing a row may write a few pages to the log, so few are erased at once on a full disk."""
T = TypeVar("T")


class Lease:
    def __init__(self, writer: Writer, session_id: str | None = None, key: int = 0, frees_space: bool = False) -> None:
        self._frees_space = frees_space
        self._writer, self._loop = writer, asyncio.get_running_loop()
        self.session_id, self.key, self.token = session_id, key, secrets.randbits(62)
        self._is_ours = self._has_staged = False

    async def take(self) -> bool:
        """False while another holds the session."""
        previous = await self._chore(self._take)
        self._is_ours, self._has_staged = previous is not False, previous is not None
        return self._is_ours

    async def take_new(self, session: Session) -> None:
        """Stores a session that has no id until it is published."""
        await self._chore(lambda store: stored.insert(store, session, id=None, **self._terms()))
        self.key, self._is_ours, self._has_staged = stored.record_of(session).key, True, True

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        renewing = asyncio.create_task(self._keep_renewing())
        try:
            await self._sweep()
            yield
        finally:
            self._frees_space = True  # Work that has filled the disk must still be able to clear up.
            try:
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
                marks.remove(store, self.session_id or "")
                store.change_session(self.key, id=None, opened=0, position=0, pieces=0, review_at=None)

        await self._mine(free)

    # These are for the thread that does the work.

    def stage(self, rounds: Sequence[Values], checkpoints: list[CheckpointRow]) -> None:
        self.start_staging(rounds, checkpoints).result()

    def start_staging(self, rounds: Sequence[Values], checkpoints: list[CheckpointRow]) -> Future[None]:
        def add(store: Store) -> None:
            store.add_rounds(rounds)
            store.add_checkpoints(checkpoints)

        self._has_staged = True
        return asyncio.run_coroutine_threadsafe(self._mine(add, GROUP_WEIGHT), self._loop)

    def attach(self, session: Session) -> None:
        """Lets a panel stage its pieces as they come."""

        def stage(some: list[Piece]) -> Future[None]:
            self._has_staged = True
            add = self._mine(partial(pieces.add, session=self.key, added=some), GROUP_WEIGHT)
            return asyncio.run_coroutine_threadsafe(add, self._loop)

        if session.is_panel:
            stored.record_of(session).pieces.stage = stage

    def publish(self, session: Session, uploads: dict[str, bytes] | None = None, release: bool = True) -> None:
        record = stored.record_of(session)
        last_pieces = record.pieces.unwritten() if session.is_panel else []
        replacing = record.pieces.replacing if session.is_panel else []

        def finish(store: Store) -> None:
            if self.session_id is None and any(store.lock_sessions([session.id])):
                raise UnavailableError(f"Session {session.id!r} was created during the import. Retry.")
            if record.checkpoints:
                store.erase(tables.checkpoints, self.key, record.checkpoints[0].position)
            record.filing = None  # An attempt that was rolled back may have moved it on.
            stored.save(store, [session])
            if session.is_panel:
                pieces.add(store, self.key, last_pieces)
                pieces.drop_replaced(store, self.key, replacing[:_PIECES_AT_ONCE])
                store.change_session(self.key, pieces=record.pieces.count)
            store.add_uploads(self.key, uploads or {})
            store.change_session(self.key, id=session.id, state_tag=session.engine.design.tag)
            if release:
                self._release(store)

        self._wait(self._mine(finish))
        self._is_ours = not release
        with suppress(UnavailableError):  # No one reads a piece that is replaced, so one that is left does no harm.
            for start in range(_PIECES_AT_ONCE, len(replacing), _PIECES_AT_ONCE):
                drop = partial(
                    pieces.drop_replaced, session=self.key, replacing=replacing[start : start + _PIECES_AT_ONCE]
                )
                self._wait(self._chore(drop, GROUP_WEIGHT))

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _take(self, store: Store) -> Any:
        """The lease that ran out, None if there was none, or False if there is one still."""
        if self.session_id is not None:
            self.key = next((key for _, key, _ in store.lock_sessions([self.session_id])), 0)
            if not self.key:
                raise stored.no_session(self.session_id)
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

    async def _mine(self, work: Callable[[Store], T], weight: int = 1) -> T:
        def checked(store: Store) -> T:
            if not store.change_session(self.key, tables.sessions.c.holder == self.token, **self._terms()):
                raise UnavailableError("The session was taken over while this was at work. Retry.")
            return work(store)

        return await self._chore(checked, weight)

    async def _chore(self, work: Callable[[Store], T], weight: int = 1) -> T:
        result: T = await self._writer.submit(Chore(self.session_id, work, self._frees_space), weight)
        return result
