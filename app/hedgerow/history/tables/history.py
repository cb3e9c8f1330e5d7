"""Read a history. Where no session says whether it is a panel, its columns do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hedgerow.contract.base import TaskName
from hedgerow.contract.tables import Reading, TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.tables.forecasts import forecasts_of, is_panel, open_forecasts
from hedgerow.history.tables.grid import quoted
from hedgerow.history.tables.keyed import Forecasts, Outcomes
from hedgerow.history.tables.layout import Layout
from hedgerow.history.tables.outcomes import last_values, outcomes_in, read_outcomes
from hedgerow.history.tables.reader import Source
from hedgerow.history.tables.table import Table
from hedgerow.history.tables.tasks import reader_for

_ABOUT_OUTCOMES = {"outcome", "time_format", "timezone", "decimal", "encoding", "missing"}


@dataclass(frozen=True, eq=False)
class PanelHistory:
    forecasts: Forecasts
    outcomes: Outcomes

    def gaps(self) -> dict[str, int]:
        """The fields of a `Reading` that depend on the outcomes. A cutoff is open while its last rows wait."""
        forecasts = self.forecasts
        known = ~np.isnan(last_values(forecasts, self.outcomes))
        latest = np.full(len(forecasts.series_names), np.iinfo(np.int64).min)
        np.maximum.at(latest, forecasts.series[known], forecasts.times[known])
        waits = forecasts.times > latest[forecasts.series]
        return {
            "open_periods": len(np.unique(forecasts.cutoffs[waits])),
            "missing_outcomes": int(np.count_nonzero(~known & ~waits)),
        }


def read_history(
    path: Path, options: TableOptions, task: TaskName | None, outcomes: Path | None = None, prices: Path | None = None
) -> tuple[list[Table], Reading] | PanelHistory:
    with open_forecasts(path, options) as grid:
        if prices or not is_panel(grid, options):
            if outcomes:
                raise InvalidError(
                    "`outcomes`: only a panel takes its outcomes apart. Name its column of cutoffs as `cutoff`."
                )
            source = Source(grid, options, prices=prices)
            return reader_for(source, task).read(source)
        forecasts = forecasts_of(grid, _for_forecasts(options, outcomes), task, None, None, history=True)
    return _with_outcomes(forecasts, outcomes, options)


def read_panel(
    path: Path,
    options: TableOptions,
    outcomes: Path | None,
    task: TaskName,
    levels: Sequence[float] | None,
    layout: Layout | None,
    experts: Sequence[str],
) -> PanelHistory:
    """For a session that is known to be a panel."""
    with open_forecasts(path, options) as grid:
        forecasts = forecasts_of(grid, _for_forecasts(options, outcomes), task, levels, layout, True, experts)
    return _with_outcomes(forecasts, outcomes, options)


def _for_forecasts(options: TableOptions, outcomes: Path | None) -> TableOptions:
    """With a file of outcomes, the option `outcome` names a column of that file."""
    return options.model_copy(update={"outcome": None}) if outcomes else options


def _with_outcomes(forecasts: Forecasts, path: Path | None, options: TableOptions) -> PanelHistory:
    """The outcomes are those of the file, if there is one, or else those that stand beside the forecasts."""
    if path is None:
        return PanelHistory(forecasts, outcomes_in(forecasts, forecasts.outcomes, forecasts.lines))
    shared = options.model_dump(include=_ABOUT_OUTCOMES)
    try:
        outcomes = read_outcomes(path, TableOptions(**shared), forecasts.layout)
    except InvalidError as error:
        raise InvalidError(f"In the outcomes: {error.detail}", **error.extra) from None
    if not set(forecasts.series_names) & set(outcomes.series_names):
        raise InvalidError(
            f"No outcome is of a series that is forecast. The forecasts have {quoted(forecasts.series_names, 3)}, "
            f"and the outcomes {quoted(outcomes.series_names, 3)}."
        )
    return PanelHistory(forecasts, outcomes)
