"""Clients that are generated from the OpenAPI document. It installs the generators, so it is run only by name."""

import os
import subprocess
from functools import partial

import pytest

from tests.api.test_openapi import operations_of
from tests.packaging.first_round import new_environment

PYTHON = """
import io, sys
from math import isclose
from generated import Client, models
from generated.api.panels import combine_forecasts, tell_outcomes
from generated.api.rounds import batch, open_round, settle_round
from generated.api.sessions import create_session, read_session, report
from generated.types import File

client = Client(sys.argv[1], httpx_args={"trust_env": False})
create = lambda **fields: create_session.sync(client=client, body=models.NewSession.from_dict(fields))

create(id="load", task="forecast", experts=["gam", "gbm"])
opening = models.Opening.from_dict({"id": "monday", "predictions": {"gam": 510, "gbm": 490}})
assert isclose(open_round.sync("load", client=client, body=opening).action, 500)
assert isclose(settle_round.sync("load", "monday", client=client, body=models.Settlement(outcome=503)).loss, 9)
assert isclose(report.sync("load", client=client).metrics.rmse, 3)

operations = [models.SettleOperation(op="settle", session="load", round_=id, outcome=503) for id in ("monday", "never")]
again, missing = batch.sync(client=client, body=models.Batch(operations)).results
assert isclose(again.body.loss, 9) and missing.body.status == 404
assert read_session.sync("absent", client=client).type_ == "urn:hedgerow:problem:no-session"

create(id="shops", task="forecast", experts=["ets", "gbm"], panel=True)
table = models.Table.from_dict({"series": ["a"], "cutoff": [1], "time": [2], "ets": [1.0], "gbm": [3.0]})
assert combine_forecasts.sync("shops", client=client, body=table).rows[0].action == 2
assert tell_outcomes.sync("shops", client=client, body=File(io.BytesIO(b"series,time,outcome\\na,2,2.5\\n"))).new == 1
"""
TYPESCRIPT = """
import type { components, operations } from "./api";
type Schemas = components["schemas"];

const bandit: Schemas["Settlement"] = { reward: 1 };
const block: Schemas["Opening"] = { predictions: { gam: [510, null], gbm: [[1, 2], [3, 4]], book: { AAPL: 0.5 } } };
const batch: Schemas["Batch"] = { operations: [{ op: "settle", session: "a", round: "b", outcome: 1 }] };
// @ts-expect-error A settlement names its round.
const wrong: Schemas["Batch"] = { operations: [{ op: "settle", session: "a", outcome: 1 }] };
const wealth = (report: Schemas["Report"]): number | undefined => report.metrics.even_rebalancing?.wealth;
const loss = ({ body }: Schemas["Result"]) => (body as Schemas["Settled"]).loss.toFixed();
const every: (keyof operations)[] = OPERATIONS;
"""


@pytest.fixture
def run(tmp_path):
    return partial(subprocess.run, cwd=tmp_path, check=True)


@pytest.fixture
def operations(http, tmp_path):
    document = http.get("/openapi.json")
    (tmp_path / "openapi.json").write_bytes(document.content)
    return sorted(operations_of(document.json()))


def test_the_python_client_has_every_operation_and_plays_a_round(server, run, operations, tmp_path):
    programs = new_environment(tmp_path, "openapi-python-client==0.29.1")
    options = "--path", "openapi.json", "--meta", "none", "--output-path", "generated", "--fail-on-warning"
    path = f"{programs}{os.pathsep}{os.environ['PATH']}"
    run([programs / "openapi-python-client", "generate", *options], env={**os.environ, "PATH": path})
    assert sorted(file.stem for file in tmp_path.glob("generated/api/*/[a-z]*.py")) == operations
    run([programs / "python", "-c", PYTHON, server.url])


def test_the_typescript_types_have_every_operation_and_fit_real_bodies(run, operations, tmp_path):
    (tmp_path / "use.ts").write_text(TYPESCRIPT.replace("OPERATIONS", str(operations)))
    run(["npm", "install", "--silent", "--prefix", ".", "openapi-typescript@7.13.0", "typescript@5.9.3"])
    run(["node_modules/.bin/openapi-typescript", "openapi.json", "--output", "api.ts"])
    run(["node_modules/.bin/tsc", "--strict", "--noEmit", "use.ts"])
