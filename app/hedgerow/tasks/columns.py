"""Rounds as the columns of a table, which `history/tables/writer.py` puts in a file."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hedgerow.learning.fields import Array

Columns = dict[str, Any]
"""Arrays by heading. Every heading starts with a word of ours, so that no name from a user can make it a formula."""


class Coded(NamedTuple):
    """A column of labels or experts, given by their places among `choices`. NaN is an empty cell."""

    codes: Array
    choices: Sequence[Any]


def by_name(prefix: str, names: Sequence[Any], values: Any) -> Columns:
    return {f"{prefix}:{name}": column for name, column in zip(names, values.T, strict=True)}
