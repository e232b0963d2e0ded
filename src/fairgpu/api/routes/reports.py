"""The routes that read history: /v1/report and /v1/export."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Annotated, TypeVar

from fastapi import APIRouter, Query, Response

from fairgpu import reports, wire
from fairgpu.api.bodies import Name, Sentence
from fairgpu.api.bridge import Server, reply
from fairgpu.api.identity import Who
from fairgpu.api.rate_limits import metered
from fairgpu.controller.controller import Controller
from fairgpu.controller.lab import LabView
from fairgpu.core.budgets import BudgetTree
from fairgpu.errors import BadInput
from fairgpu.sim.replay import replay
from fairgpu.sim.scenario import SimNode
from fairgpu.sim.scenario_writer import write_scenario
from fairgpu.state.clock import iso
from fairgpu.units import DAY, LONGEST, SECOND

T = TypeVar("T")
router = APIRouter(prefix="/v1", tags=["server"])
When = Annotated[str | None, Query(max_length=40, description="Seconds ago, or ISO 8601: in UTC unless it has a zone")]
_one_at_a_time = ThreadPoolExecutor(1, "report")


@router.get("/report", response_model=wire.Report)
async def show_report(
    server: Server,
    caller: Who,
    since: When = None,
    until: When = None,
    pool: Name | None = None,
    budget: Sentence | None = None,
    by: reports.By | None = None,
) -> Response:
    """Report on a period, by default the last 30 days. `budget` includes the budgets below it."""
    controller = server.controller
    now = controller.clock.now()
    end = now if until is None else min(parse_time("until", until, now), now)
    start = end - 30 * DAY if since is None else parse_time("since", since, now)
    if start >= end:
        raise BadInput(f"the period would end at {iso(end)}, before it has begun: give an earlier --since")
    return await in_turn(
        lambda: reply(reports.report(controller.store, controller.policy, start, end, pool, budget, by))
    )


async def in_turn(work: Callable[[], T]) -> T:
    """Make one report at a time. Wall time is charged, since the database does much of the work."""
    return await asyncio.wrap_future(_one_at_a_time.submit(metered(work, monotonic)))


def parse_time(name: str, text: str, now: int) -> int:
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", text):
        return max(now - round(float(text) * SECOND), 0)
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return max(round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * SECOND), 0)
    raise BadInput(f"--{name} {text!r} is not a time: write it like 2026-11-01, 2026-11-01T09:00+01:00 or 30d")


Since = Annotated[float, Query(gt=0, le=LONGEST / SECOND, description="How many seconds back to go")]


@router.get("/export", response_model=wire.Export)
async def export_history(server: Server, caller: Who, since: Since = 30 * DAY / SECOND) -> Response:
    """The jobs submitted in the period, as the files of a scenario. They hold no commands, names or environments."""
    nodes, tree = await server.read(lambda lab: (sim_nodes(lab), lab.scheduler.tree))
    nodes.sort(key=lambda node: node.pool)
    return reply(await asyncio.to_thread(_export, server.controller, nodes, tree, round(since * SECOND)))


def sim_nodes(lab: LabView) -> list[SimNode]:
    return [SimNode(name, node.pool, node.capacity.gpus) for name, node in sorted(lab.nodes.items())]


def _export(controller: Controller, nodes: list[SimNode], tree: BudgetTree, period: int) -> wire.Export:
    start = controller.clock.now() - period
    history = [(r.job, r.attempts) for r in controller.store.jobs_since(start) if r.job.submitted >= start]
    scenario, notes = replay(history, nodes, tree, controller.policy, controller.clock.now())
    with TemporaryDirectory() as folder:
        write_scenario(scenario, Path(folder), notes)
        return wire.Export(files={f.name: f.read_text("utf-8") for f in sorted(Path(folder).iterdir())}, notes=notes)
