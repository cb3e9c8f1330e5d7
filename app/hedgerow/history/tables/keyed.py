"""What reading a panel's tables gives."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hedgerow.contract.base import TaskName
from hedgerow.contract.tables import Reading
from hedgerow.history.tables.calendar import Calendar
from hedgerow.history.tables.layout import Layout
from hedgerow.history.tables.table import Floats, Ints, Mask


@dataclass(frozen=True, eq=False, kw_only=True)
class Keyed:
    """Rows that each belong to a series and a time. Every array has one entry a row."""

    layout: Layout
    series_names: list[str]  # Sorted. A table with no column of series has one, named "".
    series: Ints  # Places in `series_names`.
    times: Ints

    def __len__(self) -> int:
        return len(self.times)

    @property
    def calendar(self) -> Calendar:
        return self.layout.calendar

    def take(self, rows: Ints | Mask | slice) -> Self:
        arrays: dict[str, Any] = {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)}
        return replace(self, **{name: array[rows] for name, array in arrays.items()})

    def describe(self, row: int) -> str:
        """The row's key, for a message."""
        name = self.series_names[self.series[row]]
        return f"series {name!r:.80}, " * bool(name) + f"time {self.calendar.spell_one(self.times[row])}"


@dataclass(frozen=True)
class Hub:
    """How a hub's files were laid out, which a submission must repeat."""

    types: dict[str, str]  # Those of its columns, in its order.
    time_column: str
    round_column: str
    output_type: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Keys(Keyed):
    cutoffs: Ints
    hub: Hub | None = None
    hub_rounds: Ints | None = None  # The reference dates.
    hub_horizons: Ints | None = None

    def advice_on_known(self, row: int) -> str:
        """For a row whose outcome is known already. Some hubs collect a horizon that has been published."""
        if self.hub_horizons is None:
            return ""
        horizon = self.hub_horizons[row]
        return f" If the hub's horizon {horizon} is always published by then, set `first_horizon` to {horizon + 1}."

    def describe(self, row: int) -> str:
        return f"{super().describe(row)}, cutoff {self.calendar.spell_one(self.cutoffs[row])}"


@dataclass(frozen=True, eq=False, kw_only=True)
class Forecasts(Keys):
    """In the order sent. No two rows have one key, and some expert is awake in each."""

    task: TaskName
    horizons: Ints
    experts: list[str]  # Sorted.
    levels: list[float] | None
    predictions: Floats  # [row, level, expert], with NaN where the expert is asleep.
    outcomes: Floats | None  # NaN where unknown. Rows of one series and time agree.
    lines: Ints  # Each row's number in the user's file.
    reading: Reading


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcomes(Keyed):
    """Sorted by series, time and vintage, with one row for each."""

    values: Floats
    as_of: Ints | None  # When each value became known.
    lines: Ints
