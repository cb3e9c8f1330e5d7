"""Sessions of generated data, one a task and a panel, to try the dashboard and the API on. None of it is real."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from hedgerow.client import Client
from hedgerow.contract.base import TaskName

Array = NDArray[Any]
Levels = dict[str, Any]
"""By expert: one number, or one a day."""
DAYS, LIVE_DAYS = 365, 30
OVERDUE = DAYS - 9
"""The day whose outcome never comes."""
DATES = np.arange(np.datetime64("2026-01-01"), np.datetime64("2026-01-01") + DAYS).astype(str).tolist()
_YEAR = np.arange(DAYS) / DAYS


def fill(client: Client, session: str) -> None:
    """Plays a year, up to a last round that stays open. The data is seeded, so doing it again changes nothing."""
    DEMOS[session](np.random.default_rng(list(session.encode())), client, session)


def _play(
    client: Client,
    session: str,
    task: TaskName,
    columns: dict[str, Array],
    outcomes: Array | None = None,
    settled_with: str = "outcome",
    **fields: Any,
) -> None:
    """Uploads most of the year, and plays the rest live. `columns` hold predictions, losses or price relatives."""
    experts = list(dict.fromkeys(column.partition(":")[0] for column in columns))
    client.create(task, experts, id=session, seed=1, **fields)
    table = {"time": DATES, **columns, **({} if outcomes is None else {"outcome": outcomes})}
    client.upload(session, {name: column[:-LIVE_DAYS] for name, column in table.items()})
    values = np.array(list(columns.values())).T
    if len(columns) > len(experts):  # Each expert has a column for each level.
        values = values.reshape(DAYS, len(experts), -1).swapaxes(1, 2)
    for day in range(DAYS - LIVE_DAYS, DAYS):
        opened = client.open(session, None if outcomes is None else values[day], id=DATES[day])
        if day not in (OVERDUE, DAYS - 1):
            told = (values if outcomes is None else outcomes)[day]
            told = columns[opened.action][day] if settled_with == "loss" else told
            client.settle(session, opened.id, **{settled_with: told})


def _power_price(rng: Generator, client: Client, session: str) -> None:
    price = 82 + 16 * np.cos(2 * np.pi * _YEAR) - 9 * _weekend() + _wander(rng, 9, 0.85)
    errors: Levels = {
        "arima": _turn(2.0, 8.0, at=0.36),
        "gradient_boosting": _turn(7.5, 2.0, at=0.36) + _turn(0, 5.0, at=0.7),
        "neural_net": _turn(8.0, 1.8, at=0.7),
        "vendor_feed": 5.5,
        "same_day_last_week": 11.0,
    }
    shared = rng.normal(0, 1.5, DAYS)
    forecasts = {name: (price + shared + error * _wander(rng, 1, 0.3)).round(2) for name, error in errors.items()}
    forecasts["vendor_feed"][-45:] = np.nan
    _play(client, session, "forecast", forecasts, price.round(2), coverage=0.9)


def _demand(rng: Generator, client: Client, session: str) -> None:
    expected = 420 + 90 * _YEAR + 70 * _weekend() + _wander(rng, 30, 0.9)
    levels = [0.1, 0.5, 0.9]
    columns: dict[str, Array] = {}
    models = {"ets": (_turn(6, 38), 24), "quantile_forest": (_turn(34, 6), 22), "planner": (24, 9)}
    for name, (error, spread) in models.items():
        middle = expected + error * _wander(rng, 1, 0.5)
        columns |= {f"{name}:{level}": (middle + spread * NormalDist().inv_cdf(level)).round() for level in levels}
    _play(client, session, "quantiles", columns, rng.normal(expected, 22).round(), levels=levels)


def _rain(rng: Generator, client: Client, session: str) -> None:
    odds = -0.5 + _wander(rng, 2.2, 0.4)
    errors: Levels = {
        "ensemble": _turn(0.3, 2.6),
        "radar_nowcast": _turn(2.4, 0.3),
        "local_station": 1.8,
        "almanac": 4.0,
    }
    chances = {name: _logistic(rng.normal(odds, error)).round(2).clip(0.01, 0.99) for name, error in errors.items()}
    _play(client, session, "probability", chances, rng.binomial(1, _logistic(odds)))


def _signals(rng: Generator, client: Client, session: str) -> None:
    rises = rng.random(DAYS) < 0.53
    skill: Levels = {
        "momentum": _turn(0.76, 0.45, at=0.35),
        "reversal": _turn(0.5, 0.8, at=0.35),
        "carry": 0.6,
        "news": 0.57,
    }
    votes = {name: np.where(rises == (rng.random(DAYS) < right), "up", "down") for name, right in skill.items()}
    _play(client, session, "vote", votes, np.where(rises, "up", "down"), labels=["down", "up"])


def _routes(rng: Generator, client: Client, session: str) -> None:
    minutes: Levels = {
        "motorway": _turn(31, 46, at=0.35),
        "ring_road": _turn(39, 34, at=0.35),
        "old_town": 43,
        "coast": 41,
    }
    losses = {name: (mean * rng.gamma(30, 1 / 30, DAYS)).round(1) for name, mean in minutes.items()}
    _play(client, session, "choice", losses, settled_with="losses")


def _headlines(rng: Generator, client: Client, session: str) -> None:
    misses = {"question": 0.62, "how_to": 0.3, "numbered_list": 0.5, "plain": 0.7}
    losses = {name: rng.beta(8 * miss, 8 - 8 * miss, DAYS).round(3) for name, miss in misses.items()}
    _play(client, session, "bandit", losses, settled_with="loss")


def _funds(rng: Generator, client: Client, session: str) -> None:
    market = rng.normal(0, 0.006, DAYS)
    funds: dict[str, tuple[Any, float, float]] = {
        "technology": (_turn(0.002, -0.001), 1.4, 0.009),
        "energy": (_turn(-0.001, 0.002), 0.8, 0.011),
        "gold": (0.0003, -0.2, 0.007),
        "bonds": (0.0001, 0.1, 0.002),
    }
    relatives = {
        name: np.exp(rng.normal(drift + beta * market, own)).round(5) for name, (drift, beta, own) in funds.items()
    }
    _play(client, session, "portfolio", relatives, fee=0.0005)


def _strategies(rng: Generator, client: Client, session: str) -> None:
    """Returns carry on from day to day, so following them pays and betting against them does not."""
    assets = ["ASH", "ELM", "FIR", "OAK", "YEW"]
    returns = np.column_stack([0.0002 + _wander(rng, 0.012, 0.2) for _ in assets])
    yesterday = np.sign(np.vstack([np.zeros(len(assets)), returns[:-1]])) / len(assets)
    books = {"trend": yesterday, "reversal": 0 - yesterday, "long_only": np.full(returns.shape, 1 / len(assets))}
    client.create("positions", list(books), id=session, seed=1, fee=0.0005)
    operations: list[dict[str, Any]] = []
    for day, date in enumerate(DATES):
        shares = {name: dict(zip(assets, book[day], strict=True)) for name, book in books.items()}
        relatives = dict(zip(assets, (1 + returns[day]).round(5), strict=True))
        operations.append({"op": "open", "session": session, "round": date, "predictions": shares})
        operations.append({"op": "settle", "session": session, "round": date, "outcome": relatives})
    client.batch(operations[:-1])


def _shops(rng: Generator, client: Client, session: str) -> None:
    """Fortnightly sales of shops of very different sizes. One model is the best at short horizons, another at long."""
    shops = np.array(["bergen", "bodø", "molde", "oslo", "stavanger", "tromsø", "trondheim", "ålesund"])
    times, horizons = np.array(DATES[::14]), 4
    sales = np.array([rng.lognormal(6, 1) * (1 + _wander(rng, 0.2, 0.98)[::14]) for _ in shops])
    shop, cutoff, step = np.indices((len(shops), len(times) - horizons, horizons)).reshape(3, -1)
    forecasts = {"series": shops[shop], "cutoff": times[cutoff], "time": times[cutoff + step + 1]}
    shared = rng.normal(1, 0.02, len(shop))
    errors: Levels = {"arima": 0.02 + 0.04 * step, "seasonal": 0.07, "last_year": 0.2}
    for name, error in errors.items():
        forecasts[name] = (sales[shop, cutoff + step + 1] * rng.normal(shared, error)).round()
    known = times[:-horizons]  # Up to the last cutoff.
    outcomes = {
        "series": shops.repeat(len(known)),
        "time": np.tile(known, len(shops)),
        "outcome": sales[:, :-horizons].ravel().round(),
    }
    client.create("forecast", list(errors), id=session, seed=1, panel=True, coverage=0.8)
    client.upload(session, forecasts, outcomes=outcomes)


def _turn(before: float, after: float, at: float = 0.5) -> Array:
    """A level that moves to another over a few weeks, `at` a fraction of the year."""
    return before + (after - before) * _logistic((_YEAR - at) * 60)


def _wander(rng: Generator, size: float, memory: float) -> Array:
    """An autoregression with the standard deviation `size`."""
    shocks = rng.normal(0, size * np.sqrt(1 - memory**2), DAYS)
    return np.convolve(shocks, memory ** np.arange(DAYS))[:DAYS]


def _weekend() -> Array:
    return np.asarray(~np.is_busday(DATES))


def _logistic(odds: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-odds)))


DEMOS: dict[str, Callable[[Generator, Client, str], None]] = {
    "demo-power-price": _power_price,
    "demo-store-demand": _demand,
    "demo-rain-chance": _rain,
    "demo-market-direction": _signals,
    "demo-delivery-route": _routes,
    "demo-headline-test": _headlines,
    "demo-fund-mix": _funds,
    "demo-long-short": _strategies,
    "demo-shop-sales": _shops,
}
