"""Makes one scenario of what the files hold, and says what it had to assume."""

from collections import Counter
from math import ceil
from operator import attrgetter

from fairgpu.core.policy import Policy
from fairgpu.errors import BadInput
from fairgpu.importers.cluster import Cluster
from fairgpu.importers.join_runs import Job
from fairgpu.importers.records import OTHER_TYPE, ROUNDED, TOO_LARGE, UNMEASURED, Run
from fairgpu.sim.habits import MIXED, Chooser, chooser
from fairgpu.sim.scenario import Scenario, SimJob
from fairgpu.slurm.account_tree import Account, Budgets
from fairgpu.units import DAY, HOUR, LONGEST, MINUTE, SECOND, count, format_duration, parse_saves

POLICY = Policy()
USUAL_MIN_RUNTIME = HOUR  # as for a job that is submitted without one
STOP_TIME, RESTART_TIME = 10 * SECOND, 2 * MINUTE
NOBODY = "default"


def budgets_alone(accounts: list[Account], cluster: Cluster, sized: bool, assumed: list[str]) -> Scenario:
    budgets = Budgets(accounts, {}, cluster.gpus if sized else None, assumed)
    return Scenario("", cluster.nodes(), budgets.tree, POLICY, (), (), 30 * DAY, 0, STOP_TIME, RESTART_TIME)


def assemble(jobs: list[Job], accounts: list[Account], cluster: Cluster, saves: str, assumed: list[str]) -> Scenario:
    placed = sorted(_place(jobs, cluster, assumed), key=attrgetter("submit"))
    largest: Counter[str] = Counter()
    for job in placed:
        name = _account(job.last)
        largest[name] = max(largest[name], ceil(job.nodes * job.gpus))
    budgets = Budgets(accounts, largest, cluster.gpus, assumed)
    _explain([job.last for job in placed], assumed)
    measure_from, until = _period(placed, assumed)
    assumed.append(_explain_saves([job.last for job in placed], saves))
    choose = chooser(saves)
    sim_jobs = tuple(_sim_job(job, placed[0].submit, budgets, choose) for job in placed)
    return Scenario(
        "", cluster.nodes(), budgets.tree, POLICY, sim_jobs, (), until, measure_from, STOP_TIME, RESTART_TIME
    )


def _place(jobs: list[Job], cluster: Cluster, assumed: list[str]) -> list[Job]:
    placed, respread = [], 0
    for job in jobs:
        run = job.last
        if not (place := cluster.place(run.gpus, run.nodes, run.gpu_type, run.partition)):
            for run in job.runs:
                run.skip(TOO_LARGE, f"it has {count(run.gpus, 'GPU')}")
            continue
        job.pool, job.nodes, job.gpus = place
        placed.append(job)
        if job.nodes * job.gpus != run.gpus:
            run.adjust(ROUNDED, job.work)
        if cluster.lacks(run.gpu_type):
            run.adjust(OTHER_TYPE, job.work)
        respread += job.nodes != (run.nodes or 1)
    if not placed:
        raise BadInput(f"no job fits on {cluster}: give a larger cluster")
    if respread:
        assumed.append(f"Sizes: {count(respread, 'job')} spread evenly over the fewest nodes that hold the GPUs.")
    return placed


def _account(run: Run) -> str:
    return run.account or run.user or NOBODY


def _sim_job(job: Job, zero: int, budgets: Budgets, choose: Chooser) -> SimJob:
    run, nodes, gpus = job.last, job.nodes, job.gpus
    account = _account(run)
    duration = min(round(job.work / (nodes * gpus)), LONGEST)
    min_runtime = USUAL_MIN_RUNTIME if run.limit is None else min(run.limit, POLICY.max_min_runtime)
    budget, user, tag = budgets.path(account), run.user or account, run.tag or _tag(nodes, min_runtime)
    saves = parse_saves(run.saves) if run.saves else choose(ceil(nodes * gpus), duration)
    return SimJob(
        job.id, job.submit - zero, budget, user, job.pool, nodes, gpus, duration, min_runtime, tag, saves=saves
    )


def _tag(nodes: int, min_runtime: int) -> str:
    if nodes > 1:
        return "multi-node"
    return "debug" if 0 < min_runtime <= POLICY.debug_runtime else "single-node"


def _explain(runs: list[Run], assumed: list[str]) -> None:
    if unowned := sum(not run.account for run in runs):
        assumed.append(f"No account: {count(unowned, 'job')}, charged to a budget named after the user, or {NOBODY!r}.")
    if nameless := sum(not run.user for run in runs):
        assumed.append(f"No user: {count(nameless, 'job')}, given one user for each budget.")
    cap, usual, debug = map(format_duration, (POLICY.max_min_runtime, USUAL_MIN_RUNTIME, POLICY.debug_runtime))
    unlimited = sum(run.limit is None for run in runs)
    assumed.append(
        f"Minimum runtimes: each job's time limit or min_runtime, up to {cap}"
        + (f"; {usual} for the {count(unlimited, 'job')} without a limit" if unlimited else "")
        + ". How long a job really ran plays no part."
    )
    if not all(run.tag for run in runs):
        assumed.append(f"Tags: 'multi-node'; 'debug' for one node and a limit of at most {debug}; or 'single-node'.")


def _explain_saves(runs: list[Run], saves: str) -> str:
    if not (unknown := sum(not run.saves for run in runs)):
        return "Saving: as in each job's row."
    habit = {
        "never": "never to save, so a stop destroys all that an attempt has done",
        "notice": "to save when told to stop, which few unchanged scripts do",
        MIXED: "to have a made-up mix of habits, in which larger jobs save more",
    }.get(saves, f"to save every {saves}")
    return (
        f"Saving: the history does not say when work is saved for {count(unknown, 'job')}, assumed {habit}. "
        "To assume otherwise, give --saves with notice, a duration, never or mixed."
    )


def _period(jobs: list[Job], assumed: list[str]) -> tuple[int, int]:
    """The period to measure. It leaves out an export's first and last days, which hold only a few long jobs."""
    first, last = jobs[0], jobs[-1]
    if last.submit - first.submit > LONGEST - 2 * DAY:
        apart = f"more than {format_duration(LONGEST)} before job {last.id!r}: check their dates"
        raise first.runs[0].source.error(first.runs[0].line, f"job {first.id!r} is submitted {apart}")
    ends = [max(job.last.ends, job.submit) - first.submit for job in jobs]
    submits = last.submit - first.submit
    measure_from = min(*ends, submits) // DAY * DAY
    until = max(ceil(min(max(ends), submits + DAY) / HOUR) * HOUR, measure_from + HOUR)
    for run in (run for job in jobs for run in job.runs):
        inside = min(run.ends, first.submit + until) - max(run.begins, first.submit + measure_from)
        if outside := run.work - run.gpus * max(inside, 0):
            run.adjust(UNMEASURED, outside)
    start = f"{format_duration(measure_from)} later, when jobs begin to end," if measure_from else "then"
    assumed.append(
        f"Period: time 0 is the first submission. Figures count from {start} until {format_duration(until)}: "
        "the last job's end, or a day after the last submission if that is sooner."
    )
    stop, restart = format_duration(STOP_TIME), format_duration(RESTART_TIME)
    assumed.append(f"Preemption: every job takes {stop} to stop and {restart} to restart.")
    return measure_from, until
