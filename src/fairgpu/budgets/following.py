"""Makes the budgets follow an engine's accounts, unless the lab has given a tree of its own.

Only what has changed in the engine since its last report is applied, so people's edits last until the engine changes
the same thing.
"""

from dataclasses import fields, replace
from functools import reduce
from typing import Any

from fairgpu.budgets.changes import record
from fairgpu.budgets.plan import Plan, edits_between
from fairgpu.budgets.state import Budgets, BudgetsView
from fairgpu.core.budgets import Budget, BudgetTree, within


def follow_accounts(budgets: Budgets, accounts: BudgetTree, engine: str) -> None:
    if budgets.is_default:
        tree = accounts
    elif budgets.accounts is None or not edits_between(budgets.accounts, accounts):
        return
    else:
        tree = _merged(budgets.standing, _renamed(budgets, budgets.accounts), _renamed(budgets, accounts))
    if budgets.is_default or edits_between(budgets.standing, tree):
        record(budgets, Plan(tree), engine, "its accounts", budgets.scheduler.now)
    budgets.save_accounts(accounts)


def path_in_accounts(budgets: BudgetsView, path: str) -> str:
    """The path that a budget has among the engine's accounts, which do not follow a rename here."""
    if budgets.accounts is None or path in budgets.accounts:
        return path
    return next((account.path for account in budgets.accounts if _moved(budgets, account.path) == path), path)


def _moved(budgets: BudgetsView, path: str) -> str:
    return reduce(lambda at, move: move.of(at), budgets.moves, path)


def _renamed(budgets: Budgets, accounts: BudgetTree) -> dict[str, Budget]:
    """The accounts by the paths that they have here, where people may have moved them."""
    paths = (_moved(budgets, account.path) for account in accounts)
    return {path: replace(account, path=path) for path, account in zip(paths, accounts, strict=True)}


def _merged(standing: BudgetTree, old: dict[str, Budget], new: dict[str, Budget]) -> BudgetTree:
    ours = {budget.path: budget for budget in standing.everything()}
    for path, account in new.items():
        if path in old:
            if path in ours:
                ours[path] = _edited(ours[path], old[path], account)
        elif path not in standing and (not account.parent or not ours.get(account.parent, _GONE).archived):
            ours[path] = account
    for path in sorted(old.keys() - new.keys(), reverse=True):
        has_parts = any(
            not other.archived and other.path != path and within(other.path, path) for other in ours.values()
        )
        if path in ours and not has_parts:
            ours[path] = replace(ours[path], archived=True)
    return BudgetTree(ours.values())


_GONE = Budget("gone", 0, archived=True)


def _edited(ours: Budget, old: Budget, new: Budget) -> Budget:
    changes: dict[str, Any] = {}
    for name in (field.name for field in fields(Budget)):
        was, now = getattr(old, name), getattr(new, name)
        if was != now and isinstance(now, tuple):
            kept = [user for user in getattr(ours, name) if user in now or user not in was]
            changes[name] = tuple(dict.fromkeys([*kept, *(user for user in now if user not in was)]))
        elif was != now:
            changes[name] = now
    if (cap := changes.get("max_gpus")) is not None:
        changes["min_gpus"] = min(changes.get("min_gpus", ours.min_gpus), cap)
    return replace(ours, **changes)
