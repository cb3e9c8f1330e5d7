"""Each fault gives a 503, never a false 2xx, and the server recovers by itself."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import psycopg
import pytest
from prometheus_client.parser import text_string_to_metric_families

from hedgerow.errors import UnavailableError
from hedgerow.storage import postgresql
from hedgerow.storage.database import connect, migrate
from hedgerow.storage.writer import FRESH_FOR
from tests.faults.probe import Probe, check_unavailable
from tests.faults.traffic import SESSIONS, Traffic
from tests.servers import Server, free_port, until


def test_a_stopped_database(tmp_path, cluster):
    with Server(tmp_path, database_url=cluster.url) as server:
        probe = Probe(server)
        cluster.stop(crash=True)
        check_unavailable(probe.write(), probe.read(), probe.health())
        assert str(cluster.port) not in probe.write().text
        cluster.start()
        probe.check_recovery()
        # A restart that is over before the next request goes unnoticed.
        cluster.stop()
        cluster.start()
        assert (probe.write().status_code, probe.read().status_code) == (201, 200)


def test_a_frozen_database(tmp_path, cluster):
    with Server(tmp_path, database_url=cluster.url) as server:
        probe = Probe(server)
        probe.check()
        server.http.timeout = 20
        with cluster.frozen(), ThreadPoolExecutor(90) as pool:
            time.sleep(FRESH_FOR)
            answers = list(pool.map(lambda call: call(), [probe.write, probe.health, *[probe.read] * 88]))
            check_unavailable(*answers)
        probe.check_recovery()
        with cluster.frozen():
            assert server.stop() == 0


def test_a_locked_or_read_only_database(tmp_path, cluster):
    with Server(tmp_path, database_url=cluster.url) as server, psycopg.connect(cluster.url, autocommit=True) as admin:
        probe = Probe(server)
        with admin.transaction():
            admin.execute("LOCK TABLE sessions")
            check_unavailable(probe.write(), probe.health(), probe.read())
        probe.check_recovery()
        admin.execute("ALTER SYSTEM SET default_transaction_read_only = on")
        admin.execute("SELECT pg_reload_conf()")
        check_unavailable(until(lambda: (answer := probe.health()).is_error and answer), probe.write())
        probe.check()
        admin.execute("ALTER SYSTEM RESET default_transaction_read_only")
        admin.execute("SELECT pg_reload_conf()")
        probe.check_recovery()


def test_a_missing_synchronous_standby_leaves_no_backend_waiting(cluster, monkeypatch):
    monkeypatch.setattr(postgresql._TimedConnection, "answer_timeout", 0.3)

    def write():
        with database.writing() as store:
            store.touch()

    with closing(connect(cluster.url)) as database, psycopg.connect(cluster.url, autocommit=True) as admin:
        migrate(database)
        admin.execute("ALTER SYSTEM SET synchronous_standby_names = 'missing'")
        admin.execute("SELECT pg_reload_conf()")
        time.sleep(0.3)
        for _ in range(3):
            with pytest.raises(UnavailableError):
                write()
        waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        until(lambda: admin.execute(waiting).fetchone() == (0,), 2)


def test_the_url_may_list_hosts_and_set_libpqs_options(cluster):
    def parameters(url):
        with closing(connect(url)) as database, database.reading() as store:
            return store.connection.connection.driver_connection.info.get_parameters()

    assert parameters(cluster.url)["connect_timeout"] == "2"
    hosts = f"127.0.0.1:{free_port()},127.0.0.1:{cluster.port}"
    found = parameters(f"postgresql://postgres:a/b,c?d@{hosts}/postgres?connect_timeout=30")
    expected = {"port": str(cluster.port), "connect_timeout": "30", "target_session_attrs": "read-write"}
    assert found.items() >= expected.items()
    assert parameters(f"postgres://postgres@/postgres?host=127.0.0.1,127.0.0.1&port={cluster.port}")


def test_replicas_that_start_together_migrate_once(tmp_path, cluster):
    replicas = [Server(tmp_path / str(n), database_url=cluster.url) for n in range(3)]
    with ExitStack() as stack, psycopg.connect(cluster.url, autocommit=True) as admin:
        # Until this is undone, no replica can make the table, so all are in their migration at once.
        with admin.transaction(force_rollback=True):
            admin.execute("CREATE TABLE sessions ()")
            for replica in replicas:
                replica.launch()
                stack.push(replica)
            until(lambda: admin.execute("SELECT count(*) = 3 FROM pg_locks WHERE NOT granted").fetchone()[0], 60)
        for replica in replicas:
            Probe(replica.wait()).check()
        assert admin.execute("SELECT count(*) FROM alembic_version").fetchone() == (1,)


def test_workers_share_a_key_and_their_metrics_are_summed(tmp_path, cluster):
    with Server(tmp_path, database_url=cluster.url, workers=2, read_key="reader") as server:
        until(lambda: server.log.read_text().count("startup complete") == 2, 60)
        server.http.headers["Authorization"] = "Bearer " + (tmp_path / "data" / "api-key").read_text().strip()
        server.http.headers["Connection"] = "close"
        probe, pid = Probe(server), server.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        workers = [int(child) for child in children if "spawn_main" in Path(f"/proc/{child}/cmdline").read_text()]
        served_by = set()
        for resting in workers:
            os.kill(resting, signal.SIGSTOP)
            served_by |= {probe.write().raise_for_status().headers["x-request-id"][:8] for _ in range(10)}
            os.kill(resting, signal.SIGCONT)
        assert len(served_by) == 2
        until(lambda: opens(server.http) == 21)

        os.kill(workers[0], signal.SIGKILL)
        until(lambda: server.log.read_text().count("startup complete") == 3, 60)
        assert [opens(server.http) for _ in range(6)] == [21] * 6
        assert httpx.get(f"{server.url}/metrics", trust_env=False).status_code == 401
        probe.check()
        assert server.stop() == 0


def opens(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    wanted = "hedgerow_request_seconds_count", {"route": "open_round", "status": "201"}
    return sum(sample.value for family in families for sample in family.samples if sample[:2] == wanted)


def test_sessions_move_from_sqlite(tmp_path, cluster):
    with Server(tmp_path / "old") as old, Server(tmp_path / "new", database_url=cluster.url) as new:
        with Traffic([old], clients=4) as traffic:
            traffic.wait_for(400)
        for name in SESSIONS:
            export = old.http.get(f"/v1/sessions/{name}/export").content
            assert [new.http.post("/v1/sessions/import", content=export).status_code for _ in range(2)] == [201, 200]
        traffic.check(new.http)
        entry = traffic.books[0]
        retry = new.http.post(
            f"/v1/sessions/{entry.session}/rounds", json={"id": entry.id, "predictions": entry.predictions}
        )
        assert (retry.status_code, retry.json()) == (200, entry.opened)
