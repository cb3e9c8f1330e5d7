"""One caller must not stall the rest. `benchmarks/overload.py` times the same overloads at full size."""

import asyncio
import gzip
import socket
import sys
import threading
import time
from contextlib import ExitStack, closing

import pytest

from hedgerow.contract.requests import NewSession, Opening
from hedgerow.errors import UnavailableError
from hedgerow.learning.engine import compiler
from hedgerow.sessions import commands, corrections
from hedgerow.sessions.reporting import session_report
from hedgerow.sessions.runtime import service
from hedgerow.sessions.views import session_view
from hedgerow.storage import writer
from hedgerow.storage.database import READERS, connect, migrate
from tests.servers import Server, fresh_database, tuned, until

SMALL_LIMITS = {"limits.BODY_PAUSE": 0.4, "limits.LONG_JOBS": 2, "limits.BATCH_WEIGHTS": 50_000}


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with fresh_database() as url, Server(tmp_path_factory.mktemp("strict"), tuned(SMALL_LIMITS), database_url=url) as s:
        yield s


@pytest.fixture
def serve(tmp_path):
    """Runs a coroutine function on a service in this process, which has the vote session `other`."""

    async def run(work):
        async with service.Service.running(database) as running:
            await running.apply(creation("other"))
            await asyncio.wait_for(work(running), 120)

    with fresh_database() as url, closing(connect(url or f"sqlite:///{tmp_path}/hedgerow.db")) as database:
        migrate(database)
        yield lambda work: asyncio.run(run(work))


def creation(name, **fields):
    return commands.Create(name, NewSession(**{"task": "vote", "experts": ["ann"], **fields}))


def opening(session, name=None):
    return commands.Open(session, name, Opening(predictions={"ann": 1}))


async def use_other_session(running):
    name = (await running.apply(opening("other"))).answer["id"]
    await running.apply(commands.Call("other", name, lambda session: corrections.void(session, name)))
    await running.view("other", session_view)
    await running.rework("other", lambda session: None)


def test_a_batch_of_misspelt_names_is_answered_with_the_nearest(http, create):
    names = [f"gradient_boosting_on_the_weather_of_the_last_week_{number:04}" for number in range(1_000)]
    at = {"op": "open", "session": create("vote", names).split("/")[-1]}
    operations = [at | {"predictions": {name.replace("oo", "o"): 1}} for name in names[:100]]
    answer = http.post("/v1/batch", json={"operations": operations})
    assert answer.elapsed.total_seconds() < 3
    for name, result in zip(names[:100], answer.json()["results"], strict=True):
        assert f"the nearest known one is {name!r}" in result["body"]["detail"]


def test_a_batch_is_limited_by_the_numbers_in_its_actions(strict):
    fields = {"id": "wide", "task": "probability", "experts": ["ann", "bob"], "labels": list(range(1_000))}
    strict.http.post("/v1/sessions", json=fields).raise_for_status()
    block = {"op": "open", "session": "wide", "predictions": {"ann": [{"7": 1}] * 150}}
    results = strict.http.post("/v1/batch", json={"operations": [block] * 250}).json()["results"]
    applied = sum(result["status"] == 201 for result in results)
    assert 1 <= applied == strict.http.get("/v1/sessions/wide").json()["rounds_open"] <= 20
    assert {(result["status"], "another batch" in result["body"]["detail"]) for result in results[applied:]} == {
        (413, True)
    }


@pytest.mark.parametrize(("path", "trickle"), [("backtests", b""), ("backtests", b" "), ("batch", b"")])
def test_a_body_that_stalls_or_trickles_is_refused_and_frees_its_place(strict, path, trickle):
    with ExitStack() as stack:
        senders = [stack.enter_context(socket.create_connection(("127.0.0.1", strict.port), 10)) for _ in range(2)]
        for sender in senders:
            sender.sendall(f"POST /v1/{path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n".encode())
        for sender in senders * 2:
            time.sleep(0.05)
            sender.sendall(trickle)
        for sender in senders:
            answer = sender.makefile("rb").read()
            assert answer.startswith(b"HTTP/1.1 408")
            assert b"stopped arriving" in answer
    assert strict.http.get("/v1/sessions/nobody/export").status_code == 404


ENDLESS_BACKTESTS = """
import pathlib, threading, time
from hedgerow.cli import main
from hedgerow.history import backtest

def endless(table, options, progress=None, outcomes=None, prices=None, check=None):
    (running := pathlib.Path(f"running-{threading.get_ident()}")).touch()
    try:
        while True:
            check()
            time.sleep(0.01)
    finally:
        running.unlink()

backtest.backtest = endless
main(["serve"])
"""


def test_backtests_hold_up_no_panel_and_stop_when_their_callers_go(tmp_path):
    table = gzip.compress(b"series,cutoff,time,ets,gbm\noslo,1,2,10.5,12.5\n")  # A packed table is a long job.
    head = f"POST /v1/backtests HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(table)}\r\n\r\n".encode()
    with Server(tmp_path, [sys.executable, "-c", ENDLESS_BACKTESTS]) as server:
        server.http.post("/v1/sessions", json={"id": "p", "task": "forecast", "experts": ["ets", "gbm"], "panel": True})
        with ExitStack() as stack:
            for _ in range(3):
                stack.enter_context(socket.create_connection(("127.0.0.1", server.port))).sendall(head + table)
            until(lambda: len(list(tmp_path.glob("running-*"))) == 2)
            assert server.http.post("/v1/sessions/p/forecasts", content=table).json()["rows"]
            assert len(list(tmp_path.glob("running-*"))) == 2
        assert server.http.get("/v1/sessions/p/export").is_success  # It has had its turn, after all three.
        until(lambda: not list(tmp_path.glob("running-*")))


def test_a_packed_table_is_a_long_job_however_small(strict):
    text, path = b"series,cutoff,time,ets,gbm\noslo,1,2,10.5,12.5\n", "/v1/sessions/packed/forecasts"
    strict.http.post(
        "/v1/sessions", json={"id": "packed", "task": "forecast", "experts": ["ets", "gbm"], "panel": True}
    )
    strict.http.post(path, content=text).raise_for_status()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999\r\n\r\n".encode()

    def answer_while_both_places_are_taken(body):
        with ExitStack() as stack:
            for _ in range(2):
                stack.enter_context(socket.create_connection(("127.0.0.1", strict.port))).sendall(head + b" " * 9_999)
            time.sleep(0.1)
            return strict.http.post(path, content=body)

    refusal = until(lambda: (answer := answer_while_both_places_are_taken(gzip.compress(text))).is_error and answer)
    assert "under way" in refusal.text
    assert answer_while_both_places_are_taken(text).is_success


def test_a_slow_job_lets_other_sessions_in(serve):
    class Slow(commands.Command):
        def apply(self, session):
            time.sleep(0.02)

    async def work(running):
        await running.apply(creation("slow"))
        jobs = [asyncio.create_task(running.apply_some([Slow("slow", None)] * 100)) for _ in range(10)]
        await asyncio.sleep(0)
        await running.apply(opening("other"))
        assert sum(job.done() for job in jobs) < 5
        assert all(1 <= len(results) <= 3 for results in await asyncio.gather(*jobs))

    serve(work)


def test_long_reads_leave_the_readers_free(serve, monkeypatch):
    monkeypatch.setattr(service, "SHORT_READ_BYTES", 1_500)
    finish = threading.Event()

    def long_report(session):
        rounds = list(session.record.opened(0, 2))
        return finish.wait(30) and len(rounds) == 2 and session_report(session)

    async def work(running):
        await running.apply_some([opening("other"), opening("other")])
        reports = [asyncio.create_task(running.view("other", long_report)) for _ in range(17)]
        (refused,), _ = await asyncio.wait(reports, return_when=asyncio.FIRST_COMPLETED)
        assert "16 long reports" in refused.exception().detail
        await use_other_session(running)
        finish.set()
        assert all(await asyncio.gather(*set(reports) - {refused}))

    serve(work)


def forget_kernel(monkeypatch, kernel, ask_child):
    monkeypatch.setattr(kernel, "is_compiled", False)
    monkeypatch.setattr(kernel, "play", kernel._play_uncompiled)
    monkeypatch.setattr(compiler, "_ask_child", ask_child)


def test_those_who_wait_for_a_kernel_hold_up_no_one_else(serve, monkeypatch):
    started, finish, ask_child = threading.Event(), threading.Event(), compiler._ask_child

    def slowly(*arguments):
        started.set()
        assert finish.wait(30)
        return ask_child(*arguments)

    async def work(running):
        await running.apply(creation("old", task="choice"))
        forget_kernel(monkeypatch, await running.view("old", lambda session: session.engine.kernel), slowly)
        waiting = asyncio.gather(
            *(running.apply(creation(f"new{n}", task="choice")) for n in range(70)),
            *(running.view("old", lambda session: session.engine.weights()) for _ in range(READERS)),
        )
        await asyncio.to_thread(started.wait)
        await use_other_session(running)
        await running.apply(creation("another", experts=["dee", "eve"]))
        assert not waiting.done()
        finish.set()
        await waiting

    serve(work)


def test_health_fails_while_readers_are_blocked_or_a_kernel_cannot_load(serve, monkeypatch):
    monkeypatch.setattr(writer, "FRESH_FOR", 0)
    monkeypatch.setattr(writer, "LOCK_TIMEOUT", -0.7)
    finish = threading.Event()

    def no_room(*_):
        raise OSError(28, "No space left on device")

    async def work(running):
        blocked = asyncio.gather(*(running.read(lambda _: finish.wait(30)) for _ in range(READERS)))
        with pytest.raises(UnavailableError, match="overloaded"):
            await running.check()
        finish.set()
        await blocked
        monkeypatch.setattr(writer, "LOCK_TIMEOUT", 60)
        await asyncio.sleep(0.1)
        kernel = await running.view("other", lambda session: session.engine.kernel)
        forget_kernel(monkeypatch, kernel, compiler._ask_child)
        with monkeypatch.context() as full_disk:
            full_disk.setattr(compiler, "_ask_child", no_room)
            for call in (running.apply(opening("other")), running.check()):
                with pytest.raises(UnavailableError, match="No space left"):
                    await call
        await running.check()

    serve(work)
