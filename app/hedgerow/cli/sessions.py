"""Commands on a server's sessions."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hedgerow.cli.options import FILE, NEW_FILE, as_json, with_client
from hedgerow.cli.paging import pages
from hedgerow.cli.terminal import number, progress, say, say_json, table
from hedgerow.contract.answers import Report, Session
from hedgerow.dashboard.wording import count

if TYPE_CHECKING:
    from hedgerow.client import Client

MOST_EXPERTS_SHOWN = 30


@click.command("list")
@click.option("--search", default="", help="Text that the id must hold.")
@click.option("--tag", multiple=True, help="A tag that it must have. May be repeated.")
@click.option("--task", help="The task that it must have.")
@click.option("--notice", help="A kind of notice that it must have, or any.")
@click.option("--sort", type=click.Choice(["id", "lead", "-lead"]), help="lead puts the worst first.")
@as_json
@with_client
def list_sessions(client: "Client", as_json: bool, **filters: Any) -> None:
    """List a server's sessions."""
    sessions = [session for page in pages(client.sessions, **filters) for session in page.sessions]
    if as_json:
        say_json({"sessions": [session.model_dump(mode="json") for session in sessions]})
    elif not sessions:
        say("No session matches." if any(filters.values()) else "There are no sessions. `hedgerow demo` makes some.")
    else:
        rows = [
            [
                *(each.id, each.task, f"{each.rounds_settled:,}", f"{each.rounds_open:,}"),
                *(number(each.score), number(each.baseline_score), each.unit, ", ".join(each.notices)),
            ]
            for each in sessions
        ]
        headings = ["Session", "Task", "Settled", "Open", "Score", "Baseline", "Unit", "Notices"]
        table(headings, rows, numeric=[2, 3, 4, 5])


@click.command()
@click.argument("session")
@click.option("--last", type=int, help="Report on only so many of the latest rounds.")
@click.option("--since", help="Report on the rounds from this day or time on.")
@click.option("--until", help="Report on the rounds up to this day or time.")
@as_json
@with_client
def show(client: "Client", session: str, as_json: bool, **covered: Any) -> None:
    """Show a session's weights and its report."""
    found, report = client.describe(session), client.report(session, **covered)
    if as_json:
        say_json({"session": found.model_dump(mode="json"), "report": report.model_dump(mode="json")})
    else:
        _show(found, report)


@click.command()
@click.argument("session")
@click.argument("file", type=NEW_FILE)
@with_client
def export(client: "Client", session: str, file: Path) -> None:
    """Save a session to FILE: whole as .json, or its record as a .csv or .parquet table."""
    with progress("Exporting"):
        client.export(session, file)
    say(f"Exported {session} to {file}.")


@click.command("import")
@click.argument("file", type=FILE)
@click.option("--id", help="Import it under another id.")
@with_client
def import_session(client: "Client", file: Path, id: str | None) -> None:
    """Restore a session that was exported whole."""
    with progress("Importing"):
        session = client.import_(file, id=id)
    say(f"Imported {session.id}, with {count(session.rounds_settled, 'settled round')}.")


@click.command()
@click.argument("session")
@click.option("--yes", is_flag=True, help="Do not ask.")
@with_client
def delete(client: "Client", session: str, yes: bool) -> None:
    """Erase a session and all of its rounds."""
    if not yes:
        rounds = count(client.describe(session).rounds_settled, "settled round")
        click.confirm(f"Erase {session}, with its {rounds}, for good?", abort=True)
    client.delete(session)
    say(f"Deleted {session}.")


def _show(session: Session, report: Report) -> None:
    say(f"{session.id}: {session.task}, with {session.algorithm}")
    say(f"Rounds: {session.rounds_settled:,} settled, {session.rounds_open:,} open, {session.rounds_void:,} void")
    for kind, totals in (("uploaded ", report.uploaded), ("live ", report.live)):
        if totals.rounds:
            say(
                f"Over {count(totals.rounds, kind + 'round')}: {report.unit} {number(totals.score)}, against "
                f"{number(totals.baseline_score)} for the {report.baseline}"
            )
    if any(spell.algorithm != session.algorithm for spell in report.served_by):
        spells = (
            f"{each.algorithm} for rounds {each.first_round:,} to {each.last_round:,}" for each in report.served_by
        )
        say(f"Served by: {', '.join(spells)}")
    if report.voided_after_settling:
        say(f"Left out: {count(report.voided_after_settling, 'round')} voided after settling")
    if figures := [f"{name} {number(value)}" for name, value in report.metrics.items() if isinstance(value, float)]:
        say(f"Figures: {', '.join(figures)}")
    if breaches := report.metrics.get("breaches"):
        say(
            f"Breaches: {breaches['count']:,} ({breaches['rate']:.2%}, against {breaches['expected_rate']:.2%}), "
            f"{breaches['verdict']} by Kupiec's test (p = {breaches['p_value']:.3f})"
        )
    if report.best_expert is None and report.rounds:
        say("No expert is clearly the best yet.")
    if report.best_expert is not None:
        say(f"Regret: {number(report.regret)}, to {report.best_expert}" + " (estimated)" * report.estimated)
    if (guarantee := report.guarantee).applies:
        verdict = "holds" if guarantee.holds else "is broken"
        loss = f"{'scaled' if guarantee.scaled else 'expected'} loss {number(guarantee.loss)}"
        limit = f"bound {number(guarantee.bound)}"
        if guarantee.wealth_floor is not None:
            loss, limit = f"wealth {number(report.metrics['wealth'])}", f"floor {number(guarantee.wealth_floor)}"
        say(f"Guarantee: {verdict} ({loss}, {limit})")
        if guarantee.reason:
            say(guarantee.reason)
        for cause, cost in guarantee.costs.items():
            if cost or cause == "delay":
                say(f"Cost of {cause}: {number(cost)}")
    else:
        say(f"Guarantee: does not apply. {guarantee.reason}")
    say()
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
