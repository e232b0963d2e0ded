"""The list of tasks on an array's page."""

import asyncio
from math import ceil
from typing import Annotated, NamedTuple

from fastapi import Depends, Query, Request

from fairgpu import wire
from fairgpu.api import listing
from fairgpu.api.bridge import Bridge
from fairgpu.store import history
from fairgpu.web.cache import cached

PAGE = 50


class Choice(NamedTuple):
    state: wire.State | None
    page: int


async def _choice(state: wire.State | None = None, page: Annotated[int, Query(ge=1)] = 1) -> Choice:
    return Choice(state, page)


Chosen = Annotated[Choice, Depends(_choice)]


class Listed(NamedTuple):
    jobs: list[wire.Job]
    state: wire.State | None
    paging: dict[str, int]


async def listed(request: Request, server: Bridge, job: wire.Job, choice: Choice) -> Listed | None:
    if not (tally := job["tasks"]):
        return None
    where = paging(choice.page, tally["counts"][choice.state] if choice.state else tally["total"])

    async def read() -> list[wire.Job]:
        store = server.controller.store
        found = await asyncio.to_thread(history.tasks, store, job["id"], choice.state, where["before"], PAGE)
        return await listing.describe(server, found)

    return Listed(await cached(request, ("tasks", job["id"], choice.state, where["page"]), read), choice.state, where)


def paging(page: int, total: int) -> dict[str, int]:
    last = max(ceil(total / PAGE), 1)
    page = min(page, last)  # The list may have shrunk since the link was made.
    return {"page": page, "last": last, "before": (page - 1) * PAGE, "total": total}
