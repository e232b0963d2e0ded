"""Small scenarios, built in memory, simulated and audited. Every node has 8 GPUs. Times are milliseconds."""

from math import inf

from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.core.policy import Policy
from fairgpu.sim.engine import Simulation
from fairgpu.sim.scenario import Scenario, SimJob, SimNode
from fairgpu.units import DAY, HOUR, MINUTE, SECOND
from tests.support.audit import violations

STOP = 10 * SECOND  # from the notice until the job has left
ENDLESS = 100 * DAY
HALVES = {"a": 1, "b": 1}
BRANCHES = {"a": 3, "a/x": 2, "a/y": 1, "b": 2, "c": 1}


def tree(budgets):
    """From {path: share} or {path: {field: value}}."""
    fields = {path: spec if isinstance(spec, dict) else {"share": spec} for path, spec in budgets.items()}
    return BudgetTree(Budget(path, **{"share": 1, **spec}) for path, spec in fields.items())


def job(name, budget, gpus, min_runtime, at=0, duration=ENDLESS, nodes=1, user=None, pool="h100", **more):
    return SimJob(name, at, budget, user or budget, pool, nodes, gpus, duration, min_runtime, **more)


def many(count, name, *args, **kwargs):
    return [job(f"{name}{i}", *args, **kwargs) for i in range(count)]


def busy_days(random, nodes):
    """Two days of every kind of job for BRANCHES, more than that many nodes can take."""

    def one(i):
        gang = random.random() < 0.1
        return job(
            f"j{i}",
            random.choice(["a/x", "a/y", "b", "c"]),
            8 if gang else random.choice([1, 1, 2, 3, 4, 8]),
            random.choice([0, 15 * MINUTE, HOUR, 4 * HOUR, 8 * HOUR]),
            at=random.randrange(2 * DAY),
            duration=random.randrange(MINUTE, 12 * HOUR),
            nodes=random.randint(2, nodes) if gang else 1,
            user=random.choice(["ann", "bob", "cy"]),
            priority=random.choice([0, 0, 1]),
        )

    return [one(i) for i in range(25 * nodes)]


def scenario(nodes, jobs, until, budgets=HALVES, faults=(), policy=None, stop_time=STOP):
    """`nodes` is a count, or a count for each pool."""
    counts = nodes if isinstance(nodes, dict) else {"h100": nodes}
    return Scenario(
        name="situation",
        nodes=tuple(SimNode(f"{pool}-{i}", pool, 8) for pool, count in counts.items() for i in range(count)),
        budgets=tree(budgets),
        policy=policy or Policy(),
        jobs=tuple(sorted(jobs, key=lambda job: job.submit)),
        faults=tuple(sorted(faults, key=lambda fault: fault.at)),
        until=until,
        stop_time=stop_time,
        restart_time=2 * MINUTE,
    )


def simulate(*args, on_step=None, **kwargs):
    """Takes the arguments of `scenario`, and fails if the schedule breaks a rule."""
    played = scenario(*args, **kwargs)
    history = Simulation(played).run(on_step)
    assert not (broken := list(violations(played, history))), broken[:5]
    return Schedule(history)


class Schedule:
    def __init__(self, history):
        self.jobs = {job.id: job for job in history.jobs}

    def attempts(self, name):
        return self.jobs[name].attempts

    def start(self, name):
        return min((attempt.start for attempt in self.attempts(name)), default=inf)

    def stopped(self, before=inf):
        """The names of the jobs that were told to stop, once for each time."""
        notices = [(job.id, attempt.notice) for job in self.jobs.values() for attempt in job.attempts]
        return sorted(name for name, notice in notices if notice is not None and notice < before)

    def lost(self, name):
        """The work that stops threw away."""
        return sum(max(a.notice - a.work_to, 0) for a in self.attempts(name) if a.notice is not None)

    def mean_gpus(self, start, end, **match):
        """Held over that span by the jobs that match, as in `budget="a"`."""
        jobs = [job for job in self.jobs.values() if all(getattr(job, key) == match[key] for key in match)]
        held = sum(job.size * max(0, min(end, a.end) - max(start, a.start)) for job in jobs for a in job.attempts)
        return held / (end - start)
