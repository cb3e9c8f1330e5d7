"""A table that holds each expert's own result, and no column of outcomes."""

from dataclasses import replace

import numpy as np

from hedgerow.history.tables.reader import Source, TaskReader
from hedgerow.history.tables.rows import Rows
from hedgerow.history.tables.table import Floats


def with_results(rows: Rows, results: Floats) -> Rows:
    """`results` is [rows, experts]. The predictions only say who is awake."""
    return replace(rows, outcomes=results, predictions=np.where(np.isnan(results), np.nan, 0.0)[:, None])


class ChoiceReader(TaskReader):
    name = "choice"
    has_outcome = False

    def finish(self, source: Source, rows: Rows) -> Rows:
        return with_results(rows, rows.predictions[:, 0])
