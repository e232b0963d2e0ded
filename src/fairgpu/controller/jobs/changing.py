"""Changing a job, or all of an array, after it was submitted."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from fairgpu.controller.audit import note_on_jobs
from fairgpu.controller.jobs.submitting import check_secrets, choose_budget
from fairgpu.core.eligibility import Array
from fairgpu.core.model import Job
from fairgpu.errors import BadInput, Conflict, Forbidden
from fairgpu.spec import Request
from fairgpu.state.callers import Caller
from fairgpu.state.jobs import Jobs, JobsView
from fairgpu.store.records import JobRecord
from fairgpu.units import parse_saves


def cancel(jobs: Jobs, caller: Caller, *ids: int) -> dict[int, JobRecord | Array]:
    """Cancel all of these jobs or none, in one step, so that none starts on the GPUs that another frees."""
    targets = {id: jobs.find(id) for id in ids}
    for target in targets.values():
        caller.must_own(jobs.sample(target), "cancel it")
    live = [id for id, target in targets.items() if any(not job.cancelled for job in jobs.unfinished(target))]
    note_on_jobs(jobs, caller, "job cancelled", live)
    for id in live:
        for job in [job for job in jobs.unfinished(targets[id]) if not job.cancelled]:
            jobs.scheduler.cancel(job)
    return targets


def hold(jobs: Jobs, caller: Caller, id: int, held: bool) -> int:
    """Hold or release a job or an array. Only an administrator may release a job that an administrator has held."""
    batch = _owned(jobs, caller, id, "hold it" if held else "release it")
    if held and not batch:
        raise Conflict(f"job {id} has ended, so there is nothing to hold")
    records = [jobs[job.id] for job in batch]
    if not held and not caller.admin and (bound := next((record for record in records if record.held_by), None)):
        raise Forbidden(f"{bound.held_by} has held job {bound.job.label}, so only an administrator may release it")
    changed = False
    for record in records:
        imposed_by = None if caller.name == record.job.request.user else caller.name
        held_by = (record.held_by or imposed_by) if held else None
        if (held, held_by) != (record.job.held, record.held_by):
            changed, record.held_by = True, held_by
            jobs.writes.jobs[record.job.id] = record
            jobs.scheduler.hold(record.job, held)
    if changed:
        note_on_jobs(jobs, caller, "job held" if held else "job released", [id])
    return id


def update(jobs: Jobs, caller: Caller, id: int, **options: Any) -> int:
    """Change the options of a queued job. For an array, change all the tasks that are queued now, or none."""
    given = {name: value for name, value in options.items() if value is not None}
    batch = updatable(jobs, id, _owned(jobs, caller, id, "update it"), given)
    revised = {old: revise(jobs, caller, old, **given) for old in {job.request for job in batch}}
    if "budget" in given and jobs.belongings:
        check_secrets(jobs, caller, revised[batch[0].request], jobs.payload(jobs[batch[0].id], jobs.writes).secrets)
    note_on_jobs(jobs, caller, "job updated", [id], **given)
    for job in batch:
        jobs.scheduler.update(job, revised[job.request])
    return id


def updatable(jobs: JobsView, id: int, unfinished: list[Job], options: Collection[str]) -> list[Job]:
    if not options:
        raise BadInput("say what to change: --priority, --budget, --min-runtime or --saves")
    if not (batch := [job for job in unfinished if not job.attempt]):
        state = "holds its GPUs already" if unfinished else "has ended"
        raise Conflict(
            f"job {jobs.label(id)} {state}, and only what is queued can be updated. Submit it again with new options"
        )
    if "saves" in options and jobs[batch[0].id].payload.terminal:
        raise BadInput(f"job {id} runs on a terminal, and so counts as saving at the notice: leave out --saves")
    return batch


def revise(
    jobs: JobsView,
    caller: Caller,
    old: Request,
    priority: int | None = None,
    budget: str | None = None,
    min_runtime: int | None = None,
    saves: str | None = None,
) -> Request:
    new = replace(
        old,
        priority=old.priority if priority is None else priority,
        budget=old.budget if budget is None else budget,
        min_runtime=old.min_runtime if min_runtime is None else min_runtime,
        saves=old.saves if saves is None else parse_saves(saves),
    )
    if budget is not None or min_runtime is not None:
        choose_budget(jobs.scheduler.tree, caller, new.budget)
        jobs.scheduler.check(new)
    return new


def _owned(jobs: JobsView, caller: Caller, id: int, to: str) -> list[Job]:
    target = jobs.find(id)
    caller.must_own(jobs.sample(target), to)
    return jobs.unfinished(target)
