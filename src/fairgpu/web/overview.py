"""The front page: the GPUs now, and the figures of a period."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from fastapi import Request, Response

from fairgpu import wire
from fairgpu.api.bridge import Bridge, Server
from fairgpu.controller import reports
from fairgpu.units import SECOND, parse_duration
from fairgpu.web import gpu_map, pages, snapshot
from fairgpu.web.filters import moment

PATIENCE = 0.15  # seconds that a page waits for new figures
REUSE_FOR = 300.0  # at most
router = pages.router()
_one_at_a_time = ThreadPoolExecutor(1, "figures")


@router.get("/")
async def show_overview(
    request: Request, server: Server, viewer: pages.Viewer, period: Literal["24h", "7d", "30d"] = "7d"
) -> Response:
    cluster = await snapshot.current(request, server)
    report = await _figures(request, server, period)
    return pages.page(
        request, "overview.html", cluster=cluster, tiles=gpu_map.tiles(cluster), report=report, period=period
    )


async def _figures(request: Request, server: Bridge, period: str) -> wire.Report | None:
    """A long history takes a while to add up. Until then the page has the last figures, or none."""
    controller, latest = server.controller, request.app.state.figures

    def add_up() -> wire.Report:
        now = controller.clock.now()
        return reports.report(controller.store, controller.policy, now - parse_duration(period), now, None, None, None)

    async def renew() -> None:
        latest[period] = await asyncio.wrap_future(_one_at_a_time.submit(add_up))

    renewal = request.app.state.shared.start(("figures", period), renew, REUSE_FOR)
    if period in latest and moment(latest[period]["until"]) < controller.clock.now() - 2 * REUSE_FOR * SECOND:
        del latest[period]  # nobody has looked for a while
    if period not in latest:
        await asyncio.wait([renewal], timeout=PATIENCE)
    if renewal.done():
        renewal.result()
    report: wire.Report | None = latest.get(period)
    return report
