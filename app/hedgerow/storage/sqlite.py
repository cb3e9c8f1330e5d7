"""SQLite in write-ahead-log mode, for one server, and the care of its files."""

import fcntl
import math
import os
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, cast

from sqlalchemy import URL, Connection, Engine, create_engine

from hedgerow.errors import StartError
from hedgerow.storage.database import LOCK_TIMEOUT, READERS, Database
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
RESERVE_BYTES = 2**18
"""The reserve for a full disk exceeds the write-ahead log by at least this, and grows in such steps."""

# Without an adapter, sqlite3 searches for one at every such value, which takes a fifth of the time of storing a round.
sqlite3.register_adapter(bytes, bytes.__bytes__)
sqlite3.register_adapter(type(None), lambda nothing: nothing)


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


class Files:
    """SQLite goes on using a file that was deleted or replaced, where what it writes is lost, and it applies a
    write-ahead log to whatever file has the right name. Both pass without an error, so they are checked here."""

    def __init__(self, path: Path) -> None:
        self.path, self._wal = path, Path(f"{path}-wal")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = Path(f"{path}.lock").open("a")  # noqa: SIM115 - held for the life of the server
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise StartError(
                f"Another server is using {path}. SQLite takes one; use PostgreSQL to run several."
            ) from None
        # The file stays open so that no other file gets its inode. Closing it would also drop SQLite's own locks.
        self._file = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
        self._inode, self._changed_at = os.fstat(self._file).st_ino, 0
        self._wal_inode: int | None = None
        self._wal_bytes = self._reserved_bytes = 0
        self._reserve = path.with_suffix(".reserve")
        self.release_reserve()  # SQLite needs a little room to open a database.
        if self._wal.exists() and self._wal.stat().st_size and not self._is_in_wal_mode():
            self.close()
            raise StartError(
                f"{self._wal} belongs to another database than {path.name}. Put that database back or, to start "
                f"from a backup or from nothing, move {self._wal.name} away."
            )

    def check(self) -> None:
        """Raises OSError unless the files on disk are those in use."""
        self.check_database()
        if self.lost_wal():
            raise OSError(f"{self._wal.name} was removed")

    def check_database(self) -> None:
        found = self.path.stat()
        if found.st_ino != self._inode:
            raise OSError(f"{self.path.name} was replaced: put it back, or restart the server")
        if self._wal_inode is not None and found.st_mtime_ns != self._changed_at:
            if not self._is_in_wal_mode():
                raise OSError(f"{self.path.name} was overwritten: restart the server")
            self._changed_at = found.st_mtime_ns

    @property
    def is_watching_wal(self) -> bool:
        return self._wal_inode is not None

    def watch_wal(self) -> None:
        """Notes which file is the write-ahead log. Call it once the writer has opened the log."""
        self._wal_inode = self._wal.stat().st_ino

    def forget_wal(self) -> None:
        self._wal_inode = None

    def lost_wal(self) -> bool:
        try:
            found = self._wal.stat()
        except FileNotFoundError:
            return self._wal_inode is not None
        self._wal_bytes = found.st_size
        return self._wal_inode not in (None, found.st_ino)

    def keep_reserve(self) -> None:
        """Holds the room that deleting would need on a full disk, or raises OSError.

        A deletion is written to the log, and the log can be emptied only once the database has room for all of it.
        """
        wanted = RESERVE_BYTES * (2 + self._wal_bytes // RESERVE_BYTES)
        if wanted != self._reserved_bytes:
            self._reserved_bytes = 0  # In case only some of it can be written.
            with self._reserve.open("ab") as file:
                file.writelines(bytes(RESERVE_BYTES) for _ in range(file.tell(), wanted, RESERVE_BYTES))
                file.truncate(wanted)
            self._reserved_bytes = wanted

    def release_reserve(self) -> None:
        self._reserve.unlink(missing_ok=True)
        self._reserved_bytes = 0

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path.parent).free

    def close(self) -> None:
        self._wal_bytes = 0
        with suppress(OSError):
            self.keep_reserve()
        os.close(self._file)
        self._lock.close()

    def _is_in_wal_mode(self) -> bool:
        """Reads the file's header. A server's file is always in WAL mode and a backup never is."""
        return os.pread(self._file, 1, 18) == b"\x02"


def back_up(source: Path, target: Path) -> None:
    """Copies a database at one moment, while its server runs. The copy appears whole or not at all."""
    partial = target.with_name(f"{target.name}.partial")
    try:
        partial.touch(0o600)
        try:
            os.truncate(partial, 0)
            with (
                closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True)) as original,
                closing(sqlite3.connect(partial)) as copy,
            ):
                original.backup(copy)
                copy.execute("PRAGMA journal_mode=DELETE")
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        folder = os.open(target.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
    except (sqlite3.Error, OSError) as error:
        raise StartError(f"Could not back up {source} to {target}: {error}.") from None


def compact(path: Path) -> tuple[int, int]:
    """It also lets a database of 0.2.0 or earlier give space back by itself from now on."""

    def size() -> int:
        return sum(file.stat().st_size for file in (path, Path(f"{path}-wal")) if file.exists())

    try:
        before = size()
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", 60, isolation_level=None, uri=True)) as database:
            database.executescript("PRAGMA secure_delete=ON; PRAGMA auto_vacuum=INCREMENTAL; VACUUM")
            is_blocked, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    except sqlite3.Error as error:
        raise StartError(f"Could not compact {path}: {error}.") from None
    if is_blocked:
        raise StartError(f"A long read keeps the old pages of {path} in use. Run this again when it has ended.")
    return before, size()
