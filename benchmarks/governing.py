"""What it costs to follow and govern a real Slurm. benchmarks/README.md describes it.

    .venv/bin/python -m benchmarks.governing [--starts 40] [--pending 5000] [--seconds 60] [--default-delays]

It needs root and Slurm's packages, as the tests in tests/slurm do.
"""

import argparse
import os
import random
import re
import statistics
import time
from contextlib import closing

from tests.support.slurm import SlurmCluster
from tests.support.waiting import eventually

WAITING_JOB = "sbatch --quiet --gres=gpu:1 --time=60 --output=/dev/null --wrap true"
SUBMIT_EVERY = 2
# Each prints the time just before its submission, and then the time of its job's first instruction.
STARTS = {
    "sbatch": "rm -f first; date +%s.%N; sbatch --quiet --gres=gpu:1 --time=60 --output=first --wrap 'date +%s.%N'; "
    "until [ -s first ]; do sleep 0.05; done; cat first",
    "srun": "date +%s.%N; srun --quiet --gres=gpu:1 --time=60 date +%s.%N",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--starts", type=int, default=40, help="how many of each kind are timed, or 0 for none")
    parser.add_argument("--default-delays", action="store_true", help="leave Slurm's SchedulerParameters unset")
    parser.add_argument("--pending", type=int, default=5000, help="how many jobs wait, or 0 not to measure CPU time")
    parser.add_argument("--seconds", type=float, default=60, help="the length of each measurement")
    options = parser.parse_args()
    conf = "SchedulerParameters=bf_continue" if options.default_delays else ""  # It replaces the tests' own line.
    if options.starts:
        with closing(SlurmCluster(conf)) as slurm:
            starting(slurm, options.starts)
    if options.pending:
        with closing(SlurmCluster(conf)) as slurm:
            following(slurm, options.pending, options.seconds)


def starting(slurm: SlurmCluster, count: int) -> None:
    """Print the time from submission to a job's first instruction on idle GPUs, without fairgpu and then governed."""
    plain = start_times(slurm, count)
    slurm.serve()
    slurm.out("root", "fairgpu slurm govern h100 --yes")
    governed = start_times(slurm, count)
    for command in STARTS:
        before, after = (statistics.median(times[command]) for times in (plain, governed))
        print(
            f"{command}: a median start of {before:.2f} s plain and {after:.2f} s governed ({after - before:+.2f} s); "
            f"the slowest of {count} took {max(plain[command]):.2f} s and {max(governed[command]):.2f} s"
        )


def start_times(slurm: SlurmCluster, count: int) -> dict[str, list[float]]:
    dice, times = random.Random(0), {command: [] for command in STARTS}
    for command in [*STARTS] * count:
        eventually(lambda: not slurm.out("root", "squeue -h -a"))
        time.sleep(dice.random())  # Slurm schedules on a beat of one second, which submissions must not keep time with.
        submitted, started = map(float, slurm.out("ada", STARTS[command]).split())
        times[command].append(started - submitted)
    return times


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
        # The first reading is paid for once.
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
