"""Where things lie in the state folder, and what a server must know of one before it runs jobs there.

    attempts/<job>.<attempt>/       records and logs, as in supervision/records.py
    id                              tells this state folder from any other
    snapshots/                      as in snapshots/store.py

The rest is in a user's `own_folder`: users/<uid>/ on a multi-user server, and otherwise the state folder itself.

    attempts/<job>.<attempt>/script/    the copy of the job's script
    checkpoints/<job>/                  its FAIRGPU_CHECKPOINT_DIR
    work/<job>/                         its unpacked snapshot
"""

import fcntl
import os
import re
import secrets
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from fairgpu.errors import FairgpuError
from fairgpu.executors.base import AttemptId
from fairgpu.executors.job_setup import WORK
from fairgpu.executors.local.supervision import records
from fairgpu.snapshots.store import SnapshotStore

ATTEMPTS, CHECKPOINTS, ID = "attempts", "checkpoints", "id"


def attempt_folder(root: Path, attempt: AttemptId) -> Path:
    return root / ATTEMPTS / f"{attempt.job}.{attempt.number}"


def checkpoint_folder(own_folder: Path, job: int) -> Path:
    return own_folder / CHECKPOINTS / str(job)


def work_folder(own_folder: Path, job: int | str) -> Path:
    return own_folder / WORK / str(job)


def snapshots_in(home: Path) -> SnapshotStore:
    return SnapshotStore(home / "snapshots")


def identity(home: Path) -> str:
    """The folder's id and the machine's. They survive a move or a new host name, but differ on another machine."""
    machine = ""
    with suppress(OSError):
        machine = Path("/etc/machine-id").read_text().strip()
    return f"{state_id(home).decode().strip()} {machine}"


def state_id(home: Path) -> bytes:
    file = home / ID
    if not file.exists():
        draft = home / f"id.{os.getpid()}"
        with os.fdopen(records.create(str(draft), os.O_TRUNC), "w") as new:
            print(secrets.token_hex(8), file=new, flush=True)
            os.fsync(new)
        with suppress(FileExistsError):  # A standby in the same folder was quicker.
            file.hardlink_to(draft)
        draft.unlink()
        records.sync_folder(str(home))
    return file.read_bytes()


def check_leftovers(home: Path, live: Container[tuple[int, int]]) -> int:
    """Return the highest job id that left files here, and raise if a job runs that the database does not know.

    A database that was deleted or restored may reuse such an id, and the new job would inherit an exit status and a
    checkpoint.
    """
    last = 0
    for folder in (*home.glob(f"{ATTEMPTS}/*"), *home.glob(f"{CHECKPOINTS}/*"), *home.glob(f"{WORK}/*")):
        if name := re.fullmatch(r"([0-9]{1,15})(?:\.([0-9]+))?", folder.name):
            last = max(last, int(name[1]))
            if name[2] and (int(name[1]), int(name[2])) not in live and _is_running(folder):
                raise FairgpuError(
                    f"job {name[1]} still runs and holds GPUs, but the database does not know that: was it deleted or "
                    f"replaced? Put it back, wait for the job, or stop the job with `echo > {folder / records.STOP}`"
                )
    return last


def _is_running(attempt: Path) -> bool:
    if (attempt / records.EXIT).exists():
        return False
    lock = os.open(attempt, os.O_RDONLY)
    try:
        return not try_lock(lock)
    finally:
        os.close(lock)


def try_lock(attempt: int) -> bool:
    """Try to lock an attempt's folder. That fails while its supervisor lives."""
    try:
        fcntl.flock(attempt, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
