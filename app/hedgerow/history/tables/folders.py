"""Load a hub's folder of model outputs, or a zip file of one, as one grid."""

import csv
import glob
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from hedgerow import limits
from hedgerow.contract.hubs import model_files, model_paths
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.files import reading
from hedgerow.history.tables.grid import Grid, check_bytes, quoted, tidy

OUTPUT_COLUMNS = {"output_type", "output_type_id", "value"}


@dataclass(frozen=True)
class _File:
    name: PurePosixPath  # As the user knows it.
    path: Path


def is_folder(path: Path) -> bool:
    """A workbook is a zip file too, which lists its own contents."""
    if path.is_dir():
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return "[Content_Types].xml" not in archive.namelist()
    except zipfile.BadZipFile:
        return False


@contextmanager
def open_folder(path: Path, options: TableOptions) -> Iterator[Grid]:
    """Every cell is text, and the column `model_id` says whose file it came from. Rows are numbered throughout."""
    with reading() as (db, folder):
        if path.is_dir():
            files = [_File(name, path / name) for name in model_paths(path, options.round)]
            check_bytes(sum(file.path.stat().st_size for file in files))
        else:
            files = _unpack(path, folder, options.round)

        # Files with one header are read together, which is much faster than one at a time.
        groups = defaultdict(list)
        for file in files:
            is_csv = file.name.suffix == ".csv"
            header = _header(file) if is_csv else db.read_parquet(glob.escape(str(file.path))).columns
            if len(header) > limits.HUB_COLUMNS or not {tidy(name).lower() for name in header} >= OUTPUT_COLUMNS:
                raise InvalidError(
                    f"{quoted([str(file.name)])} is not a hub's model output, which has a few task ids and the "
                    f"columns {quoted(sorted(OUTPUT_COLUMNS))}. It has {quoted(header)}."
                )
            groups[is_csv, tuple(tidy(name).lower() for name in header)].append(file)
        names = list(dict.fromkeys(name for _, header in groups for name in header if name not in ("", "model_id")))
        reads = " UNION ALL ".join(_read(group, *key, names) for key, group in groups.items())
        db.execute(f"CREATE TEMP VIEW files AS SELECT row_number() OVER () AS line, * FROM ({reads})")
        model = r"regexp_extract(file, '\d{4}-\d\d-\d\d-([^/\\]+)\.\w+$', 1)"
        db.execute(f"CREATE TEMP VIEW cells AS SELECT * EXCLUDE file, {model} AS c{len(names)} FROM files")

        def place(number: re.Match[str]) -> str:
            query = "SELECT file, min(line) FROM files GROUP BY file HAVING ? BETWEEN min(line) AND max(line)"
            [(file, first)] = db.execute(query, [int(number[2])]).fetchall()
            name = Path(file).name
            return f"{number[1]} {int(number[2]) - first + 1 + name.endswith('.csv')} of {name}"

        try:
            yield Grid(
                db,
                "csv" if any(is_csv for is_csv, _ in groups) else "parquet",
                [*names, "model_id"],
                missing=options.missing,
            )
        except InvalidError as error:
            raise InvalidError(re.sub(r"((?:^|\. )Row|in row) (\d+)", place, error.detail)) from error


def literal(text: str) -> str:
    """As an SQL string, for the statements that take no parameters."""
    return "'" + text.replace("'", "''") + "'"


def _unpack(path: Path, folder: Path, round_id: str | None) -> list[_File]:
    """Each file goes to a folder of its own, under its bare name, so that no name can lead outside `folder`."""
    files = []
    try:
        with zipfile.ZipFile(path) as archive:
            names = model_files(archive.namelist(), round_id)
            members = [archive.getinfo(name) for name in names]
            check_bytes(sum(member.file_size for member in members))
            for number, member in enumerate(members):
                name = PurePosixPath(member.filename)
                member.filename = name.name
                files.append(_File(name, Path(archive.extract(member, folder / str(number)))))
    except (zipfile.BadZipFile, RuntimeError, NotImplementedError) as error:
        raise InvalidError(f"The zip file cannot be read. {error!s:.300}") from error
    return files


def _header(file: _File) -> list[str]:
    with file.path.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        return next(csv.reader([text.readline(2**16)]), [])


def _read(files: list[_File], is_csv: bool, header: tuple[str, ...], names: list[str]) -> str:
    """SQL for the files' rows, with a column for each of `names`."""
    paths = ", ".join(literal(glob.escape(str(file.path.absolute()))) for file in files)
    own = [f"f{column}" for column in range(len(header))]
    common = f"[{paths}], filename = 'file', hive_partitioning = false"
    if is_csv:
        columns = dict.fromkeys(own, "VARCHAR")
        source = f"""read_csv({common}, columns = {columns}, header = true, auto_detect = false, delim = ',',
            quote = '"', escape = '"')"""
    else:
        source = f"read_parquet({common}, union_by_name = true) AS _({', '.join(own)})"
    cells = (
        f"{own[header.index(name)] if name in header else 'NULL'}::VARCHAR AS c{n}" for n, name in enumerate(names)
    )
    return f"SELECT {', '.join(cells)}, file FROM {source}"
