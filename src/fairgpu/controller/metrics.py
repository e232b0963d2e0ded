"""The metrics for Prometheus: gauges that are read on request, and counters that each step adds to.

Gauges are read on the controller's thread, so similar jobs are counted together instead of one by one.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics

from fairgpu import wire
from fairgpu.controller import nodes
from fairgpu.controller.lab import LabView
from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Attempt, Change, Event, Outcome
from fairgpu.health.repair_rules import Repair, Step
from fairgpu.units import SECOND, WHOLE

# Each gauge has its labels and its meaning.
GAUGES = {
    "leader": ("", "1 if this server leads and its scheduler answers."),
    "paused": ("", "1 while scheduling is paused."),
    "nodes": ("pool state", "Nodes in each state."),
    "gpus": ("pool state", "GPUs, by the state of their node."),
    "outsider_gpus": ("pool", "GPUs that are in use outside fairgpu."),
    "open_repairs": ("step", "Repairs that have not ended."),
    "longest_funded_wait_seconds": ("pool", "The longest that a funded job now queued has waited there."),
    "queued_jobs": ("pool budget funding", "Jobs in the queue."),
    "queued_gpus": ("pool budget funding", "The GPUs that they ask for."),
    "held_gpus": ("pool budget funding", "GPUs that jobs hold."),
    "budget_claim_ratio": ("pool budget", "A budget's claim on the pool."),
    "budget_claim_gpu_seconds": ("pool budget", "What that claim comes to over the policy's window."),
    "budget_used_gpu_seconds": ("pool budget", "Funded GPU time held in the window."),
}
Gauges = defaultdict[str, defaultdict[tuple[str, ...], float]]  # The values go by name, and then by labels.


def no_gauges() -> Gauges:
    return defaultdict(lambda: defaultdict(float))


def read_gauges(lab: LabView) -> Gauges:
    gauges, scheduler = no_gauges(), lab.scheduler
    gauges["leader"][()], gauges["paused"][()] = 1, scheduler.paused is not None
    steps = [repair.step for repair in lab.repairs.values()]
    for step in (Step.WAITING, Step.DRAINING, Step.REPAIRING, Step.CHECKING, Step.ESCALATED):
        gauges["open_repairs"][step,] = steps.count(step)
    for pool in scheduler.pools.values():
        _read_nodes(gauges, lab, pool)
        _read_budgets(gauges, pool, scheduler.now)
        _read_jobs(gauges, pool, scheduler.now)
    for name in ("queued_gpus", "held_gpus"):  # These were added up in centigpus, to be exact.
        gauges[name].update({labels: total / WHOLE for labels, total in gauges[name].items()})
    return gauges


def _read_nodes(gauges: Gauges, lab: LabView, pool: Pool) -> None:
    for state in get_args(wire.NodeState):
        gauges["nodes"][pool.name, state] = gauges["gpus"][pool.name, state] = 0
    for node in pool.nodes.values():
        view = nodes.view(lab, node.name)
        gauges["nodes"][pool.name, view["state"]] += 1
        gauges["gpus"][pool.name, view["state"]] += view["gpus"]
        gauges["outsider_gpus"][pool.name,] += view["taken_gpus"]


def _read_budgets(gauges: Gauges, pool: Pool, now: int) -> None:
    """Only leaf budgets are shown, so that a sum counts nothing twice."""
    capacity = pool.capacity.total(now)
    for leaf in pool.tree.leaves():
        account, labels = pool.ledger.budget(leaf.path), (pool.name, leaf.path)
        gauges["budget_claim_ratio"][labels] = account.claim
        gauges["budget_claim_gpu_seconds"][labels] = account.claim * capacity / SECOND
        gauges["budget_used_gpu_seconds"][labels] = account.used.total(now) / (WHOLE * SECOND)
        for name in ("queued_jobs", "queued_gpus", "held_gpus"):
            gauges[name][*labels, "funded"] = gauges[name][*labels, "spare"] = 0


def _read_jobs(gauges: Gauges, pool: Pool, now: int) -> None:
    for attempt in {attempt for node in pool.nodes.values() for attempt in node.attempts}:
        gauges["held_gpus"][pool.name, attempt.budget, _funding(attempt.funded)] += attempt.centigpus
    oldest = now
    lines = [line.jobs for line in set(pool.queue.line_of.values()) if not line.jobs[0].proxy_for]
    for alike in [*lines, *([held.job] for held in pool.reservations)]:
        labels = pool.name, alike[0].request.budget, _funding(alike[0].funded)
        gauges["queued_jobs"][labels] += len(alike)
        gauges["queued_gpus"][labels] += len(alike) * alike[0].request.centigpus
        if alike[0].funded:
            oldest = min(oldest, *map(attrgetter("queued_at"), alike))
    gauges["longest_funded_wait_seconds"][pool.name,] = (now - oldest) / SECOND


def _funding(funded: bool) -> str:
    return "funded" if funded else "spare"


_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_PREEMPTIONS = {Outcome.PREEMPTED: "job", Outcome.DRAINED: "drain"}


class StepMetrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = ours = CollectorRegistry()
        self._steps = Histogram("fairgpu_step_seconds", "How long each step took.", buckets=_SECONDS, registry=ours)
        self._failures = Counter("fairgpu_step_failures", "Steps that failed.", registry=ours)
        self._notices = Counter("fairgpu_preemptions", "Notices, for a job or a drain.", ["cause"], registry=ours)
        self._ends = Counter("fairgpu_attempts_ended", "Attempts that ended.", ["outcome"], registry=ours)
        self._repairs = Counter("fairgpu_repairs", "Repairs that ended.", ["needed_person"], registry=ours)
        self._lost = Counter(
            "fairgpu_lost_gpu_seconds",
            "GPU time whose progress a stop threw away.",
            ["pool", "budget", "funding"],
            registry=ours,
        )
        self._committed = time.monotonic()
        age = Gauge("fairgpu_last_commit_age_seconds", "An idle server commits nothing.", registry=ours)
        age.set_function(lambda: time.monotonic() - self._committed)
        # Prometheus sees no increase in a series that first appears at 1.
        ends = [outcome for outcome in Outcome if outcome is not Outcome.RUNNING]
        for counter, values in (
            (self._notices, _PREEMPTIONS.values()),
            (self._ends, ends),
            (self._repairs, ("no", "yes")),
        ):
            for value in values:
                counter.labels(value)

    def expect_losses(self, payers: Iterable[tuple[str, ...]]) -> None:
        """Start a series at 0 for each pool, budget and funding, so that the first loss shows as an increase."""
        for labels in payers:
            self._lost.labels(*labels)

    @contextmanager
    def step(self) -> Iterator[None]:
        with self._steps.time(), self._failures.count_exceptions():
            yield

    def committed(self, events: Iterable[Event], repairs: Iterable[Repair]) -> None:
        self._committed = time.monotonic()
        losers = set()
        for change, _, attempt in events:
            if attempt and attempt.lost and change in (Change.ENDED, Change.RECLASSIFIED):
                losers.add(attempt)
            if attempt and change is Change.STOP and attempt.cause in _PREEMPTIONS:
                self._notices.labels(_PREEMPTIONS[attempt.cause]).inc()
            elif attempt and change is Change.ENDED:
                self._ends.labels(attempt.outcome).inc()
        for attempt in losers:
            self._count_loss(attempt)
        for repair in repairs:
            if repair.drained is not None and repair.ended is not None:
                self._repairs.labels("yes" if repair.needed_person else "no").inc()

    def _count_loss(self, attempt: Attempt) -> None:
        """The lost work lies just before the stop, so an attempt that became spare work lost that part first."""
        stopped = min(moment for moment in (attempt.notice, attempt.end) if moment is not None)
        spare = 0 if attempt.funded else min(attempt.lost, max(stopped - (attempt.demoted or attempt.start), 0))
        for funding, lost in ("funded", attempt.lost - spare), ("spare", spare):
            self._lost.labels(attempt.pool, attempt.budget, funding).inc(lost * attempt.centigpus / (WHOLE * SECOND))
