"""Training scripts that were written for Slurm, and know nothing of fairgpu. Only `make test-torch` runs these."""

import os
import re
from pathlib import Path

import pytest

from tests.support.waiting import eventually

BIN = Path(os.environ["FAIRGPU_TEST_TORCH"], "bin")
HEAD = "export MASTER_ADDR=$(scontrol show hostnames $SLURM_JOB_NODELIST | head -n 1)\n"
# Each rank adds its number, counted from 1, so two ranks that have met print 3.
SUM = """
import os, torch, torch.distributed as dist
{join}
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
os.write(1, f"rank {{dist.get_rank()}} has {{total.item()}}\\n".encode())
dist.barrier()
dist.destroy_process_group()
"""
BY_TORCHRUN = "dist.init_process_group('gloo')"
BY_SRUN = """rank, size = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
dist.init_process_group("gloo", rank=rank, world_size=size)"""
BY_ACCELERATE = "import accelerate; assert accelerate.Accelerator(cpu=True).num_processes == 2"
ENDPOINT = "--rdzv-backend=c10d --rdzv-id=$SLURM_JOB_ID --rdzv-endpoint=$MASTER_ADDR:$((20000 + $$ % 9999))"
LAUNCHES = {
    "srun": ("--ntasks-per-node=2", "srun python train.py", BY_SRUN),
    "torchrun": ("", "torchrun --standalone --nproc-per-node=$SLURM_GPUS_ON_NODE train.py", BY_TORCHRUN),
    "srun-torchrun": (
        "--ntasks=1",
        f"srun torchrun --nnodes=$SLURM_NNODES --nproc-per-node=2 {ENDPOINT} train.py",
        BY_TORCHRUN,
    ),
    "srun-accelerate": (
        "--ntasks-per-node=1",
        "srun bash -c 'accelerate launch --multi_gpu --num_processes $SLURM_GPUS_ON_NODE --num_machines $SLURM_NNODES "
        "--machine_rank $SLURM_NODEID --main_process_ip $MASTER_ADDR --main_process_port $MASTER_PORT train.py'",
        BY_ACCELERATE,
    ),
}
# Its first attempt goes on until it is stopped, and the next takes five more steps.
LIGHTNING = """
import os, time, lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.steps = torch.nn.Linear(1, 1), 0

    def training_step(self, batch, index):
        kind = type(self.trainer.strategy.cluster_environment).__name__
        os.write(1, f"{kind}: rank {self.global_rank}/{self.trainer.world_size} step {self.global_step}\\n".encode())
        time.sleep(0.1)
        self.steps += 1
        self.trainer.should_stop = "SLURM_RESTART_COUNT" in os.environ and self.steps >= 5
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.001)

trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, enable_progress_bar=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(100_000, 1)))
"""


@pytest.fixture
def server(serve):
    server = serve(options=("--fake-gpus", "2"))
    server.env |= {"PATH": f"{BIN}:{os.environ['PATH']}", "OMP_NUM_THREADS": "1"}
    return server


def submit(server, directives, command, program, *flags):
    (server.folder / "train.py").write_text(program)
    (server.folder / "job.sh").write_text(f"#!/bin/bash\n#SBATCH --nodes=1 --gres=gpu:2 {directives}\n{command}\n")
    submitted = server.cli("submit", *flags, "job.sh")
    assert submitted.returncode == 0, submitted.stderr
    return int(submitted.stdout)


@pytest.mark.parametrize("launch", LAUNCHES)
def test_two_ranks_meet(server, launch):
    directives, command, join = LAUNCHES[launch]
    job = submit(server, directives, HEAD + command, SUM.format(join=join))
    state = server.client().wait(job, timeout=300)["state"]
    output = (server.folder / f"slurm-{job}.out").read_text()
    assert (state, sorted(re.findall(r"rank (\d) has (\d)", output))) == ("succeeded", [("0", "3"), ("1", "3")]), output


@pytest.mark.parametrize(
    ("options", "flags", "outcome"),
    [
        pytest.param("--signal=SIGUSR1@90", ["--spare"], "preempted", id="at-a-preemption"),
        pytest.param("--signal=SIGUSR1@60 --time=2", [], "requeued", id="before-the-time-limit"),
    ],
)
def test_lightning_saves_at_the_warning_requeues_itself_and_resumes(server, options, flags, outcome):
    client = server.client()
    job = submit(server, f"--ntasks-per-node=2 {options}", "srun python train.py", LIGHTNING, *flags)

    def output(attempt=None):
        return b"".join(client.logs(job, attempt=attempt)).decode()

    if outcome == "preempted":
        eventually(lambda: client.job(job)["attempts"] and re.search("step 5|Traceback", output()), timeout=300)
        assert server.cli("run", "--gpus", 2, "true").returncode == 0
    ended = client.wait(job, timeout=400)
    assert [attempt["outcome"] for attempt in ended["attempts"]] == [outcome, "completed"], output()
    for rank in range(2):
        first, second = (re.findall(rf"SLURMEnvironment: rank {rank}/2 step (\d+)", output(n)) for n in (1, 2))
        assert len(second) == 5 and int(second[0]) > 0 and second[0] in [*first, str(len(first))], output(1) + output(2)
