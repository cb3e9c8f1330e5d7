"""Installing Hedgerow, and what it must then be able to do."""

import re
import subprocess
import sys
import venv
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
# The two who were wrong have their weights halved.
WEIGHTS = {"ann": 0.25, "bob": 0.25, "cy": 0.5}


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments], check=True)


def new_environment(folder, *packages):
    """Gives its programs. It has no pip of its own, which would take seconds to install."""
    venv.create(folder / "venv", symlinks=True)
    programs = folder / "venv" / "bin"
    pip("--python", programs / "python", "install", "--no-compile", *packages)
    return programs


def play_round(http):
    session = {"id": "rain", "task": "vote", "experts": [*WEIGHTS], "algorithm": "weighted_majority"}
    http.post("/v1/sessions", json=session).raise_for_status()
    opened = http.post("/v1/sessions/rain/rounds", json={"id": "one", "predictions": {"ann": 1, "bob": 1, "cy": 0}})
    assert opened.json()["action"] == 1
    assert http.post("/v1/sessions/rain/rounds/one/outcome", json={"outcome": 0}).json()["weights"] == WEIGHTS


def load_pages(http):
    """With their scripts and styles, which a package can easily leave out."""
    for page in ("/", "/docs"):
        assets = re.findall(r'"/?(static/[^"]+)"', http.get(page).raise_for_status().text)
        assert assets, page
        for asset in assets:
            http.get(f"/{asset}").raise_for_status()
