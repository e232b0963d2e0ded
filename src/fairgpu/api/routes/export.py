"""/v1/export"""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import APIRouter, Query, Response

from fairgpu import wire
from fairgpu.api.bridge import Server, reply
from fairgpu.api.identity import Who
from fairgpu.controller.controller import Controller
from fairgpu.controller.lab import Lab
from fairgpu.core.budgets import BudgetTree
from fairgpu.sim.replay import replay
from fairgpu.sim.scenario import SimNode
from fairgpu.sim.scenario_writer import write_scenario
from fairgpu.units import DAY, LONGEST, SECOND

router = APIRouter(prefix="/v1", tags=["server"])
Since = Annotated[float, Query(gt=0, le=LONGEST / SECOND, description="How many seconds back to go")]


@router.get("/export", response_model=wire.Export)
async def export_history(server: Server, caller: Who, since: Since = 30 * DAY / SECOND) -> Response:
    """The jobs submitted in the period, as the files of a scenario. They hold no commands, names or environments."""
    nodes, tree = await server.read(_cluster)
    return reply(await asyncio.to_thread(_export, server.controller, nodes, tree, round(since * SECOND)))


def _cluster(lab: Lab) -> tuple[list[SimNode], BudgetTree]:
    nodes = sorted(lab.nodes.values(), key=lambda node: (node.pool, node.name))
    return [SimNode(node.name, node.pool, node.capacity.gpus) for node in nodes], lab.scheduler.tree


def _export(controller: Controller, nodes: list[SimNode], tree: BudgetTree, period: int) -> wire.Export:
    start = controller.clock.now() - period
    history = [(r.job, r.attempts) for r in controller.store.jobs_since(start) if r.job.submitted >= start]
    scenario, notes = replay(history, nodes, tree, controller.policy, controller.clock.now())
    with TemporaryDirectory() as folder:
        write_scenario(scenario, Path(folder), notes)
        return wire.Export(files={f.name: f.read_text("utf-8") for f in sorted(Path(folder).iterdir())}, notes=notes)
