"""Tells the scheduler how long a job with --signal needs. Reading that is slow, so it is done only once a job runs."""

import logging
import threading
import time
from collections.abc import Callable

from fairgpu.errors import FairgpuError
from fairgpu.executors.base import AttemptId, Launch, NeedsGrace, Observation
from fairgpu.executors.slurm.commands import Refused
from fairgpu.executors.slurm.queue import read_job
from fairgpu.executors.slurm.stopping.submission import ACCOUNTING_LAG, read_submission

log = logging.getLogger(__name__)

BEYOND_LEAD = 30  # The grace is the signal's lead time and so many seconds more, as Slurm's usual KillWait is.
PAUSE = 2


class Graces:
    def __init__(self, report: Callable[[Observation], None]) -> None:
        self._report = report
        self._unread: dict[AttemptId, str] = {}
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="slurm-graces", daemon=True).start()

    def follow(self, launch: Launch) -> None:
        """Report the running attempt's grace soon, if it has a --signal. Never blocks."""
        self._unread[launch.id] = launch.payload.reference or ""

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while not self._closed.wait(PAUSE):
            for attempt, reference in self._unread.copy().items():
                try:
                    if self._closed.is_set() or self._read(attempt, reference):
                        del self._unread[attempt]
                except FairgpuError as error:
                    log.debug("Cannot yet read the --signal of job %s: %s", reference, error)

    def _read(self, attempt: AttemptId, reference: str) -> bool:
        """Return whether there is nothing more to learn."""
        if not (job := read_job(reference)) or not job.started or job.ended:
            return True
        try:
            submission = read_submission(job)
        except Refused:  # A server that watches as an ordinary user may never read other people's scripts.
            return True
        if signal := submission.signal:
            self._report(NeedsGrace(attempt, signal.lead + BEYOND_LEAD))
        return submission.whole or time.time() > job.started + 10 * ACCOUNTING_LAG
