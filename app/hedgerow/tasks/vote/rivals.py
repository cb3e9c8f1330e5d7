"""A rule for votes must beat the commonest label too, or it could beat the majority and still know nothing."""

import numpy as np

from hedgerow.history.backtest.judge import Benchmark, Judge, Scores
from hedgerow.history.backtest.trial import Trial
from hedgerow.history.table_rounds import TableRounds
from hedgerow.learning.fields import Array


class VoteJudge(Judge):
    def scores(self, trial: Trial) -> Scores:
        scores, settled = super().scores(trial), trial.past.settles
        outcomes = trial.past.table.outcomes[:, 0]
        scores.hurdles["commonest_label"] = settled * (outcomes != _commonest(outcomes[settled])) - scores.losses
        return scores

    def benchmarks(self, past: TableRounds, predictions: Array, outcomes: Array) -> dict[str, Benchmark]:
        label = _commonest(outcomes[:, 0])
        return {"commonest_label": Benchmark(np.sum(outcomes != label), {"label": self.task.fields["labels"][label]})}

    def losses(self, predictions: Array, outcomes: Array) -> Array:
        votes = predictions[:, 0]
        return super().losses(predictions, np.where(np.isnan(votes), np.nan, votes != outcomes))


def _commonest(outcomes: Array) -> int:
    return int(np.bincount(outcomes.astype(np.int64)).argmax())
