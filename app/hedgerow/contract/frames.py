"""Tables as a client sends them: a frame as a file, and the files of a hub's folder that the server reads."""

import csv
import io
import json
import math
import os
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Any

from hedgerow import limits
from hedgerow.contract.arrays import check_alignment, is_frame, named, plain
from hedgerow.contract.panels import AnswerFormat
from hedgerow.errors import InvalidError, TooLargeError

OWN_NAMES = {"series": ("series", "unique_id"), "cutoff": ("cutoff",), "time": ("time", "ds")}
"""The names that each of an answer's keys usually has in a frame."""
LONG_FRAME = 20_000
"""From so many rows, starting DuckDB is quicker than pandas' CSV writer. The light client has no DuckDB."""


def table_file(table: Any, folder: Path) -> Path:
    """The table's own path, or that of a copy which is written in `folder`."""
    if isinstance(table, str | os.PathLike):
        return existing_file(table)
    path = folder / "table"
    if _is_polars(table):
        table.write_parquet(path)
    elif is_frame(table) and hasattr(table, "to_csv"):  # pandas writes Parquet only with pyarrow.
        table = table.set_axis(list(named(table.columns, table.columns)), axis=1)
        has_index = table.index.names != [None] or list(table.index) != list(range(len(table)))
        if len(table) >= LONG_FRAME and not has_index and _is_plain(table) and find_spec("duckdb"):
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
        return "parquet" if _is_polars(table) else "csv" if is_frame(table) else "json"
    formats: dict[str, AnswerFormat] = {".csv": "csv", ".parquet": "parquet", ".json": "json"}
    if submission:
        formats = {".csv": "hubverse", ".parquet": "hubverse-parquet"}
    if save.suffix.lower() not in formats:
        raise InvalidError(f"This answer is saved as {' or '.join(formats)}, which {save.name!r} is not.")
    return formats[save.suffix.lower()]


def table_like(table: Any, answer: bytes, query: Sequence[tuple[str, str]] = ()) -> Any:
    """A frame for a frame, a dict of columns for a dict, and a list of records for anything else.

    `query` holds the options that the table was read with.
    """
    if is_frame(table):
        return _frame_like(table, answer, query)
    rows = json.loads(answer)["rows"]
    return {name: [row[name] for row in rows] for name in rows[0]} if isinstance(table, Mapping) else rows


def _frame_like(sent: Any, answer: bytes, query: Sequence[tuple[str, str]]) -> Any:
    """Where each row sent was one key, the frame keeps its own index, and its own key columns with their types."""
    frame = _polars_frame(answer) if _is_polars(sent) else _pandas_frame(answer)
    if len(frame) != len(sent):
        return frame
    own = _own_keys(sent, frame, query)
    if _is_polars(sent):
        return frame.rename(own).with_columns(sent[name] for name in own.values())
    return frame.rename(columns=own).set_axis(sent.index).assign(**{name: sent[name].array for name in own.values()})


def _own_keys(sent: Any, answer: Any, query: Sequence[tuple[str, str]]) -> dict[str, str]:
    """By key, the sent column that holds the whole of it. A key that was read from other columns, or more, has none."""
    own = {}
    for key, names in OWN_NAMES.items():
        chosen = [column for option, column in query if option == key]
        for name in names:
            if name in sent.columns and key in answer and chosen in ([], [name]):
                own[key] = name
    # A panel remembers that its series' names have several parts, joined by `/`, so the options need not say so.
    if "series" in own:
        whole, part = next(zip(answer["series"], sent[own["series"]], strict=True))
        if str(whole).count("/") > str(part).count("/"):
            del own["series"]
    return own


def _is_polars(table: Any) -> bool:
    return hasattr(type(table), "write_parquet")


def _polars_frame(answer: bytes) -> Any:
    polars = import_module("polars")
    frame = polars.read_parquet(io.BytesIO(answer)).cast({polars.Date: polars.Datetime("us")})
    return frame.with_columns(polars.col(polars.Float64).fill_null(math.nan))


def _pandas_frame(answer: bytes) -> Any:
    """From CSV, since pandas reads Parquet only with pyarrow."""
    pandas = import_module("pandas")
    # Only recent versions of pandas parse every number exactly, so cells are read as text and converted here.
    frame = pandas.read_csv(io.BytesIO(answer), dtype=object, keep_default_na=False, na_values=[""])
    for name in frame.columns.drop("series", errors="ignore"):
        try:
            frame[name] = frame[name].astype("int64" if name in OWN_NAMES else float)
        except ValueError:
            frame[name] = pandas.to_datetime(frame[name]) if name in OWN_NAMES else frame[name]
    if "series" in frame:
        # The writer puts an apostrophe before a name that a spreadsheet would run as a formula.
        names = {name: re.sub(r"^'(?= *[-=+@\t\r\n])", "", name) for name in frame["series"].dropna().unique()}
        frame["series"] = frame["series"].map(names)
    return frame


# The groups are the round and the model. A codec, as in `.gz.parquet`, is no part of the model's name.
MODEL_FILE = re.compile(
    r"(\d{4}-\d\d-\d\d)-([^/\\\s]+?)(?:\.(?:snappy|gzip|gz|brotli|zstd|lz4|lzo|bz2))?\.(?:csv|parquet|arrow)\b"
)
CONFIG = "hub-config/tasks.json"


def files_in(folder: Path, round_id: str | None) -> list[str]:
    """`folder` is a hub, its `model-output`, one model's folder, or a partitioned table. Names are relative to it."""
    is_hub = (folder / "model-output").is_dir()
    patterns = ("model-output/*/*", CONFIG) if is_hub else ("*", "*/*", "*=*/*=*/**/*")
    paths = (path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    return files_among((path.relative_to(folder).as_posix() for path in paths), round_id)


def files_among(paths: Iterable[str], round_id: str | None) -> list[str]:
    """Those named like `ROUND-MODEL.csv`, in `model-output` if any are, and the hub's config. Or else, all tables."""
    paths = sorted(paths)
    named = {path: match for path in paths if (match := MODEL_FILE.fullmatch(PurePosixPath(path).name))}
    outputs = [path for path in named if "model-output" in PurePosixPath(path).parts] or list(named)
    tables = [path for path in paths if re.fullmatch(r"[^._].*\.(csv|parquet)", PurePosixPath(path).name)]
    chosen = [path for path in outputs if round_id in (None, named[path][1])] if named else tables
    if not chosen:
        raise InvalidError(
            f"The folder holds no model output, named like {round_id or '2027-01-02'!s:.40}-team-model.csv. "
            "Give a hub's `model-output` folder, or one table."
        )
    if len(chosen) > limits.HUB_FILES:
        raise TooLargeError(f"The folder has {len(chosen):,} files; the limit is {limits.HUB_FILES:,}. Set `round`.")
    return chosen + [path for path in paths if path.endswith(CONFIG)][:1]


def table_or_hub(table: Any, folder: Path, round_id: str | None) -> Path:
    """The file to read or send for a table, or for a hub's folder. Any copy is written in `folder`."""
    is_hub = isinstance(table, str | os.PathLike) and Path(table).is_dir()
    return zip_models(Path(table), folder / "table", round_id) if is_hub else table_file(table, folder)


def zip_models(folder: Path, target: Path, round_id: str | None) -> Path:
    """The folder's tables as one file, which can be a request's body."""
    with zipfile.ZipFile(target, "w") as archive:
        for name in files_in(folder, round_id):
            # An entry without a date of its own makes the same files the same body.
            archive.writestr(zipfile.ZipInfo(name), (folder / name).read_bytes(), zipfile.ZIP_DEFLATED, 1)
    return target
