"""Running sums of how a learner does against its rivals, how its quantiles and intervals hold, and who is silent.

Verdicts and notices are read from them, so a replay brings those up to date too. A test takes one observation for each
period, which is a round or, in a panel, a time: rows that share a period share their luck.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from hedgerow.learning import rivals
from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import COVERAGES, EXPERTS, LEVELS, PANEL, Array, Fields, Sizes, array, number, part
from hedgerow.learning.numerics import awake, significant
from hedgerow.learning.rule import Row

MARGIN = 0.05
"""A notice needs a loss that is this share too high, or a coverage that is this far off."""
LOSS_MEMORY, COVERAGE_MEMORY = 0.97, 0.99
OUTLYING = 30
"""A gain is outlying at this many times the usual size."""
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
    latest: float = number()


class Gains(Fields):
    """By how much the learner did better than a rival, period by period.

    One huge gain would drown the evidence of all the others in its variance. Cutting it can only weaken a claim to be
    ahead, so that claim may be tested on the cut gains; and likewise for losses.
    """

    current: float = number()
    usual: float = number()
    """A geometric mean of their sizes, in which the latest counts for a quarter."""
    rival_loss: float = number()
    """Of late."""
    overall: Moments = part(Moments)
    capped: Moments = part(Moments)
    """The same with outlying gains cut."""
    recent: Moments = part(Moments)
    """With outlying losses cut."""


class Coverage(Fields):
    """The share of outcomes that an interval held, less the share that was asked for."""

    current: float = number()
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
    doubts: float = number()
    """How many losses and coverages are off by the margin of late, and perhaps not by chance."""
    rows: float = number()
    loss: float = number()
    rival_losses: Array = array(rivals.SCREENED + 1)


class Scoreboard(Fields):
    headline: Headline = part(Headline)
    record: rivals.State = part(rivals.State)
    period: float = number(-1)
    periods: float = number()
    """Those before the current one."""
    delay: float = number()
    """The most periods that were served while a row waited for its outcome, of late."""
    period_rows: float = number()
    period_loss: float = number()
    gains: Gains = part(Gains, rivals.SCREENED + 1)
    coverage: Coverage = part(Coverage, COVERAGES)
    ranks: Ranks = part(Ranks, LEVELS)
    spare: Array = array(PANEL, EXPERTS)
    """`STRAY` times the median's loss in the current period, less each expert's."""
    strayed: Array = array(PANEL, EXPERTS)
    """For how many periods in a row that has been below 0."""
    latest_opening: float = number(-1)
    missed: Array = array(EXPERTS)
    """How many of the latest rounds, or cutoffs, each expert has slept through."""
    habits: Array = array(EXPERTS, start=NEWCOMER_HABIT)
    habits_last: Array = array(EXPERTS, start=NEWCOMER_PERIODS)
    """For how many more of them each habit is remembered."""

    def forget_scores(self) -> None:
        """For one who scores only what comes next. The leader so far stays."""
        kept = self.record.data.copy()
        self.data[:] = self.new(self.sizes).data
        self.record.data[:] = kept


@cache
def steps(own: rivals.Rivals) -> tuple[Callable[..., None], Callable[..., float]]:
    """What a kernel calls for each level of a row: one as it is served, and one as it is settled."""
    score, has_leader = own.score, own.has_leader

    @inline
    def note_opening(board: Scoreboard, row: Row, prior: Array, leader: Array) -> None:
        if has_leader:
            leader[0] = rivals.leader(board.record, row)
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
    def compare_row(
        board: Scoreboard, row: Row, level: int, loss: float, baseline: float, leader: Array, intervals: Array,
        sizes: Sizes, of_round: Array,
    ) -> float:  # fmt: skip
        """`loss` is the learner's. The rivals' are added to those `of_round`, and the consensus's is given."""
        # A panel's late rows join the current period, since the others of their time were counted long ago.
        if row.period > board.period or (row.period < board.period and not sizes.panel):
            if board.period_rows:
                _end_period(board, row.settings.coverages, sizes)
            board.period = row.period
        consensus, screened = score(board.record, row, baseline)
        followed = rivals.follow(board.record, row, leader[0], consensus) if has_leader else baseline
        others, headline, outcome = (baseline, consensus, followed, screened), board.headline, row.outcome[0]
        board.period_rows += level == 0
        board.period_loss += loss
        board.delay = max(board.delay, board.latest_opening - row.number)
        headline.rows += level == 0
        headline.loss += loss
        for place in range(len(others)):
            of_round[place] += others[place] / sizes.levels
            headline.rival_losses[place] += others[place]
            board.gains[place].current += others[place] - loss
        for which in range(len(intervals)):
            board.coverage[which].current += intervals[which, 0] <= outcome <= intervals[which, 1]
        if not math.isnan(row.level):  # The action is a quantile.
            difference = significant(outcome - row.action[0], outcome)
            board.ranks[level].below.current += difference < 0
            board.ranks[level].up_to.current += difference <= 0
        if sizes.panel:
            rivals.credit(board.spare[0], row.losses, consensus + (STRAY - 1) * abs(consensus))
        return consensus

    return note_opening, compare_row


@inline
def is_silent(missed: Any, habit: Any, habit_lasts: Any) -> Any:
    """For one expert, or for arrays."""
    return (missed >= SHORTEST_SILENCE) & ((missed > 2 * habit) | (habit_lasts <= 0))


@inline
def _end_period(board: Scoreboard, asked: Array, sizes: Sizes) -> None:
    rows, doubts = board.period_rows, 0
    for place in range(rivals.SCREENED + 1):
        gains = board.gains[place]
        gain = gains.current if abs(gains.current) < _LARGEST else math.copysign(_LARGEST, gains.current)
        # Rows that were served before any outcome was known show nothing of the usual size.
        limit = OUTLYING * gains.usual if board.periods > board.delay + 1 else 0.0
        if gain:
            gains.usual = math.sqrt(gains.usual * math.sqrt(gains.usual * abs(gain))) if limit else abs(gain)
        gains.current, gains.rival_loss = 0.0, LOSS_MEMORY * gains.rival_loss + board.period_loss + gain
        _observe(gains.overall, gain, 1.0)
        _observe(gains.capped, gain if gain < limit else limit, 1.0)
        _observe(gains.recent, gain if gain > -limit else -limit, LOSS_MEMORY)
        is_behind = (place < rivals.SCREENED) & (gains.recent.total < -MARGIN * abs(gains.rival_loss))
        doubts += is_behind & (_stands_out(gains.recent) | _stands_out(gains.overall))
    for which in range(len(asked)):
        coverage = board.coverage[which]
        _observe(coverage.recent, coverage.current / rows - asked[which], COVERAGE_MEMORY)
        coverage.current = 0.0
        doubts += (abs(coverage.recent.total) > MARGIN * coverage.recent.weight) & _stands_out(coverage.recent)
    board.headline.doubts = doubts
    board.periods += 1
    board.delay *= LOSS_MEMORY
    board.period_rows = board.period_loss = 0.0
    for level in range(sizes.levels):
        for share in board.ranks[level].below, board.ranks[level].up_to:
            share.count += share.current
            share.total += share.current / rows
            share.squares += (share.current / rows) ** 2
            share.current = 0.0
    for i in range(sizes.experts * sizes.panel):
        board.strayed[0, i] = board.strayed[0, i] + 1 if board.spare[0, i] < 0 else 0
        board.spare[0, i] = 0.0


@inline
def _observe(moments: Moments, value: float, memory: float) -> None:
    moments.steps = memory * moments.steps + ((value - moments.latest) ** 2 if moments.weight else 0.0)
    moments.weight = memory * moments.weight + 1
    moments.total = memory * moments.total + value
    moments.squares = memory * moments.squares + value**2
    moments.latest = value


@inline
def _stands_out(moments: Moments) -> bool:
    """No test can pass without this, so most saves are spared the tests."""
    return moments.total**2 > 3 * moments.squares
