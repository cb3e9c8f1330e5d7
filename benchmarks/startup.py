"""How long processes take to become useful, and what an idle server holds."""

import tempfile
import time
from functools import partial

from benchmarks.harness import (
    DATA,
    EXPERTS,
    create_sessions,
    in_turns,
    megabytes,
    print_table,
    process_seconds,
    unstarted,
)  # fmt: skip


def first_round(kind, task="vote", cold=False):
    """Seconds from starting the process to a settled round, and megabytes then."""
    with unstarted(kind) as server, tempfile.TemporaryDirectory() as cache:
        if cold:
            server.env["NUMBA_CACHE_DIR"] = cache
        started = time.perf_counter()
        server.start()
        if kind == "hedgerow":
            create_sessions(server, "s", 1, task)
            opening = {"id": "r", "predictions": dict.fromkeys(EXPERTS, 1)}
            server.http.post("/v1/sessions/s0/rounds", json=opening).raise_for_status()
            server.http.post("/v1/sessions/s0/rounds/r/outcome", json={"outcome": 1}).raise_for_status()
        return time.perf_counter() - started, megabytes(server)


def main():
    starts = {
        "Empty endpoint's app, to its first answer": ("empty",),
        "First `vote` round": ("hedgerow",),
        "First `auto` round": ("hedgerow", "forecast"),
        "First `vote` round, empty numba cache": ("hedgerow", "vote", True),
        "First `auto` round, empty numba cache": ("hedgerow", "forecast", True),
    }
    groups = [
        {name: lambda how=how: first_round(*how)[0] for name, how in starts.items()},
        {
            "`import numba`": partial(process_seconds, "-c", "import numba"),
            "`hedgerow backtest power_price_de.csv`": partial(
                process_seconds, "-m", "hedgerow", "backtest", DATA / "power_price_de.csv"
            ),
        },
        {
            "`import httpx, pydantic`": partial(process_seconds, "-c", "import httpx, pydantic"),
            "`from hedgerow import Client`": partial(process_seconds, "-c", "from hedgerow import Client"),
        },
    ]
    rows = []
    for trials, turns in zip(groups, (3, 9, 15), strict=True):
        times = in_turns(trials, turns)
        rows += [[name, f"{taken:.2f}", f"{taken / next(iter(times.values())):.1f}"] for name, taken in times.items()]
    print_table(["Process", "Seconds", "Over its baseline"], rows)
    print_table(
        ["Idle server", "MB"],
        [[name.replace("First", "After one"), f"{first_round(*how)[1]:.0f}"] for name, how in list(starts.items())[1:]],
    )


if __name__ == "__main__":
    main()
