"""Data-parallel training that loses no step to a preemption. It runs on CPUs if there are no GPUs.

fairgpu run --gpus 2 -- torchrun train.py
"""

import argparse
import hashlib
import os
import time

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, Dataset

from fairgpu import job


class Batches(Dataset):
    """Made-up data. A batch depends only on its number, so a resumed job sees what it would have seen."""

    def __getitem__(self, number):
        time.sleep(0.02)  # as if it came from a disk
        inputs = torch.randn(64, 16, generator=torch.Generator().manual_seed(number))
        return inputs, inputs.sum(1, keepdim=True).sin()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=2000)
    steps = parser.parse_args().steps

    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, size = distributed.get_rank(), distributed.get_world_size()

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Dropout(0.1), nn.Linear(64, 1)).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    checkpoint = job.checkpoint_dir() / "state.pt"
    step = load(checkpoint, model, optimizer)
    parallel = nn.parallel.DistributedDataParallel(model)
    say(f"rank {rank} of {size} starts at step {step}")

    numbers = range(step * size + rank, steps * size, size)
    for inputs, targets in DataLoader(Batches(), batch_size=None, sampler=numbers, num_workers=2):
        torch.manual_seed(step * size + rank)  # dropout too depends only on the step
        loss = nn.functional.mse_loss(parallel(inputs.to(device)), targets.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
        if rank == 0 and step % 100 == 0:
            say(f"step {step}: loss {loss.item():.6f}")

        stop = job.should_stop()  # every rank asks, and all get the same answer
        if stop or job.should_save(every=600) or step == steps:
            if rank == 0:
                save(checkpoint, model, optimizer, step)
            distributed.barrier()
        if stop:
            say(f"rank {rank} of {size} stops at step {step}")
            distributed.destroy_process_group()
            raise SystemExit(143)

    say(f"rank {rank} of {size} finished with weights {fingerprint(model)}")
    distributed.destroy_process_group()


def load(checkpoint, model, optimizer):
    if not checkpoint.exists():
        return 0
    state = torch.load(checkpoint, map_location="cpu")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return state["step"]


def save(checkpoint, model, optimizer, step):
    with job.saving(checkpoint) as draft:  # a kill during the save leaves the last checkpoint whole
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, draft)


def fingerprint(model):
    return hashlib.sha256(repr([weights.tolist() for weights in model.parameters()]).encode()).hexdigest()[:16]


def say(line):
    print(f"{line}\n", end="")  # in one write, so that the lines of two ranks do not mix


if __name__ == "__main__":
    main()
