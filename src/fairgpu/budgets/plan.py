"""A plan says what a proposed change to the budgets would do, before anything is altered."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Protocol

from fairgpu.budgets.records import Edit, Grant, ShareRequest
from fairgpu.budgets.settings import weak_minimums
from fairgpu.budgets.state import BudgetsView
from fairgpu.core.budgets import BudgetTree, Move


@dataclass(slots=True)
class Plan:
    standing: BudgetTree
    moved: Move | None = None
    grant: Grant | None = None  # This is a new grant, or one in a new state.
    approves: ShareRequest | None = None
    undoes: int | None = None
    reason: str = ""  # It is used if the author gives no reason, and always for an approval.
    warnings: list[str] = field(default_factory=list)

    def edits(self, budgets: BudgetsView) -> list[Edit]:
        """The budgets that would change. A move only alters paths, so it has no edits."""
        return [] if self.moved else edits_between(budgets.standing, self.standing)

    def weakened_minimums(self, budgets: BudgetsView) -> list[str]:
        """Warn of each `min_gpus` that this change weakens. Those that were weak before are not repeated."""
        known = set(weak_minimums(budgets.standing))
        return [warning for warning in weak_minimums(self.standing) if warning not in known]

    def grants(self, budgets: BudgetsView) -> list[Grant]:
        grants = {**budgets.grants, self.grant.id: self.grant} if self.grant else budgets.grants
        return [g._replace(path=self.moved.of(g.path)) if self.moved else g for g in grants.values()]

    def tree(self, budgets: BudgetsView) -> BudgetTree:
        """The tree that this plan would put in force. A new grant counts as having started."""
        grants = [g for g in self.grants(budgets) if g.state == "active" or (g.live and g.id not in budgets.grants)]
        return with_grants(self.standing, grants)


class Proposal(Protocol):
    def plan(self, budgets: BudgetsView) -> Plan: ...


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
