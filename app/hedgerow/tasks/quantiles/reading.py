"""A number from each expert for each level."""

import numpy as np

from hedgerow import limits
from hedgerow.contract.tables import round_level
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables.grid import quoted
from hedgerow.history.tables.names import BOUND, level_of
from hedgerow.history.tables.reader import Source, TaskReader
from hedgerow.history.tables.values import Values


class QuantilesReader(TaskReader):
    name = "quantiles"

    def read_cells(self, source: Source, values: Values) -> None:
        if source.roles.quantile is not None:
            _add_levels(source, values, source.roles.quantile)
        elif any(map(BOUND.fullmatch, values.names)):
            # Beside bounds, a plain name holds a point forecast, which is no quantile.
            values.names = [f"{name[:-7]}:0.5" if name.endswith("-median") else name for name in values.names]
            values.keep([level_of(name) is not None for name in values.names])
        super().read_cells(source, values)
        levels = [level_of(name) for name in values.names]
        values.levels = list(source.levels or sorted(set(filter(None, levels))))
        values.depth = _check_count(len(values.levels))
        places = {round_level(level): place for place, level in enumerate(values.levels)}
        values.place([None if level is None else places.get(level) for level in levels], values.levels, "level")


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
