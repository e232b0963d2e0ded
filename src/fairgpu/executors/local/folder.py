"""What a server must know of a state folder before it runs jobs in it."""

import fcntl
import os
import re
import secrets
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from fairgpu.errors import FairgpuError
from fairgpu.executors.job_files import WORK
from fairgpu.executors.local.layout import ATTEMPTS, CHECKPOINTS, ID
from fairgpu.executors.local.supervision import records


def identity(home: Path) -> str:
    """It survives moving the folder and renaming the host, but not sharing the folder with another machine."""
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
        with suppress(FileExistsError):  # a standby in this folder was quicker
            file.hardlink_to(draft)
        draft.unlink()
        records.sync_folder(str(home))
    return file.read_bytes()


def check_leftovers(home: Path, live: Container[tuple[int, int]]) -> int:
    """A database that was deleted, or restored from a backup, does not know all the jobs that left files here.

    Returns the highest id among them. A new job with such an id would inherit an exit status and a checkpoint.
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
    """A supervisor holds the lock on its attempt's folder for as long as it lives."""
    try:
        fcntl.flock(attempt, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
