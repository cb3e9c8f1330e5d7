"""`portfolio`: wealth is shared among assets, and each round's outcome is their price relatives."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from hedgerow.contract.requests import LearnerSpec, Predictions, Settlement
from hedgerow.errors import InvalidError
from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array
from hedgerow.learning.numerics import ROUNDING
from hedgerow.learning.results import Played, Served
from hedgerow.learning.tasks import portfolio
from hedgerow.learning.tasks.ledger import SPECK
from hedgerow.tasks.base import Columns, RowError, by_name
from hedgerow.tasks.picking import Picking, numbers_by_name
from hedgerow.tasks.roster import Roster
from hedgerow.tasks.wealth import (
    NEEDS_PRICE,
    Wealth,
    are_usual,
    as_outcome,
    check_relatives,
    delisted_in,
    split,
    without_specks,
)

SUM_SLACK = 0.002
"""How far from 1 a broker's rounded shares may sum. They are then scaled to sum to 1."""


class Portfolio(Wealth, Picking):
    name = "portfolio"
    game = portfolio.GAME
    limits: ClassVar[dict[str, float | None]] = {"max_share": 1.0, "inertia": 0.0, "max_turnover": None}

    def __init__(self, spec: LearnerSpec) -> None:
        if spec.cash is not None and spec.cash not in spec.experts:
            raise InvalidError(f"cash: {spec.cash!r} is not among the experts. List it there too.")
        super().__init__(spec, cash=spec.cash)
        roster, self.cash = Roster(sorted(spec.experts)), spec.cash
        self._cash_place = -1 if spec.cash is None else roster.places[spec.cash]
        self.settings |= {"cash": self._cash_place, "experts_are_assets": True}
        self._holdings = None if spec.holdings is None else self._read_shares(spec.holdings, "holdings", roster)
        self.check_enough(len(spec.experts))

    def prepare(self, engine: Engine, new_assets: Sequence[str]) -> None:
        if self._holdings:
            self.take_holdings(engine, dict(enumerate(np.divide(self._holdings, sum(self._holdings)).tolist())))

    def asset_names(self, names: Sequence[str]) -> Sequence[str]:
        return names

    def shares_in(self, actions: Array) -> Array:
        return actions[:, 0]

    def halted_in(self, predictions: Array) -> Array:
        return np.isnan(predictions[:, 0])

    def most_share(self, name: str | None) -> float:
        return 1.0 if name is not None and name == self.cash else float(self.fields["max_share"])

    def check_retirement(self, name: str) -> None:
        if name == self.cash:
            raise InvalidError(f"{name!r} is this session's cash, which cannot be retired.")

    def check_enough(self, experts: int) -> None:
        super().check_enough(experts)
        if self.cash is None and self.fields["max_share"] * experts < 1 - ROUNDING:
            raise InvalidError(
                f"max_share: {experts} assets cannot hold all the wealth at that cap. "
                f"Use at least {1 / experts:g}, or name an asset as `cash`, which has no cap."
            )

    def read_predictions(self, request: Predictions, roster: Roster) -> tuple[Array, int]:
        if request.halted is not None:  # To be halted is to be asleep.
            roster.align(halted := dict.fromkeys(request.halted))  # Refuses an unknown name.
            awake = [name for name in (roster.active if request.awake is None else request.awake) if name not in halted]
            request = request.model_copy(update={"halted": None, "awake": awake if halted else request.awake})
        presence, form = super().read_predictions(request, roster)
        if self.cash is not None:
            presence[0, 0, self._cash_place] = 0.0
        return presence, form

    def read_outcome(self, given: Settlement, predictions: Array, served: Served, form: int, roster: Roster) -> Array:
        relatives, held = numbers_by_name(given.outcome, "outcome", roster), None
        if self.cash is not None and relatives[self._cash_place] is None:
            relatives[self._cash_place] = 1.0
        if None in relatives and not given.confirm:
            for place, (relative, presence) in enumerate(zip(relatives, predictions[0, 0].tolist(), strict=False)):
                if relative is None and presence == 0:
                    raise RowError(f"was awake in this round, {NEEDS_PRICE}", 0, place)
        if relatives.count(None) == len(relatives):
            raise InvalidError("outcome: no asset has a price relative. Send at least one, or void the round.")
        if given.held is not None:
            held = self._read_shares(given.held, "held", roster)
            if any(held[predictions.shape[2] :]):
                late = next(name for name in roster.names[predictions.shape[2] :] if given.held.get(name))
                raise InvalidError(f"held: {late!r} had not joined when this round was opened. Leave it out.")
        return as_outcome(relatives, held)

    def _read_shares(self, given: Mapping[str, float], field: str, roster: Roster) -> list[float]:
        """An asset that is left out has none, but cash has what the others leave."""
        shares = [share or 0.0 for share in roster.align(given)]
        if self.cash is not None and self.cash not in given:
            shares[self._cash_place] = max(1 - sum(shares), 0.0)
        if min(shares) < 0:
            short = roster.names[shares.index(min(shares))]
            raise InvalidError(f"{field}: the share of {short!r} is negative. For shorts, use the task positions.")
        if abs(sum(shares) - 1) > SUM_SLACK:
            raise InvalidError(
                f"{field}: the shares sum to {sum(shares):g}, and a portfolio's sum to 1. Send shares of wealth, such "
                "as 0.3 for 30%. For wealth that is not invested, the session needs an asset that is its `cash`."
            )
        return shares

    def check_outcomes(self, outcomes: Array, confirmed: bool) -> None:
        if are_usual(outcomes):
            return
        relatives, _ = split(outcomes)
        if self.cash is not None:
            # Cash at 1 would make a round of returns look plausible, so the others are judged without it.
            is_one = relatives == 1
            relatives[is_one & (is_one.sum(axis=1, keepdims=True) == 1)] = np.nan
        check_relatives(relatives, confirmed)

    def write_action(self, served: Served, form: int, names: Sequence[str]) -> dict[str, Any]:
        shares = served.actions[0, 0].tolist()
        action = {name: share if share > SPECK else 0.0 for name, share in zip(names, shares, strict=False)}
        return {"action": action, **delisted_in(shares, names)}

    def differ_in_halts(self, stored: Array, given: Array) -> bool:
        return True

    def carry_halts(self, before: Played, names: Sequence[str], row: Array, experts: Sequence[str]) -> None:
        unpriced = zip(names, self.unpriced_in(before), strict=False)
        halted = [name for name, is_unpriced in unpriced if is_unpriced and name != self.cash]
        row[:, :, np.isin(experts, halted)] = np.nan
        if np.isnan(row).all():
            raise InvalidError("The table's first row has only assets that were halted. Start it one period earlier.")

    def at_stake(self, round: Played) -> Array:
        return np.array((round.served.actions[:, 0] > SPECK) | ~np.isnan(round.predictions[:, 0]), np.float64)

    def action_columns(self, served: Served, names: Sequence[str]) -> Columns:
        return by_name("action", names, without_specks(served.actions[:, 0]))

    def shares(self, served: Served) -> Array:
        return without_specks(served.actions)
