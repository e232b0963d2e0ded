"""Refuses jobs that could never run, and budget trees under which an existing job could not run."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from fairgpu.core.books.pool import Pool
from fairgpu.core.budgets import BudgetTree
from fairgpu.core.model import Job
from fairgpu.core.policy import Policy
from fairgpu.errors import BadInput, did_you_mean
from fairgpu.spec import Request, Resources
from fairgpu.units import WHOLE, count, format_duration, format_size


def check_request(request: Request, policy: Policy, tree: BudgetTree, pools: Mapping[str, Pool]) -> None:
    _check_budget(request, tree)
    if request.min_runtime > policy.max_min_runtime:
        raise BadInput(
            f"a minimum runtime of {format_duration(request.min_runtime)} is above the cap of "
            f"{format_duration(policy.max_min_runtime)}. Ask for less: a job keeps running after its minimum "
            "runtime until others need its GPUs"
        )
    if request.timeout is not None and request.min_runtime > request.timeout:
        raise BadInput(
            f"the minimum runtime, {format_duration(request.min_runtime)}, is longer than the timeout, "
            f"{format_duration(request.timeout)}: lower the one or raise the other"
        )
    for name in request.pools or [request.pool]:
        _check_pool(replace(request, pool=name) if request.pools else request, pools)


def _check_pool(request: Request, pools: Mapping[str, Pool]) -> None:
    if request.pool not in pools:
        raise BadInput(f"there is no pool {request.pool!r}. {did_you_mean(request.pool, list(pools))}")
    if not could_fit(request.nodes, request.each, pools[request.pool]):
        nodes = pools[request.pool].nodes.values()
        largest = max((node.installed for node in nodes), default=Resources())
        raise BadInput(
            f"this job can never fit: it needs {count(request.nodes, 'node')} with {describe(request.each)}, but pool "
            f"{request.pool!r} has {count(len(nodes), 'node')} with at most {describe(largest)}. Ask for less"
        )


def could_fit(nodes: int, each: Resources, pool: Pool) -> bool:
    """Whether the pool could hold such a job if it were empty of everyone's work and every node were in service."""
    return (
        pool.room.suitable_nodes(each) >= nodes or sum(n.installed.covers(each) for n in pool.nodes.values()) >= nodes
    )


def check_tree(tree: BudgetTree, jobs: Iterable[Job]) -> None:
    checked = set()
    for job in jobs:
        if job.watched or job.barred is not None or (job.reported and job.attempt):
            continue  # These need not have been admitted.
        if (case := (job.request.budget, job.request.centigpus)) in checked:
            continue
        checked.add(case)
        try:
            _check_budget(job.request, tree)
        except BadInput as error:
            raise BadInput(
                f"job {job.id} is charged to {job.request.budget!r} and could not run after this change ({error}). "
                "Wait for that budget's jobs, or cancel them"
            ) from None


def _check_budget(request: Request, tree: BudgetTree) -> None:
    for budget in tree.lineage(request.budget):
        if budget.max_gpus is not None and request.size > budget.max_gpus:
            raise BadInput(f"budget {budget.path!r} may hold {count(budget.max_gpus, 'GPU')}, not {request.size}")
    if tree.children(request.budget):
        leaves = [leaf.path for leaf in tree.leaves() if leaf.path.startswith(request.budget + "/")]
        raise BadInput(
            f"budget {request.budget!r} is divided: charge one of its parts, such as {', '.join(leaves[:5])}"
        )


def describe(resources: Resources) -> str:
    parts = [count(resources.centigpus / WHOLE, "GPU")]
    if resources.millicpus:
        parts.append(count(resources.millicpus / 1000, "CPU"))
    if resources.memory:
        parts.append(f"{format_size(resources.memory)} of memory")
    return ", ".join(parts)
