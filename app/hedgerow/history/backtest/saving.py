"""Write every algorithm's actions and weights, a line for each row of the table, as CSV or Parquet."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from hedgerow.errors import InvalidError
from hedgerow.history.backtest.rivals import row_losses, scored_rows
from hedgerow.history.backtest.trial import Trial
from hedgerow.history.writing import Columns, action_columns, by_name, texts, write_table
from hedgerow.learning import kernel


def save(trials: Iterable[Trial], path: Path) -> None:
    import duckdb  # Slow to import, and most backtests save nothing.

    format = path.suffix.lower().lstrip(".")
    if format not in ("csv", "parquet"):
        raise InvalidError(f"Actions are saved as .csv or .parquet, which {path.name!r} is not.")
    try:
        write_table((_columns(trial, format) for trial in trials), path, format)
    except (OSError, duckdb.IOException) as error:
        raise InvalidError(f"Cannot write {str(path)!r}: {getattr(error, 'strerror', error)}.") from None


def _columns(trial: Trial, format: str) -> Columns:
    course, table, task, actions = trial.course, trial.course.table, trial.learner.task, trial.actions
    columns: Columns = {} if table.series is None else {"series": texts([table.series], format).repeat(len(actions))}
    columns["algorithm"] = texts([trial.learner.algorithm.name], format).repeat(len(actions))
    columns["round"] = texts(course.ids(), format).repeat(np.diff(course.starts))
    columns["row"] = table.lines
    columns |= action_columns(trial.learner.setup, table.experts, trial.served, format)
    rows, columns["loss"] = scored_rows(course), np.full(len(actions), np.nan)
    if task.takes_blocks:
        columns["loss"][rows] = row_losses(task, actions[rows, :, None], table.outcomes[rows])[:, 0]
    else:
        columns["loss"][rows] = trial.scores[rows, kernel.LOSS]
    return columns | by_name("weight", table.experts, trial.weights)
