"""Read model outputs in the hubverse's layout as a long table, and find their cutoffs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hedgerow import limits
from hedgerow.contract.base import TaskName
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables.calendar import Calendar
from hedgerow.history.tables.files import reading
from hedgerow.history.tables.folders import OUTPUT_COLUMNS, literal
from hedgerow.history.tables.grid import Grid, quoted
from hedgerow.history.tables.keyed import Hub
from hedgerow.history.tables.keys import column_named
from hedgerow.history.tables.steps import SET_PERIOD, infer_period
from hedgerow.history.tables.table import Ints

ROUND_NAMES = ("reference_date", "origin_date", "forecast_date", "nowcast_date", "round_id")
OUTCOME_NAMES = ("outcome", "observation", "oracle_value")
# The output types that each task can use, the first choice first.
OUTPUT_TYPES = {None: ("quantile", "mean", "median"), "quantiles": ("quantile",), "forecast": ("mean", "median")}


@dataclass(frozen=True)
class HubTable:
    """The rows of one output type, and the options that read them as a long table whose cutoffs are the rounds."""

    hub: Hub
    grid: Grid
    options: TableOptions
    skipped: dict[str, int]


def is_hub(grid: Grid) -> bool:
    return all(column_named(grid, name) is not None for name in OUTPUT_COLUMNS)


@contextmanager
def open_hub(grid: Grid, options: TableOptions, task: TaskName | None) -> Iterator[HubTable]:
    model = _require(grid, [options.expert or "model_id", "model"], "Name the column of models as `expert`.")
    rounds = _require(grid, list(ROUND_NAMES), "Rename the column of the rounds' dates.")
    _require(grid, ["target_end_date", "horizon"], "A panel needs to know which time is forecast.")
    time, horizon, kind, level, value = (
        column_named(grid, name) for name in ("target_end_date", "horizon", "output_type", "output_type_id", "value")
    )
    outcome = column_named(grid, *([options.outcome] if options.outcome else OUTCOME_NAMES))
    ignored = {column_named(grid, name) for name in options.ignore}
    cutoff = column_named(grid, options.cutoff or "cutoff")
    others = {model, kind, level, value, outcome, *ignored}
    ids = [column for column, name in enumerate(grid.names) if name and column not in others]
    series = options.series or sorted(
        grid.names[column] for column in ids if column not in (rounds, time, horizon, cutoff)
    )

    dated = " AND ".join(f"NOT {_missing(grid, column)}" for column in (time, horizon) if column is not None)
    tally = grid.db.execute(f"SELECT c{kind}::VARCHAR, c{model}::VARCHAR, {dated}, count(*) FROM cells GROUP BY ALL")
    counts = tally.fetchall()
    models = {name or "" for _, name, _, _ in counts}
    if unknown := [name for name in options.ignore if name not in models and column_named(grid, name) is None]:
        raise InvalidError(f"`ignore` names no column or model: {quoted(unknown)}.")
    chosen = (models & set(options.experts) if options.experts else models) - set(options.ignore)
    output_type = _choose_type({kind for kind, name, has_time, _ in counts if has_time and name in chosen}, task)

    cells = {column: f"if({_missing(grid, column)}, NULL, c{column}::VARCHAR)" for column in range(len(grid.names))}
    cells |= {column: f"coalesce(nullif(trim(c{column}::VARCHAR), ''), 'NA')" for column in ids}
    types = {rounds: "DATE", time: "DATE", horizon: "DOUBLE", value: "DOUBLE"}
    cells |= {column: _typed(grid, column, kind) for column, kind in types.items() if column is not None}
    if output_type != "quantile":
        del cells[level]  # type: ignore[arg-type]
    wanted = f"c{kind}::VARCHAR = $type AND {dated} AND list_contains($models, coalesce(c{model}::VARCHAR, ''))"
    wanted += f" AND ($round::VARCHAR IS NULL OR {cells[rounds]}::VARCHAR = $round)"
    selected = ", ".join(f"{sql} AS c{place}" for place, sql in enumerate(cells.values()))

    # The rows go to a file, since a season of a large hub would take gigabytes as a table in memory.
    with reading() as (db, folder):
        staged = str(Path(folder, "hub.parquet"))
        query = f"COPY (SELECT line, {selected} FROM cells WHERE {wanted} LIMIT {limits.HUB_ROWS + 1}) TO $staged"
        parameters = {"type": output_type, "models": sorted(chosen), "round": options.round, "staged": staged}
        [(rows,)] = grid.db.execute(query, parameters).fetchall()
        if rows > limits.HUB_ROWS:
            raise TooLargeError(f"The hub has over {limits.HUB_ROWS:,} rows to read. Set `round`, or `experts`.")
        if not rows:
            raise InvalidError(f"No row is of the round {quoted([options.round])}. Give `round` like 2027-01-02.")
        db.execute(f"CREATE TEMP VIEW cells AS FROM read_parquet({literal(staged)})")
        names = [grid.names[column] or f"column {column + 1}" for column in cells]
        roles = {
            "expert": grid.names[model],
            "prediction": "value",
            "quantile": "output_type_id" if output_type == "quantile" else None,
            "outcome": None if outcome is None else grid.names[outcome],
            "cutoff": grid.names[rounds],
            "time": ["horizon" if time is None else "target_end_date"],
            "series": series,
            "ignore": [name for name in options.ignore if name not in models],
        }
        known = {grid.names[column].casefold() for column in (rounds, time, horizon) if column is not None}
        columns = [grid.names[c] for c in ids if grid.names[c].casefold() in known | set(map(str.casefold, series))]
        left_out = sum(count for *_, count in counts) - rows
        yield HubTable(
            Hub(
                {
                    name: "INTEGER" if name == "horizon" else "DATE" if name.casefold() in known else "VARCHAR"
                    for name in columns
                }
                | {"output_type": "VARCHAR", "output_type_id": "DOUBLE", "value": "DOUBLE"},
                "target_end_date",
                grid.names[rounds],
                output_type,
            ),
            Grid(db, grid.format, names, missing=grid.missing),
            options.model_copy(update=roles),
            {"of another output type, model or round, or with no time": left_out} if left_out else {},
        )


def hub_period(calendar: Calendar, series: Ints, rounds: Ints, times: Ints | None, horizons: Ints | None) -> Calendar:
    """The period that the hub's horizons count from its rounds, or else the one that its times show."""
    if times is None:
        raise InvalidError(f"With no column 'target_end_date', nothing shows how long a period is. {SET_PERIOD}")
    if horizons is not None and horizons.any():
        for period in ("1d", "1w", "1mo", "1q", "1y"):
            counts, whole = (trial := calendar.model_copy(update={"period": period})).count(rounds, times)
            if (whole & (counts == horizons)).all():
                return trial
    return infer_period(calendar, series, None, times)


def _choose_type(present: set[str], task: TaskName | None) -> str:
    usable = OUTPUT_TYPES.get(task, ())
    if chosen := next((kind for kind in usable if kind in present), None):
        return chosen
    raise InvalidError(
        f"No row of the chosen models has a time and an `output_type` among {quoted(usable)}. "
        f"Their output types are: {quoted(sorted(map(str, present))) or 'none'}."
    )


def _require(grid: Grid, names: list[str], advice: str) -> int:
    column = column_named(grid, *names)
    if column is None:
        raise InvalidError(f"The table is in a hub's layout, but has no column among {quoted(names)}. {advice}")
    return column


def _missing(grid: Grid, column: int) -> str:
    return f"(lower(coalesce(c{column}::VARCHAR, '')) IN ({', '.join(map(literal, grid.gaps))}))"


def _typed(grid: Grid, column: int, kind: str) -> str:
    """SQL for the column's cells as dates or numbers. Parsing them once here spares the reader millions of texts."""
    wanted = "a date like 2027-01-31" if kind == "DATE" else "a number"
    where = literal(f", column {quoted([grid.names[column]])}: ")
    fault = f"error(concat('Row ', line, {where}, left(c{column}::VARCHAR, 80), ' is not {wanted}.'))"
    return f"if({_missing(grid, column)}, NULL, coalesce(try_cast(c{column} AS {kind}), {fault}))"
