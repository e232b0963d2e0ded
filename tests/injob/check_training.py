"""The examples, with the real libraries, on CPUs, under a real server. Only `make test-torch` runs these."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
BIN = Path(os.environ["FAIRGPU_TEST_TORCH"], "bin")
ENV = {"PYTHONPATH": str(ROOT / "src"), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
STEPS = 500
PROGRESS = re.compile(r"step [1-9]\d*: loss|'loss'")
WEIGHTS = re.compile(r"finished with weights (\w+)")


def news(output):
    return re.findall(r"(?m)^fairgpu: (saves=\w+|saved|done)$", output)


def run_and_preempt(server, command, preemptions, moment):
    """The output of each attempt. Each but the last is preempted once its output matches `moment`."""
    client = server.client()
    job = int(server.cli("submit", "--spare", "--gpus", 2, "--", *command).stdout)

    def output(attempt):
        return b"".join(client.logs(job, attempt=attempt)).decode()

    def has_come(attempt):
        now = client.job(job)
        assert now["state"] != "failed", output(None)
        return len(now["attempts"]) == attempt and re.search(moment, output(attempt))

    for attempt in range(1, preemptions + 1):
        eventually(lambda attempt=attempt: has_come(attempt), timeout=300)
        assert server.cli("run", "--gpus", 2, "true").returncode == 0
    ended = client.wait(job, timeout=600)
    outputs = [output(attempt["number"]) for attempt in ended["attempts"]]
    outcomes = [attempt["outcome"] for attempt in ended["attempts"]]
    assert outcomes == ["preempted"] * preemptions + ["completed"], "\n".join(outputs)
    return outputs


@pytest.fixture
def server(serve):
    server = serve(options=("--fake-gpus", "2"))
    server.env |= ENV | {"PATH": f"{BIN}:{os.environ['PATH']}"}  # DeepSpeed looks there for ninja.
    return server


@pytest.mark.parametrize(
    ("launcher", "example", "options", "preemptions"),
    [
        pytest.param("torchrun", "torch", (), 3, id="torch"),
        pytest.param("python", "lightning", ("--devices", "2"), 2, id="lightning"),
        pytest.param("torchrun", "lightning", ("--devices", "2"), 1, id="lightning-torchrun"),
        pytest.param("torchrun", "huggingface", (), 2, id="huggingface"),
    ],
)
def test_a_preempted_job_ends_with_the_weights_of_an_undisturbed_one(server, launcher, example, options, preemptions):
    command = (BIN / launcher, ROOT / "examples" / example / "train.py", "--steps", STEPS, *options)
    *stopped, last = run_and_preempt(server, command, preemptions, PROGRESS)
    steps = []
    for said in stopped:
        assert not WEIGHTS.search(said) and "DataLoader worker" not in said and "Killed" not in said, said
        (step,) = set(re.findall(r"(?:stops at|saved) step (\d+)", said))
        steps.append(int(step))
        assert news(said)[0] == "saves=notice" and news(said)[-1] == "saved", said
    assert steps == sorted(set(steps)) and steps[0] >= 100

    (undisturbed,) = run_and_preempt(server, command, 0, PROGRESS)
    assert len(set(WEIGHTS.findall(undisturbed))) == 1
    assert len(PROGRESS.findall(last)) < len(PROGRESS.findall(undisturbed)), "it began again"
    assert WEIGHTS.findall(last) == WEIGHTS.findall(undisturbed)


@pytest.mark.parametrize(
    ("library", "strategy"),
    [("lightning", "model-parallel"), ("lightning", "fsdp"), ("lightning", "deepspeed"), ("transformers", "fsdp")],
)
def test_a_sharded_model_ends_with_the_weights_of_an_undisturbed_one(server, library, strategy):
    if strategy == "deepspeed" and not list(BIN.parent.glob("lib/*/site-packages/deepspeed")):
        pytest.skip(f"{BIN.parent} lacks DeepSpeed")
    command = (BIN / "torchrun", Path(__file__).with_name("sharded.py"), library, strategy)
    outputs = run_and_preempt(server, (*command, 3, 6), 2, "rank 0 waits")
    steps = [" ".join(re.findall(r"rank 1 takes step (\d+)", said)) for said in outputs]
    assert steps == ["1 2 3", "4 5 6", "7 8 9 10"]
    stopped = ["saves=notice", "saved"]
    assert [news(said) for said in outputs] == [stopped, stopped, [*stopped, "saves=never"]]

    (undisturbed,) = run_and_preempt(server, command, 0, None)
    assert len(set(WEIGHTS.findall(undisturbed))) == 2, "each rank has its own part"
    assert sorted(WEIGHTS.findall(outputs[-1])) == sorted(WEIGHTS.findall(undisturbed))


@pytest.mark.parametrize("strategy", ["ddp_spawn", "ddp_fork"])
def test_ranks_that_lightning_spawns_save_before_their_launcher_ends(server, strategy):
    example = (ROOT / "examples/lightning/train.py").read_text()
    (server.folder / "train.py").write_text(example.replace("logger=False", f"logger=False, strategy={strategy!r}"))
    command = (BIN / "python", "train.py", "--steps", STEPS, "--devices", 2)
    first, second = run_and_preempt(server, command, 1, PROGRESS)
    assert news(first)[-1] == "saved" and not WEIGHTS.search(first), first
    assert "step 100:" not in second and WEIGHTS.search(second), second


@pytest.mark.parametrize("library", ["lightning.pytorch", "pytorch_lightning", "transformers"])
def test_the_callbacks_at_awkward_moments(library, tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith("FAIRGPU_")} | ENV
    command = [BIN / "python", Path(__file__).with_name("awkward_moments.py"), library]
    ended = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=900)
    assert ended.returncode == 0, ended.stderr[-3000:]
