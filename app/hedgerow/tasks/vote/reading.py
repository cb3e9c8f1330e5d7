"""A label from each expert."""

import numpy as np

from hedgerow.errors import InvalidError
from hedgerow.history.tables.grid import quoted
from hedgerow.history.tables.labels import as_label, infer_labels, labels_in, read_labels
from hedgerow.history.tables.reader import Source, TaskReader
from hedgerow.history.tables.strays import no_forecast
from hedgerow.history.tables.values import Values


class VoteReader(TaskReader):
    name = "vote"

    def read_cells(self, source: Source, values: Values) -> None:
        grid, columns = source.grid, values.columns + source.outcome
        if source.labels is None and not source.options.experts:
            _refuse_other_labels(source, values)
        values.labels = list(source.labels or infer_labels(labels_in(grid, columns)))
        indexes = read_labels(grid, columns, values.labels)
        if values.codes is not None:
            indexes[0, values.codes < 0] = np.nan
        values.cells, values.outcomes = indexes[:-1], indexes[-1]
        values.drop_empty()


def _refuse_other_labels(source: Source, values: Values) -> None:
    """Remarks, names or odds would all become labels. They show as votes that the outcome never is."""
    outcomes = labels_in(source.grid, source.outcome)
    codes, words = source.grid.words(values.columns)
    labels = [None if word.lower() in source.grid.gaps else as_label(word) for word in words]
    votes = [{labels[code] for code in np.unique(column)} - {None} for column in codes]
    everyones = set().union(*votes)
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
            is_alone = own == never and all(own.isdisjoint(other) for other in votes[:place] + votes[place + 1 :])
            if own and (is_alone or (len(never) > max(2, len(outcomes)) and 2 * len(never) > len(own))):
                strangers.append(values.names[place])
        if strangers:
            raise no_forecast(strangers, "holds labels that are never an outcome")
