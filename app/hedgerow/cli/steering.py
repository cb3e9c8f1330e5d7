"""Commands that steer a live session."""

import json
from typing import TYPE_CHECKING, Any

import click

from hedgerow.cli.options import answered, client_command, options_from, pages, session_command
from hedgerow.cli.terminal import number, say, table
from hedgerow.contract.requests import Amendment
from hedgerow.contract.steering import NoticeQuery, Settings, Steering
from hedgerow.dashboard.wording import bounds_text, change_text, count, settings_text

if TYPE_CHECKING:
    from hedgerow.client import Client


def _from_json(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError):
        raise click.BadParameter("write it as JSON, such as '{\"name\": 0.1}'.") from None


_params = click.option("--params", callback=_from_json, help='The algorithm\'s parameters, as JSON: {"eta": 0.1}.')
_loss_range = click.option("--loss-range", type=(float, float), help="LOW HIGH, for an algorithm that needs one.")
_SETTINGS = *Settings.model_fields, "holdings", "learn_by"


def _setting(text: str) -> Any:
    """A number, JSON or a word. `none` lifts a limit."""
    try:
        return None if text == "none" else json.loads(text)
    except (ValueError, RecursionError):
        return text


@session_command()
@options_from(Steering, "algorithm")
@_params
@_loss_range
@click.option("--bound", type=(str, float, float), multiple=True, help="EXPERT LOW HIGH. May be repeated.")
@click.option("--unbound", multiple=True, help="Lift this expert's bounds. May be repeated.")
@click.option("--tags", help="Replace the tags with these, separated by commas.")
@options_from(Steering, *_SETTINGS, "reason", as_text=True)
def steer(client: "Client", session: str, **options: Any) -> None:
    """Switch SESSION's algorithm, bound its experts' weights, or change its limits or its tags.

    The value `none` lifts a limit.
    """
    bounds = dict.fromkeys(options.pop("unbound")) | {name: ends for name, *ends in options.pop("bound")}
    fields = {name: value for name, value in {**options, "bounds": bounds or None}.items() if value is not None}
    settings = {name: _setting(fields[name]) for name in _SETTINGS if name in fields}
    if "tags" in fields:
        fields["tags"] = [tag.strip() for tag in fields["tags"].split(",") if tag.strip()]
    steered = answered(client.steer(session, **fields | settings))
    say(f"{session} learns with {steered.algorithm}.")
    if settings:
        say(f"Settings: {settings_text({name: getattr(steered, name, None) for name in settings})}")
    say(f"Bounds: {bounds_text(steered.bounds)}")
    say(f"Tags: {', '.join(steered.tags) or 'none'}")


@session_command()
def changes(client: "Client", session: str) -> None:
    """List the changes to SESSION, with their reasons."""
    found = answered(client.changes(session))
    if not found.changes:
        say(f"{session} has not been changed.")
    else:
        rows = [
            [
                f"{each.at:%Y-%m-%d %H:%M}" if each.at else "",
                f"{each.first_round or ''}",
                change_text(dict(each)),
                each.reason or "",
            ]
            for each in found.changes
        ]
        table(["When (UTC)", "From round", "Change", "Reason"], rows, numeric=[1])


@session_command()
@click.argument("round")
@click.argument("predictions", required=False, callback=_from_json)
@options_from(Amendment, leave_out={"predictions"})
def amend(client: "Client", session: str, round: str, predictions: Any, **fields: Any) -> None:
    """Replace the PREDICTIONS, given as JSON, of a ROUND that is open."""
    amended = answered(client.amend(session, round, predictions, **fields))
    say(f"{round} is at revision {amended.revision}. Its action is {json.dumps(amended.action)}.")


@session_command()
@click.option("--algorithm", multiple=True, help="Default: every one that fits. May be repeated.")
@_params
@_loss_range
def what_if(client: "Client", session: str, **options: Any) -> None:
    """Rank the algorithms on SESSION's own log, beside what was served. Nothing changes."""
    found = answered(client.what_if(session, **options))
    served, rival = found.served, found.served.versus_rivals
    rows = [[str(served.rank), "as served", number(served.score), "", rival.verdict or ""]]
    for each in found.results:
        name, verdicts = each.algorithm + " (current)" * each.current, (each.versus_served, each.versus_rivals)
        rows.append([str(each.rank), name, number(each.score), *(test.verdict or "" for test in verdicts)])
    rounds = count(found.rounds, "settled round")
    say(f"Over {rounds}, in which the strongest rival, {rival.rival}, had {number(rival.rival_score)}:")
    headings = ["Rank", "Rule", found.unit, "Against what was served", "Against the simple rivals"]
    table(headings, sorted(rows, key=lambda row: int(row[0])), [0, 2])
    for missing in found.left_out:
        say(f"Left out: {missing.name}. {missing.reason}")


@client_command()
@options_from(NoticeQuery, "kind", "session")
def notices(client: "Client", **query: Any) -> None:
    """List what needs attention across a server's sessions."""
    found = [notice for page in pages(client.notices, **query) for notice in page.notices]
    answered({"notices": found})
    for notice in found:
        say(f"{notice.session} ({notice.kind}): {notice.detail}")
    if not found:
        say("Nothing needs attention.")
