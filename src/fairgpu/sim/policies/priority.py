"""Ai2's earlier scheduler: priority levels, and a limit on the GPUs that each team may hold without being preempted."""

from collections.abc import Iterator

from fairgpu.core.books.accounts import Account
from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Job
from fairgpu.core.planning.placement import Placement
from fairgpu.sim.policies.baseline import Baseline, Shape, in_turn, shape_of


def _level(job: Job) -> tuple[int, bool]:
    """A lower level goes first, and preempts spare work of a higher level."""
    return -job.request.priority, not job.funded


class PriorityPlanner(Baseline):
    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        self._claims = {
            pool.ledger.budget(leaf.path): pool.tree.claim(leaf.path, pool.name) for leaf in pool.tree.leaves()
        }

    def placements(self) -> Iterator[tuple[Job, Placement]]:
        pool = self.pool
        if not self.may_place_more(by_preempting=True):
            return
        # Each job may displace no more than the one before, so a shape that failed once would fail again.
        misfits: set[Shape] = set()
        for job in self._in_order():
            request, level = job.request, _level(job)
            if shape_of(request) in misfits or self.over_max_gpus(request):
                continue
            if job.funded and not self._has_slots(pool.ledger.budget(request.budget)):
                continue
            if placement := self.fit(request, (a for a in pool.ledger.spare.preemptible if _level(a.job) > level)):
                yield job, placement
            else:
                misfits.add(shape_of(request))

    def _in_order(self) -> Iterator[Job]:
        payers = [self.pool.ledger.spare, *filter(self._has_slots, self._claims)]
        lines = (line for payer in payers for user in payer.waiting for line in user.lines.values())
        return in_turn(lines, key=lambda job: (*_level(job), job.id))

    def _has_slots(self, team: Account) -> bool:
        """The last job may overshoot the limit. Otherwise a job larger than the limit could never run."""
        return team.gpus < self._claims[team] * self.pool.capacity.level
