"""Reads strategies' signed shares, a row for each time, strategy and asset, and their prices from a second table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hedgerow.contract.tables import Reading, TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.table_rounds import columns_for
from hedgerow.history.tables.columns import column_named
from hedgerow.history.tables.files import open_second
from hedgerow.history.tables.grid import check_cells, quoted
from hedgerow.history.tables.periods import split_periods
from hedgerow.history.tables.reader import Source, TaskReader, describe
from hedgerow.history.tables.rows import arrange
from hedgerow.history.tables.table import Floats, Mask, Table, changes
from hedgerow.learning.results import pad
from hedgerow.learning.tasks.positions import CASH
from hedgerow.tasks.base import RowError
from hedgerow.tasks.portfolio.tables import CLOSES, PortfolioJudge, closing_prices, delistings, first_prices
from hedgerow.tasks.positions import as_sent, check_gross, halted_in, mark_halted

USUAL_NAMES = {
    "expert": ("expert", "strategy"),
    "series": ("asset", "ticker", "symbol"),
    "prediction": ("position", "share", "weight", "prediction"),
}


class Prices(NamedTuple):
    """For each period of the positions, and each asset of the second table."""

    assets: list[str]
    relatives: Floats
    """They end with the last period that has its prices."""
    halted: Mask
    """Whether it had no price when the period began."""
    firsts: dict[str, int]
    """The period that ends with each asset's first price. There are none in a table of returns."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Positioned(Table):
    prices: Prices
    """A session may hold assets that the table does not name, so all are kept."""


class PositionsReader(TaskReader):
    name = "positions"
    has_outcome = False
    takes_prices = needs_prices = True
    precedence = 50

    def claims_columns(self, source: Source) -> bool:
        is_book = all(column_named(source.grid, name) is not None for name in ("asset", "position"))
        return source.prices is not None or (is_book and source.roles.outcome is None)

    def read(self, source: Source) -> tuple[list[Table], Reading]:
        if source.prices is None:
            raise InvalidError("A table of positions needs a second one with the assets' prices. Give it as `prices`.")
        if source.options.block:
            raise InvalidError("block: each time in a table of positions is one round. Leave the option out.")
        given, path = source.options, source.prices
        source = replace(source, options=_long_form(source))
        source.check_roles(self.name, self.has_outcome)
        # Each asset is read as a series, and the series are then put side by side.
        rows = arrange(source.grid, source.roles, self.values(source), source.options)
        _, firsts, periods = np.unique(rows.times.order, return_index=True, return_inverse=True)
        _, ids = split_periods(rows.times.take(firsts), np.zeros(len(firsts), np.int64), source.options)
        # They take the order in which a live session would meet them: by their first time, and then by name.
        starts = changes(rows.series)
        order = np.argsort(periods[starts], kind="stable")
        assets = [(rows.series_names or [])[series] for series in rows.series[starts][order]]
        places = np.argsort(order)[np.cumsum(starts) - 1]
        check_cells(len(ids), (len(assets) + 1) * len(rows.experts))
        books = np.full((len(ids), len(assets) + 1, len(rows.experts)), np.nan)
        books[periods, places + 1] = rows.predictions[:, 0]
        books[:, 0] = np.where(np.isnan(books).all(axis=1), np.nan, 0.0)

        try:
            check_gross(books)
        except RowError as error:
            raise error.worded(rows.experts, f"Row {rows.lines[firsts[error.row]]}") from None
        prices = _read_prices(path, given, ids)
        table = Positioned(
            series=None, task=self.name, experts=rows.experts, labels=None, levels=None, ids=ids, timed=True,
            starts=np.arange(len(ids) + 1), predictions=books, outcomes=prices.relatives, known=len(prices.relatives),
            delay=given.delay or 0, lines=rows.lines[firsts], assets=assets, prices=prices,
            first_prices=prices.firsts,
        )  # fmt: skip
        table = _priced(table, assets, 0)
        facts = {"rows": len(ids), "options": given.model_dump(exclude_defaults=True)}
        return [table], describe(source, rows, [table]).model_copy(update=facts)

    def fit(
        self, tables: list[Table], reading: Reading, fields: Mapping[str, Any], assets: Sequence[str] = ()
    ) -> tuple[list[Table], Reading]:
        (table,) = tables
        assert isinstance(table, Positioned)
        known = list(assets or sorted(fields.get("holdings") or ()))
        if known:
            table = _priced(table, list(dict.fromkeys([*known, *table.assets])), len(known))
        delisted = delistings(table, ["", *table.assets], halted_in(table.predictions), fields["delist_after"])
        return [table], reading.model_copy(update={"delisted": delisted})


def _long_form(source: Source) -> TableOptions:
    """The options, with the columns of strategies, assets and shares named."""
    grid, options, found = source.grid, source.options, {}
    for role, usual in USUAL_NAMES.items():
        if getattr(options, role):
            continue
        if (column := column_named(grid, *usual)) is None:
            raise InvalidError(
                "A table of positions has the columns 'time', 'expert', 'asset' and 'position', and none of "
                f"{quoted(grid.names)} is called {usual[0]!r}. Rename one, or name it as `{role}`."
            )
        found[role] = grid.names[column]
    return TableOptions(**options.model_dump(include=set(TableOptions.model_fields) - {"values"}) | found)


def _read_prices(path: Path, given: TableOptions, ids: list[str]) -> Prices:
    with open_second(path, given, "prices") as (grid, options):
        options = options.model_copy(update={"confirm": given.confirm, "values": given.values or "prices"})
        asset, price = column_named(grid, *USUAL_NAMES["series"]), column_named(grid, *CLOSES[::-1], "price")
        if asset is not None and price is not None:  # It has a row for each time and asset, as the positions do.
            options = options.model_copy(update={"expert": grid.names[asset], "prediction": grid.names[price]})
        table, *others = closing_prices(Source(grid, options))
    if others or not table.timed or len(table.ids) < len(table.outcomes):
        raise InvalidError("The prices need a column of times, one row for each time, and a column for each asset.")
    # A row with no price at all is a halt where the positions have its time, and otherwise a holiday or yet to come.
    is_unpriced = np.isnan(table.predictions[:, 0])
    is_empty = np.asarray(is_unpriced.all(axis=1))
    rows = np.flatnonzero(~is_empty | (np.isin(table.ids, ids) & np.logical_or.accumulate(~is_empty[::-1])[::-1]))
    first = _first_row(ids, [table.ids[row] for row in rows], options.values == "prices")
    before = rows[np.clip(np.arange(len(ids)) + first - 1, 0, len(rows) - 1)]
    periods = np.arange(len(rows)) - first
    firsts = first_prices(table.experts, ~is_unpriced[rows], periods) if options.values == "prices" else {}
    return Prices(table.experts, table.outcomes[rows[first : first + len(ids)]], is_unpriced[before], firsts)


def _first_row(ids: list[str], priced: list[str], needs_base: bool) -> int:
    """That of the prices at which the positions start. From there on, both must have the same times."""
    if ids[0] not in priced[needs_base:]:
        raise InvalidError(
            f"The positions start at {ids[0]}, and the prices give no return for that time; theirs run from "
            f"{priced[0]} to {priced[-1]}. A position earns its time's price over the one before."
        )
    first = priced.index(ids[0])
    for own, other in zip(ids, priced[first:], strict=False):
        if own != other:
            raise InvalidError(
                f"The positions go on at {own}, and the prices at {other}. Give both tables the same times. Where "
                "every strategy holds only cash, give one of them a position of 0."
            )
    return first


def _priced(table: Positioned, assets: list[str], known: int) -> Positioned:
    """The table with these assets, and with their halts and price relatives. The first `known` are the session's."""
    check_cells(len(table.ids), (len(assets) + 1) * len(table.experts))
    prices, slots = table.prices, ["", *assets]
    books = columns_for(as_sent(table.predictions).swapaxes(1, 2), ["", *table.assets], slots).swapaxes(1, 2).copy()
    relatives = pad(columns_for(prices.relatives, prices.assets, slots), len(books), axis=0).copy()
    relatives[: len(prices.relatives), CASH] = 1.0
    is_priced = np.isin(slots, prices.assets)
    for period, place in np.argwhere(~is_priced & (np.abs(books) > 0).any(axis=2))[:1]:
        raise InvalidError(
            f"{quoted([slots[place]])} is held at {table.ids[period]}, and the prices lack it. If it is halted, start "
            "them at or before its last price."
        )
    # A live session would know nothing of an asset until a book had named it.
    is_named = np.logical_or.accumulate(~np.isnan(books).all(axis=2)) | (np.arange(len(slots)) <= known)
    mark_halted(books, (columns_for(prices.halted.astype(np.float64), prices.assets, slots) == 1) & is_named)
    return replace(table, assets=assets, predictions=books, outcomes=relatives)


class PositionsJudge(PortfolioJudge):
    """It judges strategies as that one does assets."""
