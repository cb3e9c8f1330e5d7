"""Wealth is shared among assets, and each round's outcome is their price relatives.

The rule learns target weights on log-wealth. The action is the trade toward them that the holdings, the cap
and inertia allow.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow.contract.requests import LearnerSpec
from hedgerow.errors import InvalidError
from hedgerow.learning import ledger
from hedgerow.learning.jit import Array, inline
from hedgerow.learning.kernel import SETTINGS, Moves
from hedgerow.learning.losses import FLOOR, log_regrets
from hedgerow.learning.numerics import ROUNDING, awake, copy, mix
from hedgerow.learning.roster import Roster
from hedgerow.learning.rule import Row
from hedgerow.learning.task import RowError
from hedgerow.learning.tasks.picking import Picking, by_name

FEE, MAX_SHARE, INERTIA = range(SETTINGS, SETTINGS + 3)
PLAUSIBLE = 0.5, 5.0
"""A round in which every relative is below the first, or above the second, looks like returns or prices."""
LARGEST_RETURN = 0.1
"""So does one in which all but cash, at exactly 1, lie below this without being a total loss."""


@inline
def act(row: Row, chance: float) -> None:
    copy(row.weights, row.action)


@inline
def finish(settings: Array, book: Array, prior: Array, row: Row, levels: Array) -> None:
    presence, shares = row.predictions[0], row.action
    ledger.holdings(book, row.work[0])
    held = row.work[0]
    frozen = invested = proceeds = 0.0
    for i in range(len(shares)):
        invested += held[i]
        proceeds += held[i] if prior[i] == 0 else 0.0
    for i in range(len(shares)):  # A retired asset is sold at once, for the rule's own mix of the others.
        held[i] = held[i] + proceeds * row.weights[i] if prior[i] > 0 else 0.0
        frozen += 0.0 if awake(presence[i]) else held[i]
    free = max(1 - frozen, 0.0)
    inertia = settings[INERTIA] if invested > 0 else 0.0
    for i in range(len(shares)):
        shares[i] = free * row.weights[i]
    _cap(shares, presence, free, settings[MAX_SHARE])
    for i in range(len(shares)):
        shares[i] = (1 - inertia) * shares[i] + inertia * held[i] if awake(presence[i]) else 0.0
    # Prices can carry a holding over the cap, and inertia must not keep it there.
    _cap(shares, presence, free, settings[MAX_SHARE])
    for i in range(len(shares)):
        shares[i] = shares[i] if awake(presence[i]) else held[i]


@inline
def _cap(shares: Array, presence: Array, free: float, most: float) -> None:
    """Hands what is over the cap to the other assets awake, in proportion to their shares. Where too few
    are awake to hold `free` under the cap, they share it evenly."""
    count = 0
    for i in range(len(shares)):
        count += awake(presence[i])
    most = max(most, free / count)
    for _ in range(count):
        excess = room = 0.0
        takers = 0
        for i in range(len(shares)):
            if shares[i] >= most:
                excess += shares[i] - most
                shares[i] = most
            elif awake(presence[i]):
                room += shares[i]
                takers += 1
        if excess == 0 or takers == 0:
            return
        for i in range(len(shares)):
            if awake(presence[i]) and shares[i] < most:
                shares[i] += excess * (shares[i] / room if room > ROUNDING else 1 / takers)


@inline
def score(row: Row, measures: Array) -> tuple[float, float, float]:
    growth = even = count = 0.0
    for i in range(len(row.losses)):
        relative = ledger.relative(row.outcome, i)
        growth += row.action[i] * relative
        row.losses[i] = row.predictions[0, i] - math.log(max(relative, FLOOR))  # NaN for a sleeper
        even += relative if awake(row.predictions[0, i]) else 0.0
        count += awake(row.predictions[0, i])
    loss = -math.log(max(growth, FLOOR))
    return loss, loss, -math.log(max(even / count, FLOOR))


@inline
def linearise(row: Row) -> None:
    relatives = row.work[0]
    for i in range(len(relatives)):
        relatives[i] = row.outcome[i] + row.predictions[0, i]
    log_regrets(mix(row.weights, relatives), relatives, row.regrets)


@inline
def observe(settings: Array, book: Array, learned: Row, served: Row) -> None:
    ledger.drift(book, served)


@inline
def keep_books(settings: Array, book: Array, row: Row) -> None:
    ledger.account(settings[FEE], book, row)


class Portfolio(Picking):
    name = "portfolio"
    default_algorithm = "online_newton_step"
    baseline = "even rebalancing"
    keeps_ledger = True
    moves = Moves(act, score, linearise, finish, ledger.hold, observe, keep_books)

    def __init__(self, spec: LearnerSpec) -> None:
        fields = {"fee": spec.fee or 0.0, "max_share": spec.max_share or 1.0, "inertia": spec.inertia or 0.0}
        if fields["max_share"] < 1 or fields["inertia"]:
            self.no_guarantee = "With max_share or inertia, the action is not the rule's own."
        self.configure(spec, fields, list(fields.values()))
        self.check_enough(len(spec.experts))

    def check_enough(self, experts: int) -> None:
        super().check_enough(experts)
        if self.fields["max_share"] * experts < 1 - ROUNDING:
            raise InvalidError(
                f"max_share: {experts} assets cannot hold all the wealth at that cap. "
                f"Use at least {1 / experts:g}, or add an asset for cash."
            )

    def action_size(self, experts: int) -> int:
        return experts

    def book_size(self, experts: int) -> int:
        return ledger.size(experts)

    def read_outcome(self, given: Any, predictions: Array, served: Array, form: int, roster: Roster) -> Array:
        return self.read_by_name(given, "outcome", predictions, roster)

    def check_outcomes(self, outcomes: Array, confirmed: bool) -> None:
        if PLAUSIBLE[0] <= np.fmin.reduce(outcomes, None) <= np.fmax.reduce(outcomes, None) <= PLAUSIBLE[1]:
            return
        advice = "Send price relatives, such as 1.01 for a gain of 1%"
        lowest, highest = np.fmin.reduce(outcomes, axis=1), np.fmax.reduce(outcomes, axis=1)
        if (lowest < 0).any():
            row, expert = np.argwhere(outcomes < 0)[0]
            raise RowError(f"has a negative price relative, {outcomes[row, expert]:g}. {advice}", row, expert)
        beside_cash = np.fmax.reduce(outcomes, axis=1, where=outcomes != 1, initial=0.0)
        odd = (
            (highest < PLAUSIBLE[0]) | (lowest > PLAUSIBLE[1]) | ((beside_cash > 1e-6) & (beside_cash < LARGEST_RETURN))
        )
        odd &= (highest > 0) | (np.count_nonzero(outcomes == 0, axis=1) > 1)  # The one asset priced may well fail.
        if odd.any() and not confirmed:
            row = odd.argmax()
            raise RowError(
                f"values from {lowest[row]:g} to {highest[row]:g} look like returns or prices. {advice}; "
                'if prices really moved so far, add "confirm": true',
                row,
            )

    def write_action(self, served: Array, head: int, form: int, names: Sequence[str]) -> dict[str, Any]:
        experts = (served.shape[2] - head) // 2
        return {"action": by_name(names, served[0, 0, head : head + experts])}

    def write_outcome(self, outcomes: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        return {"outcome": by_name(names, outcomes[0])}

    def metrics(self, rows: float, measures: Array, book: Array) -> dict[str, Any]:
        return ledger.metrics(book)

    @property
    def unit(self) -> str:
        return "mean log loss"
