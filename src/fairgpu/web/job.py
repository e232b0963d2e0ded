"""/jobs/{id}: one job, why it waits, its attempts and its log."""

import asyncio
from typing import Annotated, NamedTuple

from fastapi import Query, Request, Response
from markupsafe import Markup

from fairgpu import charts, wire
from fairgpu.api.bridge import Server
from fairgpu.api.identity import reads_all_logs, seen_by
from fairgpu.api.routes.jobs import Id
from fairgpu.controller.jobs import job_views
from fairgpu.controller.jobs.why import why
from fairgpu.controller.lab import LabView
from fairgpu.controller.reported.commands import elsewhere
from fairgpu.executors.base import AttemptId
from fairgpu.web import pages
from fairgpu.web.cache import cached
from fairgpu.web.filters import moment

TAIL = 256 << 10  # Only this many bytes at the end of a long log are shown.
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
    def story(lab: LabView) -> tuple[wire.Job, wire.Why, str | None]:
        record = lab.jobs.find(id)
        return job_views.view(lab.jobs, record), why(lab, record), elsewhere(lab.jobs, id, "logs")

    job, reasons, other_log = await cached(request, ("job", id), lambda: server.read(story))
    owned, attempts, log = viewer.admin or viewer.name == job["user"], len(job["attempts"]), None
    may_read = viewer.name == job["user"] or reads_all_logs(request, viewer)
    if may_read and attempts and not other_log:
        which, rank = AttemptId(id, min(attempt or attempts, attempts)), min(rank, job["nodes"] - 1)
        end = (await asyncio.to_thread(server.controller.executor.read_log, which, rank, 0, 0)).end
        log = {"attempt": which.number, "rank": rank, "offset": max(end - TAIL, 0)}
    spans = timeline(job, server.controller.clock.now())
    shown = seen_by(viewer, job)
    rights = {"owned": owned and not other_log, "may_read": may_read}
    return pages.page(request, "job.html", job=shown, why=reasons, log=log, other_log=other_log, spans=spans, **rights)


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
