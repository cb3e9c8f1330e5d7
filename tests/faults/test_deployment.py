"""What the places that Hedgerow is deployed in do to it."""

import subprocess
import sys

import pytest

from hedgerow import Client, Learner
from hedgerow.hosts import is_this_machine
from hedgerow.learning.engine import cache_folder
from hedgerow.settings import read_settings
from tests.faults.probe import Probe
from tests.servers import Server, free_port

AS_ON_WINDOWS = """
import subprocess, sys
sys.modules.update(dict.fromkeys(["fcntl", "resource", "uvloop"]))
from hedgerow.client import AsyncClient, Client
from hedgerow import cli
cli.sys = type("sys", (), {"platform": "win32"})
cli.main()
"""


def test_the_port_that_kubernetes_sets_is_ignored(monkeypatch):
    monkeypatch.setenv("HEDGEROW_PORT", "tcp://127.0.0.1:80")
    assert (read_settings().port, read_settings(port=9000).port) == (8000, 9000)


def test_the_images_health_check_follows_the_settings(server):
    def passes(**variables):
        command = [sys.executable, "-m", "hedgerow.healthcheck"]
        return subprocess.run(command, env=server.env | variables, capture_output=True).returncode == 0

    assert passes(HEDGEROW_HOST="0.0.0.0", HTTP_PROXY=f"http://127.0.0.1:{free_port()}")
    assert not passes(HEDGEROW_PORT=str(free_port()))


def test_on_windows_the_client_runs_and_the_server_says_why_it_does_not(server):
    def run(command):
        environment = server.env | {"HEDGEROW_URL": server.url}
        return subprocess.run([sys.executable, "-c", AS_ON_WINDOWS, command], env=environment, capture_output=True)

    assert run("list").returncode == 0
    assert b"needs Linux or macOS" in run("serve").stderr


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_the_client_keeps_local_calls_away_from_a_proxy(server, monkeypatch, host):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    with Client(f"http://{host}:{server.port}", retry_for=0) as client:
        assert client.health().status == "ok"


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["truncated", "unwritable"])
def test_sessions_are_served_whatever_is_wrong_with_the_kernel_cache(tmp_path, fault):
    server = Server(tmp_path)
    if fault == "truncated":
        Learner("vote", ["ann"]).open({"ann": 1})
        (tmp_path / "kernels").mkdir()
        for archive in cache_folder().glob("vote_*.zip"):
            (tmp_path / "kernels" / archive.name).write_bytes(archive.read_bytes()[:1_000])
    else:
        (tmp_path / "kernels").touch()  # Not even root can make a folder in its place.
    server.env["NUMBA_CACHE_DIR"] = str(tmp_path / "kernels")
    with server:
        Probe(server).check_recovery()


def test_which_hosts_are_this_machine():
    assert all(map(is_this_machine, ["127.0.0.2", "::1", "::ffff:127.0.0.1", "0.0.0.0", "LOCALHOST.", "a.localhost"]))
    assert not any(map(is_this_machine, ["192.0.2.1", "localhost.example", "127.0.0.1.example", "notlocalhost"]))
