"""Which of the preemptible attempts a job may stop at one moment. Unsaved work and `min_gpus` protect some of them."""

from collections.abc import Collection
from math import inf

from fairgpu.core import unsaved
from fairgpu.core.books.accounts import Account
from fairgpu.core.books.ledger import Ledger
from fairgpu.core.books.pool import Pool
from fairgpu.core.lazy import lazy
from fairgpu.core.model import Attempt, Job
from fairgpu.core.planning import debug_lane
from fairgpu.core.planning.estimates import Estimates
from fairgpu.core.planning.placement import Cost, costs
from fairgpu.spec import Resources
from fairgpu.units import AT_NOTICE, WHOLE


class Victims:
    """The answers hold for one moment, so make another after anything has changed."""

    def __init__(self, pool: Pool, now: int, estimates: Estimates) -> None:
        self._pool, self._policy, self._now = pool, pool.policy, now
        self.estimates = estimates
        self._within_reach: dict[Account, list[Attempt]] = {}
        self._unsaved: dict[Account, list[Attempt]] = {}
        self._futile: dict[Resources, set[Attempt]] = {}
        self.minimums = Minimums(pool.ledger)
        self.look_again = inf  # At this time, some unsaved work that had to be left alone may be stopped.

    @lazy
    def cost(self) -> Cost:
        return costs(self._pool, self._now)

    def worth_trying(self, branch: Account, each: Resources) -> Collection[Attempt]:
        """The branch's preemptible attempts, less some that cannot help a job that needs that much of a node."""
        found: Collection[Attempt] = branch.preemptible
        if branch.save_delay:
            if branch not in self._within_reach:
                self._within_reach[branch] = list(filter(self.estimates.is_within_reach, found))
            found = self._within_reach[branch]
        futile = self._futile.get(each)
        return [attempt for attempt in found if attempt not in futile] if futile else found

    def learn_from_failure(self, each: Resources, tried: Collection[Attempt]) -> None:
        """Spare later searches the attempts whose nodes would lack that much even if all preemptible work left."""
        pool, cramped = self._pool, set()
        for name in {name for attempt in tried for name in attempt.slots}:
            node = pool.nodes[name]
            if not node.room_without([a for a in node.attempts if a.staying and a not in pool.protected]).covers(each):
                cramped.add(name)
        self._futile.setdefault(each, set()).update(
            a for a in tried if cramped.issuperset(a.slots) and unsaved.is_cheap(a, self._policy, self._now)
        )

    def stoppable(self, job: Job, attempts: list[Attempt]) -> list[Attempt]:
        if not attempts:
            return []
        policy, now, found = self._policy, self._now, []
        owed_since, displaced = self._pool.queue.owed_since(job), self.was_just_displaced(job)
        for attempt in attempts:
            if (displaced and not attempt.may_lose_work) or self.minimums.shield(attempt, job):
                continue
            if unsaved.is_cheap(attempt, policy, now) or (at := unsaved.limit(attempt, owed_since, policy, now)) <= now:
                found.append(attempt)
            else:
                self.look_again = min(self.look_again, at)
                self.expect_saves([attempt])
        return found

    def expect_saves(self, attempts: list[Attempt]) -> None:
        """Wake the planner when a save is assumed to happen. A save that is reported wakes the planner anyway."""
        for attempt in attempts:
            seldom = (attempt.job.request.saves or 0) > self._policy.small_loss
            if (
                seldom
                and attempt not in self._pool.protected
                and (at := unsaved.next_save(attempt, self._now, self._now))
            ):
                self.look_again = min(self.look_again, at)

    def least_harm_first(self, job: Job, attempts: list[Attempt]) -> list[Attempt]:
        """Sort the possible victims for a reservation that has to be kept whatever it costs."""

        def harm(attempt: Attempt) -> tuple[bool, bool, float]:
            at_risk = attempt.funded and not unsaved.is_cheap(attempt, self._policy, self._now)
            return self.minimums.shield(attempt, job), at_risk, self.cost(attempt)

        return sorted(attempts, key=harm)

    @lazy
    def of_the_lane(self) -> list[Attempt]:
        return [
            attempt
            for attempt in self._pool.ledger.funded.preemptible
            if debug_lane.may_displace(attempt)
            and debug_lane.may_destroy(attempt, self._policy, self._now)
            and attempt not in self.minimums.covering
        ]

    def was_just_displaced(self, job: Job) -> bool:
        """Whether the job was preempted so recently that it may not preempt funded work, which would start a chain.

        An under-served budget that asks for no more than its claim could then never catch up, so only its gangs wait.
        """
        if not (job.displaced and job.funded and self._now < job.queued_at + self._policy.preemption_margin):
            return False
        budget = self._pool.ledger.budget(job.request.budget)
        modest = budget.wanted.level <= budget.claim * self._pool.capacity.level * WHOLE
        return not (job.request.nodes == 1 and modest and self._pool.ledger.is_under_served(budget, self._now))

    def would_burst(self, job: Job, budget: Account) -> bool:
        """Jobs that save seldom or never may take funded work's GPUs only until they fill their budget's claim."""
        return (
            budget.unsaving_centigpus >= budget.claim * self._pool.capacity.level * WHOLE
            and unsaved.save_delay(job, self._policy) > self._policy.max_min_runtime
            and not self.minimums.would_cover(job)
        )

    def unsaved_work(self, branch: Account) -> list[Attempt]:
        """The branch's preemptible attempts that a stop would now cost much."""
        if (found := self._unsaved.get(branch)) is None:
            policy, now = self._policy, self._now
            at_risk = (attempt for attempt in branch.preemptible if attempt.job.request.saves != AT_NOTICE)
            found = self._unsaved[branch] = [a for a in at_risk if not unsaved.is_cheap(a, policy, now)]
        return found


def own_victims(job: Job, account: Account) -> list[Attempt]:
    """The preemptible attempts to which the job's owner gave a lower priority.

    If a preempted job could preempt its owner's next job, one stop would set off a chain.
    """
    if job.displaced or not account.preemptible:
        return []
    priority = job.request.priority
    return [attempt for attempt in account.preemptible if attempt.job.request.priority < priority]


class Minimums:
    """Finds the work within each budget's `min_gpus`, which is not preempted, so that a service can stay up."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    @lazy
    def covering(self) -> dict[Attempt, list[Account]]:
        """Each attempt that is within a minimum, with the budgets that cover it."""
        covering: dict[Attempt, list[Account]] = {}
        for account in reversed(self._ledger.with_minimum):
            left = account.min_gpus * WHOLE
            # Work that a child's minimum covers comes first. The oldest is next, so no newcomer pushes a service out.
            for attempt in sorted(account.staying, key=lambda a: (a not in covering, a.start, a.job.id)):
                if _fits(attempt.centigpus, left):
                    left -= attempt.centigpus
                    covering.setdefault(attempt, []).append(account)
        return covering

    def shield(self, attempt: Attempt, job: Job) -> bool:
        """Whether the job must leave the attempt alone. Only a minimum where their branches part counts."""
        if not self._ledger.with_minimum or attempt not in self.covering:
            return False
        ours, theirs = self._ledger.budget(job.request.budget), self._ledger.budget(attempt.budget)
        if ours is theirs and job.request.user == attempt.user:
            return False
        branch = next((account for account in reversed(theirs.lineage) if account not in ours.lineage), theirs)
        return branch in self.covering[attempt]

    def would_cover(self, job: Job) -> bool:
        """Whether the job would be within a minimum if it started now."""
        if not (self._ledger.with_minimum and job.funded):
            return False
        held = job.request.centigpus if job.reservation else 0
        return any(
            _fits(job.request.centigpus, account.min_gpus * WHOLE - account.centigpus + held)
            for account in self._ledger.budget(job.request.budget).lineage
        )


def _fits(centigpus: int, left: int) -> bool:
    """Half of a job must fit, or a minimum of one GPU would cover a job of any size."""
    return 0 < centigpus <= 2 * left
