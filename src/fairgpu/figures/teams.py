"""How a page sums up a tree: which budgets count as its teams, and what claim each has on the whole cluster."""

from collections.abc import Mapping

from fairgpu.core.budgets import BudgetTree

MAX_TEAMS = 7  # More colours than this cannot be told apart in a chart.


def teams_of(tree: BudgetTree, branch: str = "") -> list[str]:
    """The budgets at which the branch first divides, or the leaf at which it ends."""
    while len(children := tree.children(branch)) == 1:
        branch = children[0].path
    return [budget.path for budget in children] or [branch]


def overall_claims(tree: BudgetTree, pools: Mapping[str, int]) -> dict[str, float]:
    """Each budget's claim on all the GPUs, given how many each pool has."""
    overall, total = {budget.path: 0.0 for budget in tree}, sum(pools.values()) or 1
    for pool, gpus in pools.items():
        for path, claim in tree.claims(pool).items():
            overall[path] += claim * (gpus / total)
    return overall
