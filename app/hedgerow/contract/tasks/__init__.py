"""What an array, a series or a frame means in each task's requests. Each task has a `Shape` in a module here."""

from collections.abc import Iterator, Mapping, Set
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from hedgerow.contract.arrays import Layout, is_labelled, named, plain
from hedgerow.contract.tasks.rows import SHAPES, Shape
from hedgerow.errors import InvalidError

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

TASK_NAMES = tuple(sorted(SHAPES))
_OBSERVED = {"predictions", "outcome", "losses", "gains", "loss", "reward"}
"""The fields in which NaN means missing. Anywhere else it is a mistake, which must not pass for a default."""
_SHAPED = {"predictions", "awake", "outcome", "losses", "gains"}
"""The fields that may be arrays or frames. A task's shape has a method for each."""
_BY_ASSET = {"held", "holdings"}


def shape_of(task: str) -> Shape:
    """A newer server may have tasks that this client does not know. Dicts reach them unchanged."""
    return SHAPES.get(task, Shape)()


def needs_session(fields: Mapping[str, Any]) -> bool:
    """Whether reading these fields takes the session's task and experts. Dicts of plain values never do."""
    return any(_needs_session(field, fields[field]) for field in _SHAPED.intersection(fields))


def plain_body(fields: Mapping[str, Any], session: Layout | None = None) -> dict[str, Any]:
    """The fields of a request, less those that are None."""
    body = {}
    for field, value in fields.items():
        if session and field in _SHAPED and _needs_session(field, value):
            try:
                value = getattr(shape_of(session.task), field)(value, session)
            except InvalidError as error:
                raise InvalidError(f"{field}: {error.detail}") from None
        elif field in ("experts", "awake", "halted") and isinstance(value, Set | Iterator):
            value = list(value)
        elif field in _BY_ASSET and is_labelled(value):
            value = named(value.index, value)
        if value is not None:
            body[field] = plain(value, field in _OBSERVED)
    return body


def _needs_session(field: str, value: Any) -> bool:
    if isinstance(value, Mapping):
        parts = value.values() if field == "predictions" else ()
        return any(is_labelled(part) or len(part.shape) > 1 for part in parts if hasattr(part, "shape"))
    if isinstance(value, list | tuple):
        return field not in ("outcome", "awake")
    return bool(getattr(value, "shape", ()))
