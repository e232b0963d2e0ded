"""The route /v1/what-if, which replays the last weeks under fairgpu. Everyone who asks shares one replay."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Annotated, cast

from fastapi import APIRouter, Query, Request, Response

from fairgpu import wire
from fairgpu.api.bridge import Bridge, Server, reply
from fairgpu.api.identity import Who
from fairgpu.api.routes.previews import LONGEST_PERIOD, Previews
from fairgpu.api.routes.reports import sim_nodes
from fairgpu.api.routes.slurm import is_loading
from fairgpu.controller.controller import Controller
from fairgpu.core.budgets import BudgetTree
from fairgpu.sim.hindsight import Past
from fairgpu.sim.replay import as_it_was
from fairgpu.sim.scenario import SimNode
from fairgpu.state.clock import iso
from fairgpu.units import DAY, SECOND

router = APIRouter(prefix="/v1", tags=["server"])
FRESH_FOR_COSTS = 30  # A result stays fresh for this many times as long as it took.
KEPT = 20


@dataclass(slots=True)
class _Replay:
    basis: object  # The replay is out of date once this changes.
    view: wire.Preview
    began: float
    earlier: wire.Hindsight | None
    stale_at: float | None = None


class WhatIfs:
    """The latest replay of each period. Only the event loop uses this."""

    def __init__(self) -> None:
        self._runner = Previews()
        self._replays: dict[int, _Replay] = {}

    def get(self, period: int, basis: object, ask: Callable[[], Past]) -> wire.WhatIf:
        now, last = monotonic(), self._replays.get(period)
        if not last or last.basis != basis or (last.stale_at is not None and last.stale_at < now):
            earlier = cast("wire.Hindsight | None", last.view["result"]) if last and last.basis == basis else None
            last = _Replay(basis, self._runner.start(str(period), [], ask), now, earlier)
            self._replays = dict([*self._replays.items()][-KEPT:]) | {period: last}
        view = last.view
        if view["state"] != "running" and last.stale_at is None:
            last.stale_at = now + FRESH_FOR_COSTS * min(now - last.began, 60 if view["result"] else 0.2)
        result = cast("wire.Hindsight | None", view["result"]) or (last.earlier if view["state"] == "running" else None)
        return wire.WhatIf(state=view["state"], progress=view["progress"], result=result, error=view["error"])

    async def close(self) -> None:
        await self._runner.close()


@router.get("/what-if", response_model=wire.WhatIf)
async def show_what_if(
    request: Request,
    server: Server,
    caller: Who,
    since: Annotated[float, Query(ge=1, le=LONGEST_PERIOD / SECOND, description="Seconds back")] = 28 * DAY / SECOND,
) -> Response:
    """Begin a replay unless there is a recent one. Poll until its `state` is no longer "running"."""
    return reply(await current(request, server, round(since * SECOND)))


async def current(request: Request, server: Bridge, period: int) -> wire.WhatIf:
    nodes, tree, version = await server.read(lambda lab: (sim_nodes(lab), lab.scheduler.tree, lab.budgets.version))
    loading = await asyncio.to_thread(is_loading, server.controller)
    what_ifs: WhatIfs = request.app.state.what_ifs
    return what_ifs.get(period, (version, loading), partial(_past, server.controller, nodes, tree, period, loading))


def _past(controller: Controller, nodes: list[SimNode], tree: BudgetTree, period: int, loading: bool) -> Past:
    now, policy = controller.clock.now(), controller.policy
    history = [(record.job, record.attempts) for record in controller.store.jobs_since(now - period - policy.window)]
    scenario, real, notes = as_it_was(history, nodes, tree, policy, now - period, now)
    warnings = ["Slurm's history is still loading, so jobs are missing: ask again in a moment."] if loading else []
    return Past(scenario, real, iso(now - real.until + real.since), iso(now), notes, warnings)
