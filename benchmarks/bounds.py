"""How far each bound lies above the true loss on real data, as Markdown: `python -m benchmarks.bounds [DATA_FOLDER]`.

The folder holds the real tables and panels, and is `../shared/data` by default.
"""

import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import DATA, print_table
from benchmarks.playing import play_rounds
from hedgerow.contract.requests import LearnerSpec
from hedgerow.contract.tables import TableOptions
from hedgerow.history.panels import play, turns_of
from hedgerow.history.tables import read_history, read_tables
from hedgerow.learning.algorithms import algorithms_for
from hedgerow.tasks.report import guarantee
from hedgerow.tasks.setup import Setup

RULES = ["auto", "adahedge", "mlpol", "multiplicative_weights", "aggregating"]
VOTERS = ["halving", "weighted_majority", "randomized_weighted_majority", "adahedge", "mlpol"]
PANEL_RULES = [
    ("auto", None),
    ("adahedge", "pooled"),
    ("adahedge", "series"),
    ("mlpol", "pooled"),
    ("mlpol", "series"),
    ("multiplicative_weights", "pooled"),
]
OTHER_TASKS = {
    "flu_quantiles": "quantiles",
    "tennis": "probability",
    "football_premier_league": "probability",
    "nfl": "probability",
}


def setup_for(task, algorithm, predictions, outcomes, **fields):
    """A rule that needs a range is given the narrowest that fits, which only hindsight knows."""
    experts = [f"{expert:05}" for expert in range(predictions.shape[2])]
    spec = LearnerSpec(task=task, experts=experts, algorithm=algorithm, **fields)
    setup = Setup(spec)
    if setup.algorithm.needs_range and task in ("forecast", "quantiles"):
        levels = np.array(setup.task.levels)[:, None]
        worst = max(np.nanmax(setup.task.loss.value(predictions, each[:, None, None], levels)) for each in outcomes)
        setup = Setup(spec.model_copy(update={"loss_range": [0, worst * (1 + 1e-9)]}))
    return setup


def cell(setup, engine):
    """The bound over the loss, and in brackets the cost of delay as a share of the loss."""
    promise = guarantee(setup.task, engine, setup.experts)
    if not promise["applies"]:
        return ""
    ratio, delay = promise["bound"] / promise["loss"], promise["delay_cost"] / promise["loss"]
    figure = f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:#.3g}"
    return (
        figure
        + " broken" * (not promise["holds"])
        + (f" ({delay:+.1%})".replace("-", "−") if abs(delay) >= 5e-4 else "")
    )


def table_cells(rules, task, table, predictions, delay=0, **fields):
    for algorithm in rules:
        if algorithm not in algorithms_for(task):
            yield ""
            continue
        setup = setup_for(task, algorithm, predictions, [table.outcomes[:, 0]], **fields)
        checked = np.array(predictions, order="C")
        setup.task.check_predictions(checked)
        yield cell(setup, play_rounds(setup, table.starts, checked, table.outcomes.copy(), delay)[0])


def tables(folder):
    delays = {
        name: peer["delay"] for name, peer in json.loads((folder / "peers.json").read_text())["forecast_rmse"].items()
    }
    for name in [*delays, *OTHER_TASKS]:
        task, delay = OTHER_TASKS.get(name, "forecast"), delays.get(name, 0)
        (table,), _ = read_tables(folder / f"{name}.csv", TableOptions(delay=delay), task)
        cells = table_cells(RULES, task, table, table.predictions, delay, labels=table.labels, levels=table.levels)
        yield f"`{name}`", f"{len(table.outcomes):,}", f"{np.isnan(table.predictions).mean():.0%}", *cells


def votes(folder):
    """Each expert votes for its most likely label."""
    for name in [name for name, task in OTHER_TASKS.items() if task == "probability"]:
        (table,), _ = read_tables(folder / f"{name}.csv", TableOptions(), "probability")
        ballots = table.predictions.argmax(axis=1, keepdims=True) + 0 * table.predictions[:, :1]
        yield f"`{name}`", *table_cells(VOTERS, "vote", table, ballots, labels=list(range(table.predictions.shape[1])))


def panels(folder):
    for place in sorted((folder / "panels").iterdir()):
        vintages = place / "outcomes.parquet"
        history = read_history(
            place / "forecasts.parquet", TableOptions(), None, vintages if vintages.exists() else None
        )
        forecasts, outcomes = history.forecasts, history.outcomes
        turns, task = turns_of(forecasts, outcomes, 0), "quantiles" if forecasts.levels else "forecast"
        extremes = np.full((2, len(forecasts)), np.nan)
        for turn in turns:
            low, high = extremes[:, turn.told]
            extremes[:, turn.told] = np.fmin(low, turn.values), np.fmax(high, turn.values)
        cells = []
        for algorithm, learn_by in PANEL_RULES:
            fields = {"levels": forecasts.levels or None, "panel": True, "learn_by": learn_by}
            setup = setup_for(task, algorithm, forecasts.predictions, extremes, **fields)
            cells.append(cell(setup, play(forecasts, turns, setup)[0]))
        yield f"`{place.name}`", *cells


def markets(folder):
    for path in sorted(folder.glob("market_*.csv")):
        (table,), _ = read_tables(path, TableOptions(), "portfolio")
        setup = setup_for("portfolio", "auto", table.predictions, [], fee=0.001)
        engine, _ = play_rounds(setup, table.starts, np.array(table.predictions, order="C"), table.outcomes.copy())
        promise = guarantee(setup.task, engine, setup.experts)
        assert promise["holds"]
        yield f"`{path.stem}`", f"{np.exp(-promise['loss']):.3g}", f"{promise['wealth_floor']:.3g}"


def main(folder=DATA):
    folder = Path(folder)
    print_table(["Table", "Rows", "Asleep", *(f"`{rule}`" for rule in RULES)], tables(folder))
    print_table(["Votes", *(f"`{rule}`" for rule in VOTERS)], votes(folder))
    print_table(["Panel", *(f"`{rule}`" + " by series" * (by == "series") for rule, by in PANEL_RULES)], panels(folder))
    print_table(["Market", "Wealth", "`wealth_floor`"], markets(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
