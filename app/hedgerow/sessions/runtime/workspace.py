"""What the writer does with a group of jobs: read their sessions once, apply each command, write once."""

import asyncio
import logging
import time
from collections import Counter, OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from hedgerow.contract.requests import NewSession
from hedgerow.errors import ConflictError, HedgerowError, UnavailableError
from hedgerow.learning.engine import Engine, KernelNotReadyError, ready_kernels_only
from hedgerow.sessions import persistence, views
from hedgerow.sessions.commands import Command, Create, IsLong, Open, Postponed, Settle
from hedgerow.sessions.events import FEWEST_COMMANDS, Events
from hedgerow.sessions.persistence import StoredRecord, record_of
from hedgerow.sessions.round import read_round
from hedgerow.sessions.session import Reply, Session, content_of
from hedgerow.storage.store import Store
from hedgerow.storage.writer import StoreJob

CACHE_BYTES = 64 * 2**20
BUDGET_SECONDS = 0.05
BUDGET_BYTES = 16 * 2**20
"""Of sessions read, of rounds read, and of rounds written, each."""
_SLOW_COMMAND = 0.005
_SMALL_SESSION = 2**18
_FEW = 32
"""Up to this many sessions or rounds are read at once, whatever their size."""


class IsHeld(Postponed):
    """Long work holds the session."""


class IsStale(Postponed):
    """The session must be rebuilt from its log."""


@dataclass
class NeedsKernel(Postponed):
    missing: KernelNotReadyError


class Budget:
    """How much one transaction may do, by the time that it really takes and the bytes that it stores.

    Once it is spent, only single commands on small sessions are still applied. The rest wait for the next one.
    """

    def __init__(self) -> None:
        self._started = self._latest = time.monotonic()
        self._bytes = 0
        self._slow: set[str] = set()
        self.is_spent = False

    def charge(self, session_id: str, stored_bytes: int) -> None:
        """Call it after each command."""
        now = time.monotonic()
        if now - self._latest > _SLOW_COMMAND:
            self._slow.add(session_id)
        self._latest = now
        self._bytes += stored_bytes
        self.is_spent = now - self._started > BUDGET_SECONDS or self._bytes > BUDGET_BYTES

    def has_room_for_one(self, session: Session | None) -> bool:
        is_small = session is not None and session.engine.footprint < _SMALL_SESSION and session.id not in self._slow
        return is_small and self._bytes < 4 * BUDGET_BYTES


class Workspace:
    """Remembers recent sessions, with their open rounds, so that most commands read nothing."""

    def __init__(self) -> None:
        self._cache: OrderedDict[str, Session] = OrderedDict()
        self._sizes: dict[str, int] = {}
        self._size = 0

    def forget(self) -> None:
        self._cache.clear()
        self._sizes.clear()
        self._size = 0

    def apply(self, store: Store, jobs: Sequence[Sequence[Command | Create] | StoreJob]) -> list[Any]:
        """A job is a store job, or commands to apply in order."""
        commands = [command for job in jobs if not isinstance(job, StoreJob) for command in job]
        if not store.exclusive and len(jobs) == 1 and (reply := self._apply_unlocked(store, commands)):
            return [[reply]]
        if not store.exclusive and (held := {job.session for job in jobs if isinstance(job, StoreJob) and job.session}):
            # All are locked at once, or replicas would deadlock.
            list(store.lock_sessions([*held, *{command.session for command in commands}]))
        (used, unread), budget = self._fetch(store, commands), Budget()
        results: list[Any] = [
            None if isinstance(job, StoreJob) else _apply_all(store, used, unread, job, budget) for job in jobs
        ]
        changed = [session for session in used.values() if persistence.has_changed(session)]
        persistence.save(store, changed)
        for session in changed:
            record_of(session).version += 1
        for session in used.values():
            self._remember(session)
        # Jobs in one group are concurrent, so store jobs may as well go last, when nothing is left unwritten.
        for place, job in enumerate(jobs):
            if isinstance(job, StoreJob):
                self._evict(job.session or "")
                try:
                    results[place] = job.work(store)
                except HedgerowError as error:
                    results[place] = error
        return results

    def _apply_unlocked(self, store: Store, commands: list[Command | Create]) -> Reply | None:
        """Applies a single round to the cached session, and checks on saving that the cache was right.

        That takes one round trip to PostgreSQL, where locking first takes six. None means that nothing was saved, and
        that the command must be applied in the usual way.
        """
        command = commands[0] if len(commands) == 1 else None
        # Without an id, a round could count twice when a lost connection leaves its commit in doubt.
        if not isinstance(command, Open | Settle) or command.round is None:
            return None
        session = self._cache.get(command.session)
        if session is None or not (record := record_of(session)).is_uncontested or session.engine.design.panel:
            return None
        record.store = store
        if isinstance(command, Open):
            record.known.setdefault(command.round, None)
        with suppress(HedgerowError):
            reply = _apply(store, {}, session, command)
            if isinstance(reply, Reply) and persistence.save_unlocked(store, session):
                record.version += 1
                self._remember(session)
                return reply
        self._evict(session.id)
        return None

    def _fetch(self, store: Store, commands: list[Command | Create]) -> tuple[dict[str, Session], set[str]]:
        """The commands' sessions, and the ids of those that there was no room to read."""
        names, cache = list(dict.fromkeys([command.session for command in commands])), self._cache
        if store.exclusive:
            used = {name: cache[name] for name in names if name in cache}
        else:
            locked = {name: state for name, *state in store.lock_sessions(names)}
            names = [name for name in names if name in locked]
            used = {name: cache[name] for name in names if name in cache and _state(cache[name]) == locked[name]}
            for session in used.values():
                record_of(session).is_uncontested = True
        unread, size = [name for name in names if name not in used], 0
        while unread and size < BUDGET_BYTES:
            for row in store.sessions(unread[:_FEW]):
                used[row.id] = persistence.read_session(store, row)
                size += used[row.id].engine.footprint
            del unread[:_FEW]
        records = {name: record_of(session) for name, session in used.items()}
        for record in records.values():
            record.store = store
        _read_ahead(store, records, commands)
        return used, set(unread)

    def _remember(self, session: Session) -> None:
        record = record_of(session)
        record.mark_saved(len(session.changes))
        self._evict(session.id)
        if record.is_held or session.is_stale:
            return
        size = session.engine.footprint + len(session.request) * 8 + len(record.known) * record.largest_open
        self._cache[session.id], self._sizes[session.id] = session, size
        self._size += size
        while self._size > CACHE_BYTES:
            self._evict(next(iter(self._cache)))

    def _evict(self, name: str) -> None:
        if self._cache.pop(name, None):
            self._size -= self._sizes.pop(name)


def _read_ahead(store: Store, records: dict[str, StoredRecord], commands: list[Command | Create]) -> None:
    """Reads the commands' rounds in one query. Those that there is no room for are read when they are needed."""
    wanted = {}
    for command in commands:
        round_id, record = getattr(command, "round", None), records.get(command.session)
        if round_id is not None and record and round_id not in record.known:
            record.known[round_id] = None
            wanted[record.key, round_id] = record
    fitting, total = list(wanted), 0
    if len(wanted) > _FEW:
        fitting = []
        for key, round_id, size in store.round_sizes(list(wanted)):
            if (total := total + size) < BUDGET_BYTES:
                fitting.append((key, round_id))
            else:
                del wanted[key, round_id].known[round_id]
    for found in store.rounds_by_id(fitting) if fitting else ():
        wanted[found.session, found.id].known[found.id] = read_round(found)


def _apply_all(
    store: Store, used: dict[str, Session], unread: set[str], commands: Sequence[Command | Create], budget: Budget
) -> list[Any]:
    """The results of the first commands, as many as the budget allows. That may be none."""
    results: list[Any] = []
    lists = _event_lists(used, commands, results) if len(commands) >= FEWEST_COMMANDS else {}
    for command in commands:
        if events := lists.get(command.session):
            if not budget.is_spent and events.add(command):
                continue
            events.play()
        session = used.get(command.session)
        if command.session in unread:
            break
        if budget.is_spent and not (len(commands) == 1 and budget.has_room_for_one(session)):
            break
        record = record_of(session) if session else None
        kept_before = record.kept_bytes if record else 0
        try:
            results.append(_apply(store, used, session, command))
        except HedgerowError as error:
            results.append(error.with_traceback(None))
        budget.charge(command.session, record.kept_bytes - kept_before if record else 0)
        if isinstance(results[-1], Postponed):
            break
    for name, events in lists.items():
        events.play()
        budget.charge(name, 0)
    return results


def _event_lists(
    used: dict[str, Session], commands: Sequence[Command | Create], results: list[Any]
) -> dict[str, Events]:
    counts = Counter([command.session for command in commands])
    busy = (used[name] for name, count in counts.items() if count >= FEWEST_COMMANDS and name in used)
    return {each.id: Events(each, results) for each in busy if not (each.is_stale or record_of(each).is_held)}


def _apply(store: Store, used: dict[str, Session], session: Session | None, command: Command | Create) -> Any:
    if session is None:
        if isinstance(command, Create):
            return _create(store, used, command)
        raise persistence.no_session(command.session)
    if record_of(session).is_held:
        return IsHeld()
    if isinstance(command, Create):
        return _unready(views.first_spec(session).setup.start()) or _retry_creation(session, command.request)
    if not session.engine.kernel.is_compiled and (unready := _unready(session.engine, command.rows)):
        return unready
    if session.is_stale:
        return IsStale()
    return IsLong() if command.is_long(session) else command.apply(session)


def _unready(engine: Engine, rows: int = 1) -> NeedsKernel | None:
    """The writer must not wait for a kernel, and asks before the command has changed anything."""
    try:
        with ready_kernels_only():
            engine.require(rows)
    except KernelNotReadyError as missing:
        return NeedsKernel(missing)
    return None


def _state(session: Session) -> list[int]:
    record = record_of(session)
    return [record.key, record.version]


def _create(store: Store, used: dict[str, Session], command: Create) -> Reply | NeedsKernel:
    session = Session.create(command.session, command.request, StoredRecord(store))
    if unready := _unready(session.engine):
        return unready
    session.weights = session.engine.weights()
    persistence.insert(store, session)
    used[session.id] = session
    return Reply(views.session_view(session), created=True)


def _retry_creation(session: Session, request: NewSession) -> Reply:
    first, again, answer = orjson.loads(session.request), content_of(request), views.creation_view(session)
    if differing := [field for field in first | again if first.get(field) != again.get(field)]:
        raise ConflictError(
            f"Session {session.id!r} already exists with other settings: {', '.join(differing)}. Send the same "
            "ones to retry, or use a new id.",
            stored=answer,
        )
    return Reply(answer)


log = logging.getLogger("hedgerow")


class Kernels:
    def __init__(self) -> None:
        # A thread for each kernel, so that one in the cache never queues behind one that is being compiled.
        self._threads = ThreadPoolExecutor(256, "kernel")
        self._preparing: dict[str, asyncio.Future[None]] = {}
        self._failed: dict[str, KernelNotReadyError] = {}

    async def prepare(self, missing: KernelNotReadyError) -> None:
        if missing.name not in self._preparing:
            self._preparing[missing.name] = asyncio.create_task(self._prepare(missing))
        await asyncio.shield(self._preparing[missing.name])

    async def check(self) -> None:
        """Tries again those that failed, since their sessions cannot be served without them."""
        for missing in list(self._failed.values()):
            await self.prepare(missing)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _prepare(self, missing: KernelNotReadyError) -> None:
        try:
            await asyncio.wrap_future(self._threads.submit(missing.prepare))
            self._failed.pop(missing.name, None)
        except Exception as error:
            self._failed[missing.name] = missing
            log.exception("kernel unavailable")
            cause = error.strerror if isinstance(error, OSError) else "see the server's log"
            raise UnavailableError(f"{missing.name} failed ({cause}). Retry later.") from None
        finally:
            del self._preparing[missing.name]
