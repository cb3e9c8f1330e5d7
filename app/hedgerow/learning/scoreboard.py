"""Running sums of how a learner does against its rivals, how its quantiles and intervals hold, and who is silent.

Verdicts and notices are read from them, so a replay brings those up to date too. A test takes one observation for each
period, which is a round or, in a panel, a time: rows that share a period share their luck.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from hedgerow.learning import rivals
from hedgerow.learning.compiled import exact, inline
from hedgerow.learning.fields import COVERAGES, EXPERTS, LEVELS, PANEL, Array, Fields, Sizes, array, number, part
from hedgerow.learning.numerics import awake, significant
from hedgerow.learning.rule import Row

LEVEL = 0.05
FEWEST_PERIODS, CAUTION = 20, 2.0
"""A test that is read again and again needs so many periods, and adds so many standard errors to their correlation."""
MOST_CORRELATION = 0.9
MARGIN = 0.05
"""A notice needs a loss that is this share too high, or a coverage that is this far off."""
LOSS_MEMORY, COVERAGE_MEMORY = 0.97, 0.99
WINDOW = 100
"""Every so many periods bring a new chance of a false alarm, so a notice then needs more evidence."""
STRAY, SHORTEST_STRAY = 10, 8
"""A panel's expert is noticed once it has lost so many times as much as the median, in so many periods in a row."""
SHORTEST_SILENCE, NEWCOMER_HABIT, NEWCOMER_PERIODS = 3, 4, 10
"""A silence must also be over twice the expert's habit, which is its longest recent sleep. A newcomer is lent one."""
_LARGEST = 1e140
"""Larger gains are cut to this, so that their squares can be summed."""


class Moments(Fields):
    """Sums over periods, of which the earlier may count less."""

    weight: float = number()
    total: float = number()
    squares: float = number()
    steps: float = number()
    """The squared changes from one period to the next."""


class Gains(Fields):
    """By how much the learner did better than some reference, period by period."""

    current: float = number()
    previous: float = number()
    overall: Moments = part(Moments)
    recent: Moments = part(Moments)


class Share(Fields):
    """The rows in which something happened."""

    count: float = number()
    current: float = number()
    total: float = number()
    squares: float = number()
    """These two are sums over the past periods, of the share of each one's rows."""


class Ranks(Fields):
    """Where outcomes fell against a quantile. A true one has at most its level below it, and at least that up to it."""

    below: Share = part(Share)
    up_to: Share = part(Share)


class Headline(Fields):
    """What is read whenever a session is saved. Losses are summed over rows and levels."""

    silent: float = number()
    """How many experts are."""
    behind: float = number()
    """1 more than the place of the rival that the learner is clearly behind of late, or 0."""
    coverage_off: float = number()
    """1 if the first coverage is clearly off of late."""
    rows: float = number()
    loss: float = number()
    rival_losses: Array = array(rivals.SCREENED)


class Scoreboard(Fields):
    headline: Headline = part(Headline)
    record: rivals.State = part(rivals.State)
    period: float = number(-1)
    periods: float = number()
    """Those before the current one."""
    period_rows: float = number()
    period_loss: float = number()
    recent_loss: float = number()
    gains: Gains = part(Gains, rivals.SCREENED + 1)
    coverage: Gains = part(Gains, COVERAGES)
    """The share of outcomes that each interval held, less the share that was asked for."""
    ranks: Ranks = part(Ranks, LEVELS)
    excess: Array = array(PANEL, EXPERTS)
    """Each expert's loss in the current period, less `STRAY` times the median's."""
    strayed: Array = array(PANEL, EXPERTS)
    """For how many periods in a row that has been above 0."""
    latest_opening: float = number(-1)
    missed: Array = array(EXPERTS)
    """How many of the latest rounds, or cutoffs, each expert has slept through."""
    habits: Array = array(EXPERTS, start=NEWCOMER_HABIT)
    habits_last: Array = array(EXPERTS, start=NEWCOMER_PERIODS)
    """For how many more of them each habit is remembered."""


@cache
def steps(own: rivals.Rivals) -> tuple[Callable[..., None], Callable[..., None]]:
    """What a kernel calls for each level of a row: one as it is served, and one as it is settled."""
    score, has_leader = own.score, own.has_leader

    @inline
    def note_opening(board: Scoreboard, row: Row, prior: Array, leader: Array) -> None:
        if has_leader:
            leader[0] = rivals.leader(board.record, row)
        _attend(board, row, prior)

    @inline
    def compare_row(
        board: Scoreboard, row: Row, level: int, loss: float, baseline: float, leader: Array, intervals: Array,
        sizes: Sizes, of_round: Array,
    ) -> None:  # fmt: skip
        """`loss` is the learner's. The rivals' are added to those `of_round`."""
        consensus, screened = score(board.record, row, baseline)
        followed = rivals.follow(board.record, row, leader[0], consensus) if has_leader else baseline
        others = baseline, consensus, followed, screened
        for place in range(len(others)):
            of_round[place] += others[place] / sizes.levels
        _count(board, row, level, loss, others, intervals, sizes)

    return note_opening, compare_row


@exact
def _attend(board: Scoreboard, row: Row, prior: Array) -> None:
    """Notes who is awake in a row that is served."""
    missed, habits, lasts = board.missed, board.habits, board.habits_last
    is_new, board.latest_opening, silent = row.number != board.latest_opening, row.number, 0
    for i in range(len(missed)):
        missed[i] += is_new
        lasts[i] -= is_new
        if prior[i] == 0:  # One who is retired may come back, and is then a newcomer.
            missed[i], habits[i], lasts[i] = 0, NEWCOMER_HABIT, NEWCOMER_PERIODS
        elif awake(row.predictions[0, i]):
            slept, missed[i] = missed[i] - 1, 0
            if slept > 1 and (slept >= habits[i] or lasts[i] <= NEWCOMER_PERIODS):
                habits[i], lasts[i] = slept, 100 + 10 * slept
        silent += is_silent(missed[i], habits[i], lasts[i])
    board.headline.silent = silent


@inline
def is_silent(missed: Any, habit: Any, habit_lasts: Any) -> Any:
    """It takes arrays too."""
    return (missed >= SHORTEST_SILENCE) & ((missed > 2 * habit) | (habit_lasts <= 0))


@exact
def _count(
    board: Scoreboard, row: Row, level: int, loss: float, others: tuple[float, ...], intervals: Array, sizes: Sizes
) -> None:
    # A panel's late rows join the current period, since the others of their time were counted long ago.
    if row.period > board.period or (row.period < board.period and not sizes.panel):
        if board.period_rows:
            _end_period(board, row.settings.coverages, sizes.levels)
        board.period = row.period
    headline, outcome, action = board.headline, row.outcome[0], row.action[0]
    board.period_rows += level == 0
    board.period_loss += loss
    headline.rows += level == 0
    headline.loss += loss
    for place in range(len(others)):
        board.gains[place].current += others[place] - loss
    for place in range(rivals.SCREENED):
        headline.rival_losses[place] += others[place]
    for which in range(len(intervals)):
        board.coverage[which].current += intervals[which, 0] <= outcome <= intervals[which, 1]
    difference = significant(outcome - action, outcome)
    board.ranks[level].below.current += difference < 0
    board.ranks[level].up_to.current += difference <= 0
    for panel in range(len(board.excess)):
        allowed = others[rivals.CONSENSUS] + (STRAY - 1) * abs(others[rivals.CONSENSUS])
        for i in range(len(row.losses)):
            board.excess[panel, i] += row.losses[i] - allowed if awake(row.losses[i]) else 0.0


@exact
def _end_period(board: Scoreboard, asked: Array, levels: int) -> None:
    headline, rows = board.headline, board.period_rows
    board.periods += 1
    board.recent_loss = LOSS_MEMORY * board.recent_loss + board.period_loss
    board.period_rows = board.period_loss = headline.behind = 0.0
    is_ready, needed = board.periods >= FEWEST_PERIODS, math.log(max(board.periods / WINDOW, 1) / LEVEL)
    worst = -MARGIN * abs(board.recent_loss)
    for place in range(rivals.SCREENED + 1):
        gains = board.gains[place]
        _observe(gains, gains.current, LOSS_MEMORY)
        if is_ready and place != rivals.SCREENED and gains.recent.total < worst:
            # A small gap shows only over the whole past, and a new one only in the recent.
            was_ever = gains.overall.total < 0 and evidence_in(gains.overall, 1.0, 0.0)[1] > -math.log(LEVEL)
            if was_ever or evidence_in(gains.recent, LOSS_MEMORY, 0.0)[1] > needed:
                headline.behind, worst = place + 1, gains.recent.total
    for which in range(len(asked)):
        _observe(board.coverage[which], board.coverage[which].current / rows - asked[which], COVERAGE_MEMORY)
    if is_ready and len(asked):
        # A run of hits has no variance of its own, and still may be chance.
        recent, variance = board.coverage[0].recent, asked[0] * (1 - asked[0])
        is_off = abs(recent.total) > MARGIN * recent.weight
        headline.coverage_off = is_off and evidence_in(recent, COVERAGE_MEMORY, variance)[1] > needed
    for level in range(levels):
        _end_share(board.ranks[level].below, rows)
        _end_share(board.ranks[level].up_to, rows)
    for panel in range(len(board.excess)):
        for i in range(len(board.missed)):
            board.strayed[panel, i] = board.strayed[panel, i] + 1 if board.excess[panel, i] > 0 else 0
            board.excess[panel, i] = 0.0


@inline
def _end_share(share: Share, rows: float) -> None:
    share.count += share.current
    share.total += share.current / rows
    share.squares += (share.current / rows) ** 2
    share.current = 0.0


@exact
def _observe(gains: Gains, gain: float, memory: float) -> None:
    gain = min(max(gain, -_LARGEST), _LARGEST)
    step = (gain - gains.previous) ** 2 if gains.overall.weight else 0.0
    for moments, kept in (gains.overall, 1.0), (gains.recent, memory):
        moments.weight = kept * moments.weight + 1
        moments.total = kept * moments.total + gain
        moments.squares = kept * moments.squares + gain**2
        moments.steps = kept * moments.steps + step
    gains.current, gains.previous = 0.0, gain


@exact
def evidence_in(moments: Moments, memory: float, least_variance: float) -> tuple[float, float]:
    """The t statistic of the mean, and `log_evidence` that it is not 0."""
    weight = moments.weight
    periods = weight * (1 + memory) / (2 - weight * (1 - memory))  # As many, equally weighted, would say as much.
    mean = moments.total / weight
    variance = long_run_variance(periods, moments.squares / weight - mean**2, moments.steps / weight, CAUTION)
    statistic = t_statistic(periods, mean, max(variance, least_variance))
    return statistic, log_evidence(periods, statistic)


@inline
def long_run_variance(periods: float, variance: float, mean_step: float, caution: float) -> float:
    """The variance of a mean, times the periods, if each period keeps a share of the one before it.

    That share is found from the mean squared step. It is raised by its bias, and by `caution` standard errors.
    """
    if variance <= 0:
        return 0.0
    found = max(1 - mean_step / (2 * variance), -1.0)
    feared = found + (1 + 3 * found) / periods + caution * math.sqrt((1 - found**2) / periods)
    feared = min(max(feared, 0.0), MOST_CORRELATION)
    return variance * (1 - 2 * feared * found + feared**2) / (1 - feared) ** 2


@inline
def t_statistic(periods: float, mean: float, variance: float) -> float:
    """It stays finite where every period has the same gain."""
    return mean * math.sqrt(periods) / max(math.sqrt(variance), 1e-12 * abs(mean)) if mean else 0.0


@inline
def log_evidence(periods: float, statistic: float) -> float:
    """The log of the likelihood ratio of a t-test, mixed over a standard normal effect.

    For independent normal gains with a mean of 0 that ratio is a martingale. So the chance that it ever passes 1/α is
    at most α, however often it is looked at.
    """
    squared = statistic**2 / periods
    return (periods * math.log((1 + squared) / (1 + squared / (periods + 1))) - math.log(periods + 1)) / 2
