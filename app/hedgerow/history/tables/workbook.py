"""Copy a workbook's sheet to CSV, so that both are read by the same rules."""

import csv
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from pathlib import Path
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum

from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.columns import count_roles
from hedgerow.history.tables.delimited import HEAD_ROWS
from hedgerow.history.tables.grid import UNSAVED, check_bytes, check_cells, quoted

_CELL = rb"""[<:]c\s[^<>]*?\br=["']([A-Za-z]{1,7})(\d{1,10})["']"""
FILLED_CELL = re.compile(_CELL + rb"[^<>]*(?<!/)>")
# The groups are the cell's column and row, its further attributes, and its saved value with the tag before it.
FORMULA_CELL = re.compile(
    _CELL + rb"([^<>]*)>\s*<(?:\w+:)?f\b[^<>]*?(?:/>|>[^<]*</[\w:]+>)\s*(?:<[\w:]*v\s*/?>([^<]*)<|</[\w:]*c>)"
)
BOOK_PARTS = "workbook.xml", "_rels/workbook.xml.rels"


def copy_sheet(path: Path, copy: Path, options: TableOptions) -> int:
    """Returns the number of rows, each at the line that has its number in the sheet."""
    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file:
            _check_size(archive)
            with CalamineWorkbook.from_filelike(file) as book:
                sheet = _choose_sheet(book, options)
            unsaved = _unsaved_formulas(archive, sheet.name)
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError, KeyError, ElementTree.ParseError) as error:
        raise InvalidError(f"The workbook is malformed: {error}") from error
    # Rows that hold nothing but unsaved formulas lie below what calamine takes for the sheet's end.
    below = max(max(unsaved, default=0) - sheet.total_height - 1, 0)
    rows: Iterator[Sequence[object]] = chain(sheet.iter_rows(preserve_errors=True), repeat([""] * sheet.width, below))
    size, left = 0, sheet.start[1] if sheet.start else 0
    with copy.open("w", encoding="utf-8", newline="") as target:
        writer = csv.writer(target, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for number, row in enumerate(rows, 1):
            marked = unsaved.get(number, ())
            size += writer.writerow(UNSAVED if at in marked else _text(cell) for at, cell in enumerate(row, left + 1))
            check_bytes(size)  # One stored text can fill any number of cells.
    return sheet.total_height + 1 + below


def _check_size(archive: zipfile.ZipFile) -> None:
    """calamine allocates a sheet's whole rectangle, so one stray far cell could exhaust the memory."""
    if "xl/workbook.xml" not in archive.namelist():
        raise InvalidError("The file is a zip archive but no xlsx workbook. Unzip it, or save it as xlsx.")
    check_bytes(sum(member.file_size for member in archive.infolist()))
    for member in archive.infolist():
        rows, columns = 0, 0
        for piece in _pieces(archive, member):
            if cells := FILLED_CELL.findall(piece):
                letters, numbers = zip(*cells, strict=True)
                rows = max(rows, *map(int, set(numbers)))
                columns = max(columns, *map(_column_number, set(letters)))
                check_cells(rows, columns)


def _unsaved_formulas(archive: zipfile.ZipFile, sheet: str) -> dict[int, set[int]]:
    """By row, the columns of formulas with no saved value. calamine reads them as empty, like sleeping experts."""
    book, links = (ElementTree.fromstring(archive.read(f"xl/{part}")) for part in BOOK_PARTS)
    [entry, *_] = (entry for entry in book.iterfind(".//{*}sheet") if entry.get("name") == sheet)
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    [target] = (targets[value] for key, value in entry.items() if key.endswith("}id"))
    # XlsxWriter saves 0 for every formula, and asks whoever opens the workbook to calculate them.
    is_stale = any(entry.get("fullCalcOnLoad") in ("1", "true") for entry in book.iterfind("{*}calcPr"))
    unsaved: dict[int, set[int]] = {}
    for piece in _pieces(archive, target[1:] if target.startswith("/") else f"xl/{target}"):
        for letters, row, attributes, value in FORMULA_CELL.findall(piece):
            if (is_stale and value == b"0") or not (value or b"str" in attributes):
                unsaved.setdefault(int(row), set()).add(_column_number(letters))
    return unsaved


def _pieces(archive: zipfile.ZipFile, member: zipfile.ZipInfo | str) -> Iterator[bytes]:
    """The member's bytes, in pieces that overlap by more than the longest formula, so that no cell is cut in all."""
    tail = b""
    with archive.open(member) as xml:
        while chunk := xml.read(2**20):
            yield tail + chunk
            tail = chunk[-(2**16) :]


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters.upper())))


def _choose_sheet(book: CalamineWorkbook, options: TableOptions) -> CalamineSheet:
    def load(name: str) -> CalamineSheet:
        return book.get_sheet_by_name(name, load_merged_cells=False)

    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if options.sheet is not None and options.sheet not in names:
        raise InvalidError(f"There is no sheet {quoted([options.sheet])}. The sheets are {quoted(names)}.")
    best: list[str] = []
    chosen, most = None, 0
    for name in names if options.sheet is None else [options.sheet]:
        sheet = load(name)
        # 0 for an empty sheet, 1 for notes, 2 for a table, 3 for a table with a column that we know.
        likeness = min(sheet.width, sheet.height, 2)
        if likeness == 2:
            head = islice(sheet.iter_rows(), HEAD_ROWS)
            likeness += any(count_roles(map(str, row), options) for row in head)
        if likeness > most:
            best, chosen, most = [], sheet, likeness
        if likeness == most:
            best.append(name)
    if chosen is None:
        raise InvalidError("The sheet is empty.")
    if len(best) > 1:
        raise InvalidError(f"The sheets {quoted(best)} could each be the table. Name one as `sheet`.")
    return chosen


def _text(cell: object) -> str:
    if isinstance(cell, float):
        # Scientific notation reads the same whichever decimal mark the sheet's text cells use.
        return str(int(cell)) if cell.is_integer() else f"{cell:.16e}"
    return cell.value if isinstance(cell, CellError) else str(cell)
