"""All wealth is shared among the experts, which are assets, and each round's outcome is their price relatives.

The rule learns target weights on log-wealth. The action is the trade toward them that halts and limits allow.
"""

import math

from hedgerow.learning.compiled import exact, inline
from hedgerow.learning.fields import EXPERTS, Array, number
from hedgerow.learning.game import Books, Game
from hedgerow.learning.numerics import FLOOR, ROUNDING, awake, copy, fill, mean, mix, significant
from hedgerow.learning.rule import Row
from hedgerow.learning.tasks import ledger
from hedgerow.learning.tasks.ledger import BOUGHT, CALM, EVEN, GIVEN_UP, HALTED, LEARNER, TRADED, Period


class Settings(ledger.Settings):
    cash: float = number()
    """The place of the asset that is cash, or -1."""


@inline
def _period(row: Row) -> Period:
    """An asset that is asleep is halted."""
    period = Period(row.work[0], row.work[1], row.work[2], row.work[3])
    for i in range(len(period.status)):
        period.status[i] = TRADED if awake(row.predictions[0, i]) else HALTED
    return period


# Opening


@inline
def act(row: Row, chance: float) -> None:
    copy(row.weights, row.action)


@inline
def finish(row: Row, books: Books, actions: Array, intervals: Array) -> None:
    period, held = _period(row), books.state.latest
    ledger.give_up_unpriced(books, period.status, row.settings)
    for i in range(len(held)):
        period.status[i] = period.status[i] if books.prior[i] > 0 else GIVEN_UP
    copy(row.weights, period.shares)
    _trade(period, held, row.settings)
    copy(period.shares, row.action)
    ledger.write_status(period.status, held, row.action)
    for i in range(len(held)):  # A retired asset is sold too, but is not said to be delisted.
        row.action[i] = row.action[i] if books.prior[i] > 0 else 0.0


@exact
def _trade(period: Period, held: Array, settings: Settings) -> None:
    """Turns the weights in `period.shares` into the holdings that halts and limits allow."""
    status, shares, start = period.status, period.shares, period.start
    free = _fill_up(period, held)
    invested = proceeds = 0.0
    for i in range(len(shares)):
        invested += held[i]
        proceeds += held[i] if status[i] == GIVEN_UP else 0.0
    for i in range(len(shares)):  # What is given up is sold whatever the limits, for the rule's own mix of the others.
        start[i] = held[i] + proceeds * shares[i] / max(free, FLOOR) if status[i] == TRADED else shares[i]
    _cap(shares, status, free, settings)
    if invested > 0 and settings.inertia > 0:
        ledger.hold_back(period, settings.inertia)
        _cap(shares, status, free, settings)  # Prices can carry a holding over the cap, and it must not stay there.
    if invested > 0 and settings.max_turnover < math.inf:
        _cap(start, status, free, settings)
        ledger.limit_turnover(period, held, settings.max_turnover)


@exact
def _fill_up(period: Period, held: Array) -> float:
    """Scales `period.shares` to the wealth that halted holdings leave free, and gives that wealth. Shares that are
    all 0 become even."""
    status, shares = period.status, period.shares
    frozen = wanted = count = 0.0
    for i in range(len(shares)):
        if status[i] == TRADED:
            wanted += shares[i]
            count += 1
        else:
            shares[i] = held[i] if status[i] == HALTED else 0.0
            frozen += shares[i]
    free = max(1 - frozen, 0.0)
    scale, even = (free / wanted, 0.0) if wanted > FLOOR else (0.0, free / max(count, 1.0))
    for i in range(len(shares)):
        shares[i] = scale * shares[i] + even if status[i] == TRADED else shares[i]
    return free


@inline
def _place_of_cash(settings: Settings, shares: Array) -> int:
    """-1 where there is none. Imported settings may hold any number, and a kernel checks no index."""
    return int(settings.cash) if 0 <= settings.cash < len(shares) else -1


@exact
def _cap(shares: Array, status: Array, free: float, settings: Settings) -> None:
    """Hands what is over the cap to the other assets that trade, in proportion to their shares. Where too few trade
    to hold `free` under the cap, and there is no cash to take it, they share it evenly."""
    if settings.max_share >= 1:
        return
    count, cash = 0, _place_of_cash(settings, shares)
    for i in range(len(shares)):
        count += status[i] == TRADED
    most = settings.max_share if cash >= 0 and status[cash] == TRADED else max(settings.max_share, free / max(count, 1))
    for _ in range(count):
        excess = room = 0.0
        takers = 0
        for i in range(len(shares)):
            if status[i] == TRADED and shares[i] >= most and i != cash:
                excess += shares[i] - most
                shares[i] = most
            elif status[i] == TRADED:
                room += shares[i]
                takers += 1
        if excess == 0 or takers == 0:
            return
        for i in range(len(shares)):
            if status[i] == TRADED and (shares[i] < most or i == cash):
                shares[i] += excess * (shares[i] / room if room > ROUNDING else 1 / takers)


@inline
def hold(row: Row, books: Books) -> None:
    ledger.note_opening(row.number, row.action, _period(row).status, books)


# Settling


@inline
def score_experts(row: Row, books: Books) -> None:
    ledger.put_relatives(row.outcome, row.losses)
    for i in range(len(row.losses)):
        row.losses[i] = row.predictions[0, i] - math.log(max(row.losses[i], FLOOR))  # NaN for a sleeper


@inline
def score_action(row: Row, is_drawn: bool) -> tuple[float, float]:
    ledger.put_relatives(row.outcome, row.work[0])
    loss = -math.log(max(mix(row.action, row.work[0]), FLOOR))
    return loss, loss


@inline
def score_even_rebalancing(row: Row, books: Books, intervals: Array) -> float:
    relatives = row.work[0]
    ledger.put_relatives(row.outcome, relatives)
    for i in range(len(relatives)):
        relatives[i] += row.predictions[0, i]  # NaN for a sleeper
    return -math.log(max(mean(relatives), FLOOR))


@inline
def linearise(row: Row) -> None:
    growth_regrets(row, row.weights)


@inline
def growth_regrets(row: Row, weights: Array) -> None:
    """Fills `row.regrets` with the gradient of log-wealth at `weights`, less 1.

    It goes by the losses, since an expert may be a strategy, whose growth is not in the outcome."""
    growths = row.work[0]
    for i in range(len(growths)):
        growths[i] = math.exp(-row.losses[i])
    mixed = max(mix(weights, growths), FLOOR)
    for i in range(len(growths)):
        row.regrets[i] = significant(growths[i] / mixed - 1, 1.0)  # 0 for a sleeper


@inline
def observe(row: Row, books: Books) -> None:
    period = _period(row)
    ledger.put_relatives(row.outcome, period.relatives)
    ledger.note_outcome(row, period, books)


# Booking


@inline
def _book(row: Row, books: Books) -> None:
    state, period, growths = books.state, _period(row), books.memo.growths
    ledger.read_status(row.action, period.status)
    ledger.count_gaps(row.outcome, period.status, state.gaps)
    ledger.put_relatives(row.outcome, period.relatives)
    for i in range(len(growths)):  # Even rebalancing holds a halted asset only if it could be bought before the halt.
        is_held = period.status[i] == TRADED or (period.status[i] == HALTED and state.shares[EVEN, i] > 0)
        growths[i] = period.relatives[i] if is_held else 1.0
    for account in range(len(ledger.ACCOUNTS)):
        if ledger.is_booked_apart(account, books):
            _aim(account, row, period, books)
            # Without holdings, the first allocation is where they start, and not a trade.
            traded = ledger.distance(period.shares, state.shares[account]) if state.has_begun else 0.0
            ledger.enter(account, period, traded, row.settings.fee, books)
    ledger.enter_experts(row.predictions[0], books)


@inline
def _aim(account: int, row: Row, period: Period, books: Books) -> None:
    """Puts what an account holds through the period in `period.shares`."""
    held, shares = books.state.shares[account], period.shares
    if books.state.follows_weights:
        copy(row.weights, shares)
        _trade(period, held, row.settings)
    elif account == LEARNER and ledger.put_held(row.outcome, shares):
        fill(period.start, TRADED)  # It stands as it was told, and is only scaled to sum to exactly 1.
        _fill_up(Period(period.start, period.relatives, shares, period.start), held)
    else:
        if account == EVEN:
            fill(shares, 1.0)
        elif account == CALM:
            ledger.put_calm_weights(books, row.predictions[0], shares)
            cash = _place_of_cash(row.settings, shares)
            if cash >= 0:  # With interest it would be by far the calmest.
                shares[cash] = 0.0
        else:
            copy(held if account == BOUGHT else row.action, shares)
        _fill_up(period, held)


GAME = Game(
    "portfolio",
    act,
    score_experts,
    score_action,
    score_even_rebalancing,
    linearise,
    finish=finish,
    hold=hold,
    observe=observe,
    account=ledger.accounting(_book),
    settings=Settings,
    state=ledger.ledger_of(EXPERTS, starts_in_cash=False),
    memo=ledger.Entry,
    action=EXPERTS,
    outcome=ledger.outcome_length(EXPERTS),
)
