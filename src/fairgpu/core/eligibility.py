"""What keeps a queued job out of its pool's queue: a hold, a bar, a dependency, or its array's limit on running tasks.

Such a job is *ineligible*. No planner sees it, so it has no reservation, and it does not count as demand. A task that
has been admitted under its array's limit keeps its place through requeues, until it finishes or is held.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from fairgpu.core.model import Dependency, FailedDependency, Job, Need, State


@dataclass(eq=False, slots=True)
class Array:
    """A set of similar jobs under one id. The tasks have the ids that follow the array's own."""

    id: int
    indices: str  # The indices are kept as the user wrote them.
    size: int
    at_once: int | None = None
    ends: Counter[State] = field(default_factory=Counter)
    ended: int | None = None
    # `Eligibility` keeps the remaining fields up to date.
    tasks: dict[int, Job] = field(default_factory=dict)  # These tasks have not finished.
    holding: dict[Job, None] = field(default_factory=dict)  # These tasks hold GPUs.
    admitted: dict[Job, None] = field(default_factory=dict)  # These tasks count towards `at_once`.
    next_up: list[Job] = field(default_factory=list)  # These tasks wait only for their turn under `at_once`, in order.

    @property
    def state(self) -> State:
        """A finished array has the state of its worst task."""
        if self.ended is None:
            return State.RUNNING if self.holding else State.QUEUED
        return self.worst_end or State.SUCCEEDED

    @property
    def worst_end(self) -> State | None:
        return next((state for state in (State.FAILED, State.PREEMPTED, State.CANCELLED) if self.ends[state]), None)

    @property
    def label(self) -> str:
        return str(self.id)


def judge(need: Need, target: Job | Array) -> bool | FailedDependency:
    """Whether a dependency is met, or else why it never will be."""
    if need is Need.OK and isinstance(target, Array) and target.worst_end:
        return FailedDependency(target.label, target.label, target.worst_end)
    if target.ended is None:
        return False
    if need is Need.ANY or (need is Need.OK) == (target.state is State.SUCCEEDED):
        return True
    return _failed_by(target.label, target)


def _failed_by(on: str, by: Job | Array) -> FailedDependency:
    earlier = by.failed_dependency if isinstance(by, Job) else None
    return earlier._replace(on=on) if earlier else FailedDependency(on, by.label, by.state)


class Eligibility:
    def __init__(self) -> None:
        self.arrays: dict[int | None, Array] = {}  # An array is removed when it finishes.
        self._waiters: dict[Dependency, dict[Job, None]] = {}
        self._loosened: dict[Array, None] = {}  # These arrays may be able to admit more tasks.

    def add(self, job: Job) -> None:
        """Register a job that is new, restored or revived. Its array must be in `arrays` already."""
        for dependency in () if job.failed_dependency else job.awaits:
            self._waiters.setdefault(dependency, {})[job] = None
        if array := self.arrays.get(job.array):
            in_order = job.id > next(reversed(array.tasks), 0)
            array.tasks[job.id] = job
            if not in_order:
                array.tasks = dict(sorted(array.tasks.items()))

    def restore(self, job: Job) -> None:
        self.add(job)
        if job.ineligible:
            self.bars(job)
        elif array := self.arrays.get(job.array):
            array.admitted[job] = None
            self.track(job)

    def track(self, job: Job) -> None:
        """Note that a task has taken GPUs, or has given them up."""
        if array := self.arrays.get(job.array):
            if job.attempt:
                array.holding[job] = array.admitted[job] = None
            else:
                array.holding.pop(job, None)

    def bars(self, job: Job) -> bool:
        """Whether the job must stay out of the queue. A task that lacks only a turn is kept for `admit`."""
        array, forbidden = self.arrays.get(job.array), job.held or bool(job.awaits) or job.barred is not None
        if array is None or array.at_once is None:
            return forbidden
        if forbidden or len(array.admitted) > array.at_once:
            array.admitted.pop(job, None)
        if not forbidden and job not in array.admitted:
            insort(array.next_up, job, key=Job.order)
        self._loosened[array] = None
        return job not in array.admitted

    def withdraw(self, job: Job) -> None:
        """Undo `bars`."""
        if array := self.arrays.get(job.array):
            place = bisect_left(array.next_up, job.order(), key=Job.order)
            if array.next_up[place : place + 1] == [job]:
                del array.next_up[place]

    def set_limit(self, array: Array, at_once: int | None) -> None:
        array.at_once, self._loosened[array] = at_once, None
        array.admitted = {job: None for job in array.tasks.values() if not job.ineligible}

    def surplus(self, id: int | None) -> list[Job]:
        """The queued tasks that must give up their turns, since the limit fell or the engine started others."""
        array = self.arrays.get(id)
        if array is None or array.at_once is None or (excess := len(array.admitted) - array.at_once) <= 0:
            return []
        return sorted((job for job in array.admitted if not job.attempt), key=Job.order, reverse=True)[:excess]

    def admit(self) -> Iterator[Job]:
        """The tasks whose turn has come."""
        while self._loosened:
            array = self._loosened.popitem()[0]
            while array.next_up and (array.at_once is None or len(array.admitted) < array.at_once):
                job = array.next_up.pop(0)
                array.admitted[job] = None
                yield job

    def settle(self, job: Job) -> Iterator[Job]:
        """Note that a job has finished, and yield each job whose dependency on it is now met or has failed."""
        for dependency in job.awaits:
            self._waiters.get(dependency, {}).pop(job, None)
        targets: list[Job | Array] = [job]
        if array := self.arrays.get(job.array):
            self._count_out(array, job)
            targets.append(array)
        for target in targets if self._waiters else ():
            for need in Need:
                dependency = Dependency(need, target.id)
                if dependency in self._waiters and (verdict := judge(need, target)):
                    if verdict is not True and need is Need.OK:
                        verdict = _failed_by(target.label, job)  # For an array, name the task that failed.
                    yield from self._tell(dependency, verdict)

    def _tell(self, dependency: Dependency, verdict: bool | FailedDependency) -> Iterator[Job]:
        for waiter in self._waiters.pop(dependency):
            if waiter.ended is None:
                if isinstance(verdict, FailedDependency):
                    waiter.failed_dependency = verdict
                else:
                    waiter.awaits = tuple(other for other in waiter.awaits if other != dependency)
                yield waiter

    def _count_out(self, array: Array, job: Job) -> None:
        del array.tasks[job.id]
        array.admitted.pop(job, None)
        array.ends[job.state] += 1
        self._loosened[array] = None
        if array.ends.total() == array.size:
            array.ended = job.ended
            del self.arrays[array.id]
