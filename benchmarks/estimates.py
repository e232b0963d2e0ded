"""How far off the expected start times are.

    python benchmarks/estimates.py SCENARIO...

Each job that has to wait is asked about once, as it is submitted, and again whenever it gets a reservation.
"""

import math
import statistics
import sys
from pathlib import Path

from fairgpu.core.explaining.forecast import Forecast
from fairgpu.sim.engine import Simulation
from fairgpu.sim.scenario import load_scenario
from fairgpu.units import MINUTE, format_duration


def measure(path: Path) -> str:
    estimates: dict[int, int] = {}
    promises: dict[tuple[int, int], int] = {}  # the first for each job and attempt
    asked = 0

    def ask(simulation: Simulation) -> None:
        nonlocal asked
        scheduler = simulation.scheduler
        for pool in scheduler.pools.values():
            forecast = Forecast(pool, scheduler.now)
            new = [
                job for i in range(asked, len(simulation.jobs)) if (job := scheduler.jobs.get(i)) in pool.queue.line_of
            ]
            for job in new + [r.job for r in pool.reservations if (r.job.id, r.job.attempts) not in promises]:
                if expected := forecast.start(job):
                    if expected.firm:
                        promises[job.id, job.attempts] = expected.at
                    elif job.funded:
                        estimates[job.id] = expected.at
        asked = len(simulation.jobs)

    scenario = load_scenario(path)
    history = Simulation(scenario).run(ask)

    def start(job: int, attempt: int = 0) -> int:
        attempts = history.jobs[job].attempts
        return attempts[attempt].start if attempt < len(attempts) else history.until

    late = sum(start(*key) > promised for key, promised in promises.items())
    ratios, errors = [], []
    for job, expected in estimates.items():
        submit = history.jobs[job].submit
        ratios.append(abs(math.log((expected - submit + MINUTE) / (start(job) - submit + MINUTE))))
        errors.append(abs(expected - start(job)))
    cells = [scenario.name, f"{len(promises):,}", f"{late:,}", f"{len(estimates):,}"]
    if estimates:
        within = sum(ratio <= math.log(2) for ratio in ratios) / len(ratios)
        cells += [
            f"{math.exp(statistics.median(ratios)):.1f}",
            f"{within:.0%}",
            format_duration(statistics.median(errors)),
        ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print("| Workload | Promises | Late | Estimates | Median factor off | Within a factor of 2 | Median error |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for argument in sys.argv[1:]:
        print(measure(Path(argument)), flush=True)
