"""The product and the light client, each from a wheel and from a git URL, outside the checkout.

It installs them, so it is run only by name.
"""

import os
import re
import subprocess

import pytest

from tests.packaging.first_round import CHECKOUT, load_pages, new_environment, pip, play_round
from tests.servers import Server

JOBS = """
from importlib.util import find_spec

import numba, pandas, polars
from hedgerow import Client
from hedgerow.contract.base import Answer

def build(model):
    model.model_rebuild()
    list(map(build, model.__subclasses__()))

build(Answer)
assert not any(map(find_spec, ["duckdb", "fastapi", "pyarrow", "sqlalchemy"]))
with Client() as client:
    days = pandas.date_range("2027-01-01", periods=2)
    past = pandas.DataFrame({"gam": [510, 540], "gbm": [490, 520], "outcome": [505, 532]}, days)
    client.create_from_table("load", past)
    for library in (pandas, polars):
        panel = client.create("forecast", ["ets", "gbm"], panel=True).id
        keys = {"unique_id": ["a", "b"], "ds": days.to_numpy()[[1, 1]], "cutoff": days.to_numpy()[[0, 0]]}
        answer = client.forecast(panel, library.DataFrame({**keys, "ets": [1.0, 5.0], "gbm": [3.0, 6.0]}))
        assert isinstance(answer, library.DataFrame) and list(answer["action"]) == [2, 5.5]
        del keys["cutoff"]
        assert client.observe(panel, library.DataFrame({**keys, "y": [2.5, 5.0]})).new == 2
"""
OLDEST = "httpx==0.24.0", "pydantic==2.8.0"
"""The lowest versions that the light client allows."""


def install(folder, source, project, *others):
    package = f"git+{CHECKOUT.as_uri()}#subdirectory={project}"
    if source == "wheel":
        pip("wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT / project)
        (package,) = folder.glob("*.whl")
    return new_environment(folder, package, *others)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_product_serves(tmp_path, source):
    programs = install(tmp_path, source, ".", "--constraint", CHECKOUT / "constraints.txt")
    server = Server(tmp_path / "elsewhere", [programs / "hedgerow", "serve"])
    server.env.pop("PYTHONPATH", None)
    with server:
        play_round(server.http)
        load_pages(server.http)
        assert server.stop() == 0


@pytest.mark.parametrize(("source", "pins"), [("wheel", OLDEST), ("git", ())], ids=["wheel", "git"])
def test_the_light_client_runs_jobs_beside_an_older_numba(tmp_path, new_server, source, pins):
    programs = install(tmp_path, source, "app/client", "numba==0.61.*", "numpy==1.26.*", "pandas", "polars", *pins)
    readme_job = re.search(r"```python\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)[1]
    environment = {**os.environ, "PYTHONPATH": "", "HEDGEROW_URL": new_server().url}
    subprocess.run([programs / "python", "-c", JOBS + readme_job], cwd=tmp_path, env=environment, check=True)
    learner = subprocess.run(
        [programs / "python", "-c", "from hedgerow import Learner"], cwd=tmp_path, env=environment, capture_output=True
    )
    assert b"Install the whole product" in learner.stderr
