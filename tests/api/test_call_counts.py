"""The commonest requests must not slow down unnoticed. Their Python calls are counted, and nothing is timed."""

import asyncio
import itertools
import random
import sys
import threading
from contextlib import closing

import orjson
import pytest

from hedgerow.api.access import Access
from hedgerow.api.app import Application
from hedgerow.sessions.runtime.service import Service
from hedgerow.storage.database import connect, migrate

CALLS = {"round": 422, "batched operation": 30, "small panel call": 862}
"""A round is its opening and its settlement. After making one of these cheaper, lower its number."""
EXPERTS = [f"e{number}" for number in range(10)]
WARM_UP, COUNTED = 6, 15


async def count_all(database):
    calls, dice, ids = itertools.count(), random.Random(0), itertools.count(1)
    app = Application(database, Access(None, None), log_all=False)

    async def request(method, path, body):
        text, sent = orjson.dumps(body), []
        headers = {b"host": b"localhost", b"content-type": b"application/json", b"content-length": b"%d" % len(text)}
        scope = {"type": "http", "method": method, "path": f"/v1/{path}", "query_string": b""}

        async def receive():
            return {"type": "http.request", "body": text}

        async def send(message):
            sent.append(message)

        await app(scope | {"headers": [*headers.items()], "state": {"service": service}}, receive, send)
        assert sent[0]["status"] < 300, sent
        assert b'"failed":0' in sent[1]["body"] or path != "batch"

    def votes():
        return dict(zip(EXPERTS, dice.choices([0, 1], k=10), strict=True))

    def a_round():
        name = f"r{next(ids)}"
        yield "POST", "sessions/s0/rounds", {"id": name, "predictions": votes()}
        yield "POST", f"sessions/s0/rounds/{name}/outcome", {"outcome": 1}

    def a_batch():
        places = [{"session": f"s{number % 4}", "round": f"r{next(ids)}"} for number in range(32)]
        pairs = [({"op": "open", **at, "predictions": votes()}, {"op": "settle", **at, "outcome": 1}) for at in places]
        yield "POST", "batch", {"operations": [*itertools.chain(*pairs)]}

    def two_panel_calls(times=itertools.count(1)):  # noqa: B008
        key = {"series": "oslo", "time": (time := next(times))}
        yield (
            "POST",
            "sessions/panel/forecasts",
            [key | {"cutoff": time - 1} | {name: dice.random() for name in EXPERTS}],
        )
        yield "PUT", "sessions/panel/outcomes", [key | {"outcome": 0.5}]

    async def median_calls(requests):
        """The median leaves out the background's work, and the odd checkpoint."""
        counts = []
        for some in [list(requests()) for _ in range(WARM_UP + COUNTED)]:
            before = next(calls)
            for each in some:
                await request(*each)
            counts.append(next(calls) - before)
        return sorted(counts[WARM_UP:])[COUNTED // 2]

    def note(frame, event, _):
        if event == "call":
            next(calls)

    threading.setprofile(note)
    try:
        async with Service.running(database) as service:
            for number in range(4):
                spec = {"id": f"s{number}", "task": "vote", "algorithm": "weighted_majority", "experts": EXPERTS}
                await request("POST", "sessions", spec)
            await request("POST", "sessions", {"id": "panel", "task": "forecast", "experts": EXPERTS, "panel": True})
            sys.setprofile(note)
            return {
                "round": await median_calls(a_round),
                "batched operation": await median_calls(a_batch) / 64,
                "small panel call": await median_calls(two_panel_calls) / 2,
            }
    finally:
        sys.setprofile(None)
        threading.setprofile(None)


def test_the_commonest_requests_take_no_more_calls_than_they_did(tmp_path):
    with closing(connect(f"sqlite:///{tmp_path}/hedgerow.db")) as database:
        migrate(database)
        counted = asyncio.run(count_all(database))
    assert {name: count for name, count in counted.items() if count >= 1.2 * CALLS[name]} == {}
    assert counted == pytest.approx(CALLS, rel=0.5), (
        "The counter has stopped seeing some of the work, or CALLS is stale."
    )
