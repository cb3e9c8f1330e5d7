"""What a backtest measures: each algorithm's losses beside its rivals', and the oracles of hindsight.

Totals compare only over the same rows. So an oracle that follows a sleeper gets the mean of those awake.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hedgerow import limits
from hedgerow.history.backtest.trial import Trial
from hedgerow.history.table_rounds import TableRounds
from hedgerow.learning import oracles, rivals
from hedgerow.learning.fields import Array, Indexes
from hedgerow.learning.results import Rounds
from hedgerow.tasks import Task, part_of
from hedgerow.tasks.evidence import NEGLIGIBLE
from hedgerow.tasks.report import SCREENED, rival_places
from hedgerow.tasks.setup import Setup

_SMALLEST_SHOWN = 1e-6


def gains_over(other: Array, own: Array) -> Array:
    """A learner that plays a rival differs from it by rounding, which must not pass for a gain."""
    gains = other - own
    return gains if abs(gains.sum()) > NEGLIGIBLE * np.abs(other).sum() else np.zeros(len(gains))


@dataclass(eq=False)
class Scores:
    """One algorithm's, for each of some rounds or periods. All are 0 for one that is open."""

    rows: Array
    losses: Array
    """The expected ones, so that no rule that draws wins by a lucky seed."""
    drawn: Array
    rivals: dict[str, Array]
    """Their losses. `better` means better than each of them."""
    hurdles: dict[str, Array]
    """Further gains that `better` needs, by what they are over."""

    @classmethod
    def of(cls, task: Task, rounds: Rounds) -> "Scores":
        own, others = rounds.scores, rounds.rival_losses
        # The baseline's loss in `scores` is after fees, where there are any.
        losses = {name: others[:, at] if at else own["baseline_loss"] for name, at in rival_places(type(task)).items()}
        scores = cls(own["rows"], own["expected_loss"], own["loss"], losses, {})
        if task.game.rivals.screens:
            scores.hurdles[SCREENED] = gains_over(others[:, rivals.SCREENED], scores.losses)
        return scores

    @classmethod
    def merged(cls, parts: Sequence["Scores"], merge: Callable[[list[Array]], Array]) -> "Scores":
        """Each column is what `merge` makes of that column of all the parts."""
        return cls(
            merge([part.rows for part in parts]),
            merge([part.losses for part in parts]),
            merge([part.drawn for part in parts]),
            {name: merge([part.rivals[name] for part in parts]) for name in parts[0].rivals},
            {name: merge([part.hurdles[name] for part in parts]) for name in parts[0].hurdles},
        )

    def take(self, which: Indexes) -> "Scores":
        return self.merged([self], lambda columns: columns[0][which])

    def by_period(self, periods: Indexes) -> "Scores":
        """Rows of one period share their luck, so a test takes their sum. A period with nothing scored is dropped."""
        kept = np.flatnonzero(np.bincount(periods, self.rows))
        return self.merged([self], lambda columns: np.bincount(periods, columns[0])[kept].astype(float))


class Benchmark(NamedTuple):
    loss: float
    """The total over the rows that were scored."""
    details: dict[str, Any]
    is_oracle: bool = True


@dataclass
class Hindsight:
    """What is found from the table alone."""

    benchmarks: dict[str, Benchmark] = field(default_factory=dict)
    experts: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The rows that each was awake in, and its loss over them."""

    @classmethod
    def summed(cls, parts: Iterable["Hindsight"]) -> "Hindsight":
        """Over several series, each of which has its own oracles."""
        total = cls()
        for part in parts:
            for name, (loss, _, is_oracle) in part.benchmarks.items():
                earlier = total.benchmarks[name].loss if name in total.benchmarks else 0.0
                total.benchmarks[name] = Benchmark(earlier + loss, {}, is_oracle)
            for name, (rows, loss) in part.experts.items():
                earlier_rows, earlier = total.experts.get(name, (0.0, 0.0))
                total.experts[name] = earlier_rows + rows, earlier + loss
        return total


class Judge:
    """A task's package may extend this class in its module `rivals`."""

    best_expert = "best_expert"
    best_mix = "best_mix"
    """What these two oracles are called."""
    columns: ClassVar[dict[str, str]] = {}
    """The metrics that a ranking shows beside the score, with their headings."""

    def __init__(self, setup: Setup, of_gains: bool) -> None:
        """`setup` is that of any algorithm in the backtest."""
        self.setup, self.task = setup, setup.task.changed(of_gains=of_gains)
        self.unit, self.higher_is_better = self.task.unit, of_gains
        self.baseline = self.task.baseline.replace(" ", "_")

    @staticmethod
    def of(setup: Setup, of_gains: bool) -> "Judge":
        judge: type[Judge] = part_of(type(setup.task), "tables", Judge)
        return judge(setup, of_gains)

    def heading(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("unit", "higher_is_better", "baseline")} | {
            "task": self.task.name
        }

    def quote(self, loss: float, rows: float, series: int) -> float:
        """A total loss in the heading's unit."""
        return self.task.quote(loss / rows)

    def scores(self, trial: Trial) -> Scores:
        """Each round's. A task may add rivals and hurdles."""
        return Scores.of(self.task, trial.rounds)

    def figures(self, trial: Trial) -> dict[str, Any]:
        """Metrics that only a backtest can find. The trial has at least one settled round."""
        return {}

    def benchmarks(self, past: TableRounds, predictions: Array, outcomes: Array) -> dict[str, Benchmark]:
        """Those that are particular to the task, from the scored rows."""
        return {}

    def hindsight(
        self,
        names: Sequence[str],
        predictions: Array,
        outcomes: Array,
        firsts: Indexes,
        switches: int | None,
        found: dict[str, Benchmark],
    ) -> Hindsight:
        """Adds the oracles to those `found`. The rows are the scored ones, and `firsts` holds each period's first."""
        is_asleep = np.isnan(predictions)
        if self.task.loss:
            predictions = np.where(is_asleep, np.nanmean(predictions, axis=2, keepdims=True), predictions)
        losses = self.losses(predictions, outcomes)
        totals, is_awake = losses.sum(axis=0), ~is_asleep.all(axis=1)
        best = int(totals.argmin())
        found[self.best_expert] = Benchmark(totals[best], {"expert": names[best]})
        if self.task.loss and not self.left_out(len(names)):
            weights = self.best_weights(predictions, outcomes)
            loss = self.losses(np.einsum("tli,li->tl", predictions, weights)[:, :, None], outcomes).sum()
            # One expert alone is a mix too, and can be the better by the search's tolerance.
            shown = (
                shown_weights(names, weights.mean(axis=0)) if loss < totals[best] else {"weights": {names[best]: 1.0}}
            )
            found[self.best_mix] = Benchmark(min(loss, totals[best]), shown)
        if switches is not None:
            loss = oracles.best_switching(np.add.reduceat(losses, firsts), switches, 0.0)
            found["best_switching"] = Benchmark(loss, {})
        own = zip(is_awake.sum(axis=0).tolist(), losses.sum(axis=0, where=is_awake).tolist(), strict=True)
        return Hindsight(found, dict(zip(names, own, strict=True)))

    def left_out(self, experts: int) -> dict[str, str]:
        """The oracles that are not looked for, and why."""
        too_many = self.task.loss and experts > limits.MIXED_EXPERTS
        return {self.best_mix: f"It is found for at most {limits.MIXED_EXPERTS:,} experts."} if too_many else {}

    def losses(self, predictions: Array, outcomes: Array) -> Array:
        """`[row, expert]`, with no gaps. In a task that has no loss function, the outcomes are the experts' losses."""
        if not self.task.loss:
            return np.where(np.isnan(outcomes), np.nanmean(outcomes, axis=1, keepdims=True), outcomes)
        levels = np.array(self.task.levels)[:, None]
        return np.asarray(self.task.loss.value(predictions, outcomes[:, :, None], levels).mean(axis=1))

    def best_weights(self, predictions: Array, outcomes: Array) -> Array:
        """`[level, expert]`: each level has its own mix, as it has its own learner."""
        loss, levels = self.task.loss, enumerate(self.task.levels)
        assert loss
        return np.array([oracles.best_mix(loss, predictions[:, at], outcomes[:, 0], level) for at, level in levels])


def shown_weights(names: Sequence[str], weights: Array) -> dict[str, Any]:
    return {"weights": {names[i]: float(weights[i]) for i in np.flatnonzero(weights >= _SMALLEST_SHOWN).tolist()}}
