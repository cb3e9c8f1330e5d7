"""A first form of auto, which is mlpol."""

from dataclasses import replace

from hedgerow.learning.algorithms import mlpol

ALGORITHM = replace(
    mlpol.ALGORITHM, name="auto", tasks=("forecast", "probability", "quantiles"), offsets=True
)
