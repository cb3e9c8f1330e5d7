"""The tables of a session's latest and open rounds."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from hedgerow.dashboard.pages.markup import Column, Html, badge, card, join, table, tag
from hedgerow.dashboard.wording import MISSING, count, duration, number, percent, shorten
from hedgerow.learning.task import BLOCK
from hedgerow.sessions import views
from hedgerow.sessions.round import SETTLED, STATUSES, Round
from hedgerow.sessions.session import Session

LISTED = 8


def latest_card(session: Session, latest: Sequence[Round]) -> Html:
    task, rounds = session.learner.task, latest[::-1][:LISTED]
    columns = [Column("Round"), Column("Action"), *[Column("Outcome")] * (not task.outcome_per_expert)]
    columns.append(Column("Return", "number", "Before fees") if task.keeps_ledger else Column("Loss", "number"))
    rows = []
    for round in rounds:
        outcome = [] if task.outcome_per_expert else [_outcome(session, round)]
        rows.append([_name(round), _action(session, round), *outcome, _result(session, round)])
    has_blocks = any(len(round.served) > 1 for round in rounds)
    note = "A block shows its first row, and the loss of all its rows." if has_blocks else "The newest first."
    return card("latest", "Latest rounds", note, table(columns, rows))


def open_card(session: Session, waiting: Sequence[Round], late: Collection[Round], now: float) -> Html:
    if not waiting:
        return card("open", "Open rounds", "", tag("p.nothing", "No round is waiting for its outcome."))
    rows = (
        [
            join([_name(round), badge("overdue", "warn") if round in late else None]),
            _action(session, round),
            duration(now - round.opened_at),
        ]
        for round in waiting[:LISTED]
    )
    columns = Column("Round"), Column("Action", "text.extra"), Column("Open for", "number")
    return card("open", "Open rounds", f"{session.pending:,} waiting, the oldest first.", table(columns, rows))


def _name(round: Round) -> Html:
    rows = tag("span.note.extra", f" {count(len(round.served), 'row')}") if len(round.served) > 1 else None
    return join([tag("span.id", shorten(round.id), title=round.id), rows])


def _action(session: Session, round: Round) -> str:
    task = session.learner.task
    answer = task.write_action(round.served[:1], session.learner.setup.head, round.form & ~BLOCK, session.roster.names)
    action = answer["action"]
    if isinstance(action, dict):
        largest = sorted(action, key=lambda name: -action[name])
        first, *rest = (f"{shorten(name, 16)}\N{NO-BREAK SPACE}{percent(action[name])}" for name in largest[:3])
        return join([first, " ", tag("span.note.extra", ", ".join(rest) + "…" * (len(action) > 3))])
    if isinstance(action, list):
        return _with_range(action[len(action) // 2], action[0], action[-1])
    if "interval" in answer:
        return _with_range(action, *answer["interval"])
    return percent(action) if task.name == "probability" else _plain(session, action)


def _with_range(middle: float, low: float, high: float) -> Html:
    return join([number(middle), " ", tag("span.note.extra", f"{number(low)} to {number(high)}")])


def _outcome(session: Session, round: Round) -> str:
    if round.outcomes is None or math.isnan(round.outcomes.item(0)):
        return MISSING
    return _plain(session, views.outcome_view(session, round.outcomes[:1], round.form & ~BLOCK)["outcome"])


def _plain(session: Session, value: Any) -> str:
    is_name = isinstance(value, str) or "labels" in session.learner.task.fields
    return shorten(str(value)) if is_name else number(value)


def _result(session: Session, round: Round) -> str:
    if round.status != SETTLED:
        return badge(STATUSES[round.status])
    loss, task = views.verdict_of(session, round, views.revisions(round)[-1])[0], session.learner.task
    return percent(math.expm1(-loss)) if task.keeps_ledger else number(loss)
