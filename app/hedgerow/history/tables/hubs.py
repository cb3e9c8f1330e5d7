"""Read a hubverse hub: its folder as one grid, and its model outputs as a long table."""

import csv
import glob
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import orjson

from hedgerow import limits
from hedgerow.contract.frames import CONFIG, MODEL_FILE, files_among, files_in
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables.columns import column_named, each_name, plain_name
from hedgerow.history.tables.grid import SIMPLE_TYPES, Grid, check_bytes, gist, literal, quoted, tidy, unnamed
from hedgerow.history.tables.keyed import Hub

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

OUTPUT_COLUMNS = "output_type", "output_type_id", "value"
OLDER_NAMES = {"type": "output_type", "quantile": "output_type_id"}  # As hubs had them before the hubverse.
ROUND_NAMES = "reference_date", "origin_date", "forecast_date", "nowcast_date", "round_id"
TIME_NAMES = "target_end_date", "target_date"
OUTCOME_NAMES = "outcome", "observation", "oracle_value"
TYPES = {"character": "VARCHAR", "double": "DOUBLE", "integer": "INTEGER", "logical": "BOOLEAN", "Date": "DATE"}


def is_folder(path: Path) -> bool:
    """A workbook is a zip file too, which lists its own contents."""
    if path.is_dir():
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return "[Content_Types].xml" not in archive.namelist()
    except zipfile.BadZipFile:
        return False


def advice_on_model(message: str) -> str:
    """How to leave out the model whose file the message names, if it names one."""
    if not (file := MODEL_FILE.search(message)):
        return ""
    return f" To leave out {quoted([file[0]])} and that model's other files, list {quoted([file[2]])} in `ignore`."


@contextmanager
def open_folder(db: "DuckDBPyConnection", path: Path, scratch: Path, options: TableOptions) -> Iterator[Grid]:
    """Every cell is text. A file's model, or its partition such as `target=flu`, makes further columns."""
    files = _files(path, scratch, options.round)
    config = files.pop(next((name for name in files if name.endswith(CONFIG)), ""), None)
    models = {name: named[2] for name in files if (named := MODEL_FILE.fullmatch(PurePosixPath(name).name))}
    chosen = _chosen(set(models.values()), options)
    groups, types = defaultdict(list), defaultdict[str, set[str]](set)
    for name, file in files.items():
        if name in models and models[name] not in chosen:
            continue
        kinds = _header(db, name, file)
        if len(kinds) > limits.HUB_COLUMNS or (
            models and not {*OUTPUT_COLUMNS} <= {OLDER_NAMES.get(c, c) for c, _ in kinds}
        ):
            raise InvalidError(
                f"{quoted([name])} is not a hub's model output, which has a few task ids and the columns "
                f"{quoted(OUTPUT_COLUMNS)}. It has {quoted([column for column, _ in kinds])}.{advice_on_model(name)}"
            )
        for column, kind in kinds:
            types[column] |= {kind} & SIMPLE_TYPES
        parts = {"model_id": models[name]} if models else dict(re.findall(r"([^/=]+)=([^/]*)/", name))
        # Files that are alike are read together, which is much faster than one at a time.
        groups[file.suffix, tuple(column for column, _ in kinds), tuple(parts.items())].append(file)
    if not groups:
        raise InvalidError(
            f"None of the hub's models is left to read. They are {quoted(sorted(set(models.values())))}."
        )
    names = list(dict.fromkeys(name for _, header, parts in groups for name in (*header, *dict(parts)) if name))
    reads = " UNION ALL ".join(_read(group, header, dict(parts), names) for (_, header, parts), group in groups.items())
    db.execute(f"CREATE TEMP VIEW files AS SELECT row_number() OVER () AS line, * FROM ({reads})")
    db.execute("CREATE TEMP VIEW cells AS SELECT * EXCLUDE file FROM files")

    def place(number: re.Match[str]) -> str:
        query = "SELECT file, min(line) FROM files GROUP BY file HAVING ? BETWEEN min(line) AND max(line)"
        [(file, first)] = db.execute(query, [int(number[2])]).fetchall()
        return f"{number[1]} {int(number[2]) - first + 1 + file.endswith('.csv')} of {Path(file).name}"

    grid = Grid(db, "csv" if any(suffix == ".csv" for suffix, *_ in groups) else "parquet", names)
    grid.declared = {name: kinds.pop() for name, kinds in types.items() if len(kinds) == 1}
    grid.declared |= _configured_types(config) if config else {}
    grid.models = set(models.values())
    try:
        yield grid
    except InvalidError as error:
        placed = re.sub(r"(^Rows?|in row|(?<=\d) and) (\d+)(?=[:, .])", place, error.detail)
        raise InvalidError(placed + advice_on_model(placed) * (placed != error.detail)) from error


def _chosen(models: set[str], options: TableOptions) -> set[str]:
    return (models & each_name(options.experts) if options.experts else models) - each_name(options.ignore)


def _files(path: Path, scratch: Path, round_id: str | None) -> dict[str, Path]:
    """The files, by their names in the hub. A zip's are unpacked without their folders, so none can land outside."""
    if path.is_dir():
        files = {name: path / name for name in files_in(path, round_id)}
        check_bytes(sum(file.stat().st_size for file in files.values()))
        return files
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.getinfo(name) for name in files_among(archive.namelist(), round_id)}
            check_bytes(sum(member.file_size for member in members.values()))
            for name, member in members.items():
                member.filename = PurePosixPath(name).name
            return {name: Path(archive.extract(members[name], scratch / str(n))) for n, name in enumerate(members)}
    except (zipfile.BadZipFile, RuntimeError, NotImplementedError) as error:
        raise InvalidError(f"The zip file cannot be read. {error!s:.300}") from error


def _header(db: "DuckDBPyConnection", name: str, file: Path) -> list[tuple[str, str]]:
    """The file's columns, each with its type if it has one."""
    if file.suffix == ".arrow":
        raise InvalidError(f"{quoted([name])} is an Arrow file. Save it as Parquet or CSV.{advice_on_model(name)}")
    if file.suffix == ".parquet":
        table = db.read_parquet(glob.escape(str(file)), hive_partitioning=False)
        return [(tidy(column).lower(), str(kind)) for column, kind in zip(table.columns, table.types, strict=True)]
    with file.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        return [(tidy(column).lower(), "") for column in next(csv.reader([text.readline(2**16)]), [])]


def _read(files: list[Path], header: tuple[str, ...], parts: dict[str, str], names: list[str]) -> str:
    """SQL for the files' rows, with a column for each of `names`."""
    paths = ", ".join(literal(glob.escape(str(file.absolute()))) for file in files)
    own = [f"f{column}" for column in range(len(header))]
    common = f"[{paths}], filename = 'file', hive_partitioning = false"
    if files[0].suffix == ".csv":
        source = f"""read_csv({common}, columns = {dict.fromkeys(own, "VARCHAR")}, header = true, auto_detect = false,
            delim = ',', quote = '"', escape = '"')"""
    else:
        source = f"read_parquet({common}, union_by_name = true) AS _({', '.join(own)})"
    sources = dict(zip(header, own, strict=True)) | {name: literal(unquote(value)) for name, value in parts.items()}
    cells = (f"nullif({sources.get(name, 'NULL')}::VARCHAR, 'nan') AS c{column}" for column, name in enumerate(names))
    return f"SELECT {', '.join(cells)}, file FROM {source}"


def _configured_types(config: Path) -> dict[str, str]:
    """As a hub's validator finds them: for each column, the simplest type that holds all values in its `tasks.json`."""

    def kinds_in(allowed: Any) -> set[str]:
        values = [*(allowed.get("required") or ()), *(allowed.get("optional") or ())]
        texts = {
            "Date" if re.fullmatch(r"\d{4}-\d\d-\d\d", v) else "character"
            for v in values
            if isinstance(v, str) and v != "NA"
        }
        return texts | {{int: "integer", float: "double", bool: "logical"}.get(type(value), "") for value in values}

    kinds: dict[str, set[str]] = defaultdict(set)
    try:
        hub = orjson.loads(config.read_bytes())
        for task in (task for round in hub["rounds"] for task in round["model_tasks"]):
            for name, allowed in task["task_ids"].items():
                kinds[name.lower()] |= kinds_in(allowed)
            for output in task["output_type"].values():
                kinds["output_type_id"] |= kinds_in(output.get("output_type_id", {}))
                kinds["output_type_id"].add(output.get("output_type_id_params", {}).get("type", ""))
                kinds["value"].add(output["value"]["type"])
        if hub.get("output_type_id_datatype") in TYPES:
            kinds["output_type_id"] = {hub["output_type_id_datatype"]}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InvalidError(f"The hub's {CONFIG} cannot be read: {error!r:.200}.") from error
    return {name: next((TYPES[kind] for kind in TYPES if kind in found), "VARCHAR") for name, found in kinds.items()}


def is_hub(grid: Grid) -> bool:
    names = set(map(plain_name, grid.names))
    is_older = {*OLDER_NAMES, "value", "forecast_date", "target"} <= names
    return is_older or names >= {*OUTPUT_COLUMNS}


def stage_hub(grid: Grid, options: TableOptions, output_types: tuple[str, ...]) -> tuple[Hub, TableOptions]:
    """Leaves in the grid only the rows that can be used, and gives the options that read them as a long table."""
    older = OLDER_NAMES if column_named(grid, "output_type") is None else {}
    standard = {name: name for name in OUTPUT_COLUMNS} | older
    names = grid.names = [standard.get(plain_name(name), name) for name in grid.names]
    model = _require(grid, [options.expert or "model_id", "model"], "Name the column of models as `expert`.")
    rounds = _require(grid, ROUND_NAMES, "Rename the column of the rounds' dates.")
    _require(grid, [*TIME_NAMES, "horizon"], "A panel needs to know which time is forecast.")
    kind, level, value = (_require(grid, [name], "") for name in OUTPUT_COLUMNS)
    time, horizon = column_named(grid, *options.time[:1], *TIME_NAMES), column_named(grid, "horizon")
    outcome = column_named(grid, *([options.outcome] if options.outcome else OUTCOME_NAMES))
    ignored = [name for name in each_name(options.ignore) if column_named(grid, name) is not None]
    others = {model, kind, level, value, outcome, *(column_named(grid, name) for name in ignored)}
    ids = [column for column, name in enumerate(names) if column not in others and name != unnamed(column)]
    dates = {rounds, time, horizon, column_named(grid, options.cutoff or "cutoff")}
    series = options.series or sorted(names[column] for column in ids if column not in dates)

    text = [f"trim(coalesce({sql}::VARCHAR, ''))" for _, sql in grid.columns()]
    gaps = ", ".join(map(literal, grid.gaps))
    dated = " AND ".join(f"lower({text[column]}) NOT IN ({gaps})" for column in (time, horizon) if column is not None)
    tally = f"{text[kind]}, {text[model]}, {dated}, count(*)"
    counts = grid.db.execute(f"SELECT {tally} FROM {grid.relation} GROUP BY ALL").fetchall()
    kinds = {kind for kind, *_ in counts}
    if len(set(map(gist, kinds))) < len(kinds):  # A mistyped row would be skipped as one of another output type.
        grid.refuse_respellings([kind], *grid.words([kind]))
    output_type, models = _choose(counts, grid.models, each_name(options.ignore) - {*ignored}, options, output_types)

    # A column has the type that the hub declares, or else the usual one. Only quantiles have numbers for their ids.
    has_numbers = kinds - {"mean", "median"} == {"quantile"}
    usual = {rounds: "DATE", time: "DATE", horizon: "INTEGER", value: "DOUBLE", level: has_numbers and "DOUBLE"}
    written = {rounds, time, horizon, *(column_named(grid, name) for name in each_name(series))}
    types = {
        names[column]: grid.declared.get(names[column].lower()) or usual.get(column) or "VARCHAR"
        for column in [*filter(written.__contains__, ids), kind, level, value]
    }

    cells = dict(enumerate(sql for _, sql in grid.columns()))
    cells |= {column: f"coalesce(nullif({text[column]}, ''), 'NA')" for column in ids if column not in dates}
    if horizon is None and (target := column_named(grid, "target")) is not None:  # Such as `2 wk ahead inc death`.
        cells[target] = rf"regexp_replace({cells[target]}, '^\d+ \w+ ahead ', '')"
    columns = [(names[column], sql) for column, sql in cells.items() if output_type == "quantile" or column != level]
    wanted = f"{text[kind]} = {literal(output_type)} AND {text[model]} IN ({', '.join(map(literal, models))})"
    wanted += f" AND {dated}" + (f" AND {text[rounds]}[:10] = {literal(options.round)}" if options.round else "")
    # Without a column of times, the rounds stand in until the horizons are added to them.
    rows = _stage(grid, columns + [(TIME_NAMES[0], cells[rounds])] * (time is None), wanted, options)
    roles = {
        "expert": names[model],
        "prediction": "value",
        "quantile": "output_type_id" if output_type == "quantile" else None,
        "outcome": None if outcome is None else names[outcome],
        "time": [TIME_NAMES[0] if time is None else names[time]],
        "series": series,
        "ignore": ignored,
    }
    other_rows = sum(count for *_, count in counts) - rows
    hub = Hub(types, "" if time is None else names[time], names[rounds], output_type, other_rows)
    return hub, options.model_copy(update=roles)


def _choose(
    counts: list[Any], unread: set[str], ignored: set[str], options: TableOptions, output_types: tuple[str, ...]
) -> tuple[str, list[str]]:
    """The first of `output_types` that the chosen models give for a time, and those models."""
    models = {model for _, model, _, _ in counts} | unread
    if unknown := sorted(ignored - models):
        raise InvalidError(f"`ignore` names no column or model: {quoted(unknown)}.")
    chosen = _chosen(models, options)
    present = {kind for kind, model, has_time, _ in counts if has_time and model in chosen}
    if output_type := next((kind for kind in output_types if kind in present), ""):
        return output_type, sorted(chosen)
    raise InvalidError(
        f"No row of the chosen models has a time and an `output_type` among {quoted(output_types)}. "
        f"Their output types are: {quoted(sorted(map(str, present))) or 'none'}."
    )


def _stage(grid: Grid, columns: list[tuple[str, str]], wanted: str, options: TableOptions) -> int:
    """The rows go to a file, since a season of a large hub would take gigabytes as a table in memory."""
    grid.redefine(columns, f"WHERE {wanted} LIMIT {limits.HUB_ROWS + 1}")
    staged = str(grid.scratch / "hub.parquet")
    [(rows,)] = grid.db.execute(f"COPY {grid.relation} TO ?", [staged]).fetchall()
    grid.relation = f"read_parquet({literal(staged)})"
    if rows > limits.HUB_ROWS:
        raise TooLargeError(f"The hub has over {limits.HUB_ROWS:,} rows to read. Set `round`, or `experts`.")
    if not rows:
        raise InvalidError(f"No row is of the round {quoted([options.round])}. Give `round` like 2027-01-02.")
    return int(rows)


def _require(grid: Grid, names: Sequence[str], advice: str) -> int:
    column = column_named(grid, *names)
    if column is None:
        raise InvalidError(f"The table is in a hub's layout, but has no column among {quoted(names)}. {advice}")
    return column
