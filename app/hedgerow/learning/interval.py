"""A prediction interval around the action, whose half-width tracks a quantile of the absolute error."""

from hedgerow.learning.jit import Array, inline
from hedgerow.learning.rule import Row

LOW, HIGH, NOTES = range(3)
RADIUS, SCALE, BOOK = range(3)


@inline
def serve(coverage: float, book: Array, row: Row) -> None:
    row.notes[LOW], row.notes[HIGH] = row.action[0] - book[RADIUS], row.action[0] + book[RADIUS]


@inline
def update(coverage: float, book: Array, row: Row) -> None:
    book[SCALE] += 0.05 * (abs(row.outcome[0] - row.action[0]) - book[SCALE])
    covered = row.notes[LOW] <= row.outcome[0] <= row.notes[HIGH]
    book[RADIUS] = max(book[RADIUS] + 0.3 * book[SCALE] * (coverage - covered), 0.0)
