"""One session's page."""

from typing import NamedTuple

from hedgerow.dashboard.display import display_of
from hedgerow.dashboard.figures.panels import horizon_figures
from hedgerow.dashboard.history import History, Json
from hedgerow.dashboard.pages.experts import expert_table
from hedgerow.dashboard.pages.panels import Panel, record_figure
from hedgerow.dashboard.pages.templates import render


class Overview(NamedTuple):
    """The answers that the page of any session shows."""

    session: Json
    changes: list[Json]
    notices: list[Json]


def session_page(overview: Overview, history: History, latest: list[Json], waiting: list[Json]) -> str:
    """`latest` are the newest rounds, and `waiting` the oldest open ones."""
    display, notices = display_of(overview.session), overview.notices
    return render(
        "session_of_rounds.html",
        **overview._asdict(),
        report=history.report,
        display=display,
        figures=display.figures(history),
        experts=expert_table(display, history.report),
        latest=latest,
        waiting=waiting,
        silent={name for notice in notices for name in notice["experts"]},
        overdue={notice["round"] for notice in notices if notice["kind"] == "overdue_round"},
    )


def panel_page(overview: Overview, report: Json, panel: Panel) -> str:
    return render(
        "session_of_panel.html",
        **overview._asdict(),
        **panel._asdict(),
        report=report,
        display=display_of(overview.session),
        figures=horizon_figures(panel.by_horizon),
        record=record_figure(overview.session, panel.series, panel.rows) if panel.rows else None,
    )
