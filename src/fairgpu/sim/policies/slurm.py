"""Slurm with Fair Tree priorities and backfill. Nothing is preempted."""

from collections import defaultdict
from collections.abc import Iterator

from fairgpu.core.books.accounts import Account
from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Change, Event, Job, Outcome
from fairgpu.core.node import Node
from fairgpu.core.planning.placement import Placement
from fairgpu.sim.policies.backfill import Forecast, TimeLimits
from fairgpu.sim.policies.baseline import Baseline, Shape, in_turn, shape_of
from fairgpu.sim.policies.fair_tree import Association, DecayedUsage, rank
from fairgpu.spec import Request

RESERVATIONS = 2


class SlurmPlanner(Baseline):
    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        self._limits = TimeLimits(pool.policy.max_min_runtime)
        self._forecast = Forecast(pool, self._limits)
        self._usage: defaultdict[Account, DecayedUsage] = defaultdict(DecayedUsage)  # by user
        self._ranking: list[list[Account]] = []
        self._ranked: set[Account] = set()  # emptied when the ranking is stale

    def observe(self, event: Event) -> None:
        attempt, request = event.attempt, event.job.request
        if attempt and event.change in (Change.START, Change.ENDED):
            self._forecast.forget(self.pool.nodes_of(attempt))
            usage = self._usage[self.pool.ledger.payer(request, attempt.min_runtime > 0)]
            if attempt.end is None:
                usage.change(attempt.start, attempt.size)
            else:
                usage.change(attempt.end, -attempt.size)
                if attempt.outcome is Outcome.COMPLETED:
                    self._limits.learn(request, attempt.end - attempt.start)

    def placements(self) -> Iterator[tuple[Job, Placement]]:
        pool = self.pool
        if self.reviewing:
            self._forecast.forget(pool.nodes.values())
        if self.reviewing or any(line.account not in self._ranked for line in pool.queue.fresh):
            self._ranked.clear()
        if pool.room.idle_gpus and pool.queue and self.has_news(candidates=False):
            yield from self._backfill()

    def _backfill(self) -> Iterator[tuple[Job, Placement]]:
        """Start jobs in order, but none that might still run when a better one is due on its nodes."""
        due: dict[Node, int] = {}
        reservations = 0
        misfits: set[tuple[Shape, int]] = set()
        for job in self._in_order():
            request = job.request
            kind = shape_of(request), request.min_runtime
            if (kind in misfits and reservations == RESERVATIONS) or self.over_max_gpus(request):
                continue
            if placement := self._fit_before(request, due):
                yield job, placement
                if not self.pool.room.idle_gpus:
                    return
                continue
            misfits.add(kind)
            if job.funded and reservations < RESERVATIONS:
                nodes = self._forecast.earliest(request, self.now, due)
                due |= nodes
                reservations += bool(nodes)

    def _fit_before(self, request: Request, due: dict[Node, int]) -> Placement | None:
        end = self.now + self._limits.of(request)
        return self.fit(request, allowed=lambda node: end <= due.get(node, end))

    def _in_order(self) -> Iterator[Job]:
        if not self._ranked:
            roots = (self.pool.ledger.funded, self.pool.ledger.spare)
            self._ranking = [tied for root in roots for tied in rank(self._association(root).children)]
            self._ranked = {user for tied in self._ranking for user in tied}
        for tied in self._ranking:
            if lines := [line for user in tied for line in user.lines.values()]:
                yield from in_turn(lines)

    def _association(self, account: Account) -> Association[Account]:
        if account.children:
            children = [self._association(child) for child in account.children.values()]
            return Association(account.share, sum(child.usage for child in children), children)
        return Association(account.share, self._usage[account].at(self.now), user=None if account.budget else account)
