"""The `hedgerow` command. Each command imports what it needs when it runs, so that all start quickly."""

from typing import Any

import click

from hedgerow.cli import demo, operating
from hedgerow.errors import HedgerowError


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except HedgerowError as error:
            raise click.ClickException(error.detail) from None


@click.group(cls=Commands, commands=[operating.serve, operating.backup, demo.demo])
@click.version_option(package_name="hedgerow")
def main() -> None:
    """Prediction with expert advice."""
