"""Write what a panel served: as JSON, as a table, or as a hub's submission."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import orjson

from hedgerow.contract.panels import AnswerFormat
from hedgerow.errors import InvalidError
from hedgerow.history.tables.calendar import Calendar
from hedgerow.history.tables.files import connect
from hedgerow.history.tables.keyed import Keys
from hedgerow.history.tables.table import Floats, Ints
from hedgerow.history.tables.writer import check_width, headings, texts
from hedgerow.tasks.columns import by_name

JSON_CELLS = 50_000  # Written at a time, which bounds the memory and the time that the GIL is held.

Column = tuple[Any, str]
"""An array, and the SQL that makes a table's column of it. `{}` stands for the array."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Answers:
    """What goes beside the keys. Every array has one entry a row, and NaN is written as an empty cell or null."""

    actions: Floats  # [row, level]
    levels: Sequence[float] | None = None
    numbers: dict[str, Floats] = field(default_factory=dict)  # Further columns, such as `low`, `high` and `outcome`.
    offsets: Floats | None = None  # [row, level]
    weights: Floats | None = None  # [row, expert]
    experts: Sequence[str] = ()


def answer_rows(keys: Keys, answers: Answers, rows: Ints | slice = slice(None)) -> list[dict[str, Any]]:
    """Quantiles are lists, with one value a level. `weights` are by name, and leave out an expert with NaN."""
    keys = keys.take(rows)

    def plain(values: Floats) -> Any:
        return np.where(np.isnan(values[rows]), None, values[rows]).tolist()  # type: ignore[call-overload]

    def by_level(values: Floats) -> Any:
        return plain(values if answers.levels else values[:, 0])

    columns = {"series": [keys.series_names[code] for code in keys.series.tolist()]} if _is_named(keys) else {}
    columns |= {"cutoff": keys.calendar.spell(keys.cutoffs), "time": keys.calendar.spell(keys.times)}
    columns |= {
        "action": by_level(answers.actions),
        **{name: plain(values) for name, values in answers.numbers.items()},
    }
    if answers.offsets is not None:
        columns["offset"] = by_level(answers.offsets)
    if answers.weights is not None:
        weights = (zip(answers.experts, row, strict=True) for row in plain(answers.weights))
        columns["weights"] = [{name: weight for name, weight in row if weight is not None} for row in weights]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def write_answer(keys: Keys, answers: Answers, path: Path, format: AnswerFormat) -> None:
    """JSON is `{"rows": [...]}`. `hubverse` is a submission in CSV, for forecasts that came in a hub's layout."""
    if format == "json":
        with path.open("wb") as file:
            file.writelines(_json(keys, answers))
    elif format in ("csv", "parquet"):
        _write(_table(keys, answers, format), path, format)
    else:
        check_format(keys, format)
        file_format = "csv" if format == "hubverse" else "parquet"
        _write(_submission(keys, answers, file_format), path, file_format)


def write_stacked(keys: Keys, by_algorithm: dict[str, Answers], path: Path, format: str) -> None:
    """One table with every algorithm's rows. A column that only some algorithms have is empty for the others."""
    tables = [_table(keys, answers, format) for answers in by_algorithm.values()]
    columns = {"algorithm": _texts(list(by_algorithm), np.arange(len(tables)).repeat(len(keys)), format)}
    empty = _numbers(np.full(len(keys), np.nan))
    for name, (_, sql) in max(tables, key=len).items():
        columns[name] = np.concatenate([table.get(name, empty)[0] for table in tables]), sql
    with TemporaryDirectory(dir=path.parent) as folder:
        _write(columns, Path(folder, "whole"), format)
        Path(folder, "whole").replace(path)


def check_format(keys: Keys, format: AnswerFormat) -> None:
    """Call this before serving, so that a call that cannot be answered changes nothing."""
    if format.startswith("hubverse") and keys.hub is None:
        raise InvalidError("`format`: a submission needs forecasts in a hub's layout. Ask for `csv` or `parquet`.")


def _is_named(keys: Keys) -> bool:
    return keys.series_names != [""]


def _json(keys: Keys, answers: Answers) -> Iterator[bytes]:
    size = max(JSON_CELLS // (4 + 2 * answers.actions.shape[1] + len(answers.experts)), 1)
    yield b'{"rows":['
    for start in range(0, len(keys), size):
        yield b"," * (start > 0) + orjson.dumps(answer_rows(keys, answers, slice(start, start + size)))[1:-1]
    yield b"]}"


def _table(keys: Keys, answers: Answers, format: str) -> dict[str, Column]:
    def by_level(name: str, values: Floats) -> dict[str, Any]:
        return by_name(name, answers.levels, values) if answers.levels else {name: values[:, 0]}

    numbers = by_level("action", answers.actions) | answers.numbers
    if answers.offsets is not None:
        numbers |= by_level("offset", answers.offsets)
    if answers.weights is not None:
        numbers |= by_name("weight", answers.experts, answers.weights)
    columns = {"series": _texts(keys.series_names, keys.series, format)} if _is_named(keys) else {}
    columns["cutoff"] = _times(keys.calendar, keys.cutoffs, format)
    columns["time"] = _times(keys.calendar, keys.times, format)
    return columns | {name: _numbers(values) for name, values in numbers.items()}


def _submission(keys: Keys, answers: Answers, format: str) -> dict[str, Column]:
    """The hub's task ids, then `output_type`, `output_type_id` and `value`, with one line a level."""
    assert keys.hub is not None
    rows, levels = np.nonzero(~np.isnan(answers.actions))
    hub, keys = keys.hub, keys.take(rows)
    assert keys.hub_rounds is not None
    parts = zip(*map(keys.layout.parts, keys.series_names), strict=True)
    known = {
        name: _texts(values, keys.series, format)
        for name, values in zip(keys.layout.series_columns, parts, strict=True)
    }
    known[hub.round_column.casefold()] = _times(keys.calendar, keys.hub_rounds, format)
    known["target_end_date"] = _times(keys.calendar, keys.times, format)
    known["horizon"] = keys.hub_horizons, "{}::INTEGER"
    # A mean or a median has no level, which a hub's CSV files write as NA.
    level: Column = levels, "'NA'" if format == "csv" else "NULL::DOUBLE"
    return {name: known[name.casefold()] for name in hub.columns} | {
        "output_type": _texts([hub.output_type], np.zeros_like(rows), format),
        "output_type_id": _numbers(np.array(answers.levels)[levels]) if answers.levels else level,
        "value": _numbers(answers.actions[rows, levels]),
    }


def _texts(names: Sequence[str], codes: Ints, format: str) -> Column:
    return texts(names, format)[codes], "{}::VARCHAR"


def _numbers(values: Floats) -> Column:
    return np.ascontiguousarray(values), "nullif({}, 'nan')"


def _times(calendar: Calendar, times: Ints, format: str) -> Column:
    if calendar.kind == "number":
        return times, "{}"
    if calendar.holds_days(times):
        return times, "make_timestamp({})::DATE"
    if format == "csv":
        return np.array(calendar.spell(times), object), "{}::VARCHAR"
    return times, "make_timestamptz({})" if calendar.kind == "instant" else "make_timestamp({})"


def _write(columns: dict[str, Column], path: Path, format: str) -> None:
    check_width(len(columns))
    with connect() as (db, _):
        db.register("answer", {f"c{place}": array for place, (array, _) in enumerate(columns.values())})
        named = enumerate(zip(columns.values(), headings(columns), strict=True))
        selected = ", ".join(f"{sql.format(f'c{place}')} AS {heading}" for place, ((_, sql), heading) in named)
        db.execute(f"COPY (SELECT {selected} FROM answer) TO ? (FORMAT {format})", [str(path.absolute())])
