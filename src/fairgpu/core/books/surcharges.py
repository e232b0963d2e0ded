"""What a job costs others beyond the GPUs that it holds. This worsens its owner's fair-share score, but is not usage.

- The job blocks GPUs that another user waits for. A fraction keeps the rest of its GPU from jobs that need whole ones,
  and a job with more than its part of a node's CPUs or memory can leave other GPUs there unusable.
- Work was stopped, or nodes stood idle, to make room for the job. It owes that GPU time, and works the debt off by
  running. So a job that is withdrawn, or exits at once, pays what is left.
- The job insisted on certain nodes, and work was stopped there although it would have fitted on others. Running does
  not work this off.
- The job went without saving for longer than any minimum runtime. The window alone would soon forget so large a piece
  of usage, and would grant another.
- The job is spare work that was stopped unsaved, and so wasted a turn that other spare work could have used.

A watched job pays none of these, since the rules that they serve do not apply to it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fairgpu.core.books.accounts import Account
from fairgpu.core.books.pool import Pool
from fairgpu.core.constraints import Names, allowed_among, are_enough
from fairgpu.core.model import Attempt, Charge, Job, NodeState, Surcharge
from fairgpu.core.node import Node
from fairgpu.core.policy import Policy
from fairgpu.spec import Request, Resources
from fairgpu.units import AT_NOTICE, WHOLE


class Surcharges:
    def __init__(self, pools: Mapping[str, Pool], policy: Policy) -> None:
        self._pools, self._policy = pools, policy
        self._new: list[Surcharge] = []
        self._sampled: int | None = None
        self._safe_until: dict[Attempt, int] = {}  # Each attempt would have saved at a notice until this time.

    def take(self) -> list[Surcharge]:
        """The surcharges made since the last call."""
        new, self._new = self._new, []
        return new

    def is_due(self, now: int) -> bool:
        """Whether it is time for another sample. One is taken about once in each review of the queue."""
        return self._sampled is None or now >= self._sampled + self._policy.review_every // 2

    def sample(self, now: int) -> Counter[Attempt]:
        """Charge for what is blocked now, as if it had been since the last sample. Returns what each attempt blocks."""
        blocking: Counter[Attempt] = Counter()
        every, last = self._policy.review_every, self._sampled
        self._sampled, since = now, now if last is None else max(last, now - every)
        for pool in self._pools.values():
            charges: Counter[Surcharge] = Counter()
            for attempt, centigpus in blockers(pool).items():
                blocking[attempt] = centigpus
                kind = Charge.LANE if attempt.debug and attempt in pool.protected else Charge.BLOCKED
                payer = pool.name, attempt.budget, attempt.user, attempt.funded
                charges[Surcharge(*payer, max(since, attempt.start), now, 0, kind)] += centigpus
            for charge, centigpus in charges.items():
                self._add(charge._replace(centigpus=centigpus))
            for held in pool.reservations:
                each = held.job.request.each.centigpus
                for node in () if held.cleared else held.nodes:
                    funded_there = sum(there.centigpus for a, there in node.attempts.items() if a.funded)
                    idle = min(max(node.capacity.gpus * WHOLE - funded_there, 0), each)
                    held.job.debt += idle * (now - max(since, held.job.queued_at))
        return blocking

    def stopped(self, victim: Attempt, job: Job, debug: bool, now: int) -> None:
        """The job owes another user's restart and lost work, but no more of that work than the preemption margin."""
        if victim.funded and victim.user != job.request.user:
            lost = min(victim.at_risk(now), self._policy.preemption_margin)
            harm = victim.centigpus * (self._policy.small_loss + lost)
            if _spurns_free_nodes(self._pools[victim.pool], job.request):
                self._bill(job.request, victim.pool, harm, debug, now)
            else:
                job.debt += harm

    def withdrawn(self, job: Job, now: int) -> None:
        """Collect the debt of a job that leaves the queue. If work is being stopped for it, it pays for a short run."""
        held = job.reservation
        if held and any(attempt.displaced_by == job.id for node in held.nodes for attempt in node.attempts):
            job.debt += job.request.centigpus * min(job.min_runtime, self._policy.preemption_margin)
        self._collect(job, 0, bool(held and held.debug), now)

    def declined(self, attempt: Attempt) -> None:
        self._safe_until.pop(attempt, None)
        attempt.job.debt = 0

    def ended(self, attempt: Attempt, end: int) -> None:
        self.unsaved_until(attempt, end)
        self._safe_until.pop(attempt, None)
        if end - attempt.start >= self._policy.preemption_margin:
            attempt.job.debt = 0  # The room was not made in vain.
        self._collect(attempt.job, attempt.centigpus * (end - attempt.start), attempt.debug, end)
        if attempt.lost and not attempt.funded:
            self._charge(attempt, end - attempt.lost, end, attempt.centigpus, Charge.BLOCKED)

    def unsaved_until(self, attempt: Attempt, at: int) -> None:
        """Charge a stretch of unsaved work that ends now, because the attempt saves, changes its habit or ends."""
        policy, since = self._policy, max(attempt.unsaved_since(at), self._safe_until.get(attempt, 0))
        since = max(since, attempt.governed_since)
        if attempt.job.saves == AT_NOTICE:
            self._safe_until[attempt] = at
        elif attempt.funded and policy.unsaved_limit and at - since > policy.max_min_runtime:
            self._charge(attempt, since, at, attempt.centigpus, Charge.UNSAVED)

    def _collect(self, job: Job, used: int, debug: bool, now: int) -> None:
        unpaid, job.debt = job.debt - used, 0
        if unpaid > 0:
            self._bill(job.request, job.request.pool, unpaid, debug, now)

    def _bill(self, request: Request, pool: str, gpu_time: int, debug: bool, now: int) -> None:
        span, kind = self._policy.review_every, Charge.LANE if debug else Charge.BLOCKED
        self._add(Surcharge(pool, request.budget, request.user, True, now - span, now, gpu_time // span, kind))

    def _charge(self, attempt: Attempt, start: int, end: int, centigpus: int, kind: Charge) -> None:
        if not attempt.job.watched:
            payer = attempt.pool, attempt.budget, attempt.user, attempt.funded
            self._add(Surcharge(*payer, start, end, centigpus, kind))

    def _add(self, surcharge: Surcharge) -> None:
        if surcharge.centigpus > 0 and surcharge.start < surcharge.end:
            self._pools[surcharge.pool].ledger.surcharge(surcharge)
            self._new.append(surcharge)


def _spurns_free_nodes(pool: Pool, request: Request) -> bool:
    """Whether only its constraints keep the job from starting without stopping funded work."""
    unfunded = pool.room.idle_centigpus + pool.ledger.spare.preemptible_centigpus
    if unfunded < request.centigpus or not pool.scopes.narrow(request):
        return False
    free = [
        node
        for node in pool.room.obtainable(request.each.gpus)
        if not node.reservation
        and node.room_without([a for a in node.attempts if a in pool.ledger.spare.preemptible]).covers(request.each)
    ]
    return len(free) >= request.nodes and not are_enough(request, allowed_among(request, free))


class Want(NamedTuple):
    """What a waiting job asks of one node."""

    each: Resources
    allowed: Names

    def suits(self, node: Node) -> bool:
        return node.capacity.covers(self.each) and node.suits(self.allowed)


Waiters = dict[Want, set[Account]]  # The values are the users who wait.


def blockers(pool: Pool) -> Counter[Attempt]:
    """How many centigpus each attempt keeps from waiting jobs now. Spare work can be in the way of spare work only."""
    found: Counter[Attempt] = Counter()
    if not (pool.room.shared_gpus or pool.queue.largest_request.millicpus or pool.queue.largest_request.memory):
        return found
    waiters: dict[bool, Waiters] = {True: defaultdict(set), False: defaultdict(set)}
    by_kind: dict[object, set[Account]] = {}

    def wanting_like(job: Job) -> set[Account]:
        return waiters[job.funded][Want(job.request.each, job.request.allowed)] if job.request.centigpus else set()

    for line in pool.queue.lines:
        if (alike := by_kind.get(line.kind or line)) is None:
            alike = by_kind[line.kind or line] = wanting_like(line.jobs[0])
        alike.add(line.account)
    for held in pool.reservations:
        wanting_like(held.job).add(pool.ledger.payer(held.job.request, held.job.funded))
    for node in pool.nodes.values():
        if not (node.fractional or node.room.gpus > 0) and all(attempt.funded for attempt in node.attempts):
            continue  # Its GPUs are all in use, so none is blocked.
        for funded, waiting in waiters.items() if node.state is NodeState.READY else ():
            staying = [attempt for attempt in node.attempts if attempt.staying]
            if waiting and (holders := [attempt for attempt in staying if attempt.funded == funded]):
                room = node.room_without([attempt for attempt in staying if funded and not attempt.funded])
                for attempt, centigpus, users in (
                    *_gaps(node, holders, waiting),
                    *_idled(node, holders, waiting, room),
                ):
                    if centigpus > 0 and not attempt.exempt and not users <= {pool.ledger.payer(attempt, funded)}:
                        found[attempt] += centigpus
    return found


def out_of_proportion(blocking: Counter[Attempt]) -> list[Attempt]:
    """The attempts that block ten times what they hold, if their owner blocks at least half a GPU in all."""
    by_user: Counter[str] = Counter()
    for attempt, centigpus in blocking.items():
        by_user[attempt.user] += centigpus
    return [
        attempt
        for attempt, centigpus in blocking.items()
        if centigpus >= 10 * attempt.centigpus and 2 * by_user[attempt.user] >= WHOLE
    ]


def _gaps(node: Node, holders: list[Attempt], waiting: Waiters) -> Iterator[tuple[Attempt, int, set[Account]]]:
    """The fractional jobs on a GPU pay for the gap that they leave, in proportion to their fractions."""
    by_device: defaultdict[tuple[int, ...], list[Attempt]] = defaultdict(list)
    for attempt in holders:
        if node.attempts[attempt].fraction:
            by_device[attempt.slots[node.name]].append(attempt)
    for fractional in by_device.values():
        load = sum(node.attempts[attempt].fraction for attempt in fractional)
        too_large = (want for want in waiting if want.each.centigpus > WHOLE - load and want.suits(node))
        users = {user for want in too_large for user in waiting[want]}
        yield from ((a, (WHOLE - load) * node.attempts[a].fraction // load, users) for a in fractional)


def _idled(
    node: Node, holders: list[Attempt], waiting: Waiters, room: Resources
) -> Iterator[tuple[Attempt, int, set[Account]]]:
    """Attempts with more than their part of the CPUs or memory pay for the GPUs that this leaves unusable."""
    short = (want for want in waiting if room.covers(Resources.of(want.each.centigpus)) and not room.covers(want.each))
    if room.gpus > 0 and (users := {user for want in short if want.suits(node) for user in waiting[want]}):
        excess = {attempt: _excess(node.capacity, node.attempts[attempt]) for attempt in holders}
        total = max(sum(excess.values()), room.gpus * WHOLE)
        yield from ((attempt, over * room.gpus * WHOLE // total, users) for attempt, over in excess.items())


def _excess(capacity: Resources, each: Resources) -> int:
    """The centigpus that would match an attempt's part of the node's CPUs or memory, less those that it holds."""
    part = max(each.millicpus / (capacity.millicpus or 1), each.memory / (capacity.memory or 1))
    return max(round(part * capacity.gpus * WHOLE) - each.centigpus, 0)
