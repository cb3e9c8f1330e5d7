"""Backtests of panels. Expected figures are worked out here from the actions, or are the data's published ones."""

import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from scipy.stats import binom

import hedgerow
from hedgerow.cli import main
from hedgerow.errors import InvalidError
from tests.panels.hubs import write_hub
from tests.panels.walks import walks

KEYS = ["series", "cutoff", "time"]


@pytest.fixture
def run(tmp_path):
    def run(table, algorithm="mlpol", **options):
        found = hedgerow.backtest(table, algorithm=algorithm, save=tmp_path / "saved.parquet", **options)
        return found, pl.read_parquet(tmp_path / "saved.parquet")

    return run


def score(found, name):
    return next(benchmark.mean_loss for benchmark in found.benchmarks if benchmark.name == name)


def test_on_random_walks_nothing_beats_the_last_value():
    table = walks(series=40, cutoffs=100, horizons=6)
    found = hedgerow.backtest(table, algorithm=["auto", "mlpol"])
    last = float(((table["last"] - table["outcome"]) ** 2).mean())
    assert found.panel
    assert all(result.mean_loss > 0.995 * last for result in found.results)


@pytest.mark.parametrize("algorithm", ["auto", "mlpol"])
def test_outcomes_after_a_cutoff_change_no_action_at_or_before_it(run, algorithm):
    table = walks()
    changed = table.with_columns(outcome=pl.col("outcome") + 50 * (pl.col("time") > 8))
    before, after = (run(each, algorithm, coverage=0.8)[1].drop("outcome", "loss") for each in (table, changed))
    assert before.filter(pl.col("cutoff") <= 8).equals(after.filter(pl.col("cutoff") <= 8))
    assert not before.filter(cutoff=9).equals(after.filter(cutoff=9))


def test_the_order_of_rows_changes_nothing(run):
    table = walks()
    assert run(table)[1].sort(KEYS).equals(run(table.sample(fraction=1, shuffle=True, seed=1))[1].sort(KEYS))


def test_a_revision_counts_from_when_it_became_known_and_then_as_if_it_had_come_first(run):
    table = walks()
    truth = table.select("series", "time", "outcome", as_of="time").unique()
    early = pl.col("time") <= 5
    vintages = pl.concat(
        [
            truth.with_columns(pl.col("outcome") + 9 * early),
            truth.filter(early).with_columns(as_of=pl.lit(10, pl.Int64)),
        ]
    )
    revised, right, wrong = (
        run(table.drop("outcome"), outcomes=each)[1]
        for each in (vintages, truth, vintages.filter(pl.col("as_of") == pl.col("time")))
    )
    late = revised["cutoff"] >= 10
    assert revised.filter(~late)["action"].equals(wrong.filter(~late)["action"])
    assert revised.filter(late)["action"].equals(right.filter(late)["action"])
    assert not revised["action"].equals(right["action"])
    assert revised["outcome"].equals(table["outcome"])


def test_the_measures_are_those_of_the_saved_actions(run):
    table = walks().with_columns(outcome=pl.when(pl.col("time") < 15).then("outcome"))
    found, saved = run(table, coverage=0.8, actions=True)
    rows = saved.join(table, KEYS).drop_nulls("outcome").with_columns(error=pl.col("action") - pl.col("outcome"))
    median = pl.concat_list("last", "average", "raised").list.median()
    expected = {
        "rows": pl.len(),
        "mae": pl.col("error").abs().mean(),
        "rmse": (pl.col("error") ** 2).mean().sqrt(),
        "bias": pl.col("error").mean(),
        "relative_to_median": (pl.col("error") ** 2).sum() / ((median - pl.col("outcome")) ** 2).sum(),
    }
    [result] = found.results
    for measures, part in [
        (result.measures, rows),
        (result.by_horizon[1], rows.filter(pl.col("time") - pl.col("cutoff") == 2)),
        (found.series[2].results[0].measures, rows.filter(series=found.series[2].series)),
    ]:
        assert measures.model_dump(include=set(expected)) == pytest.approx(part.select(**expected).row(0, named=True))
        assert measures.coverage == {"0.8": pytest.approx(part["outcome"].is_between(part["low"], part["high"]).mean())}
    last = next(group for group in found.by_expert if group.expert == "last")
    assert last.mae == pytest.approx((rows["last"] - rows["outcome"]).abs().mean())
    assert (found.rows, found.table.open_periods) == (len(rows), 3)
    assert [row.action for row in result.forecasts] == saved["action"].to_list()


def test_the_best_mix_is_one_for_all_series(run):
    table = walks().drop("raised")
    gap, miss = (table["last"] - table["average"]).to_numpy(), (table["outcome"] - table["average"]).to_numpy()
    share = np.clip(gap @ miss / (gap @ gap), 0, 1)
    assert score(run(table)[0], "best_mix") == pytest.approx(np.mean((miss - share * gap) ** 2))


def test_the_test_counts_cutoffs_and_not_rows(run):
    assert run(walks(series=300, cutoffs=5, horizons=1))[0].results[0].versus_baseline.verdict == "too short"
    one = walks(series=1, cutoffs=40, horizons=1)
    copies = pl.concat(one.with_columns(series=pl.lit(f"copy {number}")) for number in range(20))
    tests = [run(table, learn_by="series")[0].results[0].versus_baseline for table in (one, copies)]
    assert tests[0].statistic == pytest.approx(tests[1].statistic)


def test_a_hub_is_backtested_by_one_command(tmp_path):
    hub, saved = write_hub(tmp_path / "hub", rounds=6), tmp_path / "saved.csv"
    arguments = ["backtest", hub, "--outcomes", hub / "truth.csv", "--algorithm", "auto", "--save", saved]
    assert "auto, by horizon" in CliRunner().invoke(main, list(map(str, arguments))).output
    [result] = json.loads(CliRunner().invoke(main, [*map(str, arguments), "--json"]).output)["results"]
    assert [group["horizon"] for group in result["by_horizon"]] == [0, 1]
    y, low, middle, high = pl.read_csv(saved).drop_nulls("outcome").select("outcome", "^action:.*$").to_numpy().T
    # Bracher, Ray, Gneiting and Reich's definition, for the median and one interval of 80%.
    interval = high - low + 2 / 0.2 * (np.maximum(low - y, 0) + np.maximum(y - high, 0))
    assert result["measures"]["wis"] == pytest.approx(np.mean(0.5 * np.abs(y - middle) + 0.1 * interval) / 1.5)
    assert result["measures"]["coverage"] == {"0.8": pytest.approx(np.mean((low <= y) & (y <= high)))}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table.drop("outcome"), {}, "No forecast has an outcome"),
        (
            lambda table: table,
            {"outcomes": {"series": ["x"], "time": [1], "outcome": [1]}},
            "No outcome is of a series",
        ),
        (lambda table: table, {"outcomes": {"series": ["x"], "time": [1]}}, "In the outcomes: None of the columns"),
        (lambda table: table, {"block": "1d"}, "`block` does not apply"),
        (lambda table: table, {"task": "vote"}, "the table is a panel"),
        (lambda table: table.with_columns(outcome=0.0), {"loss": "percentage"}, r"Row \d+ \(series"),
    ],
)
def test_refusals(run, change, options, message):
    with pytest.raises(InvalidError, match=message):
        run(change(walks()), **options)


@pytest.mark.parametrize(
    ("name", "mean"), [("station_temperature", 0.996), ("tourism_quarterly", 1.208), ("intraday_load", 1.053)]
)
def test_real_panels_give_the_published_ratio_of_mean_to_median(data, name, mean):
    found = hedgerow.backtest(data / "panels" / name / "forecasts.parquet", algorithm="mlpol")
    ratios = [score(each, "mean") / score(each, "median") for each in found.series or [found]]
    assert np.exp(np.log(ratios).mean() / 2) == pytest.approx(mean, abs=1e-3)


def test_breaches_are_given_by_series(run):
    table = walks(series=3, cutoffs=40, horizons=1)
    found, saved = run(table, loss="pinball", level=0.05)
    for each in found.series:
        own = saved.filter(series=each.series)
        count, breaches = (own["outcome"] < own["action"]).sum(), each.results[0].measures.breaches
        assert (breaches["count"], breaches["verdict"]) == (count, "too many")
        assert breaches["p_value"] == pytest.approx(2 * binom.sf(count - 1, 40, 0.05))
