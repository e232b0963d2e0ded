"""A job's files, as both executors keep them: its unpacked snapshot, and what is left once it is pruned."""

import os
import secrets
from importlib.resources import files
from pathlib import Path
from typing import IO

from fairgpu.errors import NotFound
from fairgpu.executors.base import Launch
from fairgpu.snapshots.store import SnapshotStore

WORK = "work"  # <WORK>/<job id>/<FILES> is the folder in which a job with a snapshot runs
FILES = "files"  # as in unpack.sh
LOST_SNAPSHOT = "Its snapshot is no longer on the server: submit it again."
PRUNED = "pruned"  # in the folder of a job's first attempt

_UNPACK = files(__package__).joinpath("unpack.sh").read_text()
_EPITAPH = b"[fairgpu: this log was deleted, with the job's checkpoints, under the server's `retention`]\n"


def open_snapshot(snapshots: SnapshotStore, launch: Launch) -> IO[bytes]:
    """A resubmitted job runs where the first was unpacked, so it needs no archive unless that copy was trimmed."""
    assert launch.payload.snapshot
    try:
        return snapshots.open_for(launch.user, launch.payload.snapshot, launch.id.job, launch.folders)
    except NotFound:
        if launch.first_job is None:
            raise
        return Path(os.devnull).open("rb")


def unpack_command(work: str) -> list[str]:
    return ["/bin/sh", "-c", _UNPACK, "unpack", work, secrets.token_hex(8)]


def prune_logs(attempts: list[Path]) -> None:
    """The last step for a job. Its folders stay, as proof that these attempts were made and this id was used."""
    for attempt in attempts:
        segments = list(attempt.rglob("log.*"))
        for segment in segments:
            segment.unlink(missing_ok=True)
        for folder in {segment.parent for segment in segments}:
            (folder / "log.0").write_bytes(_EPITAPH)
    attempts[0].mkdir(mode=0o750, parents=True, exist_ok=True)
    (attempts[0] / PRUNED).touch()
