"""One algorithm played over one series, by the same kernel as a live session."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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
from hedgerow.learning.schedule import Schedule
from hedgerow.tasks.base import Columns, by_name
from hedgerow.tasks.setup import Setup

_STRETCH_BYTES = 2**23


def stretch_of(rounds: Rounds) -> int:
    """How many events to play before asking whether the work is still wanted. They take a fraction of a second."""
    return max(_STRETCH_BYTES * len(rounds.numbers) // rounds.predictions.nbytes, 1)


@dataclass(frozen=True, eq=False)
class Trial:
    past: TableRounds
    setup: Setup
    engine: Engine
    rounds: Rounds
    """Their `scores` are 0 for an open round, and after fees where there are any."""

    @classmethod
    def prepare(cls, past: TableRounds, setup: Setup) -> tuple["Trial", Schedule]:
        engine = setup.start()
        rounds = engine.new_rounds(past.starts, past.table.predictions, past.table.outcomes)
        return cls(past, setup, engine, rounds), engine.schedule(past.timeline(), 0, past.positions)

    @classmethod
    def play(cls, past: TableRounds, setup: Setup, check: Callable[[], None] = nothing) -> "Trial":
        """Refuses a loss outside the range that the algorithm needs."""
        trial, plan = cls.prepare(past, setup)
        try:
            trial.run(plan.events, check)
        except RangeError as error:
            raise locate(setup.task.out_of_range(error, setup.algorithm.name), past.table, past.table.experts) from None
        return trial

    def run(self, events: Indexes, check: Callable[[], None] = nothing) -> None:
        for first in range(0, len(events), stretch := stretch_of(self.rounds)):
            check()
            self.engine.play(events[first : first + stretch], self.rounds)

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
        """Its actions and weights, with a line for each row of the table."""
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
