"""What the store keeps, as objects, and their conversion to and from rows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from sys import intern
from typing import Any, NamedTuple

from sqlalchemy import Executable, Row

from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.core.eligibility import Array
from fairgpu.core.lifecycle import count_end
from fairgpu.core.model import (
    Attempt,
    Demand,
    Dependency,
    FailedDependency,
    Job,
    Need,
    NodeState,
    Outcome,
    Phase,
    Refusal,
    Reservation,
    State,
    Surcharge,
)
from fairgpu.core.node import Node
from fairgpu.spec import Held, Payload, Request, Resources
from fairgpu.store import payloads
from fairgpu.store.activity import Activity
from fairgpu.text import caseless

Columns = dict[str, Any]
SURCHARGE_COLUMNS = ("pool", "budget", "owner", "funded", "started", "ended", "centigpus", "kind")
DEMAND_COLUMNS = ("pool", "budget", "started", "ended", "centigpus")
_request = lru_cache(maxsize=4096)(Request)  # Similar jobs share one request, to save memory and time.


@dataclass(slots=True)
class AttemptDetails:
    """What the executor has reported of an attempt, beyond what the core needs."""

    message: str | None = None  # It says why the attempt ended.
    handles: tuple[str, ...] | None = None  # The executor finds the ranks that it prepared by these.
    save_stamp: int | None = None  # It identifies the last save, so that a repeated report is ignored.
    peak_memory: int | None = None


@dataclass(eq=False, slots=True)
class JobRecord:
    """A job of the core's, with everything else that the server keeps in memory about it."""

    job: Job
    name: str
    payload: Payload  # Only the fields that listings show are filled in: see payloads.py.
    after: tuple[str, ...] = ()  # These are its dependencies, as they were asked for.
    held_by: str | None = None  # This administrator holds the job, so its owner may not release it.
    first_job: int | None = None  # A resubmitted job uses the folders of this earlier job.
    earlier_attempts: int = 0  # So many attempts ran in those folders before this job.
    attempts: list[Attempt] = field(default_factory=list)
    # The keys are attempt numbers.
    details: defaultdict[int, AttemptDetails] = field(default_factory=lambda: defaultdict(AttemptDetails))
    activity: dict[int, Activity] = field(default_factory=dict)  # Telemetry fills this in, by attempt number.
    stalled: str | None = None  # It says why the attempt is slow to start or to stop, and is not stored.
    demand_saved: tuple[Demand, ...] = ()  # The store has this as the job's `past_demand`.
    engine_reason: str | None = None  # It says why the engine has not started a watched job, and is not stored.


@dataclass(frozen=True, slots=True)
class NodeRecord:
    name: str
    pool: str
    gpu_uuids: tuple[str, ...]  # These go by the machine's index, with a blank for each GPU that is unmanaged.
    millicpus: int
    memory: int
    state: NodeState | None  # None means that the node was removed.
    drain: str | None  # A person gave this reason for draining the node.
    fault: str | None = None  # This is any other reason why it is out of service.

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


class Site(NamedTuple):
    """Where attempts run. Only a server of the same site can find them again."""

    key: str
    name: str  # Messages call the site by this name.


class Submission(NamedTuple):
    idempotency_key: str | None
    payload: Payload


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

    submissions: dict[int, Submission] = field(default_factory=dict)  # The keys are new jobs and arrays.
    reported: set[int] = field(default_factory=set)  # These jobs and arrays are new too, and an executor reported them.
    past: set[int] = field(default_factory=set)  # These reported jobs had long ended, so nobody is told of them.
    revised: set[int] = field(default_factory=set)  # Even the constants of these jobs and arrays have changed.
    moved_jobs: dict[int, int] = field(default_factory=dict)  # These two map the old ids of ended ones to new ids.
    moved_arrays: dict[int, int] = field(default_factory=dict)
    jobs: dict[int, JobRecord] = field(default_factory=dict)
    arrays: dict[int, Array] = field(default_factory=dict)  # The changed jobs belong to these.
    demand: list[Columns] = field(default_factory=list)
    started: dict[Attempt, list[str]] = field(default_factory=dict)  # The values are their GPUs' UUIDs.
    attempts: dict[Attempt, None] = field(default_factory=dict)
    # The rows with these jobs and numbers are deleted first. An attempt that is also in `started` gets a new one.
    erased: list[tuple[int, int]] = field(default_factory=list)
    prepared: list[Attempt] = field(default_factory=list)  # These attempts have new handles.
    nodes: list[NodeRecord] = field(default_factory=list)
    tokens: dict[int, TokenRecord] = field(default_factory=dict)
    revived: dict[int, Payload] = field(default_factory=dict)  # These ended jobs are queued again, by `payload_id`.
    unsuccessful: dict[int, Payload] = field(default_factory=dict)  # These may be resubmitted, by `payload_id`.
    surcharges: list[Surcharge] = field(default_factory=list)
    forget_until: int = 0  # Surcharges that ended by then may go.
    # The features add these, for their own tables.
    statements: list[tuple[Executable, list[Columns]]] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    delivered: list[int] = field(default_factory=list)  # These messages have arrived, or were given up.

    def __bool__(self) -> bool:
        changes = self.jobs, self.nodes, self.tokens, self.surcharges, self.statements, self.notes
        return any(changes) or bool(self.messages or self.delivered)

    def note(self, kind: str, job: int | None = None, **details: Any) -> None:
        """Add an entry to the audit trail."""
        self.notes.append(Note(kind, job, {key: value for key, value in details.items() if value is not None}))

    def add(self, statements: Iterable[tuple[Executable, list[Columns]]]) -> None:
        self.statements += [(statement, rows) for statement, rows in statements if rows]

    def take(self) -> "Writes":
        """Hand over all that has been written, and be empty for the next step."""
        taken = copy(self)
        Writes.__init__(self)
        return taken

    def is_new(self, job: Job) -> bool:
        return job.id in self.reported or (job.array or job.id) in self.submissions

    def submissions_by_payload(self) -> dict[int, Submission]:
        """The keys are those of `payload_id`, which for an array is its first task."""
        return {id + 1 if id in self.arrays else id: submission for id, submission in self.submissions.items()}


def job_constants(record: JobRecord) -> Columns:
    request = record.job.request
    return {
        "id": record.job.id,
        "name": record.name,
        "caseless_name": caseless(record.name),
        **payloads.to_columns(record.payload),
        "command": record.payload.command if payloads.payload_id(record.job) == record.job.id else (),
        "first_job": record.first_job,
        "earlier_attempts": record.earlier_attempts,
        "owner": request.user,
        "reported": record.job.reported,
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
        "pools": request.pools or None,
        "nodes": request.nodes,
        **request.each._asdict(),
        "timeout": request.timeout,
        "requeue": request.requeue,
        "retries": request.retries,
        "grace": request.grace,
        "submitted": job.submitted,
        "watched": job.watched,
        "barred": job.barred,
        "refusal": job.refusal,
        "saves": request.saves,
        "within_nodes": request.within,
        "including_nodes": request.including or None,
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
    """Without `nodes`, the job's reservation is left out."""
    each = Resources(row.gpus, row.millicpus, row.memory, row.fraction)
    request = _request(
        intern(row.budget), intern(row.owner), intern(row.pool), row.nodes, each, row.min_runtime,
        row.priority, row.timeout, row.requeue, row.retries, row.grace, tuple(row.pools or ()), row.saves,
        row.within_nodes, row.including_nodes or frozenset(),
    )  # fmt: skip
    job = Job(row.id, request, row.submitted, row.queued_at, State(row.state), row.funded)
    job.cancelled, job.ended = row.cancelled, row.ended
    job.array, job.index, job.held, job.ineligible = row.array_id, row.array_index, row.held, row.gated
    job.delay, job.wanted_since = row.delay, row.wanted_since
    job.seen_saving, job.unsaved_stops, job.used_lane = row.seen_saving, row.overruns, row.used_lane
    job.behind_at, job.reported, job.watched, job.barred = row.behind_at, row.reported, row.watched, row.barred
    job.refusal = row.refusal and Refusal(*row.refusal)
    if row.awaits:
        job.awaits = tuple(Dependency(Need(need), on) for need, on in row.awaits)
    if row.letdown:
        on, origin, state = row.letdown
        job.failed_dependency = FailedDependency(on, origin, State(state))
    if (held := row.reservation) and nodes is not None:
        held["waits_for_saves"] = held.pop("patient", False)
        job.reservation = Reservation(job, **held | {"nodes": [nodes[name] for name in held["nodes"]]})
    payload, after = payloads.listed(row), tuple(row.after or ())
    return JobRecord(job, intern(row.name), payload, after, row.held_by, row.first_job, row.earlier_attempts)


def unsaved_demand(record: JobRecord) -> list[Columns]:
    """Return the rows of the job's past demand that are new or have changed since the last call."""
    job, saved = record.job, record.demand_saved
    record.demand_saved = job.past_demand
    return [
        {"job": job.id, "number": number, **dict(zip(DEMAND_COLUMNS, demand, strict=True))}
        for number, demand in enumerate(job.past_demand, 1)
        if saved[number - 1 : number] != (demand,)
    ]


def array_constants(array: Array) -> Columns:
    return {"id": array.id, "indices": array.indices, "size": array.size, "at_once": array.at_once}


def array_progress(array: Array) -> Columns:
    return {"ends": {state: tasks for state, tasks in array.ends.items() if tasks > 0}, "ended": array.ended}


def read_array(row: Row[Any]) -> Array:
    ends = Counter({State(state): tasks for state, tasks in row.ends.items()})
    return Array(row.id, row.indices, row.size, row.at_once, ends, row.ended)


def attempt_constants(attempt: Attempt) -> Columns:
    """If the engine changes any of these, the row is replaced."""
    job, request = attempt.job, attempt.job.request
    has_its_size = len(attempt.slots) == request.nodes and attempt.each == request.each and not attempt.uneven
    as_asked = has_its_size and not job.reported  # A reported job's request may change afterwards.
    return {
        "centigpus": None if as_asked else attempt.centigpus,
        "amounts": None if as_asked else {node: attempt.on(node)[1:] for node in attempt.slots},
        "governed_since": attempt.governed_since,
        "job": attempt.job.id,
        "number": attempt.number,
        "slots": attempt.slots,
        "contract": attempt.min_runtime,
        "debug": attempt.debug,
        "pool": attempt.pool,
        "budget": attempt.budget,
    }


def attempt_progress(attempt: Attempt, record: JobRecord) -> Columns:
    return {
        "started": attempt.start,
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
        "lost": attempt.lost,
        "borrowed": attempt.may_lose_work,
        **asdict(record.details[attempt.number]),
    }


def read_attempt(row: Row[Any], record: JobRecord) -> None:
    """Add an attempt to its job. They must come in order."""
    job, slots = record.job, {node: tuple(devices) for node, devices in row.slots.items()}
    attempt = Attempt(
        job, row.number, slots, row.started, row.contract, row.debug, row.running_since, row.demoted,
        row.notice, row.cause and Outcome(row.cause), row.displaced_by, row.forced,
        row.ended, Outcome(row.outcome), row.exit_code, pool=row.pool, budget=row.budget,
        displaced_by_label=row.displaced_by_label, saved=row.saved, lost=row.lost, may_lose_work=row.borrowed,
        governed_since=row.governed_since,
    )  # fmt: skip
    if row.amounts is not None:
        attempt.allot(read_held(row))
    record.attempts.append(attempt)
    handles = None if row.handles is None else tuple(row.handles)
    record.details[row.number] = AttemptDetails(row.message, handles, row.save_stamp, row.peak_memory)
    job.attempts = row.number
    if attempt.phase is Phase.ENDED:
        count_end(attempt)
    else:
        job.attempt = attempt


def read_held(row: Row[Any]) -> dict[str, Held]:
    """What an attempt holds, if its row has `amounts`."""
    return {node: Held(tuple(devices), *row.amounts[node]) for node, devices in row.slots.items()}


def surcharge_row(surcharge: Surcharge) -> Columns:
    return dict(zip(SURCHARGE_COLUMNS, surcharge, strict=True)) | {"kind": surcharge.kind.value}


def node_row(node: NodeRecord, now: int) -> Columns:
    return asdict(node) | {"at": now, "state": node.state and node.state.value}


def read_node(row: Row[Any]) -> NodeRecord:
    state = row.state and NodeState(row.state)
    uuids = tuple(row.gpu_uuids)
    return NodeRecord(row.name, row.pool, uuids, row.millicpus, row.memory, state, row.drain, row.fault)


def tree_to_json(tree: BudgetTree) -> list[Columns]:
    return [asdict(budget) for budget in tree.everything()]


def read_tree(budgets: list[Columns]) -> BudgetTree:
    return BudgetTree(map(read_budget, budgets))


def read_budget(budget: Columns) -> Budget:
    budget.update(members=tuple(budget["members"]), managers=tuple(budget["managers"]))
    return Budget(**budget)
