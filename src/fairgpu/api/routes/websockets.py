"""The WebSockets into a job: /v1/jobs/{id}/terminal, /exec and /ports/{port}. docs/api.md has the protocols.

They are for the job's owner alone, since they act with the owner's files and secrets.
"""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, WebSocket, WebSocketDisconnect
from fastapi.security import HTTPBearer
from fastapi.websockets import WebSocketState

from fairgpu import wire
from fairgpu.api.bridge import Bridge
from fairgpu.api.execution import Execution, read_request
from fairgpu.api.identity import identify
from fairgpu.api.terminal import Attachment
from fairgpu.controller.jobs import job_views
from fairgpu.controller.reported.commands import elsewhere
from fairgpu.errors import BadInput, Conflict, FairgpuError, Forbidden, Unavailable
from fairgpu.executors.base import AttemptId
from fairgpu.executors.interactive import Connection, Interactive
from fairgpu.state.callers import Caller
from fairgpu.units import count

RECHECK = 2.0  # Credentials are checked again at this interval, in seconds, so that a revoked token loses access.

router = APIRouter(prefix="/v1/jobs")
Id = Annotated[int, Path(ge=0, lt=2**63)]


@router.websocket("/{id}/terminal")
async def attach_terminal(
    client: WebSocket,
    id: Id,
    attempt: Annotated[int, Query(ge=1, lt=2**31)] = 1,
    offset: Annotated[int, Query(ge=0, lt=2**62)] = 0,
) -> None:
    server: Bridge = client.app.state.bridge
    job = await _own_job(client, id)
    # A client that was disconnected still wants the rest of an ended job's log.
    if not job["terminal"] and not job["ended"]:
        raise BadInput(f"job {id} is not a shell, and has no terminal: `fairgpu logs -f {id}` follows its output")
    await client.accept()
    attachment = Attachment(client, server, job, attempt, offset)
    await _until_one_ends(client, attachment.show(), attachment.listen(), attachment.watch())


@router.websocket("/{id}/ports/{port}")
async def forward_port(client: WebSocket, id: Id, port: Annotated[int, Path(ge=1, le=65535)]) -> None:
    job = await _own_job(client, id)
    async with _interactive(client).port(_running_attempt(job), job["user"], port) as connection:
        await client.accept()
        await _until_one_ends(client, _from_job(connection, client), _to_job(client, connection))


@router.websocket("/{id}/exec")
async def run_command(client: WebSocket, id: Id, rank: Annotated[int, Query(ge=0)] = 0) -> None:
    job = await _own_job(client, id)
    if rank >= job["nodes"]:
        raise BadInput(f"job {id} has {count(job['nodes'], 'rank')}, counted from 0")
    attempt = _running_attempt(job)
    await client.accept()
    async with _closing(client), _interactive(client).exec(attempt, await read_request(client, rank)) as session:
        execution = Execution(client, session)
        await _until_one_ends(client, execution.show(), execution.listen(), execution.feed())


def _interactive(client: WebSocket) -> Interactive:
    server: Bridge = client.app.state.bridge
    return server.controller.executor.interactive


def _running_attempt(job: wire.Job) -> AttemptId:
    id = job["id"]
    if job["ended"]:
        raise Conflict(f"job {id} has ended ({job['state']}): `fairgpu logs {id}` shows what it printed")
    if job["state"] not in ("running", "stopping"):
        raise Unavailable(f"job {id} is {job['state']}, and not running yet: `fairgpu why {id}` says why")
    return AttemptId(id, len(job["attempts"]))


async def _own_job(client: WebSocket, id: int) -> wire.Job:
    # Any web page can open a WebSocket with the user's credentials, but browsers always send an Origin header.
    if "origin" in client.headers:
        raise Forbidden("a browser may not connect to a job: use `fairgpu attach`, `exec` or `forward`")
    caller = await _caller(client)
    server: Bridge = client.app.state.bridge
    job = await server.read(lambda lab: job_views.view(lab.jobs, lab.jobs.record(id)))
    if job["user"] != caller.name:
        if remedy := await server.read(lambda lab: elsewhere(lab.jobs, id, "connect")):
            raise Conflict(remedy)
        raise Forbidden(f"job {id} belongs to {job['user']}: only they may connect to it, not even an administrator")
    return job


async def _caller(client: WebSocket) -> Caller:
    # The rules for changes apply, which are stricter than those for reads.
    request = Request({**client.scope, "type": "http", "method": "POST"})
    return await identify(request, await HTTPBearer(auto_error=False)(request))


async def _until_one_ends(client: WebSocket, *work: Coroutine[Any, Any, None]) -> None:
    async def stay_allowed() -> None:
        while True:
            await asyncio.sleep(RECHECK)
            await _caller(client)

    tasks = [asyncio.create_task(each) for each in (*work, stay_allowed())]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    async with _closing(client):
        done.pop().result()


@asynccontextmanager
async def _closing(client: WebSocket) -> AsyncIterator[None]:
    """Close the WebSocket afterwards, giving any error's message as the reason."""
    code, reason = 1000, ""
    with suppress(OSError, WebSocketDisconnect):
        try:
            yield
        except FairgpuError as error:
            code, reason = 1011, str(error).encode("ascii", "replace")[:120].decode()  # A close frame holds no more.
        except RuntimeError:
            if client.application_state is not WebSocketState.DISCONNECTED:  # Two tasks may both find the client gone.
                raise
    with suppress(OSError, WebSocketDisconnect, RuntimeError):  # It may be closed already.
        await client.close(code, reason)


async def _from_job(connection: Connection, client: WebSocket) -> None:
    while data := await connection.read():
        await client.send_bytes(data)


async def _to_job(client: WebSocket, connection: Connection) -> None:
    while (message := await client.receive())["type"] == "websocket.receive":
        await (connection.write(data) if (data := message.get("bytes")) else connection.finish())
