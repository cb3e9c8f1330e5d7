"""What the benchmarks share: the real tables' folder, servers, load from wrk, timers and Markdown tables."""

import io
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import polars as pl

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
def unstarted(kind="hedgerow", checkout=ROOT):
    """`kind` is hedgerow, empty or conventional. Hedgerow's source is taken from `checkout`."""
    with tempfile.TemporaryDirectory() as folder, fresh_database() as url:
        command = ["hedgerow", "serve"] if kind == "hedgerow" else ["benchmarks.baselines", kind]
        server = Server(folder, [sys.executable, "-m", *command], database_url=url)
        server.env["PYTHONPATH"] = os.pathsep.join([str(checkout / "app"), str(ROOT)])
        try:
            yield server
        finally:
            server.kill()


@contextmanager
def running(kind="hedgerow", checkout=ROOT):
    with unstarted(kind, checkout) as server:
        yield server.start()


def create_sessions(server, prefix, count, task="vote"):
    rule = {"algorithm": "weighted_majority"} if task == "vote" else {}  # The baselines play this one too.
    bodies = [{"id": f"{prefix}{i}", "task": task, "experts": EXPERTS, **rule} for i in range(count)]
    if count <= 100:
        for body in bodies:
            server.http.post("/v1/sessions", json=body)
    else:
        operations = [{"op": "create", **body} for body in bodies]
        assert server.http.post("/v1/batch", json={"operations": operations}).json()["failed"] == 0


def parquet(rounds, seed=0):
    """A table of forecasts by the 10 experts."""
    random = np.random.default_rng(seed)
    outcome = 100 + random.normal(size=rounds).cumsum() / 10
    experts = {name: outcome + random.normal(0, 1 + i / 5, rounds) for i, name in enumerate(EXPERTS)}
    file = io.BytesIO()
    pl.DataFrame({"time": np.arange(rounds), **experts, "outcome": outcome}).write_parquet(file)
    return file.getvalue()


def upload(server, prefix, table):
    """Creates the session PREFIX0, and gives the seconds that it takes to learn the table."""
    create_sessions(server, prefix, 1, "forecast")
    return seconds(lambda: server.http.post(f"/v1/sessions/{prefix}0/history", content=table).raise_for_status())


def slowest_round_during(server, work):
    """What `work` gives, and the longest that a round of the session s0, or a read of it, waited meanwhile."""
    waits, opening = [0.0], {"predictions": dict.fromkeys(EXPERTS, 1)}
    with ThreadPoolExecutor(1) as pool, httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http:
        result = pool.submit(work)
        while not result.done():
            waits.append(seconds(lambda: http.post("/v1/sessions/s0/rounds", json=opening).raise_for_status()))
            waits.append(seconds(lambda: http.get("/v1/sessions/s0").raise_for_status()))
            time.sleep(0.05)
    return result.result(), max(waits)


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
