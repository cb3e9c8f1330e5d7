"""The rivals of a vote: the plain majority, the commonest label and the average voter."""

import numpy as np

from hedgerow.history.backtest.rivals import Rival
from hedgerow.history.table_rounds import TableRounds
from hedgerow.learning.fields import Array, Indexes
from hedgerow.tasks.choice.rivals import ChoiceJudge


class VoteJudge(ChoiceJudge):
    def own_rivals(self, past: TableRounds, predictions: Array, outcomes: Array) -> tuple[Array, dict[str, Rival]]:
        votes = predictions[:, 0]
        losses, found = super().own_rivals(past, predictions, np.where(np.isnan(votes), np.nan, votes != outcomes))
        # Where one label is far the commonest, a rule can beat the majority and still know nothing.
        commonest = int(np.bincount(outcomes[:, 0].astype(np.int64)).argmax())
        mistakes = (outcomes[:, 0] != commonest).astype(np.float64)
        return losses, {
            "majority": Rival(float(np.sum(_majority(votes) != outcomes[:, 0])), {}),
            "commonest_label": Rival(float(mistakes.sum()), {"label": self.task.fields["labels"][commonest]}, mistakes),
            **found,
        }


def _majority(votes: Array) -> Indexes:
    """A tie goes to the earliest label."""
    leaders, most = np.zeros((2, len(votes)), np.int64)
    for label in range(int(np.nanmax(votes)) + 1):
        count = np.count_nonzero(votes == label, axis=1)
        leaders[count > most], most = label, np.maximum(most, count)
    return np.asarray(leaders)
