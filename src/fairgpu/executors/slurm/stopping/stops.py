"""The server's side of stops. No call waits for Slurm."""

import fcntl
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fairgpu.executors.base import AttemptId, Launch
from fairgpu.executors.slurm.commands import job_id
from fairgpu.executors.slurm.output.output import record_path
from fairgpu.executors.slurm.stopping.record import LOCK, LOG, ORDER, PROGRESS, Order, Progress, load, store
from fairgpu.units import AT_NOTICE

KILLED = 137
FORGOTTEN = "forgotten"  # This file in a stop's folder says that no attempt looks after it any more.
RETRY_AFTER = 1  # A process that keeps dying is started at most once in so many seconds.


class Status(NamedTuple):
    noticed: bool = False  # The notice came before the run ended.
    done: bool = False  # The job then said that its work was finished, and exited with 0.
    over: bool = False  # Until then, the job may seem to have ended although it is about to be requeued.
    problem: str | None = None
    exit_code: int | None = None  # Slurm forgets this when the job is requeued.


class Stops:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._unwritten: dict[AttemptId, Order] = {}
        self._started: dict[AttemptId, float] = {}
        self._tidying = threading.Lock()

    def ask(self, attempt: AttemptId, reason: str) -> None:
        """Record at once that the attempt must end, so that no later server starts it or overlooks its stop."""
        with suppress(OSError):  # The controller asks again.
            self._asked(attempt).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._asked(attempt).write_text(reason)

    def reason(self, attempt: AttemptId) -> str | None:
        with suppress(OSError):
            return self._asked(attempt).read_text()
        return None

    def begin(self, launch: Launch, restarts: int, reason: str) -> None:
        """Stop the run that has this restart count. If that is repeated, the first call's grace counts."""
        if not load(Order, self._path(launch.id) / ORDER):
            reference, saves = job_id(launch.payload.reference or ""), launch.request.saves == AT_NOTICE
            output = str(record_path(self._folder, launch.id))
            self._unwritten[launch.id] = Order(reference, restarts, launch.grace, reason, saves, output)
        self.status(launch.id)

    def status(self, attempt: AttemptId) -> Status | None:
        """Say how the attempt's stop stands, or None if it has none, and resume it if its process died."""
        path = self._path(attempt)
        try:
            if order := self._unwritten.get(attempt):
                path.mkdir(mode=0o700, parents=True, exist_ok=True)
                store(order, path / ORDER)
                del self._unwritten[attempt]
            if not (path / ORDER).exists():
                return None
            now = load(Progress, path / PROGRESS) or Progress()
            if not now.over:
                self._keep_going(attempt, path)
        except (OSError, subprocess.CalledProcessError) as error:
            return Status(problem=f"Its stop cannot go on: {error}.")
        return Status(
            now.noticed,
            now.done,
            now.over,
            now.problem,
            KILLED if now.killed and now.exit_code is None else now.exit_code,
        )

    def forget(self, attempt: AttemptId) -> None:
        """A stop that is still at work keeps its record, since it may have things to undo."""
        self._unwritten.pop(attempt, None)
        with suppress(OSError):  # Most attempts have no stop.
            (self._path(attempt) / FORGOTTEN).touch()
            self.tidy()
        with suppress(OSError):
            self._asked(attempt).unlink()

    def tidy(self) -> None:
        """Resume the forgotten stops whose processes have died, and remove those that are over."""
        with self._tidying:
            for mark in list(self._folder.glob(f"stops/*/{FORGOTTEN}")):
                attempt = AttemptId(*map(int, mark.parent.name.split(".")))
                if not (status := self.status(attempt)) or status.over:
                    shutil.rmtree(mark.parent, ignore_errors=True)
                    self._started.pop(attempt, None)

    def _keep_going(self, attempt: AttemptId, path: Path) -> None:
        if time.monotonic() < self._started.get(attempt, -RETRY_AFTER) + RETRY_AFTER:
            return
        with (path / LOCK).open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            self._started[attempt] = time.monotonic()
            command = ["setsid", "--fork", sys.executable, "-P", "-m", f"{__package__}.stop", str(path)]
            with (path / LOG).open("w") as log:  # The process inherits the lock as its input.
                subprocess.run(command, stdin=lock, stdout=log, stderr=log, check=True)

    def _path(self, attempt: AttemptId) -> Path:
        return self._folder / "stops" / f"{attempt.job}.{attempt.number}"

    def _asked(self, attempt: AttemptId) -> Path:
        return self._folder / "stops" / f"asked.{attempt.job}.{attempt.number}"
