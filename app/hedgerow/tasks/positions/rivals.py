"""The rivals of a netted book: a portfolio's, with strategies for assets."""

import numpy as np

from hedgerow.history.table_rounds import TableRounds
from hedgerow.learning.fields import Array
from hedgerow.learning.numerics import FLOOR
from hedgerow.learning.tasks.positions import CASH, NUMBERS, SHARE
from hedgerow.tasks.portfolio.rivals import PortfolioJudge


class PositionsJudge(PortfolioJudge):
    def expert_relatives(self, predictions: Array, outcomes: Array) -> Array:
        """Each strategy alone, after its own fees. One that is asleep holds cash."""
        books, moves = np.nan_to_num(predictions[:, CASH + 1 :]), np.nan_to_num(outcomes[:, CASH + 1 :, None], nan=1.0)
        growth = np.maximum(1 + (books * (moves - 1)).sum(axis=1), FLOOR)
        held = np.zeros_like(books)
        held[1:] = (books * moves / growth[:, None])[:-1]
        return np.asarray(growth * np.maximum(1 - self.task.fields["fee"] * np.abs(books - held).sum(axis=1), 0.0))

    def put_actions(self, past: TableRounds, weights: Array, actions: Array) -> None:
        shares = np.nan_to_num(past.table.predictions) @ weights
        shares[:, CASH] = 1 - shares.sum(axis=1)
        actions[:, SHARE::NUMBERS] = shares
