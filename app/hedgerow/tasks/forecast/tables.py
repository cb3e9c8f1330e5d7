"""A number from each expert."""

import numpy as np

from hedgerow.errors import InvalidError
from hedgerow.history.tables.columns import BOUND, LEVEL, LEVEL_NAMES, QUANTILE, each_name, expert_of, level_of
from hedgerow.history.tables.grid import quoted
from hedgerow.history.tables.reader import Source, TaskReader
from hedgerow.history.tables.strays import refuse_strays
from hedgerow.history.tables.table import Floats
from hedgerow.history.tables.values import Values


class ForecastReader(TaskReader):
    name = "forecast"
    output_types = "mean", "median", "point"

    def claims(self, source: Source) -> bool:
        outcomes = source.values.outcomes
        if source.needs_outcomes and not source.is_panel and outcomes is not None and np.isnan(outcomes).all():
            raise InvalidError("No row has an outcome, so the table does not show its task. Set `task`.")
        return True

    def read_cells(self, source: Source, values: Values) -> None:
        _refuse_levels(source, values)
        _leave_out_bounds(values, {*source.known, *each_name(source.options.experts)})
        super().read_cells(source, values)

    def check_experts(self, source: Source, experts: list[str], predictions: Floats, outcomes: Floats | None) -> None:
        if (judged := source.values.judged(experts)).any():
            has_outcomes = outcomes is not None and not np.isnan(outcomes).all()
            refuse_strays(predictions[:, 0], outcomes if has_outcomes else None, experts, judged)


def _leave_out_bounds(values: Values, listed: set[str]) -> None:
    """Bounds and quantiles are no point forecasts, unless they are listed. A median stands in for a missing one."""
    marked = {name for name in values.names if any(mark.fullmatch(name) for mark in (QUANTILE, BOUND, LEVEL))} - listed
    models = [expert_of(name) for name in marked]
    medians = {
        name: expert_of(name) for name in marked if level_of(name) == 0.5 and expert_of(name) not in values.names
    }
    if len(marked) < len(values.names) or medians:
        values.keep([name not in marked or name in medians for name in values.names])
    # A lone `pool-median` is a model's own name.
    renamed = {name: model for name, model in medians.items() if model in listed or models.count(model) > 1}
    values.names = [renamed.get(name, name) for name in values.names]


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
