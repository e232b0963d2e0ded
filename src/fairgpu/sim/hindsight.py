"""Sets what really happened beside replays of the same work.

One replay is under a model of Slurm's own rules. How far that is from the truth shows how far to trust the others.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fairgpu import wire
from fairgpu.figures.history import History, JobRecord
from fairgpu.figures.score import score, wait, work_lost
from fairgpu.figures.tally import delivered, is_wasteful, spread
from fairgpu.figures.teams import teams_of
from fairgpu.sim.engine import Simulation
from fairgpu.sim.policies import POLICIES
from fairgpu.sim.scenario import Scenario
from fairgpu.units import AT_NOTICE, HOUR, SECOND, amount, count, format_duration, percentage

FEW_JOBS = 100
Name = Literal["real", "fair-tree", "fairgpu", "saving"]
TITLES: dict[Name, str] = {
    "real": "Really",
    "fair-tree": "Slurm, modelled",
    "fairgpu": "fairgpu",
    "saving": "If all saved",
}


@dataclass(frozen=True, slots=True)
class Past:
    scenario: Scenario
    real: History
    since: str  # These are the dates of the measured period.
    until: str
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()


def look_back(past: Past, on_progress: Callable[[float], None] = lambda _: None) -> wire.Hindsight:
    scenario = past.scenario
    saving = replace(scenario, jobs=tuple(replace(job, saves=AT_NOTICE) for job in scenario.jobs))

    def play(number: int, name: Name, which: Scenario, policy: str) -> wire.Schedule:
        simulation = Simulation(which, POLICIES[policy].planner)
        return _schedule(name, simulation.run(lambda now: on_progress((number + now.scheduler.now / which.until) / 3)))

    real = _schedule("real", past.real)
    model, ours = play(0, "fair-tree", scenario, "fair-tree"), play(1, "fairgpu", scenario, "fairgpu")
    best = play(2, "saving", saving, "fairgpu")
    ran = (job for job, really in zip(scenario.jobs, past.real.jobs, strict=True) if really.attempts)
    work = [(job.nodes * job.gpus * job.duration, job.saves is None) for job in ran]
    unsaving = sum(size for size, never in work if never) / sum(size for size, _ in work)
    jobs = sum(job.end is None or job.end > past.real.since for job in past.real.jobs)
    period = format_duration(scenario.until - scenario.measure_from)
    warm_up = f", after {format_duration(scenario.measure_from)} of warm-up" if scenario.measure_from else ""
    return wire.Hindsight(
        since=past.since,
        until=past.until,
        jobs=jobs,
        unsaving=unsaving,
        summary=list(_summary(real, model, ours, best, unsaving)),
        schedules=[real, model, ours, best],
        warnings=[*past.warnings, *_warnings(real, model, ours, jobs)],
        assumptions=[
            f"The last {period} ({count(jobs, 'job')}) replayed on today's nodes and budgets{warm_up}.",
            f"'{TITLES['fair-tree']}' replays them under Fair Tree and backfill. Where it differs from what really "
            "happened, the cause is what no replay knows: settings, limits, CPUs, memory, constraints and outages.",
            f"'{TITLES['fairgpu']}' takes jobs as they are: one that has neither said nor shown that it saves loses "
            f"all its work at a stop. '{TITLES['saving']}' is the best case, in which every job saves when told to.",
            f"A stop takes {format_duration(scenario.stop_time)}, and a restart "
            f"{format_duration(scenario.restart_time)}. Every stopped job is assumed to be requeued.",
            "Each job that ran needs only the work that it really did, and arrives when it was really free to start. "
            "So a replay shows who would have waited, but not the further work that people would have submitted.",
            *past.notes,
        ],
    )


def _schedule(name: Name, history: History) -> wire.Schedule:
    figures = score(history)
    recent = [job for job in history.jobs if job.submit >= history.since]
    finishes = sorted((history.until if job.end is None else job.end) - job.submit for job in recent)
    losses = [work_lost(job, history) for job in history.jobs]
    teams = teams_of(history.budgets)

    def team_of(budget: str) -> str:
        return "/".join(budget.split("/")[: teams[0].count("/") + 1])

    members: defaultdict[str, list[JobRecord]] = defaultdict(list)
    for job in recent:
        members[team_of(job.budget)].append(job)

    def team(path: str) -> wire.Team:
        leaves = [delivery for leaf, delivery in figures["budgets"].items() if team_of(leaf) == path]
        owed = sum(leaf["owed"] for leaf in leaves)
        return wire.Team(
            owed=owed,
            received=sum(leaf["received"] for leaf in leaves),
            delivered=delivered(leaves) if owed else None,
            lost_gpu_hours=sum(leaf["lost_funded"] + leaf["lost_spare"] for leaf in leaves),
            wait=spread(sorted(wait(job, history) for job in members[path])) if members[path] else None,
        )

    return wire.Schedule(
        name=name,
        title=TITLES[name],
        delivered=figures["delivered"],
        delivered_worst=figures["delivered_worst"],
        occupancy=figures["occupancy"],
        goodput=figures["goodput"],
        lost_gpu_hours=sum(losses) / HOUR,
        preemptions=figures["preemptions"],
        jobs_that_lost_work=sum(map(bool, losses)),
        wait=figures["wait"],
        finish=spread(finishes) if finishes else None,
        teams={path: team(path) for path in teams},
    )


def _summary(
    real: wire.Schedule, model: wire.Schedule, ours: wire.Schedule, best: wire.Schedule, unsaving: float
) -> Iterator[str]:
    """Each claim comes with the model's figure, since any replay looks better than a real cluster."""

    def replayed(show: Callable[[wire.Schedule], str]) -> str:
        return f"Replayed, that is {show(ours)} under fairgpu, and {show(model)} under a model of Slurm."

    def share(schedule: wire.Schedule) -> str:
        return percentage(schedule["delivered"])

    yield f"Budgets really received {share(real)} of what they were owed. {replayed(share)}"
    if "all" in real["wait"]:
        yield f"Nine jobs in ten really started within {_p90(real)}. {replayed(_p90)}"
    if unsaving:
        lost = f"{amount(ours['lost_gpu_hours'])} GPU-hours of {count(ours['jobs_that_lost_work'], 'job')}"
        yield (
            f"Jobs that are not known to save did {unsaving:.0%} of the work. fairgpu avoids stopping them, "
            + (f"but would have thrown away {lost}" if ours["lost_gpu_hours"] else "and would have lost none of it")
            + (f". If all saved, nine in ten would start within {_p90(best)}." if "all" in best["wait"] else ".")
        )


def _p90(schedule: wire.Schedule) -> str:
    return format_duration(schedule["wait"]["all"]["p90"] * SECOND)


def _warnings(real: wire.Schedule, model: wire.Schedule, ours: wire.Schedule, jobs: int) -> Iterator[str]:
    if jobs < FEW_JOBS:
        yield f"There is little history, only {count(jobs, 'job')}: take this as a rough guide."
    if "all" in real["wait"]:
        short, long = sorted(each["wait"]["all"]["p90"] for each in (real, model))
        if long > 2 * short + 600 or abs(real["delivered"] - model["delivered"]) > 0.05:
            yield (
                "The model of Slurm is far from what really happened, so the difference is not all fairgpu's doing. "
                f"Compare '{ours['title']}' with '{model['title']}' too."
            )
    for path, team in ours["teams"].items():
        if team["received"] and is_wasteful(team["lost_gpu_hours"], team["received"]):
            yield f"Stops would throw away {amount(team['lost_gpu_hours'])} GPU-hours of {path}, unless it saves."
