"""Waits for a job to end, and reads its output across attempts. Both survive a restart of the server."""

import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

from fairgpu.client.arguments import job_path
from fairgpu.client.transport import Transport, until_answered
from fairgpu.errors import NotFound
from fairgpu.units import count

if TYPE_CHECKING:
    from fairgpu.wire import Job
else:
    Job = dict  # An annotation in quotes would make NamedTuple start the compiler, which slows every command.

LONG_POLL = 30.0
REFRESH = 2.0  # While output is followed, the job's record is fetched again after this many seconds.
_GAP = rb"\n\[fairgpu: ([^\n]*)\]\n"


class Step(NamedTuple):
    """One piece of an attempt's output, with the job as it was last seen."""

    job: Job
    attempt: int  # The attempt may not have begun yet.
    data: bytes  # This may be empty.
    last: bool  # The attempt has no more output.
    offset: int  # The attempt's log has been read up to here.
    gap: str | None  # This says what output is missing here.


def get_job(transport: Transport, id: int | str, wait: float | None = None) -> Job:
    return cast("Job", transport.call("GET", job_path(id), has="attempts", query={"wait": wait}))


def get_tasks(transport: Transport, id: int | str, limit: int | None = None) -> list[Job]:
    tasks: list[Job] = transport.call("GET", f"{job_path(id)}/tasks", has="attempts", many=True, query={"limit": limit})
    return tasks


def until_ended(
    transport: Transport,
    job: Job,
    timeout: float | None = None,
    tell: Callable[[bool], None] | None = None,
    watch: Callable[[Job], None] = lambda _: None,
) -> Job:
    deadline = None if timeout is None else time.monotonic() + timeout
    while not job["ended"]:
        watch(job)
        left = LONG_POLL if deadline is None else deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError(f"job {job['id']} is still {job['state']} after {timeout:g} seconds")
        job = until_answered(partial(get_job, transport, job["id"], round(min(left, LONG_POLL), 3)), deadline, tell)
    return job


def read_output(
    transport: Transport,
    job: Job,
    attempt: int | None,
    rank: int,
    follow: bool,
    tell: Callable[[bool], None] | None = None,
) -> Iterator[Step]:
    """Yield one attempt's output, or every attempt's in order. For an array, do so for each task in turn."""
    if job["tasks"]:
        for task in get_tasks(transport, job["id"]):
            if len(task["attempts"]) >= (attempt or 1) or (follow and not task["ended"]):
                yield from read_output(transport, task, attempt, rank, follow, tell)
        return
    begun = len(job["attempts"])
    if attempt is not None and attempt > begun and (job["ended"] or not follow):
        raise NotFound(f"job {job['id']} has no attempt {attempt}: it has had {count(begun, 'attempt')}")
    number, offset, refreshed = 1 if attempt is None else attempt, 0, time.monotonic()
    # Without `follow`, stop at the first end seen, since a job may write faster than we read.
    stop_at: int | None = None
    while True:
        read = partial(_read, transport, job["id"], number, rank, offset, REFRESH if follow else None)
        data, offset, end, complete, gap = until_answered(read, tell=tell) if follow else read()
        stop_at = end if stop_at is None else stop_at
        finished = complete or (not follow and (not (data or gap) or offset >= stop_at))
        if not data or finished or number > len(job["attempts"]) or time.monotonic() > refreshed + REFRESH:
            refresh = partial(get_job, transport, job["id"])
            job, refreshed = until_answered(refresh, tell=tell) if follow else refresh(), time.monotonic()
        yield Step(job, number, data, finished, offset, gap)
        if finished:
            if attempt is not None or (number >= len(job["attempts"]) and (job["ended"] or not follow)):
                return
            number, offset, stop_at = number + 1, 0, None


def only_data(steps: Iterator[Step]) -> Iterator[bytes]:
    for step in steps:
        if step.gap:
            import logging

            logging.getLogger("fairgpu").warning("%s", step.gap)
        if step.data:
            yield step.data


def _read(
    transport: Transport, id: int, attempt: int, rank: int, offset: int, wait: float | None
) -> tuple[bytes, int, int, bool, str | None]:
    query = {"attempt": attempt, "rank": rank, "offset": offset, "wait": wait}
    reply = transport.request("GET", f"/jobs/{id:d}/logs", query, b"", {})
    next_offset, end = (reply.headers.get(name, "") for name in ("x-next-offset", "x-end-offset"))
    if not all(offset.isdecimal() and len(offset) < 20 for offset in (next_offset, end)):
        raise transport.not_fairgpu(f"HTTP {reply.status}")
    data, gap = reply.body, None
    if reply.headers.get("x-gap") == "true" and (note := re.search(_GAP, data)):
        data = data.replace(note[0], b"")
        gap = f"The output of job {id}, attempt {attempt}, has a gap: {note[1].decode(errors='replace')}."
    return data, int(next_offset), int(end), reply.headers.get("x-complete") == "true", gap
