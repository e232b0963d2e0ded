"""Uploads a folder as a snapshot, unless the server has it. This is a file of its own as packing is slow to import."""

import time
from collections.abc import Sequence
from functools import partial

from fairgpu.client.address import Local
from fairgpu.client.transport import Transport, until_answered
from fairgpu.errors import NotFound
from fairgpu.snapshots.pack import check_frozen, check_program, pack


def upload(
    transport: Transport, folder: str, program: str, retry_for: float, dry_run: bool, words: Sequence[str] = ()
) -> str:
    """Return the snapshot's digest, after checking that the command's `program` and `words` will work from it."""
    address = transport.address
    packed = pack(folder, leave_out=address.home if isinstance(address, Local) else None)
    check_program(packed, folder, program)
    check_frozen(packed, folder, words)
    path = f"/snapshots/{packed.digest}"
    if dry_run:
        return packed.digest
    try:
        transport.call("GET", path, has="digest")
    except NotFound:
        put = partial(transport.request, "PUT", path, {}, packed.compressed(), {"Content-Type": "application/gzip"})
        until_answered(put, time.monotonic() + retry_for)
    return packed.digest
