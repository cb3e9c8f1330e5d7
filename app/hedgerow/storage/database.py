"""Connections and transactions on SQLite or PostgreSQL, where a commit that returns is on disk."""

import fcntl
import logging
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from hedgerow.errors import StartError, UnavailableError
from hedgerow.storage.store import Store

PATIENCE = 2
"""Seconds to wait for a lock or a connection before answering 503."""
READERS = 8
_RACES = {"23505", "40001", "40P01"}
"""PostgreSQL's codes for losing a race to another replica."""

log = logging.getLogger("hedgerow")


class RaceError(UnavailableError):
    """Another replica got there first. Doing the same again will see what it wrote."""


class Database(ABC):
    exclusive: bool
    """Whether this process is the only one that writes."""
    _readers: Engine
    _writers: Engine
    _writer: Connection | None = None

    @contextmanager
    def reading(self) -> Iterator[Store]:
        """All that is read comes from one moment."""
        try:
            with self._readers.connect() as connection:
                self._begin(connection, write=False)
                yield Store(connection, self.exclusive)
        except (SQLAlchemyError, OSError) as error:
            self._readers.dispose()
            raise _unavailable(error) from error

    @contextmanager
    def writing(self) -> Iterator[Store]:
        """One transaction on the one writing connection, for one thread at a time."""
        try:
            connection = self._writer = self._writer or self._writers.connect()
            try:
                self._begin(connection, write=True)
                yield Store(connection, self.exclusive)
                self._commit(connection)
            except BaseException:
                connection.rollback()
                raise
        except (SQLAlchemyError, OSError) as error:
            self._drop_writer()
            raise _unavailable(error) from error

    def close(self) -> None:
        self._readers.dispose()
        self._drop_writer()

    @abstractmethod
    def lock_schema(self, connection: Connection) -> None:
        """Keeps others from migrating until the transaction ends."""

    @abstractmethod
    def _begin(self, connection: Connection, write: bool) -> None: ...

    def _commit(self, connection: Connection) -> None:
        connection.commit()

    def _drop_writer(self) -> None:
        if self._writer is not None:
            with suppress(SQLAlchemyError):
                self._writer.close()
        self._writer = None
        self._writers.dispose()


class SQLite(Database):
    exclusive = True

    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = Path(f"{path}.lock").open("a")  # noqa: SIM115 - held for the life of the server
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise StartError(
                f"Another server is using {path}. SQLite takes one; use PostgreSQL to run several."
            ) from None
        path.touch(0o600)
        self._writers = self._engine("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", *_SQLITE_TUNING)
        self._readers = self._engine("query_only=ON")

    def close(self) -> None:
        super().close()
        self._lock.close()

    def lock_schema(self, connection: Connection) -> None:
        """The lock on the file has done so."""

    def _engine(self, *pragmas: str) -> Engine:
        def connect() -> sqlite3.Connection:
            # Not "rwc": a database that has vanished must not come back empty.
            connection = sqlite3.connect(
                f"{self._path.as_uri()}?mode=rw", PATIENCE, isolation_level=None, check_same_thread=False, uri=True
            )
            for pragma in pragmas:
                connection.execute(f"PRAGMA {pragma}")
            return connection

        url = URL.create("sqlite", database=str(self._path))
        return create_engine(url, creator=connect, pool_size=READERS, max_overflow=-1, hide_parameters=True)

    def _begin(self, connection: Connection, write: bool) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
        if not write:
            self._check_files(connection, self._path)
        elif not connection.info:
            self._check_files(connection, self._path, Path(f"{self._path}-wal"))

    def _commit(self, connection: Connection) -> None:
        connection.commit()
        self._check_files(connection, *connection.info)

    @staticmethod
    def _check_files(connection: Connection, *paths: Path) -> None:
        """SQLite goes on using a file that was deleted or replaced, and what it writes there is lost."""
        for path in paths:
            inode = path.stat().st_ino
            if connection.info.setdefault(path, inode) != inode:
                raise OSError(f"{path.name} was replaced")


_SQLITE_TUNING = "cache_size=-32768", "wal_autocheckpoint=4096", "journal_size_limit=67108864"


class PostgreSQL(Database):
    exclusive = False

    def __init__(self, url: URL) -> None:
        options: dict[str, Any] = {
            "url": url.set(drivername="postgresql+psycopg"),
            "paramstyle": "format",
            "hide_parameters": True,
            "connect_args": {"connect_timeout": PATIENCE, "tcp_user_timeout": 10_000, "keepalives_idle": 5},
        }
        self._writers = create_engine(isolation_level="READ COMMITTED", **options)
        self._readers = create_engine(
            isolation_level="REPEATABLE READ", pool_size=READERS, pool_timeout=PATIENCE, pool_pre_ping=True, **options
        )
        event.listen(self._writers, "connect", _configure_writer)

    def lock_schema(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
        connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('hedgerow migrations'))")

    def _begin(self, connection: Connection, write: bool) -> None:
        """psycopg begins at the first statement."""


def _configure_writer(connection: Any, _: Any) -> None:
    connection.execute(f"SET lock_timeout = '{PATIENCE}s'")
    # A replica that hangs with its locks held must not block the others for good.
    connection.execute("SET idle_in_transaction_session_timeout = '30s'")
    connection.execute(
        "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
    )
    connection.commit()


def connect(address: str) -> Database:
    path = sqlite_path(address)
    return PostgreSQL(make_url(address)) if path is None else SQLite(path)


def sqlite_path(address: str) -> Path | None:
    """None for PostgreSQL."""
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgresql", "postgres"):
        return None
    if url.get_backend_name() != "sqlite" or not url.database or url.database == ":memory:":
        raise StartError("HEDGEROW_DATABASE_URL must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE.")
    return Path(url.database).resolve()


def back_up(source: Path, target: Path) -> None:
    """Copies a database at one moment, while its server runs. The copy appears whole or not at all."""
    partial = target.with_name(f"{target.name}.partial")
    try:
        partial.touch(0o600)
        with closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True)) as original:
            with closing(sqlite3.connect(partial)) as copy:
                original.backup(copy)
            partial.replace(target)
    except (sqlite3.Error, OSError) as error:
        partial.unlink(missing_ok=True)
        raise StartError(f"Could not back up {source} to {target}: {error}.") from None


def _unavailable(error: Exception) -> UnavailableError:
    cause = error.orig if isinstance(error, DBAPIError) else error
    if getattr(cause, "sqlstate", None) in _RACES:
        return RaceError("Another replica was changing the same session. Retry with the same ids.")
    log.error("database unavailable", extra={"cause": str(cause)})
    # SQLite's messages, such as "database or disk is full", name no paths or hosts; the others may.
    reason = str(cause) if isinstance(cause, sqlite3.Error) else "see the server's log"
    return UnavailableError(f"The database is unavailable ({reason}). Retry with the same ids.")
