"""A panel's backtest: every algorithm plays the calls of a live job, and is scored against the last vintage."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hedgerow.contract.backtests import BacktestOptions
from hedgerow.contract.panels import Grouping
from hedgerow.errors import InvalidError
from hedgerow.history.backtest.judge import Hindsight, Judge, Scores
from hedgerow.history.backtest.plan import plan_panel
from hedgerow.history.backtest.ranking import UNSCORED, Contest, Finding, answer_of, rank
from hedgerow.history.backtest.trial import saving
from hedgerow.history.panels import Turn, answers_of, located, measures_by, overall_measures, play, turns_of
from hedgerow.history.tables import Answers, Forecasts, PanelHistory, answer_rows, last_values, write_stacked
from hedgerow.history.tables.table import Floats, Ints, changes
from hedgerow.tasks.base import RowError
from hedgerow.tasks.blocks import Blocks
from hedgerow.tasks.setup import Setup


@dataclass(frozen=True, eq=False)
class PanelTrial:
    """What is kept of one algorithm's play."""

    answers: Answers
    """With each row's `outcome` and `loss` among its numbers."""
    scores: Scores
    details: dict[str, Any]
    groups: dict[str, list[dict[str, Any]]]


@dataclass(frozen=True, eq=False)
class PanelRun:
    answer: dict[str, Any]
    """In the shape of `hedgerow.contract.backtests.Backtest`."""
    forecasts: Forecasts
    trials: dict[str, PanelTrial]
    """By algorithm, the best first."""

    @property
    def series_names(self) -> list[str]:
        return self.forecasts.series_names

    def breakdown(self, algorithm: str, by: Grouping) -> list[dict[str, Any]]:
        """In the shape of `Group`."""
        return self.trials[algorithm].groups[by]

    def record(self, algorithm: str, series: str) -> list[dict[str, Any]]:
        """One series' rows by cutoff and time, in the shape of `ForecastRow`."""
        forecasts = self.forecasts
        rows = np.flatnonzero(forecasts.series == self.series_names.index(series))
        order = np.lexsort((forecasts.times[rows], forecasts.cutoffs[rows]))
        return answer_rows(forecasts, self.trials[algorithm].answers, rows[order])

    def save(self, path: Path | str) -> None:
        with saving(Path(path)) as format:
            answers = {name: trial.answers for name, trial in self.trials.items()}
            write_stacked(self.forecasts, answers, Path(path), format)


def backtest_panel(history: PanelHistory, options: BacktestOptions, contest: Contest) -> PanelRun:
    """The rows of one cutoff share their luck, so each cutoff counts as one period."""
    forecasts, delay = history.forecasts, options.delay or 0
    setups, contest.left_out = plan_panel(forecasts, options)
    judge = Judge.of(next(iter(setups.values())), False)
    truth, turns = last_values(forecasts, history.outcomes), turns_of(forecasts, history.outcomes, delay)
    _check(judge, forecasts, truth, turns, options)
    scored = np.flatnonzero(~np.isnan(truth))
    scored = scored[np.argsort(forecasts.cutoffs[scored], kind="stable")]

    def find_oracles() -> Hindsight:
        """They choose one expert, or one mix, for all series and horizons together."""
        predictions, firsts = forecasts.predictions[scored], np.flatnonzero(changes(forecasts.cutoffs[scored]))
        return judge.hindsight(forecasts.experts, predictions, truth[scored, None], firsts, options.switches)

    attempt = partial(_trial, forecasts, turns, truth, contest, options.actions)
    jobs = {name: [partial(attempt, setup)] for name, setup in setups.items()}
    found, (hindsight,) = contest.run(jobs, [find_oracles], forecasts.predictions.size, len(forecasts.experts))
    trials = {name: trial for name, (trial,) in found.items()}
    periods, overlap = np.unique(forecasts.cutoffs, return_inverse=True)[1], _overlap(forecasts, scored, delay)
    findings = {name: Finding(trial.scores.by_period(periods), trial.details) for name, trial in trials.items()}
    overall = rank(judge, findings, hindsight, overlap)
    each = _each_series(judge, forecasts, trials, periods, overlap) if len(forecasts.series_names) > 1 else []
    answer = answer_of(judge, setups, contest, forecasts.reading.model_dump(), overall, each)
    trials = {result["algorithm"]: trials[result["algorithm"]] for result in answer["results"]}
    answer |= {"panel": True, "by_expert": next(iter(trials.values())).groups["expert"]}
    return PanelRun(answer, forecasts, trials)


def _check(judge: Judge, forecasts: Forecasts, truth: Floats, turns: list[Turn], options: BacktestOptions) -> None:
    if np.isnan(truth).all():
        raise InvalidError(
            "No forecast has an outcome, so there is nothing to score. Name the table's column of outcomes as "
            "`outcome`, or give a file of them as `outcomes`."
        )
    try:
        judge.task.check_predictions(forecasts.predictions)
    except RowError as error:
        raise located(error, forecasts) from None
    for turn in turns:
        try:
            judge.task.check_outcomes(turn.values[:, None], options.confirm)
        except RowError as error:
            error.row = turn.told[error.row]
            raise located(error, forecasts) from None


def _trial(
    forecasts: Forecasts, turns: list[Turn], truth: Floats, contest: Contest, with_rows: bool, setup: Setup
) -> PanelTrial:
    try:
        engine, rounds = play(forecasts, turns, setup, contest.go_on)
    except RowError as error:
        raise located(error, forecasts) from None
    task, experts = setup.task, forecasts.experts
    assert isinstance(task, Blocks)
    scores = contest.sharing(0, Scores.of(task, rounds).take(np.arange(len(truth))))  # A copy lets the rounds go.
    answers = answers_of(setup, experts, forecasts.predictions, rounds.served, with_weights=True)
    numbers = {"outcome": truth, "loss": np.where(scores.rows > 0, scores.losses, np.nan)}
    answers = replace(answers, numbers=answers.numbers | numbers)
    numbered = forecasts.layout.horizon_number  # A hub has numbers of its own for its horizons.
    groups = {
        "horizon": [group | {"horizon": numbered(group["horizon"])} for group in measures_by(engine, task, "horizon")],
        "series": measures_by(engine, task, "series", forecasts.series_names),
        "expert": measures_by(engine, task, "expert", experts),
    }
    details = {
        "weights": dict(zip(experts, engine.weights(), strict=True)),
        "metrics": task.metrics(engine, int(scores.rows.sum()), experts),
        "measures": overall_measures(engine, task),
        "by_horizon": groups["horizon"],
    }
    if with_rows:
        details["forecasts"] = answer_rows(forecasts, answers)
    return PanelTrial(answers, scores, details, groups)


def _each_series(
    judge: Judge, forecasts: Forecasts, trials: dict[str, PanelTrial], periods: Ints, overlap: int
) -> list[dict[str, Any]]:
    ordered, names = np.argsort(forecasts.series, kind="stable"), forecasts.series_names
    parts = np.split(ordered, np.searchsorted(forecasts.series[ordered], np.arange(1, len(names))))
    groups = {name: {group["series"]: group for group in trial.groups["series"]} for name, trial in trials.items()}
    ranked = []
    for series, rows in zip(names, parts, strict=True):
        findings = {
            name: Finding(trial.scores.take(rows).by_period(periods[rows]), {"measures": groups[name][series]})
            for name, trial in trials.items()
            if series in groups[name]
        }
        ranked.append({"series": series, **(rank(judge, findings, Hindsight(), overlap) if findings else UNSCORED)})
    return ranked


def _overlap(forecasts: Forecasts, rows: Ints, delay: int) -> int:
    """The most cutoffs that follow a row's own before its outcome is known. Their errors are not independent."""
    cutoffs, known = forecasts.cutoffs[rows], forecasts.calendar.shift(forecasts.times[rows], delay)
    distinct = np.unique(cutoffs)
    return max(int((np.searchsorted(distinct, known) - np.searchsorted(distinct, cutoffs)).max()) - 1, 0)
