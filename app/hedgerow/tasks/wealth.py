"""What `portfolio` and `positions` share: outcomes that are price relatives, and the figures of their books."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow.learning.algorithms import auto_portfolio
from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array
from hedgerow.learning.oracles import best_rebalanced
from hedgerow.learning.tasks import ledger
from hedgerow.tasks.base import Booked, RowError, Task
from hedgerow.tasks.times import periods_per_year

HINDSIGHT_CELLS = 250_000
"""The best rebalanced portfolio reads every round, so past this many numbers it is found only on request."""
PLAUSIBLE = 0.5, 5.0
"""A round in which every relative is below the first, or above the second, looks like returns or prices."""
LARGEST_RETURN = 0.1
"""So does one in which all but cash, at exactly 1, lie below this without being a total loss."""


class Wealth(Task):
    default_algorithm = "auto"
    baseline = "even rebalancing"

    @abstractmethod
    def expert_relatives(self, predictions: Array, outcomes: Array) -> Array:
        """`[row, expert]`: what 1 in each expert became, before fees."""

    def instructions(self, round_id: str) -> dict[str, str]:
        return {"period": f"Hold these shares from now on, and settle {round_id!r} with the price changes that follow."}

    def metrics(self, engine: Engine, rows: float, names: Sequence[str]) -> dict[str, Any]:
        books = engine.task_state
        periods, best = int(books.periods), int(books.expert_wealth.argmax())
        figures = {name: _summary(account, periods) for name, account in self.accounts(engine).items()}
        best_asset = {"name": names[best], "wealth": books.expert_wealth.item(best)}
        metrics = {"periods": periods, **figures.pop("learner"), **figures, "best_asset": best_asset}
        return metrics | {"periods_per_year": None, "parts": None if self.no_guarantee else _parts(engine)}

    def dated_metrics(self, metrics: dict[str, Any], first: str, last: str) -> dict[str, Any]:
        if not (per_year := periods_per_year(first, last, metrics["periods"])):
            return metrics
        years = metrics["periods"] / per_year
        baselines = {name: _annualised(metrics[name], per_year, years) for name in ledger.STRATEGIES[1:]}
        return _annualised(metrics, per_year, years) | baselines | {"periods_per_year": per_year}

    def standing(self, engine: Engine) -> tuple[float, dict[str, float]]:
        accounts = engine.task_state.accounts
        own, even, bought = (
            ledger.wealth(accounts[at].log_wealth) for at in (ledger.LEARNER, ledger.EVEN, ledger.BOUGHT)
        )
        return own, {"even_rebalancing": even, "buy_and_hold": bought}

    def accounts(self, engine: Engine) -> dict[str, ledger.Account]:
        return {name: engine.task_state.accounts[place] for place, name in enumerate(ledger.STRATEGIES)}

    def booked_metrics(self, booked: Booked, names: Sequence[str]) -> dict[str, Any]:
        metrics: dict[str, Any] = {"waiting_for": booked.waiting_for(), "best_rebalanced": None}
        is_small = booked.rounds * len(names) * self.width <= HINDSIGHT_CELLS
        pages = booked.pages() if (is_small if booked.hindsight is None else booked.hindsight) else ()
        if relatives := [self.expert_relatives(page.predictions, page.outcomes) for page in pages]:
            log_wealth, shares = best_rebalanced(np.concatenate(relatives))
            weights = dict(zip(names, shares.tolist(), strict=True))
            metrics["best_rebalanced"] = {"wealth": ledger.wealth(log_wealth), "weights": weights}
        return metrics

    def own_guarantee(self, engine: Engine) -> dict[str, Any] | None:
        algorithm = engine.design.algorithm
        if algorithm is not auto_portfolio.ALGORITHM or self.no_guarantee:
            return None
        state, books = engine.rule_state(0), engine.task_state
        log_wealth = books.accounts[ledger.LEARNER].log_wealth
        answer = {"applies": False, "bound": None, "holds": None, "statement": algorithm.guarantee}
        if state.has_strayed or state.rounds != books.periods:
            cause = "a round was served before an earlier outcome was known or corrected, or an asset was not traded"
            return answer | {"reason": f"The holdings have differed from those of the parts: {cause}."}
        if log_wealth == -math.inf:
            return answer | {"reason": "All wealth was lost, and so was that of every part."}
        floors = _log_floors(state)
        return answer | {
            "applies": True,
            "bound": 0 - float(floors.max()),
            "loss": 0 - log_wealth,
            "holds": bool(log_wealth >= floors.max() - 1e-9),
            "reason": None,
            "wealth_floor": ledger.wealth(floors.max()),
        }

    @property
    def unit(self) -> str:
        return "mean log loss"


def check_relatives(relatives: Array, confirmed: bool) -> None:
    """Refuses `[row, asset]` that are no price relatives. The error's expert is the asset's place."""
    if PLAUSIBLE[0] <= np.fmin.reduce(relatives, None) <= np.fmax.reduce(relatives, None) <= PLAUSIBLE[1]:
        return
    advice = "Send price relatives, such as 1.01 for a gain of 1%"
    lowest, highest = np.fmin.reduce(relatives, axis=1), np.fmax.reduce(relatives, axis=1)
    if (lowest < 0).any():
        row, asset = np.argwhere(relatives < 0)[0]
        raise RowError(f"has a negative price relative, {relatives[row, asset]:g}. {advice}", row, asset)
    beside_cash = np.fmax.reduce(relatives, axis=1, where=relatives != 1, initial=0.0)
    odd = (highest < PLAUSIBLE[0]) | (lowest > PLAUSIBLE[1]) | ((beside_cash > 1e-6) & (beside_cash < LARGEST_RETURN))
    odd &= (highest > 0) | (np.count_nonzero(relatives == 0, axis=1) > 1)  # The one asset priced may well fail.
    if odd.any() and not confirmed:
        row = odd.argmax()
        raise RowError(
            f"values from {lowest[row]:g} to {highest[row]:g} look like returns or prices. {advice}; "
            'if prices really moved so far, add "confirm": true',
            row,
        )


def _summary(account: ledger.Account, periods: int) -> dict[str, float | None]:
    deviation = math.sqrt(max(account.return_spread, 0.0) / max(periods - 1, 1))
    return {
        "wealth": ledger.wealth(account.log_wealth),
        "fees": account.fees,
        "sharpe": account.mean_return / deviation if deviation > 1e-14 else None,
        "annual_sharpe": None,
        "annual_growth": None,
        "max_drawdown": -math.expm1(-account.deepest_fall),
        "drawdown": 0 - math.expm1(account.log_wealth - account.peak),
        "turnover": account.turnover / max(periods, 1),
    }


def _annualised(figures: dict[str, Any], per_year: float, years: float) -> dict[str, Any]:
    sharpe, wealth = figures["sharpe"], figures["wealth"]
    return figures | {
        "annual_sharpe": None if sharpe is None else sharpe * math.sqrt(per_year),
        "annual_growth": ledger.wealth(math.log(wealth) / years) - 1 if wealth else -1.0,
    }


def _log_floors(state: auto_portfolio.State) -> Array:
    """The logarithm of the wealth that each of `auto`'s parts holds."""
    return np.asarray(np.log(auto_portfolio.FIRST_SHARES) + np.ravel(state.parts.log_wealth))


def _parts(engine: Engine) -> dict[str, dict[str, float]] | None:
    """What each of `auto`'s parts would have made alone, and its share of the whole. A recount has not run them."""
    if engine.design.algorithm is not auto_portfolio.ALGORITHM or not (state := engine.rule_state(0)).rounds:
        return None
    floors = _log_floors(state)
    shares = np.exp(floors - np.logaddexp.reduce(floors)).tolist()
    return {
        name: {"wealth": ledger.wealth(state.parts[place].log_wealth), "share": shares[place]}
        for place, name in enumerate(auto_portfolio.NAMES)
    }
