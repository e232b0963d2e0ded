"""What stands between a queued job and its GPUs, in sentences for `fairgpu why`."""

from collections.abc import Callable, Container, Iterable, Iterator

from fairgpu.core import unsaved
from fairgpu.core.admission import describe
from fairgpu.core.books.pool import Pool
from fairgpu.core.constraints import allowed_among
from fairgpu.core.model import Attempt, Job, NodeState
from fairgpu.core.node import Node
from fairgpu.core.planning.fair_share import FairShare
from fairgpu.core.planning.victims import Minimums
from fairgpu.spec import Resources
from fairgpu.text import some, used_outside
from fairgpu.units import HOUR, WHOLE, amount, count, format_duration, from_centigpus

SHOWN = 3


def fair_share_facts(pool: Pool, job: Job, now: int, spell: Callable[[str, str], str]) -> Iterator[str]:
    """What decides the job's place in the fair-share order. `spell` writes an option as the job's owner would."""
    reserved = job.request.size if job.reservation else 0
    if job.funded and job.request.centigpus and (own := pool.ledger.payer(job.request, True).gpus - reserved):
        yield (
            f"Its owner holds or has reserved {count(own, 'GPU')} in this budget. "
            f"To displace them it would need {spell('--priority', 'set higher')}."
        )
    if not job.funded and job.request.min_runtime:
        spent = any(account.spent for account in pool.ledger.budget(job.request.budget).lineage)
        yield f"It is spare work because {job.request.budget} has {'spent its max_gpu_hours' if spent else 'no share'}."
    window, total = format_duration(pool.policy.window), pool.ledger.funded.used.total(now)
    if not job.funded:
        return
    for budget in reversed(pool.tree.lineage(job.request.budget) if total and job.request.budget in pool.tree else ()):
        used = pool.ledger.budget(budget.path).used.total(now)
        yield (
            f"{budget.path} has a claim to {pool.tree.claim(budget.path, pool.name):.0%} of the pool, and had "
            f"{used / total:.0%} of its funded time in the last {window} ({amount(used / WHOLE / HOUR)} GPU-hours)."
        )
    leaf = pool.ledger.budget(job.request.budget)
    if blocked := leaf.blocked.total(now):
        yield (
            f"Its budget's rank also counts {amount(blocked / WHOLE / HOUR)} GPU-hours that its jobs kept from others "
            "without holding them: through fractions, CPUs or memory, or room that was made for them in vain."
        )
    if (remembered := leaf.past(now) - blocked - leaf.used.total(now)) > 0:
        yield (
            f"Its budget's rank also counts {amount(remembered / WHOLE / HOUR)} GPU-hours for long stretches of "
            f"unsaved work in the last {format_duration(pool.policy.memory)}."
        )
    if unsaved.save_delay(job, pool.policy) > pool.policy.max_min_runtime:
        habit = "is not known to save" if job.saves is None else f"saves only every {format_duration(job.saves)}"
        yield (
            f"It {habit}, so fewer gaps suit it, and its budget ranks lower while it runs. "
            f"If it saves when told to stop, say so with {spell('--saves', 'notice')}."
        )


def holders(pool: Pool, job: Job, now: int) -> Iterator[str]:
    """Who has what the job needs on the nodes that it may use, and what keeps the job from having it."""
    nodes, where = allowed_among(job.request, list(pool.nodes.values())), f"in pool {pool.name}"
    if len(nodes) < len(pool.nodes):
        where = f"on the {count(len(nodes), 'node')} that it may use {where}"
        yield f"Its constraints leave it {some([node.name for node in nodes]) or 'no node'}."
    here = {attempt: None for node in nodes for attempt in node.attempts}
    for node in pool.nodes.values() if len(job.request.including) < job.request.nodes else ():
        if node.name in job.request.including and not node.room.covers(job.request.each):
            yield f"It must have node {node.name}, where there is no room for it."
    yield from _gpus(pool, nodes, where) if job.request.centigpus else _cpus(pool, job, nodes, where)
    if exempt := sum(attempt.centigpus for attempt in pool.exempt if attempt in here):
        yield f"Jobs that fairgpu only watches, and cannot stop, hold {count(from_centigpus(exempt), 'GPU')}."
    ending = (attempt for attempt in pool.protected if attempt in here and not attempt.exempt)
    if protected := [attempt for attempt in ending if attempt.centigpus or not job.request.centigpus]:
        first = min(protected, key=pool.protected.__getitem__)
        left = format_duration(first.protected_until - now)
        yield f"The next protection to end is that of {_name(first)}, in {left}."
    minimums = Minimums(pool.ledger)
    if shielded := sum(a.centigpus for a in minimums.covering if a in here and minimums.shield(a, job)):
        yield f"Work within a budget's min_gpus keeps {count(from_centigpus(shielded), 'GPU')}."
    yield from _unsaved(pool, job, here, now)
    yield from _cpus_and_memory(pool, job, nodes, now)


def _cpus(pool: Pool, job: Job, nodes: list[Node], where: str) -> Iterator[str]:
    free = sum(max(node.free.millicpus, 0) for node in nodes if node.state is NodeState.READY)
    cpus = count(sum(node.installed.millicpus for node in nodes) / 1000, "CPU")
    yield f"Of {cpus} {where}, {amount(free / 1000)} are free."
    yield "A job without GPUs never destroys the funded work of another."
    if kept := pool.queue.kept:
        owner = "it" if (first := kept.line.jobs[0]) is job else f"job {first.label} ({first.request.user})"
        yield f"What comes free on {some([node.name for node in kept.nodes])} is kept for {owner}."


def _gpus(pool: Pool, nodes: list[Node], where: str) -> Iterator[str]:
    in_service = [node for node in nodes if node.state is NodeState.READY]
    free = from_centigpus(sum(node.free_centigpus for node in in_service))
    protected = from_centigpus(sum(e.centigpus for n in nodes for a, e in n.attempts.items() if a in pool.protected))
    gpus = count(sum(node.installed.gpus for node in nodes), "GPU")
    yield f"Of {gpus} {where}, {free} are free and {protected} are protected."
    if taken := [node for node in nodes if node.taken.gpus]:
        gpus = count(sum(node.taken.gpus for node in taken), "GPU")
        yield f"Work outside fairgpu, which it cannot stop, holds {gpus} on {some([node.name for node in taken])}."
    for node in nodes:
        yield from (f"{used_outside(gpu, users)}." for gpu, users in sorted(node.outsiders.items()))
    if shared := sum(len(node.shared) for node in in_service):
        yield f"Jobs with a fraction share {count(shared, 'GPU')}, of which only the gaps are free."
    if idlers := [attempt for node in nodes for attempt in node.attempts if attempt.idle]:
        gpus = count(sum(attempt.size for attempt in set(idlers)), "GPU")
        yield f"Idle jobs hold {gpus}. They are the first to be preempted once their protection ends."


def _unsaved(pool: Pool, job: Job, here: Container[Attempt], now: int) -> Iterator[str]:
    policy, held = pool.policy, job.reservation
    candidates: Iterable[Attempt]
    if held:
        candidates = {a: None for node in held.nodes for a in node.attempts if a.funded and a.staying}
    else:
        candidates = (
            attempt for branch in FairShare(pool.ledger, now).behind(job).branches for attempt in branch.preemptible
        )
    waited_for = [
        a for a in candidates if a in here and a not in pool.protected and not unsaved.is_cheap(a, policy, now)
    ]
    for attempt in sorted(waited_for, key=lambda attempt: attempt.at_risk(now))[:SHOWN]:
        at = unsaved.next_save(attempt, now, now)
        limit = held.deadline if held else unsaved.limit(attempt, pool.queue.owed_since(job), policy, now)
        saves = "is not known to save" if at is None else f"should save within {format_duration(at - now)}"
        yield (
            f"It waits for {_name(attempt)}, which has {format_duration(attempt.at_risk(now))} of unsaved work and "
            f"{saves}. That wait ends in {format_duration(limit - now)} at the latest."
        )


def _cpus_and_memory(pool: Pool, job: Job, nodes: list[Node], now: int) -> Iterator[str]:
    """Names the largest holder on each node that has enough GPUs for the job, but too few CPUs or too little memory."""
    each, shown = job.request.each, 0
    for node in nodes:
        has_gpus = node.room.covers(Resources.of(each.centigpus)) and node.capacity.covers(each)
        staying = [attempt for attempt in node.attempts if attempt.staying]
        if shown < SHOWN and node.state is NodeState.READY and has_gpus and staying and not node.room.covers(each):
            short_of_cpus, shown = node.room.millicpus < each.millicpus, shown + 1
            largest = max(staying, key=lambda a: a.on(node.name).millicpus if short_of_cpus else a.on(node.name).memory)
            until = pool.protected.get(largest, now)
            yield (
                f"Node {node.name} has too {'few CPUs' if short_of_cpus else 'little memory'} for it: {_name(largest)} "
                f"holds {describe(largest.on(node.name))}"
                + (f", and is protected for {format_duration(until - now)}" if until > now else "")
                + f". Less {'--cpus' if short_of_cpus else '--memory'} may help."
            )


def _name(attempt: Attempt) -> str:
    return f"job {attempt.job.label} ({attempt.user})"
