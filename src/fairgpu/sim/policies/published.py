"""Ai2's published design: budgets, usage over a window, the under-served first, minimum runtimes and spare work."""

from collections.abc import Iterator
from math import inf

from fairgpu.core.books.accounts import Account
from fairgpu.core.model import Job
from fairgpu.core.planning.placement import Placement
from fairgpu.sim.policies.baseline import Baseline, Shape, in_turn, shape_of
from fairgpu.units import WHOLE


class PublishedPlanner(Baseline):
    def placements(self) -> Iterator[tuple[Job, Placement]]:
        if self.may_place_more(by_preempting=True):
            yield from self._serve_funded()
            yield from self._serve_spare()

    def _serve_funded(self) -> Iterator[tuple[Job, Placement]]:
        pool = self.pool
        # Each user may displace less than the one before, so a shape that failed once would fail again.
        misfits: set[Shape] = set()
        for user, behind in self._in_order(pool.ledger.funded, []):
            obtainable = (
                pool.room.idle_gpus + sum(a.preemptible_centigpus for a in (pool.ledger.spare, *behind)) // WHOLE
            )
            if not obtainable:
                return
            for job in in_turn(user.lines.values()):
                request = job.request
                if request.size > obtainable or shape_of(request) in misfits:
                    continue
                candidates = (attempt for account in behind for attempt in account.preemptible)
                if placement := self.fit(request, pool.ledger.spare.preemptible, candidates):
                    yield job, placement
                else:
                    misfits.add(shape_of(request))

    def _serve_spare(self) -> Iterator[tuple[Job, Placement]]:
        for user, _ in self._in_order(self.pool.ledger.spare, []):
            if not self.pool.room.idle_gpus:
                return
            for job in in_turn(user.lines.values()):
                if placement := self.fit(job.request):
                    yield job, placement

    def _in_order(self, account: Account, behind: list[Account]) -> Iterator[tuple[Account, list[Account]]]:
        """Users with queued jobs, best first, each with the branches that are behind the user."""
        if account.lines:
            yield account, behind
        load = {
            child: child.used.total(self.now) / child.share if child.share else inf
            for child in account.children.values()
            if child.preemptible or child in account.waiting
        }
        for child in sorted(account.waiting, key=load.__getitem__):
            here = [other for other in load if other.preemptible and load[other] > load[child]]
            yield from self._in_order(child, behind + here)
