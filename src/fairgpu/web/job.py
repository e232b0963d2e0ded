"""/jobs/{id}: one job, why it waits, its attempts and its log."""

import asyncio
from typing import Annotated

from fastapi import Query, Request, Response

from fairgpu import wire
from fairgpu.api.bridge import Server
from fairgpu.api.identity import seen_by
from fairgpu.api.routes.jobs import Id
from fairgpu.controller.jobs import job_views
from fairgpu.controller.jobs.why import why
from fairgpu.controller.lab import Lab
from fairgpu.executors.base import AttemptId, Executor
from fairgpu.web import pages, timeline
from fairgpu.web.shared import shared

TAIL = 256 << 10  # how much of a long log is shown
router = pages.router()


@router.get("/jobs/{id}")
async def show_job(
    request: Request,
    server: Server,
    viewer: pages.Viewer,
    id: Id,
    attempt: Annotated[int | None, Query(ge=1)] = None,
    rank: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    def story(lab: Lab) -> tuple[wire.Job, wire.Why]:
        record = lab.find(id)
        return job_views.view(lab, record), why(lab, record)

    job, reasons = await shared(request, ("job", id), lambda: server.read(story))
    owned, attempts, log = viewer.admin or viewer.name == job["user"], len(job["attempts"]), None
    if owned and attempts:
        which, rank = AttemptId(id, min(attempt or attempts, attempts)), min(rank, job["nodes"] - 1)
        offset = await asyncio.to_thread(_near_the_end, server.controller.executor, which, rank)
        log = {"attempt": which.number, "rank": rank, "offset": offset}
    spans = timeline.spans(job, server.controller.clock.now())
    return pages.page(request, "job.html", job=seen_by(viewer, job), why=reasons, owned=owned, log=log, spans=spans)


def _near_the_end(executor: Executor, attempt: AttemptId, rank: int) -> int:
    return max(executor.read_log(attempt, rank, 0, 0).end - TAIL, 0)
