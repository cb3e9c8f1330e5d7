"""Read the few rows that a running job sends, from memory, without the 40 ms that it takes to set up a table reader.

Only what can be read in one way is taken here. For anything else, and for every fault, the answer is None, and the
general reader decides.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import orjson

from hedgerow import limits
from hedgerow.contract.tables import Reading, TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.forecasts import SeriesTimes
from hedgerow.history.tables.keyed import Forecasts, Layout, Outcomes
from hedgerow.history.tables.table import Floats

MOST_BYTES = 2**16
PLAIN_NAME = re.compile(rf"[!-~]([ -~]{{0,{limits.NAME_LENGTH - 2}}}[!-~])?")
PLAIN_TIME = re.compile(r"(19|20)\d\d-\d\d-\d\d([T ]\d\d:\d\d:\d\d(Z|[+-]\d\d:\d\d)?)?")
NIXTLA_NAMES = {"ds": "time", "y": "outcome"}
TABLE_OPTIONS = frozenset(TableOptions.model_fields)

Records = list[dict[str, Any]]


def short_outcomes(body: bytes, options: TableOptions, layout: Layout | None) -> Outcomes | None:
    try:
        records, layout = _records(body, options, layout, ["time"], ["outcome"])
        (names, series), times = _series(records, layout), _times(records, "time", layout)
        values = _numbers(records, ["outcome"])[:, 0]
        _require(len({*zip(series, times, strict=True)}) == len(records))
    except (ValueError, InvalidError):
        return None
    order = np.lexsort((times, series))
    return Outcomes(
        layout=layout,
        series_names=names,
        series=np.array(series)[order],
        times=np.array(times)[order],
        values=values[order],
        as_of=None,
        lines=order + 1,
    )


def short_forecasts(
    body: bytes, options: TableOptions, levels: Sequence[float] | None, layout: Layout | None, known: Sequence[str]
) -> Forecasts | None:
    """`known` are the session's experts."""
    suffixes = [f":{level}" for level in levels] if levels else [""]
    try:
        columns = {expert + suffix for expert in known for suffix in suffixes}
        records, layout = _records(body, options, layout, ["cutoff", "time"], columns)
        names, series = _series(records, layout)
        cutoffs, times = _times(records, "cutoff", layout), _times(records, "time", layout)
        given = {name for record in records for name, value in record.items() if value is not None}
        experts = sorted(expert for expert in known if any(expert + suffix in given for suffix in suffixes))
        _require(len(records) * len(suffixes) * len(experts) <= MOST_BYTES)
        predictions = _numbers(records, [expert + suffix for suffix in suffixes for expert in experts])
        _require(len({*zip(series, cutoffs, times, strict=True)}) == len(records))
        if layout.calendar.runs:
            layout = layout.model_copy(update={"calendar": layout.calendar.with_steps(times)})
        own = SeriesTimes(np.array(series), np.array(times))
        horizons = np.maximum(own.horizons(layout.calendar, np.array(cutoffs)) - layout.horizon_number(0), 1)
        _require(max(horizons.tolist()) <= limits.PANEL_HORIZON)
    except (ValueError, InvalidError):
        return None
    reading = Reading(
        format="json",
        form="wide",
        task="quantiles" if levels else "forecast",
        experts=experts,
        series=len(names),
        periods=len(set(cutoffs)),
        rows=len(records),
    )
    return Forecasts(
        layout=layout.shared_by(names),
        series_names=names,
        series=own.series,
        cutoffs=np.array(cutoffs),
        times=own.times,
        task=reading.task,
        horizons=horizons,
        experts=experts,
        levels=list(levels) if levels else None,
        predictions=predictions.reshape(len(records), len(suffixes), len(experts)),
        outcomes=None,
        lines=np.arange(1, len(records) + 1),
        reading=reading,
    )


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _records(
    body: bytes, options: TableOptions, layout: Layout | None, times: list[str], values: Collection[str]
) -> tuple[Records, Layout]:
    """Records that have every key, and nothing else but some of `values`."""
    if layout is None or layout.calendar.period is None or len(layout.series_columns) > 1 or len(body) > MOST_BYTES:
        raise ValueError
    stated = {name: getattr(options, name) for name in options.model_fields_set & TABLE_OPTIONS}
    _require(
        all(
            value in (None, [], False) or (name, value) == ("period", layout.calendar.period)
            for name, value in stated.items()
        )
    )
    _require(not (options.period and layout.calendar.runs) and options.first_horizon is None)
    records, keys = orjson.loads(body), {*layout.series_columns, *times}
    _require(isinstance(records, list) and records and all(isinstance(record, dict) for record in records))
    if "ds" in records[0] and all(record.keys().isdisjoint(NIXTLA_NAMES.values()) for record in records):
        records = [{NIXTLA_NAMES.get(name, name): value for name, value in record.items()} for record in records]
    allowed = keys.union(values)
    _require(all(keys <= record.keys() <= allowed for record in records))
    return records, layout


def _series(records: Records, layout: Layout) -> tuple[list[str], list[int]]:
    if not layout.series_columns:
        return [""], [0] * len(records)
    given = [record[layout.series_columns[0]] for record in records]
    _require(all(isinstance(name, str) and PLAIN_NAME.fullmatch(name) for name in given))
    places = {name: place for place, name in enumerate(sorted(set(given)))}
    _require(len({name.lower().rstrip(".") for name in places}) == len(places))  # Two spellings of one name.
    return list(places), [places[name] for name in given]


def _times(records: Records, column: str, layout: Layout) -> list[int]:
    given, calendar = [record[column] for record in records], layout.calendar
    if calendar.kind == "number":
        _require(all(type(time) is int and abs(time) < 2**53 for time in given))
        return given
    _require(all(isinstance(time, str) and PLAIN_TIME.fullmatch(time) for time in given))
    parsed = {time: calendar.parse(time) for time in set(given)}
    return [parsed[time] for time in given]


def _numbers(records: Records, columns: list[str]) -> Floats:
    """Each record has at least one."""
    rows = [[record.get(column) for column in columns] for record in records]
    _require(all(row.count(None) < len(row) for row in rows))
    cells = (cell for row in rows for cell in row if cell is not None)
    _require(all(type(cell) in (int, float) and abs(cell) <= limits.MAGNITUDE for cell in cells))
    return np.array(rows, float)
