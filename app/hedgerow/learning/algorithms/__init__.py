"""One file an algorithm. A module here that defines ALGORITHM reaches the API, backtests and the tests."""

from importlib import import_module
from pkgutil import iter_modules

from hedgerow.learning.rule import Algorithm

ALGORITHMS: dict[str, Algorithm] = {
    module.name: import_module(f"{__name__}.{module.name}").ALGORITHM for module in iter_modules(__path__)
}


def algorithms_for(task: str) -> list[str]:
    return [name for name, algorithm in ALGORITHMS.items() if task in algorithm.tasks]
