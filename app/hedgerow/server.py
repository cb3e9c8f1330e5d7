"""Starts the service."""

import gc
import os
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from hedgerow.api.access import Access, is_loopback, stored_key
from hedgerow.api.app import create_app
from hedgerow.errors import StartError, UnavailableError
from hedgerow.logs import log_config
from hedgerow.settings import Settings, read_settings
from hedgerow.storage.database import connect, sqlite_path
from hedgerow.storage.migrate import migrate


def serve(settings: Settings) -> None:
    path = sqlite_path(settings.database)
    if path and settings.workers > 1:
        raise StartError("SQLite takes one worker. Point HEDGEROW_DATABASE_URL at PostgreSQL to run several.")
    with ExitStack() as stack:
        try:
            api_key = _api_key(settings, path.parent if path else settings.data_dir)
            app: FastAPI | str = _build(settings, api_key)
        except (OSError, UnavailableError) as error:
            raise StartError(f"Cannot open the data: {error.__cause__ or error}") from None
        if settings.workers > 1:
            # Workers are new processes, which build their own application from the environment.
            app = f"{__name__}:{_worker.__name__}"
            os.environ["HEDGEROW_API_KEY"] = api_key or ""
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
        # uvicorn finishes what it accepted and then raises the signal again. That is a clean stop.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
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
            log_config=log_config(settings.log_level),
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=60,
        )


def _api_key(settings: Settings, data: Path) -> str | None:
    if settings.api_key:
        if settings.api_key == settings.read_key:
            raise StartError("HEDGEROW_READ_KEY must differ from HEDGEROW_API_KEY.")
        return settings.api_key.get_secret_value()
    # A key that may only read means nothing if no key is needed to write.
    if is_loopback(settings.host) and not settings.read_key:
        return None
    key, is_new = stored_key(data / "api-key")
    if is_new:
        print(f"Generated an API key, kept in {data / 'api-key'}: {key}", flush=True)
    return key


def _build(settings: Settings, api_key: str | None) -> FastAPI:
    database = connect(settings.database)
    migrate(database)
    access = Access(api_key, settings.read_key and settings.read_key.get_secret_value())
    app = create_app(database, access, settings.access_log)
    # Long work in a thread must hand the interpreter back to live rounds quickly.
    sys.setswitchinterval(0.001)
    gc.freeze()
    return app


def _worker() -> FastAPI:
    settings = read_settings()
    return _build(settings, settings.api_key and settings.api_key.get_secret_value())
