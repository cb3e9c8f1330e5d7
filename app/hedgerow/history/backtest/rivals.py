"""What the algorithms are ranked beside: plain rules, and the oracles of hindsight.

Totals compare only over the same rows. So an oracle that follows a sleeper gets the mean of those awake.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hedgerow.history.backtest.trial import Trial
from hedgerow.history.table_rounds import TableRounds
from hedgerow.learning import oracles
from hedgerow.learning.fields import Array, Indexes
from hedgerow.learning.results import Totals
from hedgerow.tasks import part_of
from hedgerow.tasks.setup import Setup

_SMALLEST_SHOWN = 1e-6


@dataclass(frozen=True)
class Rival:
    loss: float
    """The total over the rows that were scored."""
    details: dict[str, Any]
    losses: Array | None = None
    """Kept for a rival that an algorithm must beat too, to be called better: by row, and once grouped, by period."""

    def grouped(self, periods: Indexes, count: int = 0) -> "Rival":
        """`periods` says to which of `count` periods each of its losses belongs."""
        if self.losses is None:
            return self
        return replace(self, losses=np.bincount(periods, self.losses, count).astype(float))


class Judge(ABC):
    best_expert = "best_expert"
    best_mix = "best_mix"
    """What these two oracles are called."""
    switching_cost = 0.0

    def __init__(self, setup: Setup, of_gains: bool) -> None:
        """`setup` is that of any algorithm in the backtest."""
        self.setup, self.task = setup, setup.task.changed(of_gains=of_gains)

    @abstractmethod
    def own_rivals(self, past: TableRounds, predictions: Array, outcomes: Array) -> tuple[Array, dict[str, Rival]]:
        """From the scored rows: the losses `[row, expert]`, and the rivals that are particular to the task."""

    def rivals(self, past: TableRounds, switches: int | None) -> dict[str, Rival]:
        """By name. The series has at least one settled round."""
        table, rows = past.table, past.scored_rows()
        scored = (values if rows.all() else values[rows] for values in (table.predictions, table.outcomes))
        losses, found = self.own_rivals(past, *scored)
        periods = np.searchsorted(table.starts, np.flatnonzero(rows), side="right") - 1
        found = {name: rival.grouped(periods, len(table.ids)) for name, rival in found.items()}
        firsts = np.flatnonzero(np.diff(periods, prepend=-1))
        return self.with_oracles(found, losses, table.experts, firsts, switches)

    def with_oracles(
        self, found: dict[str, Rival], losses: Array, names: Sequence[str], firsts: Indexes, switches: int | None
    ) -> dict[str, Rival]:
        """Adds the best expert, and the best sequence of them. `firsts` holds each period's first row in `losses`."""
        totals = losses.sum(axis=0)
        best = int(totals.argmin())
        found[self.best_expert] = Rival(totals[best], {"expert": names[best]})
        # One expert alone is a mix too. It can be the better by the search's tolerance, or by paying no fees.
        if self.best_mix in found and totals[best] <= found[self.best_mix].loss:
            found[self.best_mix] = Rival(totals[best], {"weights": {names[best]: 1.0}})
        if switches is not None:
            by_period = np.add.reduceat(losses, firsts)
            found["best_switching"] = Rival(oracles.best_switching(by_period, switches, self.switching_cost), {})
        return found

    def left_out(self, experts: int) -> dict[str, str]:
        """The oracles that are not looked for, and why."""
        return {}

    def scores(self, trial: Trial) -> Totals:
        """Each round's."""
        return trial.rounds.scores

    def heading(self) -> dict[str, Any]:
        return {
            "task": self.task.name,
            "unit": self.task.unit,
            "higher_is_better": self.task.of_gains,
            "baseline": self.task.baseline.replace(" ", "_"),
        }

    def quote(self, loss: float, rows: int, series: int) -> float:
        """A total loss in the heading's unit."""
        return self.task.quote(loss / rows)


def shown_weights(names: Sequence[str], weights: Array) -> dict[str, Any]:
    return {"weights": {names[i]: float(weights[i]) for i in np.flatnonzero(weights >= _SMALLEST_SHOWN).tolist()}}


def judge_for(setup: Setup, of_gains: bool) -> Judge:
    judge: type[Judge] = part_of(type(setup.task), "rivals", Judge)
    return judge(setup, of_gains)
