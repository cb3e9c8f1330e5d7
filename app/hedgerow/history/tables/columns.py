"""Which column holds what, and what its name says: whose it is, and which label, level or bound it holds."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from hedgerow.contract.arrays import round_level
from hedgerow.contract.base import Label
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.grid import Grid, as_label, quoted, tidy, unnamed
from hedgerow.history.tables.table import is_whole
from hedgerow.history.tables.times import holds_dates

USUAL_NAMES = {
    "time": ("time", "timestamp", "datetime", "date", "ds", "round"),
    "cutoff": ("cutoff",),
    "window": ("window", "fold", "split", ".id"),
    "outcome": ("outcome",),
    "expert": ("expert",),
    "prediction": ("prediction",),
    "series": ("series", "series_id", "unique_id"),
}
HORIZON_NAMES = "horizon", "forecast_horizon"
LEVEL_NAMES = "level", "quantile", "quantile_level", "output_type_id"
INDEX_NAME = re.compile(r"|#|id|index|row|unnamed: [\d.]+|__index_level_\d+__|level_0|\.\.\.\d+", re.IGNORECASE)
LEVEL = re.compile(r"0\.\d*[1-9]\d*")
# As Nixtla's libraries and darts name their quantiles: `ets-lo-90`, `ets-q-5`, `ets_q0.05`, `ets-ql0.05`, `ets-median`.
QUANTILE = re.compile(rf"(.+)(?:-(lo|hi|q)-(\d\d?(?:\.\d+)?)|[_-]ql?({LEVEL.pattern})|-median)")
BOUND = re.compile(
    r"(?i)(.*[ _.-])?((lower|upper|lwr|upr)([ _.-]?(bound|ci|\d+))?|(lo|hi)[ _.-]?\d\d|conf[_.](low?|hi|high))"
)
HORIZON = re.compile(
    r"(forecast[ _.]?)?(horizon|lead[ _.]?time)([ _.(].*|s)?|lead[ _.](hours|days|weeks|months)"
    r"|((steps?|periods|hours|days|weeks|months)[ _.])?ahead",
    re.IGNORECASE,
)
ISSUE = re.compile(
    r"(forecast[ _.]?)?(cutoff|issued?|origin)([ _.]?(at|on|date|time|datetime))?"
    r"|(forecast|made|init|reference|run|vintage)[ _.]?(at|on|date|time|datetime)",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class Roles:
    """Column numbers. `values` are the experts' columns, or the long form's one column of predictions."""

    series: list[int]
    values: list[int]
    time: int | None = None
    clock: int | None = None  # The time of day, where `time` holds only dates.
    cutoff: int | None = None
    window: int | None = None
    horizon: int | None = None
    outcome: int | None = None
    expert: int | None = None
    quantile: int | None = None  # The long form's levels.

    def named(self) -> set[int]:
        """The columns that have a role other than holding values."""
        return {*self.series, *(column for column in vars(self).values() if isinstance(column, int))}


def suffix_of(name: str) -> Label | None:
    expert, _, suffix = name.rpartition(":")
    return as_label(suffix.strip()) if expert.strip() and suffix.strip() else None


def expert_of(name: str) -> str:
    """`gam`, for `gam:0.9`, `gam:draw` and `gam-lo-80`."""
    if quantile := QUANTILE.fullmatch(name):
        return quantile[1]
    return name if suffix_of(name) is None else name.rpartition(":")[0].strip()


def level_of(name: str) -> float | None:
    """0.1, for `gam:0.1`, for `gam_q0.1` and for `gam-lo-80`, the lower bound of an 80% interval."""
    if quantile := QUANTILE.fullmatch(name):
        _, side, percent, level = quantile.groups()
        if side == "q":
            return round_level(float(percent) / 100)
        return round_level((100 + float(percent) * (1 if side == "hi" else -1)) / 200 if side else float(level or 0.5))
    suffix = suffix_of(name)
    return round_level(suffix) if isinstance(suffix, float) and 0 < suffix < 1 else None


def series_name(parts: Sequence[str]) -> str:
    """Several parts are joined by `/`. A backslash marks a `/` or a backslash within a part."""
    return parts[0] if len(parts) == 1 else "/".join(part.replace("\\", "\\\\").replace("/", "\\/") for part in parts)


def plain_name(name: str) -> str:
    """`unique_id`, for `Unique ID` and for R's `unique.id`."""
    return name.casefold().replace(" ", "_").replace(".", "_").replace("-", "_")


def each_name(given: Sequence[str]) -> set[str]:
    """The names that an option lists, in several entries or between commas."""
    return {name for entry in given for name in entry.split(",")}


def listed(given: Sequence[str], names: Sequence[str], option: str, noun: str = "column") -> list[int]:
    """The places among `names` of those that an option lists. One entry may hold several, between commas."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        places.setdefault(name, []).append(place)

    def find(name: str) -> list[int]:
        name = tidy(name)
        return places.get(name) or [place for place, other in enumerate(names) if other.casefold() == name.casefold()]

    found = []
    for entry in given:
        for name in [entry] if find(entry) else entry.split(","):
            if not find(name):
                raise InvalidError(f"`{option}` names no {noun}: {quoted([name])} is not among {quoted(list(places))}.")
            found += find(name)
    return list(dict.fromkeys(found))


def count_roles(names: Iterable[str], options: TableOptions) -> int:
    """How many of the columns that we look for are among `names`."""
    present = {tidy(name).casefold() for name in names}
    wanted = (",".join(_given(options, role) or usual) for role, usual in USUAL_NAMES.items())
    return sum(any(tidy(name).casefold() in present for name in [names, *names.split(",")]) for names in wanted)


def find_column(grid: Grid, names: Sequence[str], among: Iterable[int]) -> list[int]:
    """The column with the first of `names` that any has, in any letter case and with any separators, or none."""
    plain = [(column, plain_name(grid.names[column])) for column in among]
    for name in map(plain_name, names):
        if columns := [column for column, other in plain if other == name]:
            _refuse_repeats([name] * len(columns))
            return columns
    return []


def column_named(grid: Grid, *names: str) -> int | None:
    return next(iter(find_column(grid, list(map(tidy, names)), range(len(grid.names)))), None)


def find_roles(grid: Grid, options: TableOptions) -> tuple[dict[str, list[int]], list[int]]:
    """The columns of each role that an option or a usual name gives, and the other columns that are not ignored."""
    taken = {*listed(options.ignore, grid.names, "ignore"), *grid.recorded}
    free = [column for column in range(len(grid.names)) if column not in taken]
    if options.cutoff and column_named(grid, options.cutoff) is None:  # Then it is a time.
        options = options.model_copy(update={"cutoff": None})
    found: dict[str, list[int]] = {}
    # Named columns first, so that a default never takes one of them.
    for role in sorted([*USUAL_NAMES, "quantile"], key=lambda role: not _given(options, role)):
        if columns := _columns_for_role(grid, role, options, free):
            found[role], free = columns, [column for column in free if column not in columns]
    is_nixtla = "cutoff" in found or {"unique_id", "ds"} <= set(map(plain_name, grid.names))
    if is_nixtla and "outcome" not in found and (columns := find_column(grid, ["y"], free)):
        found["outcome"] = columns
        free.remove(columns[0])
    return found, free


def assign_roles(grid: Grid, options: TableOptions, known: Collection[str] = ()) -> Roles:
    """Gives every column its role, from the options, its name or its cells. `known` are a session's experts."""
    found, free = find_roles(grid, options)
    experts = {*known, *each_name(options.experts)}
    if "window" in found and not options.window and not counts_windows(grid, found["window"][0], experts):
        free = sorted(free + found.pop("window"))
    for column in find_column(grid, HORIZON_NAMES, free):
        if grid.names[column] not in experts and is_whole(grid.numbers([column], options.decimal)):
            found["horizon"] = [column]
            free.remove(column)
    indexes = {column for column in free if _is_index(grid, column, options.decimal)}
    if "time" not in found and (match := _find_unnamed_time(grid, free, indexes)) is not None:
        found["time"] = [match]
        free.remove(match)

    across = [column for column in free if LEVEL.fullmatch(grid.names[column])]
    if "expert" in found and "prediction" not in found and across:
        grid.stack_columns(across, "level", "prediction")
        return assign_roles(grid, options, known)
    if "expert" in found and "prediction" in found:
        if "time" not in found:
            raise InvalidError("The long form needs a column of times. Name it as `time`.")
        values = found.pop("prediction")
        found["quantile"] = found.get("quantile") or _find_levels(grid, free, options)
    elif "prediction" in found or options.expert is not None or "quantile" in found:
        raise InvalidError(
            "The long form needs a column of experts' names and one of predictions, and not both are among "
            f"{quoted(grid.names)}. Name them as `expert` and `prediction`."
            + " If the table is wide, rename the column 'prediction'."
            * ("prediction" in found)
        )
    else:  # Without predictions, `expert` is just an expert's name.
        values = _experts_columns(grid, sorted(free + found.pop("expert", [])), indexes, options)
    found["clock"], series = found.get("time", [])[1:], found.pop("series", [])
    return Roles(series=series, values=values, **{role: columns[0] for role, columns in found.items() if columns})


def counts_windows(grid: Grid, column: int, experts: Collection[str] = ()) -> bool:
    """A column called `window` may also be a moving average's forecasts, which have fractions."""
    numbers = grid.numbers([column], "point")
    is_named = np.isinf(numbers).any() and not re.fullmatch(r"[\d.,+-]+", grid.first_text(column))
    return grid.names[column] not in experts and bool(is_named or (is_whole(numbers) and not np.isinf(numbers).any()))


def chosen_experts(names: Sequence[str], options: TableOptions, noun: str) -> list[int]:
    """The places of the names that `experts` lists, whether as `gam:0.9` or just as `gam`."""
    places = listed(options.experts, [*names, *map(expert_of, names)], "experts", noun)
    return sorted({place % len(names) for place in places})


def _experts_columns(grid: Grid, free: list[int], indexes: set[int], options: TableOptions) -> list[int]:
    if grid.recorded:
        ignored = listed(options.ignore, grid.names, "ignore")
        free = [column for column in grid.recorded if column not in ignored]
    if options.experts:
        values = [free[place] for place in chosen_experts([grid.names[column] for column in free], options, "column")]
    else:
        if nameless := [column for column in free if column > 0 and grid.names[column] == unnamed(column)]:
            problem = "is in a column without a name. Name it, or list it in `ignore`."
            grid.refuse(grid.select(nameless, "cell != ''") > 0, nameless, problem)
        values = [column for column in free if column not in indexes]
    if not values:
        raise InvalidError(f"None of the columns {quoted(grid.names)} is left for an expert.")
    _refuse_repeats([grid.names[column] for column in values])
    return values


def _given(options: TableOptions, role: str) -> list[str]:
    names: list[str] | str | None = getattr(options, role)
    return [names] if isinstance(names, str) else names or []


def _columns_for_role(grid: Grid, role: str, options: TableOptions, free: list[int]) -> list[int]:
    if not (given := _given(options, role)):
        return find_column(grid, USUAL_NAMES.get(role, ()), free)
    columns = listed(given, grid.names, role)
    if taken := [grid.names[column] for column in columns if column not in free]:
        raise InvalidError(f"The column {quoted(taken[:1])} is named as `{role}` and in another option.")
    _refuse_repeats([grid.names[column] for column in columns])
    if role != "series" and len(columns) > (2 if role == "time" else 1):
        raise InvalidError(f"`{role}` names too many columns: {quoted([grid.names[column] for column in columns])}.")
    return columns


def _is_index(grid: Grid, column: int, mark: str | None) -> bool:
    name = grid.names[column]
    if re.fullmatch(r"X(\.\d+)?", name):  # R gives these names to the row numbers of a file that it wrote earlier.
        numbers = grid.numbers([column], "point")[0]
        steps = np.diff(np.sort(numbers))  # They all differ, with few gaps, such as a filter leaves.
        return bool(len(steps) > 1 and is_whole(numbers) and steps.min() == np.median(steps) == 1)
    if column and INDEX_NAME.fullmatch(name):  # With fractions, `Index` is a fund and `ID` a ticker.
        return not (np.modf(grid.numbers([column], mark))[0] > 0).any()
    return name == unnamed(column) or bool(INDEX_NAME.fullmatch(name))


def _find_levels(grid: Grid, free: list[int], options: TableOptions) -> list[int]:
    """A column called `level` may also place a series in a hierarchy, so it must hold numbers between 0 and 1."""
    for name in LEVEL_NAMES:
        for column in find_column(grid, [name], free):
            numbers = grid.numbers([column], options.decimal)
            if ((numbers > 0) & (numbers < 1)).any():
                return [column]
    return []


def _find_unnamed_time(grid: Grid, free: list[int], indexes: set[int]) -> int | None:
    """Dates in the first column or an index. An index of numbers is no time, but must not run backwards."""
    for column in free:
        if (column == 0 or column in indexes) and holds_dates(grid, column, epochs=column in indexes):
            return column
    for column in indexes:
        numbers = grid.numbers([column], "point")[0]
        if (np.diff(numbers[np.isfinite(numbers)]) < 0).any():
            raise InvalidError(
                f"There is no column of times, and {quoted([grid.names[column]])} is out of order. "
                "Name it as `time` to sort by it, or list it in `ignore` to keep the file's order."
            )
    return None


def _refuse_repeats(names: list[str]) -> None:
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InvalidError(f"{count} columns are named {quoted([name])}. Give each its own name.")
