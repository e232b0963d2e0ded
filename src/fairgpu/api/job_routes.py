"""/v1/jobs"""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Header, Path, Query, Response

from fairgpu import wire
from fairgpu.api.bodies import CancelBody, JobBody, Name, Sentence
from fairgpu.api.bridge import Server, reply
from fairgpu.api.identity import Submitter, Who, seen_by
from fairgpu.controller import job_views, jobs
from fairgpu.controller.lab import Lab
from fairgpu.controller.why import why
from fairgpu.errors import BadInput
from fairgpu.executors.base import AttemptId
from fairgpu.store.records import JobRecord
from fairgpu.units import count

LOG_CHUNK = 1 << 20

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
Id = Annotated[int, Path(ge=0, lt=2**63)]
Patience = Annotated[float, Query(ge=0, le=60, description="Seconds to hold the request open for news")]


def _view(lab: Lab, job_id: int) -> wire.Job:
    return job_views.view(lab, lab.job(job_id))


def _views(lab: Lab, records: list[JobRecord]) -> dict[int, wire.Job]:
    return {record.job.id: job_views.view(lab, record) for record in records}


@router.post("", response_model=wire.Job, status_code=201)
async def submit_job(
    server: Server, caller: Submitter, body: JobBody, idempotency_key: Annotated[Name | None, Header()] = None
) -> Response:
    """Queue a job. It is on disk before the reply. Sending the same Idempotency-Key again returns the same job."""
    new = jobs.fit_to(server.controller.executor, body.to_job())
    if new.snapshot and not getattr(body, "dry_run", False):
        await asyncio.to_thread(server.controller.executor.snapshots.hold, caller.name, new.snapshot)
    return reply(await server.change(lambda lab: jobs.submit(lab, caller, new, idempotency_key), _view), 201)


@router.get("", response_model=list[wire.Job])
async def list_jobs(
    server: Server,
    caller: Who,
    live: bool = False,
    user: Name | None = None,
    budget: Sentence | None = None,
    limit: Annotated[int, Query(ge=1, le=100_000)] = 1000,
) -> Response:
    """The newest jobs; or with `live`, those that hold GPUs and then the queue, best-placed first."""
    if live:
        found = await server.read(lambda lab: job_views.live_views(lab, user, budget, limit))
        return reply([seen_by(caller, job) for job in found])
    controller = server.controller
    records = await asyncio.to_thread(controller.store.newest_jobs, limit, user, budget)
    unfinished = [record.job for record in records if record.job.ended is None]
    current = {job["id"]: job for job in await server.read(lambda lab: job_views.views(lab, unfinished))}
    found = [current.get(r.job.id) or job_views.stored_view(r, controller.policy) for r in records]
    return reply([seen_by(caller, job) for job in found])


@router.get("/{id}", response_model=wire.Job)
async def show_job(server: Server, caller: Who, id: Id, wait: Patience = 0) -> Response:
    """With `wait`, returns as soon as the job has ended."""
    deadline = monotonic() + wait
    with server.watching(id) as changed:
        while True:
            job = await server.read(lambda lab: _view(lab, id))
            if job["ended"] or server.closing or monotonic() >= deadline:
                return reply(seen_by(caller, job))
            await _happens(changed, deadline - monotonic())


@router.post("/{id}/cancel", response_model=wire.Job)
async def cancel_job(server: Server, caller: Who, id: Id) -> Response:
    """A running job gets its notice and grace. A job that has ended is left as it is."""
    return reply(await server.change(lambda lab: jobs.cancel(lab, caller, id), lambda lab, _: _view(lab, id)))


@router.post("/cancel", response_model=list[wire.Job])
async def cancel_jobs(server: Server, caller: Who, body: CancelBody) -> Response:
    """Cancel several jobs at once. If one is unknown or not the caller's, none is cancelled."""
    controller, ids = server.controller, list(dict.fromkeys(body.ids))
    # Those that have ended are read here, or a long list of them would hold up scheduling.
    old = await server.read(lambda lab: [id for id in ids if id not in lab.jobs and id <= lab.last_job_id])
    ended = await asyncio.to_thread(lambda: {id: record for id in old if (record := controller.store.job(id))})
    for record in ended.values():
        caller.must_own(record, "cancel it")
    rest = [id for id in ids if id not in ended]
    shown = await server.change(lambda lab: jobs.cancel(lab, caller, *rest), _views)
    shown |= {id: job_views.stored_view(record, controller.policy) for id, record in ended.items()}
    return reply([shown[id] for id in ids])


@router.get("/{id}/why", response_model=wire.Why)
async def explain_job(server: Server, caller: Who, id: Id) -> Response:
    return reply(await server.read(lambda lab: why(lab, lab.job(id))))


class _Progress(NamedTuple):
    begun: bool
    over: bool


@router.get("/{id}/logs", response_class=Response, responses={200: {"content": {"application/octet-stream": {}}}})
async def read_logs(
    server: Server,
    caller: Who,
    id: Id,
    attempt: Annotated[int, Query(ge=1, lt=2**31)],
    rank: Annotated[int, Query(ge=0)] = 0,
    offset: Annotated[int, Query(ge=0, lt=2**62)] = 0,
    wait: Patience = 0,
) -> Response:
    """Up to 1 MiB of output. Ask again from X-Next-Offset until X-Complete is `true`."""

    def progress(lab: Lab) -> _Progress:
        record = lab.job(id)
        caller.must_own(record, "read its logs")
        if rank >= record.job.request.nodes:
            raise BadInput(f"job {id} has {count(record.job.request.nodes, 'rank')}, counted from 0")
        if attempt > len(record.attempts):
            return _Progress(begun=False, over=record.job.ended is not None)
        return _Progress(begun=True, over=record.attempts[attempt - 1].end is not None)

    deadline, pause = monotonic() + wait, 0.01
    with server.watching(id) as changed:
        state = first = await server.read(progress)
        while True:
            data, after = b"", offset
            if state.begun:  # read after asking whether it is over, so that no last line is missed
                read = server.controller.executor.read_log
                data, after = await asyncio.to_thread(read, AttemptId(id, attempt), rank, offset, LOG_CHUNK)
            if data or state.over or state != first or server.closing or monotonic() >= deadline:
                break
            pause = min(2 * pause, 0.25)
            if await _happens(changed, min(pause if state.begun else wait, deadline - monotonic())):
                state = await server.read(progress)
    headers = {
        "X-Next-Offset": str(after),
        "X-Complete": "true" if state.over and not data else "false",
        "X-Content-Type-Options": "nosniff",
    }
    return Response(data, headers=headers, media_type="application/octet-stream")


async def _happens(event: asyncio.Event, within: float) -> bool:
    if within > 0:
        with suppress(TimeoutError):
            await asyncio.wait_for(event.wait(), within)
    happened = event.is_set()
    event.clear()
    return happened
