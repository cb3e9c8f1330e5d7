"""The parts that a panel's page and its backtest share."""

from typing import NamedTuple

from hedgerow.dashboard.display import panel_display_of
from hedgerow.dashboard.figures.panels import horizon_figures, series_figure
from hedgerow.dashboard.figures.style import Figure
from hedgerow.dashboard.history import Json

DRAWN_ROWS = 1_000
"""Of one series' record, the latest."""


class Panel(NamedTuple):
    """A live panel's scores, and the record of one of its series."""

    by_horizon: list[Json]
    by_expert: list[Json]
    losing: list[Json]
    series: str | None
    rows: list[Json]


def panel_figures(spec: Json, panel: Panel) -> list[Figure]:
    record = [record_figure(spec, panel.series, panel.rows)] if panel.rows else []
    return [*horizon_figures(panel.by_horizon), *record]


def losing_most(groups: list[Json], most: int) -> list[Json]:
    """The series whose loss is highest against that of the experts' mean."""
    scored = [group for group in groups if group["rows"]]
    return sorted(scored, key=lambda group: -(group["relative_to_mean"] or 0))[:most]


def record_figure(spec: Json, name: str | None, rows: list[Json]) -> Figure:
    display, rows = panel_display_of(spec), rows[-DRAWN_ROWS:]
    return series_figure(name, rows, [display.estimate(row) for row in rows], display.range_name)
