"""A controller in this process, stepped by hand, on a real database with a fake executor and clock."""

import pytest

from fairgpu.budgets import changes as budgets
from fairgpu.budgets import views as budget_views
from fairgpu.budgets.proposals import Apply
from fairgpu.config import parse_config
from fairgpu.controller import jobs, nodes
from fairgpu.controller.controller import Controller
from fairgpu.controller.jobs import job_views
from fairgpu.core.policy import Policy
from fairgpu.errors import Unavailable
from fairgpu.executors.base import Ended, NodeSeen, Running
from fairgpu.spec import JobSpec, Resources
from fairgpu.state.callers import Caller
from fairgpu.store import sqlite
from fairgpu.store.store import ClockMark, Store
from fairgpu.units import AT_NOTICE


class FakeClock:
    time = 1_800_000_000_000

    def now(self):
        return self.time

    def mark(self, time):
        return ClockMark(time)


class FakeExecutor:
    """Like a real one, it remembers its attempts across restarts and answers every call with how they are."""

    engine = None

    def __init__(self, clock):
        self.clock = clock
        self.nodes = [NodeSeen("host", "default", tuple("ABCD"), 8, 1 << 30)]
        self.started, self.stopping, self.ended = {}, set(), {}
        self.calls = 0

    def open(self, report):
        self.report = report
        for node in self.nodes:
            report(node)

    def start(self, launch):
        self.started.setdefault(launch.id, (launch, self.clock.time))
        self._tell(launch.id)

    def stop(self, launch, reason):
        self.stopping.add(launch.id)
        self.start(launch)

    def forget(self, attempt):
        pass

    def end(self, attempt, status=0):
        attempt = self.started[attempt][0].id
        self.ended[attempt] = (status, attempt in self.stopping, self.clock.time)
        self._tell(attempt)

    def _tell(self, attempt):
        self.calls += 1
        self.report(Running(attempt, (self.clock.time - self.started[attempt][1]) / 1000))
        if attempt in self.ended:
            status, noticed, at = self.ended[attempt]
            self.report(Ended(attempt, status, noticed, age=(self.clock.time - at) / 1000))


class FlakyStore(Store):
    fails = None  # "before" or "after" the commit takes effect
    unreadable = False

    def commit(self, writes, mark):
        if self.fails != "before":
            super().commit(writes, mark)
        if self.fails:
            raise Unavailable("the database failed: disk I/O error")

    def counters(self):
        if self.unreadable:
            raise Unavailable("the database failed: disk I/O error")
        return super().counters()


class Rig:
    admin = Caller("root", admin=True)

    def __init__(self, path):
        self.path, self.store, self.policy = path, None, Policy(debug_runtime=0)
        self.clock = FakeClock()
        self.executor = FakeExecutor(self.clock)
        self.restart()
        tree = parse_config("budgets: {a: {share: 1}, b: {share: 1}}", "test").budgets
        self.do(lambda lab: budgets.change(lab.budgets, self.admin, Apply(tree), ""))

    def engines(self):
        return sqlite.engines(self.path)

    def restart(self):
        if self.store:
            self.store.close()
        self.store = FlakyStore(*self.engines())
        self.controller = Controller(self.store, self.executor, self.policy, self.clock)
        self.settle()

    def settle(self):
        """Step until the controller and the executor have nothing more to say to each other."""
        for _ in range(20):
            calls = self.executor.calls
            self.controller.step()
            if calls == self.executor.calls:
                return
        raise AssertionError("a busy loop")

    def wait(self, milliseconds):
        self.clock.time += milliseconds
        self.settle()

    def do(self, change):
        future = self.controller.change(change, lambda _, result: result)
        self.settle()
        return future.result(0)

    def read(self, view):
        future = self.controller.read(view)
        self.settle()
        return future.result(0)

    def submit(self, gpus=1, budget="a", key=None, saves=AT_NOTICE, **options):
        new = JobSpec.of(("train",), budget=budget, saves=saves, each=Resources.of(round(gpus * 100)), **options)
        return self.do(lambda lab: jobs.submit(lab.jobs, lab.tokens, self.admin, new, key))

    def end(self, job, attempt=1, status=0):
        self.executor.end((job, attempt), status)
        self.settle()

    def job(self, job):
        return self.read(lambda lab: job_views.view(lab.jobs, lab.jobs.record(job)))

    def node(self, name="host"):
        return self.read(lambda lab: nodes.view(lab, name))

    def usage(self):
        return {budget["path"]: budget["pools"][0] for budget in self.read(lambda lab: budget_views.views(lab.budgets))}


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path / "fairgpu.db")
    yield rig
    rig.store.close()
