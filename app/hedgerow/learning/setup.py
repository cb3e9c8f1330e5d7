"""From a request for a session to a checked pairing of a task and an algorithm."""

import secrets
from collections import Counter
from typing import Any

import numpy as np
from pydantic import ValidationError

from hedgerow import limits
from hedgerow.contract.requests import LearnerSpec
from hedgerow.errors import InvalidError, explain
from hedgerow.learning import kernel
from hedgerow.learning.algorithms import ALGORITHMS, algorithms_for
from hedgerow.learning.tasks import TASKS


class Setup:
    """All that is fixed about a learner. `Setup(LearnerSpec(**setup.filled))` is the same again."""

    def __init__(self, spec: LearnerSpec) -> None:
        self.task = TASKS[spec.task](spec)
        name = spec.algorithm or self.task.default_algorithm
        if name not in ALGORITHMS or spec.task not in ALGORITHMS[name].tasks:
            raise InvalidError(
                f"algorithm: {name!r} is not one for the task {spec.task!r}. "
                f"Use one of: {', '.join(algorithms_for(spec.task))}."
            )
        self.algorithm = ALGORITHMS[name]
        self.experts = _experts(spec)
        self.check_room(len(self.experts))
        self.prior = _prior(spec, self.experts)
        try:
            params = self.algorithm.params.model_validate(spec.params or {}).model_dump()
        except ValidationError as error:
            known = ", ".join(self.algorithm.params.model_fields) or "no parameters"
            raise InvalidError(f"{explain(error, 'params')} {name} takes: {known}.") from None
        self.params = np.array(list(params.values()), np.float64)
        # Below 2**53, so that a generated seed survives any JSON reader.
        self.seed = secrets.randbits(48) if spec.seed is None else spec.seed
        self.head = kernel.STAMP + self.task.moves.notes + self.algorithm.memo
        """Where a served row's action starts."""
        self.filled: dict[str, Any] = {
            "task": spec.task,
            "experts": spec.experts,
            "algorithm": name,
            "params": params,
            "seed": self.seed,
            "prior": spec.prior,
            **self.task.fields,
        }
        if self.algorithm.bounded:
            self.filled["loss_range"] = list(self.task.loss_range)

    def check_room(self, experts: int) -> None:
        most = min(self.algorithm.most_experts, limits.ROW_CELLS // (self.task.lanes * self.task.width))
        if experts > most:
            why = "" if most == self.algorithm.most_experts else " with this many labels or levels"
            raise InvalidError(f"experts: {self.algorithm.name} takes at most {most:,}{why}, the retired included.")

    @property
    def is_compiled(self) -> bool:
        return (self.task.name, self.algorithm.name) in kernel.compiled

    @property
    def kernel(self) -> kernel.Kernel:
        return kernel.kernel_for(self.task.name, self.task.moves, self.algorithm)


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
