"""The contract between the controller and an executor.

The controller commits an attempt before it calls `start`, and repeats its calls after a restart, so
every call is safe to repeat. An executor that cannot tell what became of an attempt reports nothing:
`Ended` is a statement that every process is gone and the GPUs may be reused.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from fairgpu.snapshots.store import SnapshotStore
from fairgpu.spec import Held, JobSpec, Payload, Request
from fairgpu.units import SECOND

if TYPE_CHECKING:  # A multi-user server loads this file while it is root, and must not load the core until afterwards.
    from fairgpu.core.budgets import BudgetTree
    from fairgpu.core.model import Outcome, State
    from fairgpu.executors.interactive import Interactive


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
    memberships: tuple[str, ...] = ()  # The attempt gets the secrets and volumes of these budgets, nearest first.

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
        """The job id after which the checkpoint folder and the unpacked snapshot are named."""
        return self.first_job or self.id.job

    @property
    def notice_pause(self) -> float:
        """The signal follows the notice by this long. The pause delays every preemption, so it is short."""
        return min(max(self.grace / 300, 0.1), 1.0, self.grace / 2)


@dataclass(frozen=True, slots=True)
class Prepared:
    """Every rank exists but cannot run yet. The controller commits the handles and calls `start` again with them.

    A deposed leader cannot commit, so it starts nothing. An executor that needs no such step never reports this.
    """

    id: AttemptId
    handles: tuple[str, ...]
    # If the executor placed the ranks itself, these replace the plan's. It reports again when it replaces a rank.
    held: Mapping[str, Held] | None = None


@dataclass(frozen=True, slots=True)
class Stalled:
    """Tells the owner why an attempt is slow to start or to stop. A message of None says that the delay is over.

    It is not stored, so repeat it when `start` or `stop` is repeated.
    """

    id: AttemptId
    message: str | None


@dataclass(frozen=True, slots=True)
class Running:
    """Every rank has been running for `age` seconds. Ages, unlike times, need no common clock."""

    id: AttemptId
    age: float = 0.0
    just_launched: bool = False  # Nothing had been done for the attempt before then, such as pulling its image.
    held: Mapping[str, Held] | None = None  # If the engine chose the resources itself, these replace the plan's.


@dataclass(frozen=True, slots=True)
class Shrunk:
    """Some ranks of a reported job have finished. The rest go on as a new attempt, under the same contract."""

    id: AttemptId
    held: Mapping[str, Held]


@dataclass(frozen=True, slots=True)
class Declined:
    """The engine would not start the attempt, and never will. It costs nothing, and its job is tried again later."""

    id: AttemptId
    message: str


@dataclass(frozen=True, slots=True)
class Saved:
    """The job last saved its work `age` seconds ago. Report this after `Running`, and again before `Ended`."""

    id: AttemptId
    stamp: int  # It grows with each save, and is the same in every report of one save, even to another server.
    age: float = 0.0


@dataclass(frozen=True, slots=True)
class SavesAtNotice:
    """The job has said whether it saves when it is told to stop. Its latest word counts."""

    id: AttemptId
    does: bool


@dataclass(frozen=True, slots=True)
class NeedsGrace:
    """A reported job turns out to have asked for this many seconds of grace. It is not stored, so repeat it."""

    id: AttemptId
    seconds: float


@dataclass(frozen=True, slots=True)
class Ended:
    """The attempt's last process exited `age` seconds ago."""

    id: AttemptId
    exit_code: int | None  # Signal N gives 128 + N. None means that the infrastructure failed, and not the job.
    noticed: bool = False  # A stop notice came before the main process exited, or kept it from starting.
    message: str | None = None
    age: float = 0.0
    done: bool = False  # Every rank that a notice reached said that all its work was finished.
    requeue: bool = False  # The job asked to be queued again.
    peak_memory: int | None = None
    launched: bool = True  # An attempt that was never launched ends as of its start, so it costs nothing.
    # The engine decides the life of a job that it reported, so it gives both of these.
    outcome: Outcome | None = None  # This is how it saw the attempt end. After a notice, our own cause counts instead.
    # The job is QUEUED again, or has this final state. For our own job, QUEUED says only that its command never ran.
    fate: State | None = None


@dataclass(frozen=True, slots=True)
class NodeSeen:
    """A node exists, and has these resources for our jobs."""

    name: str
    pool: str
    gpus: tuple[str, ...]  # These are UUIDs, by index.
    cpus: float
    memory: int
    taken: tuple[int, float, int] = (0, 0.0, 0)  # Work that is not ours holds these GPUs, CPUs and bytes now.
    zone: str = ""  # A gang prefers nodes of one zone.
    cordon: str | None = None  # This is why the node takes no new work. Its jobs may stay.
    exclusive: str | None = None  # This is why the node takes only jobs that name it in `within`.
    down: str | None = None  # This is why the node is dead. Each of its attempts still needs its own `Ended`.
    conditions: tuple[str, ...] = ()  # They are the cluster's own, such as "KernelDeadlock=True".
    unhealthy_gpus: int = 0  # These are among the GPUs in `taken`.
    bypassing: tuple[tuple[str, int], ...] = ()  # Of the GPUs in `taken`, pods of these namespaces hold so many.
    unmanaged: frozenset[int] = frozenset()  # The server leaves the GPUs with these indices alone.
    orphans: tuple[tuple[int, str], ...] = ()  # Jobs from a deleted state folder hold these GPUs. The text names each.

    @property
    def managed(self) -> tuple[str, ...]:
        """Return `gpus` with a blank for each unmanaged one, so that the others keep their indices."""
        return tuple("" if index in self.unmanaged else gpu for index, gpu in enumerate(self.gpus))


@dataclass(frozen=True, slots=True)
class NodeSick:
    """A node cannot start jobs, though those that it runs may be fine. Each report opens a repair."""

    name: str
    message: str
    certain: bool  # No job could have caused this, so the node gets no more work even if its drain must wait.


@dataclass(frozen=True, slots=True)
class NodeGone:
    name: str


@dataclass(frozen=True, slots=True)
class Paused:
    """The executor cannot act reliably, so nothing may be started or preempted. A reason of None resumes.

    The jobs of a node that is down or gone are stopped at once unless this came first.
    """

    reason: str | None


class RunEnd(NamedTuple):
    age: float
    outcome: Outcome
    exit_code: int | None


class Run(NamedTuple):
    """One run of a reported job, as its engine recorded it, whoever started it."""

    handles: tuple[str, ...]  # They tell the job's runs apart. A run that we started has those of its `Prepared`.
    held: Mapping[str, Held]
    age: float  # It began so many seconds ago.
    end: RunEnd | None = None


@dataclass(frozen=True, slots=True)
class Number:
    """The id by which people know a job in its engine. It becomes the job's id here too."""

    id: int  # For a task, this is its array's.
    index: int | None = None


@dataclass(frozen=True, slots=True)
class JobSeen:
    """All that is known of a job that was submitted to Slurm or Kubernetes. Report it again whenever that changes.

    The controller starts and stops the job like any other, with `reference` in its payload. It adopts as attempts the
    runs that it does not know, and calls `start` for one that is live. Between `start` and `forget` the attempt's own
    observations count instead of `runs` and `ended`, so report the job again after `forget`.
    """

    user: str
    reference: str  # This is its name there.
    spec: JobSpec  # It is no array, and has a command only if we submitted it. Its budget is the job's account.
    number: Number | None = None  # A job without one must have a reference that is never used again.
    age: float = 0.0  # It was submitted so many seconds ago.
    eligible_age: float | None = None  # It has been free to start for so long. None means since its submission.
    requeued: bool = False  # It has run before. Otherwise it is not an ended job that had the same number.
    watched: bool = False  # The engine alone decides when it starts and stops. We only keep its accounts.
    barred: str | None = None  # This sentence says why it may not start now, such as a dependency.
    at_once: int | None = None  # At most so many tasks of its array may run together.
    runs: tuple[Run, ...] = ()  # They are in order, and only the last may be live.
    ended: tuple[State, float] | None = None  # It reached this final state so many seconds ago.
    reason: str | None = None  # This sentence is the engine's own reason why a watched job waits.
    account_checked: bool = False  # The engine has made sure that the user may charge the account.
    may_charge: tuple[str, ...] | None = None  # If given, only these branches may pay, whoever their members are.
    keeps_request: bool = False  # What it needs cannot be told just now, so the last report of that stands.


@dataclass(frozen=True, slots=True)
class JobGone:
    """A reported job has vanished with no record of its end. A live attempt still needs `Ended`."""

    user: str
    reference: str


@dataclass(frozen=True, slots=True)
class AccountsSeen:
    """The engine's own tree of accounts, from which the budgets follow. Report it before the jobs that name them."""

    tree: BudgetTree


@dataclass(frozen=True, slots=True)
class HistorySeen:
    """Every job that ended more than `age` seconds ago has been reported, as far back as the executor ever looks."""

    age: float = 0.0


OfJob = JobSeen | JobGone | AccountsSeen | HistorySeen
OfAttempt = Prepared | Stalled | Running | Shrunk | Declined | Saved | SavesAtNotice | NeedsGrace | Ended
OfCluster = NodeSeen | NodeSick | NodeGone | Paused
Observation = OfJob | OfAttempt | OfCluster


class LogChunk(NamedTuple):
    data: bytes
    next_offset: int  # It counts all bytes ever written, so it stays valid when old output is dropped.
    end: int = 0  # The log ends at this offset so far.


class Finished(NamedTuple):
    """A job that ran, and will never run again."""

    id: int
    user: str
    attempts: int

    @property
    def attempt_ids(self) -> list[AttemptId]:
        return [AttemptId(self.id, number) for number in range(1, self.attempts + 1)]


class Spelling(NamedTuple):
    """How people say things to an engine, for messages. The keys that are missing are said as to fairgpu."""

    name: str = "its own scheduler"
    commands: Mapping[str, str] = {}  # The keys are cancel, hold, logs, release and update, and {} is the reference.
    options: Mapping[str, str] = {}  # The keys are fairgpu's options, such as --budget, and {} stands for the value.
    # An engine that takes no commands through us has this. Given a verb and a reference, it says what to do instead.
    instead: Callable[[str, str], str] | None = None

    def option(self, flag: str, value: object = "") -> str:
        return self.options.get(flag, f"{flag} {{}}").format(value).strip()


class Engine(Protocol):
    """The system to which people submit the jobs that an executor reports.

    It remains the truth about those jobs. So people's commands are passed on to it, and their effects come back as
    observations. A command blocks, may come from any thread, and raises FairgpuError if it is refused. The number of
    an array, as a reference, stands for all its tasks.
    """

    @property
    def spelling(self) -> Spelling: ...

    @property
    def takes_submissions(self) -> bool:
        """Whether our own submissions go to `submit`, so that the engine numbers every job."""

    def default_account(self, user: str) -> str | None:
        """Return the account that pays when this user names none, if there is one. Never blocks."""

    def expect(self, jobs: Mapping[str, str], history_age: float | None) -> None:
        """Report every job again, and also the fate of these unfinished ones, given with their users. Never blocks.

        Jobs that ended more than `history_age` seconds ago are stored, by the last `HistorySeen` that was committed.
        """

    def govern(self, partitions: Collection[str]) -> None:
        """Decide for the jobs of these partitions, and only watch the rest. It may precede `open`. Never blocks."""

    def explain(self, reasons: Mapping[str, str]) -> None:
        """Show people why these jobs wait, where they would look. Never blocks."""

    def set_drained(self, node: str, reason: str | None) -> None:
        """Have the engine show our drain of a node, or its end. Anyone else's drain must stay. Never blocks."""

    def submit(self, spec: JobSpec, key: str | None) -> int | None:
        """Submit a job there as its user, once for each key, and return its number. None leaves it to the server.

        The spec's `after` names only unfinished jobs. That of a resubmission has the earlier job's reference.
        """

    def submitted(self, user: str, key: str) -> int | None:
        """Return the number of the job that `submit` made for this key. Raise Unavailable if that is not known yet."""

    def recall(self, user: str, reference: str) -> JobSpec | None:
        """Return what `submit` was given for a job, without its secrets. Its variables have empty values."""

    def webhook(self, reference: str) -> str | None:
        """Return the webhook that `submit` was given for a job. Never blocks."""

    def cancel(self, references: Collection[str]) -> None: ...

    def hold(self, references: Collection[str], held: bool, by_owner: bool) -> None:
        """An owner may release only a hold that the owner placed."""

    def update(self, references: Collection[str], changes: Mapping[str, int | str | None]) -> None:
        """Change the fields of the jobs' requests that are named."""


class Executor(Protocol):
    snapshots: SnapshotStore  # The executor finds `Payload.snapshot` here, and so does a standby's.
    inherits_env: bool  # If it is false, `Payload.inherited_env` is dropped before it is stored.

    @property
    def engine(self) -> Engine | None:
        """An executor that reports jobs has one."""

    @property
    def interactive(self) -> Interactive:
        """The way to the terminals and ports of running attempts."""

    def open(self, report: Callable[[Observation], None]) -> None:
        """Report the nodes, or else `Paused`, before returning, and from then on whatever happens, from any thread."""

    def check(self, spec: JobSpec) -> None:
        """Raise BadInput if a job with these options could never run here. Called from any thread; never blocks."""

    async def receive(self, spec: JobSpec, from_afar: bool) -> JobSpec:
        """Complete a checked submission, or raise BadInput. One from afar may name paths that do not exist here."""

    def start(self, launch: Launch) -> None:
        """Start the attempt unless it was ever started before, and report its state. Never blocks for long."""

    def stop(self, launch: Launch, reason: str) -> None:
        """End the attempt with notice, signal, grace and kill. It need not have been started."""

    def forget(self, attempt: AttemptId) -> None:
        """The attempt's end is committed. Drop everything but its logs and the record that it was started."""

    def read_log(self, attempt: AttemptId, rank: int, offset: int, limit: int) -> LogChunk:
        """Return the output from `offset` on, which is empty if there is none yet. Called from any thread."""

    def work_folder(self, user: str, job: str) -> str | None:
        """Return the path at which a user finds the job's unpacked snapshot, or None if that is not kept."""

    def prune(self, jobs: Sequence[Finished]) -> dict[Finished, str]:
        """Delete the jobs' logs, checkpoints and unpacked snapshots, and return the failures. It may block."""

    def is_pruned(self, job: int) -> bool:
        """Whether `prune` has deleted that job's files. Called from any thread."""

    def close(self) -> None:
        """Stop watching. Attempts keep running."""
