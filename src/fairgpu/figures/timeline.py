"""Who held the GPUs, step by step through the period."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil

from fairgpu.figures.history import History, Span
from fairgpu.figures.score import out_of_service
from fairgpu.figures.series import gpu_time_by_step
from fairgpu.figures.teams import MAX_TEAMS, teams_of
from fairgpu.units import DAY, HOUR, MINUTE, SECOND

MAX_STEPS = 150
_STEPS = (SECOND, 10 * SECOND, *(n * MINUTE for n in (1, 5, 15, 30)), *(n * HOUR for n in (1, 2, 4, 6, 12)))


@dataclass(frozen=True, slots=True)
class Timeline:
    """Each list has the mean number of GPUs in each step. The last step may be shorter."""

    since: int
    until: int
    step: int
    teams: dict[str, list[float]]  # Only funded work counts towards a team.
    other_teams: list[float]
    spare: list[float]
    available: list[float]


def timeline(history: History) -> Timeline:
    since, until = history.since, history.until
    least = (until - since) / MAX_STEPS
    step = next((step for step in _STEPS if step >= least), ceil(least / DAY) * DAY)

    def means(spans: Iterable[Span]) -> list[float]:
        totals = gpu_time_by_step(spans, since, until, step)
        return [total / min(step, until - since - i * step) for i, total in enumerate(totals)]

    teams = _teams(history)
    funded: defaultdict[str | None, list[Span]] = defaultdict(list)
    spare = []
    for job in history.jobs:
        for attempt in job.attempts:
            funded[teams.get(job.budget)].append(Span(attempt.start, attempt.funded_to, job.size))
            spare.append(Span(attempt.funded_to, attempt.end, job.size))
    return Timeline(
        since,
        until,
        step,
        teams={team: means(funded[team]) for team in dict.fromkeys(teams.values())},
        other_teams=means(funded[None]),
        spare=means(spare),
        available=[history.gpus - gpus for gpus in means(out_of_service(history))],
    )


def _teams(history: History) -> dict[str, str]:
    """Maps leaves to their teams, for the teams that ask for most.

    Teams are chosen by the work that they offer and not by what they get, so every policy's chart has the same ones.
    """
    depth = teams_of(history.budgets)[0].count("/") + 1
    team_of = {leaf.path: "/".join(leaf.path.split("/")[:depth]) for leaf in history.budgets.leaves()}
    offered: Counter[str] = Counter()
    for job in history.jobs:
        if job.funded:
            offered[team_of[job.budget]] += round(job.size * job.duration)
    largest = dict(offered.most_common(MAX_TEAMS))
    return {leaf: team for leaf, team in team_of.items() if team in largest}
