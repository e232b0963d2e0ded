"""Planned, watched, adopted, reallocated and declined work, mixed at random and kept in a real database.

To search harder: FAIRGPU_TEST_EXAMPLES=500 pytest tests/core/test_reported_at_random.py
"""

import os
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from random import Random

import pytest

from fairgpu.controller.lab import load
from fairgpu.core.explaining import obstacles, reasons
from fairgpu.core.explaining.forecast import Forecast
from fairgpu.core.lifecycle import FINAL
from fairgpu.core.model import Change, Job, NodeState, Outcome, State
from fairgpu.core.policy import Policy
from fairgpu.reports.report import report
from fairgpu.spec import Held, Payload, Request, Resources
from fairgpu.store import schema, sqlite
from fairgpu.store.records import JobRecord, NodeRecord, Submission, Writes, tree_to_json
from fairgpu.store.store import ClockMark, Store
from fairgpu.units import AT_NOTICE, DAY, HOUR, MINUTE, SECOND, WHOLE
from tests.faults.simulation.memory import portrait
from tests.support.recount import check_indexes
from tests.support.situations import tree

POLICY = Policy(window=12 * HOUR, max_min_runtime=2 * HOUR)
BUDGETS = tree({"a": 3, "a/x": 1, "a/y": {"max_gpus": 6}, "b": {"min_gpus": 1}, "c": {"max_gpu_hours": 6}})
POOLS = {"n0": "big", "n1": "big", "n2": "big", "m0": "small", "late": "big"}
BORN = 100 * DAY


@dataclass
class Run:
    """The test's own record of an attempt."""

    centigpus: int
    start: int
    end: int | None = None


def size(held):
    return sum(there.fraction or len(there.gpus) * WHOLE for there in held.values())


class World:
    def __init__(self, store, random):
        self.store, self.random, self.runs, self.count, self.revived = store, random, {}, 0, set()
        self.seen = Counter()
        row = {"at": BORN, "author": "ada", "reason": "", "budgets": tree_to_json(BUDGETS)}
        store.commit(Writes(statements=[(schema.budget_trees.insert(), [row])]), ClockMark(BORN))
        self.lab = load(store, POLICY, BORN)[0]
        for name in list(POOLS)[:-1]:
            self.set_node(name, 4, NodeState.READY)
        self.step()

    @property
    def scheduler(self):
        return self.lab.scheduler

    def one_of(self, *values):
        return self.random.choice(values)

    def jobs(self, which):
        found = [job for job in self.scheduler.jobs.values() if which(job)]
        return self.random.sample(found, min(len(found), self.one_of(1, 1, 3)))

    def ago(self):
        return self.one_of(0, SECOND, 20 * MINUTE, 3 * HOUR, 11 * HOUR, 2 * DAY)

    def request(self, user=None):
        each = Resources.of(self.one_of(100, 100, 200, 400, 50, 30, 0), self.one_of(0, 0, 2, 7))
        nodes = 1 if each.fraction else self.one_of(1, 1, 1, 2)
        pools = self.one_of(("big",), ("big",), ("small",), ("big", "small")) if nodes == 1 else ("big",)
        return Request(
            self.one_of("a/x", "a/y", "b", "c"), user or self.one_of("ann", "bob"), pools[0], nodes, each,
            self.one_of(HOUR, HOUR, 0, 10 * MINUTE), timeout=self.one_of(None, HOUR, 5 * HOUR),
            pools=pools if len(pools) > 1 else (), saves=self.one_of(AT_NOTICE, AT_NOTICE, None),
        )  # fmt: skip

    def held(self):
        def there():
            if self.random.random() < 0.25:
                return Held((self.random.randrange(2),), 1, 0, self.one_of(30, 75))
            return Held(tuple(sorted(self.random.sample(range(5), self.one_of(0, 1, 1, 2, 4)))), self.one_of(0, 2))

        return {name: there() for name in self.random.sample([*POOLS, "gone"], self.one_of(1, 1, 1, 2))}

    def set_node(self, name, gpus, state):
        uuids = tuple(f"{name}-{index}" for index in range(gpus))
        self.lab.nodes.update(NodeRecord(name, POOLS[name], uuids, 8, 0, state, None))

    # What may happen

    def submit(self):
        self.count += 1
        at, watched = self.scheduler.now - self.ago(), self.random.random() < 0.25
        job = Job(self.count, self.request(), at, at, reported=True, watched=watched)
        self.lab.jobs.add(JobRecord(job, "job", Payload()))
        self.lab.writes.submissions[job.id] = Submission(None, Payload())
        self.scheduler.accept(job)

    def adopt(self):
        for job in self.jobs(lambda job: job.watched or self.random.random() < 0.2):
            held, ago, now = self.held(), self.ago(), self.scheduler.now
            ended_ago = ago // 2 if job.attempt or self.random.random() < 0.4 else None
            outcome = self.one_of(Outcome.REQUEUED, Outcome.PREEMPTED, Outcome.FAILED)
            attempt = self.scheduler.adopt(job, held, ago, ended_ago, outcome)
            self.runs[job.id, attempt.number] = Run(
                size(held), now - ago, None if ended_ago is None else now - ended_ago
            )
            if self.lab.nodes.backdate(job.submitted):
                self.lab.budgets.backdate(job.submitted)

    def answer(self):
        for job in self.jobs(lambda job: job.attempt and job.attempt.running_since is None):
            attempt, what = job.attempt, self.one_of("run", "run", "allocate", "allocate", "decline")
            if what == "decline":
                self.scheduler.decline(attempt, "no")
                del self.runs[job.id, attempt.number]
                continue
            if what == "allocate":
                self.scheduler.allocate(attempt, held := self.held())
                self.runs[job.id, attempt.number].centigpus = size(held)
            self.scheduler.running(attempt)

    def end(self):
        for job in self.jobs(lambda job: job.attempt and (job.attempt.notice or self.random.random() < 0.5)):
            attempt, fate = job.attempt, self.one_of(State.QUEUED, State.QUEUED, State.QUEUED, *FINAL)
            self.scheduler.ended(attempt, 0, ago=self.one_of(0, MINUTE), outcome=Outcome.COMPLETED, fate=fate)
            assert job.state is fate
            self.runs[job.id, attempt.number].end = attempt.end

    def conclude(self):
        for job in self.jobs(lambda job: not job.attempt):
            self.scheduler.conclude(job, self.one_of(*FINAL), self.ago())

    def revive(self):
        if self.count and (id := self.random.randint(1, self.count)) not in self.lab.jobs:
            self.lab.jobs.add(record := self.lab.jobs.record(id))
            self.revived.add(id)
            self.scheduler.revive(record.job, self.one_of(0, HOUR))

    def revise(self):
        for job in self.jobs(bool):
            match self.one_of("watch", "watch", "bar", "update"):
                case "watch":
                    self.scheduler.set_watched(job, not job.watched)
                case "bar":
                    self.scheduler.bar(job, None if job.barred else "barred")
                case "update" if job.attempt:
                    self.scheduler.update(job, replace(job.request, timeout=self.one_of(None, MINUTE, 9 * HOUR)))
                case "update":
                    self.scheduler.update(job, self.request(job.request.user))

    def change_node(self):
        state = self.one_of(NodeState.READY, NodeState.READY, NodeState.READY, NodeState.DRAINING)
        self.set_node(self.one_of(*POOLS), self.one_of(4, 4, 2), state)

    def wait(self):
        self.step()
        self.scheduler.advance(self.scheduler.now + self.one_of(SECOND, MINUTE, 20 * MINUTE, 2 * HOUR))

    def restart(self):
        self.step()
        now, before = self.scheduler.now, portrait(self.lab)
        self.lab = load(self.store, POLICY, now)[0]
        self.check_usage()
        for pool in self.scheduler.pools.values():
            for attempt in [attempt for attempt in pool.protected if attempt.preemptible_at(now) <= now]:
                pool.unprotect(attempt, now)
        after = portrait(self.lab)
        assert not {
            key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)
        }

    # The checks

    def step(self):
        self.lab.writes.unsuccessful |= dict.fromkeys(self.revived, Payload())
        (events, writes), now = self.lab.plan(), self.scheduler.now
        self.store.commit(writes, ClockMark(now))
        for change, job, attempt in events:
            self.seen[change] += 1
            if change is Change.START:
                assert not (job.unplanned or job.barred)
                assert all(self.scheduler.nodes[name].free.covers(Resources()) for name in attempt.slots)
                self.runs[job.id, attempt.number] = Run(job.request.centigpus, now)
            elif change is Change.STOP:
                assert attempt.cause in (Outcome.PREEMPTED, Outcome.DRAINED) and not job.watched
        assert (self.scheduler.wake_at() or now + 1) > now
        check_indexes(self.scheduler)
        self.check_usage()
        for job in self.jobs(lambda job: not job.attempt):
            pool = self.scheduler.pools[job.request.pool]
            assert reasons.waiting(self.scheduler, job) and list(obstacles.holders(pool, job, now))
            assert job.reservation is None or Forecast(pool, now).start(job).at < now + DAY

    def usage(self, since):
        now = self.scheduler.now
        ends = ((run, now if run.end is None else run.end) for run in self.runs.values())
        return sum(run.centigpus * max(end - max(run.start, since), 0) for run, end in ends)

    def check_usage(self):
        now, ledgers = self.scheduler.now, [pool.ledger for pool in self.scheduler.pools.values()]
        used = sum(root.used.total(now) for ledger in ledgers for root in (ledger.funded, ledger.spare))
        assert used == self.usage(now - POLICY.window)


@pytest.mark.parametrize("seed", range(int(os.environ.get("FAIRGPU_TEST_EXAMPLES", "6"))))
def test_the_books_equal_the_attempts_before_and_after_restarts(tmp_path, seed):
    with closing(Store(*sqlite.engines(tmp_path / "db"))) as store:
        w = World(store, Random(seed))
        weights = {w.submit: 8, w.answer: 12, w.end: 6, w.wait: 8, w.step: 8, w.adopt: 3, w.revise: 4}
        weights |= {w.conclude: 1, w.revive: 2, w.change_node: 1, w.restart: 1}
        for happen in w.random.choices(list(weights), list(weights.values()), k=400):
            happen()
        w.restart()
        assert all(w.seen[change] for change in (Change.START, Change.ADOPTED, Change.ALLOCATED, Change.DECLINED))

        figures = report(store, POLICY, 0, w.scheduler.now, None, None, None)
        assert figures["held_gpu_hours"] == pytest.approx(w.usage(0) / WHOLE / HOUR)
        assert all(waits["p50"] >= 0 for waits in figures["wait"].values())
        early = report(store, POLICY, 0, BORN - HOUR, "big", None, None)
        assert early["available_gpu_hours"] > 0
        assert early["budgets"]["b"]["claim"] == pytest.approx(BUDGETS.claim("b", "big"))


def test_a_restored_backup_learns_which_starts_were_declined_and_what_the_others_were_given(tmp_path):
    with closing(Store(*sqlite.engines(tmp_path / "db"))) as store:
        store.keep_journal(tmp_path / "journal")
        w = World(store, Random(0))
        w.request = lambda: Request("b", "ann", "big", 1, Resources(1), HOUR, within=frozenset(POOLS))
        while sum(bool(job.attempt) for job in w.scheduler.jobs.values()) < 2:
            w.submit()
            w.step()
        with closing(sqlite3.connect(tmp_path / "db")) as db:
            db.execute("VACUUM INTO ?", [str(tmp_path / "backup")])
        declined, moved = (job for job in w.scheduler.jobs.values() if job.attempt)
        w.scheduler.decline(declined.attempt, "no")
        w.scheduler.allocate(moved.attempt, {"n2": Held((1, 3))})
        w.step()
    with closing(Store(*sqlite.engines(tmp_path / "backup"))) as store:
        store.keep_journal(tmp_path / "journal")
        assert (store.job(declined.id).attempts, store.job(declined.id).job.request.within) == ([], POOLS.keys())
        assert [(a.slots, a.size, a.end) for a in store.job(moved.id).attempts] == [({"n2": (1, 3)}, 2, None)]
