"""The mixes' rivals, scored over all labels at once."""

import numpy as np

from hedgerow.learning import oracles
from hedgerow.learning.fields import Array
from hedgerow.tasks.forecast.rivals import MixJudge


class ProbabilityJudge(MixJudge):
    def losses(self, forecasts: Array, outcomes: Array) -> Array:
        return np.asarray(self.task.loss.value(forecasts, self._truth(outcomes)[:, :, None], np.nan).sum(axis=1))

    def median(self, predictions: Array, mean: Array) -> Array:
        median = super().median(predictions, mean)
        sums = median.sum(axis=1, keepdims=True)
        return np.asarray(np.divide(median, sums, out=mean.copy(), where=sums > 0))

    def best_weights(self, forecasts: Array, outcomes: Array) -> Array:
        by_label = forecasts.reshape(-1, forecasts.shape[2])
        return oracles.best_mix(self.task.loss, by_label, self._truth(outcomes).ravel(), np.nan)[None]

    def _truth(self, outcomes: Array) -> Array:
        return np.asarray(outcomes == np.arange(self.task.width), np.float64)
