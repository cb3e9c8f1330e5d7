"""Experts give each label a probability, and the action is a mix of them. The outcome is a label's index."""

from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import WIDTH, Array, Fields, array
from hedgerow.learning.game import Books, Game
from hedgerow.learning.losses import loss_of, put_losses, put_regrets
from hedgerow.learning.numerics import mean
from hedgerow.learning.rivals import OF_MIXES
from hedgerow.learning.rule import Row
from hedgerow.learning.tasks.forecast import act

BINS = 10


class Calibration(Fields):
    """Sums by the bin that a stated probability fell in."""

    counts: Array = array(BINS)
    forecast: Array = array(BINS)
    happened: Array = array(BINS)


@inline
def calibrate(sums: Calibration, probability: float, happened: float) -> None:
    place = max(min(int(probability * BINS), BINS - 1), 0)
    sums.counts[place] += 1
    sums.forecast[place] += probability
    sums.happened[place] += happened


@inline
def truth(row: Row, label: int) -> float:
    return 1.0 if label == row.outcome[0] else 0.0


@inline
def score_experts(row: Row, books: Books) -> None:
    for label in range(len(row.action)):
        put_losses(row, row.predictions[label], truth(row, label), row.losses, label > 0)


@inline
def score_action(row: Row, is_drawn: bool) -> tuple[float, float]:
    loss = 0.0
    for label in range(len(row.action)):
        loss += loss_of(row, row.action[label], truth(row, label))
    return loss, loss


@inline
def linearise(row: Row) -> None:
    for label in range(len(row.action)):
        put_regrets(row, row.action[label], row.predictions[label], truth(row, label), row.regrets, label > 0)


@inline
def measure(row: Row, books: Books, intervals: Array) -> float:
    labels = len(row.action)
    # With two labels, the first one's calibration only mirrors the second's.
    for label in range(1 if labels == 2 else 0, labels):
        calibrate(books.measures, row.action[label], truth(row, label))
    loss = 0.0
    for label in range(labels):
        loss += loss_of(row, mean(row.predictions[label]), truth(row, label))
    return loss


GAME = Game(
    "probability",
    act,
    score_experts,
    score_action,
    measure,
    linearise,
    rivals=OF_MIXES,
    measures=Calibration,
    action=WIDTH,
    has_width=True,
)
