"""A copy of the nodes and the queue at one moment. To spare the controller's thread, all counting is done later."""

from collections import Counter
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Literal, NamedTuple, get_args

from fastapi import Request

from fairgpu import wire
from fairgpu.api.bridge import Bridge
from fairgpu.controller import nodes
from fairgpu.controller.jobs import job_views
from fairgpu.controller.lab import LabView
from fairgpu.core.budgets import BudgetTree
from fairgpu.core.model import Attempt
from fairgpu.figures.teams import MAX_TEAMS, overall_claims
from fairgpu.slurm.accounts import ROOT
from fairgpu.store.records import JobRecord
from fairgpu.units import from_centigpus
from fairgpu.web.cache import cached

Hold = Literal["protected", "unprotected", "watched", "spare"]
_budget_and_size = attrgetter("job.request.budget", "job.request.centigpus")


class Holder(NamedTuple):
    record: JobRecord
    attempt: Attempt  # This is a copy, since an engine may change what the attempt holds.
    hold: Hold


class Team(NamedTuple):
    """A budget at the top of the tree, and its GPUs now."""

    path: str
    paint: str
    claim: float
    held: dict[Hold, float]
    queued: float


@dataclass(frozen=True, eq=False)
class ClusterState:
    """The job records are not copies, so read only their fields that never change: id, name and request."""

    tree: BudgetTree
    paused: str | None
    nodes: list[wire.Node]
    holders: list[Holder]
    watched: list[JobRecord]  # These are among the ineligible, but their engine may start them.
    queues: list[list[JobRecord]]  # There is one for each pool, in the order of service.
    ineligible: list[
        JobRecord
    ]  # These are held, or wait for a dependency or for their array's limit, or are only watched.

    @cached_property
    def queued(self) -> list[JobRecord]:
        return [record for queue in self.queues for record in queue]

    @cached_property
    def waiting(self) -> list[JobRecord]:
        return self.queued + self.ineligible

    @cached_property
    def wanting(self) -> list[JobRecord]:
        """The jobs that wait only for GPUs, whether in our queue or in their engine's."""
        return self.queued + self.watched

    @cached_property
    def places(self) -> dict[int, int]:
        return {record.job.id: place for queue in self.queues for place, record in enumerate(queue, 1)}

    @cached_property
    def pools(self) -> Counter[str]:
        """The number of GPUs installed in each pool."""
        gpus: Counter[str] = Counter()
        for node in self.nodes:
            gpus[node["pool"]] += node["gpus"]
        return gpus

    @cached_property
    def teams(self) -> dict[str, Team]:
        """The top-level budgets, with the largest claim first."""
        claims = {path: claim for path, claim in overall_claims(self.tree, self.pools).items() if "/" not in path}
        largest = sorted(claims, key=lambda path: -claims[path])
        # Colours follow the tree's order, so that a change of shares seldom changes them.
        paints = {path: f"series-{n}" for n, path in enumerate(p for p in claims if p in largest[:MAX_TEAMS])}
        held: dict[str, Counter[Hold]] = {}
        for holder in self.holders:
            budget, size = holder.attempt.budget, holder.attempt.centigpus
            held.setdefault(budget.partition("/")[0], Counter())[holder.hold] += size
        queued: Counter[str] = Counter()
        for (budget, size), jobs in Counter(map(_budget_and_size, self.wanting)).items():
            queued[budget.partition("/")[0]] += size * jobs
        return {
            path: Team(
                path,
                paints.get(path, "others"),
                claims.get(path, 0),
                {hold: from_centigpus(held.get(path, Counter())[hold]) for hold in get_args(Hold)},
                from_centigpus(queued[path]),
            )
            for path in (*largest, *held)
            if path != ROOT or claims.get(path) or path in held or queued[path]  # Every Slurm has this account.
        }

    @cached_property
    def users(self) -> list[str]:
        return sorted({record.job.request.user for record in (*self.waiting, *(h.record for h in self.holders))})

    @property
    def legend(self) -> list[tuple[str, str]]:
        labels = {team.paint: "Other teams" if team.paint == "others" else path for path, team in self.teams.items()}
        return [(label, paint) for paint, label in labels.items()]

    def paint(self, budget: str) -> str:
        team = self.teams.get(budget.partition("/")[0])
        return team.paint if team else "others"


async def current(request: Request, server: Bridge) -> ClusterState:
    return await cached(request, "cluster", lambda: server.read(_take))


def _take(lab: LabView) -> ClusterState:
    scheduler, now = lab.scheduler, lab.scheduler.now
    attempts = {attempt for node in scheduler.nodes.values() for attempt in node.attempts}
    ineligible = [lab.jobs[job.id] for job in job_views.ineligible(lab.jobs)]
    return ClusterState(
        tree=scheduler.tree,
        paused=scheduler.paused,
        nodes=[nodes.view(lab, name) for name in lab.nodes],
        holders=[Holder(lab.jobs[attempt.job.id], copy(attempt), _hold(attempt, now)) for attempt in attempts],
        queues=[[lab.jobs[job.id] for job in pool.queue_order(now)] for pool in scheduler.pools.values()],
        watched=[record for record in ineligible if record.job.watched and not record.job.ineligible],
        ineligible=ineligible,
    )


def _hold(attempt: Attempt, now: int) -> Hold:
    if not attempt.funded:
        return "spare"
    if attempt.job.watched:
        return "watched"
    return "protected" if attempt.staying and attempt.preemptible_at(now) > now else "unprotected"
