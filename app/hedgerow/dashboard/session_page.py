"""One session's page and figures, made from the answers that the API gives about it."""

import csv
import io
import sys
from collections import defaultdict
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from hedgerow.contract.panels import Grouping, RecordQuery, WeightsQuery
from hedgerow.contract.requests import ReportQuery, RoundQuery
from hedgerow.contract.steering import NoticeQuery
from hedgerow.dashboard.display import Column, Display, display_of, figures_of, panel_display_of
from hedgerow.dashboard.figures import Figure
from hedgerow.dashboard.figures.panels import DRAWN_ROWS, horizon_figures, in_unit, record_figure
from hedgerow.dashboard.history import Json, best_expert
from hedgerow.dashboard.pages import render
from hedgerow.dashboard.samples import of_session
from hedgerow.history.tables.writer import texts
from hedgerow.sessions.lists import list_notices, list_rounds
from hedgerow.sessions.persistence import record_of
from hedgerow.sessions.reporting import answer_report, describe
from hedgerow.sessions.session import Session
from hedgerow.sessions.steering import list_changes

LISTED_ROUNDS = 8
LISTED_SERIES = 10
LISTED_CHANGES = 20
LISTED_EXPERTS = 500
_READ_ROWS = 20_000


class PanelView(BaseModel):
    """What the reader of a panel's page has asked for."""

    series: str | None = None
    """By default, the first that is listed."""
    search: str = Field("", max_length=128)
    cursor: int = Field(0, ge=0)


def page_of(session: Session, view: PanelView, may_write: bool) -> str:
    described, changes = describe(session), list_changes(session)["changes"]
    notices = list_notices(record_of(session).store, NoticeQuery(session=session.id))["notices"]
    silent = {name for notice in notices if notice["kind"] == "silent_expert" for name in notice["experts"]}
    shared = {"session": described, "display": (display := display_of(described)), "may_write": may_write}
    shared |= {"changes": changes[::-1][:LISTED_CHANGES], "notices": notices, "silent": silent}
    if session.is_panel:
        awake = [name for name in described["weights"] if name not in silent]
        own = _panel(session, view)
        return render("session_of_panel.html", **shared, **own, report=report_of(session), awake=awake)
    history = of_session(session)
    latest = list_rounds(session, RoundQuery(limit=LISTED_ROUNDS, order="newest"))["rounds"]
    return render(
        "session_of_rounds.html",
        **shared,
        report=history.report,
        figures=display.figures(history),
        experts=expert_table(display, history.report),
        latest=latest,
        has_blocks=any(display.round_text(round).rows > 1 for round in latest),
        awake=list((latest[0] if latest else described)["weights"]),
        waiting=list_rounds(session, RoundQuery(limit=LISTED_ROUNDS, status="open"))["rounds"],
        overdue={notice["round"] for notice in notices if notice["kind"] == "overdue_round"},
    )


def session_figures(session: Session, series: str | None) -> list[Figure]:
    if not session.is_panel:
        return figures_of(of_session(session))
    panel = _panel(session, PanelView(series=series))
    return [*panel["figures"], *filter(None, [panel["record"]])]


def report_of(session: Session) -> Json:
    return answer_report(session, ReportQuery(hindsight=False))


def _panel(session: Session, view: PanelView) -> Json:
    spec, stop = session.spec.setup.filled, view.cursor + LISTED_SERIES
    found = _series_found(session, view.search)
    listed = in_unit(found[view.cursor : stop], spec)
    series = listed[0]["series"] if view.series is None and listed else view.series
    rows = [] if series is None else _latest_rows(session, series)
    own = _own_weights(session, series) if rows else {}
    return {
        "view": view,
        "figures": horizon_figures(in_unit(_groups(session, "horizon"), spec)),
        "by_expert": in_unit(_groups(session, "expert"), spec),
        "listed": listed,
        "next_cursor": stop < len(found) and stop,
        "series": series,
        "rows": rows,
        "record": record_figure(panel_display_of(spec), series, rows) if rows else None,
        "own_weights": dict(sorted(own.items(), key=lambda expert: -sum(expert[1].values()))),
    }


def _groups(session: Session, by: Grouping, **query: Any) -> list[Json]:
    """All that have an outcome, which may be more than a caller can ask for at once."""
    return list(answer_report(session, ReportQuery.model_construct(by=by, limit=sys.maxsize, **query))["groups"])


def _series_found(session: Session, search: str) -> list[Json]:
    """The worst first, and last those that have no outcome yet."""
    from hedgerow.sessions.panels.log import Log

    scored = {group["series"]: group for group in _groups(session, "series", sort="-relative_to_mean")}
    names = dict.fromkeys([*scored, *Log(session).names()])
    return [scored.get(name, {"series": name}) for name in names if search.casefold() in name.casefold()]


def _own_weights(session: Session, series: str | None) -> dict[str, dict[int, float]]:
    """By expert and horizon, as the mean over a quantile's levels."""
    from hedgerow.sessions.panels.reports import series_weights

    found: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for group in series_weights(session, WeightsQuery(series=series or None))["groups"]:
        for name, weight in group["weights"].items():
            found[name][group["horizon"]] += weight / len(session.task.levels)
    return found


def _latest_rows(session: Session, series: str) -> list[Json]:
    """The record is read from its start, so its pages may be larger here than a caller can ask for."""
    from hedgerow.sessions.panels.record import record_page  # It brings in the readers of tables.

    rows: list[Json] = []
    query = RecordQuery.model_construct(series=series, limit=_READ_ROWS)
    while True:
        page = record_page(session, query)
        rows += page["rows"]
        del rows[:-DRAWN_ROWS]
        query.cursor = page["next_cursor"]
        if not query.cursor:
            return rows


class ExpertTable(NamedTuple):
    listed: list[Json]
    total: int
    best: str | None
    columns: list[Column]
    note: str


def expert_table(display: Display, report: Json) -> ExpertTable:
    best = best_expert(report).get("name")
    ranked = sorted(report["experts"], key=lambda expert: -abs(expert["weight"]))
    listed = [expert for place, expert in enumerate(ranked) if place < LISTED_EXPERTS or expert["name"] == best]
    listed.sort(key=lambda expert: -expert["weight"])
    return ExpertTable(listed, len(ranked), best, display.expert_columns(report, listed), display.experts_note)


def experts_csv(report: Json) -> bytes:
    """With a byte order mark, without which Excel misreads names that are not ASCII."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(report["experts"][0]))
    writer.writeheader()
    names = texts([expert["name"] for expert in report["experts"]], "csv")
    writer.writerows(expert | {"name": name} for expert, name in zip(report["experts"], names, strict=True))
    return text.getvalue().encode("utf-8-sig")
