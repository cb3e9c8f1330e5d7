"""Write every algorithm's actions and weights, a line for each row of the table, as CSV or Parquet."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hedgerow.errors import InvalidError
from hedgerow.history.backtest.rivals import row_losses, scored_rows
from hedgerow.history.backtest.trial import Trial
from hedgerow.learning import interval, kernel

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_BATCH_ROWS = 100_000
Columns = dict[str, Any]


def save(trials: Iterable[Trial], path: Path) -> None:
    """The file appears whole or not at all. Trials are taken one at a time, and staged on disk."""
    import duckdb  # Slow to import, and most backtests save nothing.

    kind = path.suffix.lower().lstrip(".")
    if kind not in ("csv", "parquet"):
        raise InvalidError(f"Actions are saved as .csv or .parquet, which {path.name!r} is not.")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            whole = Path(folder, "whole").absolute()
            with duckdb.connect(whole.with_name("staged.db"), config={"memory_limit": "1GB"}) as db:
                _stage(db, (_columns(trial, kind == "csv") for trial in trials))
                db.execute(f"COPY actions TO ? (FORMAT {kind})", [str(whole)])
            whole.replace(path)
    except (OSError, duckdb.IOException) as error:
        raise InvalidError(f"Cannot write {str(path)!r}: {getattr(error, 'strerror', error)}.") from None


def _stage(db: "DuckDBPyConnection", parts: Iterable[Columns]) -> None:
    """Many short series go in together, since each insertion costs milliseconds."""
    waiting: list[Columns] = []
    rows = 0
    for part in parts:
        if rows >= _BATCH_ROWS:
            _insert(db, waiting)
            waiting, rows = [], 0
        waiting.append(part)
        rows += len(part["round"])
    _insert(db, waiting)


def _insert(db: "DuckDBPyConnection", parts: list[Columns]) -> None:
    folded, count = Counter(name.lower() for name in parts[0]).most_common(1)[0]
    if count > 1:
        raise InvalidError(f"Two columns would be named {folded!r} but for letter case. Rename one in the table.")
    db.register("batch", {name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    db.execute("CREATE TABLE IF NOT EXISTS actions AS FROM batch LIMIT 0; INSERT INTO actions FROM batch")


def _columns(trial: Trial, for_spreadsheet: bool) -> Columns:
    """Every heading starts with a word of ours, so no name from a user can make it a formula."""
    course, table, task, actions = trial.course, trial.course.table, trial.learner.task, trial.actions

    def texts(values: Sequence[str]) -> Any:
        return np.array(
            ["'" * (for_spreadsheet and text.lstrip(" ").startswith(_FORMULA_STARTS)) + text for text in values], object
        )

    columns: Columns = {} if table.series is None else {"series": texts([table.series]).repeat(len(actions))}
    columns["algorithm"] = texts([trial.learner.algorithm.name]).repeat(len(actions))
    columns["round"] = texts(course.ids()).repeat(np.diff(course.starts))
    columns["row"] = table.lines
    choices: Sequence[Any] = table.labels or table.levels or table.experts
    if task.name == "forecast":
        columns["action"] = actions[:, 0]
    elif task.takes_blocks or task.keeps_ledger:
        columns |= {f"action:{choice}": column for choice, column in zip(choices, actions.T, strict=True)}
    else:
        numeric = not any(isinstance(choice, str) for choice in choices)
        named = np.array(choices) if numeric else texts([str(choice) for choice in choices])
        columns["action"] = named[actions[:, 0].astype(np.int64)]
    if task.fields.get("coverage"):
        columns["low"] = trial.served[:, 0, kernel.STAMP + interval.LOW]
        columns["high"] = trial.served[:, 0, kernel.STAMP + interval.HIGH]
    rows, columns["loss"] = scored_rows(course), np.full(len(actions), np.nan)
    if task.takes_blocks:
        columns["loss"][rows] = row_losses(task, actions[rows, :, None], table.outcomes[rows])[:, 0]
    else:
        columns["loss"][rows] = trial.scores[rows, kernel.LOSS]
    return columns | {f"weight:{name}": column for name, column in zip(table.experts, trial.weights.T, strict=True)}
