import csv
import json
import math
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

from hedgerow import Learner
from hedgerow.contract.backtests import Backtest, BacktestOptions
from hedgerow.errors import InvalidError, TooLargeError, parse
from hedgerow.history.backtest import backtest
from hedgerow.history.backtest.plan import start_compiling
from hedgerow.history.backtest.ranking import Contest
from hedgerow.learning.algorithms import algorithms_for
from hedgerow.learning.engine.compiler import Kernel
from hedgerow.tasks import TASKS
from tests.streams import PICKING

OF_ONE_TABLE = [task for task in TASKS if task != "positions"]
EXPERTS = ["ann", "bob", "cy"]
LEVELS = [0.1, 0.5, 0.9]
FIELDS = {"forecast": {"coverage": 0.8}, "portfolio": {"fee": 0.002, "inertia": 0.3, "max_share": 0.7}}


@pytest.fixture
def run(tmp_path):
    """Backtests a path, a frame or CSV text, and checks the answer's shape."""

    def run(table, **options):
        path = tmp_path / "table.csv"
        if isinstance(table, str | pd.DataFrame):
            path.write_text(table if isinstance(table, str) else table.to_csv(index=False))
            table = path
        done = backtest(table, parse(BacktestOptions, options))
        Backtest.model_validate_json(json.dumps(done.answer, allow_nan=False))
        return done

    return run


def by_name(answer):
    return {entry.get("algorithm") or entry["name"]: entry for entry in answer["results"] + answer["benchmarks"]}


def table_for(task, seed, periods=14, size=2):
    """Periods of `size` rows, in which the last expert often sleeps. Every loss is within [0, 1].

    No asset sleeps, since a table knows of a halt one row later than a live caller. tests/trading compares those.
    """
    rng, rows = np.random.default_rng(seed), periods * size
    frame = pd.DataFrame({"time": np.arange(rows) // size + 1})
    asleep = np.where(np.random.default_rng(0).random(rows) < 0.3 * (task != "portfolio"), np.nan, 0)
    for expert, gaps in zip(EXPERTS, (0, 0, asleep), strict=True):
        values = rng.uniform(0.1, 0.8, rows).round(3) + gaps
        if task == "quantiles":
            for level in LEVELS:
                frame[f"{expert}:{level}"] = values + level / 5
        else:
            frame[expert] = values.round() if task == "vote" else values + 0.55 * (task == "portfolio")
    if task not in PICKING:
        frame["outcome"] = rng.random(rows).round(0 if task in ("vote", "probability") else 3)
    return frame


def live(spec, frame, delay):
    """What a session answers when it is sent the table's periods, and its report."""
    task, learner, answers, waiting = spec["task"], Learner(**spec), [], []

    def said(row, expert):
        if task == "quantiles":
            values = [row[f"{expert}:{level}"] for level in LEVELS]
            return None if math.isnan(values[0]) else values
        value = row[expert]
        return None if math.isnan(value) else value

    def rounds_of(rows):
        if task in ("forecast", "probability", "quantiles"):
            opened = learner.open({expert: [said(row, expert) for row in rows] for expert in EXPERTS})
            yield opened, {"outcome": [row["outcome"] for row in rows]}
            return
        for row in rows:
            values = {expert: row[expert] for expert in EXPERTS if not math.isnan(row[expert])}
            opened = learner.open(values) if task == "vote" else learner.open(awake=list(values))
            if task == "bandit":
                yield opened, {"loss": values[opened.action]}
            else:
                yield opened, {"losses": values} if task == "choice" else {"outcome": row.get("outcome", values)}

    def settle():
        for opened, outcome in waiting.pop(0):
            learner.settle(opened.id, **outcome)

    for _, period in frame.groupby("time"):
        waiting.append(list(rounds_of(period.to_dict("records"))))
        answers += [opened.model_dump(exclude_defaults=True, exclude={"id", "period"}) for opened, _ in waiting[-1]]
        if len(waiting) > delay:
            settle()
    while waiting:
        settle()
    return answers, learner


def served(result):
    return [{key: value for key, value in round.items() if key not in ("id", "loss")} for round in result["rounds"]]


@pytest.mark.slow
@pytest.mark.parametrize("task", OF_ONE_TABLE)
def test_every_algorithm_gives_the_actions_of_a_live_session(run, task):
    frame = table_for(task, seed=1)
    answer = run(frame, task=task, delay=2, seed=7, actions=True, **FIELDS.get(task, {})).answer
    assert {result["algorithm"] for result in answer["results"]} == set(algorithms_for(task))
    for result in answer["results"]:
        answers, learner = live(result["spec"], frame, delay=2)
        report = learner.report()
        assert served(result) == answers, result["algorithm"]
        assert result["weights"] == learner.weights
        if task == "portfolio":
            assert result["score"] == pytest.approx(report.metrics["wealth"])
        else:
            assert result["drawn_mean_loss"] == pytest.approx(report.loss / report.rows)
        if task not in ("portfolio", "bandit"):
            assert result["mean_loss"] == pytest.approx(report.expected_loss / report.rows)
        if task != "bandit":
            baseline = report.metrics["even_rebalancing"]["wealth"] if task == "portfolio" else report.baseline_score
            assert by_name(answer)[answer["baseline"]]["score"] == pytest.approx(baseline)


@pytest.mark.slow
@pytest.mark.parametrize("task", OF_ONE_TABLE)
@pytest.mark.parametrize("seed", range(4))
def test_no_backtest_looks_ahead(run, task, seed):
    rng = np.random.default_rng(seed)
    delay, size, changed = int(rng.integers(4)), int(rng.integers(1, 4)), int(rng.integers(1, 8))
    frame, other = table_for(task, seed, size=size), table_for(task, seed + 100, size=size)
    # The outcomes change from one period on, and the predictions too once those outcomes are known.
    outcomes, altered = EXPERTS if task in PICKING else ["outcome"], frame.copy()
    altered.loc[frame["time"] >= changed, outcomes] = other[outcomes]
    altered.loc[frame["time"] > changed + delay] = other
    options = {"task": task, "delay": delay, "actions": True, **FIELDS.get(task, {})}
    before, after = (by_name(run(table, **options).answer) for table in (frame, altered))
    for name in algorithms_for(task):
        safe = (changed + delay) * len(before[name]["rounds"]) // 14
        assert served(before[name])[:safe] == served(after[name])[:safe], name
    assert any(served(before[name])[safe:] != served(after[name])[safe:] for name in algorithms_for(task))


@pytest.mark.parametrize("task", OF_ONE_TABLE)
@pytest.mark.parametrize("actions", [False, True])
def test_short_stretches_give_the_same_answer(run, monkeypatch, task, actions):
    """Rounds stay open from one stretch to the next, and one of them for good."""
    frame = table_for(task, seed=11, periods=30)
    if task not in PICKING:
        frame.loc[frame["time"] == 9, "outcome"] = np.nan
    options = {"task": task, "delay": 3, "actions": actions, **FIELDS.get(task, {})}
    whole = run(frame, **options).answer
    monkeypatch.setattr("hedgerow.history.backtest.trial._STRETCH_BYTES", 300)
    assert run(frame, **options).answer == whole


def test_a_loss_out_of_range_in_a_later_stretch_is_located(run, monkeypatch):
    monkeypatch.setattr("hedgerow.history.backtest.trial._STRETCH_BYTES", 100)
    frame = table_for("choice", seed=12, periods=30)
    frame.loc[50, "bob"] = 7
    with pytest.raises(InvalidError, match=r"Row 52: expert 'bob' has a gain of 7, outside .*gain_range \[0, 1\]"):
        run(frame, gains=True, gain_range="0,1", algorithm=["multiplicative_weights"])


def many_labels(rows):
    labels = np.char.add("label", (np.arange(rows) % 1_000).astype(str))
    return pd.DataFrame({"ann": labels, "bob": labels, "cy": labels[::-1], "outcome": labels})


def test_the_probabilities_of_settled_votes_are_not_kept(run):
    rows = 10_000
    run(many_labels(1_000), algorithm=["auto"])  # Loads the kernel.
    tracemalloc.start()
    try:
        assert run(many_labels(rows), algorithm=["auto"]).answer["rows"] == rows
        assert tracemalloc.get_traced_memory()[1] < 8 * rows * 1_000 / 3
    finally:
        tracemalloc.stop()


def test_only_work_that_keeps_every_probability_is_limited_by_rows_times_labels(run, monkeypatch, tmp_path):
    monkeypatch.setattr("hedgerow.limits.TABLE_CELLS", 1_000_000)
    table = many_labels(2_000)
    found, labels = run(table, algorithm=["auto"]), sorted(set(table["outcome"]))
    with pytest.raises(TooLargeError, match="2,000 rows with a probability for each of 1,000 labels"):
        found.save(tmp_path / "actions.csv")
    with pytest.raises(TooLargeError, match="Split the table"):
        Learner("vote", ["ann", "bob", "cy"], labels=labels).upload(table)
    classic = Learner("vote", ["ann", "bob", "cy"], labels=labels, algorithm="weighted_majority")
    assert classic.upload(table).rounds_settled == 2_000


def test_a_bandit_learns_nothing_from_the_losses_that_it_did_not_draw(run):
    frame = table_for("bandit", seed=2, size=1).fillna(0.5)
    first = by_name(run(frame, task="bandit", actions=True).answer)
    assert first["best_expert"]["mean_loss"] == pytest.approx(frame[EXPERTS].mean().min())
    rounds = first["tsallis_inf"]["rounds"]
    expected = np.mean([frame.loc[row, EXPERTS] @ pd.Series(round["weights"]) for row, round in enumerate(rounds)])
    assert first["tsallis_inf"]["expected_mean_loss"] == pytest.approx(expected)
    for expert in EXPERTS:
        frame.loc[[round["action"] != expert for round in rounds], expert] = 1.0
    assert by_name(run(frame, task="bandit", actions=True).answer)["tsallis_inf"]["rounds"] == rounds


@pytest.mark.parametrize(
    ("table", "figures", "precision"),
    [
        ("load_weekly", {"mlpol": 1457.476}, 0.001),
        ("load_weekly", {"boa": 1500.63, "best_expert": 1479.80, "best_mix": 1442.43}, 0.005),
        ("load_daily", {"mlpol": 1056.946}, 0.001),
        ("power_price_de", {"mlpol": 5.8855, "mean": 5.9837}, 0.00005),
        ("flu_quantiles", {"mlpol": 690.8, "median": 738.7}, 0.05),
        ("football_premier_league", {"mean": 0.57468}, 0.000005),
        ("nfl", {"mean": 0.43325, "best_expert": 0.43022}, 0.000005),
    ],
)
def test_the_published_figures(run, data, table, figures, precision):
    found = by_name(run(data / f"{table}.csv", algorithm=["mlpol", "boa"]).answer)
    assert {name: found[name]["score"] for name in figures} == pytest.approx(figures, abs=precision)


def test_operas_best_convex_mix(run, data):
    mix = by_name(run(data / "load_weekly.csv", algorithm=["mlpol"]).answer)["best_mix"]
    assert mix["weights"] == pytest.approx({"gam": 0.719, "ar": 0.201, "gbm": 0.080}, abs=0.0005)


def test_a_file_as_its_authors_published_it(run, data):
    published = data / "as_published" / "power_price_de.csv"
    with pytest.raises(InvalidError, match="block"):
        run(published, outcome="Real price")
    answer = run(published, outcome="Real price", block="1d", algorithm=["mlpol"]).answer
    frame = pd.read_csv(published, index_col=0)
    errors = frame.drop(columns="Real price").mean(axis=1) - frame["Real price"]
    assert (answer["table"]["periods"], answer["rows"]) == (10, 240)
    assert by_name(answer)["mean"]["mean_loss"] == pytest.approx((errors**2).mean())


@pytest.mark.parametrize(
    ("task", "options", "loss"),
    [
        ("forecast", {}, lambda p, y: (p - y) ** 2),
        ("forecast", {"loss": "absolute"}, lambda p, y: abs(p - y)),
        ("forecast", {"loss": "percentage"}, lambda p, y: abs(p - y) / y),
        ("forecast", {"loss": "pinball", "level": 0.8}, lambda p, y: np.maximum(0.8 * (y - p), 0.2 * (p - y))),
        ("probability", {}, lambda p, y: 2 * (p - y) ** 2),
        ("probability", {"loss": "log"}, lambda p, y: -np.log(1 - abs(p - y))),
    ],
)
def test_the_benchmarks_of_each_loss(run, task, options, loss):
    frame = table_for(task, seed=3, periods=30)
    found = by_name(run(frame, algorithm=["mlpol"], switches=30, **options).answer)
    forecasts, outcomes = frame[EXPERTS].to_numpy(), frame[["outcome"]].to_numpy()
    mean, median = (middle(forecasts, axis=1, keepdims=True) for middle in (np.nanmean, np.nanmedian))
    filled = np.where(np.isnan(forecasts), mean, forecasts)
    grid = np.array([(a, b, 200 - a - b) for a in range(201) for b in range(201 - a)]) / 200
    assert found["mean"]["mean_loss"] == pytest.approx(loss(mean, outcomes).mean())
    assert found["median"]["mean_loss"] == pytest.approx(loss(median, outcomes).mean())
    assert found["best_expert"]["mean_loss"] == pytest.approx(loss(filled, outcomes).mean(axis=0).min())
    assert 0.998 < found["best_mix"]["mean_loss"] / loss(filled @ grid.T, outcomes).mean(axis=0).min() < 1 + 1e-8
    by_period = loss(filled, outcomes).reshape(30, 2, 3).mean(axis=1)
    assert found["best_switching"]["mean_loss"] == pytest.approx(by_period.min(axis=1).mean())
    ordered = sorted(found.values(), key=lambda entry: entry["mean_loss"])
    assert [entry["rank"] for entry in ordered] == sorted(entry["rank"] for entry in ordered)


def test_an_expert_does_not_become_the_best_by_sleeping(run):
    table = "time,good,poor,dozy,outcome\n1,1,5,2,0\n2,1,5,,0\n3,1,5,,0\n4,1,5,,0\n5,1,5,,0\n"
    found = run(table, task="forecast", algorithm=["mlpol"], experts=["good", "poor", "dozy"])
    assert by_name(found.answer)["best_expert"]["expert"] == "good"


def test_a_majority_vote_breaks_ties_toward_the_earliest_label(run):
    found = by_name(run("a,b,c,outcome\n1,1,0,1\n1,0,,1\n0,1,,0\n0,0,1,0\n", algorithm=["halving"]).answer)
    assert found["majority"]["mean_loss"] == 0.25
    assert found["average_expert"]["mean_loss"] == pytest.approx((1 / 3 + 1 / 2 + 1 / 2 + 1 / 3) / 4)


def test_open_rounds_are_served_but_not_scored(run):
    table = "time,a,b,outcome\n1,1,3,2\n2,1,3,\n3,2,6,3\n4,1,3,2\n4,1,3,\n5,10,20,\n"
    answer = run(table, algorithm=["mlpol"], actions=True, switches=1).answer
    assert [round["loss"] for round in answer["results"][0]["rounds"]] == [0, None, 1, None, None]
    assert (answer["rows"], by_name(answer)["mean"]["mean_loss"]) == (2, 0.5)


def test_gains_are_negated_losses(run):
    frame = table_for("choice", seed=4)
    frame[EXPERTS] = 100 * frame[EXPERTS] - 40
    gains = run(frame, gains=True, gain_range="-40,60").answer
    losses = run(frame.assign(**{expert: -frame[expert] for expert in EXPERTS}), task="choice", loss_range=[-60, 40])
    assert (gains["unit"], gains["higher_is_better"], gains["left_out"]) == ("mean gain", True, [])
    assert {name: -entry["score"] for name, entry in by_name(gains).items()} == {
        name: entry["score"] for name, entry in by_name(losses.answer).items()
    }


@pytest.mark.slow
def test_a_portfolio_is_ranked_and_tested_after_fees(run):
    table = "time,cash,coin\n" + "".join(f"{day},1,{2 if day % 2 else 0.5}\n" for day in range(1, 41))
    found = by_name(run(table, task="portfolio", fee=0.01, switches=1).answer)
    # Halves drift to thirds every day, so each of 39 trades moves a third of the wealth.
    for name in ("even_rebalancing", "best_rebalanced"):
        assert found[name]["score"] == pytest.approx((9 / 8) ** 20 * (1 - 0.01 / 3) ** 39)
    assert [found["buy_and_hold"]["score"], found["best_asset"]["score"]] == pytest.approx([1, 1])
    assert found["best_switching"]["score"] == pytest.approx(2 * 0.98)
    rule = found["online_newton_step"]
    assert rule["versus_baseline"]["gain"] == pytest.approx(math.log(rule["score"] / found[name]["score"]) / 40)


def test_each_series_is_backtested_alone_and_copies_add_no_evidence(run):
    frames = {"north": table_for("forecast", seed=5), "south": table_for("forecast", seed=6, periods=20)}
    frames["west"] = frames["north"].assign(outcome=np.nan)
    answer = run(pd.concat(frame.assign(series=name) for name, frame in frames.items()), algorithm=["mlpol"]).answer
    north, south = (run(frames[name], algorithm=["mlpol"]).answer for name in ("north", "south"))
    assert [(each["series"], each["rows"]) for each in answer["series"]] == [("north", 28), ("south", 40), ("west", 0)]
    assert answer["series"][1]["results"][0] | {"spec": None} == south["results"][0] | {"spec": None}
    for name, entry in by_name(answer).items():
        pooled = (28 * by_name(north)[name]["mean_loss"] + 40 * by_name(south)[name]["mean_loss"]) / 68
        assert entry["mean_loss"] == pytest.approx(pooled)
    copies = run(pd.concat(frames["north"].assign(series=name) for name in "abcdef"), algorithm=["mlpol"]).answer
    assert copies["results"][0]["versus_baseline"] == pytest.approx(north["results"][0]["versus_baseline"])


def test_an_algorithm_that_does_not_fit_is_left_out_unless_it_is_named(run):
    table = "time,a,b,outcome\n1,1,1.5,1\n2,10,20,12\n"
    (left,) = run(table).answer["left_out"]
    assert left["name"] == "multiplicative_weights"
    assert left["reason"].startswith("Row 3: expert 'a' has a loss of 4")
    with pytest.raises(InvalidError, match=r"Row 3.*loss_range"):
        run(table, algorithm=["mlpol", "multiplicative_weights"])
    assert run(table, loss_range=["0", "100"]).answer["left_out"] == []

    wide = pd.DataFrame(1.01, range(2), [f"asset{number}" for number in range(501)])
    assert [left["name"] for left in run(wide, task="portfolio").answer["left_out"]] == ["online_newton_step"]
    with pytest.raises(InvalidError, match="at most 500"):
        run(wide, task="portfolio", algorithm=["online_newton_step"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"algorithm": ["halving"]}, "not one for the task"),
        ({"params": '{"eta": 1}'}, "exactly one"),
        ({"algorithm": ["fixed_share"], "params": "eta=1"}, "JSON"),
        ({"algorithm": ["fixed_share"], "params": "[1]"}, "params"),
        ({"algorithm": ["fixed_share"], "params": '{"rate": 1}'}, "takes: eta, alpha"),
        ({"fee": 0.01}, "no such field"),
        ({"coverage": 90}, "coverage"),
        ({"loss": "rmse"}, "Use one of: square"),
        ({"seed": -1}, "seed"),
        ({"loss_range": "0,nan"}, "loss_range"),
        ({"gain_range": "0,1"}, "Set `gains`"),
    ],
)
def test_a_bad_option_is_named(run, options, cause):
    with pytest.raises(InvalidError, match=cause):
        run(table_for("forecast", seed=7), **options)


def test_a_table_that_cannot_be_answered_is_refused(run):
    with pytest.raises(InvalidError, match="nothing to score"):
        run("time,a,b,outcome\n1,1,2,\n", task="forecast")
    with pytest.raises(InvalidError, match="look like returns or prices"):
        run("time,a,b\n1,0.01,0.02\n", task="portfolio")
    with pytest.raises(TooLargeError, match="actions"):
        run(table_for("forecast", seed=8, periods=20_000), actions=True)
    with pytest.raises(TooLargeError, match="actions"):
        run(many_labels(2_000), algorithm=["auto"], actions=True)


def test_an_algorithm_that_the_first_outcome_rules_out_is_not_compiled(tmp_path):
    table_for("choice", seed=13, periods=2_000).assign(ann=5).to_csv(tmp_path / "table.csv", index=False)
    program = """
from hedgerow import backtest
from hedgerow.learning.engine.compiler import Kernel

Kernel.compile = None
backtest("table.csv", task="choice", algorithm="multiplicative_weights")
"""
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels"), "HEDGEROW_ALWAYS_COMPILE": ""}
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "InvalidError: Row 2: expert 'ann' has a loss of 5" in ended.stderr


def test_auto_starts_first_and_keeps_its_place_in_the_results(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    started, names = [], ["adahedge", "auto", "boa"]
    trials = {name: [lambda name=name: started.append(name)] for name in names}
    found, _ = Contest(are_named=False).run(trials, [lambda: started.append("oracles")], 1, 1)
    assert (started, list(found)) == (["auto", "oracles", "adahedge", "boa"], names)


@pytest.mark.parametrize(
    ("size", "options", "kernels"),
    [
        (2**20, {"task": "vote"}, ["vote_auto"]),
        (2**20, {"task": "forecast", "block": "1d"}, ["forecast_auto"]),
        (2**20, {"task": "forecast", "cutoff": "made"}, ["forecast_auto_panel"]),
        (2**20, {"task": "forecast"}, []),
        (2**20, {"task": "vote", "algorithm": ["halving"]}, []),
        (2**20, {}, []),
        (1_000, {"task": "vote"}, []),
    ],
)
def test_only_a_kernel_that_will_be_needed_is_compiled_before_reading(tmp_path, monkeypatch, size, options, kernels):
    started = []
    monkeypatch.setattr(Kernel, "start_compiling", lambda kernel: started.append(kernel.name))
    (tmp_path / "table.csv").write_bytes(bytes(size))
    start_compiling(tmp_path / "table.csv", BacktestOptions(**options))
    assert started == kernels


def test_progress_counts_up_to_its_total(tmp_path):
    path, calls = tmp_path / "table.csv", []
    table_for("forecast", seed=9).to_csv(path, index=False)
    backtest(path, BacktestOptions(algorithm=["mlpol", "boa"]), lambda *call: calls.append(call))
    assert calls == [(0, 3), (1, 3), (2, 3), (3, 3)]


@pytest.mark.slow
@pytest.mark.parametrize("task", OF_ONE_TABLE)
def test_saved_actions_are_those_of_the_answer(run, tmp_path, task):
    done = run(table_for(task, seed=10, size=1), task=task, actions=True, **FIELDS.get(task, {}))
    for suffix, read in [("csv", pl.read_csv), ("parquet", pl.read_parquet)]:
        done.save(tmp_path / f"actions.{suffix}")
        lines = read(tmp_path / f"actions.{suffix}").to_dicts()
        rounds = [(result["algorithm"], round) for result in done.answer["results"] for round in result["rounds"]]
        for line, (algorithm, round) in zip(lines, rounds, strict=True):
            action = round["action"]
            action = list(action.values()) if isinstance(action, dict) else action if task == "quantiles" else [action]
            if task == "probability" and len(action) == 1:
                action = [pytest.approx(1 - action[0]), *action]
            assert (line["algorithm"], str(line["round"])) == (algorithm, round["id"])
            assert [value for name, value in line.items() if name.startswith("action")] == action
            assert line["loss"] == pytest.approx(round["loss"])
            assert {name: line[f"weight:{name}"] for name in round["weights"]} == pytest.approx(round["weights"])


def test_names_stay_text_in_a_spreadsheet(run, tmp_path):
    done = run('series,time,=1+1,"@x,""y"""\n-2+3,1,0.1,0.9\n-2+3,2,0.9,0.1\n', task="choice", algorithm=["adahedge"])
    done.save(tmp_path / "actions.csv")
    heading, *lines = csv.reader((tmp_path / "actions.csv").read_text().splitlines())
    assert heading[-2:] == ["weight:=1+1", 'weight:@x,"y"']
    assert (lines[1][0], lines[1][heading.index("action")]) == ("'-2+3", "'=1+1")
    done.save(tmp_path / "actions.parquet")
    assert pl.read_parquet(tmp_path / "actions.parquet")["action"][1] == "=1+1"
    for path, cause in [("actions.txt", r"\.csv or \.parquet"), ("missing/actions.csv", "Cannot write")]:
        with pytest.raises(InvalidError, match=cause):
            done.save(tmp_path / path)


def test_a_backtest_loads_no_server():
    code = "import sys, hedgerow.history.backtest; print(sorted({'sqlalchemy', 'fastapi', 'pandas'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
