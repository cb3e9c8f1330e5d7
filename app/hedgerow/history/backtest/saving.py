"""Write every algorithm's actions and weights, a line for each row of the table, as CSV or Parquet."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hedgerow.errors import InvalidError
from hedgerow.history.backtest.trial import Trial
from hedgerow.history.tables.writer import texts, write_table
from hedgerow.tasks.columns import Columns, by_name


def save(trials: Iterable[Trial], path: Path) -> None:
    with saving(path) as format:
        write_table((_columns(trial, format) for trial in trials), path, format)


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


def _columns(trial: Trial, format: str) -> Columns:
    past, table, rounds, rows = trial.past, trial.past.table, trial.rounds, len(trial.past.table.lines)
    columns: Columns = {} if table.series is None else {"series": texts([table.series], format).repeat(rows)}
    columns["algorithm"] = texts([trial.setup.algorithm.name], format).repeat(rows)
    columns["round"] = texts(past.ids(), format).repeat(np.diff(past.starts))
    columns["row"] = table.lines
    columns |= trial.setup.task.action_columns(rounds.served, table.experts)
    losses = rounds.scores["loss"] if len(past) == rows else trial.engine.row_losses(rounds)
    columns["loss"] = np.where(past.scored_rows(), losses, np.nan)
    return columns | by_name("weight", table.experts, rounds.served.weights.mean(axis=1))
