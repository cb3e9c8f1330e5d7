"""Each expert is a strategy with a book of signed shares, and the action is their weighted sum, netted and limited.

The labels of a prediction are the assets, after cash at `CASH`. A strategy that is awake has 0 there, and NaN for the
assets that it does not name. In an action, cash is what the assets leave. In the books it is 0.
"""

import math

from hedgerow.learning.compiled import exact, inline
from hedgerow.learning.fields import EXPERTS, WIDTH, Array, Fields, array, number, part
from hedgerow.learning.game import Books, Game
from hedgerow.learning.numerics import FLOOR, awake, copy, normalise
from hedgerow.learning.rule import Row
from hedgerow.learning.tasks import ledger
from hedgerow.learning.tasks.ledger import BOUGHT, CALM, EVEN, GIVEN_UP, HALTED, LEARNER, TRADED, Period
from hedgerow.learning.tasks.portfolio import linearise

CASH = 0
SHARE, TRADE, NUMBERS = range(3)
"""An action has these two numbers for each asset in turn, so that a new asset only lengthens it."""
LARGEST_GROSS = 50.0
"""A book whose shares add up to more, signs aside, is in percent or in amounts."""
HALT = 128.0
"""Where an asset is halted, this is added to each strategy's share of it, which takes that past any real share."""


class Settings(ledger.Settings):
    max_gross: float = number()
    max_net: float = number()


class Alone(Fields):
    """The strategies, as if each were traded by itself."""

    held: Array = array(EXPERTS, WIDTH)
    wealth: Array = array(EXPERTS, start=1.0)


class State(ledger.ledger_of(WIDTH, starts_in_cash=True)):  # type: ignore[misc]
    booked: Alone = part(Alone)
    learned: Alone = part(Alone)
    """There are two, since rounds are booked in the order of opening and learned in that of settlement."""
    has_halted: float = number()
    unnamed: float = number()
    """The size of the starting holdings in assets that the first round does not name. That round sells them."""
    work: Array = array(len(Period._fields), WIDTH)


@inline
def _is_halted(row: Row, asset: int) -> bool:
    for i in range(len(row.weights)):
        if awake(row.predictions[CASH, i]):
            return bool(row.predictions[asset, i] > LARGEST_GROSS)
    return False


@inline
def _share(cell: float) -> float:
    return cell if abs(cell) <= LARGEST_GROSS else 0.0


@exact
def _period(row: Row, work: Array) -> Period:
    period = Period(work[0], work[1], work[2], work[3])
    for asset in range(len(period.status)):
        period.status[asset] = HALTED if _is_halted(row, asset) else TRADED
    return period


@inline
def _priced_period(row: Row, work: Array) -> Period:
    period = _period(row, work)
    ledger.put_relatives(row.outcome, period.relatives)
    return period


@exact
def _net(row: Row, weights: Array, shares: Array) -> None:
    for asset in range(len(shares)):
        share = 0.0
        for i in range(len(weights)):
            share += weights[i] * _share(row.predictions[asset, i])
        shares[asset] = share


@inline
def _put_served(row: Row, shares: Array) -> None:
    copy(row.action[SHARE::NUMBERS], shares)
    shares[CASH] = 0.0


# Opening


@inline
def act(row: Row, chance: float) -> None:
    _net(row, row.weights, row.action[SHARE::NUMBERS])


@inline
def finish(row: Row, books: Books, actions: Array, intervals: Array) -> None:
    period, held = _period(row, books.state.work), books.state.latest
    ledger.give_up_unpriced(books, period.status, row.settings)
    _put_served(row, period.shares)
    _trade(period, held, row.settings)
    _write_action(period, held, row.action)


@exact
def _write_action(period: Period, held: Array, action: Array) -> None:
    action[NUMBERS * CASH + SHARE], action[NUMBERS * CASH + TRADE] = 1.0, 0.0
    for asset in range(CASH + 1, len(held)):
        share, trade = period.shares[asset], period.shares[asset] - held[asset]
        action[NUMBERS * asset + SHARE], action[NUMBERS * asset + TRADE] = share, trade
        action[NUMBERS * CASH + SHARE] -= share
        action[NUMBERS * CASH + TRADE] -= trade
    ledger.write_status(period.status, held, action[SHARE::NUMBERS])


@exact
def _trade(period: Period, held: Array, settings: Settings) -> None:
    """Turns the netted book in `period.shares` into the holdings that halts and limits allow."""
    ledger.keep_halted(period.status, held, period.shares)
    _limit(period.shares, period.status, settings)
    copy(held, period.start)
    ledger.keep_halted(period.status, held, period.start)
    if settings.inertia > 0:
        ledger.hold_back(period, settings.inertia)
        _limit(period.shares, period.status, settings)  # Prices can carry holdings over a limit.
    if settings.max_turnover < math.inf:
        _limit(period.start, period.status, settings)
        ledger.limit_turnover(period, held, settings.max_turnover)


@exact
def _limit(shares: Array, status: Array, settings: Settings) -> None:
    """Cuts each share to `max_share`, the larger side to `max_net`, and then both sides to `max_gross`. What is cut
    stays in cash. Halted holdings count toward the limits, but only the others can be cut."""
    longs = shorts = halted_net = halted_gross = 0.0
    for asset in range(len(shares)):
        if status[asset] == TRADED:
            shares[asset] = min(max(shares[asset], -settings.max_share), settings.max_share)
            longs += max(shares[asset], 0.0)
            shorts += max(-shares[asset], 0.0)
        else:
            halted_net += shares[asset]
            halted_gross += abs(shares[asset])
    long, short = _balanced(longs, shorts, halted_net, settings.max_net)
    room = max(settings.max_gross - halted_gross, 0.0)
    if long + short > room:
        scale = room / (long + short)
        long, short = _balanced(scale * long, scale * short, halted_net, settings.max_net)
    for asset in range(len(shares)):
        if (long < longs or short < shorts) and status[asset] == TRADED and shares[asset] != 0:
            shares[asset] = shares[asset] * (long / longs if shares[asset] > 0 else short / shorts) + 0.0


@inline
def _balanced(long: float, short: float, halted_net: float, max_net: float) -> tuple[float, float]:
    long = max(min(long, max_net - halted_net + short), 0.0)
    return long, max(min(short, max_net + halted_net + long), 0.0)


@inline
def hold(row: Row, books: Books) -> None:
    period = _period(row, books.state.work)
    _put_served(row, period.shares)
    ledger.note_opening(row.number, period.shares, period.status, books)


# Settling


@exact
def _loss_of(shares: Array, outcome: Array) -> float:
    growth, relatives = 1.0, outcome[ledger.first_relative(outcome) :]
    for asset in range(CASH + 1, min(len(shares), len(relatives))):
        growth += shares[asset] * (relatives[asset] - 1) if awake(relatives[asset]) else 0.0
    return -math.log(max(growth, FLOOR))


@inline
def score_experts(row: Row, books: Books) -> None:
    """No strategy could choose its share of a halted asset, so each is scored with the session's."""
    period, served = _period(row, books.state.work), row.action[SHARE::NUMBERS]
    for i in range(len(row.losses)):
        for asset in range(len(served)):
            is_traded = period.status[asset] == TRADED
            period.shares[asset] = _share(row.predictions[asset, i]) if is_traded else served[asset]
        row.losses[i] = _loss_of(period.shares, row.outcome) + row.predictions[CASH, i]  # NaN for a sleeper


@inline
def score_action(row: Row, is_drawn: bool) -> tuple[float, float]:
    loss = _loss_of(row.action[SHARE::NUMBERS], row.outcome)
    return loss, loss


@inline
def score_even_mix(row: Row, books: Books, intervals: Array) -> float:
    period = _period(row, books.state.work)
    _net_baseline(EVEN, row, period, books)
    _put_served(row, period.start)
    ledger.keep_halted(period.status, period.start, period.shares)
    _limit(period.shares, period.status, row.settings)
    return _loss_of(period.shares, row.outcome)


@inline
def _net_baseline(account: int, row: Row, period: Period, books: Books) -> None:
    """Nets the strategies that are awake: evenly, by what each has made alone, or by how calm each has been."""
    weights, presence, even = row.work[0], row.predictions[CASH], row.work[1]
    for i in range(len(weights)):
        even[i] = 1.0
        weights[i] = (max(books.state.booked.wealth[i], FLOOR) if account == BOUGHT else 1.0) * awake(presence[i])
    if account == CALM:
        ledger.put_calm_weights(books, presence, weights)
    elif books.state.follows_weights:
        for i in range(len(weights)):
            weights[i] = row.weights[i] * awake(presence[i])
    normalise(weights, even, presence)
    _net(row, weights, period.shares)


@inline
def charge_fees(row: Row, books: Books) -> None:
    """The rule learns from each strategy's growth after its own fees, or it would favour those that trade the most."""
    period, growths = _priced_period(row, books.state.work), row.work[0]
    for asset in range(len(period.status)):
        if period.status[asset] == HALTED:
            books.state.has_halted = 1.0
            period.status[asset] = GIVEN_UP if books.state.unpriced[asset] >= row.settings.delist_after else HALTED
    _trade_alone(row, period, books.state.learned, growths)
    for i in range(len(row.losses)):
        if awake(row.losses[i]):
            row.losses[i] = -math.log(max(growths[i], FLOOR))


@exact
def _trade_alone(row: Row, period: Period, alone: Alone, growths: Array) -> None:
    """A strategy that is asleep holds cash."""
    for i in range(len(growths)):
        held = alone.held[i]
        for asset in range(len(held)):
            period.shares[asset] = _share(row.predictions[asset, i])
        ledger.keep_halted(period.status, held, period.shares)
        left = max(1 - row.settings.fee * ledger.distance(period.shares, held), 0.0)
        growths[i] = left * ledger.grow(period.shares, period.relatives, held)
        alone.wealth[i] = min(alone.wealth[i] * growths[i], ledger.LARGEST_WEALTH)


@inline
def observe(row: Row, books: Books) -> None:
    ledger.note_outcome(row, _priced_period(row, books.state.work), books)


# Booking


@inline
def _book(row: Row, books: Books) -> None:
    state, period = books.state, _priced_period(row, books.state.work)
    ledger.read_status(row.action[SHARE::NUMBERS], period.status)
    ledger.count_gaps(row.outcome, period.status, state.gaps)
    for account in range(len(ledger.ACCOUNTS)):
        if ledger.is_booked_apart(account, books):
            held = state.shares[account]
            if account >= EVEN or state.follows_weights:
                _net_baseline(account, row, period, books)
                _trade(period, held, row.settings)
            elif account != LEARNER or not ledger.put_held(row.outcome, period.shares):
                _put_served(row, period.shares)
                ledger.keep_halted(period.status, held, period.shares)
            ledger.enter(account, period, ledger.distance(period.shares, held) + state.unnamed, row.settings.fee, books)
    state.unnamed = 0.0
    if not state.is_trial:
        _trade_alone(row, period, state.booked, books.memo.growths)
        ledger.enter_experts(row.predictions[CASH], books)


GAME = Game(
    "positions",
    act,
    score_experts,
    score_action,
    score_even_mix,
    linearise,
    finish=finish,
    hold=hold,
    charge=charge_fees,
    observe=observe,
    account=ledger.accounting(_book),
    settings=Settings,
    state=State,
    memo=ledger.Entry,
    action="twice_width",
    outcome=ledger.outcome_length(WIDTH),
    has_width=True,
)
