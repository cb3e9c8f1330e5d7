"""Each stated limit is tried at its edge and far above it, on a server whose memory is capped."""

import gzip
import io
import resource
import socket
import sys
from pathlib import Path

import polars as pl
import pytest

from hedgerow import limits
from hedgerow.api.routes import is_small
from tests.servers import Server, fresh_database, until

MEMORY = 3 * 2**30
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with fresh_database() as url, Server(tmp_path_factory.mktemp("capped"), database_url=url) as running:
        resource.prlimit(running.process.pid, resource.RLIMIT_DATA, (MEMORY, MEMORY))
        yield running


def names(count):
    return [f"e{i}" for i in range(count)]


def new(http, task="vote", experts=("a",), **fields):
    return http.post("/v1/sessions", json={"task": task, "experts": experts, **fields})


def block(http, create, rows, experts):
    path = create("forecast", names(experts), algorithm="mlpol")
    return http.post(f"{path}/rounds", json={"predictions": {"e0": [1] * rows}})


TRIALS = {
    "NAME_LENGTH": lambda http, create, size: new(http, experts=["x" * size]),
    "EXPERTS": lambda http, create, size: new(http, experts=names(size)),
    "EXPERTS_WITH_MATRIX": lambda http, create, size: new(http, "forecast", names(size), algorithm="ridge"),
    "LABELS": lambda http, create, size: new(http, labels=list(range(size))),
    "COVERAGES": lambda http, create, size: new(http, "forecast", coverage=[(i + 0.5) / size for i in range(size)]),
    "LEVELS": lambda http, create, size: new(http, "quantiles", levels=[(i + 0.5) / size for i in range(size)]),
    "ROW_CELLS": lambda http, create, size: new(http, "probability", names(-(-size // 500)), labels=names(500)),
    "BLOCK_ROWS": lambda http, create, size: block(http, create, size, 1),
    "ROUND_CELLS": lambda http, create, size: block(http, create, -(-size // 2_000), 2_000),
    "BATCH_OPERATIONS": lambda http, create, size: http.post("/v1/batch", json={"operations": [{}] * size}),
    "PAGE": lambda http, create, size: http.get("/v1/sessions", params={"limit": size, "search": "none"}),
    "MAGNITUDE": lambda http, create, size: new(http, prior={"a": size * 1.0}),
}


@pytest.mark.parametrize("limit", [pytest.param(one, marks=[pytest.mark.slow] * ("MATRIX" in one)) for one in TRIALS])
def test_at_a_limit_and_past_it(http, create, limit):
    most = getattr(limits, limit)
    assert TRIALS[limit](http, create, most).is_success
    for size in (most + 1 if limit != "MAGNITUDE" else most * 1.01, most * 20):
        assert TRIALS[limit](http, create, size).status_code == 422


def test_a_session_cannot_grow_past_the_limits_either(http, create):
    path = create(experts=names(limits.EXPERTS), new_experts="add")
    assert http.post(f"{path}/rounds", json={"predictions": dict.fromkeys(names(limits.EXPERTS), 1)}).is_success
    assert http.post(f"{path}/rounds", json={"predictions": {"another": 1}}).status_code == 422
    assert http.post(f"{path}/experts", json={"name": "another"}).status_code == 422


def test_open_rounds(http, create):
    path, rows = create(experts="a"), "".join(f"{t},1,\n" for t in range(2, limits.OPEN_ROUNDS + 1))
    http.post(f"{path}/history", content=f"time,a,outcome\n1,1,1\n{rows}").raise_for_status()
    assert [http.post(f"{path}/rounds", json={"predictions": {"a": 1}}).status_code for _ in range(2)] == [201, 422]
    http.delete(f"{path}/rounds/2")
    assert http.post(f"{path}/rounds", json={"predictions": {"a": 1}}).status_code == 201


def test_revisions(http, create):
    at = {"session": create(experts="a").split("/")[-1], "round": "r"}
    operations = [{"op": "open", **at, "predictions": {"a": 1}}, {"op": "settle", **at, "outcome": 1}]
    operations += [{"op": "correct", **at, "outcome": n % 2, "revision": n + 1} for n in range(limits.REVISIONS)]
    answer = http.post("/v1/batch", json={"operations": operations}).json()
    assert (answer["failed"], answer["results"][-1]["status"]) == (1, 409)


@pytest.mark.slow
def test_a_small_batch_cannot_ask_for_a_huge_answer(http, create):
    at = {"op": "open", "session": create("choice", names(limits.EXPERTS)).split("/")[-1], "round": "r"}
    answer = http.post("/v1/batch", json={"operations": [at] * 5_000}).content
    fitting = limits.BATCH_WEIGHTS // limits.EXPERTS
    assert fitting <= answer.count(b'{"status":20') < 1.05 * fitting
    assert answer.count(b'{"status":413') == 5_000 - answer.count(b'{"status":20')


def test_body_size(http):
    body = b'{"operations": []}'.ljust(limits.BODY_BYTES)
    assert http.post("/v1/batch", content=body, headers=JSON).is_success
    assert http.post("/v1/batch", content=body + b" ", headers=JSON).status_code == 413
    assert http.post("/v1/batch", content=iter([body, body]), headers=JSON).status_code == 413


@pytest.mark.parametrize(
    ("route", "limit"),
    [("batch", limits.BODY_BYTES), ("backtests", limits.UPLOAD_BYTES), ("sessions/import", limits.IMPORT_BYTES)],
)
def test_a_body_declared_too_large_is_refused_before_it_is_sent(server, route, limit):
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
        connection.sendall(
            f"POST /v1/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {limit + 1}\r\n\r\n".encode()
        )
        assert connection.recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize("route", ["batch", "sessions", "sessions/import", "backtests"])
def test_deep_nesting(http, route):
    body = b'{"operations": ' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    assert http.post(f"/v1/{route}", content=body, headers=JSON).status_code == 422


@pytest.mark.slow
def test_millions_of_faults_cost_no_more_than_one(http, create):
    path = create("forecast", "a", algorithm="mlpol")
    body = b'{"predictions": {"a": [' + b'"",' * 10_000_000 + b"1]}}"
    assert http.post(f"{path}/rounds", content=body, headers=JSON).status_code == 422
    body = b"{" + b"".join(b'"%d":0,' % key for key in range(2_000_000)) + b'"id": "r"}'
    assert http.post(f"{path}/rounds", content=body, headers=JSON).status_code == 422


@pytest.mark.slow
def test_a_compressed_upload_is_measured_unpacked(http):
    member = gzip.compress(b"1,1,1\n" * 2**21, 1)
    bomb = gzip.compress(b"a,b,outcome\n") + member * (4 * limits.UPLOAD_BYTES // (6 * 2**21))
    assert http.post("/v1/backtests", content=bomb).status_code == 413


def test_no_packed_table_passes_for_a_small_one():
    frame, parquet = pl.DataFrame({"a": [1.5], "outcome": [2.5]}), io.BytesIO()
    frame.write_parquet(parquet)
    text = frame.write_csv().encode()
    assert [is_small(table) for table in (text, gzip.compress(text), parquet.getvalue())] == [True, False, False]


def test_a_body_that_the_temporary_folder_cannot_hold_is_a_503_that_names_the_folder(new_server):
    server = new_server()
    _, most = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (2**20, most))
    problem = server.http.post("/v1/backtests", content=b"a,outcome\n" + b"1.5,2\n" * 2**18).json()
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (most, most))
    assert (problem["status"], problem["type"]) == (503, "urn:hedgerow:problem:temporary-folder")
    assert str(server.folder) in problem["detail"]


ENDLESS_RANKINGS = """
import pathlib, time
from hedgerow.cli import main
from hedgerow.history import backtest
from hedgerow.sessions import what_if

def endless(*arguments):
    check, running = arguments[-1], pathlib.Path("running")
    running.touch()
    try:
        while True:
            check()
            time.sleep(0.01)
    finally:
        running.unlink()

backtest.backtest = what_if.what_if = endless
main(["serve"])
"""


def test_what_ifs_and_the_dashboards_rankings_stop_when_their_callers_go(tmp_path):
    with Server(tmp_path, [sys.executable, "-c", ENDLESS_RANKINGS]) as server:
        server.http.post("/v1/sessions", json={"id": "s", "task": "vote", "experts": ["ann"]}).raise_for_status()
        for request in (
            "POST /v1/sessions/s/backtests",
            "GET /dashboard/sessions/s/what-if",
            "POST /dashboard/backtests",
        ):
            with socket.create_connection(("127.0.0.1", server.port)) as caller:
                caller.sendall(f"{request} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n".encode())
                until((tmp_path / "running").exists)
                server.http.post("/v1/sessions/s/rounds", json={"predictions": {"ann": 1}}).raise_for_status()
            until(lambda: not (tmp_path / "running").exists())


def test_every_limit_is_documented_with_its_value():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    for name, value in vars(limits).items():
        if name.isupper():
            spellings = f"{value:,}", f"{value / 2**20:g} MiB", f"{value / 2**30:g} GiB", f"{value:g}".replace("+", "")
            row = next(line for line in page.splitlines() if f"`{name}`" in line)
            assert any(f"| {spelling} |" in row for spelling in spellings), name
