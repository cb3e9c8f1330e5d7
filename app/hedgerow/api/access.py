"""Who may call: the API keys, or without one, only programs on this machine."""

import fcntl
import os
import re
import secrets
from functools import lru_cache
from hmac import compare_digest
from pathlib import Path

from hedgerow.api.routes import Route
from hedgerow.errors import ForbiddenError, UnauthorizedError
from hedgerow.hosts import is_loopback

_PUBLIC = "/health", "/", "/docs", "/openapi.json"
"""These paths and those under /static need no key, since they hold no user's data."""
_PROXY_HEADER = re.compile(rb"via|.*forwarded.*|.*-(?:real|client|connecting)-ip")
_HOST_HEADER = re.compile(rb"(?:\[(?P<address>[\da-fA-F:.]+)\]|(?P<name>[\w.-]+))(?::\d{1,5})?")


class Access:
    def __init__(self, api_key: str | None, read_key: str | None) -> None:
        self._api_key, self._read_key = (key.encode() if key else None for key in (api_key, read_key))
        self.needs_key = self._api_key is not None

    def may_write(self, headers: dict[bytes, bytes]) -> bool:
        """For a request that has passed the check."""
        return self._api_key is None or compare_digest(_key_in(headers), self._api_key)

    def check(self, method: str, path: str, headers: dict[bytes, bytes], route: Route | None = None) -> None:
        if self._api_key is None:
            if _has_proxy_header(tuple(headers)):
                raise ForbiddenError(
                    "A proxy forwarded this request, and a server without a key answers only its own machine. "
                    "Set HEDGEROW_API_KEY.",
                    kind="key-needed",
                )
            return _check_local(headers.get(b"host", b"localhost"), headers.get(b"origin"))
        key = _key_in(headers)
        if compare_digest(key, self._api_key) or path in _PUBLIC or path.startswith("/static/"):
            return None
        if self._read_key is None or not compare_digest(key, self._read_key):
            raise UnauthorizedError("Send the API key in the header Authorization: Bearer KEY.")
        if not (route.only_reads if route else method in ("GET", "HEAD") or path == "/dashboard/backtests"):
            raise ForbiddenError("This key may only read. Use the API key to change anything.", kind="read-only-key")
        return None


def _key_in(headers: dict[bytes, bytes]) -> bytes:
    scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
    return key.strip() if scheme.lower() == b"bearer" else b""


@lru_cache(64)
def _has_proxy_header(names: tuple[bytes, ...]) -> bool:
    return any(map(_PROXY_HEADER.fullmatch, names))


@lru_cache(64)
def _check_local(host: bytes, origin: bytes | None) -> None:
    """Keeps other sites' pages out. They can make a browser call this server, also under a name of their own."""
    parts = _HOST_HEADER.fullmatch(host)
    if not parts or not is_loopback((parts["address"] or parts["name"]).decode()):
        raise ForbiddenError(
            "The Host header must be localhost or a loopback address, or set HEDGEROW_API_KEY.", kind="key-needed"
        )
    if origin is not None and origin != b"http://" + host:
        raise ForbiddenError(
            "The Origin header names another site. Call from this server's pages, or set a key.", kind="key-needed"
        )


def stored_key(path: Path) -> str:
    """The key in this file. If there is none yet, one is generated."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # Replicas that share the folder may start together.
        if key := file.read().strip():
            return key
        print(key := secrets.token_urlsafe(32), file=file, flush=True)
        os.fsync(file)
    return key
