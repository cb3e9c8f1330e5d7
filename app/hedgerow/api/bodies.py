"""Receiving a request's body, as JSON or as files, within the limits on its size and its pace."""

import asyncio
import re
import shutil
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager
from pathlib import Path, PureWindowsPath
from time import monotonic
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import from_json
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive

from hedgerow import limits
from hedgerow.api.routes import SMALL_BYTES, Scratch, is_small
from hedgerow.errors import InvalidError, MediaTypeError, RequestTimeoutError, TooLargeError, UnavailableError, parse
from hedgerow.sessions.runtime.service import Service

T = TypeVar("T")

_WRITE_BYTES = 2**20


async def json_body(model: type[BaseModel], headers: dict[bytes, bytes], receive: Receive) -> BaseModel:
    text, more, declared = bytearray(), True, int(headers.get(b"content-length", 0))
    while more and max(declared, len(text)) <= limits.BODY_BYTES:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        text += message.get("body", b"")
        more = message.get("more_body", False)
    if max(declared, len(text)) > limits.BODY_BYTES:
        raise _too_large(limits.BODY_BYTES)
    media_type = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
    if text and media_type != b"application/json" and not media_type.endswith(b"+json"):
        raise MediaTypeError("Send the body as JSON, with the header Content-Type: application/json.")
    return _parse(model, text) if len(text) < SMALL_BYTES else await asyncio.to_thread(_parse, model, text)


def _parse(model: type[BaseModel], text: bytearray) -> BaseModel:
    try:
        # NaN gets past this step, so that the fault can name its field.
        return parse(model, from_json(text or b"{}"))
    except ValueError as error:
        raise InvalidError(f"Invalid JSON: {error}.") from None


async def small_text(request: Request) -> bytes | None:
    """The body, if it is a table that is small even once unpacked. Otherwise it can still be spooled."""
    if _is_form(request) or int(request.headers.get("content-length", SMALL_BYTES + 1)) > SMALL_BYTES:
        return None
    body = await request.body()
    return body if is_small(body) else None


@asynccontextmanager
async def spooled(
    request: Request, service: Service, names: Sequence[str], limit: int = limits.UPLOAD_BYTES, writes: bool = False
) -> AsyncIterator[dict[str, Any]]:
    """The tables that were sent, as temporary files by name, once it is their turn among the long jobs.

    The body is the first table itself, or a form with that one and some of the others. One that was not sent is None.
    """
    async with service.long_job(writes) as turn, temporary_files() as scratch:
        if _is_form(request):
            files = await _form_files(request, limit, names, scratch)
        else:
            files = {names[0]: await _spool(_within(request, limit), scratch, names[0])}
        async with turn:
            yield dict.fromkeys(names) | files


@asynccontextmanager
async def temporary_files() -> AsyncIterator[Scratch]:
    scratch = Scratch()
    try:
        yield scratch
    except OSError as error:
        detail = f"The server cannot write a temporary file in {tempfile.gettempdir()} ({error.strerror}). Retry later."
        raise UnavailableError(detail, kind="temporary-folder") from error
    finally:
        if scratch.folders:
            await asyncio.to_thread(scratch.close)


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Cancels the work if the caller goes. The body must have been read."""

    async def leaving() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        task.cancel()

    task, watch = asyncio.create_task(work), asyncio.create_task(leaving())
    try:
        return await task
    except asyncio.CancelledError:
        if watch.done():
            raise ClientDisconnect from None
        raise
    finally:
        watch.cancel()


async def _spool(chunks: AsyncIterator[bytes], scratch: Scratch, name: str) -> Path:
    def append(data: bytearray) -> None:
        with path.open("ab") as file:
            file.write(data)
        data.clear()

    path, waiting = await asyncio.to_thread(scratch.file, name), bytearray()
    async for chunk in chunks:
        waiting += chunk
        if len(waiting) > _WRITE_BYTES:
            await asyncio.to_thread(append, waiting)
    await asyncio.to_thread(append, waiting)
    return path


def _is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").startswith("multipart/")


async def _form_files(request: Request, limit: int, names: Sequence[str], scratch: Scratch) -> dict[str, Path]:
    first, *others = names
    advice = "Send the file itself as the body (curl --data-binary @FILE)"
    if not others:
        raise MediaTypeError(f"{advice}, not a multipart Content-Type.")
    advice += (
        f", or a multipart form with the file `{first}` and, if needed, {' or '.join(f'`{name}`' for name in others)} "
        f"(curl -F {first}=@FILE -F {others[0]}=@FILE)."
    )
    try:
        form = await MultiPartParser(
            request.headers, _within(request, limit), max_files=len(names), max_fields=0
        ).parse()
    except MultiPartException as error:
        raise InvalidError(f"The form cannot be read. {error.message} {advice}") from None
    try:
        parts = {name: part for name, part in form.multi_items() if isinstance(part, UploadFile)}
        if len(parts) < len(form.multi_items()) or not {first} <= set(parts) <= set(names):
            raise MediaTypeError(advice)
        return {name: await asyncio.to_thread(_copy, part, scratch) for name, part in parts.items()}
    finally:
        await form.close()


def _copy(part: UploadFile, scratch: Scratch) -> Path:
    """A file keeps its sender's name, by which answers refer to it, as far as that is safe in a path."""
    name = re.sub(r"[^\w .,()+=@-]", "_", PureWindowsPath(part.filename or "").name[-60:]).strip(". ")
    with (path := scratch.file(name or "table")).open("wb") as target:
        shutil.copyfileobj(part.file, target)
    return path


async def _within(request: Request, limit: int) -> AsyncGenerator[bytes, None]:
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    received = 0
    async for chunk in request.stream():
        if (received := received + len(chunk)) > limit:
            raise _too_large(limit)
        yield chunk


def _too_large(limit: int) -> TooLargeError:
    return TooLargeError(f"The body is over this route's limit of {limit // 2**20:,} MiB. Send it in parts.")


class BodyDeadlines:
    """A deadline for bodies, which uvicorn lacks. A sender that stops would hold its resources for good.

    One timer watches all bodies, since a timeout for each would cost a tenth of a round's time.
    """

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Task[Any], float] = {}
        self._timer: asyncio.TimerHandle | None = None

    def apply_to(self, receive: Receive) -> Receive:
        """Waiting for the body uses up an allowance of seconds, and the bytes that arrive earn it back."""
        allowance, is_complete = limits.BODY_PAUSE, False

        async def receive_in_time() -> Message:
            nonlocal allowance, is_complete
            if is_complete or not (task := asyncio.current_task()):  # The caller now waits for a disconnection.
                return await receive()
            self._waiting[task] = deadline = monotonic() + allowance
            self._timer = self._timer or task.get_loop().call_later(limits.BODY_PAUSE / 10, self._cancel_overdue)
            try:
                message = await receive()
            except asyncio.CancelledError:
                if task in self._waiting or task.uncancel():  # Someone else has cancelled the task.
                    raise
                raise RequestTimeoutError(
                    f"The body stopped arriving for {limits.BODY_PAUSE:g} seconds, or came slower than "
                    f"{limits.BODY_RATE:,} bytes a second. Nothing was applied. Send it again."
                ) from None
            finally:
                self._waiting.pop(task, None)
            if message.get("more_body"):
                allowance = min(deadline - monotonic() + len(message["body"]) / limits.BODY_RATE, limits.BODY_PAUSE)
            else:
                is_complete = True
            return message

        return receive_in_time

    def _cancel_overdue(self) -> None:
        now = monotonic()
        for task in [task for task, deadline in self._waiting.items() if deadline < now]:
            del self._waiting[task]
            task.cancel()
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(limits.BODY_PAUSE / 10, self._cancel_overdue) if self._waiting else None
