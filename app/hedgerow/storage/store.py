"""Every query, within one transaction."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, count
from typing import Any

from sqlalchemy import (
    ClauseElement,
    ColumnElement,
    Compiled,
    Connection,
    Dialect,
    Select,
    Table,
    bindparam,
    column,
    exists,
    func,
    select,
    values,
)

from hedgerow.storage.tables import (
    SPAN,
    CheckpointRow,
    RoundProgress,
    RoundRow,
    SessionProgress,
    SessionRow,
    checkpoints,
    deletions,
    pieces,
    rounds,
    sessions,
    uploads,
)

Values = Sequence[Any]
"""A row's, in the order of its columns."""
_DELETIONS_KEPT = 7 * 24 * 3600
_IDLE = 0
"""libpq's status for a connection that is in no transaction."""
_SUMMARIES = select(*(column for column in sessions.c if column.name not in ("request", "state")))
_MOST_AT_ONCE = 512
_ROWS_A_STATEMENT = 32


class Store:
    def __init__(self, connection: Connection, exclusive: bool, room: float = math.inf) -> None:
        self.connection, self.exclusive = connection, exclusive
        self.room = room
        """The bytes that are free, where the disk is nearly full."""
        self._driver = connection.connection.driver_connection if connection.dialect.name == "sqlite" else None
        self.has_erased = False
        """Whether the commit should give space back to the disk."""

    def end_snapshot(self) -> None:
        """For a reader whose rows nobody changes. SQLite cannot recycle its log while a snapshot lasts."""
        self.connection.rollback()

    def touch(self) -> None:
        """A write that changes nothing, to find out whether writes work."""
        if self.exclusive:
            self.connection.exec_driver_sql("UPDATE alembic_version SET version_num = version_num")
        else:
            # PostgreSQL logs a row's lock, so the commit waits for any synchronous standby. Replicas can share it.
            self.connection.exec_driver_sql("SELECT FROM alembic_version FOR KEY SHARE")

    # Sessions

    def lock_sessions(self, ids: Sequence[str]) -> Iterator[Values]:
        """Locks in the order of ids, so that replicas cannot deadlock. Gives each id, key and version."""
        return self._select_each(_lock_sessions, [(name,) for name in sorted(ids)])

    def sessions(self, ids: Sequence[str]) -> Iterator[SessionRow]:
        return map(SessionRow._make, self._select_each(_sessions, [(name,) for name in ids]))

    def session(self, key: int) -> SessionRow | None:
        return next(
            map(SessionRow._make, self.connection.execute(select(sessions).where(sessions.c.key == key)).all()), None
        )

    def session_summaries(self, after: str, search: str, limit: int) -> Iterator[Any]:
        """Without their state, which may be megabytes each."""
        query = _SUMMARIES.where(sessions.c.id > after).order_by(sessions.c.id).limit(limit)
        if search:
            query = query.where(sessions.c.id.icontains(search, autoescape=True))
        return iter(self.connection.execute(query))

    def summaries_of(self, ids: Sequence[str]) -> Iterator[Any]:
        return iter(self.connection.execute(_SUMMARIES.where(sessions.c.id.in_(ids))))

    def add_session(self, **fields: Any) -> int:
        inserted: Any = self.connection.execute(sessions.insert(), fields).inserted_primary_key
        return int(inserted.key)

    def advance_sessions(self, rows: Sequence[SessionProgress]) -> None:
        self._run(_advance, (sessions, SessionProgress._fields[:-1]), rows)

    def change_session(self, key: int, *conditions: ColumnElement[bool], **fields: Any) -> bool:
        change = sessions.update().where(sessions.c.key == key, *conditions).values(**fields)
        return self.connection.execute(change).rowcount > 0

    def remove_session(self, key: int) -> None:
        self.has_erased = True
        self.connection.execute(uploads.delete().where(uploads.c.session == key))
        self.connection.execute(sessions.delete().where(sessions.c.key == key))

    def note_deletion(self, digest: str) -> bool:
        """Remembers a request to delete, and says whether it is new."""
        now = time.time()
        self.connection.execute(deletions.delete().where(deletions.c.asked_at < now - _DELETIONS_KEPT))
        if self.connection.scalar(select(deletions.c.digest).where(deletions.c.digest == digest)):
            return False
        self.connection.execute(deletions.insert().values(digest=digest, asked_at=now))
        return True

    def lease(self, key: int) -> Any:
        """Locks a session, and gives who holds it, where its log ends, and its state's size; or None."""
        fields = sessions.c["id", "version", "holder", "held_until", "opened", "position", "pieces", "cut"]
        query = select(*fields, func.length(sessions.c.state).label("size")).where(sessions.c.key == key)
        return self.connection.execute(query.with_for_update()).first()

    def held_until(self, session_id: str) -> float | None:
        until: float | None = self.connection.scalar(select(sessions.c.held_until).where(sessions.c.id == session_id))
        return until

    def end_leases(self) -> None:
        self.connection.execute(sessions.update().where(sessions.c.held_until > 0).values(held_until=0))

    def held_sessions(self, before: float) -> Sequence[int]:
        return self.connection.scalars(select(sessions.c.key).where(sessions.c.held_until < before)).all()

    # Rounds

    def rounds_by_id(self, wanted: Sequence[tuple[int, str]]) -> Iterator[RoundRow]:
        return map(RoundRow._make, self._select_each(_rounds_by_id, wanted))

    def round_sizes(self, wanted: Sequence[tuple[int, str]]) -> Iterator[Values]:
        """The session, the id and the rough bytes of each of these rounds that exists."""
        return self._select_each(_round_sizes, wanted)

    def rounds(self, session: int, first: int, stop: int, opened_before: int = SPAN) -> Iterator[RoundRow]:
        """Those numbered from `first` up to `stop`, in order."""
        given = session * SPAN + first, session * SPAN + stop, min(opened_before, SPAN)
        return map(RoundRow._make, self.fetch(_rounds_between, (), given))

    def headings(self, session: int, first: int, stop: int, cut: int = 0) -> list[tuple[int, str, float, int]]:
        """The number, the id, the time of opening and the status of the rounds from `first` up to `stop`."""
        query = select(rounds.c.key - session * SPAN, rounds.c.id, rounds.c.opened_at, rounds.c.status)
        query = query.where(_among(rounds, session, first, stop), _is_kept(cut)).order_by(rounds.c.key)
        return list(self.connection.execute(query))

    def round_numbers(
        self, session: int, first: int, stop: int, status: int | None, newest: bool, limit: int, cut: int = 0
    ) -> list[int]:
        order: ColumnElement[int] = rounds.c.key
        wanted = [_among(rounds, session, first, stop), _is_kept(cut)]
        if status == 0:
            # Open rounds have no closing, so its index finds them among any number of others. The key is hidden
            # in a sum, or its own index might be used instead.
            order = rounds.c.key - session * SPAN
            wanted = [rounds.c.session == session, rounds.c.closing.is_(None), order.between(first, stop - 1)]
        elif status is not None:
            wanted.append(rounds.c.status == status)
        query = select(rounds.c.key).where(*wanted).order_by(order.desc() if newest else order).limit(limit)
        return [key % SPAN for key in self.connection.scalars(query)]

    def rounds_at(self, session: int, numbers: Sequence[int]) -> Iterator[RoundRow]:
        return map(RoundRow._make, self._select_each(_rounds_at, [(session * SPAN + number,) for number in numbers]))

    def rounds_closed(self, session: int, start: int, stop: int, opened_before: int) -> Iterator[RoundRow]:
        """Those closed at the log positions from `start` up to `stop`."""
        return map(RoundRow._make, self.fetch(_rounds_closed, (), (session, start, stop, opened_before)))

    def latest_closings(self, session: int, status: int, before: int, limit: int, cut: int = 0) -> Sequence[int]:
        closed = rounds.c.session == session, rounds.c.closing.between(cut, before - 1), rounds.c.status == status
        query = select(rounds.c.closing).where(*closed).order_by(rounds.c.closing.desc()).limit(limit)
        return self.connection.scalars(query).all()

    def add_rounds(self, rows: Sequence[Values]) -> None:
        self._insert(rounds, rows)

    def remove_round(self, session: int, number: int) -> None:
        self._run(_remove, (rounds,), [(session * SPAN + number,)])

    def advance_rounds(self, rows: Sequence[RoundProgress]) -> None:
        self._run(_advance, (rounds, RoundProgress._fields[:-1]), rows)

    def replace_memos(self, session: int, memos: Mapping[int, bytes]) -> None:
        self._run(_advance, (rounds, ("memo",)), [(memo, session * SPAN + number) for number, memo in memos.items()])

    def advance_unlocked(self, progress: SessionProgress, round: RoundRow | RoundProgress) -> bool:
        """Saves one new or changed round with its session, in one round trip to PostgreSQL that also commits.

        Nothing is saved, and the result is False, if the session has changed meanwhile or the new round's id is taken.
        """
        driver: Any = self.connection.connection.driver_connection
        compiled: Any = _compiled_in_full(self.connection.dialect, isinstance(round, RoundRow))
        given = (*progress, progress.version - 1, *round)
        commits_itself = driver.pgconn.transaction_status == _IDLE
        if commits_itself:
            driver.autocommit = True  # If the statement fails, the connection is dropped with this setting.
        result = self.connection.exec_driver_sql(
            compiled.string, tuple([given[int(name[1:])] for name in compiled.positiontup])
        )
        if commits_itself:
            driver.autocommit = False
        return result.rowcount > 0

    # Checkpoints and uploads

    def checkpoint(self, session: int, position: int) -> CheckpointRow:
        return CheckpointRow(*next(self._select_each(_checkpoints, [(session * SPAN + position,)])))

    def put_checkpoints(self, rows: Sequence[CheckpointRow]) -> None:
        self._run(_remove, (checkpoints,), [(row.key,) for row in rows])
        self._insert(checkpoints, rows)

    def add_pieces(self, rows: Sequence[Values]) -> None:
        self._insert(pieces, rows)

    def uploads(self, session: int) -> dict[str, bytes]:
        query = select(uploads.c.digest, uploads.c.answer).where(uploads.c.session == session)
        return dict(self.connection.execute(query).all())

    def add_uploads(self, session: int, answers: dict[str, bytes]) -> None:
        self._insert(uploads, [(session, *upload) for upload in answers.items()])

    def erase(self, table: Table, session: int, first: int, limit: int = SPAN) -> int:
        """Deletes up to `limit` of a session's rounds, checkpoints or pieces from `first` on, and says how many."""
        doomed = select(table.c.key).where(_among(table, session, first, SPAN)).order_by(table.c.key)
        spared = self.connection.scalar(doomed.offset(limit).limit(1))
        stop = SPAN if spared is None else spared % SPAN
        return self._erase(table, _among(table, session, first, stop))

    def erase_pruned(self, session: int, cut: int, limit: int) -> int:
        """Deletes up to `limit` of the rounds or checkpoints before a position, and says how many."""
        for table, is_pruned in (
            (rounds, (rounds.c.session == session) & (rounds.c.closing < cut)),
            (checkpoints, _among(checkpoints, session, 1, cut + 1)),
        ):
            if count := self._erase(table, table.c.key.in_(select(table.c.key).where(is_pruned).limit(limit))):
                return count
        return 0

    def _erase(self, table: Table, condition: ColumnElement[bool]) -> int:
        count = self.connection.execute(table.delete().where(condition)).rowcount
        self.has_erased |= count > 0
        return count

    # The statements of a live round are compiled once and, on SQLite, go straight to the driver. Building their
    # parameters and results the usual way would cost several times as much as running them.

    def run_each(self, build: Callable[[], ClauseElement], rows: Sequence[Values]) -> None:
        self._run(build, (), rows)

    def _insert(self, table: Table, rows: Sequence[Values]) -> None:
        if self._driver is None:
            return self._run(_insert, (table, 1), rows)
        # sqlite3 lets go of the interpreter at every statement, and a busy thread keeps it for a millisecond.
        start = 0
        while start < len(rows):
            # A power of two, so that few statements are ever compiled.
            size = min(1 << (len(rows) - start).bit_length() - 1, _ROWS_A_STATEMENT)
            sql = _compiled(self.connection.dialect, _insert, table, size)
            self._driver.execute(sql, [*chain.from_iterable(rows[start : start + size])])
            start += size
        return None

    def _run(self, build: Callable[..., ClauseElement], shape: tuple[Any, ...], rows: Sequence[Values]) -> None:
        if rows:
            run = self._driver.executemany if self._driver else self.connection.exec_driver_sql
            run(_compiled(self.connection.dialect, build, *shape), [*rows])

    def _select_each(
        self, build: Callable[[int], ClauseElement], wanted: Sequence[tuple[Any, ...]]
    ) -> Iterator[Values]:
        for start in range(0, len(wanted), _MOST_AT_ONCE):
            some = wanted[start : start + _MOST_AT_ONCE]
            # Padded to a power of two, so that few statements are ever compiled.
            size = 1 << (len(some) - 1).bit_length()
            parameters = [value for item in some for value in item] + [None] * (len(some[0]) * (size - len(some)))
            yield from self.fetch(build, (size,), tuple(parameters))

    def fetch(self, build: Callable[..., ClauseElement], shape: tuple[Any, ...], given: Values) -> Sequence[Values]:
        run: Any = self._driver.execute if self._driver else self.connection.exec_driver_sql
        return run(_compiled(self.connection.dialect, build, *shape), given).fetchall()  # type: ignore[no-any-return]


def _among(table: Table, session: int, first: int, stop: int) -> ColumnElement[bool]:
    return table.c.key.between(session * SPAN + first, session * SPAN + stop - 1)


def _is_kept(cut: int) -> ColumnElement[bool]:
    """Pruned rounds are hidden at once, and erased in the commits that follow."""
    return func.coalesce(rounds.c.closing, cut) >= cut


@cache
def _compiled(dialect: Dialect, build: Callable[..., ClauseElement], *shape: Any) -> str:
    return str(build(*shape).compile(dialect=dialect))


def _slots(name: str, like: ColumnElement[Any], size: int) -> list[Any]:
    return [bindparam(f"{name}{place}", type_=like.type) for place in range(size)]


def _insert(table: Table, size: int) -> ClauseElement:
    rows = [
        {column.name: bindparam(f"{column.name}_{row}", type_=column.type) for column in table.c} for row in range(size)
    ]
    # A failure ends the transaction anyway, and saying so spares SQLite a journal for each statement.
    return table.insert().values(rows).prefix_with("OR ROLLBACK", dialect="sqlite")


def _advance(table: Table, fields: Sequence[str]) -> ClauseElement:
    change = table.update().ordered_values(*((field, bindparam(field)) for field in fields))
    return change.where(table.c.key == bindparam("wanted"))


def _remove(table: Table) -> ClauseElement:
    return table.delete().where(table.c.key == bindparam("wanted"))


@cache
def _compiled_in_full(dialect: Dialect, is_new: bool) -> Compiled:
    """Each parameter is named after its place among the session's progress, its old version and the round."""
    places = count()

    def slots(table: Table, fields: Sequence[str]) -> dict[str, Any]:
        return {field: bindparam(f"p{next(places)}", type_=table.c[field].type) for field in fields}

    session, (old_version,) = slots(sessions, SessionProgress._fields), slots(sessions, ["version"]).values()
    round = slots(rounds, RoundRow._fields if is_new else RoundProgress._fields)
    advance = sessions.update().where(sessions.c.key == session.pop("key"), sessions.c.version == old_version)
    if is_new:
        advance = advance.where(~exists().where(rounds.c.session == round["session"], rounds.c.id == round["id"]))
    advanced = advance.values(session).returning(sessions.c.key).cte("advanced")
    if is_new:
        return (
            rounds.insert()
            .from_select(list(round), select(*round.values()).select_from(advanced))
            .compile(dialect=dialect)
        )
    change = rounds.update().where(rounds.c.key == round.pop("key"), exists(advanced.select()))
    return change.values(round).compile(dialect=dialect)


def _sessions(size: int) -> ClauseElement:
    return select(sessions).where(sessions.c.id.in_(_slots("id", sessions.c.id, size)))


def _lock_sessions(size: int) -> ClauseElement:
    query = select(sessions.c.id, sessions.c.key, sessions.c.version).order_by(sessions.c.id).with_for_update()
    return query.where(sessions.c.id.in_(_slots("id", sessions.c.id, size)))


def _checkpoints(size: int) -> ClauseElement:
    return select(checkpoints).where(checkpoints.c.key.in_(_slots("key", checkpoints.c.key, size)))


def _rounds_at(size: int) -> ClauseElement:
    return select(rounds).where(rounds.c.key.in_(_slots("key", rounds.c.key, size)))


def _rounds_between() -> ClauseElement:
    key, opening = rounds.c.key, rounds.c.opening
    return (
        select(rounds)
        .where(key >= bindparam("first"), key < bindparam("stop"), opening < bindparam("before"))
        .order_by(key)
    )


def _rounds_closed() -> ClauseElement:
    closed = rounds.c.closing >= bindparam("start"), rounds.c.closing < bindparam("stop")
    return select(rounds).where(rounds.c.session == bindparam("of"), *closed, rounds.c.opening < bindparam("before"))


def _round_sizes(size: int) -> ClauseElement:
    stored_bytes = func.length(rounds.c.predictions) + func.length(rounds.c.actions) + func.length(rounds.c.weights)
    return _rounds_by_id(size).with_only_columns(rounds.c.session, rounds.c.id, stored_bytes)


def _rounds_by_id(size: int) -> Select[Any]:
    pairs = zip(_slots("session", rounds.c.session, size), _slots("id", rounds.c.id, size), strict=True)
    wanted = values(column("session"), column("id"), name="wanted").data(list(pairs)).cte("wanted")
    return select(rounds).join_from(
        wanted, rounds, (rounds.c.session == wanted.c.session) & (rounds.c.id == wanted.c.id)
    )
