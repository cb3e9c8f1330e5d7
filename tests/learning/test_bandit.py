import math
from collections import deque
from functools import partial

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import binom

from benchmarks import bandits
from hedgerow import Client, Learner
from hedgerow.contract.backtests import BacktestOptions
from hedgerow.errors import InvalidError
from hedgerow.history.backtest import backtest
from hedgerow.tasks.evidence import mean_interval

RULES = ["auto", "exp3", "tsallis_inf"]


def play(learner, rounds, losses, awake=lambda _: None):
    drawn = []
    for number in range(rounds):
        opened = learner.open(awake=awake(number))
        learner.settle(opened.id, loss=losses(number)[opened.action])
        drawn.append(opened.action)
    return drawn


def mean_regret(algorithm, stream, delay):
    draws = [bandits.draw(stream, 10_000, seed) for seed in range(20)]
    arms = [bandits.play(algorithm, losses, delay, seed) for seed, (_, losses) in enumerate(draws)]
    return np.mean([bandits.regret(chances, drawn) for (chances, _), drawn in zip(draws, arms, strict=True)])


@pytest.mark.slow
def test_exp3_learns_late_feedback_at_the_probability_that_was_served():
    learner = Learner("bandit", ["a", "b", "c"], algorithm="exp3", params={"eta": 0.3}, seed=1, loss_range=[-2, 8])
    estimates, waiting, rng = dict.fromkeys("abc", 0.0), [], np.random.default_rng(0)
    for _ in range(40):
        waiting.append(learner.open())
        assert waiting[-1].probability == waiting[-1].weights[waiting[-1].action]
        if len(waiting) > 5:
            late, loss = waiting.pop(rng.integers(6)), rng.uniform(-2, 8)
            estimates[late.action] += (loss + 2) / 10 / late.probability
            learner.settle(late.id, loss=loss)
    weights = np.exp(-0.3 * np.array(list(estimates.values())))
    assert list(learner.weights.values()) == pytest.approx(weights / weights.sum())


@pytest.mark.slow
def test_tsallis_inf_plays_the_papers_weights_on_the_documented_estimates():
    learner, losses = Learner("bandit", list("abcd"), algorithm="tsallis_inf", seed=2), np.array([0.2, 0.4, 0.5, 0.9])
    estimates, recent = np.zeros(4), 0.5
    for t in range(1, 301):
        opened = learner.open()
        drawn, chances = "abcd".index(opened.action), np.array(list(opened.weights.values()))
        learner.settle(opened.id, loss=losses[drawn])
        guesses = np.minimum(recent, np.sqrt(t * chances) / 8)
        estimates += guesses + (np.arange(4) == drawn) * (losses - guesses) / chances
        recent += (losses[drawn] - recent) / math.sqrt(t + 1)
    rate, least = 4 / math.sqrt(301), estimates.min()
    shift = brentq(lambda x: np.sum(4 / (rate * (estimates - x)) ** 2) - 1, least - 1e4, least - 1e-6)
    assert list(learner.weights.values()) == pytest.approx(4 / (rate * (estimates - shift)) ** 2)


@pytest.mark.parametrize("algorithm", RULES)
def test_the_first_weights_are_the_prior(algorithm):
    learner = Learner("bandit", ["a", "b", "c"], algorithm=algorithm, prior={"a": 7, "b": 2, "c": 1})
    assert learner.open().weights == pytest.approx({"a": 0.7, "b": 0.2, "c": 0.1})


@pytest.mark.parametrize("algorithm", RULES)
def test_sleeping_neither_wins_nor_loses(algorithm):
    learner = Learner("bandit", ["a", "b", "c"], algorithm=algorithm, seed=3)
    drawn = play(learner, 500, lambda _: dict.fromkeys("abc", 0.8), lambda _: ["a", "b"])
    assert "c" not in drawn
    assert 0.15 < learner.weights["c"] < 0.5


@pytest.mark.parametrize("algorithm", RULES)
def test_an_added_arm_that_is_the_best_takes_the_lead_and_a_retired_one_is_never_drawn(algorithm):
    learner, losses = Learner("bandit", ["a", "b"], algorithm=algorithm, seed=4), {"a": 0.5, "b": 0.7, "new": 0.2}
    play(learner, 500, lambda _: losses)
    late = learner.open()
    learner.add_expert("new")
    learner.settle(late.id, loss=losses[late.action])
    assert play(learner, 600, lambda _: losses)[-100:].count("new") > 75
    learner.retire_expert("new")
    assert set(play(learner, 50, lambda _: losses)) <= {"a", "b"}
    assert sum(learner.weights.values()) == pytest.approx(1)


@pytest.mark.parametrize("delay", [1_000, None])
@pytest.mark.parametrize("failures", [0.3, 0.8])
def test_a_newcomer_whose_results_are_late_or_lost_takes_little_and_ever_less(delay, failures):
    learner, rng, waiting = Learner("bandit", ["a", "b"], seed=6), np.random.default_rng(0), deque()
    chances, drawn = {"a": failures, "b": failures + 0.05, "new": 0.9}, []
    for number in range(-1_500, 1_000):
        if number == 0:
            learner.add_expert("new")
        drawn.append((opened := learner.open()).action)
        if delay or opened.action != "new":
            waiting.append(opened)
        if len(waiting) > (delay or 0):
            learner.settle((late := waiting.popleft()).id, loss=float(rng.random() < chances[late.action]))
    early, later = drawn[-1_000:-500].count("new"), drawn[-500:].count("new")
    assert 0 < later < early < 50
    arm = learner.report().metrics["arms"][2]
    assert (arm["draws"], arm["open"]) == (0, early + later)


@pytest.mark.parametrize("algorithm", RULES)
def test_an_arm_without_feedback_gets_a_notice_until_it_has_some(server, algorithm):
    with Client(server.url) as client:
        name, unanswered = client.create("bandit", ["a", "mute"], algorithm=algorithm, seed=1).id, []

        def named():
            return [notice.experts for notice in client.notices(session=name, kind="no_feedback").notices]

        for number in range(120):
            assert number != 10 or not named()
            if (opened := client.open(name)).action == "mute":
                unanswered.append(opened.id)
            else:
                client.settle(name, opened.id, loss=0.2)
        assert named() == [["mute"]]
        client.void(name, unanswered.pop())
        assert client.report(name).metrics["arms"][1]["open"] == len(unanswered)
        client.settle(name, unanswered[0], loss=1)
        assert not named()


def test_columns_of_costs_are_no_arms_unless_they_are_listed(tmp_path):
    (path := tmp_path / "arms.csv").write_text(
        "big,small,big|total_cost,small_latency_ms\n1,0,0.01,0.3\n0,1,0.02,0.2\n"
    )
    with pytest.raises(InvalidError, match=r"'big\|total_cost'.*`experts`"):
        backtest(path, BacktestOptions(task="bandit", gains=True))
    options = BacktestOptions(task="bandit", gains=True, experts=["big", "small"], algorithm=["auto"])
    assert backtest(path, options).answer["table"]["experts"] == ["big", "small"]


def test_a_loss_outside_the_range_is_refused_and_not_learned():
    learner, untold = (Learner("bandit", ["a", "b"], seed=5) for _ in range(2))
    opened = learner.open()
    untold.open(id=opened.id)
    with pytest.raises(InvalidError, match="loss_range"):
        learner.settle(opened.id, loss=250)
    assert learner.weights == untold.weights
    assert learner.settle(opened.id, loss=1).weights == untold.settle(opened.id, loss=1).weights


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 50])
def test_tsallis_inf_beats_exp3_on_steady_losses(delay):
    stream = bandits.steady(0.25, *[0.5] * 7)
    assert mean_regret("tsallis_inf", stream, delay) < mean_regret("exp3", stream, delay) * 2 / 3


@pytest.mark.parametrize("algorithm", RULES)
@pytest.mark.parametrize(("stream", "arms"), [(bandits.swing, 8), (bandits.deceive, 5)])
def test_regret_on_adversarial_losses_is_within_exp3s_bound(algorithm, stream, arms):
    assert mean_regret(algorithm, stream, 0) < 2 * math.sqrt(10_000 * arms * math.log(arms))


def test_the_default_follows_a_change_with_less_regret_than_discounted_thompson_sampling():
    rules = [("", partial(bandits.play, "auto")), ("", partial(bandits.play_thompson, 0.999))]
    ours, thompson = bandits.compare(rules, bandits.outage, 20_000, 50, range(2), bandits.tracking_regret).mean(axis=0)
    assert ours < thompson


@pytest.mark.slow
def test_the_defaults_worst_case_is_within_twice_that_of_tsallis_inf():
    ours, theirs = (
        max(mean_regret(algorithm, stream, 100) for stream in bandits.STREAMS.values())
        for algorithm in ("auto", "tsallis_inf")
    )
    assert ours <= 2 * theirs


@pytest.mark.parametrize("fields", [{}, {"loss_range": [2, 7]}, {"gain_range": [-3, 2]}])
def test_a_reward_teaches_what_the_opposite_loss_does_and_is_shown_as_a_reward(fields):
    low, high = fields.get("loss_range") or fields.get("gain_range") or (0, 1)
    rewards = {"a": round(low + 0.1 * (high - low), 1), "b": round(low + 0.9 * (high - low), 1)}
    rewarded, charged = Learner("bandit", ["a", "b"], seed=1, **fields), Learner("bandit", ["a", "b"], seed=1)
    for _ in range(100):
        opened = rewarded.open()
        assert rewarded.settle(opened.id, reward=rewards[opened.action]).gain == pytest.approx(rewards[opened.action])
        assert rewarded.round(opened.id).reward == rewards[opened.action]
    play(charged, 100, lambda _: {"a": 0.9, "b": 0.1})
    assert rewarded.weights == pytest.approx(charged.weights)
    report = rewarded.report()
    assert (report.unit, report.higher_is_better, report.best_expert) == ("mean reward", True, "b")
    assert {expert.name: expert.score for expert in report.experts} == pytest.approx(rewards)
    assert all(arm["low"] <= arm["mean"] <= arm["high"] for arm in report.metrics["arms"])
    with pytest.raises(InvalidError, match="reward: 99 is outside"):
        rewarded.settle(rewarded.open().id, reward=99)


def test_a_report_counts_each_arms_own_draws_and_names_no_best_arm_without_evidence():
    learner, rng = Learner("bandit", list("abc"), seed=1), np.random.default_rng(1)
    losses = [dict(zip("abc", (rng.random(3) < 0.3) * 1.0, strict=True)) for _ in range(300)]
    drawn = play(learner, 300, losses.__getitem__)
    learner.add_expert("new")
    report = learner.report(last=100)
    for arm in report.metrics["arms"]:
        own = [losses[t][name] for t, name in enumerate(drawn) if t >= 200 and name == arm["name"]]
        assert (arm["draws"], arm["mean"]) == (len(own), pytest.approx(np.mean(own)) if own else None)
    assert report.best_expert is None
    assert 0 <= report.baseline_score <= 1


@pytest.mark.parametrize("count", [1, 3, 10, 100])
@pytest.mark.parametrize("chance", [0.02, 0.2, 0.5])
def test_an_arms_interval_covers_its_true_mean(count, chance):
    failures = np.arange(count + 1.0)
    lows, highs = mean_interval(np.full(count + 1, count), failures, failures)
    assert binom.pmf(failures, count, chance)[(lows <= chance) & (chance <= highs)].sum() >= 0.95
