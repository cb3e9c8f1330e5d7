"""Real servers, each a process with a database of its own, for tests and benchmarks."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psycopg
from sqlalchemy import make_url

POSTGRES = os.environ.get("HEDGEROW_TEST_POSTGRES")
"""The URL of a PostgreSQL database whose user may create others. With it, tests run on PostgreSQL."""


class Server:
    """Keyword arguments are settings: `api_key="k"` sets HEDGEROW_API_KEY."""

    def __init__(self, folder, command=(sys.executable, "-m", "hedgerow", "serve"), **settings):
        self.folder, self.command, self.port = Path(folder).resolve(), list(command), free_port()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.url, self.log = f"http://127.0.0.1:{self.port}", self.folder / "server.log"
        settings = {"port": self.port, "data_dir": self.folder / "data", "always_compile": 1, **settings}
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("HEDGEROW_")}
        self.env |= {f"HEDGEROW_{name.upper()}": str(value) for name, value in settings.items() if value is not None}
        self.env["TMPDIR"] = str(self.folder)
        key = settings.get("api_key")
        self.http = httpx.Client(
            base_url=self.url, timeout=120, trust_env=False, headers={"Authorization": f"Bearer {key}"} if key else {}
        )

    def launch(self, **options):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, env=self.env, cwd=self.folder, stdout=log, stderr=log, start_new_session=True, **options
            )

    def start(self, **options):
        self.launch(**options)
        return self.wait()

    def wait(self, seconds=90):
        deadline = time.monotonic() + seconds
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.http.get("/health")
            except httpx.TransportError:
                time.sleep(0.005)
            else:
                return self
        self.kill()
        raise RuntimeError(f"The server did not start:\n{self.log.read_text()}")

    def stop(self):
        self.process.terminate()
        return self.process.wait(90)

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    @property
    def database(self):
        return self.env.get("HEDGEROW_DATABASE_URL") or f"sqlite:///{self.file}"

    @property
    def file(self):
        return Path(self.env["HEDGEROW_DATA_DIR"], "hedgerow.db")

    def refusal(self):
        """Starts a server that should not, and gives what it said."""
        self.launch()
        try:
            assert self.process.wait(60) == 1
        finally:
            self.kill()
        said = self.log.read_text()
        assert "Traceback" not in said
        return said

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.http.close()
        self.kill()


def tuned(constants):
    """A command that serves with other constants, such as `{"limits.QUEUE": 4}`, to reach a limit cheaply."""
    lines = [
        f"import hedgerow.{name.rpartition('.')[0]}; hedgerow.{name} = {value}" for name, value in constants.items()
    ]
    return sys.executable, "-c", "\n".join([*lines, "from hedgerow.cli import main; main(['serve'])"])


def until(condition, seconds=30):
    """Waits for the condition, and gives its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"It did not come about in {seconds} seconds."
        time.sleep(0.01)
    return value


def free_port():
    """Below the range that outgoing connections use, so that a client cannot take it during a restart."""
    while True:
        port = 10_000 + secrets.randbelow(20_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


@contextmanager
def fresh_database():
    """The URL of an empty PostgreSQL database, or None where the tests run on SQLite."""
    if not POSTGRES:
        yield None
        return
    name = f"test_{secrets.token_hex(6)}"
    with psycopg.connect(POSTGRES, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    try:
        yield make_url(POSTGRES).set(database=name).render_as_string(hide_password=False)
    finally:
        with psycopg.connect(POSTGRES, autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
