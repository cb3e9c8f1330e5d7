"""The bounds in real use: under delay, blocks, panels, sleepers, changes of experts and corrections."""

import math
from dataclasses import replace

import numpy as np
import pytest

from hedgerow import Learner
from hedgerow.contract.requests import LearnerSpec
from hedgerow.learning.engine import Engine
from hedgerow.learning.results import KEYS
from hedgerow.learning.schedule import KINDS, LEARN, SERVE, each
from hedgerow.tasks.report import guarantee
from hedgerow.tasks.setup import Setup
from tests.learning.adversaries import BOUNDED, PANELS, Duel, PanelDuel, is_built_for_delay, is_explained
from tests.streams import LEVELS, PICKING, Stream, algorithm_of, delayed, fields

KEEPERS = ["weighted_majority", "randomized_weighted_majority", "multiplicative_weights", "adahedge"]
"""The rules for votes under which a sleeper keeps its share."""
QUICK = {
    ("vote", "weighted_majority"),
    ("vote", "randomized_weighted_majority"),
    ("choice", "adahedge"),
    ("choice", "multiplicative_weights"),
    ("forecast", "auto"),
    ("forecast", "mlpol"),
    ("forecast", "auto", None),
    *(("forecast", "mlpol", learn_by) for learn_by in ("pooled", "series", "horizon", "both")),
}
"""Each pairing takes seconds to compile, so the others are slow."""


def sweep(pairings):
    return [pytest.param(*pairing, marks=() if pairing in QUICK else pytest.mark.slow) for pairing in pairings]


def choose(learner, **losses):
    return learner.settle(learner.open(awake=list(losses)).id, losses=losses)


@pytest.mark.parametrize(("task", "algorithm"), sweep(BOUNDED))
def test_no_adversary_breaks_a_bound(task, algorithm):
    """Outcomes are late only for the rules whose theorems allow for that."""
    sleeps, late = algorithm_of(task, algorithm).bounds_sleepers, is_built_for_delay(task, algorithm)
    for seed in range(2):
        for report in Duel(task, algorithm, seed, late=late, corrections=False, sleepers=sleeps, changes=sleeps).play(
            60
        ):
            promise = report.guarantee
            assert promise.holds
            assert np.isfinite([promise.bound, promise.delay_cost]).all()
            assert promise.loss == pytest.approx(report.expected_loss)
            assert promise.loss <= promise.bound + 1e-9 * (1 + abs(promise.bound))
            assert promise.bound - promise.loss == pytest.approx(promise.allowance - promise.regret, 1e-9, 1e-6)


@pytest.mark.parametrize(("task", "algorithm"), sweep(BOUNDED))
def test_late_and_corrected_outcomes_break_a_bound_by_no_more_than_they_cost(task, algorithm):
    for report in Duel(task, algorithm, 1, sleepers=False, changes=False).play(60):
        assert is_explained(report.guarantee.model_dump())


@pytest.mark.parametrize("fee", [0, 0.01])
@pytest.mark.parametrize("is_plain", [True, False])
def test_no_adversary_breaks_the_bound_of_a_portfolio_s_default(fee, is_plain):
    """It covers no delay and no sleepers, and must then say so."""
    troubles = dict.fromkeys(["late", "sleepers", "changes", "corrections"], not is_plain)
    for seed in range(3):
        for report in Duel("portfolio", "auto", seed, fee=fee, **troubles).play(60):
            assert report.guarantee.holds or (not is_plain and not report.guarantee.applies)


@pytest.mark.parametrize(("task", "algorithm", "learn_by"), sweep(PANELS))
def test_no_adversary_breaks_a_panel_s_bound(task, algorithm, learn_by):
    promises = list(PanelDuel(task, algorithm, learn_by, seed=2, late=is_built_for_delay(task, algorithm)).play(40))
    assert all(promise["holds"] and math.isfinite(promise["bound"]) for promise in promises)
    assert promises[-1]["scaled"] == (algorithm in ("mlpol", "adahedge") and learn_by in ("pooled", "horizon"))


@pytest.mark.parametrize(
    ("task", "algorithm", "memory", "right"),
    [
        *[("vote", algorithm, "scores", 1) for algorithm in KEEPERS[:3]],
        ("vote", "halving", "standing", 1),
        ("probability", "aggregating", "scores", 1),
        ("forecast", "mlpol", "regrets", 1),
        ("forecast", "mlpol", "regrets", 1e-20),
        ("forecast", "adahedge", "scores", 1e-20),
    ],
)
def test_a_rule_that_forgets_who_was_right_is_caught_at_any_scale(task, algorithm, memory, right):
    verdicts = []
    for forgets in (False, True):
        learner = Learner(task, ["a", "b", "c"], algorithm=algorithm)
        for _ in range(200):
            learner.settle(learner.open({"a": 0, "b": 0, "c": right}).id, right)
            if forgets:
                setattr(learner._session.engine.rule_state(0), memory, 1.0)
        verdicts.append(learner.report().guarantee.holds)
    assert verdicts == [True, False]


@pytest.mark.parametrize(("task", "algorithm"), sweep(BOUNDED))
def test_delay_costs_nothing_where_there_is_none(task, algorithm):
    """A portfolio cannot trade an asset that is asleep, which is a delay of its own kind."""
    sleeps = algorithm_of(task, algorithm).bounds_sleepers and task != "portfolio"
    *_, report = Duel(task, algorithm, 0, late=False, corrections=False, sleepers=sleeps, changes=False).play(60)
    assert report.guarantee.delay_cost == pytest.approx(0, abs=1e-12 * abs(report.expected_loss))


@pytest.mark.parametrize(("task", "algorithm", "learn_by"), sweep(PANELS))
def test_delay_costs_a_panel_nothing_where_there_is_none(task, algorithm, learn_by):
    *_, promise = PanelDuel(task, algorithm, learn_by, seed=2, late=False).play(20)
    assert promise["delay_cost"] == pytest.approx(0, abs=1e-12 * promise["loss"])


@pytest.mark.slow
def test_what_sorting_quantiles_gains_is_no_cost_of_delay():
    learner, random, crossings = (
        Learner("quantiles", ["a", "b"], algorithm="mlpol", levels=LEVELS),
        np.random.default_rng(0),
        0,
    )
    alone = [Learner("forecast", ["a", "b"], algorithm="mlpol", loss="pinball", level=level) for level in LEVELS]
    for _ in range(60):
        (a, b), outcome = np.sort(random.random((2, 3))).tolist(), random.random()
        learner.settle(learner.open({"a": a, "b": b}).id, outcome)
        opened = [one.open({"a": a[k], "b": b[k]}) for k, one in enumerate(alone)]
        crossings += (np.diff([round.action for round in opened]) < 0).any()
        for one, round in zip(alone, opened, strict=True):
            one.settle(round.id, outcome)
    assert crossings
    assert learner.report().loss < np.mean([one.report().loss for one in alone])
    assert learner.report().guarantee.delay_cost == pytest.approx(0, abs=1e-12)


def rows_of(duel, id):
    """What opens and settles each row of a round as a round of its own."""
    sent, outcome = duel.sent[id], duel.settled[id].get("outcome")
    if not isinstance(outcome, list):
        return [(sent, duel.settled[id])]
    predictions = sent["predictions"].items()
    return [
        ({"predictions": {name: values[k] for name, values in predictions}}, {"outcome": value})
        for k, value in enumerate(outcome)
    ]


@pytest.mark.parametrize(
    ("task", "algorithm"),
    [
        ("vote", "weighted_majority"),
        ("vote", "randomized_weighted_majority"),
        ("choice", "multiplicative_weights"),
        ("forecast", "mlpol"),
        ("probability", "aggregating"),
    ],
)
def test_the_cost_of_delay_is_what_a_twin_with_no_delay_saves(task, algorithm):
    duel = Duel(task, algorithm, 5, changes=False, experts=["e0", "e1", "e2"], prior=None)
    *_, report = duel.play(200)
    twin = Learner(**duel.fields)
    for id in duel.settled:
        for opening, settlement in rows_of(duel, id):
            twin.settle(twin.open(**opening).id, **settlement)
    assert report.expected_loss != pytest.approx(twin.report().expected_loss)
    assert report.guarantee.delay_cost == pytest.approx(report.expected_loss - twin.report().expected_loss)


def hedge(rates, losses):
    """The expected loss of exponential weights, with a rate for each row."""
    weights = np.exp(-rates[:, None] * (losses.cumsum(axis=0) - losses))
    return ((weights * losses).sum(axis=1) / weights.sum(axis=1)).sum()


def fixed_rate(losses):
    count, log_n = len(losses), math.log(losses.shape[1])
    return hedge(np.full(count, 0.2), losses), 0.2 * count + log_n / 0.2


def falling_rate(losses):
    count, log_n = len(losses), math.log(losses.shape[1])
    return hedge(2 * np.sqrt(log_n / np.arange(1, count + 1)), losses), math.sqrt(count * log_n)


def adahedge(losses):
    totals, loss, gap = np.zeros(losses.shape[1]), 0.0, 1e-200
    for row in losses:
        rate = math.log(len(row)) / gap
        weights, after = (np.exp(-rate * (sums - sums.min())) for sums in (totals, totals + row))
        mix_loss = (totals + row).min() - totals.min() - math.log(after.sum() / weights.sum()) / rate
        expected = np.average(row, weights=weights)
        totals, loss, gap = totals + row, loss + expected, gap + max(expected - mix_loss, 0)
    return loss, 2 * gap


def mlpol(losses):
    sums, squares, largest, allowance, loss = np.zeros(losses.shape[1]), 0.0, 0.0, 0.0, 0.0
    for row in losses:
        weights = np.maximum(sums, 0) / (squares + largest) if sums.max() > 0 else None
        regrets = np.average(row, weights=weights) - row
        rise = (regrets**2).max() - largest
        allowance += (regrets**2 / (regrets**2 + rise if rise > largest else squares + largest)).sum()
        sums, squares, largest = sums + regrets, squares + regrets**2, largest + max(rise, 0)
        loss += np.average(row, weights=weights)
    return loss, np.sqrt((squares + largest) * allowance)


@pytest.mark.parametrize(
    ("algorithm", "params", "formula"),
    [
        ("multiplicative_weights", {"epsilon": 0.2}, fixed_rate),
        ("multiplicative_weights", {}, falling_rate),
        ("mlpol", {}, mlpol),
    ],
)
def test_the_bound_under_delay_and_corrections_is_the_formula_alone(algorithm, params, formula):
    random, names = np.random.default_rng(1), ["a", "b", "c", "d"]
    losses, order = random.random((60, 4)), np.argsort(np.arange(60) + 8 * random.random(60))
    learner, served = Learner("choice", names, algorithm=algorithm, params=params), []
    for row in order:
        while len(served) <= row:
            served.append(list(learner.open(id=str(len(served))).weights.values()))
        learner.settle(str(row), losses=dict(zip(names, losses[row], strict=True)))
    losses[7] = losses[7, ::-1]
    learner.correct("7", losses=dict(zip(names, losses[7], strict=True)))
    learner.void("20")
    order = order[order != 20]

    undelayed, regrets = formula(losses[order])
    delay_cost, promise = (served * losses)[order].sum() - undelayed, learner.report().guarantee
    assert promise.delay_cost == pytest.approx(delay_cost)
    assert promise.bound == pytest.approx((losses[order].sum(axis=0) + regrets).min())


def late_adahedge(losses, delay):
    """The expected loss and Δ, which counts three times what the served weights lost beyond the present ones."""
    totals, gap, served = np.zeros(losses.shape[1]), 1e-200, []
    for step, t in delayed(len(losses), delay):
        rate = math.log(len(totals)) / gap
        weights = np.exp(-rate * (totals - totals.min()))
        if step == "open":
            served.append(weights / weights.sum())
            continue
        after = totals + losses[t]
        mix_loss = (
            after.min() - totals.min() - math.log(np.exp(-rate * (after - after.min())).sum() / weights.sum()) / rate
        )
        present = np.average(losses[t], weights=weights)
        totals, gap = after, gap + present - mix_loss + 3 * max(served[t] @ losses[t] - present, 0)
    return (served * losses).sum(), gap


def play_late(learner, losses, delay):
    for step, t in delayed(len(losses), delay):
        if step == "open":
            learner.open(id=str(t))
        else:
            learner.settle(str(t), losses=dict(zip("abcd", losses[t], strict=False)))
    return learner.report()


@pytest.mark.parametrize("delay", [0, 1, 7])
def test_adahedge_adds_what_delay_has_cost_to_its_gaps(delay):
    losses = np.random.default_rng(delay).random((60, 4))
    promise = play_late(Learner("choice", list("abcd")), losses, delay).guarantee
    loss, gap = late_adahedge(losses, delay)
    assert (promise.loss, promise.allowance) == pytest.approx((loss, 2 * gap))
    assert delay or (loss, 2 * gap) == pytest.approx(adahedge(losses))


def test_adahedge_s_regret_grows_like_a_square_root_when_the_lead_changes_as_fast_as_outcomes_come():
    delay, regrets = 20, []
    for rounds in (1_680, 6_720):
        turns = (np.arange(rounds) + 21) // 42 % 2 * 1.0
        promise = play_late(Learner("choice", ["a", "b"]), np.column_stack([turns, 1 - turns]), delay).guarantee
        most_gap = math.sqrt((6 * delay + 1) * rounds * math.log(2)) / 2 + 3 * delay * math.log(2) * math.log(
            4 * rounds
        )
        assert promise.holds
        assert promise.allowance <= 2 * (most_gap + 4 * delay + 9)
        regrets.append(promise.regret)
    assert regrets[1] < min(2.2 * regrets[0], 90)


@pytest.mark.parametrize("algorithm", ["weighted_majority", "randomized_weighted_majority", "adahedge"])
def test_a_cap_that_keeps_a_perfect_voter_from_winning_breaks_the_bound_and_is_named(algorithm):
    learner = Learner("vote", ["right", "b", "c"], algorithm=algorithm)
    learner.steer(bounds={"right": [0, 0.4]})
    for _ in range(300):
        learner.settle(learner.open({"right": 1, "b": 0, "c": 0}).id, 1)
    promise = learner.report().guarantee
    assert (promise.holds, promise.against, promise.delay_cost) == (False, "right", 0)
    assert promise.regret == pytest.approx(300 if algorithm == "weighted_majority" else 180, abs=1)
    assert promise.regret - promise.allowance <= promise.costs["bounds"]
    assert "cap" in promise.reason
    assert is_explained(promise.model_dump())


def test_rounds_that_another_rule_served_are_a_cost_of_the_switch():
    learner = Learner(
        "vote", ["right", "b"], algorithm="weighted_majority", params={"beta": 0.999}, prior={"right": 1, "b": 2}
    )
    for _ in range(50):
        learner.settle(learner.open({"right": 1, "b": 0}).id, 1)
    late = learner.open({"right": 1, "b": 0})
    learner.steer(params={"beta": 0.1})
    learner.settle(late.id, 1)
    promise = learner.report().guarantee
    assert (promise.holds, promise.loss, promise.costs["switch"], promise.delay_cost) == (False, 51, 50, 0)
    assert "switch" in promise.reason


def test_delay_that_breaks_a_classic_s_bound_is_named():
    learner = Learner("vote", ["right", "b", "c"], algorithm="weighted_majority")
    for round in [learner.open({"right": 1, "b": 0, "c": 0}) for _ in range(20)]:
        learner.settle(round.id, 1)
    promise = learner.report().guarantee
    assert (promise.holds, promise.regret, promise.delay_cost) == (False, 20, 18)
    assert promise.allowance == pytest.approx(math.log(3) / math.log(4 / 3))
    assert "Delay" in promise.reason


@pytest.mark.parametrize(("task", "algorithm"), sweep([pair for pair in BOUNDED if pair[1] != "halving"]))
def test_retiring_the_leader_and_adding_it_again_changes_no_bound(task, algorithm):
    stream = Stream(task, [[0, 0.9, 0.8]] * 40)
    stream.play(learner := Learner(experts=stream.names, **fields(task, algorithm)))
    before = learner.report().guarantee
    for _ in range(3):
        learner.retire_expert("e0")
        learner.add_expert("e0")
    assert learner.report().guarantee.allowance == pytest.approx(before.allowance)


@pytest.mark.parametrize(("task", "algorithm"), BOUNDED)
@pytest.mark.parametrize("fault", ["constant", "worst"])
def test_a_broken_rule_does_not_hold(task, algorithm, fault):
    """The first expert is always right, and the last always the worst. The broken rule is played uncompiled."""
    rule, stream = algorithm_of(task, algorithm), Stream(task, [[0, 0.6, 1]] * 250)
    setup = Setup(LearnerSpec(experts=stream.names, **fields(task, algorithm)))

    def weigh(state, row):
        rule.weigh(state, row)
        row.weights[:] = [0, 1, 0] if fault == "constant" else [0, 0, 1]

    def act(state, row):
        if rule.act:
            rule.act(state, row)
        if fault == "constant":
            row.action[:] = 12345 if task in ("forecast", "quantiles") else np.eye(len(row.action))[-1]
        else:
            weigh(state, row)
            row.action[: len(row.predictions)] = row.predictions[:, 2]

    broken = {"weigh": weigh} if task in PICKING or (fault == "worst" and not rule.act) else {"act": act}
    broken |= {"reconsider": act} if rule.reconsider else {}
    engine = Engine.start(replace(setup.design, algorithm=replace(rule, **broken)), 7, setup.prior)
    engine.kernel.play = engine.kernel._compilation.function
    rounds = engine.new_rounds(np.arange(len(stream) + 1), stream.predictions, stream.outcomes)
    with np.errstate(all="ignore"):
        engine.play((KINDS * np.arange(len(stream))[:, None] + [SERVE, LEARN]).ravel(), rounds)
    promise = guarantee(setup.task, engine, stream.names)
    assert promise["holds"] is False
    assert "No known cause" in promise["reason"]


@pytest.mark.slow
def test_a_panel_s_bound_sums_those_of_the_series_and_horizons_that_have_learned():
    fields = {"algorithm": "multiplicative_weights", "params": {"epsilon": 0.5}, "panel": True, "learn_by": "both"}
    setup, keys = Setup(LearnerSpec(task="forecast", experts=["a", "b"], **fields)), np.ones(2, KEYS)
    engine, keys["series"] = setup.start(), [0, 9]
    rounds = engine.new_rounds(np.arange(3), np.array([[[0.0, 1.0]]] * 2), np.zeros((2, 1)), keys=keys)
    for kind in (SERVE, LEARN):
        engine.play(each(kind, np.arange(2)), rounds)
    assert guarantee(setup.task, engine, ["a", "b"])["bound"] == pytest.approx(2 * (0.5 + math.log(2) / 0.5))


def test_a_series_of_zeros_does_not_swamp_a_panel_s_scaled_loss():
    setup = Setup(LearnerSpec(task="forecast", experts=["a", "b"], algorithm="mlpol", panel=True))
    engine = setup.start()
    rounds = engine.new_rounds(np.arange(2), np.zeros((1, 1, 2)), np.full((1, 1), 4.0), keys=np.ones(1, KEYS))
    engine.play(np.array([SERVE, LEARN]), rounds)
    assert guarantee(setup.task, engine, ["a", "b"])["loss"] == 16


def test_adahedge_counts_the_comeback_of_an_expert_whose_weight_had_underflowed():
    learner = Learner("choice", ["a", "b"], algorithm="adahedge")
    losses = np.array([*([0, 3.0**power] for power in range(12)), [1e9, 0]])
    weights = [choose(learner, a=a, b=b).weights["b"] for a, b in losses]
    assert weights[-2] == 0
    assert learner.report().guarantee.bound == pytest.approx(losses[:, 1].sum() + adahedge(losses)[1])
    assert learner.report().guarantee.holds


@pytest.mark.parametrize("algorithm", ["mlpol", "adahedge", "auto"])
@pytest.mark.parametrize(("level", "error"), [(1e9, 1), (1e12, 0)])
def test_rounding_at_a_high_level_breaks_no_bound(algorithm, level, error):
    learner = Learner("forecast", ["a", "b", "c"], algorithm=algorithm, prior={"a": 1, "b": 3, "c": 7})
    for forecast in np.random.default_rng(1).uniform(level, 2 * level, 20):
        learner.settle(learner.open(dict.fromkeys("abc", forecast)).id, forecast + error)
        assert learner.report().guarantee.holds


@pytest.mark.parametrize("algorithm", ["mlpol", "adahedge", "multiplicative_weights"])
def test_a_mix_has_no_bound_under_a_loss_that_is_not_convex(algorithm):
    promise = Learner("forecast", ["a", "b"], algorithm=algorithm, loss="qlike").report().guarantee
    assert (promise.applies, "convex" in promise.reason) == (False, True)


@pytest.mark.parametrize("algorithm", KEEPERS)
def test_a_leader_wakes_with_the_share_that_it_fell_asleep_with(algorithm):
    learner = Learner("vote", ["fir", "yew", "ash"], algorithm=algorithm)
    for _ in range(2):
        share = learner.settle(learner.open({"fir": 1, "yew": 0, "ash": 0}).id, 1).weights["fir"]
    for t in range(8):
        assert learner.settle(learner.open({"yew": 1, "ash": 0}).id, t % 2).weights["fir"] == pytest.approx(share)
    assert share > 0.6


@pytest.mark.slow
def test_a_sleeper_s_odds_beyond_a_thousand_shrink_toward_that_as_the_rate_falls():
    learner = Learner("choice", ["a", "b", "c"], algorithm="multiplicative_weights")
    for _ in range(99):
        choose(learner, a=0, b=1, c=1)
    for _ in range(300):
        weights = choose(learner, b=1, c=1).weights
    lead, kept = 99 * 2 * math.sqrt(math.log(3) / 100), math.log(1000)
    assert math.log(weights["a"] / weights["b"]) == pytest.approx(kept + (lead - kept) * math.sqrt(100 / 400))
