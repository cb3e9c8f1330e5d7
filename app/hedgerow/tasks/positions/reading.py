"""Strategies' signed shares, a row for each time, strategy and asset. Their prices come in a second table."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hedgerow.contract.tables import Reading, TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.columns import find_column
from hedgerow.history.tables.files import open_grid
from hedgerow.history.tables.grid import check_cells, quoted
from hedgerow.history.tables.periods import split_periods
from hedgerow.history.tables.reader import Source, TaskReader, describe
from hedgerow.history.tables.rows import Rows, arrange
from hedgerow.history.tables.table import Floats, Table, changes
from hedgerow.tasks.portfolio.reading import PortfolioReader

USUAL_NAMES = {
    "expert": ("expert", "strategy"),
    "series": ("asset", "ticker", "symbol"),
    "prediction": ("position", "share", "weight", "prediction"),
}
PRICE_OPTIONS = {"confirm", "time_format", "decimal", "timezone", "encoding", "missing"}
"""The options that hold for the table of prices too."""


class PositionsReader(TaskReader):
    name = "positions"
    has_outcome = False
    takes_prices = needs_prices = True
    precedence = 50

    def claims_columns(self, source: Source) -> bool:
        columns = range(len(source.grid.names))
        is_book = all(find_column(source.grid, (name,), columns) for name in ("asset", "position"))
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

        prices = _read_prices(path, given)
        relatives, known = _relatives(ids, assets, books, prices)
        table = Table(
            None, self.name, rows.experts, None, None, ids, True, np.arange(len(ids) + 1), books, relatives, known,
            given.delay or 0, rows.lines[firsts], assets=assets,
        )  # fmt: skip
        return [table], _describe(source, rows, table, given, prices)


def _long_form(source: Source) -> TableOptions:
    """The options, with the columns of strategies, assets and shares named."""
    grid, options, found = source.grid, source.options, {}
    for role, usual in USUAL_NAMES.items():
        if getattr(options, role):
            continue
        if not (columns := find_column(grid, usual, range(len(grid.names)))):
            raise InvalidError(
                "A table of positions has the columns 'time', 'expert', 'asset' and 'position', and none of "
                f"{quoted(grid.names)} is called {usual[0]!r}. Rename one, or name it as `{role}`."
            )
        found[role] = grid.names[columns[0]]
    return TableOptions(**options.model_dump(include=set(TableOptions.model_fields) - {"values"}) | found)


def _read_prices(path: Path, given: TableOptions) -> Table:
    options = TableOptions(**given.model_dump(include=PRICE_OPTIONS), values=given.values or "prices")
    try:
        with open_grid(path, options) as grid:
            (table, *others), _ = PortfolioReader().read(Source(grid, options))
    except InvalidError as error:
        raise InvalidError(f"In the prices: {error.detail}") from None
    if others or not table.timed or len(table.ids) < len(table.outcomes):
        raise InvalidError("The prices need a column of times, one row for each time, and a column for each asset.")
    return table


def _relatives(ids: list[str], assets: list[str], books: Floats, prices: Table) -> tuple[Floats, int]:
    """`[period, cash or asset]`, and how many of the periods have their prices."""
    if ids[0] not in prices.ids:
        raise InvalidError(
            f"The positions start at {ids[0]}, and the prices give no return for that time; theirs run from "
            f"{prices.ids[0]} to {prices.ids[-1]}. A position earns its time's price over the one before."
        )
    first = prices.ids.index(ids[0])
    for own, priced in zip(ids, prices.ids[first:], strict=False):
        if own != priced:
            raise InvalidError(
                f"The positions go on at {own}, and the prices at {priced}. Give both tables the same times. Where "
                "every strategy holds only cash, give one of them a position of 0."
            )
    known, columns = min(len(ids), len(prices.ids) - first), {name: place for place, name in enumerate(prices.experts)}
    relatives = np.full(books.shape[:2], np.nan)
    relatives[:known, 0] = 1.0
    is_held = np.count_nonzero(np.nan_to_num(books[:known]), axis=2) > 0
    for place, asset in enumerate(assets, 1):
        column = prices.outcomes[:, columns[asset]] if asset in columns else np.full(len(prices.ids), np.nan)
        is_listed = np.logical_or.accumulate(~np.isnan(column))[first : first + known]
        for period in np.flatnonzero(is_held[:, place] & ~is_listed)[:1]:
            raise InvalidError(
                f"{quoted([asset])} is held at {ids[period]}, and the prices have no return for it by then."
            )
        # An asset that is halted, or never trades again, stays at its last price.
        relatives[:known, place] = np.where(is_listed, np.nan_to_num(column[first : first + known], nan=1.0), np.nan)
    return relatives, known


def _describe(source: Source, rows: Rows, table: Table, given: TableOptions, prices: Table) -> Reading:
    delisted = {asset: prices.ids[row - 1] for asset, row in prices.delisted.items() if asset in table.assets}
    facts = {"rows": len(table.ids), "options": given.model_dump(exclude_defaults=True), "delisted": delisted}
    return describe(source, rows, [table]).model_copy(update=facts)
