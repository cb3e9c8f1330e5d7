"""The rivals of a portfolio, which all pay the same fees. Each is scored by its wealth."""

import math

import numpy as np

from hedgerow.history.backtest.judge import Benchmark, Judge, shown_weights
from hedgerow.history.backtest.trial import Trial
from hedgerow.history.table_rounds import TableRounds
from hedgerow.learning import oracles
from hedgerow.learning.fields import Array
from hedgerow.learning.schedule import BOOK, each
from hedgerow.learning.tasks import ledger
from hedgerow.tasks.setup import Setup


class PortfolioJudge(Judge):
    best_expert, best_mix = "best_asset", "best_rebalanced"

    def __init__(self, setup: Setup, of_gains: bool) -> None:
        super().__init__(setup, of_gains)
        self.unit, self.higher_is_better = "wealth", True
        self.switching_cost = -math.log1p(-2 * setup.task.fields["fee"])  # All is sold, and as much is bought.

    def benchmarks(self, past: TableRounds, predictions: Array, outcomes: Array) -> dict[str, Benchmark]:
        relatives = oracles.priced(self.expert_relatives(predictions, outcomes))
        weights = oracles.best_log_mix(relatives)
        # The books are kept as for a learner that served the best weights in every round.
        trial, _ = Trial.prepare(past, self.setup)
        self.put_actions(past, weights, trial.rounds.served.actions[:, 0])
        trial.run(each(BOOK, np.flatnonzero(past.settles)))
        losses = trial.engine.task_state.accounts.loss.ravel()
        return {
            "buy_and_hold": Benchmark(losses[ledger.BOUGHT], {}, is_oracle=False),
            "best_rebalanced": Benchmark(losses[ledger.LEARNER], shown_weights(past.table.experts, weights)),
        }

    def losses(self, predictions: Array, outcomes: Array) -> Array:
        return -np.log(oracles.priced(self.expert_relatives(predictions, outcomes)))

    def expert_relatives(self, predictions: Array, outcomes: Array) -> Array:
        return outcomes

    def put_actions(self, past: TableRounds, weights: Array, actions: Array) -> None:
        """Fills in what these fixed weights would have held in each round."""
        actions[:] = weights
        for asset, row in past.table.delisted.items():
            actions[row:, past.table.experts.index(asset)] = 0.0

    def quote(self, loss: float, rows: float, series: int) -> float:
        return ledger.wealth(-loss / series)
