"""Prepares kernels for the requests that wait for them, without using a thread of any shared pool."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

from hedgerow.errors import UnavailableError
from hedgerow.learning.engine import KernelNotReadyError

log = logging.getLogger("hedgerow")


class Kernels:
    def __init__(self) -> None:
        # A thread for each kernel, so that one in the cache never queues behind one that is being compiled.
        self._threads = ThreadPoolExecutor(256, "kernel")
        self._preparing: dict[str, asyncio.Future[None]] = {}
        self._failed: dict[str, KernelNotReadyError] = {}

    async def prepare(self, missing: KernelNotReadyError) -> None:
        if missing.name not in self._preparing:
            self._preparing[missing.name] = asyncio.create_task(self._prepare(missing))
        await asyncio.shield(self._preparing[missing.name])

    async def check(self) -> None:
        """Tries again those that failed, since their sessions cannot be served without them."""
        for missing in list(self._failed.values()):
            await self.prepare(missing)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _prepare(self, missing: KernelNotReadyError) -> None:
        try:
            await asyncio.wrap_future(self._threads.submit(missing.prepare))
            self._failed.pop(missing.name, None)
        except Exception as error:
            self._failed[missing.name] = missing
            log.exception("kernel unavailable")
            cause = error.strerror if isinstance(error, OSError) else "see the server's log"
            raise UnavailableError(f"{missing.name} failed ({cause}). Retry later.") from None
        finally:
            del self._preparing[missing.name]
