"""The debug lane lets short, small jobs go ahead of the fair-share order. Caps keep it from being gamed.

The lane needs room, so a few nodes are kept from jobs with long minimum runtimes as *headroom*. How much is kept
follows recent demand. Which nodes are kept changes as minimum runtimes end, so that the headroom is filled with
preemptible funded work where there is any, and with spare work otherwise.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import ceil, inf
from typing import NamedTuple

from fairgpu.core import unsaved
from fairgpu.core.books.accounts import Account
from fairgpu.core.books.pool import Pool
from fairgpu.core.constraints import Names, allowed_among
from fairgpu.core.model import Attempt, Job, NodeState
from fairgpu.core.node import Node
from fairgpu.core.policy import Policy
from fairgpu.units import WHOLE

POOL_FRACTION = 0.03
DAILY_FRACTION = 0.25


def width(pool: Pool) -> int:
    """The most GPUs that may be in the lane at once."""
    return max(pool.room.node_size(), int(POOL_FRACTION * pool.capacity.level))


def refusal(pool: Pool, job: Job, now: int) -> str | None:
    """Which cap keeps a short job out of the lane, if any."""
    request = job.request
    if pool.ledger.debugging[request.user] + request.centigpus > pool.room.node_size() * WHOLE:
        return "its owner would have more than a node's worth of GPUs in the lane"
    if pool.ledger.all_debugging + request.centigpus > width(pool) * WHOLE:
        return "the lane is full"
    account = pool.ledger.budget(request.budget)
    if account.debugged.total(now) / WHOLE >= DAILY_FRACTION * account.claim * pool.capacity.level * pool.policy.day:
        return "its budget has spent a quarter of its daily share in the lane"
    return None


def may_displace(attempt: Attempt) -> bool:
    """Restarting a large gang wastes more than any debugging is worth."""
    return not (attempt.funded and attempt.job.request.is_large_gang)


def may_destroy(attempt: Attempt, policy: Policy, now: int) -> bool:
    """Whether the lane may stop the attempt unsaved. It may destroy up to the preemption margin on one GPU."""
    at_risk = attempt.at_risk(now) * max(attempt.centigpus, WHOLE)
    return at_risk <= policy.preemption_margin * WHOLE or unsaved.is_cheap(attempt, policy, now)


SAMPLES = 100  # The headroom is sized from this many recent debug jobs.
QUANTILE = 0.95  # This part of those jobs should have fitted.
MIN_PER_DAY = 3  # With fewer debug jobs in a day, no headroom is kept.
HEADROOM_FRACTION = 1 / 8  # The headroom is at most this part of the pool.
SHORTFALL = 0.01  # Waiting budgets are short if they lack this part of all usage.


class Sample(NamedTuple):
    submitted: int
    gpus: int  # The lane needed this many GPUs with that job.
    allowed: Names


@dataclass(slots=True)
class Outlook:
    """What a node offers the lane. This holds until the node or the size of the headroom changes."""

    revision: int
    room_at: float | None  # None means that there is room now.
    funded: int  # Funded work from outside the lane holds this many centigpus.
    left: int  # This many more GPUs may go to jobs with long minimum runtimes.


class Headroom:
    def __init__(self, pool: Pool) -> None:
        self.nodes: list[Node] = []
        self._pool = pool
        self._wanted = 0  # This many nodes should be kept.
        self._gpus = 0  # This many GPUs are kept on each of them.
        self._avoids_unsaved = False
        self._demand: deque[Sample] = deque(maxlen=SAMPLES)
        self._useful: Names = None  # Most debug jobs may use these nodes. None means all.
        self._outlooks: dict[Node, Outlook] = {}  # Only the planner adds to these, so that a dry run changes nothing.

    def note(self, job: Job) -> None:
        """Count a submission. A watched job never comes through the lane."""
        if self._pool.policy.is_debug(job) and not job.watched:
            gpus = ceil((self._pool.ledger.all_debugging + job.request.centigpus) / WHOLE)
            self._demand.append(Sample(job.submitted, gpus, job.request.allowed))

    def resize(self, now: int) -> None:
        pool, demand, gpus = self._pool, self._demand, 0
        before = self._gpus, self._avoids_unsaved
        if len(demand) >= MIN_PER_DAY and demand[-MIN_PER_DAY].submitted > now - pool.policy.day:
            gpus = sorted([sample.gpus for sample in demand])[int(QUANTILE * (len(demand) - 1))]
        most = min(width(pool), self._most()) if len(pool.nodes) > 1 else 0
        self._gpus = min(gpus, most, pool.room.node_size())
        self._wanted = min(ceil(gpus / self._gpus), most // self._gpus) if self._gpus else 0
        self._useful = self._suiting_most()
        # Work that never saves is kept out of the headroom only while no waiting budget is short of its claim.
        total = pool.ledger.funded.used.total(now)
        waiting = _waiting_budgets(pool.ledger.funded)
        shortfalls = (min(b.claim * total, b.wanted.total(now)) - b.used.total(now) for b in waiting)
        short = sum(max(shortfall, 0) for shortfall in shortfalls) > SHORTFALL * total
        self._avoids_unsaved = self._gpus >= min(gpus, pool.room.node_size()) and not short
        if before != (self._gpus, self._avoids_unsaved) or len(self._outlooks) > len(pool.nodes):
            self._outlooks.clear()

    def _suiting_most(self) -> Names:
        samples = Counter([sample.allowed for sample in self._demand])
        if (lacking := len(self._demand) / 2 - samples.pop(None, 0)) <= 0:
            return None
        votes: Counter[str] = Counter()
        for names, number in samples.items():
            votes.update(dict.fromkeys(names or (), number))
        return frozenset(name for name, number in votes.items() if number >= lacking)

    def choose(self, candidates: Iterable[Node], now: int) -> list[Node]:
        """Keep the best of the present nodes and these. Returns the nodes that were let go."""
        ranks: dict[Node, tuple[float, int]] = {}
        ready, outlooks = NodeState.READY, self._outlooks
        for node in (*self.nodes, *candidates) if self._wanted else ():
            if node.state is ready and not node.reservation and node.suits(self._useful):
                if (known := outlooks.get(node)) is None or known.revision != node.revision:
                    known = outlooks[node] = self._outlook(node)
                if (at := known.room_at) != inf:
                    ranks[node] = now if at is None else at, -known.funded
        before, self.nodes = self.nodes, sorted(ranks, key=ranks.__getitem__)[: self._wanted]
        return [] if before == self.nodes else [node for node in before if node not in self.nodes]

    def usable(self, node: Node, gpus: int) -> int:
        """Of that many GPUs on a kept node, the most that one job with a long minimum runtime may have."""
        return gpus if gpus > self._most() else min(gpus, max(self._outlook(node).left, 0))

    def refresh(self) -> None:
        """Catch up with what has changed on the kept nodes, which spares each later question that work."""
        for node in self.nodes:
            self._outlooks[node] = self._outlook(node)

    def too_full_for(self, devices: int) -> frozenset[Node]:
        """The nodes on which a job with that many GPUs would eat into the headroom."""
        return frozenset([node for node in self.nodes if self._outlook(node).left < devices])

    def keeps_out(self, job: Job, save_delay: int) -> bool:
        """Whether the job must leave the headroom alone. It need not if it could never run without those nodes.

        A job is also let in if it is larger than all the headroom, on each node or as a gang of three or more. Turning
        it away would leave more GPUs idle than the headroom is worth.
        """
        pool, request = self._pool, job.request
        if not self.nodes or job.min_runtime + save_delay <= pool.policy.debug_runtime:
            return False
        if not 0 < (request.size if request.nodes > 2 else request.each.devices) <= self._most():
            return False
        others = pool.suitable_nodes(request) - request.nodes
        return others >= len(self.nodes) or others >= sum(
            node.capacity.covers(request.each) for node in allowed_among(request, self.nodes)
        )

    def _most(self) -> int:
        return int(HEADROOM_FRACTION * self._pool.capacity.level)

    def _outlook(self, node: Node) -> Outlook:
        if (known := self._outlooks.get(node)) and known.revision == node.revision:
            return known
        ends, room, funded = sorted(self._in_the_way(node)), node.capacity.gpus - self._gpus, 0
        for _, gpus in ends:
            room -= gpus
        left, at = room, None
        for until, gpus in ends:
            if room < 0:
                room, at = room + gpus, until
        for attempt, each in node.attempts.items():
            if attempt.funded and attempt.staying and not attempt.debug:
                funded += each.centigpus
        return Outlook(node.revision, at if room >= 0 else inf, funded, left)

    def _in_the_way(self, node: Node) -> list[tuple[float, int]]:
        """For each attempt on the node that the lane cannot preempt, until when that lasts and on how many GPUs."""
        pool, short = self._pool, self._pool.policy.debug_runtime
        found: list[tuple[float, int]] = [
            (r.due + r.job.min_runtime, r.job.request.each.devices)
            for r in node.cleared_for
            if r.job.min_runtime > short
        ]
        shared: dict[tuple[int, ...], int] = {}  # A shared device is barred until its last minimum runtime ends.
        for attempt, each in node.attempts.items():
            if attempt.staying and (attempt.exempt or not may_displace(attempt)):
                found.append((inf, each.gpus))
            elif self._avoids_unsaved and pool.save_delays.get(attempt, 0) > pool.policy.max_min_runtime:
                found.append((attempt.protected_until + pool.save_delays[attempt], each.gpus))
            elif attempt.min_runtime > short and attempt in pool.protected:
                if attempt in node.fractional:
                    device = attempt.slots[node.name]
                    shared[device] = max(shared.get(device, 0), pool.protected[attempt])
                else:
                    found.append((pool.protected[attempt], each.gpus))
        return found + [(until, 1) for until in shared.values()] if shared else found


def _waiting_budgets(account: Account) -> Iterator[Account]:
    """The budgets at or below the account to which queued jobs are charged."""
    below = [child for child in account.waiting if not child.lines]
    if len(below) < len(account.waiting):
        yield account
    for child in below:
        yield from _waiting_budgets(child)
