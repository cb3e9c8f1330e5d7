"""What `portfolio` and `positions` share: outcomes that are price relatives, limits, and the figures of their books."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from hedgerow.contract.base import time_of
from hedgerow.contract.requests import LearnerSpec, Settlement
from hedgerow.contract.steering import Settings
from hedgerow.errors import InvalidError, parse
from hedgerow.learning.algorithms import auto_portfolio
from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array
from hedgerow.learning.oracles import Best, best_traded
from hedgerow.learning.results import UPLOADED, Played, Rounds, Served, pad
from hedgerow.learning.tasks import ledger
from hedgerow.learning.tasks.ledger import ACCOUNTS, BOUGHT, EVEN, LEARNER, SOLD, SPECK
from hedgerow.tasks.base import Columns, Recorded, RowError, Task, by_name
from hedgerow.tasks.picking import present

DELIST_AFTER = 20
HINDSIGHT_CELLS = 250_000
"""The best with hindsight is found from every round, so past this many numbers it is found only on request."""
USUAL_MOVES = 0.02, 5.0
"""One relative outside this range is more likely a return, a price or a change of unit than a period's move."""
TOTAL_LOSS, LARGEST_RETURN, USUAL_BEST = 1e-6, 0.1, 0.5
"""A round looks like returns if its best relative is below `USUAL_BEST`, or if, apart from cash at 1, it lies between
`TOTAL_LOSS` and `LARGEST_RETURN`."""
YEAR = timedelta(days=365.25)
SHORTEST_SPAN = timedelta(weeks=4)
"""A shorter run of dates does not show how many periods a year has, after nights, weekends and holidays."""
NEEDS_PRICE = "so it needs a value. Send its price relative, or 1 if it has not traded"
_ADVICE = "Send price relatives, such as 1.01 for a gain of 1%"


class Wealth(Task):
    default_algorithm = "auto"
    baseline = "even rebalancing"
    limits: ClassVar[dict[str, float | None]]
    """The fields that come between the rule's weights and the action, each with the value at which it does not."""
    is_limited = False
    """Whether it has ever had a limit."""

    def __init__(self, spec: LearnerSpec, **own: Any) -> None:
        """`own` are the task's other fields."""
        defaults = {"fee": 0.0, **self.limits, "delist_after": DELIST_AFTER, "holdings": None}
        self._defaults = defaults
        self.configure(spec, defaults | own)
        self._take({name: getattr(spec, name) for name in defaults})

    def _take(self, fields: Mapping[str, Any]) -> None:
        self.fields = self.fields | {name: self._defaults[name] if it is None else it for name, it in fields.items()}
        numbers = {name: self.fields[name] for name in ("fee", "delist_after", *self.limits)}
        self.settings = self.settings | {name: math.inf if it is None else it for name, it in numbers.items()}
        if limited := [name for name, free in self.limits.items() if self.fields[name] != free]:
            self.is_limited = True
            self.no_guarantee = f"With {' and '.join(limited)}, the action is not the rule's own."

    def patched(self, fields: Mapping[str, Any]) -> Self:
        task, own = self.changed(), {name: fields[name] for name in fields.keys() & self._defaults.keys()}
        parse(Settings, own)  # They may come from an export.
        task.is_limited |= not own.keys().isdisjoint(self.limits)
        task._take(own)
        if own.keys() - {"delist_after"}:
            task.no_guarantee = task.no_guarantee or "The fee or a limit has been changed."
        return task

    @abstractmethod
    def asset_names(self, names: Sequence[str]) -> Sequence[str]:
        """The name of each price relative in an outcome, given the experts' names."""

    @abstractmethod
    def shares_in(self, actions: Array) -> Array:
        """A view of the actions as `[row, asset]`."""

    @abstractmethod
    def halted_in(self, predictions: Array) -> Array:
        """`[row, asset]`: whether it could not be traded."""

    def take_holdings(self, engine: Engine, shares: Mapping[int, float]) -> None:
        """Starts every account from these shares, unless a period has been booked already."""
        books = engine.task_state
        if not books.sums.periods:
            books.has_begun, books.shares[:, list(shares)] = 1.0, list(shares.values())
        if not books.sums.periods and engine.booked == engine.opened:
            books.latest[:] = books.shares[LEARNER]

    # Bodies

    def instructions(self, round_id: str) -> dict[str, str]:
        return {"period": f"Hold these shares from now on, and settle {round_id!r} with the price changes that follow."}

    def given(self, request: Settlement) -> tuple[Any, int]:
        """Gives the whole request, since `read_outcome` needs its `held` and `confirm` too."""
        super().given(request if request.held is None else request.model_copy(update={"held": None}))
        return request, 0

    def write_outcome(self, outcomes: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        assets, first = self.asset_names(names), ledger.first_relative(outcomes[0])
        told, held = {"outcome": present(assets, outcomes[0, first:])}, outcomes[0, 1:first].tolist()
        told["outcome"].pop("", None)
        return told | {"held": {name: it for name, it in zip(assets, held, strict=False) if it}} if held else told

    def first_told(self, outcomes: Array) -> int:
        return ledger.first_relative(outcomes[0])

    def for_other_actions(self, outcomes: Array) -> Array:
        return split(outcomes)[0]

    def check_first_prices(self, engine: Engine, names: Sequence[str], rows: Mapping[str, int]) -> None:
        """A session keeps no prices, so only the table can tell how far a holding has moved since its last one."""
        books = engine.task_state
        is_booked = books.shares.any(axis=0)
        holdings = zip(self.asset_names(names), is_booked | (books.latest != 0), books.gaps * is_booked, strict=True)
        for asset, is_held, gap in holdings:
            # Below 0, the table has that last price. From `delist_after` on, the asset is sold before it reopens.
            if is_held and asset in rows and 0 <= gap + rows[asset] < self.fields["delist_after"]:
                raise InvalidError(
                    f"The table starts during a halt of {asset!r}, which the session or a baseline holds, so its move "
                    "at reopening would be lost. Start the table at or before its last price before the halt, or "
                    "settle the round in which it reopens yourself, with the whole move."
                )

    def unpriced_in(self, round: Played) -> Any:
        """For each of its assets, whether a settled round ended without a price."""
        assert round.learned_outcomes is not None
        was_halted = self.halted_in(round.predictions)[0]
        is_untold = np.isnan(pad(split(round.learned_outcomes)[0][0], len(was_halted)))
        # A live outcome may leave out what nobody holds, whereas a table tells every price that it has.
        return is_untold if round.flags & UPLOADED else is_untold & was_halted

    def outcome_columns(self, outcomes: Array, names: Sequence[str]) -> Columns:
        assets = self.asset_names(names)
        relatives, held = (pad(part, len(assets)) for part in split(outcomes))
        held[outcomes[:, 0] < 0] = np.nan_to_num(held[outcomes[:, 0] < 0])
        columns = by_name("outcome", assets, relatives) | by_name("held", assets, held)
        return {heading: column for heading, column in columns.items() if heading not in ("outcome:", "held:")}

    # Reports

    def metrics(self, engine: Engine, rows: float, names: Sequence[str]) -> dict[str, Any]:
        sums = engine.task_state.sums
        periods, best = int(sums.periods), int(sums.expert_wealth.argmax())
        figures = {name: summary(sums.accounts[place], periods) for place, name in enumerate(ACCOUNTS)}
        own = figures.pop("learner")
        best_asset = {"name": names[best], "wealth": sums.expert_wealth.item(best)}
        return {
            "periods": periods,
            **own,
            "shortfall": figures["as_served"]["wealth"] - own["wealth"],
            **figures,
            "best_asset": best_asset if self.experts_stand_alone else best_asset | {"within_limits": False},
            "periods_per_year": None,
            "parts": None if self.no_guarantee else _parts(engine),
        }

    @property
    def experts_stand_alone(self) -> bool:
        """Whether the session could have held just what one expert does by itself, and at the same cost."""
        return not self.is_limited and self.fields["holdings"] is None

    def dated_metrics(self, metrics: dict[str, Any], first: str, last: str) -> dict[str, Any]:
        if not (per_year := _periods_per_year(first, last, metrics["periods"])):
            return metrics
        years = metrics["periods"] / per_year
        others = {name: _annualised(metrics[name], per_year, years) for name in ACCOUNTS[1:]}
        return _annualised(metrics, per_year, years) | others | {"periods_per_year": per_year}

    def recorded_metrics(self, recorded: Recorded, names: Sequence[str], metrics: dict[str, Any]) -> dict[str, Any]:
        metrics = metrics | {"waiting_for": recorded.waiting_for, "best_rebalanced": None}
        is_small = recorded.rounds * len(names) * self.width <= HINDSIGHT_CELLS
        if (is_small if recorded.hindsight is None else recorded.hindsight) and (start := recorded.start()):
            # The search goes through the rounds twice, so a record that is small enough to keep is read only once.
            best = self.best(start, cache(lambda: list(recorded.pages())) if is_small else recorded.pages, names)
            metrics["best_asset"] = {"name": names[best.expert], "wealth": ledger.wealth(best.alone.log_wealth)}
            weights = dict(zip(names, best.weights.tolist(), strict=True))
            metrics["best_rebalanced"] = {"wealth": ledger.wealth(best.rebalanced.log_wealth), "weights": weights}
        return metrics

    def best(self, start: Engine, pages: Callable[[], Iterable[Rounds]], names: Sequence[str]) -> Best:
        return best_traded(start, pages, np.array(list(map(self.most_share, names))), self.experts_stand_alone)

    def book_columns(self, engine: Engine, rounds: Rounds) -> dict[str, Array]:
        entries = engine.task_memos(rounds)
        return {"wealth": entries.wealth[:, 0], "fees": entries.fees[:, 0], "turnover": entries.turnovers[:, LEARNER]}

    def standing(self, engine: Engine) -> tuple[float, dict[str, float]]:
        logs = engine.task_state.sums.accounts.log_wealth.ravel().tolist()
        return ledger.wealth(logs[LEARNER]), {ACCOUNTS[at]: ledger.wealth(logs[at]) for at in (EVEN, BOUGHT)}

    def accounts(self, engine: Engine) -> dict[str, ledger.Account]:
        return {ACCOUNTS[place]: engine.task_state.sums.accounts[place] for place in (LEARNER, EVEN, BOUGHT)}

    def faced(self, outcomes: Array, served: Served) -> Array:
        shares = self.shares_in(served.actions)
        return np.asarray(1 + np.nansum(shares * (pad(split(outcomes)[0], shares.shape[1]) - 1), axis=1))

    def notices(self, engine: Engine, names: Sequence[str]) -> dict[str, dict[str, Any]]:
        books = engine.task_state
        if not books.halted_holdings:
            return {}
        assets, places = self.asset_names(names), np.flatnonzero(books.unpriced * books.latest).tolist()
        if not places:
            return {}
        longest = max(places, key=books.unpriced.item)
        detail = (
            f"{assets[longest]} is {books.latest[longest]:.1%} of the wealth and cannot be traded. After "
            f"{self.fields['delist_after']:,} periods without a price, it will be sold at its last one."
        )
        detail += f" Other holdings are halted too, {len(places):,} in all." * (len(places) > 1)
        return {"halted_holding": {"detail": detail, "experts": [assets[place] for place in places[:100]]}}

    def own_guarantee(self, engine: Engine) -> dict[str, Any] | None:
        """`auto`'s, which compares its wealth with that of its own parts."""
        if engine.design.algorithm is not auto_portfolio.ALGORITHM or self.no_guarantee:
            return None
        state, books = engine.rule_state(0), engine.task_state
        log_wealth = books.sums.accounts[LEARNER].log_wealth
        causes = {
            "a round was opened before an earlier one was settled, or an asset that they held was halted or retired": (
                state.has_strayed or state.rounds != books.sums.periods
            ),
            "a settlement said that other shares were held": books.has_strayed,
            "the session started from holdings": self.fields["holdings"] is not None,
        }
        if cause := next((cause for cause, applies in causes.items() if applies), None):
            return not_claimed(engine, f"The holdings have differed from those of the parts: {cause}.")
        floors = _log_floors(state)
        part, floor = int(floors.argmax()), float(floors.max())
        if log_wealth == -math.inf and floor < math.log(TOTAL_LOSS):
            return not_claimed(engine, "All wealth was lost, and so was that of every part.")
        loss, holds = min(0 - log_wealth, ledger.LARGEST_LOG), log_wealth >= floor - 1e-9
        name, allowance = auto_portfolio.NAMES[part], -math.log(auto_portfolio.FIRST_SHARES[part])
        failure = f"Wealth is {ledger.wealth(log_wealth):.4g}, below the {ledger.wealth(floor):.4g} of the part {name}."
        return {
            "statement": auto_portfolio.ALGORITHM.guarantee,
            "applies": True,
            "holds": holds,
            "reason": None if holds else failure,
            "loss": loss,
            "bound": 0 - floor,
            "regret": loss + floor + allowance,
            "allowance": allowance,
            "wealth_floor": ledger.wealth(floor),
        }

    @property
    def unit(self) -> str:
        return "mean log loss before fees"


def not_claimed(engine: Engine, reason: str) -> dict[str, Any]:
    statement = engine.design.algorithm.guarantee
    return {"applies": False, "bound": None, "holds": None, "reason": reason, "statement": statement}


def as_outcome(relatives: list[float | None], held: list[float] | None) -> Array:
    """One row of outcomes, laid out as `ledger` describes."""
    if (relatives[0] or 0) < 0:  # It would be taken for the start of what was held.
        check_relatives(np.array([relatives], np.float64), confirmed=False)
    if held is None:
        return np.array([relatives], np.float64)
    count = 1 + max((place for place, share in enumerate(held) if share), default=0)
    return np.array([[-count, *held[:count], *relatives]], np.float64)


def split(outcomes: Array) -> tuple[Array, Array]:
    """Each row's price relatives and what it held, with NaN for what is not told."""
    relatives, held = outcomes.copy(), np.full(outcomes.shape, np.nan)
    for row in np.flatnonzero(outcomes[:, 0] < 0).tolist():
        first, width = ledger.first_relative(outcomes[row]), outcomes.shape[1]
        relatives[row], held[row] = pad(outcomes[row, first:], width), pad(outcomes[row, 1:first], width)
    return relatives, held


def without_specks(shares: Array) -> Array:
    return np.where(np.abs(shares) > SPECK, shares, 0.0)


def delisted_in(shares: Sequence[float], assets: Sequence[str]) -> dict[str, list[str]]:
    """What the answer to an opening says of the assets that its action sells at their last price."""
    if SOLD not in shares:
        return {}
    return {"delisted": sorted(asset for asset, share in zip(assets, shares, strict=False) if share == SOLD)}


def are_usual(relatives: Array) -> bool:
    return bool(np.fmin.reduce(relatives, None) >= USUAL_BEST and np.fmax.reduce(relatives, None) <= USUAL_MOVES[1])


def check_relatives(relatives: Array, confirmed: bool) -> None:
    """Refuses `[row, asset]` that are no price relatives. The error's expert is the asset's place."""
    for row, asset in np.argwhere(relatives < 0)[:1]:
        raise RowError(f"has a negative price relative, {relatives[row, asset]:g}. {_ADVICE}", row, asset)
    if confirmed:
        return
    advice = f'{_ADVICE}; if prices really moved so far, add "confirm": true'
    lowest, highest = np.fmin.reduce(relatives, axis=1), np.fmax.reduce(relatives, axis=1)
    beside_cash = np.fmax.reduce(relatives, axis=1, where=relatives != 1, initial=0.0)
    is_odd = (highest < USUAL_BEST) | ((beside_cash > TOTAL_LOSS) & (beside_cash < LARGEST_RETURN))
    is_odd &= (highest > 0) | (np.count_nonzero(relatives == 0, axis=1) > 1)  # The one asset priced may well fail.
    for row in np.flatnonzero(is_odd)[:1]:
        raise RowError(f"values from {lowest[row]:g} to {highest[row]:g} look like returns or prices. {advice}", row)
    is_far = (relatives > USUAL_MOVES[1]) | ((relatives > TOTAL_LOSS) & (relatives < USUAL_MOVES[0]))
    for row, asset in np.argwhere(is_far)[:1]:
        fault = f"has a price relative of {relatives[row, asset]:g}, as if it came from a feed of returns or prices"
        raise RowError(f"{fault}. {advice}", row, asset)


def summary(account: ledger.Account, periods: int) -> dict[str, Any]:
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


def _periods_per_year(first: str, last: str, periods: int) -> float | None:
    """From the ids of the first and last of so many periods. None unless they are dates, far enough apart."""
    try:
        span = time_of(last) - time_of(first)
    except (TypeError, ValueError):
        return None
    return (periods - 1) * (YEAR / span) if isinstance(span, timedelta) and span >= SHORTEST_SPAN else None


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
    """What each of `auto`'s parts would have made alone, and its share of the whole. A window's report has none."""
    if engine.design.algorithm is not auto_portfolio.ALGORITHM or not (state := engine.rule_state(0)).rounds:
        return None
    floors = _log_floors(state)
    shares = np.exp(floors - np.logaddexp.reduce(floors)).tolist()
    return {
        name: {"wealth": ledger.wealth(state.parts[place].log_wealth), "share": shares[place]}
        for place, name in enumerate(auto_portfolio.NAMES)
    }
