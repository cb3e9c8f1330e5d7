"""A batch plays a session's operations as one list of events, and answers as if each had come alone."""

import json
import random
import secrets

import pytest

from tests.streams import Stream, fields

CASES = [
    ("vote", None, {}),
    ("forecast", None, {"coverage": 0.8, "new_experts": "add"}),
    ("quantiles", None, {}),
    ("choice", None, {}),
    ("choice", "multiplicative_weights", {"loss_range": [0, 0.97]}),
]


def script(task, rounds):
    """Outcomes come late and out of order, among retries, mistakes and an expert who may be unknown."""
    dice, stream, waiting, steps = random.Random(1), Stream.random(task, rounds, 4, asleep=0.2), [], []
    for t in range(rounds):
        ((field, given),) = stream.opening(t).items()
        names = [name for name in given if name != "e3" or t > rounds * 0.9]
        steps.append(
            {"op": "open", "round": f"r{t}", field: names if field == "awake" else {n: given[n] for n in names}}
        )
        waiting.append(t)
        while waiting and dice.random() < 0.5:
            ((field, given),) = stream.settlement(due := waiting.pop(dice.randrange(len(waiting))), None).items()
            told = {name: loss for name, loss in given.items() if name != "e3"} if field == "losses" else given
            steps.append({"op": "settle", "round": f"r{due}", field: told})
        if dice.random() < 0.1:
            steps.append(dice.choice(steps[-5:]) | dice.choice([{}, {"round": "r0"}, {"round": "none"}]))
    return steps


def timeless(export):
    return [{name: it for name, it in round.items() if not name.endswith("_at")} for round in export["rounds"]]


@pytest.mark.parametrize(("task", "algorithm", "own"), CASES)
def test_a_batch_answers_and_stores_what_its_operations_would_alone(http, create, task, algorithm, own):
    steps, ends = script(task, 170), []
    for size in (5, 100):  # A list takes more than five.
        name, results = secrets.token_hex(4), []
        path = create(id=name, experts=["e0", "e1", "e2"], **fields(task, algorithm, **own))
        for start in range(0, len(steps), size):
            if start == 200:
                http.delete(f"{path}/experts", params={"name": "e1"}).raise_for_status()
            operations = [step | {"session": name} for step in steps[start : start + size]]
            results.append(http.post("/v1/batch", json={"operations": operations}).text.replace(name, "s"))
        answers = [result for text in results for result in json.loads(text)["results"]]
        first = next(step for step, answer in zip(steps, answers, strict=True) if "loss" in answer["body"])
        told = {field: first[field] for field in first.keys() & {"outcome", "losses"}}
        late = [step for step, answer in zip(steps, answers, strict=True) if "loss" in answer["body"]][-1]
        again = {field: late[field] for field in told}
        weights = http.get(path).json()["weights"]
        # Replays from the last checkpoint and from the start find the memos and the state that the lists left.
        for step, body in ((late, again), (first, told)):
            assert http.put(f"{path}/rounds/{step['round']}/outcome", json=body).json()["weights"] == weights
        bodies = [(answer["status"], answer["body"].get("detail", answer["body"])) for answer in answers]
        ends.append((bodies, timeless(http.get(f"{path}/export").json()), weights))
    assert ends[0] == ends[1]
    assert {200, 201, 404, 409} <= {status for status, _ in ends[0][0]}
