"""A table in memory as a file, so that one reader decides what every table means, and a panel's answer as a table."""

import csv
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hedgerow.contract.arrays import check_alignment, is_frame, named, plain
from hedgerow.contract.panels import AnswerFormat
from hedgerow.errors import InvalidError

OWN_NAMES = {"series": ("series", "unique_id"), "cutoff": ("cutoff",), "time": ("time", "ds")}
"""The columns of a frame that stand for an answer's keys."""
LONG_FRAME = 20_000
"""Rows from which pandas' own CSV writer is slower than starting DuckDB."""


def table_file(table: Any, folder: Path) -> Path:
    """The table's own path, or that of a copy which is written in `folder`."""
    if isinstance(table, str | os.PathLike):
        return existing_file(table)
    path = folder / "table"
    if hasattr(type(table), "write_parquet"):
        table.write_parquet(path)
    elif is_frame(table) and hasattr(table, "to_csv"):  # pandas writes Parquet only with pyarrow.
        table = table.set_axis(list(named(table.columns, table.columns)), axis=1)
        has_index = table.index.names != [None] or list(table.index) != list(range(len(table)))
        if len(table) >= LONG_FRAME and not has_index and _is_plain(table):
            import duckdb

            with duckdb.connect() as db:
                db.from_df(table).write_parquet(str(path))
        else:
            table.to_csv(path, index=has_index)
    else:
        columns = _columns(table)
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(columns)
            writer.writerows(zip(*columns.values(), strict=True))
    return path


def existing_file(given: str | os.PathLike[str]) -> Path:
    path = Path(given)
    if not (path.is_file() and os.access(path, os.R_OK)):
        raise InvalidError(f"There is no file {str(path)[:300]!r} that can be read.")
    return path


def is_bare(table: Any) -> bool:
    """Whether it is an array whose columns have no names."""
    return hasattr(type(table), "strides") and table.ndim == 2 and not table.dtype.names


def with_names(table: Any, names: Sequence[str]) -> dict[str, Any]:
    if table.shape[1] != len(names):
        raise InvalidError(f"The array has {table.shape[1]} columns, for {len(names)}: {', '.join(names)[:300]}.")
    return named(names, table.T)


def _is_plain(frame: Any) -> bool:
    """Whether DuckDB keeps its names and values just as CSV does. It renames a column that differs only in case."""
    kinds = ("float64", "int64", "int32", "str", "datetime64")
    is_typed = all(str(kind).startswith(kinds) and "," not in str(kind) for kind in frame.dtypes)
    return is_typed and all(frame.columns) and len({name.lower() for name in frame.columns}) == len(frame.columns)


def _columns(table: Any) -> dict[str, list[Any]]:
    if fields := getattr(getattr(table, "dtype", None), "names", None):
        table = {name: table[name] for name in fields}
    elif isinstance(table, list) and all(isinstance(record, Mapping) for record in table):
        names = dict.fromkeys(name for record in table for name in record)
        table = {name: [record.get(name) for record in table] for name in names}
    if not isinstance(table, Mapping):
        raise InvalidError("A table is a path, a pandas or polars frame, a dict of columns or a list of records.")
    check_alignment(table.values())
    columns: dict[str, list[Any]] = plain(table, missing=True)
    if not all(isinstance(column, list) for column in columns.values()) or len(set(map(len, columns.values()))) > 1:
        raise InvalidError("The table's columns must be lists, arrays or series of one length.")
    return columns


def answer_format(table: Any, save: Path | None, submission: bool) -> AnswerFormat:
    """The format to ask for, so that the answer can be saved, or become a table like `table`."""
    if save is None:
        if submission:
            raise InvalidError("A submission is a file. Name it as `save`.")
        return "parquet" if is_frame(table) else "json"
    formats: dict[str, AnswerFormat] = {".csv": "csv", ".parquet": "parquet", ".json": "json"}
    if submission:
        formats = {".csv": "hubverse", ".parquet": "hubverse-parquet"}
    if save.suffix.lower() not in formats:
        raise InvalidError(f"This answer is saved as {' or '.join(formats)}, which {save.name!r} is not.")
    return formats[save.suffix.lower()]


def table_like(table: Any, answer: bytes) -> Any:
    """A frame for a frame, a dict of columns for a dict, and a list of records for anything else."""
    if is_frame(table):
        return _frame_like(table, answer)
    rows = json.loads(answer)["rows"]
    return {name: [row[name] for row in rows] for name in rows[0]} if isinstance(table, Mapping) else rows


def _frame_like(table: Any, answer: bytes) -> Any:
    """Where each row sent was one key, the frame keeps its own index, and its own key columns with their types."""
    import tempfile

    import duckdb  # pandas reads Parquet only with pyarrow.
    import narwhals as nw

    sent = nw.from_native(table, eager_only=True)
    with duckdb.connect(config={"threads": 1}) as db, tempfile.NamedTemporaryFile() as file:
        file.write(answer)
        file.flush()
        relation = db.read_parquet(file.name)
        zoned = [name for name, kind in zip(relation.columns, relation.types, strict=True) if "ZONE" in str(kind)]
        arrays = relation.fetchnumpy()
    columns = {name: _column(name, array, name in zoned, sent) for name, array in arrays.items()}
    if len(columns["time"]) != len(sent):
        natives = {name: column.to_native() for name, column in columns.items()}
        return nw.from_dict(natives, backend=sent.implementation).to_native()
    own = {key: name for key, names in OWN_NAMES.items() for name in names if name in sent.columns and key in columns}
    order = [own.get(name, name) for name in columns]
    added = sent.with_columns(column for name, column in columns.items() if name not in own)
    return added.select(order).to_native()


def _column(name: str, array: Any, zoned: bool, sent: Any) -> Any:
    import narwhals as nw

    if array.dtype.kind == "O":
        return nw.new_series(name, array.tolist(), backend=sent.implementation)
    if array.dtype.kind == "M":
        times = nw.new_series(name, array.astype("M8[us]"), backend=sent.implementation)
        return times.dt.replace_time_zone("UTC") if zoned else times
    # DuckDB gives a column with empty cells as a masked array.
    filled = array.filled(float("nan")) if hasattr(array, "filled") else array
    return nw.new_series(name, filled, backend=sent.implementation)
