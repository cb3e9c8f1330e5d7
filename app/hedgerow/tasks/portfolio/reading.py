"""Each asset's price, return or price relative."""

import re

import numpy as np

from hedgerow.errors import InvalidError
from hedgerow.history.tables import prices
from hedgerow.history.tables.names import plain_name
from hedgerow.history.tables.reader import Source, TaskReader
from hedgerow.history.tables.rows import Rows
from hedgerow.history.tables.table import Floats, changes
from hedgerow.history.tables.values import Values
from hedgerow.tasks.choice.reading import with_results

CLOSES = "adj_close", "close"  # The first counts dividends, so it is preferred.
OTHER_QUOTES = "open", "high", "low", "volume", "dividends", "stock_splits", "capital_gains"


class PortfolioReader(TaskReader):
    name = "portfolio"
    has_outcome = False
    takes_prices = True
    precedence = 40

    def claims_columns(self, source: Source) -> bool:
        return source.options.values is not None

    def read_cells(self, source: Source, values: Values) -> None:
        super().read_cells(source, values)
        if closes := _closes(values.names):
            values.keep([name in closes for name in values.names])
            values.names = [closes[name] for name in values.names]
            source.options = source.options.model_copy(update={"values": source.options.values or "prices"})

    def finish(self, source: Source, rows: Rows) -> Rows:
        cells, form = rows.predictions[:, 0], source.options.values
        if form == "prices" and not (is_new := changes(rows.series, rows.times.order)).all():
            raise InvalidError(
                f"Row {rows.lines[is_new.argmin()]} repeats a time, and an asset has one price at a time. If each row "
                "is one asset's, name the column of assets as `expert` and that of prices as `prediction`."
            )
        relatives = prices.as_relatives(cells, changes(rows.series), form or "relatives")
        prices.refuse_impossible(cells, relatives, form, rows.experts, rows.lines)
        if form != "relatives" and not source.options.confirm:
            if form == "prices":
                prices.refuse_unlike_prices(cells)
            else:
                prices.refuse_unlike_relatives(relatives, rows.experts, form)
        firsts = np.asarray(np.isnan(relatives).all(axis=1))
        if firsts.all():
            raise InvalidError("No asset has two prices, so the table holds no period to trade in.")
        rows = with_results(rows, relatives)
        return rows.without(firsts, "there are only first prices") if firsts.any() else rows

    def delisted(self, experts: list[str], outcomes: Floats) -> dict[str, int]:
        ends = prices.last_priced(outcomes).tolist()
        return {asset: end for asset, end in zip(experts, ends, strict=True) if 0 < end < len(outcomes)}


def _closes(names: list[str]) -> dict[str, str]:
    """In a table of quotes such as yfinance's, the columns of closing prices, each with its asset's name.

    Its columns are named like `Close:OAK`, `OAK:Close` or `('Close', 'OAK')`, or just `Close` for a single asset.
    """
    quotes: dict[str, dict[str, str]] = {}
    for name in names:
        pair = re.fullmatch(r"\('(.*)', '(.*)'\)", name)
        parts = list(pair.groups() if pair else name.split(":", 1))
        kind = next((part for part in parts if plain_name(part) in CLOSES + OTHER_QUOTES), None)
        if kind is not None:
            quotes.setdefault(plain_name(kind), {})[name] = next((part for part in parts if part != kind), name)
    # Among other assets, OPEN or LOW is a ticker.
    if sum(map(len, quotes.values())) < len(names) and len(quotes) < 4:
        return {}
    return next((quotes[kind] for kind in CLOSES if kind in quotes), {})
