"""What a job costs others beyond the GPUs that it holds. It counts against its owner's rank, but is not usage.

- It blocks GPUs that others wait for: see blocking.py.
- Work was stopped, or nodes stood idle, to make room for it. It owes that GPU time, and works the debt off by running.
  So a job that withdraws, or exits at once, pays what is left.
- It went without saving for longer than any contract. The window would soon forget so large a piece, and grant another.
- It is spare work that was stopped unsaved, and wasted a turn in which other spare work could have got something done.
"""

from collections import Counter
from collections.abc import Mapping

from fairgpu.core.blocking import blockers
from fairgpu.core.model import Attempt, Charge, Job, Surcharge
from fairgpu.core.policy import Policy
from fairgpu.core.pool import Pool
from fairgpu.units import AT_NOTICE, WHOLE


class Surcharges:
    def __init__(self, pools: Mapping[str, Pool], policy: Policy) -> None:
        self._pools, self._policy = pools, policy
        self._new: list[Surcharge] = []
        self._sampled: int | None = None
        self._careful_until: dict[Attempt, int] = {}  # Until then, each would have saved at the notice.

    def take(self) -> list[Surcharge]:
        """Those made since the last call."""
        new, self._new = self._new, []
        return new

    def is_due(self, now: int) -> bool:
        """Samples are taken about once a review."""
        return self._sampled is None or now >= self._sampled + self._policy.review_every // 2

    def sample(self, now: int) -> Counter[Attempt]:
        """Charge for what is blocked now as though it had been since the last time. Returns who blocks how much."""
        blocking: Counter[Attempt] = Counter()
        every, last = self._policy.review_every, self._sampled
        self._sampled, since = now, now if last is None else max(last, now - every)
        for pool in self._pools.values():
            charges: Counter[Surcharge] = Counter()
            for attempt, centigpus in blockers(pool).items():
                blocking[attempt] = centigpus
                kind = Charge.LANE if attempt.debug and attempt in pool.protected else Charge.BLOCKED
                payer = pool.name, attempt.budget, attempt.job.request.user, attempt.funded
                charges[Surcharge(*payer, max(since, attempt.start), now, 0, kind)] += centigpus
            for charge, centigpus in charges.items():
                self._add(charge._replace(centigpus=centigpus))
            for held in pool.reservations:
                each = held.job.request.each.centigpus
                for node in () if held.cleared else held.nodes:
                    funded_there = sum(a.job.request.each.centigpus for a in node.attempts if a.funded)
                    idle = min(max(node.capacity.gpus * WHOLE - funded_there, 0), each)
                    held.job.debt += idle * (now - max(since, held.job.queued_at))
        return blocking

    def stopped(self, victim: Attempt, job: Job, now: int) -> None:
        """The job owes another user's restart and lost work. It does not owe for work that outlasted its patience."""
        if victim.funded and victim.job.request.user != job.request.user:
            lost = min(victim.at_risk(now), self._policy.preemption_margin)
            job.debt += victim.centigpus * (self._policy.small_loss + lost)

    def withdrawn(self, job: Job, now: int) -> None:
        """Its owner takes back a queued job. If work is being stopped for it, it pays as though it had run a while."""
        held = job.reservation
        if held and any(attempt.displaced_by == job.id for node in held.nodes for attempt in node.attempts):
            job.debt += job.request.centigpus * min(job.contract, self._policy.preemption_margin)
        self._collect(job, 0, bool(held and held.debug), now)

    def ended(self, attempt: Attempt, end: int) -> None:
        self.unsaved_until(attempt, end)
        self._careful_until.pop(attempt, None)
        if end - attempt.start >= self._policy.preemption_margin:
            attempt.job.debt = 0  # The room was not made in vain.
        self._collect(attempt.job, attempt.centigpus * (end - attempt.start), attempt.debug, end)
        if not attempt.funded:
            self._charge(attempt, end - attempt.lost, end, attempt.centigpus, Charge.BLOCKED)

    def unsaved_until(self, attempt: Attempt, at: int) -> None:
        """A stretch of its work is over: it is about to save, to change how it saves, or to end."""
        policy, since = self._policy, max(attempt.unsaved_since(at), self._careful_until.get(attempt, 0))
        if attempt.job.saves == AT_NOTICE:
            self._careful_until[attempt] = at
        elif attempt.funded and policy.patience and at - since > policy.max_min_runtime:
            self._charge(attempt, since, at, attempt.centigpus, Charge.UNSAVED)

    def _collect(self, job: Job, used: int, debug: bool, now: int) -> None:
        request, span, kind = job.request, self._policy.review_every, Charge.LANE if debug else Charge.BLOCKED
        unpaid, job.debt = job.debt - used, 0
        self._add(Surcharge(request.pool, request.budget, request.user, True, now - span, now, unpaid // span, kind))

    def _charge(self, attempt: Attempt, start: int, end: int, centigpus: int, kind: Charge) -> None:
        user = attempt.job.request.user
        self._add(Surcharge(attempt.pool, attempt.budget, user, attempt.funded, start, end, centigpus, kind))

    def _add(self, surcharge: Surcharge) -> None:
        if surcharge.centigpus > 0 and surcharge.start < surcharge.end:
            self._pools[surcharge.pool].ledger.surcharge(surcharge)
            self._new.append(surcharge)
