"""The index of sessions by task, tag and notice. A page of a list is one range of it, however many there are."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select, bindparam, func, select, tuple_

from hedgerow.storage.store import Store
from hedgerow.storage.tables import index_entries as entries
from hedgerow.storage.tables import sessions

EVERY_SESSION, ANY_NOTICE = "", "notice:any"


def keys_of(task: str, tags: Sequence[str], notices: Collection[str]) -> list[str]:
    """Those that a session is listed under."""
    keys = [EVERY_SESSION, f"task:{task}", *(f"tag:{tag}" for tag in tags)]
    return keys + [f"notice:{kind}" for kind in notices] + [ANY_NOTICE] * bool(notices)


class IndexChanges:
    """Gathers the changes of many sessions, to write them in a few statements."""

    def __init__(self) -> None:
        self._cleared: list[tuple[str]] = []
        self._added: list[tuple[str, str, float]] = []
        self._moved: list[tuple[float, str]] = []
        self._due: list[tuple[float, int]] = []

    def replace(self, session_id: str, keys: Sequence[str], lead: float, is_new: bool) -> None:
        self._cleared += [] if is_new else [(session_id,)]
        self._added += [(session_id, key, lead) for key in keys]

    def move(self, session_id: str, lead: float) -> None:
        self._moved.append((lead, session_id))

    def set_due(self, key: int, moment: float) -> None:
        self._due.append((moment, key))

    def __bool__(self) -> bool:
        return bool(self._added or self._moved or self._due)

    def write(self, store: Store) -> None:
        store.run_each(_clear, self._cleared)
        store.run_each(_add, self._added)
        store.run_each(_move, self._moved)
        store.run_each(_set_due, self._due)


def remove(store: Store, session_id: str) -> None:
    store.run_each(_clear, [(session_id,)])


def ids_by_name(store: Store, wanted: Sequence[str], after: str, limit: int, search: str = "") -> Sequence[str]:
    query = _having(wanted, search).where(entries.c.id > after).order_by(entries.c.id)
    return store.connection.scalars(query.limit(limit)).all()


def ids_by_lead(
    store: Store, wanted: Sequence[str], after: tuple[float, str] | None, limit: int, search: str, descending: bool
) -> Sequence[str]:
    order, query = (entries.c.lead, entries.c.id), _having(wanted, search)
    if after:
        query = query.where(tuple_(*order) < after if descending else tuple_(*order) > after)
    query = query.order_by(*(column.desc() if descending else column for column in order))
    return store.connection.scalars(query.limit(limit)).all()


def count(store: Store, key: str) -> int:
    return store.connection.scalar(select(func.count()).where(entries.c.key == key)) or 0


def summaries(store: Store, ids: Sequence[str]) -> dict[str, bytes | None]:
    query = select(sessions.c.id, sessions.c.summary).where(sessions.c.id.in_(ids))
    return dict(store.connection.execute(query).all())


def due(store: Store, now: float, limit: int) -> Sequence[str]:
    query = select(sessions.c.id).where(sessions.c.due_at <= now, sessions.c.id.is_not(None))
    return store.connection.scalars(query.order_by(sessions.c.due_at).limit(limit)).all()


def _having(wanted: Sequence[str], search: str) -> Select[Any]:
    """The first key's range is read, and the others are looked up, so the rarest should come first."""
    conditions: list[ColumnElement[bool]] = [entries.c.key == wanted[0]]
    for name in wanted[1:]:
        other = entries.alias()
        # PostgreSQL may turn EXISTS into a join that reads all of a common key. It leaves this a lookup.
        found = select(other.c.id).where(other.c.id == entries.c.id, other.c.key == name).scalar_subquery()
        conditions.append(found.is_not(None))
    if search:
        conditions.append(entries.c.id.icontains(search, autoescape=True))
    return select(entries.c.id).where(*conditions)


def _clear() -> Any:
    return entries.delete().where(entries.c.id == bindparam("wanted"))


def _add() -> Any:
    return entries.insert()


def _move() -> Any:
    return entries.update().values(lead=bindparam("lead")).where(entries.c.id == bindparam("wanted"))


def _set_due() -> Any:
    return sessions.update().values(due_at=bindparam("due_at")).where(sessions.c.key == bindparam("wanted"))
