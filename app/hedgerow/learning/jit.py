"""How Hedgerow uses numba.

Rules and tasks are plain functions marked `@inline`. They allocate nothing, so they are compiled without
reference counting, and each pairing of a task and a rule becomes one kernel that is cached on disk.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indexes = NDArray[np.int64]
Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def inline(function: Function) -> Function:
    """Lets kernels call `function`. Its sums may be reordered to vectorise; NaN and infinity stay exact."""
    compiled = register_jitable(forceinline=True, fastmath={"reassoc", "contract"}, **_OPTIONS)
    return cast(Function, compiled(function))


def exact(function: Function) -> Function:
    """Lets kernels call `function`, with its arithmetic done in the order written."""
    return cast(Function, register_jitable(fastmath=False, **_OPTIONS)(function))


def compile_kernel(
    function: Function, name: str, signature: str, on_miss: Callable[[], None] | None = None
) -> Function:
    """`on_miss` gets a chance to fill the cache, where the kernel is not in it."""
    # numba names cache files after the function and checks only its own file for edits. A name for each
    # kernel and each state of its sources keeps stale code out and concurrent processes apart.
    functions, constants = set[Callable[..., Any]](), set[str]()
    _trace(function, functions, constants)
    files = {__file__, *(traced.__code__.co_filename for traced in functions)}
    sources = [*(Path(file).read_bytes() for file in sorted(files)), repr(sorted(constants)).encode()]
    function.__qualname__ = f"{name}_{hashlib.sha256(b''.join(sources)).hexdigest()[:12]}"
    kernel = numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    if on_miss and not any(Path(kernel.stats.cache_path).glob(f"*.{function.__qualname__}-*.nbc")):
        on_miss()
    kernel.compile(signature)
    kernel.disable_compile()
    return cast(Function, kernel)


def _trace(function: Callable[..., Any], functions: set[Callable[..., Any]], constants: set[str]) -> None:
    """Collects the functions and the constants that are compiled into `function`."""
    code = function.__code__
    functions.add(function)
    scopes = [function.__globals__]
    scopes += [vars(module) for module in map(scopes[0].get, code.co_names) if _is_ours(module)]
    named = [(name, scope[name]) for scope in scopes for name in code.co_names if name in scope]
    named += zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()), strict=True)
    for name, value in named:
        if isinstance(value, FunctionType) and value not in functions:
            _trace(value, functions, constants)
        elif isinstance(value, int | float | tuple):
            constants.add(f"{code.co_name}.{name}={value}")


def _is_ours(value: object) -> bool:
    return isinstance(value, ModuleType) and value.__name__.startswith("hedgerow.")
