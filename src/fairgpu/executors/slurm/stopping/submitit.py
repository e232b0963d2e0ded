"""submitit takes its signal for a timeout near the end of a job's time, and always if that is ten minutes or less.

It then fails a job that has no checkpoint method, or no timeouts left. Without the signal, such a job just runs again.
"""

import pickletools
import re
import shlex
import time
from contextlib import suppress

from fairgpu.executors.slurm.output import user_files
from fairgpu.executors.slurm.records import SlurmJob

_MOST_READ = 1 << 20
_NO_TIMEOUTS_LEFT = re.compile(rb"_timeout_countdown\x94?K\x00")


def would_give_up(job: SlurmJob, script: str) -> bool:
    command = re.search(r"(?m) -m submitit\.core\._submit (.{1,4096})$", script)
    if not command or not job.time_limit:
        return False
    if time.time() - (job.started or 0) < min(0.8 * job.time_limit, job.time_limit - 600) - 5:
        return False
    with suppress(ValueError, IndexError):
        array, _, index = job.id.partition("_")
        folder = shlex.split(command[1])[0].replace("%j", job.id).replace("%A", array).replace("%a", index)
        path = f"{folder.replace('%t', '0')}/{job.id}_submitted.pkl"
        head, size = user_files.read(job.user, path, 0, _MOST_READ)
        tail = head if size <= len(head) else user_files.read(job.user, path, size - 200, 200)[0]
        return not _may_checkpoint(head) or bool(_NO_TIMEOUTS_LEFT.search(tail[-200:]))
    return True


def _may_checkpoint(pickle: bytes) -> bool:
    """Only an object can, not a function. The pickle is the user's, so it is only looked at, and never loaded."""
    words = (value or op.name for op, value, _ in pickletools.genops(pickle) if op.name not in ("MEMOIZE", "FRAME"))
    if "function" not in words:
        return False
    name = ""
    for word in words:
        if word == "STACK_GLOBAL":
            break
        name = str(word)
    if name in ("_make_skeleton_class", "_class_setstate"):  # The class is in the pickle, with its methods and bases.
        return b"checkpoint" in pickle.lower()
    return next(words, "") == "EMPTY_TUPLE"
