"""/jobs/{id}: one job, why it waits, its attempts and its log."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, NamedTuple

from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse
from markupsafe import Markup

from fairgpu import charts, wire
from fairgpu.api import rate_limits
from fairgpu.api.bridge import Server
from fairgpu.api.identity import reads_all_logs, seen_by
from fairgpu.api.routes.jobs import Id
from fairgpu.api.routes.logs import LOG_CHUNK, Rank, readable
from fairgpu.controller.jobs import job_views
from fairgpu.controller.jobs.why import why
from fairgpu.controller.lab import LabView
from fairgpu.controller.reported.commands import elsewhere
from fairgpu.errors import NotFound, Unavailable
from fairgpu.executors.base import AttemptId
from fairgpu.units import count
from fairgpu.web import pages, tasks
from fairgpu.web.cache import cached
from fairgpu.web.filters import moment

router = pages.router()
AttemptOrAll = Annotated[int, Query(ge=0)]  # 0 means all of them.


@router.get("/jobs/{id}")
async def show_job(
    request: Request,
    server: Server,
    viewer: pages.Viewer,
    id: Id,
    chosen: tasks.Chosen,
    attempt: AttemptOrAll = 0,
    rank: Rank = 0,
) -> Response:
    def story(lab: LabView) -> tuple[wire.Job, wire.Why, str | None]:
        record = lab.jobs.find(id)
        return job_views.view(lab.jobs, record), why(lab, record), elsewhere(lab.jobs, id, "logs")

    job, reasons, other_log = await cached(request, ("job", id), lambda: server.read(story))
    owned, attempts, log = viewer.admin or viewer.name == job["user"], len(job["attempts"]), None
    may_read = viewer.name == job["user"] or reads_all_logs(request, viewer)
    if may_read and attempts and not other_log:
        log = {"attempt": min(attempt, attempts), "rank": min(rank, job["nodes"] - 1)}
    spans = timeline(job, server.controller.clock.now())
    shown, listed = seen_by(viewer, job), await tasks.listed(request, server, job, chosen)
    rights = {"owned": owned and not other_log, "may_read": may_read}
    return pages.page(
        request, "job.html", job=shown, tasks=listed, why=reasons, log=log, other_log=other_log, spans=spans, **rights
    )


@router.get("/jobs/{id}/log")
async def download_log(
    request: Request, server: Server, viewer: pages.Viewer, id: Id, attempt: AttemptOrAll = 0, rank: Rank = 0
) -> Response:
    """Send what is kept of the output as it was written, with a heading for each attempt if there are several."""

    def look_up(lab: LabView) -> tuple[str, int]:
        record = readable(lab, request, viewer, id, rank)
        return record.job.label, len(record.attempts)

    label, attempts = await server.read(look_up)
    if attempt > attempts:
        raise NotFound(f"job {label} has no attempt {attempt}: it has had {count(attempts, 'attempt')}")
    numbers, read = [attempt] if attempt else range(1, attempts + 1), server.controller.executor.read_log

    async def parts() -> AsyncIterator[bytes]:
        rate_limits.never_refuse()  # It is too late for a refusal once the reply has begun.
        for number in numbers:
            if len(numbers) > 1:
                yield b"%b--- attempt %d ---\n" % (b"\n" if number > 1 else b"", number)
            which, offset = AttemptId(id, number), 0
            end = (await asyncio.to_thread(read, which, rank, 0, 0)).end  # A job may write faster than this is sent.
            while offset < end:
                data, offset, _ = await asyncio.to_thread(read, which, rank, offset, min(end - offset, LOG_CHUNK))
                if not data:  # Breaking the connection tells the browser that the file is not whole.
                    raise Unavailable(f"the log of job {label} could not be read to its end")
                yield data

    name = f"job-{label}" + (f"-attempt-{attempt}" if attempt else "") + (f"-rank-{rank}" if rank else "")
    headers = {"Content-Disposition": f'attachment; filename="{name}.log"'}
    return StreamingResponse(parts(), headers=headers, media_type="application/octet-stream")


SHORTEST = 0.004  # Each span gets at least this part of the width, so that a brief one can be seen.


class Span(NamedTuple):
    attempt: wire.Attempt | None  # None for a wait
    start: str
    length: int
    bar: Markup


def timeline(job: wire.Job, now: int) -> list[Span]:
    """Draw the job's waits and attempts, all on the same scale."""
    first, last = moment(job["submitted"]), moment(job["ended"]) if job["ended"] else now
    found: list[Span] = []

    def add(attempt: wire.Attempt | None, start: str, parts: list[tuple[int, str]]) -> None:
        length = sum(time for time, _ in parts)
        if attempt or length >= 1000 or not job["attempts"]:
            whole = max(last - first, 1)
            stretch = max(whole * SHORTEST / (length or 1), 1)
            drawn = [(time * stretch, paint) for time, paint in parts]
            bar = charts.bar([(moment(start) - first, "blank"), *drawn], whole * (1 + SHORTEST))
            found.append(Span(attempt, start, length, bar))

    queued: str | None = job["submitted"]
    for attempt in job["attempts"]:
        if queued:
            add(None, queued, [(moment(attempt["start"]) - moment(queued), "spare")])
        add(attempt, attempt["start"], _phases(attempt, last))
        queued = attempt["end"]
    if queued:
        add(None, queued, [(last - moment(queued), "spare")])
    return found


def _phases(attempt: wire.Attempt, now: int) -> list[tuple[int, str]]:
    start, end = moment(attempt["start"]), moment(attempt["end"]) if attempt["end"] else now
    notice = min(moment(attempt["notice"]), end) if attempt["notice"] else end
    exposed = min(moment(attempt["protected_until"] or attempt["start"]), notice)
    return [(exposed - start, "received"), (notice - exposed, "surplus"), (end - notice, "shortfall")]
