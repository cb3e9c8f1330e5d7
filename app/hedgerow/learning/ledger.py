"""A portfolio's books: wealth after fees, for the learner and its two baselines, in opening order.

The book is a few numbers for each strategy, then four for each asset, so that a new asset appends.
"""

import math
from typing import Any

from hedgerow.learning.jit import Array, exact, inline
from hedgerow.learning.numerics import awake
from hedgerow.learning.rule import Row

STRATEGIES = ("learner", "even_rebalancing", "buy_and_hold")
LEARNER, EVEN, BOUGHT = range(3)
LOG_WEALTH, PEAK, DRAWDOWN, TURNOVER, MEAN_RETURN, SPREAD, FIGURES = range(7)
PERIODS, LATEST, ASSETS = range(3 * FIGURES, 3 * FIGURES + 3)
SERVED, STRIDE = 3, 4
"""An asset has each strategy's booked share, then its share in the latest action that was served."""
_LARGEST_LOG = 700.0


def size(assets: int) -> int:
    return ASSETS + STRIDE * assets


@inline
def _at(asset: int, column: int) -> int:
    return ASSETS + STRIDE * asset + column


@inline
def relative(row: Row, asset: int) -> float:
    """A suspended asset with no price is taken not to have moved."""
    return row.outcome[asset] if awake(row.outcome[asset]) else 1.0


@inline
def holdings(book: Array, shares: Array) -> None:
    """The best knowledge of what is held: the latest action, drifted if its outcome is in."""
    for i in range(len(shares)):
        shares[i] = book[_at(i, SERVED)]


@inline
def hold(book: Array, row: Row) -> None:
    book[LATEST] = row.number
    for i in range(len(row.action)):
        book[_at(i, SERVED)] = row.action[i]


@inline
def drift(book: Array, row: Row) -> None:
    if row.number == book[LATEST]:
        _grow(book, SERVED, row.action, row)


@inline
def account(fee: float, book: Array, row: Row) -> None:
    """Books a closed round. A voided one has no outcome, and leaves no trace."""
    presence, shares = row.predictions[0], row.work[0]
    count = priced = 0
    frozen = 0.0
    for i in range(len(shares)):
        count += awake(presence[i])
        priced += awake(row.outcome[i])
        frozen += 0.0 if awake(presence[i]) else book[_at(i, EVEN)]
    if priced == 0:
        if row.number == book[LATEST]:
            for i in range(len(shares)):
                book[_at(i, SERVED)] = book[_at(i, LEARNER)]
        return
    book[PERIODS] += 1
    for strategy in range(len(STRATEGIES)):
        for i in range(len(shares)):
            held = book[_at(i, strategy)]
            if strategy == LEARNER:
                shares[i] = row.action[i]
            elif awake(presence[i]) and (strategy == EVEN or book[PERIODS] == 1):
                shares[i] = (1 - frozen) / count
            else:
                shares[i] = held
        _trade(fee, book, strategy, shares, row)


@inline
def _trade(fee: float, book: Array, strategy: int, shares: Array, row: Row) -> None:
    traded = 0.0
    if book[PERIODS] > 1:  # The first allocation is where the holdings start, not a trade.
        for i in range(len(shares)):
            traded += abs(shares[i] - book[_at(i, strategy)])
    growth = max(1 - fee * traded, 0.0) * _grow(book, strategy, shares, row)
    _record(book[strategy * FIGURES :], growth, traded, book[PERIODS])


@inline
def _grow(book: Array, column: int, shares: Array, row: Row) -> float:
    """Lets `shares` drift with prices into a column of the book, and gives their growth."""
    growth = 0.0
    for i in range(len(shares)):
        growth += shares[i] * relative(row, i)
    for i in range(len(shares)):
        book[_at(i, column)] = shares[i] * relative(row, i) / growth if growth > 0 else shares[i]
    return growth


@exact
def _record(figures: Array, growth: float, traded: float, periods: float) -> None:
    figures[LOG_WEALTH] += math.log(growth) if growth > 0 else -math.inf
    figures[PEAK] = max(figures[PEAK], figures[LOG_WEALTH])
    figures[DRAWDOWN] = max(figures[DRAWDOWN], figures[PEAK] - figures[LOG_WEALTH])
    figures[TURNOVER] += traded
    # Welford's running mean and spread, since sums of squares of tiny returns would cancel.
    surprise = growth - 1 - figures[MEAN_RETURN]
    figures[MEAN_RETURN] += surprise / periods
    figures[SPREAD] += surprise * (growth - 1 - figures[MEAN_RETURN])


def wealth(log_wealth: float) -> float:
    return math.exp(min(log_wealth, _LARGEST_LOG))


def metrics(book: Array) -> dict[str, Any]:
    periods = int(book[PERIODS])
    figures = {
        name: _summary(book[strategy * FIGURES : (strategy + 1) * FIGURES].tolist(), periods)
        for strategy, name in enumerate(STRATEGIES)
    }
    return {"periods": periods, **figures.pop("learner"), **figures}


def _summary(figures: list[float], periods: int) -> dict[str, float | None]:
    deviation = math.sqrt(max(figures[SPREAD], 0.0) / max(periods - 1, 1))
    return {
        "wealth": wealth(figures[LOG_WEALTH]),
        "sharpe": figures[MEAN_RETURN] / deviation if deviation > 1e-14 else None,
        "max_drawdown": -math.expm1(-figures[DRAWDOWN]),
        "drawdown": -math.expm1(figures[LOG_WEALTH] - figures[PEAK]),
        "turnover": figures[TURNOVER] / max(periods, 1),
    }
