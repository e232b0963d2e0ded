"""Describes changes to the budgets in sentences, for previews and the history."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

from fairgpu.budgets.plan import Plan, deciding, edits_between
from fairgpu.budgets.records import Edit, Grant, Version
from fairgpu.budgets.state import BudgetsView
from fairgpu.core.budgets import Budget, BudgetTree, Move
from fairgpu.state.clock import iso
from fairgpu.units import format_duration


def sentences(budgets: BudgetsView, plan: Plan) -> list[str]:
    found = [_edit(edit) for edit in plan.edits(budgets)]
    if plan.moved:
        found.append(f"move {plan.moved.old} to {plan.moved.new}")
    if plan.grant and plan.grant != budgets.grants.get(plan.grant.id):
        found.append(of_grant(plan.grant, is_new=plan.grant.id not in budgets.grants))
    return found


def differences(old: BudgetTree, new: BudgetTree) -> dict[str, str]:
    """A sentence for each budget that differs, by path. The archive is left out."""
    return {edit.path: _edit(edit) for edit in edits_between(BudgetTree(old), BudgetTree(new))}


def of_grant(grant: Grant, is_new: bool = False) -> str:
    terms = f"share {grant.share:g} for {grant.path}"
    if is_new:
        return f"grant {grant.id}: {terms} from {iso(grant.starts)} until {iso(grant.ends)}"
    what = {"active": "starts", "lapsed": "lapses", "revoked": "is revoked"}[grant.state]
    return f"grant {grant.id} {what} ({terms})"


def of_versions(versions: list[Version]) -> str:
    told = [f"version {v.version} by {v.author}: {', '.join(v.sentences[:3])[:300]}" for v in versions[-5:]]
    return "; ".join(told) + (f"; and {len(versions) - 5} before those" if len(versions) > 5 else "")


def hidden_by(grants: list[Grant]) -> list[str]:
    ends = {grant.path: grant.ends for grant in sorted(grants, key=lambda grant: grant.ends)}
    return [
        f"Grant {grant.id} sets the share in force for {path} to {grant.share:g}, so this change takes effect only "
        f"when its grants are over, at {iso(ends[path])}."
        for path, grant in deciding(grants).items()
    ]


def claims(budgets: BudgetsView, plan: Plan) -> list[str]:
    """Say how each claim changes. A share is only a weight, so one change moves its siblings' claims too."""
    pools = [name for name, pool in sorted(budgets.scheduler.pools.items()) if pool.nodes]
    shared = {edit.path for edit in plan.edits(budgets) if {"share", "pool_shares"} & set(edit.fields)}
    shared |= {plan.grant.path} if plan.grant else set()
    found = list(_claims(budgets.scheduler.tree, plan.tree(budgets), plan.moved, pools, shared))
    if plan.hiding(budgets):
        lasting = _claims(*plan.lasting(budgets), plan.moved, pools, shared)
        found += [f"{claim} after the grant" for claim in lasting if claim not in found]
    return found


def _claims(old: BudgetTree, new: BudgetTree, moved: Move | None, pools: list[str], shared: set[str]) -> Iterator[str]:
    """Those whose shares were set, `shared`, are listed even if their claims stay as they are."""

    def renamed(path: str) -> str:
        return moved.of(path) if moved else path

    before = {pool: {renamed(path): claim for path, claim in old.claims(pool).items()} for pool in pools or [""]}
    after = {pool: new.claims(pool) for pool in before}
    for path in dict.fromkeys([*(b.path for b in new), *(renamed(b.path) for b in old)]):
        moves = {pool: (_percent(before[pool].get(path, 0)), _percent(after[pool].get(path, 0))) for pool in before}
        alike = len(set(moves.values())) == 1
        for pool, (was, now) in moves.items():
            if was != now or path in shared:
                change = f"{was} -> {now}" if was != now else f"stays at {now}"
                yield f"{path} {change}" + ("" if alike else f" in pool {pool}")
            if alike:
                break


def _percent(claim: float) -> str:
    return f"{100 * claim:.3g}%"


def _edit(edit: Edit) -> str:
    path, before, after = edit
    if after is None:
        return f"remove {path}"
    if after.archived:
        return f"archive {path}"
    if before is None or before.archived:
        parts = [f"; {key} {now}" for key, _, now in _changed(Budget(path, after.share), after)]
        returns = before and replace(before, share=after.share, archived=False) == after
        return f"{'restore' if returns else 'add'} {path} with share {after.share:g}{''.join(parts)}"
    return f"change {path}: {'; '.join(f'{key} {was} -> {now}' for key, was, now in _changed(before, after))}"


def _changed(old: Budget, new: Budget) -> list[tuple[str, str, str]]:
    values = [(f.name, getattr(old, f.name), getattr(new, f.name)) for f in fields(Budget) if f.name != "pool_shares"]
    was_in, now_in = old.pool_shares, new.pool_shares
    values += [(f"share in {pool}", was_in.get(pool), now_in.get(pool)) for pool in sorted({*was_in, *now_in})]
    return [(key, _show(key, was), _show(key, now)) for key, was, now in values if was != now]


def _show(key: str, value: Any) -> str:
    if key == "preempt_after":
        return format_duration(value)
    if isinstance(value, int | float):
        return f"{value:g}"
    if not value:
        return "none"
    return ", ".join(value) if isinstance(value, tuple) else repr(value)
