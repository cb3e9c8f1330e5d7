"""Routes about the server itself, and its Prometheus metrics."""

import asyncio
import os
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any

from prometheus_client import REGISTRY, CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from hedgerow.api.routes import File, route
from hedgerow.contract import answers
from hedgerow.errors import UnavailableError
from hedgerow.learning.algorithms import ALGORITHMS
from hedgerow.sessions.lists import count_notices
from hedgerow.sessions.runtime.service import Service
from hedgerow.tasks import TASKS

VERSION = version("hedgerow")
_NOTICES_TIMEOUT = 2.0
_REQUEST_SECONDS = Histogram(
    "hedgerow_request_seconds",
    "Time to answer a request. Its count is the number of requests.",
    ["route", "status"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10, 60),
)
request_seconds = cache(_REQUEST_SECONDS.labels)


@route("GET", "/v1/algorithms", answers.Algorithms)
async def list_algorithms() -> dict[str, Any]:
    """Each algorithm's tasks, parameters, guarantee and source."""
    described = [
        {
            "name": algorithm.name,
            "tasks": algorithm.tasks,
            "default_for": [task for task in algorithm.tasks if TASKS[task].default_algorithm == algorithm.name],
            "summary": algorithm.summary,
            "params": algorithm.params.model_json_schema()["properties"],
            "guarantee": algorithm.guarantee,
            "source": algorithm.source,
            "most_experts": algorithm.most_experts,
        }
        for algorithm in ALGORITHMS.values()
    ]
    return {"algorithms": described}


@route("GET", "/health", answers.Health)
async def health(service: Service) -> dict[str, Any]:
    """200 while the database takes writes, and 503 while it does not. It needs no key."""
    await service.check()
    return {"status": "ok", "version": VERSION}


@route("GET", "/metrics", formats=("prometheus",))
async def prometheus_metrics(service: Service) -> File:
    text = await asyncio.to_thread(_own_metrics)
    with suppress(UnavailableError, TimeoutError):  # The other metrics matter most while the database is away.
        text += generate_latest(_Notices(await asyncio.wait_for(service.read(count_notices), _NOTICES_TIMEOUT)))
    return File(text, "prometheus")


def _own_metrics() -> bytes:
    """With several workers, each writes to files that any of them can sum."""
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(REGISTRY)
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)


class _Notices(Collector):
    """They are counted in the database, so every worker and replica gives the same."""

    def __init__(self, counts: dict[str, int]) -> None:
        self._counts = counts

    def collect(self) -> list[GaugeMetricFamily]:
        family = GaugeMetricFamily("hedgerow_notices", "Sessions that have a notice of this kind.", labels=["kind"])
        for kind, count in self._counts.items():
            family.add_metric([kind], count)
        return [family]
