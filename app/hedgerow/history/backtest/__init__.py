"""Run algorithms over a table of past rounds, and rank them. `docs/backtests.md` explains the answer."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hedgerow import limits
from hedgerow.contract.backtests import BacktestOptions
from hedgerow.contract.tables import Reading
from hedgerow.errors import InvalidError
from hedgerow.history.backtest.plan import plan, tables_for
from hedgerow.history.backtest.ranking import Finding, Ranking
from hedgerow.history.backtest.rivals import Rival, rivals, scored_rows
from hedgerow.history.backtest.saving import save
from hedgerow.history.backtest.trial import Trial
from hedgerow.history.course import Course, locate
from hedgerow.history.tables import Table
from hedgerow.learning.setup import Setup
from hedgerow.learning.task import RowError, Task

__all__ = ["BacktestRun", "Trial", "backtest", "backtest_tables"]

Progress = Callable[[int, int], None]
_WORKING_BYTES = 2**30
"""Fewer threads run where the arrays of their trials would together take more."""


@dataclass(frozen=True, eq=False)
class BacktestRun:
    answer: dict[str, Any]
    """In the shape of `hedgerow.contract.backtests.Backtest`."""
    courses: list[Course]
    """One a series."""
    setups: dict[str, Setup]
    """Those of the algorithms that ran, the best first."""

    @property
    def task(self) -> Task:
        return next(iter(self.setups.values())).task

    @property
    def first_scored(self) -> int:
        """The place of the first series that has an outcome."""
        return next((place for place, series in enumerate(self.answer["series"]) if series["rows"]), 0)

    def trial(self, algorithm: str, series: int = 0) -> Trial:
        """Plays it again, which is cheaper than keeping what every algorithm served."""
        return Trial.play(self.courses[series], self.setups[algorithm])

    def save(self, path: Path | str) -> None:
        save((self.trial(name, series) for name in self.setups for series in range(len(self.courses))), Path(path))


def backtest(path: Path | str, options: BacktestOptions, progress: Progress | None = None) -> BacktestRun:
    """`progress(done, total)` is called in the caller's thread. What it raises stops the work."""
    return backtest_tables(*tables_for(Path(path), options), options, progress)


def backtest_tables(
    tables: list[Table], reading: Reading, options: BacktestOptions, progress: Progress | None = None
) -> BacktestRun:
    setups, left_out = plan(tables, options)
    task = next(iter(setups.values())).task
    if options.gains:
        tables = [replace(table, outcomes=0 - table.outcomes) for table in tables]
    courses = [Course.of(table, task, options.confirm) for table in tables]
    scored = [bool(scored_rows(course).any()) for course in courses]
    if not any(scored):
        raise InvalidError("No period of the table has its outcomes yet, so there is nothing to score.")
    refused: set[str] = set()

    def find(name: str, course: Course) -> Finding | str | None:
        if name in refused:
            return None
        try:
            return Finding.of(Trial.play(course, setups[name]), options.actions)
        except RowError as error:
            refused.add(name)
            return locate(error, course.table, course.table.experts).detail

    def judge(series: int) -> dict[str, Rival]:
        return rivals(courses[series], task, options.switches) if scored[series] else {}

    count = len(courses)
    jobs: list[Callable[[], Any]] = [partial(judge, series) for series in range(count)]
    jobs += [partial(find, name, course) for name in setups for course in courses]
    done = _run(jobs, _threads(tables, setups), progress)
    judged, found = done[:count], {name: done[count * place :][:count] for place, name in enumerate(setups, 1)}
    for name in sorted(refused):
        left_out[name] = next(result for result in found.pop(name) if isinstance(result, str))
        if options.algorithm:
            raise InvalidError(left_out[name])
    if task.takes_blocks and len(reading.experts) > limits.MIXED_EXPERTS:
        left_out["best_mix"] = f"It is found for at most {limits.MIXED_EXPERTS:,} experts."

    ranking = Ranking(task, options.gains, reading.delay)
    findings = [{name: results[series] for name, results in found.items()} for series in range(count)]
    each = [{"series": table.series, **ranking.rank(findings[i], judged[i])} for i, table in enumerate(tables)]
    overall = ranking.rank_pooled(courses, findings, judged) if count > 1 else each.pop()
    answer = {
        "table": reading.model_dump(),
        **ranking.heading(),
        **overall,
        "results": [{**result, "spec": setups[result["algorithm"]].filled} for result in overall["results"]],
        "left_out": [{"name": name, "reason": reason} for name, reason in left_out.items()],
        "series": each,
    }
    return BacktestRun(
        answer, courses, {result["algorithm"]: setups[result["algorithm"]] for result in overall["results"]}
    )


def _threads(tables: list[Table], setups: dict[str, Setup]) -> int:
    """An oracle holds a few copies of the predictions, and a trial about as much in what it serves."""
    head = max(setup.head for setup in setups.values())
    largest = max(table.predictions.nbytes * (4 + head / len(table.experts)) for table in tables)
    return max(min(os.cpu_count() or 1, int(_WORKING_BYTES / largest)), 1)


def _run(jobs: Sequence[Callable[[], Any]], threads: int, progress: Progress | None) -> list[Any]:
    pool = ThreadPoolExecutor(threads, "backtest")
    try:
        futures = [pool.submit(job) for job in jobs]
        if progress:
            progress(0, len(jobs))
        for done, future in enumerate(as_completed(futures), 1):
            future.result()
            if progress:
                progress(done, len(jobs))
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)
