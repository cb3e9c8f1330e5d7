"""Numbers, durations and names as people read them."""

import math
from collections.abc import Sequence

MISSING = "–"
_SPANS = ("day", 86_400), ("hour", 3_600), ("minute", 60)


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


def percent(share: float | None) -> str:
    if share is None:
        return MISSING
    if 0 < abs(share) < 0.00005:
        return "<0.01%" if share > 0 else "−0.00%"
    decimals = 0 if share == 0 or abs(share) >= 0.9995 else 1 if abs(share) >= 0.001 else 2
    return f"{share:,.{decimals}%}".replace("-", "−")


def count(amount: float, noun: str) -> str:
    return f"{amount:,.0f} {noun}{'s' * (amount != 1)}"


def duration(seconds: float) -> str:
    return next((count(seconds // size, unit) for unit, size in _SPANS if seconds >= size), "under a minute")


def ago(seconds: float) -> str:
    return "just now" if seconds < 60 else f"{duration(seconds)} ago"


def some(items: Sequence[str], total: int | None = None, most: int = 3) -> str:
    """The first few, and how many more there are."""
    shown = list(items[:most])
    if rest := (len(items) if total is None else total) - len(shown):
        shown.append(f"{rest:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def shorten(name: str, most: int = 26) -> str:
    """Long names tend to differ at their ends, so the middle goes."""
    return name if len(name) <= most else f"{name[: most - 10]}…{name[-9:]}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
