"""Reads, writes and checks the `budgets` section of a configuration or a scenario."""

from collections.abc import Iterator
from typing import Any

from fairgpu.core.budgets import MAX_SHARE, Budget, BudgetTree
from fairgpu.text import some
from fairgpu.units import exact_duration
from fairgpu.yaml_values import Reader, Value, unread

MAX_GPUS = 1_000_000


def read_budgets(section: Value) -> BudgetTree:
    budgets = list(_budgets(section, ""))
    with section.blamed():
        return BudgetTree(budgets)


def _budgets(section: Value, prefix: str) -> Iterator[Budget]:
    for name, value in section.entries().items():
        if "/" in name:
            raise value.error(f"{name[:80]!r} cannot name a budget: put a child under its parent's 'budgets' key")
        if not value.empty and not isinstance(value.content, dict):
            raise value.expected("a mapping, as in {share: 50}")
        fields = value.fields(_KEYS, required=["share"])
        children = fields.pop("budgets", None)
        share, pool_shares = fields.pop("share")
        with value.blamed():
            budget = Budget(prefix + name, share, pool_shares, **fields)
        yield budget
        if children:
            yield from _budgets(children, f"{budget.path}/")


def _share(value: Value) -> tuple[float, dict[str, float]]:
    entries = value.entries() if isinstance(value.content, dict) else {"default": value}
    shares = {pool: share.number(MAX_SHARE, suffix="%") for pool, share in entries.items()}
    if "default" not in shares:
        raise value.error("a share per pool needs a 'default' for the other pools, as in {default: 50, h100: 70}")
    return shares.pop("default"), shares


def _users(value: Value) -> tuple[str, ...]:
    users = [value] if isinstance(value.content, str) else value.items()
    for user in users:
        # `[ada bo]` or `ada, bo` would make one name, and lock both people out.
        if not isinstance(user.content, str) or len(user.text().split()) != 1 or {",", ";"} & set(user.text()):
            raise user.expected("a list of user names, as in [ada, bo]")
    return tuple(dict.fromkeys(user.text() for user in users))


_KEYS: dict[str, Reader] = {
    "share": _share,
    "budgets": unread,
    "members": _users,
    "managers": _users,
    "purpose": Value.text,
    "min_gpus": lambda value: value.whole(0, MAX_GPUS),
    "max_gpus": lambda value: value.whole(0, MAX_GPUS),
    "preempt_after": Value.duration,
    "max_gpu_hours": lambda value: value.number(1e12),
}


def budgets_to_data(tree: BudgetTree) -> dict[str, Any]:
    """What goes under the `budgets` key of a file that reads back as the same tree."""

    def below(path: str) -> dict[str, Any]:
        return {child.path.rpartition("/")[2]: describe(child) for child in tree.children(path)}

    def describe(budget: Budget) -> dict[str, Any]:
        shares = {pool: _plain(share) for pool, share in {"default": budget.share, **budget.pool_shares}.items()}
        data = {
            "share": shares if budget.pool_shares else shares["default"],
            "purpose": budget.purpose or None,
            "members": list(budget.members) or None,
            "managers": list(budget.managers) or None,
            "min_gpus": budget.min_gpus or None,
            "max_gpus": budget.max_gpus,
            "preempt_after": exact_duration(budget.preempt_after) if budget.preempt_after else None,
            "max_gpu_hours": budget.max_gpu_hours and _plain(budget.max_gpu_hours),
            "budgets": below(budget.path) or None,
        }
        return {key: value for key, value in data.items() if value is not None}

    return below("")


def _plain(number: float) -> float:
    return number if number % 1 else int(number)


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
