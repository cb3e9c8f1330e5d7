"""What grows with a session's history and with the number of sessions, and what does not. Needs wrk."""

import time
from functools import partial

from benchmarks.harness import (
    create_sessions,
    in_turns,
    load,
    megabytes,
    parquet,
    print_table,
    running,
    seconds,
    slowest_round_during,
    upload,
)


def stored_bytes(server):
    """Stopping folds the write-ahead log into the database."""
    server.stop()
    size = (server.folder / "data" / "hedgerow.db").stat().st_size
    server.start()
    return size


def history():
    with running("empty") as empty, running() as server:
        budget = 100_000 / load(empty).rate
        create_sessions(server, "s", 1)
        upload(server, "short", parquet(1_000))
        tenth = upload(server, "tenth", parquet(100_000))
        whole, wait = slowest_round_during(server, partial(upload, server, "long", parquet(1_000_000)))
        yield "Upload of 1,000,000 × 10 as Parquet", f"{whole:.1f} s"
        yield "The same, over 100,000 requests to the empty endpoint", f"{whole / budget:.2f}"
        yield "The same, over an upload of 100,000 × 10", f"{whole / tenth:.1f}"
        yield "The server's peak memory", f"{megabytes(server, 'VmHWM'):.0f} MB"
        yield "Another session's slowest round meanwhile", f"{wait:.2f} s"
        yield "Stored an uploaded `auto` round", f"{stored_bytes(server) / 1_101_000:.0f} bytes"

        def young():
            name = f"young{time.monotonic_ns()}-"
            upload(server, name, parquet(1_000))
            return load(server, name, 1, 1, "forecast", seconds=1)

        rounds = in_turns({"young": young, "old": partial(load, server, "long", 1, 1, "forecast", seconds=1)}, 5)
        yield "A round after 1,000,000, over one after 1,000", f"{rounds['young'].rate / rounds['old'].rate:.2f}"

        newcomer = "time,new\n" + "".join(f"{t},{100 + t % 7 / 10}\n" for t in range(100_000))
        backfill = partial(server.http.post, "/v1/sessions/tenth0/history?backfill=true", content=newcomer)
        taken, wait = slowest_round_during(server, partial(seconds, lambda: backfill().raise_for_status()))
        yield "Backfilling 100,000 rounds; another session's slowest round", f"{taken:.1f} s; {wait:.2f} s"

        path = "/v1/sessions/long0"
        for name, call in {
            "Correcting its first round": partial(server.http.put, f"{path}/rounds/0/outcome", json={"outcome": 99}),
            "Pruning its first half": partial(server.http.delete, f"{path}/history", params={"before": "500000"}),
            "Deleting it": partial(server.http.delete, path),
        }.items():
            taken, wait = slowest_round_during(server, partial(seconds, lambda call=call: call().raise_for_status()))
            yield f"{name}; another session's slowest round", f"{taken:.1f} s; {wait:.2f} s"


def sessions():
    with running() as few, running() as many:
        create_sessions(few, "s", 10)
        create_sessions(many, "s", 100_000)
        yield "Stored a new session of 10 experts", f"{stored_bytes(many) / 100_000:.0f} bytes"
        for connections in (1, 32):
            loads = in_turns(
                {
                    count: partial(load, server, "s", count, connections)
                    for count, server in ((10, few), (100_000, many))
                }
            )
            ratio = loads[10].rate / loads[100_000].rate
            yield f"A round among 100,000 sessions over one among 10, {connections} at a time", f"{ratio:.2f}"


def soak():
    with running() as server:
        create_sessions(server, "s", 32)
        operations, memory = 0, []
        while operations < 1_000_000:
            operations += load(server, seconds=5).rate * 5
            memory.append(megabytes(server))
        thirds = ", ".join(f"{memory[place]:.0f}" for place in (0, len(memory) // 3, 2 * len(memory) // 3, -1))
        yield f"Memory over {operations:,.0f} operations, from first to last", f"{thirds} MB"
        settled = sum(session["rounds_settled"] for session in server.http.get("/v1/sessions").json()["sessions"])
        yield "Stored a live `vote` round of 10 experts", f"{stored_bytes(server) / settled:.0f} bytes"


if __name__ == "__main__":
    print_table(["Measure", "Result"], [*history(), *sessions(), *soak()])
