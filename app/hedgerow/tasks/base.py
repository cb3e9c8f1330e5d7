"""What a task is: how its predictions, actions and outcomes look in bodies, in tables and as arrays."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from hedgerow import limits
from hedgerow.contract.base import TaskName
from hedgerow.contract.requests import LearnerSpec, Predictions, Settlement
from hedgerow.errors import InvalidError, explain
from hedgerow.learning.engine import Engine, RangeError
from hedgerow.learning.fields import Array, Indexes
from hedgerow.learning.game import Game
from hedgerow.learning.losses import Loss, code_of
from hedgerow.learning.results import OFFSET, Played, Rounds, Served, Tallies
from hedgerow.learning.tasks.ledger import Account
from hedgerow.tasks.roster import Roster

BLOCK, COMPACT, EVERYONE, GAINS = 1, 2, 4, 8
"""A round's form, which is how it was written: as a block, with one number for two labels, with no list of
who is awake, and with gains for losses."""

_COMMON_FIELDS = {"task", "experts", "algorithm", "params", "seed", "prior", "loss_range", "panel", "learn_by"}
_TASK_FIELDS = [field for field in LearnerSpec.model_fields if field not in _COMMON_FIELDS]
T = TypeVar("T")
Columns = dict[str, Any]
"""Arrays by heading. Every heading starts with a word of ours, so that no name from a user can make it a formula."""


class Coded(NamedTuple):
    """A column of labels or experts, given by their places among `choices`. NaN is an empty cell."""

    codes: Array
    choices: Sequence[Any]


class RowError(InvalidError):
    """A fault at one place in an array. A caller that knows the names of rows and experts completes the message."""

    def __init__(self, fault: str, row: int, expert: int | None = None, kind: str | None = None) -> None:
        super().__init__(fault, kind=kind)
        self.row, self.expert = row, expert

    def worded(self, names: Sequence[str], where: str) -> InvalidError:
        who = "" if self.expert is None else f"expert {names[self.expert]!r} "
        return InvalidError(f"{where}: {who}{self.detail}.", kind=self.kind)


class Recorded(NamedTuple):
    """What a report can ask of a session's record."""

    rounds: int
    """How many rounds the report covers."""
    start: Callable[[], Engine | None]
    """Gives an engine with the books just before those rounds, or None if none is booked or some have been pruned."""
    pages: Callable[[], Iterable[Rounds]]
    """Reads the rounds that are booked."""
    hindsight: bool | None
    waiting_for: str | None
    """The id of the open round that holds up the books."""
    engine: Engine
    """The session's own."""
    pending: int
    open_rounds: Callable[[], Iterable[Played]]


class Task(ABC):
    name: ClassVar[TaskName]
    default_algorithm: ClassVar[str]
    game: ClassVar[Game]
    settled_with: ClassVar[tuple[str, ...]] = ("outcome",)
    gains_field: ClassVar[str | None] = None
    """The field of a settlement that holds gains in place of losses."""
    baseline: ClassVar[str] = "mean"
    """The plainest of the rivals that the learner is compared with."""
    takes_panels: ClassVar[bool] = False
    width = 1
    """Numbers in one expert's prediction at one level."""
    table_form = 0
    """The form in which a client would have written a row of a table."""
    label_count = 0
    """How many labels experts may vote for."""
    levels: Sequence[float] = (math.nan,)
    coverages: Sequence[float] = ()
    loss: Loss | None = None
    """None where the task has a loss of its own."""
    no_guarantee: str | None = None
    """Why no theorem covers this task as it is set up."""
    assets: Sequence[str] = ()
    """The assets that predictions have named so far, in a task whose experts send positions."""
    of_gains = False
    """Whether results are told as gains or rewards. Scores are then shown as gains too."""

    @abstractmethod
    def __init__(self, spec: LearnerSpec) -> None:
        """Reads the task's own fields, and calls `configure`."""

    def configure(
        self, spec: LearnerSpec, fields: dict[str, Any], loss_range: Sequence[float] = (0.0, 1.0), **settings: Any
    ) -> None:
        """`fields` are the task's own, with their defaults filled in. `settings` are those of its game."""
        for field in _TASK_FIELDS:
            if getattr(spec, field) is not None and field not in fields:
                own = ", ".join(fields) or "none"
                raise InvalidError(f"{field}: a {self.name} session has no such field. Its own are: {own}.")
        self.fields = fields
        low, high = self.loss_range = tuple(spec.loss_range or loss_range)
        if not high - low >= 1 / limits.MAGNITUDE:
            raise InvalidError("loss_range: give [low, high], with low below high.")
        self.settings = {"loss": code_of(self.loss) if self.loss else -1, "low": low, "high": high, **settings}

    def changed(self, **attributes: Any) -> Self:
        """A copy with other attributes. A task is never changed in place, since sessions with one spec share it."""
        task = copy.copy(self)
        vars(task).update(attributes)
        return task

    def patched(self, fields: Mapping[str, Any]) -> Self:
        """A copy with new values for the fields that a live session can change."""
        return self

    def prepare(self, engine: Engine, new_assets: Sequence[str]) -> None:  # noqa: B027 - most start from nothing
        """Writes the task's starting state into an engine that is new, or has just made room for these assets."""

    def most_share(self, name: str | None) -> float:
        """The most of an action that may go to this expert, or to one who has yet to join."""
        return 1.0

    def check_retirement(self, name: str) -> None:  # noqa: B027 - most let any expert go
        """Refuses to go on without this expert."""

    def check_enough(self, experts: int) -> None:
        """Refuses to go on with only so many experts."""
        if not experts:
            raise InvalidError("This is the only expert left. Add another first, or delete the session.")

    # Bodies

    def new_assets(self, request: Predictions) -> list[str]:
        """The names that must join `assets` before the request can be read."""
        return []

    @abstractmethod
    def read_predictions(self, request: Predictions, roster: Roster) -> tuple[Array, int]:
        """`[row, label or level, expert]`, and the round's form."""

    @abstractmethod
    def read_outcome(self, given: Any, predictions: Array, served: Served, form: int, roster: Roster) -> Array:
        """`[row, 1]` or, where each expert has an outcome of its own, `[row, expert]` for the present roster."""

    @abstractmethod
    def write_predictions(self, predictions: Array, form: int, names: Sequence[str]) -> dict[str, Any]: ...

    @abstractmethod
    def write_action(self, served: Served, form: int, names: Sequence[str]) -> dict[str, Any]: ...

    @abstractmethod
    def write_outcome(self, outcomes: Array, form: int, names: Sequence[str]) -> dict[str, Any]: ...

    def write_gains(self, loss: float, expected_loss: float) -> dict[str, float]:
        """What the answer to a settlement adds, if it was told as gains."""
        return {"gain": self.opposite(loss), "expected_gain": self.opposite(expected_loss)}

    def opposite(self, values: Any) -> Any:
        """Turns gains into losses, and losses into gains."""
        return 0 - values

    def write_offset(self, predictions: Array, served: Served, form: int) -> Any:
        """What the action adds to the weighted mix of the predictions."""
        return None

    def write_served(
        self, predictions: Array, served: Served, form: int, flags: int, names: Sequence[str]
    ) -> dict[str, Any]:
        """The answer to an opening, but for its id."""
        answer = self.write_action(served, form, names)
        if served.weights.size == served.weights.shape[2]:
            weights, presence = served.weights[0, 0].tolist(), predictions[0, 0].tolist()
        else:
            weights = served.weights.mean(axis=(0, 1)).tolist()
            presence = np.fmax.reduce(predictions, axis=(0, 1)).tolist()
        answer["weights"] = {name: weight for name, weight, x in zip(names, weights, presence, strict=False) if x == x}
        if flags & OFFSET:
            answer["offset"] = self.write_offset(predictions, served, form)
        return answer

    def instructions(self, round_id: str) -> dict[str, str]:
        """What the answer to an opening says about using its action."""
        return {}

    # Checks

    def check_predictions(self, predictions: Array) -> None:
        """Refuses, or tidies in place, the predictions of a round or of a whole table."""
        nobody = np.isnan(predictions).all(axis=2)
        if nobody.any():
            row, place = np.argwhere(nobody)[0]
            level = f" at the level {self.levels[place]:g}" if len(self.levels) > 1 else ""
            raise RowError(f"nobody is awake{level}. Send at least one expert's prediction", row, kind="nobody-awake")

    def check_outcomes(self, outcomes: Array, confirmed: bool) -> None:  # noqa: B027 - most take any outcome
        """Refuses outcomes, of a round or of a whole table, that cannot be scored."""

    def action_length(self, usual: int, given: int) -> int:
        """How many numbers an imported action must have. `usual` is that of the session's present rule."""
        return usual

    def is_possible(self, served: Served) -> bool:
        """Whether these could be the task's actions. Kernels check no index, so an import must."""
        return True

    def knows_labels(self, predictions: Array, outcomes: Array) -> bool:
        """Whether every number that stands for a label is the index of one."""
        return True

    def out_of_range(self, error: RangeError, algorithm: str) -> RowError:
        what, told = "loss", np.array([error.loss, *self.loss_range])
        if self.of_gains:
            what, told = "gain", self.opposite(told)
        fault = (
            f"has a {what} of {told[0]:g}, outside the session's {what}_range [{min(told[1:]):g}, {max(told[1:]):g}], "
            f"which {algorithm} needs. Set a wider {what}_range, or use adahedge, which takes any {what}"
        )
        return RowError(fault, error.row, error.expert)

    # Tables

    def split(self, periods: Indexes) -> Indexes:
        """The first row of each round, from that of each of a table's periods."""
        return np.arange(periods[-1] + 1)

    def arrange_outcomes(self, outcomes: Array, arrange: Callable[[Array], Array]) -> Array:
        """`arrange` puts a table's experts in a session's order."""
        return outcomes

    def for_other_actions(self, outcomes: Array) -> Array:
        """Outcomes without what they tell of the actions that were served, for a rule that takes its own."""
        return outcomes

    def first_told(self, outcomes: Array) -> int:
        """Where, in a round's stored outcome, the numbers start that a table tells too."""
        return 0

    def check_first_prices(self, engine: Engine, names: Sequence[str], rows: Mapping[str, int]) -> None:  # noqa: B027
        """Refuses a table whose prices start too late. Its `rows` count from the first that is still to be settled."""

    def carry_halts(self, before: Played, names: Sequence[str], row: Array, experts: Sequence[str]) -> None:  # noqa: B027
        """Halts, in the first `row` of a table of these `experts`, what the settled round `before` left unpriced."""

    def at_stake(self, round: Played) -> Array:
        """`[row, :]`: 1 for each of those numbers that matters even if the round was settled without it."""
        return np.zeros((len(round.predictions), 1))

    def differ_in_halts(self, stored: Array, given: Array) -> bool:
        """Whether two rounds' predictions differ only in what could be traded. Once a round is settled, that stands."""
        return False

    def revealed(self, outcomes: Array, served: Served) -> Array:
        """What a live session would have been told of a table's outcomes."""
        return outcomes

    @abstractmethod
    def prediction_columns(self, predictions: Array, names: Sequence[str]) -> Columns: ...

    @abstractmethod
    def action_columns(self, served: Served, names: Sequence[str]) -> Columns: ...

    def outcome_columns(self, outcomes: Array, names: Sequence[str]) -> Columns:
        return {"outcome": outcomes[:, 0]}

    # Reports

    def metrics(self, engine: Engine, rows: float, names: Sequence[str]) -> dict[str, Any]:
        """The task's own figures, from running sums."""
        return {}

    def dated_metrics(self, metrics: dict[str, Any], first: str, last: str) -> dict[str, Any]:
        """The metrics, with those that follow from the ids of the first and last rounds that were booked."""
        return metrics

    def tallies(self, engine: Engine) -> Tallies:
        """Each expert's running sums. Its loss is NaN where nothing is known of it."""
        return engine.tallies

    def is_shown_best(self, engine: Engine, expert: int) -> bool:
        """Whether the record is enough to name this expert, which looks the best."""
        return True

    def own_guarantee(self, engine: Engine) -> dict[str, Any] | None:
        """The report's guarantee, where the task states it in terms other than regret."""
        return None

    def notices(self, engine: Engine, names: Sequence[str]) -> dict[str, dict[str, Any]]:
        """The task's own notices, by kind. Each has a `detail`, and the `experts` that it is about."""
        return {}

    def standing(self, engine: Engine) -> tuple[float, dict[str, float]] | None:
        """The learner's wealth and that of each rival, in a task that has wealth."""
        return None

    def accounts(self, engine: Engine) -> dict[str, Account]:
        """The accounts of the learner and its baselines, in a task that has wealth."""
        return {}

    def shares(self, served: Served) -> Array:
        """`[row, level, expert]`: how much of each action went to each expert."""
        return served.weights

    def faced(self, outcomes: Array, served: Served) -> Array:
        """For each row, the one number that its action was judged by."""
        return outcomes[:, 0]

    def recorded_metrics(self, recorded: Recorded, names: Sequence[str], metrics: dict[str, Any]) -> dict[str, Any]:
        """The metrics, with those that need a session's record."""
        return metrics

    def book_columns(self, engine: Engine, rounds: Rounds) -> dict[str, Array]:
        """What the record shows of each of the rounds that the engine has just booked."""
        return {}

    def quote(self, mean_loss: float) -> float:
        """A mean loss in the unit that users quote, which `unit` names."""
        if self.of_gains:
            return float(self.opposite(mean_loss))
        return self.loss.quote(mean_loss) if self.loss else mean_loss

    @property
    def unit(self) -> str:
        return self.loss.unit if self.loss else "mean gain" if self.of_gains else "mean loss"

    def given(self, request: Settlement) -> tuple[Any, int]:
        """The one field of a settlement that holds the outcome, and its form."""
        sent = request.sent() if request.held is None else [*request.sent(), "held"]
        if len(sent) != 1 or sent[0] not in self.settled_with:
            raise InvalidError(
                f"A {self.name} round is settled with {' or '.join(map(repr, self.settled_with))} alone, "
                f"but the body has {', '.join(map(repr, sent)) or 'none that is not null'}."
            )
        return getattr(request, sent[0]), GAINS * (sent[0] == self.gains_field)

    def predictions_in(self, request: Predictions) -> dict[str, Any]:
        if request.predictions is None or request.awake is not None or request.halted is not None:
            raise InvalidError(f"A {self.name} round takes 'predictions' by expert name, and no 'awake' or 'halted'.")
        return request.predictions


def parse(adapter: TypeAdapter[T], value: Any, field: str, hint: str = "") -> T:
    try:
        return adapter.validator.validate_python(value, strict=True)  # type: ignore[no-any-return]
    except ValidationError as error:
        raise InvalidError(f"{explain(error, field)} {hint}".strip()) from None


def nullable(values: list[float]) -> list[float | None]:
    return [value if value == value else None for value in values]


def by_name(prefix: str, names: Sequence[Any], values: Any) -> Columns:
    return {f"{prefix}:{name}": column for name, column in zip(names, values.T, strict=True)}
