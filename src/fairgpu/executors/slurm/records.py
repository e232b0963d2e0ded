"""What Slurm says of its jobs, nodes and partitions. Times are Unix seconds, and lengths of time are seconds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

TWIN_SUFFIX = "-fairgpu"
NAMELESS = "nobody"  # squeue calls a user this if it cannot find their name.
# A job in one of these states has ended, and its nodes are free.
FINAL = frozenset(
    {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE"}
    | {"REVOKED"}
)
# A job in one of these states is running. When the run ends, the job is COMPLETING until its nodes are free.
LIVE = frozenset({"RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING"})


class Gres(NamedTuple):
    """An amount of a generic resource, such as gpu:h100:2."""

    name: str
    type: str | None
    count: int  # type: ignore[assignment]


@dataclass(frozen=True, slots=True)
class SlurmJob:
    """One job, one task of an array, or one part of a heterogeneous job."""

    id: str  # This is how people type it: 18, 18_3 or 20+1.
    user: str
    state: str  # This is Slurm's own word, such as PENDING or COMPLETING.
    name: str = ""
    account: str = ""
    qos: str = ""
    partitions: tuple[str, ...] = ()
    reason: str = ""
    dependency: str = ""
    comment: str = ""
    admin_comment: str = ""
    priority: int = 1  # A job that is held has 0.
    nice: int = 0
    submitted: int = 0  # A requeue resets it.
    eligible: int | None = None
    started: int | None = None
    ended: int | None = None
    time_limit: int | None = None
    time_min: int | None = None
    min_nodes: int = 1
    max_nodes: int | None = None
    tasks: int = 1
    tasks_per_node: int | None = None
    cpus: int = 1  # This is the total over all nodes.
    cpus_per_task: int = 1
    cpus_per_node: int = 1
    cpus_per_gpu: int | None = None
    # Memory is in bytes, and 0 for each node means all of it. Slurm shows its defaults beside what was asked for.
    memory_per_node: int | None = None
    memory_per_cpu: int | None = None
    memory_per_gpu: int | None = None
    gres_per_node: tuple[Gres, ...] = ()
    gres_per_job: tuple[Gres, ...] = ()
    gres_per_task: tuple[Gres, ...] = ()
    gres_per_socket: tuple[Gres, ...] = ()
    exclusive: bool = False
    features: str = ""
    required_nodes: tuple[str, ...] = ()
    excluded_nodes: tuple[str, ...] = ()
    reservation: str = ""
    at_once: int | None = None  # This is the limit after the % of its array.
    nodes: tuple[str, ...] = ()  # It runs on these, or last did.
    restarts: int = 0
    requeue: bool = True
    batch: bool = True  # The jobs of srun and salloc are not, and cannot be requeued.
    wait_status: int = 0
    licenses: str = ""
    threads_per_core: int | None = None
    tasks_per_core: int | None = None
    sockets_per_node: int | None = None
    tres: str = ""  # These totals, such as cpu=2,mem=4G,gres/gpu=1, are what it was given, or else what it asks for.
    problem: str = ""  # If the job's row could not be read, this says why, and most other fields are defaults.

    @property
    def reference(self) -> str:
        """The parts of a heterogeneous job are one job to fairgpu, under the leader's id."""
        return self.id.partition("+")[0]

    @property
    def exit_code(self) -> int:
        """Signal N gives 128 + N."""
        signal = 9 if self.state == "OUT_OF_MEMORY" else self.wait_status & 127  # For that, Slurm makes one up.
        return 128 + signal if signal else self.wait_status >> 8 & 255


Parts = Sequence[SlurmJob]  # A heterogeneous job has several, with its leader first. Any other job has one.


def parts_of(jobs: Mapping[str, SlurmJob], reference: str) -> Parts:
    if job := jobs.get(reference):
        return [job]
    parts: list[SlurmJob] = []
    while job := jobs.get(f"{reference}+{len(parts)}"):
        parts.append(job)
    return parts


class Allocation(NamedTuple):
    """What a run was given on one node."""

    gpus: tuple[int, ...]  # These are indices. Slurm forgets them when the run ends, and then they count from 0.
    cpus: int
    memory: int
    shares: tuple[Gres, ...] = ()  # These are shards or MPS percentages of a GPU.


@dataclass(frozen=True, slots=True)
class SlurmNode:
    name: str
    states: frozenset[str]  # These are Slurm's own words, such as IDLE, DRAIN or NOT_RESPONDING.
    cpus: int
    memory: int
    threads_per_core: int = 1
    gres: tuple[Gres, ...] = ()
    features: frozenset[str] = frozenset()
    reason: str = ""
    sockets: int = 1


@dataclass(frozen=True, slots=True)
class Partition:
    name: str
    state: str  # This is UP, DOWN, DRAIN or INACTIVE.
    nodes: frozenset[str]
    settings: Mapping[str, str] = field(default_factory=dict)  # These are all that `scontrol show partition` prints.


class Booking(NamedTuple):
    """One of Slurm's own advance reservations."""

    name: str
    nodes: frozenset[str]
    starts: int
    ends: int


@dataclass(frozen=True, slots=True)
class Cluster:
    """Slurm as it was last read."""

    jobs: Mapping[str, SlurmJob]
    nodes: Mapping[str, SlurmNode]
    partitions: Mapping[str, Partition]
    bookings: tuple[Booking, ...] = ()
    config: Mapping[str, str] = field(default_factory=dict)  # This is what `scontrol show config` prints.


def twin_of(partition: str) -> str:
    """The jobs of a governed partition wait in it, and are moved to its twin to run."""
    return partition + TWIN_SUFFIX


def home_of(partition: str) -> str:
    return partition.removesuffix(TWIN_SUFFIX)


def is_gated(partitions: Mapping[str, Partition], name: str) -> bool:
    """Whether Slurm starts nothing in this partition by itself."""
    home, twin = partitions.get(name), partitions.get(twin_of(name))
    return bool(
        home and twin and home.state == "DOWN" and twin.state != "UP" and twin.settings.get("Alternate") == name
    )


def handles_of(restarts: int) -> tuple[str, ...]:
    """A run is known by the number of times that its job had been requeued before it."""
    return (str(restarts),)


def requeues_by_default(config: Mapping[str, str]) -> bool:
    return config.get("JobRequeue", "1").lower() not in ("0", "no")
