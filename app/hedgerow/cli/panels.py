"""Commands on a panel: `forecast`, `observe`, `void-forecasts`, `retract`, `scores` and `weights`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from hedgerow.cli.options import FILE, NEW_FILE, TABLE, answered, options_from, session_command
from hedgerow.cli.terminal import number, say, table
from hedgerow.contract.panels import ForecastsQuery, Group, Grouping, OutcomesQuery, Selection, WeightsQuery

if TYPE_CHECKING:
    from hedgerow.client import Client

_MEASURES = {
    "relative_to_mean": "Loss over the mean's",
    "relative_to_median": "Over the median's",
    "mae": "MAE",
    "rmse": "RMSE",
    "bias": "Bias",
    "wape": "WAPE",
    "wis": "WIS",
}
_NOT_FOR_PANELS = {"block", "delay", "values", "confirm", "rescale"}


@session_command(json=False)
@click.argument("file", type=TABLE)
@click.argument("answer", type=NEW_FILE)
@options_from(ForecastsQuery, leave_out={"format", *_NOT_FOR_PANELS})
@click.option("--submission", is_flag=True, help="Lay ANSWER out as a hub's submission.")
def forecast(client: "Client", session: str, file: Path, answer: Path, **options: Any) -> None:
    """Combine the forecasts in FILE with the panel SESSION, and write the result to ANSWER.

    FILE is a table or a hub's folder. ANSWER ends in .csv, .parquet or .json. Running it again gives the same answer.
    """
    from hedgerow.client.calls import omissions

    if answer.exists() and answer.samefile(file):
        raise click.UsageError(f"{answer} is the table itself. Name another file.")
    notes: dict[str, Any] = {}
    client.forecast(session, file, save=answer, on_notes=notes.update, **options)
    say(f"Wrote {answer}.")
    if counts := {result: count for result, count in notes.get("counts", {}).items() if count}:
        say(f"Rows: {', '.join(f'{count:,} {result}' for result, count in counts.items())}.")
    for omission in omissions(notes):
        say(omission)


@session_command()
@click.argument("file", type=FILE)
@options_from(
    OutcomesQuery,
    leave_out={"cutoff", "period", "first_horizon", "round", "expert", "experts", "prediction", "quantile"}
    | _NOT_FOR_PANELS,
)
def observe(client: "Client", session: str, file: Path, **options: Any) -> None:
    """Tell the panel SESSION the outcomes in FILE, new or revised."""
    told = answered(client.observe(session, file, **options))
    say(
        f"Outcomes: {told.new:,} new, {told.revised:,} revised, {told.unchanged:,} unchanged, and "
        f"{told.unmatched:,} that match no forecast."
    )


@session_command()
@options_from(Selection)
def void_forecasts(client: "Client", session: str, **selection: Any) -> None:
    """Void some of the panel SESSION's rows, as if they had never been sent."""
    done = answered(client.void_forecasts(session, **selection))
    say(f"Rows voided: {done.voided:,}, of which {done.settled:,} had been learned.")


@session_command()
@options_from(Selection)
def retract(client: "Client", session: str, **selection: Any) -> None:
    """Take back some of the panel SESSION's outcomes, as if they had never been told."""
    done = answered(client.retract_outcomes(session, **selection))
    say(f"Outcomes retracted: {done.retracted:,}. Rows that are open again: {done.reopened:,}.")


@session_command()
@options_from(WeightsQuery)
def weights(client: "Client", session: str, **query: Any) -> None:
    """Show the weights of one of the panel SESSION's series, by horizon and by level."""
    own = answered(client.series_weights(session, **query))
    if own.groups:
        keys = ["horizon"] if own.groups[0].level is None else ["horizon", "level"]
        headings = [*map(str.capitalize, keys), *own.groups[0].weights]
        rows = [[*(str(getattr(one, key)) for key in keys), *map(number, one.weights.values())] for one in own.groups]
        table(headings, rows, numeric=range(len(headings)))


@session_command()
@click.option("--by", type=click.Choice(get_args(Grouping)), default="horizon", help="Default: horizon.")
@click.option("--sort", help="A measure, such as rmse. With - before it, the largest come first.")
@click.option("--since", help="The first cutoff to count.")
@click.option("--until", help="The last cutoff to count.")
@click.option("--last", type=int, help="Count only so many of the latest cutoffs that have an outcome.")
@click.option("--search", help="Text that a name must hold.")
@click.option("--limit", type=int, default=30, help="How many lines to show. Default: 30.")
def scores(client: "Client", session: str, by: Grouping, **query: Any) -> None:
    """Show the panel SESSION's scores by horizon, series, expert or cutoff."""
    page = answered(client.breakdown(session, by, **query))
    if page.groups:
        say_groups(by, page.groups)
    else:
        say("Nothing that was asked for has an outcome yet.")
    if page.next_cursor:
        say("There are more, which a higher --limit shows.")


def say_groups(by: Grouping, groups: list[Group]) -> None:
    """A measure that no group has is left out. So is the coverage of all but the usual intervals."""
    measures = [name for name in _MEASURES if any(getattr(group, name) is not None for group in groups)]
    intervals = list(groups[0].coverage)
    intervals = intervals if len(intervals) < 3 else [name for name in intervals if name in ("0.5", "0.95")]
    headings = [by.capitalize(), "Rows", *map(_MEASURES.get, measures), *(f"In {100 * float(n):g}%" for n in intervals)]
    rows = [
        [
            *(str(getattr(group, by)), f"{group.rows:,}"),
            *(number(getattr(group, name)) for name in measures),
            *(f"{group.coverage[name]:.1%}" if name in group.coverage else "" for name in intervals),
        ]
        for group in groups
    ]
    table(list(map(str, headings)), rows, numeric=range(1, len(headings)))
