"""A pool's accounts: what each budget and user has used, and who ranks ahead of whom.

Funded work is charged to a tree of budgets whose leaves have one child per user. Spare work is counted
in a second tree, of users alone, so that taking turns is the same mechanism as sharing.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from fairgpu.core.budgets import Budget
from fairgpu.core.ledger import Meter
from fairgpu.core.model import Attempt, Job, Wait
from fairgpu.core.policy import Policy
from fairgpu.units import WHOLE, from_centigpus


@dataclass(eq=False, slots=True)
class Line:
    """One user's queued jobs of one shape. If the first cannot start, none can, so only it is examined."""

    shape: Hashable
    account: Account
    jobs: list[Job] = field(default_factory=list)
    wait: Wait = Wait.RANK
    patient_until: int | None = None  # when it will have been under-served for its budget's preempt_after
    order: tuple[int, int] = (0, 0)  # of its first job

    def add(self, job: Job) -> None:
        insort(self.jobs, job, key=Job.order)
        self.order = self.jobs[0].order()

    def remove(self, job: Job) -> None:
        del self.jobs[self.place_of(job)]
        self.order = (self.jobs[0] if self.jobs else job).order()

    def place_of(self, job: Job) -> int:
        return bisect_left(self.jobs, job.order(), key=Job.order)


class Account:
    """Every figure includes the accounts below. The meters count centigpus."""

    def __init__(self, policy: Policy, parent: Account | None = None) -> None:
        self.parent = parent
        self.lineage: tuple[Account, ...] = (self, *parent.lineage) if parent else (self,)
        self.children: dict[str, Account] = {}
        self.budget: Budget | None = None  # None for a user, a root, or a budget that was removed
        self.share = 1.0
        self.claim = 0.0  # its fraction of the pool
        self.min_gpus = 0
        self.max_gpus: list[tuple[Account, int]] = []  # the limits here and above, in centigpus
        self.preempt_after = 0  # the longest here or above
        self.spent = False  # it has reached its max_gpu_hours

        self.used = Meter(policy.window)
        self.wanted = Meter(policy.window)  # funded demand, queued and running
        self.debugged = Meter(policy.day)
        self.centigpus = 0  # held and not told to stop, or reserved
        self.all_centigpus = 0  # held or reserved by a budget's jobs, funded or spare
        self.reserved_time = 0  # the contracts of jobs with a reservation
        self.protected_centigpus = 0
        self.protected_until = 0  # summed over those
        self.staying: dict[Attempt, None] = {}  # not told to stop
        self.yielding: dict[Attempt, None] = {}  # of those, the unprotected
        self.yielding_centigpus = 0

        self.lines: dict[Hashable, Line] = {}  # a user's
        self.waiting: dict[Account, None] = {}  # children with queued jobs
        self._policy = policy
        self._lookahead = policy.lookahead

    @property
    def gpus(self) -> float:
        return from_centigpus(self.centigpus)

    def child(self, name: str) -> Account:
        if name not in self.children:
            self.children[name] = Account(self._policy, self)
        return self.children[name]

    def standing(self, now: int, losing: int = 0, gaining: int = 0) -> float:
        """Lower goes first among siblings: those below `min_gpus` before all others, then by load over share.

        `losing` asks how it would stand with that many centigpus fewer, and `gaining` after the margin on that many.
        The minimum counts only if it covers half of those GPUs, or a minimum of 1 would hold a job of any size.
        """
        held = self.centigpus - losing if self.centigpus > losing else 0
        promised = self.protected_until - self.protected_centigpus * now + self.reserved_time
        load = self.used.total(now) + promised + held * self._lookahead + gaining * self._policy.preemption_margin
        ratio = load / self.share if self.share else float("inf")
        if held < self.min_gpus * WHOLE and self.centigpus + held + gaining <= 2 * self.min_gpus * WHOLE:
            return -1 / (1 + ratio)
        return ratio

    def open_line(self, shape: Hashable) -> Line:
        if shape not in self.lines:
            self.lines[shape] = Line(shape, self)
            for account in self.lineage:
                if account.parent:
                    account.parent.waiting[account] = None
        return self.lines[shape]

    def close_line(self, line: Line) -> None:
        del self.lines[line.shape]
        for account in self.lineage:
            if account.parent and not account.lines and not account.waiting:
                del account.parent.waiting[account]

    def ranked(self, now: int, among: set[Account] | None, done: set[Account]) -> Iterator[Line]:
        """Lines, best first: siblings are compared and the best is descended into, as in Slurm's Fair Tree.

        Accounts that have been walked to their end are added to `done`, and skipped by the next walk.
        """
        yield from sorted(self.lines.values(), key=attrgetter("order"))
        children = [c for c in self.waiting if c not in done and (among is None or c in among)]
        if len(children) > 1:
            children.sort(key=lambda child: child.standing(now))
        for child in children:
            yield from child.ranked(now, among, done)
        done.add(self)
