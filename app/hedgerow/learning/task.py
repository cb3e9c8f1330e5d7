"""What a task is: how predictions, actions and outcomes look on the wire and as arrays, and how they score."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from hedgerow import limits
from hedgerow.contract.base import TaskName
from hedgerow.contract.requests import LearnerSpec, Predictions, Settlement
from hedgerow.errors import InvalidError, explain
from hedgerow.learning import losses
from hedgerow.learning.jit import Array
from hedgerow.learning.kernel import Moves
from hedgerow.learning.roster import Roster

BLOCK, COMPACT, EVERYONE, GAINS = 1, 2, 4, 8
"""A round's form, which is how it was written: as a block, with one number for two labels, with no list of
who is awake, and with gains for losses."""

_TASK_FIELDS = ("labels", "levels", "loss", "level", "coverage", "gain_range", "fee", "max_share", "inertia")
T = TypeVar("T")


class RowError(InvalidError):
    """A fault at one place in an array. Whoever knows the names of its rows and experts words it."""

    def __init__(self, fault: str, row: int, expert: int | None = None) -> None:
        super().__init__(fault)
        self.row, self.expert = row, expert

    def worded(self, names: Sequence[str], where: str) -> InvalidError:
        who = "" if self.expert is None else f"expert {names[self.expert]!r} "
        return InvalidError(f"{where}: {who}{self.detail}.")


class Task(ABC):
    name: ClassVar[TaskName]
    default_algorithm: ClassVar[str]
    moves: ClassVar[Moves]
    settled_with: ClassVar[tuple[str, ...]] = ("outcome",)
    baseline: ClassVar[str] = "mean"
    """What the learner is compared with."""
    takes_blocks: ClassVar[bool] = False
    outcome_per_expert: ClassVar[bool] = False
    keeps_ledger: ClassVar[bool] = False
    """Whether closed rounds are also booked in the order that they were opened."""
    measures: ClassVar[int] = 0
    width = 1
    """Numbers in one prediction, for each of the independent `lanes`."""
    lanes = 1
    no_guarantee: str | None = None
    """Why no theorem covers this task as it is set up."""

    @abstractmethod
    def __init__(self, spec: LearnerSpec) -> None:
        """Reads the task's own fields, and calls `configure`."""

    def configure(
        self,
        spec: LearnerSpec,
        fields: dict[str, Any],
        settings: Sequence[float] = (),
        levels: Sequence[float] = (math.nan,),
        loss_range: Sequence[float] = (0.0, 1.0),
    ) -> None:
        """`fields` are the task's own, with their defaults filled in."""
        for field in _TASK_FIELDS:
            if getattr(spec, field) is not None and field not in fields:
                own = ", ".join(fields) or "none"
                raise InvalidError(f"{field}: a {self.name} session has no such field. Its own are: {own}.")
        self.fields = fields
        low, high = self.loss_range = tuple(spec.loss_range or loss_range)
        if not high - low >= 1 / limits.MAGNITUDE:
            raise InvalidError("loss_range: give [low, high], with low below high.")
        self.settings = np.array([losses.CODES.get(fields.get("loss", ""), -1), low, high, *settings], np.float64)
        self.levels = np.array(levels, np.float64)

    def action_size(self, experts: int) -> int:
        return self.width

    def check_enough(self, experts: int) -> None:
        """Refuses to go on with only so many experts."""
        if not experts:
            raise InvalidError("This is the only expert left. Add another first, or delete the session.")

    def choices(self, experts: int) -> int:
        """How many labels or experts the action is an index into; 0 where it is no index."""
        return 0

    def book_size(self, experts: int) -> int:
        return 0

    @abstractmethod
    def read_predictions(self, request: Predictions, roster: Roster) -> tuple[Array, int]:
        """`[row, label or level, expert]`, and the round's form."""

    @abstractmethod
    def read_outcome(self, given: Any, predictions: Array, served: Array, form: int, roster: Roster) -> Array:
        """`[row, :]`. `served` is as wide as the roster."""

    @abstractmethod
    def write_predictions(self, predictions: Array, form: int, names: Sequence[str]) -> dict[str, Any]: ...

    @abstractmethod
    def write_action(self, served: Array, head: int, form: int, names: Sequence[str]) -> dict[str, Any]:
        """The action starts at `served[row, lane, head]`."""

    @abstractmethod
    def write_outcome(self, outcomes: Array, form: int, names: Sequence[str]) -> dict[str, Any]: ...

    def check_predictions(self, predictions: Array) -> None:
        """Refuses, or tidies in place, the predictions of a round or of a whole table."""
        nobody = np.isnan(predictions).all(axis=2)
        if nobody.any():
            row, lane = np.argwhere(nobody)[0]
            level = f" at the level {self.levels[lane]:g}" if self.lanes > 1 else ""
            raise RowError(f"nobody is awake{level}. Send at least one expert's prediction", row)

    def check_outcomes(self, outcomes: Array, confirmed: bool) -> None:  # noqa: B027 - most take any outcome
        """Refuses outcomes, of a round or of a whole table, that cannot be scored."""

    def revealed(self, outcomes: Array, actions: Array) -> Array:
        """What a live session would have been told of a table's outcomes."""
        return outcomes

    def metrics(self, rows: float, measures: Array, book: Array) -> dict[str, Any]:
        """The task's own figures for a report."""
        return {}

    def quote(self, mean_loss: float) -> float:
        """A mean loss in the unit that users quote, which `unit` names."""
        return mean_loss

    @property
    def unit(self) -> str:
        return "mean loss"

    def given(self, request: Settlement) -> tuple[Any, int]:
        """The one field of a settlement that holds the outcome, and its form."""
        sent = request.sent()
        if len(sent) != 1 or sent[0] not in self.settled_with:
            raise InvalidError(
                f"A {self.name} round is settled with {' or '.join(map(repr, self.settled_with))} alone, "
                f"but the body has {', '.join(map(repr, sent)) or 'none that is not null'}."
            )
        return getattr(request, sent[0]), GAINS * (sent[0] == "gains")

    def predictions_in(self, request: Predictions) -> dict[str, Any]:
        if request.predictions is None or request.awake is not None:
            raise InvalidError(f"A {self.name} round takes 'predictions' by expert name, and no 'awake'.")
        return request.predictions


def parse(adapter: TypeAdapter[T], value: Any, field: str, hint: str = "") -> T:
    try:
        return adapter.validator.validate_python(value, strict=True)  # type: ignore[no-any-return]
    except ValidationError as error:
        raise InvalidError(f"{explain(error, field)} {hint}".strip()) from None


def nullable(values: list[float]) -> list[float | None]:
    return [value if value == value else None for value in values]
