"""How long processes take to become useful, and what an idle server holds.

A new container is stood in for by a new server on an empty folder, with kernels built as the Dockerfile builds them.
Building them takes a minute. `python -m benchmarks.startup FOLDER` keeps them in that folder for the next run.
"""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import DATA, in_turns, megabytes, print_table, process_seconds, unstarted
from hedgerow.tasks import TASKS
from tests.streams import Stream, fields


def empty_start():
    with unstarted("empty") as server:
        started = time.perf_counter()
        server.start()
        return time.perf_counter() - started


def first_round(task, variables, memory):
    """Seconds from starting the process to a settled round."""
    stream = Stream.random(task, 1, 10)
    with unstarted() as server:
        server.env |= {"HEDGEROW_ALWAYS_COMPILE": "", **variables}
        started = time.perf_counter()
        http = server.start().http
        http.post("/v1/sessions", json={"id": "s", "experts": stream.names, **fields(task, None)}).raise_for_status()
        opened = http.post("/v1/sessions/s/rounds", json={"id": "r", **stream.opening(0)}).raise_for_status().json()
        http.post("/v1/sessions/s/rounds/r/outcome", json=stream.settlement(0, opened["action"])).raise_for_status()
        taken = time.perf_counter() - started
        memory.append(megabytes(server))
    return taken


def cold(measure):
    with tempfile.TemporaryDirectory() as empty:
        return measure({"NUMBA_CACHE_DIR": empty})


def backtest(table, variables):
    return process_seconds("-m", "hedgerow", "backtest", table, env=os.environ | variables)


def cold_starts(folder):
    """With an empty kernel cache, beside the imports that nothing can save."""
    two_rows = Path(folder, "load.csv")
    two_rows.write_text("time,gam,gbm,outcome\n2027-01-01,510,490,505\n2027-01-02,540,520,532\n")
    return {
        "`import numba, duckdb, fastapi, sqlalchemy`": partial(
            process_seconds, "-c", "import numba, duckdb, fastapi, sqlalchemy"
        ),
        "First `forecast` round, empty cache": partial(cold, partial(first_round, "forecast", memory=[])),
        "The README's backtest, empty cache": partial(cold, partial(backtest, two_rows)),
    }


def main(kernels):
    as_in_image, memory = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": kernels}, []
    process_seconds("-c", "from hedgerow.tasks.setup import prebuild; prebuild()", env=os.environ | as_in_image)
    groups = [
        cold_starts(kernels),
        {
            "The empty app, to its first answer": empty_start,
            **{f"First `{task}` round": partial(first_round, task, as_in_image, memory) for task in TASKS},
        },
        {
            "`import httpx, pydantic`": partial(process_seconds, "-c", "import httpx, pydantic"),
            "`from hedgerow import Client`": partial(process_seconds, "-c", "from hedgerow import Client"),
        },
        {
            "`import numba`": partial(process_seconds, "-c", "import numba"),
            "`hedgerow backtest power_price_de.csv`": partial(
                process_seconds, "-m", "hedgerow", "backtest", DATA / "power_price_de.csv"
            ),
        },
    ]
    rows = []
    for times in map(in_turns, groups):
        rows += [[name, f"{taken:.2f}", f"{taken / next(iter(times.values())):.1f}"] for name, taken in times.items()]
    print_table(["Process", "Seconds", "Over its baseline"], rows)
    taken = cold(partial(backtest, DATA / "power_price_de.csv"))
    print(f"With an empty cache, the backtest of power_price_de.csv takes {taken:.1f} s.")
    print(f"A server holds at most {max(memory):.0f} MB after its first round.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(str(Path(sys.argv[1]).resolve()) if len(sys.argv) > 1 else folder)
