"""The classic rules against references in exact arithmetic, and against adversaries."""

import math
from collections import Counter
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hedgerow import Learner
from hedgerow.errors import InvalidError
from hedgerow.learning.numerics import exp2
from tests.learning.adversaries import BOUNDED
from tests.streams import Stream, fields


def named(values):
    return {f"e{i}": value for i, value in enumerate(values)}


def voter(experts, algorithm, **more):
    return Learner("vote", list(named(range(experts))), algorithm=algorithm, seed=3, **more)


def play(learner, votes, outcome):
    opened = learner.open(named(votes))
    return opened, learner.settle(opened.id, outcome)


def plurality(weights, votes):
    return max(range(3), key=lambda label: (sum(w for w, v in zip(weights, votes, strict=True) if v == label), -label))


def shares(weights):
    return pytest.approx([float(weight / sum(weights)) for weight in weights], rel=1e-11)


@st.composite
def elections(draw):
    experts = draw(st.integers(1, 7))
    label = st.integers(0, draw(st.integers(1, 2)))
    prior = draw(st.just([1] * experts) | st.lists(st.integers(1, 8), min_size=experts, max_size=experts))
    votes = st.lists(label, min_size=experts, max_size=experts)
    return prior, draw(st.lists(st.tuples(votes, label), min_size=1, max_size=40))


@settings(max_examples=100)
@given(elections(), st.sampled_from([Fraction(1, 2), Fraction(1, 3), Fraction(3, 4), Fraction(1, 10)]))
def test_weighted_majority_agrees_with_fractions(election, beta):
    weights, rounds = election
    learner = voter(
        len(weights), "weighted_majority", labels=[0, 1, 2], prior=named(weights), params={"beta": float(beta)}
    )
    for votes, outcome in rounds:
        opened, settled = play(learner, votes, outcome)
        assert opened.action == plurality(weights, votes)
        weights = [weight * (1 if vote == outcome else beta) for weight, vote in zip(weights, votes, strict=True)]
        assert list(settled.weights.values()) == shares(weights)
    assert learner.report().guarantee.holds


@pytest.mark.slow
@settings(max_examples=100)
@given(elections())
def test_halving_agrees_with_whole_numbers(election):
    prior, rounds = election
    weights, learner = prior, voter(len(prior), "halving", labels=[0, 1, 2], prior=named(prior))
    for votes, outcome in rounds:
        opened, settled = play(learner, votes, outcome)
        assert opened.action == plurality(weights, votes)
        weights = [weight * (vote == outcome) for weight, vote in zip(weights, votes, strict=True)]
        assert settled.restarted == (not any(weights))
        weights = weights if any(weights) else prior
        assert list(settled.weights.values()) == shares(weights)
    assert learner.report().guarantee.holds


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "params", "factor"),
    [
        ("randomized_weighted_majority", {"eta": 0.25}, lambda n, t: Decimal("0.75")),
        ("randomized_weighted_majority", {"horizon": 50}, lambda n, t: 1 - (n.ln() / 50).sqrt()),
        ("randomized_weighted_majority", {"horizon": 1}, lambda n, t: Decimal("0.5") if n > 1 else 1),
        ("randomized_weighted_majority", {}, lambda n, t: (-2 * (n.ln() / t).sqrt()).exp()),
        ("multiplicative_weights", {"epsilon": 0.3}, lambda n, t: Decimal("-0.3").exp()),
        ("multiplicative_weights", {"horizon": 50}, lambda n, t: (-(n.ln() / 50).sqrt()).exp()),
        ("multiplicative_weights", {}, lambda n, t: (-2 * (n.ln() / t).sqrt()).exp()),
    ],
)
@given(elections())
def test_randomised_rules_agree_with_fifty_digits(algorithm, params, factor, election):
    prior, rounds = election
    learner, mistakes = voter(len(prior), algorithm, labels=[0, 1, 2], prior=named(prior), params=params), 0
    with localcontext(prec=50):
        for t, (votes, outcome) in enumerate(rounds, 2):
            opened, settled = play(learner, votes, outcome)
            wrong = np.array(votes) != outcome
            assert settled.expected_loss == pytest.approx(np.dot(list(opened.weights.values()), wrong))
            mistakes += wrong
            weights = [p * factor(Decimal(len(prior)), t) ** int(m) for p, m in zip(prior, mistakes, strict=True)]
            assert list(settled.weights.values()) == shares(weights)
    assert learner.report().guarantee.holds


@given(st.lists(st.lists(st.integers(-50, 50), min_size=3, max_size=3), min_size=1, max_size=30))
def test_adahedge_agrees_with_its_paper(rounds):
    def mix(rate, totals):
        weights = (totals == totals.min()) * 1.0 if rate == math.inf else np.exp(-rate * (totals - totals.min()))
        return weights / weights.sum(), totals.min() - math.log(weights.mean()) / rate

    learner, totals, gap = Learner("choice", ["e0", "e1", "e2"]), np.zeros(3), 0.0
    for losses in rounds:
        rate = math.log(3) / gap if gap > 1e-12 else math.inf
        (weights, before), (_, after) = mix(rate, totals), mix(rate, totals := totals + losses)
        opened = learner.open()
        assert list(opened.weights.values()) == pytest.approx(weights, abs=1e-9)
        learner.settle(opened.id, losses=named(losses))
        gap += max(weights @ losses - (after - before), 0)
    assert learner.report().guarantee.bound == pytest.approx(totals.min() + 2 * gap)


@pytest.mark.parametrize("labels", [[0, 1], [1, 0]])
def test_a_tie_on_paper_goes_to_the_earliest_label(labels):
    learner = voter(4, "weighted_majority", labels=labels)
    play(learner, [1, 0, 0, 0], 1)
    play(learner, [1, 1, 0, 0], 1)
    assert list(learner.weights.values()) == [0.5, 0.25, 0.125, 0.125]
    assert learner.predict(named([1, 0, 0, 0])).action == labels[0]


def test_an_expert_too_light_for_a_float_still_breaks_a_tie():
    learner = voter(3, "weighted_majority")
    for _ in range(1_200):
        play(learner, [1, 1, 0], 1)
    assert learner.weights["e2"] == 0
    assert [learner.predict(named([0, 1, last])).action for last in (0, 1)] == [0, 1]


def test_sleepers_keep_their_share_and_a_newcomer_gets_the_mean():
    learner = voter(3, "weighted_majority")
    _, settled = play(learner, [1, 0, None], 1)
    assert list(settled.weights.values()) == pytest.approx([4 / 9, 2 / 9, 1 / 3])
    assert list(learner.add_expert("e3").weights.values()) == pytest.approx([1 / 3, 1 / 6, 1 / 4, 1 / 4])


@pytest.mark.slow
def test_halving_lets_the_dropped_vote_equally_when_only_they_are_awake():
    learner = voter(4, "halving", prior=named([1, 9, 1, 1]))
    play(learner, [1, 0, 0, 0], 1)
    assert learner.predict(named([None, 0, 1, 1])).action == 1


@pytest.mark.parametrize(
    ("algorithm", "params", "bound"),
    [
        ("halving", {}, 2 * (2 + 1) + 2),
        ("weighted_majority", {}, (2 + math.log2(5)) / math.log2(4 / 3)),
        ("randomized_weighted_majority", {"eta": 0.25}, 1.25 * 2 + math.log(5) / 0.25),
        ("multiplicative_weights", {"epsilon": 0.1}, 2 + 0.1 * 6 + math.log(5) / 0.1),
        ("multiplicative_weights", {"horizon": 6}, 2 + 2 * math.sqrt(6 * math.log(5))),
        ("multiplicative_weights", {}, 2 + math.sqrt(6 * math.log(5))),
    ],
)
def test_bounds_are_the_theorems(algorithm, params, bound):
    learner = voter(5, algorithm, params=params)
    for outcome in [1, 1, 0, 1, 0, 1]:
        play(learner, [1, 0, 0, 0, 0], outcome)
    assert learner.report().guarantee.bound == pytest.approx(bound)


@pytest.mark.slow
def test_a_bound_scales_with_the_loss_range_and_a_loss_outside_it_is_refused():
    learner = Learner("choice", ["a", "b"], algorithm="multiplicative_weights", loss_range=[-10, 30])
    learner.open(id="1")
    with pytest.raises(InvalidError, match=r"'b' has a loss of 31, outside .*\[-10, 30\]"):
        learner.settle("1", losses={"a": 0, "b": 31})
    assert (learner.weights, learner.report().rounds) == ({"a": 0.5, "b": 0.5}, 0)
    learner.settle("1", losses={"a": -5, "b": 30})
    assert learner.report().guarantee.bound == pytest.approx(-5 + 40 * math.sqrt(math.log(2)))


@pytest.mark.parametrize(("task", "algorithm"), BOUNDED)
@settings(max_examples=10)
@given(st.integers(1, 6), st.integers(0, 1_000), st.booleans())
def test_every_stated_guarantee_holds_at_every_round(task, algorithm, experts, seed, has_prior):
    stream = Stream.random(task, 15, experts, seed)
    prior = named(np.random.default_rng(seed).uniform(0.01, 1, experts).tolist()) if has_prior else None
    learner = Learner(experts=stream.names, **fields(task, algorithm, prior=prior))
    for t in range(len(stream)):
        stream.play(learner, [t])
        report = learner.report()
        assert (report.guarantee.applies, report.guarantee.holds) == (True, True)
        assert report.expected_loss <= report.guarantee.bound + 1e-9


@pytest.mark.slow
def test_an_adversary_takes_halving_to_its_bound():
    learner = voter(16, "halving")
    for bit in range(4):
        opened = learner.open(named([expert >> bit & 1 for expert in range(16)]))
        learner.settle(opened.id, 1 - opened.action)
    report = learner.report()
    assert report.loss == report.guarantee.bound == 4


@pytest.mark.slow
def test_halving_with_a_prior_pays_for_the_lightest_expert_at_each_restart():
    """The best expert errs once a spell, and then each of the others outweighs all those lighter than it."""
    learner = voter(5, "halving", prior=named([16, 8, 4, 2, 1]))
    for _ in range(10):
        for wrong in range(5):
            play(learner, [int(expert == 0 != wrong or expert > wrong) for expert in range(5)], 1)
    report = learner.report()
    assert (report.loss, report.expert_losses["e0"]) == (50, 10)
    assert report.guarantee.bound == 50


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "params"), [("halving", {}), ("weighted_majority", {"beta": 0.9})])
def test_no_deterministic_rule_beats_a_factor_of_two_and_drawing_does(algorithm, params):
    stubborn, drawing = voter(2, algorithm, params=params), voter(2, "randomized_weighted_majority")
    for _ in range(400):
        opened = stubborn.open(named([0, 1]))
        stubborn.settle(opened.id, 1 - opened.action)
        play(drawing, [0, 1], 1 - opened.action)
    report = stubborn.report()
    assert report.loss == 400 == 2 * min(report.expert_losses.values())
    assert 0.94 * report.guarantee.bound < report.loss <= report.guarantee.bound
    assert drawing.report().expected_loss <= 200 + math.sqrt(400 * math.log(2))


@pytest.mark.parametrize(
    ("algorithm", "params", "reached"),
    [
        ("randomized_weighted_majority", {"eta": 0.1}, 0.19),
        ("multiplicative_weights", {"horizon": 400}, 0.06),
        ("multiplicative_weights", {}, 0.45),
        ("adahedge", {}, 0.45),
    ],
)
def test_an_adversary_who_punishes_the_favourite_pushes_each_rule_toward_its_bound(algorithm, params, reached):
    """Two experts that err in turn cost the learner η/8 a round, and `reached` is that share of the allowance."""
    learner = Learner("choice", ["a", "b"], algorithm=algorithm, params=params)
    for _ in range(400):
        opened = learner.open()
        favourite = max(opened.weights, key=opened.weights.get)
        learner.settle(opened.id, losses={name: int(name == favourite) for name in "ab"})
    report = learner.report()
    allowed = report.guarantee.bound - min(report.expert_losses.values())
    assert reached * allowed < report.regret <= allowed


@pytest.mark.parametrize("across", ["rounds", "seeds"])
def test_draws_follow_the_weights(across):
    prior, draws = {"a": 5, "b": 3, "c": 1.5, "d": 0.5}, 2_000
    learners = [
        Learner("choice", list(prior), prior=prior, seed=seed) for seed in range(draws if across == "seeds" else 1)
    ]
    counts = Counter(learners[draw % len(learners)].open().action for draw in range(draws))
    chi_squared = sum((counts[name] - draws * p / 10) ** 2 / (draws * p / 10) for name, p in prior.items())
    assert chi_squared < 16.27  # The 99.9th percentile with 3 degrees of freedom.


@given(st.floats(-1000, 1000))
def test_the_vectorised_power_of_two_is_accurate(power):
    assert exp2(power) == pytest.approx(2**power, rel=1e-15, abs=0)
