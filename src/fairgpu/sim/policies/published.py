"""The design that Ai2 published: budgets, usage over a window, the under-served first, contracts and spare work."""

from collections.abc import Iterator
from math import inf

from fairgpu.core.books.accounts import Account
from fairgpu.core.model import Job
from fairgpu.core.planning.placement import Placement
from fairgpu.sim.policies.baseline import Baseline, Shape, in_turn, shape_of
from fairgpu.units import WHOLE


class PublishedPlanner(Baseline):
    def placements(self) -> Iterator[tuple[Job, Placement]]:
        if self.has_news(candidates=True):
            yield from self._serve_funded()
            yield from self._serve_spare()

    def _serve_funded(self) -> Iterator[tuple[Job, Placement]]:
        pool = self.pool
        # Each user may displace less than the one before, so a shape that failed once would fail again.
        misfits: set[Shape] = set()
        for user, outranked in self._ranked(pool.ledger.funded, []):
            within_reach = (
                pool.room.idle_gpus + sum(a.preemptible_centigpus for a in (pool.ledger.spare, *outranked)) // WHOLE
            )
            if not within_reach:
                return
            for job in in_turn(user.lines.values()):
                request = job.request
                if request.size > within_reach or shape_of(request) in misfits:
                    continue
                candidates = (attempt for account in outranked for attempt in account.preemptible)
                if placement := self.fit(request, pool.ledger.spare.preemptible, candidates):
                    yield job, placement
                else:
                    misfits.add(shape_of(request))

    def _serve_spare(self) -> Iterator[tuple[Job, Placement]]:
        for user, _ in self._ranked(self.pool.ledger.spare, []):
            if not self.pool.room.idle_gpus:
                return
            for job in in_turn(user.lines.values()):
                if placement := self.fit(job.request):
                    yield job, placement

    def _ranked(self, account: Account, outranked: list[Account]) -> Iterator[tuple[Account, list[Account]]]:
        """Users with queued jobs, best first, each with the branches that it ranks ahead of."""
        if account.lines:
            yield account, outranked
        load = {
            child: child.used.total(self.now) / child.share if child.share else inf
            for child in account.children.values()
            if child.preemptible or child in account.waiting
        }
        for child in sorted(account.waiting, key=load.__getitem__):
            behind = [rival for rival in load if rival.preemptible and load[rival] > load[child]]
            yield from self._ranked(child, outranked + behind)
