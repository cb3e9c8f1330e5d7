"""Warm starts from a table, and moving a session between servers."""

import json

import numpy as np
import pytest

from hedgerow import Learner
from tests.servers import Server, fresh_database, tuned
from tests.streams import Stream, delayed, fields

TABLE = "time,a,b,outcome\n2027-01-01,1,3,1\n2027-01-02,2,4,2\n2027-01-03,3,5,\n"


def upload(http, path, table=TABLE, **options):
    return http.post(f"{path}/history", content=table, params=options)


@pytest.fixture
def path(create):
    return create("forecast", "ab", algorithm="mlpol")


def test_an_upload_counts_once_and_leaves_its_last_rows_open(http, path):
    first = upload(http, path).json()
    assert (first["rounds_settled"], first["rounds_open"], first["weights"]) == (2, 1, {"a": 1, "b": 0})
    assert (first["table"]["experts"], first["table"]["outcome"]) == (["a", "b"], "outcome")
    assert upload(http, path, TABLE.replace(",", ";")).json() == first
    assert http.post(f"{path}/rounds/2027-01-03/outcome", json={"outcome": 5}).json()["loss"] == 4
    http.post(f"{path}/rounds", json={"id": "live", "predictions": {"a": 1}})
    http.post(f"{path}/rounds/live/outcome", json={"outcome": 4})
    report = http.get(f"{path}/report").json()
    assert [(report[part]["rounds"], report[part]["loss"]) for part in ("uploaded", "live")] == [(3, 5), (1, 9)]
    assert http.get(f"{path}/report", params={"last": 2}).json()["loss"] == 13


def test_an_uploaded_round_is_retried_and_corrected_like_any_other(http, path):
    upload(http, path)
    assert http.post(f"{path}/rounds", json={"id": "2027-01-01", "predictions": {"a": 1, "b": 3}}).status_code == 200
    assert http.post(f"{path}/rounds/2027-01-01/outcome", json={"outcome": 1}).json()["loss"] == 1
    assert http.put(f"{path}/rounds/2027-01-01/outcome", json={"outcome": 30}).json()["weights"]["b"] > 0.5


def test_a_block_whose_outcomes_stop_short_waits_for_the_rest(http, path):
    assert upload(http, path, "time,a,b,outcome\n1,1,3,1\n1,2,4,\n").json()["rounds_open"] == 1
    assert http.patch(f"{path}/rounds/1/outcome", json={"outcome": [None, 5]}).json()["loss"] == 1 + 4


def test_rows_that_share_a_time_are_open_together_where_a_task_takes_no_blocks(http, create):
    path = create(experts="ab")
    upload(http, path, "time,a,b,outcome\n7,0,1,1\n7,0,1,1\n8,0,1,1\n")
    rounds = http.get(f"{path}/rounds").json()["rounds"]
    assert [(round["id"], round["action"]) for round in rounds] == [("7+1", 0), ("7+2", 0), ("8", 1)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "status", "words"),
    [
        ("time,a,b,outcome\n2027-01-02,2,4,3\n2027-01-04,1,1,1\n", 409, "session for '2027-01-02'"),
        ("time,a,b,outcome\n2026-01-01,1,1,1\n", 409, "out of order"),
        ("time,a,B2,outcome\n2027-02-01,1,1,1\n", 422, "nearest known one is 'b'"),
        ("time,a,b,outcome\n2027-02-01,1,1,1\n2027-02-02,1,oops,1\n", 422, "oops"),
        ("time,a,b,outcome\n2027-02-01,1,1,1\n2027-02-02,1,9,1\n", 422, "Row 3: expert 'b' has a loss of 64"),
        ("series,time,a,b,outcome\nx,2027-02-01,1,1,1\ny,2027-02-01,1,1,1\n", 422, "2 series"),
    ],
)
def test_a_table_is_learned_whole_or_not_at_all(http, create, table, status, words):
    path = create("forecast", "ab", algorithm="multiplicative_weights", loss_range=[0, 10])
    upload(http, path)
    before, answer = http.get(f"{path}/export").content, upload(http, path, table)
    assert (answer.status_code, words in answer.json()["detail"]) == (status, True), answer.text
    assert http.get(f"{path}/export").content == before


@pytest.fixture(scope="module")
def piecemeal(tmp_path_factory):
    """It stores an upload's first rounds, seven at a time, while it plays the later ones."""
    command = tuned({"sessions.batch.MOST_ROUNDS": 7, "sessions.runtime.lease.STAGE_BYTES": 2_000})
    with fresh_database() as url, Server(tmp_path_factory.mktemp("piecemeal"), command, database_url=url) as running:
        yield running.http


@pytest.mark.parametrize("task", ["forecast", "bandit"])
def test_an_upload_in_many_batches_is_learned_as_live_rounds_are(piecemeal, task):
    errors = np.random.default_rng(0).random((150, 3))
    errors[:40, 2] = np.nan
    stream, path = Stream(task, errors), f"/v1/sessions/{task}"
    spec = {"experts": stream.names[:2], "new_experts": "add", **fields(task, None)}
    live, actions = Learner(**spec), []
    for step, t in delayed(len(stream), 10):
        if step == "open":
            actions.append(live.open(id=str(t + 1), **stream.opening(t)).action)
        else:
            live.settle(str(t + 1), **stream.settlement(t, actions[t]))
    piecemeal.post("/v1/sessions", json={"id": task, **spec}).raise_for_status()
    assert upload(piecemeal, path, stream.csv(), delay=10).json()["weights"] == live.weights
    assert [round["action"] for round in piecemeal.get(f"{path}/rounds?limit=150").json()["rounds"]] == actions
    # This replay starts from the upload's checkpoint, and needs the memos of the rounds that were open there.
    live.void("145")
    piecemeal.delete(f"{path}/rounds/145").raise_for_status()
    assert piecemeal.get(path).json()["weights"] == live.weights


@pytest.mark.slow
def test_a_refusal_in_the_last_batch_leaves_none_of_the_earlier_ones(piecemeal):
    spec = {"task": "forecast", "experts": ["a", "b"], "algorithm": "multiplicative_weights", "loss_range": [0, 10]}
    piecemeal.post("/v1/sessions", json={"id": "late", **spec}).raise_for_status()
    path, table = "/v1/sessions/late", "a,b,outcome\n" + "1,3,1\n" * 200
    before = piecemeal.get(f"{path}/export").content
    assert "Row 202: expert 'b' has a loss of 64" in upload(piecemeal, path, table + "1,9,1\n").json()["detail"]
    assert piecemeal.get(f"{path}/export").content == before
    assert upload(piecemeal, path, table).json()["rounds_settled"] == 200


@pytest.mark.parametrize(
    ("first", "earlier"),
    [("2020-05", "2019-12"), ("2020Q2", "2020Q1"), ("2020-01-01 10:00", "2020-01-01 09:00"), ("11", "9")],
)
def test_an_older_table_is_not_learned_after_a_newer_one(http, path, first, earlier):
    answers = [upload(http, path, f"time,a,b,outcome\n{time},1,3,1\n", delay=0) for time in (first, earlier)]
    assert [answer.status_code for answer in answers] == [200, 409]


def test_a_session_of_gains_does_not_take_a_table_for_losses(http, create):
    path, table = create("choice", "ab", gain_range=[-100, 100]), "time,a,b\n1,90,-90\n"
    assert upload(http, path, table).status_code == 422
    assert upload(http, path, table, gains=True).json()["weights"]["a"] > 0.5


def test_a_table_that_settles_known_rounds_with_gains_is_one_change(http, create):
    path = create("choice", "ab")
    http.post(f"{path}/rounds", json={"id": "1"}).raise_for_status()
    assert upload(http, path, "time,a,b\n1,0.9,0.1\n2,0.8,0.3\n", gains=True).json()["rounds_settled"] == 2
    assert [change["kind"] for change in http.get(f"{path}/changes").json()["changes"]] == ["gains"]


def test_rounds_expire_in_an_upload_as_they_do_live(http, create):
    path = create("forecast", "ab", algorithm="mlpol", expire_after=2)
    table = "time,a,b,outcome\n1,1,3,\n2,1,3,1\n3,1,3,1\n4,1,3,1\n"
    assert "expire_after" in upload(http, path, table, delay=2).json()["detail"]
    upload(http, path, table, delay=1).raise_for_status()
    assert [round["status"] for round in http.get(f"{path}/rounds").json()["rounds"]] == ["void", *["settled"] * 3]


@pytest.fixture
def eventful(http, create):
    """A session with one of everything that a log can hold."""
    path = create("forecast", "ab", coverage=0.8, new_experts="add", expire_after=4)
    upload(http, path)
    for name in "vwxyz":
        http.post(f"{path}/rounds", json={"id": name, "predictions": {"a": [1, 2], "b": [None, 5], name: [2, 2]}})
        http.patch(f"{path}/rounds/{name}/outcome", json={"outcome": [3, None]})
    for name in "xw":
        http.post(f"{path}/rounds/{name}/outcome", json={"outcome": [None, 4]})
    http.put(f"{path}/rounds/2027-01-01/outcome", json={"outcome": 2})
    http.delete(f"{path}/rounds/w")
    http.delete(f"{path}/experts", params={"name": "v"})
    return path


def test_a_session_moves_whole_to_another_server(http, eventful, new_server):
    other, export = new_server().http, http.get(f"{eventful}/export")
    answers = [other.post("/v1/sessions/import", content=export.content) for _ in range(2)]
    assert [(answer.status_code, answer.json()) for answer in answers] == [
        (s, http.get(eventful).json()) for s in (201, 200)
    ]
    for route in ("rounds", "report"):
        assert other.get(f"{eventful}/{route}").json() == http.get(f"{eventful}/{route}").json()
    for call in (
        lambda server: server.patch(f"{eventful}/rounds/y/outcome", json={"outcome": [None, 1]}),
        lambda server: server.post(f"{eventful}/rounds/x/outcome", json={"outcome": [None, 4]}),
        lambda server: upload(server, eventful),
    ):
        assert call(other).raise_for_status().json() == call(http).json()
    assert other.post("/v1/sessions/import", json=export.json()).status_code == 409
    assert other.post("/v1/sessions/import?id=respaced", content=json.dumps(export.json(), indent=1)).status_code == 201


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda export: export.update(version=99), "upgrade"),
        (lambda export: export.update(format="zip"), "not a session's export"),
        (lambda export: export["rounds"].pop(), "rounds are missing"),
        (lambda export: export["rounds"].reverse(), "out of order"),
        (lambda export: export["rounds"][0]["weights"].pop(), "wrong length"),
        (lambda export: export.update(version=1), "missing"),
        (lambda export: export["rounds"][0]["actions"].__setitem__(0, 1e9), "action"),
        (lambda export: export["rounds"][0]["revisions"][0]["losses"].pop("a"), "rounds.0"),
        (
            lambda export: export["session"]["changes"].append({"position": 0, "kind": "retire", "names": ["z"]}),
            "changes",
        ),
    ],
)
def test_a_damaged_export_is_refused_and_leaves_nothing(http, create, damage, words):
    path = create("choice", "ab")
    upload(http, path, "time,a,b\n1,0,1\n2,1,0\n")
    export = http.get(f"{path}/export").json()
    damage(export)
    answer = http.post("/v1/sessions/import?id=damaged", json=export)
    assert (answer.status_code, words in answer.json()["detail"]) == (422, True), answer.text
    assert http.get("/v1/sessions/damaged").status_code == 404
