"""What the store keeps, as objects, and their conversion to and from rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from sys import intern
from typing import Any, NamedTuple

from sqlalchemy import Row

from fairgpu.core.budgets import Budget, BudgetTree, Move
from fairgpu.core.eligibility import Array
from fairgpu.core.model import (
    Attempt,
    Dependency,
    FailedDependency,
    Job,
    Need,
    NodeState,
    Outcome,
    Reservation,
    State,
    Surcharge,
)
from fairgpu.core.node import Node
from fairgpu.health.repair_rules import Repair
from fairgpu.health.windows import Window
from fairgpu.spec import Request, Resources
from fairgpu.store.activity import Activity, ActivityWrites
from fairgpu.store.budgeting import BudgetWrites

Columns = dict[str, Any]
SURCHARGE_COLUMNS = ("pool", "budget", "owner", "funded", "started", "ended", "centigpus", "kind")
_resources = lru_cache(maxsize=4096)(Resources)  # jobs share these, and their strings, to save memory
_PLAIN_ENV = ("SLURM_SUBMIT_DIR", "FAIRGPU_HOME", "FAIRGPU_URL", "TERM", "COLORTERM")  # Our commands set these.


@dataclass(eq=False, slots=True)
class JobRecord:
    """A job, with what the core has no use for."""

    job: Job
    name: str
    command: tuple[str, ...]
    signal: str
    image: str | None = None
    after: tuple[str, ...] = ()  # its dependencies, as they were asked for
    folder: str | None = None  # where its copy of a snapshot is kept, with %j for its id
    output: str | None = None  # a pattern
    terminal: bool = False
    held_by: str | None = None  # the administrator, if its owner may not release it
    first_job: int | None = None  # It was resubmitted, and has that job's folders.
    earlier_attempts: int = 0  # So many ran in them before it.
    attempts: list[Attempt] = field(default_factory=list)
    messages: dict[int, str] = field(default_factory=dict)  # the executor's, by attempt number
    handles: dict[int, tuple[str, ...]] = field(default_factory=dict)  # likewise
    save_stamps: dict[int, int] = field(default_factory=dict)  # likewise, of each attempt's last save
    peak_memory: dict[int, int] = field(default_factory=dict)  # likewise, in bytes
    activity: dict[int, Activity] = field(default_factory=dict)  # by attempt number, where anything is known
    stalled: str | None = None  # why its attempt is slow to start or to stop; not stored
    demand_saved: int = 0  # how many of its job's `past_demand` the store has


@dataclass(frozen=True, slots=True)
class NodeRecord:
    name: str
    pool: str
    gpu_uuids: tuple[str, ...]  # They go by the machine's index, with a blank for each that is unmanaged.
    millicpus: int
    memory: int
    state: NodeState | None  # None: removed
    drain: str | None  # the reason that a person gave
    fault: str | None = None  # why it is out of service, apart from that

    @property
    def capacity(self) -> Resources:
        return Resources(len(self.gpu_uuids) - len(self.unmanaged), self.millicpus, self.memory)

    @property
    def unmanaged(self) -> frozenset[int]:
        return frozenset(index for index, uuid in enumerate(self.gpu_uuids) if not uuid)


class TokenRecord(NamedTuple):
    id: int
    digest: str
    owner: str
    name: str
    created: int
    expires: int


class TreeVersion(NamedTuple):
    author: str
    reason: str
    tree: BudgetTree
    at: int | None = None  # when it took effect, if not at the commit
    moved: Move | None = None


class Site(NamedTuple):
    """Where attempts run. Only a server of the same site can find them again."""

    key: str
    name: str  # for people


class Submission(NamedTuple):
    idempotency_key: str | None
    context: Mapping[str, Any]


class Message(NamedTuple):
    """A call to a webhook that has yet to be made."""

    id: int
    event: str
    text: str
    fields: Mapping[str, Any]
    url: str | None = None  # None stands for the server's own webhook.


class Note(NamedTuple):
    """An entry in the audit trail."""

    kind: str
    job: int | None
    details: Mapping[str, Any]


@dataclass(slots=True)
class Writes:
    """All that one controller step changes."""

    submissions: dict[int, Submission] = field(default_factory=dict)  # of the new jobs and arrays
    jobs: dict[int, JobRecord] = field(default_factory=dict)
    arrays: dict[int, Array] = field(default_factory=dict)  # those of the jobs
    demand: list[Columns] = field(default_factory=list)
    started: dict[Attempt, list[str]] = field(default_factory=dict)  # with their GPUs' UUIDs
    attempts: dict[Attempt, None] = field(default_factory=dict)
    prepared: list[Attempt] = field(default_factory=list)  # those whose handles are new
    nodes: list[NodeRecord] = field(default_factory=list)
    trees: list[TreeVersion] = field(default_factory=list)
    tokens: dict[int, TokenRecord] = field(default_factory=dict)
    repairs: dict[int, Repair] = field(default_factory=dict)
    windows: dict[int, Window] = field(default_factory=dict)
    revived: dict[int, Mapping[str, Any]] = field(default_factory=dict)  # contexts, by `context_id`
    past_contexts: dict[int, Mapping[str, Any]] = field(default_factory=dict)  # likewise
    surcharges: list[Surcharge] = field(default_factory=list)
    forget_until: int = 0  # Surcharges that ended by then may go.
    activity: ActivityWrites = field(default_factory=ActivityWrites)
    budgeting: BudgetWrites = field(default_factory=BudgetWrites)
    notes: list[Note] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    delivered: list[int] = field(default_factory=list)  # These messages have arrived, or were given up.

    def __bool__(self) -> bool:
        return bool(self.budgeting or self.surcharges or self.messages or self.delivered) or any(
            (self.jobs, self.nodes, self.trees, self.tokens, self.repairs, self.windows, self.activity, self.notes)
        )

    def submissions_by_context(self) -> dict[int, Submission]:
        """By `context_id`, which for an array is its first task."""
        return {id + 1 if id in self.arrays else id: submission for id, submission in self.submissions.items()}


def context_id(job: Job) -> int:
    """The job whose row holds this one's key, command and context: itself, or the first task of its array."""
    return job.id if job.array is None else job.array + 1


def without_secrets(context: Mapping[str, Any]) -> Columns:
    """What may outlast a job. Its webhook and environment may not, but the names of its --env say what is missing."""
    kept = {key: context.get(key) for key in ("cwd", "secrets", "snapshot", "script", "slurm", "indices")}
    return kept | {"env": {name: value if name in _PLAIN_ENV else None for name, value in context["env"].items()}}


def job_constants(record: JobRecord) -> Columns:
    request = record.job.request
    return {
        "id": record.job.id,
        "name": record.name,
        "command": record.command if context_id(record.job) == record.job.id else (),
        "signal": record.signal,
        "image": record.image,
        "folder": record.folder,
        "output": record.output,
        "terminal": record.terminal,
        "first_job": record.first_job,
        "earlier_attempts": record.earlier_attempts,
        "owner": request.user,
        "pools": request.pools or None,
        "nodes": request.nodes,
        **request.each._asdict(),
        "timeout": request.timeout,
        "requeue": request.requeue,
        "retries": request.retries,
        "grace": request.grace,
        "submitted": record.job.submitted,
        "array_id": record.job.array,
        "array_index": record.job.index,
        "after": record.after or None,
    }


def job_progress(job: Job) -> Columns:
    request = job.request
    return {
        "budget": request.budget,
        "pool": request.pool,
        "min_runtime": request.min_runtime,
        "priority": request.priority,
        "saves": request.saves,
        "seen_saving": job.seen_saving,
        "overruns": job.unsaved_stops,
        "used_lane": job.used_lane,
        "behind_at": job.behind_at,
        "held": job.held,
        "awaits": job.awaits or None,
        "letdown": job.failed_dependency,
        "gated": job.ineligible,
        "delay": job.delay,
        "wanted_since": job.wanted_since,
        "queued_at": job.queued_at,
        "state": job.state.value,
        "funded": job.funded,
        "cancelled": job.cancelled,
        "reservation": job.reservation and _reservation_to_json(job.reservation),
        "ended": job.ended,
    }


def _reservation_to_json(held: Reservation) -> Columns:
    facts = {name: getattr(held, name) for name in ("due", "deadline", "cleared", "debug")}
    return {"nodes": [node.name for node in held.nodes], "patient": held.waits_for_saves, **facts}


def read_job(row: Row[Any], nodes: Mapping[str, Node] | None) -> JobRecord:
    """Without `nodes` the reservation is left out."""
    each = _resources(row.gpus, row.millicpus, row.memory, row.fraction)
    request = Request(
        intern(row.budget), intern(row.owner), intern(row.pool), row.nodes, each, row.min_runtime,
        row.priority, row.timeout, row.requeue, row.retries, row.grace, tuple(row.pools or ()), row.saves,
    )  # fmt: skip
    job = Job(row.id, request, row.submitted, row.queued_at, State(row.state), row.funded)
    job.cancelled, job.ended = row.cancelled, row.ended
    job.array, job.index, job.held, job.ineligible = row.array_id, row.array_index, row.held, row.gated
    job.delay, job.wanted_since = row.delay, row.wanted_since
    job.seen_saving, job.unsaved_stops, job.used_lane = row.seen_saving, row.overruns, row.used_lane
    job.behind_at = row.behind_at
    job.awaits = tuple(Dependency(Need(need), on) for need, on in row.awaits or ())
    if row.letdown:
        on, culprit, state = row.letdown
        job.failed_dependency = FailedDependency(on, culprit, State(state))
    if (held := row.reservation) and nodes is not None:
        held["waits_for_saves"] = held.pop("patient", False)
        job.reservation = Reservation(job, **held | {"nodes": [nodes[name] for name in held["nodes"]]})
    return JobRecord(
        job,
        intern(row.name),
        tuple(map(intern, row.command)),
        intern(row.signal),
        row.image,
        tuple(row.after or ()),
        folder=row.folder,
        output=row.output and intern(row.output),
        terminal=row.terminal,
        held_by=row.held_by,
        first_job=row.first_job,
        earlier_attempts=row.earlier_attempts,
    )


def unsaved_demand(record: JobRecord) -> list[Columns]:
    """Each row only once."""
    job, saved = record.job, record.demand_saved
    record.demand_saved = len(job.past_demand)
    return [
        {"job": job.id, "number": number, "pool": pool, "budget": budget, "started": start, "ended": end}
        for number, (pool, budget, start, end) in enumerate(job.past_demand[saved:], saved + 1)
    ]


def array_constants(array: Array) -> Columns:
    return {"id": array.id, "indices": array.indices, "size": array.size, "at_once": array.at_once}


def array_progress(array: Array) -> Columns:
    return {"ends": {state: tasks for state, tasks in array.ends.items() if tasks > 0}, "ended": array.ended}


def read_array(row: Row[Any]) -> Array:
    ends = Counter({State(state): tasks for state, tasks in row.ends.items()})
    return Array(row.id, row.indices, row.size, row.at_once, ends, row.ended)


def attempt_constants(attempt: Attempt) -> Columns:
    return {
        "job": attempt.job.id,
        "number": attempt.number,
        "slots": attempt.slots,
        "started": attempt.start,
        "contract": attempt.min_runtime,
        "debug": attempt.debug,
        "pool": attempt.pool,
        "budget": attempt.budget,
    }


def attempt_progress(attempt: Attempt, record: JobRecord) -> Columns:
    return {
        "running_since": attempt.running_since,
        "demoted": attempt.demoted,
        "notice": attempt.notice,
        "cause": attempt.cause and attempt.cause.value,
        "displaced_by": attempt.displaced_by,
        "displaced_by_label": attempt.displaced_by_label,
        "forced": attempt.forced,
        "ended": attempt.end,
        "outcome": attempt.outcome.value,
        "exit_code": attempt.exit_code,
        "saved": attempt.saved,
        "save_stamp": record.save_stamps.get(attempt.number),
        "lost": attempt.lost,
        "borrowed": attempt.may_lose_work,
        "message": record.messages.get(attempt.number),
        "peak_memory": record.peak_memory.get(attempt.number),
        "handles": record.handles.get(attempt.number),
    }


def read_attempt(row: Row[Any], record: JobRecord) -> None:
    """Add an attempt to its job. They must come in order."""
    job, slots = record.job, {node: tuple(devices) for node, devices in row.slots.items()}
    attempt = Attempt(
        job, row.number, slots, row.started, row.contract, row.debug, row.running_since, row.demoted,
        row.notice, row.cause and Outcome(row.cause), row.displaced_by, row.forced,
        row.ended, Outcome(row.outcome), row.exit_code, pool=row.pool, budget=row.budget,
        displaced_by_label=row.displaced_by_label, saved=row.saved, lost=row.lost, may_lose_work=row.borrowed,
    )  # fmt: skip
    record.attempts.append(attempt)
    if row.message:
        record.messages[row.number] = row.message
    if row.handles is not None:
        record.handles[row.number] = tuple(row.handles)
    if row.save_stamp is not None:
        record.save_stamps[row.number] = row.save_stamp
    if row.peak_memory is not None:
        record.peak_memory[row.number] = row.peak_memory
    if attempt.end is not None:
        job.displaced = attempt.outcome is Outcome.PREEMPTED
        job.lost += attempt.lost if job.displaced else 0
    job.attempts = row.number
    job.attempt = attempt if attempt.end is None else None
    job.failures += attempt.outcome is Outcome.FAILED
    job.losses += attempt.outcome is Outcome.LOST


def surcharge_row(surcharge: Surcharge) -> Columns:
    return dict(zip(SURCHARGE_COLUMNS, surcharge, strict=True)) | {"kind": surcharge.kind.value}


def node_row(node: NodeRecord, now: int) -> Columns:
    return asdict(node) | {"at": now, "state": node.state and node.state.value}


def read_node(row: Row[Any]) -> NodeRecord:
    state = row.state and NodeState(row.state)
    return NodeRecord(row.name, row.pool, tuple(row.gpu_uuids), row.millicpus, row.memory, state, row.drain, row.fault)


def tree_to_json(tree: BudgetTree) -> list[Columns]:
    return [asdict(budget) for budget in tree.everything()]


def read_tree(budgets: list[Columns]) -> BudgetTree:
    return BudgetTree(map(read_budget, budgets))


def read_budget(budget: Columns) -> Budget:
    budget.update(members=tuple(budget["members"]), managers=tuple(budget["managers"]))
    return Budget(**budget)
