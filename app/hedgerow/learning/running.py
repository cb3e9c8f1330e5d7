"""Running means that forget by the round, and that one wild number cannot carry away."""

from hedgerow.learning.jit import Array, inline
from hedgerow.learning.losses import significant
from hedgerow.learning.rule import Row

WILD = 50.0
"""An error this many times the usual one is taken for a fault in a feed."""
SURPRISE = 5.0
"""One row counts for at most this many times the usual size."""
NEGLIGIBLE = 1e-50
"""Differences at the rounding level of this magnitude count as 0, so that their squares can be inverted."""
_LONGEST_LAG = 20.0


@inline
def retention(memory: float, row: Row) -> float:
    """The share of the past to keep at this row, so that about `memory` is kept over its whole round."""
    return 1 - (1 - memory) / row.size


@inline
def average(cells: Array, value: float, keep: float) -> None:
    """`cells` starts with a mean and the weight behind it."""
    cells[1] = keep * cells[1] + 1
    cells[0] += (value - cells[0]) / cells[1]


@inline
def absorb(cells: Array, size: float, keep: float) -> None:
    """`average` for a size, of which only a bounded surprise is taken in."""
    average(cells, min(size, SURPRISE * cells[0]) if cells[0] > 0 else size, keep)


@inline
def error_of(forecast: float, outcome: float) -> float:
    """The absolute error, or 0 for a sleeper and where it is only rounding."""
    return abs(significant(forecast - outcome, max(abs(outcome), NEGLIGIBLE)))


@inline
def clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@inline
def lag(horizon: float, row: Row) -> float:
    """How many rounds lie between the row's and the latest one settled, which was the `horizon`-th opened."""
    return min(max(row.number - horizon, 0.0), _LONGEST_LAG)
