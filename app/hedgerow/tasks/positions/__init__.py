"""`positions`: each strategy sends a book of signed shares, and the action is one netted book with its trades."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import TypeAdapter

from hedgerow.contract.base import ByName, Number
from hedgerow.contract.requests import LearnerSpec, Predictions, Settlement
from hedgerow.errors import InvalidError
from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array
from hedgerow.learning.results import Played, Served
from hedgerow.learning.tasks import positions
from hedgerow.learning.tasks.ledger import SPECK
from hedgerow.learning.tasks.positions import CASH, HALT, LARGEST_GROSS, NUMBERS, SHARE, TRADE
from hedgerow.tasks.base import Columns, RowError, by_name, parse
from hedgerow.tasks.picking import present
from hedgerow.tasks.roster import Roster
from hedgerow.tasks.wealth import (
    NEEDS_PRICE,
    Wealth,
    are_usual,
    as_outcome,
    check_relatives,
    delisted_in,
    not_claimed,
    split,
    without_specks,
)

ASSETS = slice(CASH + 1, None)

_BOOKS = TypeAdapter(ByName[ByName[Number | None] | None])
_RELATIVES = TypeAdapter(ByName[Number | None])
_HINT = 'Each strategy sends its signed shares of wealth by asset, such as {"OAK": 0.3, "ELM": -0.3}.'
_TOO_LARGE = (
    f"times the wealth, and the limit is {LARGEST_GROSS:g}. Send shares of wealth, such as 0.3 for 30%, and not "
    "percentages or amounts"
)
_DECIMALS = 12
"""A share that is added to `HALT` keeps so many decimals."""


class Positions(Wealth):
    name = "positions"
    game = positions.GAME
    limits: ClassVar[dict[str, float | None]] = {
        "max_share": None, "max_gross": None, "max_net": None, "inertia": 0.0, "max_turnover": None,
    }  # fmt: skip

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        _check_size(spec.holdings or {}, "holdings")
        if spec.fee:
            self.no_guarantee = "The rule takes each strategy as if it were traded alone, and netting saves fees."

    @property
    def width(self) -> int:  # type: ignore[override]
        return 1 + len(self.assets)

    def asset_names(self, names: Sequence[str]) -> Sequence[str]:
        return ["", *self.assets]  # The first is cash.

    def shares_in(self, actions: Array) -> Array:
        return actions[:, 0, SHARE::NUMBERS]

    def halted_in(self, predictions: Array) -> Any:
        return halted_in(predictions)

    def prepare(self, engine: Engine, new_assets: Sequence[str]) -> None:
        books, holdings = engine.task_state, self.fields["holdings"]
        if holdings and not books.sums.periods:
            first = engine.sizes.width - len(new_assets)
            self.take_holdings(engine, {place: holdings.get(it, 0.0) for place, it in enumerate(new_assets, first)})
            books.unnamed = max(sum(map(abs, holdings.values())) - np.abs(books.shares[0]).sum(), 0.0)

    def new_assets(self, request: Predictions) -> list[str]:
        books = [book for book in (request.predictions or {}).values() if isinstance(book, dict)]
        named = {asset for book in books for asset in book if isinstance(asset, str)}
        named.update(request.halted or (), () if self.assets else self.fields["holdings"] or ())
        return sorted(named.difference(self.assets))

    def read_predictions(self, request: Predictions, roster: Roster) -> tuple[Array, int]:
        if request.predictions is None or request.awake is not None:
            raise InvalidError("A positions round takes 'predictions' by expert name, and no 'awake'.")
        books = roster.align(parse(_BOOKS, request.predictions, "predictions", _HINT))
        places = {asset: place for place, asset in enumerate(self.assets, ASSETS.start)}
        if strangers := set(request.halted or ()).union(*filter(None, books)).difference(places):
            raise InvalidError(f"predictions: the asset {min(strangers)!r} is not one of the session's.")
        predictions = np.full((1, self.width, len(books)), np.nan)
        for expert, book in enumerate(books):
            if book is not None:
                predictions[0, CASH, expert] = 0.0
                predictions[0, [places[asset] for asset in book], expert] = np.array([*book.values()], np.float64)
        super().check_predictions(predictions[:, : ASSETS.start])
        check_gross(predictions)
        if request.halted:
            mark_halted(predictions, np.isin(np.arange(self.width), [places[asset] for asset in request.halted])[None])
        return predictions, 0

    def check_predictions(self, predictions: Array) -> None:
        super().check_predictions(predictions[:, : ASSETS.start])
        check_gross(as_sent(predictions))

    def read_outcome(self, given: Settlement, predictions: Array, served: Served, form: int, roster: Roster) -> Array:
        """Only the assets that the session had at the opening are kept, so a whole price feed may be sent."""
        told = parse(_RELATIVES, given.outcome, "outcome", "Send a price relative for each asset's name.")
        assets, held = self.assets[: predictions.shape[1] - ASSETS.start], None
        relatives = [1.0, *map(told.get, assets)]
        if given.held is not None:
            _check_size(given.held, "held")
            if strangers := {asset for asset, share in given.held.items() if share}.difference(assets):
                raise InvalidError(
                    f"held: no book had named {min(strangers)!r} when this round was opened. Name such an asset in "
                    "an opening first; a share of 0 will do."
                )
            held = [0.0, *(given.held.get(asset, 0.0) for asset in assets)]
        if None in relatives and not given.confirm:
            sizes = np.fmax.reduce(np.abs(predictions[0]), axis=1, initial=0.0)
            is_held = np.maximum(sizes, np.abs(held or self.shares_in(served.actions)[0])) > SPECK
            for place in np.flatnonzero(is_held & (sizes <= LARGEST_GROSS)).tolist():
                if relatives[place] is None:
                    asset = assets[place - ASSETS.start]
                    raise InvalidError(f"outcome: the book or a strategy held {asset!r} in this round, {NEEDS_PRICE}.")
        return as_outcome(relatives, held)

    def check_outcomes(self, outcomes: Array, confirmed: bool) -> None:
        try:
            if outcomes.shape[1] > ASSETS.start and not are_usual(outcomes):
                check_relatives(split(outcomes)[0][:, ASSETS], confirmed)
        except RowError as error:
            who = "" if error.expert is None else f"asset {self.assets[error.expert]!r} "
            raise RowError(who + error.detail, error.row) from None

    def write_predictions(self, predictions: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        books = zip(names, as_sent(predictions)[0].T, strict=False)
        written = {"predictions": {name: present(self.assets, book[ASSETS]) for name, book in books if book[CASH] == 0}}
        halted = [self.assets[place] for place in np.flatnonzero(halted_in(predictions)[0, ASSETS]).tolist()]
        return written | {"halted": sorted(halted)} if halted else written

    def write_action(self, served: Served, form: int, names: Sequence[str]) -> dict[str, Any]:
        """An asset is shown while it is held or traded, so one that is sold off appears once with a share of 0."""
        shares, trades = served.actions.reshape(-1, NUMBERS)[ASSETS].T.tolist()
        shown = sorted(row for row in zip(self.assets, shares, trades, strict=False) if abs(row[1]) > SPECK or row[2])
        return {
            "action": {asset: share if abs(share) > SPECK else 0.0 for asset, share, _ in shown},
            "trades": {asset: trade for asset, _, trade in shown},
            **delisted_in(shares, self.assets),
        }

    def differ_in_halts(self, stored: Array, given: Array) -> bool:
        old, new = as_sent(stored), as_sent(given)[:, : stored.shape[1], : stored.shape[2]]
        are_awake_alike = np.array_equal(old[:, CASH], new[:, CASH], equal_nan=True)
        return are_awake_alike and np.allclose(np.nan_to_num(old), np.nan_to_num(new), rtol=0, atol=10.0**-_DECIMALS)

    def carry_halts(self, before: Played, names: Sequence[str], row: Array, experts: Sequence[str]) -> None:
        is_halted = np.isin(np.arange(row.shape[1]), np.flatnonzero(self.unpriced_in(before)))
        is_halted[CASH] = False
        mark_halted(row, is_halted & ~halted_in(row))

    def at_stake(self, round: Played) -> Array:
        is_wanted = (np.abs(round.predictions) > 0).any(axis=2) & ~halted_in(round.predictions)
        return np.array(is_wanted | (np.abs(self.shares_in(round.served.actions)) > SPECK), np.float64)

    def prediction_columns(self, predictions: Array, names: Sequence[str]) -> Columns:
        pairs = [f"{name}:{asset}" for asset in self.assets for name in names]
        shares = as_sent(predictions)[:, ASSETS].reshape(len(predictions), len(pairs))
        return by_name("prediction", pairs, shares) | by_name("halted", self.assets, halted_in(predictions)[:, ASSETS])

    def action_columns(self, served: Served, names: Sequence[str]) -> Columns:
        shares, trades = (served.actions[:, 0, number::NUMBERS][:, ASSETS] for number in (SHARE, TRADE))
        return by_name("action", self.assets, without_specks(shares)) | by_name("trade", self.assets, trades)

    def metrics(self, engine: Engine, rows: float, names: Sequence[str]) -> dict[str, Any]:
        alone = dict(zip(names, engine.task_state.sums.expert_wealth.tolist(), strict=True))
        return super().metrics(engine, rows, names) | {"strategy_wealth": alone}

    def own_guarantee(self, engine: Engine) -> dict[str, Any] | None:
        if self.no_guarantee or not engine.task_state.has_halted:
            return super().own_guarantee(engine)
        return not_claimed(engine, "An asset was halted, so the book was no mix of the strategies' own.")


def mark_halted(predictions: Array, halted: Any) -> None:
    """`halted` is `[row, cash or asset]`. A strategy that does not name such an asset is given a share of 0."""
    marked = halted[:, :, None] & ~np.isnan(predictions[:, CASH, None])
    predictions[marked] = HALT + np.nan_to_num(predictions[marked]).round(_DECIMALS)


def halted_in(predictions: Array) -> Any:
    return (predictions > LARGEST_GROSS).any(axis=2)


def as_sent(predictions: Array) -> Array:
    is_marked = predictions > LARGEST_GROSS
    return np.where(is_marked, (predictions - HALT).round(_DECIMALS), predictions) if is_marked.any() else predictions


def check_gross(predictions: Array) -> None:
    gross = np.nansum(np.abs(predictions), axis=1)
    for row, expert in np.argwhere(gross > LARGEST_GROSS)[:1]:
        raise RowError(f"holds {gross[row, expert]:g} {_TOO_LARGE}", row, expert)


def _check_size(shares: Mapping[str, float], field: str) -> None:
    if (gross := sum(map(abs, shares.values()))) > LARGEST_GROSS:
        raise InvalidError(f"{field}: they add up to {gross:g} {_TOO_LARGE}.")
