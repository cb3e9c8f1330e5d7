"""The rivals of a portfolio or a netted book, which all pay the same fees. Each is scored by its wealth."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from hedgerow.history.backtest.judge import Benchmark, Hindsight, Judge, Scores, gains_over, shown_weights
from hedgerow.history.backtest.trial import Trial
from hedgerow.learning import oracles
from hedgerow.learning.fields import Array, Indexes
from hedgerow.learning.numerics import FLOOR
from hedgerow.learning.schedule import SERVE, each
from hedgerow.learning.tasks import ledger
from hedgerow.learning.tasks.ledger import ACCOUNTS, BOUGHT, CALM, EVEN, LEARNER
from hedgerow.tasks.setup import Setup
from hedgerow.tasks.wealth import Wealth, summary

RIVALS = EVEN, BOUGHT
LEAST_FEE = 0.001
"""Nobody trades for free, so a gain must also be shown at this fee where a lower one is given."""
_FEES = np.geomspace(1e-7, 0.5, 40)
"""The fee at which a gain is gone is looked for between two of these."""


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
        shares, is_halted = self.shares_and_halts(actions, rounds.predictions)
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

    def shares_and_halts(self, actions: Array, predictions: Array) -> tuple[Array, Array]:
        """Both are `[period, asset]`, and the first is a view of the actions."""
        return actions[:, 0], np.isnan(predictions[:, 0])

    def hindsight(
        self,
        names: Sequence[str],
        predictions: Array,
        outcomes: Array,
        firsts: Indexes,
        switches: int | None,
        found: dict[str, Benchmark],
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
