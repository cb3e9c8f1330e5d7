"""What `vote` and `probability` share: their labels, and the calibration of probabilities for them."""

import json
import math
from typing import Any

import numpy as np

from hedgerow.contract.base import Label
from hedgerow.errors import InvalidError
from hedgerow.learning.fields import Array
from hedgerow.learning.tasks.probability import Calibration


class Labels:
    def __init__(self, labels: list[Label] | None) -> None:
        self.values: list[Label] = labels or [0, 1]
        self.keys = [label if isinstance(label, str) else json.dumps(label) for label in self.values]
        """How each is spelled as the key of a JSON object."""
        # Python takes True for 1, and a boolean for a number is a mistake worth refusing.
        self._codes: dict[tuple[bool, Any], float] = {(False, None): math.nan}
        self._codes.update({(type(label) is bool, label): code for code, label in enumerate(self.values)})
        if len(self._codes) <= len(self.values) or len(set(self.keys)) < len(self.keys):
            raise InvalidError("labels: each must differ from the others, as a value and as text.")

    def encode(self, values: list[Any], field: str, names: list[str] | None = None) -> list[float]:
        """Each label's place, NaN for None."""
        codes = self._codes
        try:
            return [codes[type(value) is bool, value] for value in values]
        except (KeyError, TypeError):
            known = list(codes)
            place = next(i for i, value in enumerate(values) if (type(value) is bool, value) not in known)
            where = f"{field}.{names[place]}" if names else field
            raise InvalidError(
                f"{where}: {json.dumps(values[place])[:100]} is not a label. "
                f"Send one of {json.dumps(self.values)[:500]}."
            ) from None

    def are_codes(self, numbers: Array) -> bool:
        return bool((np.isin(numbers, np.arange(len(self.values))) | np.isnan(numbers)).all())

    def decode(self, code: float) -> Label | None:
        return None if math.isnan(code) else self.values[int(code)]


def calibration(sums: Calibration) -> dict[str, Any]:
    """The report's bins, and the expected calibration error: the mean distance from stated to observed."""
    if not sums.counts.any():
        return {}
    bins = zip(sums.counts.tolist(), sums.forecast.tolist(), sums.happened.tolist(), strict=True)
    return {
        "calibration": [
            {"forecast": forecast / count, "observed": happened / count, "count": count}
            for count, forecast, happened in bins
            if count
        ],
        "calibration_error": float(np.abs(sums.forecast - sums.happened).sum() / sums.counts.sum()),
    }
