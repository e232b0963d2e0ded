"""What the /v1 API returns, and so what the client returns and `--json` prints.

The types cover jobs, budgets, reports, nodes and the server, in that order. Times are ISO 8601 in UTC, durations are
seconds and memory is bytes. Later releases may add keys. TypedDict comes from typing_extensions, because pydantic needs
that one before Python 3.12.
"""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

EXEC_WINDOW = 16  # Each end of `exec` sends at most this many messages that the other has not acknowledged.

Gpus = int | float  # A whole number is always an int.
Saves = Literal["notice", "never"] | float  # A number is the seconds between saves.
State = Literal["queued", "starting", "running", "stopping", "succeeded", "failed", "cancelled", "preempted"]
Outcome = Literal["running", "completed", "failed", "preempted", "drained", "lost", "cancelled", "timeout", "requeued"]


class Slot(TypedDict):
    """One rank's place: a node, and the indices of its GPUs there."""

    node: str
    gpus: list[int]


class Progress(TypedDict):
    """Work in a unit that the job reports."""

    done: float
    per_gpu_hour: float | None


class Activity(TypedDict):
    """What was done with the GPUs. A signal is its mean per GPU while it was known, and null if it never was."""

    signals: dict[str, float | None]
    measured_gpu_hours: float
    idle_gpu_hours: float | None
    progress: dict[str, Progress]


class Attempt(TypedDict):
    """One run of a job. `displaced_by` is the id of the job that it was stopped for, and its label is like 7 or 7_3."""

    number: int
    start: str
    end: str | None
    outcome: Outcome
    budget: str
    pool: str
    funded: bool
    protected_until: str | None
    notice: str | None
    saved: str | None  # This is when the job last reported a checkpoint.
    lost: float  # The attempt's end lost this many seconds of work, on each of its GPUs.
    displaced_by: int | None
    displaced_by_label: str | None
    exit_code: int | None
    message: str | None
    peak_memory: int | None  # This is known once an attempt that ran in a cgroup has ended.
    slots: list[Slot]
    activity: Activity | None


class ExpectedStart(TypedDict):
    """When a queued job should start: a promise if `firm`, otherwise an estimate."""

    at: str
    firm: bool


class Tasks(TypedDict):
    """An array's tasks, and how many are in each state."""

    indices: str
    at_once: int | None
    total: int
    counts: dict[State, int]


class Job(TypedDict):
    """`reason` says why it waits, is slow to start, is idle, is stopping or ended badly. Resources are per node.

    A whole array has `tasks` and no attempts. Each task is a job, with an `array_id` and an `array_index`.
    """

    id: int
    name: str
    state: State
    reason: str | None
    user: str
    budget: str
    pool: str
    pools: list[str]
    within: NotRequired[str]  # The job may use only the nodes of this host list, such as gpu[01-08].
    including: NotRequired[str]  # The job must have the nodes of this host list.
    funded: bool
    nodes: int
    gpus: Gpus
    cpus: float
    memory: int
    min_runtime: float
    saves: Saves  # This is what the owner declared, or what the job has reported since.
    grace: float
    timeout: float | None
    priority: int
    requeue: bool
    retries: int
    command: list[str]
    reference: str | None  # A job that was born in Slurm or Kubernetes has its name there, and no command.
    watched: bool  # Slurm alone decides when the job starts and stops.
    image: str | None
    folder: str | None  # The job's copy of its snapshot is here. An array's path has %j for a task's id.
    first_job: int | None  # A resubmitted job uses the checkpoint folder of this job.
    output: str | None  # This is the pattern of the output file, as it was given.
    terminal: bool  # The job runs on a pseudo-terminal, as a shell does.
    array_id: int | None
    array_index: int | None
    tasks: Tasks | None
    after: list[str]
    held: bool
    held_by: str | None  # This administrator placed the hold, so the owner may not release it.
    held_for_overruns: bool  # The scheduler holds the job, because it keeps being stopped before it saves or finishes.
    submitted: str
    ended: str | None
    exit_code: int | None
    protection_left: float | None
    waited_for: bool  # The job is past its minimum runtime, but preemption is delayed until it saves or ends.
    at_risk: float | None  # Stopping the job now would lose this many seconds of work.
    lost: float | None  # This is the sum over the job's attempts. It is null for an array.
    expected_start: ExpectedStart | None
    idle: bool
    activity: Activity | None
    attempts: list[Attempt]


# In the listing behind the table of `fairgpu queue`, this stands for a queued job that shares its user, budget, size
# and reason with an earlier one. It has that job's id, and then its own id, name, submission and expected start. Its
# times are Unix milliseconds.
Alike = tuple[int, int, str, int, int | None]


class Ahead(TypedDict):
    """A queued job that is served first."""

    id: int
    label: str  # This is like 7, or 7_3 for a task.
    user: str
    budget: str
    gpus: Gpus


class Why(TypedDict):
    """Why a job waits or was stopped, in plain sentences. `ahead` holds the first few of `ahead_count` jobs."""

    id: int
    state: State
    reason: str
    details: list[str]
    ahead: list[Ahead]
    ahead_count: int
    expected_start: ExpectedStart | None
    advice: list[str]


class Sbatch(TypedDict, total=False):
    """The options of sbatch that shape a job from inside. Each is there only if the script gave or implied it."""

    submit_dir: str  # Without it, this is the folder in which the job starts.
    submit_host: str
    account: str
    partition: str
    qos: str
    ntasks: int
    ntasks_per_node: int
    ntasks_per_gpu: int
    cpus_per_task: int
    cpus_per_gpu: int
    gpus: str  # These three are as they were written, like 2 or a100:2.
    gpus_per_node: str
    gpus_per_task: str
    gpu_bind: str
    overcommit: bool  # Its tasks share fewer CPUs than they would take.
    mem: int  # These three are megabytes.
    mem_per_cpu: int
    mem_per_gpu: int
    error: str  # These two are patterns, like the job's `output`.
    input: str
    open_mode: Literal["append", "truncate"]
    export: str  # This is NONE, or the names of the only variables that were passed.
    warning: int  # The job's signal comes so many seconds before its time limit.
    warn_script: bool  # That signal goes to the script alone, as with B:, and otherwise to the tasks of srun.


class Usage(TypedDict):
    """A budget in one pool. `claim` is its fraction of the pool, and the hours cover the policy's window."""

    pool: str
    share: float
    claim: float
    gpus: Gpus
    spare_gpus: Gpus
    queued_gpus: Gpus
    used_gpu_hours: float
    wanted_gpu_hours: float
    claim_gpu_hours: float


class Grant(TypedDict):
    """A temporary share. `user` granted it."""

    id: int
    path: str
    share: float
    claim: float | None  # Beside today's other shares, it is this fraction of all GPUs. It is null once it is over.
    start: str
    end: str
    state: Literal["planned", "active", "lapsed", "revoked"]
    in_force: bool  # Of a budget's active grants, only the one that started last is.
    user: str
    reason: str


class Budget(TypedDict):
    """`share` is the weight among siblings that is in force: that of `grant` if there is one, or `standing_share`.

    Jobs are charged to leaves. `version` is the whole tree's.
    """

    path: str
    share: float
    standing_share: float
    grant: Grant | None
    leaf: bool
    archived: bool
    purpose: str
    members: list[str]
    managers: list[str]
    limits: dict[str, float]
    pools: list[Usage]
    version: int


class BudgetChanges(TypedDict):
    """One sentence per difference. `applied` is false for a dry run, or if there were none.

    `claims` says how each claim moves, and `warnings` what may not have been meant. `version` is the tree's
    afterwards, and `grant` is the one that was made or revoked.
    """

    changes: list[str]
    claims: list[str]
    warnings: list[str]
    applied: bool
    version: int
    grant: Grant | None


class BudgetVersion(TypedDict):
    """One change on record. `paths` are the budgets that it concerned, as they were called then."""

    version: int
    at: str
    author: str
    reason: str
    changes: list[str]
    paths: list[str]
    undoes: int | None


class ShareRequest(TypedDict):
    """`user` asks for a grant of that `duration` or, if it is null, for a standing share."""

    id: int
    path: str
    share: float
    claim: float | None  # It would be this fraction of all GPUs. It is null once it is decided.
    duration: float | None
    user: str
    reason: str
    created: str
    state: Literal["pending", "approved", "declined", "withdrawn"]
    decided: str | None
    decided_by: str | None
    answer: str | None


class Waits(TypedDict):
    """The seconds that jobs waited from submission to their first start."""

    p50: float
    p90: float
    max: float


class Lot(TypedDict):
    """How a budget, with those below it, fared in one replay."""

    claim: float  # This is its fraction of all pools together.
    gpu_hours: float  # This includes spare work.
    lost_gpu_hours: float  # This much of `gpu_hours` was lost when jobs were stopped.
    wait: Waits | None


class Effect(TypedDict):
    """How a change would affect one budget.

    It is `notable` if its claim or GPU-hours are among those that move most.
    """

    path: str
    leaf: bool
    notable: bool
    before: Lot
    after: Lot


class Comparison(TypedDict):
    period: float
    warm_up: float
    jobs: int
    budgets: list[Effect]
    warnings: list[str]
    assumptions: list[str]


class Preview(TypedDict):
    id: int
    state: Literal["running", "done", "failed"]
    progress: float  # from 0 to 1
    changes: list[str]
    result: Comparison | None
    error: str | None


class BudgetFigures(TypedDict):
    """A budget and those below it, in GPU-hours. `claim` is its mean, and `delivered` is null if nothing was owed.

    `lost_funded` and `lost_spare` are the parts of `received` and `spare` whose progress a stop threw away.
    """

    leaf: bool
    removed: bool
    claim: float
    owed: float
    received: float
    spare: float
    delivered: float | None
    utilization: Activity | None
    lost_funded: float
    lost_spare: float


class UserShare(TypedDict):
    """What a user was owed and got, in GPU-hours. The keys mean the same as for a budget."""

    owed: float
    received: float
    spare: float
    delivered: float | None
    lost_funded: float
    lost_spare: float


class UserFigures(UserShare):
    """A user in all their budgets together, and in each."""

    budgets: dict[str, UserShare]


class RepairCounts(TypedDict):
    """How many times an unhealthy node left service, by outcome."""

    without_person: int
    with_person: int
    under_way: int


class Figures(TypedDict):
    """The figures of a period, under the keys that a simulation's summary has. What is not known is null."""

    since: str
    until: str
    availability: float
    occupancy: float
    goodput: float
    lost: float
    delivered: float
    delivered_worst: float
    preemptions: int
    wait: dict[str, Waits]
    served: dict[str, float] | None
    longest_drain: float
    violations: int
    first_violations: list[str]
    available_gpu_hours: float
    held_gpu_hours: float
    taken_gpu_hours_by_namespace: dict[str, float]  # Pods that bypass fairgpu held these, so they were not available.
    preemptions_by_cause: dict[str, int]
    preemptions_by_class: dict[str, int]
    repairs: RepairCounts
    utilization: Activity | None
    budgets: dict[str, BudgetFigures]


class Report(Figures):
    """`periods` has each day or week, and `users` each user, if those were asked for."""

    pool: str | None
    budget: str | None
    periods: list[Figures]
    users: dict[str, UserFigures]


class IdleHolder(TypedDict):
    """A job that held GPUs and seems not to have used them. Unless that was `measured`, the evidence is a hint."""

    id: int
    label: str
    name: str
    user: str
    budget: str
    gpus: Gpus
    running: bool
    gpu_hours: float  # Its attempt held so many.
    measured: bool
    evidence: str


class Idle(TypedDict):
    """Running jobs come first, and then those that held the most. `notes` say what could not be seen."""

    since: str
    holders: list[IdleHolder]
    notes: list[str]


class Team(TypedDict):
    """How a top-level budget fared in one schedule."""

    owed: float
    received: float
    delivered: float | None
    lost_gpu_hours: float
    wait: Waits | None


class Schedule(TypedDict):
    """What really happened, or one replay of it. `finish` is the time from a job's submission to its end."""

    name: Literal["real", "fair-tree", "fairgpu", "saving"]
    title: str
    delivered: float
    delivered_worst: float
    occupancy: float
    goodput: float
    lost_gpu_hours: float
    preemptions: int
    jobs_that_lost_work: int
    wait: dict[str, Waits]
    finish: Waits | None
    teams: dict[str, Team]


class Hindsight(TypedDict):
    """`unsaving` is the part of the work whose jobs are not known to save."""

    since: str
    until: str
    jobs: int
    unsaving: float
    summary: list[str]
    schedules: list[Schedule]
    warnings: list[str]
    assumptions: list[str]


class WhatIf(TypedDict):
    """While a replay is running, `result` may be that of an earlier one."""

    state: Literal["running", "done", "failed"]
    progress: float
    result: Hindsight | None
    error: str | None


NodeState = Literal[
    "ready", "cordoned", "draining", "drained", "repairing", "checking", "broken", "maintenance", "down"
]
RepairState = Literal[
    "waiting", "draining", "repairing", "checking", "escalated", "cleared", "repaired", "resumed", "removed"
]


class Repair(TypedDict):
    """One repair of a node. `problem` is why the last try failed, and `deadline` is when the current step times out."""

    id: int
    node: str
    state: RepairState
    source: str
    cause: str
    fatal: bool
    found: str
    drained: str | None
    emptied: str | None
    ended: str | None
    deadline: str | None
    tries: int
    problem: str | None
    needed_person: bool


class Action(TypedDict):
    """Something that an administrator did by hand. `action` is its kind, such as "node drained"."""

    at: str
    user: str
    action: str
    node: str | None
    summary: str
    reason: str


class Maintenance(TypedDict):
    """A maintenance window. With no `nodes` it is for all of them."""

    id: int
    nodes: list[str]
    start: str
    end: str
    reason: str
    user: str


class SetAside(TypedDict):
    """A GPU that is used outside fairgpu, by its index on the machine. `users` lists the known users."""

    gpu: int
    users: list[str]


class Node(TypedDict):
    """`empty_by` is when the last protection on a draining node ends. `taken_gpus` are held outside fairgpu.

    On one machine, `set_aside` says which those are. `gpu_indices` are of the GPUs that the server manages.
    """

    name: str
    pool: str
    zone: str | None
    state: NodeState
    reason: str | None
    gpus: int
    free_gpus: Gpus
    taken_gpus: int
    taken_gpus_by_namespace: dict[str, int]  # Pods that bypass fairgpu hold these.
    gpu_indices: list[int]
    set_aside: list[SetAside]
    cpus: float
    memory: int
    taken_cpus: float
    taken_memory: int
    jobs: list[int]
    job_labels: list[str]  # These are the same jobs as people name them, like 7 or 7_3.
    reserved_for: int | None
    reserved_for_label: str | None
    empty_by: str | None
    repair: Repair | None
    maintenance: Maintenance | None


class Info(TypedDict):
    """The server, and who it takes the caller to be."""

    version: str
    user: str
    admin: bool
    fake_gpus: bool
    multi_user: bool
    cluster: bool  # Jobs run in pods, and not on the server's machine.
    slurm: NotRequired[bool]  # Jobs are passed to Slurm's sbatch.
    only_owner_submits: bool  # Jobs run as the server's user, who has not shared that account.
    in_job: bool  # The caller's token is the one that the server gave to a job's shell.
    time: str
    window: float
    max_min_runtime: float
    max_grace: float


class Slurm(TypedDict):
    """What the server does in Slurm."""

    cluster: str | None  # None means that it follows no Slurm cluster.
    account: str  # It runs Slurm's commands as this user.
    governed: list[str]  # It was told to govern these partitions, and only watches the others.
    watched: list[str]
    loading: bool  # Slurm's history is not all stored yet, so reports are incomplete.
    summary: list[str]  # These sentences say the same for people.


class Token(TypedDict):
    """A bearer token's record. The secret itself is not stored."""

    id: int
    user: str
    name: str
    created: str
    expires: str


class NewToken(Token):
    """The only reply that holds the secret."""

    token: str


class SignInLink(TypedDict):
    """A link that signs one browser in to the dashboard as `user`, until it `expires`."""

    url: str
    user: str
    expires: str


class Upload(TypedDict):
    """A snapshot that the server has."""

    digest: str
    size: int


class Export(TypedDict):
    """A scenario's files by name, and sentences on what was assumed and left out."""

    files: dict[str, str]
    notes: list[str]
