"""Builds the Dockerfile and uses the image. Slow, so run only by name.

It uses Docker where an engine runs. Elsewhere it needs root, buildah and debootstrap.
"""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.packaging.first_round import CHECKOUT, WEIGHTS, load_pages, play_round
from tests.servers import Server

IMAGE, BASE = "hedgerow-check", "hedgerow-base"
USER = "54321:54321"
"""Containers run as a user that the image does not know, with nothing but /data to write to."""


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def succeeds(*command):
    return shutil.which(command[0]) and subprocess.run(command, capture_output=True).returncode == 0


class Docker:
    def __init__(self, _):
        run("docker", "build", "--tag", IMAGE, CHECKOUT)
        self.config = json.loads(run("docker", "image", "inspect", IMAGE))[0]["Config"]
        self._name = f"{IMAGE}-{secrets.token_hex(4)}"

    @contextmanager
    def container(self, folder):
        server = Server(folder)
        options = "--name", self._name, "--publish", f"127.0.0.1:{server.port}:8000", "--volume", f"{self._name}:/data"
        server.command = ["docker", "run", *options, "--read-only", "--user", USER, IMAGE]
        try:
            with server:
                yield server
        finally:
            run("docker", "rm", "--force", self._name)

    def inside(self, _):
        return "docker", "exec", self._name

    def stop(self, server):
        run("docker", "stop", self._name)
        return server.process.wait(30)

    def remove(self):
        run("docker", "volume", "rm", "--force", self._name)
        run("docker", "rmi", IMAGE)


class Buildah:
    """It shares this machine's network, so the server is kept to loopback, where a read key makes it need a key."""

    def __init__(self, folder):
        if not succeeds("buildah", "inspect", "--type", "image", BASE):
            run(Path(__file__).with_name("base_image.sh"), BASE)
        run("buildah", "bud", "--pull-never", "--format=docker", f"--build-arg=BASE={BASE}", "--tag", IMAGE, CHECKOUT)
        self.config = json.loads(run("buildah", "inspect", "--type", "image", IMAGE))["Docker"]["config"]
        self._volume, self._empty = folder / "volume", folder / "empty"
        self._empty.mkdir()

    @contextmanager
    def container(self, folder):
        self._name = run("buildah", "from", "--pull-never", IMAGE)
        try:
            run("buildah", "config", "--volume=/data-", self._name)  # Or its own would be mounted over ours.
            if not self._volume.exists():  # As Docker fills a new volume, owner and all.
                run("cp", "--archive", f"{run('buildah', 'mount', self._name)}/data", self._volume)
            server = Server(folder)
            server.env.pop("TMPDIR")
            server.command = [*self.inside(server), *self.config["Entrypoint"], *self.config["Cmd"]]
            with server:
                try:
                    yield server
                finally:
                    self._signal(server, signal.SIGKILL)
        finally:
            run("buildah", "rm", self._name)

    def inside(self, server):
        settings = f"PORT={server.port}", "HOST=127.0.0.1", "READ_KEY=reader"
        options = f"--volume={self._volume}:/data", *(f"--env=HEDGEROW_{setting}" for setting in settings)
        # buildah cannot make the root read-only, but these are the only folders in it that the user could write to.
        read_only = (f"--volume={self._empty}:{folder}:ro" for folder in ("/tmp", "/var/tmp"))
        return "buildah", "run", *options, *read_only, f"--user={USER}", self._name, "--"

    def stop(self, server):
        self._signal(server, signal.SIGTERM)
        return server.process.wait(30)

    def remove(self):
        run("buildah", "rmi", IMAGE)

    def _signal(self, server, number):
        if server.process.poll() is None:
            os.kill(int(re.search(r"Started server process \[(\d+)\]", server.log.read_text())[1]), number)


@pytest.fixture
def engine(tmp_path, monkeypatch):
    monkeypatch.setenv("BUILDAH_ISOLATION", "chroot")
    monkeypatch.setenv("STORAGE_DRIVER", "vfs")
    engine = (Docker if succeeds("docker", "info") else Buildah)(tmp_path)
    yield engine
    engine.remove()


def test_the_image_keeps_a_round_over_a_restart(engine, tmp_path):
    _, *health_check = engine.config["Healthcheck"]["Test"]
    assert "/data" in engine.config["Volumes"]
    assert "HEDGEROW_HOST=0.0.0.0" in engine.config["Env"]
    with engine.container(tmp_path / "first") as server:
        key = run(*engine.inside(server), "cat", "/data/api-key")
        assert key not in server.log.read_text()
        assert server.http.get("/v1/sessions").status_code == 401
        server.http.headers["Authorization"] = f"Bearer {key}"
        play_round(server.http)
        load_pages(server.http)
        assert "kernels" not in run(*engine.inside(server), "ls", "/data")  # The round used the image's own kernel.
        assert run(*engine.inside(server), "stat", "--format=%u:%g", "/data/hedgerow.db") == USER
        assert server.http.post("/v1/backtests", content="ann,bob,outcome\n1.5,2,1\n2.5,3,3\n").is_success
        run(*engine.inside(server), "hedgerow", "backup", "/data/backup.db")
        run(*engine.inside(server), *health_check)
        run(*engine.inside(server), "mv", "/data/hedgerow.db", "/data/aside.db")
        assert server.http.post("/v1/sessions", json={"task": "vote", "experts": ["ann"]}).status_code == 503
        assert not succeeds(*engine.inside(server), *health_check)
        run(*engine.inside(server), "mv", "/data/aside.db", "/data/hedgerow.db")
        assert engine.stop(server) == 0
    with engine.container(tmp_path / "second") as server:
        server.http.headers["Authorization"] = f"Bearer {key}"
        assert server.http.get("/v1/sessions/rain/rounds/one").json()["status"] == "settled"
        assert server.http.get("/v1/sessions/rain").json()["weights"] == WEIGHTS
        assert engine.stop(server) == 0
