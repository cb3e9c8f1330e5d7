"""Bad input gets a problem answer that says what to change, and leaves the session as it was."""

import ast
import re
from pathlib import Path

import pytest

from hedgerow.errors import HedgerowError

JSON = {"Content-Type": "application/json"}


def assert_problem(answer, status, words):
    assert (answer.status_code, answer.headers["content-type"]) == (status, "application/problem+json"), answer.text
    assert answer.json()["status"] == status
    assert words in answer.json()["detail"]


@pytest.mark.parametrize("value", ["NaN", "1e999", "-Infinity", '"nan"', '"1"', "true", "1e200", "{}", "9" * 400])
def test_what_is_not_a_number_is_refused_wherever_one_is_wanted(http, create, value):
    forecast, choice = create("forecast", "ab", algorithm="mlpol"), create("choice", "ab")
    http.post(f"{forecast}/rounds", json={"id": "r", "predictions": {"a": 1}})
    http.post(f"{choice}/rounds", json={"id": "r"})
    before = [http.get(f"{path}/export").content for path in (forecast, choice)]
    for path, body, words in [
        (f"{forecast}/rounds", '{"predictions": {"a": 1, "b": X}}', "predictions.b"),
        (f"{forecast}/rounds", '{"predictions": {"a": [1, X]}}', "predictions.a.1"),
        (f"{forecast}/rounds/r/outcome", '{"outcome": X}', "outcome"),
        (f"{choice}/rounds/r/outcome", '{"losses": {"a": 0, "b": X}}', "losses.b"),
        ("/v1/sessions", '{"task": "vote", "experts": ["a"], "prior": {"a": X}}', "prior.a"),
        (
            "/v1/sessions",
            '{"task": "vote", "experts": ["a"], "algorithm": "weighted_majority", "params": {"beta": X}}',
            "params.beta",
        ),
        ("/v1/sessions", '{"task": "portfolio", "experts": ["a"], "fee": X}', "fee"),
    ]:
        assert_problem(http.post(path, content=body.replace("X", value), headers=JSON), 422, words)
    assert [http.get(f"{path}/export").content for path in (forecast, choice)] == before


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"task": "forecast", "algorithm": "halving"}, "Use one of: adahedge, auto, boa, fixed_share, mlpol"),
        ({"task": "guess"}, "'vote'"),
        ({"experts": []}, "experts"),
        ({"experts": ["a", "a"]}, "'a' is listed 2 times"),
        ({"id": "a b"}, "id"),
        ({"id": "a\n"}, "id"),
        ({"labels": [1, "1"]}, "labels"),
        ({"labels": [1, 1.0]}, "labels"),
        ({"labels": [1, None]}, "labels.1: a label is a short text, a number, true or false."),
        ({"task": "forecast", "coverage": 90}, "coverage: write a number between 0 and 1, such as 0.9, or a list"),
        ({"fee": 0.1}, "a vote session has no such field"),
        ({"loss_range": [0, 5]}, "loss_range"),
        ({"colour": "red"}, "colour: there is no such field"),
        ({"algorithm": "weighted_majority", "params": {"eta": 0.1}}, "weighted_majority takes: beta"),
        ({"algorithm": "randomized_weighted_majority", "params": {"eta": 0.5}}, "params.eta"),
        ({"algorithm": "multiplicative_weights", "params": {"epsilon": 1, "horizon": 9}}, "not both"),
        ({"algorithm": "fixed_share", "params": {"eta": 10**60}}, "1e+50"),
        ({"prior": {"a": 0, "b": 1}}, "1e-50"),
        ({"prior": {"a": 1}}, "'b'"),
        ({"task": "choice", "loss_range": [1, 1]}, "low below high"),
        ({"task": "forecast", "loss": "pinball"}, "level"),
        ({"task": "forecast", "loss": "brier"}, "square, absolute"),
        ({"task": "quantiles", "levels": [0.9, 0.1]}, "rising"),
        ({"task": "portfolio", "max_share": 0.4}, "at least 0.5"),
    ],
)
def test_a_session_that_makes_no_sense(http, fields, words):
    assert_problem(http.post("/v1/sessions", json={"task": "vote", "experts": ["a", "b"], **fields}), 422, words)


@pytest.mark.parametrize(
    ("task", "body", "words"),
    [
        ("vote", {"predictions": {}}, "nobody is awake"),
        ("vote", {"predictions": {"a": None}}, "nobody is awake"),
        ("vote", {"predictions": {"a": True}}, "predictions.a: true is not a label"),
        ("vote", {"predictions": {"a": [1]}}, "is not a label"),
        ("vote", {"awake": ["a"]}, "takes 'predictions'"),
        ("choice", {"predictions": {"a": 1}}, "takes no 'predictions'"),
        ("choice", {"awake": []}, "nobody is awake"),
        ("choice", {"awake": ["A"]}, "nearest known one is 'a'"),
        ("forecast", {"predictions": {"a": [1, 2], "b": 1}}, "every expert a list"),
        ("forecast", {"predictions": {"a": [1, 2], "b": [1]}}, "as many rows"),
        ("forecast", {"predictions": {"a": [1, None], "b": [1, None]}}, "row 2: nobody is awake"),
        ("forecast", {"predictions": {"a": []}}, "a block has 1 to"),
        ("probability", {"predictions": {"a": 55}}, "predictions.a"),
        ("probability", {"predictions": {"a": {"0": 0.5, "1": 0.6}}}, "sum to 1"),
        ("probability", {"predictions": {"a": {"yes": 1}}}, "'yes' is not a label"),
        ("quantiles", {"predictions": {"a": [1, 2, 3]}}, "send 2 values"),
    ],
)
def test_predictions_that_make_no_sense(http, create, task, body, words):
    path = create(task, "ab", **{"levels": [0.1, 0.9]} if task == "quantiles" else {})
    for route in ("rounds", "predict"):
        assert_problem(http.post(f"{path}/{route}", json=body), 422, words)
    assert http.get(path).json()["rounds_open"] == 0


@pytest.mark.parametrize(
    ("task", "body", "words"),
    [
        ("choice", {"losses": {"a": 1}}, "'b' was awake"),
        ("choice", {"losses": {"a": 1, "b": 1, "z": 1}}, "Unknown expert 'z'"),
        ("choice", {"losses": {"a": 1, "b": 1}, "gains": {"a": 1, "b": 1}}, "'losses' or 'gains' alone"),
        ("choice", {"outcome": 1}, "'losses' or 'gains'"),
        ("choice", {}, "none"),
        ("bandit", {"loss": 2}, "loss_range"),
        ("portfolio", {"outcome": {"a": 1.01, "b": -0.02}}, "negative"),
        ("portfolio", {"outcome": {"a": 0.01, "b": 0.02}}, "look like returns"),
    ],
)
def test_outcomes_that_make_no_sense(http, create, task, body, words):
    path = create(task, "ab")
    http.post(f"{path}/rounds", json={"id": "r"})
    before = http.get(f"{path}/export").content
    assert_problem(http.post(f"{path}/rounds/r/outcome", json=body), 422, words)
    assert http.get(f"{path}/export").content == before


@pytest.mark.parametrize(
    ("method", "path", "options", "status", "words"),
    [
        ("POST", "/v1/sessions", {"content": "{}"}, 415, "Content-Type"),
        ("POST", "/v1/sessions", {"data": {"task": "vote"}}, 415, "Content-Type"),
        ("POST", "/v1/sessions", {"content": "{", "headers": JSON}, 422, "Invalid JSON"),
        ("POST", "/v1/sessions", {"content": b'{"task": "\xff"}', "headers": JSON}, 422, "Invalid JSON"),
        ("POST", "/v1/sessions", {"content": '{"id": "\\ud800"}', "headers": JSON}, 422, "Invalid JSON"),
        ("POST", "/v1/sessions", {"json": []}, 422, "body"),
        ("POST", "/v1/backtests", {"files": {"file": b"a,outcome"}}, 415, "--data-binary"),
        ("POST", "/v1/backtests", {"params": {"delay": 10**23}, "content": "a,outcome"}, 422, "delay"),
        ("GET", "/v1/sessions", {"params": {"limit": 0}}, 422, "limit"),
        ("GET", "/v1/sessions", {"params": {"limt": 5}}, 422, "no such field"),
        ("GET", "/v1/sessions/nobody", {}, 404, "no session 'nobody'"),
        ("GET", "/v1/sessions/a%00b", {}, 404, "Ids match"),
        ("POST", "/v1/sessions/nobody/rounds/r/outcome", {"json": {"outcome": 1}}, 404, "no session"),
        ("GET", "/v2", {}, 404, "/docs"),
        ("PUT", "/v1/sessions", {}, 405, "method"),
    ],
)
def test_requests_that_make_no_sense(http, method, path, options, status, words):
    assert_problem(http.request(method, path, **options), status, words)


def test_an_outcome_for_a_round_never_opened(http, create):
    assert_problem(http.post(f"{create()}/rounds/never/outcome", json={"outcome": 1}), 404, "no round 'never'")


def test_the_last_expert_cannot_retire(http, create):
    path = create(experts=["ann"])
    assert_problem(http.delete(f"{path}/experts", params={"name": "ann"}), 422, "only expert")
    assert_problem(http.delete(f"{path}/experts", params={"name": "anne"}), 404, "'ann'")


@pytest.mark.parametrize(
    ("path", "methods"),
    [("/v1/sessions/a", "DELETE, GET, PATCH"), ("/v1/sessions/a/rounds/b/outcome", "PATCH, POST, PUT"), ("/", "GET")],
)
def test_a_wrong_method_is_told_every_right_one(http, path, methods):
    answer = http.request("TRACE", path)
    assert_problem(answer, 405, methods)
    assert answer.headers["allow"] == methods


def test_a_program_can_tell_problems_apart_by_their_type(http, create):
    path = create()
    http.post(f"{path}/rounds", json={"id": "r", "predictions": {"ann": 1}})
    answers = {
        "no-route": http.get("/v2"),
        "no-session": http.get("/v1/sessions/nobody"),
        "no-round": http.get(f"{path}/rounds/never"),
        "conflict": http.post(f"{path}/rounds", json={"id": "r", "predictions": {"ann": 0}}),
        "unknown-expert": http.post(f"{path}/rounds", json={"predictions": {"dee": 0}}),
        "nobody-awake": http.post(f"{path}/rounds", json={"predictions": {}}),
        "invalid": http.post(f"{path}/rounds", json={"colour": "red"}),
    }
    assert {kind: answer.json()["type"] for kind, answer in answers.items()} == {
        kind: f"urn:hedgerow:problem:{kind}" for kind in answers
    }


def test_the_manual_lists_every_kind_of_problem():
    root = Path(__file__).parents[2]
    kinds = {error.kind for error in HedgerowError.__subclasses__()}
    for path in (root / "app").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("Error"):
                given = [each.value for each in node.keywords if each.arg == "kind"]
                kinds |= {value.value for value in given if isinstance(value, ast.Constant)}
    section = (root / "docs" / "api.md").read_text().partition("## Errors")[2].partition("\n## ")[0]
    rows = [line.split("|")[2] for line in section.splitlines() if re.match(r"\| \d", line)]
    assert set(re.findall(r"`([a-z-]+)`", " ".join(rows))) == kinds


@pytest.mark.parametrize(
    "header", ["Forwarded", "X-Forwarded-For", "X-Forwarded-Port", "CF-Connecting-IP", "X-Real-IP", "Via"]
)
def test_a_server_without_a_key_refuses_what_a_proxy_forwarded(http, header):
    assert_problem(http.get("/v1/sessions", headers={header: "example"}), 403, "HEDGEROW_API_KEY")


@pytest.mark.slow
def test_a_server_with_a_key_works_behind_a_proxy(new_server):
    assert new_server(api_key="a-key").http.get("/v1/sessions", headers={"X-Forwarded-For": "example"}).is_success


@pytest.mark.parametrize("coverage", ["90", "90%", "0.5,90"])
def test_a_coverage_in_percent_is_one_fault_in_plain_words(http, coverage):
    answer = http.post("/v1/backtests", params={"coverage": coverage}, content="a,b,outcome\n1.5,2,3\n")
    assert_problem(answer, 422, "coverage: write a number between 0 and 1")
    assert answer.json()["detail"].count("coverage") == 1


def test_a_what_if_of_no_name_is_one_fault_in_plain_words(http, create):
    assert (
        http.post(f"{create()}/backtests", json={"algorithm": 3}).json()["detail"] == "algorithm: give 1 to 100 names."
    )
