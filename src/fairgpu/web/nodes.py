"""/nodes: each node and who holds its GPUs, with maintenance and repairs."""

import asyncio

from fastapi import Request, Response

from fairgpu import wire
from fairgpu.api.bridge import Server
from fairgpu.controller.health import maintenance, repairs
from fairgpu.units import DAY
from fairgpu.web import gpu_map, pages, snapshot
from fairgpu.web.shared import shared

router = pages.router()


@router.get("/nodes")
async def show_nodes(request: Request, server: Server, viewer: pages.Viewer) -> Response:
    async def care() -> tuple[list[wire.Maintenance], list[wire.Repair]]:
        found = await asyncio.to_thread(server.controller.store.repairs, server.controller.clock.now() - 30 * DAY)
        return await server.read(maintenance.views), [repairs.view(repair) for repair in reversed(found)]

    cluster = await snapshot.current(request, server)
    windows, history = await shared(request, "care", care)
    groups: dict[str, list[gpu_map.Tile]] = {"healthy": [], "troubled": []}
    for tile in gpu_map.tiles(cluster):
        groups["healthy" if tile.node["state"] == "ready" and not tile.node["repair"] else "troubled"].append(tile)
    return pages.page(request, "nodes.html", 200, cluster=cluster, windows=windows, repairs=history, **groups)
