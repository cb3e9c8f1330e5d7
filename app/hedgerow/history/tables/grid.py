"""A file's cells, held in DuckDB, and the ways to fetch them as arrays."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hedgerow import limits
from hedgerow.contract.base import Label
from hedgerow.contract.tables import TableFormat
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables.table import Floats, Ints, Mask

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MISSING = ("", "na", "n/a", "#n/a", "<na>", "null")
UNSAVED = "#UNSAVED!"  # Stands for a workbook's formula that has no saved value.
ZONED_TYPES = "TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ"
SIMPLE_TYPES = {"VARCHAR", "DOUBLE", "FLOAT", "INTEGER", "BIGINT", "BOOLEAN", "DATE"}
NUMERIC_TYPE = re.compile(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT)|FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)")

# Each query fetches about this much, which bounds both DuckDB's memory and the time it holds the GIL.
BATCH_CELLS = 1_000_000
BATCH_COLUMNS = 500

# What may stand between thousands, besides the mark that is not the decimal one.
SPACES = r" \x{a0}\x{202f}’"
SCIENTIFIC = r"\d\.\d+[eE][+-]?\d+"  # Its point can only be a decimal mark.
PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
NUMBER_PATTERNS = {
    mark: rf"[+-]?(([1-9]\d?\d?([{group}{SPACES}]\d\d\d)+|\d+)([{point}]\d*)?([eE][+-]?\d+)?|{SCIENTIFIC})"
    for mark, point, group in [("point", ".", ","), ("comma", ",", ".")]
}
# What a failed computation leaves behind. Only a session that has such a label can read one.
FAILURE = re.compile(r"[+-]?(nan|inf|infinity)|#[A-Z/0]+[!?]", re.IGNORECASE)


def as_label(word: str) -> Label:
    """`1` and `1.0` are one label, and so are `TRUE` and `true`."""
    if PLAIN_NUMBER.fullmatch(word) and abs(number := float(word)) < 2**53:
        return int(number) if number.is_integer() else number
    return {"true": True, "false": False}.get(word.lower(), word)


def check_bytes(size: int) -> None:
    if size > limits.UPLOAD_BYTES:
        raise TooLargeError(
            f"The file, unpacked, is over the limit of {limits.UPLOAD_BYTES:,} bytes. Split it into several."
        )


def check_shape(rows: int, columns: int) -> None:
    if columns > limits.TABLE_COLUMNS:
        raise TooLargeError(
            f"The table has {columns:,} columns, and the limits are {limits.TABLE_COLUMNS:,} columns and "
            f"{limits.EXPERTS:,} experts. Leave some out, or use the long form."
        )
    check_cells(rows, columns)


def check_cells(rows: int, columns: int) -> None:
    if rows * columns > limits.TABLE_CELLS:
        raise TooLargeError(
            f"The table has {rows:,} rows of {columns:,} cells, and the limit is "
            f"{limits.TABLE_CELLS:,} cells. Split it into several files."
        )


def check_names(names: Sequence[str], kind: str) -> None:
    if long := [name for name in names if len(name) > limits.NAME_LENGTH]:
        raise InvalidError(f"The {kind} {quoted(long[:1])}… is over {limits.NAME_LENGTH} characters long.")


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def gist(name: str) -> str:
    """What `gam`, `GAM` and `gam.` share. They are far more likely to be one name mistyped than three names."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".\0")


def unnamed(column: int) -> str:
    """The name of a column that has none."""
    return f"column {column + 1}"


def numbered(count: int) -> str:
    return ", ".join(f"c{column}" for column in range(count))


def quoted(names: Sequence[object], most: int = 12) -> str:
    return ", ".join(f"{name!r:.80}" for name in names[:most]) + (", …" if len(names) > most else "")


@dataclass
class Grid:
    """A relation of `db`: `line`, then `c0`, `c1` and so on, one for each of `names`."""

    db: "DuckDBPyConnection"
    format: TableFormat
    names: list[str]
    usual_mark: str | None = "point"  # None where the format gives no reason to expect one.
    zones: dict[str, str] = field(default_factory=dict)  # The time zone of each column that stores one.
    missing: Sequence[str] = ()  # The user's own marks for a missing value.
    passed_over: dict[int, str] = field(default_factory=dict)  # By line, the rows that are no part of the table.
    relation: str = "cells"
    recorded: list[int] = field(default_factory=list)  # The columns of a session's record that hold predictions.
    declared: dict[str, str] = field(default_factory=dict)  # The types that a hub asks for, by column.
    models: set[str] = field(default_factory=set)  # Those of a hub's folder, read or not.
    scratch: Path = Path()  # A folder that lasts as long as the grid.

    def __post_init__(self) -> None:
        self.recorded = [column for column, name in enumerate(self.names) if name.startswith("prediction:")]
        self.names = [name.removeprefix("prediction:") or unnamed(column) for column, name in enumerate(self.names)]

    def redefine(self, columns: Sequence[tuple[str, str]], rest: str = "") -> None:
        """The grid gets these columns, each a name and SQL on the old ones. `rest` is SQL to follow `FROM`."""
        selected = ", ".join(f"{sql} AS n{column}" for column, (_, sql) in enumerate(columns))
        self.relation = (
            f"(FROM (SELECT line, {selected} FROM {self.relation} {rest}) AS _(line, {numbered(len(columns))}))"
        )
        self.names = [name for name, _ in columns]
        for cached in ("lines", "height", "types"):
            vars(self).pop(cached, None)

    def columns(self) -> list[tuple[str, str]]:
        """Each column's name and SQL, as `redefine` takes them."""
        return [(name, f"c{column}") for column, name in enumerate(self.names)]

    def stack_columns(self, stacked: list[int], name: str, value: str) -> None:
        """Each row becomes several, which hold the name and the value of one of these columns each."""
        names = ", ".join(literal(self.names[column]) for column in stacked)
        values = ", ".join(map(self._as_text, stacked))
        kept = [named for column, named in enumerate(self.columns()) if column not in stacked]
        self.redefine([*kept, (name, f"unnest([{names}])"), (value, f"unnest([{values}])")])

    @cached_property
    def gaps(self) -> list[str]:
        """Every text that means a missing value, in lower case."""
        return [*MISSING, *(tidy(mark).lower() for mark in self.missing)]

    @cached_property
    def lines(self) -> Ints:
        return self.fetch(f"SELECT line FROM {self.relation}")

    @cached_property
    def height(self) -> int:
        """The number of rows, without the memory that `lines` takes."""
        return int(self.fetch(f"SELECT count(*) FROM {self.relation}")[0])

    @cached_property
    def types(self) -> list[str]:
        return [str(kind) for kind in self.db.sql(f"FROM {self.relation}").types[1:]]

    def is_numeric(self, column: int) -> bool:
        return bool(NUMERIC_TYPE.fullmatch(self.types[column]))

    def fetch(self, query: str, *parameters: object) -> NDArray[Any]:
        (values,) = self.db.execute(query, parameters).fetchnumpy().values()
        return np.asarray(values)

    def stack(self, columns: Sequence[int], unit: str = "") -> str:
        """A query for the cells, row by row, in one column, so that an expression on them is planned only once.

        `raw` is a cell's text as it stands, and `cell` is that without spaces or a `unit` around it.
        """
        return f"SELECT raw, {_trimmed(unit)} AS cell FROM ({self._stacked(map(self._as_text, columns))})"

    def text(self, row: int, column: int) -> str:
        return str(self.fetch(f"SELECT cell FROM ({self.stack([column])}) LIMIT 1 OFFSET {row}")[0])

    def first_text(self, column: int) -> str:
        """The column's first cell that is not missing, if it has one."""
        query = f"SELECT cell FROM ({self.stack([column])}) WHERE lower(cell) NOT IN ? LIMIT 1"
        return "".join(self.fetch(query, self.gaps))

    def fault(self, row: int, column: int, problem: str) -> InvalidError:
        line, name, text = int(self.lines[row]), self.names[column], self.text(row, column)
        cell = quoted([text]) if text else "an empty cell"
        if text == UNSAVED:
            cell, problem = "the formula", "has no saved value. Recalculate the workbook in a spreadsheet, and save it."
        return InvalidError(f"Row {line}, column {quoted([name])}: {cell} {problem}", row=line, column=name)

    def refuse(self, bad: Mask, columns: Sequence[int], problem: str) -> None:
        """Report the file's first bad cell, if there is one. `bad` is [columns, rows]."""
        if bad.any():
            bad = bad.reshape(len(columns), -1)
            row = int(bad.any(axis=0).argmax())
            raise self.fault(row, columns[int(bad[:, row].argmax())], problem)

    def select(self, columns: Sequence[int], expression: str, unit: str = "") -> Floats:
        """An SQL expression of each cell that `stack` gives, as [columns, rows]."""
        return self._fetch_cells(columns, lambda batch: f"SELECT {expression} FROM ({self.stack(batch, unit)})")

    def numbers(self, columns: Sequence[int], mark: str | None, with_gaps: bool = True, unit: str = "") -> Floats:
        """[columns, rows], with NaN for a missing value and infinity for anything but a usable number.

        Without `with_gaps`, the user's marks for missing values do not count. A number may end in `unit`.
        """
        mark, gaps = mark or self._decimal_mark(columns, unit), self.gaps if with_gaps else MISSING

        def query(batch: Sequence[int]) -> str:
            if self.is_numeric(batch[0]):
                return self._stacked(f"coalesce(c{column}::DOUBLE, 'nan')" for column in batch)
            return _numbers_in(self._stacked(map(self._as_text, batch)), mark, gaps, unit)

        values = self._fetch_cells(columns, query)
        numeric_gaps = [float(gap) for gap in gaps if PLAIN_NUMBER.fullmatch(gap)]
        for cells in values:
            if numeric_gaps:
                cells[np.isin(cells, numeric_gaps)] = np.nan
            cells[(cells > limits.MAGNITUDE) | (cells < -limits.MAGNITUDE)] = np.inf
        return values

    def words(self, columns: Sequence[int], most: int | None = None) -> tuple[Ints, list[str]]:
        """Each cell's index among the distinct texts, as [columns, rows], and those texts in sorted order."""
        most, cells = most or limits.TABLE_WORDS, " UNION ALL ".join(map(self.stack, self._batches(columns)))
        distinct = f"SELECT DISTINCT coalesce(raw, '') FROM ({cells}) LIMIT {most + 1}"
        self.db.execute(f"CREATE OR REPLACE TEMP TYPE word AS ENUM ({distinct})")
        found = [tidy(word) for word in self.fetch("SELECT unnest(enum_range(NULL::word))::VARCHAR")]
        if len(found) > most:
            names = quoted([self.names[column] for column in columns])
            raise TooLargeError(f"There are more than {most:,} different names or labels in {names}.")
        index = {word: code for code, word in enumerate(sorted(set(found)))}
        codes = self.select(columns, "enum_code(coalesce(raw, '')::word)").astype(np.int64)
        return np.array([index[word] for word in found])[codes], list(index)

    def refuse_respellings(self, columns: Sequence[int], codes: Ints, words: list[str]) -> None:
        """Of the names that have one `gist`, the rarer spellings are refused."""
        counts = np.bincount(codes.ravel(), minlength=len(words))
        usual: dict[str, int] = {}
        for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
            first = usual.setdefault(gist(words[code]), code)
            if words[first] != words[code]:
                problem = f"is spelled {quoted([words[first]])} elsewhere. Use one spelling, or rename one."
                self.refuse(codes == code, columns, problem)

    def _as_text(self, column: int) -> str:
        # A stored NaN is how a column of floats marks a gap, unlike a NaN that is spelled out in text.
        floats = self.types[column] in ("FLOAT", "DOUBLE")
        return f"nullif(c{column}, 'nan')::VARCHAR" if floats else f"c{column}::VARCHAR"

    def _stacked(self, expressions: Iterable[str]) -> str:
        """A query for the values of these expressions, row by row, in the one column `raw`."""
        first, *others = expressions
        raw = f"unnest([{first}, {', '.join(others)}])" if others else first
        return f"SELECT {raw} AS raw FROM {self.relation}"

    def _batches(self, columns: Sequence[int]) -> Iterator[Sequence[int]]:
        """The columns for one query at a time. They are all typed as numbers, or none is."""
        size = min(max(1, BATCH_CELLS // len(self.lines)), BATCH_COLUMNS)
        for _, run in groupby(columns, self.is_numeric):
            alike = list(run)
            yield from (alike[start : start + size] for start in range(0, len(alike), size))

    def _fetch_cells(self, columns: Sequence[int], query: Callable[[Sequence[int]], str]) -> Floats:
        values, done = np.empty((len(columns), len(self.lines))), 0
        for batch in self._batches(columns):
            values[done : done + len(batch)] = self.fetch(query(batch)).reshape(-1, len(batch)).T
            done += len(batch)
        return values

    def _decimal_mark(self, columns: Sequence[int], unit: str) -> str:
        """The mark that the first cells show. A later cell that disagrees with it is a bad cell."""
        votes, doubtful = 0, None
        for batch in self._batches([column for column in columns if not self.is_numeric(column)]):
            marked = f"FROM ({self.stack(batch, unit)}) WHERE '.' IN cell OR ',' IN cell LIMIT 2000"
            query = f"SELECT cell, {_spelled_with('point')}, {_spelled_with('comma')} FROM ({marked})"
            for cell, point, comma in self.db.execute(query).fetchall():
                votes += point - comma
                either = point and comma and "e" not in cell.lower()
                if either and not doubtful and ("," in cell or not self.usual_mark):
                    doubtful = cell
        if doubtful and not votes:
            self.refuse(
                self.select(columns, f"cell = {literal(doubtful)}", unit=unit) > 0,
                columns,
                "may have a decimal mark or a thousands separator. Set `decimal` to `point` or `comma`.",
            )
        return "comma" if votes < 0 else "point"


def literal(text: str) -> str:
    """The text as an SQL literal, for the statements that take no parameters."""
    return f"decode(unhex('{text.encode().hex()}'))"


def _trimmed(unit: str) -> str:
    text = rf"regexp_replace(raw, '(\d)\s*{unit}\s*$', '\1')" if unit else "raw"
    return f"trim(coalesce({text}, ''))"


def _numbers_in(texts: str, mark: str, gaps: Sequence[str], unit: str) -> str:
    """A query for the number in each `raw` of the query `texts`. Plain numbers are spared the slow work on text."""

    def is_plain(text: str, number: str) -> str:
        """DuckDB's cast would also take `nan`, `1_0` and `+-1`."""
        return f"{mark == 'point'} AND isfinite({number}) AND '_' NOT IN {text} AND '+-' NOT IN {text}"

    groups = ("," if mark == "point" else ".") + SPACES
    cast = f"SELECT raw, try_cast(raw AS DOUBLE) AS number FROM ({texts})"
    others = f"SELECT number, if({is_plain('raw', 'number')}, NULL, {_trimmed(unit)}) AS cell FROM ({cast})"
    return f"""SELECT CASE
        WHEN cell IS NULL THEN number
        WHEN lower(cell) IN ({", ".join(map(literal, gaps))}) THEN 'nan'::DOUBLE
        WHEN {is_plain("cell", "try_cast(cell AS DOUBLE)")} OR regexp_full_match(cell, '[+-]?{SCIENTIFIC}')
            THEN coalesce(try_cast(cell AS DOUBLE), 'inf')
        WHEN {_spelled_with(mark)}
            THEN coalesce(try_cast(replace(regexp_replace(cell, '[{groups}]', '', 'g'), ',', '.') AS DOUBLE), 'inf')
        ELSE 'inf'::DOUBLE END FROM ({others})"""


def _spelled_with(mark: str) -> str:
    return f"regexp_full_match(cell, '{NUMBER_PATTERNS[mark]}')"
