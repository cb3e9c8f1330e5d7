"""How a route is declared. Its endpoint knows nothing of HTTP, so the server and the in-process learner both call it.

An endpoint names what it needs, and is given it:

- `service`, and the ids in its path;
- `body` or `query`, checked against the model that annotates it;
- `table`, the file that was sent, with `outcomes` and `prices` if those may come beside it. Annotated `bytes | Path`,
  a small text is given as it is;
- `scratch`, which makes temporary files.

It returns a `Reply`, an answer's fields, a `File`, or None for no content.
"""

import inspect
import re
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from typing import Any, NamedTuple, TypeVar, get_args

from hedgerow import limits
from hedgerow.contract.requests import TABLES

Endpoint = Callable[..., Coroutine[Any, Any, Any]]
Declared = TypeVar("Declared", bound=Endpoint)

SMALL_BYTES = 2**18
"""A body of more is parsed off the event loop, and a table of more waits for its turn among the long jobs."""


class File(NamedTuple):
    """An answer that is encoded already."""

    content: bytes | Path | Iterator[bytes]
    format: str
    name: str | None = None
    """What a browser saves it as."""
    notes: dict[str, Any] | None = None
    """What must be said beside a table. It is sent as JSON, in the header Hedgerow-Notes."""


class Scratch:
    """Temporary files, which last until a call is answered. Make them off the event loop, since a disk may hang."""

    def __init__(self) -> None:
        self.folders: list[Path] = []

    def file(self, name: str = "answer") -> Path:
        self.folders.append(Path(mkdtemp(prefix="hedgerow-")))
        return self.folders[-1] / name

    def close(self) -> None:
        for folder in self.folders:
            rmtree(folder, ignore_errors=True)


@dataclass(eq=False)
class Route:
    method: str
    path: str
    answer: Any
    """The model of its JSON answer, if it has one."""
    endpoint: Endpoint
    creates: bool = False
    """Whether it answers 201, and 200 to a retry."""
    only_reads: bool = False
    stoppable: bool = False
    """Whether its work is long, and is given up when the caller goes."""
    formats: tuple[str, ...] = ()
    """The formats of the files that it may answer with."""
    table_bytes: int = limits.UPLOAD_BYTES

    def __post_init__(self) -> None:
        self.name = self.endpoint.__name__
        self.only_reads |= self.method == "GET"
        self.match = re.compile(self.path.replace("{", "(?P<").replace("}", ">[^/]+)")).fullmatch
        self.needs = {name: each.annotation for name, each in inspect.signature(self.endpoint).parameters.items()}
        self.body, self.query = self.needs.get("body"), self.needs.get("query")
        self.tables = [name for name in TABLES if name in self.needs]
        self.takes_bytes = bytes in get_args(self.needs.get("table"))


DECLARED: list[Route] = []
"""The routes of every module that has been imported."""


def route(method: str, path: str, answer: Any = None, **options: Any) -> Callable[[Declared], Declared]:
    def declare(endpoint: Declared) -> Declared:
        DECLARED.append(Route(method, path, answer, endpoint, **options))
        return endpoint

    return declare


def is_small(table: bytes | Path) -> bool:
    """Whether the table is small even once it is unpacked."""
    from hedgerow.history.tables import unpacked_size  # Whoever reads no table never loads the readers.

    return unpacked_size(table) <= SMALL_BYTES


def find_route(method: str, path: str) -> tuple[Route | None, dict[str, Any]]:
    """The route, and the ids in its path by name."""
    for each in DECLARED:
        if each.method == method and (found := each.match(path)):
            return each, found.groupdict()
    return None, {}
