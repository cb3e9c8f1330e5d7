"""Gathers, for one session, the answers that its pages and figures are made from."""

from hedgerow import limits
from hedgerow.contract.panels import Grouping, RecordQuery
from hedgerow.contract.requests import ReportQuery, RoundQuery
from hedgerow.contract.steering import NoticeQuery
from hedgerow.dashboard.display import figures_of
from hedgerow.dashboard.figures.style import Figure
from hedgerow.dashboard.history import Json
from hedgerow.dashboard.pages.panels import DRAWN_ROWS, Panel, panel_figures
from hedgerow.dashboard.pages.session import Overview, panel_page, session_page
from hedgerow.dashboard.samples import of_session
from hedgerow.sessions.lists import list_notices, list_rounds
from hedgerow.sessions.persistence import record_of
from hedgerow.sessions.reporting import answer_report, describe
from hedgerow.sessions.session import Session
from hedgerow.sessions.steering import list_changes

LISTED_ROUNDS = 8
LISTED_SERIES = 10
LISTED_CHANGES = 20
_READ_ROWS = 20_000


def page_of(session: Session, series: str | None) -> str:
    changes = list_changes(session)["changes"][::-1][:LISTED_CHANGES]
    notices = list_notices(record_of(session).store, NoticeQuery(session=session.id))["notices"]
    overview = Overview(describe(session), changes, notices)
    if session.is_panel:
        return panel_page(overview, report_of(session), _panel(session, series))
    latest = list_rounds(session, RoundQuery(limit=LISTED_ROUNDS, order="newest"))["rounds"]
    waiting = list_rounds(session, RoundQuery(limit=LISTED_ROUNDS, status="open"))["rounds"]
    return session_page(overview, of_session(session), latest, waiting)


def session_figures(session: Session, series: str | None) -> list[Figure]:
    if session.is_panel:
        return panel_figures(describe(session), _panel(session, series))
    return figures_of(of_session(session))


def report_of(session: Session) -> Json:
    return answer_report(session, ReportQuery(hindsight=False))


def _panel(session: Session, series: str | None) -> Panel:
    """`series` is by default the one that loses most."""

    def groups(by: Grouping, limit: int = limits.PAGE, sort: str | None = None) -> list[Json]:
        found: list[Json] = answer_report(session, ReportQuery(by=by, limit=limit, sort=sort))["groups"]
        return found

    losing = groups("series", LISTED_SERIES, "-relative_to_mean")
    if series is None:
        # Until an outcome has come no series loses, and the record's first is shown.
        series = next((entry.get("series", "") for entry in losing or _record(session, None, 1)["rows"]), None)
    rows = [] if series is None else _latest_rows(session, series)
    return Panel(groups("horizon"), groups("expert"), losing, series, rows)


def _latest_rows(session: Session, series: str) -> list[Json]:
    page = _record(session, series, _READ_ROWS)
    rows: list[Json] = page["rows"]
    while page["next_cursor"]:
        page = _record(session, series, _READ_ROWS, page["next_cursor"])
        rows = rows[-DRAWN_ROWS:] + page["rows"]
    return rows[-DRAWN_ROWS:]


def _record(session: Session, series: str | None, limit: int, cursor: str | None = None) -> Json:
    """The record is read from its start, so its pages may be larger here than a caller can ask for."""
    from hedgerow.sessions.panels.record import record_page  # It brings in the readers of tables.

    return record_page(session, RecordQuery.model_construct(series=series, limit=limit, cursor=cursor))
