"""A session's experts, by name."""

from collections.abc import Iterable, Mapping
from typing import Any

from hedgerow import limits
from hedgerow.errors import InvalidError


class Roster:
    """Experts keep their place for good. The first ones are sorted by name, so that the order in which a
    client lists them changes nothing; newcomers follow."""

    def __init__(self, names: list[str], retired: Iterable[str] = ()) -> None:
        self.names = names
        self.retired = frozenset(retired)
        self.places = {name: place for place, name in enumerate(names)}
        self.active = [name for name in names if name not in self.retired]

    def align(self, by_name: Mapping[str, Any]) -> list[Any]:
        """The values in the roster's order, with None for each expert that is left out."""
        if not by_name.keys() <= self.places.keys():
            raise self.unknown(next(name for name in by_name if name not in self.places))
        return list(map(by_name.get, self.names))

    def nearest(self, name: str) -> str:
        """The writer runs this for every misspelt name, and difflib would take it a fifth of a second each time."""
        from rapidfuzz import fuzz, process

        (best, _, _), *_ = process.extract(
            name[: limits.NAME_LENGTH], self.active, scorer=fuzz.ratio, processor=str.casefold, limit=1
        )
        return best

    def unknown(self, name: str) -> InvalidError:
        return InvalidError(
            f"Unknown expert {name[:300]!r}; the nearest known one is {self.nearest(name)!r}. Fix the name, add the "
            'expert, or create the session with "new_experts": "add".',
            kind="unknown-expert",
        )
