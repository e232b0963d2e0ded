"""Queues an ended job again, as a new job that takes over its checkpoint folder and its unpacked snapshot."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from fairgpu.controller.reported.commands import elsewhere
from fairgpu.core.eligibility import Array
from fairgpu.core.model import State
from fairgpu.errors import BadInput, Conflict, Forbidden
from fairgpu.executors.base import Executor
from fairgpu.slurm import array_indices
from fairgpu.spec import JobSpec, Origin
from fairgpu.state.callers import Caller
from fairgpu.state.jobs import JobsView
from fairgpu.store.reading import Reader
from fairgpu.store.records import JobRecord
from fairgpu.units import MINUTE, format_duration

_FROM_SCRATCH = "Use `fairgpu submit` to start it from nothing"


def find_ended(jobs: JobsView, caller: Caller, id: int) -> JobRecord | Array:
    """Not even an administrator may resubmit another's job, since it would run with the caller's rights."""
    if remedy := elsewhere(jobs, id, "resubmit"):
        raise Conflict(remedy)
    target = jobs.find(id)
    whole, owner = target if isinstance(target, Array) else target.job, jobs.sample(target).job.request.user
    if owner != caller.name:
        raise Forbidden(f"job {whole.label} belongs to {owner}: only they may resubmit it")
    if (reference := (payload := jobs.sample(target).payload).reference) and not payload.command:
        raise Conflict(f"job {whole.label} was not submitted to fairgpu: it is {reference}. Submit it again as before")
    if whole.ended is None:
        task = ", or name a task that has" if isinstance(target, Array) else ""
        raise Conflict(f"job {whole.label} has not ended: wait for it or cancel it{task}")
    if whole.state is State.SUCCEEDED:
        raise Conflict(f"job {whole.label} succeeded, so there is nothing to continue. {_FROM_SCRATCH}")
    return target


def successor(
    store: Reader,
    executor: Executor,
    target: JobRecord | Array,
    given_env: Collection[str],
    now: int,
    retention: int | None,
) -> tuple[JobSpec, bool]:
    """Rebuild the spec of a job, or of an array's unsuccessful tasks. Also say whether each has run before.

    It reads the database, so call it off the controller's thread.
    """
    tasks = store.tasks(target) if isinstance(target, Array) else [target]
    records = [record for record in tasks if record.job.state is not State.SUCCEEDED]
    found = origins(executor, records, now, retention)
    first, request = records[0], records[0].job.request
    kept, given = store.past_payload(first), frozenset[str]()
    if executor.engine and (sent := executor.engine.recall(request.user, first.payload.reference or "0")):
        # The engine has filled in its own defaults, which need not suit the new options.
        asked = {name: getattr(sent.request, name) for name in ("pool", "nodes", "each", "timeout", "requeue")}
        request = replace(request, pools=(), within=None, including=frozenset(), **asked)
        kept, given = (replace(sent.payload, env={}), list(sent.payload.env)), sent.given
    if kept is None:
        raise Conflict(f"job {first.job.label} ended under a release that did not keep its folder. {_FROM_SCRATCH}")
    payload, deleted = kept
    renewed = ["FAIRGPU_TOKEN"] if payload.terminal else []  # The server gives a workspace a new token by itself.
    if missing := [name for name in deleted if name not in given_env and name not in renewed]:
        flags = " ".join(f"--env {name[:100]}=VALUE" for name in missing[:20])
        raise BadInput(
            f"the values of job {first.job.label}'s --env were deleted when it ended, as they may be secret. "
            f"Give them again: {flags}"
        )
    request = replace(request, pool=",".join(request.pools or [request.pool]))
    spec = JobSpec(request, payload, first.name, array=_array(store, records), origins=found, given=given)
    return spec, len(found) == len(records)


def _array(store: Reader, records: Sequence[JobRecord]) -> str | None:
    """Return the indices to queue again. A single task comes back as an array of one, so that it keeps its index."""
    if (id := records[0].job.array) is None or (array := store.array(id)) is None:
        return None
    indices = array_indices.shorten([record.job.index or 0 for record in records])
    return f"{indices}%{array.at_once}" if array.at_once else indices


def origins(
    executor: Executor, records: Sequence[JobRecord], now: int, retention: int | None
) -> Mapping[int | None, Origin]:
    """Find whose folders each new job takes over, by array index. A job that never ran has none to pass on."""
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
