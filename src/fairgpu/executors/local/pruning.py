"""Delete what finished jobs wrote. It is done with their owner's rights, since they chose what is there."""

import marshal
import os
from pathlib import Path

from fairgpu.executors.base import Finished
from fairgpu.executors.job_files import WORK
from fairgpu.executors.local.launching import Launcher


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
