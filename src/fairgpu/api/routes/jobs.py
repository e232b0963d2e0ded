"""The routes under /v1/jobs, which submit, list, show and change jobs."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import nullcontext
from functools import partial
from time import monotonic
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from fastapi.responses import StreamingResponse

from fairgpu import wire
from fairgpu.api import engine, listing, rate_limits
from fairgpu.api.bodies import LABEL, CancelBody, JobBody, Name, ResubmitBody, Sentence, UpdateBody
from fairgpu.api.bridge import Bridge, Server, happens, reply, to_json
from fairgpu.api.identity import Submitter, Who, is_root_or_server, may_run_code, on_socket, only_owner_submits, seen_by
from fairgpu.api.listing import BATCH
from fairgpu.api.routes.reports import When, parse_time
from fairgpu.controller import jobs
from fairgpu.controller.jobs import brief, job_views, resubmitting
from fairgpu.controller.jobs.dry_run import dry_run
from fairgpu.controller.jobs.why import why
from fairgpu.controller.lab import LabView
from fairgpu.core.eligibility import Array
from fairgpu.core.model import Job
from fairgpu.errors import BadInput, Conflict, NotFound
from fairgpu.spec import JobSpec
from fairgpu.state.callers import Caller
from fairgpu.state.clock import iso
from fairgpu.store import history

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
Text = Annotated[str | None, Query(max_length=1000, pattern=r"^[^\x00]*$")]
LongPoll = Annotated[float, Query(ge=0, le=60, description="Seconds to hold the request open for news")]


async def _resolve(server: Server, id: Annotated[str, Path(pattern=LABEL, description="Or ARRAY_INDEX")]) -> int:
    if engine.taking_submissions(server):
        return await engine.known(server, id)
    return await server.read(lambda lab: lab.jobs.resolve(id)) if "_" in id else int(id)


Id = Annotated[int, Depends(_resolve)]


def _view(lab: LabView, id: int) -> wire.Job:
    return job_views.view(lab.jobs, lab.jobs.find(id))


@router.post("", response_model=wire.Job, status_code=201)
async def submit_job(
    request: Request, caller: Submitter, body: JobBody, idempotency_key: Annotated[Name | None, Header()] = None
) -> Response:
    """Queue a job. It is on disk before the reply. Sending the same Idempotency-Key again returns the same job."""
    return await _submit(request, caller, body.over(JobSpec()), body.dry_run, idempotency_key)


@router.post("/{id}/resubmit", response_model=wire.Job, status_code=201)
async def resubmit_job(
    request: Request,
    server: Server,
    caller: Submitter,
    id: Id,
    body: ResubmitBody,
    idempotency_key: Annotated[Name | None, Header()] = None,
) -> Response:
    """Queue an ended job again, or the tasks of an array that did not succeed, with the same checkpoint folders."""
    controller = server.controller
    target = await server.read(lambda lab: resubmitting.find_ended(lab.jobs, caller, id))

    def successor() -> JobSpec:
        store, executor, now = controller.store, controller.executor, controller.clock.now()
        earlier, all_ran = resubmitting.successor(store, executor, target, body.env, now, controller.retention)
        try:
            if earlier.payload.snapshot:
                executor.snapshots.hold(caller.name, earlier.payload.snapshot)
        except NotFound:
            if not (earlier.payload.folder and all_ran):  # A job that ran has its own unpacked copy.
                raise Conflict(f"the snapshot of job {id} is no longer on the server: submit it again") from None
        return body.over(earlier)

    return await _submit(request, caller, await asyncio.to_thread(successor), body.dry_run, idempotency_key)


async def _submit(request: Request, caller: Caller, spec: JobSpec, is_dry: bool, key: str | None) -> Response:
    server: Bridge = request.app.state.bridge  # This is quicker than a dependency, and the route is the busiest.
    server.controller.webhooks.check(caller.name, spec.payload.webhook)
    spec = jobs.fit_to(server.controller.executor, caller.name, spec)
    try:
        from_afar = not on_socket(request)
        async with rate_limits.turn("look") if from_afar else nullcontext():
            spec = await server.controller.executor.receive(spec, from_afar)
    except BadInput:
        if key is None or await server.read(lambda lab: lab.jobs.with_key(caller.name, key)) is None:
            raise
    if spec.payload.snapshot:
        spec = spec.updated(folder=await asyncio.to_thread(server.controller.executor.work_folder, caller.name, "%j"))
    spec = await engine.with_default_budget(server, caller, spec)
    if is_dry:
        rate_limits.only_reads()
        return reply(await server.read(lambda lab: dry_run(lab.jobs, caller, spec)))
    if spec.payload.snapshot and not spec.origins:
        await asyncio.to_thread(server.controller.executor.snapshots.hold, caller.name, spec.payload.snapshot)
    if (theirs := engine.taking_submissions(server)) and (id := await engine.submit(server, theirs, caller, spec, key)):
        return reply(await server.read(partial(_view, id=id)), 201)
    is_small = spec.array is None and not spec.after and not spec.origins
    return reply(
        await server.change(lambda lab: jobs.submit(lab.jobs, lab.tokens, caller, spec, key), _view, is_small), 201
    )


@router.get("", response_model=list[wire.Job])
async def list_jobs(
    server: Server,
    caller: Who,
    live: bool = False,
    user: Name | None = None,
    budget: Sentence | None = None,
    limit: Annotated[int, Query(ge=1, le=100_000)] = 1000,
    fold: Annotated[bool, Query(description="One entry for an array, or with `live` for its queued tasks")] = False,
    state: wire.State | Literal["ended"] | None = None,
    name: Text = None,
    search: Text = None,
    since: When = None,
    until: When = None,
    cursor: Text = None,
) -> Response:
    """Search all jobs: the unfinished ones, and then the others, newest ending first.

    `name` is a part of the name, in any letter case. Each word of `search` is an id, or a part of the name, user or
    budget. `since` and `until` bound the end. A folded array is there if any of its tasks matches. If there are more
    jobs, the header X-Next-Cursor has the `cursor` of the next page.

    `live` lists those that hold GPUs and then the queue, best-placed first.
    """
    if live:
        if state or name or search or since or until or cursor:
            raise BadInput("`live` goes only with `user`, `budget`, `limit` and `fold`: leave it out to search")
        return await _live(server, caller, lambda lab: job_views.live_jobs(lab.jobs, user, budget, limit, fold), fold)
    now = server.controller.clock.now()
    start, end = parse_time("since", since, now) if since else None, parse_time("until", until, now) if until else None
    if start is not None and end is not None and start >= end:
        raise BadInput(f"the period would end at {iso(end)}, before it has begun: give an earlier --since")
    wanted = history.Search(state, name, search, user, budget, since=start, until=end, fold=fold)
    page = await asyncio.to_thread(history.find, server.controller.store, wanted, limit, cursor)
    return await _listing(server, caller, page.rows, page.next)


@router.get("/brief", include_in_schema=False)
async def list_jobs_briefly(
    server: Server,
    caller: Who,
    user: Name | None = None,
    budget: Sentence | None = None,
    limit: Annotated[int, Query(ge=1, le=100_000)] = 1000,
) -> Response:
    """The jobs that `live` and `fold` list, for the table of `fairgpu queue`. Its form is not public."""
    forecasts: job_views.Forecasts = {}

    def describe(lab: LabView, todo: deque[Job]) -> list[object]:
        found = brief.entries(lab.jobs, todo, BATCH, forecasts)
        return [seen_by(caller, each) if isinstance(each, dict) else each for each in found]

    return await _in_batches(
        server, lambda lab: job_views.live_jobs(lab.jobs, user, budget, limit, True), describe, b'{"jobs":[', b"]}"
    )


async def _live(server: Bridge, caller: Caller, choose: Callable[[LabView], list[Job]], fold: bool) -> Response:
    forecasts: job_views.Forecasts = {}

    def describe(lab: LabView, todo: deque[Job]) -> list[object]:
        batch = [todo.popleft() for _ in range(min(BATCH, len(todo)))]
        views = job_views.views(lab.jobs, (job for job in batch if job.id in lab.jobs), fold, forecasts)
        return [seen_by(caller, job) for job in views]

    return await _in_batches(server, choose, describe, b"[", b"]")


async def _in_batches(
    server: Bridge,
    choose: Callable[[LabView], list[Job]],
    describe: Callable[[LabView, deque[Job]], list[object]],
    opening: bytes,
    closing: bytes,
) -> Response:
    """A long list is described and sent in batches, so that scheduling goes on and the client does not time out.

    `describe` takes a batch from the jobs that remain, and leaves out those that have ended meanwhile.
    """
    todo = deque[Job]()

    def first_batch(lab: LabView) -> bytes:
        todo.extend(choose(lab))
        return next_batch(lab)

    def next_batch(lab: LabView) -> bytes:
        return to_json(describe(lab, todo))[1:-1].encode()

    async def parts() -> AsyncIterator[bytes]:
        rate_limits.never_refuse()
        yield opening + first
        while todo:
            if part := await server.read(next_batch):
                yield b"," + part
        yield closing

    first = await server.read(first_batch)
    if not todo:
        return Response(opening + first + closing, media_type="application/json")
    return StreamingResponse(parts(), media_type="application/json")


async def _listing(server: Bridge, caller: Caller, rows: listing.Rows, cursor: str | None = None) -> Response:
    def write(batch: list[wire.Job]) -> bytes:
        return to_json([seen_by(caller, job) for job in batch])[1:-1].encode()

    parts = [await asyncio.to_thread(write, batch) async for batch in listing.batches(server, rows)]
    headers = {"X-Next-Cursor": cursor} if cursor else None
    return Response(b"[%b]" % b",".join(parts), headers=headers, media_type="application/json")


@router.get("/{id}/tasks", response_model=list[wire.Job])
async def list_tasks(
    server: Server, caller: Who, id: Id, limit: Annotated[int | None, Query(ge=1, le=100_000)] = None
) -> Response:
    """An array's tasks, by index. A limit keeps those that failed or run. A job that is no array is its one task."""
    target, store = await server.read(lambda lab: lab.jobs.find(id)), server.controller.store
    records = await asyncio.to_thread(store.tasks, target, limit) if isinstance(target, Array) else [target]
    return await _listing(server, caller, records)


@router.get("/{id}", response_model=wire.Job)
async def show_job(server: Server, caller: Who, id: Id, wait: LongPoll = 0) -> Response:
    """With `wait`, returns as soon as the job has ended, or the scheduler begins to hold it."""
    deadline, was_held = monotonic() + wait, True
    with server.watching(id) as changed:
        while True:
            job = await server.read(lambda lab: _view(lab, id))
            if job["ended"] or job["held_for_overruns"] > was_held or server.closing or monotonic() >= deadline:
                return reply(seen_by(caller, job))
            was_held = job["held_for_overruns"]
            await happens(changed, deadline - monotonic())


@router.post("/{id}/cancel", response_model=wire.Job)
async def cancel_job(server: Server, caller: Who, id: Id) -> Response:
    """A running job gets its notice and grace. A job that has ended is left as it is."""
    if await engine.cancel(server, caller, [id]):
        return reply(await server.read(partial(_view, id=id)))
    return reply(await server.change(lambda lab: jobs.cancel(lab.jobs, caller, id), lambda lab, _: _view(lab, id)))


@router.post("/cancel", response_model=list[wire.Job])
async def cancel_jobs(server: Server, caller: Who, body: CancelBody) -> Response:
    """Cancel several jobs at once. If one is unknown or not the caller's, none is cancelled."""
    controller = server.controller
    if engine.taking_submissions(server) and body.ids:
        await engine.known(server, str(body.ids[-1]))
    ids = await server.read(lambda lab: list(dict.fromkeys(lab.jobs.resolve_all([str(id) for id in body.ids]))))
    # Ended jobs are read off the controller's thread, or a long list of them would hold up scheduling.
    old = await server.read(lambda lab: [id for id in ids if id not in lab.jobs and id not in lab.jobs.arrays])
    ended = await asyncio.to_thread(lambda: {id: record for id in old if (record := controller.store.job(id))})
    for record in ended.values():
        caller.must_own(record, "cancel it")
    passed_on = await engine.cancel(server, caller, [id for id in ids if id not in ended])
    rest = [id for id in ids if id not in ended and id not in passed_on]
    shown = await server.change(
        lambda lab: jobs.cancel(lab.jobs, caller, *rest),
        lambda lab, targets: (
            {id: job_views.view(lab.jobs, target) for id, target in targets.items()}
            | {id: _view(lab, id) for id in passed_on}
        ),
    )
    shown |= {id: job_views.stored_view(record, controller.policy) for id, record in ended.items()}
    return reply([shown[id] for id in ids])


@router.post("/{id}/hold", response_model=wire.Job)
async def hold_job(server: Server, caller: Who, id: Id) -> Response:
    """It starts no attempt until it is released. A running attempt is not stopped."""
    return await _hold(server, caller, id, True)


@router.post("/{id}/release", response_model=wire.Job)
async def release_job(request: Request, server: Server, caller: Who, id: Id) -> Response:
    await _check_may_start(request, caller, id)
    return await _hold(server, caller, id, False)


async def _hold(server: Bridge, caller: Caller, id: int, held: bool) -> Response:
    if theirs := await engine.of(server, id):
        await engine.hold(server, theirs, caller, id, held)
        return reply(await server.read(partial(_view, id=id)))
    return reply(await server.change(lambda lab: jobs.hold(lab.jobs, caller, id, held), _view))


@router.patch("/{id}", response_model=wire.Job)
async def update_job(request: Request, server: Server, caller: Who, id: Id, body: UpdateBody) -> Response:
    """Change a queued job, or an array's queued tasks. Past attempts stay charged as they were."""
    await _check_may_start(request, caller, id)
    if theirs := await engine.of(server, id):
        await engine.update(server, theirs, caller, id, dict(body))
        return reply(await server.read(partial(_view, id=id)))
    return reply(await server.change(lambda lab: jobs.update(lab.jobs, caller, id, **dict(body)), _view))


async def _check_may_start(request: Request, caller: Caller, id: int) -> None:
    """Releasing or updating a job can make it run, so a server that runs only its owner's code checks here too."""
    if only_owner_submits(request) and not on_socket(request):
        user = await request.app.state.bridge.read(lambda lab: lab.jobs.sample(lab.jobs.find(id)).job.request.user)
        if not (is_root_or_server(request, user) or is_root_or_server(request, caller.name)):
            may_run_code(request, caller)


@router.get("/{id}/why", response_model=wire.Why)
async def explain_job(server: Server, caller: Who, id: Id) -> Response:
    return reply(await server.read(lambda lab: why(lab, lab.jobs.find(id))))
