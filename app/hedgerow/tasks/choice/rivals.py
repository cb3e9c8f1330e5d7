"""The rival of a task that picks one expert: the average expert."""

import numpy as np

from hedgerow.history.backtest.rivals import Judge, Rival
from hedgerow.history.table_rounds import TableRounds
from hedgerow.learning.fields import Array


class ChoiceJudge(Judge):
    def own_rivals(self, past: TableRounds, predictions: Array, outcomes: Array) -> tuple[Array, dict[str, Rival]]:
        mean = np.nanmean(outcomes, axis=1, keepdims=True)
        return np.where(np.isnan(outcomes), mean, outcomes), {"average_expert": Rival(float(mean.sum()), {})}
