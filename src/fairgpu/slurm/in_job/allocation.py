"""A job's resources and running steps. Its commands share them through the folder that FAIRGPU_SLURM names:

job             the runner's record of the job
requests        a FIFO to the runner, which takes one request a line
ending          exists once no further step may start
steps/ID        the record of a running step
steps/ID.fifo   takes one byte for each signal to the step's tasks; it has a reader only while the step's srun lives
steps/next      holds the next step's id, and is locked while a step is added
"""

from __future__ import annotations

import fcntl
import json
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypedDict

from .processes import send, with_variables

FOLDER = "FAIRGPU_SLURM"
Record = dict[str, Any]


class Job(TypedDict):
    """What the executor tells the runner. Times are in seconds."""

    folder: str
    script: str  # This is the path of the script's copy.
    submitted: str  # This is the path of the original.
    input: str | None
    output: str | None
    error: str | None
    origin: str | None  # `output` and `error` are relative to this folder, or else to the checkpoint folder.
    append: bool
    own_files: bool  # No other job writes to `output` or `error`.
    fields: dict[str, str]  # These fill the patterns in srun's file names.
    python: str | None  # This is the server's Python, which a pod lacks.
    login: bool  # The script starts from the variables of a login shell.
    login_path: bool  # It takes its PATH from there too.
    memory: int  # This is in megabytes.
    whole_gpus: bool
    signal: str
    warning: int | None
    warn_script: bool
    timeout: float | None
    grace: float
    requeue: bool


class StartedJob(Job):
    """The job's record, with what the runner adds."""

    gpus: list[str]
    variables: dict[str, str]
    cwd: str
    stdout: list[int]  # These are the device and inode of the script's output.


class UsageError(Exception):
    """Slurm would refuse the command too."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class UnsupportedError(UsageError):
    """Slurm would do this and fairgpu cannot, so the job must not end as a success."""


def write_record(path: str, record: object) -> None:
    with open(f"{path}.draft", "w") as file:
        json.dump(record, file)
    os.replace(f"{path}.draft", path)


def listen(path: str) -> int:
    os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)


def stop_reason() -> str | None:
    """Why fairgpu is stopping the job, if it is."""
    try:
        with open(os.environ.get("FAIRGPU_NOTICE_FILE", ""), errors="replace") as file:
            return file.read().strip()
    except OSError:
        return None


class Allocation:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        with open(f"{folder}/job") as file:
            self.job: StartedJob = json.load(file)
        self.variables: dict[str, str] = self.job["variables"]
        self.id = self.variables["SLURM_JOB_ID"]
        array, index = (self.variables.get(f"SLURM_ARRAY_{name}_ID") for name in ("JOB", "TASK"))
        self.label = f"{array}_{index}" if array else self.id

    def is_this_job(self, id: str) -> bool:
        return id in (self.id, self.label)

    def is_output(self, fd: int) -> bool:
        """Whether `fd` is the script's own output, which a person reads, rather than a pipe or file for a program."""
        status = os.fstat(fd)
        return self.job["stdout"] == [status.st_dev, status.st_ino]

    def tell_runner(self, line: str) -> None:
        _post(f"{self.folder}/requests", os.fsencode(" ".join(line.split())[:500] + "\n"))

    @property
    def is_ending(self) -> bool:
        return os.path.exists(f"{self.folder}/ending")

    def end(self) -> None:
        with suppress(OSError):
            open(f"{self.folder}/ending", "w").close()

    def steps(self) -> dict[int, Record]:
        """The running steps. If a step's srun was killed, its tasks are killed here, before their GPUs are reused."""
        found = {}
        with suppress(OSError):  # Someone may have deleted the folder.
            for id in map(int, filter(str.isdigit, os.listdir(f"{self.folder}/steps"))):
                with suppress(FileNotFoundError), open(self._step(id)) as file:
                    record = json.load(file)
                    if _post(f"{self._step(id)}.fifo", b""):
                        found[id] = record
                    else:
                        os.unlink(self._step(id))
                        self._kill_tasks(id, record)
        return found

    def _kill_tasks(self, id: int, record: Record) -> None:
        """Look by process group and by variables, since torchrun's workers leave the one and some clear the other."""
        for pid in record["tasks"]:
            send(-pid, signal.SIGKILL)
        for pid in with_variables({FOLDER: self.job["folder"], "SLURM_STEP_ID": str(id)}):
            send(pid, signal.SIGKILL)

    def signal_step(self, id: int, number: int) -> bool:
        return _post(f"{self._step(id)}.fifo", bytes([number]))

    @contextmanager
    def locked(self) -> Iterator[None]:
        with open(f"{self.folder}/steps/next", "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def add_step(self, record: Record) -> tuple[int, int]:
        """Return the new step's id and the FIFO on which its signals arrive. The caller must hold the lock."""
        with open(f"{self.folder}/steps/next", "r+") as file:
            id = int(file.read() or 0)
            file.seek(0)
            file.write(str(id + 1))
        signals = listen(f"{self._step(id)}.fifo")
        self.update_step(id, record)
        return id, signals

    def update_step(self, id: int, record: Record) -> None:
        write_record(self._step(id), record)

    def remove_step(self, id: int) -> None:
        with suppress(OSError):
            os.unlink(self._step(id))
            os.unlink(f"{self._step(id)}.fifo")

    def _step(self, id: int) -> str:
        return f"{self.folder}/steps/{id}"


def _post(path: str, message: bytes) -> bool:
    """Write to a FIFO, and return whether it has a reader."""
    try:
        fifo = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return False
    with suppress(OSError):
        os.write(fifo, message)
    os.close(fifo)
    return True
