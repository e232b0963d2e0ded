"""From a submission to queued jobs, with the server's defaults filled in."""

import signal
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import NamedTuple

from fairgpu.controller import array_indices, tokens
from fairgpu.controller.jobs import dependencies
from fairgpu.controller.lab import Lab
from fairgpu.core.admission import could_fit
from fairgpu.core.budgets import BudgetTree
from fairgpu.core.eligibility import Array
from fairgpu.core.model import Job
from fairgpu.core.policy import Policy
from fairgpu.errors import BadInput, Conflict, Forbidden
from fairgpu.executors.base import Executor
from fairgpu.spec import JobSpec, Request, Resources
from fairgpu.state.callers import Caller
from fairgpu.store.records import JobRecord, Submission
from fairgpu.text import printable
from fairgpu.units import AT_NOTICE, HOUR, MINUTE, SECOND, format_duration
from fairgpu.wire import Sbatch

MAX_JOBS_PER_USER = 100_000
DEFAULT_MIN_RUNTIME = HOUR
DEFAULT_GRACE = 30 * SECOND
_CONTEXT = (
    "cwd",
    "env",
    "inherited_env",
    "secrets",
    "snapshot",
    "script",
    "output",
    "terminal",
    "webhook",
    "slurm",
    "indices",
)


class Origin(NamedTuple):
    """The folders that a resubmitted job takes over."""

    first_job: int
    attempts: int


@dataclass(frozen=True, slots=True)
class NewJob:
    """A submission. None leaves the choice to the server. Times are milliseconds."""

    command: tuple[str, ...]
    cwd: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    inherited_env: Mapping[str, str] = field(default_factory=dict)
    webhook: str | None = field(default=None, repr=False)
    image: str | None = None
    secrets: tuple[str, ...] = ()
    name: str | None = None
    budget: str | None = None
    pool: str | None = None  # or several, with commas between
    nodes: int = 1
    each: Resources = Resources(gpus=1)  # noqa: RUF009
    min_runtime: int | None = None
    debug: bool = False
    saves: int | None = None  # Here None means never.
    grace: int | None = None
    signal: str = "TERM"
    timeout: int | None = None
    requeue: bool = True
    retries: int = 0
    priority: int = 0
    snapshot: str | None = None
    folder: str | None = None  # from the executor: see JobRecord
    script: str | None = None
    output: str | None = None
    terminal: bool = False
    slurm: Sbatch | None = None
    array: str | None = None
    indices: str | None = None  # These are of the first array in its chain, by which its tasks divide their work.
    after: tuple[str, ...] = ()
    hold: bool = False
    origins: Mapping[int | None, Origin] = field(default_factory=dict)  # They go by the index in the array.


def fit_to(executor: Executor, user: str, new: NewJob) -> NewJob:
    """Refuse what the executor could never run, and drop what it has no use for. Any thread may call this."""
    executor.check(
        JobSpec.of(
            image=new.image,
            secrets=new.secrets,
            signal=_signal(new.signal),
            env=new.env,
            nodes=new.nodes,
            each=new.each,
            snapshot=new.snapshot,
            script=new.script,
            output=new.output,
            terminal=new.terminal,
            slurm=new.slurm,
            cwd=new.cwd,
            user=user,
        )
    )
    if not executor.inherits_env:
        return replace(new, inherited_env={})
    if new.slurm and "ALL" not in new.slurm.get("export", "ALL").upper().split(","):  # Slurm still passes the umask.
        return replace(new, inherited_env={k: v for k, v in new.inherited_env.items() if k == "FAIRGPU_UMASK"})
    return new


def submit(lab: Lab, caller: Caller, new: NewJob, key: str | None) -> int:
    """Returns the id of the job or array, which is that of the first submission if the key was seen before."""
    if key and (earlier := lab.keys.get((caller.name, key)) or lab.store.job_with_key(caller.name, key)):
        return earlier
    array, records = draft(lab, caller, new)
    id, request = lab.last_job_id + 1, records[0].job.request
    if _needs_token(new):
        new = replace(new, env={**new.env, "FAIRGPU_TOKEN": tokens.for_workspace(lab, caller, id)})
    if array:
        lab.add_array(array)
        lab.note("array submitted", id, user=caller.name, budget=request.budget, gpus=request.size, tasks=array.size)
    for record in records:
        lab.jobs[record.job.id] = record
        lab.scheduler.accept(record.job)
    lab.last_job_id = records[-1].job.id
    lab.jobs_of[caller.name] += len(records)
    lab.writes.submissions[id] = Submission(key, {name: getattr(new, name) for name in _CONTEXT})
    if key:
        lab.keys[caller.name, key] = id
    return id


def _needs_token(new: NewJob) -> bool:
    """A workspace that is told where the server is, but not how to sign in."""
    is_workspace = new.terminal and not new.each.centigpus and new.array is None
    return is_workspace and "FAIRGPU_URL" in new.env and "FAIRGPU_TOKEN" not in new.env


def draft(lab: Lab, caller: Caller, new: NewJob) -> tuple[Array | None, list[JobRecord]]:
    """The jobs that a submission would make, after every check. Nothing changes."""
    request, id, now = _request(lab, caller, new), lab.last_job_id + 1, lab.scheduler.now
    name, stop_signal = new.name or _name(new.command), _signal(new.signal)
    lab.scheduler.check(request)
    array, jobs = None, [Job(id, request, now, now, held=new.hold)]
    if new.array is not None:
        wanted, at_once = array_indices.parse(new.array)
        array = Array(id, new.array.partition("%")[0].replace(" ", "").strip("[]"), len(wanted), at_once)
        jobs = [Job(task, request, now, now, array=id, index=i, held=new.hold) for task, i in enumerate(wanted, id + 1)]
    if lab.jobs_of[caller.name] + len(jobs) > MAX_JOBS_PER_USER:
        raise BadInput(f"{caller.name} would pass the limit of {MAX_JOBS_PER_USER:,} unfinished jobs: let some finish")
    if new.after:
        dependencies.attach(lab, jobs, new.after)
    records = [
        JobRecord(job, name, new.command, stop_signal, new.image, new.after, new.folder, new.output, new.terminal)
        for job in jobs
    ]
    if new.origins:
        _hand_over(lab, records, new.origins)
    return array, records


def _hand_over(lab: Lab, records: list[JobRecord], origins: Mapping[int | None, Origin]) -> None:
    in_use = lab.folders_in_use()
    for record in records:
        if origin := origins.get(record.job.index):
            if other := in_use.get(origin.first_job):
                raise Conflict(f"job {other.label} already has that checkpoint folder: wait for it, or cancel it")
            record.first_job, record.earlier_attempts = origin


def _request(lab: Lab, caller: Caller, new: NewJob) -> Request:
    scheduler = lab.scheduler
    budget = choose_budget(scheduler.tree, caller, new.budget)
    pools = tuple(dict.fromkeys(name.strip() for name in (new.pool or _pool(lab, new)).split(",")))
    return Request(
        budget=budget,
        user=caller.name,
        pool=pools[0],
        nodes=new.nodes,
        each=new.each,
        min_runtime=_min_runtime(scheduler.policy, new),
        priority=new.priority,
        timeout=new.timeout,
        requeue=new.requeue,
        retries=new.retries,
        grace=_grace(scheduler.policy, new),
        pools=pools if len(pools) > 1 else (),
        saves=AT_NOTICE if new.terminal else new.saves,
    )


def choose_budget(tree: BudgetTree, caller: Caller, asked: str | None) -> str:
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
        raise BadInput(f"say who pays with --budget: {choices}")
    return usable[0]


def _pool(lab: Lab, new: NewJob) -> str:
    """The first pool that could hold the job. If none could, the core says so of the first."""
    pools = [pool for _, pool in sorted(lab.scheduler.pools.items()) if pool.nodes]
    if not pools:
        raise BadInput("there are no nodes to run on. `fairgpu node list` shows them once they appear")
    return next((pool for pool in pools if could_fit(new.nodes, new.each, pool)), pools[0]).name


def _min_runtime(policy: Policy, new: NewJob) -> int:
    if new.min_runtime is not None:
        if new.debug:
            raise BadInput("a debug job has a minimum runtime of its own: give one or the other")
        return new.min_runtime
    wanted = (policy.debug_runtime or 15 * MINUTE) if new.debug else DEFAULT_MIN_RUNTIME
    return min(wanted, policy.max_min_runtime, new.timeout or wanted)


def _grace(policy: Policy, new: NewJob) -> int:
    if new.grace is not None and new.grace > policy.max_grace:
        raise BadInput(
            f"a grace of {format_duration(new.grace)} is above the cap of {format_duration(policy.max_grace)}: "
            "ask for less"
        )
    return min(DEFAULT_GRACE, policy.max_grace) if new.grace is None else new.grace


def _signal(text: str) -> str:
    name = text.upper().removeprefix("SIG")
    if f"SIG{name}" not in signal.Signals.__members__ or name in ("STOP", "TSTP", "TTIN", "TTOU"):
        raise BadInput(f"{text!r} is not a signal that can stop a job: use one such as TERM, INT or USR1")
    return name


def _name(command: tuple[str, ...]) -> str:
    """`train.py` says more than `python`."""
    script = next((word for word in command if word.endswith((".py", ".sh")) and " " not in word), command[0])
    if len(command) == 1:  # perhaps a whole command line in quotes, and everyone sees a job's name
        script = script.partition(" ")[0]
    return printable(PurePath(script).name[:64]) or "job"
