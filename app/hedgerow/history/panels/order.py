"""How a panel's rows are ordered and numbered. Live sessions and backtests share this, and so give the same actions."""

import numpy as np

from hedgerow.history.tables import Calendar
from hedgerow.history.tables.table import Ints


def learning_order(times: Ints, cutoffs: Ints, name_ranks: Ints) -> Ints:
    """For the rows that one call's outcomes score, so that the order in which they were sent changes nothing.

    `name_ranks` sort them by the names of their series. Serving needs no order, since it changes no state.
    """
    return np.lexsort((name_ranks, cutoffs, times))


def cutoff_numbers(calendar: Calendar, first_cutoff: int, cutoffs: Ints) -> Ints:
    """The periods since the panel's first cutoff."""
    distinct = np.unique(cutoffs)
    return np.maximum(calendar.count(np.array([first_cutoff]), distinct)[0], 0)[np.searchsorted(distinct, cutoffs)]
