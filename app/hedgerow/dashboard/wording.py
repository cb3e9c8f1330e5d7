"""Numbers, durations and names as people read them."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

MISSING = "–"
NOTICES = {
    "silent_expert": "silent expert",
    "overdue_round": "overdue round",
    "expiring_rounds": "rounds expire",
    "no_outcome": "no outcome yet",
    "coverage_off": "coverage is off",
    "behind_baseline": "behind a simple rival",
    "benched_expert": "benched expert",
    "stray_expert": "stray expert",
    "halted_holding": "halted holding",
    "no_feedback": "an arm gets no feedback",
}


def number(value: float | None, digits: int = 4) -> str:
    if value is None or not math.isfinite(value):
        return MISSING
    if value == round(value) and abs(value) < 1e6:
        return f"{round(value):,}".replace("-", "−")
    magnitude = math.floor(math.log10(abs(value)))
    if 6 <= magnitude < 12:
        return number(value / 1e6, digits) + "M" if magnitude < 9 else number(value / 1e9, digits) + "B"
    text = f"{value:,.{max(digits - 1 - magnitude, 0)}f}" if -5 <= magnitude < 6 else f"{value:.{digits - 1}e}"
    return text.replace("-", "−")


def digits_for(values: Iterable[float | None]) -> int:
    """Enough digits to tell these numbers apart, such as a rate of 1.08429 from its outcome of 1.08436."""
    known = sorted({value for value in values if value is not None and math.isfinite(value)})
    gaps = [(high - low) / max(-low, high) for low, high in pairwise(known) if not math.isclose(low, high)]
    return min(max(math.ceil(1 - math.log10(min(gaps, default=1))), 4), 11)


def percent(share: float | None) -> str:
    if share is None:
        return MISSING
    if 0 < abs(share) < 0.00005:
        return "<0.01%" if share > 0 else "−0.00%"
    decimals = 0 if share == 0 or abs(share) >= 0.9995 else 1 if abs(share) >= 0.001 else 2
    return f"{share:,.{decimals}%}".replace("-", "−")


def count(amount: float, noun: str) -> str:
    return f"{amount:,.0f} {noun}{'s' * (amount != 1)}"


def shorten(name: str, most: int = 26) -> str:
    """Long names tend to differ at their ends, so the middle goes."""
    return name if len(name) <= most else f"{name[: most - 10]}…{name[-9:]}"


def short_names(names: Iterable[str], most: int = 26) -> dict[str, str]:
    """A short form of each name, no two alike. Names that differ only in the middle keep that part."""
    alike, short = defaultdict(list), {}
    for name in dict.fromkeys(names):
        alike[shorten(name, most)].append(name)
    for text, group in alike.items():
        differences = (place for place, letters in enumerate(zip(*group, strict=False)) if len(set(letters)) > 1)
        start = max(next(differences, min(map(len, group))) - 4, 6)
        for name in group:
            middle = name[start : start + most - 8]
            short[name] = text if len(group) == 1 else f"{name[:6]}{'…' * (start > 6)}{middle}…"
    return short if len(set(short.values())) == len(short) else {name: name for name in short}


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
