"""From a backtest's options and tables to the learners that it will run."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hedgerow import limits
from hedgerow.contract.backtests import BacktestOptions, SetupOptions
from hedgerow.contract.requests import LearnerSpec
from hedgerow.contract.tables import HistoryOptions, Reading
from hedgerow.errors import InvalidError, TooLargeError, explain
from hedgerow.history.tables import Forecasts, PanelHistory, Table, read_history
from hedgerow.history.tables.reader import reader_of
from hedgerow.learning.algorithms import algorithms_for
from hedgerow.learning.engine import Design, LearnBy
from hedgerow.tasks import TASKS
from hedgerow.tasks.setup import Setup

_SHARED_FIELDS = (SetupOptions.model_fields.keys() - HistoryOptions.model_fields.keys()) - {"task", "learn_by"}
"""The options that go to a session as they are."""
_LARGE_FILE_BYTES = 2**20
"""A file of this size has too many rows to be played uncompiled."""


def start_compiling(path: Path, options: BacktestOptions) -> None:
    """Has the default algorithm compiled while a large file is read, if the options show which kernel it will need."""
    if not options.task or not path.is_file() or path.stat().st_size < _LARGE_FILE_BYTES:
        return
    task = TASKS[options.task]
    may_be_panel = task.takes_panels and not options.block
    is_wanted = not options.algorithm or task.default_algorithm in options.algorithm
    if is_wanted and may_be_panel == bool(options.cutoff):  # Otherwise only the file says whether it is a panel.
        algorithm = algorithms_for(task.name)[task.default_algorithm]
        Design(task.game, algorithm, panel=LearnBy() if options.cutoff else None).kernel.start_compiling()


def history_for(
    path: Path, options: BacktestOptions, outcomes: Path | None = None, prices: Path | None = None
) -> tuple[list[Table], Reading] | PanelHistory:
    """Unless a task is named, a table of gains is one for choice, and a table with cash one for portfolio."""
    task = options.task or ("choice" if options.gains else "portfolio" if options.cash and not prices else None)
    history = read_history(path, options, task, outcomes, prices)
    if isinstance(history, PanelHistory):
        return history
    return reader_of(history[1].task).fit(*history, options.model_dump(include=_SHARED_FIELDS))


def plan(tables: list[Table], options: BacktestOptions) -> tuple[dict[str, Setup], dict[str, str]]:
    """Each algorithm's setup, and why each other one of the task is left out."""
    if options.learn_by:
        raise InvalidError("learn_by: only a panel has series and horizons to learn by, and the table has no cutoffs.")
    setups, left_out = _setups(tables[0], options, tables[0].assets, labels=tables[0].labels)
    pairs = len(tables) * len(tables[0].experts)
    if pairs > limits.SERIES_EXPERTS:
        raise TooLargeError(
            f"{len(tables):,} series of {len(tables[0].experts):,} experts are over {limits.SERIES_EXPERTS:,} pairs. "
            "Split the table."
        )
    _check_size(tables, options, setups)
    return setups, left_out


def plan_panel(forecasts: Forecasts, options: BacktestOptions) -> tuple[dict[str, Setup], dict[str, str]]:
    setups, left_out = _setups(forecasts, options, panel=True)
    _check_size([forecasts], options, setups)
    return setups, left_out


def _setups(
    table: Table | Forecasts, options: BacktestOptions, assets: Sequence[str] = (), **own: Any
) -> tuple[dict[str, Setup], dict[str, str]]:
    experts = len(table.experts)
    if options.gains and not TASKS[table.task].gains_field:
        raise InvalidError(f"gains: only a choice or bandit table holds gains, and this one's task is {table.task}.")
    if options.gain_range and not options.gains:
        raise InvalidError("gain_range: the table is read as losses. Set `gains` too, or use `loss_range`.")
    names = list(dict.fromkeys(options.algorithm))
    fields = {
        **options.model_dump(include=_SHARED_FIELDS, exclude_none=True),
        "task": table.task,
        "experts": table.experts,
        **own,
        "levels": table.levels,
        "params": _params(options.params, names),
    }
    setups, left_out, fitting = {}, {}, algorithms_for(table.task)
    for name in names or fitting:
        if not names and experts > fitting[name].most_experts:
            left_out[name] = f"It takes at most {fitting[name].most_experts:,} experts, not {experts:,}."
            continue
        # Among all algorithms, `learn_by` is for those that take it.
        learn_by = None if not names and fitting[name].pools_itself else options.learn_by
        try:
            setups[name] = Setup(LearnerSpec(algorithm=name, learn_by=learn_by, **fields), assets)
        except ValidationError as error:
            raise InvalidError(explain(error)) from None
    return setups, left_out


def _params(text: str | None, names: list[str]) -> Any:
    if text is None:
        return None
    if len(names) != 1:
        raise InvalidError("params: they belong to one algorithm, so name exactly one as `algorithm`.")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise InvalidError('params: write them as a JSON object, such as {"eta": 0.1}.') from None


def _check_size(tables: Sequence[Table | Forecasts], options: BacktestOptions, setups: dict[str, Setup]) -> None:
    _, depth, experts = tables[0].predictions.shape
    if not setups:
        raise TooLargeError(f"No algorithm takes {experts:,} experts. List some of them in `ignore`.")
    row_cells = sum(experts + depth + setup.design.sizes(experts).labels for setup in setups.values())
    cells = sum(len(table.predictions) for table in tables) * row_cells
    if options.actions and cells > limits.ACTION_CELLS:
        raise TooLargeError(
            f"actions: the answer would hold {cells:,} actions and weights; the limit is {limits.ACTION_CELLS:,}. "
            "Name fewer algorithms, or save them to a file with the command `hedgerow backtest`."
        )
