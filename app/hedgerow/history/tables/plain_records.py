"""Read the few plain records that a running job sends to a panel, as JSON or CSV, without a file or a database.

Only what can be read in one way is taken here. For anything else, and for every fault, the answer is None, and the
general reader decides.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import orjson

from hedgerow import limits
from hedgerow.contract.tables import Reading, TableFormat, TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.forecasts import SeriesTimes
from hedgerow.history.tables.grid import PLAIN_NUMBER, gist
from hedgerow.history.tables.keyed import Forecasts, Layout, Outcomes
from hedgerow.history.tables.table import Floats, Ints

MOST_BYTES = 2**16
PLAIN_CSV = re.compile(rb"[ !#-~\r\n]+")  # Printable ASCII, without quotes.
PLAIN_NAME = re.compile(rf"[!-~]([ -~]{{0,{limits.NAME_LENGTH - 2}}}[!-~])?")
PLAIN_TIME = re.compile(r"(19|20)\d\d-\d\d-\d\d([T ]\d\d:\d\d:\d\d(Z|[+-]\d\d:\d\d)?)?")
NIXTLA_NAMES = {"ds": "time", "y": "outcome"}
TABLE_OPTIONS = frozenset(TableOptions.model_fields)


def short_outcomes(body: bytes, options: TableOptions, layout: Layout | None) -> Outcomes | None:
    try:
        table = _Records.parse(body, options, layout, ["time"], ["outcome"])
        (names, series), times = table.series(), table.times("time")
        values = table.numbers(["outcome"])[:, 0]
        _require(len({*zip(series, times, strict=True)}) == len(times))
    except (ValueError, InvalidError):
        return None
    outcomes = Outcomes(
        layout=table.layout,
        series_names=names,
        series=np.array(series),
        times=np.array(times),
        values=values,
        as_of=None,
        lines=table.lines(),
    )
    return outcomes.take(np.lexsort((times, series)))


def short_forecasts(
    body: bytes, options: TableOptions, levels: Sequence[float] | None, layout: Layout | None, known: Sequence[str]
) -> Forecasts | None:
    """`known` are the session's experts."""
    suffixes = [f":{level}" for level in levels] if levels else [""]
    try:
        columns = {expert + suffix for expert in known for suffix in suffixes}
        table = _Records.parse(body, options, layout, ["cutoff", "time"], columns)
        (names, series), cutoffs, times = table.series(), table.times("cutoff"), table.times("time")
        _require(len({*zip(series, cutoffs, times, strict=True)}) == len(times))
        given = {name for record in table.records for name, value in record.items() if value is not None}
        experts = sorted(expert for expert in known if any(expert + suffix in given for suffix in suffixes))
        _require(len(times) * len(suffixes) * len(experts) <= MOST_BYTES)
        predictions = table.numbers([expert + suffix for suffix in suffixes for expert in experts])
        layout, own = table.layout, SeriesTimes(np.array(series), np.array(times))
        if layout.calendar.runs:
            layout = layout.model_copy(update={"calendar": layout.calendar.with_steps(times)})
        horizons = np.maximum(own.horizons(layout.calendar, np.array(cutoffs)) - layout.horizon_number(0), 1)
        _require(max(horizons.tolist()) <= limits.PANEL_HORIZON)
    except (ValueError, InvalidError):
        return None
    reading = Reading(
        format=table.format,
        form="wide",
        task="quantiles" if levels else "forecast",
        experts=experts,
        series=len(names),
        periods=len(set(cutoffs)),
        rows=len(times),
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
        predictions=predictions.reshape(len(times), len(suffixes), len(experts)),
        outcomes=None,
        lines=table.lines(),
        reading=reading,
    )


@dataclass
class _Records:
    """Every method raises ValueError where the records are not plain."""

    records: list[dict[str, Any]]
    format: TableFormat
    layout: Layout

    @classmethod
    def parse(
        cls, body: bytes, options: TableOptions, layout: Layout | None, times: list[str], values: Collection[str]
    ) -> Self:
        """Records that have their series and these `times`, and nothing else but some of `values`."""
        if layout is None or layout.calendar.period is None or len(layout.series_columns) > 1 or len(body) > MOST_BYTES:
            raise ValueError
        # A job may repeat the period that the panel counts in. Any other option needs the general reader.
        period = None if layout.calendar.runs else layout.calendar.period
        for name in options.model_fields_set & TABLE_OPTIONS:
            value = getattr(options, name)
            _require(value == period if name == "period" and value else value in (None, [], False))
        _require(options.first_horizon is None)

        is_json = body.lstrip().startswith((b"[", b"{"))
        records = orjson.loads(body) if is_json else _csv_records(body, layout.series_columns)
        _require(isinstance(records, list) and records and all(isinstance(record, dict) for record in records))
        if "ds" in records[0] and all(record.keys().isdisjoint(NIXTLA_NAMES.values()) for record in records):
            records = [{NIXTLA_NAMES.get(name, name): value for name, value in record.items()} for record in records]
        keys = {*layout.series_columns, *times}
        allowed = keys.union(values)
        _require(all(keys <= record.keys() <= allowed for record in records))
        return cls(records, "json" if is_json else "csv", layout)

    def lines(self) -> Ints:
        first = 2 if self.format == "csv" else 1
        return np.arange(first, first + len(self.records))

    def series(self) -> tuple[list[str], list[int]]:
        """The sorted names, and each record's place among them."""
        if not self.layout.series_columns:
            return [""], [0] * len(self.records)
        given = [record[self.layout.series_columns[0]] for record in self.records]
        _require(all(isinstance(name, str) and PLAIN_NAME.fullmatch(name) for name in given))
        places = {name: place for place, name in enumerate(sorted(set(given)))}
        _require(len(set(map(gist, places))) == len(places))  # No name has two spellings.
        return list(places), [places[name] for name in given]

    def times(self, column: str) -> list[int]:
        given, calendar = [record[column] for record in self.records], self.layout.calendar
        if calendar.kind == "number":
            _require(all(type(time) is int and abs(time) < 2**53 for time in given))
            return given
        _require(all(isinstance(time, str) and PLAIN_TIME.fullmatch(time) for time in given))
        parsed = {time: calendar.parse(time) for time in set(given)}
        return [parsed[time] for time in given]

    def numbers(self, columns: list[str]) -> Floats:
        """[records, columns]. Each record must have at least one."""
        rows = [[record.get(column) for column in columns] for record in self.records]
        _require(all(row.count(None) < len(row) for row in rows))
        cells = (cell for row in rows for cell in row if cell is not None)
        _require(all(type(cell) in (int, float) and abs(cell) <= limits.MAGNITUDE for cell in cells))
        return np.array(rows, float)


def _csv_records(body: bytes, text_columns: Collection[str]) -> list[dict[str, Any]]:
    """The rows as JSON would give them."""

    def value(name: str, cell: str) -> Any:
        return orjson.loads(cell) if name not in text_columns and PLAIN_NUMBER.fullmatch(cell) else cell or None

    _require(PLAIN_CSV.fullmatch(body))
    header, *rows = (line.split(",") for line in body.decode().splitlines())
    _require(len(set(header)) == len(header))
    return [{name: value(name, cell) for name, cell in zip(header, row, strict=True)} for row in rows]


def _require(condition: object) -> None:
    if not condition:
        raise ValueError
