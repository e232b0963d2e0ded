"""The pages / and /nodes, and the map of GPUs that both of them draw."""

import asyncio
import re
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Literal, NamedTuple

from fastapi import Request, Response
from markupsafe import Markup

from fairgpu import reports, wire
from fairgpu.api.bridge import Server
from fairgpu.api.routes.idle import look_for_idle
from fairgpu.charts import element
from fairgpu.controller import audit
from fairgpu.health import repairs
from fairgpu.health.repairs import repairs_since
from fairgpu.text import used_outside
from fairgpu.units import DAY, WHOLE, count, parse_duration
from fairgpu.web import pages, state
from fairgpu.web.cache import cached
from fairgpu.web.state import ClusterState, Holder

MAX_WAIT = 0.15  # A page waits this many seconds for new figures.
router = pages.router()
_one_at_a_time = ThreadPoolExecutor(1, "figures")


@router.get("/")
async def show_overview(
    request: Request, server: Server, viewer: pages.Viewer, period: Literal["24h", "7d", "30d"] = "7d"
) -> Response:
    cluster = await state.current(request, server)
    controller = server.controller

    def add_up() -> wire.Report:
        now = controller.clock.now()
        return reports.report(controller.store, controller.policy, now - parse_duration(period), now, None, None, None)

    moves = len(controller.view.budgets.moves)  # After a move, earlier figures have the wrong paths.
    # A long history takes a while to add up. Until then, the page shows the previous figures, or none.
    report = await request.app.state.cache.figures(
        ("overview", period, moves), lambda: _one_at_a_time.submit(add_up), wait_for_first=MAX_WAIT, wait_for_newer=0
    )
    idle = await request.app.state.cache.figures(
        ("idle", period),
        lambda: look_for_idle(request, parse_duration(period)),
        wait_for_first=MAX_WAIT,
        wait_for_newer=0,
    )
    bypassing = sum((Counter(node["taken_gpus_by_namespace"]) for node in cluster.nodes), Counter[str]())
    figures = {"report": report, "idle": idle, "period": period, "bypassing": bypassing}
    return pages.page(request, "overview.html", 200, cluster=cluster, tiles=tiles(cluster), **figures)


@router.get("/nodes")
async def show_nodes(request: Request, server: Server, viewer: pages.Viewer) -> Response:
    async def upkeep() -> tuple[list[wire.Maintenance], list[wire.Repair], list[wire.Action]]:
        store, since = server.controller.store, server.controller.clock.now() - 30 * DAY
        found = await asyncio.to_thread(repairs_since, store, since)
        actions = await asyncio.to_thread(audit.of_nodes, store, since)
        windows = await server.read(lambda lab: lab.windows.views())
        return windows, [repairs.view(repair) for repair in reversed(found)], actions[::-1]

    cluster = await state.current(request, server)
    windows, history, actions = await cached(request, "upkeep", upkeep)
    groups: dict[str, list[Tile]] = {"healthy": [], "troubled": []}
    for tile in tiles(cluster):
        groups["healthy" if tile.node["state"] == "ready" and not tile.node["repair"] else "troubled"].append(tile)
    return pages.page(
        request, "nodes.html", 200, cluster=cluster, windows=windows, repairs=history, actions=actions, **groups
    )


_HOLDS = {
    "protected": "funded and protected",
    "unprotected": "funded, no longer protected",
    "watched": "only watched",
    "spare": "spare work",
}


class Tile(NamedTuple):
    node: wire.Node
    label: str
    gpus: Markup


@lru_cache(maxsize=1)
def tiles(cluster: ClusterState) -> list[Tile]:
    """Draw each node, once for each state. The order is by pool and then natural, so gpu-2 comes before gpu-10."""
    cells: defaultdict[str, dict[int, Markup]] = defaultdict(dict)
    shared: defaultdict[tuple[str, int], list[Holder]] = defaultdict(list)
    for holder in cluster.holders:
        cell = _held(holder, cluster)
        for name, devices in holder.attempt.slots.items():
            if holder.attempt.on(name).fraction:
                shared[name, devices[0]].append(holder)
            else:
                cells[name] |= dict.fromkeys(devices, cell)
    for (name, device), holders in shared.items():
        cells[name][device] = _shared(holders, cluster)
    nodes = sorted(cluster.nodes, key=lambda n: (n["pool"], re.sub(r"\d+", lambda d: d[0].zfill(20), n["name"])))
    return [Tile(node, node["name"].partition(".")[0], _row(node, cells[node["name"]])) for node in nodes]


def _held(holder: Holder, cluster: ClusterState) -> Markup:
    """Draw a job's GPU. Its link is left out of the tab order, since the queue page has the same links."""
    record, request = holder.record, holder.record.job.request
    return element(
        "a",
        element("span", element("b", record.name), request.user),
        href=f"/jobs/{record.job.label if record.job.reported else record.job.id}",
        class_=f"gpu {holder.hold}-gpu {cluster.paint(request.budget)}",
        title=f"Job {record.job.label}: {record.name}\n{request.user}, {request.budget}\n"
        f"{count(holder.attempt.size, 'GPU')}, {_HOLDS[holder.hold]}",
        tabindex=-1,
    )


def _shared(holders: list[Holder], cluster: ClusterState) -> Markup:
    """Draw the jobs that share a GPU side by side, each about as wide as its fraction."""
    slices = (
        element("div", _held(holder, cluster), class_=f"tenths-{_tenths(holder)}")
        for holder in sorted(holders, key=lambda holder: holder.record.job.id)
    )
    return element("div", *slices, class_="gpu shared-gpu")


def _tenths(holder: Holder) -> int:
    return min(max((holder.attempt.centigpus + 5) * 10 // WHOLE, 1), 9)


def _row(node: wire.Node, held: dict[int, Markup]) -> Markup:
    unheld = [device for device in node["gpu_indices"] if device not in held]
    # Kubernetes says only how many GPUs are held outside fairgpu, so the last free ones are drawn as those.
    titles = {aside["gpu"]: used_outside(aside["gpu"], aside["users"]) for aside in node["set_aside"]}
    whose = [f" by namespace {name}" for name, gpus in node["taken_gpus_by_namespace"].items() for _ in range(gpus)]
    whose += [""] * (node["taken_gpus"] - len(whose))
    titles = titles or {gpu: f"Held outside fairgpu{by}" for gpu, by in zip(unheld[::-1], whose, strict=False)}
    cells = dict.fromkeys(unheld, element("i", class_="gpu"))
    cells |= {device: element("i", class_="gpu taken-gpu", title=title) for device, title in titles.items()}
    return element("div", *(cell for _, cell in sorted((cells | held).items())), class_="gpus", aria_hidden="true")
