"""A table of every arm's result in each round. A bandit's own log is refused."""

import re

import numpy as np

from hedgerow.errors import InvalidError
from hedgerow.history.tables.grid import quoted
from hedgerow.history.tables.reader import Source, TaskReader
from hedgerow.history.tables.rows import Rows
from hedgerow.tasks.choice.reading import with_results

NEED = "A backtest or an upload needs every arm's loss in each round, since its own draws will differ."
_DETAIL = re.compile(r"(?i)(?<![a-z])(costs?|price|latency|tokens|seconds|duration)([^a-z]+(usd|m?s))?$")


class BanditReader(TaskReader):
    name = "bandit"
    has_outcome = False

    def finish(self, source: Source, rows: Rows) -> Rows:
        if logged := [name for name in rows.experts if name.casefold() in ("loss", "reward")]:
            raise InvalidError(
                f"The column {quoted(logged[:1])} holds one result a round, as a bandit's log does. {NEED}"
            )
        details = [name for name in rows.experts if _DETAIL.search(name)]
        if details and len(details) < len(rows.experts) and not source.options.experts:
            raise InvalidError(
                f"The columns {quoted(details, 4)} are named like costs or times beside the arms' results, so they are "
                "no arms. List the arms in `experts`."
            )
        losses = rows.predictions[:, 0]
        alone = np.count_nonzero(~np.isnan(losses), axis=1) == 1
        # Read as a table of sleepers, a log would leave every rule the same single arm to draw.
        if alone.mean() > 0.5 and np.count_nonzero(~np.isnan(losses[alone]).all(axis=0)) > 1:
            raise InvalidError(
                f"{alone.sum():,} of {len(alone):,} rounds hold one arm's loss only, as a bandit's log does. {NEED}"
            )
        return with_results(rows, losses)
