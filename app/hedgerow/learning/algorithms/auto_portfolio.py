"""`auto` for wealth: it finds out whether winners persist, prices revert, or neither.

Three parts each hold a portfolio: even rebalancing, `trend` and `reversal`. A fourth, `leader`, mixes them by
exponential weights on their wealth after fees. Wealth is split among the four at the start and never moved between
them, so each part's share grows only as it earns. Whatever the prices, wealth therefore stays at or above every part's
first share of what that part alone would have made. This is the argument of T. Cover, "Universal portfolios",
Mathematical Finance 1, 1991, and `docs/reference/money.md` extends it to fees.

That compares it with its parts and protects no capital, since all of them can lose. Where one part is far the best, it
ends with only a fraction of that part's wealth.

>>> from hedgerow import Learner
>>> learner = Learner("portfolio", ["cash", "gainer", "loser"], algorithm="auto", fee=0.001)
>>> for _ in range(500):
...     weights = learner.settle(learner.open().id, {"cash": 1, "gainer": 1.002, "loser": 0.998}).weights
>>> weights["gainer"] > 0.8, weights["loser"] < 0.1
(True, True)
"""

import math

from hedgerow.learning.compiled import inline
from hedgerow.learning.fields import EXPERTS, Array, Fields, array, number, part
from hedgerow.learning.numerics import FLOOR, ROUNDING, TINY, awake, copy, fill, largest, mean, mix, normalise, softmax
from hedgerow.learning.rule import Algorithm, Row, Rule
from hedgerow.learning.tasks.ledger import is_delisted

NAMES = "even_rebalancing", "trend", "reversal", "leader"
EVEN, TREND, REVERSAL, LEADER = range(len(NAMES))
FIRST_SHARES = 0.25, 0.05, 0.05, 0.65
_LEADER_PRIOR = 0.5, 0.25, 0.25
_LEADER_RATE = 0.6
"""The leader's rate is this over the parts' standard deviation so far, and at least 1. Wealth alone, at the rate 1,
would take decades to tell calm assets apart."""
_LARGEST_MOVE = 1.0
"""The parts learn from log growth cut to this size, or one total loss would drown all that comes after it."""
_TREND_RATE = 2.0
_DIP_MEMORY = 0.6
_REGRESSION_MEMORY = 0.999
_STANDARD_ERRORS = 2.0
"""The reversal's slope is lowered by this many, so that luck alone seldom starts the trading."""
_RETURN_TO_PRIOR = 0.02
"""The reversal makes this much of the way in each round, so that an old bet does not stay in the book."""


class Trend(Fields):
    """The bet on winners persisting: exponential weights on each asset's log growth so far. The rate is 2/√variance,
    so a lead counts by how many standard deviations it amounts to, whether the assets are calm or wild."""

    leads: Array = array(EXPERTS)
    """Each asset's log growth less that of the average asset."""
    variance: float = number()
    """The variance of the assets' log growth in a round, summed."""


class Reversal(Fields):
    """The bet on prices reverting, as in moving average reversion (Li and Hoi 2012). A regression finds how much of a
    dip comes back in the next round. The part buys the deepest dip when that is expected to pay the fee, and otherwise
    stays close to the prior."""

    dips: Array = array(EXPERTS)
    """How far each asset has trailed the average one over the last few rounds."""
    rebound: float = number()
    """The sum of each dip times the excess growth that followed it."""
    rebound_variance: float = number()
    dip_squares: float = number()


class Part(Fields):
    log_wealth: float = number()
    held: Array = array(EXPERTS)
    variance: float = number()
    """The summed squares of its log growth less that of even rebalancing."""


class State(Fields):
    parts: Part = part(Part, len(NAMES))
    trends: Trend = part(Trend)
    reversals: Reversal = part(Reversal)
    rounds: float = number()
    latest_round: float = number(-1.0)
    has_strayed: float = number()
    """Whether a late outcome, a halt or a retirement has kept the session from holding what the parts do together."""


class Memo(Fields):
    """Each part is judged by what it really proposed. With a late outcome, today's proposal would look ahead."""

    proposals: Array = array(len(NAMES), EXPERTS)
    dips: Array = array(EXPERTS)
    rounds: float = number()
    """How many rounds had been learned when this one was served."""


@inline
def weigh(rule: Rule[State], row: Row) -> None:
    state, proposals, presence = rule.state, rule.memo.proposals, row.predictions[0]
    fill(proposals[EVEN], 0.0)
    normalise(proposals[EVEN], rule.prior, presence)
    _follow_trend(state.trends, rule.prior, presence, proposals[TREND])
    held, fee = state.parts[REVERSAL].held, row.settings.fee
    if row.number > state.latest_round + 1:
        # An earlier round is open, so the holdings are unknown. A bet must then pay for the way there and back.
        held, fee = proposals[EVEN], 2 * fee
    _buy_dips(state.reversals, rule.prior, presence, held, fee, proposals[REVERSAL])
    copy(state.reversals.dips, rule.memo.dips)
    rule.memo.rounds = state.rounds
    _follow_leader(rule, presence)
    _pool(rule, row, row.weights)


@inline
def _follow_trend(state: Trend, prior: Array, presence: Array, shares: Array) -> None:
    softmax(shares, prior, state.leads, _TREND_RATE / math.sqrt(state.variance + TINY), presence)


@inline
def _buy_dips(state: Reversal, prior: Array, presence: Array, held: Array, fee: float, shares: Array) -> None:
    held_awake = prior_awake = 0.0
    for i in range(len(shares)):
        held_awake += held[i] * awake(presence[i])
        prior_awake += prior[i] * awake(presence[i])
    for i in range(len(shares)):
        kept, even = held[i] / (held_awake + TINY), prior[i] / prior_awake
        shares[i] = kept + _RETURN_TO_PRIOR * (even - kept) if awake(presence[i]) else 0.0
    normalise(shares, prior, presence)

    evidence = state.rebound - _STANDARD_ERRORS * math.sqrt(state.rebound_variance)
    slope, deepest = max(evidence, 0.0) / (state.dip_squares + TINY), largest(state.dips, presence)
    proceeds = buyers = 0.0
    for i in range(len(shares)):
        if awake(presence[i]) and deepest - state.dips[i] <= ROUNDING:
            buyers += 1
        elif slope * (deepest - state.dips[i]) > 2 * fee:  # A sale and a purchase both pay.
            proceeds += shares[i]
            shares[i] = 0.0
    for i in range(len(shares)):
        if awake(presence[i]) and deepest - state.dips[i] <= ROUNDING:
            shares[i] += proceeds / buyers


@inline
def _follow_leader(rule: Rule[State], presence: Array) -> None:
    parts, proposals = rule.state.parts, rule.memo.proposals
    deviation = math.sqrt(max(parts[TREND].variance, parts[REVERSAL].variance) + TINY)
    rate = min(max(_LEADER_RATE / deviation, 1.0), 1e6)  # The limit keeps rounding from passing for a lead.
    richest = max(parts[EVEN].log_wealth, parts[TREND].log_wealth, parts[REVERSAL].log_wealth)
    fill(proposals[LEADER], 0.0)
    for k in range(LEADER):
        weight = _LEADER_PRIOR[k] * math.exp(rate * (parts[k].log_wealth - richest))
        for i in range(len(presence)):
            proposals[LEADER, i] += weight * proposals[k, i]
    normalise(proposals[LEADER], rule.prior, presence)


@inline
def _pool(rule: Rule[State], row: Row, shares: Array) -> None:
    """What the parts hold together, once each has paid for its own trades."""
    parts, proposals, richest = rule.state.parts, rule.memo.proposals, -math.inf
    for k in range(len(NAMES)):
        richest = max(richest, parts[k].log_wealth)
    fill(shares, 0.0)
    for k in range(len(NAMES)):
        wealth = FIRST_SHARES[k] * math.exp(parts[k].log_wealth - richest) * _left_after_fee(rule, row, k)
        for i in range(len(shares)):
            shares[i] += wealth * proposals[k, i]
    normalise(shares, rule.prior, row.predictions[0])


@inline
def _left_after_fee(rule: Rule[State], row: Row, k: int) -> float:
    """A part pays a little over the fee. That covers the trades that paying fees itself makes necessary."""
    held, proposal, traded = rule.state.parts[k].held, rule.memo.proposals[k], 0.0
    for i in range(len(held)):
        traded += abs(proposal[i] - held[i])
    fee = row.settings.fee / (1 - 2 * row.settings.fee)
    return max(1 - fee * traded, FLOOR) if rule.state.rounds else 1.0


@inline
def update(rule: Rule[State], row: Row) -> None:
    state, relatives, excess = rule.state, row.work[1], row.work[2]
    _note_straying(rule, row)
    for i in range(len(relatives)):
        relatives[i] = math.exp(-row.losses[i]) if awake(row.losses[i]) else 1.0
        excess[i] = min(max(-row.losses[i], -_LARGEST_MOVE), _LARGEST_MOVE) if awake(row.losses[i]) else math.nan
    average = mean(excess)
    for i in range(len(excess)):
        excess[i] = excess[i] - average if awake(excess[i]) else 0.0
    _learn_trend(state.trends, excess, row.losses)
    _learn_dips(state.reversals, excess, rule.memo.dips)
    for i in range(len(excess)):
        if is_delisted(row, i):
            state.trends.leads[i] = state.reversals.dips[i] = 0.0

    even = 0.0
    for k in range(len(NAMES)):
        own, proposal = state.parts[k], rule.memo.proposals[k]
        growth = max(mix(proposal, relatives), FLOOR)
        gain = math.log(growth * _left_after_fee(rule, row, k))
        even = gain if k == EVEN else even
        own.log_wealth += gain
        own.variance += (gain - even) ** 2
        for i in range(len(relatives)):
            own.held[i] = proposal[i] * relatives[i] / growth
    state.rounds += 1


@inline
def _learn_trend(state: Trend, excess: Array, presence: Array) -> None:
    squares = count = 0.0
    for i in range(len(excess)):
        state.leads[i] += excess[i]
        squares += excess[i] ** 2
        count += awake(presence[i])
    state.variance += squares / count


@inline
def _learn_dips(state: Reversal, excess: Array, served_dips: Array) -> None:
    """The regression uses the dips that the round was served with, so it finds no slope that a delay has used up."""
    rebound = mix(served_dips, excess)
    state.rebound = _REGRESSION_MEMORY * state.rebound + rebound
    state.rebound_variance = _REGRESSION_MEMORY**2 * state.rebound_variance + rebound**2
    state.dip_squares = _REGRESSION_MEMORY * state.dip_squares + mix(served_dips, served_dips)
    for i in range(len(excess)):
        state.dips[i] = _DIP_MEMORY * state.dips[i] - excess[i]


@inline
def _note_straying(rule: Rule[State], row: Row) -> None:
    state, untraded = rule.state, 0.0
    for i in range(len(row.losses)):
        untraded += 0.0 if awake(row.losses[i]) else state.parts[EVEN].held[i]
    if untraded > 0 or rule.memo.rounds != state.rounds:
        state.has_strayed = 1.0
    state.latest_round = row.number


ALGORITHM = Algorithm(
    name="auto",
    tasks=("portfolio", "positions"),
    summary="Finds out whether winners persist, prices revert or neither, after fees, and moves wealth accordingly.",
    source="Hedgerow; its bound is that of Cover 1991",
    state=State,
    weigh=weigh,
    update=update,
    memo=Memo,
    reweighs=False,
    guarantee="compared with its own parts, which pay fee / (1 − 2·fee): wealth after fees ≥ 0.25 of even "
    "rebalancing's, 0.05 of the trend's and the reversal's, and 0.65 of the leader's. All of them can lose money",
)
