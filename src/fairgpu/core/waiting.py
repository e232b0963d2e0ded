"""Where a queued job waits: among the ineligible, in its pool's queue, or with a reservation.

A job counts as *demand* while it is funded and eligible, in the pool and the budget that it has at the time.
An eligible job is *unplanned*, and so in no queue, if it is watched or is pausing after its engine declined a start.

A job that accepts several pools waits in one, and has a *proxy* in the queue of each of the others. A proxy takes its
place in the fair-share order like any job, but is not demand. Whatever a planner gives to a proxy goes to the real job,
which moves to that pool. While the job has a reservation, its proxies can get no other, and once nodes are cleared for
the job, its proxies are removed.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from fairgpu.core.admission import could_fit
from fairgpu.core.books.pool import Pool
from fairgpu.core.eligibility import Eligibility
from fairgpu.core.model import Change, Demand, Event, Job, Refusal, Reservation, State
from fairgpu.core.planning import limits
from fairgpu.spec import Request
from fairgpu.units import MINUTE, SECOND

FIRST_PAUSE = 2 * SECOND
LONGEST_PAUSE = 5 * MINUTE


def keeps_reservation(job: Job, new: Request) -> bool:
    """Whether the job has a reservation that survives the update, such as a rise in priority."""
    old = job.request
    if not job.reservation or not all(node.suits(new.allowed) for node in job.reservation.nodes):
        return False
    # Other people's pods change which nodes suit a job with pods. That must not cost it the nodes that still do.
    within = new.within if job.reported else old.within
    return replace(old, priority=max(new.priority, old.priority), within=within, parts=new.parts) == new


class Waiting:
    def __init__(self, pools: Mapping[str, Pool], eligibility: Eligibility, emit: Callable[[Event], None]) -> None:
        self.proxies = Proxies(pools)
        self._pools, self._eligibility, self._emit = pools, eligibility, emit
        self._pausing: dict[Job, int] = {}  # Each of these jobs returns to the queue at this time.

    def add(self, job: Job, now: int) -> None:
        if job.request.pools and job.request.pool not in (pools := usable(job.request, self._pools)):
            self._revise(job, replace(job.request, pool=pools[0]), now)
        if job.ineligible != self._eligibility.bars(job):
            job.ineligible = not job.ineligible
            if not job.ineligible:
                job.queued_at = job.revised = now
                job.delay = job.delay if job.attempts else now - job.submitted
            self._emit(Event(Change.REVISED, job))
        self.fund(job, self._pool(job).ledger.can_fund(job.request), now)
        self.restore(job)

    def restore(self, job: Job) -> None:
        """Put the job where its own fields say that it is."""
        if job.ineligible:
            return
        if job.unplanned:
            if job.refusal and job.refusal.until is not None:
                self._pausing[job] = job.refusal.until
            return
        if job.reservation:
            self._pool(job).reserve(job.reservation)
        else:
            self._pool(job).queue.add(job)
        self.proxies.add(job)

    def reserve(self, job: Job, reservation: Reservation) -> None:
        reservation.job, job.reservation = job, reservation
        self.restore(job)
        self._emit(Event(Change.RESERVED, job))

    def remove(self, job: Job) -> None:
        self.proxies.remove(job)
        if job.ineligible:
            self._eligibility.withdraw(job)
        elif job.unplanned:
            self._pausing.pop(job, None)
        elif job.reservation:
            self._pool(job).unreserve(job.reservation)
            self._emit(Event(Change.UNRESERVED, job))
        else:
            self._pool(job).queue.remove(job)

    def take(self, job: Job, pool: Pool, now: int) -> None:
        """Remove the job from wherever it waits, and move it to this pool if it was in another."""
        self.remove(job)
        if job.request.pool != pool.name:
            self._revise(job, replace(job.request, pool=pool.name), now)
            self._set_demand(job, job.funded, now)

    def note_run(self, job: Job, pool: str, start: int, end: int | None, now: int) -> None:
        """Count a run that the engine began as demand, whatever the job was waiting for. Call `remove` first."""
        job.submitted = min(job.submitted, start)
        waited = start - job.submitted
        job.delay = waited if job.ineligible and not job.attempts else min(job.delay, waited)
        if pool != job.request.pool and pool in job.request.pools and not job.attempt:
            self._revise(job, replace(job.request, pool=pool), start)
        funded = self._pools[pool].ledger.can_fund(job.request)
        if end is None:
            job.ineligible, job.refusal = False, None
            self.fund(job, funded, start)
        elif not job.attempt:
            self._set_demand(job, job.funded and not job.ineligible, start)
        if funded:
            self._fill_demand(job, start, now if end is None else end)

    def pause(self, job: Job, message: str, made_room: bool, now: int) -> None:
        """Call `add` next. The pause grows faster and further if others had to make room for the declined start."""
        growth, longest = (8, self._pool(job).policy.day) if made_room else (2, LONGEST_PAUSE)
        pause = max(min(job.refusal.pause * growth if job.refusal else 0, longest), FIRST_PAUSE)
        job.refusal = Refusal(message, pause, now + pause)
        if made_room and (array := self._eligibility.arrays.get(job.array)):
            for task in list(array.tasks.values()):  # Otherwise room would be made for each of them in turn.
                is_waiting = task is not job and task.state is State.QUEUED and not task.ineligible
                if is_waiting and task.request == job.request and not (task.refusal and task.refusal.pause > pause):
                    self.remove(task)
                    task.refusal = job.refusal
                    self._emit(Event(Change.REVISED, task))
                    self.add(task, now)

    def next_resume(self) -> int | None:
        return min(self._pausing.values()) if self._pausing else None

    def resume(self, now: int) -> None:
        for job in [job for job, until in self._pausing.items() if until <= now] if self._pausing else ():
            self.remove(job)
            end_pause(job)
            self._emit(Event(Change.REVISED, job))
            self.add(job, now)

    def update(self, job: Job, request: Request, now: int) -> None:
        if job.attempt:
            self._revise(job, request, now)
            self._set_demand(job, job.funded, now)
        elif keeps_reservation(job, request):
            self._revise(job, request, now)
            self.proxies.renew(job)
        else:
            self.remove(job)
            end_pause(job)
            self._revise(job, request, now)
            self.add(job, now)

    def review(self, job: Job, now: int) -> None:
        """Requeue the job if a change to the budgets affects its funding, its reservation or its pool."""
        request, pool = job.request, self._pool(job)
        if (
            job.funded != pool.ledger.can_fund(request)
            or (job.reservation and limits.rule_out(pool, job.reservation, now))
            or (request.pools and request.pool not in usable(request, self._pools))
        ):
            self.remove(job)
            self.add(job, now)
        elif request.pools and not (job.ineligible or job.unplanned):
            self.proxies.renew(job)

    def fund(self, job: Job, funded: bool, now: int) -> None:
        self._set_demand(job, funded and not job.ineligible, now)
        if job.funded != funded:
            job.funded = funded
            self._emit(Event(Change.FUNDING, job, job.attempt))

    def end_demand(self, job: Job, at: int) -> None:
        """The job finished at that time. If the news is late, any demand that was counted after it is taken back."""
        if (since := job.wanted_since) is not None:
            self._pool(job).ledger.want(job.request.budget, max(at, since), -job.request.centigpus)
            job.wanted_since = since if since <= at else None
        if late := [period for period in job.past_demand if period.end > at]:
            for pool, budget, start, end, centigpus in late:
                self._pools[pool].ledger.budget(budget).wanted.add_span(max(start, at), end, -centigpus)
            job.past_demand = tuple(p._replace(start=min(p.start, at), end=min(p.end, at)) for p in job.past_demand)

    def _revise(self, job: Job, request: Request, now: int) -> None:
        old = job.request
        if (request.pool, request.budget, request.centigpus) != (old.pool, old.budget, old.centigpus):
            self._set_demand(job, False, now)
        job.request = request
        self._emit(Event(Change.REVISED, job))

    def _set_demand(self, job: Job, wanted: bool, now: int) -> None:
        """Begin or end a period of demand. A job's last period stays in `wanted_since`, and ends when the job does."""
        request, since = job.request, job.wanted_since
        if wanted != (since is not None):
            if job.reported:  # News may be late, and periods must not overlap.
                now = max(now, since or now, *(period.end for period in job.past_demand))
            self._pool(job).ledger.want(request.budget, now, request.centigpus if wanted else -request.centigpus)
            job.wanted_since = now if wanted else None
            if since is not None and since < now:
                job.past_demand += (Demand(request.pool, request.budget, since, now, request.centigpus),)

    def _fill_demand(self, job: Job, start: int, end: int) -> None:
        """Add as demand those parts of a span that are not demand yet."""
        request = job.request
        end = end if job.wanted_since is None else min(end, job.wanted_since)
        for opens, closes in sorted([*((period.start, period.end) for period in job.past_demand), (end, end)]):
            if start < (until := min(opens, end)):
                job.past_demand += (Demand(request.pool, request.budget, start, until, request.centigpus),)
                self._pool(job).ledger.budget(request.budget).wanted.add_span(start, until, request.centigpus)
            start = max(start, closes)

    def _pool(self, job: Job) -> Pool:
        return self._pools[job.request.pool]


def end_pause(job: Job) -> None:
    """The job must be out of `Waiting` meanwhile."""
    job.refusal = job.refusal and job.refusal._replace(until=None)


def usable(request: Request, pools: Mapping[str, Pool]) -> list[str]:
    """The pools in which the job would be funded, or else all that it accepts. It never turns spare to start sooner."""
    accepted = list(request.pools or [request.pool])
    if request.has_constraints:
        accepted = [name for name in accepted if could_fit(request, pools[name])] or accepted
    return [name for name in accepted if pools[name].ledger.can_fund(request)] or accepted


class Proxies:
    def __init__(self, pools: Mapping[str, Pool]) -> None:
        self._pools = pools
        self._of: dict[Job, list[Job]] = {}

    def of(self, job: Job) -> list[Job]:
        return self._of.get(job, [])

    def add(self, job: Job) -> None:
        if job.request.pools and not (job.reservation and job.reservation.cleared):
            others = [name for name in usable(job.request, self._pools) if name != job.request.pool]
            self._of[job] = [_proxy(job, name) for name in others]
            for proxy in self._of[job]:
                self._pools[proxy.request.pool].queue.add(proxy)

    def remove(self, job: Job) -> None:
        for proxy in self._of.pop(job, ()):
            self._pools[proxy.request.pool].queue.remove(proxy)

    def renew(self, job: Job) -> None:
        self.remove(job)
        self.add(job)


def _proxy(job: Job, pool: str) -> Job:
    return replace(job, request=replace(job.request, pool=pool), reservation=None, proxy_for=job)
