"""Commands that steer a live session."""

import json
from typing import TYPE_CHECKING, Any, get_args

import click

from hedgerow.cli.options import Command, answered, client_command, pages, session_command, with_reason
from hedgerow.cli.terminal import number, say, some_of, table
from hedgerow.contract.answers import NoticeKind
from hedgerow.contract.steering import Change, Steering
from hedgerow.dashboard.wording import count

if TYPE_CHECKING:
    from hedgerow.client import Client


def _from_json(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError):
        raise click.BadParameter("write it as JSON, such as '{\"name\": 0.1}'.") from None


_params = click.option("--params", callback=_from_json, help='The algorithm\'s parameters, as JSON: {"eta": 0.1}.')
_loss_range = click.option("--loss-range", type=(float, float), help="LOW HIGH, for an algorithm that needs one.")
_SETTINGS = sorted(
    Steering.model_fields.keys() - {"algorithm", "params", "loss_range", "bounds", "tags", "reason", "id"}
)


def _with_settings(command: Command) -> Command:
    """An option for each of the other fields that can be changed."""
    for name in reversed(_SETTINGS):
        text = (Steering.model_fields[name].description or "").replace("`", "")
        command = click.option(f"--{name.replace('_', '-')}", help=text)(command)
    return command


def _setting(text: str) -> Any:
    """A number, JSON or a word. `none` lifts a limit."""
    try:
        return None if text == "none" else json.loads(text)
    except (ValueError, RecursionError):
        return text


@session_command()
@click.option("--algorithm", help="Learn the log again with this one.")
@_params
@_loss_range
@click.option("--bound", type=(str, float, float), multiple=True, help="EXPERT LOW HIGH. May be repeated.")
@click.option("--unbound", multiple=True, help="Lift this expert's bounds. May be repeated.")
@click.option("--tags", help="Replace the tags with these, separated by commas.")
@_with_settings
@with_reason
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
        say(f"Settings: {_settings({name: getattr(steered, name, None) for name in settings})}")
    say(f"Bounds: {_bounds(steered.bounds)}")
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
                each.kind,
                _what(each),
                each.reason or "",
            ]
            for each in found.changes
        ]
        table(["When (UTC)", "From round", "Change", "To", "Reason"], rows, numeric=[1])


@session_command()
@click.argument("round")
@click.argument("predictions", required=False, callback=_from_json)
@click.option("--awake", multiple=True, help="For tasks without predictions. May be repeated.")
@click.option("--halted", multiple=True, help="For positions: an asset that cannot be traded. May be repeated.")
@click.option("--revision", type=int, help="The revision that this replaces. Default: 1, the original.")
@with_reason
def amend(client: "Client", session: str, round: str, predictions: Any, **fields: Any) -> None:
    """Replace the PREDICTIONS, given as JSON, of a ROUND that is open."""
    given = {name: value for name, value in fields.items() if value != ()}
    amended = answered(client.amend(session, round, predictions, **given))
    say(f"{round} is at revision {amended.revision}. Its action is {json.dumps(amended.action)}.")


@session_command("what-if")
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
@click.option("--kind", type=click.Choice(get_args(NoticeKind)))
@click.option("--session", help="Only this session's.")
def notices(client: "Client", **query: Any) -> None:
    """List what needs attention across a server's sessions."""
    found = [notice for page in pages(client.notices, **query) for notice in page.notices]
    answered({"notices": found})
    for notice in found:
        say(f"{notice.session} ({notice.kind}): {notice.detail}")
    if not found:
        say("Nothing needs attention.")


def _bounds(bounds: dict[str, list[float]]) -> str:
    return ", ".join(f"{name} {low:g} to {high:g}" for name, (low, high) in bounds.items()) or "none"


def _settings(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} {'none' if value is None else value}" for name, value in values.items())


def _what(change: Change) -> str:
    after = change.after or {}
    if change.kind == "switch":
        return f"{after['algorithm']} {json.dumps(after['params']) if after['params'] else ''}".strip()
    if change.kind == "bounds":
        return _bounds(after)
    if change.kind == "tags":
        return some_of(after["tags"]) or "none"
    return some_of(change.names) or _settings(after)
