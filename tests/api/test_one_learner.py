"""Every way of teaching a learner gives the same one, bit for bit."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hedgerow import Learner
from tests.servers import Server, fresh_database
from tests.streams import PAIRINGS, Stream, delayed, fields

ids = (f"one-{count}" for count in itertools.count())


def shown(answer):
    return {field: answer.get(field) for field in ("action", "trades", "weights", "interval", "probability")}


def in_process(stream, spec, script):
    """Gives what each round was served with, the last weights, and the script as a batch's operations."""
    learner, served, operations = Learner(**spec), [], []
    for op, t in script:
        body = stream.opening(t) if op == "open" else stream.settlement(t, served[t]["action"])
        if op == "open":
            served.append(shown(learner.open(id=str(t + 1), **body).model_dump()))
        else:
            learner.settle(str(t + 1), **body)
        operations.append({"op": op, "round": str(t + 1), **body})
    return served, learner.weights, operations


def create(http, spec):
    name = next(ids)
    http.post("/v1/sessions", json={"id": name, **spec}).raise_for_status()
    return name


def live(http, name, operations):
    for operation in operations:
        body, path = dict(operation), f"/v1/sessions/{name}/rounds"
        round_id = body.pop("round")
        if body.pop("op") == "open":
            http.post(path, json={"id": round_id, **body}).raise_for_status()
        else:
            http.post(f"{path}/{round_id}/outcome", json=body).raise_for_status()


def batch(http, name, operations):
    answer = http.post("/v1/batch", json={"operations": [{"session": name, **one} for one in operations]})
    assert answer.json()["failed"] == 0, answer.text


def moved(http, name):
    export, other = http.get(f"/v1/sessions/{name}/export").content, next(ids)
    answer = http.post("/v1/sessions/import", params={"id": other}, content=export)
    assert answer.status_code == 201, answer.text
    return other


def outcome_of(http, name):
    rounds = http.get(f"/v1/sessions/{name}/rounds", params={"limit": 1000}).json()["rounds"]
    return [shown(round) for round in rounds], http.get(f"/v1/sessions/{name}").json()["weights"]


def spec_for(task, algorithm, experts, **more):
    own = {"forecast": {"coverage": 0.8}, "portfolio": {"fee": 0.002, "inertia": 0.3}, "positions": {"fee": 0.002}}
    return {"experts": experts, **fields(task, algorithm, **own.get(task, {}), **more)}


@pytest.mark.parametrize(("task", "algorithm"), PAIRINGS)
@settings(max_examples=3)
@given(seed=st.integers(0, 99), rounds=st.integers(4, 12), delay=st.integers(0, 3), order=st.permutations(range(4)))
def test_live_batch_upload_backtest_and_import_agree(server, task, algorithm, seed, rounds, delay, order):
    # A live caller knows of a halt beforehand, and a table only from the row after. tests/trading compares those.
    http, stream = server.http, Stream.random(task, rounds, 4, seed, asleep=0.2 * (task != "portfolio"))
    spec = spec_for(task, algorithm, stream.names, seed=seed)
    served, weights, operations = in_process(stream, spec, delayed(rounds, delay))
    names = [create(http, {**spec, "experts": [stream.names[i] for i in order]}) for _ in range(4)]
    live(http, names[0], operations)
    batch(http, names[1], operations)
    stream.send(http, f"/v1/sessions/{names[2]}/history", delay=delay).raise_for_status()
    batch(http, names[3], operations[: rounds + 1])
    names[3] = moved(http, names[3])
    batch(http, names[3], operations[rounds + 1 :])
    for name in names:
        assert outcome_of(http, name) == (served, weights)

    options = {field: value for field, value in spec.items() if field not in ("experts", "levels")}
    backtest = stream.send(http, "/v1/backtests", **options, delay=delay, actions=True)
    (result,) = backtest.raise_for_status().json()["results"]
    assert ([shown(round) for round in result["rounds"]], result["weights"]) == (served, weights)


@pytest.mark.slow
def test_a_restart_at_any_round_changes_nothing(tmp_path):
    with fresh_database() as url, Server(tmp_path, database_url=url) as server:
        plays = {}
        for seed, (task, algorithm) in enumerate(PAIRINGS):
            stream = Stream.random(task, 10, 3, seed, asleep=0.2)
            spec = spec_for(task, algorithm, stream.names)
            plays[create(server.http, spec)] = 1 + seed % 19, *in_process(stream, spec, delayed(10, seed % 3))
        for name, (cut, _, _, operations) in plays.items():
            batch(server.http, name, operations[:cut])
        server.kill()
        server.start()
        for name, (cut, served, weights, operations) in plays.items():
            batch(server.http, name, operations[cut:])
            assert outcome_of(server.http, name) == (served, weights)


@pytest.mark.parametrize(
    ("task", "algorithm"),
    [("vote", "weighted_majority"), ("forecast", "auto"), ("portfolio", "online_newton_step"), ("bandit", "exp3")],
)
def test_newcomers_join_an_upload_as_they_would_live_and_survive_a_replay(http, task, algorithm):
    stream = Stream.random(task, 300, 4, asleep=0.1 * (task != "portfolio"))
    for expert, joins in ((2, 128), (3, 200)):
        # In a table, an asset can be bought only after its first price.
        stream.predictions[: joins + (task == "portfolio"), :, expert] = float("nan")
        if stream.outcomes.shape[1] > 1:
            stream.outcomes[:joins, expert] = float("nan")
    awake = [t for t in range(300) if stream.awake(t)]
    stream.predictions, stream.outcomes = stream.predictions[awake], stream.outcomes[awake]
    spec = spec_for(task, algorithm, stream.names[:2], new_experts="add")
    served, weights, _ = in_process(stream, spec, delayed(len(stream), 2))
    name = create(http, spec)
    http.post(f"/v1/sessions/{name}/history", params={"delay": 2}, content=stream.csv()).raise_for_status()
    for session in (name, moved(http, name)):
        assert outcome_of(http, session) == (served, weights)
