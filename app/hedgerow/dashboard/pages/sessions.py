"""The list of sessions."""

import time
from urllib.parse import quote, urlencode

from hedgerow.contract.requests import SessionQuery
from hedgerow.dashboard.pages.markup import Column, Html, badge, join, table, tag, toned
from hedgerow.dashboard.verdict import against_baseline, baseline_name, measure
from hedgerow.dashboard.wording import MISSING, ago, shorten
from hedgerow.sessions import stored, views
from hedgerow.sessions.session import Session
from hedgerow.storage.store import Store

PAGE = 25
_COLUMNS = (
    Column("Session"),
    Column("Task", "text.extra"),
    Column("Algorithm", "text.extra"),
    Column("Rounds", "number", "Those that are settled"),
    Column("Open", "number.extra"),
    Column("Leader", "text.extra", "The expert with the most weight"),
    Column("Against the baseline"),
    Column("Last activity", "number.extra"),
)
_FIRST_SESSION = """\
curl {url}v1/sessions \\{key}
  -H 'Content-Type: application/json' \\
  -d '{{"id": "demand", "task": "forecast", "experts": ["arima", "gbm", "naive"]}}'"""


def sessions_page(store: Store, query: SessionQuery, url: str, needs_key: bool) -> Html:
    ids = store.session_ids(query.cursor or "", query.search, PAGE + 1)
    if not ids and (query.search or query.cursor):
        return tag(
            "section.card.empty", tag("h2", "No session matches"), tag("p", "The search looks for part of an id.")
        )
    if not ids:
        return _welcome(url, needs_key)
    links = []
    if query.cursor:
        links.append(tag("a.button", "First page", href="#/?" + urlencode({"search": query.search})))
    if len(ids) > PAGE:
        following = urlencode({"search": query.search, "cursor": ids[PAGE - 1]})
        links.append(tag("a.button", "Next page", href=f"#/?{following}"))
    rows = (_row(stored.load(store, name)) for name in ids[:PAGE])
    return join([tag("section.card.list", table(_COLUMNS, rows)), tag("nav.pages", *links, aria_label="Pages")])


def _row(session: Session) -> list[str]:
    summary, task, margin = views.summary_view(session), session.learner.task, against_baseline(session.learner)
    standing = MISSING
    if margin:
        remark = f"{'with' if margin.tone == 'even' else 'than'} {baseline_name(task)}"
        remark += ", estimated" * task.moves.keeps_draws
        standing = join([toned(margin, measure(task)), " ", tag("span.note", remark)])
    return [
        tag("a.name", session.id, href=f"#/sessions/{quote(session.id)}"),
        badge(task.name),
        summary["algorithm"],
        f"{summary['rounds_settled']:,}",
        f"{session.pending:,}",
        tag("span", shorten(summary["leader"]), title=summary["leader"]) if margin else MISSING,
        standing,
        tag("time", ago(time.time() - session.updated_at), title=summary["updated_at"]),
    ]


def _welcome(url: str, needs_key: bool) -> Html:
    key = '\n  -H "Authorization: Bearer $HEDGEROW_API_KEY" \\' * needs_key
    return tag(
        "section.card.empty",
        tag("h2", "No sessions yet"),
        tag(
            "p",
            "A session learns how far to trust each of your experts. Start one from a file of their past forecasts:",
        ),
        tag("a.button.primary", "Backtest a file", href="#/backtest"),
        tag("p", "Or create one through the ", tag("a", "API", href="docs"), ":"),
        tag("pre", _FIRST_SESSION.format(url=url, key=key), tabindex=0),
    )
