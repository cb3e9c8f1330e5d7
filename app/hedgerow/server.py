"""Starts the service, and sets up its log."""

import fcntl
import gc
import logging.config
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson
import uvicorn
from starlette.types import ASGIApp

from hedgerow.api.access import Access, stored_key
from hedgerow.api.app import Application, request_id
from hedgerow.errors import StartError, UnavailableError
from hedgerow.hosts import is_loopback
from hedgerow.settings import Settings, read_settings
from hedgerow.storage.database import Database, connect, migrate, sqlite_path

_LOGGED_FIELDS = "method", "path", "status", "seconds", "cause"


def serve(settings: Settings) -> None:
    path = sqlite_path(settings.database)
    if path and settings.workers > 1:
        raise StartError("SQLite takes one worker. Point HEDGEROW_DATABASE_URL at PostgreSQL to run several.")
    # uvicorn finishes what it accepted and then raises the signal again. That is a clean stop.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    logging.config.dictConfig(_log_config(settings.log_level))
    logging.captureWarnings(True)
    with ExitStack() as stack:
        try:
            scratch = stack.enter_context(_scratch_folder())
            database = connect(settings.database)
            migrate(database)
            api_key = _api_key(settings, path.parent if path else settings.data_dir)
        except (OSError, UnavailableError) as error:
            cause = error.__cause__ or error
            raise StartError(f"Cannot open the data: {getattr(cause, 'orig', cause)}") from None
        # Workers are new processes, which build their own application from the environment.
        app = _build(settings, database, api_key) if settings.workers == 1 else f"{__name__}:{_worker.__name__}"
        if settings.workers > 1:
            os.environ |= {"HEDGEROW_API_KEY": api_key or "", "PROMETHEUS_MULTIPROC_DIR": scratch}
        uvicorn.run(
            app,
            factory=settings.workers > 1,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            loop="uvloop",
            http="httptools",
            ws="none",
            lifespan="on",
            log_config=_log_config(settings.log_level),
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=60,
            timeout_worker_healthcheck=30,
        )


@contextmanager
def _scratch_folder() -> Iterator[str]:
    """Holds this server's temporary files. A killed server cannot remove its own, so the next to start does."""
    parent = Path(tempfile.gettempdir())
    for other in parent.glob("hedgerow-*.scratch"):
        with suppress(OSError), _locked(other):
            shutil.rmtree(other)
    new = Path(tempfile.mkdtemp(prefix="hedgerow-"))
    with _locked(new):
        tempfile.tempdir = os.environ["TMPDIR"] = folder = str(new.rename(f"{new}.scratch"))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(handle)


def _api_key(settings: Settings, data: Path) -> str | None:
    if settings.api_key:
        if settings.api_key == settings.read_key:
            raise StartError("HEDGEROW_READ_KEY must differ from HEDGEROW_API_KEY.")
        return settings.api_key.get_secret_value()
    # A key that may only read means nothing if no key is needed to write.
    if is_loopback(settings.host) and not settings.read_key:
        return None
    key = stored_key(data / "api-key")
    # More people can read a container's log than should hold its key.
    print(f"The generated API key is kept in {data / 'api-key'}", flush=True)
    return key


def _build(settings: Settings, database: Database, api_key: str | None) -> ASGIApp:
    access = Access(api_key, settings.read_key.get_secret_value() if settings.read_key else None)
    app = Application(database, access, settings.access_log)
    # A thread that does long work must give up the interpreter's lock quickly, or live rounds would wait for it.
    sys.setswitchinterval(0.001)
    # Cached sessions hold no reference cycles, so frequent garbage collection would scan them for nothing.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    return app


def _worker() -> ASGIApp:
    """Builds a worker's application without connecting, so that a dead worker is replaced during an outage too."""
    settings = read_settings()
    return _build(
        settings, connect(settings.database), settings.api_key.get_secret_value() if settings.api_key else None
    )


class _JsonFormatter(logging.Formatter):
    """One JSON object a line."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{field: getattr(record, field) for field in _LOGGED_FIELDS if hasattr(record, field)},
        }
        if name := request_id.get():
            entry["request_id"] = name.decode()
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return orjson.dumps(entry).decode()


def _log_config(level: str) -> dict[str, Any]:
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": {"()": _JsonFormatter}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {name: {"level": level.upper()} for name in ("hedgerow", "uvicorn.error")},
    }
