"""The way into the core. Facts and the time go in, and `plan` returns events, some of which are instructions.

The scheduler applies the moves of lifecycle.py, keeps each pool's books in step with them, and carries out the
decisions of each pool's planner.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from math import inf

from fairgpu.core import lifecycle
from fairgpu.core.admission import check_request, check_tree
from fairgpu.core.books.pool import Pool
from fairgpu.core.books.surcharges import Surcharges, out_of_proportion
from fairgpu.core.budgets import BudgetTree
from fairgpu.core.eligibility import Eligibility
from fairgpu.core.model import (
    MAX_UNSAVED_STOPS,
    Attempt,
    Change,
    Demand,
    Event,
    Job,
    NodeState,
    Outcome,
    Phase,
    State,
    Surcharge,
)
from fairgpu.core.node import Node
from fairgpu.core.planning.decisions import Decision, Planner, Reserve, Start, Stop
from fairgpu.core.planning.planner import FairPlanner
from fairgpu.core.policy import Policy
from fairgpu.core.timers import Timers
from fairgpu.core.waiting import Waiting, end_pause, keeps_reservation
from fairgpu.spec import Held, Request, Resources
from fairgpu.units import AT_NOTICE

_EMPTIED = (NodeState.DRAINING, NodeState.DOWN)


class Scheduler:
    def __init__(self, policy: Policy, tree: BudgetTree, planner: Callable[[Pool], Planner] = FairPlanner) -> None:
        self.policy = policy
        self.tree = tree
        self.now = 0
        self.paused: str | None = None  # While scheduling is paused, this holds the reason.
        self.jobs: dict[int, Job] = {}  # A job is removed when it finishes.
        self.nodes: dict[str, Node] = {}
        self.pools: dict[str, Pool] = {}
        self.planners: dict[str, Planner] = {}
        self.eligibility = Eligibility()
        self.waiting = Waiting(self.pools, self.eligibility, self._publish)
        self._new_planner = planner
        self._events: list[Event] = []
        self._surcharges = Surcharges(self.pools, policy)
        self._timers = Timers()
        self._reshaped: dict[Pool, None] = {}  # A node of these pools has changed since the last plan.
        self._unplanned: dict[Pool, None] = {}  # The current plan must visit these pools again.
        self._reviewed_tree: BudgetTree | None = None  # All jobs were last checked against this tree.

    def advance(self, now: int) -> None:
        self.now = max(self.now, now)

    def pool(self, name: str) -> Pool:
        if name not in self.pools:
            self.pools[name] = Pool(name, self.policy, self.tree, self.pools)
            self.planners[name] = self._new_planner(self.pools[name])
        return self.pools[name]

    # Commands from people. A refusal always comes before any change.

    def submit(self, job_id: int, request: Request) -> Job:
        self.check(request)
        return self.accept(Job(job_id, request, submitted=self.now, queued_at=self.now))

    def check(self, request: Request) -> None:
        check_request(request, self.policy, self.tree, self.pools)

    def accept(self, job: Job) -> Job:
        """Take a new job. Its request must have been checked, unless the job is barred or watched.

        A reported job may have been submitted in the past. Its `queued_at` then says since when it has been eligible.
        """
        eligible = min(max(job.queued_at, job.submitted), self.now) if job.reported else self.now
        if job.reported:
            job.delay, job.queued_at, job.revised = eligible - job.submitted, self.now, self.now
        self._join(job, Change.SUBMITTED, eligible)
        return job

    def hold(self, job: Job, held: bool) -> None:
        """Hold or release a job. A running job carries on, and the hold takes effect if the job is requeued."""
        if job.held != held and job.ended is None:
            with self._requeueing(job):
                job.held, job.unsaved_stops = held, 0 if job.held_for_overruns else job.unsaved_stops

    def update(self, job: Job, request: Request) -> None:
        """Give a queued job a checked request. A reported job may also be running, and keeps what it holds."""
        if job.reported and job.request.pool in request.pools:
            request = replace(request, pool=job.request.pool)
        if request == job.request:
            return
        self._open_pools(request)
        job.revised = self.now
        if job.attempt:
            with self._recounting(job.attempt):
                self.waiting.update(job, request, self.now)
        else:
            if not keeps_reservation(job, request):
                self._surcharges.withdrawn(job, self.now)
            self.waiting.update(job, request, self.now)

    def cancel(self, job: Job) -> None:
        if job.cancelled or job.ended is not None:
            return
        job.cancelled = True
        self._emit(Change.CANCELLED, job)
        if job.attempt:
            self._stop(job.attempt, Outcome.CANCELLED)
        else:
            self._surcharges.withdrawn(job, self.now)
            self.waiting.remove(job)
            self._finish(job, State.CANCELLED, self.now)

    def set_budgets(self, tree: BudgetTree) -> None:
        check_tree(tree, self.jobs.values())
        self.tree = tree
        for pool in self.pools.values():
            pool.set_budgets(tree)

    def set_node(
        self,
        name: str,
        pool: str,
        installed: Resources,
        state: NodeState = NodeState.READY,
        unmanaged: frozenset[int] = frozenset(),
    ) -> Node:
        """Add a node or change it. A node moves to another pool only while it is empty."""
        node = self.nodes.get(name)
        if node and node.pool != pool and not node.attempts:
            self.remove_node(node)
            node = None
        if node is None:
            early = {a: None for each in self.pools.values() for a in each.exempt if name in a.slots}
            with self._recounting(*early):
                node = self.nodes[name] = Node(name, pool, installed, state, unmanaged=unmanaged)
                self.pool(pool).add_node(node, self.now)
            self._reviewed_tree = None  # A job that names this node may now have another pool to wait in.
        elif (installed, state, unmanaged) != (node.installed, node.state, node.unmanaged):
            node.unmanaged = unmanaged
            self.pools[node.pool].update_node(node, installed, node.taken, state, self.now)
            self._reshaped[self.pools[node.pool]] = None
            for attempt in node.attempts:
                self._timers.set(attempt, self.now)
        return node

    def set_taken(self, node: Node, taken: Resources) -> None:
        """Record how much of the node is held by work outside fairgpu. No job is stopped for that work."""
        if taken != node.taken:
            self.pools[node.pool].update_node(node, node.installed, taken, node.state, self.now)

    def set_exclusive(self, node: Node, exclusive: bool) -> None:
        """Give the node only to jobs that name it, or to all again. The jobs that are on it carry on."""
        if exclusive != node.exclusive:
            self.pools[node.pool].set_exclusive(node, exclusive)

    def set_outsiders(self, node: Node, outsiders: Mapping[int, tuple[str, ...]], unchecked: frozenset[int]) -> None:
        """Record the devices that people use outside fairgpu, and the free ones that have yet to be checked."""
        pool, changed = self.pools[node.pool], outsiders.keys() != node.outsiders.keys()
        if node.unchecked - unchecked:
            pool.opened[node] = None
        node.outsiders, node.unchecked = outsiders, unchecked
        if changed:
            pool.set_aside(node, self.now)

    def set_retired(self, node: Node, retired: frozenset[int]) -> None:
        """Give these devices to no further job. The jobs that hold them now carry on."""
        if retired != node.retired:
            node.retired = retired
            self.pools[node.pool].set_aside(node, self.now)

    def set_maintenance(self, node: Node, opens: int | None) -> None:
        """Have the node empty by the time that its window opens. Minimum runtimes already granted still hold."""
        if opens != node.maintenance:
            self.pools[node.pool].set_maintenance(node, opens)
            self._reshaped[self.pools[node.pool]] = None
            for attempt in node.attempts:
                self._watch_maintenance(attempt)

    def pause(self, reason: str | None) -> None:
        """Start, preempt and drain nothing until this is called with None. Meanwhile no node may leave its pool."""
        if self.paused is not None and reason is None:
            for job in self.jobs.values():
                if job.attempt:
                    self._timers.set(job.attempt, self.now)
        self.paused = reason

    def remove_node(self, node: Node) -> None:
        """Forget an empty node. The node is marked as down first, so the next plan moves any reservation on it."""
        self.set_node(node.name, node.pool, node.installed, NodeState.DOWN)
        self.pools[node.pool].remove_node(node, self.now)
        del self.nodes[node.name]
        self._reviewed_tree = None

    def evict(self, node: Node, cause: Outcome) -> None:
        """Stop everything on a node regardless of minimum runtimes, because it is dead or an administrator insists."""
        for attempt in list(node.attempts):
            self.force(attempt, cause)

    def force(self, attempt: Attempt, cause: Outcome) -> None:
        if not attempt.job.watched:
            attempt.forced |= attempt.staying
            self._stop(attempt, cause)

    # Reports from executors. `ago` is how long before now the thing happened.

    def postpone(self, attempt: Attempt, start: int) -> None:
        """Move the start of an attempt that the server was late to launch. Call `running` next."""
        if attempt.phase is Phase.STARTING:
            self.pools[attempt.pool].postpone(attempt, start)
            attempt.job.delay = min(attempt.job.delay, start - attempt.job.submitted)

    def running(self, attempt: Attempt, ago: int = 0) -> None:
        if attempt.phase is Phase.STARTING:
            lifecycle.run(attempt, max(attempt.start, self.now - ago))
            pool, attempt.job.refusal = self.pools[attempt.pool], None
            if attempt in pool.protected:
                pool.protect(attempt)
            self._set_timers(attempt)
            self._emit(Change.RUNNING, attempt.job, attempt)

    def saved(self, attempt: Attempt, ago: int = 0) -> None:
        """Record that all the attempt's work up to that moment is safe. Call this between `running` and `ended`."""
        job, before = attempt.job, attempt.running_since if attempt.saved is None else attempt.saved
        if before is None or (at := self.now - ago) <= before:
            return
        self._surcharges.unsaved_until(attempt, at)
        # A save soon after the start or the last save shows no habit: one checkpoint is often several files.
        shows_span = at - before > self.policy.small_loss or (job.seen_saving is None and attempt.saved is not None)
        attempt.saved = at
        if shows_span and job.seen_saving != AT_NOTICE:
            job.seen_saving = at - before
        self._saving_changed(attempt)

    def saves_at_notice(self, attempt: Attempt, does: bool = True) -> None:
        """Record whether the program says that it will save when it is told to stop."""
        if does != (attempt.job.seen_saving == AT_NOTICE):
            self._surcharges.unsaved_until(attempt, self.now)
            attempt.job.seen_saving = AT_NOTICE if does else None
            self._saving_changed(attempt)

    def ended(
        self,
        attempt: Attempt,
        exit_code: int | None,
        noticed: bool = True,
        ago: int = 0,
        done: bool = False,
        requeue: bool = False,
        outcome: Outcome | None = None,
        fate: State | None = None,
    ) -> None:
        """Record that every process of the attempt is gone. Without an exit status, the attempt was lost.

        `noticed` is false if the program ended before its notice arrived. `done` means that the program said that all
        its work was finished, and `requeue` means that it asked to be queued again. The engine of a reported job gives
        the `outcome` that it saw, and the job's `fate`, which is QUEUED or a final state. For any other job, QUEUED
        says that its command never ran.
        """
        job, pool = attempt.job, self.pools[attempt.pool]
        end = max(self.now - ago, attempt.demoted or attempt.running_since or attempt.start)
        was_staying = attempt.staying
        if outcome is None:
            outcome = lifecycle.outcome_of(attempt, exit_code, noticed, done, requeue)
        else:
            outcome = lifecycle.reported_outcome(attempt, outcome, fate, noticed, done)
        lifecycle.end(attempt, end, outcome, exit_code)
        if was_staying:
            pool.mark_leaving(attempt, end)
        pool.release(attempt, end)
        pool.ledger.charge_grace(attempt)
        self.eligibility.track(job)
        self._surcharges.ended(attempt, end)
        self._emit(Change.ENDED, job, attempt)
        if (state := lifecycle.state_after(attempt, fate)) is State.QUEUED:
            lifecycle.move_job(job, state)
            job.queued_at, job.cancelled = self.now, False
            self._hold_if_hopeless(attempt)
            self.waiting.add(job, self.now)
        else:
            self._finish(job, state, end)

    def reclassify_as_lost(self, attempt: Attempt) -> None:
        """Blame a failed attempt on its node. If that failure ended the job, the job returns to the queue."""
        job = attempt.job
        ended = None if job.reported else job.ended  # Only its engine revives a reported job.
        if ended is not None:
            self.check(job.request)
        lifecycle.reclassify_as_lost(attempt)
        self._emit(Change.RECLASSIFIED, job, attempt)
        if ended is not None and attempt.number == job.attempts and lifecycle.state_after(attempt) is State.QUEUED:
            self.revive(job)

    def revive(self, job: Job, ago: int = 0) -> None:
        """Return a finished job to the queue. For a task, first put its array back in `eligibility.arrays`."""
        final_state, request, since, ended = job.state, job.request, job.wanted_since, job.ended
        if ended is None:
            raise lifecycle.IllegalMove(f"job {job.label} has not finished")
        lifecycle.move_job(job, State.QUEUED)
        if job.reported:  # The job wanted nothing meanwhile, whereas one that is blamed on its node did.
            if since is not None:
                job.past_demand += (Demand(request.pool, request.budget, since, ended, request.centigpus),)
            job.wanted_since, job.cancelled, job.refusal = None, False, None
        elif since is not None:
            self.pools[request.pool].ledger.want(request.budget, ended, request.centigpus)
        if array := self.eligibility.arrays.get(job.array):
            array.ends[final_state] -= 1
            array.ended = None
        job.queued_at, job.ended = self.now, None
        self._join(job, Change.REVISED, self.now - ago)

    # After a restart

    def restore(self, job: Job, past: Iterable[Attempt]) -> None:
        """Take back a stored job and its ended attempts. Restore nodes and arrays first, then jobs by submission."""
        request, pool = job.request, self.pool(job.request.pool)
        self.planners[pool.name].observe(Event(Change.SUBMITTED, job))
        for ended in past:
            self.pool(ended.pool).ledger.enter(ended)
        self._restore_demand(job)
        if job.ended is not None:
            return
        self.jobs[job.id] = job
        self.eligibility.restore(job)
        self._open_pools(request)
        if attempt := job.attempt:
            lifecycle.restore(attempt)
            self._hold(attempt)
            if job.cancelled:
                self._stop(attempt, Outcome.CANCELLED)
        else:
            self.waiting.restore(job)

    def restore_surcharge(self, surcharge: Surcharge) -> None:
        self.pool(surcharge.pool).ledger.surcharge(surcharge)

    def _restore_demand(self, job: Job) -> None:
        request, since = job.request, job.wanted_since
        latest = [] if since is None else [(request.pool, request.budget, since, job.ended, request.centigpus)]
        for pool, budget, start, end, centigpus in (*job.past_demand, *latest):
            self.pool(pool).ledger.want(budget, start, centigpus)
            if end is not None:
                self.pool(pool).ledger.want(budget, end, -centigpus)

    # Deciding

    def plan(self) -> list[Event]:
        """Decide what happens now. Returns all events since the last call."""
        while self._reshaped:
            self._reshaped.popitem()[0].open_all()
        for pool in self.pools.values():
            self._review_budgets(pool)
        self._reviewed_tree = self.tree
        for job in self.eligibility.admit():
            self.waiting.add(job, self.now)
        self.waiting.resume(self.now)
        for attempt in self._timers.due(self.now):
            self._check(attempt)
        if self.paused is None:
            if self._surcharges.is_due(self.now):
                self._stop_waiting_for(out_of_proportion(self._surcharges.sample(self.now)))
                self._forget_lapsed_habits()
            self._plan_pools()
        for pool in self.pools.values():
            while pool.queue.newly_owed:
                self._emit(Change.OWED, pool.queue.newly_owed.pop())
        events, self._events = self._events, []
        return events

    def take_surcharges(self) -> list[Surcharge]:
        """The surcharges made since the last call. Store them with the plan's events, for the policy's `memory`."""
        return self._surcharges.take()

    def _stop_waiting_for(self, blockers: list[Attempt]) -> None:
        """These attempts block so many GPUs that waiting for their saves would waste more work than it kept."""
        for attempt in blockers:
            if not attempt.may_lose_work:
                attempt.may_lose_work = True
                self._saving_changed(attempt)

    def _forget_lapsed_habits(self) -> None:
        """A job that has stopped reporting its saves is no longer treated as one that saves."""
        for pool in self.pools.values():
            for attempt in [a for a in pool.save_delays if a.job.seen_saving and not a.reports_saves(self.now)]:
                if self.now - (attempt.saved or attempt.start) > self.policy.preemption_margin:
                    attempt.job.seen_saving = None
                    self._saving_changed(attempt)

    def _plan_pools(self) -> None:
        """A job that accepts several pools preempts nobody until every pool has had the chance to offer free GPUs."""
        for pool in self.pools.values():
            for decision in self.planners[pool.name].plan(self.now):
                if isinstance(decision, Stop) and decision.for_job.request.pools:
                    pool.open_all()
                    self._unplanned[pool] = None
                    break
                self._carry_out(pool, decision)
        while self._unplanned:
            pool = next(iter(self._unplanned))
            del self._unplanned[pool]
            for decision in self.planners[pool.name].plan(self.now):
                self._carry_out(pool, decision)

    def wake_at(self) -> int | None:
        """When to plan again if nothing else happens."""
        times = [self._timers.next(), self.waiting.next_resume()]
        for name, pool in self.pools.items():
            if self.paused is None:
                times.append(self.planners[name].wake_at())
            if (left := pool.ledger.time_to_a_cap(self.now)) is not None:
                times.append(self.now + max(left, self.policy.review_every // 10))
        known = [time for time in times if time is not None]
        return min(known) if known else None

    def _carry_out(self, pool: Pool, decision: Decision) -> None:
        match decision:
            case Start(job, nodes, debug, amounts):
                made_room = job.reservation is not None
                job = self._bring(job, pool)
                out_of_turn = self._starts_out_of_turn(job, pool, nodes, debug)
                slots = {node.name: node.devices_for(amounts[node] if amounts else job.request.each) for node in nodes}
                attempt = lifecycle.start(job, slots, self.now, debug)
                if amounts:
                    attempt.allot({n.name: Held(slots[n.name], it.millicpus, it.memory) for n, it in amounts.items()})
                attempt.may_lose_work, attempt.made_room = out_of_turn, made_room
                pool.hold(attempt)
                self.eligibility.track(job)
                self._watch_maintenance(attempt)
                self._emit(Change.START, job, attempt)
            case Stop(attempt, for_job, debug):
                job = for_job.proxy_for or for_job
                self._surcharges.stopped(attempt, job, debug, self.now)
                job.used_lane |= debug and attempt.funded
                self._stop(attempt, Outcome.PREEMPTED, for_job)
            case Reserve(job, reservation):
                job = self._bring(job, pool)
                if reservation:
                    self.waiting.reserve(job, reservation)
                else:
                    self.waiting.add(job, self.now)

    def _starts_out_of_turn(self, job: Job, pool: Pool, nodes: list[Node], debug: bool) -> bool:
        """Whether a short job starts on nodes reserved for another, or uses the debug lane at another's expense."""
        if self.policy.may_backfill(job) and job.funded and any(node.reservation for node in nodes):
            return True
        if not debug:
            return False
        waiting = chain((held.job for held in pool.reservations), (line.jobs[0] for line in pool.queue.lines))
        return job.used_lane or any(j.funded and j.request.user != job.request.user for j in waiting)

    def _bring(self, job: Job, pool: Pool) -> Job:
        """Take the job out of every queue, because this pool has room for it. For a proxy, the real job is returned."""
        job = job.proxy_for or job
        if job.reservation and job.request.pool != pool.name:
            self._unplanned[self.pools[job.request.pool]] = None
        self.waiting.take(job, pool, self.now)
        return job

    def _check(self, attempt: Attempt) -> None:
        """Act on whatever has become due: the timeout, the end of the minimum runtime, a drain or maintenance."""
        if not attempt.staying or attempt.job.watched:
            return
        request = attempt.job.request
        pool, since = self.pools[attempt.pool], attempt.running_since
        timeout = None if attempt.job.reported else request.timeout  # An engine enforces its own time limits.
        if since is not None and timeout is not None and self.now >= since + timeout:
            self._stop(attempt, Outcome.TIMEOUT)
        elif not attempt.funded or (since is not None and self.now >= attempt.protected_until):
            if not attempt.exempt:
                pool.unprotect(attempt, self.now)
            emptied = any(node.state in _EMPTIED for node in pool.nodes_of(attempt))
            if self.paused is None and (emptied or self._must_go_at(attempt) <= self.now):
                self._stop(attempt, Outcome.DRAINED)
            elif attempt.funded and not pool.ledger.can_fund(request):
                pool.demote(attempt, self.now)
                self.waiting.fund(attempt.job, False, self.now)

    def _review_budgets(self, pool: Pool) -> None:
        """Decide again which jobs are funded, after a restart, a new tree, or a budget crossing its max_gpu_hours."""
        if not pool.ledger.review_caps(self.now) and self._reviewed_tree is self.tree:
            return
        jobs: Iterable[Job] = self.jobs.values()
        if self._reviewed_tree is not None and not pool.ledger.funding_changed:
            jobs = [held.job for held in pool.reservations]  # A lower max_gpus may rule these out.
        pool.ledger.funding_changed = False
        for job in [job for job in jobs if pool.name in (job.request.pools or [job.request.pool])]:
            if not job.attempt:
                if job.reservation or job.request.pools or job.funded != pool.ledger.can_fund(job.request):
                    self.waiting.review(job, self.now)
            elif job.funded != self.pools[job.request.pool].ledger.can_fund(job.request):
                self._timers.set(job.attempt, self.now)

    # Steps

    @contextmanager
    def _requeueing(self, job: Job) -> Iterator[None]:
        """Change what decides where a job waits. If the job is running, that takes effect when it is requeued."""
        if not job.attempt:
            self._surcharges.withdrawn(job, self.now)
            self.waiting.remove(job)
            end_pause(job)
        yield
        self._emit(Change.REVISED, job)
        if not job.attempt:
            self.waiting.add(job, self.now)

    @contextmanager
    def _recounting(self, *attempts: Attempt) -> Iterator[None]:
        """Take live attempts out of the books while something changes, and then enter them as a restart would."""
        for attempt in attempts:
            self.pools[attempt.pool].withdraw(attempt)
        yield
        for attempt in attempts:
            attempt.pool = self._pool_of(attempt.slots, attempt.pool).name
            self._hold(attempt)
            self._emit(Change.ALLOCATED, attempt.job, attempt)

    def _hold(self, attempt: Attempt) -> None:
        """Enter a live attempt that may have a past. The next plan acts on whatever has become due."""
        pool = self.pool(attempt.pool)
        pool.hold(attempt)
        if attempt.notice is not None:
            pool.mark_leaving(attempt, attempt.notice)
        self._set_timers(attempt)
        self._watch_maintenance(attempt)
        self._timers.set(attempt, self.now)

    def _pool_of(self, slots: Mapping[str, Sized], preferred: str) -> Pool:
        """A run is charged in one pool, which is the one that gave it most GPUs."""
        gpus: Counter[str] = Counter()
        for name, devices in slots.items():
            if name in self.nodes:
                gpus[self.nodes[name].pool] += len(devices)
        return self.pools[max(gpus, key=lambda pool: (gpus[pool], pool == preferred), default=preferred)]

    def _open_pools(self, request: Request) -> None:
        for name in request.pool, *request.pools:
            self.pool(name)

    def _join(self, job: Job, change: Change, eligible: int) -> None:
        self._open_pools(job.request)
        self.jobs[job.id] = job
        self.eligibility.add(job)
        self.waiting.add(job, eligible)
        self._emit(change, job)
        if job.failed_dependency:
            self._finish(job, State.CANCELLED, self.now)

    def _stop(self, attempt: Attempt, cause: Outcome, for_job: Job | None = None) -> None:
        if attempt.staying:
            lifecycle.stop(attempt, self.now, cause)
            self.pools[attempt.pool].mark_leaving(attempt, self.now)
            if for_job:
                attempt.displaced_by, attempt.displaced_by_label = for_job.id, (for_job.proxy_for or for_job).label
            self._emit(Change.STOP, attempt.job, attempt)

    def _saving_changed(self, attempt: Attempt) -> None:
        """Count the attempt anew, since it may now be cheap to stop, and emit an event so that the change is stored."""
        self.pools[attempt.pool].saved(attempt)
        self._emit(Change.SAVED, attempt.job, attempt)

    def _hold_if_hopeless(self, attempt: Attempt) -> None:
        """A job that neither saves nor finishes within the limit would start from nothing for ever."""
        job = attempt.job
        if job.displaced and not job.watched and 0 < self.policy.unsaved_limit <= attempt.lost:
            job.unsaved_stops += 1
            if job.unsaved_stops >= MAX_UNSAVED_STOPS:
                job.held = True
                self._emit(Change.HELD, job, attempt)

    def _finish(self, job: Job, state: State, at: int) -> None:
        """Finish a job, and cancel every job whose dependency this breaks, however long the chain."""
        self._close(job, state, at)
        finished = deque([job])
        while finished:
            for waiter in self.eligibility.settle(finished.popleft()):
                if waiter.failed_dependency:
                    self._close(waiter, State.CANCELLED, self.now)
                    finished.append(waiter)
                else:
                    self._emit(Change.REVISED, waiter)
                    self.waiting.add(waiter, self.now)

    def _close(self, job: Job, state: State, at: int) -> None:
        lifecycle.move_job(job, state)
        job.ended = at = max(at, job.last_end)
        self.waiting.end_demand(job, at)
        del self.jobs[job.id]
        self._emit(Change.FINISHED, job)

    def _set_timers(self, attempt: Attempt) -> None:
        if attempt.running_since is not None:
            for delay in (attempt.min_runtime, attempt.job.request.timeout):
                if delay:
                    self._timers.set(attempt, attempt.running_since + delay)

    def _watch_maintenance(self, attempt: Attempt) -> None:
        if (at := self._must_go_at(attempt)) < inf:
            self._timers.set(attempt, int(at))

    def _must_go_at(self, attempt: Attempt) -> float:
        """When the attempt needs its notice in order to be gone before maintenance."""
        opens = [n.maintenance for n in self.pools[attempt.pool].nodes_of(attempt) if n.maintenance is not None]
        return min(opens) - self.policy.grace(attempt.job.request.grace, attempt.min_runtime > 0) if opens else inf

    def _emit(self, change: Change, job: Job, attempt: Attempt | None = None) -> None:
        self._publish(Event(change, job, attempt))

    def _publish(self, event: Event) -> None:
        self._events.append(event)
        self.planners[event.job.request.pool].observe(event)
