"""The server tests' rig, with two pools, on either database."""

import pytest

from fairgpu.controller import jobs
from fairgpu.controller.controller import Controller
from fairgpu.controller.jobs import job_views
from fairgpu.executors.base import NodeSeen
from fairgpu.health.faults import Fault
from fairgpu.reports import report
from fairgpu.store import sqlite
from fairgpu.store.postgres import Postgres
from fairgpu.units import HOUR, WHOLE
from tests.server.conftest import FlakyStore, Rig


class TwoPools(Rig):
    """Pools p and q each have one node of that name, with four GPUs."""

    def restart(self):
        if self.store:
            self.store.close()
        self.executor.nodes = [NodeSeen(n, n, tuple(f"{n}{i}" for i in range(4)), 8, 1 << 30) for n in "pq"]
        self.store = FlakyStore(*self.engines())
        self.controller = Controller(self.store, self.executor, self.policy, self.clock)
        self.settle()

    def engines(self):
        return Postgres(self.path).engines("test") if isinstance(self.path, str) else sqlite.engines(self.path)

    def job(self, label):
        return self.read(lambda lab: job_views.view(lab.jobs, lab.jobs.find(lab.jobs.resolve(str(label)))))

    def state(self, *labels):
        return " ".join(self.job(label)["state"] for label in labels)

    def end(self, label, status=0):
        job = self.job(label)
        super().end(job["id"], len(job["attempts"]), status)

    def hold(self, id, held=True):
        self.do(lambda lab: jobs.hold(lab.jobs, self.admin, id, held))

    def update(self, id, caller=Rig.admin, **changes):
        self.do(lambda lab: jobs.update(lab.jobs, caller, id, **changes))

    def pardon(self, node="p", gpus=()):
        """A fatal fault, without the drain that would follow it."""
        fault = Fault(node, "xid", "fell off the bus", fatal=True, gpus=gpus)
        self.do(lambda lab: self.controller.health.crashes.requeue_affected(lab.jobs, fault))

    def ledger(self, figure):
        """GPU-hours `used` or `wanted`, by pool and budget, where there are any."""
        now, pools = self.clock.time, self.controller.lab.scheduler.pools
        totals = {(p, b): getattr(pools[p].ledger.budget(b), figure).total(now) for p in "pq" for b in "ab"}
        return {key: total / (HOUR * WHOLE) for key, total in totals.items() if total}

    def report(self, pool=None):
        return report(self.store, self.policy, 0, self.clock.time, pool, None, None)


def _rig(place):
    rig = TwoPools(place)
    yield rig
    rig.store.close()


@pytest.fixture
def rig(tmp_path):
    yield from _rig(tmp_path / "fairgpu.db")


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    return request.getfixturevalue("postgres").new_database() if request.param == "postgres" else tmp_path / "other.db"


@pytest.fixture
def either_rig(place):
    yield from _rig(place)
