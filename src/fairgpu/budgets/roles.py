"""Who may change a budget. A manager divides a branch and sets its purpose and members, but not its own share."""

from collections.abc import Iterator
from dataclasses import replace

from fairgpu.budgets.plan import Plan
from fairgpu.budgets.state import BudgetsView
from fairgpu.core.budgets import Budget, BudgetTree, Move, parent_of, within
from fairgpu.errors import Forbidden
from fairgpu.state.callers import Caller


def managers(tree: BudgetTree, path: str) -> list[str]:
    """The managers who divide the budget at this path, nearest first. Only administrators divide the top, ""."""
    while path and path not in tree:
        path = parent_of(path)
    return list(dict.fromkeys(name for budget in tree.lineage(path) for name in budget.managers)) if path else []


def manages(tree: BudgetTree, caller: Caller, path: str) -> bool:
    return caller.admin or caller.name in managers(tree, path)


def may_ask_for(tree: BudgetTree, user: str) -> set[str]:
    """The budgets for which a user may request a share. That anyone may spend a budget does not make it everyone's.

    An open budget is for the people below it or, if it is a leaf, for those of its department: its top-level branch.
    Someone who is named nowhere may ask for the leaves of departments that list no members.
    """
    homes = {above.path for budget in tree if user in budget.people for above in tree.lineage(budget.path)}
    staffed = {tree.lineage(budget.path)[-1].path for budget in tree if budget.members}

    def is_theirs(path: str) -> bool:
        department = tree.lineage(path)[-1].path
        if tree.children(path):
            return path in homes
        return department in homes if homes else department not in staffed

    return {b.path for b in tree if tree.names(b.path, user) or (tree.is_open(b.path) and is_theirs(b.path))}


def above_both(move: Move) -> str:
    """Usage moves too, so a manager of two branches could otherwise hide the usage of one in the other."""
    scope = parent_of(move.old)
    while scope and not within(move.new, scope):
        scope = parent_of(scope)
    return scope


def check(budgets: BudgetsView, caller: Caller, plan: Plan) -> None:
    """Refuse a plan that the caller may not carry out. Only its effects count, and not the kind of proposal."""
    for path, scope in _scopes(budgets, plan):
        if not manages(budgets.standing, caller, scope):
            where = "above both places" if plan.moved else "above it"
            raise Forbidden(f"{caller.name} may not change {path!r}: that takes a manager {where}, or an administrator")
    if not caller.admin:
        _check_belongings(budgets, caller, plan)


def _check_belongings(budgets: BudgetsView, caller: Caller, plan: Plan) -> None:
    """Nobody may hand out a budget's secrets and volumes who does not have them, by any change to the tree."""
    tree = budgets.standing
    for owner in moved_belongings(budgets, plan):
        raise Forbidden(f"this would change who has the secrets or volumes of {owner!r}: ask an administrator")
    for path, before, after in plan.edits(budgets):
        if _people(after) <= _people(before):
            continue
        nearest = path
        while nearest and nearest not in tree:
            nearest = parent_of(nearest)
        for owner in budgets.belongings.owners_around(path):
            if owner not in tree.memberships(nearest, caller.name):
                raise Forbidden(
                    f"{caller.name} may not add people to {path!r}, since they would get the secrets or volumes of "
                    f"{owner!r}: that takes a manager who belongs to that budget, or an administrator"
                )


def _people(budget: Budget | None) -> set[str]:
    return set(budget.people) if budget and not budget.archived else set()


def moved_belongings(budgets: BudgetsView, plan: Plan) -> list[str]:
    """The paths with secrets or volumes that a move would leave or enter. The configuration does not follow a move."""
    if not (move := plan.moved):
        return []
    around = budgets.belongings.owners_around
    paths = [budget.path for budget in budgets.standing.everything() if within(budget.path, move.old)]
    return sorted({owner for path in paths for owner in set(around(path)) ^ set(around(move.of(path)))})


def _scopes(budgets: BudgetsView, plan: Plan) -> Iterator[tuple[str, str]]:
    """Each path that changes, and the branch within which the effects stay."""
    for path, before, after in plan.edits(budgets):
        staffing = before and after and replace(after, purpose=before.purpose, members=before.members) == before
        yield path, path if staffing else parent_of(path)
    for decided in (plan.grant, plan.approves):
        if decided:
            yield decided.path, parent_of(decided.path)
    if plan.moved:
        yield plan.moved.old, above_both(plan.moved)
