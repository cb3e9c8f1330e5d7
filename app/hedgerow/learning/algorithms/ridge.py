"""A first form of ridge, which is mlpol."""

from dataclasses import replace

from hedgerow.learning.algorithms import mlpol

ALGORITHM = replace(mlpol.ALGORITHM, name="ridge", tasks=("forecast",), offsets=True)
