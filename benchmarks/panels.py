"""What a panel costs at the size of the M5 competition: `python -m benchmarks.panels [SERIES [CUTOFFS]]`."""

import io
import statistics
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

from benchmarks.harness import (
    EXPERTS,
    create_sessions,
    megabytes,
    print_table,
    running,
    seconds,
    slowest_round_during,
)

HORIZONS, WEEK = 28, 7
START = np.datetime64("2027-01-01")
SMALL = 100
SHORT_CALLS = 30


def keys(series, days):
    names = pl.Series([f"item_{number:05}" for number in range(series)])
    return {"series": names.gather(np.repeat(np.arange(series), len(days))), "time": np.tile(START + days, series)}


def level(series, days):
    """Series differ in size by four orders of magnitude."""
    return np.repeat(10 ** np.linspace(0, 4, series), len(days))


def forecasts(series, week):
    days = week * WEEK + 1 + np.arange(HORIZONS)
    random, usual = np.random.default_rng(week), level(series, days)
    experts = {name: usual * random.normal(1, 0.1 + number / 50, len(usual)) for number, name in enumerate(EXPERTS)}
    return pl.DataFrame({**keys(series, days), "cutoff": np.full(len(usual), START + week * WEEK), **experts})


def outcomes(series, week, vintage=0):
    days = week * WEEK + 1 + np.arange(WEEK)
    usual = level(series, days)
    noise = np.random.default_rng([week, vintage, 1]).normal(1, 0.1, len(usual))
    return pl.DataFrame({**keys(series, days), "outcome": usual * noise})


def parquet(table):
    file = io.BytesIO()
    table.write_parquet(file)
    return file.getvalue()


def duckdb_seconds(body):
    """Read the file, add each row's median, and write all of it durably, with DuckDB's own number of threads."""

    def once():
        with tempfile.TemporaryDirectory() as folder, duckdb.connect(f"{folder}/db") as db:
            Path(folder, "in").write_bytes(body)
            rows = f"SELECT *, list_median([{', '.join(EXPERTS)}]) AS median FROM read_parquet('{folder}/in')"
            return seconds(lambda: db.execute(f"CREATE TABLE cutoff AS {rows}; CHECKPOINT"))

    return statistics.median(once() for _ in range(3))


class Panel:
    def __init__(self, server, name, series):
        self.http, self.path, self.series = server.http, f"/v1/sessions/{name}", series
        body = {"id": name, "task": "forecast", "experts": EXPERTS, "panel": True}
        self.http.post("/v1/sessions", json=body).raise_for_status()

    def serve(self, body, format="parquet"):
        path = f"{self.path}/forecasts?format={format}"
        return seconds(lambda: self.http.post(path, content=body, timeout=None).raise_for_status())

    def page(self):
        return statistics.median(
            seconds(lambda: self.http.get(f"{self.path}/forecasts").raise_for_status()) for _ in range(9)
        )

    def tell(self, body):
        return seconds(lambda: self.http.put(f"{self.path}/outcomes", content=body, timeout=None).raise_for_status())

    def short_calls(self, week):
        """The median seconds for one series' forecasts and for one outcome, as JSON. Each call has its own series."""
        count = min(SHORT_CALLS, self.series)
        rows, truth = forecasts(count, week), outcomes(count, week)
        served = [self.serve(part.write_json(), "json") for part in rows.partition_by("series")]
        told = [self.tell(part.head(1).write_json()) for part in truth.partition_by("series")]
        return statistics.median(served), statistics.median(told)


def one_row_seconds(server):
    """The median seconds of an opening and a settlement, and of a panel's two calls with one row each."""
    panel, predictions, rounds, rows = Panel(server, "single", 1), dict.fromkeys(EXPERTS, 1), [], []
    create_sessions(server, "rounds", 1, "forecast")

    def call(method, path, body):
        return seconds(lambda: server.http.request(method, path, json=body).raise_for_status())

    for time in range(10 * SHORT_CALLS):
        key, path = {"series": "a", "time": time + 1}, "/v1/sessions/rounds0/rounds"
        opened = call("POST", path, {"id": str(time), "predictions": predictions})
        rounds.append(opened + call("POST", f"{path}/{time}/outcome", {"outcome": time}))
        served = call("POST", f"{panel.path}/forecasts", [{**key, "cutoff": time, **predictions}])
        rows.append(served + call("PUT", f"{panel.path}/outcomes", [{**key, "outcome": time}]))
    return statistics.median(rounds), statistics.median(rows)


def page_seconds(server):
    """For a page of the record after a month of weekly cutoffs, and after three years."""
    panel, pages = Panel(server, "kept", 2 * SMALL), []
    for week in range(156):
        panel.serve(parquet(forecasts(panel.series, week)))
        panel.tell(parquet(outcomes(panel.series, week)))
        pages += [panel.page()] if week in (3, 155) else []
    return pages


def main(series=30_490, cutoffs=50):
    floor = duckdb_seconds(parquet(forecasts(series, 0)))
    with running() as server:
        create_sessions(server, "s", 1)
        large, small = Panel(server, "large", series), Panel(server, "small", SMALL)
        serving, telling, waits = [], [], []
        for week in range(cutoffs):
            small.serve(parquet(forecasts(SMALL, week)))
            small.tell(parquet(outcomes(SMALL, week)))
            bodies = parquet(forecasts(series, week)), parquet(outcomes(series, week))
            (served, told), wait = slowest_round_during(
                server, lambda bodies=bodies: (large.serve(bodies[0]), large.tell(bodies[1]))
            )
            serving, telling, waits = [*serving, served], [*telling, told], [*waits, wait]
        revision = parquet(outcomes(series, cutoffs - 1, vintage=1))
        revising, wait = slowest_round_during(server, lambda: large.tell(revision))
        short = large.short_calls(cutoffs), small.short_calls(cutoffs)
        peak = megabytes(server, "VmHWM")
        (round_pair, row_pair), (month, years) = one_row_seconds(server), page_seconds(server)

    def against(took, other, name):
        return f"{took:.3g} s", f"{took / other:.2f} times {name}"

    # Single calls are noisy, so a cutoff's cost is the median of it and its neighbours. From the fifth on, each
    # outcome scores four forecasts.
    weekly = np.add(serving, telling)
    early, late, learning = np.median(weekly[3:6]), np.median(weekly[-3:]), np.median(telling[3:])
    print_table(
        [f"{series:,} series × {HORIZONS} horizons × {len(EXPERTS)} experts", "Measured", "Compared"],
        [
            ["DuckDB reads a cutoff, adds medians and stores it", f"{floor:.3g} s", ""],
            ["Serve a cutoff", *against(np.median(serving[3:]), floor, "DuckDB")],
            ["Learn a week's outcomes", *against(learning, floor, "DuckDB")],
            ["Revise the last week's outcomes", *against(revising, learning, "learning them")],
            [f"Serve and learn at cutoff {cutoffs}", *against(late, early, "cutoff 5")],
            ["One series' forecasts", *against(short[0][0], short[1][0], f"a panel of {SMALL}")],
            ["One outcome", *against(short[0][1], short[1][1], f"a panel of {SMALL}")],
            ["A one-row forecast and its outcome", *against(row_pair, round_pair, "a round's")],
            ["A page of the record of three years", *against(years, month, "a month's")],
            ["Longest wait of another session", f"{max(*waits, wait):.3g} s", ""],
            ["The server's peak memory", f"{peak:,.0f} MB", ""],
        ],
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
