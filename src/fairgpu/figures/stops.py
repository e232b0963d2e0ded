"""Why attempts were cut short, and what it cost. The costs add up to the gap between occupancy and goodput."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import zip_longest

from fairgpu.core.model import Outcome
from fairgpu.figures.history import AttemptRecord, History, JobRecord
from fairgpu.units import HOUR

CLASSES = ("Spare work", "Funded, on one node", "Funded, on several nodes")
_MADE_WAY = ("Other spare work's turn", "A funded job on one node", "A funded job on several nodes")

_DRAIN, _DEATH, _OTHER = "A draining node", "A dead node", "Its owner, its timeout or a failure"
CAUSES = (*_MADE_WAY, _DRAIN, _DEATH, _OTHER)


@dataclass(slots=True)
class Cost:
    """The times are in GPU-hours."""

    stops: int = 0
    stopping: float = 0.0  # This is the time from the notice until the GPUs were free.
    restarting: float = 0.0  # This is the time that the next attempt took to resume.
    discarded: float = 0.0  # This is the work that had not been saved.

    @property
    def lost(self) -> float:
        return self.stopping + self.restarting + self.discarded


@dataclass(frozen=True, slots=True)
class Stops:
    total: Cost
    by_cause: dict[str, Cost]
    by_class: dict[str, Cost]  # The class is that of the job that was stopped.


def stops(history: History) -> Stops:
    jobs = {job.id: job for job in history.jobs}
    total = Cost()
    by_cause, by_class = ({name: Cost() for name in names} for names in (CAUSES, CLASSES))
    for job in history.jobs:
        for attempt, following in zip_longest(job.attempts, job.attempts[1:]):
            if attempt.notice is None and attempt.outcome in (Outcome.COMPLETED, Outcome.RUNNING):
                continue
            stopped = attempt.stopped
            restart = history.measured(following.start, min(following.work_from, following.stopped)) if following else 0
            job_class = _pick(CLASSES, job.funded and attempt.funded_to >= attempt.end, job.nodes)
            for cost in (total, by_cause[_cause(attempt, jobs)], by_class[job_class]):
                cost.stops += stopped >= history.since
                cost.stopping += job.size * history.measured(stopped, attempt.end) / HOUR
                cost.restarting += job.size * restart / HOUR
                cost.discarded += job.size * history.measured(attempt.work_to, stopped) / HOUR
    return Stops(total, _seen(by_cause), _seen(by_class))


def _pick(names: tuple[str, str, str], funded: bool, nodes: int) -> str:
    spare, one_node, several_nodes = names
    if not funded:
        return spare
    return one_node if nodes == 1 else several_nodes


def _cause(attempt: AttemptRecord, jobs: Mapping[str, JobRecord]) -> str:
    if other := jobs.get(attempt.displaced_by or ""):
        return _pick(_MADE_WAY, other.funded, other.nodes)
    # An attempt that is still running after a notice, and made way for no job, is leaving a draining node.
    return {Outcome.DRAINED: _DRAIN, Outcome.RUNNING: _DRAIN, Outcome.LOST: _DEATH}.get(attempt.outcome, _OTHER)


def _seen(costs: dict[str, Cost]) -> dict[str, Cost]:
    return {name: cost for name, cost in costs.items() if cost.stops or cost.lost}
