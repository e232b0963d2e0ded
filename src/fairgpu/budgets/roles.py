"""Who may change a budget. A manager divides a branch and sets its purpose and members, but not its own share."""

from collections.abc import Iterator
from dataclasses import replace

from fairgpu.budgets.plan import Plan
from fairgpu.budgets.state import BudgetsView
from fairgpu.core.budgets import BudgetTree, parent_of, within
from fairgpu.errors import Forbidden
from fairgpu.state.callers import Caller


def managers(tree: BudgetTree, path: str) -> list[str]:
    """The managers who divide the budget at this path, nearest first. Only administrators divide the top, ""."""
    while path and path not in tree:
        path = parent_of(path)
    return list(dict.fromkeys(name for budget in tree.lineage(path) for name in budget.managers)) if path else []


def manages(tree: BudgetTree, caller: Caller, path: str) -> bool:
    return caller.admin or caller.name in managers(tree, path)


def check(budgets: BudgetsView, caller: Caller, plan: Plan) -> None:
    """Refuse a plan that the caller may not carry out. Only its effects count, and not the kind of proposal."""
    for path, scope in _scopes(budgets, plan):
        if not manages(budgets.standing, caller, scope):
            where = "above both places" if plan.moved else "above it"
            raise Forbidden(f"{caller.name} may not change {path!r}: that takes a manager {where}, or an administrator")


def _scopes(budgets: BudgetsView, plan: Plan) -> Iterator[tuple[str, str]]:
    """Each path that changes, and the branch within which the effects stay."""
    for path, before, after in plan.edits(budgets):
        staffing = before and after and replace(after, purpose=before.purpose, members=before.members) == before
        yield path, path if staffing else parent_of(path)
    for decided in (plan.grant, plan.approves):
        if decided:
            yield decided.path, parent_of(decided.path)
    if plan.moved:  # Usage moves too, so a manager of two branches could otherwise hide the usage of one in the other.
        scope = parent_of(plan.moved.old)
        while scope and not within(plan.moved.new, scope):
            scope = parent_of(scope)
        yield plan.moved.old, scope
