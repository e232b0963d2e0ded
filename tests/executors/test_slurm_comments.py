"""The pace at which reasons are written into comments. tests/slurm/test_gate.py has them on a real Slurm."""

from types import SimpleNamespace

import pytest

from fairgpu.executors.slurm import comments
from fairgpu.executors.slurm.records import SlurmJob


@pytest.mark.parametrize(("cpu", "rest"), [(0.01, 5), (5, (5 - comments.BURST) / comments.SHARE)])
def test_costly_writing_earns_a_long_rest_and_a_slow_answer_a_short_one(cpu, rest, monkeypatch):
    clock, jobs = SimpleNamespace(now=1000, used=0), {"1": SlurmJob("1", "ada", "PENDING", "fit", submitted=0)}

    def send(_):
        clock.now += 5
        clock.used += cpu

    monkeypatch.setattr(comments, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(comments, "cpu_time", lambda: clock.used)
    monkeypatch.setattr(comments, "read_jobs", lambda _: jobs)
    monkeypatch.setattr(comments, "send", send)
    writer = comments.Comments(SimpleNamespace(cluster=SimpleNamespace(jobs=jobs), attempts={}, governs=lambda _: True))
    writer.explain({"1": "It waits."})
    assert writer.step(lambda: False) == pytest.approx(rest)
