"""Switching a session's rule, bounding its weights, and the list of its changes."""

import numpy as np
import pytest

from hedgerow import Learner
from hedgerow.errors import ConflictError, InvalidError
from hedgerow.learning.bounds import confine
from tests.streams import Stream, delayed, fields

SWITCHES = [
    ("vote", "randomized_weighted_majority", "halving"),
    ("choice", "adahedge", "multiplicative_weights"),
    ("forecast", "mlpol", "auto"),
    ("forecast", "auto", "ridge"),
    ("probability", "mlpol", "aggregating"),
    ("quantiles", "auto", "mlpol"),
    ("portfolio", "exponentiated_gradient", "online_newton_step"),
]
BOUNDED = [(task, new) for task, _, new in SWITCHES] + [("vote", "weighted_majority"), ("bandit", None)]
BOUNDS = {"e0": [0, 0.1], "e1": [0.3, 0.3], "e2": [0.2, 0.9]}


def swept(cases):
    """Only a forecast that ends with `auto` is quick, since each pairing takes seconds to compile."""
    quick = ("forecast", "auto")
    return [pytest.param(*case, marks=() if (case[0], case[-1]) == quick else pytest.mark.slow) for case in cases]


def play(learner, stream, events):
    for kind, t in events:
        if kind == "open":
            learner.open(id=str(t), **stream.opening(t))
        else:
            learner.settle(str(t), **stream.settlement(t, learner.round(str(t)).action))


@pytest.mark.parametrize(("task", "old", "new"), swept(SWITCHES))
def test_a_switch_gives_the_weights_of_the_new_rule_and_keeps_the_record(task, old, new):
    stream, events = Stream.random(task, 160, 4, asleep=0.2), list(delayed(160, 2))
    switched, always = (Learner(experts=stream.names, **fields(task, name)) for name in (old, new))
    for learner in (switched, always):
        play(learner, stream, events[:280])
    opened = sum(kind == "open" for kind, _ in events[:280])
    record, loss = [switched.round(str(t)) for t in range(opened)], switched.report().loss
    assert switched.steer(algorithm=new).weights == always.weights
    assert [switched.round(str(t)) for t in range(opened)] == record
    assert switched.report().loss == loss
    for learner in (switched, always):
        play(learner, stream, events[280:])
        learner.void("135")  # A replay from a checkpoint that the switch made.
    assert switched.weights == always.weights
    report = switched.report()
    spells = [(spell.algorithm, spell.first_round, spell.last_round) for spell in report.served_by]
    assert spells == [(old, 1, opened), (new, opened + 1, 160)]
    assert (switched.round("0").algorithm, switched.round("159").algorithm) == (old, new)
    assert report.guarantee.holds is not False
    assert report.voided_after_settling == 1


@pytest.mark.slow
def test_a_switch_that_the_log_cannot_satisfy_applies_nothing():
    learner, twin = (Learner("choice", ["a", "b"], algorithm="adahedge", seed=1) for _ in range(2))
    for each in (learner, twin):
        each.open(id="late")
        each.settle(each.open().id, losses={"a": 0, "b": 7})
    with pytest.raises(InvalidError, match="'b' has had one of 7"):
        learner.steer(algorithm="multiplicative_weights", tags=["x"])
    assert (learner.describe().algorithm, learner.changes().changes) == ("adahedge", [])
    assert learner.settle("late", losses={"a": 1, "b": 0}) == twin.settle("late", losses={"a": 1, "b": 0})
    assert learner.steer(algorithm="multiplicative_weights", loss_range=[0, 10]).loss_range == [0, 10]
    with pytest.raises(InvalidError, match="at most 500"):
        Learner("forecast", map(str, range(501)), algorithm="mlpol").steer(algorithm="ridge")


@pytest.mark.slow
def test_new_params_keep_the_others():
    learner = Learner("forecast", ["a", "b"], algorithm="ridge", params={"penalty": 2})
    assert learner.steer(params={"forgetting": 0.9}).params == {"forgetting": 0.9, "penalty": 2}


@pytest.mark.slow
def test_a_late_retry_does_not_undo_a_later_change(http):
    body = {"id": "steered", "task": "forecast", "experts": ["a", "b"], "algorithm": "mlpol", "tags": ["old"]}
    created, path = http.post("/v1/sessions", json=body).json(), "/v1/sessions/steered"
    first = {"id": "c1", "algorithm": "ridge", "tags": ["new"], "reason": "It is biased."}
    for change in (first, {"algorithm": "auto"}, {"algorithm": "auto"}, first):
        assert http.patch(path, json=change).status_code == 200
    assert http.patch(path, json=first | {"algorithm": "mlpol"}).status_code == 409
    assert http.get(path).json()["algorithm"] == "auto"
    assert http.post("/v1/sessions", json=body).json() == created
    http.delete(f"{path}/experts", params={"name": "b", "reason": "It is gone."})
    changes = [(one["kind"], one["reason"]) for one in http.get(f"{path}/changes").json()["changes"]]
    why = "It is biased."
    assert changes == [("tags", None), ("switch", why), ("tags", why), ("switch", None), ("retire", "It is gone.")]


@pytest.mark.slow
def test_an_edited_export_is_a_switch(http, create):
    stream = Stream.random("forecast", 30)
    paths = [create("forecast", stream.names, algorithm=name) for name in ("mlpol", "ridge")]
    for path in paths:
        http.post(f"{path}/history", content=stream.csv()).raise_for_status()
    export = http.get(f"{paths[0]}/export").json()
    export["session"]["spec"] |= {"algorithm": "ridge", "params": {}}
    imported = http.post("/v1/sessions/import?id=edited", json=export).json()
    assert imported["weights"] == http.get(paths[1]).json()["weights"]
    assert [spell["algorithm"] for spell in http.get("/v1/sessions/edited/report").json()["served_by"]] == ["mlpol"]
    assert http.get("/v1/sessions/edited/export?format=csv").text.splitlines()[1].endswith(",mlpol")


@pytest.mark.parametrize(
    "change",
    [
        {"kind": "bounds", "after": {"ann": [0.9, 0.1]}},
        {"kind": "bounds", "after": {"nobody": [0, 1]}},
        {"kind": "bounds", "after": {"ann": None}},
        {"kind": "tags", "after": {"tags": 7}},
        {"kind": "switch", "opened": 0, "before": {}, "after": {}},
        {"kind": "join"},
    ],
)
def test_an_export_with_an_impossible_change_is_refused(http, create, change):
    export = http.get(f"{create()}/export").json()
    export["session"]["changes"] = [{"position": 0, "names": [], **change}]
    assert http.post("/v1/sessions/import?id=impossible", json=export).status_code == 422


def test_the_projection_is_the_one_that_bisection_finds():
    random = np.random.default_rng(0)
    for _ in range(300):
        weights, inside = random.dirichlet(np.full(6, 0.4)) + 1e-9, random.dirichlet(np.ones(6))
        weights /= weights.sum()
        lows, highs = inside * random.choice([0, 0.5, 1], 6), inside * random.choice([1, 1.5, 9], 6)
        low, high = 0.0, 1e12
        for _ in range(120):
            middle = (low + high) / 2
            low, high = (middle, high) if np.clip(middle * weights, lows, highs).sum() < 1 - 1e-14 else (low, middle)
        expected = np.clip(high * weights, lows, highs)
        confine(weights, np.zeros(6), lows, highs, 1.0, 1.0, np.zeros(6))
        assert weights == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("task", "algorithm"), swept(BOUNDED))
def test_bounds_hold_in_every_action_and_the_rule_learns_as_before(task, algorithm):
    errors = np.random.default_rng(1).random((60, 5)) * [0.1, 1, 1, 1, 1]
    errors[:, :4][np.random.default_rng(2).random((60, 4)) < 0.3] = np.nan
    stream, own = Stream(task, errors), {"inertia": 0.8} if task == "portfolio" else {}
    bounded, free = (Learner(experts=stream.names, **fields(task, algorithm, **own)) for _ in range(2))
    for learner in (bounded, free):
        stream.play(learner, range(10))
    bounded.steer(bounds=BOUNDS)
    for t, opened in enumerate(stream.play(bounded, range(10, 60)), 10):
        if algorithm != "ridge" or "e1" in opened.weights:  # Its weights are its own until a bound moves one.
            assert sum(opened.weights.values()) == pytest.approx(1)
        is_all_traded = task == "portfolio" and len(opened.weights) == 5
        for shares in (opened.weights, opened.action if is_all_traded else {}, bounded.weights):
            for name in shares.keys() & BOUNDS.keys():
                assert BOUNDS[name][0] - 1e-12 <= shares[name] <= BOUNDS[name][1] + 1e-12
        given = stream.opening(t).get("predictions")
        if task in ("forecast", "probability") and "e1" in given:
            assert opened.action == pytest.approx(sum(given[name] * opened.weights[name] for name in given))
        if task == "vote":
            assert sum(opened.weights[name] for name in given if given[name] == opened.action) >= 0.5 - 1e-9
    promise = bounded.report().guarantee
    assert promise.holds is not False or ("The bounds" in promise.reason and "No known cause" not in promise.reason)
    stream.play(free, range(10, 60))
    if task != "bandit":  # A bandit learns from what it drew.
        assert bounded.steer(bounds=dict.fromkeys(BOUNDS)).weights == free.weights


@pytest.mark.parametrize(
    ("bounds", "fault"),
    [
        ({"a": [0.6, 1], "b": [0.6, 1]}, "sum to 1.2"),
        ({"a": [0, 0.2], "b": [0, 0.2], "c": [0, 0.2]}, "0.6 in all"),
        ({"a": [0.5, 0.4]}, "above its high end"),
        ({"a": [0, 1.5]}, "less than or equal to 1"),
        ({"A": [0, 0.5]}, "nearest known one is 'a'"),
    ],
)
def test_impossible_bounds_are_refused(bounds, fault):
    learner = Learner("forecast", ["a", "b", "c"], algorithm="mlpol")
    with pytest.raises(InvalidError, match=fault):
        learner.steer(algorithm="ridge", bounds=bounds)
    assert (learner.describe().algorithm, learner.describe().bounds) == ("mlpol", {})


def test_what_would_break_the_bounds_is_refused(http, create):
    path = create("forecast", ["a", "b"])
    http.patch(path, json={"bounds": {"a": [0, 0.4]}}).raise_for_status()
    answers = [
        http.post(f"{path}/rounds", json={"predictions": {"a": 1}}),
        http.post(f"{path}/predict", json={"predictions": {"a": 1}}),
        http.post(f"{path}/history", content="time,a,b,outcome\n1,1.5,2.5,2.1\n2,1.6,,1.9\n3,1.5,2.2,2\n"),
        http.delete(f"{path}/experts?name=b"),
    ]
    assert [(answer.status_code, "0.4" in answer.json()["detail"]) for answer in answers] == [(422, True)] * 4
    assert http.get(f"{path}/rounds").json()["rounds"] == []


def test_what_a_bound_takes_from_an_asset_goes_to_cash_once_the_others_are_at_their_cap():
    learner = Learner("portfolio", ["a", "b", "cash"], cash="cash", max_share=0.35)
    learner.steer(bounds={"a": [0, 0.05]})
    assert learner.open().action == pytest.approx({"a": 0.05, "b": 0.35, "cash": 0.6})


@pytest.mark.slow
def test_a_panel_is_switched_and_bounded_too():
    def taught(algorithm):
        learner = Learner("forecast", ["a", "b"], algorithm=algorithm, panel=True)
        for time in range(1, 6):
            learner.forecast(rows(time))
            learner.observe([{"series": name, "time": time, "outcome": 11.5} for name in "xy"])
        return learner

    def rows(time):
        return [{"series": name, "cutoff": time - 1, "time": time, "a": 10.0, "b": 12.0 + time} for name in "xy"]

    switched, always = taught("auto"), taught("mlpol")
    assert switched.steer(algorithm="mlpol").weights == always.weights
    assert [spell.algorithm for spell in switched.report().served_by] == ["auto"]
    switched.steer(bounds={"a": [0.5, 0.5]})
    assert [row["action"] for row in switched.forecast(rows(6))] == pytest.approx([14, 14])


def test_an_id_is_for_one_change():
    learner = Learner("vote", ["a", "b"])
    learner.steer(id="c", tags=["x"])
    with pytest.raises(ConflictError):
        learner.steer(id="c", tags=["y"])


def test_a_late_retry_of_a_patch_that_changed_nothing_does_not_undo_a_later_one():
    learner = Learner("positions", ["a", "b"], max_gross=2)
    learner.steer(id="nightly", max_gross=2)
    learner.steer(max_gross=1, reason="Cut leverage.")
    assert learner.steer(id="nightly", max_gross=2).max_gross == 1
    (change,) = learner.changes().changes
    assert (change.kind, change.reason) == ("settings", "Cut leverage.")
    assert (change.before, change.after) == ({"max_gross": 2}, {"max_gross": 1})
    assert learner.steer(max_gross=None).max_gross is None


@pytest.mark.parametrize(
    ("task", "given", "fault"),
    [
        ("choice", {"fee": 0.01}, "no such field"),
        ("choice", {"holdings": {"a": 1}}, "no such field"),
        ("portfolio", {"max_gross": 1}, "no such field"),
        ("portfolio", {"fee": 0.5}, "fee"),
        ("portfolio", {"max_share": 0.4}, "cannot hold all the wealth"),
        ("portfolio", {"max_share": 0.6, "bounds": {"a": [0.7, 1]}}, "above the session's max_share"),
        ("portfolio", {"holdings": {"a": 0.5}}, "sum to 0.5"),
    ],
)
def test_a_patch_with_one_impossible_field_changes_nothing(task, given, fault):
    learner = Learner(task, ["a", "b"])
    before = learner.describe()
    with pytest.raises(InvalidError, match=fault):
        learner.steer(expire_after=3, tags=["new"], **given)
    assert (learner.describe(), learner.changes().changes) == (before, [])


def test_a_patched_cap_moves_the_bounds_that_it_limits_and_a_replay_agrees():
    learner = Learner("portfolio", list("abc"), prior={"a": 8, "b": 1, "c": 1}, max_share=0.4)
    learner.steer(bounds={"c": [0, 0.05]}, max_share=0.5)
    first = learner.open()
    assert first.action == pytest.approx({"a": 0.5, "b": 0.45, "c": 0.05})
    learner.settle(first.id, dict.fromkeys("abc", 1.0))
    weights = learner.steer(max_share=0.7).weights
    learner.correct(first.id, dict.fromkeys("abc", 1.01))
    assert learner.weights == pytest.approx(weights)
    assert learner.open().action == pytest.approx({"a": 0.7, "b": 0.25, "c": 0.05})


def test_expiry_and_newcomers_can_be_patched():
    learner = Learner("choice", ["a", "b"])
    learner.steer(expire_after=1, new_experts="add")
    first, _ = learner.open(), learner.open(awake=["c"])
    assert (learner.round(first.id).expired, learner.describe().experts) == (True, ["a", "b", "c"])


def test_a_patched_expiry_voids_the_rounds_that_are_already_too_old(http, create):
    patched, always = (create("portfolio", "ab", fee=0.01, **own) for own in ({}, {"expire_after": 3}))
    for path in (patched, always):
        for name in "pqrstu":
            http.post(f"{path}/rounds", json={"id": name}).raise_for_status()
            if name in "qs":
                http.post(f"{path}/rounds/{name}/outcome", json={"outcome": {"a": 1.1, "b": 1}}).raise_for_status()
    assert http.patch(patched, json={"expire_after": 3}).json()["rounds_open"] == 2
    copy = http.post("/v1/sessions/import?id=expiry-copy", content=http.get(f"{patched}/export").content).json()["id"]
    for path in (always, patched, f"/v1/sessions/{copy}"):
        rounds = http.get(f"{path}/rounds").json()["rounds"]
        assert [round["id"] for round in rounds if round["expired"]] == ["p", "r"]
        # The books were waiting for `p`, and have now had both of the settled rounds.
        assert [round["id"] for round in rounds if round.get("wealth")] == ["q", "s"]
    wealth = [http.get(f"{path}/report").json()["metrics"]["wealth"] for path in (patched, f"/v1/sessions/{copy}")]
    assert wealth[0] == wealth[1] > 1
