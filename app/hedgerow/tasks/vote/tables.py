"""Tables of votes, with a column a voter or a row for each item and voter, and how their backtests are judged."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hedgerow.contract.tables import Reading, TableOptions
from hedgerow.errors import InvalidError
from hedgerow.history.backtest.judge import Benchmark, Hindsight, Judge, Scores
from hedgerow.history.backtest.trial import Trial
from hedgerow.history.tables.columns import USUAL_NAMES, find_column, listed, plain_name
from hedgerow.history.tables.grid import as_label, quoted
from hedgerow.history.tables.outcomes import TRUTH_NAMES
from hedgerow.history.tables.reader import Source, TaskReader
from hedgerow.history.tables.strays import no_forecast
from hedgerow.history.tables.table import Table, number_keys
from hedgerow.history.tables.values import Values
from hedgerow.learning.fields import Array, Indexes
from hedgerow.tasks.probability.tables import (
    are_fractions,
    has_named_labels,
    has_worded_outcomes,
    infer_labels,
    known_outcomes,
    labels_in,
    numbers_of,
    read_labels,
)

_VOTERS = "voter", "expert", "worker", "annotator", "rater", "reviewer", "judge", "model"
_VOTES = "vote", "prediction", "answer", "label"
_ITEMS = "item_id", "item", "question_id", "question", "task_id", "task"  # An id is unique, where a text may not be.


class VoteReader(TaskReader):
    name = "vote"
    precedence = 20

    def claims_columns(self, source: Source) -> bool:
        """Long tables of other tasks have models and predictions too, so a name must speak of votes."""
        voter, vote = map(plain_name, _long_form(source) or ("", ""))
        return voter in ("voter", "voter_id") or vote in ("vote", "answer", "label")

    def claims(self, source: Source) -> bool:
        if has_named_labels(source):
            return False
        if has_worded_outcomes(source):
            return not are_fractions(numbers_of(source))
        known = known_outcomes(source)
        signs = (-1, 0, 1) if -1 in known else (0, 1)
        return bool(np.isin(known, signs).all() and np.isin(numbers_of(source), signs).all())

    def options_for(self, source: Source) -> TableOptions:
        options, found = source.options, dict[str, Any]()
        if long_form := _long_form(source):
            voter, vote = long_form
            found = {"expert": voter, "prediction": vote}
            found["outcome"] = options.outcome or _column(source, TRUTH_NAMES, but=long_form)
        item = _column(source, (*_ITEMS, "id") if long_form else _ITEMS)
        if item and options.time in ([], [item]) and not options.time_format:
            has_times = not options.time and _column(source, USUAL_NAMES["time"])
            comes_again = _repeats(source, [item, *long_form[:1]])
            if long_form and has_times and comes_again:  # Such an item, like a stock, is a series and not a round.
                found["series"] = options.series or [item]
            elif long_form or not (has_times or comes_again):
                found |= {"time": [item], "time_format": "text"}
        return options.model_copy(update=found)

    def read(self, source: Source) -> tuple[list[Table], Reading]:
        """A wide table shows its task only by its values, so its column of items is looked for afterwards."""
        options = self.options_for(source)
        return super().read(source if options == source.options else replace(source, options=options))

    def read_cells(self, source: Source, values: Values) -> None:
        grid, columns = source.grid, values.columns + source.outcome
        if source.labels is None and not source.options.experts:
            _refuse_other_labels(source, values)
        values.labels = list(source.labels or infer_labels(labels_in(grid, columns)))
        indexes = read_labels(grid, columns, values.labels)
        if values.codes is not None:
            indexes[0, values.codes < 0] = np.nan
        values.cells, values.outcomes = indexes[: len(values.columns)], indexes[-1] if source.outcome else None
        values.drop_empty()


def _long_form(source: Source) -> list[str]:
    """The columns of voters and of votes, or neither, since one alone may be an expert's name in a wide table."""
    voter = source.options.expert or _column(source, [*_VOTERS, *(f"{name}_id" for name in _VOTERS)])
    vote = source.options.prediction or _column(source, _VOTES)
    return [voter, vote] if voter and vote else []


def _column(source: Source, usual: Sequence[str], but: Sequence[str] = ()) -> str | None:
    """The first of the usual names that a column has, unless an option or an expert has taken that column."""
    options, names = source.options, source.grid.names
    taken = {*but, *source.known, options.outcome, options.expert, options.prediction, *options.ignore, *options.series}
    columns = find_column(source.grid, usual, [column for column, name in enumerate(names) if name not in taken])
    return names[columns[0]] if columns else None


def _repeats(source: Source, names: list[str]) -> bool:
    """Whether two rows agree in all these columns."""
    codes, _ = source.grid.words(listed(names, source.grid.names, "expert"))
    return len(number_keys(*codes)[0]) < len(source.grid.lines)


def _refuse_other_labels(source: Source, values: Values) -> None:
    """Remarks, names or odds would all become labels. They show as votes that the outcome never is."""
    outcomes = labels_in(source.grid, source.outcome)
    codes, words = source.grid.words(values.columns)
    labels = [None if word.lower() in source.grid.gaps else as_label(word) for word in words]
    votes = [{labels[code] for code in np.unique(column)} - {None} for column in codes]
    voters_by_label = Counter(label for own in votes for label in own)
    everyones = set(voters_by_label)
    if not outcomes or len(everyones.union(outcomes)) <= 2:
        return
    if len(everyones) > 2 and everyones.isdisjoint(outcomes):
        raise InvalidError(
            f"No vote is ever an outcome: the outcomes are {quoted(outcomes, 5)}, and the experts' cells hold "
            f"{quoted(sorted(everyones, key=str), 5)}. Votes must use the outcomes' labels. Probabilities need "
            "columns named like `expert:label`, and decimal odds must be written as 1/odds."
        )
    if values.codes is None:
        strangers = []
        for place, own in enumerate(votes):
            never = own.difference(outcomes)
            is_alone = own == never and all(voters_by_label[label] == 1 for label in own)
            if own and (is_alone or (len(never) > max(2, len(outcomes)) and 2 * len(never) > len(own))):
                strangers.append(values.names[place])
        if strangers:
            raise no_forecast(strangers, "holds labels that are never an outcome")


class VoteJudge(Judge):
    """A rule must beat the commonest label too, or it could beat the majority and still know nothing."""

    def scores(self, trial: Trial) -> Scores:
        scores, settled = super().scores(trial), trial.past.settles
        outcomes = trial.past.table.outcomes[:, 0]
        scores.hurdles["commonest_label"] = settled * (outcomes != _commonest(outcomes[settled])) - scores.losses
        return scores

    def hindsight(
        self, names: Sequence[str], predictions: Array, outcomes: Array, firsts: Indexes, switches: int | None
    ) -> Hindsight:
        label, found = _commonest(outcomes[:, 0]), super().hindsight(names, predictions, outcomes, firsts, switches)
        commonest = Benchmark(np.sum(outcomes != label), {"label": self.task.fields["labels"][label]})
        return replace(found, benchmarks={"commonest_label": commonest} | found.benchmarks)

    def losses(self, predictions: Array, outcomes: Array) -> Array:
        votes = predictions[:, 0]
        return super().losses(predictions, np.where(np.isnan(votes), np.nan, votes != outcomes))


def _commonest(outcomes: Array) -> int:
    return int(np.bincount(outcomes.astype(np.int64)).argmax())
