"""From a request for a session to a checked pairing of a task and an algorithm, and the bounds on its weights."""

import secrets
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from pydantic import ValidationError

from hedgerow import limits
from hedgerow.contract.requests import LearnerSpec
from hedgerow.errors import InvalidError, TooLargeError, explain
from hedgerow.learning.algorithms import algorithms_for
from hedgerow.learning.bounds import SLACK
from hedgerow.learning.engine import Design, Engine, LearnBy
from hedgerow.learning.fields import Array
from hedgerow.tasks import TASKS
from hedgerow.tasks.base import RowError, Task
from hedgerow.tasks.roster import Roster

_LEARN_BY = {
    "pooled": LearnBy(),
    "series": LearnBy(series=True),
    "horizon": LearnBy(horizon=True),
    "both": LearnBy(series=True, horizon=True),
}


class Setup:
    """All that is fixed about a learner. `Setup(LearnerSpec(**setup.filled))` is the same again."""

    def __init__(self, spec: LearnerSpec, assets: Sequence[str] = ()) -> None:
        """A backtest knows its `assets` from the start, whereas a session learns of them round by round."""
        self.task = TASKS[spec.task](spec).changed(assets=assets)
        name = spec.algorithm or self.task.default_algorithm
        if name not in algorithms_for(spec.task):
            raise InvalidError(
                f"algorithm: {name!r} is not one for the task {spec.task!r}. "
                f"Use one of: {', '.join(algorithms_for(spec.task))}."
            )
        self.algorithm = algorithms_for(spec.task)[name]
        self.experts = _experts(spec)
        self.check_room(len(self.experts))
        self.prior = _prior(spec, self.experts)
        try:
            params = self.algorithm.params.model_validate(spec.params or {}).model_dump()
        except ValidationError as error:
            known = ", ".join(self.algorithm.params.model_fields) or "no parameters"
            raise InvalidError(f"{explain(error, 'params')} {name} takes: {known}.") from None
        self.seed = seed_of(spec)
        task, learn_by = self.task, self._learn_by(spec)
        self.design = Design(
            task.game,
            self.algorithm,
            params,
            task.settings,
            task.levels,
            task.width,
            len(task.coverages),
            learn_by,
            task.label_count,
        )
        self.filled: dict[str, Any] = {
            "task": spec.task,
            "experts": spec.experts,
            "algorithm": name,
            "params": params,
            "seed": self.seed,
            "prior": spec.prior,
            **self.task.fields,
        }
        if self.algorithm.needs_range:
            self.filled["loss_range"] = list(self.task.loss_range)
        if spec.panel:
            self.filled |= {
                "panel": True,
                "learn_by": None if self.algorithm.pools_itself else spec.learn_by or "pooled",
            }

    def start(self, seed: int | None = None) -> Engine:
        engine = Engine.start(self.design, self.seed if seed is None else seed, self.prior)
        self.task.prepare(engine, self.task.assets)
        return engine

    def check_room(self, experts: int, width: int = 1) -> None:
        if experts * width > limits.ROW_CELLS and width > self.task.width:
            raise InvalidError(
                f"{experts:,} strategies and {width - 1:,} assets make over {limits.ROW_CELLS:,} pairs, counting all "
                "that the session has ever had. Start a new session."
            )
        most = min(self.algorithm.most_experts, limits.ROW_CELLS // (len(self.task.levels) * self.task.width))
        if experts > most:
            why = "" if most == self.algorithm.most_experts else " with this many labels or levels"
            raise InvalidError(f"experts: {self.algorithm.name} takes at most {most:,}{why}, the retired included.")

    def check_actions(self, rows: int) -> None:
        """For work that keeps every row's action. With many labels, a small file could ask for gigabytes."""
        if rows * self.design.sizes(1).labels > limits.TABLE_CELLS:
            raise TooLargeError(
                f"{rows:,} rows with a probability for each of {self.task.label_count:,} labels are over the limit of "
                f"{limits.TABLE_CELLS:,} numbers. Split the table."
            )

    def _learn_by(self, spec: LearnerSpec) -> LearnBy | None:
        if spec.panel and not self.task.takes_panels:
            raise InvalidError(f"panel: a panel's task is forecast or quantiles, not {spec.task}.")
        if spec.learn_by and not spec.panel:
            raise InvalidError('learn_by: only a panel has series and horizons to learn by. Add "panel": true.')
        if spec.learn_by and self.algorithm.pools_itself:
            raise InvalidError(f"learn_by: {self.algorithm.name} decides that for itself. Leave the field out.")
        return _LEARN_BY[spec.learn_by or "pooled"] if spec.panel else None


def prebuild(everything: bool = False) -> None:
    """Fills the cache with the kernel of each task's default algorithm, or with those of all algorithms."""
    kernels = [
        Design(task.game, algorithm, panel=learn_by).kernel
        for task in TASKS.values()
        for name, algorithm in algorithms_for(task.name).items()
        if everything or name == task.default_algorithm
        for learn_by in {None, LearnBy() if task.takes_panels else None}
    ]
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda kernel: kernel.compile(), kernels))


def seed_of(spec: LearnerSpec) -> int:
    """A generated seed is below 2**53, so that it survives any JSON reader."""
    return secrets.randbits(48) if spec.seed is None else spec.seed


def _experts(spec: LearnerSpec) -> list[str]:
    name, count = Counter(spec.experts).most_common(1)[0]
    if count > 1:
        raise InvalidError(f"experts: {name!r} is listed {count} times. List each expert once.")
    return sorted(spec.experts)


def _prior(spec: LearnerSpec, experts: list[str]) -> list[float]:
    if spec.prior is None:
        return [1.0] * len(experts)
    if odd := spec.prior.keys() ^ set(experts):
        raise InvalidError(f"prior: give a weight to each expert and to no one else; check {min(odd)!r}.")
    return [spec.prior[name] for name in experts]


Ranges = dict[str, list[float]]
"""`[low, high]` for each expert that has bounds."""


def set_bounds(task: Task, engine: Engine, names: Sequence[str], bounds: Ranges) -> None:
    cap, ranges = task.most_share(None), {}
    for place, (name, high) in enumerate(zip(names, _highs(task, names, bounds).tolist(), strict=True)):
        if name in bounds or (bounds and high != cap):
            ranges[place] = bounds[name][0] if name in bounds else 0.0, high
    engine.set_bounds(ranges, cap)


def check_bounds(task: Task, roster: Roster, bounds: Ranges) -> None:
    """Refuses bounds that no weights can meet. The floors of the retired count, since they may come back."""
    for name, (low, high) in bounds.items():
        if low > high:
            raise InvalidError(f"bounds: the low end for {name!r} is above its high end. Give [low, high].")
        if low > task.most_share(name):
            raise InvalidError(f"bounds: the low end for {name!r} is above the session's max_share.")
    if (floors := sum(low for low, _ in bounds.values())) > 1 + SLACK:
        raise InvalidError(f"bounds: the low ends sum to {floors:g}, but weights sum to 1. Lower some.")
    if bounds and (most := _highs(task, roster.active, bounds).sum()) < 1 - SLACK:
        raise InvalidError(f"bounds: the experts could have {most:g} in all, but weights sum to 1. Raise a high end.")


def check_awake(task: Task, names: Sequence[str], bounds: Ranges, predictions: Array) -> None:
    """Refuses a row in which those who are awake may not have all the weight."""
    if not bounds:
        return
    most = (~np.isnan(predictions) @ _highs(task, names[: predictions.shape[2]], bounds)).min(axis=1)
    if (is_short := most < 1 - SLACK).any():
        row = int(is_short.argmax())
        raise RowError(
            f"the bounds let the experts who are awake have only {most[row]:g} of the weight. Send another expert "
            "too, or widen the bounds",
            row,
        )


def _highs(task: Task, names: Sequence[str], bounds: Ranges) -> Array:
    return np.array([min(bounds[name][1] if name in bounds else 1.0, task.most_share(name)) for name in names])
