"""Text, tables and progress for people. Whatever came from a user or a server is shown as text alone."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import click

from hedgerow.contract.tables import Reading
from hedgerow.dashboard.wording import reading_facts

_showing = threading.Lock()


def printable(text: str) -> str:
    """Spells out control characters, which could move the cursor, recolour the screen or reorder a line."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(line: str = "") -> None:
    click.echo(printable(line))


def number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:#.5g}".rstrip(".")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[int]) -> None:
    """`numeric` lists the columns that are set to the right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, heading in enumerate(headings):
        is_number = place in numeric
        grid.add_column(
            Text(printable(heading)), justify="right" if is_number else "left", overflow="fold", no_wrap=is_number
        )
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    # In a pipe, each row stays on one line.
    Console(width=None if sys.stdout.isatty() else 1_000).print(grid)


@contextmanager
def progress(label: str, after: float = 0.0) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal's standard error, from `after` seconds until the work is done.

    It pulses until told (done, total). Work within other work shows no bar of its own.
    """
    if not sys.stderr.isatty() or _showing.locked():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, start = bar.add_task("", total=None), threading.Timer(after, bar.start)
    with _showing:
        start.start()
        try:
            yield lambda done, total: bar.update(task, completed=done, total=total)
        finally:
            start.cancel()
            start.join()
            if bar.live.is_started:
                bar.stop()


def say_reading(reading: Reading) -> None:
    say("How the table was read:")
    for name, fact in reading_facts(dict(reading)).items():
        say(f"  {name}: {fact if isinstance(fact, str) else ', '.join(map(str, fact))}")
    for warning in reading.warnings:
        say(f"Warning: {warning}")
