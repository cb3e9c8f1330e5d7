"""Settle the task, and read the experts' cells and the outcomes as it needs them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hedgerow import limits
from hedgerow.contract.base import Label, TaskName
from hedgerow.contract.frames import LOSS_TASKS
from hedgerow.contract.tables import TableOptions
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.tables.columns import Roles
from hedgerow.history.tables.grid import Grid, quoted
from hedgerow.history.tables.labels import as_label, infer_labels, label_finder, labels_in, read_labels
from hedgerow.history.tables.table import Floats, Ints, Mask

NOT_A_NUMBER = f"is not a number within ±{limits.MAGNITUDE:g}. Correct it, or empty it if it is missing."
COUNTER_NAME = re.compile(
    r"t|time|timestamp|date|round|step|period|year|quarter|month|week|weekday|day|hour|minute|horizon|lead"
    r"|.*[ _]id",
    re.IGNORECASE,
)


@dataclass
class Values:
    """The cells of the file's rows, before they are sorted or pivoted."""

    columns: list[int]
    cells: Floats  # [columns, rows]
    outcomes: Floats | None  # [rows]
    names: list[str]  # Such as `expert` or `expert:level`: one a column, or the long form's distinct ones.
    codes: Ints | None  # In the long form, each row's index in `names`.
    task: TaskName = "forecast"
    labels: list[Label] | None = None
    levels: list[float] | None = None
    slots: list[tuple[str, int]] = field(default_factory=list)  # Each name's expert, and label or level.
    complement: bool = False  # Whether only the second of two labels' probabilities is given.

    def drop(self, columns: Mask | bool = False) -> None:
        """Leave out these columns of a wide table, and those that are empty."""
        kept = np.flatnonzero(~(np.isnan(self.cells).all(axis=1) | columns))
        if self.codes is None and len(kept) < len(self.columns):
            self.columns, self.names = [self.columns[i] for i in kept], [self.names[i] for i in kept]
            self.cells = self.cells[kept]
        if not self.columns:
            raise InvalidError("No column holds an expert's values.")


def read_values(
    grid: Grid,
    roles: Roles,
    options: TableOptions,
    task: TaskName | None,
    labels: Sequence[Label] | None,
    levels: Sequence[float] | None,
) -> Values:
    if roles.outcome is None and task not in LOSS_TASKS:
        raise InvalidError(
            f"None of the columns {quoted(grid.names)} is called 'outcome'. Name it as `outcome`, or set "
            "`task` to `choice` or `bandit` for a table of losses, or to `portfolio` for price relatives."
        )
    if roles.outcome is not None and task in LOSS_TASKS:
        name = quoted([grid.names[roles.outcome]])
        raise InvalidError(f"A {task} table has no outcome column. List {name} in `ignore`, or change `task`.")

    values = _read_numbers(grid, roles, options)
    outcome = [] if roles.outcome is None else [roles.outcome]
    values.task = task or _infer_task(grid, values, outcome)
    if values.task == "vote":
        _read_votes(grid, values, outcome, labels)
        values.drop()
    else:
        _drop_text_columns(grid, values)
        hint = " If the column is no expert's, name it as `time` or list it in `ignore`."
        grid.refuse(np.isinf(values.cells), values.columns, NOT_A_NUMBER + hint * (values.codes is None))
    values.slots = [(name, 0) for name in values.names]
    if values.task == "probability":
        _place_probabilities(grid, values, outcome, labels)
    elif values.task == "quantiles":
        _place_quantiles(values, levels)
    if values.outcomes is not None:
        grid.refuse(np.isinf(values.outcomes), outcome, NOT_A_NUMBER)
    return values


def _read_numbers(grid: Grid, roles: Roles, options: TableOptions) -> Values:
    columns = roles.values
    numbers = grid.numbers(columns + ([] if roles.outcome is None else [roles.outcome]), options.decimal)
    cells, outcomes = numbers[: len(columns)], None if roles.outcome is None else numbers[-1].copy()
    if roles.expert is not None:
        codes, words = grid.words([roles.expert])
        filled = ~np.isnan(cells[0])
        grid.refuse(filled & (codes[0] == 0) & (words[0] == ""), [roles.expert], "names no expert.")
        grid.refuse_respellings([roles.expert], codes, words)
        awake = np.bincount(codes[0, filled], minlength=len(words)) > 0
        names = [word for word, is_awake in zip(words, awake, strict=True) if is_awake]
        return Values(columns, cells, outcomes, names, (np.cumsum(awake) - 1)[codes[0]])

    values = Values(columns, cells, outcomes, [grid.names[column] for column in columns], None)
    for name, column, row in zip(values.names, columns, cells, strict=True):
        counts = column == 0 and roles.time is None and len(row) >= 10 and np.isfinite(row).all()
        counts = counts and (np.diff(row) == 1).all()
        if counts or (COUNTER_NAME.fullmatch(name) and np.isfinite(row[0]) and (row == np.round(row)).all()):
            raise InvalidError(
                f"The column {quoted([name])} looks like a time or an id. Name it as `time` or `series`, "
                "list it in `ignore`, or, if it is an expert's, rename it and add a column of times."
            )
    return values


def _holds_text(grid: Grid, columns: list[int], cells: Floats) -> Mask:
    """Whether each column holds words, as opposed to numbers, even spoiled ones such as `12 MW`."""
    text = np.asarray(np.isinf(cells).any(axis=1) & ~np.isfinite(cells).any(axis=1))
    suspects = np.flatnonzero(text)
    numeral = r"regexp_matches(cell, '(?i)(^|[^\pL\d_])\d|^[+-]?(nan|inf|infinity)$|^#')"
    numerals = grid.select([columns[i] for i in suspects], numeral).sum(axis=1)
    text[suspects] = 2 * numerals <= np.isinf(cells[suspects]).sum(axis=1)
    return text


def _drop_text_columns(grid: Grid, values: Values) -> None:
    """A column of remarks is no expert."""
    text = _holds_text(grid, values.columns, values.cells)
    dropped = [grid.names[column] for column, is_text in zip(values.columns, text, strict=True) if is_text]
    values.drop(text)
    names_experts = {"expert", "model", "forecaster"} & {name.casefold() for name in dropped}
    if values.codes is None and dropped and (len(values.columns) == 1 or names_experts):
        raise InvalidError(
            f"The table may be in the long form, with experts' names in {quoted(dropped)}. If so, name the "
            "columns `expert` and `prediction`. If not, list the text columns in `ignore`."
        )


def _suffix(name: str) -> Label | None:
    expert, _, suffix = name.rpartition(":")
    return as_label(suffix.strip()) if expert.strip() and suffix.strip() else None


def _is_level(suffix: Label | None) -> bool:
    return isinstance(suffix, float) and 0 < suffix < 1


def _infer_task(grid: Grid, values: Values, outcome: list[int]) -> TaskName:
    assert values.outcomes is not None
    numeric = np.isfinite(values.cells).any(axis=1)
    names = values.names if values.codes is not None else [values.names[i] for i in np.flatnonzero(numeric)]
    suffixes = [_suffix(name) for name in names]
    if suffixes and all(map(_is_level, suffixes)):
        return "quantiles"
    known = values.outcomes[~np.isnan(values.outcomes)]
    if not len(known):
        raise InvalidError("No row has an outcome, so the table does not show its task. Set `task`.")
    if any(map(_is_level, suffixes)):
        raise InvalidError("Only some experts are named like `expert:level`. Set `task`, or `ignore` the rest.")

    worded = _holds_text(grid, outcome, values.outcomes[None])[0]
    binary = np.isin(known, (0, 1)).all()
    if any(suffix is not None for suffix in suffixes) and set(suffixes) & set(labels_in(grid, outcome)):
        return "probability"
    if not (worded or binary):
        return "forecast"
    numbers = values.cells[np.isfinite(values.cells)]
    fractions = len(numbers) and ((numbers >= 0) & (numbers <= 1)).all()
    if worded:
        return "probability" if fractions else "vote"
    if np.isin(numbers, (0, 1)).all():
        return "vote"
    return "probability" if fractions else "forecast"


def _read_votes(grid: Grid, values: Values, outcome: list[int], labels: Sequence[Label] | None) -> None:
    columns = values.columns + outcome
    values.labels = list(labels or infer_labels(labels_in(grid, columns)))
    indexes = read_labels(grid, columns, values.labels)
    values.cells, values.outcomes = indexes[:-1], indexes[-1]
    if labels is None and len(values.labels) > 2 and values.codes is None:
        # Remarks would become labels. They show as a column that shares no label with any other.
        used = np.array([np.isin(range(len(values.labels)), cells) for cells in indexes])
        shared = (used & (used.sum(axis=0) > 1)).any(axis=1)
        problem = "is like no other column's votes. Use the same labels, or list the column in `ignore`."
        grid.refuse(~shared[:-1, None] & ~np.isnan(values.cells), values.columns, problem)


def _place_probabilities(grid: Grid, values: Values, outcome: list[int], labels: Sequence[Label] | None) -> None:
    possible = list(labels or labels_in(grid, outcome))
    suffixes = [name.rpartition(":")[2].strip() for name in values.names if _suffix(name) is not None]
    if any(not possible or index is not None for index in map(label_finder(possible), suffixes)):
        values.labels = list(labels or infer_labels(list(dict.fromkeys(map(as_label, suffixes)))))
        _place(values, values.labels, "label")
    else:
        values.labels, values.complement = list(labels or infer_labels(possible)), True
        if len(values.labels) != 2 or not (labels or values.labels == [0, 1]):
            raise InvalidError(
                "It is unclear which label the probabilities are for. Give each expert one column a label, "
                "named like `expert:label`, or write the outcomes as 0 and 1."
            )
        values.slots = [(name, 1) for name in values.names]
    values.outcomes = read_labels(grid, outcome, values.labels)[0]


def _place_quantiles(values: Values, levels: Sequence[float] | None) -> None:
    found = {float(suffix) for suffix in map(_suffix, values.names) if suffix and _is_level(suffix)}
    values.levels = list(levels or sorted(found))
    if len(values.levels) > limits.LEVELS:
        raise TooLargeError(f"The table has {len(values.levels):,} levels; the limit is {limits.LEVELS:,}.")
    _place(values, values.levels, "level")


def _place(values: Values, choices: Sequence[Label], kind: str) -> None:
    find = label_finder(choices)
    taken: dict[tuple[str, int], str] = {}
    for name in values.names:
        expert, _, suffix = (part.strip() for part in name.rpartition(":"))
        index = find(suffix) if expert else None
        if index is None:
            among = f", with a {kind} among {quoted(choices)}" if choices else ""
            raise InvalidError(f"{quoted([name])} is not named like `expert:{kind}`{among}.")
        if (other := taken.setdefault((expert, index), name)) != name:
            raise InvalidError(f"{quoted([other, name])} name the same expert and {kind}. Remove one.")
    values.slots = list(taken)
