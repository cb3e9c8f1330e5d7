"""Tables with each expert's probability for each label, or for the second of two, and how their backtests are judged.

Tables of votes find their labels with the same functions.
"""

from collections.abc import Callable, Sequence

import numpy as np

from hedgerow import limits
from hedgerow.contract.base import Label
from hedgerow.contract.tables import PROBABILITY_SLACK
from hedgerow.errors import InvalidError, TooLargeError
from hedgerow.history.backtest.judge import Judge
from hedgerow.history.tables.columns import suffix_of
from hedgerow.history.tables.grid import FAILURE, Grid, as_label, check_names, quoted, tidy
from hedgerow.history.tables.reader import Source, TaskReader
from hedgerow.history.tables.rows import Rows
from hedgerow.history.tables.strays import no_forecast
from hedgerow.history.tables.table import Floats, Mask, is_whole
from hedgerow.history.tables.values import Values, holds_text
from hedgerow.learning import oracles
from hedgerow.learning.fields import Array
from hedgerow.tasks.blocks import Blocks

_FEWEST_JUDGED = 20


class ProbabilityReader(TaskReader):
    name = "probability"
    precedence = 10

    def claims(self, source: Source) -> bool:
        if has_named_labels(source):
            return True
        known = known_outcomes(source)
        are_two_signs = np.isin(known, (0, 1)).all() or np.isin(known, (-1, 1)).all()
        return (has_worded_outcomes(source) or bool(are_two_signs)) and are_fractions(numbers_of(source))

    def read_cells(self, source: Source, values: Values) -> None:
        super().read_cells(source, values)
        fixed = source.labels
        possible = list(fixed or labels_in(source.grid, source.outcome))
        suffixes = [None if suffix_of(name) is None else name.rpartition(":")[2].strip() for name in values.names]
        named = list(filter(None, suffixes))
        if any(not possible or index is not None for index in map(label_finder(possible), named)):
            values.labels = list(fixed or infer_labels(list(dict.fromkeys(map(as_label, named)))))
            find = label_finder(values.labels)
            values.place([None if suffix is None else find(suffix) for suffix in suffixes], values.labels, "label")
        else:
            values.labels = list(fixed or infer_labels(possible))
            if len(values.labels) != 2 or not (fixed or values.labels in ([0, 1], [-1, 1])):
                raise InvalidError(
                    "It is unclear which label the probabilities are for. Give each expert one column a label, "
                    "named like `expert:label`, or write the outcomes as 0 and 1."
                )
            values.slots = [(name, 1) for name in values.names]
        values.depth = len(values.labels)
        if source.outcome:
            values.outcomes = read_labels(source.grid, source.outcome, values.labels)[0]

    def finish(self, source: Source, rows: Rows) -> Rows:
        if [name for name, _ in source.values.slots] == source.values.names:  # No name has a label.
            _fill_first_label(source, rows)
        else:
            _check_sums(rows, source.options.rescale)
        return rows


def label_finder(labels: Sequence[Label]) -> Callable[[str], int | None]:
    """A function from a word to its index among `labels`."""
    exact = {tidy(str(label)): index for index, label in enumerate(labels)}
    alike = {as_label(word): index for word, index in exact.items()}
    return lambda word: exact.get(word, alike.get(as_label(word)))


def labels_in(grid: Grid, columns: Sequence[int]) -> list[Label]:
    codes, words = grid.words(columns)
    plain = [word.lower() not in grid.gaps and not FAILURE.fullmatch(word) for word in words]
    labels = [as_label(word) for word, is_plain in zip(words, plain, strict=True) if is_plain]
    texts = set(labels)
    grid.refuse_respellings(columns, codes, [word if word in texts else "" for word in words])
    return list(dict.fromkeys(labels))


def infer_labels(found: list[Label]) -> list[Label]:
    """In an order that does not depend on the file's."""
    if set(found) <= {0, 1}:
        return [False, True] if found and all(isinstance(label, bool) for label in found) else [0, 1]
    if set(found) <= {-1, 1}:
        return [-1, 1]
    if len(found) == 1:
        raise InvalidError(f"The only label in the table is {quoted(found)}, and a task needs two.")
    if len(found) > limits.LABELS:
        raise TooLargeError(f"The table has {len(found):,} labels; the limit is {limits.LABELS:,}.")
    check_names([str(label) for label in found], "label")
    return sorted(found, key=lambda label: (isinstance(label, str), label))


def read_labels(grid: Grid, columns: Sequence[int], labels: Sequence[Label]) -> Floats:
    """Each cell's index among `labels`, or NaN where it is missing, as [columns, rows]."""
    codes, words = grid.words(columns)
    find = label_finder(labels)
    indexes = np.array([find(word) for word in words], dtype=float)
    unknown = np.isnan(indexes) & [word.lower() not in grid.gaps for word in words]
    grid.refuse(
        unknown[codes], columns, f"is not one of the labels {quoted(labels)}. If it marks a gap, list it in `missing`."
    )
    return indexes[codes]


def has_named_labels(source: Source) -> bool:
    """Whether columns are named like `expert:label`."""
    suffixes = {suffix_of(name) for name in source.values.numeric_names()} - {None}
    return bool(suffixes and suffixes & set(labels_in(source.grid, source.outcome)))


def has_worded_outcomes(source: Source) -> bool:
    assert source.values.outcomes is not None
    return bool(holds_text(source.grid, source.outcome, source.values.outcomes[None])[0])


def numbers_of(source: Source) -> Floats:
    """The experts' numbers. Scores or years beside them are left out, for the task's reader to refuse by name."""
    columns, has_varied = list(source.values.cells), len(set(known_outcomes(source))) > 1
    numbers = np.concatenate([cells for cells in columns if has_varied and not _holds_counts(cells)] or columns)
    return np.asarray(numbers[np.isfinite(numbers)])


def are_fractions(numbers: Floats) -> bool:
    return bool(len(numbers) and ((numbers >= 0) & (numbers <= 1)).all())


def known_outcomes(source: Source) -> Floats:
    assert source.values.outcomes is not None
    return source.values.outcomes[~np.isnan(source.values.outcomes)]


def _holds_counts(cells: Floats) -> bool:
    return is_whole(cells) and bool(np.mean(np.abs(cells[np.isfinite(cells)]) > 1) > 0.25)


def _fill_first_label(source: Source, rows: Rows) -> None:
    """Each expert has given only the probability of the second label."""
    second = rows.predictions[:, 1]
    if not source.options.experts:
        counts = [name for name, cells in zip(rows.experts, second.T, strict=True) if is_whole(cells[cells > 1])]
        if counts and len(counts) < len(rows.experts):
            raise no_forecast(counts, "holds whole numbers above 1, which are no probabilities")
        _refuse_flags(second, rows.outcomes[:, 0], rows.experts)
    rows.predictions[:, 0] = 1 - second


def _refuse_flags(probabilities: Floats, outcomes: Floats, names: list[str]) -> None:
    """Among probabilities, a column of only 0 and 1 is an expert if it tells something of the outcome."""
    sure = [is_whole(cells) for cells in probabilities.T]
    for expert in np.flatnonzero(sure).tolist() if not all(sure) else ():
        both = ~np.isnan(probabilities[:, expert] + outcomes)
        cells, known = probabilities[both, expert], outcomes[both]
        is_judged = len(cells) >= _FEWEST_JUDGED and np.ptp(cells) > 0 and np.ptp(known) > 0
        if is_judged and np.corrcoef(cells, known)[0, 1] < 2 / np.sqrt(len(cells)):
            raise no_forecast([names[expert]], "looks like a flag: it is only 0 or 1, whatever the outcome")


def _check_sums(rows: Rows, rescale: bool) -> None:
    def refuse(bad: Mask, problem: str) -> None:
        for row, expert in np.argwhere(bad)[:1]:
            line, said = int(rows.lines[row]), problem.format(sum=f"{sums[row, expert]:.4g}")
            raise InvalidError(f"Row {line}: {quoted([rows.experts[expert]])} {said}", row=line)

    cells = rows.predictions
    missing, sums = np.isnan(cells), cells.sum(axis=1)
    partial = np.asarray(missing.any(axis=1) & ~missing.all(axis=1))
    refuse(partial, "has probabilities for only some labels. Fill all of its cells, or none.")
    # Scaled, odds would make the least likely label the most likely.
    in_percent = np.abs(sums - 100) < 30
    too_large = np.asarray((cells > 1).any(axis=1) & ~in_percent)
    refuse(too_large, "has values above 1, which sum to {sum}. If they are decimal odds, write 1/odds in their place.")
    if rescale:
        cells /= np.where(sums > 0, sums, 1)[:, None]
    else:
        advice = "Set `rescale` to divide them by their sum, which removes a bookmaker's margin."
        refuse(
            (np.abs(sums - 1) > PROBABILITY_SLACK) & (sums > 0), "has probabilities that sum to {sum}, not 1. " + advice
        )


class ProbabilityJudge(Judge):
    """A row's loss is summed over the labels, and the best mix has the same weights for all of them."""

    task: Blocks

    def losses(self, predictions: Array, outcomes: Array) -> Array:
        return np.asarray(self.task.loss.value(predictions, self._truth(outcomes)[:, :, None], np.nan).sum(axis=1))

    def best_weights(self, predictions: Array, outcomes: Array) -> Array:
        by_label = predictions.reshape(-1, predictions.shape[2])
        return oracles.best_mix(self.task.loss, by_label, self._truth(outcomes).ravel(), np.nan)[None]

    def _truth(self, outcomes: Array) -> Array:
        return np.asarray(outcomes == np.arange(self.task.width), np.float64)
