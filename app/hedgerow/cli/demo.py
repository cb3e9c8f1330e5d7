"""`hedgerow demo`."""

from typing import TYPE_CHECKING

import click

from hedgerow.cli.options import with_client
from hedgerow.cli.terminal import progress, say

if TYPE_CHECKING:
    from hedgerow.client import Client


@click.command()
@with_client
def demo(client: "Client") -> None:
    """Fill a server with sessions of generated data, one a task."""
    from hedgerow.demo import DEMOS, fill

    with progress("Generating sessions") as advance:
        for done, session in enumerate(DEMOS):
            advance(done, len(DEMOS))
            fill(client, session)
    say(f"These sessions hold generated data, not real forecasts: {', '.join(DEMOS)}.")
    say(f"See them at {client.url}/")
