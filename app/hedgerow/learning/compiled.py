"""Marks the functions that the engine compiles with numba.

They allocate nothing and check no index, so whatever reaches them must have been checked before.
"""

from collections.abc import Callable
from copy import copy
from typing import Any, TypeVar, cast

from numba import _dynfunc
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# `_nrt` and the classes below use private parts of numba, and are the reason for the upper bound on its version. `_nrt`
# turns off the counting of references, which would cost more than the arithmetic does.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


class _LinkedLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        """The kernel is optimised as a whole."""

    def _finalize_final_module(self) -> None:
        """Makes no machine code."""
        self._finalized = True


class _Subroutine(Compiler):  # type: ignore[misc]
    """Compiles a function only as far as linking it into a kernel needs.

    Left to itself, numba optimises each function with all that it calls, and makes machine code of it that nothing
    runs. Deep calls then go through LLVM once for every level.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        context = self.state.targetctx = copy(self.state.targetctx)
        self.state.library = _LinkedLibrary(context.codegen(), "subroutine")
        context.get_executable = _handle


def _handle(library: Any, function: Any, environment: Any) -> Any:
    """The object by which numba knows a compiled function. It has no code, and only kernels call that function."""
    return _dynfunc.make_function(function.lookup_module(), function.qualname, "", 0, environment, (library,))


def inline(function: Function) -> Function:
    """Lets kernels call `function`. Its sums may be reordered to vectorise; NaN and infinity stay exact."""
    compiled = register_jitable(
        forceinline=True, fastmath={"reassoc", "contract"}, pipeline_class=_Subroutine, **OPTIONS
    )
    return cast(Function, compiled(function))


def exact(function: Function) -> Function:
    """Lets kernels call `function`, with its arithmetic done in the order written."""
    return cast(Function, register_jitable(fastmath=False, pipeline_class=_Subroutine, **OPTIONS)(function))


@inline
def nothing(*_: Any) -> None:
    """Stands in for a step that a task or an algorithm does not have."""
