"""Clients that write to shared sessions, retry until they are answered, and keep their own books."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import httpx
import pytest

from hedgerow.sessions import persistence
from hedgerow.sessions.replay import Replay
from hedgerow.sessions.round import CHECKPOINT_EVERY
from hedgerow.storage.database import connect
from tests.servers import until

EXPERTS = "ann", "bob", "cy"
BETA = 0.99
# Weighted majority's weights follow from counts alone. MLpol's depend on the order of everything.
VOTE = {"task": "vote", "algorithm": "weighted_majority", "params": {"beta": BETA}}
FORECAST = {"task": "forecast", "algorithm": "mlpol"}
SESSIONS = {"vote-1": VOTE, "vote-2": VOTE, "forecast-1": FORECAST, "forecast-2": FORECAST}


@dataclass
class Entry:
    """What a client was told of a round."""

    session: str
    id: str
    predictions: dict
    opened: dict | None = None
    outcome: int | None = None
    revision: int | None = None
    status: str = "open"

    @property
    def path(self):
        return f"/v1/sessions/{self.session}/rounds/{self.id}"


class Traffic:
    """All values are 0 or 1, so that a mistake and a square loss are the same whole number."""

    def __init__(self, servers, clients):
        self._urls, self._clients = [server.url for server in servers], clients
        self._stopping, self._lock = threading.Event(), threading.Lock()
        self.books, self.counts = [], Counter()
        for name, spec in SESSIONS.items():
            servers[0].http.post("/v1/sessions", json={"id": name, "experts": EXPERTS, **spec}).raise_for_status()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(self._clients)
        self._running = [self._pool.submit(self._play, client) for client in range(self._clients)]
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._pool.shutdown()
        for client in self._running:
            client.result()

    def wait_for(self, answers):
        wanted = self.counts["requests answered"] + answers
        until(lambda: self.counts["requests answered"] >= wanted or any(c.done() for c in self._running), 90)

    def check(self, http):
        """The service holds exactly what it acknowledged. Nothing is sent again, which would hide a loss."""
        for name, spec in SESSIONS.items():
            books = {entry.id: entry for entry in self.books if entry.session == name}
            rounds = list(all_rounds(http, name))
            assert sorted(round["id"] for round in rounds) == sorted(books)
            for round in rounds:
                entry = books[round["id"]]
                assert (round["status"], round["predictions"]) == (entry.status, entry.predictions)
                assert {field: round[field] for field in entry.opened} == entry.opened
                if entry.status == "settled":
                    assert (round["outcome"], round["revision"]) == (entry.outcome, entry.revision)
            settled = [entry for entry in books.values() if entry.status == "settled"]
            losses = {who: sum(entry.predictions[who] != entry.outcome for entry in settled) for who in EXPERTS}
            report, session = (http.get(f"/v1/sessions/{name}{part}").json() for part in ("/report", ""))
            assert (report["rounds"], report["expert_losses"]) == (len(settled), losses)
            statuses = Counter(entry.status for entry in books.values())
            assert Counter({status: session[f"rounds_{status}"] for status in ("open", "settled", "void")}) == statuses
            if spec is VOTE:
                weights = {who: BETA ** (loss - min(losses.values())) for who, loss in losses.items()}
                total = sum(weights.values())
                assert session["weights"] == pytest.approx({who: weights[who] / total for who in EXPERTS}, rel=1e-9)

    def _play(self, client):
        dice = random.Random(client)
        with httpx.Client(timeout=60, trust_env=False, verify=False) as http:

            def send(method, path, body=None):
                return self._send(http, dice, method, path, body)

            turn = 0
            while not self._stopping.is_set():
                turn += 1
                size = 5 if dice.random() < 0.2 else 1
                entries = [
                    Entry(dice.choice([*SESSIONS]), f"{client}-{turn}-{n}", {e: dice.randrange(2) for e in EXPERTS})
                    for n in range(size)
                ]
                self.books += entries
                (self._batch if size > 1 else self._single)(send, dice, *entries)

    def _single(self, send, dice, entry):
        opening = {"id": entry.id, "predictions": entry.predictions}
        answer = send("POST", f"/v1/sessions/{entry.session}/rounds", opening)
        entry.opened = answer.json()
        self._count({"opens": 1, "opens that a retry found committed": answer.status_code == 200})
        if dice.random() < 0.95:
            entry.outcome, entry.revision, entry.status = dice.randrange(2), 1, "settled"
            send("POST", f"{entry.path}/outcome", {"outcome": entry.outcome})
            self._count({"settles": 1})
            if dice.random() < 0.04:
                entry.outcome, entry.revision = 1 - entry.outcome, 2
                send("PUT", f"{entry.path}/outcome", {"outcome": entry.outcome})
                self._count({"corrections": 1})
        if dice.random() < 0.03:
            entry.status = "void"
            send("DELETE", entry.path)
            self._count({"voids": 1})

    def _batch(self, send, dice, *entries):
        opens, settles = [], []
        for entry in entries:
            entry.outcome, entry.revision, entry.status = dice.randrange(2), 1, "settled"
            where = {"session": entry.session, "round": entry.id}
            opens.append({"op": "open", **where, "predictions": entry.predictions})
            settles.append({"op": "settle", **where, "outcome": entry.outcome})
        answer = send("POST", "/v1/batch", {"operations": opens + settles}).json()
        assert answer["failed"] == 0, answer
        for entry, result in zip(entries, answer["results"], strict=False):
            entry.opened = result["body"]
        repeated = sum(result["status"] == 200 for result in answer["results"][: len(entries)])
        self._count({"batches": 1, "opens": len(opens), "settles": len(settles)})
        self._count({"opens that a retry found committed": repeated})

    def _send(self, http, dice, method, path, body):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            try:
                answer = http.request(method, dice.choice(self._urls) + path, json=body)
            except httpx.ConnectError:
                pass
            except httpx.TransportError:
                self._count({"requests cut off": 1})
            else:
                if answer.status_code != 503:
                    assert answer.is_success, answer.text
                    self._count({"requests answered": 1})
                    return answer
                self._count({"503s": 1})
            time.sleep(random.uniform(0.02, 0.2))
        raise TimeoutError(f"{method} {path} was never answered.")

    def _count(self, counts):
        with self._lock:
            self.counts.update(counts)


def all_rounds(http, session):
    query = {"limit": 1000}
    while True:
        page = http.get(f"/v1/sessions/{session}/rounds", params=query).raise_for_status().json()
        yield from page["rounds"]
        if page["next_cursor"] is None:
            return
        query["cursor"] = page["next_cursor"]


def check_replay(address):
    """Each session's checkpoints and state are, bit for bit, what its log gives from the start."""
    with closing(connect(address)) as database, database.reading() as store:
        for name in SESSIONS:
            session = persistence.load(store, name)
            replay = Replay.before(session, 0)
            for position in range(CHECKPOINT_EVERY, session.position + 1, CHECKPOINT_EVERY):
                replay.run_to(position)
                assert replay.checkpoints[-1] == session.record.checkpoint(position)
            replay.run_to(session.position + 1)
            assert replay.engine.snapshot() == session.engine.snapshot()
