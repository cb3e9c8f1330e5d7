"""Read the few JSON records that a running job sends, without the 40 ms that it takes to set up a table reader.

Only what can be read in one way is taken here. For anything else, and for every fault, the answer is None, and the
general reader decides.
"""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from hedgerow import limits
from hedgerow.contract.tables import Reading, TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.keyed import Forecasts, Outcomes
from hedgerow.history.tables.keys import with_constants
from hedgerow.history.tables.layout import Layout
from hedgerow.history.tables.steps import refuse_between_periods
from hedgerow.history.tables.table import Floats, Ints

MOST_BYTES = 2**16
PLAIN_NAME = re.compile(rf"[!-~]([ -~]{{0,{limits.NAME_LENGTH - 2}}}[!-~])?")
PLAIN_TIME = re.compile(r"(19|20)\d\d-\d\d-\d\d(T\d\d:\d\d:\d\d(Z|[+-]\d\d:\d\d)?)?")

Records = list[dict[str, Any]]


class _NotPlainError(Exception):
    pass


def short_outcomes(body: bytes, options: TableOptions, layout: Layout | None) -> Outcomes | None:
    try:
        records, layout = _records(body, options, layout, ["time"], ["outcome"])
        (names, series), times = _series(records), _times(records, "time", layout)
        values = _numbers(records, ["outcome"])[:, 0]
        _require(not np.isnan(values).any() and _are_distinct(series, times))
    except (_NotPlainError, InvalidError):
        return None
    lines = np.arange(1, len(records) + 1)
    outcomes = Outcomes(
        layout=layout, series_names=names, series=series, times=times, values=values, as_of=None, lines=lines
    )
    return outcomes.take(np.lexsort((times, series)))


def short_forecasts(
    body: bytes, options: TableOptions, levels: Sequence[float] | None, layout: Layout | None, known: Sequence[str]
) -> Forecasts | None:
    """`known` are the session's experts."""
    suffixes = [f":{level}" for level in levels] if levels else [""]
    try:
        columns = {expert + suffix for expert in known for suffix in suffixes}
        records, layout = _records(body, options, layout, ["cutoff", "time"], columns)
        names, series = _series(records)
        cutoffs, times = _times(records, "cutoff", layout), _times(records, "time", layout)
        given = {name for record in records for name, value in record.items() if value is not None}
        experts = sorted(expert for expert in known if any(expert + suffix in given for suffix in suffixes))
        _require(len(records) * len(suffixes) * len(experts) <= MOST_BYTES)
        predictions = _numbers(records, [expert + suffix for suffix in suffixes for expert in experts])
        horizons, lines = layout.calendar.horizons(cutoffs, times), np.arange(1, len(records) + 1)
        _require((times > cutoffs).all() and horizons.max() <= limits.PANEL_HORIZON)
        _require(not np.isnan(predictions).all(axis=1).any() and _are_distinct(series, cutoffs, times))
        refuse_between_periods(layout.calendar, times, lines)
    except (_NotPlainError, InvalidError):
        return None
    reading = Reading(
        format="json",
        form="wide",
        task="quantiles" if levels else "forecast",
        time="time",
        outcome=None,
        experts=experts,
        labels=None,
        levels=list(levels) if levels else None,
        series=len(names),
        periods=len(set(cutoffs.tolist())),
        rows=len(records),
        open_periods=0,
        block=None,
        delay=0,
        skipped={},
        ignored=[name for name in {name: 0 for record in records for name in record} if name not in given],
        resorted=False,
        options=options.model_dump(exclude_defaults=True),
        period=layout.calendar.period,
    )
    return Forecasts(
        layout=with_constants(layout, names),
        series_names=names,
        series=series,
        cutoffs=cutoffs,
        times=times,
        task=reading.task,
        horizons=horizons,
        experts=experts,
        levels=reading.levels,
        predictions=predictions.reshape(len(records), len(suffixes), len(experts)),
        outcomes=None,
        lines=lines,
        reading=reading,
    )


def small_body(table: Path | bytes) -> bytes:
    """Nothing for a large file or a folder."""
    if isinstance(table, bytes):
        return table
    return table.read_bytes() if table.is_file() and table.stat().st_size <= MOST_BYTES else b""


def _require(condition: object) -> None:
    if not condition:
        raise _NotPlainError


def _records(
    body: bytes, options: TableOptions, layout: Layout | None, times: list[str], values: Collection[str]
) -> tuple[Records, Layout]:
    """Records that have every key, and nothing else but some of `values`."""
    if layout is None or layout.calendar.period is None or layout.series_columns not in ((), ("series",)):
        raise _NotPlainError
    _require(not options.model_dump(include=set(TableOptions.model_fields), exclude_defaults=True))
    _require(len(body) <= MOST_BYTES)
    try:
        records = orjson.loads(body)
    except orjson.JSONDecodeError:
        raise _NotPlainError from None
    keys = {*layout.series_columns, *times}
    allowed = keys | set(values)
    _require(isinstance(records, list) and records)
    _require(all(isinstance(record, dict) and keys <= record.keys() <= allowed for record in records))
    return records, layout


def _series(records: Records) -> tuple[list[str], Ints]:
    if "series" not in records[0]:
        return [""], np.zeros(len(records), np.int64)
    given = [record.get("series") for record in records]
    _require(all(isinstance(name, str) and PLAIN_NAME.fullmatch(name) for name in given))
    names, series = np.unique(np.array(given), return_inverse=True)
    _require(len({name.lower().rstrip(".") for name in names}) == len(names))  # Two spellings of one name.
    return names.tolist(), series


def _times(records: Records, column: str, layout: Layout) -> Ints:
    given, calendar = [record[column] for record in records], layout.calendar
    if calendar.kind == "number":
        _require(all(type(time) is int and abs(time) < 2**53 for time in given))
        return np.array(given, np.int64)
    _require(all(isinstance(time, str) and PLAIN_TIME.fullmatch(time) for time in given))
    parsed = {time: calendar.parse(time) for time in set(given)}
    return np.array([parsed[time] for time in given], np.int64)


def _numbers(records: Records, columns: list[str]) -> Floats:
    cells = [record.get(column) for record in records for column in columns]
    _require(all(cell is None or (type(cell) in (int, float) and abs(cell) <= limits.MAGNITUDE) for cell in cells))
    return np.array(cells, float).reshape(len(records), len(columns))


def _are_distinct(*keys: Ints) -> bool:
    return len(set(zip(*(key.tolist() for key in keys), strict=True))) == len(keys[0])
