"""When jobs are assumed to save their work, since no scheduler's history records it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from random import Random

from fairgpu.errors import BadInput
from fairgpu.sim.scenario import Scenario
from fairgpu.units import AT_NOTICE, HOUR, MINUTE, parse_saves

MIXED = "mixed"
SHORT_JOB = 15 * MINUTE  # Nobody adds checkpoints to a job that is this short.
HABITS = (AT_NOTICE, 30 * MINUTE, HOUR, 4 * HOUR, None)
# These weigh the habits of jobs with at least so many GPUs. The larger a job is, the more care its owner takes.
WEIGHTS = {64: (5, 2, 3, 0, 0), 8: (5, 3, 4, 3, 5), 0: (2, 3, 3, 2, 10)}
_WORDING = {None: "never saves", AT_NOTICE: "saves when told to stop"}

Chooser = Callable[[float, int], int | None]  # A chooser takes a job's GPUs and duration, and says when it saves.


def chooser(assumption: str, seed: int = 1) -> Chooser:
    """The assumption is `mixed`, or one value for every job. A mix depends on the order in which jobs are given."""
    if assumption.strip().lower() != MIXED:
        try:
            saves = parse_saves(assumption)
        except BadInput as error:
            raise BadInput(f"{error}. For an assumed mix of habits, write {MIXED}") from None
        return lambda gpus, duration: saves
    random = Random(seed)

    def draw(gpus: float, duration: int) -> int | None:
        if duration <= SHORT_JOB:
            return None
        return random.choices(HABITS, next(weights for least, weights in WEIGHTS.items() if gpus >= least))[0]

    return draw


def with_habits(scenario: Scenario, assumption: str, seed: int = 1) -> Scenario:
    """The same scenario, but every job saves as assumed."""
    choose = chooser(assumption, seed)
    jobs = tuple(replace(job, saves=choose(job.nodes * job.gpus, job.duration)) for job in scenario.jobs)
    return replace(scenario, jobs=jobs)


def describe_habits(scenario: Scenario) -> str:
    """Jobs are weighed by their work, since most jobs in a history are short and have little to lose."""
    work: Counter[str] = Counter()
    for job in scenario.jobs:
        work[_WORDING.get(job.saves, "saves periodically")] += round(job.nodes * job.gpus * job.duration) or 1
    parts = ", ".join(f"{amount / work.total():.0%} {habit}" for habit, amount in work.most_common())
    return f"Of the work, {parts}."
