"""A task, an algorithm and their memory, which is one flat array of float64."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hedgerow.learning import kernel
from hedgerow.learning.jit import Array, Indexes
from hedgerow.learning.rule import WORK_ROWS, State
from hedgerow.learning.setup import Setup
from hedgerow.learning.tape import Tape, resize
from hedgerow.learning.task import RowError

SNAPSHOT_VERSION = 1
"""Goes up when a snapshot's layout or meaning changes, with a migration that replays the stored ones."""

_ONE_ROW = np.array([0, 1])
_OPEN = np.array([kernel.OPEN])
_SETTLE = np.array([kernel.SETTLE, kernel.STAND])
_JUDGE = np.array([kernel.STAND, kernel.SCORE])
_ACCOUNT = np.array([kernel.ACCOUNT])
_STAND = np.array([kernel.STAND])
_NO_OUTCOME = np.full((1, 1), np.nan)


class Memory(NamedTuple):
    """Views of a snapshot, in the order that they are stored and that the kernel takes them."""

    clock: Array
    prior: Array
    shared: Array
    cells: Array
    book: Array
    totals: Array
    """`[uploaded, total]`."""
    measures: Array
    tallies: Array


class Learner:
    def __init__(self, setup: Setup, experts: int, snapshot: bytes | None = None) -> None:
        self.setup, self.task, self.algorithm = setup, setup.task, setup.algorithm
        self._lay_out(experts, snapshot)

    @classmethod
    def start(cls, setup: Setup) -> "Learner":
        learner = cls(setup, len(setup.experts))
        learner.memory.prior[:] = setup.prior
        return learner

    @property
    def footprint(self) -> int:
        """Roughly the bytes of memory that it takes."""
        return 5_000 + self._flat.nbytes + self._work.nbytes + 2 * self._spare.nbytes + self._everyone.nbytes

    def snapshot(self) -> bytes:
        return self._flat.tobytes()

    def copy(self) -> "Learner":
        return Learner(self.setup, self.experts, self.snapshot())

    def state(self, lane: int) -> State:
        memory = self.memory
        opened, settled = memory.clock[kernel.OPENED], memory.clock[kernel.SETTLED]
        return State(self.setup.params, memory.prior, memory.shared[lane], memory.cells[lane], opened, settled)

    def tape(self, starts: Indexes, predictions: Array, outcomes: Array) -> Tape:
        """A tape of rounds that are still to be served."""
        served = np.zeros((len(predictions), *self._spare.shape[1:]))
        return Tape(starts, predictions, outcomes, served, served)

    def play(
        self, events: Indexes, tape: Sequence[Array | Indexes], uploaded: bool = False, scores: Array | None = None
    ) -> None:
        """Plays the events on a `Tape`. If one is refused, none has happened.

        `scores`, shaped `[round, kernel.TOTALS]`, receives each settled round's own totals.
        """
        before = self._flat.copy() if self.algorithm.bounded else self._flat
        refused = self.setup.kernel(
            events, *tape, uploaded, self._latest if scores is None else scores, *self._arguments
        )
        if refused >= 0:
            self._flat[:] = before
            low, high = self.task.loss_range
            losses = self._work[0]
            expert = int(np.argmax((losses < low) | (losses > high)))
            raise RowError(
                f"has a loss of {losses[expert]:g}, outside the session's loss_range [{low:g}, {high:g}], which "
                f"{self.algorithm.name} needs. Set a wider loss_range, or use adahedge, which "
                "takes any loss",
                refused,
                expert,
            )

    def open(self, predictions: Array) -> Array:
        """Serves one round, and gives what it was served with."""
        served = np.zeros((len(predictions), *self._spare.shape[1:]))
        self.setup.kernel(
            _OPEN, _starts(served), predictions, _NO_OUTCOME, served, served, False, self._latest, *self._arguments
        )
        return served

    def settle(self, predictions: Array, outcomes: Array, served: Array, replayed: Array) -> list[float]:
        """Learns from one round. Gives its loss, its expected loss, the rule's notices and the new weights."""
        self.play(_SETTLE, (_starts(served), predictions, outcomes, served, replayed))
        return self._verdict()

    def judge(self, predictions: Array, outcomes: Array, served: Array) -> list[float]:
        """What `settle` gives, for a round that is scored but neither learned from nor counted."""
        scratch = self.copy()
        # Weighed first, since counting the round again would move a rate that depends on the rounds so far.
        scratch.play(_JUDGE, (_starts(served), predictions, outcomes, served, served))
        return scratch._verdict()

    def account(self, predictions: Array, outcomes: Array, served: Array) -> None:
        self.play(_ACCOUNT, (_ONE_ROW, predictions, outcomes, served, served))

    def fit(self, served: Array, experts: int) -> Array:
        """What was served to `experts` experts, laid out for as many as there now are."""
        return resize_served(self.setup, served, experts, self.experts)

    def _verdict(self) -> list[float]:
        losses: list[float] = self._losses.tolist()
        return losses + self._notices.tolist() + self._standing()  # type: ignore[no-any-return]

    def weights(self) -> list[float]:
        """Each expert's weight if all were awake and agreed; 0 for the retired."""
        self.play(_STAND, (_ONE_ROW, self._everyone, _NO_OUTCOME, self._spare, self._spare))
        return self._standing()

    def admit(self, count: int) -> None:
        """Makes room for new experts, each with the mean prior."""
        if not count:
            return
        self.setup.check_room(self.experts + count)
        old = self.memory
        self._lay_out(self.experts + count)
        for before, after in zip(old, self.memory, strict=True):
            after[tuple(slice(size) for size in before.shape)] = before
        newcomers = np.arange(len(old.prior), self.experts)
        self._welcome(newcomers)

    def retire(self, expert: int) -> None:
        self.memory.prior[expert] = 0
        self._everyone[..., expert] = np.nan

    def recall(self, expert: int) -> None:
        """Brings a retired expert back, as one that has been asleep. One that joined later gets the mean prior."""
        prior, given = self.memory.prior, self.setup.prior
        prior[expert] = given[expert] if expert < len(given) else prior[prior > 0].mean()
        self._everyone[..., expert] = 1 / self.task.width

    def _welcome(self, newcomers: Indexes) -> None:
        if self.algorithm.admit:
            for lane in range(self.task.lanes):
                self.algorithm.admit(self.state(lane), newcomers)
        prior = self.memory.prior
        prior[newcomers] = prior[prior > 0].mean()
        self._everyone[..., prior == 0] = np.nan

    def _standing(self) -> list[float]:
        weights = self._weights
        return (weights[0] if len(weights) == 1 else weights.mean(axis=0)).tolist()  # type: ignore[no-any-return]

    def _lay_out(self, experts: int, snapshot: bytes | None = None) -> None:
        task, algorithm, lanes = self.task, self.algorithm, self.task.lanes
        shapes = (
            (kernel.CLOCK,),
            (experts,),
            (lanes, algorithm.shared),
            (lanes, len(algorithm.cells) + experts * algorithm.matrix, experts),
            (task.book_size(experts),),
            (2, kernel.TOTALS),
            (lanes, task.measures),
            (kernel.TALLIES, experts),
        )
        sizes = [math.prod(shape) for shape in shapes]
        self.experts = experts
        self._flat = np.zeros(sum(sizes)) if snapshot is None else np.frombuffer(bytearray(snapshot))
        views, start = [], 0
        for shape, size in zip(shapes, sizes, strict=True):
            views.append(self._flat[start : start + size].reshape(shape))
            start += size
        self.memory = memory = Memory(*views)
        self._everyone = np.full((1, lanes * task.width, experts), 1 / task.width)
        if snapshot is None:
            memory.cells[:, : len(algorithm.cells)] = np.array(algorithm.cells)[:, None]
        elif not memory.prior.all():
            self._everyone[..., memory.prior == 0] = np.nan
        self._spare = np.zeros((1, lanes, self.setup.head + task.action_size(experts) + experts))
        self._work = np.zeros((2 + WORK_ROWS, experts))
        self._latest = np.zeros((1, kernel.TOTALS))
        self._losses = self._latest[0, kernel.LOSS : kernel.EXPECTED + 1]
        self._notices = memory.shared[0, : len(algorithm.notices)]
        self._weights = self._spare[0, :, -experts:]
        self._arguments = (
            self.setup.seed, task.settings, task.levels, self.setup.params,
            self._everyone, self._spare, self._work, *memory,
        )  # fmt: skip


def resize_served(setup: Setup, served: Array, experts: int, wanted: int) -> Array:
    if experts == wanted:
        return served
    # Only a portfolio's action has a part for each expert, as the weights do.
    parts = 1 + setup.task.action_size(1) - setup.task.action_size(0)
    head = served.shape[2] - parts * experts
    tails = [resize(part, wanted, 0.0) for part in np.split(served[:, :, head:], parts, axis=2)]
    return np.concatenate([served[:, :, :head], *tails], axis=2)


def _starts(rows: Array) -> Indexes:
    return _ONE_ROW if len(rows) == 1 else np.array([0, len(rows)])
