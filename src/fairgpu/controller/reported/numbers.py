"""Finds the job that a report is of, and gives a new one its id.

A job has the id that it has in its engine. If the engine uses a number again, as after losing its state, the older job
moves to a far id with all its history. A task has a far id from the start, and is known by its array and its index.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from fairgpu.controller.reported.backlog import Heard
from fairgpu.core.eligibility import Array
from fairgpu.core.model import Job, Outcome, State
from fairgpu.executors.base import JobSeen
from fairgpu.slurm import array_indices
from fairgpu.state.jobs import Jobs
from fairgpu.store.records import JobRecord
from fairgpu.units import SECOND

SLACK = 3 * SECOND  # Two reports of one moment may differ by this much.
_FATES = {Outcome.COMPLETED: State.SUCCEEDED, Outcome.FAILED: State.FAILED, Outcome.TIMEOUT: State.FAILED}


class Life(NamedTuple):
    """When a reported job began and ended."""

    began: int
    ended: int | None

    @classmethod
    def of(cls, heard: Heard, seen: JobSeen) -> "Life":
        """Slurm forgets a job's submission when it requeues it, so a run may be older."""
        oldest = max([seen.age, *(run.age for run in seen.runs), seen.ended[1] if seen.ended else 0])
        return cls(heard.time(oldest), heard.time(seen.ended[1]) if seen.ended else None)


@dataclass(frozen=True, slots=True)
class Place:
    id: int
    array: Array | None = None
    index: int | None = None


class Numbers:
    """This serves one step, and reads at once all that the step's reports need from the database."""

    def __init__(self, jobs: Jobs, reports: Iterable[JobSeen]) -> None:
        self._jobs = jobs
        unsure = [seen for seen in reports if seen.ended or (seen.user, seen.reference) not in jobs.reported]
        self._namesakes: defaultdict[tuple[str, str | None], list[JobRecord]] = defaultdict(list)
        for record in jobs.store.reported(sorted({seen.reference for seen in unsure})):
            self.add(jobs.get(record.job.id, record))
        numbers = sorted({seen.number.id for seen in unsure if seen.number})
        self._taken = jobs.store.taken(numbers) if numbers else set()
        self._tasks: dict[int, Job] = {}  # This has a task of each array that the step has looked at.
        self._grown: defaultdict[Array, list[int]] = defaultdict(list)
        self.vacating: set[int] = set()  # Reports with these numbers must wait for the next step.

    def add(self, record: JobRecord) -> None:
        self._namesakes[record.job.request.user, record.payload.reference].append(record)
        if record.job.id in self._jobs.writes.reported and record.job.array is not None:
            self._tasks.setdefault(record.job.array, record.job)

    def find(self, seen: JobSeen, life: Life, was_requeued: bool) -> JobRecord | None:
        """`was_requeued` says that the unfinished job of that name may be older than its submission."""
        for record in sorted(self._all_named(seen), key=lambda record: -record.job.submitted):
            if seen.number is None:
                return record
            job = record.job
            is_older = life.ended is not None and life.ended < job.submitted - SLACK
            if is_older and not (was_requeued and job.ended is None):
                continue
            ran = [attempt.start for attempt in record.attempts if attempt.running_since is not None]
            last = max(ran, default=None) if job.ended is None else job.ended
            is_newer = not (seen.requeued or job.attempt) and last is not None and life.began > last + SLACK
            return None if is_newer else record
        return None

    def _all_named(self, seen: JobSeen) -> list[JobRecord]:
        known, unfinished = self._namesakes[key := (seen.user, seen.reference)], self._jobs.reported.get(key)
        return known if unfinished is None or unfinished in known else [*known, unfinished]

    def place(self, seen: JobSeen, life: Life) -> Place | None:
        """Where a new job goes. None means that its number is being vacated."""
        jobs, namesakes = self._jobs, self._all_named(seen)
        if seen.number is None:
            return Place(jobs.last_id + 1)
        id, index = seen.number.id, seen.number.index
        if id not in jobs and id not in jobs.arrays and id not in self._taken:
            return Place(id) if index is None else self._task(self._new_array(id), index)
        holder = jobs.find(id)
        job = self._tasks[id] = self._tasks.get(id) or jobs.sample(holder).job
        if isinstance(holder, Array) and index is not None and job.reported and job.request.user == seen.user:
            is_newer = holder.ended is not None and not seen.requeued and life.began > holder.ended + SLACK
            if not is_newer and all(record.job.array != id for record in namesakes):
                return self._task(holder, index)
        if not job.reported and job.array is not None:
            holder = jobs.find(job.array)
        is_older = life.ended is not None and life.began <= job.submitted
        if is_older or (not job.reported and jobs.unfinished(holder)):
            return Place(jobs.take_far_ids())
        self._vacate(holder, job)
        self.vacating.add(id)
        return None

    def _new_array(self, id: int) -> Array:
        self._jobs.writes.reported.add(id)
        return Array(id, "", 0)

    def _task(self, array: Array, index: int) -> Place:
        array.size, array.ended = array.size + 1, None
        self._jobs.add_array(array)
        self._grown[array].append(index)
        return Place(self._jobs.take_far_ids(), array, index)

    def _vacate(self, holder: JobRecord | Array, sample: Job) -> None:
        """Only what has left memory can move, so an unfinished job is first ended in a step of its own."""
        jobs, writes = self._jobs, self._jobs.writes
        id = holder.id if isinstance(holder, Array) else holder.job.id
        if id in jobs or id in jobs.arrays:
            for job in jobs.unfinished(holder):
                give_up(jobs, jobs[job.id])
        elif not isinstance(holder, Array):
            writes.moved_jobs[id] = jobs.take_far_ids()
            writes.note("job renumbered", id, to=writes.moved_jobs[id])
        elif id not in writes.moved_arrays:
            following = 0 if sample.reported else holder.size  # A submitted array's tasks have the next ids.
            new = writes.moved_arrays[id] = jobs.take_far_ids(following + 1)
            writes.moved_jobs |= {id + place: new + place for place in range(1, following + 1)}
            writes.note("job renumbered", id, to=new)

    def finish(self) -> None:
        for array, indices in self._grown.items():
            array.indices = array_indices.extend(array.indices, indices)
            self._jobs.writes.revised.add(array.id)


def give_up(jobs: Jobs, record: JobRecord) -> None:
    """End a job of which its engine no longer knows. Its last attempt is all that shows how it went."""
    job = record.job
    if job.attempt:
        jobs.scheduler.ended(job.attempt, None, outcome=Outcome.LOST, fate=State.FAILED)
    elif job.ended is None:
        last = record.attempts[-1].outcome if record.attempts else Outcome.CANCELLED
        jobs.scheduler.conclude(job, _FATES.get(last, State.CANCELLED))
