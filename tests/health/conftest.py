"""The server tests' rig, with a cluster of pretend nodes, real commands, and a real webhook."""

import pytest

from fairgpu.config import parse_config
from fairgpu.controller import jobs, nodes
from fairgpu.controller.controller import Controller
from fairgpu.executors.base import NodeSeen
from fairgpu.health.repairs import repairs_since
from fairgpu.health.step import Health
from fairgpu.spec import JobSpec
from fairgpu.state.callers import Caller
from fairgpu.store import sqlite
from tests.server.conftest import FlakyStore, Rig
from tests.support.waiting import eventually


class Ward(Rig):
    """In `folder`, the check fails while NODE.sick exists. The repair waits while `hold` does, and then cures."""

    CHECK = "[sh, -c, 'test ! -e $FAIRGPU_NODE.sick || { echo disk full; exit 3; }']"
    REPAIR = (
        """[sh, -c, 'echo "$FAIRGPU_NODE: $FAIRGPU_REASON" >> runs; while test -e hold; do sleep 0.02; done;"""
        """ test -e incurable || rm -f $FAIRGPU_NODE.sick']"""
    )

    def __init__(self, folder, url, count, repair, checks, more):
        self.folder, self.health, self.home = folder, None, "home"
        self.names = [f"n{i}" for i in range(count)]
        parts = [f"webhook: '{url}'", more]
        parts += [f"checks: [{{name: disk, command: {self.CHECK}, every: 100ms}}]"] * checks
        parts += [f"repair: {{command: {self.REPAIR}}}"] * repair
        self.settings = parse_config(f"health: {{{', '.join(filter(None, parts))}}}", str(folder / "x.yaml")).health
        super().__init__(folder / "fairgpu.db")

    def restart(self):
        if self.health:
            self.close()
        else:
            self.executor.nodes = [self.seen(name) for name in self.names]
        self.store = FlakyStore(*sqlite.engines(self.path))
        self.health = Health(self.settings, self.folder / self.home, self.store.must_lead)
        self.controller = Controller(self.store, self.executor, self.policy, self.clock, self.health)
        self.settle()

    def close(self):
        self.health.close()
        self.controller.webhooks.close()
        self.store.close()

    def seen(self, name, gpus=4, **more):
        return NodeSeen(name, "default", tuple(f"{name}/{i}" for i in range(gpus)), 8, 1 << 30, **more)

    def see(self, name, **how):
        self.executor.nodes[self.names.index(name)] = seen = self.seen(name, **how)
        self.executor.report(seen)
        self.settle()

    def report(self, fault):
        self.health.report_fault(fault)
        self.settle()

    def submit_as(self, user, command, **options):
        new = JobSpec.of((command,), budget="a", **options)
        return self.do(lambda lab: jobs.submit(lab.jobs, lab.tokens, Caller(user, admin=False), new, None))

    def drain(self, name):
        self.do(lambda lab: nodes.drain(lab.nodes, self.admin, name, "new driver", False))

    def resume(self, name):
        self.do(lambda lab: nodes.resume(lab.nodes, lab.repairs, self.admin, name))

    def until(self, check):
        return eventually(lambda: self.settle() or check())

    def state(self, name="n0"):
        return self.node(name)["state"]

    def steps(self):
        return [repair.step for repair in repairs_since(self.store, 0)]

    def runs(self):
        return (self.folder / "runs").read_text().splitlines() if (self.folder / "runs").exists() else []

    def touch(self, *names):
        for name in names:
            (self.folder / name).touch()

    def remove(self, name):
        (self.folder / name).unlink(missing_ok=True)


@pytest.fixture
def ward(tmp_path, hook):
    wards = []

    def make(nodes=1, repair=True, checks=False, more=""):
        wards.append(Ward(tmp_path, hook.url, nodes, repair, checks, more))
        return wards[0]

    yield make
    for each in wards:
        each.remove("hold")
        each.close()
