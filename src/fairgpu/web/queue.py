"""/queue: waiting, running and ended jobs, filtered and in pages. An array is one row."""

import asyncio
from dataclasses import replace
from datetime import UTC, date, datetime, time
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import Query, Request, Response

from fairgpu import wire
from fairgpu.api import listing
from fairgpu.api.bridge import Bridge, Server
from fairgpu.controller.jobs import job_views
from fairgpu.controller.lab import LabView
from fairgpu.core.budgets import within
from fairgpu.store import history
from fairgpu.store.records import JobRecord
from fairgpu.text import caseless
from fairgpu.units import DAY, SECOND
from fairgpu.web import pages
from fairgpu.web.cache import cached
from fairgpu.web.state import current
from fairgpu.web.tasks import PAGE, paging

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
    state: Literal["", "succeeded", "failed", "cancelled", "preempted"] = "",
    since: date | Literal[""] = "",
    until: date | Literal[""] = "",
    page: Annotated[int, Query(ge=1)] = 1,
    cursor: Filter = "",
) -> Response:
    cluster, words, fold = await current(request, server), caseless(search).split(), not history.names_tasks(search)
    filters = {"show": show, "search": search, "user": user, "budget": budget, "pool": pool}
    of_ended = {"state": state, "since": str(since), "until": str(until)}
    if any(of_ended.values()):
        filters["show"] = show = "ended"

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

    def link(**changes: object) -> str:
        kept = filters | of_ended if changes.get("show", show) == "ended" else filters
        return "/queue?" + urlencode({key: value for key, value in (kept | changes).items() if value})

    waiting = narrowed(cluster.waiting)
    running = narrowed(sorted((holder.record for holder in cluster.holders), key=lambda record: -record.job.id))
    if show == "ended":
        query = history.Search(state or "ended", words=search, user=user, budget=budget, pool=pool, fold=fold)
        query = replace(query, since=_start(since) if since else None, until=_start(until) + DAY if until else None)
        listed = await _ended(request, server, query, cursor)
    else:
        found = {"all": waiting + running, "waiting": waiting, "running": running}[show]
        listed = await _live(request, server, found, page, fold, show == "waiting")
    return pages.page(
        request,
        "queue.html",
        200,
        cluster=cluster,
        counts={"all": len(waiting) + len(running), "waiting": len(waiting), "running": len(running), "ended": None},
        filters=filters | of_ended,
        link=link,
        **listed,
    )


def _start(day: date) -> int:
    return round(datetime.combine(day, time(), UTC).timestamp()) * SECOND


def _mentions(record: JobRecord, words: list[str]) -> bool:
    """An id must be given whole, or 7 would find job 17."""
    job = record.job
    ids = (str(job.id),) if job.array is None else (str(job.id), job.label, str(job.array), f"{job.array}_")
    text = caseless(f"{record.name} {job.request.user} {job.request.budget}")
    return all(word in text or word in ids for word in words)


async def _ended(request: Request, server: Bridge, search: history.Search, cursor: str) -> dict[str, object]:
    def read() -> tuple[history.Page, list[str]]:
        with server.controller.store.reading() as db:
            users = history.users(db)
        return history.find(server.controller.store, search, PAGE, cursor), users

    async def describe() -> dict[str, object]:
        page, users = await asyncio.to_thread(read)
        return {"jobs": await listing.describe(server, page.rows), "users": users, "cursor": cursor, "next": page.next}

    return await cached(request, ("ended", search, cursor), describe)


async def _live(
    request: Request, server: Bridge, found: list[JobRecord], page: int, fold: bool, only_waiting: bool
) -> dict[str, object]:
    firsts: dict[int, int] = {}  # For each row's job or array, this has the first job that was found.
    for record in found:
        firsts.setdefault((fold and record.job.array) or record.job.id, record.job.id)
    where = paging(page, len(firsts))
    shown = dict(list(firsts.items())[where["before"] :][:PAGE])

    def views(lab: LabView) -> list[wire.Job]:
        if only_waiting:  # An array's row then describes its waiting tasks, even if others run.
            return job_views.views(lab.jobs, (lab.jobs[id].job for id in shown.values() if id in lab.jobs), fold)
        forecasts: job_views.Forecasts = {}
        targets = (lab.jobs.get(id) or lab.jobs.arrays.get(id) for id in shown)
        return [job_views.view(lab.jobs, target, forecasts) for target in targets if target]

    jobs = await cached(request, ("jobs", only_waiting, *shown.items()), lambda: server.read(views))
    return {"jobs": jobs, "users": [], "firsts": shown, "paging": where}
