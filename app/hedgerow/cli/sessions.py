"""Commands that make, teach, show, move and erase a server's sessions."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hedgerow.cli import options
from hedgerow.cli.options import answered, client_command, options_from, pages, session_command
from hedgerow.cli.terminal import number, progress, say, say_reading, table
from hedgerow.contract.answers import Guarantee, Report, Session, Uploaded
from hedgerow.contract.backtests import NewFromTable
from hedgerow.contract.export import PruneQuery
from hedgerow.contract.requests import ReportQuery, SessionQuery
from hedgerow.contract.steering import UploadOptions
from hedgerow.dashboard.verdict import margin
from hedgerow.dashboard.wording import capital, count, some_of

if TYPE_CHECKING:
    from hedgerow.client import Client

MOST_EXPERTS_SHOWN = 30


@session_command()
@click.argument("file", type=options.TABLE)
@options.with_outcomes
@options.with_prices
@options_from(NewFromTable, leave_out={"id"})
def create(client: "Client", session: str, file: Path, **given: Any) -> None:
    """Create SESSION with the task and experts of the table in FILE, and teach it that table.

    It ends as `hedgerow backtest` did with the same options. Running it again changes nothing.
    """
    _show_upload(answered(client.create_from_table(session, file, **given)))
    takes = "forecasts" if client.describe(session).panel else "rounds"
    say(f"It takes {takes} at {client.url}/v1/sessions/{session}/{takes}")


@session_command()
@click.argument("file", type=options.TABLE)
@options.with_outcomes
@options.with_prices
@options_from(UploadOptions)
def upload(client: "Client", session: str, file: Path, **given: Any) -> None:
    """Teach SESSION the past rounds in FILE: all of them or none. Rounds that it has already are skipped.

    --correct takes the file's changes to those rounds, and --backfill adds a new expert's predictions to them.
    """
    _show_upload(answered(client.upload(session, file, **given)))


@session_command()
@options_from(PruneQuery, "before", "reason")
@click.option("--yes", is_flag=True, help="Do not ask.")
def prune(client: "Client", session: str, before: str, yes: bool, reason: str | None = None) -> None:
    """Erase what SESSION settled before a time. Its totals and its weights stay."""
    if sys.stdin.isatty() and not yes:
        click.confirm(f"Erase {session}'s history before {before}, for good?", abort=True)
    pruned = answered(client.prune(session, before, reason=reason))
    say(f"Pruned {pruned.rounds_pruned:,} of {session}'s rounds, and kept {pruned.rounds_kept:,}.")


@client_command("list")
@options_from(SessionQuery, leave_out={"limit", "cursor"})
def list_sessions(client: "Client", **filters: Any) -> None:
    """List a server's sessions."""
    sessions = [session for page in pages(client.sessions, **filters) for session in page.sessions]
    answered({"sessions": sessions})
    if not sessions:
        say("No session matches." if filters else "There are no sessions. `hedgerow demo` makes some.")
    else:
        rows = [
            [
                *(each.id, each.task, f"{each.rounds_settled:,}", f"{each.rounds_open:,}"),
                *(number(each.score), each.unit, "" if each.lead is None else f"{each.lead:+.0%}"),
                *(each.rival or "", ", ".join(each.notices)),
            ]
            for each in sessions
        ]
        headings = ["Session", "Task", "Settled", "Open", "Score", "Unit", "Lead", "Over", "Notices"]
        table(headings, rows, numeric=[2, 3, 4, 6])


@session_command()
@options_from(ReportQuery, "last", "since", "until")
def show(client: "Client", session: str, **covered: Any) -> None:
    """Show a session's weights and its report."""
    found, report = client.describe(session), client.report(session, **covered)
    answered({"session": found, "report": report})
    _show(found, report)


@session_command(json=False)
@click.argument("file", type=options.NEW_FILE)
def export(client: "Client", session: str, file: Path) -> None:
    """Save a session to FILE: whole as .json, or its record as a .csv or .parquet table."""
    client.export(session, file)
    say(f"Exported {session} to {file}.")


@client_command("import", json=False)
@click.argument("file", type=options.FILE)
@click.option("--id", help="Import it under another id.")
def import_session(client: "Client", file: Path, id: str | None) -> None:
    """Restore a session that was exported whole."""
    session = client.import_(file, id=id)
    say(f"Imported {session.id}, with {count(session.rounds_settled, 'settled round')}.")


@session_command(json=False)
@click.option("--yes", is_flag=True, help="Do not ask.")
def delete(client: "Client", session: str, yes: bool) -> None:
    """Erase a session and all of its rounds."""
    if not yes:
        rounds = count(client.describe(session).rounds_settled, "settled round")
        click.confirm(f"Erase {session}, with its {rounds}, for good?", abort=True)
    client.delete(session)
    say(f"Deleted {session}.")


def _show_upload(uploaded: Uploaded) -> None:
    say_reading(uploaded.table)
    if uploaded.rounds_known:
        say(f"It had {count(uploaded.rounds_known, 'round')} already, and corrected {uploaded.rounds_corrected:,}.")
    for name, rows in uploaded.backfilled.items():
        say(f"Backfilled {count(rows, 'row')} of {name}.")
    if uploaded.left_out:
        say(f"Left out, as retired: {some_of(uploaded.left_out)}.")
    leader = max(uploaded.weights, key=uploaded.weights.__getitem__)
    settled = count(uploaded.rounds_settled, "settled row" if uploaded.table.period else "settled round")
    say(f"{uploaded.id} has learned the table's {settled}, and keeps {uploaded.rounds_open:,} open.")
    say(f"{leader} has the most weight, {uploaded.weights[leader]:.3f}.")


def _show(session: Session, report: Report) -> None:
    say(f"{session.id}: {session.task}, with {session.algorithm}")
    say(f"Rounds: {session.rounds_settled:,} settled, {session.rounds_open:,} open, {session.rounds_void:,} void")
    for kind, totals in (("uploaded ", report.uploaded), ("live ", report.live)):
        if totals.rounds:
            say(f"Over {count(totals.rounds, kind + 'round')}: {report.unit} {number(totals.score)}")
    wealth = report.metrics.get("wealth")
    if found := report.versus_rivals:
        scores = ", ".join(f"{name} {number(score)}" for name, score in found.scores.items())
        own, unit = (report.score or 0.0, report.unit) if wealth is None else (wealth, "wealth")
        ahead = margin(own, found.rival_score).than(f"the strongest, {found.rival}", unit)
        say(f"Simple rivals: {scores}. {capital(ahead)}.")
        say(f"Verdict: {found.reason}")
    if any(spell.algorithm != session.algorithm for spell in report.served_by):
        spells = (
            f"{each.algorithm} for rounds {each.first_round:,} to {each.last_round:,}" for each in report.served_by
        )
        say(f"Served by: {', '.join(spells)}")
    if session.rounds_pruned:
        say(f"Pruned: {count(session.rounds_pruned, 'round')}, which still count in the totals")
    for name, rows in report.backfilled.items():
        say(f"Backfilled: {count(rows, 'row')} of {name}, whose predictions were not made live")
    if report.voided_after_settling:
        say(f"Left out: {count(report.voided_after_settling, 'round')} voided after settling")
    if figures := [f"{name} {number(value)}" for name, value in report.metrics.items() if isinstance(value, float)]:
        say(f"Figures: {', '.join(figures)}")
    if breaches := report.metrics.get("breaches"):
        say(
            f"Breaches: {breaches['count']:,} ({breaches['rate']:.2%}, against {breaches['expected_rate']:.2%}), "
            f"{breaches['verdict']} (p = {breaches['p_value']:.3f})"
        )
    if report.best_expert is None and report.rounds:
        say("No expert is clearly the best yet.")
    if report.best_expert is not None:
        say(f"Regret: {number(report.regret)}, to {report.best_expert}" + " (estimated)" * report.estimated)
    _show_guarantee(report.guarantee, wealth)
    say()
    _show_experts(session, report)


def _show_guarantee(guarantee: Guarantee, wealth: float | None) -> None:
    if not guarantee.applies:
        say(f"Guarantee: does not apply. {guarantee.reason}")
        return
    if guarantee.wealth_floor is not None:
        figures = f"wealth {number(wealth)}, against a floor of {number(guarantee.wealth_floor)} from its own parts"
    else:
        regret = f"{'scaled ' * guarantee.scaled}regret {number(guarantee.regret)} to {guarantee.against}"
        figures = f"{regret}, allowance {number(guarantee.allowance)}" if guarantee.against else "nothing is settled"
    say(f"Guarantee: {'holds' if guarantee.holds else 'does not hold'} ({figures}). {guarantee.reason or ''}".strip())
    for cause, cost in guarantee.costs.items():
        if cost:
            say(f"Cost of {cause}: {number(cost)}")


def _show_experts(session: Session, report: Report) -> None:
    experts = sorted(report.experts, key=lambda expert: -abs(expert.weight))
    rows = [
        [
            each.name + " (retired)" * (each.name in session.retired),
            f"{each.weight:.3f}",
            number(each.score),
            f"{each.rows:,.0f}",
        ]
        for each in experts[:MOST_EXPERTS_SHOWN]
    ]
    headings = ["Expert", "Weight", report.unit, "Rows awake"]
    if arms := {arm["name"]: arm for arm in report.metrics.get("arms", ())}:
        headings += ["Draws", "95% from", "to"]
        for row, each in zip(rows, experts, strict=False):
            row += [f"{arms[each.name]['draws']:,}", number(arms[each.name]["low"]), number(arms[each.name]["high"])]
    table(headings, rows, numeric=list(range(1, len(headings))))
    if len(experts) > len(rows):
        say(f"And {len(experts) - len(rows):,} more, which --json lists.")


@client_command(json=False)
def demo(client: "Client") -> None:
    """Fill a server with sessions of generated data, one a task."""
    from hedgerow.demo import DEMOS, fill

    with progress("Generating sessions") as advance:
        for done, session in enumerate(DEMOS):
            advance(done, len(DEMOS))
            fill(client, session)
    say(f"These sessions hold generated data, not real forecasts: {', '.join(DEMOS)}.")
    say(f"See them at {client.url}/")
