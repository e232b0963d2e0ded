"""Makes up a research institute and its jobs, for people who have no history to replay."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import cos, log, tau
from operator import attrgetter
from random import Random

from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.core.policy import Policy
from fairgpu.errors import BadInput
from fairgpu.sim.scenario import Fault, Scenario, SimJob, SimNode
from fairgpu.units import DAY, HOUR, MINUTE, SECOND

POOL = "gpu"
NODE_GPUS = 8
MAX_WORK = 1_000_000  # This limits the GPU-days offered, each of which makes about one job.
NODE_DAYS_PER_FAULT = 120
TOP_PRIORITY = 3
INFLATERS = 0.8  # Sooner or later, this part of the users mark all their funded jobs as most urgent.

TEAMS = {
    "language": ("pretraining", "alignment", "evaluation", "data"),
    "vision": ("generation", "video", "detection"),
    "speech": ("recognition", "synthesis"),
    "robotics": ("control", "planning", "perception"),
    "biology": ("proteins", "genomics"),
    "systems": ("compilers", "serving"),
}


@dataclass(frozen=True, slots=True)
class Kind:
    """A kind of job. Durations are log-normal: most are near the median, and a few are many times longer."""

    tag: str
    work: float  # This is the kind's weight in the GPU time offered.
    sizes: tuple[int, ...]  # Sizes are in GPUs, and a repeated size is more likely.
    median: int
    spread: float
    longest: int
    min_runtimes: tuple[int, ...]
    priority: int  # An honest user would give this priority.
    burst: int = 1  # One sweep or debugging session has at most this many jobs.
    pause: int = 0  # This is the usual time between the jobs of a burst.


DEBUG = Kind("debug", 0.4, (1, 1, 1, 1, 2, 2, 4, 8), 4 * MINUTE, 0.9, HOUR, (15 * MINUTE,), 2, 12, 12 * MINUTE)
TRAIN = Kind(
    "train", 50, (1, 1, 2, 4, 4, 8, 8, 16), 2 * HOUR, 1.4, 5 * DAY, (HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR), 1, 24, MINUTE
)
LARGE = Kind("large", 22, (), 10 * HOUR, 1.0, 7 * DAY, (8 * HOUR,), 2)
SPARE = Kind("spare", 24, (1, 1, 1, 2, 4, 8), 3 * HOUR, 1.1, 3 * DAY, (0,), 0, 32, 5 * SECOND)
SQUATTER = Kind("squatter", 4, (1, 1, 2, 4), 3 * DAY, 0.7, 14 * DAY, (8 * HOUR,), TOP_PRIORITY)


@dataclass(frozen=True, slots=True)
class User:
    name: str
    budget: str
    appetite: float  # This weighs how much work the user submits.
    deadline: float  # The user's budget is busiest in the days before this time.
    inflates_from: float


def generate(seed: int, gpus: int, days: int, load: float) -> Scenario:
    """`load` is the work offered over the cluster's capacity."""
    if gpus > NODE_GPUS and gpus % NODE_GPUS:
        fewer = gpus - gpus % NODE_GPUS
        raise BadInput(f"nodes have {NODE_GPUS} GPUs, so there cannot be {gpus}: try {fewer} or {fewer + NODE_GPUS}")
    if gpus * days * load > MAX_WORK:
        raise BadInput(f"GPUs x days x load is above the limit of {MAX_WORK:,}: ask for a smaller or shorter scenario")
    random, until = Random(seed), days * DAY
    nodes = tuple(SimNode(f"{POOL}-{i}", POOL, min(gpus, NODE_GPUS)) for i in range(max(1, gpus // NODE_GPUS)))
    budgets = BudgetTree(_budgets(random, gpus))
    users = list(_users(random, budgets, gpus, until))
    kinds = _kinds(gpus)
    work = load * gpus * until / sum(kind.work for kind in kinds)
    jobs = [job for kind in kinds for job in _jobs(random, kind, users, round(work * kind.work), until)]
    jobs.sort(key=attrgetter("submit"))
    return Scenario(
        name=f"generated-{seed}",
        nodes=nodes,
        budgets=budgets,
        policy=Policy(),
        jobs=tuple(replace(job, id=str(number)) for number, job in enumerate(jobs, 1)),
        faults=tuple(sorted(_faults(random, nodes, until), key=attrgetter("at"))),
        until=until,
        measure_from=min(Policy().window, until // 4),
        stop_time=10 * SECOND,
        restart_time=2 * MINUTE,
    )


def _budgets(random: Random, gpus: int) -> Iterator[Budget]:
    teams = random.sample(list(TEAMS), min(len(TEAMS), max(2, gpus.bit_length() - 3)))
    for team, share in zip(teams, _shares(random, len(teams)), strict=True):
        yield Budget(team, share)
        projects = TEAMS[team][: max(2, gpus // 32)]
        for project, part in zip(projects, _shares(random, len(projects)), strict=True):
            yield Budget(f"{team}/{project}", part)


def _shares(random: Random, siblings: int) -> list[int]:
    """Uneven percentages, the largest first."""
    weights = sorted((random.lognormvariate(0, 0.8) for _ in range(siblings)), reverse=True)
    rest = [max(2, round(100 * weight / sum(weights))) for weight in weights[1:]]
    return [100 - sum(rest), *rest]


def _users(random: Random, budgets: BudgetTree, gpus: int, until: int) -> Iterator[User]:
    for leaf in budgets.leaves():
        claim = budgets.claim(leaf.path, POOL)
        appetite = claim * random.lognormvariate(0, 0.5)  # Few budgets want exactly what they were given.
        deadline = random.uniform(0, until)
        habits = [random.lognormvariate(0, 0.9) for _ in range(2 + round((claim * gpus) ** 0.5))]
        for number, habit in enumerate(habits, 1):
            name = f"{leaf.path.rpartition('/')[2]}-{number}"
            yield User(name, leaf.path, appetite * habit / sum(habits), deadline, random.uniform(0, until / INFLATERS))


def _kinds(gpus: int) -> list[Kind]:
    """The kinds, in the sizes that suit the cluster. A large job takes up to half of it."""
    gangs = tuple(size for size in (1 << power for power in range(4, 20)) if gpus / 16 <= size <= gpus / 2)
    fitting = [
        replace(kind, sizes=tuple(size for size in kind.sizes if size <= max(gpus // 4, min(gpus, NODE_GPUS))))
        for kind in (DEBUG, TRAIN, SPARE, SQUATTER)
    ]
    return [*fitting, replace(LARGE, sizes=gangs)] if gangs else fitting


def _jobs(random: Random, kind: Kind, users: Sequence[User], work: int, until: int) -> Iterator[SimJob]:
    """Bursts of similar jobs, until they add up to `work` GPU-milliseconds."""
    # Everyone debugs, but large jobs come from those with the most to spend.
    power = {DEBUG.tag: 0.5, LARGE.tag: 2}.get(kind.tag, 1)
    weights = list(accumulate(user.appetite**power for user in users))
    while work > 0:
        (user,) = random.choices(users, cum_weights=weights)
        submit, size = _busy_moment(random, user, until), random.choice(kind.sizes)
        usual, min_runtime = random.lognormvariate(log(kind.median), kind.spread), random.choice(kind.min_runtimes)
        gpus = min(size, NODE_GPUS)
        for _ in range(min(kind.burst, int(random.paretovariate(1.2)))):
            duration = _whole_seconds(min(usual * random.lognormvariate(0, 0.3), kind.longest, work / size)) + SECOND
            priority = TOP_PRIORITY if min_runtime and submit >= user.inflates_from else kind.priority
            yield SimJob(
                "", submit, user.budget, user.name, POOL, size // gpus, gpus, duration, min_runtime, kind.tag, priority
            )
            work -= size * duration
            submit += _whole_seconds(kind.pause * random.expovariate(1))
            if work <= 0 or submit >= until:
                break


def _busy_moment(random: Random, user: User, until: int) -> int:
    """Time 0 is a Monday's midnight. Afternoons, weekdays and the days before a deadline are the busiest."""
    while True:
        at = random.uniform(0, until)
        hour = 0.58 + 0.42 * cos(tau * (at - 15 * HOUR) / DAY)
        day = 1.0 if at // DAY % 7 < 5 else 0.4
        season = 1.0 if 0 <= (user.deadline - at) % (28 * DAY) < 5 * DAY else 0.4
        if random.random() < hour * day * season:
            return _whole_seconds(at)


def _faults(random: Random, nodes: Sequence[SimNode], until: int) -> Iterator[Fault]:
    faults = min(len(nodes), 1 + len(nodes) * until // (NODE_DAYS_PER_FAULT * DAY))
    for node in random.sample(nodes, faults):
        yield Fault(node.name, random.randrange(1, until // HOUR) * HOUR, "degraded", random.choice((1, 2, 6)) * HOUR)


def _whole_seconds(ms: float) -> int:
    return int(ms // SECOND) * SECOND
