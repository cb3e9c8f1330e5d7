"""What a round was served with, put as an answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerow.learning.jit import Array
from hedgerow.learning.learner import Learner
from hedgerow.learning.tasks.blocks import Blocks


def action_view(learner: Learner, names: Sequence[str], predictions: Array, served: Array, form: int) -> dict[str, Any]:
    task, head, experts = learner.task, learner.setup.head, predictions.shape[2]
    answer = task.write_action(served, head, form, names)
    if served.size == served.shape[2]:
        weights, presence = served[0, 0, -experts:].tolist(), predictions[0, 0].tolist()
    else:
        weights = served[:, :, -experts:].mean(axis=(0, 1)).tolist()
        presence = np.fmax.reduce(predictions, axis=(0, 1)).tolist()
    answer["weights"] = {name: weight for name, weight, x in zip(names, weights, presence, strict=False) if x == x}
    if learner.algorithm.offsets and isinstance(task, Blocks):
        answer["offset"] = task.write_offset(predictions, served, head, form)
    return answer
