"""Run algorithms over a table of past rounds, and rank them. `docs/backtests.md` explains the answer."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from hedgerow.contract.backtests import BacktestOptions
from hedgerow.contract.base import time_of
from hedgerow.contract.tables import Reading
from hedgerow.errors import InvalidError
from hedgerow.history.backtest.judge import Hindsight, Judge, Scores
from hedgerow.history.backtest.panel import PanelRun, backtest_panel
from hedgerow.history.backtest.plan import history_for, plan, start_compiling
from hedgerow.history.backtest.ranking import UNSCORED, Check, Contest, Finding, Progress, answer_of, rank
from hedgerow.history.backtest.trial import Trial, saving
from hedgerow.history.table_rounds import TableRounds, as_told
from hedgerow.history.tables import PanelHistory, Table
from hedgerow.history.tables.table import changes
from hedgerow.history.tables.writer import write_table
from hedgerow.learning.fields import Indexes
from hedgerow.tasks.base import Task
from hedgerow.tasks.setup import Setup

__all__ = ["BacktestRun", "PanelRun", "Trial", "backtest", "backtest_tables"]


@dataclass(frozen=True, eq=False)
class BacktestRun:
    answer: dict[str, Any]
    """In the shape of `hedgerow.contract.backtests.Backtest`."""
    pasts: list[TableRounds]
    """One a series."""
    setups: dict[str, Setup]
    """Those of the algorithms that ran, the best first."""
    judge: Judge

    @property
    def task(self) -> Task:
        return self.judge.task

    @property
    def first_scored(self) -> int:
        """The place of the first series that has an outcome."""
        return next((place for place, series in enumerate(self.answer["series"]) if series["rows"]), 0)

    def trial(self, algorithm: str, series: int = 0) -> Trial:
        """Plays it again, which is cheaper than keeping what every algorithm served."""
        return Trial.play(self.pasts[series], self.setups[algorithm])

    def save(self, path: Path | str) -> None:
        trials = (self.trial(name, series) for name in self.setups for series in range(len(self.pasts)))
        with saving(Path(path)) as format:
            write_table((trial.columns(format) for trial in trials), Path(path), format)


def backtest(
    path: Path | str,
    options: BacktestOptions,
    progress: Progress | None = None,
    outcomes: Path | None = None,
    prices: Path | None = None,
    check: Check | None = None,
) -> BacktestRun | PanelRun:
    """`progress(done, total)` is called in the caller's thread, and `check()` often. What they raise stops the work.

    `outcomes` is a panel's file of outcomes, if they do not stand beside its forecasts. `prices` goes with a table of
    positions.
    """
    start_compiling(Path(path), options)
    history = history_for(Path(path), options, outcomes, prices)
    contest = Contest(bool(options.algorithm), progress, check)
    if isinstance(history, PanelHistory):
        return backtest_panel(history, options, contest)
    return backtest_tables(*history, options, contest)


def backtest_tables(
    tables: list[Table], reading: Reading, options: BacktestOptions, contest: Contest | None = None
) -> BacktestRun:
    """Each table is a series, with learners of its own."""
    contest = contest or Contest(bool(options.algorithm))
    setups, contest.left_out = plan(tables, options)
    judge = Judge.of(next(iter(setups.values())), options.gains)
    pasts = [TableRounds.of(as_told(table, judge.task), judge.task, options.confirm) for table in tables]
    scored = [past for past in pasts if past.settles.any()]
    if not scored:
        raise InvalidError("No period of the table has its outcomes yet, so there is nothing to score.")

    def play(setup: Setup, series: int) -> Finding:
        trial = Trial.play(scored[series], setup, contest.go_on, options.actions or judge.reads_served)
        scores = judge.scores(trial).by_period(_period_of_rounds(trial.past))
        return Finding(contest.sharing(series, scores), _details(trial, judge, options.actions))

    found, hindsights = contest.run(
        {name: [partial(play, setup, series) for series in range(len(scored))] for name, setup in setups.items()},
        [partial(_hindsight, judge, past, options.switches) for past in scored],
        max(table.predictions.size for table in tables),
        len(tables[0].experts),
    )
    rankings = {
        past: rank(judge, {name: own[series] for name, own in found.items()}, hindsights[series], reading.delay)
        for series, past in enumerate(scored)
    }
    if len(tables) == 1:
        overall, each = rankings[scored[0]], []
    else:
        each = [{"series": past.table.series, **rankings.get(past, UNSCORED)} for past in pasts]
        periods = _shared_periods(scored)
        joined = {name: Scores.merged([one.scores for one in own], np.concatenate) for name, own in found.items()}
        pooled = {name: Finding(scores.by_period(periods), {}) for name, scores in joined.items()}
        overall = rank(judge, pooled, Hindsight.summed(hindsights), reading.delay, len(scored))
    answer = answer_of(judge, setups, contest, reading.model_dump(), overall, each)
    return BacktestRun(answer, pasts, {own["algorithm"]: setups[own["algorithm"]] for own in answer["results"]}, judge)


def _details(trial: Trial, judge: Judge, with_rounds: bool) -> dict[str, Any]:
    past, task, names = trial.past, judge.task, trial.past.table.experts
    first, last = (past.table.ids[period] for period in _scored_periods(past)[[0, -1]])
    metrics = task.metrics(trial.engine, int(trial.rounds.scores["rows"].sum()), names)
    weights = np.nan_to_num(trial.engine.weights()).tolist()  # An asset that was sold for good has none.
    return {
        "weights": dict(zip(names, weights, strict=True)),
        "metrics": task.dated_metrics(metrics, first, last) | judge.figures(trial),
        **({"rounds": trial.answers()} if with_rounds else {}),
    }


def _hindsight(judge: Judge, past: TableRounds, switches: int | None) -> Hindsight:
    table, rows = past.table, past.scored_rows()
    predictions, outcomes = (values if rows.all() else values[rows] for values in (table.predictions, table.outcomes))
    # Where each period that has a scored row starts, among the scored rows.
    scored_before = np.append(0, rows.cumsum())[table.starts]
    firsts = scored_before[:-1][np.diff(scored_before) > 0]
    return judge.hindsight(table.experts, predictions, outcomes, firsts, switches)


def _period_of_rounds(past: TableRounds) -> Indexes:
    """A round is either a whole period or one of its rows."""
    periods = np.arange(len(past.table.ids))
    return periods if len(past) == len(periods) else periods.repeat(np.diff(past.table.starts))


def _scored_periods(past: TableRounds) -> Indexes:
    periods = _period_of_rounds(past)[past.settles]
    return periods[changes(periods)]


def _shared_periods(pasts: list[TableRounds]) -> Indexes:
    """Numbers the scored periods of all the series. They share their shocks, so periods with the same id are one."""
    longest_first = sorted((past.table.ids for past in pasts), key=len, reverse=True)
    periods = list(dict.fromkeys(chain(*longest_first)))
    if len(periods) > len(longest_first[0]):
        with suppress(TypeError, ValueError):  # Ids that are no times have no other order.
            periods = sorted(periods, key=time_of)
    places = {period: place for place, period in enumerate(periods)}
    return np.concatenate([np.array([*map(places.get, past.table.ids)])[_scored_periods(past)] for past in pasts])
