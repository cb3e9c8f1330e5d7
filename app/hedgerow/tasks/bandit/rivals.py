"""A bandit's rivals, which are scored on the losses that it never saw."""

import numpy as np

from hedgerow.history.backtest.judge import Judge, Scores
from hedgerow.history.backtest.trial import Trial


class BanditJudge(Judge):
    def scores(self, trial: Trial) -> Scores:
        """The table has the true losses, where a bandit has only estimates."""
        scores, settled = super().scores(trial), trial.past.settles
        losses, weights = trial.past.table.outcomes[settled], trial.rounds.served.weights[settled, 0]
        scores.losses[settled] = np.nansum(weights * losses, axis=1)
        scores.rivals[self.baseline][settled] = np.nanmean(losses, axis=1)
        return scores
