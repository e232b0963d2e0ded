"""Requeues the jobs that a broken node stops or has just crashed, so that they use none of their retries."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from fairgpu.core.model import Attempt, Change, Event, Outcome
from fairgpu.errors import BadInput
from fairgpu.health.faults import Failures, Fault
from fairgpu.spec import Payload
from fairgpu.state.jobs import Jobs, judge_dependencies
from fairgpu.store.payloads import payload_id
from fairgpu.store.records import JobRecord, Writes
from fairgpu.text import printable
from fairgpu.units import MINUTE

JUST_NOW = 2 * MINUTE  # dcgm-exporter can be a minute late with an XID.
KEPT = 1000


class _Crash(NamedTuple):
    heard: int
    attempt: Attempt  # Memory may have been reloaded since, so this object may be stale.
    dependents: list[int]  # These jobs were cancelled because it failed.
    payloads: dict[int, Payload]  # The store deletes a payload when its job ends, so they are kept here.


class Crashes:
    def __init__(self, failing_users: int) -> None:
        self.failures = Failures(failing_users)
        self._recent: deque[_Crash] = deque(maxlen=KEPT)

    def follow(self, jobs: Jobs, events: Iterable[Event], writes: Writes) -> Iterator[Fault]:
        """Remember the step's failed attempts, and yield a fault if they blame a node. Call this before the commit."""
        now = jobs.scheduler.now
        while self._recent and self._recent[0].heard <= now - JUST_NOW:
            self._recent.popleft()
        for change, job, attempt in events:
            if not attempt or change is not Change.ENDED:
                continue
            if attempt.outcome is Outcome.COMPLETED and attempt.size:
                for node in attempt.slots:
                    self.failures.completed(node, now)
            elif attempt.outcome is Outcome.FAILED and not attempt.used_foreign_gpu:
                if not job.reported:  # Only its engine may queue it again.
                    self._recent.append(_crash(jobs, attempt, writes))
                node, *others = attempt.slots
                command = hash(writes.jobs[job.id].payload.command or writes.jobs[job.id].name)
                if not others and (fault := self.failures.failed(node, now, job.request.user, command)):
                    yield fault

    def requeue_affected(self, jobs: Jobs, fault: Fault) -> None:
        """Stop and requeue the jobs on the GPUs of a fatal fault, and requeue those that have just failed there."""
        if (node := jobs.scheduler.nodes.get(fault.node)) is None:
            return
        message = f"{printable(fault.message[:1000])} ({fault.node})"
        for attempt in list(node.attempts):
            if _is_hit(attempt, fault.node, fault.gpus) and attempt.staying:
                jobs[attempt.job.id].details[attempt.number].message = message
                jobs.scheduler.force(attempt, Outcome.LOST)
        self.requeue_failed(jobs, fault.node, fault.gpus, message)

    def requeue_failed(self, jobs: Jobs, node: str, gpus: tuple[int, ...], message: str, since: int = 0) -> None:
        """Requeue the jobs that have just failed on these GPUs."""
        for crash in reversed(self._recent):
            if _is_hit(crash.attempt, node, gpus) and crash.heard > max(jobs.scheduler.now - JUST_NOW, since):
                with suppress(BadInput):  # Its budget has gone meanwhile, or it has been resubmitted.
                    _blame_on_node(jobs, crash, message)


def _is_hit(attempt: Attempt, node: str, gpus: tuple[int, ...]) -> bool:
    held = attempt.slots.get(node, ())
    return any(gpu in gpus for gpu in held) if gpus else bool(held)


def _crash(jobs: Jobs, attempt: Attempt, writes: Writes) -> _Crash:
    failed, written = attempt.job, (record.job for record in writes.jobs.values())
    dependents = [job for job in written if job.failed_dependency and job.failed_dependency.origin == failed.label]
    one_for_each = {payload_id(job): writes.jobs[job.id] for job in (failed, *dependents)}
    payloads = {id: jobs.payload(record, writes) for id, record in one_for_each.items()}
    return _Crash(jobs.scheduler.now, attempt, sorted(job.id for job in dependents), payloads)


def _blame_on_node(jobs: Jobs, crash: _Crash, message: str) -> None:
    record = jobs.record(crash.attempt.job.id)
    job, attempt = record.job, record.attempts[crash.attempt.number - 1]
    if attempt.outcome is not Outcome.FAILED:
        return
    if job.ended is None:
        jobs.scheduler.reclassify_as_lost(attempt)
    else:
        _requeue_ended(jobs, record, attempt, crash)
    record.details[attempt.number].message = message
    jobs.writes.note("failure put down to the node", job.id, attempt=attempt.number, cause=message)


def _requeue_ended(jobs: Jobs, record: JobRecord, attempt: Attempt, crash: _Crash) -> None:
    """A job that was waiting for this failure is left alone, since it may be running by now."""
    job = record.job
    jobs.scheduler.check(job.request)
    if (record.first_job or job.id) in jobs.folders_in_use():
        raise BadInput(f"job {job.label} has been resubmitted, and two jobs must not share a folder")
    had_payload = _take_back(jobs, record)
    jobs.scheduler.reclassify_as_lost(attempt)
    if jobs.scheduler.jobs.get(job.id) is job:
        if not had_payload:
            jobs.writes.revived[payload_id(job)] = crash.payloads[payload_id(job)]
        _requeue_dependents(jobs, crash)


def _requeue_dependents(jobs: Jobs, crash: _Crash) -> None:
    """They return in order of id, which puts each after the jobs that it depends on."""
    in_use = jobs.folders_in_use()
    for _, record in sorted(jobs.records(crash.dependents).items()):
        job = record.job
        if record.first_job in in_use:
            continue
        with suppress(BadInput):  # Its budget may have been removed meanwhile.
            jobs.scheduler.check(job.request)
            judge_dependencies(jobs, [job])
            if not _take_back(jobs, record):
                jobs.writes.revived[payload_id(job)] = crash.payloads[payload_id(job)]
            jobs.scheduler.revive(job)


def _take_back(jobs: Jobs, record: JobRecord) -> bool:
    """Bring an ended job back into memory, so that the step writes it. Returns whether its payload is still stored."""
    jobs.add(record)
    array = None if record.job.array is None else jobs.array(record.job.array)
    if array:
        jobs.add_array(array)
    return bool(array and array.ended is None)
