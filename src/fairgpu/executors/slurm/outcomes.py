"""What Slurm's words for the end of a job mean to fairgpu."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fairgpu.core.model import Outcome, State
from fairgpu.executors.slurm.records import LIVE, Allocation, SlurmJob

_ENDS = {
    "COMPLETED": (Outcome.COMPLETED, State.SUCCEEDED),
    "FAILED": (Outcome.FAILED, State.FAILED),
    "OUT_OF_MEMORY": (Outcome.FAILED, State.FAILED),
    "TIMEOUT": (Outcome.TIMEOUT, State.FAILED),
    "DEADLINE": (Outcome.TIMEOUT, State.FAILED),
    "NODE_FAIL": (Outcome.LOST, State.FAILED),
    "BOOT_FAIL": (Outcome.LOST, State.FAILED),
    "CANCELLED": (Outcome.CANCELLED, State.CANCELLED),
    "REVOKED": (Outcome.CANCELLED, State.CANCELLED),
    "PREEMPTED": (Outcome.PREEMPTED, State.PREEMPTED),
}
_REQUEUED = Outcome.REQUEUED, State.QUEUED


class PastRun(NamedTuple):
    """One run, with Slurm's own times. The last three fields mean nothing while it has not `ended`."""

    started: int
    allocations: Mapping[str, Allocation]
    ended: int | None
    outcome: Outcome
    exit_code: int | None  # None means that a node failed, and not the job.


def outcome_of(job: SlurmJob) -> Outcome:
    """How the job's last run ended. Any state that is not final means that it was requeued."""
    return _ENDS.get(job.state, _REQUEUED)[0]


def fate_of(job: SlurmJob) -> State:
    return _ENDS.get(job.state, _REQUEUED)[1]


def run_of(parts: Sequence[SlurmJob], allocations: Iterable[Mapping[str, Allocation]]) -> PastRun | None:
    """Return the latest run of a job that has these parts, leader first. None means that it was given nothing."""
    leader, held = parts[0], together(allocations)
    if not held or leader.started is None:
        return None
    live = any(part.state in LIVE for part in parts)
    ended = None if live else max(leader.started, *(part.ended or 0 for part in parts))
    outcome = outcome_of(leader)
    return PastRun(leader.started, held, ended, outcome, None if outcome is Outcome.LOST else leader.exit_code)


def together(allocations: Iterable[Mapping[str, Allocation]]) -> dict[str, Allocation]:
    """Add up what the parts of a heterogeneous job hold, since they may share nodes."""
    total: dict[str, Allocation] = {}
    for part in allocations:
        for node, more in part.items():
            some = total.get(node, Allocation((), 0, 0))
            gpus = sorted(some.gpus + more.gpus)
            total[node] = Allocation(
                tuple(gpus if len(set(gpus)) == len(gpus) else range(len(gpus))),
                some.cpus + more.cpus,
                some.memory + more.memory,
                some.shares + more.shares,
            )
    return total
