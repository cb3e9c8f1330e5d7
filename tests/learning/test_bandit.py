import math

import numpy as np
import pytest
from scipy.optimize import brentq

from benchmarks import bandits
from hedgerow import Learner
from hedgerow.errors import InvalidError

RULES = ["exp3", "tsallis_inf"]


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


def test_tsallis_inf_plays_the_papers_weights_on_the_reported_estimates():
    learner = Learner("bandit", list("abcd"), seed=2)
    play(learner, 300, lambda _: {"a": 0.2, "b": 0.4, "c": 0.5, "d": 0.9})
    report = learner.report()
    losses, rate = np.array(list(report.expert_losses.values())), 4 / math.sqrt(301)
    shift = brentq(lambda x: np.sum(4 / (rate * (losses - x)) ** 2) - 1, losses.min() - 1e4, losses.min() - 1e-6)
    assert list(learner.weights.values()) == pytest.approx(4 / (rate * (losses - shift)) ** 2)
    assert report.estimated
    assert report.best_expert == "a"


@pytest.mark.parametrize("algorithm", RULES)
def test_estimates_are_unbiased_with_sleepers_and_late_feedback(algorithm):
    losses, estimates = {"a": 2.0, "b": 5.0, "c": 9.0}, []
    for seed in range(300):
        learner = Learner("bandit", list(losses), algorithm=algorithm, seed=seed, loss_range=[1, 10])
        for _ in range(4):
            rounds = [learner.open(awake=awake) for awake in (None, ["a", "c"], None)]
            for opened in reversed(rounds):
                learner.settle(opened.id, loss=losses[opened.action])
        estimates.append(list(learner.report().expert_losses.values()))
    errors = np.std(estimates, axis=0) / math.sqrt(len(estimates))
    assert (np.abs(np.mean(estimates, axis=0) - [12 * 2, 8 * 5, 12 * 9]) < 3.5 * errors).all()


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


def test_a_loss_outside_the_range_is_refused_and_not_learned():
    learner = Learner("bandit", ["a", "b"], seed=5)
    opened = learner.open()
    with pytest.raises(InvalidError, match="loss_range"):
        learner.settle(opened.id, loss=250)
    assert learner.weights == {"a": 0.5, "b": 0.5}


@pytest.mark.parametrize("delay", [0, 50])
def test_the_default_beats_exp3_on_steady_losses(delay):
    stream = bandits.steady(0.25, *[0.5] * 7)
    assert mean_regret("tsallis_inf", stream, delay) < mean_regret("exp3", stream, delay) * 2 / 3


@pytest.mark.parametrize("algorithm", RULES)
@pytest.mark.parametrize(("stream", "arms"), [(bandits.swing, 8), (bandits.deceive, 5)])
def test_regret_on_adversarial_losses_is_within_exp3s_bound(algorithm, stream, arms):
    assert mean_regret(algorithm, stream, 0) < 2 * math.sqrt(10_000 * arms * math.log(arms))
