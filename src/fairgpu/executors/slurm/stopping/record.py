"""A stop's folder. The server writes the order once, and only the process that holds the lock writes the progress."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from fairgpu.executors.logs import replace_file

ORDER, PROGRESS, LOCK, LOG = "order", "progress", "lock", "log"


@dataclass(frozen=True)
class Order:
    reference: str
    restarts: int  # Only the run with this restart count is stopped.
    grace: float
    reason: str
    saves_at_notice: bool
    output: str  # This is the path of the record of the run's output.


@dataclass
class Progress:
    requeue: bool | None = None  # Whether the job may run again. It is decided before Slurm's own flag is changed.
    guarded: bool = False  # The conditions of its dependants may need to be restored.
    noticed: bool = False  # It is set before the notice is sent, since the job may then exit at once.
    deadline: float | None = None  # It is set once the notice was sent, in Unix seconds.
    successor_after: float | None = None  # The script submits itself, and may do so at the notice, sent at this time.
    paused_for: str = ""  # The batch shell is paused until its "steps" or its "programs" have left.
    saves: bool = False  # The job is known to save at the notice.
    wrapped: bool = False  # Our own wrapper runs the job, and takes the notice from here.
    killed: bool = False
    ending: bool = False  # Slurm was asked to end the run.
    exit_code: int | None = None  # The run exited by itself after the notice.
    done: bool = False
    over: bool = False
    problem: str | None = None


T = TypeVar("T")


def load(kind: type[T], path: Path) -> T | None:
    try:
        return kind(**json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):  # A power cut can leave a file empty.
        return None


def store(value: object, path: Path) -> None:
    replace_file(path, json.dumps(vars(value)).encode())
