"""The server's limit of open files. Each connection and each running attempt takes one."""

import errno
import os
import resource

from fairgpu.errors import BadInput

LEAST, PLENTY = 64, 65536


def raise_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < LEAST:
        raise BadInput(
            f"this process may open only {hard} files, and a server needs {LEAST} at the very least: "
            "raise `ulimit -Hn`, or LimitNOFILE in its unit, to 4096 or more"
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, PLENTY)), hard))


def check_room() -> None:
    """Raise OSError unless one more connection leaves some files for the database and the jobs."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    os.close(lowest_free := os.open("/", os.O_PATH))
    if lowest_free >= limit - max(limit // 8, 16):
        raise OSError(errno.EMFILE, f"the server is near its limit of {limit} open files")
