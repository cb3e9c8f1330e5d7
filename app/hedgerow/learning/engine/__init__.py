"""Plays rounds. How it packs and compiles them is private: everyone else uses the names below and `results.py`."""

from hedgerow.learning.engine.cache import PREBUILT, Compilation, cache_folder
from hedgerow.learning.engine.compiler import KernelNotReadyError, ready_kernels_only
from hedgerow.learning.engine.design import Design, LearnBy
from hedgerow.learning.engine.engine import Engine, RangeError

__all__ = [
    "PREBUILT",
    "Compilation",
    "Design",
    "Engine",
    "KernelNotReadyError",
    "LearnBy",
    "RangeError",
    "cache_folder",
    "ready_kernels_only",
]
