"""Turns a `JobSpec` into queued jobs: fills in the server's defaults, and checks budgets, pools and limits."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath

from fairgpu.controller.jobs import dependencies
from fairgpu.controller.tokens import Tokens
from fairgpu.core.admission import could_fit
from fairgpu.core.budgets import BudgetTree
from fairgpu.core.eligibility import Array
from fairgpu.core.model import Job, NodeState
from fairgpu.core.node import Node
from fairgpu.core.policy import Policy
from fairgpu.errors import BadInput, Conflict, Forbidden
from fairgpu.executors.base import Executor
from fairgpu.executors.job_setup import exports_all, has_directives
from fairgpu.slurm import array_indices
from fairgpu.spec import UNSET, JobSpec, Origin, Request
from fairgpu.state.callers import Caller
from fairgpu.state.jobs import Jobs, JobsView
from fairgpu.store import payloads
from fairgpu.store.records import JobRecord, Submission
from fairgpu.text import printable
from fairgpu.units import AT_NOTICE, HOUR, MINUTE, SECOND, format_duration

MAX_JOBS_PER_USER = 100_000
DEFAULT_MIN_RUNTIME = HOUR
DEFAULT_GRACE = 30 * SECOND


def fit_to(executor: Executor, user: str, spec: JobSpec) -> JobSpec:
    """Refuse a job that the executor could never run, and drop the variables that the job will not inherit."""
    inherited, slurm = spec.payload.inherited_env if executor.inherits_env else {}, spec.payload.slurm
    if slurm and not exports_all(slurm):  # Slurm still passes the umask.
        inherited = {name: value for name, value in inherited.items() if name == "FAIRGPU_UMASK"}
    spec = spec.updated(user=user, inherited_env=inherited)
    executor.check(spec)
    return spec


def submit(jobs: Jobs, tokens: Tokens, caller: Caller, spec: JobSpec, key: str | None) -> int:
    """Queue a job or an array and return its id. A repeated idempotency key returns the earlier id instead."""
    if key and (earlier := jobs.keys_in_step.get((caller.name, key)) or jobs.with_key(caller.name, key)):
        return earlier
    array, records = draft(jobs, caller, spec)
    id, request, payload = jobs.last_id + 1, records[0].job.request, spec.payload
    if _needs_token(spec):
        payload = replace(payload, env={**payload.env, "FAIRGPU_TOKEN": tokens.for_workspace(caller, id)})
    if jobs.belongings:
        volumes = jobs.belongings.volumes(jobs.scheduler.tree.memberships(request.budget, request.user))
        payload = replace(payload, volume_paths=tuple(volume.path for volume in volumes))
    if array:
        payload = replace(payload, indices=payload.indices or array.indices)
        jobs.add_array(array)
        jobs.writes.note(
            "array submitted", id, user=caller.name, budget=request.budget, gpus=request.size, tasks=array.size
        )
    for record in records:
        jobs.add(record)
        jobs.scheduler.accept(record.job)
    jobs.writes.submissions[id] = Submission(key, payload)
    if key:
        jobs.keys_in_step[caller.name, key] = id
    return id


def _needs_token(spec: JobSpec) -> bool:
    """A workspace, which is a shell without GPUs, needs a token if it was told the server's URL and given none."""
    is_workspace = spec.payload.terminal and not spec.request.centigpus and spec.array is None
    return is_workspace and "FAIRGPU_URL" in spec.payload.env and "FAIRGPU_TOKEN" not in spec.payload.env


def draft(jobs: JobsView, caller: Caller, spec: JobSpec) -> tuple[Array | None, list[JobRecord]]:
    """Check a submission and return the jobs that it would make, without changing anything."""
    budget = choose_budget(jobs.scheduler.tree, caller, spec.request.budget or None)
    request, id, now = fill_in(jobs, spec, caller.name, budget), jobs.last_id + 1, jobs.scheduler.now
    jobs.scheduler.check(request)
    check_secrets(jobs, caller, request, spec.payload.secrets)
    array, batch = None, [Job(id, request, now, now, held=spec.hold)]
    if spec.array is not None:
        wanted, at_once = array_indices.parse(spec.array)
        array = Array(id, array_indices.without_limit(spec.array), len(wanted), at_once)
        batch = [
            Job(task, request, now, now, array=id, index=i, held=spec.hold) for task, i in enumerate(wanted, id + 1)
        ]
    if jobs.per_user[caller.name] + len(batch) > MAX_JOBS_PER_USER:
        raise BadInput(f"{caller.name} would pass the limit of {MAX_JOBS_PER_USER:,} unfinished jobs: let some finish")
    if spec.after:
        dependencies.attach(jobs, batch, spec.after)
    name, listed = spec.name or _name(spec.payload.command), payloads.listed(spec.payload)
    records = [JobRecord(job, name, listed, spec.after) for job in batch]
    if spec.origins:
        _hand_over(jobs, records, spec.origins)
    return array, records


def check_secrets(jobs: JobsView, caller: Caller, request: Request, secrets: tuple[str, ...]) -> None:
    """The rights of the job's owner count, even if an administrator is changing the job."""
    if secrets and (belongings := jobs.belongings):
        tree = jobs.scheduler.tree
        known = belongings.of_budgets if caller.admin else belongings.known_to(tree, caller.name)
        belongings.check_secrets(secrets, tree.memberships(request.budget, request.user), known)


def _hand_over(jobs: JobsView, records: list[JobRecord], origins: Mapping[int | None, Origin]) -> None:
    in_use = jobs.folders_in_use()
    for record in records:
        if origin := origins.get(record.job.index):
            if other := in_use.get(origin.first_job):
                raise Conflict(f"job {other.label} already has that checkpoint folder: wait for it, or cancel it")
            record.first_job, record.earlier_attempts = origin


def fill_in(jobs: JobsView, spec: JobSpec, user: str, budget: str) -> Request:
    """Make the choices that the submission leaves to the server."""
    asked, policy = spec.request, jobs.scheduler.policy
    pools = tuple(dict.fromkeys(name.strip() for name in (asked.pool or _pool(jobs, asked)).split(",")))
    return replace(
        asked,
        budget=budget,
        user=user,
        pool=pools[0],
        pools=pools if len(pools) > 1 else (),
        min_runtime=_min_runtime(policy, asked, spec.debug),
        grace=_grace(policy, asked.grace),
        saves=AT_NOTICE if spec.payload.terminal else asked.saves,
    )


def choose_budget(tree: BudgetTree, caller: Caller, asked: str | None, option: str = "--budget") -> str:
    if asked is not None and (tree.names(asked, caller.name) or tree.is_open(asked) or caller.admin):
        return asked
    leaves = [leaf.path for leaf in tree.leaves()]
    own = [path for path in leaves if tree.names(path, caller.name)]
    usable = own or [path for path in leaves if tree.is_open(path)] or (leaves if caller.admin else [])
    choices = ", ".join(usable[:12]) + (", ..." if len(usable) > 12 else "")
    if not usable:
        raise Forbidden(f"{caller.name} is a member of no budget: ask a manager to add them")
    if asked is not None:
        raise Forbidden(f"{caller.name} is not a member of {asked!r}: ask its manager, or use {choices}")
    if len(usable) > 1:
        raise BadInput(f"say who pays with {option}: {choices}")
    return usable[0]


def _is_of_use(node: Node) -> bool:
    """A Kubernetes node whose GPUs cannot be given out is listed without any, and stays cordoned."""
    return node.installed.gpus > 0 or node.state is not NodeState.CORDONED


def _pool(jobs: JobsView, asked: Request) -> str:
    """Choose the first pool that could hold the job. If none could, choose the first, whose check will say why."""
    pools = [pool for _, pool in sorted(jobs.scheduler.pools.items()) if any(map(_is_of_use, pool.nodes.values()))]
    if not pools:
        raise BadInput("there are no nodes to run on. `fairgpu node list` shows them once they appear")
    return next((pool for pool in pools if could_fit(asked, pool)), pools[0]).name


def _min_runtime(policy: Policy, asked: Request, debug: bool) -> int:
    if asked.min_runtime != UNSET:
        if debug:
            raise BadInput("a debug job has a minimum runtime of its own: give one or the other")
        return asked.min_runtime
    wanted = (policy.debug_runtime or 15 * MINUTE) if debug else DEFAULT_MIN_RUNTIME
    return min(wanted, policy.max_min_runtime, asked.timeout or wanted)


def _grace(policy: Policy, asked: int) -> int:
    if asked > policy.max_grace:
        raise BadInput(
            f"a grace of {format_duration(asked)} is above the cap of {format_duration(policy.max_grace)}: ask for less"
        )
    return min(DEFAULT_GRACE, policy.max_grace) if asked == UNSET else asked


def _name(command: tuple[str, ...]) -> str:
    """Name a job after its script if it has one, since `train.py` says more than `python`."""
    script = next((word for word in command if word.endswith((".py", ".sh")) and " " not in word), command[0])
    if len(command) == 1:  # This may be a whole quoted command line, whose arguments must not become public.
        script = script.partition(" ")[0]
    return printable(PurePath(script).name[:64]) or "job"


def for_engine(jobs: JobsView, caller: Caller, spec: JobSpec) -> JobSpec:
    """Check a submission that an engine will take, and make the choices that it cannot. It reads a script itself."""
    after = dependencies.still_open(jobs, spec.after)
    if has_directives(spec.payload):
        _grace(jobs.scheduler.policy, spec.request.grace)
        return spec.updated(after=after)
    record = draft(jobs, caller, spec)[1][0]
    request = record.job.request
    return spec.updated(after=after, name=record.name, min_runtime=request.min_runtime, grace=request.grace)
