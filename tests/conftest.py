import os
import secrets
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from hedgerow.tasks import TASKS
from hedgerow.tasks.setup import prebuild
from tests.servers import Server, fresh_database

DATA = Path(__file__).parents[2] / "shared" / "data"
EVERY_ALGORITHM = "test_backtest.py", "test_backtests.py", "test_what_if.py", "test_published_figures.py"
"""These files, like the dashboard's, rank all the algorithms of a task."""

# Many tests ask for the same numbers to the last bit, which holds only if no call is played uncompiled.
os.environ["HEDGEROW_ALWAYS_COMPILE"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate, Phase.shrink],
)
settings.load_profile("seeded")


def pytest_sessionstart(session):
    """Workers that needed one kernel at once would wait for each other, and leave a core idle."""
    if session.config.getoption("numprocesses"):
        prebuild()


def pytest_itemcollected(item):
    """Each pairing of a task and an algorithm takes seconds to compile, so only the defaults are quick."""
    if item.path.parent.name == "dashboard" or item.path.name in EVERY_ALGORITHM:
        item.add_marker(pytest.mark.slow)
    given = getattr(getattr(item, "callspec", None), "params", {})
    default = task.default_algorithm if (task := TASKS.get(str(given.get("task")))) else "auto"
    if given.get("algorithm") not in (None, default, "weighted_majority"):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def data():
    """Third parties' tables, which the project may read but not carry."""
    if not DATA.is_dir():
        pytest.skip("The real tables are not in ../shared/data.")
    return DATA


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One that tests share. Each uses sessions of its own."""
    with fresh_database() as url, Server(tmp_path_factory.mktemp("server"), database_url=url) as running:
        yield running


@pytest.fixture
def http(server):
    return server.http


@pytest.fixture
def new_server(tmp_path):
    """Starts a server with an empty database and the settings given, for this test alone."""
    with ExitStack() as stack:

        def start(**settings):
            settings = {"database_url": stack.enter_context(fresh_database()), **settings}
            return stack.enter_context(Server(tmp_path / secrets.token_hex(4), **settings))

        yield start


@pytest.fixture
def create(http):
    """Creates a session on the shared server, and gives its path."""

    def create(task="vote", experts=("ann", "bob", "cy"), **fields):
        fields = {"algorithm": "weighted_majority"} | fields if task == "vote" else fields
        answer = http.post("/v1/sessions", json={"task": task, "experts": list(experts), **fields})
        assert answer.status_code == 201, answer.text
        return f"/v1/sessions/{answer.json()['id']}"

    return create
