"""A number from each expert for each level."""

from collections.abc import Sequence

import numpy as np

from hedgerow import limits
from hedgerow.contract.arrays import round_level
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables.columns import QUANTILE, expert_of, level_of
from hedgerow.history.tables.grid import quoted
from hedgerow.history.tables.reader import Source, TaskReader
from hedgerow.history.tables.values import Values


class QuantilesReader(TaskReader):
    name = "quantiles"
    output_types = ("quantile",)
    precedence = 30

    def claims(self, source: Source) -> bool:
        names = source.values.numeric_names()
        levelled = [name for name in names if level_of(name) is not None]
        if source.roles.quantile is not None or (names and levelled == names):
            # A model that sends only its median beside its bounds is as much a point forecast as any.
            return not any(name.endswith("-median") for name in names)
        if not all(map(QUANTILE.fullmatch, levelled)):
            raise InvalidError("Only some experts are named like `expert:level`. Set `task`, or `ignore` the rest.")
        return False

    def read_cells(self, source: Source, values: Values) -> None:
        if source.roles.quantile is not None:
            _add_levels(source, values, source.roles.quantile)
        elif any(map(QUANTILE.fullmatch, values.names)):
            _leave_out_points(values, source.levels)
        super().read_cells(source, values)
        levels = [level_of(name) for name in values.names]
        values.levels = list(source.levels or sorted(set(filter(None, levels))))
        values.depth = _check_count(len(values.levels))
        places = {round_level(level): place for place, level in enumerate(values.levels)}
        values.place([None if level is None else places.get(level) for level in levels], values.levels, "level")


def _leave_out_points(values: Values, levels: Sequence[float] | None) -> None:
    """A plain name holds a point forecast. It stands in where a session needs a median and its model has none."""
    experts = {expert_of(name) for name in values.names if level_of(name) is not None}
    if levels and 0.5 in levels:
        lacking = experts - {expert_of(name) for name in values.names if level_of(name) == 0.5}
        values.names = [f"{name}:0.5" if name in lacking else name for name in values.names]
    is_unwanted = bool(levels and 0.5 not in levels)
    values.keep(
        [level_of(name) is not None and not (is_unwanted and name.endswith("-median")) for name in values.names]
    )


def _add_levels(source: Source, values: Values, column: int) -> None:
    """Name each row of the long form `expert:level`. Rows without a level, such as a hub's means, are left out."""
    assert values.codes is not None
    levels = source.grid.numbers([column], source.options.decimal, with_gaps=False)[0]
    filled = ~np.isnan(values.cells[0])
    given = filled & np.isfinite(levels)
    source.grid.refuse(given & ((levels <= 0) | (levels >= 1)), [column], "is not a level between 0 and 1.")
    if not given.any():
        raise InvalidError(f"The column {quoted([source.grid.names[column]])} holds no level.")
    values.cells[0, ~given], values.skipped["there is no level"] = np.nan, int((filled & ~given).sum())

    spelled = np.unique(levels[given])
    distinct, rounded = np.unique([round_level(level) for level in spelled.tolist()], return_inverse=True)
    count = _check_count(len(distinct))
    pairs = values.codes[given] * count + rounded[np.searchsorted(spelled, levels[given])]
    present = np.bincount(pairs) > 0
    values.codes = np.zeros_like(values.codes)
    values.codes[given] = (np.cumsum(present) - 1)[pairs]
    values.names = [f"{values.names[pair // count]}:{distinct[pair % count]}" for pair in np.flatnonzero(present)]


def _check_count(levels: int) -> int:
    if levels > limits.LEVELS:
        raise TooLargeError(f"The table has {levels:,} levels; the limit is {limits.LEVELS:,}.")
    return levels
