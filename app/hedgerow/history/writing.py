"""Write what a learner served as a CSV or Parquet table. Backtests and sessions' records share this."""

import glob
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hedgerow import limits
from hedgerow.errors import TooLargeError
from hedgerow.learning import interval, kernel
from hedgerow.learning.jit import Array
from hedgerow.learning.setup import Setup

_BATCH_CELLS = 1_000_000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_CASTS = {"O": "::VARCHAR", "M": "::TIMESTAMPTZ"}

Columns = dict[str, Any]
"""Arrays by heading. Every heading starts with a word of ours, so that no name from a user can make it a formula."""


def write_table(parts: Iterable[Columns], path: Path, format: str) -> None:
    """The file appears whole or not at all. Parts are taken one at a time, and staged on disk."""
    import duckdb  # Slow to import, and most backtests save nothing.

    settings: Any = {"threads": 1, "python_enable_replacements": False}
    with tempfile.TemporaryDirectory(dir=path.parent) as folder, duckdb.connect(config=settings) as db:
        db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET enable_external_file_cache = false")
        staged: list[str] = []
        for batch in _batches(parts):
            db.register("batch", {f"c{place}": column for place, column in enumerate(batch.values())})
            casts = (f"c{n}{_CASTS.get(column.dtype.kind, '')} AS c{n}" for n, column in enumerate(batch.values()))
            staged.append(str(Path(folder, f"{len(staged)}.parquet").absolute()))
            db.execute(f"COPY (SELECT {', '.join(casts)} FROM batch) TO ? (COMPRESSION uncompressed)", staged[-1:])
        columns = ", ".join(f"c{place} AS {heading}" for place, heading in enumerate(_headings(batch)))
        groups = f", ROW_GROUP_SIZE {max(_BATCH_CELLS // len(batch), 1)}" * (format == "parquet")
        whole = Path(folder, "whole").absolute()
        db.execute(
            f"COPY (SELECT {columns} FROM read_parquet($parts)) TO $whole (FORMAT {format}{groups})",
            {"parts": list(map(glob.escape, staged)), "whole": str(whole)},
        )
        whole.replace(path)


def action_columns(setup: Setup, experts: Sequence[str], served: Array, format: str) -> Columns:
    """Each served row's action, and its interval where there is one."""
    task = setup.task
    actions = served[:, :, setup.head : -len(experts)].reshape(len(served), task.lanes * task.action_size(len(experts)))
    choices = task.fields.get("labels") or task.fields.get("levels") or experts
    if task.name == "forecast":
        columns = {"action": actions[:, 0]}
    elif task.takes_blocks or task.keeps_ledger:
        columns = by_name("action", choices, actions)
    else:
        columns = {"action": decoded(actions[:, 0], choices, format)}
    if task.fields.get("coverage"):
        columns["low"] = served[:, 0, kernel.STAMP + interval.LOW]
        columns["high"] = served[:, 0, kernel.STAMP + interval.HIGH]
    return columns


def by_name(prefix: str, names: Sequence[Any], values: Any) -> Columns:
    return {f"{prefix}:{name}": column for name, column in zip(names, values.T, strict=True)}


def decoded(codes: Array, choices: Sequence[Any], format: str) -> Any:
    """Labels or experts from their places, and nothing for NaN."""
    is_text = any(isinstance(choice, str) for choice in choices)
    named = texts([str(choice) for choice in choices], format) if is_text else np.array(choices)
    return np.ma.masked_array(named[np.nan_to_num(codes).astype(np.int64)], np.isnan(codes))


def texts(values: Sequence[str], format: str) -> Any:
    """In CSV, an apostrophe keeps a spreadsheet from running text as a formula."""
    guard = "'" * (format == "csv")
    return np.array([guard * text.lstrip(" ").startswith(_FORMULA_STARTS) + text for text in values], object)


def check_width(columns: int) -> None:
    if columns > limits.WRITTEN_COLUMNS:
        raise TooLargeError(f"The table would have over {limits.WRITTEN_COLUMNS:,} columns. Ask for JSON instead.")


def _batches(parts: Iterable[Columns]) -> Iterator[Columns]:
    """Many short parts go together, since each statement costs milliseconds."""
    waiting: list[Columns] = []
    cells = 0
    for part in parts:
        check_width(len(part))
        if cells >= _BATCH_CELLS:
            yield _joined(waiting)
            waiting, cells = [], 0
        waiting.append(part)
        cells += sum(map(len, part.values()))
    yield _joined(waiting)


def _joined(parts: list[Columns]) -> Columns:
    return {
        name: (np.ma.concatenate if np.ma.isMaskedArray(first) else np.concatenate)([part[name] for part in parts])
        for name, first in parts[0].items()
    }


def _headings(names: Iterable[str]) -> Iterator[str]:
    """As SQL names. DuckDB takes those that differ only in letter case for one, so the later ones are numbered."""
    seen: Counter[str] = Counter()
    for name in names:
        seen[name.lower()] += 1
        number = f" ({seen[name.lower()]})" * (seen[name.lower()] > 1)
        yield '"' + name.replace('"', '""').replace("\0", r"\0") + number + '"'
