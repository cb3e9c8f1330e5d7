"""Plays tables, arrays and panels through the product, and scores the result independently of it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.playing import play_rounds
from hedgerow.contract.requests import LearnerSpec
from hedgerow.contract.tables import TableOptions
from hedgerow.history import panels as playing
from hedgerow.history.tables import Forecasts, last_values, outcomes_in, read_forecasts, read_outcomes, read_tables
from hedgerow.learning.engine import Engine
from hedgerow.tasks.setup import Setup

COVERAGE = 0.9


class Feed(NamedTuple):
    predictions: np.ndarray
    """`[row, label or level, expert]`."""
    outcomes: np.ndarray
    starts: np.ndarray
    delay: int
    fields: dict


class Run(NamedTuple):
    actions: np.ndarray
    """`[row]` for a forecast, otherwise `[row, label or level]`."""
    weights: np.ndarray
    intervals: np.ndarray
    learner: Engine


def feed_of(predictions, outcomes, block=1, delay=0, **fields):
    """A feed from `[row, expert]` or `[row, label or level, expert]` and `[row]`."""
    rows = len(outcomes)
    predictions = np.array(predictions, float, order="C").reshape(rows, -1, np.shape(predictions)[-1])
    starts = np.append(np.arange(0, rows, block), rows)
    return Feed(predictions, np.array(outcomes, float), starts, delay, {"task": "forecast", **fields})


def read(folder, name, delay=0, task="forecast"):
    (table,), _ = read_tables(folder / f"{name}.csv", TableOptions(delay=delay), task)
    fields = {"task": task, "labels": table.labels, "levels": table.levels}
    return Feed(np.ascontiguousarray(table.predictions), table.outcomes[:, 0], table.starts, delay, fields)


def play(feed, algorithm="auto", **fields):
    """Runs the product's learner over a feed, under its blocks and its delay."""
    experts = [f"{expert:05}" for expert in range(feed.predictions.shape[2])]
    setup = Setup(LearnerSpec(experts=experts, algorithm=algorithm, **feed.fields | fields))
    predictions = feed.predictions.copy()
    setup.task.check_predictions(predictions)
    learner, rounds = play_rounds(setup, feed.starts, predictions, feed.outcomes[:, None].copy(), feed.delay)
    actions = rounds.served.actions.reshape(len(predictions), -1)
    return Run(
        actions[:, 0] if setup.task.name == "forecast" else actions,
        rounds.served.weights.mean(axis=1),
        rounds.served.intervals.reshape(len(predictions), 2 * len(setup.task.coverages)),
        learner,
    )


def plain_mean(feed):
    return np.nanmean(feed.predictions, axis=2).squeeze()


def rmse(feed, actions):
    return np.sqrt(np.mean((actions - feed.outcomes) ** 2))


def pinball(feed, actions, levels):
    errors = feed.outcomes[:, None] - actions.reshape(len(actions), -1)
    return np.mean(errors * (np.array(levels) - (errors < 0)))


def brier(feed, actions):
    return np.mean(np.sum((actions - np.eye(actions.shape[1])[feed.outcomes.astype(int)]) ** 2, axis=1))


def log_loss(feed, actions):
    return -np.mean(np.log(actions[np.arange(len(actions)), feed.outcomes.astype(int)]))


def qlike(feed, actions):
    return np.mean(feed.outcomes / actions + np.log(actions))


def split_conformal(feed, actions):
    """Each row's radius from all the errors known when it is served; NaN while those are too few."""
    errors, radii = np.abs(actions - feed.outcomes), np.full(len(actions), np.nan)
    for index in range(feed.delay + 1, len(feed.starts) - 1):
        known = feed.starts[index - feed.delay]
        rank = int(np.ceil((known + 1) * COVERAGE)) - 1
        if rank < known:
            radii[feed.starts[index] : feed.starts[index + 1]] = np.partition(errors[:known], rank)[rank]
    return np.column_stack([actions - radii, actions + radii])


def judge_intervals(feed, algorithm="auto"):
    """Coverage over all rows, and the interval score over split conformal's where that is finite."""
    run = play(feed, algorithm, coverage=COVERAGE)
    rival = split_conformal(feed, run.actions)

    def misses(intervals):
        return np.maximum(np.maximum(intervals[:, 0] - feed.outcomes, feed.outcomes - intervals[:, 1]), 0)

    def score(intervals):
        scores = intervals[:, 1] - intervals[:, 0] + 2 / (1 - COVERAGE) * misses(intervals)
        return scores[np.isfinite(rival[:, 0])].mean()

    return np.mean(misses(run.intervals) == 0), score(run.intervals) / score(rival)


def wild_ratio(feed, algorithm, first, experts, outcome=False):
    """The RMSE against the true outcomes when five rounds arrive × 1,000, over the clean run's."""
    predictions, outcomes = feed.predictions.copy(), feed.outcomes.copy()
    spell = slice(feed.starts[first], feed.starts[first + 5])
    predictions[spell, :, experts] *= 1000
    outcomes[spell] *= 1000 if outcome else 1
    spoilt = feed._replace(predictions=predictions, outcomes=outcomes)
    return rmse(feed, play(spoilt, algorithm).actions) / rmse(feed, play(feed, algorithm).actions)


def best_expert(feed):
    return np.mean((feed.predictions[:, 0] - feed.outcomes[:, None]) ** 2, axis=0).argmin()


class Panel(NamedTuple):
    forecasts: Forecasts
    turns: list
    outcomes: np.ndarray
    """Each row's last vintage."""


def read_panel(forecasts_file, outcomes_file=None):
    forecasts = read_forecasts(forecasts_file, TableOptions(), history=True)
    if outcomes_file:
        outcomes = read_outcomes(outcomes_file, TableOptions(), forecasts.layout)
    else:
        outcomes = outcomes_in(forecasts, forecasts.outcomes, forecasts.lines)
    return Panel(forecasts, playing.turns_of(forecasts, outcomes, 0), last_values(forecasts, outcomes))


def play_panel(panel, **fields):
    """Runs `auto` over a panel, serving each cutoff from the vintages that were known then."""
    forecasts = panel.forecasts
    spec = LearnerSpec(task=forecasts.task, experts=forecasts.experts, levels=forecasts.levels, panel=True, **fields)
    learner, rounds = playing.play(forecasts, panel.turns, Setup(spec))
    served = rounds.served
    intervals = served.intervals.reshape(len(forecasts), 2 * learner.sizes.coverages)
    return Run(served.actions[:, :, 0], served.weights.mean(axis=1), intervals, learner)


def panel_loss(panel, actions):
    """For quantiles, the mean pinball loss. Otherwise the geometric mean of the series' RMSEs."""
    forecasts = panel.forecasts
    if forecasts.levels:
        return pinball(panel, actions, forecasts.levels)
    squares = np.bincount(forecasts.series, (actions[:, 0] - panel.outcomes) ** 2) / np.bincount(forecasts.series)
    return np.exp(np.log(squares).mean() / 2)


def over_the_median(panel, actions):
    return panel_loss(panel, actions) / panel_loss(panel, np.sort(np.nanmedian(panel.forecasts.predictions, axis=2)))


def share_of_gain(panel, expert, first):
    """The expert joins after `first` cutoffs. Of the absolute error that it saves when it has always been there, this
    is the share that it saves 6 to 14 cutoffs later."""
    forecasts, errors = panel.forecasts, []
    cutoffs = np.unique(forecasts.cutoffs, return_inverse=True)[1]
    for joins in (0, first, np.inf):
        predictions = forecasts.predictions.copy()
        predictions[cutoffs < joins, :, forecasts.experts.index(expert)] = np.nan
        actions = play_panel(panel._replace(forecasts=replace(forecasts, predictions=predictions))).actions
        errors.append(np.abs(actions[:, 0] - panel.outcomes)[(first + 6 <= cutoffs) & (cutoffs <= first + 14)].sum())
    always, joined, never = errors
    return (never - joined) / (never - always)


def covered(feed, intervals):
    return (intervals[:, 0] <= feed.outcomes) & (feed.outcomes <= intervals[:, 1])
