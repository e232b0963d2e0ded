"""Describes jobs that were read from the database, as they are now."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from functools import partial

from fairgpu import wire
from fairgpu.api import rate_limits
from fairgpu.api.bridge import Bridge
from fairgpu.controller.jobs import job_views
from fairgpu.controller.lab import LabView
from fairgpu.core.policy import Policy
from fairgpu.store.history import Folded
from fairgpu.store.records import JobRecord

BATCH = 500  # jobs
Rows = Sequence[JobRecord | Folded]


async def batches(server: Bridge, rows: Rows) -> AsyncIterator[list[wire.Job]]:
    """The controller's thread describes only what is unfinished, and a batch at a time, so that scheduling goes on."""
    rate_limits.never_refuse()
    forecasts: job_views.Forecasts = {}
    for start in range(0, len(rows), BATCH):
        batch = rows[start : start + BATCH]
        targets = (row.array if isinstance(row, Folded) else row.job for row in batch)
        unfinished = [target.id for target in targets if target.ended is None]
        current = await server.read(partial(_current, unfinished, forecasts)) if unfinished else {}
        yield await asyncio.to_thread(_with_ended, batch, current, server.controller.policy)


async def describe(server: Bridge, rows: Rows) -> list[wire.Job]:
    return [job async for batch in batches(server, rows) for job in batch]


def _current(ids: list[int], forecasts: job_views.Forecasts, lab: LabView) -> dict[int, wire.Job]:
    job_views.renew(lab.jobs, forecasts)
    return {id: job_views.view(lab.jobs, lab.jobs.find(id), forecasts) for id in ids}


def _with_ended(rows: Rows, current: dict[int, wire.Job], policy: Policy) -> list[wire.Job]:
    return [
        current.get(row.array.id)
        or job_views.array_view(row.array, row.sample, job_views.stored_view(row.sample, policy))
        if isinstance(row, Folded)
        else current.get(row.job.id) or job_views.stored_view(row, policy)
        for row in rows
    ]
