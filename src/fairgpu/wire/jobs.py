"""Jobs, their attempts, and why they wait."""

from typing import Literal

from typing_extensions import TypedDict

MAX_SCRIPT = 512 << 10  # bytes

Gpus = int | float  # a whole number is always an int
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
    saved: str | None  # This is when it last said that its work was safe.
    lost: float  # Its end destroyed so many seconds of work, on each of its GPUs.
    displaced_by: int | None
    displaced_by_label: str | None
    exit_code: int | None
    message: str | None
    peak_memory: int | None  # It is known once a confined attempt has ended.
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
    funded: bool
    nodes: int
    gpus: Gpus
    cpus: float
    memory: int
    min_runtime: float
    saves: Saves  # This is what its owner said, or what it has shown since.
    grace: float
    timeout: float | None
    priority: int
    requeue: bool
    retries: int
    command: list[str]
    image: str | None
    folder: str | None  # where its copy of a snapshot is kept. An array's has %j for a task's id
    first_job: int | None  # It was resubmitted, and has that job's checkpoint folder.
    output: str | None  # the pattern of its output file, as it was given
    terminal: bool  # it runs on one, as a shell does
    array_id: int | None
    array_index: int | None
    tasks: Tasks | None
    after: list[str]
    held: bool
    held_by: str | None  # the administrator, if its owner may not release it
    held_for_overruns: bool  # The scheduler holds it, since it neither saves nor finishes within the limit.
    submitted: str
    ended: str | None
    exit_code: int | None
    protection_left: float | None
    waited_for: bool  # Past its minimum runtime, a job that ranks ahead first waits for it to save or finish.
    at_risk: float | None  # While it runs, a stop would destroy so many seconds of work.
    lost: float | None  # This is the sum over its attempts. An array has none.
    expected_start: ExpectedStart | None
    idle: bool
    activity: Activity | None
    attempts: list[Attempt]


class Ahead(TypedDict):
    """A queued job that is served first."""

    id: int
    label: str  # 7, or 7_3 for a task
    user: str
    budget: str
    gpus: Gpus


class Why(TypedDict):
    """The story of a job in plain sentences. `ahead` holds the first few of `ahead_count` jobs."""

    id: int
    state: State
    reason: str
    details: list[str]
    ahead: list[Ahead]
    ahead_count: int
    expected_start: ExpectedStart | None
    advice: list[str]
