"""examples/torch/train.py under a real torchrun, on the CPUs of two pods. Only `make test-torch` runs this."""

import os
import re
from pathlib import Path

import pytest

from tests.support.cluster import lending_python
from tests.support.waiting import eventually

VENV = Path(os.environ["FAIRGPU_TEST_TORCH"])
ROOT = Path(__file__).parents[2]
TRAIN = ROOT / "examples/torch/train.py"
STEPS = 600
ENV = ("--env", "OMP_NUM_THREADS=1", "--env", f"PYTHONPATH={ROOT / 'src'}")
COMMAND = (*ENV, VENV / "bin/torchrun", TRAIN, "--steps", STEPS)


def run(server, preempt):
    """The output of each attempt, with that of its ranks joined."""
    client = server.client()
    job = int(server.cli("submit", "--spare", "--nodes", 2, *COMMAND).stdout)

    def output(attempt):
        ranks = range(client.job(job)["nodes"])
        return "".join(b"".join(client.logs(job, attempt=attempt, rank=rank)).decode() for rank in ranks)

    if preempt:
        eventually(lambda: client.job(job)["attempts"] and "step 100:" in output(1), timeout=180)
        assert server.cli("run", "--gpus", 8, "true").returncode == 0
    ended = client.wait(job, timeout=300)
    outputs = [output(attempt["number"]) for attempt in ended["attempts"]]
    assert ended["state"] == "succeeded", outputs
    return outputs


@pytest.fixture
def on_two_nodes(join):
    volumes, mounts = lending_python(VENV / "bin/python", VENV, TRAIN.parent, ROOT / "src")
    container = {"volumeMounts": mounts, "env": [{"name": "USER", "value": "job"}, {"name": "HOME", "value": "/tmp"}]}
    return join(volumes=volumes, container=container)


def test_a_preempted_job_ends_with_the_weights_of_one_that_was_left_alone(on_two_nodes):
    first, second = run(on_two_nodes, preempt=True)
    saved = re.findall(r"of 2 stops at step (\d+)", first)
    assert len(saved) == 2 and 100 <= int(saved[0]) < STEPS, first
    assert re.findall(r"of 2 starts at step (\d+)", second) == saved
    assert "DataLoader worker" not in first and "Traceback" not in second

    (undisturbed,) = run(on_two_nodes, preempt=False)
    losses = re.compile(r"step \d+: loss [\d.]+|with weights \w+")
    assert losses.findall(first + second) == losses.findall(undisturbed)
