"""A backtest's answer: algorithms and their rivals, ranked within each series and over all."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgerow.history.backtest.rivals import Judge, Rival
from hedgerow.history.backtest.significance import diebold_mariano
from hedgerow.history.backtest.trial import Trial
from hedgerow.history.table_rounds import TableRounds
from hedgerow.learning.fields import Array, Indexes
from hedgerow.learning.numerics import ROUNDING

_TOTALS = "rows", "loss", "drawn_loss", "baseline_loss"
_ORACLES = "best_", "commonest_"


def gains_over(baseline: Array, own: Array) -> Array:
    """A learner that plays the baseline differs from it by rounding, which must not pass for a gain."""
    return np.where(np.abs(baseline - own) > ROUNDING * np.abs(baseline), baseline - own, 0.0)


@dataclass(frozen=True, eq=False)
class Finding:
    """What is kept of a trial, which is little enough to keep for every algorithm and series."""

    rows: int
    loss: float
    """The expected one, so that no rule that draws wins by a lucky seed."""
    drawn_loss: float
    baseline_loss: float
    losses: Array
    """The learner's in each period; NaN in one that is open."""
    gains: Array
    """The baseline's loss less the learner's in each period."""
    details: dict[str, Any]

    @classmethod
    def of(cls, trial: Trial, judge: Judge, with_rounds: bool) -> "Finding":
        past, names, scores = trial.past, trial.past.table.experts, judge.scores(trial)
        firsts = np.searchsorted(past.starts, past.table.starts[:-1])
        settled, own, baseline = (
            np.add.reduceat(scores[total], firsts) for total in ("rounds", "expected_loss", "baseline_loss")
        )
        gains = gains_over(baseline, own)
        rows, metrics = int(scores["rows"].sum()), {}
        if rows:
            first, last = (past.table.ids[period] for period in np.flatnonzero(settled)[[0, -1]])
            metrics = judge.task.dated_metrics(judge.task.metrics(trial.engine, rows, names), first, last)
        weights = np.nan_to_num(trial.engine.weights()).tolist()  # An asset that was sold for good has none.
        details: dict[str, Any] = {"weights": dict(zip(names, weights, strict=True)), "metrics": metrics}
        if with_rounds:
            details["rounds"] = trial.answers()
        losses = float(own.sum()), float(scores["loss"].sum()), float(baseline.sum())
        return cls(rows, *losses, np.where(settled > 0, own, np.nan), gains, details)


@dataclass(frozen=True)
class Ranking:
    judge: Judge
    delay: int

    def rank(self, findings: dict[str, Finding], rivals: dict[str, Rival], series: int = 1) -> dict[str, Any]:
        rows = next(iter(findings.values())).rows
        if not rows:
            return {"rows": 0, "results": [], "benchmarks": []}
        losses = sorted([*(f.loss for f in findings.values()), *(r.loss for r in rivals.values())])

        def placed(loss: float) -> dict[str, Any]:
            rank = 1 + bisect_left(losses, loss - ROUNDING * abs(loss))
            return {"rank": rank, "mean_loss": loss / rows, "score": self.judge.quote(loss, rows, series)}

        results = []
        for name, finding in findings.items():
            results.append(
                {
                    "algorithm": name,
                    **placed(finding.loss),
                    "expected_mean_loss": finding.loss / rows,
                    "drawn_mean_loss": finding.drawn_loss / rows,
                    **self._tests(finding, rivals),
                    **finding.details,
                }
            )
        benchmarks = [
            {"name": name, **placed(float(rival.loss)), "hindsight": name.startswith(_ORACLES), **rival.details}
            for name, rival in rivals.items()
        ]
        for entries in (results, benchmarks):
            entries.sort(key=lambda entry: entry["mean_loss"])
        return {"rows": rows, "results": results, "benchmarks": benchmarks}

    def _tests(self, finding: Finding, rivals: dict[str, Rival]) -> dict[str, Any]:
        def test(loss: float, gains: Array) -> dict[str, Any]:
            settled = gains[~np.isnan(finding.losses)]
            return {"gain": (loss - finding.loss) / finding.rows, **diebold_mariano(settled, self.delay)}

        first = test(finding.baseline_loss, finding.gains)
        others = {
            f"versus_{name}": test(rival.loss, gains_over(rival.losses, finding.losses))
            for name, rival in rivals.items()
            if rival.losses is not None
        }
        if first["verdict"] == "better" and any(other["verdict"] != "better" for other in others.values()):
            first["verdict"] = "noise"
        return {"versus_baseline": first, **others}

    def rank_pooled(
        self, pasts: list[TableRounds], findings: list[dict[str, Finding]], rivals: list[dict[str, Rival]]
    ) -> dict[str, Any]:
        """Series share their shocks, so the gains of periods with the same id count as one observation."""
        places: dict[str, int] = {}
        for past in sorted(pasts, key=lambda past: -len(past.table.ids)):
            for period in past.table.ids:
                places.setdefault(period, len(places))
        periods = [np.array([places[period] for period in past.table.ids]) for past in pasts]
        pooled = {name: _pool([found[name] for found in findings], np.concatenate(periods)) for name in findings[0]}
        scored = [found for found in rivals if found]
        of_scored = np.concatenate([own for own, found in zip(periods, rivals, strict=True) if found])
        totals = {}
        for name in scored[0]:
            kept = [losses for found in scored if (losses := found[name].losses) is not None]
            total = Rival(sum(found[name].loss for found in scored), {}, np.concatenate(kept) if kept else None)
            totals[name] = total.grouped(of_scored, len(places))
        return self.rank(pooled, totals, len(scored))


def _pool(findings: list[Finding], periods: Indexes) -> Finding:
    """`periods` gives the place, among those of all series, of each period of each finding."""
    losses, gains = np.concatenate([f.losses for f in findings]), np.concatenate([f.gains for f in findings])
    settled = ~np.isnan(losses)
    counts, losses, gains = (np.bincount(periods, np.where(settled, each, 0)) for each in (1, losses, gains))
    rows, *totals = (sum(getattr(finding, total) for finding in findings) for total in _TOTALS)
    return Finding(rows, totals[0], totals[1], totals[2], np.where(counts > 0, losses, np.nan), gains.astype(float), {})
