"""`better` means better than every simple rival, in a backtest, a what-if and a live session alike."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner

import hedgerow
from hedgerow import Learner
from hedgerow.cli import main
from hedgerow.tasks.evidence import fixed_test

ROWS = 400
KEYS = {
    "one series": {"time": np.arange(ROWS)},
    "two series": {"time": np.arange(ROWS) // 2, "series": ["x", "y"] * (ROWS // 2)},
    "panel": {"time": np.arange(ROWS) + 1, "cutoff": np.arange(ROWS)},
}


def forecasts(errors, keys="one series", bias=0):
    rng = np.random.default_rng(0)
    outcome = rng.normal(100, 10, ROWS)
    experts = {f"e{place}": outcome + rng.normal(bias, error, ROWS) for place, error in enumerate(errors)}
    return pd.DataFrame({**KEYS[keys], **experts, "outcome": outcome})


def verdict_on(table, algorithm="mlpol", **options):
    [result] = hedgerow.backtest(table, algorithm=algorithm, **options).results
    assert (result.versus_baseline.verdict == "better") == (result.versus_rivals.verdict == "better")
    return result.versus_rivals


def played(table, delay=0, **spec):
    names = [name for name in table if name not in ("time", "outcome")]
    learner, rows = (
        Learner(experts=names, **{"task": "forecast", "algorithm": "mlpol"} | spec),
        table.to_dict("records"),
    )
    for t in range(len(rows) + delay):
        if t < len(rows):
            learner.open({name: rows[t][name] for name in names if pd.notna(rows[t][name])}, id=str(t))
        if t >= delay:
            learner.settle(str(t - delay), rows[t - delay]["outcome"])
    return learner


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize(
    ("errors", "beaten"),
    [((0, 0, 30), ["mean"]), ((0.1, 10, 10), ["mean", "median"]), ((1, 1, 1), ["median", "leader"])],
)
def test_beating_only_some_rivals_is_not_better(keys, errors, beaten):
    found = verdict_on(forecasts(errors, keys), experts=["e0", "e1", "e2"])
    assert (found.verdict != "better", found.beaten) == (True, beaten)
    assert found.rival not in beaten


def test_series_whose_times_alternate_are_tested_in_the_order_of_time():
    table = forecasts((1, 2, 3))
    first, second = (verdict_on(table.assign(series=[*names] * (ROWS // 2))) for names in ("xy", "yx"))
    assert 0 < first.tests["leader"].p_value == pytest.approx(second.tests["leader"].p_value, rel=1e-9, abs=0)


@pytest.mark.parametrize("keys", KEYS)
def test_removing_a_bias_that_all_share_is_better(keys):
    found = verdict_on(forecasts((1, 1, 1), keys, bias=3), "auto")
    assert found.reason == "auto beat the mean, the median and the leader so far by more than noise."


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("stray", [lambda rng: rng.normal(130, 5, ROWS), lambda rng: 100.0])
def test_a_stray_column_cannot_earn_better(keys, stray):
    """No rule can beat the mean of these two, but with the stray it beats the mean, the median and the leader."""
    table = forecasts((1, 1), keys).assign(stray=stray(np.random.default_rng(1)))
    found = verdict_on(table, "auto", experts=["e0", "e1", "stray"])
    assert (found.verdict, found.beaten) == ("noise", ["mean", "median", "leader"])
    assert "did not beat the mean of only those experts that beat a constant" in found.reason


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 7])
def test_the_rivals_know_no_more_than_the_learner(delay):
    """The best expert changes half way, and a third one often sleeps."""
    table = forecasts((1, 2, 1.5))[:120]
    table.loc[30:, "e0"] += 3
    table.loc[::3, "e2"] = np.nan
    said, outcomes = table.filter(regex=r"e\d").to_numpy(), table[["outcome"]].to_numpy()
    losses, of_median = (said - outcomes) ** 2, (np.nanmedian(said, axis=1) - outcomes[:, 0]) ** 2
    followed = []
    for t in range(len(table)):
        known = max(t - delay, 0)
        credits = np.nansum(np.array(followed[:known])[:, None] - losses[:known], axis=0) + 0 * said[t]
        followed.append(losses[t, np.nanargmax(credits)] if known else of_median[t])
    of_mean = (np.nanmean(said, axis=1) - outcomes[:, 0]) ** 2
    expected = {"mean": of_mean, "median": of_median, "leader": followed}
    learner = played(table, delay)
    for found in (
        verdict_on(table, delay=delay),
        learner.report().versus_rivals,
        learner.what_if(algorithm="boa").results[0].versus_rivals,
    ):
        assert found.scores == pytest.approx({name: np.mean(own) ** 0.5 for name, own in expected.items()})
    report = learner.report()
    best = min(report.versus_rivals.scores.values())
    assert report.versus_rivals.lead == pytest.approx((best - report.score) / max(best, report.score))
    assert learner.report(last=50).versus_rivals.scores["median"] == pytest.approx(of_median[-50:].mean() ** 0.5)


@pytest.mark.slow
def test_the_plain_majority_among_many_labels():
    rng = np.random.default_rng(3)
    votes, outcomes = (
        np.where(rng.random((150, 6)) < 0.3, np.nan, rng.integers(4, size=(150, 6))),
        rng.integers(4, size=150),
    )
    votes[:, 0] = outcomes[::-1]
    majority = [np.bincount(row[~np.isnan(row)].astype(int)).argmax() for row in votes]
    table = pd.DataFrame(votes, columns=list("abcdef")).assign(outcome=outcomes)
    found = played(table, task="vote", algorithm="halving", labels=[0, 1, 2, 3]).report().versus_rivals
    assert found.scores["majority"] == pytest.approx(np.mean(majority != outcomes))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["crowd_dogs", "models_large"])
def test_a_rule_below_the_plain_majority_is_not_better(data, name):
    found = verdict_on(
        pl.read_parquet(data / "votes" / f"{name}.parquet").drop("subject", strict=False), "weighted_majority"
    )
    assert (found.rival, found.lead < 0, found.verdict != "better") == ("majority", True, True)


@pytest.mark.parametrize("keys", ["one series", "two series"])
def test_the_test_is_of_each_periods_gain(tmp_path, keys):
    table = forecasts((1, 2, 3), keys)
    table.loc[[10, 11], "outcome"] = np.nan
    found = hedgerow.backtest(table, algorithm="mlpol", save=tmp_path / "actions.csv")
    actions = pd.read_csv(tmp_path / "actions.csv").action.to_numpy()
    table = table.sort_values(list(reversed(KEYS[keys])))
    gains = (table.filter(regex=r"e\d").median(axis=1) - table.outcome) ** 2 - (actions - table.outcome) ** 2
    expected = fixed_test(gains.dropna().groupby(table.time).sum().to_numpy(), 0)
    assert found.results[0].versus_median.model_dump() == pytest.approx({"gain": gains.mean(), **expected})


def test_tests_on_threads_find_the_same(monkeypatch):
    alone = verdict_on(forecasts((1, 2, 3)))
    monkeypatch.setattr("hedgerow.history.backtest.ranking._THREADED_PERIODS", 1)
    assert verdict_on(forecasts((1, 2, 3))) == alone


def test_a_learner_that_plays_a_rival_gains_nothing_by_rounding():
    table = forecasts((1,)).assign(e1=lambda table: table["e0"], e2=lambda table: table["e0"])
    assert {test.p_value for test in verdict_on(table).tests.values()} == {1}


@pytest.mark.parametrize("keys", KEYS)
def test_each_expert_has_its_own_score_over_the_rows_it_was_awake_in(keys):
    table = forecasts((3, 1, 2), keys)
    table.loc[::4, "e2"] = np.nan
    errors = table.filter(regex=r"e\d").sub(table["outcome"], axis=0)
    expected = [
        (name, errors[name].count(), pytest.approx((errors[name] ** 2).mean() ** 0.5)) for name in ("e1", "e2", "e0")
    ]
    assert [
        (each.name, each.rows, each.score) for each in hedgerow.backtest(table, algorithm="mlpol").experts
    ] == expected


def test_the_command_says_which_rivals_were_not_beaten(tmp_path):
    forecasts((0, 0, 30)).to_csv(tmp_path / "table.csv", index=False)
    options = ["--algorithm=mlpol", *(f"--experts=e{place}" for place in range(3))]
    shown = CliRunner().invoke(main, ["backtest", str(tmp_path / "table.csv"), *options]).output
    assert "mlpol beat the mean, but did not beat the median or the leader so far" in shown
    assert any(line.split()[:1] == ["e2"] for line in shown.splitlines())


@pytest.mark.parametrize(("delay", "tries"), [(0, 1), (3, 4)])
def test_a_hopeless_arm_cannot_earn_a_bandit_better(delay, tries):
    table = pd.DataFrame({"time": range(200), "a": 0.25, "b": 0.25, "stray": 1.0})
    found = verdict_on(table, "auto", task="bandit", delay=delay)
    assert found.scores["leader"] == pytest.approx(0.25 + 0.75 * tries / 200)
    assert (found.beaten, found.verdict != "better") == (["average_expert"], True)
