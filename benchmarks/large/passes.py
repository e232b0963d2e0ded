"""Planning passes, in this process. A pass is the core's plan, its independent check, and the list of rows to write."""

import gc
import statistics
import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple
from unittest.mock import patch

from fairgpu.controller import jobs
from fairgpu.controller.lab import load
from fairgpu.core.budgets import BudgetTree
from fairgpu.core.model import Attempt, Change, Job, State
from fairgpu.core.planning import search
from fairgpu.core.policy import Policy
from fairgpu.spec import JobSpec, Request, Resources
from fairgpu.state.callers import Caller
from fairgpu.store.store import ClockMark, Store
from fairgpu.units import HOUR, MINUTE, SECOND
from large.institute import GIB, NEWCOMERS, NODE, POOL, Institute

WARM_UP = 70 * MINUTE  # so that some protections have ended and others have not
STEP = 10 * MINUTE
ENDING = 0.04  # the part of the running jobs that ends in each step
RUNS = 5
TENANT_NODES = 128  # twice what the gang needs
TENANT, FLAGSHIP = NEWCOMERS


class Pass(NamedTuple):
    wall: float
    cpu: float
    changes: Counter[Change]


class Cluster:
    def __init__(self, store: Store, institute: Institute, now: int) -> None:
        self._institute = institute
        self._lab = load(store, Policy(), now)[0]
        self._scheduler = self._lab.scheduler
        self._pool = self._scheduler.pools[POOL]
        self._unanswered: list[Attempt] = []  # the executor has yet to act on these

    def measure(self, queued: int) -> None:
        gc.disable()
        self._let_tenants_in()
        self._top_up(queued)
        self._store()
        gc.freeze()  # as a server does once it has loaded its jobs
        gc.enable()
        show("Filling the empty cluster", [self._plan()])
        steps = []
        for _ in range(WARM_UP // STEP):
            self._settle()
            self._top_up(queued)
            self._end(round(ENDING * len(self._running())))
            self._scheduler.advance(self._scheduler.now + STEP)
            steps.append(self._plan())
        show("Ten minutes' news in one pass", steps)
        self._settle()
        self._top_up(queued)
        self._settle()
        pool = self._pool
        print(
            f"  Now {len(pool.queue):,} jobs are queued, in {len(pool.queue.lines):,} combinations of owner and shape; "
            f"{len(self._running()):,} run, {len(pool.reservations)} have reserved, and {pool.room.idle_gpus} GPUs idle"
        )
        show("A full pass, after a change of budgets", [self._full_pass() for _ in range(RUNS)])
        show("The pass after one job ends", [self._after_an_end() for _ in range(5 * RUNS)])
        if self._tenants:
            self._fail_to_place_a_gang()

    def _full_pass(self, releasing: Job | None = None) -> Pass:
        self._settle()
        if releasing:
            self._scheduler.hold(releasing, False)
        self._scheduler.advance(self._scheduler.now + SECOND)
        self._scheduler.set_budgets(BudgetTree(self._institute.tree))
        lines = list(self._pool.queue.lines)
        for line in lines:
            line.wait = None  # a line that is examined is told why it waits
        done = self._plan()
        assert all(line.wait or not line.jobs for line in lines), "the pass skipped some of the queue"
        return done

    def _after_an_end(self) -> Pass:
        self._settle()
        self._scheduler.advance(self._scheduler.now + SECOND)
        self._end(1)
        return self._plan()

    def _let_tenants_in(self) -> None:
        """In a large cluster some nodes get eight one-GPU jobs, and one without GPUs that holds nearly all the memory.

        They stay protected, as jobs that are starting. When the gang comes, those with GPUs may be stopped at once.
        """
        many = TENANT_NODES if len(self._pool.nodes) >= 4 * TENANT_NODES else 0
        small = Request(TENANT, TENANT, POOL, 1, Resources(1, 1000, GIB), HOUR)
        # Its long minimum runtime keeps other jobs from reserving the node.
        hog = Request(TENANT, TENANT, POOL, 1, Resources(0, 1000, NODE.memory - 8 * GIB), 8 * HOUR)
        for requests in [small] * 8 * many, [hog] * many:
            self._submit(requests)
            self._plan()
        self._tenants, self._unanswered = [attempt for attempt in self._unanswered if attempt.centigpus], []

    def _fail_to_place_a_gang(self) -> None:
        """The gang outranks twice as many unprotected GPUs as it needs, and only trying each node shows the snag."""
        for attempt in self._tenants:
            self._scheduler.running(attempt, ago=HOUR)
            self._scheduler.saves_at_notice(attempt)
        (gang,) = self._submit([Request(FLAGSHIP, FLAGSHIP, POOL, 64, Resources(8, 64_000, 768 * GIB), 8 * HOUR)])
        real, passes = search.find_victims, []

        def watched(pool, request, candidates, *rest):
            found = real(pool, request, candidates := list(candidates), *rest)
            if request is gang.request:
                searches.append((len(candidates), found))
            return found

        for _ in range(RUNS):
            self._scheduler.hold(gang, True)  # so that only the timed pass sees it, and with no reservation
            with patch.object(search, "find_victims", watched):
                searches = []
                passes.append(self._full_pass(releasing=gang))
            assert gang.state is State.QUEUED
            assert max(candidates for candidates, _ in searches) >= 512
            assert not any(found for _, found in searches)
        show("A full pass with the failing search", passes)
        print(f"  The 512-GPU gang's search went through {max(searches)[0]:,} possible victims each time, and failed")
        self._settle()

    # What users and an executor would do

    def _submit(self, requests: Iterable[Request]) -> list[Job]:
        submitted = []
        for asked in requests:
            command = ("python", "train.py", f"--config=configs/run-{self._lab.jobs.last_id}.yaml")
            shape = {"nodes": asked.nodes, "each": asked.each, "min_runtime": asked.min_runtime}
            new = JobSpec.of(command, cwd=f"/home/{asked.user}", budget=asked.budget, pool=POOL, **shape)
            submitted.append(
                self._scheduler.jobs[
                    jobs.submit(self._lab.jobs, self._lab.tokens, Caller(asked.user, False), new, None)
                ]
            )
        return submitted

    def _top_up(self, queued: int) -> None:
        self._submit(self._institute.requests(max(queued - len(self._pool.queue), 0)))

    def _running(self) -> list[Attempt]:
        attempts = {attempt: None for node in self._pool.nodes.values() for attempt in node.attempts}
        return [attempt for attempt in attempts if attempt.job.state is State.RUNNING and attempt.budget != TENANT]

    def _end(self, many: int) -> None:
        for attempt in self._institute.dice.sample(self._running(), many):
            self._scheduler.ended(attempt, 0)

    def _settle(self) -> None:
        """Until what was started runs, and what was stopped has gone."""
        while True:
            for attempt in self._unanswered:
                if attempt.notice is None:
                    self._scheduler.running(attempt)
                elif attempt.end is None:
                    self._scheduler.ended(attempt, 143)
            self._unanswered = []
            self._plan()
            if not self._unanswered:
                return

    def _store(self) -> None:
        """Commit the submissions so far, and start none of them."""
        self._scheduler.pause("not yet")
        self._plan()
        self._scheduler.pause(None)

    def _plan(self) -> Pass:
        wall, cpu = time.perf_counter(), time.process_time()
        events, writes = self._lab.plan()
        done = Pass(time.perf_counter() - wall, time.process_time() - cpu, Counter(event.change for event in events))
        if writes:
            self._lab.jobs.store.commit(writes, ClockMark(self._scheduler.now))
        self._unanswered += [e.attempt for e in events if e.change in (Change.START, Change.STOP)]
        return done


def show(name: str, passes: list[Pass]) -> None:
    starts, stops = (statistics.mean(each.changes[kind] for each in passes) for kind in (Change.START, Change.STOP))
    walls, cpu = [1000 * each.wall for each in passes], 1000 * statistics.median(each.cpu for each in passes)
    print(
        f"{name:40} median {statistics.median(walls):7,.1f} ms (CPU {cpu:,.1f}), worst {max(walls):,.1f}, "
        f"of {len(passes)}, with {starts:,.0f} starts and {stops:,.0f} stops each",
        flush=True,
    )
