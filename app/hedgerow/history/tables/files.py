"""Tell a file's format by its first bytes, and load it as a grid."""

import binascii
import errno
import gzip
import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hedgerow import limits
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError, TooLargeError, UnavailableError
from hedgerow.history.tables.delimited import load_delimited
from hedgerow.history.tables.grid import ZONED_TYPES, Grid, check_bytes, check_shape, quoted, tidy

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

JSON_START = re.compile(r'^\s*(\[\s*[\[\]{]|\{\s*["}])', re.MULTILINE)
JSON_COLUMNS_START = re.compile(r'\s*\{\s*"(?:[^"\\]|\\.)*"\s*:\s*([\[{])')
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


@contextmanager
def open_grid(table: Path | bytes, options: TableOptions) -> Iterator[Grid]:
    with reading() as (db, folder):
        if isinstance(table, bytes):
            (folder / "body").write_bytes(table)
        # DuckDB sees only a file in `folder`, since it would expand `*` or `[` in the user's own path.
        grid = _load(db, folder / "body" if isinstance(table, bytes) else table, folder / "table", options)
        grid.missing = options.missing
        if not len(grid.lines):
            raise InvalidError("The table has no rows.")
        yield grid


@contextmanager
def connect(parent: Path | None = None) -> Iterator[tuple["DuckDBPyConnection", Path]]:
    """A database, and a scratch folder within `parent` or the temporary folder."""
    import duckdb

    try:
        with tempfile.TemporaryDirectory(dir=parent) as folder, duckdb.connect(config=DUCKDB_SETTINGS) as db:
            db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET enable_external_file_cache = false")
            # Cells are fetched by position, and a caching operator holds back a short run of rows until later.
            db.execute("SET enable_caching_operators = false")
            # DuckDB's own limit is 80% of the container's memory. The arrays that it fills need as much again.
            [(allowed,)] = db.execute("SELECT parse_formatted_bytes(current_setting('memory_limit'))").fetchall()
            db.execute(f"SET memory_limit = '{min(allowed // 2, MOST_MEMORY)}B'")
            yield db, Path(folder).absolute()
    except duckdb.OutOfMemoryException as error:
        raise TooLargeError("The table needs too much memory. Split it into several files.") from error
    except (OSError, duckdb.IOException) as error:
        # DuckDB gives the system's words for a full disk, but not its number.
        if not any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT)):
            raise
        full = f"folder {parent}" if parent else f"temporary folder {tempfile.gettempdir()}"
        raise UnavailableError(f"The {full} is full. Free some of its space, and try again.") from error


@contextmanager
def reading() -> Iterator[tuple["DuckDBPyConnection", Path]]:
    """The same for reading one table, so that failures are the file's fault."""
    import duckdb

    try:
        with connect() as (db, folder):
            yield db, folder
    except (duckdb.Error, gzip.BadGzipFile, zlib.error, EOFError, binascii.Error) as error:
        cause = re.sub(r"^[\w ]+ Error: | in file \S+|\n.*", "", str(error)).replace(f"{folder}/", "")
        raise InvalidError(f"The file cannot be read. {cause:.300}") from error


def unpacked_size(table: Path | bytes) -> int:
    """At most about so many bytes are read. A packed file's own account of that is not trusted."""
    if isinstance(table, bytes):
        magic, size = table[:4], len(table)
    else:
        with table.open("rb") as file:
            magic, size = file.read(4), table.stat().st_size
    return max(size, limits.UPLOAD_BYTES) if magic.startswith((ZIP, PARQUET, GZIP)) else size


def _load(db: "DuckDBPyConnection", path: Path, copy: Path, options: TableOptions) -> Grid:
    check_bytes(path.stat().st_size)
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == ZIP:
        from hedgerow.history.tables.workbook import copy_sheet

        return load_delimited(db, copy, copy_sheet(path, copy, options), options, "xlsx")
    if options.sheet is not None:
        raise InvalidError("`sheet` was given, but the file is not an xlsx workbook.")
    if magic == PARQUET:
        copy.symlink_to(path.resolve())
        return _load_parquet(db, copy)
    lines = _copy_text(path, copy, options.encoding or "UTF-8", gzipped=magic.startswith(GZIP))
    with copy.open(encoding="utf-8") as text:
        head = text.read(4096)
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


def _numbered(count: int) -> str:
    return ", ".join(f"c{column}" for column in range(count))


def _load_parquet(db: "DuckDBPyConnection", path: Path) -> Grid:
    def metadata(what: str, kind: str, where: str = "true") -> list[Any]:
        query = f"SELECT {what} FROM parquet_{kind}(?) WHERE {where}"
        return [value for (value,) in db.execute(query, [str(path)]).fetchall()]

    try:
        relation = db.read_parquet(str(path), hive_partitioning=False)
    except RuntimeError as error:
        raise InvalidError("The Parquet file is damaged: its column names are not text.") from error
    check_shape(metadata("num_rows", "file_metadata")[0], len(relation.columns))
    check_bytes(metadata("sum(total_uncompressed_size)", "metadata")[0] or 0)
    relation.create_view("file")
    columns = _numbered(len(relation.columns))
    db.execute(f"CREATE VIEW cells AS SELECT row_number() OVER () AS line, * FROM file AS _({columns})")

    # DuckDB renames columns whose names repeat or differ only in case. A flat file's schema has the truth.
    stored = metadata("name", "schema")[1:]
    names = stored if len(stored) == len(relation.columns) else relation.columns
    grid = Grid(db, "parquet", list(map(tidy, names)))
    if any(kind.startswith(ZONED_TYPES) for kind in grid.types):
        for schema in metadata("value", "kv_metadata", "key = 'ARROW:schema'"):
            grid.zones = _zones(binascii.a2b_base64(schema))
    return grid


def _zones(arrow_schema: bytes) -> dict[int, str]:
    """Parquet stores instants. pandas and polars leave each column's zone in an Arrow schema."""
    import nanoarrow

    try:
        fields = nanoarrow.ArrayStream.from_readable(arrow_schema).schema.fields
    except RuntimeError as error:
        raise InvalidError("The Parquet file is damaged: its Arrow schema cannot be read.") from error
    return {column: field.timezone for column, field in enumerate(fields) if field.timezone}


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
        f"""CREATE TABLE cells AS SELECT row_number() OVER () AS line, *
        FROM read_json(?, format = 'auto', records = true, columns = ?) AS _({_numbered(len(keys))})""",
        [str(path), dict.fromkeys(keys, "VARCHAR")],
    )
    return Grid(db, "json", list(map(tidy, keys)))


def _load_json_columns(db: "DuckDBPyConnection", path: Path, indexed: bool) -> Grid:
    """`{"a": [1, 2]}`, or pandas' `{"a": {"0": 1, "1": 2}}`, whose index becomes an unnamed first column."""
    size = path.stat().st_size + CHUNK
    count, keys = _json_keys(db, path, size)
    index, values = ("json_keys(body)", "'$.*'") if indexed else ("json_array_length(body)", "'$[*]'")
    db.execute(
        f"""CREATE TABLE lists AS SELECT {index} AS index, body ->> {values} AS list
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
        f"""CREATE TABLE cells AS SELECT row_number() OVER () AS line, *
        FROM (SELECT {columns} FROM (SELECT {lists} AS lists FROM lists))"""
    )
    return Grid(db, "json", list(map(tidy, names)))
