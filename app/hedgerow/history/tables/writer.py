"""Write what was served: as CSV or Parquet, and for a panel also as JSON or as a hub's submission."""

import glob
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from hedgerow import limits
from hedgerow.contract.panels import AnswerFormat
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables.calendar import Calendar
from hedgerow.history.tables.files import connect
from hedgerow.history.tables.keyed import Forecasts, Keys
from hedgerow.history.tables.table import Floats, Ints
from hedgerow.tasks.base import Coded, Columns, by_name

BATCH_CELLS = 1_000_000
JSON_CELLS = 50_000
"""The cells that are written at a time. This bounds the memory and the time that the GIL is held."""
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
USUAL_TYPES = {"O": "VARCHAR", "U": "VARCHAR", "M": "TIMESTAMPTZ"}


class Typed(NamedTuple):
    """A column with its type in the file, as DuckDB names it."""

    values: Any
    type: str | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Answers:
    """What goes beside a panel's keys. Every array has one entry a row. NaN and None are empty cells, or null."""

    actions: Floats  # [row, level]
    levels: Sequence[float] | None = None
    numbers: dict[str, Floats] = field(default_factory=dict)  # Further columns, such as `low`, `high` and `outcome`.
    columns: dict[str, Any] = field(default_factory=dict)  # Further columns of flags, counts or words of our own.
    offsets: Floats | None = None  # [row, level]
    experts: Sequence[str] = ()
    weights: Floats | None = None  # [row, expert]
    predictions: Floats | None = None  # [row, level, expert]
    backfilled: Floats | None = None  # [row, level, expert]
    by_expert: dict[str, Any] = field(default_factory=dict)  # Words of our own, as [row, expert].


def write_table(parts: Iterable[Columns], path: Path, format: str) -> None:
    """The file appears whole or not at all. Parts are taken one at a time, and several wait on disk."""
    with connect(path.parent) as (db, folder):
        staged: list[str] = []
        batch: dict[str, Typed] = {}
        selected = ""

        def stage() -> None:
            staged.append(str(folder / f"{len(staged)}.parquet"))
            db.execute(f"COPY ({selected}) TO ? (COMPRESSION uncompressed)", staged[-1:])

        for following in _batches(parts, format):
            if batch:
                stage()
            batch = following
            db.register("batch", {f"c{place}": column.values for place, column in enumerate(batch.values())})
            casts = (f"c{n}{f'::{kind}' if kind else ''} AS c{n}" for n, (_, kind) in enumerate(batch.values()))
            selected = f"SELECT {', '.join(casts)} FROM batch"
        files: dict[str, Any] = {"whole": str(folder / "whole")}
        if staged:
            stage()  # A union with the last part would not keep the order of the rows.
            selected, files["parts"] = "FROM read_parquet($parts)", list(map(glob.escape, staged))
        named = ", ".join(f"c{place} AS {heading}" for place, heading in enumerate(_headings(batch)))
        groups = f", ROW_GROUP_SIZE {max(BATCH_CELLS // len(batch), 1)}" * (format == "parquet")
        db.execute(f"COPY (SELECT {named} FROM ({selected})) TO $whole (FORMAT {format}{groups})", files)
        (folder / "whole").replace(path)


def texts(values: Sequence[str], format: str) -> Any:
    """In CSV, an apostrophe keeps a spreadsheet from running text as a formula."""
    guard = "'" * (format == "csv")
    return np.array([guard * text.lstrip(" ").startswith(FORMULA_STARTS) + text for text in values], object)


def check_width(columns: int) -> None:
    if columns > limits.WRITTEN_COLUMNS:
        raise TooLargeError(f"The table would have over {limits.WRITTEN_COLUMNS:,} columns. Ask for JSON instead.")


def _batches(parts: Iterable[Columns], format: str) -> Iterator[dict[str, Typed]]:
    """Many short parts go together, since each statement costs milliseconds."""
    waiting: list[dict[str, Typed]] = []
    cells = 0
    for part in parts:
        check_width(len(part))
        if cells >= BATCH_CELLS:
            yield _joined(waiting)
            waiting, cells = [], 0
        waiting.append({name: _typed(column, format) for name, column in part.items()})
        cells += sum(len(column.values) for column in waiting[-1].values())
    yield _joined(waiting)


def _typed(column: Any, format: str) -> Typed:
    if isinstance(column, Coded):
        codes, choices = column
        is_text = any(isinstance(choice, str) for choice in choices)
        named = texts([str(choice) for choice in choices], format) if is_text else np.array(choices)
        column = np.ma.masked_array(named[np.nan_to_num(codes).astype(np.int64)], np.isnan(codes))
    return column if isinstance(column, Typed) else Typed(column, USUAL_TYPES.get(column.dtype.kind))


def _joined(parts: list[dict[str, Typed]]) -> dict[str, Typed]:
    def join(arrays: list[Any]) -> Any:
        return (np.ma.concatenate if np.ma.isMaskedArray(arrays[0]) else np.concatenate)(arrays)

    return {name: Typed(join([part[name].values for part in parts]), first.type) for name, first in parts[0].items()}


def _headings(names: Iterable[str]) -> Iterator[str]:
    """As SQL names. DuckDB takes those that differ only in letter case for one, so the later ones are numbered."""
    seen: Counter[str] = Counter()
    for name in names:
        seen[name.lower()] += 1
        number = f" ({seen[name.lower()]})" * (seen[name.lower()] > 1)
        yield '"' + name.replace('"', '""').replace("\0", r"\0") + number + '"'


def check_format(keys: Keys, format: AnswerFormat) -> None:
    """Call this before serving, so that a call that cannot be answered changes nothing."""
    if format.startswith("hubverse") and keys.hub is None:
        raise InvalidError("`format`: a submission needs forecasts in a hub's layout. Ask for `csv` or `parquet`.")


def write_answer(
    keys: Keys, answers: Answers, path: Path, format: AnswerFormat, extra: Mapping[str, Any] | None = None
) -> None:
    """JSON is `{"rows": [...]}` with the `extra` fields. `hubverse` is a submission in CSV."""
    check_format(keys, format)
    if format == "json":
        with path.open("wb") as file:
            file.writelines(_json(keys, answers, extra))
    else:
        columns = _submission if format.startswith("hubverse") else _table
        file_format = "parquet" if format.endswith("parquet") else "csv"
        write_table([columns(keys, answers, file_format)], path, file_format)


def write_stacked(keys: Keys, by_algorithm: dict[str, Answers], path: Path, format: str) -> None:
    """One table with every algorithm's rows. A column that only some algorithms have is empty for the others."""
    tables = [
        {"algorithm": texts([name], format).repeat(len(keys)), **_table(keys, answers, format)}
        for name, answers in by_algorithm.items()
    ]
    widest = max(tables, key=len)
    empty = dict.fromkeys(widest, np.full(len(keys), np.nan))
    write_table((empty | table for table in tables), path, format)


def answer_bytes(keys: Keys, answers: Answers, extra: Mapping[str, Any] | None = None) -> bytes:
    """The answer in JSON."""
    return b"".join(_json(keys, answers, extra))


def answer_rows(keys: Keys, answers: Answers, rows: Ints | slice = slice(None)) -> list[dict[str, Any]]:
    """Quantiles are lists, with one value a level. What is given by expert leaves out those who have none."""

    def plain(values: Any) -> Any:
        values = values[rows]
        return np.where(values != values, np.array(None), values).tolist()

    def by_level(values: Floats) -> Any:
        return plain(values if answers.levels else values[..., 0])

    def by_expert(values: list[list[Any]]) -> list[dict[str, Any]]:
        nothing = None, [None] * answers.actions.shape[1]
        return [{name: x for name, x in zip(answers.experts, row, strict=True) if x not in nothing} for row in values]

    names, spell = keys.series_names, keys.calendar.spell
    columns = {"series": [names[code] for code in keys.series[rows].tolist()]} if names != [""] else {}
    columns |= {"cutoff": spell(keys.cutoffs[rows]), "time": spell(keys.times[rows])}
    columns["action"] = by_level(answers.actions)
    columns |= {name: plain(values) for name, values in (answers.numbers | answers.columns).items()}
    if answers.offsets is not None:
        columns["offset"] = by_level(answers.offsets)
    if answers.weights is not None:
        columns["weights"] = by_expert(plain(answers.weights))
    for name, values in (("predictions", answers.predictions), ("backfilled", answers.backfilled)):
        if values is not None:
            columns[name] = by_expert(by_level(values.swapaxes(1, 2)))
    columns |= {name: by_expert(plain(words)) for name, words in answers.by_expert.items()}
    # With these, a page of the record is a table that can be backtested.
    columns |= {name: plain(values) for name, values in _by_expert("prediction", answers.predictions, answers).items()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _json(keys: Keys, answers: Answers, extra: Mapping[str, Any] | None) -> Iterator[bytes]:
    size = max(JSON_CELLS // (4 + 2 * answers.actions.shape[1] + len(answers.experts)), 1)
    yield b'{"rows":['
    for start in range(0, len(keys), size):
        yield b"," * (start > 0) + orjson.dumps(answer_rows(keys, answers, slice(start, start + size)))[1:-1]
    fields = dict(extra or {})
    if isinstance(keys, Forecasts) and keys.reading.skipped:
        fields |= keys.reading.model_dump(include={"skipped", "passed_over"})
    yield b"]," + orjson.dumps(fields)[1:] if fields else b"]}"


def _by_level(name: str, values: Floats, levels: Sequence[float] | None) -> Columns:
    return by_name(name, levels, values) if levels else {name: values[:, 0]}


def _by_expert(prefix: str, values: Floats | None, answers: Answers) -> Columns:
    columns: Columns = {}
    if values is not None:
        for place, expert in enumerate(answers.experts):
            columns |= _by_level(f"{prefix}:{expert}", values[:, :, place], answers.levels)
    return columns


def _table(keys: Keys, answers: Answers, format: str) -> Columns:
    columns = {"series": texts(keys.series_names, format)[keys.series]} if keys.series_names != [""] else {}
    columns["cutoff"] = _times(keys.calendar, keys.cutoffs, format)
    columns["time"] = _times(keys.calendar, keys.times, format)
    columns |= _by_level("action", answers.actions, answers.levels) | answers.numbers | answers.columns
    if answers.offsets is not None:
        columns |= _by_level("offset", answers.offsets, answers.levels)
    columns |= _by_expert("prediction", answers.predictions, answers)
    backfilled = _by_expert("backfilled", answers.backfilled, answers)
    columns |= {name: values for name, values in backfilled.items() if not np.isnan(values).all()}
    if answers.weights is not None:
        columns |= by_name("weight", answers.experts, answers.weights)
    for prefix, words in answers.by_expert.items():
        columns |= by_name(prefix, answers.experts, words)
    return columns


def _submission(keys: Keys, answers: Answers, format: str) -> Columns:
    """The hub's task ids, then `output_type`, `output_type_id` and `value`, with one line a level."""
    rows, levels = np.nonzero(~np.isnan(answers.actions))
    keys, hub = keys.take(rows), keys.hub
    assert hub is not None
    assert keys.hub_rounds is not None
    parts = zip(keys.layout.series_columns, zip(*map(keys.layout.parts, keys.series_names), strict=True), strict=True)
    # A hub writes a missing value as NA in CSV, and as a null in Parquet. A mean or a median has no level.
    missing = "NA" if format == "csv" else None
    cells: Columns = {name: texts(values, format) for name, values in parts}
    cells = {name: np.where(words == "NA", np.array(missing), words)[keys.series] for name, words in cells.items()}
    cells[hub.round_column.casefold()] = _times(keys.calendar, keys.hub_rounds, format).values
    cells[hub.time_column.casefold()] = _times(keys.calendar, keys.times, format).values
    cells["horizon"] = keys.hub_horizons
    cells["output_type"] = np.full(len(rows), hub.output_type, object)
    cells["output_type_id"] = np.array(list(map(str, answers.levels)) if answers.levels else [missing], object)[levels]
    cells["value"] = answers.actions[rows, levels]
    # In CSV, only numbers that must be whole show their type.
    types = {name: kind if format != "csv" or name == "value" else "VARCHAR" for name, kind in hub.types.items()}
    return {name: Typed(cells[name.casefold()], kind) for name, kind in types.items()}


def _times(calendar: Calendar, times: Ints, format: str) -> Typed:
    if calendar.kind == "number":
        return Typed(times, None)
    if format == "csv":
        distinct = np.unique(times)
        return Typed(np.array(calendar.spell(distinct), object)[np.searchsorted(distinct, times)], "VARCHAR")
    kind = "DATE" if calendar.holds_days(times) else "TIMESTAMPTZ" if calendar.kind == "instant" else "TIMESTAMP"
    return Typed(times.astype("M8[us]"), kind)
