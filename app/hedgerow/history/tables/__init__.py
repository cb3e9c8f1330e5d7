"""Read a user's file of past rounds into arrays."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hedgerow.contract.base import Label, TaskName
from hedgerow.contract.tables import Reading, TableOptions
from hedgerow.history.tables.table import Table

__all__ = ["Table", "read_tables"]


def read_tables(
    path: Path,
    options: TableOptions,
    task: TaskName | None = None,
    labels: Sequence[Label] | None = None,
    levels: Sequence[float] | None = None,
) -> tuple[list[Table], Reading]:
    """So far only a clean, sorted, wide CSV file of forecasts."""
    import duckdb

    columns = duckdb.connect().read_csv(str(path), header=True, all_varchar=True).fetchnumpy()
    times = np.asarray(columns.pop("time"))
    numbers = {name: np.ma.filled(cells, "nan").astype(float) for name, cells in columns.items()}
    outcomes = numbers.pop("outcome")[:, None]
    experts = sorted(numbers)
    starts = np.flatnonzero(np.r_[True, times[1:] != times[:-1], True])
    ids = [time.replace(" ", "T") for time in times[starts[:-1]]]
    known = int(np.searchsorted(starts, np.flatnonzero(~np.isnan(outcomes))[-1], side="right"))
    predictions = np.stack([numbers[expert] for expert in experts], axis=1)[:, None, :].copy()
    lines = np.arange(len(times)) + 2
    delay = options.delay or 0
    table = Table(
        None, "forecast", experts, None, None, ids, True, starts, predictions, outcomes, known, delay, lines
    )
    return [table], Reading(
        format="csv",
        form="wide",
        task="forecast",
        time="time",
        outcome="outcome",
        experts=experts,
        labels=None,
        levels=None,
        series=1,
        periods=len(ids),
        rows=len(times),
        open_periods=len(ids) - known,
        block=None,
        delay=delay,
        skipped={},
        ignored=[],
        resorted=False,
    )
