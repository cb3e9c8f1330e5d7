"""Notices, tags, filters, sorting, and rounds between two times."""

import gzip
import secrets
import time
from pathlib import Path

import numpy as np
import pytest

from hedgerow import Client, Learner
from hedgerow.errors import InvalidError
from tests.servers import Server


@pytest.fixture
def client(server):
    with Client(server.url) as connected:
        yield connected


@pytest.fixture
def new(client):
    return lambda **more: client.create("forecast", ["a", "b"], **{"algorithm": "mlpol"} | more).id


def play(client, name, rows, first=0, at_once=False):
    """Each row is a's prediction, b's, and the outcome or None."""
    operations = []
    for t, (a, b, outcome) in enumerate(rows, first):
        operations.append({"op": "open", "session": name, "round": f"r{t}", "predictions": {"a": a, "b": b}})
        operations += [{"op": "settle", "session": name, "round": f"r{t}", "outcome": outcome}] * (outcome is not None)
    for some in [operations] if at_once else [[operation] for operation in operations]:
        client.batch(some)


def kinds(client, name):
    return [notice.kind for notice in client.notices(session=name).notices]


@pytest.mark.parametrize("at_once", [False, True])
def test_a_silence_is_noticed_but_weekends_are_not(client, new, at_once):
    name = new()
    play(client, name, [(1, None if t % 7 > 4 else 1, 1) for t in range(22)], at_once=at_once)
    play(client, name, [(1, None, 1)] * 4, 22, at_once)
    assert kinds(client, name) == []
    play(client, name, [(1, None, 1)], 26)
    (notice,) = client.notices(session=name).notices
    assert (notice.kind, notice.experts, notice.round) == ("silent_expert", ["b"], "r22")
    assert client.sessions(search=name, notice="silent_expert").sessions[0].notices == ["silent_expert"]
    assert 'hedgerow_notices{kind="silent_expert"} 0' not in client.metrics()
    client.retire_expert(name, "b")
    assert kinds(client, name) == []
    play(client, name, [(1, None, 1)] * 10, 27, at_once)
    client.add_expert(name, "b")
    play(client, name, [(1, None, 1)] * 4, 37, at_once)
    assert kinds(client, name) == []
    assert not client.sessions(search=name, notice="any").sessions


def test_a_round_that_is_left_behind_is_overdue_until_it_is_closed(client, new):
    name = new()
    play(client, name, [(1, 1, 1)] * 5 + [(1, 1, None), (1, 1, 1)])
    assert kinds(client, name) == []
    play(client, name, [(1, 1, 1)] * 3, 7)
    assert [(notice.kind, notice.round) for notice in client.notices(session=name).notices] == [("overdue_round", "r5")]
    client.void(name, "r5")
    assert kinds(client, name) == []


def test_outcomes_that_are_always_late_are_not_overdue(client, new):
    name = new()
    for t in range(30):
        client.open(name, {"a": 1, "b": 2}, id=f"r{t}")
        if t >= 6:
            client.settle(name, f"r{t - 6}", 1.5)
        assert kinds(client, name) == []


def test_no_outcome_and_expiry(client, new):
    never, expiring = new(), new(expire_after=2)
    play(client, never, [(1, 1, None)] * 25)
    play(client, expiring, [(1, 1, 1), (1, 1, None), (1, 1, 1), (1, 1, 1)])
    assert (kinds(client, never), kinds(client, expiring)) == (["no_outcome"], ["expiring_rounds"])
    play(client, expiring, [(1, 1, 1)] * 21, 4, at_once=True)
    assert kinds(client, expiring) == []


@pytest.mark.parametrize("at_once", [False, True])
def test_losing_to_the_baseline_and_missing_coverage(client, new, at_once):
    noise = np.random.default_rng(0).normal(size=(60, 2)).tolist()
    sound, pinned, exploding = new(coverage=0.8), new(), new(coverage=0.8)
    client.steer(pinned, bounds={"a": [1, 1]})
    for name in (sound, pinned):
        play(client, name, [(3 + a, b - 3, 0) for a, b in noise], at_once=at_once)
    play(client, exploding, [(0, 0, (-30.0) ** t) for t in range(30)], at_once=at_once)
    assert kinds(client, pinned) == ["behind_baseline"]
    assert kinds(client, exploding) == ["coverage_off"]
    assert "coverage_off" not in kinds(client, sound)


def test_time_alone_makes_a_round_overdue(client, new, http):
    name = new()
    client.open(name, {"a": 1}, id="r")
    export = http.get(f"/v1/sessions/{name}/export").json()
    export["rounds"][0]["opened_at"] = time.time() - 7 * 24 * 3600 + 0.5
    http.post(f"/v1/sessions/import?id={name}-old", json=export).raise_for_status()
    deadline = time.monotonic() + 20
    while not kinds(client, f"{name}-old") and time.monotonic() < deadline:
        time.sleep(0.1)
    assert (kinds(client, name), kinds(client, f"{name}-old")) == ([], ["no_outcome"])


@pytest.mark.slow
def test_the_sessions_of_an_older_database_are_filed_soon_after_the_upgrade(tmp_path):
    old = Path(__file__).parents[1] / "formats" / "1" / "hedgerow.db.gz"
    (tmp_path / "old.db").write_bytes(gzip.decompress(old.read_bytes()))
    with Server(tmp_path, database_url=f"sqlite:///{tmp_path}/old.db") as server, Client(server.url) as client:
        everyone, deadline = {each.id for each in client.sessions().sessions}, time.monotonic() + 20
        while {each.id for each in client.sessions(sort="lead").sessions} != everyone:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        assert len(client.sessions(task="vote").sessions) == sum(name.startswith("vote") for name in everyone) > 0


def pages(ask, field, **query):
    page = ask(limit=2, **query)
    found = getattr(page, field)
    while page.next_cursor:
        page = ask(limit=2, cursor=page.next_cursor, **query)
        found += getattr(page, field)
    return found


def test_the_list_filters_and_sorts_across_pages(client, new):
    tag, leads = secrets.token_hex(4), {}
    for share in (0.9, 0.1, 0.5, 0.3, 0.7):  # The action is 2·share, the mean 1, and the outcome 0.
        name = new(tags=[tag, "zone:é"])
        client.steer(name, bounds={"a": [share, share]})
        play(client, name, [(2, 0, 0)])
        leads[name] = round((1 - 2 * share) / max(1, 2 * share), 2)  # In RMSE, the unit.
    voting = client.create("vote", ["a"], tags=[tag]).id
    worst_first = sorted(leads.items(), key=lambda pair: pair[1])
    for sort, expected in (("lead", worst_first), ("-lead", worst_first[::-1]), ("id", sorted(leads.items()))):
        found = pages(client.sessions, "sessions", tag=tag, task="forecast", sort=sort)
        assert [(each.id, each.lead) for each in found] == expected
    assert len(pages(client.sessions, "sessions", tag=[tag, "zone:é"])) == 5
    client.steer(voting, tags=[])
    client.delete(name)
    assert {each.id for each in pages(client.sessions, "sessions", tag=tag)} == leads.keys() - {name}
    with pytest.raises(InvalidError, match="cursor"):
        client.sessions(sort="lead", cursor="nonsense")


def test_notices_come_in_pages(client, new):
    names = [new(expire_after=1) for _ in range(3)]
    for name in names:
        play(client, name, [(1, None, None)] * 12, at_once=True)
    found = [(notice.session, notice.kind) for notice in pages(client.notices, "notices") if notice.session in names]
    assert found == [
        (name, kind) for name in sorted(names) for kind in ("expiring_rounds", "no_outcome", "silent_expert")
    ]


def test_rounds_and_reports_between_two_times(client, new):
    name, learner = new(), Learner("forecast", ["a", "b"], algorithm="mlpol")
    ids = ["2026-01-30", "2026-01-31T23:00", "2026-02-01T00:30+01:00", "2026-02-01", "2026-03", "today"]
    for loss, round_id in enumerate(ids):
        client.settle(name, client.open(name, {"a": 0}, id=round_id).id, loss**0.5)
        learner.settle(learner.open({"a": 0}, id=round_id).id, loss**0.5)
    january = {"since": "2026-01-31", "until": "2026-01-31"}
    assert [round.id for round in client.rounds(name, **january).rounds] == ids[1:3]
    assert client.report(name, **january).loss == learner.report(**january).loss == pytest.approx(1 + 2)
    found = pages(lambda **query: client.rounds(name, **query), "rounds", since="2026-02-01T00:00:00Z", order="newest")
    assert [round.id for round in found] == ids[:2:-1]
    assert client.report(name, since=client.round(name, "today").opened_at).rounds == 1
    assert client.report(name, until="2020-01-01").rounds == 0
    with pytest.raises(InvalidError, match="since"):
        client.rounds(name, since="last week")


def test_the_list_names_no_silent_expert_as_leader(client, new):
    name = new()
    play(client, name, [(0, 5, 0)] * 12, at_once=True)
    assert client.sessions(search=name).sessions[0].leader == "a"
    play(client, name, [(None, 5, 0)] * 4, 12, at_once=True)
    assert client.sessions(search=name).sessions[0].leader == "b"


@pytest.mark.parametrize("algorithm", ["auto", "mlpol"])
def test_a_panel_that_is_behind_the_median_names_its_wild_and_its_silent_expert(client, algorithm):
    """The wild one keeps a little weight, which is far better than the mean and worse than the median."""
    rng, names = np.random.default_rng(0), ["a", "b", "c", "high", "quiet"]
    name = client.create("forecast", names, panel=True, algorithm=algorithm).id
    client.steer(name, bounds={"high": [0.01, 1]})
    for cutoff in range(1, 41):
        keys, outcomes = {"series": list("uvwxyz"), "time": [cutoff + 1] * 6}, rng.normal(100, 5, 6)
        said = {each: (outcomes * (3 if each == "high" else 1) + rng.normal(0, 2, 6)).tolist() for each in names}
        if cutoff > 10:
            del said["quiet"]
        client.forecast(name, keys | {"cutoff": [cutoff] * 6} | said)
        client.observe(name, keys | {"outcome": outcomes.tolist()})
    notices = {notice.kind: notice for notice in client.notices(session=name).notices}
    assert notices.pop("silent_expert").experts == ["quiet"]
    assert "the median" in notices.pop("behind_baseline").detail
    assert [notice.experts for notice in notices.values()] == [["high"]]
    (listed,), report = client.sessions(search=name).sessions, client.report(name)
    assert report.score < report.baseline_score
    assert (listed.rival, report.versus_rivals.verdict) == ("median", "worse")
    assert listed.lead == pytest.approx(listed.rival_score / listed.score - 1, abs=0.01)
    client.retire_expert(name, "quiet")
    assert "silent_expert" not in kinds(client, name)


def test_an_expert_that_is_benched_is_noticed_until_it_is_mended(client, new):
    name, noise = new(algorithm="auto"), np.random.default_rng(0).normal(100, 1, (96, 3))
    noise[32:64, 1] *= 1000
    play(client, name, noise[:64].tolist(), at_once=True)
    assert [(each.kind, each.experts) for each in client.notices(session=name).notices] == [("benched_expert", ["b"])]
    play(client, name, noise[64:].tolist(), 64, at_once=True)
    assert kinds(client, name) == []


def test_a_correction_that_removes_the_cause_removes_the_notice(client, new):
    name = new()
    client.steer(name, bounds={"a": [1, 1]})
    play(client, name, [(1, -1, 0)] * 25, at_once=True)
    assert kinds(client, name) == ["behind_baseline"]
    for t in range(25):
        client.correct(name, f"r{t}", 1)
    assert (kinds(client, name), client.sessions(search=name).sessions[0].lead) == ([], 1)


def test_a_panel_has_the_notices_of_late_outcomes_and_of_coverage(client):
    spec = {"task": "forecast", "experts": ["a"], "panel": True, "algorithm": "mlpol"}
    never, expiring, exploding = (
        client.create(**spec, **more).id for more in ({}, {"expire_after": 2}, {"coverage": 0.8})
    )
    for t in range(1, 31):
        for name in never, expiring, exploding:
            client.forecast(name, {"cutoff": [t], "time": [t + 1], "a": [0]})
        for name in ([expiring] if t != 25 else []) + ([exploding] if t != 10 else []):
            client.observe(name, {"time": [t + 1], "outcome": [(-30.0) ** t]})
    found = [kinds(client, name) for name in (never, expiring, exploding)]
    assert found == [["no_outcome"], ["expiring_rounds"], ["coverage_off", "overdue_round"]]
