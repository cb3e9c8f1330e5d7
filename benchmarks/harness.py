"""What the benchmarks share: the real tables' folder, servers, load from wrk, timers and Markdown tables."""

import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.servers import Server, fresh_database

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"
EXPERTS = [f"e{i}" for i in range(10)]
_tags = itertools.count(100)


class Load(NamedTuple):
    rate: float
    """Operations a second."""
    median: float
    p99: float
    """In milliseconds."""


@contextmanager
def unstarted(kind="hedgerow"):
    """`kind` is hedgerow, empty or conventional."""
    with tempfile.TemporaryDirectory() as folder, fresh_database() as url:
        command = ["hedgerow", "serve"] if kind == "hedgerow" else ["benchmarks.baselines", kind]
        server = Server(folder, [sys.executable, "-m", *command], database_url=url)
        server.env["PYTHONPATH"] = str(ROOT)
        try:
            yield server
        finally:
            server.kill()


@contextmanager
def running(kind="hedgerow"):
    with unstarted(kind) as server:
        yield server.start()


def create_sessions(server, prefix, count, task="vote"):
    bodies = [{"id": f"{prefix}{i}", "task": task, "experts": EXPERTS} for i in range(count)]
    if count <= 100:
        for body in bodies:
            server.http.post("/v1/sessions", json=body)
    else:
        operations = [{"op": "create", **body} for body in bodies]
        assert server.http.post("/v1/batch", json={"operations": operations}).json()["failed"] == 0


def load(server, prefix="s", sessions=32, connections=32, task="vote", batch=0, seconds=4):
    arguments = [prefix, sessions, next(_tags), task, batch]
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
    command += ["-s", ROOT / "benchmarks" / "rounds.lua", server.url, "--", *arguments]
    output = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout
    result = json.loads(output.splitlines()[-1])
    assert result["errors"] == 0, output
    return Load(result["requests"] * max(batch, 1) / result["seconds"], result["median"], result["p99"])


def in_turns(trials, turns=3):
    """Runs the trials one after another, several times over, so that drift touches all alike. Gives medians."""
    results = [{name: trial() for name, trial in trials.items()} for _ in range(turns)]
    return {name: _median([result[name] for result in results]) for name in trials}


def _median(values):
    if isinstance(values[0], Load):
        return Load(*map(statistics.median, zip(*values, strict=True)))
    return statistics.median(values)


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def process_seconds(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True, **options))


def megabytes(server, field="VmRSS"):
    """VmHWM is the peak."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6


def print_table(heading, rows):
    """Prints each row as it comes, so a generator shows a long run's progress."""
    for row in itertools.chain([heading, ["---"] * len(heading)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
