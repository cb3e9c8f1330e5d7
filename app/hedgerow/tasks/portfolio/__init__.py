"""`portfolio`: wealth is shared among assets, and each round's outcome is their price relatives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow.contract.requests import LearnerSpec, Predictions
from hedgerow.errors import InvalidError
from hedgerow.learning.fields import Array
from hedgerow.learning.numerics import ROUNDING
from hedgerow.learning.results import Served, pad
from hedgerow.learning.tasks import portfolio
from hedgerow.tasks.columns import Columns, by_name
from hedgerow.tasks.picking import Picking, present
from hedgerow.tasks.roster import Roster
from hedgerow.tasks.wealth import Wealth, check_relatives


class Portfolio(Wealth, Picking):
    name = "portfolio"
    game = portfolio.GAME
    takes_cash = True

    def __init__(self, spec: LearnerSpec) -> None:
        numbers = {"fee": spec.fee or 0.0, "max_share": spec.max_share or 1.0, "inertia": spec.inertia or 0.0}
        if numbers["max_share"] < 1 or numbers["inertia"]:
            self.no_guarantee = "With max_share or inertia, the action is not the rule's own."
        if spec.cash is not None and spec.cash not in spec.experts:
            raise InvalidError(f"cash: {spec.cash!r} is not among the experts. List it there too.")
        self.cash = spec.cash
        self._cash_place = -1 if spec.cash is None else sorted(spec.experts).index(spec.cash)
        self.configure(spec, {**numbers, "cash": spec.cash}, (0.0, 1.0), **numbers, cash=self._cash_place)
        self.check_enough(len(spec.experts))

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
        presence, form = super().read_predictions(request, roster)
        if self.cash is not None:
            presence[0, 0, self._cash_place] = 0.0
        return presence, form

    def read_outcome(self, given: Any, predictions: Array, served: Served, form: int, roster: Roster) -> Array:
        if self.cash is not None and isinstance(given, dict) and given.get(self.cash) is None:
            given = {**given, self.cash: 1.0}
        return self.read_by_name(given, "outcome", predictions, roster)

    def check_outcomes(self, outcomes: Array, confirmed: bool) -> None:
        if self.cash is not None:
            # Cash at 1 would make a round of prices look plausible, so the others are judged without it.
            is_one = outcomes == 1
            outcomes = np.where(is_one & (is_one.sum(axis=1, keepdims=True) == 1), np.nan, outcomes)
        check_relatives(outcomes, confirmed)

    def write_action(self, served: Served, form: int, names: Sequence[str]) -> dict[str, Any]:
        return {"action": present(names, served.actions[0, 0])}

    def write_outcome(self, outcomes: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        return {"outcome": present(names, outcomes[0])}

    def action_columns(self, served: Served, names: Sequence[str]) -> Columns:
        return by_name("action", names, served.actions[:, 0])

    def outcome_columns(self, outcomes: Array, names: Sequence[str]) -> Columns:
        return by_name("outcome", names, outcomes)

    def expert_relatives(self, predictions: Array, outcomes: Array) -> Array:
        return outcomes

    def shares(self, served: Served) -> Array:
        return served.actions

    def faced(self, outcomes: Array, served: Served) -> Array:
        return np.asarray(np.nansum(served.actions[:, 0] * pad(outcomes, served.actions.shape[2]), axis=1))
