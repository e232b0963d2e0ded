"""The measurements. One piece of code takes them of both schedulers.

    python -m side_by_side.phases slurm|fairgpu SIZE PHASE...

It works in the current folder, and prints a line of JSON for each figure.
"""

import json
import multiprocessing
import os
import random
import shlex
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import count
from pathlib import Path

from side_by_side.schedulers import BUDGETS, Fairgpu, Scheduler, Slurm, Work
from side_by_side.tools import sh, tidy_up_if_terminated, timed, until

Figures = Iterator[tuple[str, float]]
MINUTES = (20, 30, 45, 60, 120, 240, 480, 1440)
_files = count()


class Stamps:
    """A file to which jobs add their own readings of the clock."""

    def __init__(self) -> None:
        self._file = Path(f"stamps{next(_files)}").absolute()
        self._file.touch()
        self.script = f"date +%s.%N >>{shlex.quote(str(self._file))}"

    def last_of(self, number: int) -> float:
        until(lambda: self._file.read_text().count("\n") >= number, f"{number} jobs to start", 0.05)
        return max(map(float, self._file.read_text().split()))


def scaled(number: int, size: float) -> int:
    return max(round(number * size), 2)


def pauses(number: int) -> list[float]:
    """Spread evenly over a second, which is the period of Slurm's scheduling timer."""
    return random.Random(0).sample([0.2 + (step + 0.5) / number for step in range(number)], number)


def time_to_start(command: Callable[[Work], list[str]], pause: float, **options: int) -> float:
    """From just before the client is spawned, to the job's own reading of the clock."""
    time.sleep(pause)
    stamps = Stamps()
    words, began = command(Work(stamps.script, **options)), time.time()
    sh(*words)
    return stamps.last_of(1) - began


def fill(scheduler: Scheduler, victim: bool) -> None:
    stamps = Stamps()
    for _ in range(2):
        sh(*scheduler.submit_command(Work(f"{stamps.script}; exec sleep 3000", gpus=4, victim=victim)))
    stamps.last_of(2)


def spread(name: str, seconds: list[float]) -> Figures:
    yield name, statistics.median(seconds)
    yield f"{name} p90", statistics.quantiles(seconds, n=10, method="inclusive")[-1]


def start(scheduler: Scheduler, size: float) -> Figures:
    for name, command, runs in (("submit", scheduler.submit_command, 20), ("run", scheduler.run_command, 15)):
        yield from spread(name, [time_to_start(command, pause) for pause in pauses(scaled(runs, size))])


def victim(scheduler: Scheduler, size: float) -> Figures:
    seconds = []
    for pause in pauses(scaled(12, size)):
        fill(scheduler, victim=True)
        seconds.append(time_to_start(scheduler.submit_command, pause, gpus=4, urgent=True))
        scheduler.clear()
    yield from spread("victim", seconds)


def array(scheduler: Scheduler, size: float) -> Figures:
    stamps, tasks, began = Stamps(), scaled(200, size), time.time()
    sh(*scheduler.submit_command(Work(stamps.script, tasks=tasks)))
    yield "array", tasks / (stamps.last_of(tasks) - began)


def loop(scheduler: Scheduler, size: float) -> Figures:
    stamps, jobs, began = Stamps(), scaled(200, size), time.time()
    sh("sh", "-ec", f"for i in $(seq {jobs}); do {shlex.join(scheduler.submit_command(Work(stamps.script)))}; done")
    yield "loop", jobs / (stamps.last_of(jobs) - began)


def submit_many(scheduler: Scheduler, jobs: int, seed: int) -> None:
    """Of many kinds, since fairgpu examines jobs that are alike only once."""
    choose = random.Random(seed).choice
    for _ in range(jobs):
        scheduler.submit_from_python(Work("true", choose((1, 2, 3, 4)), choose(MINUTES), choose(list(BUDGETS))))


def submission_rate(scheduler: Scheduler, clients: int, each: int) -> float:
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=submit_many, args=(scheduler, each, each + seed)) for seed in range(clients)]
    began = time.perf_counter()
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return clients * each / (time.perf_counter() - began)


def queue(scheduler: Scheduler, size: float) -> Figures:
    fill(scheduler, victim=False)
    alone, each, rest = scaled(1000, size), scaled(500, size), scaled(1750, size)
    yield "one client", submission_rate(scheduler, 1, alone)
    yield "four clients", submission_rate(scheduler, 4, each)
    with scheduler.filling():
        submission_rate(scheduler, 4, rest)
    if (queued := scheduler.queued()) != (wanted := alone + 4 * (each + rest)):
        sys.exit(f"{queued} jobs are queued, and not {wanted}.")
    yield "pass", scheduler.planning_pass()
    yield "listing", statistics.median(timed(lambda: sh(*scheduler.queue_command)) for _ in range(3))


PHASES = {phase.__name__: phase for phase in (start, victim, array, loop, queue)}  # `queue` leaves jobs, so it is last


def main(name: str, size: str, *chosen: str) -> None:
    tidy_up_if_terminated()
    with closing(Slurm() if name == "slurm" else Fairgpu()) as scheduler:
        time_to_start(scheduler.submit_command, 0)  # the first job loads what the others find cached
        for phase in (phase for name, phase in PHASES.items() if name in chosen):
            scheduler.clear()
            for figure, value in phase(scheduler, float(size)):
                print(json.dumps({"figure": figure, "value": value, "load": os.getloadavg()[0]}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
