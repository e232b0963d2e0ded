"""/queue: waiting, running and ended jobs, filtered and in pages."""

import asyncio
from math import ceil
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import Query, Request, Response

from fairgpu import wire
from fairgpu.api.bridge import Bridge, Server
from fairgpu.controller.jobs import job_views
from fairgpu.controller.lab import LabView
from fairgpu.core.budgets import within
from fairgpu.store.records import JobRecord
from fairgpu.web import pages, state
from fairgpu.web.cache import cached

PAGE = 50
ENDED_SHOWN = 250
router = pages.router()
Filter = Annotated[str, Query(max_length=1000, pattern=r"^[^\x00]*$")]


@router.get("/queue")
async def show_queue(
    request: Request,
    server: Server,
    viewer: pages.Viewer,
    show: Literal["all", "waiting", "running", "ended"] = "all",
    search: Filter = "",
    user: Filter = "",
    budget: Filter = "",
    pool: Filter = "",
    page: Annotated[int, Query(ge=1)] = 1,
) -> Response:
    cluster, words = await state.current(request, server), search.casefold().split()

    def wanted(record: JobRecord) -> bool:
        asked = record.job.request
        return (
            user in ("", asked.user)
            and pool in ("", asked.pool, *asked.pools)
            and (not budget or within(asked.budget, budget))
            and (not words or _mentions(record, words))
        )

    def narrowed(records: list[JobRecord]) -> list[JobRecord]:
        return list(filter(wanted, records)) if words or user or budget or pool else records

    async def read_ended() -> list[JobRecord]:
        newest = server.controller.store.newest_jobs
        return await asyncio.to_thread(newest, ENDED_SHOWN, user or None, budget or None, ended=True)

    waiting = narrowed(cluster.queued + cluster.ineligible)
    running = narrowed(sorted((holder.record for holder in cluster.holders), key=lambda record: -record.job.id))
    ended = narrowed(await cached(request, ("ended", user, budget), read_ended)) if show == "ended" else []
    found = {"all": waiting + running, "waiting": waiting, "running": running, "ended": ended}[show]
    last_page = max(ceil(len(found) / PAGE), 1)
    page = min(page, last_page)  # The queue may have shrunk since the link was made.
    shown = found[(page - 1) * PAGE : page * PAGE]
    if show == "ended":
        jobs = [job_views.stored_view(record, server.controller.policy) for record in shown]
    else:
        jobs = await _live_views(request, server, shown)
    filters = {"show": show, "search": search, "user": user, "budget": budget, "pool": pool}

    def link(**changes: object) -> str:
        return "/queue?" + urlencode({key: value for key, value in (filters | changes).items() if value})

    return pages.page(
        request,
        "queue.html",
        cluster=cluster,
        jobs=jobs,
        counts={"all": len(waiting) + len(running), "waiting": len(waiting), "running": len(running), "ended": None},
        paging={"page": page, "last": last_page, "before": (page - 1) * PAGE, "total": len(found)},
        filters=filters,
        link=link,
        ended_shown=ENDED_SHOWN,
    )


def _mentions(record: JobRecord, words: list[str]) -> bool:
    job = record.job
    text = f"{job.id} {job.label} {record.name} {job.request.user} {job.request.budget}".casefold()
    return all(word in text for word in words)


async def _live_views(request: Request, server: Bridge, records: list[JobRecord]) -> list[wire.Job]:
    def views(lab: LabView) -> list[wire.Job]:
        return job_views.views(lab.jobs, (record.job for record in records if record.job.id in lab.jobs))

    return await cached(request, ("jobs", *(record.job.id for record in records)), lambda: server.read(views))
