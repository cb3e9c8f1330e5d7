"""What every algorithm must do, on every task that it takes. A new one is picked up by itself."""

import doctest
import math
from importlib import import_module

import numpy as np
import orjson
import pytest

from hedgerow import Learner
from hedgerow.contract.requests import LearnerSpec
from hedgerow.errors import ConflictError, InvalidError, NotFoundError
from hedgerow.learning.algorithms import ALGORITHMS
from hedgerow.learning.schedule import BOOK, LEARN, SERVE, each
from hedgerow.tasks.setup import Setup
from tests.streams import PAIRINGS, PICKING, Stream, algorithm_of, fields

NAMES = ["e0", "e1", "e2"]


def pairings(*tasks, where=lambda algorithm: True):
    fitting = [pair for pair in PAIRINGS if (not tasks or pair[0] in tasks) and where(algorithm_of(*pair))]
    return pytest.mark.parametrize(("task", "algorithm"), fitting)


def tuning_free(algorithm):
    return not algorithm.needs_range


def new(task, algorithm, experts=NAMES, **more):
    return Learner(experts=experts, **fields(task, algorithm, **more))


def assert_sound(answer, task, algorithm):
    """orjson writes NaN and infinities as null."""
    assert b"null" not in orjson.dumps(answer.model_dump(exclude_none=True, exclude={"params"}))
    if algorithm_of(task, algorithm).convex:
        assert sum(answer.weights.values()) == pytest.approx(1, abs=1e-9)
        assert min(answer.weights.values()) >= 0


def assert_guaranteed(report, task, algorithm):
    rule, guarantee = algorithm_of(task, algorithm), report.guarantee
    if rule.bound and rule.bounds_sleepers:
        assert (guarantee.applies, guarantee.holds) == (True, True)
    else:
        assert guarantee.holds if guarantee.applies else guarantee.reason


@pytest.mark.slow
@pytest.mark.parametrize("module", ALGORITHMS)
def test_the_example_in_its_docstring_runs(module):
    results = doctest.testmod(import_module(f"hedgerow.learning.algorithms.{module}"))
    assert results.attempted
    assert not results.failed


@pairings("forecast")
def test_the_first_action_is_the_mean_and_a_tie_stays_one(task, algorithm):
    learner = new(task, algorithm, ["a", "b"], loss_range=[0, 10_000])
    assert learner.open({"a": 1000, "b": 1100}, id="1").action == pytest.approx(1050)
    learner.settle("1", 1050)
    assert learner.open({"a": 1000, "b": 1100}).action == pytest.approx(1050)


@pairings()
def test_the_order_of_experts_changes_nothing(task, algorithm):
    stream = Stream.random(task, 20, asleep=0.2)
    forward, backward = new(task, algorithm), new(task, algorithm, NAMES[::-1])
    for t, opened in enumerate(stream.play(forward)):
        ((field, given),) = stream.opening(t).items()
        turned = given[::-1] if field == "awake" else dict(reversed(given.items()))
        assert backward.open(id=opened.id, **{field: turned}) == opened
        backward.settle(opened.id, **stream.settlement(t, opened.action))


@pairings()
def test_sleepers_have_no_say_and_spoil_nothing(task, algorithm):
    stream, learner = Stream.random(task, 40, asleep=0.4), new(task, algorithm)
    for t, opened in enumerate(stream.play(learner)):
        assert opened.weights.keys() == stream.awake(t).keys()
        assert_sound(opened, task, algorithm)
    assert_sound(learner.describe(), task, algorithm)


@pairings("vote", "forecast", "probability", "quantiles")
def test_null_is_the_same_as_left_out(task, algorithm):
    given = Stream(task, [[0.2, np.nan, 0.7]]).opening(0)["predictions"]
    assert new(task, algorithm).predict({**given, "e1": None}) == new(task, algorithm).predict(given)


@pairings()
def test_the_only_expert_with_weight_may_sleep(task, algorithm):
    stream = Stream(task, [[0, 1, 1]] * 60 + [[np.nan, 0.2, 0.8]] * 2)
    for opened in stream.play(new(task, algorithm))[-2:]:
        assert opened.weights.keys() == {"e1", "e2"}
        assert_sound(opened, task, algorithm)


@pairings()
@pytest.mark.parametrize("kind", ["alone", "twins", "all right"])
def test_experts_that_cannot_be_told_apart_keep_even_weights(task, algorithm, kind):
    stream = Stream(task, np.zeros((30, 3))) if kind == "all right" else Stream.random(task, 30, experts=1)
    if kind == "twins":
        stream.names, stream.predictions = ["e0", "e1"], stream.predictions.repeat(2, axis=2)
        stream.outcomes = stream.outcomes.repeat(2 if task in PICKING else 1, axis=1)
    weights = stream.replay(algorithm).weights()
    assert np.isfinite(weights).all()
    # A bandit never sees that its experts lost alike, and some rules' coefficients need not sum to 1.
    if task != "bandit" or kind == "alone":
        even = 1 / len(weights) if algorithm_of(task, algorithm).convex else weights[0]
        assert weights == pytest.approx([even] * len(weights))


@pairings("forecast", "quantiles", "choice", where=tuning_free)
@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e9, 0), (1, 273.15)])
def test_units_change_no_weight(task, algorithm, factor, shift):
    stream = Stream.random(task, 50, asleep=0.1)
    expected = stream.replay(algorithm).weights()
    stream.predictions, stream.outcomes = stream.predictions * factor + shift, stream.outcomes * factor + shift
    if task == "choice":
        stream.predictions *= 0
    assert stream.replay(algorithm).weights() == pytest.approx(expected, abs=1e-6)


@pairings("forecast", "quantiles", "choice", where=tuning_free)
def test_the_largest_and_smallest_numbers_stay_finite(task, algorithm):
    stream, learner = Stream.random(task, 24), new(task, algorithm)
    scales = np.tile([1, 5e48, 1e-300, -5e48, 0, 1e-160], 4)
    stream.predictions *= scales[:, None, None]
    stream.outcomes *= np.roll(scales, 1)[:, None]
    for opened in stream.play(learner):
        assert_sound(opened, task, algorithm)
    assert math.isfinite(learner.report().regret)


@pairings("forecast")
def test_the_percentage_loss_takes_negative_outcomes_and_refuses_zero(task, algorithm):
    learner = new(task, algorithm, ["near", "far"], loss="percentage")
    for name in "123":
        learner.open({"near": -101, "far": -150}, id=name)
    with pytest.raises(InvalidError, match="divides by the outcome"):
        learner.settle("1", 0)
    assert learner.settle("1", -100).loss == pytest.approx(0.255)
    learner.settle("2", -100)
    assert learner.predict({"near": -101, "far": -150}).action > -125.5
    if algorithm_of(task, algorithm).convex:  # Otherwise an intercept may explain a constant error.
        assert learner.weights["near"] > learner.weights["far"]


@pairings()
def test_asking_changes_nothing(task, algorithm):
    stream, asked = Stream.random(task, 8), new(task, algorithm)
    for t, expected in enumerate(stream.play(new(task, algorithm))):
        answers = [asked.predict(**stream.opening(t)) for _ in range(10)]
        assert all((answer.action, answer.weights) == (expected.action, expected.weights) for answer in answers)
        assert stream.play(asked, [t]) == [expected]


@pairings()
def test_late_and_unordered_outcomes_go_to_their_own_rounds(task, algorithm):
    stream, learner = Stream.random(task, 4), new(task, algorithm)
    opened = [learner.open(id=str(t), **stream.opening(t)) for t in range(4)]
    losses = {t: learner.settle(str(t), **stream.settlement(t, opened[t].action)).loss for t in (2, 0, 3)}
    assert learner.void("1").status == "void"
    for t, loss in losses.items():
        assert loss == pytest.approx(stream.true_loss(t, opened[t].action))
    assert learner.report().loss == pytest.approx(sum(losses.values()))
    with pytest.raises(ConflictError, match="voided"):
        learner.settle("1", **stream.settlement(1, opened[1].action))
    with pytest.raises(NotFoundError):
        learner.settle("never", **stream.settlement(1, opened[1].action))


@pairings()
def test_the_report_gives_the_true_loss(task, algorithm):
    stream, learner = Stream.random(task, 30), new(task, algorithm)
    loss = sum(stream.true_loss(t, opened.action) for t, opened in enumerate(stream.play(learner)))
    report = learner.report()
    assert (report.rounds, report.loss) == (30, pytest.approx(loss))
    assert report.regret == pytest.approx(report.expected_loss - min(report.expert_losses.values()))
    assert report.guarantee.holds if report.guarantee.applies else report.guarantee.reason


@pairings()
def test_a_newcomer_that_is_best_gains_the_lead(task, algorithm):
    random = np.random.default_rng(1)
    errors = np.column_stack([random.uniform(0.3, 1, (1100, 2)), np.where(np.arange(1100) < 500, np.nan, 0)])
    stream, learner = Stream(task, errors), new(task, algorithm, NAMES[:2], new_experts="add")
    stream.play(learner)
    report = learner.report()
    assert [expert.rows for expert in report.experts] == [1100, 1100, 600]
    assert_guaranteed(report, task, algorithm)
    if not algorithm_of(task, algorithm).contrarian:
        assert max(learner.weights, key=learner.weights.get) == "e2"


@pairings()
def test_an_expert_thousands_of_mistakes_behind_comes_back(task, algorithm):
    weights = Stream(task, [[0, 1]] * 5_000 + [[1, 0]] * 6_000).replay(algorithm).weights()
    assert np.isfinite(weights).all()
    if task != "bandit" and not algorithm_of(task, algorithm).contrarian:
        assert weights[1] > weights[0]


@pairings()
@pytest.mark.parametrize("rounds_awake", [0, 30])
def test_sleeping_earns_no_weight(task, algorithm, rounds_awake):
    shares = []
    for seed in range(40):
        errors = np.random.default_rng(seed).random((30 + rounds_awake, 4))
        errors[:30, 3] = np.nan
        shares.append(Stream(task, errors, seed).replay(algorithm).weights()[3])
    # Average is 0.25. ML-Poly gives nothing without regret, and BOA favours a short record up to twofold.
    assert (0.1 if rounds_awake else 0) <= np.mean(shares) < (0.5 if rounds_awake else 0.35)


@pairings("quantiles")
def test_quantiles_never_cross(task, algorithm):
    learner = new(task, algorithm, ["low", "high"], loss_range=[0, 100])
    for t in range(5):
        action = learner.open({"low": [None, 1, 2], "high": [50, 60, None]}, id=str(t)).action
        assert action == sorted(action)
        learner.settle(str(t), 20)
    with pytest.raises(InvalidError, match=r"nobody is awake at the level 0\.25"):
        learner.open({"low": [None, 1, 2]})


@pairings("forecast", "probability", "quantiles")
def test_blocks_of_any_length_learn_from_the_outcomes_present(task, algorithm):
    stream, learner, first, loss = Stream.random(task, 72), new(task, algorithm), 0, 0.0
    for size in (23, 24, 25):
        rows = range(first, first := first + size)
        opened = learner.open({name: [stream.opening(t)["predictions"][name] for t in rows] for name in NAMES})
        assert len(opened.action) == size
        outcome = [None if t % 6 == 0 else stream.settlement(t, None)["outcome"] for t in rows]
        assert_sound(learner.settle(opened.id, outcome), task, algorithm)
        loss += sum(stream.true_loss(t, action) for t, action in zip(rows, opened.action, strict=True) if t % 6)
    report = learner.report()
    assert (report.rounds, report.rows, report.loss) == (3, 60, pytest.approx(loss))
    assert_guaranteed(report, task, algorithm)


@pairings("probability")
def test_a_probability_of_zero_for_what_happens_costs_a_finite_log_loss(task, algorithm):
    learner = new(task, algorithm, ["sure", "unsure"], loss="log")
    for t, unsure in enumerate([0.5, 0.5, 0.0, 0.5]):
        assert_sound(learner.open({"sure": 0.0, "unsure": unsure}, id=str(t)), task, algorithm)
        assert_sound(learner.settle(str(t), 1), task, algorithm)
    assert learner.report().expert_losses["sure"] == pytest.approx(-4 * math.log(1e-15))


@pairings()
def test_a_prior_is_the_first_weights(task, algorithm):
    learner = new(task, algorithm, prior={"e0": 2, "e1": 1, "e2": 1})
    weights = learner.weights
    learner.retire_expert("e0")
    assert learner.add_expert("e0").weights == weights
    assert weights["e0"] > weights["e1"] == pytest.approx(weights["e2"])


@pairings()
@pytest.mark.parametrize("others", [np.nan, 0.9], ids=["alone", "far ahead"])
def test_an_expert_may_retire_while_its_round_is_open(task, algorithm, others):
    stream = Stream(task, [[0, 0.9, 0.9]] * 30 + [[0, others, np.nan]] + [[np.nan, 0.9, 0]] * 90)
    learner = new(task, algorithm)
    stream.play(learner, range(30))
    opened = learner.open(**stream.opening(30))
    learner.retire_expert("e0")
    assert_sound(learner.settle(opened.id, **stream.settlement(30, opened.action)), task, algorithm)
    before = learner.weights
    for opened in stream.play(learner, range(31, len(stream))):
        assert_sound(opened, task, algorithm)
    if not algorithm_of(task, algorithm).contrarian:
        assert learner.weights["e2"] > min(before["e2"], 0.9)


@pairings()
def test_a_retired_expert_keeps_its_history_and_loses_its_say(task, algorithm):
    stream, learner = Stream(task, [[0.1, 0.6, 0.9]] * 5 + [[np.nan, 0.6, 0.9]] * 5), new(task, algorithm)
    stream.play(learner, range(5))
    assert_sound(learner.retire_expert("e0"), task, algorithm)
    assert learner.predict(**stream.opening(0)).left_out == ["e0"]
    assert learner.predict(**stream.opening(0)).weights.keys() == {"e1", "e2"}
    stream.play(learner, range(5, 10))
    assert learner.weights.keys() == {"e1", "e2"}
    assert learner.report().experts[0].rows == 5
    assert_sound(learner.add_expert("e0"), task, algorithm)


@pairings()
@pytest.mark.parametrize("number", [1e9, -1e9, np.nan])
def test_a_stored_leader_or_place_of_cash_is_checked_before_it_is_used(task, algorithm, number, monkeypatch):
    """The export of a pruned session holds both. Played uncompiled, an index that is out of range raises."""
    stream = Stream.random(task, 3)
    engine = Setup(LearnerSpec(experts=NAMES, **fields(task, algorithm)), stream.assets).start()
    monkeypatch.setattr(engine.kernel, "play", engine.kernel._compilation.function)
    if task == "portfolio":
        engine.change_settings(0, {**engine.design.settings, "cash": number, "max_share": 0.5})
    rounds = engine.new_rounds(np.arange(4), stream.predictions, stream.outcomes)
    with np.errstate(all="ignore"):
        engine.play(each(SERVE, np.arange(3)), rounds)
        engine.design.layout.memo(rounds.memos, engine.sizes).leader[...] = number
        engine.play(np.concatenate([each(kind, np.arange(3)) for kind in (LEARN, BOOK)]), rounds)
    assert engine.totals["rounds"].sum() == 3
