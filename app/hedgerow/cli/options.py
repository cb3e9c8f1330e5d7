"""Command options, made from the models that the API checks them with, and the client that commands use."""

from collections.abc import Callable, Collection, Iterator
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import click
from pydantic import BaseModel

from hedgerow.cli.terminal import progress, say_json
from hedgerow.limits import PAGE

Command = Callable[..., None]
T = TypeVar("T")


class NewFile(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Refuses a missing folder before the work is done, not after."""
        if not Path(value).parent.is_dir():
            self.fail(f"There is no folder {str(Path(value).parent)!r}.", param, ctx)
        return super().convert(value, param, ctx)


FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
TABLE = click.Path(exists=True, path_type=Path)
"""A file, or a hub's folder."""
NEW_FILE = NewFile(dir_okay=False, writable=True, path_type=Path)
RETRY_FOR = 5.0
"""Seconds. Someone at a terminal soon wants to hear that no server runs, and every command is safe to run again."""

as_json = click.option("--json", "as_json", is_flag=True, help="Print the whole answer as JSON.")
_json = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, given: context.meta.update(json=given),
    help="Print the whole answer as JSON.",
)
with_outcomes = click.option(
    "--outcomes", type=TABLE, help="A panel's outcomes, if they come apart from its forecasts."
)
with_reason = click.option("--reason", help="Why, for the record.")
with_prices = click.option("--prices", type=FILE, help="The assets' prices, which go with a table of positions.")


def options_from(model: type[BaseModel], leave_out: Collection[str] = ()) -> Callable[[Command], Command]:
    """An option for each of the model's fields. The command is given only those that were typed."""

    def add(command: Command) -> Command:
        fields = {name: field for name, field in model.model_fields.items() if name not in leave_out}

        @wraps(command)
        def given(*arguments: Any, **options: Any) -> None:
            unset = {name for name in fields if options[name] in (None, ()) or options[name] is False}
            command(*arguments, **{name: value for name, value in options.items() if name not in unset})

        for name, field in reversed(fields.items()):
            flag, text = f"--{name.replace('_', '-')}", (field.description or "").replace("`", "")
            kind = _kind(field.annotation)
            given = click.option(flag, help=text + " May be repeated." * ("multiple" in kind), **kind)(given)
        return given

    return add


def with_client(command: Command) -> Command:
    """Gives the command a client as its first argument. A call that takes a while shows progress."""

    @click.option("--url", help="The server. Default: HEDGEROW_URL, or http://127.0.0.1:8000.")
    @wraps(command)
    def connected(url: str | None, **options: Any) -> None:
        from hedgerow.client import Client

        class ShowingProgress(Client):
            def _run(self, plan: Any) -> Any:
                with progress("Waiting for the server", after=1.0):
                    return super()._run(plan)

        with ShowingProgress(url, retry_for=RETRY_FOR) as client:
            command(client, **options)

    return connected


def client_command(name: str | None = None, json: bool = True) -> Callable[[Command], click.Command]:
    """A command that calls a server. With `json`, it has the option that `answered` looks for."""
    return lambda command: click.command(name)(with_client(_json(command) if json else command))


def session_command(name: str | None = None, json: bool = True) -> Callable[[Command], click.Command]:
    """The same, with the first argument SESSION."""
    return lambda command: client_command(name, json)(click.argument("session")(command))


def answered(answer: T) -> T:
    """With --json, this prints the answer and ends the command."""
    context = click.get_current_context()
    if context.meta.get("json"):
        say_json(answer)
        context.exit()
    return answer


def pages(read: Callable[..., Any], **query: Any) -> Iterator[Any]:
    """Every page of a list."""
    yield (page := read(limit=PAGE, **query))
    while page.next_cursor:
        yield (page := read(limit=PAGE, cursor=page.next_cursor, **query))


def _kind(annotation: Any) -> dict[str, Any]:
    if type(None) in get_args(annotation) or get_origin(annotation) is Annotated:
        return _kind(get_args(annotation)[0])
    if annotation is bool:
        return {"is_flag": True}
    if get_origin(annotation) is Literal:
        return {"type": click.Choice(get_args(annotation))}
    if annotation == list[str]:
        return {"multiple": True}
    return {"type": annotation if annotation in (int, float) else str}
