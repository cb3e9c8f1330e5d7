"""One package a task, which is found by itself. Whatever differs between tasks is asked of it.

A package holds its `Task`, which turns bodies into arrays and results into answers. Its module `tables` reads its
files and judges backtests on them, and `display` serves the dashboard. Both are loaded only when needed.
Its numerics are in `hedgerow.learning.tasks`, and the shapes of its bodies in `hedgerow.contract`.
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pkgutil import iter_modules
from typing import Any

from hedgerow.tasks.base import Task

__all__ = ["TASKS", "Task", "part_of"]


def _subclass_in(module: str, base: type) -> Any:
    """The subclass of `base` that a module defines, if any."""
    defined = (value for value in vars(import_module(module)).values() if isinstance(value, type))
    return next((value for value in defined if value.__module__ == module and issubclass(value, base)), None)


@cache
def part_of(task: type[Task], module: str, base: type) -> Any:
    """The task's own subclass of `base` or, where its package has none, that of the task that it extends."""
    for package in (kind.__module__ for kind in task.__mro__ if kind in TASKS.values()):
        if find_spec(f"{package}.{module}") and (found := _subclass_in(f"{package}.{module}", base)):
            return found
    return base


TASKS: dict[str, type[Task]] = {
    package.name: _subclass_in(f"{__name__}.{package.name}", Task)
    for package in iter_modules(__path__)
    if package.ispkg
}
