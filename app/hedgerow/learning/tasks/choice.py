"""One expert is drawn by weight, and every expert's loss is revealed."""

from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import EXPERTS, Array
from hedgerow.learning.game import Books, Game
from hedgerow.learning.numerics import draw, mean, mix, significant
from hedgerow.learning.rivals import OF_CHOICES
from hedgerow.learning.rule import Row


@inline
def act(row: Row, chance: float) -> None:
    row.action[0] = draw(row.weights, chance)


@inline
def score_experts(row: Row, books: Books) -> None:
    for i in range(len(row.losses)):
        row.losses[i] = row.outcome[i] + row.predictions[0, i]  # NaN for a sleeper, whatever was sent


@inline
def score_action(row: Row, is_drawn: bool) -> tuple[float, float]:
    return row.losses[int(row.action[0])], mix(row.weights, row.losses)


@inline
def score_average_expert(row: Row, books: Books, intervals: Array) -> float:
    return mean(row.losses)


@inline
def linearise(row: Row) -> None:
    """The expected loss of a draw is linear in the weights already."""
    expected = mix(row.weights, row.losses)
    for i in range(len(row.regrets)):
        row.regrets[i] = significant(expected - row.losses[i], expected)


GAME = Game(
    "choice",
    act,
    score_experts,
    score_action,
    score_average_expert,
    linearise,
    rivals=OF_CHOICES,
    outcome=EXPERTS,
    draws=True,
)
