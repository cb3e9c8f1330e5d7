"""The driver of backtests and what-ifs: it plays the algorithms side by side, and ranks what they scored."""

import os
import threading
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from hedgerow.contract.backtests import AlgorithmResult
from hedgerow.errors import InvalidError
from hedgerow.history.backtest.judge import Hindsight, Judge, Scores, gains_over
from hedgerow.learning.numerics import ROUNDING
from hedgerow.tasks.evidence import Test, fixed_test
from hedgerow.tasks.report import Standing, verdict
from hedgerow.tasks.setup import Setup

Progress = Callable[[int, int], None]
Check = Callable[[], None]
T = TypeVar("T")

UNSCORED: Mapping[str, Any] = {"rows": 0, "results": [], "benchmarks": []}
"""The ranking of a series that has no outcome."""
_WORKING_BYTES = 2**30
"""Fewer threads run where the arrays of their trials would together take more."""
_MEMO_NUMBERS = 25
"""About the most numbers that an algorithm's memo holds for a row."""
_THREADED_PERIODS = 50_000
"""Tests of so many periods take longer than starting a thread for each."""


class Finding(NamedTuple):
    """What one algorithm's play came to."""

    scores: Scores
    """By period."""
    details: dict[str, Any]
    """Further fields of its result, such as `weights`."""


@dataclass
class Contest:
    """Runs the trials of several algorithms on threads.

    `progress(done, total)` is called in the caller's thread, and `check()` in the others, between short stretches of
    play. What either raises stops all the work.
    """

    are_named: bool
    """Whether the algorithms were asked for by name. One that cannot play is then an error, and otherwise left out."""
    progress: Progress | None = None
    check: Check | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    _has_ended: threading.Event = field(default_factory=threading.Event)
    _first_scores: dict[int, Scores] = field(default_factory=dict)

    def run(
        self,
        trials: Mapping[str, Sequence[Callable[[], T]]],
        others: Sequence[Callable[[], Any]],
        cells: int,
        experts: int,
    ) -> tuple[dict[str, list[T]], list[Any]]:
        """The results of each algorithm's trials, and of the other jobs. No job has more predictions than `cells`."""
        # An oracle holds a few copies of the predictions, and a trial that keeps what it serves about as much.
        needed = 8 * max(cells, 1) * (4 + _MEMO_NUMBERS / experts)
        pool = ThreadPoolExecutor(max(min(os.cpu_count() or 1, int(_WORKING_BYTES / needed)), 1), "backtest")
        try:
            # The longest work starts first, and `auto` takes several times as long as the others to compile and play.
            futures = {"auto": self._submit(pool, "auto", trials.get("auto", ()))}
            extras = [pool.submit(job) for job in others]
            futures |= {name: self._submit(pool, name, jobs) for name, jobs in trials.items() if name not in futures}
            everything = [*extras, *(future for own in futures.values() for future in own)]
            report = self.progress or (lambda done, total: None)
            report(0, len(everything))
            for done, future in enumerate(as_completed(everything), 1):
                future.result()
                report(done, len(everything))
        finally:
            self._has_ended.set()
            pool.shutdown(cancel_futures=True)
        results = {name: [future.result() for future in futures[name]] for name in trials if name not in self.left_out}
        return results, [future.result() for future in extras]

    def go_on(self) -> None:
        """Raises if the work is no longer wanted."""
        if self.check:
            self.check()
        if self._has_ended.is_set():
            raise CancelledError

    def sharing(self, series: int, scores: Scores) -> Scores:
        """Every algorithm finds the same rivals in a series, so only one copy of their losses is kept."""
        first = self._first_scores.setdefault(series, scores)
        return replace(scores, rows=first.rows, rivals=first.rivals)

    def reasons(self) -> list[dict[str, str]]:
        return [{"name": name, "reason": reason} for name, reason in sorted(self.left_out.items())]

    def _submit(self, pool: ThreadPoolExecutor, name: str, trials: Sequence[Callable[[], Any]]) -> list[Future[Any]]:
        return [pool.submit(self._try, name, trial) for trial in trials]

    def _try(self, name: str, trial: Callable[[], T]) -> T | None:
        self.go_on()
        try:
            return None if name in self.left_out else trial()
        except InvalidError as error:
            if self.are_named:
                raise
            self.left_out.setdefault(name, error.detail)
            return None


def rank(
    judge: Judge, findings: Mapping[str, Finding], hindsight: Hindsight, delay: int, series: int = 1
) -> dict[str, Any]:
    """The algorithms beside their rivals and the oracles, over so many `series`."""
    first = next(iter(findings.values())).scores
    rows, quote = int(first.rows.sum()), partial(judge.quote, series=series)

    def scored(loss: float) -> dict[str, float]:
        return {"mean_loss": loss / rows, "score": quote(loss, rows)}

    rivals = {name: scored(float(losses.sum())) for name, losses in first.rivals.items()}
    benchmarks = {name: {"name": name, **figures, "hindsight": False} for name, figures in rivals.items()}
    for name, other in hindsight.benchmarks.items():
        benchmarks[name] = {"name": name, **scored(float(other.loss)), "hindsight": other.is_oracle, **other.details}
    rival_scores, results = {name: figures["score"] for name, figures in rivals.items()}, []
    for name, (own, details) in findings.items():
        figures = scored(float(own.losses.sum()))
        found = verdict(name, Standing(figures["score"], rival_scores, judge.higher_is_better), _tests(own, delay))
        results.append(
            {
                "algorithm": name,
                **figures,
                "expected_mean_loss": figures["mean_loss"],
                "drawn_mean_loss": float(own.drawn.sum()) / rows,
                **_versus(found, judge.baseline),
                **details,
            }
        )
    place([*results, *benchmarks.values()], "mean_loss")
    experts = [
        {"name": name, "rows": int(count), "mean_loss": loss / count, "score": quote(loss, count)}
        for name, (count, loss) in hindsight.experts.items()
        if count
    ]
    lists = {"results": results, "benchmarks": benchmarks.values(), "experts": experts}
    return {"rows": rows, **{key: sorted(each, key=lambda entry: entry["mean_loss"]) for key, each in lists.items()}}


def answer_of(
    judge: Judge,
    setups: Mapping[str, Setup],
    contest: Contest,
    reading: dict[str, Any],
    overall: dict[str, Any],
    series: list[dict[str, Any]],
) -> dict[str, Any]:
    """In the shape of `Backtest`, from the ranking over all series and that of each."""
    contest.left_out |= judge.left_out(len(reading["experts"]))
    return {
        "table": reading,
        **judge.heading(),
        "columns": judge.columns,
        **overall,
        "rival": overall["results"][0]["versus_rivals"]["rival"],
        "results": [{**result, "spec": setups[result["algorithm"]].filled} for result in overall["results"]],
        "left_out": contest.reasons(),
        "series": series,
    }


def place(entries: Sequence[dict[str, Any]], key: str) -> None:
    """Gives each its `rank`. Those whose losses differ only by rounding share one."""
    losses = sorted(entry[key] for entry in entries)
    for entry in entries:
        entry["rank"] = 1 + bisect_left(losses, entry[key] - ROUNDING * abs(entry[key]))


def _tests(scores: Scores, delay: int) -> dict[str, Test]:
    """Those against each rival, and of each hurdle."""
    rows, names = int(scores.rows.sum()), [*(scores.rivals | scores.hurdles)]

    def test(name: str) -> Test:
        gains = scores.hurdles[name] if name in scores.hurdles else gains_over(scores.rivals[name], scores.losses)
        return {"gain": float(gains.sum()) / rows, **fixed_test(gains, delay)}

    if len(scores.rows) < _THREADED_PERIODS:
        return {name: test(name) for name in names}
    with ThreadPoolExecutor(os.cpu_count(), "backtest") as pool:
        return dict(zip(names, pool.map(test, names), strict=True))


def _versus(found: dict[str, Any], baseline: str) -> dict[str, Any]:
    """A result's verdict, and the single tests that have a field of their own."""
    fields = {f"versus_{name}": test for name, test in found["tests"].items()}
    test = found["tests"][baseline]
    if test["verdict"] == "better" and found["verdict"] != "better":
        test = test | {"verdict": "noise"}  # Programs act on this field, so it says `better` only if the verdict does.
    fields |= {"versus_baseline": test, "versus_rivals": found}
    return {name: value for name, value in fields.items() if name in AlgorithmResult.model_fields}
