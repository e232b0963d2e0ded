"""Delete what finished jobs wrote. It is done with their owner's rights, since they chose what is there."""

import os
import select
import time
from pathlib import Path

from fairgpu.executors.base import Finished
from fairgpu.executors.local import layout, orders
from fairgpu.executors.local.launching import Launcher
from fairgpu.executors.local.spawn import spawn_helper

PATIENCE = 600.0  # its owner can suspend a deletion, and must not hold up everyone else's for ever


def order_removal(launcher: Launcher, home: Path, job: Finished) -> int:
    """Returns a pipe whose last line will be `done`, or else a complaint."""
    own = launcher.own_folder(home, job.user)
    paths = [layout.checkpoint_folder(own, job.id), layout.work_folder(own, job.id)]
    if launcher.multi_user:  # the copies of its script
        paths += [layout.attempt_folder(own, attempt) for attempt in job.attempt_ids]
    return spawn_helper(launcher, job.user, orders.to_remove(paths))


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
