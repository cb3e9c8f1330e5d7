"""One algorithm played over one series, by the same kernel as a live session."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgerow.history.course import Course
from hedgerow.history.tables.table import Mask
from hedgerow.learning import kernel, ledger
from hedgerow.learning.action import action_view
from hedgerow.learning.jit import Array
from hedgerow.learning.learner import Learner
from hedgerow.learning.losses import FLOOR
from hedgerow.learning.setup import Setup


@dataclass(frozen=True, eq=False)
class Trial:
    course: Course
    learner: Learner
    """As it stands after the last round."""
    served: Array
    """`[row, lane, :]`, with the action at `setup.head`."""
    scores: Array
    """`[round, kernel.TOTALS]`, 0 for an open round. A portfolio's are after fees, and a bandit's expected and
    baseline losses are the table's true ones."""

    @classmethod
    def play(cls, course: Course, setup: Setup) -> "Trial":
        """Raises a `RowError` at a loss outside the range that the algorithm needs."""
        table, task, learner = course.table, setup.task, Learner.start(setup)
        tape = learner.tape(course.starts, table.predictions, table.outcomes)
        trial = cls(course, learner, tape.served, np.zeros((len(course.starts) - 1, kernel.TOTALS)))
        learner.play(course.events, tape, scores=trial.scores)
        if task.keeps_ledger:
            trial._keep_books()
        elif task.moves.keeps_draws:
            trial._reveal_losses()
        return trial

    @property
    def actions(self) -> Array:
        """`[row, label, level or asset]`. A vote's label and a drawn expert are given by their index."""
        return self.served[:, :, self.learner.setup.head : -self.learner.experts].reshape(len(self.served), -1)

    @property
    def weights(self) -> Array:
        """`[row, expert]`, averaged over levels."""
        return np.asarray(self.served[:, :, -self.learner.experts :].mean(axis=1))

    def rounds(self) -> list[dict[str, Any]]:
        """Each round as a live session would have answered it, and its loss."""
        table, starts = self.course.table, self.course.starts.tolist()
        form = self.course.form(self.learner.task)
        return [
            {
                "id": name,
                **action_view(self.learner, table.experts, table.predictions[rows], self.served[rows], form),
                "loss": scores[kernel.LOSS] if scores[kernel.ROUNDS] else None,
            }
            for name, rows, scores in zip(
                self.course.ids(), map(slice, starts, starts[1:]), self.scores.tolist(), strict=True
            )
        ]

    def _keep_books(self) -> None:
        rows = self.scores[:, kernel.ROUNDS] > 0
        fee, book = self.learner.task.fields["fee"], self.learner.memory.book
        losses = losses_after_fees(self.course, rows, fee, book, self.actions[rows])
        self.scores[rows, kernel.LOSS] = self.scores[rows, kernel.EXPECTED] = losses[:, ledger.LEARNER]
        self.scores[rows, kernel.BASELINE] = losses[:, ledger.EVEN]

    def _reveal_losses(self) -> None:
        rows = self.scores[:, kernel.ROUNDS] > 0
        losses = self.course.table.outcomes[rows]
        self.scores[rows, kernel.EXPECTED] = np.nansum(self.weights[rows] * losses, axis=1)
        self.scores[rows, kernel.BASELINE] = np.nanmean(losses, axis=1)


def losses_after_fees(course: Course, rows: Mask, fee: float, book: Array, actions: Array) -> Array:
    """`[row, ledger strategy]`, for a portfolio that holds `actions` in the table's `rows`."""
    kept = slice(None) if rows.all() else rows  # A slice copies nothing.
    growths = ledger.growths(fee, book, actions, course.table.predictions[kept, 0], course.table.outcomes[kept])
    return -np.log(np.maximum(growths, FLOOR))
