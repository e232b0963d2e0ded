"""Reports the jobs that ended without being seen: in the weeks before the first start, and in any gap since."""

import logging
import threading
import time
from collections.abc import Callable

from fairgpu.errors import FairgpuError
from fairgpu.executors.base import HistorySeen, Observation
from fairgpu.executors.slurm import history
from fairgpu.executors.slurm.job_reports import Context, JobReports
from fairgpu.executors.slurm.queue import read_numbers

log = logging.getLogger("fairgpu")

DAY = 86400
FIRST_LOOK = 35 * DAY
_EVERY = 60
_OVERLAP = 600  # Records can reach the database late, so each pass goes back this far into the last.


class PastJobs:
    """Runs on a thread of its own, a day at a time, and rests for as long as each query took."""

    def __init__(self, report: Callable[[Observation], None], jobs: JobReports) -> None:
        self._report, self._jobs = report, jobs
        self._latest: tuple[Context, float, bool] | None = None
        self._restart: list[float | None] = []
        self._done_until = 0.0
        self.progress = 0.0  # This part of the first pass is done.
        self._wake, self._closed = threading.Event(), threading.Event()
        self._trouble: str | None = None
        self._thread = threading.Thread(target=self._run, name="slurm history", daemon=True)

    def begin(self, stored_until: float | None) -> None:
        """Go back to the time up to which the history is stored, if any is."""
        self._restart.append(stored_until)
        if self._thread.ident is None:
            self._thread.start()
        self._wake.set()

    def update(self, context: Context, whole_at: float, database_lags: bool, after_gap: bool) -> None:
        is_first, self._latest = self._latest is None, (context, whole_at, database_lags)
        if is_first or after_gap:
            self._wake.set()

    def close(self) -> None:
        self._closed.set()
        self._wake.set()

    def _run(self) -> None:
        while not self._closed.is_set():
            self._wake.clear()
            try:
                if self._latest and history.has_database(self._latest[0].cluster.config):
                    self._catch_up(*self._latest)
                self._trouble = None
            except FairgpuError as error:
                if not self._trouble:
                    log.warning("Slurm's history cannot be read for now", extra={"fields": {"cause": error}})
                self._trouble = str(error)
            except Exception:
                log.exception("reading Slurm's history hit an error, and will be tried again")
            self._wake.wait(_EVERY)

    def _catch_up(self, context: Context, until: float, database_lags: bool) -> None:
        """Any job that ended after `until`, when the whole queue was read, is left for the queue to show."""
        while self._restart:
            self._done_until = max(self._restart.pop(0) or 0, until - FIRST_LOOK)
        start, ends = self._done_until - _OVERLAP, self._jobs.ends
        first = start
        while start < until:
            if self._restart or self._closed.is_set():
                return
            for reference in [reference for reference, end in list(ends.items()) if end < start]:
                ends.pop(reference, None)
            began, end = time.monotonic(), min(start + DAY, until + 1)
            ended = history.ended_between(start, end)
            unseen = [each for each, at in ended.items() if each not in self._jobs and ends.get(each, 0) < at]
            if any(ended[each] > until - _OVERLAP for each in unseen):
                # For some seconds the database lists a task under its plain number, as if it were another job.
                unseen = sorted(set(unseen).difference(read_numbers()))
            pasts = history.read_past(unseen, context.cluster.config)
            took = time.monotonic() - began
            for reference, past in sorted(pasts.items(), key=lambda item: item[1].parts[0].submitted):
                if past.ended and reference not in self._jobs and not self._closed.is_set():
                    self._report(context.describe(past))
                    ends[reference] = past.ended[1]
            self.progress = max(self.progress, (start - first) / (until - first))
            self._closed.wait(took)
            start = end
        if self.progress < 1:
            self.progress = 1
            log.info("Slurm's history is loaded")
        if not (database_lags or self._restart or self._closed.is_set()):
            self._done_until = until
            self._report(HistorySeen(max(context.now() - until, 0)))
