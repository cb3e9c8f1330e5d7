"""Experts forecast quantiles. Each level has its own learner, and their answers are sorted."""

from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import Array
from hedgerow.learning.game import Books, Game
from hedgerow.learning.losses import loss_of
from hedgerow.learning.numerics import mean
from hedgerow.learning.rivals import OF_MIXES
from hedgerow.learning.rule import Row
from hedgerow.learning.tasks.forecast import act, linearise, rounding, score_action, score_experts


@inline
def sort_levels(row: Row, books: Books, actions: Array, intervals: Array) -> None:
    """Sorting never raises the summed pinball loss."""
    for level in range(1, len(actions)):
        value, place = actions[level, 0], level
        while place > 0 and actions[place - 1, 0] > value:
            actions[place, 0] = actions[place - 1, 0]
            place -= 1
        actions[place, 0] = value


@inline
def measure(row: Row, books: Books, intervals: Array) -> float:
    return loss_of(row, mean(row.predictions[0]), row.outcome[0])


GAME = Game(
    "quantiles",
    act,
    score_experts,
    score_action,
    measure,
    linearise,
    rounding,
    rivals=OF_MIXES,
    finish=sort_levels,
    has_levels=True,
)
