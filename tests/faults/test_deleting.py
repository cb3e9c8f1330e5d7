"""A delete erases its session's data, and nothing else."""

import random
import secrets
import sqlite3
from contextlib import closing

import pytest

from hedgerow.storage.database import compact
from tests.formats.test_formats import stored_server
from tests.servers import POSTGRES, fresh_database, until


def test_a_retried_delete_spares_a_session_that_was_created_again(http, create):
    name = secrets.token_hex(8)
    path = f"/v1/sessions/{name}"
    assert http.delete(path, params={"request_id": "early"}).status_code == 404
    create(id=name)
    assert [http.delete(path, params={"request_id": "first"}).status_code for _ in range(2)] == [204, 204]
    assert http.get(path).status_code == 404
    create(id=name)
    http.post(f"{path}/rounds", json={"predictions": {"ann": 1}}).raise_for_status()
    for request_id in ("early", "first"):
        assert http.delete(path, params={"request_id": request_id}).status_code == 204
    assert len(http.get(f"{path}/rounds").json()["rounds"]) == 1
    assert http.delete(path, params={"request_id": "second"}).status_code == 204
    assert http.delete(path).status_code == 404


@pytest.mark.slow
@pytest.mark.skipif(bool(POSTGRES), reason="PostgreSQL keeps deleted rows until it vacuums them.")
@pytest.mark.parametrize("is_being_read", [False, True])
def test_a_deleted_session_cannot_be_read_in_the_files(new_server, is_being_read):
    """Whether SQLite leaves a fragment depends on how its pages happen to lie, so the file and the ids are fixed."""
    server, dice, secret = new_server(), random.Random(0), "the-secret-merger"
    http, names = server.http, ["before", secret, "without"]

    def traces():
        return sum(file.read_bytes().count(secret.encode()) for file in server.file.parent.glob("hedgerow.db*"))

    # The rounds of three sessions share pages, which split and merge as they are written.
    for name in names:
        spec = {"id": name, "task": "vote", "algorithm": "weighted_majority", "experts": ["ann", f"expert-{name}"]}
        http.post("/v1/sessions", json=spec).raise_for_status()
    for _ in range(10):
        operations = [
            {"op": "open", "session": name, "round": dice.randbytes(4).hex() + name, "predictions": {"ann": 1}}
            for name in names * 100
        ]
        assert http.post("/v1/batch", json={"operations": operations}).json()["failed"] == 0
    assert traces() > 1_000
    with closing(sqlite3.connect(f"{server.file.as_uri()}?mode=ro", uri=True)) as reader:
        if is_being_read:
            reader.executescript("BEGIN; SELECT count(*) FROM rounds")
        http.delete(f"/v1/sessions/{secret}").raise_for_status()
    if is_being_read:
        until(lambda: http.get("/health").is_success and not traces(), 5)
    assert traces() == 0


def fill(http, name):
    http.post(
        "/v1/sessions", json={"id": name, "task": "vote", "algorithm": "weighted_majority", "experts": ["ann", "bob"]}
    ).raise_for_status()
    table = "time,ann,bob,outcome\n" + "".join(
        f"{900_000 + number},{number % 2},1,{number % 3 % 2}\n" for number in range(20_000)
    )
    http.post(f"/v1/sessions/{name}/history", content=table).raise_for_status()


def size_of(server):
    return sum(file.stat().st_size for file in server.file.parent.iterdir())


@pytest.mark.slow
@pytest.mark.skipif(bool(POSTGRES), reason="PostgreSQL gives space back only when it is compacted.")
def test_deleting_gives_the_space_back(new_server):
    server = new_server()
    empty = size_of(server)
    fill(server.http, "large")
    assert size_of(server) > empty + 3_000_000
    server.http.delete("/v1/sessions/large").raise_for_status()
    assert size_of(server) <= empty


@pytest.mark.slow
def test_compacting_shrinks_an_old_database_and_clears_what_was_deleted(tmp_path):
    with fresh_database() as url, stored_server("2", tmp_path, url) as server:
        listed = [one["id"] for one in server.http.get("/v1/sessions").json()["sessions"]]
        fill(server.http, "large")
        server.http.delete("/v1/sessions/large").raise_for_status()
        before, after = compact(server.database)
        assert after < before - 3_000_000
        assert [one["id"] for one in server.http.get("/v1/sessions").json()["sessions"]] == listed
        if not url:
            assert not any(b"910000" in file.read_bytes() for file in server.file.parent.iterdir())
            fill(server.http, "large")
            server.http.delete("/v1/sessions/large").raise_for_status()
            assert server.file.stat().st_size < after + 100_000
