"""The rivals of a netted book: a portfolio's, with strategies for assets."""

from hedgerow.learning.fields import Array
from hedgerow.learning.tasks.positions import NUMBERS, SHARE
from hedgerow.tasks.portfolio.rivals import PortfolioJudge
from hedgerow.tasks.positions import halted_in


class PositionsJudge(PortfolioJudge):
    def shares_and_halts(self, actions: Array, predictions: Array) -> tuple[Array, Array]:
        return actions[:, 0, SHARE::NUMBERS], halted_in(predictions)
