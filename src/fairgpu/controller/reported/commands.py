"""Checks people's commands on reported jobs, and says what to ask of the engine. Nothing changes here."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fairgpu.budgets.following import path_in_accounts
from fairgpu.controller.jobs.changing import revise, updatable
from fairgpu.controller.lab import LabView
from fairgpu.core.model import Job
from fairgpu.errors import Conflict
from fairgpu.slurm.accounts import account_of
from fairgpu.state.callers import Caller
from fairgpu.state.jobs import JobsView


class Order(NamedTuple):
    """What the engine is to do with one job or array."""

    references: list[str]
    jobs: list[int]  # These are the ids of the jobs that should change.
    by_owner: bool = True
    changes: Mapping[str, int | str | None] = {}


def is_reported(jobs: JobsView, id: int) -> bool:
    return jobs.sample(jobs.find(id)).job.reported


def elsewhere(jobs: JobsView, id: int, verb: str) -> str | None:
    """Say how to do this to a job whose engine takes no commands through us."""
    record, spelling = jobs.sample(jobs.find(id)), jobs.spelling
    if not (spelling.instead and record.payload.reference):
        return None
    return f"job {record.job.label} was made in {spelling.name}: {spelling.instead(verb, record.payload.reference)}"


def cancel(jobs: JobsView, caller: Caller, id: int) -> Order:
    batch = _governed(jobs, caller, id, "cancel")
    return Order(_references(jobs, id, batch), [job.id for job in batch])


def hold(jobs: JobsView, caller: Caller, id: int, held: bool) -> Order:
    batch = _governed(jobs, caller, id, "hold" if held else "release")
    if held and not batch:
        raise Conflict(f"job {jobs.label(id)} has ended, so there is nothing to hold")
    # An administrator's hold on a job of their own is an ordinary one.
    by_owner = batch[0].request.user == caller.name if held else not caller.admin
    if not held:  # The engine knows nothing of the scheduler's own hold.
        batch = [job for job in batch if not job.held_for_overruns]
    return Order(_references(jobs, id, batch), [job.id for job in batch if not job.attempt], by_owner)


def update(lab: LabView, caller: Caller, id: int, options: Mapping[str, Any]) -> Order:
    jobs = lab.jobs
    unfinished = _governed(jobs, caller, id, "update")
    given = {name: value for name, value in options.items() if value is not None}
    batch = updatable(jobs, id, unfinished, given)
    request = revise(jobs, caller, batch[0].request, **given)
    account = account_of(path_in_accounts(lab.budgets, request.budget))
    changes = {name: account if name == "budget" else getattr(request, name) for name in given}
    ids = [job.id for job in batch if any(getattr(job.request, name) != getattr(request, name) for name in given)]
    return Order([jobs[job.id].payload.reference or "" for job in batch], ids, changes=changes)


def _governed(jobs: JobsView, caller: Caller, id: int, verb: str) -> list[Job]:
    target = jobs.find(id)
    is_ours = verb == "release" and jobs.sample(target).job.held_for_overruns
    if not is_ours and (remedy := elsewhere(jobs, id, verb)):
        raise Conflict(remedy)
    caller.must_own(jobs.sample(target), f"{verb} it")
    batch = jobs.unfinished(target)
    if any(job.watched for job in batch):
        reference = _references(jobs, id, batch)[0]
        command = jobs.spelling.commands.get(verb)
        remedy = f"use `{command.format(reference)}`" if command else f"{verb} it there"
        raise Conflict(f"fairgpu only watches job {jobs.label(id)}, which {jobs.spelling.name} schedules: {remedy}")
    return batch


def _references(jobs: JobsView, id: int, batch: list[Job]) -> list[str]:
    """A whole array goes by its number, which also reaches any tasks that have not been reported yet."""
    if (array := jobs.arrays.get(id)) and len(batch) == len(array.tasks):
        return [str(id)]
    return [jobs[job.id].payload.reference or "" for job in batch]
