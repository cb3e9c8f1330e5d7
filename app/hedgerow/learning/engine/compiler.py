"""Runs a pairing's kernel: compiled if it can be, and as plain Python for small work while it is not.

Compiling takes seconds and keeps 100 MB for good, so child processes do it, side by side. The two ways agree up to
rounding, since compiled sums are reordered. With HEDGEROW_ALWAYS_COMPILE=1, all work waits for the compiled kernel.
"""

import gc
import os
import pickle
import queue
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

import numba
import numpy as np

from hedgerow.learning.algorithms import algorithms_for
from hedgerow.learning.engine.cache import Compilation
from hedgerow.learning.engine.kernel import specialise
from hedgerow.learning.fields import Indexes
from hedgerow.learning.game import Game
from hedgerow.learning.results import KEYS, TOTALS
from hedgerow.learning.rule import Algorithm
from hedgerow.learning.schedule import KINDS

SMALL_WORK = 30_000
"""The most predictions that one call plays uncompiled, which takes under a second."""
ROW_OVERHEAD = 20
"""A row costs as much as this many more predictions."""
PATIENCE = 1.0
"""Seconds of uncompiled play after which a program is worth compiling for. A server compiles at once."""
LINGER = 20.0
"""Seconds that a child waits for more work, since a second kernel reuses much of the first."""

_may_wait = ContextVar("may_wait", default=True)
_children: queue.LifoQueue[Popen[bytes] | None] = queue.LifoQueue()
for _ in range(min(os.cpu_count() or 1, 4)):
    _children.put(None)


class KernelNotReadyError(Exception):
    """Call `prepare` on a thread that may wait, and try again."""

    def __init__(self, name: str, prepare: Callable[[], None]) -> None:
        self.name, self.prepare = name, prepare


@contextmanager
def ready_kernels_only() -> Iterator[None]:
    """For a thread that must not wait for a kernel. It gets a `KernelNotReadyError` instead."""
    token = _may_wait.set(False)
    try:
        yield
    finally:
        _may_wait.reset(token)


class Kernel:
    def __init__(self, game: Game, algorithm: Algorithm, is_panel: bool) -> None:
        self.name = f"{game.name}_{algorithm.name}" + "_panel" * is_panel
        self.play: Callable[..., int] = self._play_uncompiled
        """Takes the arguments of the loop in `kernel.py`. The compiled loop takes this method's place."""
        self.is_loaded = self.is_compiled = False
        self._pairing, self._loading, self._compiling = (game, algorithm, is_panel), threading.Lock(), threading.Lock()
        self._compilation = Compilation(specialise(*self._pairing), self.name, _example())
        self._uncompiled_seconds = 0.0

    def load(self) -> None:
        """Takes the compiled kernel from the cache, if it is there."""
        with self._loading:
            if not self.is_loaded and not numba.config.DISABLE_JIT and (archive := self._compilation.stored()):
                self._use(archive)
            self.is_loaded = True

    def compile(self) -> None:
        """Waits for the compiled kernel. If the child fails, numba compiles here after all."""
        self.load()
        with self._compiling:
            if not self.is_compiled and not numba.config.DISABLE_JIT:
                game, algorithm, is_panel = self._pairing
                self._use(_ask_child(f"{game.name} {algorithm.name} {is_panel:d}"))

    def start_compiling(self) -> None:
        self.load()
        if not self.is_compiled and not self._compiling.locked():
            threading.Thread(target=self.compile, name="compiler", daemon=True).start()

    def require(self, rows: int, width: int) -> None:
        """Makes sure that so many rows, of so many predictions each, can be played with no wait."""
        if self.is_compiled:
            return
        is_small = rows * (width + ROW_OVERHEAD) <= SMALL_WORK and not os.environ.get("HEDGEROW_ALWAYS_COMPILE")
        if is_small or numba.config.DISABLE_JIT:
            if not self.is_loaded:
                self._wait_for("Loading", self.load if _may_wait.get() else self.start_compiling)
        else:
            self._wait_for("Compiling", self.compile)

    def _wait_for(self, what: str, prepare: Callable[[], None]) -> None:
        if not _may_wait.get():
            raise KernelNotReadyError(f"{what} the kernel {self.name}", prepare)
        prepare()

    def _use(self, archive: bytes) -> None:
        self.play, self.is_compiled = self._compilation.load(archive), True

    def _play_uncompiled(self, events: Indexes, starts: Indexes, *others: Any) -> int:
        rows = int(np.sum(starts[events // KINDS + 1] - starts[events // KINDS]))
        self.require(rows, others[2][:1].size)
        if not self.is_compiled:
            arrays = [values for values in others if isinstance(values, np.ndarray) and values.flags.writeable]
            before, started = [values.copy() for values in arrays], time.perf_counter()
            try:
                with np.errstate(all="ignore"):
                    return int(self._compilation.function(events, starts, *others))
            except (ArithmeticError, ValueError):  # Python refuses sums such as ln 0, where compiled code gives -inf.
                if numba.config.DISABLE_JIT:
                    raise
                for values, old in zip(arrays, before, strict=True):
                    values[...] = old
                self.compile()
            finally:
                self._uncompiled_seconds += time.perf_counter() - started
                if self._uncompiled_seconds > PATIENCE:
                    self.start_compiling()
        return self.play(events, starts, *others)


kernel_of = cache(Kernel)


def _example() -> tuple[object, ...]:
    """Arguments of the types that every kernel takes."""
    indexes, totals = np.zeros(0, np.int64), np.zeros(0, TOTALS)
    one, two, three, four = (np.zeros((1,) * axes) for axes in range(1, 5))
    rounds = indexes, indexes, indexes, three, two, three, three, three, three, np.zeros(0, KEYS), totals, two, two
    return indexes, *rounds, totals, one, four, three, three, one, one, indexes, 1


def _ask_child(request: str) -> bytes:
    """The kernel's archive, or nothing if the child fails."""
    child = _children.get()
    try:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            if child is None or child.poll() is not None:
                command = [sys.executable, "-P", "-c", f"import {__name__} as compiler; compiler.answer_requests()"]
                # It may outlive this process, so it must not hold the pipes that this one's own output goes to.
                child = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
            assert child.stdin
            assert child.stdout
            os.write(child.stdin.fileno(), f"{request}\n".encode())
            return bytes(pickle.load(child.stdout))
        return b""
    finally:
        _children.put(child)


def answer_requests() -> None:
    """A child's whole life."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.set_threshold(1_000_000)  # numba makes millions of objects, and keeps most of them.
    while select.select([sys.stdin], [], [], LINGER)[0] and (line := sys.stdin.readline()):
        task, algorithm, is_panel = line.split()
        game = import_module(f"hedgerow.learning.tasks.{task}").GAME
        archive = Kernel(game, algorithms_for(task)[algorithm], is_panel == "1")._compilation.build()
        pickle.dump(archive, sys.stdout.buffer)
        sys.stdout.flush()
