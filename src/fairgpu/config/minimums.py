"""Finds each `min_gpus` that promises less than it seems to."""

from fairgpu.core.budgets import BudgetTree
from fairgpu.text import some


def weak_minimums(tree: BudgetTree) -> list[str]:
    """A warning for each budget whose `min_gpus` does not cover the minimums below it.

    Budgets are compared where their branches part, so against another branch only an ancestor's minimum counts.
    """
    needs: dict[str, int] = {}
    holders: dict[str, list[str]] = {}
    warnings = []
    for budget in reversed(list(tree)):
        path, children = budget.path, tree.children(budget.path)
        need = sum(needs[child.path] for child in children)
        below = [holder for child in children for holder in holders[child.path]]
        # An only child is never compared with another budget, so its own minimum does not matter.
        if need > budget.min_gpus and len(tree.children(budget.parent)) > 1:
            warnings.append(
                f"Against budgets outside {path!r}, the min_gpus of {some(below)} holds only as far as that of "
                f"{path!r} does, which is {budget.min_gpus:,}. Raise the min_gpus of {path!r} to {need:,}."
            )
        needs[path] = max(need, budget.min_gpus)
        holders[path] = [path] if budget.min_gpus > need else below
    return warnings[::-1]
