"""Budgets, their changes, grants and requests, as the API shows them."""

from collections import Counter
from itertools import chain

from fairgpu import wire
from fairgpu.budgets.claims import Claims
from fairgpu.budgets.records import Grant, ShareRequest, Version
from fairgpu.budgets.state import BudgetsView
from fairgpu.core.books.pool import Pool
from fairgpu.core.budgets import Budget, parent_of
from fairgpu.core.view import SchedulerView
from fairgpu.state.clock import iso, iso_or_none
from fairgpu.units import HOUR, SECOND, WHOLE, from_centigpus

Sums = Counter[tuple[str, str, bool]]  # These are centigpus, by budget, pool and whether they are funded.


def views(budgets: BudgetsView, archived: bool = False) -> list[wire.Budget]:
    scheduler, tree = budgets.scheduler, budgets.scheduler.tree
    worth = Claims(budgets)
    claims = {pool: tree.claims(pool) for pool in scheduler.pools}
    queued, holding = _rolled_up(_queued(scheduler)), _rolled_up(_holding(scheduler))

    def usage(budget: Budget, pool: Pool) -> wire.Usage:
        account, claim = pool.ledger.budget(budget.path), claims[pool.name].get(budget.path, 0.0)
        return wire.Usage(
            pool=pool.name,
            share=budget.share_in(pool.name),
            claim=claim,
            gpus=from_centigpus(holding[budget.path, pool.name, True]),
            spare_gpus=from_centigpus(holding[budget.path, pool.name, False]),
            queued_gpus=from_centigpus(queued[budget.path, pool.name, True] + queued[budget.path, pool.name, False]),
            used_gpu_hours=account.used.total(scheduler.now) / (WHOLE * HOUR),
            wanted_gpu_hours=account.wanted.total(scheduler.now) / (WHOLE * HOUR),
            claim_gpu_hours=claim * pool.capacity.total(scheduler.now) / HOUR,
        )

    return [
        wire.Budget(
            path=budget.path,
            share=budget.share,
            standing_share=budget.share if budget.archived else budgets.standing[budget.path].share,
            grant=of_grant(worth.in_force[budget.path], worth) if budget.path in worth.in_force else None,
            leaf=not budget.archived and not tree.children(budget.path),
            archived=budget.archived,
            purpose=budget.purpose,
            members=list(budget.members),
            managers=list(budget.managers),
            limits=_limits(budget),
            pools=[usage(budget, pool) for _, pool in sorted(scheduler.pools.items()) if pool.nodes],
            version=budgets.version,
        )
        for budget in (tree.everything() if archived else tree)
    ]


def _queued(scheduler: SchedulerView) -> Sums:
    sums: Sums = Counter()
    for pool in scheduler.pools.values():
        for jobs in chain((line.jobs for line in pool.queue.lines), ([held.job] for held in pool.reservations)):
            if not (job := jobs[0]).proxy_for:
                sums[job.request.budget, pool.name, job.funded] += len(jobs) * job.request.centigpus
    for job in scheduler.jobs.values():
        if job.unplanned and not (job.attempt or job.ineligible):
            sums[job.request.budget, job.request.pool, job.funded] += job.request.centigpus
    return sums


def _holding(scheduler: SchedulerView) -> Sums:
    sums: Sums = Counter()
    for attempt in {attempt for node in scheduler.nodes.values() for attempt in node.attempts}:
        sums[attempt.budget, attempt.pool, attempt.funded] += attempt.centigpus
    return sums


def _rolled_up(of_leaves: Sums) -> Sums:
    sums: Sums = Counter()
    for (path, pool, funded), centigpus in of_leaves.items():
        while path:
            sums[path, pool, funded] += centigpus
            path = parent_of(path)
    return sums


def _limits(budget: Budget) -> dict[str, float]:
    limits = {
        "min_gpus": budget.min_gpus or None,
        "max_gpus": budget.max_gpus,
        "preempt_after": budget.preempt_after / SECOND or None,
        "max_gpu_hours": budget.max_gpu_hours,
    }
    return {key: value for key, value in limits.items() if value is not None}


def of_version(version: Version) -> wire.BudgetVersion:
    return wire.BudgetVersion(
        version=version.version,
        at=iso(version.at),
        author=version.author,
        reason=version.reason,
        changes=version.sentences,
        paths=version.paths,
        undoes=version.undoes,
    )


def of_grant(grant: Grant, claims: Claims) -> wire.Grant:
    return wire.Grant(
        id=grant.id,
        path=grant.path,
        share=grant.share,
        claim=claims.worth(grant.path, grant.share, is_grant=True) if grant.live else None,
        start=iso(grant.starts),
        end=iso(grant.ends),
        state=grant.state,
        in_force=claims.in_force.get(grant.path) == grant,
        user=grant.author,
        reason=grant.reason,
    )


def of_request(request: ShareRequest, claims: Claims) -> wire.ShareRequest:
    return wire.ShareRequest(
        id=request.id,
        path=request.path,
        share=request.share,
        claim=None if request.decided else claims.worth(request.path, request.share, is_grant=bool(request.duration)),
        duration=request.duration and request.duration / SECOND,
        user=request.author,
        reason=request.reason,
        created=iso(request.made),
        state=request.state,
        decided=iso_or_none(request.decided),
        decided_by=request.decided_by,
        answer=request.answer,
    )
