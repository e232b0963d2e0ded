"""Passes people's commands on to the engine that runs a reported job, and waits briefly for it to report the effect."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from time import monotonic
from typing import Any, TypeVar

from fairgpu.api import rate_limits
from fairgpu.api.bridge import Bridge, as_is
from fairgpu.budgets.following import path_in_accounts
from fairgpu.controller import audit, jobs
from fairgpu.controller.jobs.submitting import for_engine
from fairgpu.controller.lab import Lab, LabView
from fairgpu.controller.reported import commands
from fairgpu.core.eligibility import Array
from fairgpu.core.model import Job
from fairgpu.errors import NotFound, Unavailable
from fairgpu.executors.base import Engine
from fairgpu.slurm import array_indices
from fairgpu.slurm.accounts import account_of, as_path
from fairgpu.spec import JobSpec
from fairgpu.state.callers import Caller

T = TypeVar("T")
PATIENCE = 3.0  # seconds
POLL = 0.1
_RESUBMITTING = asyncio.Lock()  # A checkpoint folder counts as taken only once its new job has been reported.


def taking_submissions(server: Bridge) -> Engine | None:
    """The engine that takes our submissions and numbers the jobs, if one does."""
    engine = server.controller.executor.engine
    return engine if engine and engine.takes_submissions else None


async def known(server: Bridge, label: str) -> int:
    """Return a job's id. People may ask about a job that they have just submitted, before we hear of it."""

    def look(lab: LabView) -> int:
        lab.jobs.find(id := lab.jobs.resolve(label))
        return id

    def look_quietly(lab: LabView) -> int | None:
        with suppress(NotFound):
            return look(lab)
        return None

    return await _poll(server, look_quietly) or await server.read(look)


async def with_default_budget(server: Bridge, caller: Caller, spec: JobSpec) -> JobSpec:
    """A user who names no budget pays with their default account in the engine, as they do with sbatch."""
    engine = server.controller.executor.engine
    if spec.request.budget or not engine or not (default := engine.default_account(caller.name)):
        return spec
    account = as_path(default)

    def find(lab: LabView) -> list[str]:
        tree = lab.scheduler.tree
        usable = (leaf.path for leaf in tree.leaves() if tree.names(leaf.path, caller.name) or tree.is_open(leaf.path))
        return [path for path in usable if account_of(path_in_accounts(lab.budgets, path)).lower() == account]

    found = await server.read(find)
    return spec.updated(budget=found[0]) if len(found) == 1 else spec


async def submit(server: Bridge, engine: Engine, caller: Caller, spec: JobSpec, key: str | None) -> int | None:
    """Return the new job's id once it shows here, or None if the engine leaves the job to the server."""

    def prepare(lab: LabView) -> JobSpec:
        account = spec.request.budget and path_in_accounts(lab.budgets, spec.request.budget)
        return for_engine(lab.jobs, caller, spec).updated(budget=account)

    async with _RESUBMITTING if spec.origins else nullcontext():
        number = await asyncio.to_thread(engine.submitted, caller.name, key) if key else None
        if not number:
            spec = await server.read(prepare)
            if not (number := await asyncio.to_thread(engine.submit, spec, key)):
                return None
        rate_limits.never_refuse()
        try:
            id = await known(server, str(number))
        except NotFound:
            raise Unavailable(f"job {number} was submitted, but is slow to appear here: see `fairgpu queue`") from None
    size = len(array_indices.parse(spec.array)[0]) if spec.array is not None else 1

    def is_whole(lab: LabView) -> bool:
        job = lab.jobs.sample(found := lab.jobs.find(id)).job
        has_priority = job.attempts > 0 or job.request.priority >= spec.request.priority or not spec.request.priority
        return has_priority and (not isinstance(found, Array) or found.size >= size)

    await _poll(server, is_whole)
    return id


async def of(server: Bridge, id: int) -> Engine | None:
    """The engine that decides about this job, if one does."""
    if (engine := server.controller.executor.engine) is None:
        return None
    is_reported = await server.read(lambda lab: commands.is_reported(lab.jobs, id))
    return engine if is_reported else None


async def cancel(server: Bridge, caller: Caller, ids: Sequence[int]) -> set[int]:
    """Cancel the reported jobs among these, and return their ids. If any job is not the caller's, none is cancelled."""

    def check(lab: LabView) -> dict[int, commands.Order]:
        orders = {id: commands.cancel(lab.jobs, caller, id) for id in ids if commands.is_reported(lab.jobs, id)}
        for id in ids:
            caller.must_own(lab.jobs.sample(lab.jobs.find(id)), "cancel it")
        return orders

    if (engine := server.controller.executor.engine) is None:
        return set()
    orders = await server.read(check)
    if sent := {id: order for id, order in orders.items() if order.references}:
        await asyncio.to_thread(engine.cancel, [each for order in sent.values() for each in order.references])
        await _note(server, caller, "job cancelled", list(sent))
        await _until(server, [id for order in sent.values() for id in order.jobs], lambda _: False)
    return set(orders)


async def hold(server: Bridge, engine: Engine, caller: Caller, id: int, held: bool) -> None:
    def release_ours(lab: Lab) -> None:
        for job in lab.jobs.unfinished(lab.jobs.find(id)):
            if job.held_for_overruns:
                jobs.hold(lab.jobs, caller, job.id, False)

    order = await server.read(lambda lab: commands.hold(lab.jobs, caller, id, held))
    if order.references:
        await asyncio.to_thread(engine.hold, order.references, held, order.by_owner)
        await _note(server, caller, "job held" if held else "job released", [id])
    if not held:
        await server.change(release_ours, as_is)
    await _until(server, order.jobs, lambda job: job.held == held)


async def update(
    server: Bridge, engine: Engine, caller: Caller, id: int, options: Mapping[str, int | str | None]
) -> None:
    def check(lab: LabView) -> tuple[commands.Order, dict[int, object]]:
        order = commands.update(lab, caller, id, options)
        return order, {each: lab.jobs[each].job.request for each in order.jobs}

    order, before = await server.read(check)
    await asyncio.to_thread(engine.update, order.references, order.changes)
    await _note(server, caller, "job updated", [id], **options)
    await _until(server, order.jobs, lambda job: job.request != before[job.id])


async def _note(server: Bridge, caller: Caller, kind: str, ids: Sequence[int], **options: Any) -> None:
    rate_limits.never_refuse()
    await server.change(lambda lab: audit.note_on_jobs(lab.jobs, caller, kind, ids, **options), as_is, is_small=True)


async def _until(server: Bridge, ids: Sequence[int], is_done: Callable[[Job], bool]) -> None:
    """Wait until each job has changed as wanted, or has ended."""
    if ids:
        await _poll(server, lambda lab: all(id not in lab.jobs or is_done(lab.jobs[id].job) for id in ids))


async def _poll(server: Bridge, look: Callable[[LabView], T]) -> T:
    """Look until the answer is true, the time is up or the server shuts down, and return the last answer."""
    deadline = monotonic() + PATIENCE
    while not (answer := await server.read(look)) and not server.closing and monotonic() < deadline:
        await asyncio.sleep(POLL)
    return answer
