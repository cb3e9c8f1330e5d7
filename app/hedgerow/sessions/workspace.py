"""What the writer does with a group of jobs: read their sessions once, apply each step, write once."""

import secrets
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import orjson

from hedgerow.contract.requests import NewSession
from hedgerow.errors import ConflictError, HedgerowError
from hedgerow.learning.setup import Setup
from hedgerow.sessions import stored, views
from hedgerow.sessions.round import OPEN
from hedgerow.sessions.session import Reply, Session, content_of
from hedgerow.sessions.settling import SettledError
from hedgerow.sessions.stored import StoredRecord, record_of
from hedgerow.storage.store import Store

Action = Callable[[Session, Any, Any], Reply]
Step = tuple[str, str | None, Action | None, Any]
"""A session's id, a round's id, what to do, and the request. With no action, the session is created."""
Chore = Callable[[Store], Any]
"""Other work for the writer. It refuses, if at all, before it changes anything that matters."""

CACHE_BYTES = 64 * 2**20
_KEPT_ROUNDS = 64
_EXPERTS_A_JOB = 200_000
"""Summed over its steps. A job on wide sessions ends early, so that other sessions get their turn."""


class DetourError(Exception):
    """A step that must wait for work off the writer. The steps after it have not been tried."""


class HeldError(DetourError):
    """Long work holds the session."""


class ColdError(DetourError):
    """The session's kernel is not compiled yet."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup


class Workspace:
    """Remembers recent sessions, with their open rounds, so that most steps read nothing."""

    def __init__(self) -> None:
        self._cache: OrderedDict[str, Session] = OrderedDict()
        self._sizes: dict[str, int] = {}
        self._size = 0

    def forget(self) -> None:
        self._cache.clear()
        self._sizes.clear()
        self._size = 0

    def apply(self, store: Store, jobs: Sequence[list[Step] | tuple[str | None, Chore]]) -> list[Any]:
        """A job is a list of steps, or a chore with the id of the session that it changes."""
        steps = [step for job in jobs if isinstance(job, list) for step in job]
        if not store.exclusive and (held := {job[0] for job in jobs if isinstance(job, tuple) and job[0]}):
            list(store.lock_sessions([*held, *{step[0] for step in steps}]))  # All at once, or replicas deadlock.
        used = self._fetch(store, steps)
        results: list[Any] = [self._steps(store, used, job) if isinstance(job, list) else None for job in jobs]
        changed = [session for session in used.values() if _has_changed(session)]
        stored.save(store, changed)
        for session in changed:
            record_of(session).version += 1
        for session in used.values():
            self._remember(session)
        # Jobs in one group are concurrent, so chores may as well go last, when nothing is left unwritten.
        for place, job in enumerate(jobs):
            if isinstance(job, tuple):
                self._evict(job[0] or "")
                try:
                    results[place] = job[1](store)
                except HedgerowError as error:
                    results[place] = error
        return results

    def _fetch(self, store: Store, steps: list[Step]) -> dict[str, Session]:
        names, cache = {step[0] for step in steps}, self._cache
        if store.exclusive:
            used = {name: cache[name] for name in names if name in cache}
        else:
            locked = list(store.lock_sessions(list(names)))
            names = {row[0] for row in locked}
            used = {name: cache[name] for name, *state in locked if name in cache and _state(cache[name]) == state}
        for row in store.sessions(list(names - used.keys())):
            used[row[1]] = stored.read_session(store, row)
        records = {name: record_of(session) for name, session in used.items()}
        wanted = {}
        for name, round_id, _, _ in steps:
            if round_id is not None and (record := records.get(name)) and round_id not in record.known:
                record.known[round_id] = None
                wanted[record.key, round_id] = record
        for row in store.rounds_by_id(list(wanted)):
            record = wanted[row[1], row[2]]
            record.known[row[2]] = stored.read_round(row, record.lanes)
        for record in records.values():
            record.store = store
        return used

    def _steps(self, store: Store, used: dict[str, Session], steps: list[Step]) -> list[Reply | Exception]:
        results: list[Reply | Exception] = []
        experts = 0
        for name, round_id, action, request in steps:
            if experts > _EXPERTS_A_JOB:
                break
            session = used.get(name)
            try:
                if session is not None:
                    experts += session.learner.experts
                    if record_of(session).is_held:
                        raise HeldError
                    if not session.learner.setup.is_compiled:
                        raise ColdError(session.learner.setup)
                if action is None:
                    results.append(
                        _retry_creation(session, request) if session else _create(store, used, name, request)
                    )
                elif session is None:
                    raise stored.no_session(name)
                else:
                    results.append(action(session, round_id, request))
            except HedgerowError as error:
                results.append(error.with_traceback(None))
            except (DetourError, SettledError) as detour:
                results.append(detour.with_traceback(None))
                break
        return results

    def _remember(self, session: Session) -> None:
        record = record_of(session)
        for round in record.changed.values():
            round.is_stored = True
        record.changed, record.checkpoints, record.saved_changes = {}, [], len(session.changes)
        rounds = [round for round in record.known.values() if round and round.status == OPEN][-_KEPT_ROUNDS:]
        record.known = {round.id: round for round in rounds}
        self._evict(session.id)
        if record.is_held:
            return
        size = session.learner.footprint + len(session.request) * 8
        size += sum([1_000 + round.predictions.nbytes + round.served.nbytes for round in rounds])
        self._cache[session.id], self._sizes[session.id] = session, size
        self._size += size
        while self._size > CACHE_BYTES:
            self._evict(next(iter(self._cache)))

    def _evict(self, name: str) -> None:
        if self._cache.pop(name, None):
            self._size -= self._sizes.pop(name)


def creation(request: NewSession, session_id: str | None) -> Step:
    return session_id or secrets.token_hex(8), None, None, request


def _state(session: Session) -> list[int]:
    record = record_of(session)
    return [record.key, record.version]


def _has_changed(session: Session) -> bool:
    record = record_of(session)
    return bool(record.changed) or len(session.changes) != record.saved_changes


def _create(store: Store, used: dict[str, Session], name: str, request: NewSession) -> Reply:
    session = Session.create(name, request, StoredRecord(store))
    if not session.learner.setup.is_compiled:
        raise ColdError(session.learner.setup)
    stored.insert(store, session)
    used[name] = session
    return 201, views.session_view(session)


def _retry_creation(session: Session, request: NewSession) -> Reply:
    first, again, answer = orjson.loads(session.request), content_of(request), views.creation_view(session)
    if differing := [field for field in first | again if first.get(field) != again.get(field)]:
        raise ConflictError(
            f"Session {session.id!r} already exists with other settings: {', '.join(differing)}. Send the same "
            "ones to retry, or use a new id.",
            stored=answer,
        )
    return 200, answer
