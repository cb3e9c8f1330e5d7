"""Opening the database that a URL names, and transactions as both kinds share them.

A commit that returns is on disk.
"""

import errno
import logging
import math
import re
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, Engine, make_url
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, IntegrityError, SQLAlchemyError

from hedgerow.errors import StartError, UnavailableError
from hedgerow.storage.store import Store

LOCK_TIMEOUT = 2
"""Seconds to wait for a lock before answering 503."""
READERS = 8
"""Reading connections that are kept open."""
_FAILURES = SQLAlchemyError, sqlite3.Error, OSError
_RACES = {"23505", "40001", "40P01"}
"""PostgreSQL's codes for a duplicate key, a serialization failure and a deadlock."""
_AROUND_HOSTS = re.compile(r"(?P<before>postgres[\w+]*://(?:[^:/]*(?::[^@]*)?@)?)(?P<hosts>[^/?]*)(?P<after>.*)")

log = logging.getLogger("hedgerow")


class RaceError(UnavailableError):
    """Nothing was written, because another replica got there first or an old connection was dead. Try again."""


class Database(ABC):
    exclusive: bool
    """Whether this process is the only one that writes."""
    _readers: Engine
    _writers: Engine
    _writer: Connection | None = None

    @contextmanager
    def reading(self) -> Iterator[Store]:
        """A transaction that sees the database as it was at one moment."""
        try:
            with self._readers.connect() as connection:
                self._begin(connection, write=False)
                yield Store(connection, self.exclusive)
        except _FAILURES as error:
            self._readers.dispose()
            raise _translate(error) from error

    @contextmanager
    def writing(self, frees_space: bool = False) -> Iterator[Store]:
        """A transaction on the only writing connection. One thread at a time may use it.

        One that frees space may use the room that is kept back for a full disk.
        """
        may_be_stale = self._writer is not None
        try:
            connection = self._writer = self._writer or self._writers.connect()
            try:
                room = self._make_room(connection, frees_space)
                self._begin(connection, write=True)
                store = Store(connection, self.exclusive, room)
                yield store
                may_be_stale = False
                self._commit(store)
            except BaseException:
                connection.rollback()
                if not connection.invalidated:  # SQLAlchemy knows nothing of what went straight to the driver.
                    connection.connection.rollback()
                raise
        except _FAILURES as error:
            self._recover()
            if may_be_stale and _was_disconnected(error):
                raise RaceError("The database closed its connection. Retry with the same ids.") from error
            raise _translate(error) from error

    def begin_without_waiting(self) -> bool:
        """Begins the transaction for the next `writing`, if nothing but the disk can then keep it waiting."""
        return False

    def disconnect(self) -> None:
        """Closes the connections. The next transaction connects again."""
        self._readers.dispose()
        self._drop_writer()

    def close(self) -> None:
        self.disconnect()

    @abstractmethod
    def lock_schema(self, connection: Connection) -> None:
        """Keeps other servers from migrating until the transaction ends."""

    @abstractmethod
    def _begin(self, connection: Connection, write: bool) -> None: ...

    def _make_room(self, connection: Connection, frees_space: bool) -> float:
        """Gives the bytes that the transaction can write, if they are known to be few."""
        return math.inf

    def _commit(self, store: Store) -> None:
        store.connection.commit()

    def _recover(self) -> None:
        """Makes the writer ready for another transaction, after one that failed."""
        self._drop_writer()

    def _drop_writer(self) -> None:
        if self._writer is not None:
            with suppress(SQLAlchemyError):
                self._writer.close()
        self._writer = None
        self._writers.dispose()


def _was_disconnected(error: Exception) -> bool:
    return isinstance(error, DBAPIError) and error.connection_invalidated and not isinstance(error.orig, TimeoutError)


def _translate(error: Exception) -> Exception:
    cause = error.orig if isinstance(error, DBAPIError) else error
    if getattr(cause, "sqlstate", None) in _RACES:
        return RaceError("Another replica was changing the same session. Retry with the same ids.")
    if isinstance(error, DataError | IntegrityError | sqlite3.DataError | sqlite3.IntegrityError):
        # The fault lies with one job and not with the database, so a retry would fail again.
        return RuntimeError(f"The database refused a value: {cause}")
    log.error("database unavailable", extra={"cause": str(cause)})
    # SQLite's messages, such as "database or disk is full", name no paths or hosts. PostgreSQL's may.
    reason = str(cause) if isinstance(cause, sqlite3.Error) else "see the server's log"
    if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
        reason = "its disk is full"
    return UnavailableError(f"The database is unavailable ({reason}). Retry with the same ids.", kind="storage")


def connect(address: str) -> Database:
    """Each kind is imported only when it is used, since PostgreSQL's driver is slow to load."""
    if path := sqlite_path(address):
        from hedgerow.storage.sqlite import SQLite

        return SQLite(path)
    from hedgerow.storage.postgresql import PostgreSQL

    return PostgreSQL(*_parse(address))


def compact(address: str) -> tuple[int, int]:
    """Rewrites the database without free space or fragments of deleted rows. Gives its bytes before and after.

    A server may be running. Its writes are refused meanwhile.
    """
    if path := sqlite_path(address):
        from hedgerow.storage import sqlite

        return sqlite.compact(path)
    from hedgerow.storage import postgresql

    return postgresql.compact(*_parse(address))


def sqlite_path(address: str) -> Path | None:
    """The file of a SQLite URL, or None for a PostgreSQL URL."""
    url, _ = _parse(address)
    if url.get_backend_name() in ("postgresql", "postgres"):
        return None
    if url.get_backend_name() != "sqlite" or not url.database or url.database == ":memory:":
        raise _wrong_form()
    return Path(url.database).resolve()


def _parse(address: str) -> tuple[URL, str]:
    """The URL without its hosts, and the hosts. libpq takes a list of them, which SQLAlchemy cannot parse."""
    hosts = ""
    if parts := _AROUND_HOSTS.fullmatch(address):
        address, hosts = parts["before"] + parts["after"], parts["hosts"]
    if "@" in hosts:  # The rest of the password would be taken for a host, and logged.
        raise StartError("HEDGEROW_DATABASE_URL: write an @ in the password as %40.")
    try:
        return make_url(address), hosts
    except (ArgumentError, ValueError):
        raise _wrong_form() from None


def _wrong_form() -> StartError:
    return StartError("HEDGEROW_DATABASE_URL must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE.")


_PACKAGE = Path(__file__).parents[1]
# A wheel carries the migrations in the package; a checkout has them at its top.
MIGRATIONS = _PACKAGE / "migrations" if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parents[1] / "migrations"


def migrate(database: Database) -> None:
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    # A server must start on a full disk, so that sessions can be deleted.
    with database.writing(frees_space=True) as store:
        database.lock_schema(store.connection)
        current = MigrationContext.configure(store.connection).get_current_revision()
        if current is not None and current not in known:
            raise StartError(
                f"The database was written by a newer release of Hedgerow (schema {current}; this one knows up "
                f"to {max(known)}). Upgrade Hedgerow, or restore a backup. Nothing was changed."
            )
        config.attributes["connection"] = store.connection
        command.upgrade(config, "head")
    database.disconnect()
