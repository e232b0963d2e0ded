"""The unfinished jobs and arrays, which are kept in memory, and the lookup of ended ones in the database."""

import gc
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Final

from fairgpu.core.eligibility import Array, judge
from fairgpu.core.model import Attempt, Change, Event, FailedDependency, Job, State
from fairgpu.core.reported import EngineScheduler
from fairgpu.core.view import SchedulerView
from fairgpu.errors import BadInput, NotFound
from fairgpu.executors.base import Spelling
from fairgpu.executors.belongings import Belongings
from fairgpu.spec import Payload
from fairgpu.state import ReadOnly
from fairgpu.state.nodes import NodesView
from fairgpu.store.payloads import payload_id
from fairgpu.store.records import JobRecord, Writes, unsaved_demand
from fairgpu.store.schema import FAR_IDS
from fairgpu.store.store import Store

HELD = "job held for not saving"


class JobsView(ReadOnly[int, JobRecord]):
    """The unfinished jobs, by id. The methods that look a job up also find it after it has ended."""

    def __init__(self, store: Store, scheduler: SchedulerView, last_id: int) -> None:
        super().__init__()
        self._store, self._last_id, self.scheduler = store, last_id, scheduler
        self._arrays: dict[int, Array] = {}
        self._per_user = Counter[str]()
        self.spelling = Spelling()  # The engine of the reported jobs supplies this.
        self.belongings: Belongings | None = None  # Only a server on Kubernetes has any.
        self._reported: dict[tuple[str, str], JobRecord] = {}
        self.reported: Final[Mapping[tuple[str, str], JobRecord]] = self._reported  # The keys are users and references.
        self.arrays: Final[Mapping[int, Array]] = self._arrays
        self.per_user: Final[Mapping[str, int]] = self._per_user

    @property
    def last_id(self) -> int:
        return self._last_id

    def live_attempt(self, job: int, number: int) -> Attempt | None:
        """The job's attempt of that number, unless it has ended."""
        attempt = record.job.attempt if (record := self.get(job)) else None
        return attempt if attempt and attempt.number == number else None

    def find(self, id: int) -> JobRecord | Array:
        found = self._items.get(id) or self.arrays.get(id) or self._store.job(id) or self._store.array(id)
        if found is None:
            raise NotFound(f"there is no job {id}. `fairgpu queue` lists the jobs")
        return found

    def label(self, id: int) -> str:
        return found.label if isinstance(found := self.find(id), Array) else found.job.label

    def record(self, job_id: int) -> JobRecord:
        if isinstance(found := self.find(job_id), Array):
            raise BadInput(f"{job_id} is an array: name one of its tasks, such as {self.sample(found).job.label}")
        return found

    def records(self, ids: Collection[int]) -> dict[int, JobRecord]:
        """The jobs with these ids. Ids of arrays, and unknown ids, are left out."""
        old = self._store.jobs([id for id in ids if id not in self._items and id not in self.arrays])
        return {id: self._items[id] for id in ids if id in self._items} | {record.job.id: record for record in old}

    def array(self, id: int) -> Array | None:
        return self.arrays.get(id) or self._store.array(id)

    def resolve(self, label: str) -> int:
        """The id that `7` or `7_3` stands for."""
        return self.resolve_all([label])[0]

    def resolve_all(self, labels: Sequence[str]) -> list[int]:
        """Resolve many labels, reading each array only once."""
        ids = {label: int(label) for label in labels if "_" not in label}
        for id, tasks in groupby(sorted(set(labels) - ids.keys()), lambda label: int(label.partition("_")[0])):
            array, known = self.array(id) or self.find(id), None
            for label in tasks:
                index = label.partition("_")[2]
                if not isinstance(array, Array):
                    raise NotFound(f"job {id} is not an array, so there is no {label}. Leave out the _{index}")
                known = known or {job.index: job.id for job in array.tasks.values()}
                if int(index) not in known:
                    known |= self._store.task_ids(id)
                if int(index) not in known:
                    raise NotFound(f"array {id} has no task {index}. Its tasks are {array.indices[:100]}")
                ids[label] = known[int(index)]
        return [ids[label] for label in labels]

    def unfinished(self, target: JobRecord | Array) -> list[Job]:
        if isinstance(target, Array):
            return list(target.tasks.values())
        return [target.job] if target.job.ended is None else []

    def sample(self, target: JobRecord | Array) -> JobRecord:
        """The task that best represents an array: the next in the queue, else a running one, else the worst ending."""
        if not isinstance(target, Array):
            return target
        if tasks := target.tasks.values():
            return self._items[next((job for job in tasks if not job.attempt), next(iter(tasks))).id]
        # The array may have ended in the step that submitted it, and so not be stored yet.
        return next(iter(self._store.tasks(target, limit=1)), None) or self._items[target.id + 1]

    def folders_in_use(self) -> dict[int, Job]:
        """The unfinished jobs, by the id in the names of their checkpoint folders."""
        return {record.first_job or id: record.job for id, record in self._items.items() if record.job.ended is None}

    def with_key(self, user: str, key: str) -> int | None:
        """The committed job or array that the user submitted with this idempotency key."""
        return self._store.job_with_key(user, key)

    def targets(self, ids: Collection[int]) -> dict[int, Job | Array]:
        """The jobs and arrays with these ids, as dependencies are judged against them."""
        found: dict[int, Job | Array] = {id: record.job for id, record in self.records(ids).items()}
        return found | {id: array for id in ids if id not in found and (array := self.array(id))}

    def running(self) -> Iterator[tuple[JobRecord, Attempt]]:
        """Each attempt that holds resources, with its job."""
        for attempt in {attempt: None for node in self.scheduler.nodes.values() for attempt in node.attempts}:
            yield self._items[attempt.job.id], attempt


class Jobs(JobsView):
    scheduler: EngineScheduler

    def __init__(
        self, store: Store, scheduler: EngineScheduler, writes: Writes, nodes: NodesView, last_id: int
    ) -> None:
        super().__init__(store, scheduler, last_id)
        self.store, self.writes, self._nodes = store, writes, nodes
        self.keys_in_step: dict[tuple[str, str], int] = {}  # These idempotency keys are not committed yet.
        self._last_far_id = store.last_far_id()
        for array in store.unfinished_arrays():
            self.add_array(array)
        with gc_paused():
            self._restore(since=scheduler.now - scheduler.policy.window)

    def _restore(self, since: int) -> None:
        history = self.store.usage_since(since)
        for record in self.store.unfinished_jobs(self.scheduler.nodes):
            self.add(record)
            history.append((record.job, [attempt for attempt in record.attempts if attempt.end is not None]))
        for job, past in sorted(history, key=lambda entry: entry[0].id):
            self.scheduler.restore(job, past)
        for surcharge in self.store.surcharges_since(self.scheduler.now - self.scheduler.policy.memory):
            self.scheduler.restore_surcharge(surcharge)

    def add(self, record: JobRecord) -> None:
        """Keep a job in memory. The caller hands it to the scheduler."""
        if (id := record.job.id) not in self._items:
            self._items[id] = record
            self._per_user[record.job.request.user] += 1
            if id < FAR_IDS or not record.job.reported:
                self._last_id = max(self._last_id, id)
            if record.payload.reference is not None:
                key = record.job.request.user, record.payload.reference
                if key not in self._reported or self._reported[key].job.ended is not None:
                    self._reported[key] = record

    def take_far_ids(self, count: int = 1) -> int:
        """Return the first of so many new ids in a row, which Slurm cannot reach."""
        self._last_far_id += count
        return self._last_far_id - count + 1

    def add_array(self, array: Array) -> None:
        self._arrays[array.id] = self.scheduler.eligibility.arrays[array.id] = array

    def payload(self, record: JobRecord, writes: Writes) -> Payload:
        """Return the job's whole payload, whether or not these writes have been committed yet."""
        if record.job.reported:
            return record.payload
        if submission := writes.submissions.get(record.job.array or record.job.id):
            return submission.payload
        return writes.revived.get(payload_id(record.job)) or self.store.payload(record)

    def end_step(self, events: Iterable[Event]) -> None:
        """Add the core's events to the step's writes, and drop from memory the jobs and arrays that have ended."""
        writes, self.keys_in_step = self.writes, {}
        for event in events:
            self._write(event)
        if writes.past:
            writes.notes = [note for note in writes.notes if note.job not in writes.past]
        writes.surcharges = self.scheduler.take_surcharges()
        writes.forget_until = self.scheduler.now - self.scheduler.policy.memory
        for id, record in writes.jobs.items():
            writes.demand += unsaved_demand(record)
            if record.job.array is not None:
                writes.arrays[record.job.array] = self.arrays[record.job.array]
            if record.job.ended is not None:
                del self._items[id]
                self._per_user[record.job.request.user] -= 1
                if self._reported.get(key := (record.job.request.user, record.payload.reference or "")) is record:
                    del self._reported[key]
        for array in writes.arrays.values():
            if array.ended is not None:
                del self._arrays[array.id]
                # The core drops an array as it ends, but health/requeueing.py may have put an ended one back.
                self.scheduler.eligibility.arrays.pop(array.id, None)

    def _write(self, event: Event) -> None:
        change, job, attempt = event
        record = self.writes.jobs[job.id] = self._items[job.id]
        if attempt:
            self.writes.attempts[attempt] = None
        match change:
            case Change.SUBMITTED if job.array is None:
                self.writes.note(
                    "job submitted", job.id, user=job.request.user, budget=job.request.budget, gpus=job.request.size
                )
            case Change.RESERVED if job.reservation and not job.reservation.cleared:
                self.writes.note("nodes reserved", job.id, nodes=[node.name for node in job.reservation.nodes])
            case Change.START if attempt:
                record.attempts.append(attempt)
                self.writes.started[attempt] = self._uuids(attempt)
                if not job.reported:
                    self._note_start(attempt)
            case Change.RUNNING if attempt and job.reported and not attempt.governed_since:
                self._note_start(attempt)  # Until now, its engine might have declined it again and again.
            case Change.ADOPTED if attempt:
                record.attempts.append(attempt)
                self.writes.started[attempt] = self._uuids(attempt)
                self.writes.note("attempt adopted", job.id, attempt=attempt.number, nodes=list(attempt.slots))
            case Change.ALLOCATED if attempt:
                self.writes.erased.append((job.id, attempt.number))
                self.writes.started[attempt] = self._uuids(attempt)
            case Change.DECLINED if attempt:
                record.attempts.remove(attempt)
                del self.writes.attempts[attempt]
                self.writes.started.pop(attempt, None)
                self.writes.erased.append((job.id, attempt.number))
            case Change.STOP if attempt:
                self.writes.note(
                    "notice sent",
                    job.id,
                    attempt=attempt.number,
                    cause=attempt.cause,
                    for_job=attempt.displaced_by_label,
                )
            case Change.ENDED if attempt:
                self.writes.note(
                    "attempt ended", job.id, attempt=attempt.number, outcome=attempt.outcome, status=attempt.exit_code
                )
            case Change.HELD:
                self.writes.note(
                    HELD, job.id, user=job.request.user, budget=job.request.budget, stops=job.unsaved_stops
                )
            case Change.FINISHED:
                if job.array is None or job.attempts:
                    self.writes.note("job finished", job.id, state=job.state)
                may_resubmit = job.state is not State.SUCCEEDED and not job.reported
                if may_resubmit and (id := payload_id(job)) not in self.writes.unsuccessful:
                    self.writes.unsuccessful[id] = self.payload(record, self.writes)

    def _note_start(self, attempt: Attempt) -> None:
        self.writes.note("attempt started", attempt.job.id, attempt=attempt.number, nodes=list(attempt.slots))

    def _uuids(self, attempt: Attempt) -> list[str]:
        """An adopted attempt may name nodes or GPUs that are gone."""
        known = {name: node.gpu_uuids for name in attempt.slots if (node := self._nodes.get(name))}
        return [uuids[d] for name, uuids in known.items() for d in attempt.slots[name] if d < len(uuids)]


def judge_dependencies(known: JobsView, jobs: Sequence[Job]) -> None:
    """Drop those dependencies of these jobs that are met already, and record any that can never be met."""
    targets = known.targets({dependency.on for job in jobs for dependency in job.awaits})
    for job in jobs:
        verdicts = {each: judge(each.need, targets[each.on]) for each in job.awaits}
        job.awaits = tuple(each for each, verdict in verdicts.items() if verdict is not True)
        job.failed_dependency = next((each for each in verdicts.values() if isinstance(each, FailedDependency)), None)


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the garbage collector while making many objects, or it takes longer than making them does."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
