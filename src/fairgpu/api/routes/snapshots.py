"""The routes under /v1/snapshots, which take uploads of a job's code."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import IO, Annotated

from fastapi import APIRouter, Header, Path, Request, Response
from starlette.requests import ClientDisconnect

from fairgpu import wire
from fairgpu.api.bridge import Server, reply
from fairgpu.api.identity import Submitter, Who
from fairgpu.api.rate_limits import metered
from fairgpu.errors import BadInput, FairgpuError
from fairgpu.snapshots.archive import MAX_BYTES, MAX_TAR
from fairgpu.units import format_size

IDLE_TIMEOUT = 60  # An upload is abandoned after this many seconds without data.

router = APIRouter(prefix="/v1/snapshots", tags=["snapshots"])
Digest = Annotated[str, Path(pattern="^[0-9a-f]{64}$", description="The SHA-256 of the tar, before compression")]
# Checking can take seconds, so it must not use the threads that read logs.
_CHECKERS = ThreadPoolExecutor(2, "snapshot")
_ARCHIVE = {
    "requestBody": {
        "required": True,
        "content": {"application/gzip": {"schema": {"type": "string", "format": "binary"}}},
    }
}


@router.get("/{digest}", response_model=wire.Upload)
async def find_snapshot(server: Server, caller: Who, digest: Digest) -> Response:
    """Say whether the caller has already uploaded this snapshot. If so, keep it for at least 15 more minutes."""
    size = await asyncio.to_thread(server.controller.executor.snapshots.hold, caller.name, digest)
    return reply(wire.Upload(digest=digest, size=size))


@router.put("/{digest}", response_model=wire.Upload, openapi_extra=_ARCHIVE)
async def upload_snapshot(
    server: Server, caller: Submitter, digest: Digest, request: Request, content_length: Annotated[int, Header(ge=0)]
) -> Response:
    """A gzipped tar in GNU's format, of files, folders and symbolic links. It is on disk before the reply."""
    if content_length > MAX_TAR:
        raise BadInput(f"a snapshot may hold {format_size(MAX_BYTES)}: leave out data and weights")
    store, stack = server.controller.executor.snapshots, ExitStack()
    try:
        draft = await asyncio.to_thread(stack.enter_context, store.draft(caller.name, content_length))
        await _receive(request, draft, content_length)
        await asyncio.wrap_future(_CHECKERS.submit(metered(store.keep), draft, digest))
    except OSError as error:
        raise FairgpuError(f"the server cannot store the snapshot ({error.strerror}): tell its administrator") from None
    finally:
        await asyncio.to_thread(stack.close)
    return reply(wire.Upload(digest=digest, size=content_length))


async def _receive(request: Request, draft: IO[bytes], size: int) -> None:
    chunks = request.stream()
    try:
        while chunk := await asyncio.wait_for(anext(chunks, b""), IDLE_TIMEOUT):
            if (size := size - len(chunk)) < 0:
                raise BadInput("the snapshot is longer than its Content-Length")
            await asyncio.to_thread(draft.write, chunk)
    except (ClientDisconnect, TimeoutError):
        raise BadInput("the snapshot did not arrive whole: send it again") from None
