"""A plan says what a proposed change to the budgets would do, before anything is altered."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Protocol

from fairgpu.budgets.records import Edit, Grant, ShareRequest
from fairgpu.budgets.settings import weak_minimums
from fairgpu.budgets.state import BudgetsView
from fairgpu.core.budgets import DEFAULT_TREE, BudgetTree, Move
from fairgpu.text import OWN_JOBS, some


@dataclass(slots=True)
class Plan:
    standing: BudgetTree
    moved: Move | None = None
    grant: Grant | None = None  # This is a new grant, or one in a new state.
    approves: ShareRequest | None = None
    undoes: int | None = None
    merged: Collection[str] = ()  # Names are only added to these lists or taken from them, which overwrites nothing.
    reason: str = ""  # It is used if the author gives no reason, and always for an approval.
    warnings: list[str] = field(default_factory=list)

    def edits(self, budgets: BudgetsView) -> list[Edit]:
        """The budgets that would change. A move only alters paths, so it has no edits."""
        return [] if self.moved else edits_between(budgets.standing, self.standing)

    def side_effects(self, budgets: BudgetsView) -> list[str]:
        """Warn of what the change would do that may not have been meant. What was so before is not repeated."""
        old, new = budgets.standing, self.standing
        known = set(weak_minimums(old))
        warnings = [warning for warning in weak_minimums(new) if warning not in known]
        closed = [leaf.path for leaf in new.leaves() if leaf.path in old and not old.is_open(leaf.path)]
        if opened := [path for path in closed if new.is_open(path)]:
            warnings.append(f"With no members left, anyone may spend {some(opened)}.")
        if has_stray_default(new) and not has_stray_default(old):
            warnings.append(
                f"The first budget, 'default', still claims {new.claim('default', ''):.1%} of the GPUs. "
                "Archive it unless it is meant to."
            )
        if stranded := self._stranded_accounts(budgets):
            warnings.append(
                f"Slurm's accounts stay as they are, and the jobs of {some(stranded)} are left with no budget to "
                "charge. Change the accounts in Slurm instead, and the budgets will follow."
            )
        return warnings

    def _stranded_accounts(self, budgets: BudgetsView) -> list[str]:
        had, has = ({leaf.path for leaf in tree.leaves()} for tree in (budgets.standing, self.standing))
        stranded = []
        for account in budgets.accounts.leaves() if budgets.accounts else ():
            was = reduce(lambda at, move: move.of(at), budgets.moves, account.path)
            now = self.moved.of(was) if self.moved else was
            if was in had and has.isdisjoint([now, f"{now}/{OWN_JOBS}"]):
                stranded.append(account.path)
        return stranded

    def hiding(self, budgets: BudgetsView) -> list[Grant]:
        """The active grants of the budgets whose standing shares would change. Until they end, nothing shows."""
        edits = (edit for edit in self.edits(budgets) if "path" not in edit.fields)
        paths = {edit.path for edit in edits if {"share", "pool_shares"} & set(edit.fields)}
        return [grant for grant in budgets.grants.values() if grant.state == "active" and grant.path in paths]

    def lasting(self, budgets: BudgetsView) -> tuple[BudgetTree, BudgetTree]:
        """The trees in force without this plan and with it, once the grants that hide it have ended."""
        if not (hiding := self.hiding(budgets)):
            return budgets.scheduler.tree, self.tree(budgets)
        others = [grant for grant in budgets.grants.values() if grant.state == "active" and grant not in hiding]
        return with_grants(budgets.standing, others), with_grants(self.standing, others)

    def grants(self, budgets: BudgetsView) -> list[Grant]:
        grants = {**budgets.grants, self.grant.id: self.grant} if self.grant else budgets.grants
        return [g._replace(path=self.moved.of(g.path)) if self.moved else g for g in grants.values()]

    def tree(self, budgets: BudgetsView) -> BudgetTree:
        """The tree that this plan would put in force. A new grant counts as having started."""
        grants = [g for g in self.grants(budgets) if g.state == "active" or (g.live and g.id not in budgets.grants)]
        return with_grants(self.standing, grants)


class Proposal(Protocol):
    def plan(self, budgets: BudgetsView) -> Plan: ...


def has_stray_default(tree: BudgetTree) -> bool:
    """Whether the budget that every lab starts with is still there, untouched, beside the lab's own."""
    return DEFAULT_TREE["default"] in tree.leaves() and len(tree.children("")) > 1


def deciding(grants: Iterable[Grant]) -> dict[str, Grant]:
    """The grant that sets each budget's share. Where grants overlap, the one that started last decides."""
    return {grant.path: grant for grant in sorted(grants, key=lambda grant: (grant.starts, grant.id))}


def with_grants(standing: BudgetTree, grants: Iterable[Grant]) -> BudgetTree:
    in_force = [grant for grant in deciding(grants).values() if grant.path in standing]
    granted = [replace(standing[grant.path], share=grant.share, pool_shares={}) for grant in in_force]
    return BudgetTree([*standing.everything(), *granted])  # Of two budgets with one path, the later counts.


def edits_between(old: BudgetTree, new: BudgetTree) -> list[Edit]:
    before, after = ({budget.path: budget for budget in tree.everything()} for tree in (old, new))
    paths = [*(path for path in before if path not in after), *after]
    return [Edit(path, before.get(path), after.get(path)) for path in paths if before.get(path) != after.get(path)]
