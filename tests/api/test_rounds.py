"""Sessions, rounds and outcomes over HTTP: the promises of the contract."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

VOTES = {"ann": 1, "bob": 1, "cy": 0}


def open_round(http, path, name="r", **body):
    return http.post(f"{path}/rounds", json={"id": name, **(body or {"predictions": VOTES})})


def tell(http, path, name="r", method="POST", **body):
    return http.request(method, f"{path}/rounds/{name}/outcome", json=body)


def test_a_round_from_start_to_report(http, create):
    path = create()
    opened, settled = open_round(http, path), tell(http, path, outcome=0)
    assert (opened.status_code, opened.json()) == (
        201,
        {"id": "r", "action": 1, "weights": dict.fromkeys(VOTES, 1 / 3)},
    )
    assert (settled.status_code, settled.json()["loss"], settled.json()["expected_loss"]) == (200, 1, 1)
    assert settled.json()["weights"] == http.get(path).json()["weights"] == {"ann": 0.25, "bob": 0.25, "cy": 0.5}
    report = http.get(f"{path}/report").json()
    assert (report["rounds"], report["best_expert"], report["regret"], report["average_regret"]) == (1, "cy", 1, 1)
    assert report["expert_losses"] == {"ann": 1, "bob": 1, "cy": 0}


@pytest.mark.slow
def test_tennis_over_http(http, create, data):
    frame = pd.read_csv(data / "tennis.csv").drop(columns="time")
    outcomes, path = frame.pop("outcome").tolist(), create(experts=frame)
    for t, votes in enumerate((frame > 0.5).astype(int).to_dict("records")):
        open_round(http, path, str(t), predictions=votes).raise_for_status()
        tell(http, path, str(t), outcome=outcomes[t]).raise_for_status()
    report = http.get(f"{path}/report").json()
    assert (report["loss"], list(report["expert_losses"].values())) == (3046, [3052, 3045, 3039, 3045])
    assert (report["guarantee"]["applies"], report["guarantee"]["holds"]) == (True, True)


def test_a_new_session_shows_every_default(http):
    session = http.post("/v1/sessions", json={"task": "choice", "experts": ["b", "a"]}).json()
    defaults = {
        "algorithm": "adahedge",
        "params": {},
        "loss_range": [0, 1],
        "new_experts": "refuse",
        "experts": ["b", "a"],
    }
    assert session.items() >= defaults.items()
    assert isinstance(session["seed"], int)
    assert http.get(f"/v1/sessions/{session['id']}").json() == session


def test_a_retry_gets_the_first_answer_however_much_later(http):
    body, path = {"id": "retried-late", "task": "choice", "experts": ["a", "b"]}, "/v1/sessions/retried-late"
    calls = [
        lambda: http.post("/v1/sessions", json=body),
        lambda: open_round(http, path, awake=None),
        lambda: tell(http, path, losses={"a": 1, "b": 0}),
        lambda: tell(http, path, method="PUT", losses={"a": 0.5, "b": 0}),
    ]
    first = [call().json() for call in calls]
    http.post(f"{path}/experts", json={"name": "c"})
    http.delete(f"{path}/experts", params={"name": "a"})
    open_round(http, path, "later", awake=None)
    tell(http, path, "later", losses={"b": 1, "c": 0})
    http.delete(f"{path}/rounds/r")
    before = http.get(path).json()
    body["experts"].reverse()
    first[1]["status"] = "void"
    assert [(answer.status_code, answer.json()) for answer in (call() for call in calls)] == [
        (200, one) for one in first
    ]
    assert http.get(path).json() == before


def test_other_content_is_a_conflict_that_names_the_difference(http, create):
    path = create(id="taken")
    opened, settled = open_round(http, path).json(), tell(http, path, outcome=0).json()
    conflicts = [
        (
            http.post("/v1/sessions", json={"id": "taken", "task": "vote", "experts": [*VOTES], "labels": [0, 1]}),
            "labels",
        ),
        (open_round(http, path, predictions={**VOTES, "bob": 0}), "'bob'"),
        (tell(http, path, outcome=1), "'outcome': 0"),
    ]
    for answer, difference in conflicts:
        assert (answer.status_code, difference in answer.json()["detail"]) == (409, True)
    assert [answer.json()["stored"] for answer, _ in conflicts[1:]] == [opened, settled]


@pytest.mark.slow
def test_a_retry_is_compared_after_parsing(http):
    body = {"id": "parsed", "task": "vote", "experts": ["a"], "algorithm": "fixed_share", "labels": [0, 1]}
    tries = [{"params": {"eta": 10**23, "alpha": 1}}, {"params": {"eta": 10**23, "alpha": 1.0}}]
    tries += [{"params": {"eta": 10**23, "alpha": True}}, {**tries[0], "labels": [False, True]}]
    assert [http.post("/v1/sessions", json=body | one).status_code for one in tries] == [201, 200, 409, 409]


@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_one_outcome_from_twenty_clients_counts_once(http, create, method):
    path = create()
    open_round(http, path)
    if method == "PUT":
        tell(http, path, outcome=1)
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda _: tell(http, path, method=method, outcome=0), range(20)))
    assert {(answer.status_code, answer.text) for answer in answers} == {(200, answers[0].text)}
    assert http.get(path).json()["weights"] == {"ann": 0.25, "bob": 0.25, "cy": 0.5}


def test_rounds_expire_and_their_ids_stay_taken(http, create):
    path = create(expire_after=2)
    for name in "abc":
        open_round(http, path, name)
    late = tell(http, path, "a", outcome=1)
    assert (late.status_code, "expired" in late.json()["detail"]) == (409, True)
    assert open_round(http, path, "a", predictions={"ann": 0}).status_code == 409
    assert tell(http, path, "b", outcome=1).status_code == 200
    session = http.get(path).json()
    assert (session["rounds_settled"], session["rounds_open"], session["rounds_void"]) == (1, 1, 1)


def test_a_block_settles_once_as_its_outcomes_trickle_in(http, create):
    whole, parts = (create("forecast", "ab", algorithm="mlpol") for _ in range(2))
    for path in (whole, parts):
        open_round(http, path, predictions={"a": [1, 2, 3], "b": [2, 4, None]})
    expected = tell(http, whole, outcome=[1, 2, 4]).json()
    first = tell(http, parts, method="PATCH", outcome=[1, None, None]).json()
    assert (first["status"], first["missing"], http.get(parts).json()["rounds_settled"]) == ("open", 2, 0)
    assert tell(http, parts, method="PATCH", outcome=[None, None, 4]).json()["outcome"] == [1, None, 4]
    for _ in range(2):
        assert tell(http, parts, method="PATCH", outcome=[None, 2, None]).json() == expected
    assert http.get(f"{parts}/report").json()["rows"] == 3


@pytest.mark.parametrize("finish", [{"method": "PATCH", "final": True}, {"outcome": [None, None]}])
def test_a_block_can_be_closed_with_the_outcomes_that_came(http, create, finish):
    path = create("forecast", "ab", algorithm="mlpol")
    open_round(http, path, predictions={"a": [1, 2], "b": [3, 4]})
    assert tell(http, path, **finish).status_code == 422
    tell(http, path, method="PATCH", outcome=[5, None])
    assert [tell(http, path, **finish).json()["loss"] for _ in range(2)] == [9, 9]


def test_a_correction_keeps_the_served_action_and_both_outcomes(http, create):
    path = create()
    open_round(http, path)
    assert tell(http, path, method="PUT", outcome=1).status_code == 409
    tell(http, path, outcome=0)
    assert tell(http, path, method="PUT", outcome=1).json()["weights"] == {"ann": 0.4, "bob": 0.4, "cy": 0.2}
    assert tell(http, path, method="PUT", outcome=0).status_code == 409
    assert tell(http, path, method="PUT", outcome=0, revision=2).json()["revision"] == 3
    record = http.get(f"{path}/rounds/r").json()
    assert (record["action"], record["outcome"], record["earlier_outcomes"]) == (1, 0, [{"outcome": 0}, {"outcome": 1}])


@pytest.mark.slow
def test_gains_are_losses_with_the_other_sign(http, create):
    gaining = create("choice", "ab", algorithm="multiplicative_weights", gain_range=[-5, 20], seed=1)
    losing = create("choice", "ab", algorithm="multiplicative_weights", loss_range=[-20, 5], seed=1)
    for path in (gaining, losing):
        open_round(http, path, awake=None)
    gained, lost = tell(http, gaining, gains={"a": 12, "b": -3}), tell(http, losing, losses={"a": -12, "b": 3})
    assert gained.json() == lost.json() | {"gain": -lost.json()["loss"], "expected_gain": 4.5}
    assert gained.json()["weights"]["a"] > 0.5
    assert http.get(f"{gaining}/rounds/r").json()["gains"] == {"a": 12, "b": -3}


@pytest.mark.parametrize(
    ("sent", "action", "outcome"),
    [
        ({"a": 0.25, "b": 0.75}, 0.5, "wet"),
        ({"a": {"wet": 1}, "b": {"dry": 0.5, "wet": 0.5}}, {"dry": 0.25, "wet": 0.75}, "dry"),
        ({"a": [0.25, None], "b": [0.75, 1]}, [0.5, 1], ["dry", None]),
    ],
)
def test_a_probability_is_answered_in_the_shape_that_was_sent(http, create, sent, action, outcome):
    path = create("probability", "ab", labels=["dry", "wet"])
    assert open_round(http, path, predictions=sent).json()["action"] == action
    assert tell(http, path, outcome=outcome).status_code == 200
    assert http.get(f"{path}/rounds/r").json()["outcome"] == outcome


def test_weights_and_offset_explain_the_default_forecast(http, create):
    path = create("forecast", "ab", coverage=0.9)
    for t in range(30):
        opened = open_round(http, path, str(t), predictions={"a": t, "b": t + 1 + t % 2}).json()
        tell(http, path, str(t), outcome=t + 9)
    weights, (low, high) = opened["weights"], opened["interval"]
    assert opened["action"] == pytest.approx(weights["a"] * 29 + weights["b"] * 31 + opened["offset"])
    assert low <= opened["action"] <= high
    assert opened["action"] == pytest.approx(38, abs=2)


def test_experts_join_on_first_sight_only_where_the_session_says_so(http, create):
    refused = open_round(http, create(), predictions={"ann": 1, "Bobb": 0})
    assert (refused.status_code, "nearest known one is 'bob'" in refused.json()["detail"]) == (422, True)
    path = create(new_experts="add")
    assert http.post(f"{path}/predict", json={"predictions": {"dee": 0}}).json()["action"] == 0
    assert open_round(http, path, predictions={"dee": 0, "ann": "?"}).status_code == 422
    assert http.get(path).json()["experts"] == [*VOTES]
    assert open_round(http, path, predictions={"dee": 0, "eve": None, "ann": 1}).json()["weights"] == {
        "ann": 0.5,
        "dee": 0.5,
    }
    assert http.get(path).json()["experts"] == [*VOTES, "dee"]


def test_any_text_is_a_name(http, create):
    names = ["a/b?c#d", "=1+1", "<b>", "naïve 🦔", "nul\x00", " ", "'; DROP TABLE rounds; --"]
    path = create(experts=names)
    assert open_round(http, path, predictions=dict.fromkeys(names, 1)).json()["weights"].keys() == set(names)
    assert http.delete(f"{path}/experts", params={"name": names[0]}).json()["experts"] == names[1:]


@pytest.mark.parametrize(
    ("query", "expected"),
    [({}, "abcde"), ({"order": "newest"}, "edcba"), ({"status": "open"}, "ace"), ({"status": "void"}, "d")],
)
def test_the_record_comes_in_pages(http, create, query, expected):
    path, seen, cursor = create(), "", {}
    for name in "abcde":
        open_round(http, path, name)
    tell(http, path, "b", outcome=1)
    http.delete(f"{path}/rounds/d")
    while cursor.get("cursor", "") is not None:
        page = http.get(f"{path}/rounds", params={"limit": 2, **query, **cursor}).json()
        seen, cursor = seen + "".join(round["id"] for round in page["rounds"]), {"cursor": page["next_cursor"]}
    assert seen == expected


def test_sessions_come_in_pages_and_can_be_searched(http, create):
    for name in ("page_a", "page_b", "page_c", "pageXd"):
        create(id=name)
    first = http.get("/v1/sessions", params={"search": "PAGE_", "limit": 2}).json()
    rest = http.get("/v1/sessions", params={"search": "PAGE_", "cursor": first["next_cursor"]}).json()
    assert [session["id"] for session in first["sessions"] + rest["sessions"]] == ["page_a", "page_b", "page_c"]
    assert rest["next_cursor"] is None


def test_deleting_a_session_erases_all_of_it(http, create):
    path = create(id="erased")
    open_round(http, path)
    assert [http.delete(path).status_code for _ in range(2)] == [204, 404]
    assert open_round(http, path).status_code == http.get(path).status_code == 404
    assert open_round(http, create(id="erased"), predictions={"ann": 0}).status_code == 201


def test_a_batch_goes_on_past_what_fails(http):
    at = {"session": "batched", "round": "r"}
    operations = [
        {"op": "create", "session": "batched", "task": "vote", "experts": [*VOTES], "algorithm": "weighted_majority"},
        {"op": "settle", **at, "outcome": 0},
        {"op": "open", **at, "predictions": VOTES},
        {"op": "open", **at, "predictions": VOTES, "colour": "red"},
        {"op": "settle", **at, "outcome": 0},
        7,
        {"op": "correct", **at, "outcome": 1},
        {"op": "open", "session": "batched", "predictions": VOTES},
    ]
    answer = http.post("/v1/batch", json={"operations": operations}).json()
    assert [result["status"] for result in answer["results"]] == [201, 404, 201, 422, 200, 422, 200, 201]
    assert (answer["failed"], answer["results"][-1]["body"]["weights"]) == (3, {"ann": 0.4, "bob": 0.4, "cy": 0.2})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reason", "script"),
    [
        ("added", lambda http, path: [tell(http, path, outcome=1), http.post(f"{path}/experts", json={"name": "dee"})]),
        (
            "asleep",
            lambda http, path: [
                tell(http, path, outcome=1),
                open_round(http, path, "s", predictions={"ann": 1}),
                tell(http, path, "s", outcome=1),
            ],
        ),
    ],
)
def test_the_guarantee_says_when_it_does_not_apply(http, create, reason, script):
    path = create(algorithm="halving")
    open_round(http, path)
    script(http, path)
    tell(http, path, outcome=1)
    guarantee = http.get(f"{path}/report").json()["guarantee"]
    assert (guarantee["applies"], guarantee["bound"], reason in guarantee["reason"]) == (False, None, True)


def test_a_bad_expert_is_not_the_best_for_having_slept(http, create):
    path = create("forecast", ["high", "low", "rare"], algorithm="mlpol")
    for t in range(50):
        open_round(http, path, str(t), predictions={"high": 1, "low": -1.01, "rare": None if t else 3})
        tell(http, path, str(t), outcome=0)
    report = http.get(f"{path}/report").json()
    assert max(expert["regret"] for expert in report["experts"]) < 0
    assert report["best_expert"] == "high"
