"""How `fairgpu slurm release` waits for requeues. tests/slurm/test_govern.py has it on a real Slurm."""

from dataclasses import replace
from math import inf
from types import SimpleNamespace

import pytest

from fairgpu.executors.slurm.obstacles import CREDENTIAL_PAUSE
from fairgpu.executors.slurm.records import SlurmJob
from fairgpu.executors.slurm.setup import release

CLUSTER = SimpleNamespace(partitions=["h100", "h100-fairgpu"], config={})


class Requeue:
    """A Slurm with one job, which is ending in the twin until it is queued again. Only sleeps move its clock."""

    def __init__(self, monkeypatch, queued_at, restarts=1):
        self.now, self.lifted_at = 0, None
        self.job = SlurmJob("1", "ada", "PENDING", "fit", submitted=queued_at, eligible=queued_at + 121)
        self.job = replace(self.job, partitions=("h100-fairgpu",), restarts=restarts)
        clock = SimpleNamespace(time=lambda: self.now, monotonic=lambda: self.now, sleep=self.sleep)
        monkeypatch.setattr(release, "time", clock)
        monkeypatch.setattr(release, "read_jobs", self.read_jobs)
        monkeypatch.setattr(release.updates, "send", self.send)

    def sleep(self, seconds):
        self.now += seconds

    def read_jobs(self):
        return {"1": self.job if self.now >= self.job.submitted else replace(self.job, state="COMPLETING")}

    def send(self, updates):
        for update in updates:
            if "Partition" in update:
                self.job = replace(self.job, partitions=(update["Partition"],))
            if update.get("StartTime") == "now":
                self.job, self.lifted_at = replace(self.job, eligible=self.now), self.now
        return ""


@pytest.mark.parametrize(("queued_at", "stall"), [(0, 0), (7, 0), (32, 0), (42, 2)])
def test_a_requeued_job_goes_home_and_may_start_after_its_short_pause(queued_at, stall, monkeypatch):
    slurm, result = Requeue(monkeypatch, queued_at), release.Release("h100")
    release._await_requeues(CLUSTER, result)
    slurm.sleep(stall)
    release._restore_jobs(CLUSTER, result)
    assert slurm.job.partitions == ("h100",) and not result.problems
    assert 0 <= slurm.lifted_at - (queued_at + CREDENTIAL_PAUSE) < 1


@pytest.mark.parametrize(("restarts", "until"), [(0, release._LONGEST_WAIT), (1, release._LONGEST_REQUEUE)])
def test_a_run_that_never_ends_is_not_awaited_for_long(restarts, until, monkeypatch):
    slurm = Requeue(monkeypatch, inf, restarts)
    release._await_requeues(CLUSTER, release.Release("h100"))
    assert until <= slurm.now < until + 1
