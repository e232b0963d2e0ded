"""When queued jobs should start.

A reservation gives a promise. Anything else is a guess, since nobody knows how long jobs will run or what will be
submitted: the time until enough protection ends, plus the longer of two signs of the backlog. One is how long the
first job in its line has already waited. The other is how long its owner's part of the pool takes to give every job
up to this one a quarter of its contract.
"""

from typing import NamedTuple

from fairgpu.core.books.accounts import Account, Line
from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Job, NodeState, Reservation, Wait
from fairgpu.core.planning.reservation_timing import clear_at, ready_at
from fairgpu.spec import Request, Resources

_UNFORESEEN = (Wait.NO_NODES, Wait.MAX_GPUS, Wait.MAINTENANCE)


class Expected(NamedTuple):
    at: int
    firm: bool


class Forecast:
    """Answers for one moment, cheaply enough to cover a whole queue."""

    def __init__(self, pool: Pool, now: int) -> None:
        self._pool, self._now = pool, now
        self._ready: dict[Resources, list[int]] = {}
        self._busy_shares: dict[Account, float] = {}

    def start(self, job: Job) -> Expected | None:
        """None if it holds GPUs already, or waits for nodes to return or for its own budget's jobs to end."""
        if job.reservation:
            return Expected(self._promise(job.reservation), firm=True)
        line = self._pool.queue.line_of.get(job)
        if line is None or line.wait in _UNFORESEEN or (room := self._room_at(job.request)) is None:
            return None
        return Expected(room + self._backlog(job, line), firm=False)

    def _promise(self, reservation: Reservation) -> int:
        """Until the nodes are cleared, work with any grace may still come onto them."""
        policy = self._pool.policy
        if not reservation.cleared:
            return clear_at(reservation, self._now) + policy.max_grace
        ends = [
            attempt.notice + policy.grace(attempt.job.request.grace, attempt.min_runtime > 0)
            for node in reservation.nodes
            for attempt in node.attempts
            if attempt.notice is not None
        ]
        return max([self._now, *ends])

    def _room_at(self, request: Request) -> int | None:
        if request.each not in self._ready:
            nodes = (node for node in self._pool.nodes.values() if node.state is NodeState.READY)
            times = (ready_at(node, request.each, self._pool.policy, self._now) for node in nodes)
            self._ready[request.each] = sorted(time for time in times if time is not None)
        ready = self._ready[request.each]
        return ready[request.nodes - 1] if len(ready) >= request.nodes else None

    def _backlog(self, job: Job, line: Line) -> int:
        pool = self._pool
        gpu_time = (line.place_of(job) + 1) * job.request.size * (job.min_runtime // 4 or pool.policy.preemption_margin)
        gpus = max(self._part(line.account) * pool.capacity.level, 0.1)
        return max(self._now - line.jobs[0].queued_at, round(gpu_time / gpus))

    def _part(self, account: Account) -> float:
        """Its fraction of the pool, among those who want any."""
        if (parent := account.parent) is None:
            return 1.0
        if parent not in self._busy_shares:
            self._busy_shares[parent] = sum(c.share for c in parent.children.values() if c.gpus or c in parent.waiting)
        return self._part(parent) * account.share / self._busy_shares[parent]
