"""Numbers, names, changes and readings of tables as people read them, on a page or on a terminal."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

MISSING = "–"
_FEW = 12
_CHANGES = {"join": "Joined", "retire": "Retired"}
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


def some_of(names: list[str]) -> str:
    rest = len(names) - _FEW
    return ", ".join(names[:_FEW]) + (f" and {rest:,} more" if rest > 0 else "")


def bounds_text(bounds: Mapping[str, list[float]]) -> str:
    return ", ".join(f"{name} {percent(low)} to {percent(high)}" for name, (low, high) in bounds.items()) or "none"


def settings_text(values: Mapping[str, Any]) -> str:
    """Such as "fee 0.001, max_gross none". Values within a value are put in brackets."""

    def written(value: Any) -> str:
        if isinstance(value, Mapping):
            return f"({settings_text(value)})"
        if isinstance(value, list):
            return some_of(list(map(written, value))) or "none"
        return "none" if value is None else str(value)

    return some_of([f"{name} {written(value)}" for name, value in values.items()]) or "none"


def change_text(change: Mapping[str, Any]) -> str:
    kind, before, after = change["kind"], change["before"] or {}, change["after"] or {}
    if kind == "bounds":
        return f"Bounds: {bounds_text(after)}"
    if kind == "tags":
        return f"Tags: {some_of(after['tags']) or 'none'}"
    heading = _CHANGES.get(kind, capital(kind))
    if kind == "switch":
        old, new = before["algorithm"], after["algorithm"]
        heading = f"Tuned {new}" if old == new else f"Switched from {old} to {new}"
        after = {name: value for name, value in after.items() if value not in (new, {}, before.get(name))}
    details = some_of(change["names"]) or (after and settings_text(after))
    return f"{heading}: {details}" if details else heading


def reading_facts(reading: Mapping[str, Any]) -> dict[str, str | list[Any]]:
    """How a table was read, so that a misreading is seen before its results are believed."""

    def if_any(amount: int, noun: str) -> str | None:
        return count(amount, noun) if amount else None

    is_panel, horizons = reading["period"] is not None, reading["horizons"]
    period = "cutoff" if is_panel else "period"
    has_every_horizon = len(horizons) > _FEW and horizons[-1] - horizons[0] == len(horizons) - 1
    options = {name: value if isinstance(value, list) else [value] for name, value in reading["options"].items()}
    facts = {
        "Task": reading["task"] + ", as a panel" * is_panel,
        "File": f"{reading['format']}, {reading['form']} form" + ", sorted by time" * reading["resorted"],
        "Time column": reading["time"] or "none, so rows are in file order",
        "Outcome column": reading["outcome"],
        "Outcomes from": reading["outcomes_file"] or (is_panel and reading["outcome"] and "the table itself"),
        "Series columns": reading["series_columns"],
        "Cutoff column": reading["cutoff"],
        "Period": reading["period"],
        "Horizons": f"{horizons[0]} to {horizons[-1]}" if has_every_horizon else horizons,
        "Size": f"{count(reading['rows'], 'row')} in {count(reading['periods'], period)}",
        "Delay": not is_panel and (if_any(reading["delay"], "period") or "none"),
        "Block": reading["block"],
        "Series": reading["series"] > 1 and f"{reading['series']:,}",
        "No outcome yet": if_any(reading["open_periods"], period),
        "Outcomes missing in mid-file": if_any(reading["missing_outcomes"], "row"),
        "Outcomes with no forecast": if_any(reading["unmatched_outcomes"], "row"),
        "Series not scored": reading["unscored_series"],
        "Options": "; ".join(f"{name}: {', '.join(map(str, parts))}" for name, parts in options.items())
        or "none given",
        count(len(reading["experts"]), "expert"): reading["experts"],
        "Labels": reading["labels"],
        "Levels": reading["levels"],
        "Columns left out": reading["ignored"],
        "Rows skipped": "; ".join(f"{rows:,} where {reason}" for reason, rows in reading["skipped"].items()),
        "Rows passed over": [f"row {row} ({text})" for row, text in reading["passed_over"].items()],
        "Sold at their last price": [f"{asset} in {last}" for asset, last in reading["delisted"].items()],
    }
    return {name: fact for name, fact in facts.items() if fact}
