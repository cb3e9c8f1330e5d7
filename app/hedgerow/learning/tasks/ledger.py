"""The books that `portfolio` and `positions` share: wealth after fees, for the learner and its baselines.

Holdings are shares of wealth by asset, and what they leave is cash. Rounds are booked in the order of opening, from
their facts alone, so any stretch of them can be booked again. Sums over assets are `exact`, so that an asset that
nobody holds yet changes no digit.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from hedgerow.learning import game
from hedgerow.learning.compiled import exact, inline
from hedgerow.learning.fields import EXPERTS, Array, Fields, Sizes, array, number, part
from hedgerow.learning.game import Books
from hedgerow.learning.numerics import FLOOR, ROUNDING, TINY, awake, copy
from hedgerow.learning.rule import Row

ACCOUNTS = "learner", "as_served", "even_rebalancing", "buy_and_hold", "inverse_volatility"
"""The learner holds what it is said to have held, and `as_served` what its actions said."""
LEARNER, AS_SERVED, EVEN, BOUGHT, CALM = range(len(ACCOUNTS))

TRADED, HALTED, GIVEN_UP = 0.0, 1.0, 2.0
"""An asset's status in a period. One that is given up has no price, and is sold at its last one."""
SPECK = TINY
SOLD, GONE = -SPECK, -SPECK / 2
"""An action records why an asset is not held, in a share too small to matter, which answers show as 0. It is `SPECK`
for one that is halted. One that is given up has `SOLD` in the round that sells it, and otherwise `GONE`. A plain 0 for
an asset without a price means that it is retired."""

VOLATILITY_MEMORY = 0.98
_FEWEST_MOVES = 9.0
"""A volatility counts once its fading count of moves has reached this, which takes ten periods."""
LARGEST_WEALTH = 1e250
LARGEST_LOG = 700.0


class Settings(game.Settings):
    """A limit is infinite where there is none."""

    fee: float = number()
    inertia: float = number()
    max_share: float = number()
    max_turnover: float = number()
    delist_after: float = number()
    experts_are_assets: float = number()


class Account(Fields):
    log_wealth: float = number()
    peak: float = number()
    """The most that `log_wealth` has been."""
    deepest_fall: float = number()
    turnover: float = number()
    fees: float = number()
    """In units of the first wealth."""
    mean_return: float = number()
    return_spread: float = number()
    """The summed squares of the returns' distances from their mean."""
    loss: float = number()
    """Minus the logarithms of the periods' growth, summed. Unlike `log_wealth`, it stays finite after a ruin."""


class Sums(Fields):
    """All that a report shows. No trade depends on them, so a report on some periods starts them afresh."""

    periods: float = number()
    accounts: Account = part(Account, len(ACCOUNTS))
    expert_wealth: Array = array(EXPERTS, start=1.0)


class Entry(Fields):
    """One period of the books. It is written to the round's memo as the round is booked."""

    wealth: float = number()
    fees: float = number()
    losses: Array = array(len(ACCOUNTS))
    """Minus the logarithm of each account's growth after fees."""
    turnovers: Array = array(len(ACCOUNTS))
    growths: Array = array(EXPERTS)
    """What 1 became in each expert alone, after its fees."""


def ledger_of(assets: str, starts_in_cash: bool) -> type[Any]:
    """The state of books with so many assets."""

    class Ledger(Fields):
        sums = part(Sums)
        shares = array(len(ACCOUNTS), assets)  # Each account's, at the end of the last period that was booked.
        has_begun = number(float(starts_in_cash))  # Whether there were holdings before the next period.
        has_strayed = number()  # Whether a settlement has ever said what was held.
        is_trial = number()  # Whether only the learner is booked, to see what other trades would have made.
        follows_weights = number()  # In a trial: the learner trades to a round's weights, and not to its action.
        squared_moves = array(EXPERTS)  # Fading sums, for inverse volatility.
        moves = array(EXPERTS)
        latest_round = number()
        latest = array(assets)  # The best knowledge of what is held: the latest round's, drifted if it is settled.
        unpriced = array(assets)  # For how many openings in a row each has had no price.
        halted_holdings = number()  # How many of those the latest action holds.
        gaps = array(assets)  # How many periods have been booked since each one's last price.

    return Ledger


class Period(NamedTuple):
    """A round as the books see it. Each array has a number for each asset."""

    status: Array
    relatives: Array
    """They are 1 where there is no price."""
    shares: Array
    """Scratch, for the holdings that are being traded to."""
    start: Array
    """Scratch, for those that a trade starts from."""


# Outcomes. One that says what was held starts with minus the number of those shares, and then the shares. The price
# relatives, which are never negative, come last, so that a new asset only lengthens them. Shares of 0 at the end are
# left out for the same reason.


def outcome_length(assets: str) -> Any:
    def length(sizes: Sizes) -> int:
        return 2 * int(getattr(sizes, assets)) + 1

    return length


@inline
def first_relative(outcome: Array) -> int:
    return 1 + int(min(-outcome[0], len(outcome))) if outcome[0] < 0 else 0


@inline
def put_relatives(outcome: Array, relatives: Array) -> None:
    """An asset with no price stands at its last one."""
    told = outcome[first_relative(outcome) :]
    known = min(len(told), len(relatives))
    for i in range(known):
        relatives[i] = told[i] if awake(told[i]) else 1.0
    for i in range(known, len(relatives)):
        relatives[i] = 1.0


@inline
def put_held(outcome: Array, shares: Array) -> bool:
    """Says whether the outcome tells what was held. If not, `shares` stay as they are."""
    held = outcome[1 : first_relative(outcome)]
    if len(held):
        for i in range(len(shares)):
            shares[i] = held[i] if i < len(held) else 0.0
    return len(held) > 0


# Halts


@inline
def give_up_unpriced(books: Books, status: Array, settings: Settings) -> None:
    """At an opening, which itself counts as one without a price."""
    for i in range(len(status)):
        if status[i] == HALTED and books.state.unpriced[i] + 1 >= settings.delist_after:
            status[i] = GIVEN_UP


@inline
def write_status(status: Array, held: Array, action: Array) -> None:
    for i in range(len(status)):
        if status[i] == HALTED and held[i] == 0:
            action[i] = SPECK
        elif status[i] == GIVEN_UP:
            action[i] = GONE if held[i] == 0 else SOLD


@inline
def read_status(action: Array, status: Array) -> None:
    """`status` comes with `HALTED` for all that have no price."""
    for i in range(len(status)):
        if status[i] == HALTED and SOLD <= action[i] <= 0:
            status[i] = GIVEN_UP


@inline
def is_delisted(row: Row, expert: int) -> bool:
    """Whether the round's action gave up this expert. A rule then forgets it, so that it returns as a newcomer."""
    return bool(row.settings.experts_are_assets > 0 and SOLD <= row.action[expert] < 0)


@inline
def note_opening(number: int, action: Array, status: Array, books: Books) -> None:
    ledger = books.state
    ledger.latest_round, halted_holdings = number, 0
    latest, unpriced = ledger.latest, ledger.unpriced
    for i in range(len(status)):
        latest[i] = action[i] if abs(action[i]) > SPECK else 0.0
        unpriced[i] = 0.0 if status[i] == TRADED else unpriced[i] + 1
        halted_holdings += status[i] != TRADED and latest[i] != 0
    ledger.halted_holdings = halted_holdings


@inline
def note_outcome(row: Row, period: Period, books: Books) -> None:
    """A halted asset that moves has had a price. One that stands at exactly 1 may only have been carried forward."""
    ledger = books.state
    unpriced = ledger.unpriced
    for i in range(len(unpriced)):
        if period.status[i] != TRADED and period.relatives[i] != 1:
            unpriced[i] = min(unpriced[i], max(ledger.latest_round - row.number, 0.0))
    if row.number == ledger.latest_round:
        put_held(row.outcome, ledger.latest)
        grow(ledger.latest, period.relatives, ledger.latest)


# Trading


@exact
def keep_halted(status: Array, held: Array, shares: Array) -> None:
    for i in range(len(shares)):
        if status[i] != TRADED:
            shares[i] = held[i] if status[i] == HALTED else 0.0


@exact
def hold_back(period: Period, fraction: float) -> None:
    """Leaves this fraction of the trade from `period.start` to `period.shares` unmade."""
    for i in range(len(period.shares)):
        period.shares[i] += fraction * (period.start[i] - period.shares[i])


@exact
def limit_turnover(period: Period, held: Array, max_turnover: float) -> None:
    """The trade from `held` to `period.start` is forced, and the rest gets what that leaves of the limit."""
    spare, wanted = max(max_turnover - distance(period.start, held), 0.0), distance(period.shares, period.start)
    if wanted > spare:
        hold_back(period, 1 - spare / wanted)


@exact
def distance(shares: Array, held: Array) -> float:
    """What is sold and what is bought on the way from `held` to `shares`."""
    traded = 0.0
    for i in range(len(shares)):
        traded += abs(shares[i] - held[i])
    return traded


@exact
def grow(shares: Array, relatives: Array, drifted: Array) -> float:
    """Lets `shares` drift with prices, and gives their growth. After a ruin they stay as they were."""
    invested = growth = 0.0
    for i in range(len(shares)):
        invested += shares[i]
        growth += shares[i] * relatives[i]
    growth += 1 - invested if abs(1 - invested) > ROUNDING else 0.0  # Rounding must not survive a total loss as cash.
    for i in range(len(shares)):
        drifted[i] = shares[i] * relatives[i] / growth if growth > FLOOR else shares[i]
    return max(growth, 0.0)


@inline
def put_calm_weights(books: Books, presence: Array, weights: Array) -> None:
    """The inverse of each expert's volatility so far. One that is new, or has never moved, gets nothing."""
    squared_moves, moves = books.state.squared_moves, books.state.moves
    for i in range(len(weights)):
        counts = awake(presence[i]) & (moves[i] >= _FEWEST_MOVES) & (squared_moves[i] > ROUNDING**2)
        weights[i] = counts * math.sqrt(moves[i] / (squared_moves[i] + TINY))


# Booking


def accounting(book: Callable[[Row, Books], None]) -> Callable[[Row, Books], tuple[float, float]]:
    """A game's `account`, from its way to book a round that has an outcome."""

    @inline
    def account(row: Row, books: Books) -> tuple[float, float]:
        """Gives the losses of the learner and of even rebalancing. A voided round leaves no trace."""
        ledger, is_settled = books.state, False
        for i in range(len(row.outcome)):
            is_settled |= awake(row.outcome[i])
        if row.outcome[0] < 0 and not ledger.has_strayed:
            copy(ledger.shares[LEARNER], ledger.shares[AS_SERVED])
            ledger.has_strayed = 1.0
        if is_settled:
            ledger.sums.periods += 1
            book(row, books)
        if row.number == ledger.latest_round:  # All is booked, so the holdings are known.
            copy(ledger.shares[LEARNER], ledger.latest)
        return (books.memo.losses[LEARNER], books.memo.losses[EVEN]) if is_settled else (0.0, 0.0)

    return account


@inline
def count_gaps(outcome: Array, status: Array, gaps: Array) -> None:
    """An asset that was traded had a price when the period began."""
    told = outcome[first_relative(outcome) :]
    for i in range(len(gaps)):
        is_priced = i < len(told) and awake(told[i])
        gaps[i] = 0.0 if is_priced else 1.0 if status[i] == TRADED else gaps[i] + 1


@inline
def is_booked_apart(account: int, books: Books) -> bool:
    """One booking serves both of the learner's accounts until it strays from its actions. A trial needs no other."""
    if account == LEARNER or books.state.is_trial:
        return account == LEARNER
    return account != AS_SERVED or bool(books.state.has_strayed)


@inline
def enter(account: int, period: Period, traded: float, fee: float, books: Books) -> None:
    """Books an account's period, in which it held `period.shares`."""
    ledger, entry = books.state, books.memo
    paid = min(fee * traded, 1.0)
    growth = (1 - paid) * grow(period.shares, period.relatives, ledger.shares[account])
    for own in range(account, account + 1 + (account == LEARNER and not ledger.has_strayed)):
        fees = _add(ledger.sums.accounts[own], traded, paid, growth, ledger.sums.periods)
        entry.losses[own], entry.turnovers[own] = -math.log(max(growth, FLOOR)), traded
        ledger.sums.accounts[own].loss += entry.losses[own]
        if own == LEARNER:
            entry.wealth, entry.fees = wealth(ledger.sums.accounts[own].log_wealth), fees


@exact
def _add(account: Account, traded: float, paid: float, growth: float, periods: float) -> float:
    """Gives the period's fees."""
    fees = paid * wealth(account.log_wealth)
    account.fees += fees
    account.log_wealth += math.log(growth) if growth > 0 else -math.inf
    account.peak = max(account.peak, account.log_wealth)
    account.deepest_fall = max(account.deepest_fall, account.peak - account.log_wealth)
    account.turnover += traded
    # Welford's running mean and spread, since sums of squares of tiny returns would cancel.
    surprise = growth - 1 - account.mean_return
    account.mean_return += surprise / periods
    account.return_spread += surprise * (growth - 1 - account.mean_return)
    return fees


@inline
def enter_experts(presence: Array, books: Books) -> None:
    """Books the `growths` of the period's entry."""
    ledger, growths = books.state, books.memo.growths
    expert_wealth, squared_moves, moves = ledger.sums.expert_wealth, ledger.squared_moves, ledger.moves
    for i in range(len(growths)):
        expert_wealth[i] = min(expert_wealth[i] * growths[i], LARGEST_WEALTH)
        if awake(presence[i]):
            squared_moves[i] = VOLATILITY_MEMORY * squared_moves[i] + (growths[i] - 1) ** 2
            moves[i] = VOLATILITY_MEMORY * moves[i] + 1
    ledger.has_begun = 1.0


@inline
def wealth(log_wealth: float) -> float:
    return math.exp(min(log_wealth, LARGEST_LOG))
