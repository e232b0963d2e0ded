"""Refuses jobs that could never run, and budget trees under which an existing job could not run."""

from collections.abc import Iterable, Mapping

from fairgpu.core.books.pool import Pool
from fairgpu.core.budgets import BudgetTree
from fairgpu.core.constraints import allowed_among, count_covering
from fairgpu.core.model import Job
from fairgpu.core.parts import scatter
from fairgpu.core.policy import Policy
from fairgpu.errors import BadInput, did_you_mean
from fairgpu.spec import Request, Resources
from fairgpu.text import some
from fairgpu.units import WHOLE, count, format_duration, format_size, from_centigpus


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
    for name in (names := request.pools or (request.pool,)):
        if name not in pools:
            raise BadInput(f"there is no pool {name!r}. {did_you_mean(name, list(pools))}")
    _check_fit(request, [pools[name] for name in names])


def _check_fit(request: Request, pools: list[Pool]) -> None:
    """A job must fit in each of its pools, unless it names nodes, which may well rule some pools out."""
    required, too_small = request.including, [pool for pool in pools if not could_fit(request, pool)]
    if len(required) > request.nodes:
        raise _never(f"it must have {some(sorted(required))}, but asks for {count(request.nodes, 'node')}. Name fewer")
    if request.within is not None and (barred := required - request.within):
        raise _never(f"it must have {some(sorted(barred))}, which its other constraints rule out. Drop one of them")
    if not too_small or (request.has_constraints and len(too_small) < len(pools)):
        return
    # The pool that has most of what the job names is the one that its owner had in mind.
    pool = max(too_small, key=lambda pool: len(pool.nodes.keys() & (required or request.allowed or ())))
    if absent := required - pool.nodes.keys():
        raise _never(f"it must have {some(sorted(absent))}, which pool {pool.name!r} lacks. Name nodes of one pool")
    if small := [pool.nodes[name] for name in sorted(required) if not pool.nodes[name].installed.covers(request.each)]:
        has = f"{small[0].name}, which it must have, has {describe(small[0].installed)}"
        raise _never(f"it needs {describe(request.each)} on each node, but {has}. Ask for less, or name another node")
    nodes = allowed_among(request, list(pool.nodes.values()))
    largest = describe(max((node.installed for node in nodes), default=Resources()))
    needs = f"it needs {count(request.nodes, 'node')} with {describe(request.each)}"
    if len(nodes) == len(pool.nodes):
        raise _never(
            f"{needs}, but pool {pool.name!r} has {count(len(nodes), 'node')} with at most {largest}. Ask for less"
        )
    left = f"{count(len(nodes), 'node')} with at most {largest}" if nodes else "no node"
    raise _never(f"{needs}, but its constraints leave {left} in pool {pool.name!r}. Ask for less, or allow more nodes")


def _never(why: str) -> BadInput:
    return BadInput(f"this job can never fit: {why}")


def could_fit(request: Request, pool: Pool) -> bool:
    """Whether the pool could hold the job if it were empty of everyone's work and every node were in service."""
    each, required = request.each, request.including
    if pool.suitable_nodes(request) >= request.nodes:
        return True
    if request.parts:
        nodes = sorted(pool.nodes.values(), key=lambda node: node.installed)
        if scatter(request.parts, nodes, lambda node, amount: node.installed.covers(amount)):
            return True
    if required and count_covering(pool.scopes.of(required).installed, each) < len(required):
        return False
    if request.allowed is None:
        return sum(node.installed.covers(each) for node in pool.nodes.values()) >= request.nodes
    return count_covering(pool.scopes.of(request.allowed).installed, each) >= request.nodes


def check_tree(tree: BudgetTree, jobs: Iterable[Job]) -> None:
    checked = set()
    for job in jobs:
        if job.reported:
            continue  # Its engine may drop its account at any time. The job is then barred before the next plan.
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
    size = from_centigpus(request.least_centigpus)
    for budget in tree.lineage(request.budget):
        if budget.max_gpus is not None and size > budget.max_gpus:
            raise BadInput(f"budget {budget.path!r} may hold {count(budget.max_gpus, 'GPU')}, not {size}")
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
