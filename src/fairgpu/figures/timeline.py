"""Who held the GPUs, step by step through the period."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from math import ceil

from fairgpu.figures.history import History, Span
from fairgpu.figures.score import out_of_service
from fairgpu.figures.series import gpu_time_by_step
from fairgpu.figures.teams import MAX_TEAMS, teams_of
from fairgpu.units import DAY, HOUR, MINUTE, SECOND

MAX_STEPS = 150
_STEPS = (SECOND, 10 * SECOND, *(n * MINUTE for n in (1, 5, 15, 30)), *(n * HOUR for n in (1, 2, 4, 6, 12)))


class Timeline:
    """Each list has the mean number of GPUs in each step. The last step may be shorter."""

    def __init__(self, history: History) -> None:
        self.since, self.until = history.since, history.until
        least = (self.until - self.since) / MAX_STEPS
        self.step = next((step for step in _STEPS if step >= least), ceil(least / DAY) * DAY)
        teams, installed = _teams(history), history.pools.total()
        funded: defaultdict[str | None, list[Span]] = defaultdict(list)  # Only funded work counts towards a team.
        spare = []
        for job in history.jobs:
            for attempt in job.attempts:
                funded[teams.get(job.budget)].append(Span(attempt.start, attempt.funded_to, job.size))
                spare.append(Span(attempt.funded_to, attempt.end, job.size))
        self.teams = {team: self._means(funded[team]) for team in dict.fromkeys(teams.values())}
        self.other_teams, self.spare = self._means(funded[None]), self._means(spare)
        self.available = [installed - gpus for gpus in self._means(out_of_service(history))]

    def _means(self, spans: Iterable[Span]) -> list[float]:
        totals = gpu_time_by_step(spans, self.since, self.until, self.step)
        return [total / min(self.step, self.until - self.since - i * self.step) for i, total in enumerate(totals)]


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
