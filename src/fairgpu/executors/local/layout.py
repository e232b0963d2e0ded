"""Where things lie in the state folder.

    attempts/<job>.<attempt>/       records and logs, as in supervision/records.py
    id                              tells this state folder from any other
    snapshots/                      as in snapshots/store.py

The rest is in a user's `own_folder`: users/<uid>/ on a multi-user server, and otherwise the state folder itself.

    attempts/<job>.<attempt>/script/    the copy of the job's script
    checkpoints/<job>/                  its FAIRGPU_CHECKPOINT_DIR
    work/<job>/                         its unpacked snapshot
"""

from pathlib import Path

from fairgpu.executors.base import AttemptId
from fairgpu.executors.job_files import WORK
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
