"""The CUDA programs that check_gpu.py runs: `python programs.py NAME`. They run under PyTorch's Python, from 3.9 on."""

import os
import sys
import time

import torch

from fairgpu import job


def identify():
    print("devices", torch.cuda.device_count())
    print("sum", torch.ones(1000, device="cuda").sum().item())
    print("uuid", getattr(torch.cuda.get_device_properties(0), "uuid", "unknown"))  # An old PyTorch has none.


def train():
    """It works until it is preempted. Its next attempt goes on from there, and compares with an undisturbed run."""

    def advance(state):
        return (state * 48271 + 1) % 2147483647

    checkpoint = job.checkpoint_dir() / "state.pt"
    start = torch.arange(1 << 20, device="cuda")
    step, state = torch.load(checkpoint) if checkpoint.exists() else (0, start)
    last = step + 20 if step else None
    print("begins at step", step)
    while step != last:
        step, state = step + 1, advance(state)
        if job.should_stop():
            with job.saving(checkpoint) as draft:
                torch.save((step, state), draft)
            print("saved at step", step)
            return
        if step == 10:
            print("ready")
        time.sleep(0.05)
    for _ in range(step):
        start = advance(start)
    print("same as undisturbed:", torch.equal(start, state))


def work():
    """It holds half a gigabyte and keeps the GPU busy, for ten minutes at most."""
    torch.cuda.set_per_process_memory_fraction(float(os.environ.get("FAIRGPU_GPU_FRACTION", 1)))
    ballast, matrix = torch.ones(128 << 20, device="cuda"), torch.rand(4096, 4096, device="cuda")
    print("ready with pid", os.getpid(), "and bytes", 4 * ballast.numel(), flush=True)
    deadline = time.monotonic() + 600
    while time.monotonic() < deadline:
        for _ in range(20):
            torch.mm(matrix, matrix)
        torch.cuda.synchronize()


def crash():
    """An index out of bounds trips an assertion in a kernel, which the driver reports as an XID."""
    print(torch.ones(4, device="cuda")[torch.tensor([99], device="cuda")].item())


if __name__ == "__main__":
    {program.__name__: program for program in (identify, train, work, crash)}[sys.argv[1]]()
