"""A bandit's rivals, which are scored on the losses that it never saw."""

import numpy as np

from hedgerow.history.backtest.judge import Judge, Scores
from hedgerow.history.backtest.trial import Trial
from hedgerow.history.table_rounds import TableRounds
from hedgerow.learning.fields import Array


class BanditJudge(Judge):
    def scores(self, trial: Trial) -> Scores:
        """The table has the true losses, where a bandit has only estimates."""
        scores, settled = super().scores(trial), trial.past.settles
        losses, weights = trial.past.table.outcomes[settled], trial.rounds.served.weights[settled, 0]
        scores.losses[settled] = np.nansum(weights * losses, axis=1)
        scores.rivals[self.baseline][settled] = np.nanmean(losses, axis=1)
        scores.rivals["leader"] = _follow_the_leader(trial.past)
        return scores


def _follow_the_leader(past: TableRounds) -> Array:
    """The losses of trying each arm, and then the one with the best mean, known only from that rule's own draws.

    One hopeless arm wrecks the average, and costs this rule one try. It thinks again each time 1% more rounds have run.
    """
    losses, (opening, closing, _), settled = past.table.outcomes, past.timeline(), np.flatnonzero(past.settles)
    drawn, (totals, draws) = np.zeros(len(past), np.int64), np.zeros((2, losses.shape[1]))
    known_by, first, told = np.searchsorted(closing[settled], opening), 0, 0
    while first < len(past):
        new, told, stop = settled[told : known_by[first]], known_by[first], first + 1 + first // 100
        np.add.at(totals, drawn[new], losses[new, drawn[new]])
        np.add.at(draws, drawn[new], 1)
        means = np.divide(totals, draws, out=np.full(len(draws), -np.inf), where=draws > 0)
        drawn[first:stop] = np.where(np.isnan(past.table.predictions[first:stop, 0]), np.inf, means).argmin(axis=1)
        first = stop
    return np.where(past.settles, losses[np.arange(len(past)), drawn], 0.0)
