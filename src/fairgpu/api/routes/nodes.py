"""The routes /v1/nodes, /v1/repairs, /v1/audit and /v1/maintenance."""

import asyncio
from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import AwareDatetime, Field

from fairgpu import wire
from fairgpu.api.bodies import Body, DrainBody, List, Name, Seconds, Sentence
from fairgpu.api.bridge import Bridge, Server, as_is, reply
from fairgpu.api.identity import Who
from fairgpu.controller import audit, nodes
from fairgpu.controller.lab import Lab
from fairgpu.errors import BadInput, Conflict
from fairgpu.executors.slurm.executor import SlurmExecutor
from fairgpu.health import maintenance, repairs
from fairgpu.health.maintenance import Window
from fairgpu.health.repairs import repairs_since
from fairgpu.state.callers import Caller
from fairgpu.text import some
from fairgpu.units import DAY, LONGEST, SECOND

router = APIRouter(prefix="/v1", tags=["nodes"])
Since = Annotated[float, Query(ge=0, le=LONGEST / SECOND, description="Seconds ago")]


class ResumeBody(Body):
    reason: Sentence = ""


class MaintenanceBody(Body):
    nodes: List[Name] = Field([], max_length=100_000, description="Default: all, including those that join later")
    start: AwareDatetime | None = Field(None, strict=False, description="With a time zone")
    delay: Seconds | None = Field(None, description="From now to the start, in place of `start`")
    duration: Annotated[Seconds, Field(ge=0.001)]
    reason: Sentence = ""


@router.get("/nodes", response_model=list[wire.Node])
async def list_nodes(server: Server, caller: Who) -> Response:
    return reply(await server.read(lambda lab: [nodes.view(lab, name) for name in sorted(lab.nodes)]))


@router.post("/nodes/{name}/drain", response_model=wire.Node)
async def drain_node(server: Server, caller: Who, name: str, body: DrainBody = DrainBody()) -> Response:  # noqa: B008
    """The node takes no new work, and each of its jobs is stopped when its protection ends."""
    _check_governed(server, caller, [name], f"scontrol update NodeName={name[:100]} State=DRAIN Reason=WHY")
    return await _change(server, name, lambda lab: nodes.drain(lab.nodes, caller, name, body.reason, body.force))


@router.post("/nodes/{name}/resume", response_model=wire.Node)
async def resume_node(server: Server, caller: Who, name: str, body: ResumeBody = ResumeBody()) -> Response:  # noqa: B008
    return await _change(server, name, lambda lab: nodes.resume(lab.nodes, lab.repairs, caller, name, body.reason))


def _check_governed(server: Bridge, caller: Caller, names: list[str], instead: str) -> None:
    """Refuse to take out of service nodes that Slurm would go on using. No names stand for all nodes."""
    if caller.admin and isinstance(slurm := server.controller.executor, SlurmExecutor):
        governed, known = slurm.status.governed_nodes, server.controller.view.nodes
        watched = [name for name in names if name in known and name not in governed]
        if watched or not (names or governed):
            raise Conflict(f"fairgpu only watches {some(watched) or 'every node'}: use `{instead}`")


async def _change(server: Bridge, name: str, change: Callable[[Lab], object]) -> Response:
    return reply(await server.change(change, lambda lab, _: nodes.view(lab, name)))


@router.get("/repairs", response_model=list[wire.Repair])
async def list_repairs(
    server: Server,
    caller: Who,
    node: Annotated[Name | None, Query()] = None,
    since: Since = 30 * DAY / SECOND,
) -> Response:
    """List the repairs that are open or that ended within `since`, oldest first."""
    controller = server.controller
    found = await asyncio.to_thread(
        repairs_since, controller.store, controller.clock.now() - round(since * SECOND), node=node
    )
    if node is not None and not found:
        await server.read(lambda lab: lab.nodes.find(node))
    return reply([repairs.view(repair) for repair in found])


@router.get("/audit", response_model=list[wire.Action])
async def list_actions(
    server: Server, caller: Who, node: Annotated[Name | None, Query()] = None, since: Since = 30 * DAY / SECOND
) -> Response:
    """List what administrators did by hand, oldest first. Changes to budgets are in /v1/budget-history."""
    store, start = server.controller.store, server.controller.clock.now() - round(since * SECOND)
    if node is None:
        return reply(await asyncio.to_thread(audit.everything, store, start, caller))
    return reply(await asyncio.to_thread(audit.of_nodes, store, start, node))


@router.get("/maintenance", response_model=list[wire.Maintenance])
async def list_maintenance(server: Server, caller: Who) -> Response:
    """The windows that are open or to come, soonest first."""
    return reply(await server.read(lambda lab: lab.windows.views()))


@router.post("/maintenance", response_model=wire.Maintenance, status_code=201)
async def add_maintenance(server: Server, caller: Who, body: MaintenanceBody) -> Response:
    """The nodes are empty when the window opens, and return to service when it closes."""
    if (body.start is None) == (body.delay is None):
        raise BadInput("give either `start` or `delay`")
    _check_governed(server, caller, body.nodes, "scontrol create reservation Flags=MAINT ...")

    def add(lab: Lab) -> Window:
        start = body.start.timestamp() * SECOND if body.start else lab.scheduler.now + (body.delay or 0) * SECOND
        return lab.windows.add(caller, body.nodes, round(start), round(body.duration * SECOND), body.reason)

    return reply(maintenance.view(await server.change(add, as_is)), 201)


@router.delete("/maintenance/{id}", response_model=wire.Maintenance)
async def cancel_maintenance(server: Server, caller: Who, id: int) -> Response:
    """Drop a window, or close it early."""
    return reply(maintenance.view(await server.change(lambda lab: lab.windows.cancel(caller, id), as_is)))
