"""What a backtest measures: each algorithm's losses beside its rivals', and the oracles of hindsight.

Totals compare only over the same rows. So an oracle that follows a sleeper gets the mean of those awake.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hedgerow import limits
from hedgerow.history.backtest.trial import Trial
from hedgerow.history.tables.table import Mask
from hedgerow.learning import oracles, rivals
from hedgerow.learning.fields import Array, Indexes
from hedgerow.learning.results import Rounds
from hedgerow.tasks import Task, part_of
from hedgerow.tasks.evidence import NEGLIGIBLE
from hedgerow.tasks.report import SCREENED, rival_places
from hedgerow.tasks.setup import Setup

_SMALLEST_SHOWN = 1e-6


def gains_over(other: Array, own: Array) -> Array:
    """The other's losses less one's own, or zeros where they differ only by rounding, which is no gain."""
    gains = other - own
    return gains if abs(gains.sum()) > NEGLIGIBLE * np.abs(other).sum() else np.zeros(len(gains))


@dataclass(eq=False)
class Scores:
    """One algorithm's scores, with an entry for each round or period. All are 0 for one that is open."""

    rows: Array
    losses: Array
    """The expected losses, so that no rule that draws wins by a lucky seed."""
    drawn: Array
    """The losses of the actions that were drawn."""
    rivals: dict[str, Array]
    """Their losses. `better` means better than each of them."""
    hurdles: dict[str, Array]
    """Further conditions for `better`: by name, gains that must be more than noise too."""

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

    def take(self, which: Indexes | Mask) -> "Scores":
        return self.merged([self], lambda columns: columns[0][which])

    def by_period(self, periods: Indexes) -> "Scores":
        """Rows of one period share their luck, so a test takes their sum. A period with nothing scored is dropped."""
        sums = self
        if (periods[1:] <= periods[:-1]).any():  # Otherwise each entry is a period already.
            sums = self.merged([self], lambda columns: np.bincount(periods, columns[0]).astype(float))
        return sums.take(sums.rows > 0)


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
    """How a task's backtests are scored. A task's package may extend this class in its module `tables`."""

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
        self.reads_served = self.task.game.account is not None or not self.task.game.sees_every_loss
        """Whether it needs each round's action and weights, as it does for trades and for a bandit's true losses."""

    @staticmethod
    def of(setup: Setup, of_gains: bool) -> "Judge":
        judge: type[Judge] = part_of(type(setup.task), "tables", Judge)
        return judge(setup, of_gains)

    def heading(self) -> dict[str, Any]:
        return {
            "task": self.task.name,
            "unit": self.unit,
            "higher_is_better": self.higher_is_better,
            "baseline": self.baseline,
        }

    def quote(self, loss: float, rows: float, series: int) -> float:
        """A total loss in the heading's unit."""
        return self.task.quote(loss / rows)

    def scores(self, trial: Trial) -> Scores:
        """By round. A task may add rivals and hurdles."""
        return Scores.of(self.task, trial.rounds)

    def figures(self, trial: Trial) -> dict[str, Any]:
        """Metrics that only a backtest can find. The trial has at least one settled round."""
        return {}

    def hindsight(
        self, names: Sequence[str], predictions: Array, outcomes: Array, firsts: Indexes, switches: int | None
    ) -> Hindsight:
        """The oracles and each expert's own loss, from the scored rows. `firsts` has each period's first row."""
        is_asleep = np.isnan(predictions)
        if self.task.loss and is_asleep.any():
            predictions = _without_gaps(predictions)
        losses = self.losses(predictions, outcomes)
        totals = np.einsum("ti->i", losses)  # It is several times faster than `sum` over few columns.
        best = int(totals.argmin())
        found = {self.best_expert: Benchmark(totals[best], {"expert": names[best]})}
        if self.task.loss and not self.left_out(len(names)):
            weights = self.best_weights(predictions, outcomes)
            loss = self.losses(np.einsum("tli,li->tl", predictions, weights)[:, :, None], outcomes).sum()
            # One expert alone is a mix too, and can be the better by the search's tolerance.
            shares = weights.mean(axis=0) if loss < totals[best] else np.eye(1, len(names), best)[0]
            found[self.best_mix] = Benchmark(min(loss, totals[best]), shown_weights(names, shares))
        if switches is not None:
            found["best_switching"] = Benchmark(oracles.best_switching(np.add.reduceat(losses, firsts), switches), {})
        rows = np.full(len(names), len(losses))
        if is_asleep.any():
            is_awake = ~is_asleep.all(axis=1)
            rows, totals = is_awake.sum(axis=0), losses.sum(axis=0, where=is_awake)
        return Hindsight(found, dict(zip(names, zip(rows.tolist(), totals.tolist(), strict=True), strict=True)))

    def left_out(self, experts: int) -> dict[str, str]:
        """The oracles that are not looked for, and why."""
        too_many = self.task.loss and experts > limits.MIXED_EXPERTS
        return {self.best_mix: f"It is found for at most {limits.MIXED_EXPERTS:,} experts."} if too_many else {}

    def losses(self, predictions: Array, outcomes: Array) -> Array:
        """`[row, expert]`, with no gaps. In a task that has no loss function, the outcomes are the experts' losses."""
        if not self.task.loss:
            return _without_gaps(outcomes)
        losses = self.task.loss.value(predictions, outcomes[:, :, None], np.array(self.task.levels)[:, None])
        return np.asarray(losses.mean(axis=1) if len(self.task.levels) > 1 else losses[:, 0])

    def best_weights(self, predictions: Array, outcomes: Array) -> Array:
        """`[level, expert]`: each level has its own mix, as it has its own learner."""
        loss, levels = self.task.loss, enumerate(self.task.levels)
        assert loss
        return np.array([oracles.best_mix(loss, predictions[:, at], outcomes[:, 0], level) for at, level in levels])


def _without_gaps(values: Array) -> Array:
    """The last axis is the experts'. A sleeper gets the mean of those awake."""
    gaps = np.isnan(values)
    return np.where(gaps, np.nanmean(values, axis=-1, keepdims=True), values) if gaps.any() else values


def shown_weights(names: Sequence[str], weights: Array) -> dict[str, Any]:
    return {"weights": {names[i]: float(weights[i]) for i in np.flatnonzero(weights >= _SMALLEST_SHOWN).tolist()}}
