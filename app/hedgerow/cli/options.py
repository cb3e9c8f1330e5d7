"""Command options, made from the models that the API checks them with, and the client that commands use."""

from collections.abc import Callable, Collection, Iterator
from functools import wraps
from json import dumps
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import click
from pydantic import BaseModel

from hedgerow.cli.terminal import progress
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

with_json = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, given: context.meta.update(json=given),
    help="Print the whole answer as JSON.",
)
with_outcomes = click.option(
    "--outcomes", type=TABLE, help="A panel's outcomes, if they come apart from its forecasts."
)
with_prices = click.option("--prices", type=FILE, help="The assets' prices, which go with a table of positions.")


def options_from(
    model: type[BaseModel], *only: str, leave_out: Collection[str] = (), as_text: bool = False
) -> Callable[[Command], Command]:
    """An option for each of the model's fields, or for `only` some. The command is given those that were typed."""

    def add(command: Command) -> Command:
        fields = {name: model.model_fields[name] for name in only or model.model_fields if name not in leave_out}

        @wraps(command)
        def given(*arguments: Any, **options: Any) -> None:
            unset = {name for name in fields if options[name] in (None, ()) or options[name] is False}
            command(*arguments, **{name: value for name, value in options.items() if name not in unset})

        for name, field in reversed(fields.items()):
            flag, text = f"--{name.replace('_', '-')}", (field.description or "").replace("`", "")
            kind = {} if as_text else _kind(field.annotation)
            text += " May be repeated." * ("multiple" in kind)
            given = click.option(flag, help=text, required=field.is_required(), **kind)(given)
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
    return lambda command: click.command(name)(with_client(with_json(command) if json else command))


def session_command(json: bool = True) -> Callable[[Command], click.Command]:
    """A command that calls a server about the session that its first argument names."""
    return lambda command: client_command(json=json)(click.argument("session")(command))


def answered(answer: T) -> T:
    """With --json, this prints the answer and ends the command."""
    context = click.get_current_context()
    if context.meta.get("json"):
        click.echo(dumps(answer, indent=2, default=lambda model: model.model_dump(mode="json")))
        context.exit()
    return answer


def pages(read: Callable[..., Any], **query: Any) -> Iterator[Any]:
    """Every page of a list."""
    yield (page := read(limit=PAGE, **query))
    while page.next_cursor:
        yield (page := read(limit=PAGE, cursor=page.next_cursor, **query))


def _kind(annotation: Any) -> dict[str, Any]:
    """Click's arguments for an option of this type."""
    if type(None) in get_args(annotation) or get_origin(annotation) is Annotated:
        return _kind(get_args(annotation)[0])
    if annotation is bool:
        return {"is_flag": True}
    if get_origin(annotation) is Literal:
        return {"type": click.Choice(get_args(annotation))}
    if get_origin(annotation) is list and annotation != list[float]:  # Numbers come as one text, such as 0,1.
        return {"multiple": True}
    return {"type": annotation if annotation in (int, float) else str}
