"""Plays a scenario against the core. The engine acts the part of users, processes and repairs, and decides nothing."""

from collections import deque
from collections.abc import Callable
from functools import cache, partial
from heapq import heappop, heappush
from itertools import count
from math import ceil

from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Attempt, Change, Event, NodeState, Outcome, Phase
from fairgpu.core.node import Node
from fairgpu.core.planning.decisions import Planner
from fairgpu.core.planning.planner import FairPlanner
from fairgpu.core.scheduler import Scheduler
from fairgpu.figures.history import AttemptRecord, History, JobRecord, Outage
from fairgpu.sim.scenario import Fault, Scenario, SimJob
from fairgpu.spec import Request, Resources
from fairgpu.units import AT_NOTICE, to_centigpus


class Simulation:
    def __init__(self, scenario: Scenario, planner: Callable[[Pool], Planner] = FairPlanner) -> None:
        self.scenario = scenario
        self.scheduler = Scheduler(scenario.policy, scenario.budgets, planner)
        for node in scenario.nodes:
            self.scheduler.set_node(node.name, node.pool, Resources(node.gpus))
        self.jobs: list[JobRecord] = []  # A job's id in the core is its index in this list.
        self._work_left: list[int] = []
        self._agenda: list[tuple[int, int, Callable[[], None]]] = []
        self._tiebreak = count()
        self._claim = cache(scenario.budgets.claim)
        self._faults_to_come = deque(scenario.faults)
        self._faults: dict[Fault, int | None] = {}  # Each fault that awaits repair is mapped to when its node emptied.
        self._outages: list[Outage] = []

    def run(self, on_step: Callable[["Simulation"], None] | None = None) -> History:
        scheduler, until = self.scheduler, self.scenario.until
        while True:
            now = self._next_time()
            scheduler.advance(now)
            self._catch_up()  # This comes first, so that a job that finishes just as its node dies has finished.
            while self._faults_to_come and self._faults_to_come[0].at <= now:
                self._break(self._faults_to_come.popleft())
            if self._faults:
                self._repair_empty_nodes()
                self._catch_up()  # A repair may take no time.
            if now >= until:
                return self._history()
            while (arrival := self._next_arrival()) and arrival.submit <= now:
                self._submit(arrival)
            for event in scheduler.plan():
                self._act(event)
            scheduler.take_surcharges()
            if on_step:
                on_step(self)

    def _next_time(self) -> int:
        times = [self.scenario.until]
        if (wake := self.scheduler.wake_at()) is not None:
            times.append(wake)
        if arrival := self._next_arrival():
            times.append(arrival.submit)
        if self._agenda:
            times.append(self._agenda[0][0])
        if self._faults_to_come:
            times.append(self._faults_to_come[0].at)
        return min(times)

    def _catch_up(self) -> None:
        while self._agenda and self._agenda[0][0] <= self.scheduler.now:
            heappop(self._agenda)[2]()

    def _at(self, time: int, action: Callable[[], None]) -> None:
        heappush(self._agenda, (time, next(self._tiebreak), action))

    # Jobs

    def _next_arrival(self) -> SimJob | None:
        jobs = self.scenario.jobs
        return jobs[len(self.jobs)] if len(self.jobs) < len(jobs) else None

    def _submit(self, job: SimJob) -> None:
        funded = job.min_runtime > 0 and self._claim(job.budget, job.pool) > 0
        self.scheduler.submit(len(self.jobs), self._request(job))
        self._work_left.append(job.duration)
        self.jobs.append(
            JobRecord(
                job.id, job.budget, job.user, job.pool, job.tag, job.nodes, job.gpus, funded, job.submit, job.duration
            )
        )

    def _request(self, job: SimJob) -> Request:
        # The models of other schedulers give a fraction a whole GPU, and stop a job whatever it has saved.
        ours = self._is_ours(job)
        gpus = job.gpus if ours else ceil(job.gpus)
        return Request(
            job.budget,
            job.user,
            job.pool,
            job.nodes,
            Resources.of(to_centigpus(gpus)),
            job.min_runtime,
            job.priority,
            grace=self.scenario.stop_time,
            saves=None if ours and job.saves != AT_NOTICE else AT_NOTICE,
        )

    def _is_ours(self, job: SimJob) -> bool:
        return isinstance(self.scheduler.planners[job.pool], FairPlanner)

    def _act(self, event: Event) -> None:
        attempt, now = event.attempt, self.scheduler.now
        if attempt and event.change is Change.START:
            self.scheduler.running(attempt)
            self._at(self._works_from(attempt) + self._work_left[attempt.job.id], partial(self._complete, attempt))
            if (job := self.scenario.jobs[attempt.job.id]).saves and self._is_ours(job):
                self._at(self._works_from(attempt) + job.saves, partial(self._save, attempt, job.saves))
        elif attempt and event.change is Change.STOP:
            self._at(now + self._stop_time(attempt), partial(self._end, attempt, 0))

    def _stop_time(self, attempt: Attempt) -> int:
        return self.scenario.stop_time

    def _works_from(self, attempt: Attempt) -> int:
        return attempt.start + (self.scenario.restart_time if attempt.number > 1 else 0)

    def _save(self, attempt: Attempt, span: int) -> None:
        """The policy learns of a save only when it happens."""
        if attempt.staying:
            self.scheduler.saved(attempt)
            self._at(self.scheduler.now + span, partial(self._save, attempt, span))

    def _complete(self, attempt: Attempt) -> None:
        if attempt.staying:
            self._end(attempt, 0)

    def _end(self, attempt: Attempt, exit_code: int | None) -> None:
        if attempt.phase is not Phase.ENDED:
            self.scheduler.ended(attempt, exit_code)
            self._record(attempt, saved=exit_code is not None)
            self.jobs[attempt.job.id].end = attempt.job.ended

    def _record(self, attempt: Attempt, saved: bool) -> None:
        end, every = self.scheduler.now, self.scenario.jobs[attempt.job.id].saves
        work_from = self._works_from(attempt)
        work = max(0, (end if attempt.notice is None else attempt.notice) - work_from)
        if attempt.outcome not in (Outcome.COMPLETED, Outcome.RUNNING):
            if every:
                work -= work % every
            elif every is None or not saved:
                work = 0
        self._work_left[attempt.job.id] -= work
        funded_to = end if attempt.funded else attempt.demoted or attempt.start
        displaced_by = None if attempt.displaced_by is None else self.jobs[attempt.displaced_by].id
        self.jobs[attempt.job.id].attempts.append(
            AttemptRecord(
                attempt.number,
                tuple(attempt.slots),
                attempt.start,
                end,
                attempt.outcome,
                attempt.notice,
                displaced_by,
                work_from,
                work_from + work,
                funded_to,
            )
        )

    # Nodes

    def _break(self, fault: Fault) -> None:
        self._faults[fault] = None
        node = self._update(fault.node)
        if fault.kind == "dead":
            for attempt in list(node.attempts):
                self._end(attempt, None)

    def _repair_empty_nodes(self) -> None:
        for fault, emptied in self._faults.items():
            if emptied is None and not self.scheduler.nodes[fault.node].attempts:
                now = self._faults[fault] = self.scheduler.now
                self._outages.append(Outage(fault.node, fault.at, now, now + fault.repair_time))
                self._at(now + fault.repair_time, partial(self._mend, fault))

    def _mend(self, fault: Fault) -> None:
        self._faults.pop(fault, None)
        self._update(fault.node)

    def _update(self, name: str) -> Node:
        kinds = {fault.kind for fault in self._faults if fault.node == name}
        state = NodeState.DOWN if "dead" in kinds else NodeState.DRAINING if kinds else NodeState.READY
        node = self.scheduler.nodes[name]
        return self.scheduler.set_node(name, node.pool, node.capacity, state)

    def _history(self) -> History:
        scenario, until = self.scenario, self.scenario.until
        for job in self.scheduler.jobs.values():
            if job.attempt:
                self._record(job.attempt, saved=True)
        draining = [Outage(f.node, f.at, until, until) for f, emptied in self._faults.items() if emptied is None]
        nodes = {node.name: node for node in scenario.nodes}
        return History(scenario.measure_from, until, scenario.budgets, nodes, self.jobs, self._outages + draining)
