"""After a backfill, the weights are those of a session that always had the expert, and what was served stays."""

import csv
import io
import secrets

import numpy as np
import pytest

from hedgerow import Learner
from hedgerow.errors import ConflictError, InvalidError
from tests.streams import Stream, fields

ROUNDS, JOINS, LIVE = 140, 60, 120
"""The expert `e2` joins at one round. `e0`, which sorts first, is sent from a later one on."""


def opening(stream, t, without):
    given = stream.opening(t)["predictions"]
    return {name: value for name, value in given.items() if name not in without and (name != "e2" or t >= JOINS)}


def stream_of(task):
    errors = np.random.default_rng(3).random((ROUNDS, 4)) * [0.6, 1, 1, 1]
    errors[::7, 0] = np.nan
    return Stream(task, errors)


def play(learner, stream, is_late, rounds=range(ROUNDS)):
    for t in rounds:
        learner.open(opening(stream, t, ["e0"] * (is_late and t < LIVE)), id=str(t + 1))
        if t and t != 50:  # Outcomes are a round late, and one never comes.
            learner.settle(str(t), **stream.settlement(t - 1, None))
    return learner


def table_of(stream, first=0, names=("e0",)):
    rows = list(csv.DictReader(io.StringIO(stream.csv())))[first:]
    kept = [heading for heading in rows[0] if heading.split(":")[0] in ("time", *names)]
    return "\n".join(",".join(cells) for cells in [kept, *([row[name] for name in kept] for row in rows)])


def backfill(learner, text, tmp_path, **options):
    (path := tmp_path / f"{secrets.token_hex(4)}.csv").write_text(text)
    return learner.upload(path, backfill=True, **options)


def rounds_of(learner):
    return [learner.round(str(t + 1)) for t in range(ROUNDS)]


def new(task, algorithm, *experts):
    return Learner(experts=["e1", "e3", *experts], new_experts="add", **fields(task, algorithm))


@pytest.mark.parametrize(
    ("task", "algorithm"),
    [("forecast", None), ("forecast", "mlpol"), ("vote", None), ("quantiles", None), ("probability", "aggregating")],
)
def test_the_weights_become_those_of_a_session_that_always_had_the_expert(task, algorithm, tmp_path):
    stream = stream_of(task)
    late, always = play(new(task, algorithm), stream, True), play(new(task, algorithm, "e0"), stream, False)
    served, loss, weights = rounds_of(late), late.report().loss, late.weights
    answer = backfill(late, table_of(stream), tmp_path, reason="A better model.")
    assert answer.backfilled == {"e0": sum(t % 7 > 0 for t in range(LIVE))}
    assert late.weights == answer.weights == pytest.approx(always.weights, rel=1e-9)
    assert late.weights != pytest.approx(weights, rel=1e-4)
    assert (late.report().loss, late.changes().changes[-1].reason) == (pytest.approx(loss), "A better model.")
    for t, (was, now) in enumerate(zip(served, rounds_of(late), strict=True)):
        assert (now.action, now.weights, now.predictions) == (was.action, was.weights, was.predictions)
        assert set(now.backfilled or ()) == ({"e0"} if t % 7 and t < LIVE else set())
    for without in (["e0"], []):
        assert late.open(opening(stream, 5, without), id="6").action == served[5].action
    assert backfill(late, table_of(stream), tmp_path) == answer
    assert late.settle("50", **stream.settlement(49, None)).weights == pytest.approx(
        always.settle("50", **stream.settlement(49, None)).weights, rel=1e-9
    )


def test_a_table_that_does_not_fit_is_refused_whole(tmp_path):
    stream = stream_of("forecast")
    learner = play(new("forecast", None), stream, True, range(10))
    weights = learner.weights
    for text, words in (
        ("time,e0\n2,10.5\n99,11.5", "no round '99'"),
        ("time,e0,e1\n2,10.5,\n3,11.5,12.5", "another prediction than round '3' for expert 'e1'"),
    ):
        with pytest.raises(ConflictError, match=words):
            backfill(learner, text, tmp_path)
    assert (learner.weights, learner.changes().changes) == (weights, [])
    with pytest.raises(InvalidError, match="cannot be backfilled"):
        backfill(Learner("bandit", ["a", "b"]), "time,c\n1,0.5", tmp_path)


def test_after_pruning_the_expert_joins_at_the_cut(tmp_path):
    stream = stream_of("forecast")
    late = play(new("forecast", None), stream, True, range(30))
    always = play(new("forecast", None), stream, True, range(21))
    always.add_expert("e0")
    play(always, stream, False, range(21, 30))
    late.prune("21")
    backfill(late, "\n".join(table_of(stream, 21).splitlines()[:10]), tmp_path)
    assert late.weights == pytest.approx(always.weights, rel=1e-9)


def test_a_stored_session_is_backfilled_and_its_export_and_record_keep_the_predictions_apart(http, create):
    stream = stream_of("forecast")
    spec = {"id": secrets.token_hex(4), "new_experts": "add", **fields("forecast", None)}
    path, always = create(experts=["e1", "e3"], **spec), play(new("forecast", None, "e0"), stream, False)
    created, operations = http.get(path).json(), []
    for t in range(ROUNDS):
        operations.append({"op": "open", "round": str(t + 1), "predictions": opening(stream, t, ["e0"] * (t < LIVE))})
        operations += [{"op": "settle", "round": str(t), **stream.settlement(t - 1, None)}] * (t not in (0, 50))
    http.post("/v1/batch", json={"operations": [each | {"session": spec["id"]} for each in operations]})
    answer = http.post(f"{path}/history?backfill=true", content=table_of(stream, names=("e0", "e1", "outcome")))
    assert answer.json()["weights"] == pytest.approx(always.weights, rel=1e-9)
    assert http.post("/v1/sessions", json={"experts": ["e1", "e3"], **spec}).json() == created
    assert [one["id"] for one in http.get("/v1/sessions", params={"search": spec["id"]}).json()["sessions"]] == [
        spec["id"]
    ]
    copy = http.post("/v1/sessions/import", params={"id": f"{spec['id']}2"}, content=http.get(f"{path}/export").content)
    assert copy.json()["weights"] == answer.json()["weights"]
    weights = always.settle("50", **stream.settlement(49, None)).weights
    for each in (path, f"{path}2"):
        settled = http.post(f"{each}/rounds/50/outcome", json=stream.settlement(49, None))
        assert settled.json()["weights"] == pytest.approx(weights, rel=1e-9)
        rows = list(csv.DictReader(io.StringIO(http.get(f"{each}/export?format=csv").text)))
        for t in (1, LIVE + 1):
            cells = [rows[t][f"{kind}:e0"] for kind in ("backfilled", "prediction")]
            assert (float(cells[t > LIVE]), cells[t < LIVE]) == (stream.predictions[t, 0, 0], "")


def test_a_round_that_was_amended_before_the_cut_still_names_the_rule_that_served_it():
    learner = Learner("forecast", ["a", "b"])
    learner.open({"a": 1, "b": 2}, id="1")
    learner.amend("1", {"a": 1, "b": 3})
    learner.steer(algorithm="mlpol")
    for name in "23":
        learner.settle(learner.open({"a": 1, "b": 2}, id=name).id, 1.5)
    assert learner.prune("3").rounds_pruned == 1
    assert learner.upload({"time": [3], "c": [1.4]}, backfill=True).backfilled == {"c": 1}
    assert learner.round("1").algorithm == "auto"
