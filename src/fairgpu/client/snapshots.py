"""Send a folder to the server, unless it has those very files already."""

import time
from collections.abc import Sequence
from functools import partial

from fairgpu.client.address import Local
from fairgpu.client.transport import Transport, patiently
from fairgpu.errors import NotFound
from fairgpu.snapshots.pack import check_frozen, check_program, pack


def upload(
    transport: Transport, folder: str, program: str, patience: float, dry_run: bool, words: Sequence[str] = ()
) -> str:
    """Returns the digest. The `program` and the `words` of the command must suit the snapshot."""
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
        patiently(put, time.monotonic() + patience)
    return packed.digest
