"""The routes under /v1/previews, which replay recent jobs under a proposed change to the budgets.

Each replay runs in a process of its own, so that it does not slow the scheduler.
"""

import asyncio
import json
import logging
import pickle
import sys
from asyncio.subprocess import PIPE
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Self

from fastapi import APIRouter, Request, Response
from pydantic import Field, model_validator

from fairgpu import wire
from fairgpu.api.bodies import Sentence
from fairgpu.api.bridge import Server, reply
from fairgpu.api.identity import Who
from fairgpu.api.rate_limits import TooMany
from fairgpu.api.routes.budgets import Length, LimitsBody, SharesBody, read_sections
from fairgpu.api.routes.reports import sim_nodes
from fairgpu.budgets import wording
from fairgpu.budgets.plan import Proposal
from fairgpu.budgets.proposals import Apply, Give, Set
from fairgpu.budgets.requests import Approve
from fairgpu.controller.controller import Controller
from fairgpu.controller.lab import LabView
from fairgpu.core.budgets import BudgetTree
from fairgpu.errors import BadInput, FairgpuError, NotFound
from fairgpu.sim.hindsight import Past
from fairgpu.sim.replay import demand
from fairgpu.sim.scenario import SimNode
from fairgpu.sim.what_if import Question
from fairgpu.units import DAY, SECOND, format_duration

log = logging.getLogger("fairgpu")
router = APIRouter(prefix="/v1", tags=["budgets"])
LONGEST_PERIOD = 90 * DAY
AT_ONCE = 2
TIME_LIMIT = 600.0  # seconds
KEPT = 50
_LONGEST_LINE = 64 << 20


@dataclass(frozen=True, slots=True)
class _Run:
    user: str
    view: wire.Preview
    task: asyncio.Task[None]


class Previews:
    """The running and recent previews. Only the event loop uses this, and a restart forgets them."""

    def __init__(self, time_limit: float = TIME_LIMIT) -> None:
        self._time_limit = time_limit
        self._runs: dict[int, _Run] = {}
        self._ids = count(1)
        self._reading = asyncio.Lock()

    def start(self, user: str, changes: list[str], ask: Callable[[], Question | Past]) -> wire.Preview:
        """A user's new preview replaces their running one, so that nobody takes every place."""
        running = [run for run in self._runs.values() if run.view["state"] == "running"]
        if sum(run.user != user for run in running) >= AT_ONCE:
            raise TooMany(f"{AT_ONCE} other previews are running, which is the limit", wait=4)
        for run in running:
            if run.user == user:
                _fail(run.view, "a newer preview of yours replaced this one")
                run.task.cancel()
        for id in [id for id, run in self._runs.items() if run.task.done()][:-KEPT]:
            del self._runs[id]
        view = wire.Preview(id=next(self._ids), state="running", progress=0.0, changes=changes, result=None, error=None)
        self._runs[view["id"]] = _Run(user, view, asyncio.create_task(self._run(view, ask)))
        return view

    def view(self, id: int) -> wire.Preview:
        if id not in self._runs:
            raise NotFound(f"there is no preview {id}: they are kept only for a while, so start another")
        return self._runs[id].view

    async def close(self) -> None:
        tasks = [run.task for run in self._runs.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, view: wire.Preview, ask: Callable[[], Question | Past]) -> None:
        try:
            async with asyncio.timeout(self._time_limit):
                await _answer(await self._read(ask), view)
        except TimeoutError:
            _fail(view, f"the replay passed its limit of {self._time_limit:g} seconds: try a shorter --since")
        except FairgpuError as error:
            _fail(view, str(error))
        except Exception:
            log.exception("a preview failed")
            _fail(view, "the replay hit a bug: the server's log has the details")

    async def _read(self, ask: Callable[[], Question | Past]) -> bytes:
        """Read one history at a time. A thread cannot be cancelled, so a replaced preview still waits for its read."""
        async with self._reading:
            reading = asyncio.ensure_future(asyncio.to_thread(lambda: pickle.dumps(ask())))
            try:
                return await asyncio.shield(reading)
            finally:
                await asyncio.wait([reading])


async def _answer(question: bytes, view: wire.Preview) -> None:
    command = [sys.executable, "-P", "-m", "fairgpu.sim.what_if"]
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, limit=_LONGEST_LINE, start_new_session=True
    )
    assert process.stdin
    assert process.stdout
    try:
        process.stdin.write(question)
        process.stdin.close()
        async for line in process.stdout:
            if isinstance(message := json.loads(line), dict):
                view["result"] = message  # type: ignore[typeddict-item]
            else:
                view["progress"] = message
        await process.wait()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if view["result"] is None:
        raise FairgpuError(f"the replay ended with status {process.returncode}: see the server's log")
    view["state"], view["progress"] = "done", 1.0


def _fail(view: wire.Preview, error: str) -> None:
    view["state"], view["error"] = "failed", error


class PreviewBody(SharesBody):
    """One change: a `path` and its shares or limits, the `text` of a configuration file, or a `request`."""

    path: Sentence | None = None
    duration: Length | None = Field(None, description="The share is a grant, so it overrides other grants")
    limits: LimitsBody | None = None
    text: str | None = None
    filename: Sentence = "the file"
    request: int | None = None
    since: Length | None = Field(None, description="How many seconds back to go. Default: one window")

    @model_validator(mode="after")
    def _is_one_change(self) -> Self:
        kinds = sum(given is not None for given in (self.path, self.text, self.request))
        is_edit = bool(self.pool_shares or self.limits)
        if kinds != 1 or (self.path is not None) != (self.share is not None or is_edit):
            raise BadInput("give one change: a path with its share, a file's text, or a request")
        terms = [given for given in (self.pool, self.duration) if given is not None]
        if len(terms) > 1 or (terms and self.share is None):
            raise BadInput("a pool or a duration needs a path and its share, and they cannot be combined")
        if is_edit and self.duration:
            raise BadInput("a grant has no limits and no shares for single pools: leave out those or the duration")
        if (self.since or 0) * SECOND > LONGEST_PERIOD:
            raise BadInput(f"a preview goes back at most {format_duration(LONGEST_PERIOD)}: give a shorter --since")
        return self

    def to_proposal(self) -> Proposal:
        if self.request is not None:
            return Approve(self.request)
        if self.path is not None:
            if self.duration and self.share is not None:
                return Give(self.path, self.share, round(self.duration * SECOND))
            share, pool_shares = self.shares()
            return Set(self.path, share | (self.limits.to_edits() if self.limits else {}), pool_shares)
        return Apply(read_sections(self.text or "", self.filename)["budgets"], self.filename)


@router.post("/previews", response_model=wire.Preview, status_code=202)
async def start_preview(request: Request, server: Server, caller: Who, body: PreviewBody) -> Response:
    """Replay recent jobs under today's budgets and under a change to them. Nothing is altered."""
    proposal, controller = await asyncio.to_thread(body.to_proposal), server.controller
    period = round(body.since * SECOND) if body.since else controller.policy.window

    def look(lab: LabView) -> tuple[list[str], partial[Question]]:
        plan = proposal.plan(lab.budgets)
        old, new = plan.lasting(lab.budgets)
        # A new budget's warnings would say that it has been created.
        warnings = [] if body.path and body.path not in old else plan.warnings
        warnings += [f"{why} This is what it does then." for why in wording.hidden_by(plan.hiding(lab.budgets))]
        warnings += plan.side_effects(lab.budgets)
        ask = partial(_question, controller, sim_nodes(lab), old, new, period, warnings)
        return wording.sentences(lab.budgets, plan), ask

    return reply(request.app.state.previews.start(caller.name, *await server.read(look)), 202)


@router.get("/previews/{id}", response_model=wire.Preview)
async def show_preview(request: Request, caller: Who, id: int) -> Response:
    """Poll until its `state` is no longer "running"."""
    return reply(request.app.state.previews.view(id))


def _question(
    controller: Controller, nodes: list[SimNode], old: BudgetTree, new: BudgetTree, period: int, warnings: list[str]
) -> Question:
    now, policy = controller.clock.now(), controller.policy
    start = now - period - policy.window
    history = [(record.job, record.attempts) for record in controller.store.jobs_since(start)]
    scenario, notes = demand(history, nodes, [old, new], policy, start, now)
    return Question(scenario, new, period, notes, warnings)
