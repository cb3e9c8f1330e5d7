"""Run algorithms over a table of past rounds, and rank them. `docs/backtests.md` explains the answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hedgerow.contract.backtests import BacktestOptions
from hedgerow.contract.tables import Reading
from hedgerow.errors import InvalidError
from hedgerow.history.backtest.jobs import Progress, run_jobs
from hedgerow.history.backtest.panel import PanelRun, backtest_panel
from hedgerow.history.backtest.plan import history_for, plan
from hedgerow.history.backtest.ranking import Finding, Ranking
from hedgerow.history.backtest.rivals import Judge, Rival, judge_for
from hedgerow.history.backtest.saving import save
from hedgerow.history.backtest.trial import Trial
from hedgerow.history.table_rounds import TableRounds, as_told, locate
from hedgerow.history.tables import PanelHistory, Table
from hedgerow.tasks.base import RowError, Task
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
        save((self.trial(name, series) for name in self.setups for series in range(len(self.pasts))), Path(path))


def backtest(
    path: Path | str,
    options: BacktestOptions,
    progress: Progress | None = None,
    outcomes: Path | None = None,
    prices: Path | None = None,
) -> BacktestRun | PanelRun:
    """`progress(done, total)` is called in the caller's thread. What it raises stops the work.

    `outcomes` is a panel's file of outcomes, if they do not stand beside its forecasts. `prices` goes with a table of
    positions.
    """
    history = history_for(Path(path), options, outcomes, prices)
    if isinstance(history, PanelHistory):
        return backtest_panel(history, options, progress)
    return backtest_tables(*history, options, progress)


def backtest_tables(
    tables: list[Table], reading: Reading, options: BacktestOptions, progress: Progress | None = None
) -> BacktestRun:
    setups, left_out = plan(tables, options)
    judge = judge_for(next(iter(setups.values())), options.gains)
    pasts = [TableRounds.of(as_told(table, judge.task), judge.task, options.confirm) for table in tables]
    scored = [bool(past.scored_rows().any()) for past in pasts]
    if not any(scored):
        raise InvalidError("No period of the table has its outcomes yet, so there is nothing to score.")
    refused: set[str] = set()

    def find(name: str, past: TableRounds) -> Finding | str | None:
        if name in refused:
            return None
        try:
            return Finding.of(Trial.play(past, setups[name]), judge, options.actions)
        except RowError as error:
            refused.add(name)
            return locate(error, past.table, past.table.experts).detail

    def find_rivals(series: int) -> dict[str, Rival]:
        return judge.rivals(pasts[series], options.switches) if scored[series] else {}

    count = len(pasts)
    jobs: list[Callable[[], Any]] = [partial(find_rivals, series) for series in range(count)]
    jobs += [partial(find, name, past) for name in setups for past in pasts]
    done = run_jobs(jobs, max((table.predictions for table in tables), key=len), progress)
    judged, found = done[:count], {name: done[count * place :][:count] for place, name in enumerate(setups, 1)}
    for name in sorted(refused):
        left_out[name] = next(result for result in found.pop(name) if isinstance(result, str))
        if options.algorithm:
            raise InvalidError(left_out[name])
    left_out |= judge.left_out(len(reading.experts))

    ranking = Ranking(judge, reading.delay)
    findings = [{name: results[series] for name, results in found.items()} for series in range(count)]
    each = [{"series": table.series, **ranking.rank(findings[i], judged[i])} for i, table in enumerate(tables)]
    overall = ranking.rank_pooled(pasts, findings, judged) if count > 1 else each.pop()
    answer = {
        "table": reading.model_dump(),
        **judge.heading(),
        **overall,
        "results": [{**result, "spec": setups[result["algorithm"]].filled} for result in overall["results"]],
        "left_out": [{"name": name, "reason": reason} for name, reason in left_out.items()],
        "series": each,
    }
    return BacktestRun(
        answer, pasts, {result["algorithm"]: setups[result["algorithm"]] for result in overall["results"]}, judge
    )
