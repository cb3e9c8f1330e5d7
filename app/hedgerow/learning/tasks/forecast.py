"""Experts forecast a number, and the action is a mix of them, with intervals on request.

An interval's reach is a forecast of the size of the error, times a factor. The size comes from the series' errors, from
how much the experts disagree now, and from how the horizon's errors compare with the others'. The factor grows at each
miss and shrinks at each hit, by steps that balance at the coverage asked for (Gibbs and Candès 2021; Angelopoulos,
Candès and Tibshirani 2023). A skew moves reach to the side that is missed more often.
"""

import math

from hedgerow.learning import game
from hedgerow.learning.compiled import exact, inline
from hedgerow.learning.fields import COVERAGES, Array, Fields, array, number, part
from hedgerow.learning.game import Books, Game
from hedgerow.learning.losses import loss_of, put_losses, put_regrets
from hedgerow.learning.numerics import LN2, ROUNDING, copy, mean, mix
from hedgerow.learning.rivals import OF_MIXES
from hedgerow.learning.rule import Row
from hedgerow.learning.running import (
    LONG,
    SHORT,
    Clock,
    Mean,
    absorb,
    average,
    clip,
    error_of,
    has_weight,
    kept,
    lag,
    spread_of,
    tick,
)

_RECENT_MEMORY = 0.9
_LATEST_SHARE, _SPREAD_SHARE = 0.35, 0.25
_FIRST_ROUNDS = 2.0
"""The first guess at a size counts as this many rounds of errors."""
_STEP = 0.0075
_LARGEST_CROWD = 10.0
"""However many rows a period has, together they move a factor by at most this many steps."""
_LEAP = 8.0
"""The most by which one size may exceed the size that it is judged against."""
_USUAL_STEPS = 2.0
"""A larger sum of steps acts by its square, so that an interval soon reaches outcomes of any size. Long-run coverage
needs the sum to grow without limit. It falls only to minus this, or a long run of hits would take as long to undo."""
_SKEW_LIMIT = 0.7
_LARGEST_LOG_FACTOR = 400.0
"""Enough to span the least error and the largest outcome, with ends that are still finite."""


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


class State(Fields):
    steps: Array = array(COVERAGES)
    """The sum of the steps, which is the logarithm of the factor. Each horizon adds its own."""


class Series(Fields):
    clock: Clock = part(Clock)
    latest_error: Mean = part(Mean)
    recent_error: Mean = part(Mean)
    usual_error: Mean = part(Mean)
    usual_spread: Mean = part(Mean)
    periods: float = number()
    known: float = number()
    """One more than the newest period that has been settled."""
    was_negative: float = number()


class Horizon(Fields):
    clock: Clock = part(Clock)
    ratio: Mean = part(Mean)
    """Its errors over the sizes that their series suggested."""
    rows: float = number()
    periods: float = number()
    steps: Array = array(COVERAGES)
    skews: Array = array(COVERAGES)


class Memo(Fields):
    action: float = number()
    size: float = number()
    """0 where the series had no error yet, so that the interval was a guess."""
    lag: float = number()
    spread: float = number()
    ends: Array = array(COVERAGES, 2)


@inline
def act(row: Row, chance: float) -> None:
    for label in range(len(row.action)):
        row.action[label] = mix(row.weights, row.predictions[label])


@inline
def finish(row: Row, books: Books, actions: Array, intervals: Array) -> None:
    if row.settings.needs_positive and row.action[0] <= 0:
        row.action[0] = mean(row.predictions[0])
    if len(intervals):
        _set_intervals(books.state, books.series, books.horizon, books.memo, row)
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
        _learn_errors(books.state, books.series, books.horizon, books.memo, row)


@exact
def _set_intervals(state: State, series: Series, horizon: Horizon, memo: Memo, row: Row) -> None:
    """Writes each interval's ends to the memo. A higher coverage's interval holds every lower one's."""
    action, coverages = row.action[0], row.settings.coverages
    # An expert with no weight has no say in the action, and so has none in the interval.
    weighted = row.work[0]
    for i in range(len(weighted)):
        weighted[i] = row.predictions[0, i] if has_weight(row.weights[i]) else math.nan
    spread = memo.spread = spread_of(weighted, action)
    memo.action, memo.lag = action, lag(series.known, row)
    if series.usual_error.value > 0:
        size = memo.size = _size(series, spread, memo.lag)
    else:
        size, memo.size = 2 * spread if spread > 0 or series.periods > 0 else abs(action) / 10, 0.0

    # Until a horizon has errors of its own, they are taken to grow slowly with the wait. Few errors widen the interval.
    ratio = horizon.ratio
    size *= (ratio.value * ratio.weight + 3 * (1 + memo.lag) ** 0.25) / (ratio.weight + 3)
    size *= 1 + 0.5 / (1 + series.periods)

    floor = 0.0 if action >= 0 and not series.was_negative else -math.inf
    for which in range(len(coverages)):
        logistic = math.log((1 + coverages[which]) / (1 - coverages[which])) / (2 * LN2)
        steps = state.steps[which] + horizon.steps[which]
        reach = size * logistic * math.exp(min(steps * max(abs(steps) / _USUAL_STEPS, 1.0), _LARGEST_LOG_FACTOR))
        skew = math.exp(horizon.skews[which])
        memo.ends[which, 0], memo.ends[which, 1] = max(action - reach / skew, floor), action + reach * skew
    for which in range(len(coverages)):
        for other in range(len(coverages)):
            if coverages[other] < coverages[which]:
                memo.ends[which, 0] = min(memo.ends[which, 0], memo.ends[other, 0])
                memo.ends[which, 1] = max(memo.ends[which, 1], memo.ends[other, 1])


@exact
def _size(series: Series, spread: float, waited: float) -> float:
    usual, usual_spread = series.usual_error.value, series.usual_spread.value
    discord = min(spread / usual_spread, _LEAP) if usual_spread > 0 else 1.0
    size = usual + _LATEST_SHARE / (1 + waited) * (series.latest_error.value - usual)
    size += _SPREAD_SHARE * usual * (discord - 1)
    if spread == 0:
        return size
    guess = min(2 * spread, _LEAP**2 * size)
    return size + (guess - size) * _FIRST_ROUNDS / (_FIRST_ROUNDS + series.periods)


@exact
def _learn_errors(state: State, series: Series, horizon: Horizon, memo: Memo, row: Row) -> None:
    tick(series.clock, row.period)
    tick(horizon.clock, row.period)
    error = error_of(memo.action, row.outcome[0])
    if memo.size > 0:
        _calibrate(state, horizon, memo, row, error)

    clock, usual = series.clock, series.usual_error
    if usual.value > 0:
        error = min(error, _LEAP * max(series.latest_error.value, usual.value))
    average(series.latest_error, error, kept(clock, SHORT))
    average(usual, error, kept(clock, LONG))
    if error > 0:  # The long memory must let go of a wild spell once it has passed.
        average(series.recent_error, error, kept(clock, _RECENT_MEMORY))
        usual.value = min(usual.value, _LEAP * series.recent_error.value)
    if memo.spread > 0:
        absorb(series.usual_spread, memo.spread, kept(clock, LONG))
    series.periods += clock.rows == 1
    series.known = max(series.known, row.period + 1)
    series.was_negative = max(series.was_negative, row.outcome[0] < 0)


@exact
def _calibrate(state: State, horizon: Horizon, memo: Memo, row: Row, error: float) -> None:
    keep, coverages = kept(horizon.clock, LONG), row.settings.coverages
    average(horizon.ratio, min(error / memo.size, _LEAP * max(horizon.ratio.value, 1.0)), keep)
    horizon.rows = keep * horizon.rows + 1
    horizon.periods = max(keep * horizon.periods + (horizon.clock.rows == 1), 1.0)
    shared, own = _share_of_step(row.size), _share_of_step(max(horizon.rows / horizon.periods, 1.0))
    for which in range(len(coverages)):
        coverage = coverages[which]
        below, above = 1.0 * (row.outcome[0] < memo.ends[which, 0]), 1.0 * (row.outcome[0] > memo.ends[which, 1])
        step = _STEP / math.sqrt(coverage * (1 - coverage) * (1 + memo.lag))
        surplus = step * (below + above - (1 - coverage))
        state.steps[which] = max(state.steps[which] + shared * surplus, -_USUAL_STEPS)
        horizon.steps[which] = max(horizon.steps[which] + own * surplus, -_USUAL_STEPS)
        horizon.skews[which] = clip(horizon.skews[which] + own * step * (above - below), _SKEW_LIMIT)


@exact
def _share_of_step(rows: float) -> float:
    """The rows of one period share much of their error, so n of them count as √n."""
    return min(math.sqrt(rows), _LARGEST_CROWD) / rows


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
    state=State,
    series=Series,
    horizon=Horizon,
    measures=Measures,
    memo=Memo,
)
