"""How things stand, for Prometheus. It runs on the controller's thread, so it counts like jobs a line at a time."""

from collections import Counter, defaultdict
from operator import attrgetter
from typing import get_args

from fairgpu import wire
from fairgpu.controller import nodes
from fairgpu.controller.lab import LabView
from fairgpu.core.books.pool import Pool
from fairgpu.health.repair_rules import Step
from fairgpu.units import SECOND, WHOLE

# Each name, with its labels and its meaning.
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
Gauges = defaultdict[str, defaultdict[tuple[str, ...], float]]  # values by name, then by labels


def empty() -> Gauges:
    return defaultdict(lambda: defaultdict(float))


def read(lab: LabView) -> Gauges:
    gauges, scheduler = empty(), lab.scheduler
    gauges["leader"][()], gauges["paused"][()] = 1, scheduler.paused is not None
    steps = Counter(repair.step for repair in lab.repairs.values())
    for step in (Step.WAITING, Step.DRAINING, Step.REPAIRING, Step.CHECKING, Step.ESCALATED):
        gauges["open_repairs"][step,] = steps[step]
    for pool in scheduler.pools.values():
        _read_nodes(gauges, lab, pool)
        _read_budgets(gauges, pool, scheduler.now)
        _read_jobs(gauges, pool, scheduler.now)
    for name in ("queued_gpus", "held_gpus"):  # they were added up in centigpus, to be exact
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
    """Only leaves, so that a sum counts nothing twice."""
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
        gauges["held_gpus"][pool.name, attempt.job.request.budget, _funding(attempt.funded)] += attempt.centigpus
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
