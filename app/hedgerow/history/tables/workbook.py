"""Copy a workbook's sheet to CSV, so that both are read by the same rules."""

import csv
import re
import zipfile
import zlib
from itertools import islice
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum

from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.columns import count_roles
from hedgerow.history.tables.delimited import HEAD_ROWS
from hedgerow.history.tables.grid import check_bytes, check_cells, quoted

FILLED_CELL = re.compile(rb"""[<:]c\s[^<>]*?\br=["']([A-Za-z]{1,7})(\d{1,10})["'][^<>]*(?<!/)>""")


def copy_sheet(path: Path, copy: Path, options: TableOptions) -> int:
    """Returns the number of rows, each at the line that has its number in the sheet."""
    try:
        _check_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet = _choose_sheet(book, options)
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InvalidError(f"The workbook is malformed: {error}") from error
    size = 0
    with copy.open("w", encoding="utf-8", newline="") as target:
        writer = csv.writer(target, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for row in sheet.iter_rows(preserve_errors=True):
            size += writer.writerow(map(_text, row))
            check_bytes(size)  # One stored text can fill any number of cells.
    return sheet.total_height + 1


def _check_size(path: Path) -> None:
    """calamine allocates a sheet's whole rectangle, so one stray far cell could exhaust the memory."""
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InvalidError("The file is a zip archive but no xlsx workbook. Unzip it, or save it as xlsx.")
        check_bytes(sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            rows, columns, tail = 0, 0, b""
            with archive.open(member) as xml:
                while chunk := xml.read(2**18):
                    if cells := FILLED_CELL.findall(tail + chunk):
                        letters, numbers = zip(*cells, strict=True)
                        rows = max(rows, *map(int, set(numbers)))
                        columns = max(columns, *map(_column_number, set(letters)))
                        check_cells(rows, columns)
                    tail = chunk[-1024:]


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
