"""Tell a file's format by its first bytes, and load it as a grid."""

import binascii
import errno
import gzip
import os
import re
import tempfile
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from hedgerow import limits
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError, TooLargeError, UnavailableError
from hedgerow.history.tables.columns import column_named
from hedgerow.history.tables.delimited import load_delimited
from hedgerow.history.tables.grid import (
    SIMPLE_TYPES,
    ZONED_TYPES,
    Grid,
    check_bytes,
    check_shape,
    literal,
    numbered,
    quoted,
    tidy,
)
from hedgerow.history.tables.hubs import advice_on_model, is_folder, open_folder

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

JSON_START = re.compile(r'^\s*(\[\s*[\[\]{]|\{\s*["}])', re.MULTILINE)
JSON_COLUMNS_START = re.compile(r'\s*\{\s*"(?:[^"\\]|\\.)*"\s*:\s*([\[{])')
JSON_PAGE_START = re.compile(r'\s*\{\s*"rows"\s*:\s*\[\s*\{')  # A page of a panel's record.
BINARY = re.compile(rb"^%PDF|[\x01-\x08\x0e-\x19]")
# pandas stores a period as a count from 1970, and says in its own metadata what is counted.
PANDAS_PERIODS = {
    "period[Y-DEC]": "1970 + {}",
    "period[Q-DEC]": "strftime(DATE '1970-01-01' + to_quarters({0}::INT), '%YQ') || (({0} % 4 + 4) % 4 + 1)",
    "period[M]": "strftime(DATE '1970-01-01' + to_months({}::INT), '%Y-%m')",
    "period[W-SUN]": "DATE '1969-12-22' + 7 * {}::INT",
    "period[D]": "DATE '1970-01-01' + {}::INT",
    "period[h]": "make_timestamp({} * 3600000000)",
    "period[min]": "make_timestamp({} * 60000000)",
}
JSON_FORMS = "JSON must be an array of records, one record a line, or an object of equally long columns."
ZIP, PARQUET, GZIP = b"PK\x03\x04", b"PAR1", b"\x1f\x8b"
CHUNK = 2**20
MOST_MEMORY = 4 * 10**9

DUCKDB_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "threads": 1,  # The other cores are for live rounds, and one thread keeps rows in file order.
    "max_temp_directory_size": "0B",
}
IDLE_DATABASES: deque["DuckDBPyConnection"] = deque(maxlen=2)
"""Starting a database takes longer than reading a small table, so one that has served without a fault serves again."""


@contextmanager
def open_grid(table: Path | bytes, options: TableOptions) -> Iterator[Grid]:
    """`table` is a file or its content, or a hub's folder or a zip file of one."""
    import duckdb

    try:
        with connect() as (db, folder), ExitStack() as stack:
            if isinstance(table, bytes):
                (folder / "body").write_bytes(table)
                table = folder / "body"
            if is_folder(table):
                grid = stack.enter_context(open_folder(db, table, folder, options))
            else:  # DuckDB sees only a file in `folder`, since it would expand `*` or `[` in the user's own path.
                grid = _load(db, table, folder / "table", options)
            grid.missing, grid.scratch = options.missing, folder
            if grid.recorded and (status := column_named(grid, "status")) is not None and status not in grid.recorded:
                grid.redefine(grid.columns(), f"WHERE c{status}::VARCHAR IS DISTINCT FROM 'void'")
            if not db.execute(f"SELECT 1 FROM {grid.relation} LIMIT 1").fetchall():
                raise InvalidError("The table has no rows.")
            yield grid
    except (duckdb.Error, gzip.BadGzipFile, zlib.error, EOFError, binascii.Error) as error:
        cause = re.sub(r"^[\w ]+ Error: | in file \S+|\n.*", "", str(error)).replace(f"{folder}/", "")
        raise InvalidError(f"The file cannot be read. {cause:.300}{advice_on_model(str(error))}") from error


@contextmanager
def open_second(path: Path, options: TableOptions, noun: str) -> Iterator[tuple[Grid, TableOptions]]:
    """The table of outcomes or of prices that goes with another, and the options that hold for both."""
    shared = TableOptions(**options.model_dump(include={"time_format", "timezone", "decimal", "encoding", "missing"}))
    try:
        with open_grid(path, shared) as grid:
            yield grid, shared
    except InvalidError as error:
        raise InvalidError(f"In the {noun}: {error.detail}", **error.extra) from None


@contextmanager
def connect(parent: Path | None = None) -> Iterator[tuple["DuckDBPyConnection", Path]]:
    """A database to oneself, and a scratch folder within `parent` or the temporary folder.

    Create only TEMP tables, views and types. They go with the connection, and the next user finds the database empty.
    """
    import duckdb

    try:
        database = _idle_or_new_database()
        with tempfile.TemporaryDirectory(dir=parent) as folder, database.cursor() as db:
            yield db, Path(folder).absolute()
            was_small = sum(file.stat().st_size for file in Path(folder).iterdir()) < CHUNK
        if was_small:  # Only closing a database gives back the memory that a large table took.
            IDLE_DATABASES.append(database)
    except duckdb.OutOfMemoryException as error:
        raise TooLargeError("The table needs too much memory. Split it into several files.") from error
    except (OSError, duckdb.IOException) as error:
        # DuckDB gives the system's words for a full disk, but not its number.
        if not any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT)):
            raise
        full = f"folder {parent}" if parent else f"temporary folder {tempfile.gettempdir()}"
        raise UnavailableError(f"The {full} is full. Free some of its space.", kind="temporary-folder") from error


def _idle_or_new_database() -> "DuckDBPyConnection":
    import duckdb

    with suppress(IndexError):
        return IDLE_DATABASES.pop()
    database = duckdb.connect(config=DUCKDB_SETTINGS)
    # DuckDB's own limit is 80% of the container's memory. The arrays that it fills need as much again.
    [(allowed,)] = database.execute("SELECT parse_formatted_bytes(current_setting('memory_limit'))").fetchall()
    # Cells are fetched by position, and a caching operator holds back a short run of rows until later.
    return database.execute(
        f"""SET GLOBAL enable_caching_operators = false; SET GLOBAL enable_external_file_cache = false;
        SET GLOBAL TimeZone = 'UTC'; SET GLOBAL memory_limit = '{min(allowed // 2, MOST_MEMORY)}B'"""
    )


def unpacked_size(table: Path | bytes) -> int:
    """About the most bytes that reading can give. A packed file counts as the limit, whatever size it claims."""
    if isinstance(table, bytes):
        magic, size = table[:4], len(table)
    else:
        with table.open("rb") as file:
            magic, size = file.read(4), table.stat().st_size
    return max(size, limits.UPLOAD_BYTES) if magic.startswith((ZIP, PARQUET, GZIP)) else size


def _load(db: "DuckDBPyConnection", path: Path, copy: Path, options: TableOptions) -> Grid:
    check_bytes(path.stat().st_size)
    with path.open("rb") as file:
        start = file.read(4096)
    magic = start[:4]
    if magic == ZIP:
        from hedgerow.history.tables.workbook import copy_sheet

        return load_delimited(db, copy, copy_sheet(path, copy, options), options, "xlsx")
    if options.sheet is not None:
        raise InvalidError("`sheet` was given, but the file is not an xlsx workbook.")
    if magic == PARQUET:
        copy.symlink_to(path.resolve())
        return _load_parquet(db, copy)
    if not magic.startswith((GZIP, b"\xff\xfe", b"\xfe\xff")) and not options.encoding and BINARY.search(start):
        raise InvalidError("The file is no table. It may be a picture or a document. Give CSV, xlsx, Parquet or JSON.")
    lines = _copy_text(path, copy, options.encoding or "UTF-8", gzipped=magic.startswith(GZIP))
    with copy.open(encoding="utf-8") as text:
        head = text.read(4096)
    if JSON_PAGE_START.match(head) and copy.stat().st_size <= limits.BODY_BYTES:
        try:
            copy.write_bytes(orjson.dumps(orjson.loads(copy.read_bytes())["rows"]))
        except orjson.JSONDecodeError as error:
            raise InvalidError(f"The file cannot be read. {error}.") from None
        return _load_json_records(db, copy)
    if columns := JSON_COLUMNS_START.match(head):
        return _load_json_columns(db, copy, indexed=columns[1] == "{")
    if JSON_START.search(head):
        return _load_json_records(db, copy)
    return load_delimited(db, copy, lines, options)


def _copy_text(path: Path, copy: Path, encoding: str, gzipped: bool) -> int:
    """Unpack the text as UTF-8, with one kind of line end, and count its lines."""
    lines, last = 0, "\n"
    opener = gzip.open if gzipped else open
    try:
        with opener(path, "rt", encoding=encoding) as source, copy.open("wb") as target:
            chunk = source.read(CHUNK).removeprefix("\ufeff")
            while chunk:
                # DuckDB drops empty lines, which would shift row numbers, so each gets a space.
                text = (last + chunk).replace("\n\n", "\n \n").replace("\n\n", "\n \n")[1:]
                target.write(text.encode())
                check_bytes(target.tell())
                lines, last = lines + chunk.count("\n"), chunk[-1]
                chunk = source.read(CHUNK)
    except UnicodeError as error:
        raise InvalidError(
            f"The file is not {encoding} text. Set `encoding` to the one that it was saved in, such as "
            "`windows-1252` or `utf-16`. Other files must be xlsx or Parquet."
        ) from error
    except (LookupError, ValueError) as error:
        raise InvalidError(f"`encoding` {quoted([encoding])} is unknown. Give one like `windows-1252`.") from error
    return lines + (last != "\n")


def _load_parquet(db: "DuckDBPyConnection", path: Path) -> Grid:
    try:
        relation = db.read_parquet(str(path), hive_partitioning=False)
    except RuntimeError as error:
        raise InvalidError("The Parquet file is damaged: its column names are not text.") from error
    [(rows, size, schema, metadata)] = db.execute(
        """SELECT (SELECT num_rows FROM parquet_file_metadata($1)),
            (SELECT sum(total_uncompressed_size) FROM parquet_metadata($1)),
            (SELECT list(name) FROM parquet_schema($1)),
            (SELECT list([key, value]) FROM parquet_kv_metadata($1))""",
        [str(path)],
    ).fetchall()
    check_shape(rows, len(relation.columns))
    check_bytes(size or 0)
    # A file's statistics leave NaN out, so DuckDB would otherwise conclude that a column has none.
    file = f"read_parquet({literal(str(path))}, hive_partitioning = false, can_have_nan = true)"
    columns = numbered(len(relation.columns))
    db.execute(f"CREATE TEMP VIEW cells AS SELECT row_number() OVER () AS line, * FROM {file} AS _({columns})")

    # DuckDB renames columns whose names repeat or differ only in case. A flat file's schema has the truth.
    names = schema[1:] if len(schema[1:]) == len(relation.columns) else relation.columns
    grid = Grid(db, "parquet", list(map(tidy, names)))
    grid.height, grid.types = rows, list(map(str, relation.types))
    grid.declared = {name.lower(): kind for name, kind in zip(names, grid.types, strict=True) if kind in SIMPLE_TYPES}
    # A text that is stored once may stand in every row.
    if lengths := [f"sum(strlen(c{column}))" for column, kind in enumerate(grid.types) if kind == "VARCHAR"]:
        check_bytes(sum(filter(None, db.execute(f"SELECT {', '.join(lengths)} FROM cells").fetchall()[0])))
    for key, value in metadata or ():
        if key == b"ARROW:schema" and any(kind.startswith(ZONED_TYPES) for kind in grid.types):
            grid.zones = _zones(binascii.a2b_base64(value))
        if key == b"pandas" and b"period[" in value:
            grid.redefine(_with_periods(grid, value))
    return grid


def _with_periods(grid: Grid, metadata: bytes) -> list[tuple[str, str]]:
    try:
        kinds = {column["field_name"]: str(column["numpy_type"]) for column in orjson.loads(metadata)["columns"]}
    except (ValueError, KeyError, TypeError) as error:
        raise InvalidError("The Parquet file is damaged: pandas' metadata cannot be read.") from error
    for name, kind in kinds.items():
        if kind.startswith("period[") and kind not in PANDAS_PERIODS:
            raise InvalidError(f"The column {quoted([name])} holds pandas' {kind:.40}. Convert it by `to_timestamp()`.")
    return [(name, PANDAS_PERIODS.get(kinds.get(name, ""), "{}").format(sql)) for name, sql in grid.columns()]


def _zones(arrow_schema: bytes) -> dict[str, str]:
    """Parquet stores instants. pandas and polars leave each column's zone in an Arrow schema."""
    import nanoarrow

    try:
        fields = nanoarrow.ArrayStream.from_readable(arrow_schema).schema.fields
    except RuntimeError as error:
        raise InvalidError("The Parquet file is damaged: its Arrow schema cannot be read.") from error
    return {tidy(field.name): field.timezone for field in fields if field.timezone}


def _json_keys(db: "DuckDBPyConnection", path: Path, object_size: int) -> tuple[int, list[str]]:
    """How many objects the file holds, and their keys in order of appearance."""
    objects = "read_json_objects(?, format = 'auto', maximum_object_size = ?)"
    shapes = db.execute(
        f"""SELECT names, count(*)
        FROM (SELECT json_keys(json) AS names, row_number() OVER () AS n FROM {objects})
        GROUP BY names ORDER BY min(n)""",
        [str(path), object_size],
    )
    count, keys = 0, {}
    while shape := shapes.fetchone():
        count += shape[1]
        keys.update(dict.fromkeys(shape[0] or ()))
        check_shape(count, len(keys))
    if not keys:
        raise InvalidError(f"The file holds no records. {JSON_FORMS}")
    return count, list(keys)


def _load_json_records(db: "DuckDBPyConnection", path: Path) -> Grid:
    _, keys = _json_keys(db, path, 16 * CHUNK)
    db.execute(
        f"""CREATE TEMP TABLE cells AS SELECT row_number() OVER () AS line, *
        FROM read_json(?, format = 'auto', records = true, columns = ?) AS _({numbered(len(keys))})""",
        [str(path), dict.fromkeys(keys, "VARCHAR")],
    )
    return Grid(db, "json", list(map(tidy, keys)))


def _load_json_columns(db: "DuckDBPyConnection", path: Path, indexed: bool) -> Grid:
    """`{"a": [1, 2]}`, or pandas' `{"a": {"0": 1, "1": 2}}`, whose index becomes an unnamed first column."""
    size = path.stat().st_size + CHUNK
    count, keys = _json_keys(db, path, size)
    index, values = ("json_keys(body)", "'$.*'") if indexed else ("json_array_length(body)", "'$[*]'")
    db.execute(
        f"""CREATE TEMP TABLE lists AS SELECT {index} AS index, body ->> {values} AS list
        FROM (SELECT unnest(json -> '$.*') AS body FROM read_json_objects(?, maximum_object_size = ?))""",
        [str(path), size],
    )
    [(indexes, rows)] = db.execute("SELECT count(DISTINCT index), max(len(list)) FROM lists").fetchall()
    if count > 1 or indexes > 1:
        raise InvalidError(JSON_FORMS)
    check_shape(rows, len(keys))
    names = [""] * indexed + keys
    lists = "[any_value(index)] || list(list ORDER BY rowid)" if indexed else "list(list ORDER BY rowid)"
    columns = ", ".join(f"unnest(lists[{column + 1}]) AS c{column}" for column in range(len(names)))
    db.execute(
        f"""CREATE TEMP TABLE cells AS SELECT row_number() OVER () AS line, *
        FROM (SELECT {columns} FROM (SELECT {lists} AS lists FROM lists))"""
    )
    return Grid(db, "json", list(map(tidy, names)))
