"""Decides which jobs start and which make way. One pass over a pool serves these, in order:

1. The debug lane, as far as that breaks no reservation's promise.
2. Reservations. They start, are cleared when due, and move if a node fails or others come free sooner.
3. Funded work, in fair-share order. The order is worked out again after each placement.
4. Spare work, whose users take turns.

A pass examines only the jobs that are new, and those that could use a node where room has opened. Fair-share scores
also drift with time alone, so a periodic *review* examines every job. search.py examines one job.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain
from operator import attrgetter

from fairgpu.core import unsaved
from fairgpu.core.books.accounts import Account, Filter, Footprint, Line
from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Change, Event, Job, Reservation
from fairgpu.core.node import Node
from fairgpu.core.planning import cpu_jobs, limits
from fairgpu.core.planning import reservation_timing as timing
from fairgpu.core.planning.debug_lane import Headroom
from fairgpu.core.planning.decisions import Decision, Reserve, Start, Stop
from fairgpu.core.planning.estimates import Estimates
from fairgpu.core.planning.placement import Placement
from fairgpu.core.planning.precedents import Precedents
from fairgpu.core.planning.search import Search
from fairgpu.core.wait_reasons import Wait
from fairgpu.spec import Request

_RESERVATION = attrgetter("reservation")


class FairPlanner:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.headroom = Headroom(pool)
        self._now = 0
        self._review_at = 0
        self._reviewing = False
        self._current: Search | None = None
        self._estimates: Estimates | None = None

    @property
    def _search(self) -> Search:
        """Most decisions are followed by no search, so each is made only when it is needed."""
        if self._current is None:
            if self._estimates is None:
                self._estimates = Estimates(self.pool, self._now)
            else:
                self.headroom.refresh()
            self._current = Search(self.pool, self.headroom, self._now, self._estimates)
        return self._current

    def observe(self, event: Event) -> None:
        if event.change is Change.SUBMITTED:
            self.headroom.note(event.job)

    def wake_at(self) -> int | None:
        if not (self.pool.queue.lines or self.pool.reservations):
            return None
        soonest = self._review_at
        for held in self.pool.reservations:  # The deadline is never before the due time.
            if self._now < (at := held.due if held.due > self._now else held.deadline) < soonest:
                soonest = at
        return soonest

    def plan(self, now: int) -> Iterator[Decision]:
        pool, self._now, self._reviewing = self.pool, now, now >= self._review_at
        if self._reviewing:
            self._review_at = now + pool.policy.review_every
            self.headroom.resize(now)
            if kept := pool.queue.kept:
                pool.queue.keep(cpu_jobs.keep(pool, kept.line, now))
        let_go = self.headroom.choose(pool.nodes.values() if self._reviewing else pool.opened, now)
        for node in let_go:
            pool.opened[node] = None
        self._current = self._estimates = None
        funded, spare = self._serve(pool.ledger.funded), self._serve(pool.ledger.spare)
        for decision in chain(self._serve_lane(), self._keep_reservations(), funded, spare):
            yield decision
            self._search_anew()
        self._search_anew()
        pool.planned()

    def _search_anew(self) -> None:
        if self._current and self._current.victims.look_again < self._review_at:
            self._review_at = int(self._current.victims.look_again)
        self._current = None

    def _keep_reservations(self) -> Iterator[Decision]:
        if not self.pool.reservations:
            return
        for job in [line.jobs[0] for line in self.pool.queue.fresh if line.account.reserved_time]:
            if (job.submitted == self._now or job.revised == self._now) and job.funded and not job.reserved_elsewhere:
                yield from self._hand_over(job)
        for reservation in list(self.pool.reservations):
            job = reservation.job
            yield from self._move(reservation)
            if (current := job.reservation) and current.cleared:
                yield from self._start_if_ready(current)
            elif current and current.due <= self._now and (placement := self._search.reservations.clearing(current)):
                yield from self._take(job, placement)
            elif current and (self._reviewing or self._has_opened(current)):
                for attempt in self._search.reservations.at_their_last_save(current):
                    yield Stop(attempt, job)

    def _has_opened(self, reservation: Reservation) -> bool:
        return reservation in map(_RESERVATION, self.pool.opened)

    def _hand_over(self, job: Job) -> Iterator[Decision]:
        """An owner who gives a new job a higher priority means it to go first, also on nodes they have reserved."""
        mine = job.request
        for held in self.pool.reservations:
            other = held.job.request
            if other.priority < mine.priority and not held.cleared and _kind(other) == _kind(mine):
                yield Reserve(held.job, None)
                yield Reserve(job, replace(held, job=job))
                return

    def _move(self, reservation: Reservation) -> Iterator[Decision]:
        pool, job = self.pool, reservation.job
        if pool.exempt and limits.rule_out(pool, reservation, self._now):
            yield Reserve(job, None)
        elif self._is_broken(reservation):
            yield Reserve(job, None if reservation.cleared else self._search.reservations.replacement(job))
        elif reservation.cleared:
            return
        elif pool.policy.may_use_lane(job) and (placement := self._search.by_lane(job)):
            yield from self._take(job, placement, debug=True)
        elif pool.room.idle_centigpus >= job.request.least_centigpus and (placement := self._search.free(job)):
            yield from self._take(job, placement)
        elif (nodes := self._worth_moving_to(reservation)) and (
            revised := self._search.reservations.revised(reservation, nodes)
        ):
            yield Reserve(job, revised)

    def _is_broken(self, reservation: Reservation) -> bool:
        pool = self.pool
        if (pool.reshaped or pool.closing or reservation.cleared) and not timing.is_intact(reservation, self._now):
            return True
        return bool(pool.exempt) and timing.is_blocked(reservation, self._now)

    def _worth_moving_to(self, reservation: Reservation) -> Collection[Node]:
        if self._reviewing or reservation.due <= self._now < reservation.deadline:
            return self.pool.nodes.values()
        if not self.pool.opened:
            return ()
        gpus = reservation.job.request.each.gpus
        opened = [node for node in self.pool.opened if node.reservation is reservation or node.obtainable_gpus >= gpus]
        return dict.fromkeys(reservation.nodes + opened) if opened else ()

    def _serve_lane(self) -> Iterator[Decision]:
        pool, queue = self.pool, self.pool.queue
        if not (self._reviewing or pool.opened) and queue.fresh.keys().isdisjoint(queue.debug_lines.keys()):
            return
        for line in sorted(queue.debug_lines, key=lambda line: line.order[2:]):
            while line.jobs and (self._reviewing or pool.opened or line in queue.fresh):
                if (placement := self._search.by_lane(line.jobs[0])) is None:
                    break
                yield from self._take(line.jobs[0], placement, debug=True)

    def _serve(self, root: Account) -> Iterator[Decision]:
        pool = self.pool
        passed: set[Line] = set()
        done: set[Account] = set()
        while found := self._best_to_serve(root, passed, done):
            line, verdict = found
            job, idle = line.jobs[0], pool.room.idle_centigpus
            yield from [Reserve(job, verdict)] if isinstance(verdict, Reservation) else self._take(job, verdict)
            if line.jobs:
                pool.queue.fresh[line] = None  # The next job in the line may fit too.
            if pool.room.idle_centigpus > idle:  # The victims freed more than was needed, so start from the top.
                passed.clear()
                done.clear()

    def _best_to_serve(
        self, root: Account, passed: set[Line], done: set[Account]
    ) -> tuple[Line, Placement | Reservation] | None:
        """The first line in fair-share order that can get anything. Each line before it is given a reason to wait."""
        if not root.waiting:
            return None
        fresh = self.pool.queue.fresh
        needs = None if self._reviewing or len(fresh) == len(self.pool.queue.lines) else self._needs_worth_a_look(root)
        if not (needs is None or needs or (fresh and any(line.account.lineage[-1] is root for line in fresh))):
            return None
        precedents = Precedents(self.pool, self._search, self._now)
        queue, now = self.pool.queue, self._now
        among = None if needs is None or len(needs) == len(root.needs) else self._worth_a_look(needs)
        for user in root.users_in_order(now, among, done):
            lines = user.lines_in_order()
            if needs is not None:
                lines = [
                    line for line in lines if line in fresh or (line.need in needs and self._may_use_an_opening(line))
                ]
            if passed and not passed.isdisjoint(lines):
                lines = [line for line in lines if line not in passed]
            for line in precedents.apply(user, lines):
                if preempt_after := user.lineage[1].preempt_after:
                    self._time_preempt_after(line, preempt_after)
                if not isinstance(verdict := precedents.verdict(line), Wait):
                    passed.update(lines[: lines.index(line)])
                    return line, verdict
                queue.pass_over(line, verdict, now)
                if not line.for_gpus and self._reviewing:
                    self._keep_cpus(line)
        return None

    def _may_use_an_opening(self, line: Line) -> bool:
        if line not in self.pool.queue.constrained_lines:
            return True
        allowed, parts = line.jobs[0].request.allowed, line.jobs[0].request.parts
        return allowed is None or bool(parts) or any(node.name in allowed for node in self.pool.opened)

    def _keep_cpus(self, line: Line) -> None:
        if self.pool.queue.kept is None and (kept := cpu_jobs.keep(self.pool, line, self._now)):
            self.pool.queue.keep(kept)

    def _needs_worth_a_look(self, root: Account) -> set[Footprint]:
        """The footprints of queued jobs that would fit on a node where room has opened."""
        pool, policy = self.pool, self.pool.policy
        if not pool.opened:
            return set()
        offers: set[Footprint] = set()
        for node in pool.opened:
            gpus = node.obtainable_gpus - self._unsaved_gpus(node) if root is pool.ledger.funded else node.room.gpus
            longest = node.reservation.due - self._now if node.reservation else policy.max_min_runtime
            if pool.queue.cpu_lines:
                offers.add((0, policy.max_min_runtime))  # A reserved job may not need all the CPUs.
            if node in self.headroom.nodes and not pool.queue.constrained_lines:  # Those may have nowhere else to go.
                offers.add((gpus, policy.debug_runtime))
                gpus = self.headroom.usable(node, gpus)
            offers.add((gpus, longest))
        return {need for room, longest in offers for need in root.needs if need[0] <= room and need[1] <= longest}

    def _unsaved_gpus(self, node: Node) -> int:
        """The node's GPUs that are past their minimum runtime, but whose work has to be saved first."""
        pool = self.pool
        if not (node.preemptible_gpus and pool.ledger.funded.save_delay):
            return 0
        return sum(
            each.gpus
            for attempt, each in node.attempts.items()
            if pool.save_delays.get(attempt)
            and attempt not in pool.protected
            and not unsaved.is_cheap(attempt, pool.policy, self._now)
        )

    def _worth_a_look(self, needs: set[Footprint]) -> Filter:
        """Picks the accounts under which some line is fresh, or has one of those needs."""
        fresh = {account for line in self.pool.queue.fresh for account in line.account.lineage}
        if not needs:
            return lambda accounts: list(filter(fresh.__contains__, accounts))
        return lambda accounts: [each for each in accounts if each in fresh or not needs.isdisjoint(each.needs)]

    def _time_preempt_after(self, line: Line, preempt_after: int) -> None:
        """Run the line's `preempt_after` clock for as long as it is ahead of some running work."""
        if not self._search.fair_share.behind(line.jobs[0]).centigpus:
            line.may_preempt_at = None
        elif line.may_preempt_at is None:
            line.may_preempt_at = self._now + preempt_after
        if line.may_preempt_at is not None and line.may_preempt_at > self._now:
            self._review_at = min(self._review_at, line.may_preempt_at)

    def _take(self, job: Job, placement: Placement, debug: bool = False) -> Iterator[Decision]:
        """Stop the victims, and hold the nodes until they have gone."""
        for victim in placement.victims:
            yield Stop(victim, job, debug)
        if placement.amounts:
            yield Start(job, placement.nodes, debug, placement.amounts)
        elif all(node.has_free(job.request.each) for node in placement.nodes) and not limits.must_wait(self.pool, job):
            yield Start(job, placement.nodes, debug)
        else:
            reservation = Reservation(job, placement.nodes, self._now, cleared=True, debug=debug)
            yield Reserve(job, reservation)
            yield from self._start_if_ready(reservation)

    def _start_if_ready(self, reservation: Reservation) -> Iterator[Decision]:
        job = reservation.job
        if limits.must_wait(self.pool, job):
            unprotected = [
                *self.pool.ledger.spare.preemptible,
                *(self.pool.ledger.funded.preemptible if job.funded else ()),
            ]
            for victim in limits.victims(self.pool, job, self._search.victims.least_harm_first(job, unprotected)) or ():
                yield Stop(victim, job)
        if timing.can_start(reservation) and not limits.must_wait(self.pool, job):
            yield Start(job, reservation.nodes, reservation.debug)


def _kind(request: Request) -> tuple[object, ...]:
    return request.user, request.budget, request.nodes, request.each, request.allowed, request.including
