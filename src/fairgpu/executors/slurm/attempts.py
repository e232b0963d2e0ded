"""What the threads that start jobs and follow their runs have in common."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from fairgpu.executors.base import AttemptId, Declined, Ended, Launch, Observation, Running, Stalled
from fairgpu.executors.slurm.nodes import Pools
from fairgpu.executors.slurm.records import Cluster, Parts, SlurmJob, home_of, is_gated
from fairgpu.executors.slurm.refusals import Refusals
from fairgpu.executors.slurm.stopping.stops import Status
from fairgpu.spec import Held


class Stage(Enum):
    WAITING = auto()  # The job is pending, so the attempt belongs to starts.py.
    LEFT = auto()  # The job has left the queue, so the attempt belongs to runs.py.
    OVER = auto()


@dataclass(eq=False, slots=True)
class Attempt:
    launch: Launch
    reference: str
    stage: Stage
    planned: Parts = ()  # This is the job as it was when the controller chose it.
    stop_reason: str | None = None
    asked: bool = True  # The controller has called since the attempt was last looked at.
    stalled: str | None = None
    end: Ended | Declined | None = None
    # These belong to the wait for its start.
    partition: str | None = None
    moves: int = 0
    complaint: str = ""  # Slurm said this of the last move.
    open_for: float = 0  # The gate has been open to it for so many seconds.
    blocked_since: float | None = None
    refusal: str | None = None  # It will be declined for this reason, once its job is back home.
    is_ours: bool = False  # We let it through the gate.
    # These belong to its run.
    running: tuple[int, Mapping[str, Held]] | None = None  # It started then, and was given this.
    announced: bool = False
    stop: Status | None = None
    ended_at: int | None = None
    awaited_since: float | None = None  # Its stop has been at work since then, although its run is over.
    sought_since: float | None = None  # The record of its end has been missing since then.
    unsettled_since: float | None = None
    look_at: float | None = None

    @property
    def id(self) -> AttemptId:
        return self.launch.id

    @property
    def restarts(self) -> int | None:
        """The attempt is the run that follows so many requeues of the job. None means that this is not committed."""
        return int(self.launch.handles[0]) if self.launch.handles else None


@dataclass(slots=True)
class Shared:
    report: Callable[[Observation], None]
    read_again: Callable[..., None]  # It takes references, and has those jobs read and reported soon.
    refusals: Refusals
    now: Callable[[], float] = time.time  # This is Slurm's clock.
    cluster: Cluster = field(default_factory=lambda: Cluster({}, {}, {}))
    governed: frozenset[str] = frozenset()  # The server was told to govern these partitions.
    attempts: dict[str, Attempt] = field(default_factory=dict)  # The keys are references.
    _pools: Pools | None = None

    @property
    def pools(self) -> Pools:
        if self._pools is None or not self._pools.matches(self.cluster):
            self._pools = Pools(self.cluster)
        return self._pools

    def at(self, stage: Stage) -> list[Attempt]:
        return [attempt for attempt in list(self.attempts.values()) if attempt.stage is stage]

    def governs(self, job: SlurmJob) -> bool:
        homes = self.governed.intersection(map(home_of, job.partitions))
        return any(is_gated(self.cluster.partitions, home) for home in homes)

    def stall(self, attempt: Attempt, message: str | None) -> None:
        if message != attempt.stalled:
            attempt.stalled = message
            self.report(Stalled(attempt.id, message))

    def age(self, moment: int) -> float:
        return max(self.now() - moment, 0)

    def announce(self, attempt: Attempt) -> None:
        if attempt.running:
            (started, held), attempt.announced, attempt.stalled = attempt.running, True, None
            self.report(Running(attempt.id, self.age(started), just_launched=True, held=held))

    def finish(self, attempt: Attempt, end: Ended | Declined) -> None:
        attempt.end, attempt.stage = end, Stage.OVER
        if isinstance(end, Ended) and attempt.ended_at:
            end = replace(end, age=self.age(attempt.ended_at))
        self.report(end)


def soonest(waits: Iterable[float | None]) -> float | None:
    return min((wait for wait in waits if wait is not None), default=None)
