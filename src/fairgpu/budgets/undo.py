"""Reverts one change to the budgets, by making a new one."""

from dataclasses import dataclass, replace

from fairgpu.budgets import wording
from fairgpu.budgets.plan import Plan
from fairgpu.budgets.proposals import Rename, Revoke
from fairgpu.budgets.records import Edit, Version
from fairgpu.budgets.state import BudgetsView
from fairgpu.core.budgets import BudgetTree
from fairgpu.errors import BadInput, Conflict, NotFound


@dataclass(frozen=True, slots=True)
class Undo:
    version: int

    def plan(self, budgets: BudgetsView) -> Plan:
        if not 1 <= self.version <= budgets.version:
            raise NotFound(f"there is no version {self.version}. `fairgpu budget history` lists them")
        target, *later = budgets.versions_since(self.version)
        if clashes := _clashes(target, later):
            raise Conflict(
                f"version {self.version} cannot be undone, because later changes touch the same fields "
                f"({wording.of_versions(clashes)}). Undo those first, or set what you want directly"
            )
        if target.moved:
            plan = Rename(_today(target.moved.new, later), _today(target.moved.old, later)).plan(budgets)
        elif target.granted is not None:
            plan = Revoke(target.granted).plan(budgets)
        elif target.edits:
            plan = Plan(_reverted(budgets.standing, target.edits, later))
        else:
            raise BadInput(f"version {self.version} edited no budget: make or revoke a grant instead")
        return replace(plan, undoes=self.version, reason=f"undo of version {self.version}")


def _clashes(target: Version, later: list[Version]) -> list[Version]:
    """The later changes to the same fields. One that was undone is left out, so several can be undone in reverse."""
    cancelled: set[int] = set()
    for version in reversed(later):
        if version.version not in cancelled and version.undoes and version.undoes > target.version:
            cancelled |= {version.version, version.undoes}
    touched, clashes = _touched(target), []
    for version in later:
        if move := version.moved:
            touched = {(move.of(path), name) for path, name in touched}
        if version.version not in cancelled and touched & _touched(version):
            clashes.append(version)
    return clashes


def _touched(version: Version) -> set[tuple[str, str]]:
    if version.moved:
        return {(version.moved.new, "path")}
    return {(edit.path, name) for edit in version.edits for name in edit.fields}


def _today(path: str, later: list[Version]) -> str:
    for version in later:
        path = version.moved.of(path) if version.moved else path
    return path


def _reverted(tree: BudgetTree, edits: list[Edit], later: list[Version]) -> BudgetTree:
    by_path = {budget.path: budget for budget in tree.everything()}
    for edit in edits:
        path = _today(edit.path, later)
        if edit.before is None:
            by_path.pop(path, None)
        else:
            values = {name: getattr(edit.before, name) for name in edit.fields}
            values["path"] = path
            by_path[path] = replace(by_path.get(path, edit.before), **values)
    for budget in by_path.values():
        if not budget.archived and budget.parent in tree and budget.parent not in by_path:
            raise Conflict(f"that would remove {budget.parent!r}, which now holds {budget.path!r}: archive it instead")
    return BudgetTree(by_path.values())
