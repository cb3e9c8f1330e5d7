"""The oracles of probabilities, scored over all labels at once."""

import numpy as np

from hedgerow.history.backtest.judge import Judge
from hedgerow.learning import oracles
from hedgerow.learning.fields import Array
from hedgerow.tasks.blocks import Blocks


class ProbabilityJudge(Judge):
    task: Blocks

    def losses(self, predictions: Array, outcomes: Array) -> Array:
        return np.asarray(self.task.loss.value(predictions, self._truth(outcomes)[:, :, None], np.nan).sum(axis=1))

    def best_weights(self, predictions: Array, outcomes: Array) -> Array:
        by_label = predictions.reshape(-1, predictions.shape[2])
        return oracles.best_mix(self.task.loss, by_label, self._truth(outcomes).ravel(), np.nan)[None]

    def _truth(self, outcomes: Array) -> Array:
        return np.asarray(outcomes == np.arange(self.task.width), np.float64)
