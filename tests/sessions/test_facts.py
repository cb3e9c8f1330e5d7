"""Answers and weights are a function of the log alone."""

import numpy as np
import pytest

from hedgerow import Client, Learner
from hedgerow.errors import InvalidError
from hedgerow.sessions import commands as writer_commands
from hedgerow.sessions import corrections
from hedgerow.sessions.commands import Correct, Open


@pytest.mark.slow
def test_experts_added_one_by_one_keep_their_weights_in_a_replay():
    learner = Learner("choice", ["a", "b"], algorithm="multiplicative_weights")
    learner.settle(learner.open(id="1").id, losses={"a": 0, "b": 1})
    for name in "cdef":
        live = learner.add_expert(name).weights
    assert learner.correct("1", losses={"a": 0, "b": 1}).weights == live


@pytest.mark.parametrize("algorithm", ["adahedge", "multiplicative_weights", "randomized_weighted_majority"])
def test_a_leader_wakes_with_the_weight_that_it_slept_with(algorithm):
    learner = Learner("choice", ["ash", "fir", "yew"], algorithm=algorithm)
    for _ in range(2):
        learner.settle(learner.open().id, losses={"fir": 0, "ash": 1, "yew": 1})
    before = learner.weights["fir"]
    for t in range(8):
        learner.settle(learner.open(awake=["ash", "yew"]).id, losses={"ash": t % 2, "yew": 1 - t % 2})
    assert before > 0.5
    assert learner.weights["fir"] == pytest.approx(before)


def test_a_retried_patch_gets_its_first_answer():
    learner = Learner("forecast", ["a"], algorithm="mlpol")
    learner.open({"a": [1, 2, 3]}, id="day")
    patches = [1.5, None, None], [None, 2.5, None], [None, None, 3.5]
    answers = [learner.settle_in_part("day", patch) for patch in patches[:2]]
    assert learner.settle_in_part("day", patches[0]) == answers[0]
    answers.append(learner.settle_in_part("day", patches[2]))
    assert [answer.status for answer in answers] == ["open", "open", "settled"]
    assert [learner.settle_in_part("day", patch) for patch in patches] == answers


def test_a_label_that_json_cannot_hold_exactly_is_refused_at_once():
    with pytest.raises(InvalidError, match="send that label as text"):
        Learner("vote", ["a"], labels=[0, 2**53 + 1])
    assert Learner("vote", ["a"], labels=[0, 2**53]).open({"a": 2**53}).action == 2**53


def test_a_session_s_corrections_in_a_batch_share_a_replay(monkeypatch):
    given = [Correct(name, "r", None) for name in "abab"] + [Open("a", None, None), Correct("a", "r", None)]
    commands, places = writer_commands._gather_corrections(given)
    assert ([command.session for command in commands], places) == (list("abaa"), [[0, 2], [1, 3], [4], [5]])

    learner, replays, rebuild = Learner("vote", ["a", "b"], algorithm="weighted_majority"), [], corrections.rebuild
    for t in range(20):
        learner.settle(learner.open({"a": 0, "b": 1}, id=str(t)).id, 0)
    monkeypatch.setattr(corrections, "rebuild", lambda *given: replays.append(rebuild(*given)))
    correction = corrections.Correction(outcome=1)
    results = corrections.correct_all(learner._session, [(str(t), correction) for t in [*range(11), 3, 99]])
    assert len(replays) == 1
    assert [result.answer["weights"] for result in results[:-1]] == [pytest.approx({"a": 0.2, "b": 0.8})] * 12
    assert "no round '99'" in results[-1].detail


def test_qlike_scores_variances_in_sessions_and_backtests(server):
    random = np.random.default_rng(0)
    variance = np.exp(random.normal(0, 0.5, 400))
    table = {"high": 1.5 * variance, "low": 0.4 * variance, "outcome": variance * random.normal(size=400) ** 2}

    def qlike(forecasts):
        return np.mean(table["outcome"] / forecasts + np.log(forecasts))

    with Client(server.url) as client:
        found = client.backtest(table, loss="qlike", algorithm="mlpol")
    scores = {benchmark.name: benchmark.score for benchmark in found.benchmarks}
    assert scores["mean"] == pytest.approx(qlike(0.95 * variance))
    # Every mix is a multiple of the variance, and the best multiple is the mean ratio of outcomes to it.
    assert scores["best_mix"] == pytest.approx(qlike(np.mean(table["outcome"] / variance) * variance), abs=1e-7)
    learner = Learner("forecast", ["a", "b"], loss="qlike", algorithm="mlpol")
    assert learner.settle(learner.open({"a": 1, "b": 3}).id, 4).loss == pytest.approx(2 + np.log(2))
    with pytest.raises(InvalidError, match="'b' forecasts 0"):
        learner.open({"a": 1, "b": 0})
