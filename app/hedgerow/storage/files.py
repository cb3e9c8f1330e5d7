"""A SQLite database's files.

SQLite goes on using a file that was deleted or replaced, where what it writes is lost, and it applies a
write-ahead log to whatever file has the right name. Both pass without an error, so they are checked here.
"""

import fcntl
import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from hedgerow.errors import StartError

RESERVE_BYTES = 2**18
"""The reserve for a full disk exceeds the write-ahead log by at least this, and grows in such steps."""


class Files:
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
