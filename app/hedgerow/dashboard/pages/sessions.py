"""The list of sessions."""

from hedgerow.dashboard.display import display_of
from hedgerow.dashboard.history import Json
from hedgerow.dashboard.pages.templates import render

PAGE = 25


def sessions_page(page: Json, query: dict[str, str], needs_key: bool) -> str:
    """`query` holds what the reader has asked for, which the links to other pages keep."""
    cursor, filters = query.get("cursor"), {name: value for name, value in query.items() if name != "cursor"}
    rows = [(summary, display_of(summary)) for summary in page["sessions"]]
    return render(
        "sessions.html", rows=rows, cursor=cursor, next_cursor=page["next_cursor"], filters=filters, needs_key=needs_key
    )
