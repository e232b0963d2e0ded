"""The routes under /v1/jobs/{id}/logs."""

import asyncio
from time import monotonic
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Request, Response

from fairgpu.api.bridge import Bridge, Server, happens
from fairgpu.api.identity import Who, reads_all_logs
from fairgpu.api.routes.jobs import Id, LongPoll
from fairgpu.controller.lab import LabView
from fairgpu.controller.reported.commands import elsewhere
from fairgpu.errors import BadInput, Conflict, Forbidden
from fairgpu.executors.base import AttemptId, LogChunk
from fairgpu.executors.logs import has_gap
from fairgpu.state.callers import Caller
from fairgpu.store.records import JobRecord
from fairgpu.units import count

LOG_CHUNK = 1 << 20

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
Attempt = Annotated[int, Query(ge=1, lt=2**31)]
Rank = Annotated[int, Query(ge=0)]
Offset = Annotated[int, Query(ge=0, lt=2**62)]
_LOG = {
    "content": {"application/octet-stream": {}},
    "headers": {
        "X-Next-Offset": {"required": True, "schema": {"type": "integer"}},
        "X-End-Offset": {"required": True, "schema": {"type": "integer"}},
        "X-Attempts": {"required": True, "schema": {"type": "integer"}},
        "X-Complete": {"required": True, "schema": {"type": "boolean"}},
        "X-Gap": {"required": True, "schema": {"type": "boolean"}},
    },
}


class _Progress(NamedTuple):
    attempts: int
    over: bool
    unfollowed: str | None = None  # If no output is found, this error says where it is.


@router.get("/{id}/logs", response_class=Response, responses={200: _LOG})
async def read_logs(
    request: Request,
    server: Server,
    caller: Who,
    id: Id,
    attempt: Attempt,
    rank: Rank = 0,
    offset: Offset = 0,
    wait: LongPoll = 0,
) -> Response:
    """Up to 1 MiB of output. Ask again from X-Next-Offset until X-Complete is `true`.

    X-End-Offset is where the log ends so far, and X-Attempts is how many attempts have begun. If X-Gap is `true`,
    a line in brackets stands for lost output.
    """

    def progress(lab: LabView) -> _Progress:
        record = readable(lab, request, caller, id, rank)
        if attempt > (attempts := len(record.attempts)):
            return _Progress(attempts, over=record.job.ended is not None)
        return _Progress(attempts, record.attempts[attempt - 1].end is not None, _unfollowed(lab, record))

    deadline, pause = monotonic() + wait, 0.01
    with server.watching(id) as changed:
        state = first = await server.read(progress)
        while True:
            data, after, end = b"", offset, 0
            begun = attempt <= state.attempts
            if begun:  # The log is read after the attempt's state, so that its last line is never missed.
                read = server.controller.executor.read_log
                data, after, end = await asyncio.to_thread(read, AttemptId(id, attempt), rank, offset, LOG_CHUNK)
            if state.unfollowed and not end:
                raise Conflict(state.unfollowed)
            if data or state.over or state != first or server.closing or monotonic() >= deadline:
                break
            pause = min(2 * pause, 0.25)
            if await happens(changed, min(pause if begun else wait, deadline - monotonic())):
                state = await server.read(progress)
    headers = {
        "X-Next-Offset": str(after),
        "X-End-Offset": str(end),
        "X-Attempts": str(state.attempts),
        "X-Complete": "true" if state.over and not data else "false",
        "X-Gap": "true" if has_gap(LogChunk(data, after), offset) else "false",
        "X-Content-Type-Options": "nosniff",
    }
    return Response(data, headers=headers, media_type="application/octet-stream")


def readable(lab: LabView, request: Request, caller: Caller, id: int, rank: int) -> JobRecord:
    """Return the job, if the caller may read the log of this rank."""
    record = lab.jobs.record(id)
    if remedy := elsewhere(lab.jobs, id, "logs"):
        raise Conflict(remedy)
    caller.must_own(record, "read its logs")
    if (owner := record.job.request.user) != caller.name and not reads_all_logs(request, caller):
        raise Forbidden(f"the output of job {record.job.label} is {owner}'s own file: only they may read it")
    if rank >= record.job.request.nodes:
        raise BadInput(f"job {id} has {count(record.job.request.nodes, 'rank')}, counted from 0")
    return record


def _unfollowed(lab: LabView, record: JobRecord) -> str | None:
    command = lab.jobs.spelling.commands.get("logs")
    if not (command and record.job.watched) or record.payload.command:
        return None
    return (
        f"fairgpu only watches job {record.job.label}, and does not read its output. "
        f"Until soon after its end, `{command.format(record.payload.reference)}` names the file"
    )


@router.put("/{id}/logs/reader", status_code=204, response_class=Response)
async def hold_logs(server: Server, caller: Who, id: Id, attempt: Attempt = 1, offset: Offset = 0) -> None:
    """For the next 30 seconds, block the job rather than drop output of rank 0 after this offset."""
    await _hold(server, caller, id, attempt, offset)


@router.delete("/{id}/logs/reader", status_code=204, response_class=Response)
async def release_logs(server: Server, caller: Who, id: Id) -> None:
    """Stop blocking the job for a reader of its log."""
    await _hold(server, caller, id, None, None)


async def _hold(server: Bridge, caller: Caller, id: int, attempt: int | None, offset: int | None) -> None:
    def live_attempt(lab: LabView) -> int | None:
        job = lab.jobs.record(id).job
        if job.request.user != caller.name:
            raise Forbidden(f"job {job.label} belongs to {job.request.user}: only they may keep it waiting")
        return job.attempt.number if job.attempt else None

    if live := await server.read(live_attempt):
        unread = offset if attempt in (live, None) else 0
        await asyncio.to_thread(server.controller.executor.interactive.hold_log, AttemptId(id, live), unread)
