"""Rank a panel's algorithms. The rows of one cutoff share their luck, so each cutoff counts as one observation."""

from dataclasses import replace
from typing import Any

import numpy as np

from hedgerow.history.backtest.ranking import Finding, Ranking, gains_over
from hedgerow.history.backtest.rivals import Rival
from hedgerow.history.tables import Forecasts
from hedgerow.history.tables.table import Floats, Ints, changes
from hedgerow.tasks.forecast.rivals import MixJudge


class PanelScores:
    def __init__(self, judge: MixJudge, forecasts: Forecasts, truth: Floats, delay: int) -> None:
        """`truth` holds each row's outcome, or NaN."""
        self.judge, self.truth, self._forecasts = judge, truth, forecasts
        scored = np.flatnonzero(~np.isnan(truth))
        self.rows: Ints = scored[np.argsort(forecasts.cutoffs[scored], kind="stable")]
        mean = np.nanmean(forecasts.predictions, axis=2, keepdims=True)
        self._plain = {"mean": self.losses(mean), "median": self.losses(judge.median(forecasts.predictions, mean))}
        self._ranking = Ranking(judge, self._overlap(delay))

    def losses(self, actions: Floats) -> Floats:
        """Each row's, for `actions[row, level, 1]`. It is NaN where there is no outcome."""
        return np.where(np.isnan(self.truth), np.nan, self.judge.losses(actions, self.truth[:, None])[:, 0])

    def rivals(self, switches: int | None) -> dict[str, Rival]:
        """The oracles choose one expert, or one mix, for all series and horizons together."""
        names, rows = self._forecasts.experts, self.rows
        losses, found = self.judge.mixes(names, self._forecasts.predictions[rows], self.truth[rows, None])
        return self.judge.with_oracles(found, losses, names, self._firsts(rows), switches)

    def rank(self, losses: dict[str, Floats], rivals: dict[str, Rival], rows: Ints | None = None) -> dict[str, Any]:
        """`rows` are scored ones in the order of their cutoffs: by default, all."""
        rows = self.rows if rows is None else rows
        firsts = self._firsts(rows)
        baseline, findings = np.add.reduceat(self._plain["mean"][rows], firsts), {}
        for name, own in losses.items():
            by_cutoff = np.add.reduceat(own[rows], firsts)
            total = float(by_cutoff.sum())
            findings[name] = Finding(
                len(rows), total, total, float(baseline.sum()), by_cutoff, gains_over(baseline, by_cutoff), {}
            )
        median = replace(rivals["median"], losses=np.add.reduceat(self._plain["median"][rows], firsts))
        return self._ranking.rank(findings, rivals | {"median": median})

    def rank_each_series(self, losses: dict[str, Floats], groups: dict[str, list[Any]]) -> list[dict[str, Any]]:
        """`groups` holds each algorithm's measures for the series that were scored."""
        series, names = self._forecasts.series, self._forecasts.series_names
        if len(names) < 2:
            return []
        ordered = self.rows[np.argsort(series[self.rows], kind="stable")]
        parts = np.split(ordered, np.searchsorted(series[ordered], np.arange(1, len(names))))
        measures = {name: {group["series"]: group for group in found} for name, found in groups.items()}
        ranked = []
        for name, rows in zip(names, parts, strict=True):
            entry: dict[str, Any] = {"series": name, "rows": 0, "results": [], "benchmarks": []}
            if len(rows):
                rivals = {rule: Rival(float(own[rows].sum()), {}) for rule, own in self._plain.items()}
                entry |= self.rank(losses, rivals, rows)
            for result in entry["results"]:
                result["measures"] = measures[result["algorithm"]][name]
            ranked.append(entry)
        return ranked

    def _firsts(self, rows: Ints) -> Ints:
        return np.flatnonzero(changes(self._forecasts.cutoffs[rows]))

    def _overlap(self, delay: int) -> int:
        """The most cutoffs that follow a row's own before its outcome is known. Their errors are not independent."""
        cutoffs, times = self._forecasts.cutoffs[self.rows], self._forecasts.times[self.rows]
        distinct, known = np.unique(cutoffs), self._forecasts.calendar.shift(times, delay)
        return int((np.searchsorted(distinct, known) - np.searchsorted(distinct, cutoffs)).max()) - 1
