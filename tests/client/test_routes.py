import asyncio
import inspect
import pickle
import re
import subprocess
import sys
import tracemalloc
import warnings
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from mypy import api as mypy

from hedgerow import AsyncClient, Client, Learner, errors
from hedgerow.client import BatchError
from hedgerow.contract import answers

EXPERTS = ["ann", "bob", "cy"]
VOTES = {"ann": 1, "bob": 1, "cy": 0}
TABLE = "time,ann,bob,cy,outcome\n2020-01-01,1,0,0,0\n2020-01-02,1,1,0,1\n"


class Awaiting:
    """Lets one test drive both clients."""

    def __init__(self, runner, client):
        self._runner, self._client = runner, client

    def __getattr__(self, name):
        return lambda *args, **kwargs: self._runner.run(getattr(self._client, name)(*args, **kwargs))


@pytest.mark.parametrize("kind", ["blocking", "asynchronous"])
def test_every_route(kind, server, name, tmp_path):
    called = set()
    (tmp_path / "past.csv").write_text(TABLE)

    def note(request):
        called.add((request.method, request.url.path))

    async def note_later(request):
        note(request)

    with asyncio.Runner() as runner:
        if kind == "blocking":
            client = Client(server.url, event_hooks={"request": [note]})
        else:
            client = Awaiting(runner, AsyncClient(server.url, event_hooks={"request": [note_later]}))
        assert client.health().status == "ok"
        assert client.create("vote", EXPERTS, id=name, algorithm="weighted_majority").experts == EXPERTS
        assert client.predict(name, VOTES).action == 1
        assert client.open(name, VOTES, id="a").action == 1
        # Weighted majority halves the weight of whoever was wrong.
        assert client.settle(name, "a", 0).weights == pytest.approx({"ann": 0.25, "bob": 0.25, "cy": 0.5})
        assert client.correct(name, "a", 1).weights == pytest.approx({"ann": 0.4, "bob": 0.4, "cy": 0.2})
        assert client.round(name, "a").revision == 2
        assert client.void(name, "a").status == "void"
        assert client.upload(name, tmp_path / "past.csv").rounds_settled == 2
        assert client.batch([{"op": "open", "session": name, "round": "b", "predictions": VOTES}]).failed == 0
        assert client.amend(name, "b", {"cy": 0}).revision == 2
        assert isinstance(client.settle_in_part(name, "b", 1), answers.Settled)
        assert client.report(name, last=2).rounds == 2
        assert client.what_if(name, algorithm="weighted_majority").results[0].current
        assert client.steer(name, tags=["x"], reason="To find it.").tags == ["x"]
        assert [change.reason for change in client.changes(name).changes] == ["To find it."]
        assert client.notices(session=name).notices == []
        page = client.rounds(name, limit=3)
        assert [round.id for round in client.rounds(name, cursor=page.next_cursor).rounds] == ["b"]
        assert client.add_expert(name, "d&e=f/#").experts == [*EXPERTS, "d&e=f/#"]
        assert client.retire_expert(name, "d&e=f/#").experts == EXPERTS
        copy = client.import_(client.export(name, tmp_path / "whole.json"), id=f"{name}-copy")
        assert copy.weights == client.describe(name).weights
        assert client.prune(name, "b", reason="Old.").rounds_kept < 4
        assert client.delete(name) is None
        assert [session.id for session in client.sessions(search=name).sessions] == [copy.id]
        assert client.create_from_table(f"{name}-made", tmp_path / "past.csv").rounds_settled == 2
        found = client.backtest(str(tmp_path / "past.csv"), algorithm="weighted_majority", params={"beta": 0.25})
        assert found.results[0].spec["params"] == {"beta": 0.25}
        assert "mlpol" in {algorithm.name for algorithm in client.algorithms().algorithms}
        panel = client.create("forecast", ["a", "b"], id=f"panel-{name}", panel=True).id
        assert client.forecast(panel, [{"cutoff": 1, "time": 2, "a": 1.0, "b": 3.0}])[0]["action"] == 2
        client.observe(panel, [{"time": 2, "outcome": 1.0}])
        assert len(client.forecasts(panel).rows) == 1
        assert client.series_weights(panel).groups[0].weights.keys() == {"a", "b"}
        assert client.retract_outcomes(panel, time=2).reopened == 1
        assert client.void_forecasts(panel, cutoff=np.array([1]), reason="A bad run.").voided == 1
        assert "# TYPE" in client.metrics()
        client.close()

    for path, methods in server.http.get("/openapi.json").json()["paths"].items():
        pattern = re.sub(r"\{\w+\}", "[^/]+", path)
        for method in methods:
            assert any(used == method.upper() and re.fullmatch(pattern, url) for used, url in called), (method, path)


def test_errors_are_typed_and_carry_the_problem(client, name):
    client.create("vote", EXPERTS, id=name)
    first = client.open(name, VOTES, id="a")
    with pytest.raises(errors.ConflictError, match="other predictions") as conflict:
        client.open(name, {"ann": 0}, id="a")
    assert conflict.value.kind == "conflict"
    assert (conflict.value.extra["status"], conflict.value.extra["stored"]["weights"]) == (409, first.weights)
    with pytest.raises(errors.InvalidError, match="nearest known one is 'ann'"):
        client.open(name, {"Ann": 0})
    with pytest.raises(errors.NotFoundError) as missing:
        client.delete(f"{name}-absent")
    assert missing.value.kind == "no-session"
    with pytest.raises(errors.InvalidError, match="set is not JSON"):
        client.open(name, {"ann": {1}})


@pytest.mark.parametrize("odd", ["a/rounds/b", "..", "a?x=1", "a#b", "a%2Fb", "a\n", "", 7, None])
def test_an_id_cannot_reach_another_route(client, odd):
    for call in (lambda: client.delete(odd), lambda: client.void("a", odd)):
        with pytest.raises(errors.InvalidError, match="is no id"):
            call()


@pytest.mark.parametrize(("series", "cause"), [([], "is empty"), (set(), "is empty"), (range(10**5), "in parts")])
def test_a_filter_that_cannot_be_sent_erases_nothing(client, series, cause):
    for call in (client.void_forecasts, client.retract_outcomes):
        with pytest.raises(errors.InvalidError, match=cause):
            call("a", series=series, cutoff=1)


def test_every_letter_of_an_id_survives_the_path(client, name):
    session = client.create("vote", EXPERTS, id=f"{name}.:+@_").id
    client.open(session, VOTES, id="2027-01-04T06:00+01:00@2")
    assert client.round(session, "2027-01-04T06:00+01:00@2").status == "open"


def test_a_batch_with_failures_raises_with_every_result(client, name):
    with pytest.raises(BatchError, match=r"1 of 4 .*operations\[2\].*no round 'absent'") as caught:
        client.batch(
            [
                {"op": "create", "session": name, "task": "vote", "experts": ["cy", "ann"]},
                {"op": "open", "session": name, "round": "a", "predictions": np.array([0, 1])},
                {"op": "settle", "session": name, "round": "absent", "outcome": 1},
                {"op": "settle", "session": name, "round": "a", "outcome": np.int64(1)},
            ]
        )
    error = pickle.loads(pickle.dumps(caught.value))
    assert [result.status for result in error.results] == [201, 201, 404, 200]
    assert {place: type(cause) for place, cause in error.errors.items()} == {2: errors.NotFoundError}
    assert client.round(name, "a").predictions == {"cy": 0, "ann": 1}


def test_the_url_and_key_come_from_the_environment(new_server, monkeypatch):
    monkeypatch.setenv("HEDGEROW_URL", new_server(api_key="a-key-that-is-long-enough").url)
    monkeypatch.delenv("HEDGEROW_API_KEY", raising=False)
    with Client() as client, pytest.raises(errors.UnauthorizedError):
        client.sessions()
    monkeypatch.setenv("HEDGEROW_API_KEY", "a-key-that-is-long-enough\n")
    with Client() as client:
        assert client.sessions().sessions == []
    with pytest.raises(errors.InvalidError, match="URL must look like"):
        Client("localhost:8000")


def test_a_failed_export_leaves_the_old_file(client, tmp_path):
    (tmp_path / "kept.json").write_text("old")
    with pytest.raises(errors.NotFoundError):
        client.export("absent", tmp_path / "kept.json")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept.json", "old")]


def test_a_file_is_streamed(client, tmp_path):
    with (tmp_path / "large.json").open("wb") as file:
        file.truncate(40 * 2**20)
    tracemalloc.start()
    try:
        with pytest.raises((errors.InvalidError, errors.TooLargeError)):
            client.import_(tmp_path / "large.json")
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


def test_a_learners_calls_are_the_clients_without_the_session(client):
    learner = Learner("vote", EXPERTS)
    calls = [name for name, _ in inspect.getmembers(Learner, inspect.isfunction) if not name.startswith("_")]
    assert {"open", "forecast", "prune"} <= set(calls)
    for name in calls:
        local = inspect.signature(getattr(learner, name)).parameters
        assert list(inspect.signature(getattr(client, name)).parameters) == ["session", *local]


@pytest.mark.parametrize("panel", [False, True])
def test_a_learner_moves_to_a_server(client, name, tmp_path, panel):
    learner = Learner("forecast", ["a", "b"], panel=panel)
    learner.upload(
        {"time": [1, 2], "a": [1, 2], "b": [3, 5], "outcome": [1.5, 2]} | ({"cutoff": [0, 1]} if panel else {})
    )
    assert client.import_(learner.export(tmp_path / "whole.json"), id=name).weights == learner.weights
    assert "prediction:a" in learner.export(tmp_path / "record.csv").read_text()


def test_a_retired_expert_that_is_left_out_is_not_passed_over_in_silence(client, name):
    client.create("forecast", ["a", "b"], id=name, panel=True)
    client.retire_expert(name, "b")
    with pytest.warns(UserWarning, match="left out: b") as caught:
        assert client.forecast(name, {"cutoff": [1], "time": [2], "a": [1.0], "b": [3.0]})["action"] == [1]
    assert caught[0].filename == __file__


def test_a_first_call_that_skips_periods_is_a_warning(client, name):
    client.create("forecast", ["a", "b"], id=name, panel=True)
    times = ["2027-01-02", "2027-01-03", "2027-01-08"]
    with pytest.warns(UserWarning, match="set `period`"):
        client.forecast(name, {"cutoff": ["2027-01-01"] * 3, "time": times, "a": [1.0] * 3, "b": [3.0] * 3})


def test_rows_that_were_not_answered_are_a_warning_at_the_callers_line(server, client, name):
    table = {
        "cutoff": [1, 1, 1],
        "time": [2, 2, 2],
        "expert": [*"aaa"],
        "level": [0.1, 0.9, None],
        "prediction": [1, 2, 3],
    }
    fields = {"task": "quantiles", "experts": ["a"], "levels": [0.1, 0.9], "panel": True}
    client.create(id=name, **fields)

    async def forecast():
        async with AsyncClient(server.url) as other:
            return await other.forecast(name, table)

    calls = (
        lambda: client.forecast(name, table),
        lambda: Learner(**fields).forecast(table),
        lambda: asyncio.run(forecast()),
    )
    for call in calls:
        with pytest.warns(
            UserWarning, match="1 of the table's rows were not answered, where there is no level"
        ) as caught:
            assert call()["action"] == [[1, 2]]
        assert caught[0].filename == __file__
    notes = {}
    with warnings.catch_warnings(action="error"):
        client.forecast(name, table, on_notes=notes.update)
    assert notes == {"skipped": {"there is no level": 1}}


@pytest.mark.parametrize("library", [pd, pl])
def test_a_key_of_several_columns_is_not_answered_as_one_of_them(library):
    learner = Learner("forecast", ["a"], panel=True, algorithm="mlpol")
    columns = {"unique_id": ["oslo", "oslo"], "item": ["jam", "tea"], "time": ["10:00", "10:00"], "a": [1.5, 2.5]}
    for day, options in ((2, {"series": ["unique_id", "item"]}), (3, {})):
        frame = library.DataFrame(columns | {"date": [f"2027-01-0{day}"] * 2, "cutoff": ["2027-01-01T10:00"] * 2})
        answer = learner.forecast(frame, time=["date", "time"], **options)
        assert list(answer["series"]) == ["oslo/jam", "oslo/tea"]
        assert list(answer["time"]) == [datetime(2027, 1, day, 10)] * 2


def test_a_learner_works_where_an_event_loop_runs():
    """As one does in a notebook."""

    async def play():
        learner = Learner("forecast", ["a", "b"])
        return learner.settle(learner.open({"a": 1, "b": 3}).id, 5).loss

    assert asyncio.run(play()) == 9


def test_importing_the_client_loads_nothing_heavy():
    code = "import sys; from hedgerow import Client, AsyncClient; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "numba", "pandas", "polars", "duckdb", "fastapi", "sqlalchemy"} & {*loaded}
    assert {name.split(".")[1] for name in loaded if name.startswith("hedgerow.")} == {
        "client", "contract", "errors", "hosts", "limits"
    }  # fmt: skip


@pytest.mark.slow
def test_the_clients_and_the_learner_are_precisely_typed(tmp_path):
    code = """
from typing import assert_type
from hedgerow.client import AsyncClient, Client
from hedgerow.contract.answers import Opened
from hedgerow.learner import Learner

async def use(client: Client, other: AsyncClient, learner: Learner) -> None:
    assert_type(learner.open({}, id="b"), Opened)
    learner.void(1)  # type: ignore[arg-type]
    assert_type(client.open("a", id="b"), Opened)
    assert_type(await other.open("a", id="b"), Opened)
    client.open("a", id=1)  # type: ignore[arg-type]
    await other.report("a", lost=1)  # type: ignore[call-arg]
"""
    options = ["--strict", "--follow-imports=silent", "--config-file=", f"--cache-dir={tmp_path}"]
    output, _, status = mypy.run([*options, "-c", code])
    assert status == 0, output
