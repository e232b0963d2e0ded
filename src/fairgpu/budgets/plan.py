"""What a change would do."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Protocol

from fairgpu.budgets.settings import weak_minimums
from fairgpu.controller.lab import Lab
from fairgpu.core.budgets import BudgetTree, Move
from fairgpu.store.budgeting import Budgeting, Edit, Grant, ShareRequest, Version


@dataclass(slots=True)
class Plan:
    standing: BudgetTree
    moved: Move | None = None
    grant: Grant | None = None  # a new one, or one in a new state
    approves: ShareRequest | None = None
    undoes: int | None = None
    reason: str = ""  # if the author gives none
    warnings: list[str] = field(default_factory=list)

    def edits(self, state: Budgeting) -> list[Edit]:
        """A move alters paths and nothing else, so it has none."""
        return [] if self.moved else edits_between(state.standing, self.standing)

    def weakened_minimums(self, state: Budgeting) -> list[str]:
        """Those that were already weak are left out, or every later change would repeat them."""
        known = set(weak_minimums(state.standing))
        return [warning for warning in weak_minimums(self.standing) if warning not in known]

    def grants(self, state: Budgeting) -> list[Grant]:
        grants = state.grants | ({self.grant.id: self.grant} if self.grant else {})
        return [g._replace(path=self.moved.of(g.path)) if self.moved else g for g in grants.values()]

    def tree(self, state: Budgeting) -> BudgetTree:
        """The tree that it would put in force. A new grant counts as having started."""
        grants = [g for g in self.grants(state) if g.state == "active" or (g.live and g.id not in state.grants)]
        return with_grants(self.standing, grants)


class Proposal(Protocol):
    def plan(self, lab: Lab) -> Plan: ...


def deciding(grants: Iterable[Grant]) -> dict[str, Grant]:
    """By path. Where grants overlap, the one that started last decides."""
    return {grant.path: grant for grant in sorted(grants, key=lambda grant: (grant.starts, grant.id))}


def with_grants(standing: BudgetTree, grants: Iterable[Grant]) -> BudgetTree:
    in_force = [grant for grant in deciding(grants).values() if grant.path in standing]
    granted = [replace(standing[grant.path], share=grant.share, pool_shares={}) for grant in in_force]
    return BudgetTree([*standing.everything(), *granted])  # the later of two with one path counts


def edits_between(old: BudgetTree, new: BudgetTree) -> list[Edit]:
    before, after = ({budget.path: budget for budget in tree.everything()} for tree in (old, new))
    paths = [*(path for path in before if path not in after), *after]
    return [Edit(path, before.get(path), after.get(path)) for path in paths if before.get(path) != after.get(path)]


def versions_since(lab: Lab, version: int) -> list[Version]:
    """That one and all later ones, including those of the step under way."""
    unsaved = [each for each, _ in lab.writes.budgeting.versions if each.version >= version]
    return [*lab.store.budget_log.since(version), *unsaved]
