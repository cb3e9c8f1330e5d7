"""Reads a table of every arm's result in each round, and judges backtests on it. A bandit's own log is refused.

The judge scores a bandit and its rivals on all the table's losses, those that they never saw included.
"""

import re

import numpy as np

from hedgerow.errors import InvalidError
from hedgerow.history.backtest.judge import Judge, Scores
from hedgerow.history.backtest.trial import Trial
from hedgerow.history.table_rounds import TableRounds
from hedgerow.history.tables.grid import quoted
from hedgerow.history.tables.reader import Source, TaskReader
from hedgerow.history.tables.rows import Rows
from hedgerow.learning.fields import Array
from hedgerow.tasks.choice.tables import with_results

NEED = "A backtest or an upload needs every arm's loss in each round, since its own draws will differ."
_DETAIL = re.compile(r"(?i)(?<![a-z])(costs?|price|latency|tokens|seconds|duration)([^a-z]+(usd|m?s))?$")


class BanditReader(TaskReader):
    name = "bandit"
    has_outcome = False

    def finish(self, source: Source, rows: Rows) -> Rows:
        if logged := [name for name in rows.experts if name.casefold() in ("loss", "reward")]:
            raise InvalidError(
                f"The column {quoted(logged[:1])} holds one result a round, as a bandit's log does. {NEED}"
            )
        details = [name for name in rows.experts if _DETAIL.search(name)]
        if details and len(details) < len(rows.experts) and not source.options.experts:
            raise InvalidError(
                f"The columns {quoted(details, 4)} are named like costs or times beside the arms' results, so they are "
                "no arms. List the arms in `experts`."
            )
        losses = rows.predictions[:, 0]
        alone = np.count_nonzero(~np.isnan(losses), axis=1) == 1
        # Read as a table of sleepers, a log would leave every rule the same single arm to draw.
        if alone.mean() > 0.5 and np.count_nonzero(~np.isnan(losses[alone]).all(axis=0)) > 1:
            raise InvalidError(
                f"{alone.sum():,} of {len(alone):,} rounds hold one arm's loss only, as a bandit's log does. {NEED}"
            )
        return with_results(rows, losses)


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
