"""A bandit's rivals, which are scored on the losses that it never saw."""

import numpy as np

from hedgerow.history.backtest.trial import Trial
from hedgerow.learning.results import Totals
from hedgerow.tasks.choice.rivals import ChoiceJudge


class BanditJudge(ChoiceJudge):
    def scores(self, trial: Trial) -> Totals:
        """The table has the true losses, where a bandit has only estimates."""
        scores, settled = trial.rounds.scores.copy(), trial.past.settles
        losses, weights = trial.past.table.outcomes[settled], trial.rounds.served.weights[settled, 0]
        scores["expected_loss"][settled] = np.nansum(weights * losses, axis=1)
        scores["baseline_loss"][settled] = np.nanmean(losses, axis=1)
        return scores
