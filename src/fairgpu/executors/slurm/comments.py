"""Shows people why their jobs wait: in each job's comment, and once on the terminal of srun or salloc."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice

from fairgpu.executors.cpu_time import cpu_time
from fairgpu.executors.slurm import commands
from fairgpu.executors.slurm.annotations import is_legible, was_moved, with_reason
from fairgpu.executors.slurm.attempts import Shared
from fairgpu.executors.slurm.queue import read_jobs
from fairgpu.executors.slurm.records import FINAL, SlurmJob, parts_of
from fairgpu.executors.slurm.updates import of_jobs, send
from fairgpu.text import printable

SHARE = 0.02  # Writing comments may take this part of a core, beyond a burst.
BURST = 1.5  # A burst takes at most so many seconds of CPU time.
PAUSE = 0.5  # The comments are compared with the reasons at most this often, in seconds.
TEXTS = 16  # Each text takes a process, and a job's owner could change its comment unseen meanwhile.
JOBS = 200  # One process writes a text to at most so many jobs.


class Comments:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._reasons: dict[str, str] = {}
        self._news: list[Mapping[str, str]] = []
        # By reference, this comment is known to show this reason. The jobs that were written last come last.
        self._settled: dict[str, tuple[str, str] | None] = {}
        self._told: set[str] = set()
        self._compared: object = None
        self._next = self._paid_until = 0.0

    def explain(self, reasons: Mapping[str, str]) -> None:
        self._news.append(dict(reasons))

    def step(self, interrupted: Callable[[], bool]) -> float | None:
        """Write a few comments, and return the seconds until there may be more to do."""
        began, jobs = time.monotonic(), self._shared.cluster.jobs
        if not self._news and (not self._reasons or jobs is self._compared):
            return None
        if began < self._next:
            return self._next - began
        while self._news:
            self._reasons |= self._news.pop(0)
        used = cpu_time()
        try:
            wanted = self._stale(jobs)
            self._compared = None if wanted else jobs
            self._write(wanted, interrupted)
        finally:
            now = time.monotonic()
            # A slow answer earns a rest of its own length. Charging for it would hold up every reason for minutes.
            cost = min(cpu_time() - used, now - began)
            self._paid_until = max(self._paid_until, now - BURST / SHARE) + cost / SHARE
            self._next = max(self._paid_until, now + max(PAUSE, now - began))
        return self._next - now

    def _stale(self, jobs: Mapping[str, SlurmJob]) -> list[tuple[SlurmJob, str]]:
        """Return the jobs whose comments lack their reasons, beginning with those that never had one."""
        stale = []
        # Slurm keeps an array's waiting tasks as one record, which a comment for each would split into thousands.
        of_array: dict[str, str] = {}
        for reference, reason in list(self._reasons.items()):
            parts = parts_of(jobs, reference)
            if not parts or parts[0].state in FINAL:
                del self._reasons[reference]
                self._settled.pop(reference, None)
                self._told.discard(reference)
            elif parts[0].state == "PENDING" and reference not in self._shared.attempts:
                job, settled = parts[0], self._settled.get(reference)
                if array := _array_of(job):
                    reason = of_array.setdefault(array, reason)
                if settled == (job.comment, reason) or not self._may_write(job):
                    continue
                if with_reason(job.comment, reason) == job.comment:
                    self._settled[reference] = job.comment, reason
                else:
                    stale.append((job, reason))
        turns = {reference: turn for turn, reference in enumerate(self._settled)} if stale else {}
        return sorted(stale, key=lambda each: turns.get(each[0].reference, -1))

    def _may_write(self, job: SlurmJob) -> bool:
        is_home = job.state == "PENDING" and not was_moved(job)
        return is_home and is_legible(job.comment) and self._shared.governs(job)

    def _write(self, wanted: list[tuple[SlurmJob, str]], interrupted: Callable[[], bool]) -> None:
        groups: dict[tuple[str, str, str], list[SlurmJob]] = defaultdict(list)
        for job, reason in wanted:
            group = groups[job.comment, reason, _array_of(job)]
            if _array_of(job) or len(group) < JOBS:
                group.append(job)
        chosen = list(islice(groups.items(), TEXTS))
        fresh = read_jobs({job.reference.partition("_")[0] for _, group in chosen for job in group})
        for (comment, reason, array), group in chosen:
            if interrupted():
                return
            ids = {job.id for job in group}
            # Leaving out even one task that shares the array's record would split it.
            current = (job for job in fresh.values() if job.id in ids or (array and _array_of(job) == array))
            if jobs := [job for job in current if job.comment == comment and self._may_write(job)]:
                send(of_jobs(jobs, {"Comment": with_reason(comment, reason)}))
            for job in group:  # They go to the back of the line, and are settled once a reading shows the reason.
                self._settled.pop(job.reference, None)
                self._settled[job.reference] = None
            for job in jobs:
                if not job.batch and job.reference not in self._told:
                    self._tell(job, reason)

    def _tell(self, job: SlurmJob, reason: str) -> None:
        """Slurm says only that the partition is down, which sounds like a fault."""
        self._told.add(job.reference)
        with suppress(commands.Refused):
            text = f"fairgpu schedules this partition, which is why Slurm calls it down. Waiting: {printable(reason)}"
            commands.run("scontrol", "notify", job.reference, text)


def _array_of(job: SlurmJob) -> str:
    """A task that has run has a record of its own, so it counts as a plain job."""
    array, is_task, _ = job.id.partition("_")
    return array if is_task and not job.restarts else ""
