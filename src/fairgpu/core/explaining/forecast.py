"""When queued jobs should start.

A reservation gives a promise, which is shown unless timeouts or saves should make room sooner. Anything else is an
estimate, since nobody knows how long jobs will run or what will be submitted. The estimate is the time until enough
minimum runtimes end, plus the longer of two signs of the backlog. One is how long the first job in the same line has
already waited. The other is how long the owner's part of the pool takes to give every job up to this one a quarter of
its minimum runtime.
"""

from collections.abc import Iterable
from typing import NamedTuple

from fairgpu.core import unsaved
from fairgpu.core.books.accounts import Account, Line
from fairgpu.core.books.pool import Pool
from fairgpu.core.constraints import allowed_among, are_enough
from fairgpu.core.model import Job, NodeState, Reservation
from fairgpu.core.node import Node
from fairgpu.core.planning.reservation_timing import clear_at, ready_at, timed_out_at
from fairgpu.core.wait_reasons import Wait
from fairgpu.spec import Request, Resources


class Expected(NamedTuple):
    at: int
    firm: bool


class Forecast:
    """The answers hold for one moment, and are cheap enough to cover a whole queue."""

    def __init__(self, pool: Pool, now: int) -> None:
        self._pool, self._now = pool, now
        self._ready: dict[Resources, dict[Node, int]] = {}  # The nodes are in order of their times.
        self._rooms: dict[object, int | None] = {}
        self._busy_shares: dict[Account, float] = {}

    def renewed(self, pool: Pool, now: int) -> "Forecast":
        """The forecast for a moment later. It keeps the times at which nodes come free, which cost most to work out."""
        later = Forecast(pool, now)
        if pool is self._pool:
            later._ready, later._rooms = self._ready, self._rooms
        return later

    def start(self, job: Job) -> Expected | None:
        """Returns None if the job holds GPUs already, or waits for something that has no known end."""
        if job.reservation:
            return self._reserved_start(job.reservation)
        line = self._pool.queue.line_of.get(job)
        return None if line is None else self._estimate(job, line.wait, line.account, line)

    def starts_in(self, line: Line) -> list[int] | None:
        """The estimates for all of a line's jobs, at little more than the cost of one."""
        return self._estimates(line.jobs[0], line.wait, line.account, range(len(line.jobs)))

    def start_if_queued(self, job: Job, wait: Wait) -> Expected | None:
        """When a job that is not in the queue would start, if it joined now and had to wait for that reason."""
        account = self._pool.ledger.payer(job.request, job.funded)
        return self._estimate(job, wait, account, account.lines.get(self._pool.queue.shape_of(job)))

    def _estimate(self, job: Job, wait: Wait, account: Account, line: Line | None) -> Expected | None:
        ahead = line.place_of(job) if line else 0
        times = self._estimates(line.jobs[0] if line and ahead else job, wait, account, [ahead])
        return Expected(times[0], firm=False) if times else None

    def _estimates(self, first: Job, wait: Wait, account: Account, places: Iterable[int]) -> list[int] | None:
        """When the jobs at these places should start, in a line that begins with `first`."""
        if not wait.is_predictable or (room_at := self._room_at(first.request)) is None:
            return None
        gpu_time = first.request.size * (first.min_runtime // 4 or self._pool.policy.preemption_margin)
        gpus = max(min(self._part(account) * self._pool.capacity.level, self._gpus_allowed(first.request)), 0.1)
        waited = self._now - first.queued_at
        return [room_at + max(waited, round((ahead + 1) * gpu_time / gpus)) for ahead in places]

    def _reserved_start(self, reservation: Reservation) -> Expected:
        """The promise may allow days for unsaved work, which would mislead if room comes long before."""
        request, promise = reservation.job.request, Expected(self._promise(reservation), firm=True)
        if reservation.cleared or not reservation.waits_for_saves:
            return promise
        if reservation.due < reservation.deadline and self._saves_are_known(reservation):
            return Expected(max(reservation.due, self._now), firm=False)
        times = {
            node: at
            for node in allowed_among(request, list(self._pool.nodes.values()))
            if node.state is NodeState.READY and node.reservation in (None, reservation) and not node.cleared_for
            if (at := timed_out_at(node, request.each, self._now)) is not None and at < reservation.deadline
        }
        chosen = sorted(times, key=lambda node: (node.name not in request.including, times[node]))[: request.nodes]
        return Expected(max(times[node] for node in chosen), firm=False) if are_enough(request, chosen) else promise

    def _saves_are_known(self, reservation: Reservation) -> bool:
        there = (attempt for node in reservation.nodes for attempt in node.attempts if attempt.staying)
        return all(attempt.span(self._now) for attempt in there if unsaved.is_waited_for(attempt, self._pool.policy))

    def _promise(self, reservation: Reservation) -> int:
        """Until the nodes are cleared, a job with the longest grace may still start there, so allow for that grace."""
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
        if (shape := (request.nodes, request.each, request.allowed, request.including)) not in self._rooms:
            ready = self._ready_times(request.each)
            nodes = allowed_among(request, list(ready))
            chosen = sorted(nodes, key=lambda node: node.name not in request.including)[: request.nodes]
            self._rooms[shape] = max(ready[node] for node in chosen) if are_enough(request, chosen) else None
        return self._rooms[shape]

    def _ready_times(self, each: Resources) -> dict[Node, int]:
        if each not in self._ready:
            nodes = (node for node in self._pool.nodes.values() if node.state is NodeState.READY)
            times = {
                node: at for node in nodes if (at := ready_at(node, each, self._pool.policy, self._now)) is not None
            }
            self._ready[each] = dict(sorted(times.items(), key=lambda item: item[1]))
        return self._ready[each]

    def _gpus_allowed(self, request: Request) -> int:
        if request.allowed is None:
            return self._pool.capacity.level
        return sum(shape.gpus * count for shape, count in self._pool.scopes.of(request.allowed).installed.items())

    def _part(self, account: Account) -> float:
        """The account's fraction of the pool, if only it and the accounts that hold or want GPUs shared the pool."""
        if (parent := account.parent) is None:
            return 1.0
        if parent not in self._busy_shares:
            self._busy_shares[parent] = sum(
                c.share for c in parent.children.values() if c.centigpus or c in parent.waiting
            )
        joining = 0 if account.centigpus or account in parent.waiting else account.share
        return self._part(parent) * account.share / (self._busy_shares[parent] + joining)
