"""The tasks that take one row a round."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from hedgerow.contract.arrays import Layout, check_row_order, is_frame, is_labelled, named, one_each, plain
from hedgerow.errors import InvalidError

SHAPES: dict[str, type["Shape"]] = {}


class Shape:
    """Each method reads the field that it is named after. A subclass names the tasks that it is for."""

    outcome_columns: ClassVar[tuple[str, ...]] = ("outcome",)
    """What follows the experts' columns in a table."""

    def __init_subclass__(cls, tasks: Iterable[str] = ()) -> None:
        SHAPES.update(dict.fromkeys(tasks, cls))

    def predictions(self, value: Any, session: Layout) -> dict[str, Any]:
        return dict(value) if isinstance(value, Mapping) else one_each(value, session)

    def outcome(self, value: Any, session: Layout) -> Any:
        if len(value.shape) > 1 and value.shape[1:] != (1,):
            raise InvalidError(f"Send one column, not an array or frame of shape {value.shape}.")
        check_row_order(value)
        column = plain(value[value.columns[0]] if is_frame(value) else value, True)
        return [row[0] if isinstance(row, list) else row for row in column]

    def losses(self, value: Any, session: Layout) -> dict[str, Any]:
        return one_each(value, session)

    gains = losses

    def awake(self, value: Any, session: Layout) -> Any:
        """Names, or a mask."""
        if not is_frame(value) and not all(isinstance(item, bool) for item in plain(value)):
            return value
        mask = one_each(value, session)
        if not all(isinstance(item, bool) for item in mask.values()):
            raise InvalidError("Send names, or true or false for each expert.")
        return [name for name, is_awake in mask.items() if is_awake]


class VoteShape(Shape, tasks=["vote"]):
    def outcome(self, value: Any, session: Layout) -> Any:
        rows = super().outcome(value, session)
        return rows[0] if len(rows) == 1 else rows


class LossShape(Shape, tasks=["choice", "bandit"]):
    outcome_columns = ()


class PortfolioShape(LossShape, tasks=["portfolio"]):
    def outcome(self, value: Any, session: Layout) -> Any:
        return one_each(value, session)


class PositionsShape(LossShape, tasks=["positions"]):
    """Books and outcomes are keyed by asset, and not by expert."""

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
