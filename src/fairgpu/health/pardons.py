"""Bringing back a job whose failure was its node's, and with it the jobs that the failure let down."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from fairgpu.controller.jobs import dependencies
from fairgpu.controller.lab import Lab
from fairgpu.core.model import Attempt, Job
from fairgpu.errors import BadInput
from fairgpu.spec import Payload
from fairgpu.store.payloads import payload_id
from fairgpu.store.records import JobRecord, Writes


class Remains(NamedTuple):
    """What the store drops when jobs end."""

    fallen: list[int]  # the jobs that a failure let down
    payloads: dict[int, Payload]  # theirs and the failed job's, by `payload_id`


def remains(lab: Lab, failed: Job, writes: Writes) -> Remains:
    """Call it before the commit."""
    written = (record.job for record in writes.jobs.values())
    fallen = [job for job in written if job.failed_dependency and job.failed_dependency.origin == failed.label]
    one_for_each = {payload_id(job): writes.jobs[job.id] for job in (failed, *fallen)}
    return Remains(
        sorted(job.id for job in fallen), {id: lab.payload(record, writes) for id, record in one_for_each.items()}
    )


def pardon(lab: Lab, record: JobRecord, attempt: Attempt, left: Remains) -> None:
    """A dependency that the failure met stays met, for its job may be running by now."""
    job = record.job
    if job.ended is None:
        lab.scheduler.reclassify_as_lost(attempt)
        return
    lab.scheduler.check(job.request)
    if (record.first_job or job.id) in lab.folders_in_use():
        raise BadInput(f"job {job.label} has been resubmitted, and two jobs must not share a folder")
    _take_back(lab, record)
    had_payload = _has_payload(lab, job)
    lab.scheduler.reclassify_as_lost(attempt)
    if lab.scheduler.jobs.get(job.id) is job:
        if not had_payload:
            lab.writes.revived[payload_id(job)] = left.payloads[payload_id(job)]
        _revive(lab, lab.records(left.fallen).values(), left)


def _revive(lab: Lab, records: Iterable[JobRecord], left: Remains) -> None:
    """In order of id, which puts each after all that it depends on."""
    in_use = lab.folders_in_use()
    for record in sorted(records, key=lambda record: record.job.id):
        job = record.job
        if record.first_job in in_use:
            continue
        with suppress(BadInput):  # its budget has gone meanwhile
            lab.scheduler.check(job.request)
            dependencies.weigh(lab, [job])
            _take_back(lab, record)
            if not _has_payload(lab, job):
                lab.writes.revived[payload_id(job)] = left.payloads[payload_id(job)]
            lab.scheduler.revive(job)


def _take_back(lab: Lab, record: JobRecord) -> None:
    """The step writes only the jobs and arrays that are in memory, and then drops those that have ended."""
    job = record.job
    if job.id not in lab.jobs:
        lab.jobs[job.id] = record
        lab.jobs_of[job.request.user] += 1
    if job.array is not None and (array := lab.array(job.array)):
        lab.add_array(array)


def _has_payload(lab: Lab, job: Job) -> bool:
    return job.array is not None and lab.arrays[job.array].ended is None
