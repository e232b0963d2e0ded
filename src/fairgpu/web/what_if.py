"""/what-if: the last weeks as they were, beside replays of them."""

from typing import Literal

from fastapi import Request, Response

from fairgpu.api.bridge import Server
from fairgpu.api.routes.what_if import current
from fairgpu.figures import schedules
from fairgpu.units import parse_duration
from fairgpu.web import pages

router = pages.router()


@router.get("/what-if")
async def show_replays(
    request: Request, server: Server, viewer: pages.Viewer, since: Literal["7d", "14d", "28d"] = "28d"
) -> Response:
    run = await current(request, server, parse_duration(since))
    return pages.page(request, "what_if.html", run=run, since=since, layout=schedules)
