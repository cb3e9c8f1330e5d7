"""A panel's backtest: every algorithm plays the calls of a live job, and is scored against the last vintage."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hedgerow.contract.backtests import BacktestOptions
from hedgerow.contract.panels import Grouping
from hedgerow.errors import InvalidError
from hedgerow.history.backtest.jobs import Progress, run_jobs
from hedgerow.history.backtest.panel_scores import PanelScores
from hedgerow.history.backtest.plan import plan_panel
from hedgerow.history.backtest.saving import saving
from hedgerow.history.panels import measures
from hedgerow.history.panels.playing import Turn, answers_of, located, play, turns_of
from hedgerow.history.tables import Answers, Forecasts, PanelHistory, answer_rows, last_values, write_stacked
from hedgerow.history.tables.table import Floats
from hedgerow.tasks.base import RowError
from hedgerow.tasks.forecast.rivals import MixJudge
from hedgerow.tasks.setup import Setup


@dataclass(frozen=True, eq=False)
class PanelTrial:
    """What is kept of one algorithm's play."""

    answers: Answers
    """With each row's `outcome` and `loss` among its numbers."""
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


def backtest_panel(history: PanelHistory, options: BacktestOptions, progress: Progress | None = None) -> PanelRun:
    forecasts, delay = history.forecasts, options.delay or 0
    setups, left_out = plan_panel(forecasts, options)
    judge = MixJudge(next(iter(setups.values())), False)
    truth, turns = last_values(forecasts, history.outcomes), turns_of(forecasts, history.outcomes, delay)
    _check(judge, forecasts, truth, turns, options)
    scores = PanelScores(judge, forecasts, truth, delay)

    def attempt(setup: Setup) -> PanelTrial | str:
        try:
            return _trial(setup, forecasts, turns, scores, options.actions)
        except RowError as error:
            if options.algorithm:
                raise located(error, forecasts) from None
            return located(error, forecasts).detail

    jobs: list[Callable[[], Any]] = [partial(scores.rivals, options.switches)]
    jobs += [partial(attempt, setup) for setup in setups.values()]
    rivals, *attempts = run_jobs(jobs, forecasts.predictions, progress)
    trials = {name: trial for name, trial in zip(setups, attempts, strict=True) if isinstance(trial, PanelTrial)}
    left_out |= {name: reason for name, reason in zip(setups, attempts, strict=True) if name not in trials}
    left_out |= judge.left_out(len(forecasts.experts))

    losses = {name: trial.answers.numbers["loss"] for name, trial in trials.items()}
    overall = scores.rank(losses, rivals)
    for result in overall["results"]:
        result |= {**trials[result["algorithm"]].details, "spec": setups[result["algorithm"]].filled}
    trials = {result["algorithm"]: trials[result["algorithm"]] for result in overall["results"]}
    answer = {
        "table": {**forecasts.reading.model_dump(), **history.gaps()},
        **judge.heading(),
        **overall,
        "left_out": [{"name": name, "reason": reason} for name, reason in left_out.items()],
        "series": scores.rank_each_series(losses, {name: trial.groups["series"] for name, trial in trials.items()}),
        "panel": True,
        "by_expert": next(iter(trials.values())).groups["expert"],
    }
    return PanelRun(answer, forecasts, trials)


def _check(judge: MixJudge, forecasts: Forecasts, truth: Floats, turns: list[Turn], options: BacktestOptions) -> None:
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


def _trial(setup: Setup, forecasts: Forecasts, turns: list[Turn], scores: PanelScores, with_rows: bool) -> PanelTrial:
    engine, served = play(forecasts, turns, setup)
    task, experts = scores.judge.task, forecasts.experts
    answers = answers_of(setup, experts, forecasts.predictions, served, with_weights=True)
    numbers = {"outcome": scores.truth, "loss": scores.losses(served.actions)}
    answers = replace(answers, numbers=answers.numbers | numbers)
    groups = {
        "horizon": measures.groups(engine, task, "horizon"),
        "series": measures.groups(engine, task, "series", forecasts.series_names),
        "expert": measures.groups(engine, task, "expert", experts),
    }
    details = {
        "weights": dict(zip(experts, engine.weights(), strict=True)),
        "metrics": task.metrics(engine, len(scores.rows), experts),
        "measures": measures.overall(engine, task),
        "by_horizon": groups["horizon"],
    }
    if with_rows:
        details["forecasts"] = answer_rows(forecasts, answers)
    return PanelTrial(answers, details, groups)
