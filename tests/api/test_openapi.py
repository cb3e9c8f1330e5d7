"""The OpenAPI document tells the truth: its examples work, and no answer falls outside it."""

import os
import re
import subprocess
import sys

import jsonschema_rs
import polars as pl
import pytest

from hedgerow import Learner
from hedgerow.tasks import TASKS
from tests.streams import PAIRINGS, Stream, fields

VARIETIES = {
    "intervals": ("forecast", {"coverage": [0.5, 0.9]}),
    "pinball": ("forecast", {"loss": "pinball", "level": 0.05, "coverage": None}),
    "panel": ("forecast", {"panel": True}),
    "quantile panel": ("quantiles", {"panel": True}),
}

# In the order that a newcomer would try them.
TOUR = [
    "create_session", "list_sessions", "read_session", "predict", "open_round", "read_round", "amend_round",
    "settle_round", "run_what_if", "steer_session", "list_changes", "list_notices",
    "settle_in_part", "correct_outcome", "batch", "list_rounds", "add_expert", "retire_expert", "upload_history",
    "run_backtest", "report", "export_session", "import_session", "void_round", "prune_history",
    "delete_session", "create_session_from_table", "combine_forecasts", "tell_outcomes", "read_forecasts",
    "read_series_weights", "retract_outcomes", "void_forecasts",
    "list_algorithms", "health", "prometheus_metrics",
]  # fmt: skip


def operations_of(document):
    return {
        operation["operationId"]: (method, path, operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }


def try_examples(http, method, path, operation):
    """Sends what the page fills in, with each of the bodies that it offers."""
    filled = [parameter for parameter in operation.get("parameters", ()) if "example" in parameter]
    url = path.format(**{one["name"]: one["example"] for one in filled})
    query = {one["name"]: one["example"] for one in filled if one["in"] == "query"}
    bodies = operation["requestBody"]["content"]["application/json"]["examples"] if "requestBody" in operation else {}
    for body in [example["value"] for example in bodies.values()] or [None]:
        answer = http.request(method, url, params=query, json=body)
        assert answer.is_success, (operation["operationId"], answer.text)
    return answer


@pytest.mark.slow
def test_every_route_has_an_example_that_works(new_server):
    http = new_server().http
    operations = operations_of(http.get("/openapi.json").json())
    assert sorted(operations) == sorted(TOUR)
    answers = {name: try_examples(http, *operations[name]) for name in TOUR}
    assert [row["outcome"] for row in answers["read_forecasts"].json()["rows"]] == [10.5, 20]


def test_no_field_has_what_trips_a_generator_of_clients(http):
    def parts(schema):
        yield schema
        for part in (*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")):
            yield from parts(part) if isinstance(part, dict) else ()

    for name, model in http.get("/openapi.json").json()["components"]["schemas"].items():
        for field in model.get("properties", {}).values():
            assert "default" not in field, name
            assert not any("anyOf" in choice for part in parts(field) for choice in part.get("anyOf", ())), name


def closed(schema):
    """The same, with no field allowed that it does not name."""
    if not isinstance(schema, dict | list):
        return schema
    if isinstance(schema, list):
        return list(map(closed, schema))
    inner = {key: closed(value) for key, value in schema.items()}
    return inner | {"additionalProperties": False} if "properties" in schema else inner


@pytest.mark.parametrize("variety", [*TASKS, "intervals", "pinball", "panel", "quantile panel"])
def test_the_document_names_every_field_of_a_report(http, variety):
    task, more = VARIETIES.get(variety, (variety, {}))
    stream = Stream.random(task, 12, 3)
    learner = Learner(experts=stream.names, **fields(task, None) | more)
    table = pl.read_csv(stream.csv().encode()) if learner.describe().panel else None
    if table is not None:
        learner.upload(table.with_columns(cutoff=pl.int_range(12), time=pl.int_range(1, 13)))
    for t in range(12 * (table is None)):
        opened = learner.open(id=f"2027-01-{t + 1:02}", **stream.opening(t))
        learner.settle(opened.id, **stream.settlement(t, opened.action))
    components = closed(http.get("/openapi.json").json()["components"])
    validator = jsonschema_rs.validator_for({"$ref": "#/components/schemas/Report", "components": components})
    faults = validator.iter_errors(learner.report().model_dump(mode="json"))
    assert not (unknown := [f"{fault.instance_path}: {fault.message}" for fault in faults]), " ".join(unknown)


def test_the_docs_page_loads_nothing_from_elsewhere(http):
    addresses = re.findall(r'(?:src|href)="([^"]+)"', http.get("/docs").text)
    assert len(addresses) == 3
    assert all("//" not in address and http.get(address).is_success for address in addresses)


def test_the_algorithms_describe_themselves(http):
    algorithms = http.get("/v1/algorithms").json()["algorithms"]
    described = {(task, one["name"]): one for one in algorithms for task in one["tasks"]}
    assert sorted(described) == sorted(PAIRINGS)
    assert described["vote", "weighted_majority"]["params"]["beta"]["default"] == 0.5
    assert described["forecast", "auto"]["default_for"] == ["forecast", "quantiles"]
    assert described["probability", "auto"]["default_for"] == ["probability"]


@pytest.mark.slow
def test_schemathesis_finds_no_failure_and_no_answer_outside_the_schema(new_server, tmp_path):
    server = new_server()
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--checks", checks]
    command += ["--seed", "1", "--max-examples", os.environ.get("FUZZ_EXAMPLES", "10")]
    command += ["--phases", os.environ.get("FUZZ_PHASES", "examples,fuzzing"), "--request-timeout", "60"]
    run = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    assert f"Tested: {len(TOUR)}" in run.stdout
