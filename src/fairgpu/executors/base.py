"""The contract between the controller and an executor.

The controller commits an attempt before it calls `start`, and repeats its calls after a restart, so
every call is safe to repeat. An executor that cannot tell what became of an attempt reports nothing:
`Ended` is a statement that every process is gone and the GPUs may be reused.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from fairgpu.snapshots.store import SnapshotStore
from fairgpu.spec import JobSpec, Payload, Request
from fairgpu.units import SECOND

if TYPE_CHECKING:
    from fairgpu.executors.reach import Reach


class AttemptId(NamedTuple):
    job: int
    number: int


@dataclass(frozen=True, slots=True)
class Launch:
    """All that is needed to run one attempt. Its own times are seconds, and its request's are milliseconds."""

    id: AttemptId
    request: Request  # Its budget and its pool are the ones that this attempt is charged to.
    payload: Payload
    slots: Mapping[str, tuple[int, ...]]  # These are GPU indices by node, in rank order.
    grace: float  # The time from the notice to SIGKILL may be shorter than the request's.
    min_runtime: float = 0  # The attempt is protected for this long once it runs. Spare work has 0.
    name: str = "job"
    array: tuple[int, int] | None = None  # A task has the id of its array, and its index there.
    has_run: bool = False  # The attempt was seen to run, so it must not start again even if its records are gone.
    first_job: int | None = None  # A resubmitted job uses the folders of this earlier job.
    earlier_attempts: int = 0  # So many attempts ran in those folders before this job.
    handles: tuple[str, ...] | None = None  # They come from `Prepared`, once they are committed.

    @property
    def user(self) -> str:
        return self.request.user

    @property
    def env(self) -> dict[str, str]:
        """The submitter's variables, to which the executor adds the job environment."""
        return {**self.payload.inherited_env, **self.payload.env}

    @property
    def fraction(self) -> float:
        """The part of each of its GPUs that the job may use."""
        return self.request.size if self.request.each.fraction else 1

    @property
    def cpus(self) -> float:
        return self.request.each.millicpus / 1000

    @property
    def memory(self) -> int:
        return self.request.each.memory

    @property
    def timeout(self) -> float | None:
        return self.request.timeout and self.request.timeout / SECOND

    @property
    def folders(self) -> int:
        """The id after which its checkpoint folder and its unpacked snapshot are named."""
        return self.first_job or self.id.job

    @property
    def notice_pause(self) -> float:
        """Seconds from notice to signal, for jobs that watch the notice. It delays every preemption, so it is short."""
        return min(max(self.grace / 300, 0.1), 1.0, self.grace / 2)


@dataclass(frozen=True, slots=True)
class Prepared:
    """Every rank exists but cannot run yet. The controller commits the handles and calls `start` again with them.

    A deposed leader cannot commit, so it starts nothing. An executor that needs no such step never reports this.
    """

    id: AttemptId
    handles: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Stalled:
    """Why an attempt is slow to start or to stop, for its owner to read. None once that has passed.

    It is not stored, so repeat it when `start` or `stop` is repeated.
    """

    id: AttemptId
    message: str | None


@dataclass(frozen=True, slots=True)
class Running:
    """Every rank has been running for `age` seconds. Ages, unlike times, need no common clock."""

    id: AttemptId
    age: float = 0.0


@dataclass(frozen=True, slots=True)
class Saved:
    """It last said that its work was safe `age` seconds ago. Report this after `Running`, and again before `Ended`."""

    id: AttemptId
    stamp: int  # It grows with each save and is the same in every report of one, whichever server hears it.
    age: float = 0.0


@dataclass(frozen=True, slots=True)
class SavesAtNotice:
    """Its last word on whether it saves when it is told to stop."""

    id: AttemptId
    does: bool


@dataclass(frozen=True, slots=True)
class Ended:
    """The last process went `age` seconds ago."""

    id: AttemptId
    exit_code: int | None  # 128 + N for signal N; None if the infrastructure failed, not the job
    noticed: bool = False  # a stop notice reached it before its main process exited, or kept it from starting
    message: str | None = None
    age: float = 0.0
    done: bool = False  # Every rank that a notice reached said that all its work was finished.
    requeue: bool = False  # It asked to be queued again.
    peak_memory: int | None = None


@dataclass(frozen=True, slots=True)
class NodeSeen:
    """A node exists and has this much for our jobs."""

    name: str
    pool: str
    gpus: tuple[str, ...]  # one UUID per GPU, by index
    cpus: float
    memory: int
    taken: tuple[int, float, int] = (0, 0.0, 0)  # GPUs, CPUs and bytes that other people's work holds now
    zone: str = ""  # gangs prefer nodes of one zone
    cordon: str | None = None  # why it takes no new work, though its jobs may stay
    down: str | None = None  # why it is dead. Each of its attempts still gets its own `Ended`
    conditions: tuple[str, ...] = ()  # as the cluster has them: "KernelDeadlock=True"
    unhealthy_gpus: int = 0  # of those in `taken`
    unmanaged: frozenset[int] = frozenset()  # The server leaves the GPUs with these indices alone.
    orphans: tuple[tuple[int, str], ...] = ()  # Jobs of a state folder that is gone hold these GPUs. Words say whose.

    @property
    def managed(self) -> tuple[str, ...]:
        """`gpus` with a blank for each that is unmanaged, so that the others keep their indices."""
        return tuple("" if index in self.unmanaged else gpu for index, gpu in enumerate(self.gpus))


@dataclass(frozen=True, slots=True)
class NodeGone:
    name: str


@dataclass(frozen=True, slots=True)
class Paused:
    """Why the executor cannot be trusted to act, so that nothing should be started or displaced. None to go on.

    The jobs of a node that is down or gone are stopped at once unless this came first.
    """

    reason: str | None


OfAttempt = Prepared | Stalled | Running | Saved | SavesAtNotice | Ended
OfCluster = NodeSeen | NodeGone | Paused
Observation = OfAttempt | OfCluster


class LogChunk(NamedTuple):
    data: bytes
    next_offset: int  # counts all bytes ever written, so it stays valid when old output is dropped
    end: int = 0  # the offset at which the log ends so far


class Finished(NamedTuple):
    """A job that ran, and will never run again."""

    id: int
    user: str
    attempts: int

    @property
    def attempt_ids(self) -> list[AttemptId]:
        return [AttemptId(self.id, number) for number in range(1, self.attempts + 1)]


class Executor(Protocol):
    snapshots: SnapshotStore  # where it, and a standby's executor, finds `Payload.snapshot`
    inherits_env: bool  # if not, a job gets only the variables that were asked for, and no others are stored

    @property
    def reach(self) -> "Reach":
        """The way to the terminals and ports of running attempts."""

    def open(self, report: Callable[[Observation], None]) -> None:
        """Report the nodes, or else `Paused`, before returning, and from then on whatever happens, from any thread."""

    def check(self, spec: JobSpec) -> None:
        """Raise BadInput if a job with these options could never run here. Called from any thread; never blocks."""

    def start(self, launch: Launch) -> None:
        """See that the attempt has started, at most once ever, and report how it is. Never blocks for long."""

    def stop(self, launch: Launch, reason: str) -> None:
        """See that the attempt ends: notice, signal, grace, kill. It need not have been started."""

    def forget(self, attempt: AttemptId) -> None:
        """Its end is committed: drop all but its logs and its claim to have started."""

    def read_log(self, attempt: AttemptId, rank: int, offset: int, limit: int) -> LogChunk:
        """Output from `offset` on, empty if there is none yet. Called from any thread."""

    def work_folder(self, user: str, job: str) -> str | None:
        """Where a user finds what that job writes into its snapshot's folder. None if that is not kept."""

    def prune(self, jobs: Sequence[Finished]) -> dict[Finished, str]:
        """Delete their logs, checkpoints and unpacked snapshots, and say why for each that failed. It may block."""

    def is_pruned(self, job: int) -> bool:
        """Whether `prune` has deleted that job's files. Called from any thread."""

    def close(self) -> None:
        """Stop watching. Attempts keep running."""
