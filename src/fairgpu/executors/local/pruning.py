"""Delete what finished jobs wrote. It is done with their owner's rights, since they chose what is there."""

import marshal
import os
import select
import time
from pathlib import Path

from fairgpu.executors.base import Finished
from fairgpu.executors.job_files import WORK
from fairgpu.executors.local.launching import Launcher

PATIENCE = 600.0  # its owner can suspend a deletion, and must not hold up everyone else's for ever


def order_removal(launcher: Launcher, home: Path, job: Finished) -> int:
    """Returns a pipe whose last line will be `done`, or else a complaint."""
    own = launcher.own_folder(home, job.user)
    paths = [own / "checkpoints" / str(job.id), own / WORK / str(job.id)]
    if launcher.multi_user:  # the copies of its script
        paths += [own / "attempts" / f"{job.id}.{number}" for number in range(1, job.attempts + 1)]
    complaints, theirs = os.pipe()
    handed = (os.open(os.devnull, os.O_RDONLY), theirs, os.memfd_create("orders"), os.open("/", os.O_RDONLY))
    try:
        os.write(handed[2], marshal.dumps({"remove": [os.fsencode(path) for path in paths]}))
        launcher.order(job.user, handed)
    except OSError:
        os.close(complaints)
        raise
    finally:
        for fd in handed:
            os.close(fd)
    return complaints


def await_removal(complaints: int) -> None:
    """Takes over the pipe, and raises OSError unless all was deleted."""
    deadline, heard, poller = time.monotonic() + PATIENCE, b"", select.poll()
    with os.fdopen(complaints, "rb", buffering=0) as pipe:
        poller.register(pipe, select.POLLIN)
        while True:
            if (left := deadline - time.monotonic()) <= 0 or not poller.poll(left * 1000):
                raise TimeoutError
            if not (more := pipe.read(4096)):
                break
            heard = (heard + more)[-1000:]
    if (last_line := heard.decode(errors="replace").strip().rpartition("\n")[2]) != "done":
        raise OSError(last_line or "the deletion was killed")
