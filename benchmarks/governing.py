"""What it costs to follow and govern a real Slurm. benchmarks/README.md describes it.

    .venv/bin/python -m benchmarks.governing [--pending 5000] [--seconds 60]

It needs root and Slurm's packages, as the tests in tests/slurm do.
"""

import argparse
import os
import re
import time
from contextlib import closing

from tests.support.slurm import SlurmCluster
from tests.support.waiting import eventually

WAITING_JOB = "sbatch --quiet --gres=gpu:1 --time=60 --output=/dev/null --wrap true"
SUBMIT_EVERY = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pending", type=int, default=5000)
    parser.add_argument("--seconds", type=float, default=60, help="the length of each measurement")
    options = parser.parse_args()
    with closing(SlurmCluster()) as slurm:
        following(slurm, options.pending, options.seconds)


def following(slurm: SlurmCluster, pending: int, seconds: float) -> None:
    """Print the CPU time that the server takes, with its commands, while one job holds every GPU and the rest wait."""
    hog = slurm.sbatch("ada", "--nodes=2 --gres=gpu:4 --time=8:00:00", "sleep infinity")
    eventually(lambda: slurm.field(hog, "State") == "RUNNING")
    slurm.out("bo", f"seq {pending} | xargs -P4 -I. {WAITING_JOB}", timeout=pending)
    slurm.serve()
    server = re.findall(r"pid=(\d+)", slurm.log)[0]
    for mode in "watching", "governing":
        if mode == "governing":
            slurm.out("root", "fairgpu slurm govern h100 --yes")
        eventually(lambda: len(slurm.json("root", "queue")) > pending, timeout=120)
        # The first reading, and the first comment on every job, are paid for once.
        eventually(lambda: cores(slurm, server, 2, busy=False) < 0.2, timeout=300)
        at_rest, busy = (cores(slurm, server, seconds, busy) for busy in (False, True))
        print(f"{mode} {pending:,} jobs: {at_rest:.3f} cores at rest, {busy:.3f} with a new job every {SUBMIT_EVERY} s")


def cores(slurm: SlurmCluster, pid: str, seconds: float, busy: bool) -> float:
    def used() -> float:
        own_and_childrens = slurm.path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        return sum(map(int, own_and_childrens)) / os.sysconf("SC_CLK_TCK")

    began, before = time.monotonic(), used()
    while time.monotonic() - began < seconds:
        if busy:
            slurm.out("cy", WAITING_JOB)
        time.sleep(SUBMIT_EVERY)
    return (used() - before) / (time.monotonic() - began)


if __name__ == "__main__":
    main()
