"""The rivals of a task whose action mixes the experts' predictions: their mean, their median and their best mix."""

import numpy as np

from hedgerow import limits
from hedgerow.history.backtest.rivals import Judge, Rival, shown_weights
from hedgerow.history.table_rounds import TableRounds
from hedgerow.learning import oracles
from hedgerow.learning.fields import Array
from hedgerow.tasks.blocks import Blocks


class MixJudge(Judge):
    task: Blocks

    def own_rivals(self, past: TableRounds, predictions: Array, outcomes: Array) -> tuple[Array, dict[str, Rival]]:
        return self.mixes(past.table.experts, predictions, outcomes)

    def mixes(self, names: list[str], predictions: Array, outcomes: Array) -> tuple[Array, dict[str, Rival]]:
        def total(forecasts: Array) -> float:
            return float(self.losses(forecasts, outcomes).sum())

        mean = np.nanmean(predictions, axis=2, keepdims=True)
        # One wild expert wrecks the mean, so beating the mean alone proves little.
        of_median = self.losses(self.median(predictions, mean), outcomes)[:, 0]
        found = {"mean": Rival(total(mean), {}), "median": Rival(float(of_median.sum()), {}, of_median)}
        filled = np.where(np.isnan(predictions), mean, predictions)
        if not self.left_out(len(names)):
            weights = self.best_weights(filled, outcomes)
            mixed = np.einsum("tli,li->tl", filled, weights)[:, :, None]
            found["best_mix"] = Rival(total(mixed), shown_weights(names, weights.mean(axis=0)))
        return self.losses(filled, outcomes), found

    def left_out(self, experts: int) -> dict[str, str]:
        too_many = experts > limits.MIXED_EXPERTS
        return {"best_mix": f"It is found for at most {limits.MIXED_EXPERTS:,} experts."} if too_many else {}

    def losses(self, forecasts: Array, outcomes: Array) -> Array:
        """`[row, forecaster]`, for `forecasts[row, label or level, forecaster]`."""
        levels = np.array(self.task.levels)[:, None]
        return np.asarray(self.task.loss.value(forecasts, outcomes[:, :, None], levels).mean(axis=1))

    def median(self, predictions: Array, mean: Array) -> Array:
        """np.nanmedian is many times slower over a short axis."""
        ordered = np.sort(predictions, axis=2)
        awake = np.count_nonzero(~np.isnan(ordered), axis=2, keepdims=True)
        return (np.take_along_axis(ordered, (awake - 1) // 2, 2) + np.take_along_axis(ordered, awake // 2, 2)) / 2

    def best_weights(self, forecasts: Array, outcomes: Array) -> Array:
        """`[level, expert]`: each level has its own mix, as it has its own learner."""
        levels = enumerate(self.task.levels)
        return np.array(
            [oracles.best_mix(self.task.loss, forecasts[:, at], outcomes[:, 0], level) for at, level in levels]
        )
