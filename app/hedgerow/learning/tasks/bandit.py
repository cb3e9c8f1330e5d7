"""One expert is drawn by weight, and only its loss is revealed. The others' are estimated.

Every expert's loss is guessed before the draw, and the drawn one's guess is corrected by its error over the
probability that it was drawn with. That is unbiased whatever the guess, and the better the guess the less noisy.
These estimates are for rules to learn from. They can lie far outside the range, so reports use each arm's own draws.
"""

import math

from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import EXPERTS, Array, Fields, array, number
from hedgerow.learning.game import Books, Game
from hedgerow.learning.numerics import awake
from hedgerow.learning.rule import Row
from hedgerow.learning.tasks.choice import act, linearise


class State(Fields):
    recent_loss: float = number(0.5)
    """Scaled to [0, 1]."""
    rounds: float = number()
    unanswered: Array = array(EXPERTS)
    """Each arm's draws that are open or void."""
    missed: Array = array(EXPERTS)
    """How many results each arm should have had since its last one, going by the rounds that were settled."""
    most_missed: float = number()


class Measures(Fields):
    """Each arm's own draws, with losses scaled to [0, 1]."""

    draws: Array = array(EXPERTS)
    losses: Array = array(EXPERTS)
    squares: Array = array(EXPERTS)


class Memo(Fields):
    guess: float = number()
    cap: float = number()
    """An expert's guess is at most this times the root of its probability."""


@inline
def note_guess(row: Row, books: Books, actions: Array, intervals: Array) -> None:
    books.memo.guess, books.memo.cap = books.state.recent_loss, math.sqrt(books.state.rounds + 1) / 8


@inline
def hold(row: Row, books: Books) -> None:
    books.state.unanswered[int(row.action[0])] += 1


@inline
def score_experts(row: Row, books: Books) -> None:
    # A rarely drawn expert's guess is kept small, or one lucky draw would carry it to the lead. The cap passes
    # ½ where Zimmert and Seldin's guess jumps from 0 to ½, at a probability of 16/t.
    low, high = row.settings.low, row.settings.high
    for i in range(len(row.losses)):
        guess = min(books.memo.guess, books.memo.cap * math.sqrt(row.weights[i]))
        row.losses[i] = low + guess * (high - low) + row.predictions[0, i]  # NaN for a sleeper
    chosen = int(row.action[0])
    row.losses[chosen] += (row.outcome[chosen] - row.losses[chosen]) / row.weights[chosen]


@inline
def score_action(row: Row, is_drawn: bool) -> tuple[float, float]:
    loss = row.outcome[int(row.action[0])]
    return loss, loss


@inline
def scaled_loss(row: Row) -> float:
    loss: float = (row.outcome[int(row.action[0])] - row.settings.low) / (row.settings.high - row.settings.low)
    return loss


@inline
def measure(row: Row, books: Books, intervals: Array) -> float:
    """The average expert is taken to lose the mean of the arms' own means so far."""
    sums, drawn, loss = books.measures, int(row.action[0]), scaled_loss(row)
    sums.draws[drawn] += 1
    sums.losses[drawn] += loss
    sums.squares[drawn] += loss**2
    means = arms = 0.0
    for i in range(len(sums.draws)):
        if awake(row.predictions[0, i]) and sums.draws[i] > 0:
            means += sums.losses[i] / sums.draws[i]
            arms += 1
    average: float = row.settings.low + means / arms * (row.settings.high - row.settings.low)
    return average


@inline
def observe(row: Row, books: Books) -> None:
    state = books.state
    state.rounds += 1
    state.recent_loss += (scaled_loss(row) - state.recent_loss) / math.sqrt(state.rounds + 1)
    state.unanswered[int(row.action[0])] -= 1
    missed, most = state.missed, 0.0
    for i in range(len(missed)):
        missed[i] = missed[i] + row.weights[i] if i != int(row.action[0]) and books.prior[i] > 0 else 0.0
        most = max(most, missed[i])
    state.most_missed = most


GAME = Game(
    "bandit",
    act,
    score_experts,
    score_action,
    measure,
    linearise,
    finish=note_guess,
    hold=hold,
    observe=observe,
    state=State,
    measures=Measures,
    memo=Memo,
    outcome=EXPERTS,
    draws=True,
    sees_every_loss=False,
)
