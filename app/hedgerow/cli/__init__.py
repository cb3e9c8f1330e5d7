"""The `hedgerow` command, with the commands for whoever runs the server.

Each command imports what it needs when it runs, so that all start quickly.
"""

import gc
import sys
from pathlib import Path
from typing import Any

import click

from hedgerow.cli import backtest, panels, sessions, steering
from hedgerow.cli.terminal import printable, progress, say
from hedgerow.errors import HedgerowError


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except HedgerowError as error:
            raise click.ClickException(printable(error.detail)) from None
        except click.UsageError as error:
            raise click.UsageError(printable(error.format_message())) from None  # Without the lines of usage.
        except BrokenPipeError:
            raise  # Click ends quietly, as a pipe into `head` expects.
        except OSError as error:
            raise click.ClickException(printable(str(error))) from None


@click.group(
    cls=Commands,
    commands=[
        command
        for module in (backtest, panels, sessions, steering)
        for command in vars(module).values()
        if isinstance(command, click.Command)
    ],
)
@click.version_option(package_name="hedgerow")
def main() -> None:
    """Prediction with expert advice.

    Commands that call a server find it at HEDGEROW_URL, and send HEDGEROW_API_KEY.
    """


@main.command()
@click.option("--host", help="The address to listen on. Default: 127.0.0.1.")
@click.option("--port", type=int, help="Default: 8000.")
@click.option("--workers", type=int, help="Processes, which need PostgreSQL. Default: 1.")
def serve(host: str | None, port: int | None, workers: int | None) -> None:
    """Run the service."""
    _refuse_windows()
    gc.disable()  # Imports make many objects and little garbage, so collecting would only delay the start.
    from hedgerow import server
    from hedgerow.settings import read_settings

    gc.freeze()
    gc.enable()
    server.serve(read_settings(host=host, port=port, workers=workers))


@main.command()
@click.argument("target", type=click.Path(dir_okay=False, path_type=Path))
def backup(target: Path) -> None:
    """Copy the SQLite database to TARGET, while the server runs."""
    _refuse_windows()
    from hedgerow.settings import read_settings
    from hedgerow.storage.database import sqlite_path
    from hedgerow.storage.sqlite import back_up

    source = sqlite_path(read_settings().database)
    if source is None:
        raise click.ClickException("This backs up SQLite. For PostgreSQL, use pg_dump.")
    if target.exists():
        raise click.ClickException(f"{target} exists. Name a new file.")
    with progress("Copying"):
        back_up(source, target)
    say(f"Backed up {source} to {target}.")


@main.command()
def compact() -> None:
    """Rewrite the database without its free space, and without fragments of deleted rows.

    A server may be running. It refuses writes meanwhile, which its clients retry.
    """
    _refuse_windows()
    from hedgerow.settings import read_settings
    from hedgerow.storage import database

    with progress("Compacting"):
        before, after = database.compact(read_settings().database)
    say(f"The database took {before / 1e6:,.1f} MB, and now takes {after / 1e6:,.1f} MB.")


def _refuse_windows() -> None:
    if sys.platform == "win32":
        raise click.ClickException("The server needs Linux or macOS. On Windows, run it in Docker or WSL.")
