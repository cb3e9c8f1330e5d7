"""A learner's memory, and the ways to play rounds on it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hedgerow.learning.engine import reshaping
from hedgerow.learning.engine.design import Design, length_of
from hedgerow.learning.engine.layout import Memory
from hedgerow.learning.fields import Array, Indexes, Sizes
from hedgerow.learning.results import (
    KEYS,
    TOTALS,
    Bound,
    Keys,
    Played,
    Promise,
    Result,
    Rounds,
    Served,
    Tallies,
    Totals,
)
from hedgerow.learning.rivals import SCREENED
from hedgerow.learning.rule import Rule
from hedgerow.learning.schedule import BOOK, JUDGE, KINDS, LEARN, SERVE, WEIGH, Schedule, Timeline, each, schedule
from hedgerow.learning.scoreboard import Scoreboard

BLOCK_HORIZONS = 384
"""In a plain session, the later rows of a longer block share the last horizon's state."""

_SERVE, _JUDGE, _BOOK, _WEIGH = (np.array([kind]) for kind in (SERVE, JUDGE, BOOK, WEIGH))
_LEARN_AND_WEIGH = np.array([LEARN, WEIGH])
_ONE_ROW, _ZERO = np.array([0, 1]), np.array([0])
_FLAGS = [np.array([flags]) for flags in range(256)]
_NO_OUTCOME, _NO_KEYS, _NO_SCORES = np.full((1, 1), np.nan), np.zeros(0, KEYS), np.zeros(0, TOTALS)
_NO_STANDINGS = np.zeros((0, 0))
_NOT_SUMS = "prior", "bounds.", "costs.", "excused", "rounding"


class RangeError(Exception):
    """An expert's loss lies outside the range that the algorithm needs. Nothing was learned."""

    def __init__(self, row: int, expert: int, loss: float) -> None:
        self.row, self.expert, self.loss = row, expert, loss


class Engine:
    def __init__(self, design: Design, seed: int, sizes: Sizes, memory: Memory, changed: Array | None = None) -> None:
        self._changed = changed
        """Where settings have changed, a row for each change: the number of its first round, and the settings."""
        self.design, self.seed, self._latest = design, seed, np.zeros(1, TOTALS)
        self.kernel, self.keeps_books = design.kernel, design.game.account is not None
        self._adopt(sizes, memory)

    @classmethod
    def start(cls, design: Design, seed: int, prior: Sequence[float]) -> "Engine":
        sizes = design.sizes(len(prior))
        engine = cls(design, seed, sizes, reshaping.new_memory(design, sizes))
        engine.prior[:] = prior
        return engine

    @classmethod
    def restore(cls, design: Design, seed: int, totals: bytes, snapshot: bytes) -> "Engine":
        """`snapshot` must have been taken under the design's tag."""
        return cls(design, seed, *reshaping.unpack(design, totals, snapshot))

    def snapshot(self) -> bytes:
        """All but the totals, and a panel's series."""
        packed = reshaping.pack(self.design, self.sizes, self._memory)
        return packed if self._changed is None else packed + self._changed.tobytes()

    def copy(self) -> "Engine":
        return Engine(self.design, self.seed, self.sizes, self._memory.copy(), self._changed)

    def blank(self) -> "Engine":
        """One of the same sizes that has seen nothing, to count some rounds again."""
        engine = Engine(self.design, self.seed, self.sizes, reshaping.new_memory(self.design, self.sizes))
        engine.prior[:] = self.prior
        return engine

    def require(self, rows: int = 1) -> None:
        """Waits, where the thread may, until a call with so many rows can be played. It changes nothing."""
        experts, width, levels, *_ = self.sizes
        self.kernel.require(rows, levels * max(width, self.sizes.labels) * experts)

    def sums(self) -> dict[str, list[float]]:
        """What it has counted that is not its rule's, by name, so that it can outlive the rule and the rounds."""
        named = self._session.by_name()
        return {name: values.ravel().tolist() for name, values in named if not name.startswith(_NOT_SUMS)}

    def take_sums(self, sums: Mapping[str, Sequence[float]]) -> None:
        """Takes those that it has room for."""
        for name, values in self._session.by_name():
            if name in sums and len(sums[name]) == values.size and not name.startswith(_NOT_SUMS):
                values[...] = np.reshape(sums[name], values.shape)

    # Single rounds

    def open(self, predictions: Array, number: int) -> tuple[Served, bytes]:
        """Gives what the round is served with, and its memo."""
        rows = len(predictions)
        if rows > 1:
            self._reach_block(rows)
        served, memos = reshaping.unserved(rows, self.sizes), np.zeros((rows, *self._memo_shape))
        starts = _ONE_ROW if rows == 1 else np.array([0, rows])
        self.kernel.play(
            _SERVE, starts, np.array([number]), _ZERO, predictions, _NO_OUTCOME, *served, memos, _NO_KEYS, _NO_SCORES,
            _NO_STANDINGS, _NO_STANDINGS, *(self._arguments if self._changed is None else self._arguments_for(number)),
        )  # fmt: skip
        return served, memos.tobytes()

    def settle(self, round: Played, outcomes: Array) -> Result:
        self.play_fitting(_LEARN_AND_WEIGH, self._single(round, outcomes, round.memo))
        _, _, loss, expected_loss, _ = self._latest.item()
        return Result(loss, expected_loss, self._standing(), self.notices())

    def judge(self, round: Played, outcomes: Array) -> tuple[float, float]:
        """The loss and the expected loss of what the round was served with. Nothing is learned."""
        self.play_fitting(_JUDGE, self._single(round, outcomes, None))
        _, _, loss, expected_loss, _ = self._latest.item()
        return loss, expected_loss

    def book(self, round: Played) -> None:
        self.play_fitting(_BOOK, self._single(round, round.learned_outcomes, None))

    # Many rounds

    def new_rounds(
        self,
        starts: Indexes,
        predictions: Array,
        outcomes: Array,
        first: int = 0,
        flags: int = 0,
        keys: Keys = _NO_KEYS,
    ) -> Rounds:
        """Rounds that are still to be served, numbered from `first`. They may have experts who are yet to join."""
        count, sizes = len(starts) - 1, reshaping.sizes_of(self.design, predictions)
        numbers, all_flags = np.arange(first, first + count), np.full(count, flags | self.design.flags)
        memos = np.zeros((len(predictions), sizes.levels, self.design.layout.memo.length(sizes)))
        served = reshaping.unserved(len(predictions), sizes)
        results = np.zeros(count, TOTALS), _NO_STANDINGS, np.zeros((count, SCREENED + 1))
        return Rounds(starts, numbers, all_flags, predictions, outcomes, served, memos, keys, *results)

    def gather(self, played: Sequence[Played], memos: Sequence[bytes | None] | None = None) -> Rounds:
        """Rounds that were served, as wide as the widest of them and the engine. Only learning needs their memos."""
        return reshaping.gather(self.design, self.sizes, played, memos or [None] * len(played))

    def schedule(
        self, timeline: Timeline, start: int, stop: int, opens: int = SERVE, unbooked: slice = slice(None)
    ) -> Schedule:
        """`unbooked` picks the rounds that the task's books, if it keeps any, are waiting for."""
        return schedule(timeline, start, stop, opens, unbooked if self.keeps_books else None)

    def book_all(self, rounds: Rounds) -> None:
        """Those without an outcome leave no trace."""
        self.play(each(BOOK, np.arange(len(rounds.numbers))), rounds)

    def row_losses(self, rounds: Rounds) -> Array:
        """The loss of what each row was served with, or NaN where it has no outcome. Nothing is learned."""
        count, sizes = len(rounds.predictions), np.diff(rounds.starts)
        numbers, flags, scores = rounds.numbers.repeat(sizes), rounds.flags.repeat(sizes), np.zeros(count, TOTALS)
        rows = rounds._replace(starts=np.arange(count + 1), numbers=numbers, flags=flags, scores=scores)
        self.play(each(JUDGE, np.arange(count)), rows._replace(rival_losses=_NO_STANDINGS))
        return np.where(scores["rows"] > 0, scores["loss"], np.nan)

    def memo_of(self, rounds: Rounds, index: int, predictions: Array) -> bytes:
        """That of one of the rounds, which is stored with `predictions`."""
        memos = rounds.memos[rounds.starts[index] : rounds.starts[index + 1]]
        sizes = (reshaping.sizes_of(self.design, given) for given in (rounds.predictions, predictions))
        return reshaping.fit_memos(self.design, memos, *sizes).tobytes()

    def play(self, events: Indexes, rounds: Rounds) -> None:
        """Plays the events. If a `RangeError` refuses one, none has happened."""
        if not len(events):
            return
        first, last = events.min() // KINDS, events.max() // KINDS + 1
        rows = slice(rounds.starts[first], rounds.starts[last])
        if len(rounds.keys):
            self.reach(rounds.keys["series"][rows].max() + 1, rounds.keys["horizon"][rows].max() + 1)
        elif rows.stop - rows.start > last - first:
            self._reach_block(int(np.diff(rounds.starts[first : last + 1]).max()))
        if reshaping.sizes_of(self.design, rounds.predictions) == self.sizes:
            self.play_fitting(events, rounds)
            return
        try:
            with reshaping.fitted(self.design, self.sizes, rounds, first, last) as some:
                self.play_fitting(events - first * KINDS, some)
        except RangeError as error:
            error.row += rows.start
            raise

    def play_fitting(self, events: Indexes, rounds: Rounds) -> None:
        """`play` for rounds that have the engine's own sizes, and rows that it has made room for."""
        before = self._memory.copy() if self.design.algorithm.needs_range else ()
        if self._changed is None:
            row = self.kernel.play(events, *rounds[:5], *rounds.served, *rounds[6:], *self._arguments)
        else:
            row = self._play_by_settings(events, rounds, self._changed[:, 0])
        if row >= 0:
            for values, old in zip(self._memory, before, strict=True):
                values[...] = old
            losses, settings = self._scratch.losses, self._fixed.settings
            expert = int(np.argmax((losses < settings.low) | (losses > settings.high)))
            raise RangeError(row, expert, float(losses[expert]))

    def _play_by_settings(self, events: Indexes, rounds: Rounds, first_rounds: Array) -> int:
        spells = first_rounds.searchsorted(rounds.numbers[events // KINDS], "right")
        for some in np.split(events, np.flatnonzero(spells[1:] != spells[:-1]) + 1):
            arguments = self._arguments_for(rounds.numbers[some[0] // KINDS])
            if (row := self.kernel.play(some, *rounds[:5], *rounds.served, *rounds[6:], *arguments)) >= 0:
                return row
        return -1

    def _arguments_for(self, number: int) -> tuple[Any, ...]:
        assert self._changed is not None
        if not (count := self._changed[:, 0].searchsorted(number, "right")):
            return self._arguments
        fixed = self.design.layout.fixed(self._fixed.data.copy(), self.sizes)
        fixed.settings.data[:] = self._changed[count - 1, 1:]
        return *self._memory, fixed.data, *self._arguments[len(self._memory) + 1 :]

    def change_settings(self, first_round: int, settings: Mapping[str, Any]) -> None:
        """The game's, from a round on. An earlier round keeps its own until it has been learned and booked."""
        new = self.design.game.settings.new(self.sizes)
        for name, value in settings.items():
            setattr(new, name, value)
        rows = [] if self._changed is None else [row for row in self._changed if row[0] < first_round]
        superseded = max(sum(row[0] <= self.booked for row in rows) - 1, 0)
        self._changed = np.array([*rows[superseded:], [first_round, *new.data]])

    def task_memos(self, rounds: Rounds) -> Any:
        """What the task wrote for each row at the first level, as a stack."""
        return self.design.layout.memo(rounds.memos[:, 0], reshaping.sizes_of(self.design, rounds.predictions)).task

    # Experts, series and horizons

    def add_experts(self, count: int) -> None:
        """Each newcomer has the mean prior."""
        old = self.prior.copy()
        self.grow(self.design.sizes(len(old) + count, self.sizes.width))
        self.prior[len(old) :] = old[old > 0].mean()
        self._tell_rule(old)

    def set_prior(self, expert: int, prior: float) -> None:
        """A prior of 0 retires the expert."""
        old = self.prior.copy()
        self.prior[expert] = prior
        self._tell_rule(old)

    def set_bounds(self, ranges: Mapping[int, Sequence[float]], cap: float) -> None:
        """Replaces the experts' `[low, high]`. Those who have none take what is left, up to `cap` each."""
        bounds = self._session.bounds
        bounds.are_set, bounds.cap, bounds.lows, bounds.highs = bool(ranges), cap, -math.inf, math.inf
        for expert, (low, high) in ranges.items():
            bounds.lows[expert], bounds.highs[expert] = low, high

    def note_switch(self) -> None:
        """Another rule served all the rounds so far, so whatever they cost beyond this one's is owed to the switch."""
        costs = self._session.costs
        costs.switch, costs.delay, costs.bounds = costs.switch + costs.delay + costs.bounds, 0.0, 0.0
        self._session.switched_at = self._session.latest + 1

    def grow(self, sizes: Sizes) -> None:
        if sizes != self.sizes:
            self._adopt(sizes, reshaping.resize(self.design, self._memory, self.sizes, sizes))

    def reach(self, series: int, horizons: int) -> None:
        """Makes room for at least so many."""
        has_series, has_horizons = len(self._memory.by_series), len(self._memory.by_horizon)
        if series > has_series or horizons > has_horizons:
            counts = max(series, has_series), max(horizons, has_horizons)
            self._adopt(self.sizes, reshaping.resize(self.design, self._memory, self.sizes, self.sizes, *counts))

    def load_series(self, blocks: Sequence[bytes | None], count: int) -> None:
        """Replaces a panel's series with those in `blocks`, which have `count` each. None stands for new ones."""
        self._adopt(self.sizes, reshaping.with_series(self.design, self.sizes, self._memory, blocks, count))

    def keep_series(self, count: int) -> None:
        """Drops the unused places at the end of the last block."""
        self._adopt(self.sizes, reshaping.resize(self.design, self._memory, self.sizes, self.sizes, count))

    @property
    def horizons(self) -> int:
        return len(self._memory.by_horizon)

    def fit_memos(self, memos: Array, experts: int) -> Array:
        """Those of rows that were served to so many experts, for `Rounds.memos`."""
        return reshaping.fit_memos(self.design, memos, self.design.sizes(experts), self.sizes)

    def series_blocks(self, count: int) -> list[bytes]:
        return reshaping.series_blocks(self.design, self._memory, count)

    # What it knows

    def weights(self) -> list[float]:
        """Each expert's weight if all were awake and agreed, and NaN for the retired."""
        self.play_fitting(_WEIGH, self._everyone())
        return self._standing()

    def notices(self) -> dict[str, bool]:
        names = self.design.algorithm.notices
        return {name: bool(getattr(self.rule_state(0), name)) for name in names} if names else {}

    @property
    def totals(self) -> Totals:
        """Those of the live rounds, and those of the uploaded ones."""
        return self._memory.totals

    @property
    def opened(self) -> int:
        return int(self._session.opened)

    @property
    def is_bounded(self) -> bool:
        return bool(self._session.bounds.are_set)

    @property
    def booked(self) -> int:
        """How many rounds the task's books have had, in the order of opening."""
        return int(self._session.booked)

    @property
    def measures(self) -> Any:
        """The task's, as a stack with one for each level."""
        return self._session.measures

    @property
    def tallies(self) -> Tallies:
        sums, levels = self._session.tallies, self.sizes.levels
        return Tallies(sums.rows / levels, sums.losses / levels, sums.learner_losses / levels)

    def errors(self, by: str) -> Any:
        """A panel's `Errors`, as a stack `[series, horizon or expert, level]`."""
        if by == "expert":
            errors = self._session.panel[0].levels.experts
            return type(errors)(errors.data.swapaxes(0, 1), self.sizes)
        return getattr(self.design.layout, by)(getattr(self._memory, f"by_{by}"), self.sizes).errors[:, :, 0]

    def bound(self) -> Bound:
        """The algorithm's theorem, for the rows so far. A row counts as the mean of its levels."""
        algorithm, session, levels = self.design.algorithm, self._session, self.sizes.levels
        assert algorithm.bound is not None
        sums = session.panel[0].scaled if self.design.scales else session.tallies
        settings, rule = self._fixed.settings, self._all_rules()
        low, scale = (settings.low, settings.high - settings.low) if algorithm.needs_range else (0.0, 1.0)
        with np.errstate(divide="ignore", invalid="ignore"):
            allowances = np.atleast_2d(algorithm.bound(rule, (sums.losses - low * sums.rows) / scale))
        if math.prod(self._memory.states.shape[:2]) > 1:  # A series or a horizon that has learned nothing has none.
            allowances = allowances[(rule.state.data != self.design.layout.state.new(self.sizes).data).any(axis=1)]
        is_followed = len(self.prior) == 1 and not algorithm.offsets and not algorithm.learns_labels
        allowances = np.zeros(1) if is_followed else scale * allowances.sum(axis=0)
        baselines = algorithm.baselines(rule) if algorithm.baselines else {}
        costs = {name: float(cost) for name, cost in session.costs.by_name()}
        costs |= algorithm.costs(rule) if algorithm.costs else {}
        return Bound(
            loss=sums.loss / levels,
            is_scaled=self.design.scales,
            regrets=(sums.learner_losses - sums.losses - session.excused) / levels,
            allowances=np.where(self.prior > 0, allowances / levels, np.inf),
            baselines={
                name: Promise(float(sums.loss - loss) / levels, float(allowance) / levels)
                for name, (loss, allowance) in baselines.items()
            },
            costs={name: float(cost) / levels for name, cost in costs.items()},
            rounding=(session.rounding + 1e-9 * abs(sums.loss)) / levels,
        )

    def benched(self) -> Array:
        """The share of the latest rows in which the rule set each expert aside."""
        benched = self.design.algorithm.benched
        return benched(self._all_rules()) if benched else np.zeros(len(self.prior))

    def _all_rules(self) -> Rule[Any]:
        states = self._memory.states
        return self.rule(slice(None), states.reshape(math.prod(states.shape[:3]), -1))

    def rule(self, level: int | slice, state: Array) -> Rule[Any]:
        """For an algorithm's Python hooks, which get the state of all series and horizons as stacks."""
        layout, memory = self.design.layout, self._memory
        series = layout.series(memory.by_series[:, level], self.sizes).rule
        horizons = layout.horizon(memory.by_horizon[:, level], self.sizes).rule
        return Rule(layout.state(state, self.sizes), self._fixed.params, self.prior, None, series, horizons)

    def rule_state(self, level: int) -> Any:
        return self.design.layout.state(self._memory.states[0, 0, level], self.sizes)

    def _tell_rule(self, old_prior: Array) -> None:
        self._has_retired = not self.prior.all()
        if change := self.design.algorithm.change_experts:
            for place in np.ndindex(self._memory.states.shape[:3]):
                change(self.rule(place[2], self._memory.states[place]), old_prior)

    def _adopt(self, sizes: Sizes, memory: Memory) -> None:
        shared = reshaping.shared_by(self.design, sizes)
        self.sizes, self._memory, self._fixed, self._memo_shape = sizes, memory, shared.fixed, shared.memo_shape
        self._session = self.design.layout.session(memory.session, sizes)
        self._outcome_length = length_of(self.design.game.outcome, sizes)
        self.prior: Array = self._session.prior
        self.task_state: Any = self._session.task
        self.scoreboard: Scoreboard = self._session.scoreboard
        self.headline = self.scoreboard.headline.data
        """The numbers of its `Headline`, in their order, for those who read them at every save."""
        scratch = self.design.layout.scratch(np.zeros(shared.scratch_length), sizes)
        self._scratch, self._weights, self._has_retired = scratch, scratch.standing, not self.prior.all()
        self._arguments = *memory, shared.fixed.data, scratch.data, np.array(sizes), self.seed
        self.footprint: int = 5_000 + scratch.data.nbytes + sum([values.nbytes for values in memory])
        """Roughly the bytes of memory that it takes."""

    def _standing(self) -> list[float]:
        weights = np.where(self.prior > 0, self._weights, np.nan) if self._has_retired else self._weights
        return weights.tolist()  # type: ignore[no-any-return]

    def _everyone(self) -> Rounds:
        predictions = np.zeros((1, self.sizes.levels * self.sizes.width, self.sizes.experts))
        memos = np.zeros((1, *self._memo_shape))
        return Rounds(
            _ONE_ROW,
            _ZERO,
            _ZERO,
            predictions,
            _NO_OUTCOME,
            reshaping.unserved(1, self.sizes),
            memos,
            _NO_KEYS,
            _NO_SCORES,
        )

    def _reach_block(self, rows: int) -> None:
        if self._memory.by_horizon.size:
            self.reach(1, min(rows, BLOCK_HORIZONS))

    def _single(self, round: Played, outcomes: Array | None, memo: bytes | None) -> Rounds:
        predictions, served, rows = round.predictions, round.served, len(round.predictions)
        if predictions.shape[1:] != (self.sizes.levels * self.sizes.width, self.sizes.experts):
            predictions, served, memos = reshaping.widen(self.design, self.sizes, round, memo)
        elif memo is None:
            memos = np.zeros((rows, *self._memo_shape))
        else:
            memos = np.frombuffer(bytearray(memo)).reshape(rows, *self._memo_shape)
        # A task that keeps books takes outcomes of any length.
        if outcomes is None or not (self.keeps_books or outcomes.shape[1] == self._outcome_length):
            outcomes = reshaping.fit_outcomes(outcomes, rows, self._outcome_length)
        starts, numbers = _ONE_ROW if rows == 1 else np.array([0, rows]), np.array([round.number])
        return Rounds(
            starts, numbers, _FLAGS[round.flags], predictions, outcomes, served, memos, _NO_KEYS, self._latest
        )
