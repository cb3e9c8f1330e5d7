"""A wheel, and an install from a git URL, each serve from outside the checkout. Slow, so run only by name."""

import subprocess
import sys

import pytest

from tests.packaging.first_round import CHECKOUT, load_pages, play_round
from tests.servers import Server


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_serves(tmp_path, source):
    def pip(*arguments):
        subprocess.run([programs / "pip", "--quiet", *arguments], cwd=tmp_path, check=True)

    programs, package = tmp_path / "venv" / "bin", f"git+{CHECKOUT.as_uri()}"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    if source == "wheel":
        pip("wheel", "--no-deps", CHECKOUT)
        (package,) = tmp_path.glob("*.whl")
    pip("install", "--no-compile", "--constraint", CHECKOUT / "constraints.txt", package)
    server = Server(tmp_path / "elsewhere", [programs / "hedgerow", "serve"])
    server.env.pop("PYTHONPATH", None)
    with server:
        play_round(server.http)
        load_pages(server.http)
        assert server.stop() == 0
