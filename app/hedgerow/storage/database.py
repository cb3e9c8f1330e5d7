"""Connections and transactions on SQLite or PostgreSQL, where a commit that returns is on disk."""

import logging
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, IntegrityError, SQLAlchemyError

from hedgerow.errors import StartError, UnavailableError
from hedgerow.storage.files import Files
from hedgerow.storage.store import Store

PATIENCE = 2
"""Seconds to wait for a lock or a connection before answering 503."""
READERS = 8
_FAILURES = SQLAlchemyError, sqlite3.Error, OSError
_RACES = {"23505", "40001", "40P01"}
"""PostgreSQL's codes for losing a race to another replica."""

log = logging.getLogger("hedgerow")


class RaceError(UnavailableError):
    """Nothing was written: another replica got there first, or an old connection was dead. Do the same again."""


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
        except _FAILURES as error:
            self._readers.dispose()
            raise _translate(error) from error

    @contextmanager
    def writing(self) -> Iterator[Store]:
        """One transaction on the one writing connection, for one thread at a time."""
        may_be_stale = self._writer is not None
        try:
            connection = self._writer = self._writer or self._writers.connect()
            try:
                self._begin(connection, write=True)
                yield Store(connection, self.exclusive)
                may_be_stale = False
                self._commit(connection)
            except BaseException:
                connection.rollback()
                raise
        except _FAILURES as error:
            self._recover()
            if may_be_stale and _was_hung_up(error):
                raise RaceError("The database closed its connection. Retry with the same ids.") from error
            raise _translate(error) from error

    def disconnect(self) -> None:
        """The next transaction connects again."""
        self._readers.dispose()
        self._drop_writer()

    def close(self) -> None:
        self.disconnect()

    @abstractmethod
    def lock_schema(self, connection: Connection) -> None:
        """Keeps others from migrating until the transaction ends."""

    @abstractmethod
    def _begin(self, connection: Connection, write: bool) -> None: ...

    def _commit(self, connection: Connection) -> None:
        connection.commit()

    def _recover(self) -> None:
        """Makes the writer ready for another transaction, after one that failed."""
        self._drop_writer()

    def _drop_writer(self) -> None:
        if self._writer is not None:
            with suppress(SQLAlchemyError):
                self._writer.close()
        self._writer = None
        self._writers.dispose()


class SQLite(Database):
    exclusive = True
    _is_in_doubt = False

    def __init__(self, path: Path) -> None:
        self._files = Files(path)
        self._writers = self._engine("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", *_SQLITE_TUNING)
        self._readers = self._engine("query_only=ON")

    def disconnect(self) -> None:
        super().disconnect()
        self._files.forget_log()

    def close(self) -> None:
        try:
            self._files.check_database()
        except OSError:
            # The last connection to close copies the log into the file, unless it may only read.
            with suppress(sqlite3.Error), closing(self._open("ro")) as last:
                last.execute("PRAGMA schema_version")
                self.disconnect()
        self.disconnect()
        self._files.close()

    def lock_schema(self, connection: Connection) -> None:
        """The lock on the file has done so."""

    def _open(self, mode: str) -> sqlite3.Connection:
        address = f"{self._files.path.as_uri()}?mode={mode}"
        return sqlite3.connect(address, PATIENCE, isolation_level=None, check_same_thread=False, uri=True)

    def _engine(self, *pragmas: str) -> Engine:
        def connect() -> sqlite3.Connection:
            self._files.check_database()
            connection = self._open("rw")  # Not "rwc": a database that has vanished must not come back empty.
            for pragma in pragmas:
                connection.execute(f"PRAGMA {pragma}")
            return connection

        url = URL.create("sqlite", database=str(self._files.path))
        return create_engine(url, creator=connect, pool_size=READERS, max_overflow=-1, hide_parameters=True)

    def _begin(self, connection: Connection, write: bool) -> None:
        if not write:
            self._files.check()
        elif self._is_in_doubt:
            self._files.check_database()
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
        if write and not connection.info:
            self._files.watch_log()
            connection.info["is_watched"] = True

    def _commit(self, connection: Connection) -> None:
        connection.commit()
        self._files.check()
        self._is_in_doubt = False

    def _recover(self) -> None:
        """The connection stays, as it may be all that still reaches the data."""
        self._is_in_doubt = True
        if self._writer is None:
            return
        with suppress(sqlite3.Error, OSError):
            driver = self._writer.connection
            driver.rollback()
            if self._files.lost_log():
                self._files.check_database()
                is_blocked, _, _ = driver.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
                if not is_blocked:
                    self.disconnect()


_SQLITE_TUNING = "cache_size=-8192", "wal_autocheckpoint=4096", "journal_size_limit=67108864"


def connect(address: str) -> Database:
    if path := sqlite_path(address):
        return SQLite(path)
    from hedgerow.storage.postgresql import PostgreSQL  # Its driver is loaded only where it is used.

    return PostgreSQL(make_url(address))


def sqlite_path(address: str) -> Path | None:
    """None for PostgreSQL."""
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgresql", "postgres"):
        if "@" in (url.host or ""):  # The rest of the password would be taken for the host, and logged.
            raise StartError("HEDGEROW_DATABASE_URL: write an @ in the password as %40.")
        return None
    if url.get_backend_name() != "sqlite" or not url.database or url.database == ":memory:":
        raise StartError("HEDGEROW_DATABASE_URL must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE.")
    return Path(url.database).resolve()


def _was_hung_up(error: Exception) -> bool:
    return isinstance(error, DBAPIError) and error.connection_invalidated and not isinstance(error.orig, TimeoutError)


def _translate(error: Exception) -> Exception:
    cause = error.orig if isinstance(error, DBAPIError) else error
    if getattr(cause, "sqlstate", None) in _RACES:
        return RaceError("Another replica was changing the same session. Retry with the same ids.")
    if isinstance(error, DataError | IntegrityError | sqlite3.DataError | sqlite3.IntegrityError):
        # One job's fault, which no retry would mend.
        return RuntimeError(f"The database refused a value: {cause}")
    log.error("database unavailable", extra={"cause": str(cause)})
    # SQLite's messages, such as "database or disk is full", name no paths or hosts; the others may.
    reason = str(cause) if isinstance(cause, sqlite3.Error) else "see the server's log"
    return UnavailableError(f"The database is unavailable ({reason}). Retry with the same ids.")
