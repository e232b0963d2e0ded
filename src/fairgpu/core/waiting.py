"""Where a job without GPUs waits: behind the gates, in its pool's queue, or with a reservation.

A job is *demand* while it is funded and not gated, in the pool and the budget that it has at the time.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from fairgpu.core import limits
from fairgpu.core.gates import Gates
from fairgpu.core.model import Change, Demand, Event, Job, Reservation
from fairgpu.core.pool import Pool
from fairgpu.core.stand_ins import StandIns, usable
from fairgpu.spec import Request


def keeps_reservation(old: Request, new: Request) -> bool:
    """A reservation outlasts only a rise in priority."""
    return replace(old, priority=max(new.priority, old.priority)) == new


class Waiting:
    def __init__(self, pools: Mapping[str, Pool], gates: Gates, emit: Callable[[Event], None]) -> None:
        self.stand_ins = StandIns(pools)
        self._pools, self._gates, self._emit = pools, gates, emit

    def add(self, job: Job, now: int) -> None:
        if job.request.pools and job.request.pool not in (pools := usable(job.request, self._pools)):
            self._revise(job, replace(job.request, pool=pools[0]), now)
        if job.gated != self._gates.bars(job):
            job.gated = not job.gated
            if not job.gated:
                job.queued_at = job.revised = now
                job.delay = job.delay if job.attempts else now - job.submitted
            self._emit(Event(Change.REVISED, job))
        self.fund(job, self._pool(job).ledger.can_fund(job.request), now)
        self.restore(job)

    def restore(self, job: Job) -> None:
        """Put it where its own fields say that it is."""
        if job.gated:
            return
        if job.reservation:
            self._pool(job).reserve(job.reservation)
        else:
            self._pool(job).queue.add(job)
        self.stand_ins.add(job)

    def reserve(self, job: Job, reservation: Reservation) -> None:
        reservation.job, job.reservation = job, reservation
        self.restore(job)
        self._emit(Event(Change.RESERVED, job))

    def remove(self, job: Job) -> None:
        self.stand_ins.remove(job)
        if job.gated:
            self._gates.withdraw(job)
        elif job.reservation:
            self._pool(job).unreserve(job.reservation)
            self._emit(Event(Change.UNRESERVED, job))
        else:
            self._pool(job).queue.remove(job)

    def take(self, job: Job, pool: Pool, now: int) -> None:
        """Remove it, because this pool has something for it."""
        self.remove(job)
        if job.request.pool != pool.name:
            self._revise(job, replace(job.request, pool=pool.name), now)
            self._set_demand(job, job.funded, now)

    def update(self, job: Job, request: Request, now: int) -> None:
        if job.reservation and keeps_reservation(job.request, request):
            self._revise(job, request, now)
            self.stand_ins.renew(job)
        else:
            self.remove(job)
            self._revise(job, request, now)
            self.add(job, now)

    def review(self, job: Job, now: int) -> None:
        """The budgets have changed, or what they can pay for."""
        request, pool = job.request, self._pool(job)
        if (
            job.funded != pool.ledger.can_fund(request)
            or (job.reservation and limits.rule_out(pool, job.reservation, now))
            or (request.pools and request.pool not in usable(request, self._pools))
        ):
            self.remove(job)
            self.add(job, now)
        elif request.pools and not job.gated:
            self.stand_ins.renew(job)

    def fund(self, job: Job, funded: bool, now: int) -> None:
        self._set_demand(job, funded and not job.gated, now)
        if job.funded != funded:
            job.funded = funded
            self._emit(Event(Change.FUNDING, job, job.attempt))

    def _revise(self, job: Job, request: Request, now: int) -> None:
        if (request.pool, request.budget) != (job.request.pool, job.request.budget):
            self._set_demand(job, False, now)
        job.request = request
        self._emit(Event(Change.REVISED, job))

    def _set_demand(self, job: Job, wanted: bool, now: int) -> None:
        """The last time as demand ends with the job, and stays in `wanted_since`."""
        request, since = job.request, job.wanted_since
        if wanted != (since is not None):
            self._pool(job).ledger.want(request.budget, now, request.centigpus if wanted else -request.centigpus)
            job.wanted_since = now if wanted else None
            if since is not None and since < now:
                job.past_demand += (Demand(request.pool, request.budget, since, now),)

    def _pool(self, job: Job) -> Pool:
        return self._pools[job.request.pool]
