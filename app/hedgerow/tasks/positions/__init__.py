"""`positions`: each strategy sends a book of signed shares, and the action is one netted book with its trades."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from hedgerow.contract.base import ByName, Number
from hedgerow.contract.requests import LearnerSpec, Predictions
from hedgerow.errors import InvalidError
from hedgerow.learning.engine import Engine
from hedgerow.learning.fields import Array
from hedgerow.learning.results import Served, pad
from hedgerow.learning.tasks import positions
from hedgerow.learning.tasks.positions import CASH, NUMBERS, SHARE, TRADE
from hedgerow.tasks.base import RowError, parse
from hedgerow.tasks.columns import Columns, by_name
from hedgerow.tasks.picking import present
from hedgerow.tasks.roster import Roster
from hedgerow.tasks.wealth import Wealth, check_relatives

LARGEST_GROSS = 50.0
"""A book whose shares add up to more, signs aside, is in percent or in amounts."""
ASSETS = slice(CASH + 1, None)

_BOOKS = TypeAdapter(ByName[ByName[Number | None] | None])
_RELATIVES = TypeAdapter(ByName[Number | None])
_HINT = 'Each strategy sends its signed shares of wealth by asset, such as {"OAK": 0.3, "ELM": -0.3}.'


class Positions(Wealth):
    name = "positions"
    game = positions.GAME
    no_guarantee = "The rule takes each strategy as if it were traded alone, and the netted book pays other fees."

    def __init__(self, spec: LearnerSpec) -> None:
        fee, caps = spec.fee or 0.0, {"max_share": spec.max_share, "max_gross": spec.max_gross}
        settings = {name: cap or math.inf for name, cap in caps.items()}
        self.configure(spec, {"fee": fee, **caps}, (0.0, 1.0), fee=fee, **settings)

    @property
    def width(self) -> int:  # type: ignore[override]
        return 1 + len(self.assets)

    def new_assets(self, request: Predictions) -> list[str]:
        books = [book for book in self.predictions_in(request).values() if isinstance(book, dict)]
        return sorted({asset for book in books for asset in book if isinstance(asset, str)}.difference(self.assets))

    def read_predictions(self, request: Predictions, roster: Roster) -> tuple[Array, int]:
        books = roster.align(parse(_BOOKS, self.predictions_in(request), "predictions", _HINT))
        places = {asset: place for place, asset in enumerate(self.assets, ASSETS.start)}
        predictions = np.full((1, self.width, len(books)), np.nan)
        for expert, book in enumerate(books):
            if book is not None:
                if strangers := book.keys() - places.keys():
                    raise InvalidError(f"predictions: the asset {min(strangers)!r} is not one of the session's.")
                predictions[0, CASH, expert] = 0.0
                predictions[0, [places[asset] for asset in book], expert] = np.array([*book.values()], np.float64)
        self.check_predictions(predictions)
        return predictions, 0

    def check_predictions(self, predictions: Array) -> None:
        super().check_predictions(predictions[:, : ASSETS.start])
        gross = np.nansum(np.abs(predictions), axis=1)
        for row, expert in np.argwhere(gross > LARGEST_GROSS)[:1]:
            raise RowError(
                f"holds {gross[row, expert]:g} times the wealth, and the limit is {LARGEST_GROSS:g}. Send shares of "
                "wealth, such as 0.3 for 30%, and not percentages or amounts",
                row,
                expert,
            )

    def read_outcome(self, given: Any, predictions: Array, served: Served, form: int, roster: Roster) -> Array:
        """Only the assets that the round's books name are kept, so a whole price feed may be sent."""
        told = parse(_RELATIVES, given, "outcome", "Send a price relative for each asset's name.")
        relatives = np.array([[1.0, *map(told.get, self.assets)]], np.float64)
        books = pad(predictions[0], self.width, axis=0)
        relatives[0, np.isnan(books).all(axis=1)] = np.nan
        for place in np.flatnonzero(np.nan_to_num(books).any(axis=1) & np.isnan(relatives[0]))[:1]:
            raise InvalidError(
                f"outcome: a strategy held {self.assets[place - ASSETS.start]!r} in this round, so it needs a price "
                "relative. Send 1 if it did not trade."
            )
        return relatives

    def check_outcomes(self, outcomes: Array, confirmed: bool) -> None:
        try:
            if self.assets:
                check_relatives(outcomes[:, ASSETS], confirmed)
        except RowError as error:
            who = "" if error.expert is None else f"asset {self.assets[error.expert]!r} "
            raise RowError(who + error.detail, error.row) from None

    def write_predictions(self, predictions: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        books = zip(names, predictions[0].T, strict=False)
        return {"predictions": {name: present(self.assets, book[ASSETS]) for name, book in books if book[CASH] == 0}}

    def write_action(self, served: Served, form: int, names: Sequence[str]) -> dict[str, Any]:
        """An asset is shown while it is held or traded, so one that is sold off appears once with a share of 0."""
        numbers = zip(self.assets, served.actions.reshape(-1, NUMBERS)[ASSETS].tolist(), strict=False)
        shown = sorted((asset, pair) for asset, pair in numbers if any(pair))
        return {
            "action": {asset: pair[SHARE] for asset, pair in shown},
            "trades": {asset: pair[TRADE] for asset, pair in shown},
        }

    def write_outcome(self, outcomes: Array, form: int, names: Sequence[str]) -> dict[str, Any]:
        return {"outcome": present(self.assets, outcomes[0, ASSETS])}

    def prediction_columns(self, predictions: Array, names: Sequence[str]) -> Columns:
        pairs = [f"{name}:{asset}" for asset in self.assets for name in names]
        return by_name("prediction", pairs, predictions[:, ASSETS].reshape(len(predictions), len(pairs)))

    def action_columns(self, served: Served, names: Sequence[str]) -> Columns:
        shares, trades = (served.actions[:, 0, number::NUMBERS][:, ASSETS] for number in (SHARE, TRADE))
        return by_name("action", self.assets, shares) | by_name("trade", self.assets, trades)

    def outcome_columns(self, outcomes: Array, names: Sequence[str]) -> Columns:
        return by_name("outcome", self.assets, outcomes[:, ASSETS])

    def expert_relatives(self, predictions: Array, outcomes: Array) -> Array:
        returns = np.einsum("tai,ta->ti", np.nan_to_num(predictions), np.nan_to_num(outcomes - 1))
        return np.asarray(np.maximum(1 + returns, 0.0))

    def metrics(self, engine: Engine, rows: float, names: Sequence[str]) -> dict[str, Any]:
        alone = dict(zip(names, engine.task_state.expert_wealth.tolist(), strict=True))
        return super().metrics(engine, rows, names) | {"strategy_wealth": alone}

    def faced(self, outcomes: Array, served: Served) -> Array:
        shares = served.actions[:, 0, SHARE::NUMBERS]
        return np.asarray(1 + np.nansum(shares * (pad(outcomes, shares.shape[1]) - 1), axis=1))
