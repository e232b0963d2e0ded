"""How long `fairgpu slurm release` waits for requeues. tests/slurm/test_govern.py has it on a real Slurm."""

from math import inf
from types import SimpleNamespace

import pytest

from fairgpu.executors.slurm.obstacles import CREDENTIAL_PAUSE
from fairgpu.executors.slurm.setup import release


@pytest.mark.parametrize("queued_at", [0, 4, 7, inf])
def test_a_job_that_is_queued_again_in_time_gets_its_whole_pause(queued_at, monkeypatch):
    slept = []

    def now():
        return sum(slept)

    def read_jobs():
        state = "COMPLETING" if now() < queued_at else "PENDING"
        return {"1": SimpleNamespace(state=state, restarts=1, submitted=queued_at, partitions=["h100-fairgpu"])}

    monkeypatch.setattr(release, "time", SimpleNamespace(time=now, monotonic=now, sleep=slept.append))
    monkeypatch.setattr(release, "read_jobs", read_jobs)
    release._await_requeues(SimpleNamespace(partitions=["h100", "h100-fairgpu"]), release.Release("h100"))
    until = release._LONGEST_WAIT if queued_at == inf else queued_at + CREDENTIAL_PAUSE
    assert until <= now() < until + 1
