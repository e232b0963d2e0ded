"""/v1/snapshots"""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Header, Path, Request, Response
from starlette.requests import ClientDisconnect

from fairgpu import wire
from fairgpu.api.bridge import Server, reply
from fairgpu.api.identity import Who
from fairgpu.errors import BadInput
from fairgpu.snapshots.archive import MAX_BYTES, MAX_TAR
from fairgpu.units import format_size

PREFIX = "/v1/snapshots"
SILENCE = 60  # seconds after which an upload is given up

router = APIRouter(prefix=PREFIX, tags=["snapshots"])
Digest = Annotated[str, Path(pattern="^[0-9a-f]{64}$", description="The SHA-256 of the tar, before compression")]
_ARCHIVE = {"requestBody": {"required": True, "content": {"application/gzip": {}}}}


@router.get("/{digest}", response_model=wire.Upload)
async def find_snapshot(server: Server, caller: Who, digest: Digest) -> Response:
    """Whether the caller has uploaded it already. If so, it is kept for at least another 15 minutes."""
    size = await asyncio.to_thread(server.controller.executor.snapshots.hold, caller.name, digest)
    return reply(wire.Upload(digest=digest, size=size))


@router.put("/{digest}", response_model=wire.Upload, openapi_extra=_ARCHIVE)
async def upload_snapshot(
    server: Server, caller: Who, digest: Digest, request: Request, content_length: Annotated[int, Header(ge=0)]
) -> Response:
    """A gzipped tar in GNU's format, of files, folders and symbolic links. It is on disk before the reply."""
    if content_length > MAX_TAR:
        raise BadInput(f"a snapshot may hold {format_size(MAX_BYTES)}: leave out data and weights")
    store, chunks = server.controller.executor.snapshots, request.stream()
    with store.draft(caller.name, content_length) as draft:
        try:
            while chunk := await asyncio.wait_for(anext(chunks, b""), SILENCE):
                if draft.tell() + len(chunk) > content_length:
                    raise BadInput("the snapshot is longer than its Content-Length")
                await asyncio.to_thread(draft.write, chunk)
        except (ClientDisconnect, TimeoutError):
            raise BadInput("the snapshot did not arrive whole: send it again") from None
        await asyncio.to_thread(store.keep, draft, digest)
    return reply(wire.Upload(digest=digest, size=content_length))
