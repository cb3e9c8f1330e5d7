"""A retired expert harms no job that still sends it, and a late retry undoes no later change."""

import csv

import pytest

from hedgerow import Learner
from hedgerow.contract.requests import NewSession
from hedgerow.errors import ConflictError, InvalidError
from hedgerow.sessions.openings import add_expert, retire_expert
from hedgerow.sessions.record import MemoryRecord
from hedgerow.sessions.session import Session
from tests.streams import Stream, fields


@pytest.mark.parametrize("task", ["vote", "forecast", "choice"])
def test_its_predictions_are_left_out_and_the_answer_says_so(task):
    stream = Stream.random(task, 3)
    sent, spared = (Learner(experts=stream.names, **fields(task, None)) for _ in range(2))
    for learner in (sent, spared):
        before = learner.open(id="before", **stream.opening(0))
        learner.retire_expert("e1")
    ((field, given),) = stream.opening(1).items()
    without = [name for name in given if name != "e1"]
    expected = spared.open(id="after", **{field: without if field == "awake" else {n: given[n] for n in without}})
    assert sent.predict(**{field: given}).left_out == ["e1"]
    opened = sent.open(id="after", **{field: given})
    assert (opened.left_out, opened.action, opened.weights) == (["e1"], expected.action, expected.weights)
    assert sent.open(id="before", **stream.opening(0)) == before
    sent.add_expert("e1")
    assert sent.open(id="after", **{field: given}) == opened


def test_a_round_of_only_the_retired_is_refused():
    learner = Learner("vote", ["ann", "bob"])
    learner.retire_expert("ann")
    with pytest.raises(InvalidError, match="'ann' is retired, and without it nobody is awake"):
        learner.open({"ann": 1})


def test_late_retries_of_retiring_and_adding_change_nothing():
    session = Session.create("s", NewSession(task="vote", experts=["ann", "bob"]), MemoryRecord())
    retire, retire_again, add = (retire_expert, "first"), (retire_expert, "no change"), (add_expert, "back")
    for change, request_id in (retire, retire_again, add, retire, retire_again):
        change(session, "ann", None, request_id)
    assert session.roster.active == ["ann", "bob"]
    for change, request_id in ((retire_expert, "for good"), add):
        change(session, "ann", None, request_id)
    assert session.roster.active == ["bob"]
    with pytest.raises(ConflictError, match="another change"):
        add_expert(session, "cy", None, "first")


def test_the_record_says_why_an_expert_had_no_weight(http, create):
    path, fair = create("forecast", [*"abcdef"]), {"a": 10.0, "b": 10.2, "c": 9.9, "d": 10.1, "e": 9.8, "f": 10.3}
    for t in range(12):
        http.post(f"{path}/rounds", json={"id": str(t), "predictions": {n: x + t % 3 / 10 for n, x in fair.items()}})
        http.post(f"{path}/rounds/{t}/outcome", json={"outcome": 10 + t % 2 / 10})
    http.delete(f"{path}/experts", params={"name": "b"}).raise_for_status()
    http.post(f"{path}/rounds", json={"id": "wild", "predictions": fair | {"a": None, "d": 1e7}}).raise_for_status()
    http.patch(path, json={"bounds": {"c": [0, 0]}}).raise_for_status()
    http.post(f"{path}/rounds", json={"id": "capped", "predictions": fair}).raise_for_status()
    expected = [{}, {"a": "asleep", "b": "retired", "d": "benched"}, {"b": "retired", "c": "bounded"}]
    assert [round.get("no_weight", {}) for round in http.get(f"{path}/rounds").json()["rounds"][-3:]] == expected
    rows = list(csv.DictReader(http.get(f"{path}/export?format=csv").text.splitlines()))[-3:]
    assert [{name: why for name in fair if (why := row[f"no_weight:{name}"])} for row in rows] == expected
