"""A long session is exported in runs of columns. Its import must be the session that it was."""

from base64 import b64decode, b64encode

import numpy as np
import orjson
import pytest

from hedgerow.tasks import TASKS
from tests.servers import Server, fresh_database, tuned
from tests.streams import Stream, delayed, fields

ROUNDS = 300


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    short_runs = tuned({"sessions.bulk.exports.RUNS_FROM": 0, "sessions.bulk.exports.SHORTEST_RUN": 2})
    with fresh_database() as url, Server(tmp_path_factory.mktemp("runs"), short_runs, database_url=url) as server:
        yield server.http


def create(http, name, stream, **more):
    body = {"id": name, "experts": stream.names, **fields(stream.task, None, **more)}
    http.post("/v1/sessions", json=body).raise_for_status()
    return f"/v1/sessions/{name}"


def contents(http, path):
    answers = [http.get(path + part).raise_for_status().json() for part in ("", "/report", "/rounds?limit=1000")]
    return [answer | {"id": None, "updated_at": None} for answer in answers]


def copy_of(http, path):
    export = http.get(f"{path}/export").content
    assert sum(len(entry["run"]["ids"]) for entry in orjson.loads(export)["rounds"] if "run" in entry) > ROUNDS / 2
    http.post("/v1/sessions/import", params={"id": f"{path.split('/')[-1]}-copy"}, content=export).raise_for_status()
    assert contents(http, f"{path}-copy") == contents(http, path)
    return f"{path}-copy"


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_uploaded_and_live_rounds_survive_with_all_that_interrupts_a_run(http, task):
    stream, live = Stream.random(task, ROUNDS, asleep=0.2), Stream.random(task, 40, seed=1)
    path, actions = create(http, task, stream), {}
    stream.send(http, f"{path}/history", delay=3).raise_for_status()
    for step, t in delayed(len(live), 2):
        if step == "open":
            actions[t] = http.post(f"{path}/rounds", json={"id": f"live{t}", **live.opening(t)}).json()["action"]
        elif t == 20:
            http.post(f"{path}/experts", json={"name": "newcomer"}).raise_for_status()
        elif t == 10:
            http.delete(f"{path}/rounds/live{t}").raise_for_status()
        elif t != 5:
            http.post(f"{path}/rounds/live{t}/outcome", json=live.settlement(t, actions[t])).raise_for_status()
        if (step, t) == ("settle", 30):  # A portfolio's books have waited for it through several runs.
            http.post(f"{path}/rounds/live5/outcome", json=live.settlement(5, actions[5])).raise_for_status()
    copy, answers = copy_of(http, path), []
    for session in (path, copy):  # A retry, a late outcome, and a replay from an imported checkpoint.
        answers.append(
            [
                *(
                    http.post(f"{session}/rounds/live{t}/outcome", json=live.settlement(t, actions[t])).text
                    for t in (15, 20)
                ),
                http.delete(f"{session}/rounds/200").raise_for_status().text,
                contents(http, session)[:2],
            ]
        )
    assert answers[0] == answers[1]


def test_blocks_and_intervals_survive(http):
    stream = Stream.random("forecast", 3 * ROUNDS - 1)
    path = create(http, "blocks", stream, coverage=0.9)
    heading, *lines = stream.csv().splitlines()
    days = np.datetime64("2020-01-01T00:00") + np.timedelta64(8, "h") * np.arange(len(lines))
    table = "\n".join([heading, *(f"{day},{line.partition(',')[2]}" for day, line in zip(days, lines, strict=True))])
    http.post(f"{path}/history", params={"block": "1d", "delay": 1}, content=table).raise_for_status()
    copy_of(http, path)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("predictions", 2.0),
        ("predictions", np.inf),
        ("outcomes", -1.0),
        ("outcomes", np.nan),
        ("actions", 7.0),
        ("weights", np.nan),
        ("opened_at", -1.0),
        ("rows", 2),
        ("opening", 2**32),
        ("closing", 2**40),
        ("closing", 0),
    ],
)
def test_a_damaged_run_is_refused(http, column, value):
    stream = Stream.random("vote", 20)
    path = create(http, "damaged", stream)
    http.post(f"{path}/history", content=stream.csv()).raise_for_status()
    export = http.get(f"{path}/export").json()
    run = next(entry["run"] for entry in export["rounds"] if "run" in entry)
    values = np.frombuffer(b64decode(run[column]), type(value)).copy()
    values[-1] = value
    for spoiled in (values, values[:-1]):
        run[column] = b64encode(spoiled.tobytes()).decode()
        answer = http.post("/v1/sessions/import?id=spoiled", json=export)
        assert (answer.status_code, "The export is damaged" in answer.text) == (422, True)
    assert http.get("/v1/sessions/spoiled").status_code == 404
