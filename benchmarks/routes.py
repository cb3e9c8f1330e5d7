"""Every route, for every task, by panel size and by length of history, through the client and the command line.

Each cell is the median time of a call over that of a request to the empty endpoint from the same HTTP library.
With `--quick`, only the small sizes are timed.
"""

import itertools
import os
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import print_table, process_seconds, running, seconds
from hedgerow import Client
from hedgerow.tasks import TASKS
from tests.streams import Stream, fields

SIZES = [(3, 1_000), (100, 1_000), (10_000, 20), (3, 1_000_000)]
"""Experts and rounds."""
PANEL_SIZES = [(10, 20), (1_000, 20), (100, 156), (10_000, 20)]
"""Series and cutoffs."""
HORIZONS = 4
names = (f"n{count}" for count in itertools.count())


def median_seconds(work, budget=0.25):
    times = [seconds(work)]
    while sum(times) < budget and len(times) < 100:
        times.append(seconds(work))
    return statistics.median(times)


def write_table(stream, path):
    """Gives the options that read it. Positions come with a second table, of prices."""
    if not stream.assets:
        path.write_text(stream.csv())
        return {}
    books = ((t, name, book) for t in range(len(stream)) for name, book in stream.opening(t)["predictions"].items())
    rows = [(t + 1, name, asset, share) for t, name, book in books for asset, share in book.items()]
    pl.DataFrame(rows, ["time", "expert", "asset", "position"], orient="row").write_csv(path)
    prices = {"time": range(1, len(stream) + 1), **dict(zip(stream.assets, stream.outcomes.T[1:], strict=True))}
    return {"prices": pl.DataFrame(prices), "values": "relatives"}


def time_calls(client, folder, task, experts, rounds):
    stream, session = Stream.random(task, rounds, experts), next(names)
    algorithm = "exponentiated_gradient" if task == "portfolio" and experts > 500 else None
    spec, table, export = fields(task, algorithm), folder / "table.csv", folder / "export.json"
    if task == "quantiles" and experts == 10_000:  # Three columns an expert would pass a table's limit.
        stream = Stream.random(task, rounds, 5_000)
    reading = write_table(stream, table)
    create = partial(client.create, experts=stream.names, **spec)
    create(id=session)
    times = {"upload": seconds(partial(client.upload, session, table, **reading))}
    opening, opened = stream.opening(0), []
    times["open"] = median_seconds(lambda: opened.append(client.open(session, **opening)))
    bodies = [(round.id, stream.settlement(0, round.action)) for round in opened]
    times["settle"] = statistics.median(seconds(partial(client.settle, session, name, **body)) for name, body in bodies)
    revisions, (latest, body) = itertools.count(1), bodies[-1]
    calls = {
        "create": create,
        "predict": partial(client.predict, session, **opening),
        "correct": lambda: client.correct(session, latest, revision=next(revisions) % 99, **body),
        "session": partial(client.describe, session),
        "report": partial(client.report, session),
        "last 100": partial(client.report, session, last=100),
        "round": partial(client.round, session, latest),
        "10 rounds": partial(client.rounds, session, limit=10),
        "add expert": lambda: client.add_expert(session, next(names)),
        "steer": lambda: client.steer(session, tags=[next(names)]),
        "changes": partial(client.changes, session),
    }
    times |= {name: median_seconds(call, 0.1) for name, call in calls.items()}
    times["void"] = seconds(partial(client.void, session, latest))
    if rounds <= 1_000 or task == "forecast":
        times["backtest"] = seconds(partial(client.backtest, table, task=task, **reading))
        times["export"] = seconds(partial(client.export, session, export))
        times["import"] = seconds(partial(client.import_, export, id=next(names)))
    if task == "forecast":
        times["what-if"] = seconds(partial(client.what_if, session, algorithm="mlpol"))
        past, newcomer = pl.read_csv(table).with_columns(time=pl.int_range(pl.len())), stream.names[-1]
        grown = client.create(experts=stream.names[:-1], **spec).id
        client.upload(grown, past.drop(newcomer))
        client.add_expert(grown, newcomer)
        times["backfill"] = seconds(partial(client.upload, grown, past, backfill=True))
    times["prune"] = seconds(partial(client.prune, session, latest))
    times["delete"] = seconds(partial(client.delete, session))
    return times


def time_panel_calls(client, series, cutoffs):
    """A panel of five experts has learned so many cutoffs. The calls that repair it reach back to its middle."""
    random, experts = np.random.default_rng(0), [*"abcde"]
    keys = pl.DataFrame(
        itertools.product(range(cutoffs + 1), map(str, range(series)), range(1, HORIZONS + 1)),
        ["cutoff", "series", "time"],
        orient="row",
    ).with_columns(time=pl.col("cutoff") + pl.col("time"))
    rows = keys.with_columns(**{name: random.normal(100, 5, len(keys)) for name in (*experts, "newcomer")})
    truth = keys.select("series", "time").unique(maintain_order=True)
    truth = truth.with_columns(outcome=random.normal(100, 5, len(truth)))
    past, latest = rows.filter(pl.col("cutoff") < cutoffs), rows.filter(cutoff=cutoffs).drop("newcomer")
    known, changed = truth.filter(pl.col("time") < cutoffs), latest.with_columns(pl.col("a") + 1)
    session, middle = client.create("forecast", experts, panel=True).id, cutoffs // 2
    calls = {
        "upload": partial(client.upload, session, past.drop("newcomer"), outcomes=known),
        "observe": partial(client.observe, session, truth.filter(time=cutoffs)),
        "forecast": partial(client.forecast, session, latest),
        "keep": partial(client.forecast, session, changed, on_conflict="keep"),
        "amend": partial(client.forecast, session, changed, on_conflict="amend"),
        "100 rows": partial(client.forecasts, session, limit=100, weights=True),
        "weights": partial(client.series_weights, session, "0"),
        "report": partial(client.report, session),
        "last 4": partial(client.report, session, last=4),
        "by cutoff": partial(client.breakdown, session, "cutoff"),
        "what-if": partial(client.what_if, session, algorithm="mlpol"),
        "void": partial(client.void_forecasts, session, series="0", cutoff=middle),
        "retract": partial(client.retract_outcomes, session, series="1", time=middle),
        "add expert": partial(client.add_expert, session, "newcomer"),
        "backfill": partial(client.upload, session, past.drop(experts), backfill=True),
        "prune": partial(client.prune, session, middle),
        "delete": partial(client.delete, session),
    }
    return {name: seconds(call) for name, call in calls.items()}


def print_times(results, floor):
    def cell(time):
        return "" if time is None else f"{time / floor:,.{int(time < 10 * floor)}f}"

    calls = list(dict.fromkeys(call for times in results.values() for call in times))
    rows = [[name, *(cell(times.get(call)) for call in calls)] for name, times in results.items()]
    print_table([f"Over {floor * 1e3:.2f} ms", *calls], rows)


def time_commands(url, folder):
    table, export = folder / "command.csv", folder / "command.json"
    table.write_text(Stream.random("forecast", 1_000, 100).csv())
    commands = [
        ["--version"], ["backtest", table], ["create", "made", table], ["upload", "made", table], ["list"],
        ["show", "made"], ["export", "made", export], ["prune", "made", "--before", "2100-01-01", "--yes"],
        ["delete", "made", "--yes"], ["import", export], ["demo"],
    ]  # fmt: skip
    run = partial(process_seconds, "-m", "hedgerow", env={**os.environ, "HEDGEROW_URL": url})
    baseline = process_seconds("-c", "import numba")
    print_table(
        ["Over `import numba`", *(f"`{command[0]}`" for command in commands)],
        [["1,000 × 100", *(f"{run(*command) / baseline:.1f}" for command in commands)]],
    )


def main():
    sizes = slice(1 if "--quick" in sys.argv else None)
    with running("empty") as empty, running() as server, tempfile.TemporaryDirectory() as folder:
        client = Client(server.url, timeout=600)
        body = {"id": "r", "predictions": {"a": 1}}
        floor = median_seconds(partial(empty.http.post, "/v1/sessions/s/rounds", json=body))
        results = {}
        for task in TASKS:
            time_calls(client, Path(folder), task, 3, 20)  # Loads the kernels.
            for experts, rounds in SIZES[sizes]:
                results[f"`{task}` {rounds:,} × {experts:,}"] = time_calls(client, Path(folder), task, experts, rounds)
        print_times(results, floor)
        time_panel_calls(client, 2, 8)
        panels = {f"Panel {size[0]:,} × {size[1]}": time_panel_calls(client, *size) for size in PANEL_SIZES[sizes]}
        print_times(panels, floor)
        time_commands(server.url, Path(folder))


if __name__ == "__main__":
    main()
