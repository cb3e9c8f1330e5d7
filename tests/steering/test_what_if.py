"""Other rules on a session's own log."""

import random
import socket
import sys

import numpy as np
import polars as pl
import pytest

from hedgerow import Client, Learner
from hedgerow.contract.backtests import BacktestOptions
from hedgerow.errors import InvalidError
from hedgerow.history.backtest import backtest
from tests.panels.walks import walks
from tests.servers import Server, fresh_database, until
from tests.streams import Stream, fields


def session(task, algorithm, **own):
    """One with outcomes out of order, a round that is void, an expert who joins, and bounds."""
    stream, dice, waiting = Stream.random(task, 90, 4), random.Random(0), []
    stream.predictions[:30, :, 3] = float("nan")
    learner = Learner(experts=stream.names[:3], new_experts="add", **fields(task, algorithm, **own))
    for t in range(90):
        waiting.append(learner.open(id=str(t), **stream.opening(t)))
        if t == 50:
            learner.steer(bounds={"e0": [0, 0.2]})
            learner.void(waiting.pop().id)
        while waiting and (dice.random() < 0.5 or t == 89):
            opened = waiting.pop(dice.randrange(len(waiting)))
            learner.settle(opened.id, **stream.settlement(int(opened.id), opened.action))
    return learner


@pytest.mark.parametrize(
    ("task", "served", "other", "own"),
    [
        ("forecast", "mlpol", "ridge", {}),
        ("vote", "halving", "randomized_weighted_majority", {}),
        pytest.param(
            "portfolio", "exponentiated_gradient", "online_newton_step", {"fee": 0.01}, marks=pytest.mark.slow
        ),
    ],
)
def test_a_challenger_scores_as_a_session_that_ran_it_would_have(task, served, other, own):
    learner, rival = session(task, served, **own), session(task, other, **own)
    before, found = learner.report(), learner.what_if(algorithm=[served, other])
    results = {result.algorithm: result for result in found.results}
    for scored, real in ((found.served, before), (results[served], before), (results[other], rival.report())):
        assert scored.score == pytest.approx(real.metrics["wealth"] if own else real.score, rel=1e-12)
    assert results[other].weights == rival.weights
    assert (results[served].current, results[served].rank) == (True, found.served.rank)
    assert results[served].versus_served.verdict == "noise"
    assert learner.report() == before


def test_what_cannot_be_ranked_says_why():
    learner = Learner("choice", ["a", "b"], algorithm="adahedge")
    with pytest.raises(InvalidError, match="No round is settled"):
        learner.what_if()
    learner.settle(learner.open().id, losses={"a": 0, "b": 7})
    with pytest.raises(InvalidError, match="wider loss_range"):
        learner.what_if(algorithm="multiplicative_weights")
    assert learner.what_if(algorithm="multiplicative_weights", loss_range=[0, 7]).results[0].expected_mean_loss == 3.5
    with pytest.raises(InvalidError, match="what it drew"):
        Learner("bandit", ["a", "b"]).what_if()


def test_a_panels_challenger_scores_as_a_panel_that_ran_it_would_have(server):
    table = walks(series=3, cutoffs=26, horizons=2)
    with Client(server.url) as client:
        names = [
            client.create("forecast", table.columns[3:6], panel=True, algorithm=each).id for each in ("mlpol", "auto")
        ]
        for name in names:
            client.upload(name, table)
        found, (served, other) = client.what_if(names[0], algorithm=["mlpol", "auto"]), map(client.report, names)
        results = {result.algorithm: result for result in found.results}
        for scored, real in (found.served, served), (results["mlpol"], served), (results["auto"], other):
            assert (scored.score, scored.versus_rivals.lead) == pytest.approx((real.score, real.versus_rivals.lead))
        assert results["auto"].weights == pytest.approx(client.describe(names[1]).weights)
        assert (results["mlpol"].versus_served.p_value, client.report(names[0])) == (1, served)


def test_a_pruned_session_is_scored_on_what_is_kept():
    said, learner = np.random.default_rng(0).normal(size=(40, 2)), Learner("forecast", ["a", "b"], algorithm="mlpol")
    ids, losses = [f"2027-{1 + t // 20:02}-{1 + t % 20:02}" for t in range(40)], []
    for t in range(42):
        if t < 40:
            learner.open(dict(zip("ab", said[t].tolist(), strict=True)), id=ids[t])
        if t >= 2:
            losses.append(learner.settle(ids[t - 2], 0).loss)
    kept = learner.prune("2027-02-01").rounds_kept
    found = learner.what_if(algorithm=["mlpol", "boa"])
    results = {result.algorithm: result for result in found.results}
    assert (found.rounds, kept < 40) == (kept, True)
    assert [found.served.mean_loss, results["mlpol"].mean_loss] == pytest.approx([np.mean(losses[-kept:])] * 2)
    assert found.served.versus_rivals.scores["mean"] ** 2 == pytest.approx(np.mean(said[-kept:].mean(axis=1) ** 2))
    assert results["boa"].weights == learner.steer(algorithm="boa").weights


@pytest.mark.parametrize("columns", [["time"], ["time", "cutoff"]])
def test_a_backtest_stops_in_mid_play_once_nobody_waits(tmp_path, monkeypatch, columns):
    monkeypatch.setattr("hedgerow.history.backtest.trial._STRETCH_BYTES", 100)
    table, checks = walks(series=1, cutoffs=60, horizons=1), []
    table.select(*columns, pl.exclude("series", "time", "cutoff")).write_csv(tmp_path / "table.csv")

    def check():
        checks.append(None)
        if len(checks) > 5:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        backtest(tmp_path / "table.csv", BacktestOptions(algorithm=["mlpol"]), check=check)
    assert len(checks) == 6


# Each stretch of a replay is one event. While the file `slow` exists, each takes a while.
SLOW_REPLAYS = """
import pathlib, time
from hedgerow.cli import main
from hedgerow.history.backtest import trial
from hedgerow.sessions import what_if
from hedgerow.sessions.replay import Replay

def play(*given, play=Replay.play):
    if pathlib.Path("slow").exists():
        pathlib.Path("playing").touch()
        time.sleep(0.1)
    play(*given)

def marked(*given, run=what_if.what_if):
    try:
        return run(*given)
    finally:
        pathlib.Path("ended").touch()

trial._STRETCH_BYTES, Replay.play, what_if.what_if = 1, play, marked
main(["serve"])
"""


def test_a_what_if_stops_when_its_caller_goes(tmp_path):
    body = b'{"algorithm": "mlpol"}'
    head = "POST /v1/sessions/s/backtests HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with fresh_database() as url, Server(tmp_path, [sys.executable, "-c", SLOW_REPLAYS], database_url=url) as server:
        server.http.post("/v1/sessions", json={"id": "s", "task": "forecast", "experts": ["a"], "algorithm": "mlpol"})
        server.http.post("/v1/sessions/s/history", content="a,outcome\n" + "1.5,2.5\n" * 2_000).raise_for_status()
        (tmp_path / "slow").touch()  # The whole log would now take 400 seconds.
        with socket.create_connection(("127.0.0.1", server.port)) as caller:
            caller.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            until((tmp_path / "playing").exists)
            assert not (tmp_path / "ended").exists()
        until((tmp_path / "ended").exists)
        (tmp_path / "slow").unlink()
        assert server.http.post("/v1/sessions/s/backtests", json={"algorithm": "mlpol"}).json()["rounds"] == 2_000
        assert "Traceback" not in server.log.read_text()


def test_an_algorithm_that_the_session_has_had_is_tried_as_it_was_tuned():
    learner = Learner("forecast", ["a", "b"], algorithm="ridge", params={"forgetting": 0.9})
    learner.settle(learner.open({"a": 1, "b": 2}).id, 1)
    learner.steer(algorithm="mlpol")
    assert learner.what_if(algorithm="ridge").results[0].params["forgetting"] == 0.9
