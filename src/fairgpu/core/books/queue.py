"""A pool's queued jobs, except those that are ineligible or have a reservation. Each line belongs to an account."""

from collections.abc import Hashable, Iterator
from functools import lru_cache
from heapq import merge
from typing import NamedTuple

from fairgpu.core import unsaved
from fairgpu.core.books.accounts import Line
from fairgpu.core.books.ledger import Ledger
from fairgpu.core.model import Job
from fairgpu.core.node import Node
from fairgpu.core.policy import Policy
from fairgpu.core.wait_reasons import Wait
from fairgpu.spec import Resources


@lru_cache(maxsize=4096)
def _token(_: Hashable) -> object:
    """Stands for the value, and is far quicker to look up. A value that is forgotten just gets another."""
    return object()


class Kept(NamedTuple):
    """Nodes whose CPUs and memory are kept for a line of jobs without GPUs. See planning/cpu_jobs.py."""

    line: Line
    nodes: list[Node]
    due: int  # There should be room on them by this time.


class Queue:
    def __init__(self, ledger: Ledger, policy: Policy) -> None:
        self.line_of: dict[Job, Line] = {}
        self.lines: dict[Line, None] = {}
        self.debug_lines: dict[Line, None] = {}
        self.cpu_lines: dict[Line, None] = {}  # The jobs of these lines have no GPUs.
        self.constrained_lines: dict[Line, None] = {}  # The jobs of these lines name nodes.
        self.kept: Kept | None = None  # It lasts until a job leaves that line, and is not stored.
        self.fresh: dict[Line, None] = {}  # The next plan must examine these lines, even if no room has opened.
        self.largest_request = Resources()  # This is the most of each resource that any job has asked of one node.
        self.newly_owed: list[Job] = []  # The `behind_at` of these jobs has changed, and has yet to be stored.
        self._ledger, self._policy = ledger, policy

    def __len__(self) -> int:
        return len(self.line_of)

    def shape_of(self, job: Job) -> tuple[Hashable, ...]:
        """Everything that the planner's verdict depends on. One owner's jobs of one shape wait in one line."""
        request, policy = job.request, self._policy
        timing = job.min_runtime, unsaved.save_delay(job, policy), job.displaced, policy.may_use_lane(job)
        place = request.allowed, request.including, request.parts, job.proxy_for and (job.reserved_elsewhere,)
        return request.budget, request.nodes, request.each, timing, place, request.centigpus or request.timeout

    def _kind(self, job: Job, shape: tuple[Hashable, ...]) -> object:
        """Only jobs with GPUs and without parts have a kind. Nor has a short job whose line may mix first attempts,
        which are special, with later ones.
        """
        request, policy = job.request, self._policy
        is_mixed = 0 < job.min_runtime <= policy.debug_runtime and not policy.may_use_lane(job)
        if request.parts or not request.centigpus or is_mixed:
            return None
        return _token(shape[1:] if job.funded else (request.nodes, request.each, request.allowed, request.including))

    def _patience(self, job: Job) -> int:
        """Spare work waits for a turn, and funded work for the margin after it was preempted."""
        if job.funded:
            return self._policy.preemption_margin if job.displaced else 0
        return self._policy.spare_turn

    def add(self, job: Job) -> None:
        request, account, shape = job.request, self._ledger.open_account(job.request, job.funded), self.shape_of(job)
        if (line := account.lines.get(shape)) is None:
            gpus = min((part.each.gpus for part in request.parts), default=request.each.gpus)
            need = gpus, job.min_runtime
            line = Line(shape, account, need, request.centigpus > 0, self._patience(job), self._kind(job, shape))
            account.open_line(line)
            self.lines[line] = None
            if not line.for_gpus:
                self.cpu_lines[line] = None
            if request.has_constraints:
                self.constrained_lines[line] = None
            if not self.largest_request.covers(request.each):
                self.largest_request = Resources(*map(max, self.largest_request, request.each))
            if self._policy.may_use_lane(job):
                self.debug_lines[line] = None
        self.line_of[job] = line
        line.add(job)
        line.behind_at = max(line.behind_at, job.behind_at)
        if line.jobs[0] is job:
            self.fresh[line] = None

    def remove(self, job: Job) -> None:
        line = self.line_of.pop(job)
        line.remove(job)
        job.behind_at = line.behind_at
        if not line.jobs:
            line.account.close_line(line)
            del self.lines[line]
            self.fresh.pop(line, None)
            self.debug_lines.pop(line, None)
            self.cpu_lines.pop(line, None)
            self.constrained_lines.pop(line, None)
        if self.kept and self.kept.line is line:
            self.keep(None)

    def keep(self, kept: Kept | None) -> None:
        self.kept = kept
        self.fresh.update(self.cpu_lines)

    def pass_over(self, line: Line, verdict: Wait, now: int) -> None:
        line.wait = verdict
        if not verdict.is_owed:
            line.behind_at = now
        elif verdict is Wait.UNSAVED and (first := line.jobs[0]).behind_at < line.behind_at and not first.proxy_for:
            first.behind_at = line.behind_at
            self.newly_owed.append(first)

    def owed_since(self, job: Job) -> int:
        """Since when the job may have been ahead of the work that it waits for."""
        line = self.line_of.get(job)
        return max(job.queued_at, line.behind_at if line else 0)

    def freshen_all(self) -> None:
        if len(self.fresh) < len(self.lines):
            self.fresh = self.lines.copy()

    def in_order(self, now: int, user: str | None) -> Iterator[Job]:
        for lines in self._lines_by_owner(now):
            if lines and user in (None, lines[0].jobs[0].request.user):
                yield from merge(*(line.jobs for line in lines), key=Job.order)

    def count_before(self, job: Job, now: int) -> int:
        """The number of jobs that `in_order` yields before this one."""
        before, own = 0, self.line_of[job]
        for lines in self._lines_by_owner(now):
            if own in lines:
                return before + sum(line.place_of(job) for line in lines)
            before += sum(len(line.jobs) for line in lines)
        return before

    def _lines_by_owner(self, now: int) -> Iterator[list[Line]]:
        for root in (self._ledger.funded, self._ledger.spare):
            for owner in root.users_in_order(now):
                yield [line for line in owner.lines.values() if not line.jobs[0].proxy_for]
