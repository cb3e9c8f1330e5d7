"""Reads a table of assets' prices, returns or price relatives, and judges backtests of money by their wealth.

The reader checks that the table holds what it is said to. The judge serves `positions` too.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from hedgerow import limits
from hedgerow.contract.tables import PriceForm, Reading
from hedgerow.errors import InvalidError
from hedgerow.history.backtest.judge import Benchmark, Hindsight, Judge, Scores, gains_over, shown_weights
from hedgerow.history.backtest.trial import Trial
from hedgerow.history.table_rounds import columns_for
from hedgerow.history.tables.columns import plain_name
from hedgerow.history.tables.grid import quoted
from hedgerow.history.tables.periods import split_periods
from hedgerow.history.tables.reader import Source, TaskReader
from hedgerow.history.tables.rows import Rows
from hedgerow.history.tables.table import Floats, Ints, Mask, Table, changes
from hedgerow.history.tables.values import Values
from hedgerow.learning import oracles
from hedgerow.learning.fields import Array, Indexes
from hedgerow.learning.numerics import FLOOR
from hedgerow.learning.schedule import SERVE, each
from hedgerow.learning.tasks import ledger
from hedgerow.learning.tasks.ledger import ACCOUNTS, BOUGHT, CALM, EVEN, LEARNER
from hedgerow.tasks.setup import Setup
from hedgerow.tasks.wealth import DELIST_AFTER, Wealth, summary

CLOSES = "close", "adjusted", "adj_close"  # The later ones count dividends, so they are preferred.
QUOTE = "(?P<kind>close|adjusted|adj[ _.-]close|open|high|low|volume|dividends|stock[ _.-]splits|capital[ _.-]gains)"
QUOTE_NAMES = re.compile(f"(?i){QUOTE}([:_. ](?P<asset>.+))?"), re.compile(f"(?i)(?P<asset>.+?)[:_. ]{QUOTE}")
USUAL_RELATIVES = 1 / 3, 3.0
FEWEST_ROWS = 5
MANY_ROWS = 30
MOST_ROWS = 5_000  # The checks read only so many, since more would not change what they find.
ADVICE = (
    "Set `values` to what the table holds: `prices`, `returns` (0.01 for a gain of 1%), `percent` (1), "
    "`log` returns (0.00995) or `relatives` (1.01)."
)


class PortfolioReader(TaskReader):
    name = "portfolio"
    has_outcome = False
    takes_prices = True
    precedence = 40

    def claims_columns(self, source: Source) -> bool:
        return source.options.values is not None

    def read(self, source: Source) -> tuple[list[Table], Reading]:
        self._start: dict[str, Any] = {}  # `finish` finds where the prices start, while the rows still show them all.
        tables, reading = super().read(source)
        return [replace(tables[0], **self._start)] if len(tables) == 1 else tables, reading

    def read_cells(self, source: Source, values: Values) -> None:
        super().read_cells(source, values)
        if closes := _closes(values.names):
            values.keep([name in closes for name in values.names])
            values.names = [name if name in source.known else closes[name] for name in values.names]
            source.options = source.options.model_copy(update={"values": source.options.values or "prices"})

    def finish(self, source: Source, rows: Rows) -> Rows:
        rows = _with_relatives(source, rows)
        if (is_unmoved := np.asarray(np.isnan(rows.outcomes).all(axis=1))).all():
            raise InvalidError("No asset has two prices, so the table holds no period to trade in.")
        if source.options.values == "prices":
            is_priced, periods = ~np.isnan(rows.predictions[:, 0]), np.cumsum(~is_unmoved) - 1
            self._start["first_prices"] = first_prices(rows.experts, is_priced, periods)
            if source.roles.time is not None and source.options.block is None:
                self._start["priced_from"] = split_periods(rows.times, rows.series, source.options)[1][0]
        # A period is traded at the prices of the row before it. A first row of returns has none, so an asset with a
        # return there is taken to have had a price.
        rows = replace(rows, predictions=rows.predictions[np.arange(len(is_unmoved)) - ~changes(rows.series)])
        return rows.without(is_unmoved, "there are only first prices") if is_unmoved.any() else rows

    def fit(
        self, tables: list[Table], reading: Reading, fields: Mapping[str, Any], assets: Sequence[str] = ()
    ) -> tuple[list[Table], Reading]:
        tables, delisted = [_with_cash(table, fields["cash"]) for table in tables], dict[str, str]()
        for table in tables:
            is_asleep = np.isnan(table.predictions[:, 0])
            is_halted = is_asleep & np.logical_or.accumulate(~is_asleep)
            delisted |= delistings(table, table.experts, is_halted, fields["delist_after"])
        return tables, reading.model_copy(update={"experts": tables[0].experts, "delisted": delisted})


def closing_prices(source: Source) -> list[Table]:
    """The prices that go with a table of positions. No row is dropped or shifted."""

    class Reader(PortfolioReader):
        keeps_empty_rows = True

        def finish(self, source: Source, rows: Rows) -> Rows:
            return _with_relatives(source, rows)

    return Reader().read(source)[0]


def first_prices(assets: Sequence[str], is_priced: Mask, periods: Ints) -> dict[str, int]:
    """The period that ends with each asset's first price. `is_priced` is `[row, asset]`, and each row ends a period."""
    columns = zip(assets, is_priced.T, strict=True)
    return {asset: int(periods[column.argmax()]) for asset, column in columns if column.any()}


def _with_relatives(source: Source, rows: Rows) -> Rows:
    """The rows with price relatives as their outcomes. An asset is awake in those that have a price for it."""
    cells, form = rows.predictions[:, 0], source.options.values
    if form == "prices" and not (is_new := changes(rows.series, rows.times.order)).all():
        raise InvalidError(
            f"Row {rows.lines[is_new.argmin()]} repeats a time, and an asset has one price at a time. If each row "
            "is one asset's, name the column of assets as `expert` and that of prices as `prediction`."
        )
    relatives = _as_relatives(cells, changes(rows.series), form or "relatives")
    _refuse_impossible(cells, relatives, form, rows.experts, rows.lines)
    if form == "prices" and not source.options.confirm:
        _refuse_unlike_prices(cells)
    elif form != "relatives" and not source.options.confirm:
        refuse_unlike_relatives(relatives, rows.experts, form)
    return replace(rows, predictions=np.where(np.isnan(cells), np.nan, 0.0)[:, None], outcomes=relatives)


def delistings(table: Table, assets: Sequence[str], is_halted: Mask, delist_after: int | None) -> dict[str, str]:
    """The assets that are given up, each with the period of its last price. `is_halted` is `[row, asset]`."""
    rows, patience = np.arange(len(is_halted))[:, None], delist_after or DELIST_AFTER
    last_traded = np.maximum.accumulate(np.where(is_halted, -1, rows))
    series = "" if table.series is None else f"{table.series}/"
    return {
        series + assets[asset]: table.ids[max(bisect_right(table.starts, row - patience - 1) - 1, 0)]
        for row, asset in np.argwhere(rows - last_traded == patience).tolist()
    }


def _with_cash(table: Table, cash: str | None) -> Table:
    """Cash can always be held, and stands still wherever the table gives it no price."""
    if cash is None:
        return table
    names = sorted({*table.experts, cash})
    predictions, outcomes = (
        columns_for(part, table.experts, names).copy() for part in (table.predictions, table.outcomes)
    )
    place = names.index(cash)
    predictions[:, :, place], outcomes[:, place] = 0.0, np.nan_to_num(outcomes[:, place], nan=1.0)
    others = {asset: row for asset, row in table.first_prices.items() if asset != cash}
    return replace(table, experts=names, predictions=predictions, outcomes=outcomes, first_prices=others)


def _closes(names: list[str]) -> dict[str, str]:
    """In a table of quotes such as yfinance's, the columns of closing prices, each with its asset's name.

    A name is a quote and an asset in either order, as in `Close:OAK` or `OAK.Close`, or just `Close` for one asset.
    """
    # pandas writes two levels of names to Parquet as `('Close', 'OAK')`.
    joined = {name: re.sub(r"^\('(.*)', '(.*)'\)$", r"\1:\2", name) for name in names}
    # `LOW:Close` fits either order, so all names are read in the one that fits the most.
    readings = ({name: quote for name in names if (quote := order.fullmatch(joined[name]))} for order in QUOTE_NAMES)
    kinds = {(plain_name(quote["kind"]), quote["asset"]): name for name, quote in max(readings, key=len).items()}
    # Among other assets, OPEN or LOW is a ticker.
    if len(kinds) < len(names) and len({kind for kind, _ in kinds}) < 4:
        return {}
    closes = {asset: name for close in CLOSES for (kind, asset), name in kinds.items() if kind == close}
    return {name: asset or name for asset, name in closes.items()}


def _as_relatives(cells: Floats, firsts: Mask, form: PriceForm) -> Floats:
    """Both are [rows, assets], and `firsts` marks each series' first row.

    A price is divided by the asset's last one before it, however long ago. Its first price has no relative.
    """
    if form == "log":
        with np.errstate(over="ignore"):
            return np.minimum(np.exp(cells), limits.MAGNITUDE)
    if form != "prices":
        return cells if form == "relatives" else 1 + cells / (100 if form == "percent" else 1)
    relatives = np.full(cells.shape, np.nan)
    for first, last in pairwise([*np.flatnonzero(firsts), len(cells)]):
        prices = cells[first:last]
        latest = np.maximum.accumulate(np.where(np.isnan(prices), 0, np.arange(len(prices))[:, None]))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            relatives[first + 1 : last] = prices[1:] / np.take_along_axis(prices, latest[:-1], axis=0)
    return relatives


def _refuse_impossible(
    cells: Floats, relatives: Floats, form: PriceForm | None, assets: Sequence[str], lines: Ints
) -> None:
    for row, asset in np.argwhere(np.isinf(relatives))[:1]:
        raise InvalidError(
            f"Row {lines[row]}: {quoted([assets[asset]])} has a price again after one of 0. If 0 marks a missing "
            "price, list it in `missing`.",
            row=int(lines[row]),
        )
    for row, asset in np.argwhere((relatives < 0) | ((cells < 0) & (form == "prices")))[:1]:
        raise InvalidError(
            f"Row {lines[row]}: {quoted([assets[asset]])} has the value {cells[row, asset]:g}, and neither a price nor "
            f"a price relative can be negative. {ADVICE}",
            row=int(lines[row]),
        )


def refuse_unlike_relatives(relatives: Floats, assets: Sequence[str], form: PriceForm | None) -> None:
    """Relatives scatter around 1. Prices, even rebased ones and exchange rates, stay where they last were."""
    read_as = f"Read as {form}, the" if form else "The"
    wandering, moving = [], 0
    for asset, column in zip(assets, relatives.T, strict=True):
        cells = column[column > 0][:MOST_ROWS]
        # In a few rows, one asset may well crash or soar, but hardly all of them.
        if len(cells) >= FEWEST_ROWS and not _is_usual(cells):
            raise InvalidError(
                f"{read_as} values of {quoted([asset])} would multiply wealth by about {np.median(cells):.4g} in every "
                f"period, so they look like returns or prices. {ADVICE} If the column is no asset, list it in `ignore`."
            )
        if len(cells) >= FEWEST_ROWS and np.mean(np.diff(cells) != 0) > 0.25 + 1 / len(cells):
            moving += 1
            wandering += [asset] * _wanders(cells)
    if (relatives > 0).any() and not _is_usual(relatives[relatives > 0]) and (relatives > 0).sum() > 1:
        raise InvalidError(f"{read_as} values are far from 1, so they look like returns or prices. {ADVICE}")
    # Cash that earns a slowly changing interest wanders too, but hardly leaves 1.
    if wandering and 2 * len(wandering) >= moving:
        raise InvalidError(
            f"{read_as} values of {quoted(wandering, 4)} stay near those of the row before, so they look like prices "
            f"and not like price relatives. {ADVICE}"
        )


def _refuse_unlike_prices(prices: Floats) -> None:
    """Relatives or returns that were taken for prices would bounce back every day, which any rule can exploit."""
    columns = [cells for column in prices.T if len(cells := column[column > 0][:MOST_ROWS]) >= MANY_ROWS]
    moving = [cells for cells in columns if np.ptp(cells) > 0]
    if moving and all(abs(np.median(cells) - 1) < 0.05 and _variance_ratio(cells) < 1.25 for cells in moving):
        raise InvalidError(
            "The values scatter around 1, so they look like price relatives and not like prices. If they are, set "
            "`values` to `relatives`. If they really are prices, set `confirm`."
        )


def _is_usual(relatives: Floats) -> bool:
    return bool(USUAL_RELATIVES[0] < np.median(relatives) < USUAL_RELATIVES[1])


def _wanders(cells: Floats) -> bool:
    """Whether its steps are small beside its distance from 1, and it is not just a steady gainer with some noise."""
    step, distance = np.abs(np.diff(cells)).mean(), np.abs(cells - 1).mean()
    is_steady = _variance_ratio(cells) < 1.4 and distance < (0.25 if len(cells) >= MANY_ROWS else 0.02)
    # Relatives step 1.4 times their distance. In a few rows they may step much less by chance.
    most = min(0.2 + 0.02 * len(cells), 0.7)
    return bool(step < most * distance and distance > 0.002 and not is_steady)


def _variance_ratio(cells: Floats) -> float:
    """The mean square of changes over two rows, by that over one: 1 for noise around a level, 2 for a random walk."""
    return float(np.mean((cells[2:] - cells[:-2]) ** 2) / np.mean(np.diff(cells) ** 2))


RIVALS = EVEN, BOUGHT
LEAST_FEE = 0.001
"""Nobody trades for free, so a gain must also be shown at this fee where a lower one is given."""
_FEES = np.geomspace(1e-7, 0.5, 40)
"""The search for the break-even fee first finds two of these that it lies between."""


class PortfolioJudge(Judge):
    best_expert, best_mix = "best_asset", "best_rebalanced"
    columns: ClassVar[dict[str, str]] = {
        "turnover": "turnover",
        "sharpe": "Sharpe",
        "max_drawdown": "drawdown",
        "delayed_wealth": "a period late",
        "break_even_fee": "break-even fee",
    }
    task: Wealth

    def __init__(self, setup: Setup, of_gains: bool) -> None:
        super().__init__(setup, of_gains)
        self.unit, self.higher_is_better = "wealth", True

    def quote(self, loss: float, rows: float, series: int) -> float:
        return ledger.wealth(-loss / series)

    def scores(self, trial: Trial) -> Scores:
        scores, losses = super().scores(trial), trial.engine.task_memos(trial.rounds).losses
        scores.rivals |= {ACCOUNTS[rival]: losses[:, rival].copy() for rival in RIVALS}
        late = gains_over(_better_rival(losses), self._one_period_late(trial))
        fee = max(self.task.fields["fee"], LEAST_FEE)
        scores.hurdles["the better rival when each trade is made one period later"] = late
        scores.hurdles[f"the better rival when prices come one period late and the fee is {fee:g}"] = (
            self._gains_from_late_prices(trial, fee) if late.sum() > 0 else late
        )
        return scores

    def figures(self, trial: Trial) -> dict[str, Any]:
        entries = trial.engine.task_memos(trial.rounds)
        return {
            "delayed_wealth": ledger.wealth(-self._one_period_late(trial).sum()),
            "break_even_fee": break_even_fee(entries.losses, entries.turnovers, self.task.fields["fee"]),
        }

    def _one_period_late(self, trial: Trial) -> Array:
        """Each period's loss after fees, had it held the action of the period before, as far as halts allowed."""
        engine, rounds = trial.setup.start(), trial.rounds
        actions, engine.task_state.is_trial = rounds.served.actions.copy(), 1.0
        shares, is_halted = self.task.shares_in(actions), self.task.halted_in(rounds.predictions)
        first = engine.task_state.latest if engine.task_state.has_begun else shares[0]
        shares[:] = np.where(is_halted, shares, np.vstack([first, shares[:-1]]))
        late = rounds._replace(
            served=rounds.served._replace(actions=actions), memos=np.zeros_like(rounds.memos), scores=rounds.scores[:0]
        )
        engine.book_all(late)
        return np.array(engine.task_memos(late).losses[:, LEARNER])

    def _gains_from_late_prices(self, trial: Trial, fee: float) -> Array:
        """A rule that bets on bounces in closing prices can survive a delay too, as long as its trades cost nothing."""
        table = trial.past.table
        again, plan = Trial.prepare(replace(trial.past, table=replace(table, delay=table.delay + 1)), trial.setup)
        again.engine.change_settings(0, trial.setup.task.settings | {"fee": fee})
        again.run(plan.events)
        losses = again.engine.task_memos(again.rounds).losses
        return gains_over(_better_rival(losses), losses[:, LEARNER])

    def hindsight(
        self, names: Sequence[str], predictions: Array, outcomes: Array, firsts: Indexes, switches: int | None
    ) -> Hindsight:
        engine, count = self.setup.start(), len(predictions)
        rounds = engine.new_rounds(np.arange(count + 1), predictions, outcomes)
        engine.play(each(SERVE, np.arange(count)), rounds)  # Any rule's actions say which assets are given up.
        best = self.task.best(self.setup.start(), lambda: [rounds], names)

        def benchmark(account: ledger.Account, details: dict[str, Any], is_oracle: bool = True) -> Benchmark:
            return Benchmark(account.loss, details | {"metrics": summary(account, count)}, is_oracle)

        found = {ACCOUNTS[place]: benchmark(best.sums.accounts[place], {}, False) for place in (*RIVALS, CALM)}
        found[self.best_expert] = benchmark(best.alone, {"expert": names[best.expert]})
        found[self.best_mix] = benchmark(best.rebalanced, shown_weights(names, best.weights))
        losses, is_awake = -np.log(best.growths), ~np.isnan(predictions).all(axis=1)
        if switches is not None and self.task.experts_stand_alone:
            cost = -math.log1p(-2 * self.task.fields["fee"])  # All is sold, and as much is bought.
            loss = oracles.best_switching(np.add.reduceat(losses, firsts), switches, cost)
            found["best_switching"] = Benchmark(loss, {})
        own = zip(is_awake.sum(axis=0).tolist(), losses.sum(axis=0).tolist(), strict=True)
        return Hindsight(found, dict(zip(names, own, strict=True)))


def _better_rival(losses: Array) -> Array:
    return losses[:, min(RIVALS, key=lambda rival: losses[:, rival].sum())]


def break_even_fee(losses: Array, turnovers: Array, fee: float) -> float | None:
    """The fee at which the same trades would end level with the better rival. Both arrays are `[period, account]`.

    It is 0 if they are behind at any fee up to the one that was paid, and None if no fee would undo their lead."""
    accounts = [LEARNER, *RIVALS]
    losses, turnovers = losses[:, accounts].sum(axis=0), turnovers[:, accounts]

    def costs(rate: float) -> Array:
        return np.asarray(-np.log(np.maximum(1 - rate * turnovers, FLOOR)).sum(axis=0))

    before_fees = losses - costs(fee)

    def is_ahead(rate: float) -> bool:
        own, *others = before_fees + costs(rate)
        return bool(own < min(others) - 1e-12)

    if not (is_ahead(fee) or is_ahead(0.0)):
        return 0.0
    low = fee if is_ahead(fee) else 0.0
    if (high := next((rate for rate in _FEES.tolist() if rate > low and not is_ahead(rate)), None)) is None:
        return None
    while high - low > 1e-6 * high + 1e-15:
        middle = (low + high) / 2
        low, high = (middle, high) if is_ahead(middle) else (low, middle)
    return float(high)
