"""A PostgreSQL of a test's own, on loopback, to stop, crash and freeze."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from tests.servers import free_port, until


class Cluster:
    def __init__(self):
        self.port, self.folder = free_port(), Path(tempfile.mkdtemp())
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        # Debian keeps the server's programs off the PATH, and they refuse to run as root.
        self._programs = Path(shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))).parent
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)
        assert self._run("initdb", "--no-sync", "--auth=trust", "--username=postgres").wait() == 0

    def start(self):
        self._process = self._run("postgres", "-h", "127.0.0.1", "-p", str(self.port), "-k", "")
        until(self._answers, 60)

    def stop(self, crash=False):
        """After a crash, the next start recovers from the write-ahead log."""
        self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._process.wait(60)

    @contextmanager
    def frozen(self):
        pid = self._process.pid
        os.kill(pid, signal.SIGSTOP)
        children = [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
        try:
            _signal(children, signal.SIGSTOP)
            yield
        finally:
            _signal([*children, pid], signal.SIGCONT)

    def _answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True
        return False

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self.folder, *arguments]
        quiet = subprocess.DEVNULL
        return subprocess.Popen(command, user=self._user, cwd=self.folder, stdout=quiet, stderr=quiet)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self.folder)


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
