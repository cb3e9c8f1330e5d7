"""A number from each expert."""

import numpy as np

from hedgerow.errors import InvalidError
from hedgerow.history.tables.columns import LEVEL_NAMES
from hedgerow.history.tables.grid import quoted
from hedgerow.history.tables.names import BOUND
from hedgerow.history.tables.reader import Source, TaskReader
from hedgerow.history.tables.rows import Rows
from hedgerow.history.tables.strays import refuse_strangers
from hedgerow.history.tables.values import Values


class ForecastReader(TaskReader):
    name = "forecast"

    def read_cells(self, source: Source, values: Values) -> None:
        _refuse_levels(source, values)
        # The bounds of an interval are no point forecasts, unless the user says so.
        is_point = [not BOUND.fullmatch(name) or name in source.options.experts for name in values.names]
        if any(is_point):
            values.keep(is_point)
        super().read_cells(source, values)

    def finish(self, source: Source, rows: Rows) -> Rows:
        refuse_strangers(rows.predictions[:, 0], rows.outcomes[:, 0], rows.experts, source.options)
        return rows


def _refuse_levels(source: Source, values: Values) -> None:
    """Quantiles of several levels must not be scored as point forecasts. Those of one level may be, by its loss."""
    if source.roles.quantile is not None:
        named = {source.roles.quantile: source.grid.numbers([source.roles.quantile], source.options.decimal)[0]}
    else:
        named = {} if source.options.experts else dict(zip(values.columns, values.cells, strict=True))
    for column, cells in named.items():
        name = source.grid.names[column]
        if column == source.roles.quantile or name.casefold() in LEVEL_NAMES:
            levels = np.unique(cells[np.isfinite(cells)])
            if len(levels) > 1 and levels[0] > 0 and levels[-1] < 1:
                raise InvalidError(
                    f"The column {quoted([name])} holds levels, so this is a long table of quantiles. Set `task` to "
                    "`quantiles`, and name the columns of experts and of values as `expert` and `prediction`."
                )
