"""The rivals of quantiles are those of a forecast, level by level."""

from hedgerow.tasks.forecast.rivals import MixJudge


class QuantilesJudge(MixJudge):
    pass
