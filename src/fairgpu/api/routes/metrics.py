"""/metrics, for Prometheus. No label names a job, a user or a node."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address

from fastapi import APIRouter, Request, Response
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fairgpu.api.bridge import Server
from fairgpu.api.identity import Bearer, identify, slurm_status
from fairgpu.controller import metrics
from fairgpu.errors import Unavailable

MAX_WAIT = 5  # The scheduler has this many seconds to answer. Prometheus gives up after 10.
_FORWARDED = {"forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"}
router = APIRouter(include_in_schema=False)


def _is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host or "").is_loopback
    return False


@router.get("/metrics")
async def show_metrics(request: Request, server: Server, bearer: Bearer) -> Response:
    """Local callers need no token. The Host header is checked too, to catch a page that points its name at loopback."""
    addresses = (request.client and request.client.host, request.url.hostname)
    slurm = slurm_status(request)
    may_be_private = slurm and slurm.private != frozenset() and not request.app.state.sign_in.ignore_private_data
    if bearer or may_be_private or not all(map(_is_loopback, addresses)) or _FORWARDED & set(request.headers):
        await identify(request, bearer)
    try:
        values = await asyncio.wait_for(server.read(metrics.read_gauges), MAX_WAIT)
    except (Unavailable, TimeoutError):
        values = metrics.no_gauges()
    step_metrics = server.controller.step_metrics
    await asyncio.to_thread(step_metrics.expect_losses, values.get("held_gpus", ()))
    return await asyncio.to_thread(_page, _Gauges(values), step_metrics.registry)


async def standby_metrics() -> Response:
    """A standby's metrics say no more than /readyz does, so they need no token."""
    return _page(_Gauges(metrics.no_gauges()))


def _page(*collectors: Collector) -> Response:
    return Response(b"".join(map(generate_latest, collectors)), media_type="text/plain; version=0.0.4")


class _Gauges(Collector):
    def __init__(self, values: metrics.Gauges) -> None:
        values["leader"].setdefault((), 0)
        self._values = values

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, samples in self._values.items():
            labels, meaning = metrics.GAUGES[name]
            family = GaugeMetricFamily(f"fairgpu_{name}", meaning, labels=labels.split())
            for values, number in samples.items():
                family.add_metric(values, number)
            yield family
