"""What a panel keeps from its first tables, so that later ones are read the same way."""

import re
from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict

from hedgerow.history.tables.calendar import Calendar


class Layout(BaseModel):
    model_config = ConfigDict(frozen=True)

    calendar: Calendar
    series_columns: tuple[str, ...] = ()  # The columns that make up a series' name, in order.
    # The columns that have held one value so far. A table may leave them out, as a hub's truth does its `target`.
    constants: dict[str, str] = {}
    first_horizon: int | None = None  # A hub's number for the first period after the cutoff.

    def horizon_number(self, horizon: int) -> int:
        """What users call the horizon that is counted from 1 here. A hub may count from 0 or -1."""
        return horizon if self.first_horizon is None else horizon - 1 + self.first_horizon

    def parts(self, name: str) -> list[str]:
        """A series' value in each of `series_columns`."""
        if len(self.series_columns) < 2:
            return [name] * len(self.series_columns)
        return [re.sub(r"\\(.)", r"\1", part) for part in re.findall(r"((?:\\.|[^\\/])*)/", name + "/")]


def series_name(parts: Sequence[str]) -> str:
    """Several parts are joined by `/`. A backslash marks a `/` or a backslash within a part."""
    return parts[0] if len(parts) == 1 else "/".join(re.sub(r"[\\/]", r"\\\g<0>", part) for part in parts)
