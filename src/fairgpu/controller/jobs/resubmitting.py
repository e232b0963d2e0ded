"""Queueing an ended job again, as a new job that has the folders of the first in its chain."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fairgpu.controller import array_indices
from fairgpu.controller.jobs.job_views import saves_view
from fairgpu.controller.jobs.submitting import Origin
from fairgpu.controller.lab import Lab
from fairgpu.core.eligibility import Array
from fairgpu.core.model import State
from fairgpu.errors import BadInput, Conflict, Forbidden
from fairgpu.executors.base import Executor
from fairgpu.state.callers import Caller
from fairgpu.store.reading import Reader
from fairgpu.store.records import JobRecord, context_id
from fairgpu.units import MINUTE, SECOND, format_duration, from_centigpus

_FROM_SCRATCH = "Use `fairgpu submit` to start it from nothing"


def find_ended(lab: Lab, caller: Caller, id: int) -> JobRecord | Array:
    """Not even an administrator may resubmit another's job, since it would run with the caller's rights."""
    target = lab.find(id)
    whole, owner = target if isinstance(target, Array) else target.job, lab.sample(target).job.request.user
    if owner != caller.name:
        raise Forbidden(f"job {whole.label} belongs to {owner}: only they may resubmit it")
    if whole.ended is None:
        task = ", or name a task that has" if isinstance(target, Array) else ""
        raise Conflict(f"job {whole.label} has not ended: wait for it or cancel it{task}")
    if whole.state is State.SUCCEEDED:
        raise Conflict(f"job {whole.label} succeeded, so there is nothing to continue. {_FROM_SCRATCH}")
    return target


def unsuccessful(store: Reader, target: JobRecord | Array) -> list[JobRecord]:
    """In order of index. It reads the database, so call it off the controller's thread."""
    records = store.tasks(target) if isinstance(target, Array) else [target]
    return [record for record in records if record.job.state is not State.SUCCEEDED]


def options(store: Reader, records: Sequence[JobRecord], given_env: Collection[str]) -> dict[str, Any]:
    """Their submission as the API takes it, without what is not kept."""
    record = records[0]
    job, request = record.job, record.job.request
    if (context := store.past_context(context_id(job))) is None:
        raise Conflict(f"job {job.label} ended under a release that did not keep its folder. {_FROM_SCRATCH}")
    # The server gives a workspace a new token by itself.
    asked = {name: value for name, value in context["env"].items() if not (record.terminal and name == "FAIRGPU_TOKEN")}
    if missing := [name for name, value in asked.items() if value is None and name not in given_env]:
        flags = " ".join(f"--env {name[:100]}=VALUE" for name in missing[:20])
        raise BadInput(
            f"the values of job {job.label}'s --env were deleted when it ended, as they may be secret. "
            f"Give them again: {flags}"
        )
    return {
        "command": list(record.command),
        "cwd": context["cwd"],
        "env": {name: value for name, value in asked.items() if value is not None},
        "image": record.image,
        "secrets": context["secrets"],
        "name": record.name,
        "budget": request.budget,
        "pool": list(request.pools or [request.pool]),
        "nodes": request.nodes,
        "gpus": from_centigpus(request.each.centigpus),
        "cpus": request.each.millicpus / 1000,
        "memory": request.each.memory,
        "min_runtime": request.min_runtime / SECOND,
        "saves": saves_view(request.saves),
        "grace": request.grace / SECOND,
        "signal": record.signal,
        "timeout": request.timeout and request.timeout / SECOND,
        "requeue": request.requeue,
        "retries": request.retries,
        "priority": request.priority,
        "snapshot": context["snapshot"],
        "script": context["script"],
        "output": record.output,
        "terminal": record.terminal,
        "slurm": context.get("slurm"),
        "array": _array(store, records),
    }


def _array(store: Reader, records: Sequence[JobRecord]) -> str | None:
    """One task comes back as an array of one, so that it keeps its index."""
    if (id := records[0].job.array) is None or (array := store.array(id)) is None:
        return None
    indices = array_indices.shorten([record.job.index or 0 for record in records])
    return f"{indices}%{array.at_once}" if array.at_once else indices


def first_indices(store: Reader, record: JobRecord) -> str | None:
    """A task that takes its shard by the size of its array must take the same one when only a few come back."""
    if record.job.array is None or (array := store.array(record.job.array)) is None:
        return None
    return (store.past_context(context_id(record.job)) or {}).get("indices") or array.indices


def origins(
    executor: Executor, records: Sequence[JobRecord], now: int, retention: int | None
) -> Mapping[int | None, Origin]:
    """By index. A job that never ran has no folders, so its successor starts a chain of its own."""
    found = {}
    for record in records:
        job, first = record.job, record.first_job or record.job.id
        if not (attempts := record.earlier_attempts + job.attempts):
            continue
        if executor.is_pruned(first):
            raise Conflict(
                f"the checkpoint folder of job {job.label} was deleted, under the server's `retention`. {_FROM_SCRATCH}"
            )
        # With this margin the new job is on disk before the cleaner could choose the folder.
        if retention is not None and now - (job.ended or now) >= retention - min(retention // 10, MINUTE):
            raise Conflict(
                f"the server keeps checkpoint folders for {format_duration(retention)}, and that of job {job.label} "
                f"is due to be deleted. Resubmit a later job that had it. Or else: {_FROM_SCRATCH}"
            )
        found[job.index] = Origin(first, attempts)
    return found
