"""Each fault gives a 503, never a false 2xx, and the server recovers by itself."""

import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from hedgerow.errors import StartError
from hedgerow.storage.database import connect
from hedgerow.storage.sqlite import back_up
from tests.faults.probe import Probe, check_unavailable
from tests.servers import Server, tuned, until

QUEUE = 4


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    impatient = tuned(
        {"limits.QUEUE": QUEUE, "storage.writer.FRESH_FOR": 0.2, "sessions.runtime.service.TIDY_EVERY": 3600}
    )
    with Server(tmp_path_factory.mktemp("victim"), impatient) as running:
        yield running


@contextmanager
def locked(server):
    with closing(sqlite3.connect(server.file, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("Mounting a small disk needs root on Linux.")
    yield disk
    subprocess.run(["umount", disk], check=True)


@pytest.mark.slow
def test_a_full_disk(tmp_path, small_disk):
    server = Server(tmp_path, data_dir=small_disk / "data")
    server.env["TMPDIR"] = str(small_disk)
    with server:
        probe, filler = Probe(server), small_disk / "filler"
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(2**23))
        refusal = until(lambda: (answer := probe.write()).is_error and answer)
        assert "disk is full" in refusal.text
        check_unavailable(refusal, probe.health(), server.http.post(f"{probe.path}/history", content="a,b\n" * 9999))
        probe.check()
        filler.unlink()
        probe.check_recovery()
        server.kill()
        server.start()
        probe.check()


@pytest.mark.slow
@pytest.mark.parametrize("restarts", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_deleting_works_on_a_full_disk_and_makes_room(tmp_path, small_disk, restarts):
    with Server(tmp_path, data_dir=small_disk / "data") as server:
        probe = Probe(server)
        server.http.post(
            "/v1/sessions",
            json={"id": "large", "task": "vote", "algorithm": "weighted_majority", "experts": ["ann", "bob"]},
        )
        server.http.post(
            "/v1/sessions/large/history", content="ann,bob,outcome\n" + "0,1,1\n" * 8_000
        ).raise_for_status()
        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(2**23))
        until(lambda: probe.write().is_error)
        if restarts:
            server.kill()
            server.start()
        assert server.http.delete("/v1/sessions/large").status_code == 204
        assert shutil.disk_usage(small_disk).free > 1_000_000
        probe.check_recovery()


HANGING_DISK = """
import pathlib, time
from hedgerow.cli import main
from hedgerow.storage import sqlite, writer

def commit(self, store, commit=sqlite.SQLite._commit):
    while pathlib.Path("hangs").exists():
        time.sleep(0.01)
    commit(self, store)

# Every commit counts as fast, so a round that comes alone takes the short way.
sqlite.SQLite._commit, writer._FAST_COMMIT, writer.LOCK_TIMEOUT = commit, 0.2, 0
main(["serve"])
"""


@pytest.mark.slow
def test_health_answers_while_the_disk_hangs_under_a_single_round(tmp_path):
    with Server(tmp_path, [sys.executable, "-c", HANGING_DISK]) as server, ThreadPoolExecutor(1) as pool:
        probe = Probe(server)
        probe.write()
        (tmp_path / "hangs").touch()
        try:
            writing = pool.submit(probe.write)
            refusal = until(lambda: (answer := server.http.get("/health", timeout=8)).is_error and answer, 8)
            assert "not answering" in refusal.text
            assert not writing.done()
        finally:
            (tmp_path / "hangs").unlink()
        assert writing.result().status_code == 201
        probe.check_recovery()


@pytest.mark.slow
def test_a_locked_database(victim):
    probe = Probe(victim)
    with locked(victim):
        check_unavailable(probe.write(), probe.health())
        assert probe.read().json()["rounds_open"] == 1
    probe.check_recovery()
    assert probe.read().json()["rounds_open"] == 2


def test_a_full_queue_refuses_at_once_and_serves_those_in_it(victim):
    probe = Probe(victim)
    with ThreadPoolExecutor(3 * QUEUE) as pool:
        with locked(victim):
            answers = as_completed([pool.submit(probe.write) for _ in range(3 * QUEUE)])
            refusals = [next(answers).result() for _ in range(2 * QUEUE)]
        assert [answer.result().status_code for answer in answers] == [201] * QUEUE
    check_unavailable(*refusals)
    assert all("overloaded" in refusal.text for refusal in refusals)
    assert probe.read().json()["rounds_open"] == 1 + QUEUE
    probe.check_recovery()


@pytest.mark.parametrize("replaced", [False, True])
def test_a_database_that_is_moved_away_and_back(victim, tmp_path, replaced):
    probe, aside, other = Probe(victim), tmp_path / "aside.db", tmp_path / "other.db"
    back_up(victim.file, other)
    probe.write()
    victim.file.rename(aside)
    if replaced:
        shutil.copy(other, victim.file)
    for _ in range(2):
        check_unavailable(probe.write(), probe.read(), probe.health())
    assert victim.file.read_bytes() == other.read_bytes() if replaced else not victim.file.exists()
    aside.replace(victim.file)
    probe.check_recovery()


def test_a_deleted_log_is_rescued(victim):
    probe = Probe(victim)
    probe.check()
    Path(f"{victim.file}-wal").unlink()
    Path(f"{victim.file}-shm").unlink()
    check_unavailable(probe.read(), probe.write())
    probe.check_recovery()
    victim.kill()
    victim.start()
    probe.check()


@pytest.mark.slow
def test_a_backup_copied_over_a_running_database_is_neither_served_nor_damaged(tmp_path):
    backup = tmp_path / "backup.db"
    with Server(tmp_path) as server:
        probe = Probe(server)
        back_up(server.file, backup)
        probe.write()
        shutil.copyfile(backup, server.file)
        check_unavailable(probe.write(), probe.read(), probe.health())
        assert server.stop() == 0
    with pytest.raises(StartError, match="belongs to another database"):
        connect(server.database)
    assert server.file.read_bytes() == backup.read_bytes()
    server.file.unlink()
    with pytest.raises(StartError, match="belongs to another database"):
        connect(server.database)


@pytest.mark.slow
def test_a_second_server_on_one_file_is_refused(victim, tmp_path):
    (tmp_path / "link").symlink_to(victim.file.parent)
    assert "Another server is using" in Server(tmp_path, data_dir=tmp_path / "link").refusal()
    Probe(victim).check()


def test_sigterm_finishes_what_was_accepted(victim):
    probe = Probe(victim)

    def is_listening():
        with suppress(httpx.TransportError):
            return httpx.get(f"{victim.url}/metrics", trust_env=False, verify=False)
        return False

    with ThreadPoolExecutor(QUEUE + 1) as pool:
        with locked(victim):
            answers = as_completed([pool.submit(probe.write) for _ in range(QUEUE + 1)])
            check_unavailable(next(answers).result())  # So the others have been accepted.
            victim.process.terminate()
            until(lambda: not is_listening())
        assert [answer.result().status_code for answer in answers] == [201] * QUEUE
    assert victim.process.wait(30) == 0
    assert not list(victim.folder.glob("*.scratch"))
    victim.start()
    probe.check()
