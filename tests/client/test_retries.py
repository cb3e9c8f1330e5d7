"""A real server, behind a proxy that loses its answers or in a process that is killed."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pytest

from hedgerow import AsyncClient, Client, Learner, errors
from tests.servers import free_port

EXPERTS = ["ann", "bob", "cy"]
VOTES = {"ann": 1, "bob": 1, "cy": 0}


@pytest.fixture
def proxy(server):
    """Forwards every request, and then spoils the answer as the next of its `faults` says."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {"Content-Type": self.headers.get("Content-Type", "text/plain")}
            answer = server.http.request(self.command, self.path, content=body, headers=headers)
            proxy.arrivals.append(time.monotonic())
            proxy.statuses.append(answer.status_code)
            fault = proxy.faults.pop(0) if proxy.faults else None
            if fault == "silent":
                finished.wait(10)
            if fault in ("lost", "silent"):
                return
            if isinstance(fault, httpx.Response):
                answer = fault
            self.send_response(answer.status_code)
            for header in answer.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.content[: -5 if fault == "cut" else None])

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward  # noqa: N815

        def log_message(self, *_):
            pass

    finished = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.faults, proxy.arrivals, proxy.statuses = [], [], []
        proxy.url = f"http://127.0.0.1:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        yield proxy
        finished.set()
        proxy.shutdown()


@pytest.mark.parametrize("fault", ["lost", "cut", *map(httpx.Response, (429, 502, 503, 504))], ids=str)
def test_what_was_done_but_not_answered_counts_once(proxy, client, name, fault, tmp_path):
    (tmp_path / "past.csv").write_text("ann,bob,cy,outcome\n1,0,0,0\n")

    def once(call, *args):
        proxy.faults.append(fault)
        return call(*args)

    with Client(proxy.url) as flaky:
        session = once(partial(flaky.create, algorithm="weighted_majority"), "vote", EXPERTS).id
        once(flaky.upload, session, tmp_path / "past.csv")
        once(flaky.settle, session, once(flaky.open, session, VOTES).id, 0)
        operations = [
            {"op": "open", "session": session, "predictions": VOTES},
            {"op": "create", "task": "vote", "experts": EXPERTS},
        ]
        assert [result.status for result in once(flaky.batch, operations).results] == [200, 200]
        exported = once(flaky.export, session, tmp_path / "whole.json")
    assert proxy.statuses[1::2] == [200] * 6  # A retry that made something new would get 201.
    found = client.import_(exported, id=name)
    assert (found.rounds_settled, found.rounds_open) == (2, 1)
    assert found.weights == pytest.approx({"ann": 1 / 7, "bob": 2 / 7, "cy": 4 / 7})


def test_a_retried_delete_that_finds_the_session_gone_succeeds(proxy, client, name):
    client.create("vote", EXPERTS, id=name)
    proxy.faults.append("lost")
    with Client(proxy.url) as flaky:
        flaky.delete(name)
        with pytest.raises(errors.NotFoundError):
            flaky.delete(name)


def test_a_retried_delete_spares_a_session_that_was_created_again(proxy, client, name, monkeypatch):
    client.create("vote", EXPERTS, id=name)
    proxy.faults.append("lost")
    with Client(proxy.url) as flaky:
        monkeypatch.setattr(time, "sleep", lambda _: client.create("vote", ["dee"], id=name))  # Before the retry.
        flaky.delete(name)
    assert (proxy.statuses, client.describe(name).experts) == ([204, 204], ["dee"])


def test_retried_outcomes_do_not_undo_a_revision(proxy, client, name, monkeypatch):
    client.create("forecast", ["a", "b"], id=name, panel=True)
    client.forecast(name, [{"cutoff": 1, "time": 2, "a": 9.0, "b": 13.0}])
    proxy.faults.append("lost")
    with Client(proxy.url) as flaky:
        monkeypatch.setattr(time, "sleep", lambda _: client.observe(name, [{"time": 2, "outcome": 12}]))
        flaky.observe(name, [{"time": 2, "outcome": 10}])
    assert (proxy.statuses, client.forecasts(name).rows[0].outcome) == ([200, 200], 12)


def test_the_asynchronous_client_retries_a_silent_server(proxy, client, name):
    async def open_one():
        async with AsyncClient(proxy.url, timeout=0.3) as flaky:
            return await flaky.open(name, VOTES)

    client.create("vote", EXPERTS, id=name)
    proxy.faults += ["silent", "lost"]
    opened = asyncio.run(open_one())
    assert not proxy.faults
    assert [round.id for round in client.rounds(name).rounds] == [opened.id]


def test_retry_after_is_honoured(proxy):
    proxy.faults.append(httpx.Response(503, headers={"Retry-After": "1"}))
    with Client(proxy.url) as flaky:
        flaky.health()
        assert proxy.arrivals[1] - proxy.arrivals[0] >= 1
        proxy.faults.append(httpx.Response(503, headers={"Retry-After": formatdate(time.time() + 3600, usegmt=True)}))
        with pytest.raises(errors.UnavailableError, match="503"):
            flaky.health()
    assert len(proxy.arrivals) == 3


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(httpx.Response(500, text="<html>"), "500"), (httpx.Response(200, text="<html>"), "check the URL")],
)
def test_other_failures_are_not_retried(proxy, answer, cause):
    proxy.faults.append(answer)
    with Client(proxy.url) as flaky, pytest.raises(errors.HedgerowError, match=cause):
        flaky.health()
    assert len(proxy.arrivals) == 1


def test_giving_up_hands_back_the_id_and_hides_the_password():
    with Client(f"http://me:secret@127.0.0.1:{free_port()}", retry_for=0.2) as nobody:
        with pytest.raises(errors.UnavailableError, match=r"No answer from http://127\.0\.0\.1") as caught:
            nobody.open("a", VOTES)
        assert caught.value.extra["sent"].keys() == {"id", "predictions"}


@pytest.mark.slow
def test_a_killed_server_loses_and_doubles_no_round(new_server):
    server, rng, rounds = new_server(), np.random.default_rng(0), 150
    days = [(dict(zip(EXPERTS, votes, strict=True)), outcome) for *votes, outcome in rng.integers(0, 2, (rounds, 4))]
    midway = threading.Event()

    def play(client, session):
        served = []
        for votes, outcome in days:
            served.append(client.open(session, votes))
            client.settle(session, served[-1].id, outcome)
            if len(served) == rounds // 3:
                midway.set()
        return served

    with Client(server.url) as client, ThreadPoolExecutor(4) as pool:
        sessions = [client.create("vote", EXPERTS).id for _ in range(4)]
        runs = [pool.submit(play, client, session) for session in sessions]
        assert midway.wait(60)
        server.kill()
        assert not all(run.done() for run in runs)
        server.start()
        undisturbed = Learner("vote", EXPERTS)
        for votes, outcome in days:
            undisturbed.settle(undisturbed.open(votes).id, outcome)
        for session, run in zip(sessions, runs, strict=True):
            served = [(opened.id, opened.action, "settled") for opened in run.result()]
            assert [(each.id, each.action, each.status) for each in client.rounds(session, limit=1000).rounds] == served
            assert client.describe(session).weights == undisturbed.weights
