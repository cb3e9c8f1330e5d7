"""Experts forecast a number, and the action is a mix of them, with intervals on request."""

import math

from hedgerow.learning import game, interval
from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import COVERAGES, Array, Fields, array, number
from hedgerow.learning.game import Books, Game
from hedgerow.learning.losses import loss_of, put_losses, put_regrets
from hedgerow.learning.numerics import ROUNDING, copy, mean, mix
from hedgerow.learning.rivals import OF_MIXES
from hedgerow.learning.rule import Row


class Settings(game.Settings):
    needs_positive: float = number()


class Measures(Fields):
    squared_error: float = number()
    absolute_error: float = number()
    baseline_squared_error: float = number()
    baseline_absolute_error: float = number()
    covered: Array = array(COVERAGES)
    width: Array = array(COVERAGES)
    miss: Array = array(COVERAGES)
    """How far outcomes lay outside their intervals."""


@inline
def act(row: Row, chance: float) -> None:
    for label in range(len(row.action)):
        row.action[label] = mix(row.weights, row.predictions[label])


@inline
def finish(row: Row, books: Books, actions: Array, intervals: Array) -> None:
    if row.settings.needs_positive and row.action[0] <= 0:
        row.action[0] = mean(row.predictions[0])
    if len(intervals):
        interval.serve(books.state, books.series, books.horizon, books.memo, row)
    for which in range(len(intervals)):
        copy(books.memo.ends[which], intervals[which])


@inline
def score_experts(row: Row, books: Books) -> None:
    put_losses(row, row.predictions[0], row.outcome[0], row.losses, False)


@inline
def score_action(row: Row, is_drawn: bool) -> tuple[float, float]:
    loss = loss_of(row, row.action[0], row.outcome[0])
    return loss, loss


@inline
def rounding(row: Row) -> float:
    action, outcome = row.action[0], row.outcome[0]
    further = action + math.copysign(2 * ROUNDING * action, action - outcome)
    return abs(loss_of(row, further, outcome) - loss_of(row, action, outcome))


@inline
def linearise(row: Row) -> None:
    put_regrets(row, row.action[0], row.predictions[0], row.outcome[0], row.regrets, False)


@inline
def measure(row: Row, books: Books, intervals: Array) -> float:
    measures, outcome, baseline = books.measures, row.outcome[0], mean(row.predictions[0])
    error, baseline_error = row.action[0] - outcome, baseline - outcome
    measures.squared_error += error**2
    measures.absolute_error += abs(error)
    measures.baseline_squared_error += baseline_error**2
    measures.baseline_absolute_error += abs(baseline_error)
    for which in range(len(intervals)):
        low, high = intervals[which, 0], intervals[which, 1]
        measures.covered[which] += low <= outcome <= high
        measures.width[which] += high - low
        measures.miss[which] += max(low - outcome, outcome - high, 0.0)
    return loss_of(row, baseline, outcome)


@inline
def observe(row: Row, books: Books) -> None:
    if len(row.settings.coverages):
        interval.update(books.state, books.series, books.horizon, books.memo, row)


GAME = Game(
    "forecast",
    act,
    score_experts,
    score_action,
    measure,
    linearise,
    rounding,
    rivals=OF_MIXES,
    finish=finish,
    observe=observe,
    settings=Settings,
    state=interval.State,
    series=interval.Series,
    horizon=interval.Horizon,
    measures=Measures,
    memo=interval.Memo,
)
