"""A correction leaves the learner as if it had been told the truth at once, and the record as it was served."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hedgerow import Learner
from hedgerow.sessions.record import MemoryRecord
from hedgerow.sessions.replay import Replay
from hedgerow.sessions.session import checkpoint_of
from tests.streams import PAIRINGS, Stream, fields

ROUNDS = 150
"""Enough to pass a checkpoint."""


def script(seed):
    """Openings with outcomes late, out of order or never, voids, and an expert who joins and retires."""
    random = np.random.default_rng(seed)
    steps = [(t, "open", t) for t in range(ROUNDS)]
    for t in range(ROUNDS):
        fate = random.choice(["settle", "void", "never"], p=[0.92, 0.05, 0.03])
        steps.append((t + 0.1 + random.exponential(4), fate, t))
    steps += [(random.uniform(0, 70), "add", 0), (random.uniform(80, ROUNDS), "retire", 0)]
    return [(step, t) for _, step, t in sorted(steps)]


def run(learner, stream, steps, told, actions):
    """`told(t)` is the stream whose outcome round t gets, or None where it is voided instead."""
    for step, t in steps:
        if step == "open":
            actions[t] = learner.open(id=str(t), **stream.opening(t))
        elif step == "settle" and told(t):
            learner.settle(str(t), **told(t).settlement(t, actions[t].action))
        elif step in ("settle", "void"):
            learner.void(str(t))
        elif step != "never":
            (learner.add_expert if step == "add" else learner.retire_expert)("idle")


@pytest.mark.parametrize(("task", "algorithm"), [pair for pair in PAIRINGS if pair[0] != "bandit"])
@settings(max_examples=3)
@given(seed=st.integers(0, 99), at=st.floats(0, 1), voids=st.booleans())
def test_a_correction_gives_the_weights_of_the_truth(task, algorithm, seed, at, voids):
    truth, lie = (Stream.random(task, ROUNDS, seed=seed, asleep=0.1) for _ in range(2))
    lie.outcomes = 1 - lie.outcomes if task in ("vote", "probability") else lie.outcomes * 0.999**30
    steps, cut = script(seed), int(ROUNDS * 1.9)
    settled = [t for step, t in steps[:cut] if step == "settle"]
    wrong = {settled[int(at * (len(settled) - 1))], settled[-1]}
    spec = {"experts": truth.names, **fields(task, algorithm, loss_range=[0, 9] if task == "forecast" else None)}
    honest, misled, served, expected = Learner(**spec), Learner(**spec), {}, {}

    run(honest, truth, steps, lambda t: None if voids and t in wrong else truth, expected)
    run(misled, truth, steps[:cut], lambda t: lie if t in wrong else truth, served)
    before = dict(served)
    for t in sorted(wrong):
        if voids:
            misled.void(str(t))
        else:
            assert misled.correct(str(t), **truth.settlement(t, None)).weights == misled.weights
    run(misled, truth, steps[cut:], lambda t: truth, served)

    assert misled.weights == honest.weights
    assert all(misled.round(str(t)).action == opened.action for t, opened in before.items())
    assert all(served[t].weights == expected[t].weights for t in served.keys() - before.keys())
    records = [misled.round(str(t)) for t in range(ROUNDS)]
    assert misled.report().loss == pytest.approx(sum(one.loss for one in records if one.status == "settled"))


@pytest.mark.slow
def test_a_corrected_bandit_learns_from_the_draws_that_it_served():
    learner, eta = Learner("bandit", ["a", "b"], algorithm="exp3", params={"eta": 0.5}, seed=1), 0.5
    draws = []
    for t in range(20):
        draws.append(learner.open(id=str(t)))
        learner.settle(str(t), loss=0.5)
    learner.correct("0", loss=1)
    estimates = dict.fromkeys("ab", 0.0)
    for t, drawn in enumerate(draws):
        estimates[drawn.action] += (0.5 if t else 1) / drawn.probability
    assert learner.weights["a"] == pytest.approx(1 / (1 + np.exp(eta * (estimates["a"] - estimates["b"]))))


@pytest.mark.parametrize(("task", "algorithm"), PAIRINGS)
def test_the_log_rebuilds_the_state_bit_for_bit(task, algorithm):
    stream = Stream.random(task, ROUNDS, asleep=0.1)
    own = {"portfolio": {"fee": 0.01, "inertia": 0.2}, "forecast": {"coverage": 0.9}}.get(task, {})
    learner = Learner(experts=stream.names, expire_after=12, **fields(task, algorithm, **own))
    steps = script(5)
    opened_by = {
        t: sum(step == "open" for step, _ in steps[:i]) for i, (step, t) in enumerate(steps) if step == "settle"
    }
    run(learner, stream, steps, lambda t: stream if opened_by[t] <= t + 12 else None, {})
    session = learner._session
    for start in (0, session.position):
        replay = Replay.before(session, start)
        replay.run_to(session.position + 1)
        assert checkpoint_of(replay.engine, 0) == checkpoint_of(session.engine, 0)


def test_a_correction_reads_the_rounds_since_it_and_not_the_whole_history(monkeypatch):
    stream, learner, read = Stream.random("vote", 2_000), Learner("vote", ["e0", "e1", "e2"]), []
    stream.play(learner)
    opened = MemoryRecord.opened
    monkeypatch.setattr(MemoryRecord, "opened", lambda *span: read.extend(opened(*span)) or opened(*span))
    learner.correct("1990", 1)
    assert 10 <= len(read) <= 10 + 128


@pytest.mark.slow
def test_a_report_on_the_latest_rounds_counts_those_alone():
    stream, learner = Stream.random("portfolio", 700), Learner("portfolio", ["e0", "e1", "e2"], algorithm="mlpol")
    shares = np.array([list(opened.action.values()) for opened in stream.play(learner)])
    report = learner.report(last=600)
    assert (report.rounds, report.guarantee.applies) == (600, False)
    assert report.metrics["wealth"] == pytest.approx((shares * stream.outcomes).sum(axis=1)[-600:].prod())
    assert list(report.expert_losses.values()) == pytest.approx(-np.log(stream.outcomes[-600:]).sum(axis=0))
