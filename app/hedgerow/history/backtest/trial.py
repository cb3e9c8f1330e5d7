"""One algorithm played over one series, by the same kernel as a live session."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hedgerow.errors import InvalidError
from hedgerow.history.table_rounds import TableRounds, locate
from hedgerow.history.tables.writer import texts
from hedgerow.learning.compiled import nothing
from hedgerow.learning.engine import Engine, RangeError
from hedgerow.learning.fields import Indexes
from hedgerow.learning.results import Rounds
from hedgerow.learning.schedule import KINDS, LEARN, Schedule
from hedgerow.tasks.base import Columns, by_name
from hedgerow.tasks.setup import Setup

_STRETCH_BYTES = 2**23


def stretch_of(rounds: Rounds) -> int:
    """How many events to play before asking whether the work is still wanted. They take a fraction of a second."""
    actions = 8 * len(rounds.predictions) * math.prod(rounds.served.actions.shape[1:])
    return max(_STRETCH_BYTES * len(rounds.numbers) // max(rounds.predictions.nbytes, actions), 1)


@dataclass(frozen=True, eq=False)
class Trial:
    past: TableRounds
    setup: Setup
    engine: Engine
    rounds: Rounds
    """Their `scores` are 0 for an open round, and after fees where there are any. In a trial that does not keep what
    was served, `served` and `memos` have no rows."""

    @classmethod
    def prepare(cls, past: TableRounds, setup: Setup, keeps_served: bool = True) -> tuple["Trial", Schedule]:
        engine, predictions = setup.start(), past.table.predictions
        setup.check_actions(len(kept := predictions if keeps_served else predictions[:0]))
        rounds = engine.new_rounds(past.starts, kept, past.table.outcomes)
        trial = cls(past, setup, engine, rounds._replace(predictions=predictions))
        return trial, engine.schedule(past.timeline(), 0, past.positions)

    @classmethod
    def play(
        cls, past: TableRounds, setup: Setup, check: Callable[[], None] = nothing, keeps_served: bool = True
    ) -> "Trial":
        """Refuses a loss outside the range that the algorithm needs."""
        trial, (events, _) = cls.prepare(past, setup, keeps_served)
        try:
            if setup.algorithm.needs_range:
                # A wrong range mostly shows at the first outcome, and so little is played without compiling a kernel.
                replace(trial, engine=trial.engine.copy()).run(events[: np.argmax(events % KINDS == LEARN) + 1])
            trial.run(events, check)
        except RangeError as error:
            raise locate(setup.task.out_of_range(error, setup.algorithm.name), past.table, past.table.experts) from None
        return trial

    def run(self, events: Indexes, check: Callable[[], None] = nothing) -> None:
        """Plays the events in stretches, each on a window of the rounds: from the oldest that still has an event to
        come, to the newest that has opened."""
        self.engine.require(len(events))  # By itself, a stretch could pass for small work and be played uncompiled.
        cuts = np.arange(0, len(events), stretch_of(self.rounds))
        firsts = np.minimum.accumulate(np.minimum.reduceat(events, cuts)[::-1])[::-1] // KINDS
        stops = np.maximum.accumulate(np.maximum.reduceat(events, cuts)) // KINDS + 1
        window = self.rounds
        for stretch, first, stop in zip(np.split(events, cuts[1:]), firsts.tolist(), stops.tolist(), strict=True):
            check()
            window = self._window(first, stop, window)
            try:
                self.engine.play(stretch - first * KINDS, window)
            except RangeError as error:
                error.row += self.past.starts[first]
                raise

    def _window(self, first: int, stop: int, last: Rounds) -> Rounds:
        """These rounds. Those that were in the `last` window still have what they were served with."""
        whole, starts = self.rounds, self.past.starts[first : stop + 1]
        rows = slice(starts[0], starts[-1])
        window = self.engine.new_rounds(starts - starts[0], whole.predictions[rows], whole.outcomes[rows], first)
        window = window._replace(scores=whole.scores[first:stop], rival_losses=whole.rival_losses[first:stop])
        if len(whole.memos):
            return window._replace(served=whole.served.rows(rows), memos=whole.memos[rows])
        dropped = starts[0] - self.past.starts[last.numbers[0]]
        for new, old in zip((*window.served, window.memos), (*last.served, last.memos), strict=True):
            new[: len(old[dropped:])] = old[dropped:]
        return window

    def answers(self) -> list[dict[str, Any]]:
        """Each round as a live session would have answered it, and its loss."""
        task, table, starts = self.setup.task, self.past.table, self.past.starts.tolist()
        form, flags, served = self.past.form(task), self.setup.design.flags, self.rounds.served
        losses = zip(self.rounds.scores["loss"].tolist(), self.past.settles.tolist(), strict=True)
        return [
            {
                "id": name,
                **task.write_served(table.predictions[rows], served.rows(rows), form, flags, table.experts),
                "loss": loss if is_settled else None,
            }
            for name, rows, (loss, is_settled) in zip(
                self.past.ids(), map(slice, starts, starts[1:]), losses, strict=True
            )
        ]

    def columns(self, format: str) -> Columns:
        """The actions and weights, with a line for each row of the table."""
        past, table, rounds, rows = self.past, self.past.table, self.rounds, len(self.past.table.lines)
        columns: Columns = {} if table.series is None else {"series": texts([table.series], format).repeat(rows)}
        columns["algorithm"] = texts([self.setup.algorithm.name], format).repeat(rows)
        columns["round"] = texts(past.ids(), format).repeat(np.diff(past.starts))
        columns["row"] = table.lines
        columns |= self.setup.task.action_columns(rounds.served, table.experts)
        losses = rounds.scores["loss"] if len(past) == rows else self.engine.row_losses(rounds)
        columns["loss"] = np.where(past.scored_rows(), losses, np.nan)
        return columns | by_name("weight", table.experts, rounds.served.weights.mean(axis=1))


@contextmanager
def saving(path: Path) -> Iterator[str]:
    """Gives the format that the file's name asks for, and turns a failure to write into a refusal."""
    import duckdb  # Slow to import, and most backtests save nothing.

    format = path.suffix.lower().lstrip(".")
    if format not in ("csv", "parquet"):
        raise InvalidError(f"Actions are saved as .csv or .parquet, which {path.name!r} is not.")
    try:
        yield format
    except (OSError, duckdb.IOException) as error:
        raise InvalidError(f"Cannot write {str(path)!r}: {getattr(error, 'strerror', error)}.") from None
