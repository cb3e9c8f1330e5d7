"""Books and price relatives, whose entries are assets and not experts."""

from collections.abc import Mapping
from typing import Any

from hedgerow.contract.arrays import Layout, is_frame, is_labelled, named, plain
from hedgerow.contract.tasks.rows import LossShape
from hedgerow.errors import InvalidError


class PositionsShape(LossShape, tasks=["positions"]):
    def predictions(self, value: Any, session: Layout) -> dict[str, Any]:
        """A frame has a column for each strategy, and the assets as its index."""
        if not isinstance(value, Mapping) and not (is_frame(value) and hasattr(value, "iloc")):
            raise InvalidError("Send each strategy's book by name, or a pandas frame with a column for each strategy.")
        return {strategy: None if book is None else _by_asset(book) for strategy, book in value.items()}

    def outcome(self, value: Any, session: Layout) -> Any:
        return _by_asset(value)


def _by_asset(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value
    if is_labelled(value):
        return named(value.index, plain(value, True))
    if is_frame(value) and len(value) == 1:
        return named(value.columns, [plain(value[asset], True)[0] for asset in value.columns])
    raise InvalidError("Assets have no fixed order. Send them by name: in a dict, a series, or a frame of one row.")
