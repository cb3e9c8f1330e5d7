"""What `auto` and the intervals do with many series and horizons."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.feeds import covered, over_the_median, play_panel, read_panel, share_of_gain
from benchmarks.harness import DATA


def panel_of(folder, truth, forecast, horizons=3):
    """`truth` is `[series, time]`, and `forecast(series, cutoff, time)` gives the experts' forecasts."""
    rows = [
        (f"s{series:03}", cutoff, time, *forecast(series, cutoff, time), truth[series, time])
        for series in range(len(truth))
        for cutoff in range(truth.shape[1] - horizons)
        for time in range(cutoff + 1, cutoff + horizons + 1)
    ]
    columns = ["series", "cutoff", "time", *"abc"[: len(rows[0]) - 4], "outcome"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "p.csv", index=False)
    return read_panel(folder / "p.csv")


def walks(folder, scales):
    """Random walks, which nothing forecasts better than their last value does."""
    rng = np.random.default_rng(0)
    truth = np.array(scales)[:, None] * (200 + rng.normal(0, 1, (len(scales), 60)).cumsum(axis=1))

    def forecast(series, cutoff, time):
        return truth[series, cutoff] + scales[series] * np.array([0, rng.normal(0, 1)])

    return panel_of(folder, truth, forecast, horizons=6)


def test_nothing_beats_the_last_value_of_a_random_walk(tmp_path):
    panel = walks(tmp_path, [1] * 40)
    errors = play_panel(panel).actions[:, 0] - panel.outcomes
    best = panel.forecasts.predictions[:, 0, 0] - panel.outcomes
    assert 0.995 < np.sqrt(np.mean(errors**2) / np.mean(best**2)) < 1.02


def test_the_unit_of_one_series_changes_nothing_for_the_others(tmp_path):
    plain, mixed = (play_panel(walks(tmp_path, [first, 1, 1]), coverage=0.9) for first in (1, 1e6))
    others = slice(len(plain.actions) // 3, None)
    assert mixed.actions[others] == pytest.approx(plain.actions[others], rel=1e-9)
    assert mixed.intervals[others] == pytest.approx(plain.intervals[others], rel=1e-9)


def test_every_horizon_is_covered_though_errors_grow_with_it(tmp_path):
    panel = walks(tmp_path, 10.0 ** (np.arange(60) % 5))
    hits = covered(panel, play_panel(panel, coverage=0.9).intervals)
    for horizon in range(1, 7):
        assert hits[panel.forecasts.horizons == horizon].mean() == pytest.approx(0.9, abs=0.03)


def test_each_series_finds_its_own_expert_and_bias(tmp_path):
    rng = np.random.default_rng(0)
    truth, biases = rng.normal(100, 20, (20, 60)), rng.normal(0, 1, 20)

    def forecast(series, cutoff, time):
        return truth[series, time] + biases[series] + np.roll([0.3, 3], series) * rng.normal(0, 1, 2)

    panel = panel_of(tmp_path, truth, forecast)
    run = play_panel(panel)
    errors = (run.actions[:, 0] - panel.outcomes)[panel.forecasts.cutoffs > 30]
    assert np.sqrt(np.mean(errors**2)) < 0.8  # The better expert of each series has 1, and the mean 1.8.
    assert run.learner.weights() == pytest.approx([0.5, 0.5], abs=0.3)


@pytest.mark.slow
@pytest.mark.skipif(not DATA.is_dir(), reason="the real tables are absent")
@pytest.mark.parametrize(("name", "bar"), [("m3_monthly", 0.945), ("intraday_load", 0.88)])
def test_real_panels_beat_the_median_and_are_covered(name, bar):
    panel = read_panel(DATA / "panels" / name / "forecasts.parquet")
    run = play_panel(panel, coverage=0.9)
    assert over_the_median(panel, run.actions) <= bar
    hits, horizons = covered(panel, run.intervals), panel.forecasts.horizons
    assert all(0.87 <= hits[horizons == horizon].mean() <= 0.93 for horizon in set(horizons))


def test_a_lone_expert_wins_every_series_and_a_break_in_one_harms_none(tmp_path):
    rng, times = np.random.default_rng(0), np.arange(90)
    truth = np.where((times + np.arange(8)[:, None]) % 10 == 9, 300.0, 100.0)

    def forecast(series, cutoff, time):
        is_broken = series == 0 and cutoff >= 60
        return *rng.normal(100, 1, 2), truth[series, time] * (1000 if is_broken else 1)

    panel = panel_of(tmp_path, truth, forecast)
    run, forecasts = play_panel(panel, coverage=0.8), panel.forecasts
    errors, is_broken = np.abs(run.actions[:, 0] - panel.outcomes), forecasts.predictions[:, 0, 2] > 1000
    is_late = forecasts.cutoffs > forecasts.cutoffs.min() + 30
    assert errors[is_late & ~is_broken].max() < 200 / 5
    assert np.abs(run.intervals[is_broken] - 100).max() < 200
    assert run.learner.benched() == pytest.approx([0, 0, 1 / 8], abs=0.05)
    bound = run.learner.bound()
    assert (bound.regrets <= bound.allowances).all()


@pytest.mark.slow
@pytest.mark.parametrize("first", [20, 41])
def test_most_of_the_gain_of_a_model_that_knows_promotions_is_had_soon_after_it_joins(first, data):
    assert share_of_gain(read_panel(data / "panels" / "retail_juice" / "forecasts.parquet"), "GBM", first) >= 0.7
