"""A pruned session goes on exactly as one that kept everything, and refuses what reaches before its cut."""

import datetime
import json
import re
import secrets
import struct
import subprocess
import sys
from base64 import b64decode, b64encode

import pytest

from hedgerow import Client, Learner
from hedgerow.errors import ConflictError, InvalidError, NotFoundError
from hedgerow.sessions.bulk.checks import Checksum
from tests.streams import Stream, delayed, fields

ROUNDS, DELAY, CUT, LEFT_OPEN = 150, 3, 135, 20
OWN = {"forecast": {"coverage": 0.8}, "portfolio": {"fee": 0.002}}


def day(t):
    return str(datetime.date(2020, 1, 1) + datetime.timedelta(t))


def played(task, algorithm=None, left_open=(LEFT_OPEN,)):
    stream = Stream.random(task, ROUNDS + 5, asleep=0.1)
    learner = Learner(experts=stream.names, **fields(task, algorithm, **OWN.get(task, {})))
    for step, t in delayed(ROUNDS, DELAY):
        if step == "open":
            learner.open(id=day(t), **stream.opening(t))
        elif t not in left_open:
            settle(learner, stream, t)
    return stream, learner


def settle(learner, stream, t):
    return learner.settle(day(t), **stream.settlement(t, learner.round(day(t)).action))


def totals(report):
    return report.rounds, report.loss, report.expected_loss, report.expert_losses, report.live, report.uploaded


@pytest.mark.parametrize("task", ["forecast", "vote", "bandit", "portfolio"])
def test_pruning_keeps_the_totals_and_the_weights_and_all_that_follows(task):
    left_open = () if task == "portfolio" else (LEFT_OPEN,)
    (stream, pruned), (_, whole) = played(task, left_open=left_open), played(task, left_open=left_open)
    answer = pruned.prune(day(CUT), reason="It is old.")
    assert (answer.rounds_pruned, answer.rounds_kept) == (CUT - len(left_open), ROUNDS - CUT + len(left_open))
    assert pruned.round(day(CUT)).action == whole.round(day(CUT)).action
    with pytest.raises(NotFoundError):
        pruned.round(day(CUT - 1))
    assert (pruned.changes().changes[-1].kind, pruned.changes().changes[-1].reason) == ("prune", "It is old.")
    assert (pruned.weights, totals(pruned.report())) == (whole.weights, totals(whole.report()))
    for learner in (pruned, whole):
        for t in left_open:
            settle(learner, stream, t)
        # It was opened before the cut, and settled just after it.
        learner.void(day(CUT))
        learner.open(id=day(ROUNDS), **stream.opening(ROUNDS))
        settle(learner, stream, ROUNDS)
    assert pruned.prune(day(CUT + 5)).rounds_pruned == 5
    for learner in (pruned, whole):
        learner.void(day(CUT + 5))
    assert (pruned.weights, totals(pruned.report())) == (whole.weights, totals(whole.report()))


def test_the_books_keep_every_round_behind_an_open_one():
    stream, learner = played("portfolio")
    assert learner.prune(day(CUT)).rounds_pruned == LEFT_OPEN
    _, whole = played("portfolio")
    for each in (learner, whole):
        each.void(day(LEFT_OPEN + 1))
        settle(each, stream, LEFT_OPEN)
    assert learner.report().metrics["wealth"] == whole.report().metrics["wealth"]


def test_what_reaches_before_the_cut_is_refused_and_changes_nothing():
    stream, learner = played("forecast")
    learner.prune(day(CUT))
    weights, table = learner.weights, {"time": [day(3), day(ROUNDS)], "e0": [1.5, 2.5], "outcome": [1.2, 2.2]}
    for call in (
        lambda: learner.open(id=day(3), **stream.opening(3)),
        lambda: learner.settle(day(3), 1.0),
        lambda: learner.correct(day(3), 1.0),
        lambda: learner.void(day(3)),
        lambda: learner.amend(day(LEFT_OPEN), {"e0": 1.0}),
        lambda: learner.upload(table | {"e1": [1.0, 2.0]}),
        lambda: learner.upload(table | {"new": [1.0, 2.0]}, backfill=True),
    ):
        with pytest.raises(ConflictError, match=f"before {day(CUT)} was pruned"):
            call()
    with pytest.raises(NotFoundError, match="pruned"):
        learner.round(day(3))
    with pytest.raises(InvalidError, match="before"):
        learner.prune("yesterday")
    assert (learner.weights, learner.prune(day(CUT)).rounds_pruned) == (weights, 0)


def test_a_session_with_no_round_left_takes_a_later_table():
    learner, table = Learner("forecast", ["a", "b"]), {"a": [1.5, 2.5], "b": [1.1, 2.7], "outcome": [1.2, 2.2]}
    learner.upload(table | {"time": [day(5), day(6)]})
    assert learner.prune("2999-01-01").rounds_kept == 0
    with pytest.raises(ConflictError, match="out of order"):
        learner.upload(table | {"time": [day(1), day(2)]})
    assert learner.upload(table | {"time": [day(7), day(8)]}).rounds_settled == 2
    assert learner.report().rounds == 4


def test_only_ids_that_have_always_risen_are_taken_for_late_retries():
    learner = Learner("vote", ["ann", "bob"])
    for name in ("order-7", "row-1", "order-90", "row-2", "order-41", "row-3", "row-4"):
        learner.settle(learner.open({"ann": 1, "bob": 0}, id=name).id, 1)
    assert learner.prune("row-4").rounds_pruned == 6
    assert learner.open({"ann": 1}, id="order-50").id == "order-50"
    with pytest.raises(ConflictError, match="pruned"):
        learner.open({"ann": 1, "bob": 0}, id="row-2")


@pytest.mark.slow
def test_another_rule_learns_from_what_is_kept_and_the_totals_stay():
    stream, learner = played("forecast", "ridge", left_open=())
    weights, before = learner.weights, totals(learner.report())
    learner.prune(day(CUT))
    learner.steer(algorithm="mlpol")
    fresh = Learner(experts=stream.names, **fields("forecast", "mlpol"))
    for step, t in delayed(ROUNDS - CUT, DELAY):
        fresh.open(id=day(t + CUT), **stream.opening(t + CUT)) if step == "open" else settle(fresh, stream, t + CUT)
    assert (learner.weights, totals(learner.report())) == (pytest.approx(fresh.weights), before)
    assert learner.steer(algorithm="ridge").weights == weights


def test_a_rule_that_missed_the_pruned_rounds_claims_no_guarantee_after_another_pruning():
    _, learner = played("forecast", left_open=())
    learner.prune(day(CUT))
    assert learner.report().guarantee.applies
    learner.steer(algorithm="mlpol")
    for before in (CUT, CUT + 5, CUT + 10):
        learner.prune(day(before))
        assert "since the history was pruned" in learner.report().guarantee.reason


@pytest.mark.parametrize("before", [day(CUT), "2999-01-01"])
def test_a_stored_session_is_pruned_exported_imported_and_corrected(server, http, tmp_path, before):
    (stream, whole), name = played("forecast"), secrets.token_hex(4)
    client, path = Client(server.url), f"/v1/sessions/{name}"
    client.create(experts=stream.names, id=name, **fields("forecast", None, **OWN["forecast"]))
    steps = [(step, t) for step, t in delayed(ROUNDS, DELAY) if (step, t) != ("settle", LEFT_OPEN)]
    bodies = {"open": stream.opening, "settle": lambda t: stream.settlement(t, None)}
    operations = [{"op": step, "session": name, "round": day(t), **bodies[step](t)} for step, t in steps]
    assert http.post("/v1/batch", json={"operations": operations}).json()["failed"] == 0
    report = client.report(name)
    first, again = (http.delete(f"{path}/history", params={"before": before, "request_id": "p"}) for _ in range(2))
    assert first.json() == again.json()
    assert len(client.rounds(name).rounds) == first.json()["rounds_kept"] == (1 if before > day(CUT) else 16)
    for route in ("", "/report", "/report?last=1", "/changes", "/export?format=csv", "/rounds?order=newest"):
        assert http.get(path + route).status_code in (200, 409 if "last" in route else 200), route
    client.export(name, tmp_path / "pruned.json")
    imported = http.post(
        "/v1/sessions/import", params={"id": f"{name}2"}, content=(tmp_path / "pruned.json").read_text()
    )
    assert imported.status_code == 201, imported.text
    settle(whole, stream, LEFT_OPEN)
    whole.correct(day(LEFT_OPEN), 11.0)
    for each in (name, f"{name}2"):
        assert totals(client.report(each)) == totals(report)
        client.settle(each, day(LEFT_OPEN), **stream.settlement(LEFT_OPEN, None))
        assert client.correct(each, day(LEFT_OPEN), 11.0).weights == whole.weights
        assert http.post(f"/v1/sessions/{each}/rounds", json={"id": day(3), **stream.opening(3)}).status_code == 409
        assert client.open(each, id=day(ROUNDS), **stream.opening(ROUNDS)).weights


@pytest.mark.slow
def test_the_compact_command_leaves_a_pruned_session_small_and_whole(new_server):
    server, path = new_server(), "/v1/sessions/long"
    table = "time,a,b,outcome\n" + "".join(f"{day(t)},{t % 5}.5,2.5,1.5\n" for t in range(20_000))
    server.http.post("/v1/sessions/from-table?id=long&task=forecast", content=table).raise_for_status()

    def compacted_megabytes():
        command = [sys.executable, "-m", "hedgerow", "compact"]
        done = subprocess.run(command, env=server.env, capture_output=True, text=True, check=True)
        return float(re.search(r"now takes ([\d.]+) MB", done.stdout + done.stderr)[1])

    whole = compacted_megabytes()
    server.http.delete(f"{path}/history", params={"before": day(19_990)}).raise_for_status()
    export = server.http.get(f"{path}/export").content
    assert compacted_megabytes() < whole - 2  # Each round took over 100 bytes.
    assert server.http.get(f"{path}/export").content == export
    server.http.put(f"{path}/rounds/{day(19_995)}/outcome", json={"outcome": 2}).raise_for_status()


@pytest.fixture(scope="module")
def pruned_export(server):
    """It has bounds, and one round that was open at the cut."""
    with Client(server.url) as client:
        name = client.create("forecast", ["a", "b", "c"]).id
        client.upload(name, {"time": [day(t) for t in range(9)], **dict.fromkeys(["a", "b", "outcome"], [1.5] * 9)})
        client.open(name, {"a": 1, "b": 2}, id=day(9))
        client.steer(name, bounds={"a": [0, 0.4]})
        client.settle(name, client.open(name, {"a": 1, "b": 3}, id=day(10)).id, 2)
        assert client.prune(name, day(11)).rounds_kept == 1
    return server.http.get(f"/v1/sessions/{name}/export").json()


def imported(http, export, **header):
    return http.post(
        "/v1/sessions/import",
        params={"id": secrets.token_hex(4)},
        json=export | {"session": export["session"] | header},
    )


def edited(text, edit):
    return b64encode(edit(b64decode(text))).decode()


def test_a_pruned_export_is_refused_if_its_state_or_what_led_to_it_has_changed(http, pruned_export):
    export, header = pruned_export, pruned_export["session"]
    cut, another_number = header["cut"], struct.pack("d", 0.123)
    damages = [
        {"cut": cut | {"state": edited(cut["state"], lambda data: data[:-8] + another_number)}},
        {"cut": cut | {"totals": edited(cut["totals"], lambda data: data[:-8] + another_number)}},
        {"cut": cut | {"memos": {"9": edited(cut["memos"]["9"], lambda data: another_number + data[8:])}}},
        {"cut": cut | {"tag": "another"}},
        {"cut": None},
        {"changes": header["changes"][1:]},
        {"spec": header["spec"] | {"loss": "absolute"}},
    ]
    refusals = [imported(http, export, **damage) for damage in damages]
    refusals.append(imported(http, export | {"rounds": export["rounds"][:-1]}))
    assert [(refusal.status_code, "damaged" in refusal.text) for refusal in refusals] == [(422, True)] * 8


def test_a_pruned_export_may_be_laid_out_anew_and_switched(http, pruned_export):
    def as_a_tool_writes(number):
        return int(value) if (value := float(number)).is_integer() else value

    export = json.loads(json.dumps(pruned_export, sort_keys=True), parse_float=as_a_tool_writes)
    assert imported(http, export).json()["rounds_settled"] == 10
    switched = imported(http, export, spec=export["session"]["spec"] | {"algorithm": "mlpol", "params": {}}).json()
    assert (switched["algorithm"], switched["rounds_settled"]) == ("mlpol", 10)


def test_a_state_of_the_wrong_shape_is_refused_even_with_a_matching_checksum(http, pruned_export):
    header, cut = pruned_export["session"], pruned_export["session"]["cut"]
    for damage in (
        {"state": cut["state"][:-40]},
        {"state": edited(cut["state"], lambda data: data[:-8])},
        {"state": edited(cut["state"], lambda data: data[:16] + bytes(8) + data[24:])},  # It has no horizon.
        {"state": ""},
        {"memos": {}},
        {"memos": {"9": edited(cut["memos"]["9"], lambda data: data[:-8])}},
        {"position": 2},
        {"totals": "AAAA"},
        {"totals": edited(cut["totals"], lambda data: data[: len(data) // 2])},
    ):
        rounds = Checksum(header | {"cut": cut | damage}).appended_to(pruned_export["rounds"][:-1])
        refusal = imported(http, pruned_export | {"rounds": list(rounds)}, cut=cut | damage)
        assert (refusal.status_code, "damaged" in refusal.text, "checksum" in refusal.text) == (422, True, False)
