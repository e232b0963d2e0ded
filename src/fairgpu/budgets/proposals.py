"""The changes to the budgets that can be asked for. Each works out a plan, and alters nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

from fairgpu.budgets.plan import Plan
from fairgpu.budgets.records import Grant
from fairgpu.budgets.state import BudgetsView
from fairgpu.core.budgets import Budget, BudgetTree, Move, within
from fairgpu.errors import BadInput, Conflict, NotFound, did_you_mean
from fairgpu.state.clock import iso
from fairgpu.units import LONGEST, format_duration

MAX_LIVE_GRANTS = 100  # This is the limit for each budget.
MAX_PEOPLE = 10_000  # This limits a budget's members, and its managers.


@dataclass(frozen=True, slots=True)
class Set:
    """Change some of one budget's fields, or create it."""

    path: str
    fields: Mapping[str, Any]
    # Each of these shares is for one pool alone, and None removes one. Those of other pools stay.
    pool_shares: Mapping[str, float | None] = field(default_factory=dict)
    # These have names for "members" and "managers". Whoever else is on those lists stays.
    add: Mapping[str, Sequence[str]] = field(default_factory=dict)
    remove: Mapping[str, Sequence[str]] = field(default_factory=dict)
    new: bool = False  # The budget must not exist yet.

    def plan(self, budgets: BudgetsView) -> Plan:
        tree, path, fields = budgets.standing, self.path, dict(self.fields)
        if not (fields or self.pool_shares or self.add or self.remove):
            raise BadInput("nothing to change: give a share, a limit, a purpose, members or managers")
        if self.new and path in tree:
            raise BadInput(f"there is already a budget {path}: choose another name")
        has_share = "share" in fields or any(share is not None for share in self.pool_shares.values())
        is_new = path not in tree and has_share
        budget = Budget(path, 0) if is_new else tree[path]
        for pool in self.pool_shares:
            if pool not in budgets.scheduler.pools and pool not in budget.pool_shares:
                raise BadInput(f"there is no pool {pool!r}. {did_you_mean(pool, list(budgets.scheduler.pools))}")
        if self.pool_shares:
            shares = {**budget.pool_shares, **self.pool_shares}
            fields["pool_shares"] = {pool: share for pool, share in shares.items() if share is not None}
        merged, warnings = {*self.add, *self.remove} - set(fields), []
        for role in {**self.add, **self.remove}:
            names = dict.fromkeys([*fields.get(role, getattr(budget, role)), *self.add.get(role, ())])
            leaving = dict.fromkeys(self.remove.get(role, ()))
            fields[role] = tuple(name for name in names if name not in leaving)
            if len(fields[role]) > MAX_PEOPLE:
                raise BadInput(f"{path!r} would pass the limit of {MAX_PEOPLE:,} {role}: divide it")
            warnings += [f"{name!r} was not among the {role} of {path!r}." for name in leaving if name not in names]
        standing = BudgetTree([*tree.everything(), replace(budget, **fields)])
        plan = Plan(standing, merged=merged, warnings=warnings)
        if is_new and path in tree.archived:
            plan.warnings.append(
                f"{path!r} was archived. It keeps its past usage, but starts afresh, without its former members, "
                "managers and limits. To have those back, undo this version and use `fairgpu budget restore`."
            )
        elif is_new and not self.new:
            plan.warnings.append(f"There was no budget {path!r}, so it has been created.{_typo_hint(tree, budget)}")
        return plan


def _typo_hint(tree: BudgetTree, new: Budget) -> str:
    """Names are compared without their parents, or every new child would look like a typo for its siblings."""
    paths = {b.path.rpartition("/")[2].lower(): b.path for b in (*tree, *tree.children(new.parent))}
    close = get_close_matches(new.path.rpartition("/")[2].lower(), paths, n=1, cutoff=0.75)
    if not close:
        return ""
    return f" Did you mean {paths[close[0]]!r}? If so, take this version back with `fairgpu budget undo`."


@dataclass(frozen=True, slots=True)
class Apply:
    """Make the standing tree match a file's. Archived budgets that it leaves out stay as they are."""

    tree: BudgetTree
    filename: str = "a file"

    def plan(self, budgets: BudgetsView) -> Plan:
        archived = [budget for path, budget in budgets.standing.archived.items() if path not in self.tree]
        return Plan(BudgetTree([*self.tree, *archived]), reason=f"applied {self.filename}")


@dataclass(frozen=True, slots=True)
class Rename:
    """Give a branch another name, another parent or both. Its jobs, usage, grants and requests go with it."""

    old: str
    new: str

    def plan(self, budgets: BudgetsView) -> Plan:
        tree, move = budgets.standing, Move(budgets.standing[self.old].path, self.new)
        if any(within(budget.path, self.new) for budget in tree.everything()):
            archived = "" if self.new in tree else ", in the archive"
            raise BadInput(f"there is already a budget {self.new!r}{archived}: give a whole new path, with its name")
        if within(self.new, self.old):
            raise BadInput(f"{self.old!r} cannot move into itself: choose a place outside it")
        standing = BudgetTree(replace(budget, path=move.of(budget.path)) for budget in tree.everything())
        if budgets.log.had_jobs(self.new):
            raise BadInput(f"a budget that was removed ran jobs as {self.new!r}, and keeps that name: choose another")
        return Plan(standing, moved=move)


@dataclass(frozen=True, slots=True)
class Archive:
    path: str

    def plan(self, budgets: BudgetsView) -> Plan:
        tree = budgets.standing
        if [tree[self.path]] == tree.children(""):
            raise BadInput(f"archiving {self.path!r} would leave no budget: create another first")
        for job in budgets.scheduler.jobs.values():
            if within(job.request.budget, self.path):
                raise BadInput(
                    f"{self.path!r} has unfinished jobs, such as job {job.id}: wait for them, or cancel them. "
                    "Meanwhile a share of 0 takes away its claim"
                )
        return Plan(
            BudgetTree(replace(b, archived=True) if within(b.path, self.path) else b for b in tree.everything())
        )


@dataclass(frozen=True, slots=True)
class Restore:
    """Bring back an archived budget as it was, with the parts that were archived along with it."""

    path: str

    def plan(self, budgets: BudgetsView) -> Plan:
        tree, then = budgets.standing, self.path
        if self.path not in tree.archived:
            raise Conflict(f"{tree[self.path].path!r} is not archived, so there is nothing to restore")
        if (parent := tree.archived[self.path].parent) in tree.archived:
            raise BadInput(f"{parent!r} is archived too: restore that first")
        paths = {self.path}
        for version in reversed(budgets.versions_since(1)):
            then = version.moved.back(then) if version.moved else then
            if then in (closed := [edit.path for edit in version.edits if edit.after and edit.after.archived]):
                paths |= {Move(then, self.path).of(path) for path in closed if within(path, then)}
                break
        return Plan(BudgetTree(replace(b, archived=False) if b.path in paths else b for b in tree.everything()))


@dataclass(frozen=True, slots=True)
class Give:
    """A grant, for `duration` or until `ends`. It starts now, or at `starts` if that is later."""

    path: str
    share: float
    duration: int | None = None
    starts: int | None = None
    ends: int | None = None

    def plan(self, budgets: BudgetsView) -> Plan:
        now = budgets.scheduler.now
        budget = replace(budgets.standing[self.path], share=self.share)
        if (self.duration is None) == (self.ends is None):
            raise BadInput("a grant needs either a duration or an end")
        asked = now if self.starts is None else self.starts
        starts = max(asked, now)
        ends = asked + (self.duration or 0) if self.ends is None else self.ends
        if ends <= starts:
            raise BadInput(f"that grant would be over before it began, and it is now {iso(now)}: give a later end")
        if ends > now + LONGEST:
            raise BadInput(f"a grant must end within {format_duration(LONGEST)}: set the standing share instead")
        others = [grant for grant in budgets.grants.values() if grant.path == budget.path]
        if len(others) >= MAX_LIVE_GRANTS:
            raise BadInput(f"{budget.path!r} has reached the limit of {MAX_LIVE_GRANTS} grants: revoke some")
        grant = Grant(budgets.last_grant_id + 1, budget.path, budget.share, starts, ends, "", "", "planned")
        if starts == now:
            grant = grant._replace(state="active")
        warnings = [
            f"It overlaps grant {other.id}, of {other.share:g}. Where they do, the one that started last decides."
            for other in others
            if other.starts < ends and starts < other.ends
        ]
        return Plan(budgets.standing, grant=grant, warnings=warnings)


@dataclass(frozen=True, slots=True)
class Revoke:
    grant: int

    def plan(self, budgets: BudgetsView) -> Plan:
        if not 1 <= self.grant <= budgets.last_grant_id:
            raise NotFound(f"there is no grant {self.grant}. `fairgpu budget grants` lists them")
        if self.grant not in budgets.grants:
            raise Conflict(f"grant {self.grant} is over already. `fairgpu budget grants --all` shows how it ended")
        return Plan(budgets.standing, grant=revoked(budgets.grants[self.grant], budgets.scheduler.now))


def revoked(grant: Grant, now: int) -> Grant:
    return grant._replace(state="revoked", ends=max(grant.starts, now))
