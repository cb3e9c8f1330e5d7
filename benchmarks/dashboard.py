"""Whether the dashboard stays quick as the data grows, as a Markdown table. Needs chromium on PATH.

    python -m benchmarks.dashboard

Small and large take turns, and each time is a median. "In the browser" runs from asking for the address until
every chart is drawn or the list is shown, and "from the server" is the page's request alone.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from playwright.sync_api import Page

from benchmarks.harness import in_turns, print_table, seconds
from hedgerow import Client
from tests.dashboard.chromium import chromium
from tests.servers import Server

EXPERTS = ["a", "b", "c", "d", "e"]
FEW_ROUNDS, FEW_SESSIONS, BATCH = 1_000, 100, 10_000
_DRAWN = "() => document.querySelectorAll('.chart .main-svg:first-child').length === 4"
_LISTED = "() => document.querySelector('.list a')"


def add_history(server: Server, rounds: int) -> None:
    """The last round is left open, as in a session that is in use."""
    rng = np.random.default_rng(0)
    outcomes = rng.normal(size=rounds).cumsum()
    table = {name: outcomes + rng.normal(0, 1 + place, rounds) for place, name in enumerate(EXPERTS)}
    with Client(server.url) as client:
        client.create("forecast", EXPERTS, id="history", coverage=0.9)
        client.upload("history", {**table, "outcome": outcomes})
        client.open("history", dict.fromkeys(EXPERTS, outcomes[-1]))


def add_sessions(server: Server, count: int) -> None:
    for first in range(0, count, BATCH):
        names = (f"store-{number:06}" for number in range(first, min(first + BATCH, count)))
        operations = [{"op": "create", "session": name, "task": "forecast", "experts": EXPERTS} for name in names]
        assert server.http.post("/v1/batch", json={"operations": operations}).json()["failed"] == 0


def in_browser(page: Page, path: str, is_ready: str, server: Server) -> float:
    def visit() -> None:
        page.goto(f"{server.url}/#{path}", wait_until="commit")
        page.wait_for_function(is_ready)

    page.goto("about:blank")
    taken = seconds(visit)
    page.goto("about:blank")  # An open page refreshes, which would load the next measurement.
    return taken


def from_server(path: str, server: Server) -> float:
    return server.http.get(f"/dashboard{path}").raise_for_status().elapsed.total_seconds()


def compare(measure: Callable[[Server], float], servers: tuple[Server, Server], runs: int) -> list[str]:
    trials = {server.url: partial(measure, server) for server in servers}
    in_turns(trials, 1)  # Warms both up.
    small, large = in_turns(trials, runs).values()
    return [f"{1000 * small:,.0f} ms", f"{1000 * large:,.0f} ms", f"{large / small:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1_000_000)
    parser.add_argument("--sessions", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=7)
    sizes = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder, "small")) as small,
        Server(Path(folder, "large")) as large,
    ):
        for server, rounds, sessions in ((small, FEW_ROUNDS, FEW_SESSIONS), (large, sizes.rounds, sizes.sessions)):
            add_history(server, rounds)
            add_sessions(server, sessions - 1)
        cases = (
            (f"A session of {FEW_ROUNDS:,} and of {sizes.rounds:,} rounds", "/sessions/history", _DRAWN),
            (f"A list of {FEW_SESSIONS:,} and of {sizes.sessions:,} sessions", "/sessions", _LISTED),
        )
        rows = []
        with chromium() as browser:
            page = browser.new_page()
            for name, path, is_ready in cases:
                ways = {
                    "in the browser": partial(in_browser, page, path, is_ready),
                    "from the server": partial(from_server, path),
                }
                for way, measure in ways.items():
                    rows.append([name, way, *compare(measure, (small, large), sizes.runs)])
    print_table(["Page", "Measured", "Small", "Large", "Ratio (target: 2 at most)"], rows)


if __name__ == "__main__":
    main()
