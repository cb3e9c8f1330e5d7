"""A portfolio's books: wealth after fees, for the learner and its two baselines, in opening order.

The book is a few numbers for each strategy, then five for each asset, so that a new asset appends.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from hedgerow.learning.jit import Array, compile_kernel, exact, inline
from hedgerow.learning.numerics import awake
from hedgerow.learning.rule import Row

STRATEGIES = ("learner", "even_rebalancing", "buy_and_hold")
LEARNER, EVEN, BOUGHT = range(3)
LOG_WEALTH, PEAK, DRAWDOWN, TURNOVER, MEAN_RETURN, SPREAD, GROWTH, FIGURES = range(8)
PERIODS, LATEST, ASSETS = range(3 * FIGURES, 3 * FIGURES + 3)
SERVED, GAIN, STRIDE = range(3, 6)
"""An asset has each strategy's booked share, its share in the latest action served, and its own wealth less 1."""
_LARGEST_LOG = 700.0


def size(assets: int) -> int:
    return ASSETS + STRIDE * assets


@inline
def _at(asset: int, column: int) -> int:
    return ASSETS + STRIDE * asset + column


@inline
def relative(outcome: Array, asset: int) -> float:
    """A suspended asset with no price is taken not to have moved."""
    return outcome[asset] if awake(outcome[asset]) else 1.0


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
        _grow(book, SERVED, row.action, row.outcome)


@inline
def account(fee: float, book: Array, row: Row) -> None:
    """Books a closed round. A voided one has no outcome, and leaves no trace."""
    priced = 0
    for i in range(len(row.action)):
        priced += awake(row.outcome[i])
    if priced:
        _book(fee, book, row.action, row.predictions[0], row.outcome, row.work[0])
    elif row.number == book[LATEST]:
        for i in range(len(row.action)):
            book[_at(i, SERVED)] = book[_at(i, LEARNER)]


@inline
def _book(fee: float, book: Array, action: Array, presence: Array, outcome: Array, shares: Array) -> None:
    count, frozen, held, allotted, drifted = 0, 0.0, 0.0, 0.0, False
    for i in range(len(shares)):
        count += awake(presence[i])
        frozen += 0.0 if awake(presence[i]) else book[_at(i, EVEN)]
        book[_at(i, GAIN)] = min((1 + book[_at(i, GAIN)]) * relative(outcome, i), 1e250) - 1
        if awake(presence[i]):
            allotted += action[i]
        elif action[i] > 0:
            held += book[_at(i, LEARNER)]
            drifted |= book[_at(i, LEARNER)] != action[i]
    # A round opened early was served from holdings that have since drifted, and a suspended one cannot be traded.
    scale = max(1 - held, 0.0) / allotted if drifted and allotted > 0 else 1.0
    book[PERIODS] += 1
    for strategy in range(len(STRATEGIES)):
        for i in range(len(shares)):
            if strategy == LEARNER:
                shares[i] = action[i] * scale if awake(presence[i]) else book[_at(i, LEARNER)] * (action[i] > 0)
            elif awake(presence[i]) and (strategy == EVEN or book[PERIODS] == 1):
                shares[i] = max(1 - frozen, 0.0) / count
            else:
                shares[i] = book[_at(i, strategy)]
        _trade(fee, book, strategy, shares, outcome)


@inline
def _trade(fee: float, book: Array, strategy: int, shares: Array, outcome: Array) -> None:
    traded = 0.0
    if book[PERIODS] > 1:  # The first allocation is where the holdings start, not a trade.
        for i in range(len(shares)):
            traded += abs(shares[i] - book[_at(i, strategy)])
    growth = max(1 - fee * traded, 0.0) * _grow(book, strategy, shares, outcome)
    _record(book[strategy * FIGURES :], growth, traded, book[PERIODS])


@inline
def _grow(book: Array, column: int, shares: Array, outcome: Array) -> float:
    """Lets `shares` drift with prices into a column of the book, and gives their growth."""
    growth = 0.0
    for i in range(len(shares)):
        growth += shares[i] * relative(outcome, i)
    for i in range(len(shares)):
        book[_at(i, column)] = shares[i] * relative(outcome, i) / growth if growth > 0 else shares[i]
    return growth


@exact
def _record(figures: Array, growth: float, traded: float, periods: float) -> None:
    figures[GROWTH] = growth
    figures[LOG_WEALTH] += math.log(growth) if growth > 0 else -math.inf
    figures[PEAK] = max(figures[PEAK], figures[LOG_WEALTH])
    figures[DRAWDOWN] = max(figures[DRAWDOWN], figures[PEAK] - figures[LOG_WEALTH])
    figures[TURNOVER] += traded
    # Welford's running mean and spread, since sums of squares of tiny returns would cancel.
    surprise = growth - 1 - figures[MEAN_RETURN]
    figures[MEAN_RETURN] += surprise / periods
    figures[SPREAD] += surprise * (growth - 1 - figures[MEAN_RETURN])


def growths(fee: float, book: Array, actions: Array, presence: Array, outcomes: Array) -> Array:
    """Books many periods, given as `[period, asset]`. Gives the growth after fees, as `[period, strategy]`."""
    periods, assets = outcomes.shape
    found = np.empty((periods, len(STRATEGIES)))
    arrays = map(np.ascontiguousarray, (actions, presence, outcomes))
    _growths_kernel()(fee, *arrays, book, np.empty(assets), found)
    return found


def _book_all(
    fee: float, actions: Array, presence: Array, outcomes: Array, book: Array, work: Array, found: Array
) -> None:
    for period in range(len(found)):
        _book(fee, book, actions[period], presence[period], outcomes[period], work)
        for strategy in range(len(STRATEGIES)):
            found[period, strategy] = book[strategy * FIGURES + GROWTH]


@cache
def _growths_kernel() -> Callable[..., None]:
    signature = "void(f8, f8[:,::1], f8[:,::1], f8[:,::1], f8[::1], f8[::1], f8[:,::1])"
    return compile_kernel(_book_all, "growths", signature)


def wealth(log_wealth: float) -> float:
    return math.exp(min(log_wealth, _LARGEST_LOG))


def best_asset(book: Array) -> tuple[int, float]:
    gains = book[ASSETS + GAIN :: STRIDE]
    return int(gains.argmax()), 1 + float(gains.max())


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
        "drawdown": 0 - math.expm1(figures[LOG_WEALTH] - figures[PEAK]),
        "turnover": figures[TURNOVER] / max(periods, 1),
    }
