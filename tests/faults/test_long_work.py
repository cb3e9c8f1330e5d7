"""Long work takes many commits. A kill among them leaves all or none, and no litter."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from sqlalchemy import NullPool, create_engine, make_url, text

from tests.servers import Server, fresh_database, tuned, until

ROUNDS = 3_000
TABLE = "ann,bob,outcome\n" + "".join(f"{n % 2},{int(n % 3 == 0)},0\n" for n in range(ROUNDS))
LOSSES = {"ann": ROUNDS // 2, "bob": ROUNDS // 3}
SMALL_STEPS = {
    "sessions.runtime.lease.STAGE_BYTES": 2_000,
    "sessions.runtime.lease.TERM": 2,
    "sessions.runtime.service.TIDY_EVERY": 0.2,
}


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    folder = tmp_path_factory.mktemp("victim")
    with fresh_database() as url, Server(folder, tuned(SMALL_STEPS), database_url=url) as running:
        yield running


def count(server, rows):
    url = make_url(server.database)
    if url.get_backend_name() == "sqlite":  # Read only, so that recovery is left to the server.
        url = url.set(database=f"file:{url.database}", query={"mode": "ro", "uri": "true"})
    with create_engine(url, poolclass=NullPool).connect() as connection:
        return connection.scalar(text(f"SELECT count(*) FROM {rows}"))


def census(server):
    tables = "rounds", "checkpoints", "uploads", "sessions", "sessions WHERE holder IS NOT NULL"
    return [count(server, rows) for rows in tables]


def kill_midway(server, request):
    before = count(server, "rounds")
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(request)
        until(lambda: abs(count(server, "rounds") - before) > 200 or answer.done(), 60)
        server.kill()
        with pytest.raises(httpx.TransportError):
            answer.result()
    assert 200 < abs(count(server, "rounds") - before) < ROUNDS
    server.start()


def create(server, name):
    spec = {"id": name, "task": "vote", "algorithm": "weighted_majority", "experts": ["ann", "bob"]}
    server.http.post("/v1/sessions", json=spec).raise_for_status()


def upload(server, name):
    return server.http.post(f"/v1/sessions/{name}/history", content=TABLE).raise_for_status()


def losses(server, name):
    return server.http.get(f"/v1/sessions/{name}/report").json()["expert_losses"]


def test_a_killed_upload_leaves_nothing_and_can_be_sent_again(victim):
    create(victim, "uploaded")
    before = census(victim)
    kill_midway(victim, lambda: upload(victim, "uploaded"))
    assert victim.http.get("/v1/sessions/uploaded/rounds").json()["rounds"] == []
    assert losses(victim, "uploaded") == {"ann": 0, "bob": 0}
    until(lambda: census(victim) == before)
    assert not list(victim.folder.rglob("body"))
    upload(victim, "uploaded")
    assert losses(victim, "uploaded") == LOSSES


@pytest.mark.slow
def test_a_killed_import_leaves_nothing_and_a_killed_delete_is_finished(victim):
    empty = census(victim)
    create(victim, "moved")
    upload(victim, "moved")
    export = victim.http.get("/v1/sessions/moved/export").content
    kill_midway(victim, lambda: victim.http.delete("/v1/sessions/moved"))
    assert victim.http.get("/v1/sessions/moved").status_code == 404
    until(lambda: census(victim) == empty)

    kill_midway(victim, lambda: victim.http.post("/v1/sessions/import", content=export))
    assert victim.http.get("/v1/sessions/moved").status_code == 404
    until(lambda: census(victim) == empty)
    assert victim.http.post("/v1/sessions/import", content=export).status_code == 201
    assert losses(victim, "moved") == LOSSES


@pytest.mark.slow
def test_a_killed_backfill_leaves_the_old_log_and_a_killed_pruning_is_finished(victim):
    create(victim, "kept")
    upload(victim, "kept")
    path, before, table = "/v1/sessions/kept", census(victim), "cy\n" + "0\n1\n0\n" * (ROUNDS // 3)
    weights = victim.http.get(path).json()["weights"]
    kill_midway(victim, lambda: victim.http.post(f"{path}/history?backfill=true", content=table))
    assert victim.http.get(path).json()["weights"] == weights
    until(lambda: census(victim) == before)
    weights = victim.http.post(f"{path}/history?backfill=true", content=table).json()["weights"]
    assert (losses(victim, "kept"), count(victim, "rounds")) == (LOSSES | {"cy": ROUNDS // 3}, before[0])

    query = {"before": f"row-{ROUNDS - 9}", "request_id": "once"}
    kill_midway(victim, lambda: victim.http.delete(f"{path}/history", params=query))
    assert len(victim.http.get(f"{path}/rounds").json()["rounds"]) == 10
    assert victim.http.delete(f"{path}/history", params=query).json()["rounds_pruned"] == ROUNDS - 10
    assert count(victim, "rounds") == before[0] - ROUNDS + 10
    copy = victim.http.post("/v1/sessions/import?id=copy", content=victim.http.get(f"{path}/export").content)
    assert copy.json()["weights"] == victim.http.get(path).json()["weights"] == weights
