"""What would become of a submission. It passes the same checks, and is then put to the planner's own search."""

from fairgpu import wire
from fairgpu.controller.jobs import job_views
from fairgpu.controller.jobs.submitting import draft
from fairgpu.core.explaining.dry_run import prospect
from fairgpu.core.lifecycle import move_job
from fairgpu.core.model import State
from fairgpu.spec import JobSpec
from fairgpu.state.callers import Caller
from fairgpu.state.clock import iso
from fairgpu.state.jobs import JobsView


def dry_run(jobs: JobsView, caller: Caller, spec: JobSpec) -> wire.Job:
    """The job as it would be, with the id 0. Of an array it tells the fate of the first task."""
    scheduler = jobs.scheduler
    array, (record, *_) = draft(jobs, caller, spec)
    job, best = record.job, prospect(scheduler, record.job)
    job.funded = best.funded
    if job.failed_dependency:
        move_job(job, State.CANCELLED)
    shown = job_views.stored_view(record, scheduler.policy)
    shown.update({"id": 0, "array_id": None, "array_index": None, "pool": best.pool, "reason": best.reason})
    shown["expected_start"] = None if best.start is None else wire.ExpectedStart(at=iso(best.start), firm=False)
    if array:
        shown["tasks"] = job_views.tally(array, {job.state: array.size})
    return shown
