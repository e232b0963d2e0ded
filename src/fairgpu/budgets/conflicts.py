"""Refuses a change that was made on a stale view of the very thing that it changes. Other changes since are no bar."""

from collections.abc import Iterable

from fairgpu.budgets import wording
from fairgpu.budgets.plan import Plan, Proposal
from fairgpu.budgets.proposals import Archive, Give, Rename, Restore, Set
from fairgpu.budgets.records import Edit, Version
from fairgpu.budgets.state import BudgetsView
from fairgpu.core.budgets import within
from fairgpu.errors import Conflict

# Each is a budget's path, and a field or "grant". The field "path" stands for the budget's being there at all.
Touched = set[tuple[str, str]]


def plan_from(budgets: BudgetsView, proposal: Proposal, seen: int | None) -> Plan:
    """Work out the plan of someone who last saw that version of the budgets."""
    if seen is None or seen == budgets.version:
        return proposal.plan(budgets)
    if seen > budgets.version:
        raise Conflict(f"the budgets are at version {budgets.version}, not {seen}: look at them again")
    later = budgets.versions_since(seen + 1)
    # The path may now name nothing, or another budget, so it is checked before anything is planned for it.
    if isinstance(proposal, Set | Rename | Archive | Restore | Give):
        _check({(proposal.old if isinstance(proposal, Rename) else proposal.path, "path")}, later, seen)
    plan = proposal.plan(budgets)
    touched = {(path, name) for path, name in _edited(plan.edits(budgets)) if name not in plan.merged}
    if plan.grant and plan.grant.id not in budgets.grants:
        touched.add((plan.grant.path, "grant"))
    _check(touched, later, seen)
    return plan


def _check(touched: Touched, later: list[Version], seen: int) -> None:
    clashes: list[Version] = []
    for version in reversed(later):
        if move := version.moved:
            clash = any(name == "path" and within(path, end) for path, name in touched for end in move)
            touched = {(move.back(path), name) for path, name in touched}
        else:
            granted = {(path, "grant") for path in version.paths if version.granted}
            clash = not touched.isdisjoint(_edited(version.edits) | granted)
        if clash:
            clashes.insert(0, version)
    if clashes:
        raise Conflict(
            f"what this would change has changed since version {seen} ({wording.of_versions(clashes)}). "
            "Look at it again, and retry"
        )


def _edited(edits: Iterable[Edit]) -> Touched:
    """The share in each pool counts as a field of its own."""
    touched: Touched = set()
    for edit in edits:
        was, now = (budget.pool_shares.items() if budget else {}.items() for budget in (edit.before, edit.after))
        touched |= {(edit.path, name) for name in edit.fields if name != "pool_shares"}
        touched |= {(edit.path, f"share in {pool}") for pool, _ in set(was) ^ set(now)}
    return touched
