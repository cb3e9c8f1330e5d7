"""Prediction with expert advice: a client for the service, and the same learner in process."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hedgerow.client import AsyncClient, Client
    from hedgerow.learner import Learner, backtest

__all__ = ["AsyncClient", "Client", "Learner", "backtest"]

# Loaded on first use, so that a pipeline which only calls the service never imports numba.
_HOMES = {
    "AsyncClient": "hedgerow.client",
    "Client": "hedgerow.client",
    "Learner": "hedgerow.learner",
    "backtest": "hedgerow.learner",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hedgerow' has no attribute {name!r}")
    if not find_spec(_HOMES[name]):
        raise ImportError(f"{name} is not in hedgerow-client. Install the whole product, hedgerow, in its place.")
    return getattr(import_module(_HOMES[name]), name)
