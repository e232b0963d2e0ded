"""One account of the ledger: a budget or a user, with all that it holds, has used and has queued."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import filterfalse
from math import inf
from operator import attrgetter

from fairgpu.core.budgets import Budget
from fairgpu.core.model import Attempt, Job
from fairgpu.core.policy import Policy
from fairgpu.core.wait_reasons import Wait
from fairgpu.units import WHOLE, from_centigpus

Footprint = tuple[int, int]  # A footprint is the GPUs on each node, and the minimum runtime.
Filter = Callable[[Iterable["Account"]], list["Account"]]
_NEVER = 1 << 62
_ORDER = attrgetter("order")


@dataclass(eq=False, slots=True)
class Line:
    """One user's queued jobs of one shape. If the first cannot start then none can, so only the first is examined."""

    shape: Hashable
    account: Account
    need: Footprint  # No job of the line can start without at least this.
    for_gpus: bool
    patience: int  # A job of the line may stop more work once it has waited for this long.
    kind: object  # Lines of one kind differ only in their owners and budgets. See planning/precedents.py.
    jobs: list[Job] = field(default_factory=list)
    wait: Wait = Wait.FAIR_SHARE
    may_preempt_at: int | None = None  # The budget's preempt_after will have passed at this time.
    behind_at: int = 0  # The line was last seen not to be owed any GPUs at this time.
    order: tuple[int, ...] = ()  # This is the `Job.order` of the first job.
    patient_until: int = 0  # The first job's patience ends at this time.

    def add(self, job: Job) -> None:
        insort(self.jobs, job, key=Job.order)
        if self.jobs[0] is job:
            self._lead_with(job)

    def remove(self, job: Job) -> None:
        if self.jobs[0] is job:
            del self.jobs[0]
            self._lead_with(self.jobs[0] if self.jobs else job)
        else:
            del self.jobs[self.place_of(job)]

    def _lead_with(self, job: Job) -> None:
        self.order, self.patient_until = job.order(), self.patience and job.queued_at + self.patience
        self.account.sorted_lines = None

    def place_of(self, job: Job) -> int:
        return bisect_left(self.jobs, job.order(), key=Job.order)


class Account:
    """Every figure includes the accounts below. The meters count centigpus."""

    __slots__ = (
        "_lookahead", "_policy", "all_centigpus", "blocked", "budget", "centigpus", "children", "claim", "cpu_time",
        "debugged", "gpu_lines", "lineage", "lines", "max_gpus", "millicpus", "min_gpus", "needs", "parent",
        "preempt_after", "preemptible", "preemptible_centigpus", "protected_centigpus", "protected_until",
        "reserved_time", "save_delay", "share", "sorted_lines", "spent", "staying", "unsaved", "unsaving_centigpus",
        "used", "waiting", "wanted",
    )  # fmt: skip

    def __init__(self, policy: Policy, parent: Account | None = None) -> None:
        self.parent = parent
        self.lineage: tuple[Account, ...] = (self, *parent.lineage) if parent else (self,)
        self.children: dict[str, Account] = {}
        self.budget: Budget | None = None  # This is None for a user, a root, or a budget that was removed.
        self.share = 1.0
        self.claim = 0.0  # The account is due this fraction of the pool.
        self.min_gpus = 0
        self.max_gpus: list[tuple[Account, int]] = []  # These limits, in centigpus, are set here or above.
        self.preempt_after = 0  # This is the longest that is set here or above.
        self.spent = False  # The budget has reached its max_gpu_hours.

        self.used: Meter = Meter(policy.window, parent.used if parent else None)
        self.wanted: Meter = Meter(policy.window, parent.wanted if parent else None)  # This is the funded demand.
        self.blocked: Meter = Meter(policy.window, parent.blocked if parent else None)  # These two sum the surcharges.
        self.unsaved: Meter = Meter(policy.memory, parent.unsaved if parent else None)
        self.debugged = Meter(policy.day)  # This is the time spent in the debug lane.
        self.centigpus = 0  # These centigpus are held by staying attempts, or are reserved.
        self.all_centigpus = 0  # A budget's jobs hold or have reserved this many, whether funded or spare.
        self.reserved_time = 0  # The jobs with a reservation are promised this much GPU time.
        self.protected_centigpus = 0
        # This sums, over the protected centigpus, the time at which each one's protection ends.
        self.protected_until = 0
        self.staying: dict[Attempt, None] = {}  # These attempts have not been told to stop.
        self.preemptible: dict[Attempt, None] = {}  # These staying attempts are not protected by a minimum runtime.
        self.preemptible_centigpus = 0
        self.save_delay = 0  # Unsaved work is assumed to hold its GPUs for this much more GPU time.
        self.unsaving_centigpus = 0  # These are held by jobs that save seldom or never.
        # These two count only jobs without GPUs: the CPUs that they hold, and the CPU time of those that have ended.
        self.millicpus = 0
        self.cpu_time: Meter = Meter(policy.window, parent.cpu_time if parent else None)

        self.lines: dict[Hashable, Line] = {}  # Only a user's account has lines.
        self.sorted_lines: list[Line] | None = None  # `lines_in_order` keeps its answer here until it changes.
        self.waiting: dict[Account, None] = {}  # These children have queued jobs.
        self.needs: dict[Footprint, int] = {}  # This counts the footprints of the lines here and below.
        self.gpu_lines = 0  # This many of those lines wait for GPUs.
        self._policy = policy
        self._lookahead = policy.lookahead

    @property
    def gpus(self) -> float:
        return from_centigpus(self.centigpus)

    def child(self, name: str) -> Account:
        if name not in self.children:
            self.children[name] = Account(self._policy, self)
        return self.children[name]

    def past(self, now: int) -> int:
        """The usage and the surcharges. Half of three windows' unsaved work replaces the usage, if that is more."""
        past = self.used.total(now)
        if self.unsaved.settles < _NEVER:
            past = max(past, self.unsaved.total(now) // 2)
        return past + self.blocked.total(now) if self.blocked.settles < _NEVER else past

    def score(self, now: int, losing: int = 0, gaining: int = 0) -> float:
        """The fair-share score: load over share, but negative below `min_gpus`. The sibling with the lowest goes first.

        `losing` asks for the score with that many centigpus fewer, and `gaining` adds the preemption margin on that
        many. The minimum counts only if it covers half of those GPUs, or a minimum of 1 would protect a job of any
        size.
        """
        used, blocked, held = self.used, self.blocked, self.centigpus - losing if self.centigpus > losing else 0
        if now < used.settles and now < blocked.settles and self.unsaved.settles == _NEVER:
            load = used.offset + blocked.offset + (used.slope + blocked.slope) * now  # This is `past`, but quicker.
        else:
            load = self.past(now)
        if self.centigpus:
            promised = self.protected_until - self.protected_centigpus * now + self.reserved_time + self.save_delay
            load += promised + held * self._lookahead
        if gaining:
            load += gaining * self._policy.preemption_margin
        ratio = load / self.share if self.share else inf
        if self.min_gpus and (least := self.min_gpus * WHOLE) > held and self.centigpus + held + gaining <= 2 * least:
            return -1 / (1 + ratio)
        return ratio

    def cpu_score(self, now: int) -> float:
        """Siblings of which none waits for GPUs go in order of this score instead."""
        return (self.cpu_time.total(now) + self.millicpus * self._lookahead) / self.share if self.share else inf

    def open_line(self, line: Line) -> None:
        self.lines[line.shape] = line
        for account in self.lineage:
            account.needs[line.need] = account.needs.get(line.need, 0) + 1
            account.gpu_lines += line.for_gpus
            if account.parent:
                account.parent.waiting[account] = None

    def close_line(self, line: Line) -> None:
        del self.lines[line.shape]
        for account in self.lineage:
            account.gpu_lines -= line.for_gpus
            if left := account.needs.pop(line.need) - 1:
                account.needs[line.need] = left
            elif account.parent and not account.needs:
                del account.parent.waiting[account]

    def users_in_order(
        self, now: int, among: Filter | None = None, done: set[Account] | None = None
    ) -> Iterator[Account]:
        """The users with queued jobs, in fair-share order: siblings are compared level by level, as in Fair Tree.

        Accounts that have been walked to their end are added to `done`, and the next walk skips them.
        """
        done = set() if done is None else done
        children = among(self.waiting) if among else list(self.waiting)
        if done:
            children = list(filterfalse(done.__contains__, children))
        if len(children) > 1:
            score = Account.score if self.gpu_lines else Account.cpu_score
            children.sort(key={child: score(child, now) for child in children}.__getitem__)
        for child in children:
            if child.lines:
                yield child
            else:
                yield from child.users_in_order(now, among, done)
            done.add(child)

    def lines_in_order(self) -> list[Line]:
        if self.sorted_lines is None:
            self.sorted_lines = sorted(self.lines.values(), key=_ORDER)
        return self.sorted_lines


class Meter:
    """The area under a count, of GPUs or of centigpus, over the last `window` milliseconds.

    A change of `gpus` at time `t` adds `gpus * (now - t)`, until it is a window old and adds
    `gpus * window`. So the area is a straight line in between, and changes may be told late and in any order.
    """

    __slots__ = ("_above", "_in_order", "_late", "level", "offset", "settles", "slope", "window")

    def __init__(self, window: int, above: Meter | None = None) -> None:
        self._above = above  # Every change is passed on to the parent account's meter.
        self.window = window
        self.level = 0  # This is the count now.
        self.slope = self.offset = 0  # Until the next change settles, the area is `offset + slope * now`.
        # These two hold the changes that are less than a window old, each with the time at which it will be.
        self._in_order: deque[tuple[int, int]] | None = None  # Most meters are never used, and a deque is large.
        self._late: list[tuple[int, int]] = []  # This is a heap, which is slower.
        self.settles = _NEVER  # The oldest of those changes will be a window old at this time.

    def change(self, at: int, gpus: int) -> None:
        moment, settles = gpus * at, at + self.window
        change = settles, gpus
        meter: Meter | None = self
        while meter:
            meter.level += gpus
            meter.slope += gpus
            meter.offset -= moment
            if not (in_order := meter._in_order):
                meter._in_order = deque([change])
            elif in_order[-1][0] <= settles:
                in_order.append(change)
            else:
                heappush(meter._late, change)
            if settles < meter.settles:
                meter.settles = settles
            elif meter.settles <= at:
                meter._settle(at)
            meter = meter._above

    def add_span(self, start: int, end: int, gpus: int) -> None:
        self.change(start, gpus)
        self.change(end, -gpus)

    def total(self, now: int) -> int:
        """GPU-milliseconds in the window that ends at `now`, which never decreases between calls."""
        if self.settles <= now:
            self._settle(now)
        return self.offset + self.slope * now

    def _settle(self, now: int) -> None:
        in_order, late = self._in_order, self._late
        while True:
            if late and late[0][0] <= now:
                at, gpus = heappop(late)
            elif in_order and in_order[0][0] <= now:
                at, gpus = in_order.popleft()
            else:
                break
            self.slope -= gpus
            self.offset += gpus * at
        self.settles = min(in_order[0][0] if in_order else _NEVER, late[0][0] if late else _NEVER)
