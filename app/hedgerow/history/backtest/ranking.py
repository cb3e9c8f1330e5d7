"""A backtest's answer: algorithms and their rivals, ranked within each series and over all."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgerow.history.backtest.rivals import Rival
from hedgerow.history.backtest.significance import diebold_mariano
from hedgerow.history.backtest.trial import Trial
from hedgerow.history.course import Course
from hedgerow.learning import kernel, ledger
from hedgerow.learning.jit import Array
from hedgerow.learning.numerics import ROUNDING
from hedgerow.learning.report import report
from hedgerow.learning.task import Task


@dataclass(frozen=True, eq=False)
class Finding:
    """What is kept of a trial, which is little enough to keep for every algorithm and series."""

    totals: Array
    gains: Array
    """The baseline's loss less the learner's in each period; NaN in one that is open."""
    details: dict[str, Any]

    @classmethod
    def of(cls, trial: Trial, with_rounds: bool) -> "Finding":
        course, learner, names = trial.course, trial.learner, trial.course.table.experts
        firsts = np.searchsorted(course.starts, course.table.starts[:-1])
        settled, own, baseline = (
            np.add.reduceat(trial.scores[:, total], firsts) for total in (kernel.ROUNDS, kernel.LOSS, kernel.BASELINE)
        )
        # A learner that plays the baseline differs from it by rounding, which must not pass for a gain.
        gains = np.where(np.abs(baseline - own) > ROUNDING * np.abs(baseline), baseline - own, 0.0)
        weights = learner.weights()
        details = {
            "weights": dict(zip(names, weights, strict=True)),
            "metrics": report(learner, names, weights, None)["metrics"],
        }
        if with_rounds:
            details["rounds"] = trial.rounds()
        return cls(trial.scores.sum(axis=0), np.where(settled > 0, gains, np.nan), details)


@dataclass(frozen=True)
class Ranking:
    task: Task
    of_gains: bool
    delay: int

    def heading(self) -> dict[str, Any]:
        return {
            "task": self.task.name,
            "unit": "wealth" if self.task.keeps_ledger else "mean gain" if self.of_gains else self.task.unit,
            "higher_is_better": self.task.keeps_ledger or self.of_gains,
            "baseline": self.task.baseline.replace(" ", "_"),
        }

    def rank(self, findings: dict[str, Finding], rivals: dict[str, Rival], series: int = 1) -> dict[str, Any]:
        rows = int(next(iter(findings.values())).totals[kernel.ROWS])
        if not rows:
            return {"rows": 0, "results": [], "benchmarks": []}
        losses = sorted([*(f.totals[kernel.LOSS] for f in findings.values()), *(r.loss for r in rivals.values())])

        def placed(loss: float) -> dict[str, Any]:
            rank = 1 + bisect_left(losses, loss - ROUNDING * abs(loss))
            return {"rank": rank, "mean_loss": loss / rows, "score": self._score(loss, rows, series)}

        results = []
        for name, finding in findings.items():
            _, _, loss, expected, baseline = finding.totals.tolist()
            test = diebold_mariano(finding.gains[~np.isnan(finding.gains)], self.delay)
            results.append(
                {
                    "algorithm": name,
                    **placed(loss),
                    "expected_mean_loss": expected / rows,
                    "versus_baseline": {"gain": (baseline - loss) / rows, **test},
                    **finding.details,
                }
            )
        benchmarks = [
            {"name": name, **placed(float(rival.loss)), "hindsight": name.startswith("best_"), **rival.details}
            for name, rival in rivals.items()
        ]
        for entries in (results, benchmarks):
            entries.sort(key=lambda entry: entry["mean_loss"])
        return {"rows": rows, "results": results, "benchmarks": benchmarks}

    def rank_pooled(
        self, courses: list[Course], findings: list[dict[str, Finding]], rivals: list[dict[str, Rival]]
    ) -> dict[str, Any]:
        """Series share their shocks, so the gains of periods with the same id count as one observation."""
        places: dict[str, int] = {}
        for course in sorted(courses, key=lambda course: -len(course.table.ids)):
            for period in course.table.ids:
                places.setdefault(period, len(places))
        periods = np.array([places[period] for course in courses for period in course.table.ids])
        pooled = {}
        for name in findings[0]:
            gains = np.concatenate([found[name].gains for found in findings])
            settled = ~np.isnan(gains)
            sums = np.bincount(periods[settled], gains[settled])[np.bincount(periods[settled]) > 0]
            pooled[name] = Finding(np.sum([found[name].totals for found in findings], axis=0), sums.astype(float), {})
        scored = [found for found in rivals if found]
        totals = {name: Rival(sum(found[name].loss for found in scored), {}) for name in scored[0]}
        return self.rank(pooled, totals, len(scored))

    def _score(self, loss: float, rows: int, series: int) -> float:
        if self.task.keeps_ledger:
            return ledger.wealth(-loss / series)
        return 0 - loss / rows if self.of_gains else self.task.quote(loss / rows)
