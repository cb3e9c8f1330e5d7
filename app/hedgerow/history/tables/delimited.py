"""Load CSV and TSV text, without the titles, units, totals and notes that stand around the table."""

import re
from collections import Counter
from itertools import takewhile
from math import isclose
from pathlib import Path
from typing import TYPE_CHECKING

from hedgerow.contract.tables import TableFormat, TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.columns import USUAL_NAMES, count_roles
from hedgerow.history.tables.grid import FAILURE, MISSING, PLAIN_NUMBER, Grid, check_shape, tidy
from hedgerow.history.tables.times import spellings_of

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

HEAD_ROWS = 50
LONGEST_LINE = 2**23
END = "\x04"
FEWEST_SUMMED = 5
NUMERAL = re.compile(r"[+-]?[.,]?\d[\d.,\s’]*([eE][+-]?\d+)?%?")
SUMMARY = re.compile(
    r"(grand |sub)?(totals?|sum|mean|average|avg|median|min(imum)?|max(imum)?|std|count|overall|all)\b.*"
    r"|summe|gesamt\w*|mittelwert|moyenne|totale|totaal|\D*:.*|[#*] .*",
    re.IGNORECASE,
)


def load_delimited(
    db: "DuckDBPyConnection", path: Path, lines: int, options: TableOptions, origin: TableFormat | None = None
) -> Grid:
    delimiter, width = _dialect(path)
    # DuckDB silently drops all that follows an unclosed quote. A last row of our own shows if it did.
    with path.open("a") as file:
        file.write(f"\n{END}\n")
    try:
        columns = _load_rows(db, path, delimiter, lines, width)
    except InvalidError:
        # A row far down may end in more separators than any of the first. Only then are all lines measured.
        with path.open(encoding="utf-8") as file:
            widest = max(line.count(delimiter) for line in file) + 1
        if widest <= width:
            raise
        columns = _load_rows(db, path, delimiter, lines, widest)

    head = db.execute(f"SELECT * EXCLUDE line FROM cells LIMIT {HEAD_ROWS}").fetchall()
    header, names = _header([[tidy(cell or "") for cell in row] for row in head], options)
    db.execute(f"DELETE FROM cells WHERE line <= {header} OR trim(concat({', '.join(columns)})) = ''")
    named = max(column for column, name in enumerate(names) if name)
    passed_over = _remove_margins(db, names[: named + 1], options)

    # A row that lacks a cell, or has one too many, would give its values to the wrong experts.
    beyond = "".join(f", {column}" for column in columns[named + 1 :])
    ragged = f"SELECT line, c{named} IS NULL FROM cells WHERE c{named} IS NULL OR trim(concat(''{beyond})) != ''"
    if found := db.execute(f"{ragged} LIMIT 1").fetchone():
        raise InvalidError(
            f"Row {found[0]} has {'fewer' if found[1] else 'more'} cells than the header in row {header} "
            "has names. Name every column, and give every row a cell for each, even an empty one. "
            f"Put cells that contain {delimiter!r} in double quotes.",
            row=found[0],
        )
    table_format = origin or ("tsv" if delimiter == "\t" else "csv")
    # Semicolons are what spreadsheets write where the comma is the decimal mark.
    usual_mark = None if delimiter == ";" else "point"
    return Grid(db, table_format, names[: named + 1], usual_mark, passed_over=passed_over)


def _load_rows(db: "DuckDBPyConnection", path: Path, delimiter: str, lines: int, width: int) -> list[str]:
    import duckdb

    check_shape(lines, width)
    columns = [f"c{column}" for column in range(width)]
    try:
        # An empty cell is read as '', so that null marks only the cells that a short row lacks.
        db.execute(
            f"""CREATE OR REPLACE TEMP TABLE cells AS SELECT row_number() OVER () AS line, * FROM read_csv(
                ?, delim = ?, columns = ?, nullstr = ?, quote = '"', escape = '"', new_line = '\\n',
                header = false, auto_detect = false, null_padding = true, allow_quoted_nulls = false,
                parallel = false, max_line_size = {LONGEST_LINE}, buffer_size = {2 * LONGEST_LINE})""",
            [str(path), delimiter, dict.fromkeys(columns, "VARCHAR"), "\n"],
        )
    except duckdb.InvalidInputException as error:
        line = re.search(r"Line: (\d+)", str(error))
        raise InvalidError(
            f"{f'Row {line[1]}' if line else 'A row'} has more cells than the header, or a stray quote. "
            f"Put cells that contain {delimiter!r} in double quotes."
        ) from error
    take_last = "DELETE FROM cells WHERE line = (SELECT max(line) FROM cells) RETURNING line, c0"
    [(last, mark)] = db.execute(take_last).fetchall() or [(1, None)]
    if mark != END:
        raise InvalidError(f"Row {last} or the next opens a double quote that is never closed. Close it.")
    return columns


def _dialect(path: Path) -> tuple[str, int]:
    """The delimiter that splits most of the first lines alike, and the most cells that it gives one."""
    with path.open(encoding="utf-8") as file:
        head = "".join(file.readline(LONGEST_LINE) for _ in range(HEAD_ROWS))
    if not head.strip():
        raise InvalidError("The file is empty.")
    lines = re.sub(r'"[^"]*"', "", head).split("\n")
    counts = {mark: Counter(line.count(mark) for line in lines if mark in line) for mark in "\t;|,"}
    delimiter = max(counts, key=lambda mark: max(counts[mark].values(), default=0))
    return delimiter if counts[delimiter] else ",", max(counts[delimiter], default=0) + 1


def _header(head: list[list[str]], options: TableOptions) -> tuple[int, list[str]]:
    """The row that names the most known columns, or else the first full one: its number and its cells."""
    filled = [sum(map(bool, row)) for row in head]
    if not any(filled):
        raise InvalidError(f"The first {HEAD_ROWS} rows hold no header.")
    full = max(max(filled) - 1, min(max(filled), 2))  # An index column may have no name.
    is_value = re.compile(r"-?\d*[.,]\d+(e[+-]?\d+)?|\d+[-/.]\d+[-/.]\d+.*").fullmatch
    known = [max(count_roles(cells, options) - any(map(is_value, cells)), 0) for cells in head]
    row = max(range(len(head)), key=lambda row: (known[row], filled[row] >= full))
    if not count_roles(head[row], options) and any(map(is_value, head[row])):
        raise InvalidError(f"Row {row + 1} holds values, not names. Add a header that names the columns.")
    if row >= 2 and filled[row] == 1 and head[row][0] and filled[row - 1] > 1 and filled[row - 2] > 1:
        # pandas writes two levels of names, such as yfinance's, above a row that names only the index.
        levels = zip(head[row - 2][1:], head[row - 1][1:], strict=True)
        return row + 1, [head[row][0], *(":".join(filter(None, pair)) for pair in levels)]
    return row + 1, head[row]


def _remove_margins(db: "DuckDBPyConnection", names: list[str], options: TableOptions) -> dict[int, str]:
    """Deletes units below the header, and totals or notes at the foot. Returns each one's text by its line."""

    def named(role: str) -> list[int]:
        wanted = ",".join(getattr(options, role) or USUAL_NAMES[role]).casefold().split(",")
        return [column for column, name in enumerate(names) if name.casefold() in wanted]

    ends = " UNION ".join(f"(SELECT line FROM cells ORDER BY line {way} LIMIT {HEAD_ROWS})" for way in ("ASC", "DESC"))
    found = sorted(db.execute(f"FROM cells WHERE line IN ({ends})").fetchall())
    rows = [(line, [(cell or "").strip() for cell in cells]) for line, *cells in found]
    top, bottom = rows[:HEAD_ROWS], rows[-HEAD_ROWS:]
    # Rows of one cell may be notes, and have no say in which columns hold numbers or times.
    sample = zip(*(cells[: min(len(names), 100)] for _, cells in top if sum(map(bool, cells)) > 1), strict=True)
    filled = [[cell for cell in cells if cell.lower() not in MISSING] for cells in sample]
    numeric = [c for c, cells in enumerate(filled) if 0 < len(cells) <= 2 * sum(map(_is_value, cells))]
    series, time = named("series"), named("time")[:1]

    def has_keys(cells: list[str]) -> bool:
        """Such a row is data, whatever else it says. A series may well be called `Total`."""
        if time:
            return bool(NUMERAL.fullmatch(cells[time[0]]) or spellings_of(cells[time[0]]))
        return any(cells[column] for column in series) or bool(spellings_of(cells[0]))

    def is_note(cells: list[str]) -> bool:
        """It has words where numbers or times belong, and nothing that could be one, even a spoiled one."""
        words = [cell for cell in cells if cell.lower() not in MISSING]
        misplaced = words if len(words) == 1 else [cells[column] for column in numeric if cells[column] in words]
        misplaced = [word for word in misplaced if not FAILURE.fullmatch(word)]
        is_spoiled = len(words) > 1 and any(word[0].isdigit() for word in misplaced)
        return bool(numeric and misplaced) and not (is_spoiled or any(map(NUMERAL.fullmatch, words)) or has_keys(cells))

    def is_summary(cells: list[str]) -> bool:
        first = next((column for column, cell in enumerate(cells) if cell), 0)
        return (bool(time) or first in numeric) and bool(SUMMARY.fullmatch(cells[first])) and not has_keys(cells)

    units = list(takewhile(lambda row: is_note(row[1]), top[:2]))
    foot = list(takewhile(lambda row: is_note(row[1]) or is_summary(row[1]), reversed(bottom)))
    if len(bottom) - len(foot) - len(units) > FEWEST_SUMMED:
        line, cells = bottom[-len(foot) - 1]
        if not has_keys(cells) and _holds_sums(db, line, {column: cells[column] for column in numeric}):
            foot.append((line, cells))
    margins = {line: " ".join(filter(None, cells))[:80] for line, cells in sorted(units + foot)}
    if margins:
        db.execute("DELETE FROM cells WHERE line IN ?", [list(margins)])
    return margins


def _is_value(cell: str) -> bool:
    return bool(NUMERAL.fullmatch(cell)) or (cell[0].isdigit() and cell[-1].isdigit())


def _holds_sums(db: "DuckDBPyConnection", line: int, cells: dict[int, str]) -> bool:
    """Whether the row's numbers are the sums of those above, whatever it is called."""
    plain = {column: cell.replace(",", ".") for column, cell in cells.items()}
    numbers = {column: float(cell) for column, cell in plain.items() if PLAIN_NUMBER.fullmatch(cell)}
    is_largest = False
    for column, number in numbers.items():
        value = f"try_cast(replace(c{column}, ',', '.') AS DOUBLE)"
        [(total, largest)] = db.execute(
            f"SELECT sum({value}), max(abs({value})) FROM cells WHERE line < {line}"
        ).fetchall()
        if total is None or not isclose(total, number, rel_tol=1e-3):
            return False
        is_largest |= abs(number) > 2 * largest
    return is_largest and len(numbers) > 1
