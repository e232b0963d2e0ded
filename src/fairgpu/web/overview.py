"""The front page: the GPUs now, and the figures of a period."""

from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from fastapi import Request, Response

from fairgpu import wire
from fairgpu.api.bridge import Bridge, Server
from fairgpu.controller import reports
from fairgpu.units import parse_duration
from fairgpu.web import gpu_map, pages, snapshot

PATIENCE = 0.15  # seconds that a page waits for new figures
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
    controller = server.controller

    def add_up() -> wire.Report:
        now = controller.clock.now()
        return reports.report(controller.store, controller.policy, now - parse_duration(period), now, None, None, None)

    report: wire.Report | None = await request.app.state.shared.figures(
        ("overview", period), lambda: _one_at_a_time.submit(add_up), wait_for_first=PATIENCE, wait_for_newer=0
    )
    return report
