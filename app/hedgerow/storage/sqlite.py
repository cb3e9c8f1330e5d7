"""SQLite in write-ahead-log mode, for one server."""

import math
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, cast

from sqlalchemy import URL, Connection, Engine, create_engine

from hedgerow.storage.database import LOCK_TIMEOUT, READERS, Database
from hedgerow.storage.files import Files
from hedgerow.storage.store import Store

_WRITER_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "fullfsync=ON",
    "secure_delete=FAST",
    "cache_size=-8192",
    "wal_autocheckpoint=4096",
    "journal_size_limit=67108864",
    "busy_timeout=0",  # The writer waits for a lock only where it says so.
)
_AMPLE_ROOM = 2**28
_PAGES_AT_ONCE, _ROOM_A_PAGE = 4_096, 2**14
"""Giving a page back moves another, which writes a few to the log."""
_SPACE = """SELECT page_count * page_size, freelist_count AND auto_vacuum
FROM pragma_page_count, pragma_page_size, pragma_freelist_count, pragma_auto_vacuum"""


class SQLite(Database):
    exclusive = True

    def __init__(self, path: Path) -> None:
        self._files = Files(path)
        if not path.stat().st_size:  # Only an empty file can be told to keep track of pages that it could give back.
            with closing(self._open("rw")) as new:
                new.executescript("PRAGMA auto_vacuum=INCREMENTAL; VACUUM")
        self._writers = self._engine(*_WRITER_PRAGMAS)
        self._readers = self._engine("query_only=ON")
        self._last_write_failed = self._zeroes = False
        self._shrink_at: float | None = 0.0  # An earlier run may have been killed just after a delete.

    def disconnect(self) -> None:
        super().disconnect()
        self._zeroes = False
        self._files.forget_wal()

    def close(self) -> None:
        try:
            self._files.check_database()
        except OSError:
            # The last connection to close copies the write-ahead log into the file, which is no longer ours.
            # A read-only connection cannot do that, so one is kept open until the others have closed.
            with suppress(sqlite3.Error), closing(self._open("ro")) as last:
                last.execute("PRAGMA schema_version")
                self.disconnect()
        self.disconnect()
        self._files.close()

    def lock_schema(self, connection: Connection) -> None:
        """The lock on the file already keeps other servers out."""

    def _open(self, mode: str) -> sqlite3.Connection:
        address = f"{self._files.path.as_uri()}?mode={mode}"
        return sqlite3.connect(address, LOCK_TIMEOUT, isolation_level=None, check_same_thread=False, uri=True)

    def _engine(self, *pragmas: str) -> Engine:
        def connect() -> sqlite3.Connection:
            self._files.check_database()
            connection = self._open("rw")  # With "rwc", a database that has vanished would come back empty.
            for pragma in pragmas:
                connection.execute(f"PRAGMA {pragma}")
            return connection

        url = URL.create("sqlite", database=str(self._files.path))
        return create_engine(url, creator=connect, pool_size=READERS, max_overflow=-1, hide_parameters=True)

    def begin_without_waiting(self) -> bool:
        if self._writer is None or self._last_write_failed or self._shrink_at is not None:
            return False
        return _try_to_begin(_driver_of(self._writer))

    def _make_room(self, connection: Connection, frees_space: bool) -> float:
        driver, is_tight = _driver_of(connection), frees_space and self._files.free_bytes() < _AMPLE_ROOM
        # Overwriting freed pages with zeros takes time and room in the log, so it is kept for what users delete.
        if (zeroes := frees_space and not is_tight) != self._zeroes:
            driver.execute(f"PRAGMA secure_delete={'ON' if zeroes else 'FAST'}")
            self._zeroes = zeroes
        if not frees_space:
            self._files.keep_reserve()
        if not is_tight:
            return math.inf
        self._files.check_database()
        self._files.release_reserve()
        driver.rollback()  # It may have been begun ahead, and has done nothing yet.
        self._shrink(driver)
        return self._files.free_bytes()

    def _begin(self, connection: Connection, write: bool) -> None:
        if not write:
            self._files.check()
            connection.exec_driver_sql("BEGIN")
            return
        if self._last_write_failed:
            self._files.check_database()
        driver = _driver_of(connection)
        if not (driver.in_transaction or _try_to_begin(driver)):
            _execute_waiting(driver, "BEGIN IMMEDIATE", LOCK_TIMEOUT)
        if not self._files.is_watching_wal:
            self._files.watch_wal()

    def _commit(self, store: Store) -> None:
        driver = _driver_of(store.connection)
        store.connection.commit()  # It does nothing if every statement went straight to the driver.
        driver.commit()
        self._files.check()
        self._last_write_failed = False
        if store.has_erased or (self._shrink_at is not None and time.monotonic() > self._shrink_at):
            self._shrink(driver)

    def _shrink(self, driver: sqlite3.Connection) -> None:
        """Gives free pages back and empties the log, which holds old ones. A later commit goes on with what is left."""
        self._shrink_at = time.monotonic() + 1
        with suppress(sqlite3.Error, OSError):  # The commit itself has succeeded.
            pages = min(self._files.free_bytes() // _ROOM_A_PAGE + 1, _PAGES_AT_ONCE)
            with suppress(sqlite3.Error):  # Emptying the log may make room for it.
                driver.executescript(f"PRAGMA incremental_vacuum({pages})")
            ((size, has_free_pages),) = driver.execute(_SPACE)
            # An attempt that ran out of room would have used up the reserve.
            fits = size - self._files.path.stat().st_size < self._files.free_bytes()
            if fits and _checkpoint(driver, seconds=0.05) and not has_free_pages:
                self._shrink_at = None
            self._files.check()
            if self._zeroes:
                self._files.keep_reserve()  # An empty log needs less of it.

    def _recover(self) -> None:
        """Keeps the connection open. If the write-ahead log was deleted, only this connection can still read it."""
        self._last_write_failed = True
        if self._writer is None:
            return
        with suppress(sqlite3.Error, OSError):
            driver = _driver_of(self._writer)
            driver.rollback()
            if self._files.lost_wal():
                self._files.check_database()
                if _checkpoint(driver, LOCK_TIMEOUT):
                    self.disconnect()


def _driver_of(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.dbapi_connection)


def _try_to_begin(driver: sqlite3.Connection) -> bool:
    try:
        driver.execute("BEGIN IMMEDIATE")
    except sqlite3.Error:
        return False
    return True


def _checkpoint(driver: sqlite3.Connection, seconds: float) -> bool:
    """Moves the write-ahead log into the database and empties it, unless a reader keeps it for longer than that."""
    is_blocked, _, _ = _execute_waiting(driver, "PRAGMA wal_checkpoint(TRUNCATE)", seconds)
    return not is_blocked


def _execute_waiting(driver: sqlite3.Connection, statement: str, seconds: float) -> Any:
    driver.execute(f"PRAGMA busy_timeout={seconds * 1000:.0f}")
    try:
        return driver.execute(statement).fetchone()
    finally:
        driver.execute("PRAGMA busy_timeout=0")
