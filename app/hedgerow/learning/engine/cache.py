"""Compiles a function, and keeps it on disk as a zip file of numba's own cache.

Left to itself, numba notices edits to one source file only, never recovers from a damaged cache, and cannot read one
that it may not write. So it gets a temporary folder. A zip file appears whole or not at all, and has checksums.
"""

import hashlib
import os
import stat
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from io import BytesIO
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from types import FunctionType, ModuleType
from typing import Any
from zipfile import BadZipFile, ZipFile

import numba
from llvmlite import binding

from hedgerow.learning import compiled
from hedgerow.learning.engine import lowering

PREBUILT = Path(__file__).with_name("prebuilt")
"""Kernels that came with the installation, as the image's do. The folder is only read."""
_numba_config = threading.Lock()


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 - never raises
    return Path(os.environ.get("NUMBA_CACHE_DIR") or Path(caches, "hedgerow", "kernels"))


class Compilation:
    """That of `function`, for arguments like `example`."""

    def __init__(self, function: Callable[..., Any], name: str, example: tuple[Any, ...]) -> None:
        self.function, self._name, self._example = function, name, example
        self._symbol = ""

    @property
    def symbol(self) -> str:
        """Names the archive and the machine code, which must differ between the kernels of one process."""
        self._symbol = self._symbol or f"{self._name}_{_fingerprint(self.function)}"
        return self._symbol

    def stored(self) -> bytes:
        """The archive, or nothing where it is missing, damaged or not to be trusted."""
        return _read(PREBUILT / f"{self.symbol}.zip") or _read(cache_folder() / f"{self.symbol}.zip")

    def load(self, archive: bytes) -> Callable[..., Any]:
        """It is compiled here and now, unless the archive holds it."""
        return self._compile(archive)[0]

    def build(self) -> bytes:
        """Gives the archive. Processes that share a cache take turns, so that only the first compiles it."""
        import fcntl  # Only children build, and Windows has none.

        with ExitStack() as turn:
            with suppress(OSError):
                cache_folder().mkdir(0o755, parents=True, exist_ok=True)
                lock = os.open(cache_folder() / f"{self.symbol}.lock", os.O_CREAT | os.O_NOFOLLOW, 0o600)
                turn.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX)
            return self.stored() or self._compile(b"")[1]

    def _compile(self, archive: bytes) -> tuple[Callable[..., Any], bytes]:
        code = self.function.__code__.replace(co_name=self.symbol, co_qualname=self.symbol)
        named = FunctionType(code, self.function.__globals__, closure=self.function.__closure__)
        if numba.config.DISABLE_JIT:
            return named, archive
        with TemporaryDirectory(prefix="hedgerow-") as scratch:
            with _numba_config:
                usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, scratch
                kernel = numba.njit(cache=True, nogil=True, **compiled.OPTIONS)(named)
                numba.config.CACHE_DIR = usual
            # numba's own key is a pickle of the function's closure, which differs from one process to the next.
            kernel._cache._index_key = lambda *_: self.symbol
            folder = Path(kernel.stats.cache_path)
            if archive:
                ZipFile(BytesIO(archive)).extractall(folder)
            kernel.compile(tuple(map(numba.typeof, self._example)))
            if kernel.stats.cache_misses:
                archive = _zipped(folder)
                _write(cache_folder() / f"{self.symbol}.zip", archive)
        kernel.disable_compile()
        return kernel, archive


def _read(path: Path) -> bytes:
    with suppress(OSError, EOFError, BadZipFile, zlib.error), path.open("rb") as file:
        # The opened file is checked, since another could take the place of one that was checked by name.
        if _is_trusted(os.fstat(file.fileno())) and _is_trusted(path.parent.stat()) and not path.is_symlink():
            archive = file.read()
            return b"" if ZipFile(BytesIO(archive)).testzip() else archive
    return b""


def _is_trusted(status: os.stat_result) -> bool:
    """numba unpickles an archive, so whoever could have written it could run code here."""
    if sys.platform == "win32":
        return True  # Its permissions are not in the mode, and a user's own folder is private.
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _zipped(folder: Path) -> bytes:
    with ZipFile(archive := BytesIO(), "w") as files:
        for file in folder.iterdir():
            files.write(file, file.name)
    return archive.getvalue()


def _write(path: Path, archive: bytes) -> None:
    """Where the cache cannot be written, the next process compiles again."""
    with suppress(OSError):
        path.parent.mkdir(0o755, parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            partial.write(archive)
        Path(partial.name).chmod(0o644)
        Path(partial.name).replace(path)


def _fingerprint(function: Callable[..., Any]) -> str:
    """Changes with the sources and constants that are compiled into `function`, and with the processor."""
    files, constants = {__file__, compiled.__file__, lowering.__file__}, set()
    for name, value in _reachable(function, set()):
        if isinstance(value, FunctionType):
            files.add(value.__code__.co_filename)
        elif isinstance(value, type) and value.__module__.startswith("hedgerow."):
            constants.add(f"{name}={getattr(value, '_fields', None)}")
        elif isinstance(value, int | float | tuple | lowering.FieldsType):
            constants.add(f"{name}={value}")
    features = numba.config.CPU_FEATURES
    processor = (
        numba.config.CPU_NAME or binding.get_host_cpu_name(),
        binding.get_host_cpu_features().flatten() if features is None else features,
    )
    sources = sorted(Path(file).read_bytes() for file in files)
    facts = repr((sorted(constants), numba.__version__, sys.version_info[:2], processor))
    return hashlib.sha256(b"".join(sources) + facts.encode()).hexdigest()[:16]


def _reachable(function: Callable[..., Any], seen: set[Callable[..., Any]]) -> Iterator[tuple[str, Any]]:
    """`function`, and whatever it and the functions that it calls refer to by name."""
    code = function.__code__
    seen.add(function)
    yield code.co_name, function
    scopes = [function.__globals__]
    scopes += [vars(module) for module in map(scopes[0].get, code.co_names) if _is_ours(module)]
    named = [(name, scope[name]) for scope in scopes for name in code.co_names if name in scope]
    named += zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()), strict=True)
    for name, value in named:
        if not isinstance(value, FunctionType):
            yield f"{code.co_name}.{name}", value
        elif value not in seen:
            yield from _reachable(value, seen)


def _is_ours(value: object) -> bool:
    return isinstance(value, ModuleType) and value.__name__.startswith("hedgerow.")
