"""What a name says: whose column it is, which label, level or bound it holds, and which parts a series has."""

import re
from collections.abc import Sequence

from hedgerow.contract.arrays import round_level
from hedgerow.contract.base import Label
from hedgerow.errors import InvalidError
from hedgerow.history.tables.grid import as_label, quoted, tidy

# As statsforecast, darts and neuralforecast name their quantiles: `ets-lo-90`, `ets_q0.05`, `ets-ql0.05`, `ets-median`.
QUANTILE = re.compile(r"(.+)(?:-(lo|hi)-(\d\d?(?:\.\d+)?)|[_-]ql?(0\.\d*[1-9]\d*)|-median)")
BOUND = re.compile(r"(.*[ _.-])?((lower|upper|lwr|upr)([ _.-]?(bound|ci|\d+))?|(lo|hi)[ _.-]?\d\d)", re.IGNORECASE)
HORIZON = re.compile(
    r"(forecast[ _.]?)?(horizon|lead[ _.]?time)([ _.(].*|s)?|lead[ _.](hours|days|weeks|months)"
    r"|((steps?|periods|hours|days|weeks|months)[ _.])?ahead",
    re.IGNORECASE,
)
ISSUE = re.compile(
    r"(forecast[ _.]?)?(cutoff|issued?|origin)([ _.]?(at|on|date|time|datetime))?"
    r"|(forecast|made|init|reference|run|vintage)[ _.]?(at|on|date|time|datetime)",
    re.IGNORECASE,
)


def suffix_of(name: str) -> Label | None:
    expert, _, suffix = name.rpartition(":")
    return as_label(suffix.strip()) if expert.strip() and suffix.strip() else None


def expert_of(name: str) -> str:
    """`gam`, for `gam:0.9`, `gam:draw` and `gam-lo-80`."""
    if quantile := QUANTILE.fullmatch(name):
        return quantile[1]
    return name if suffix_of(name) is None else name.rpartition(":")[0].strip()


def level_of(name: str) -> float | None:
    """0.1, for `gam:0.1`, for `gam_q0.1` and for `gam-lo-80`, the lower bound of an 80% interval."""
    if quantile := QUANTILE.fullmatch(name):
        _, side, percent, level = quantile.groups()
        return round_level((100 + float(percent) * (1 if side == "hi" else -1)) / 200 if side else float(level or 0.5))
    suffix = suffix_of(name)
    return round_level(suffix) if isinstance(suffix, float) and 0 < suffix < 1 else None


def series_name(parts: Sequence[str]) -> str:
    """Several parts are joined by `/`. A backslash marks a `/` or a backslash within a part."""
    return parts[0] if len(parts) == 1 else "/".join(part.replace("\\", "\\\\").replace("/", "\\/") for part in parts)


def plain_name(name: str) -> str:
    """`unique_id`, for `Unique ID` and for R's `unique.id`."""
    return name.casefold().replace(" ", "_").replace(".", "_").replace("-", "_")


def each_name(given: Sequence[str]) -> set[str]:
    """Those that an option lists, in several entries or between commas."""
    return {name for entry in given for name in entry.split(",")}


def listed(given: Sequence[str], names: Sequence[str], option: str, noun: str = "column") -> list[int]:
    """The places among `names` of those that an option lists. One entry may hold several, between commas."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        places.setdefault(name, []).append(place)

    def find(name: str) -> list[int]:
        name = tidy(name)
        return places.get(name) or [place for place, other in enumerate(names) if other.casefold() == name.casefold()]

    found = []
    for entry in given:
        for name in [entry] if find(entry) else entry.split(","):
            if not find(name):
                raise InvalidError(f"`{option}` names no {noun}: {quoted([name])} is not among {quoted(list(places))}.")
            found += find(name)
    return list(dict.fromkeys(found))
