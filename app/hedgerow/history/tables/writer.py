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
from hedgerow.learning.fields import Array
from hedgerow.tasks.columns import Coded, Columns

_BATCH_CELLS = 1_000_000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_CASTS = {"O": "::VARCHAR", "M": "::TIMESTAMPTZ"}


def write_table(parts: Iterable[Columns], path: Path, format: str) -> None:
    """The file appears whole or not at all. Parts are taken one at a time, and staged on disk."""
    import duckdb  # Slow to import, and most backtests save nothing.

    settings: Any = {"threads": 1, "python_enable_replacements": False}
    with tempfile.TemporaryDirectory(dir=path.parent) as folder, duckdb.connect(config=settings) as db:
        db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET enable_external_file_cache = false")
        staged: list[str] = []
        for batch in _batches(parts, format):
            db.register("batch", {f"c{place}": column for place, column in enumerate(batch.values())})
            casts = (f"c{n}{_CASTS.get(column.dtype.kind, '')} AS c{n}" for n, column in enumerate(batch.values()))
            staged.append(str(Path(folder, f"{len(staged)}.parquet").absolute()))
            db.execute(f"COPY (SELECT {', '.join(casts)} FROM batch) TO ? (COMPRESSION uncompressed)", staged[-1:])
        columns = ", ".join(f"c{place} AS {heading}" for place, heading in enumerate(headings(batch)))
        groups = f", ROW_GROUP_SIZE {max(_BATCH_CELLS // len(batch), 1)}" * (format == "parquet")
        whole = Path(folder, "whole").absolute()
        db.execute(
            f"COPY (SELECT {columns} FROM read_parquet($parts)) TO $whole (FORMAT {format}{groups})",
            {"parts": list(map(glob.escape, staged)), "whole": str(whole)},
        )
        whole.replace(path)


def _decoded(codes: Array, choices: Sequence[Any], format: str) -> Any:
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


def _batches(parts: Iterable[Columns], format: str) -> Iterator[Columns]:
    """Many short parts go together, since each statement costs milliseconds."""
    waiting: list[Columns] = []
    cells = 0
    for part in parts:
        check_width(len(part))
        if cells >= _BATCH_CELLS:
            yield _joined(waiting)
            waiting, cells = [], 0
        waiting.append(
            {name: _decoded(*column, format) if isinstance(column, Coded) else column for name, column in part.items()}
        )
        cells += sum(map(len, waiting[-1].values()))
    yield _joined(waiting)


def _joined(parts: list[Columns]) -> Columns:
    return {
        name: (np.ma.concatenate if np.ma.isMaskedArray(first) else np.concatenate)([part[name] for part in parts])
        for name, first in parts[0].items()
    }


def headings(names: Iterable[str]) -> Iterator[str]:
    """As SQL names. DuckDB takes those that differ only in letter case for one, so the later ones are numbered."""
    seen: Counter[str] = Counter()
    for name in names:
        seen[name.lower()] += 1
        number = f" ({seen[name.lower()]})" * (seen[name.lower()] > 1)
        yield '"' + name.replace('"', '""').replace("\0", r"\0") + number + '"'
