"""Previewing a change, and recording it as the next version. Grants start and lapse as versions too."""

from dataclasses import replace

from fairgpu import wire
from fairgpu.budgets import requests, roles, wording
from fairgpu.budgets import views as budget_views
from fairgpu.budgets.plan import Plan, Proposal, versions_since, with_grants
from fairgpu.budgets.proposals import Apply, revoked
from fairgpu.controller.lab import Lab
from fairgpu.core.admission import check_tree
from fairgpu.core.budgets import BudgetTree
from fairgpu.errors import BadInput, Conflict, Forbidden
from fairgpu.state.callers import Caller
from fairgpu.store.budgeting import Grant, Version
from fairgpu.store.records import TreeVersion

SERVER = "fairgpu"  # the author of what happens by itself


def change(
    lab: Lab, caller: Caller, proposal: Proposal, reason: str, dry_run: bool = False, based_on: int | None = None
) -> wire.BudgetChanges:
    """Anyone may ask for a dry run. What would stop the real one comes back among its warnings."""
    state = lab.budgeting
    _check_version(lab, based_on)
    plan = proposal.plan(lab)
    reason = reason.strip() or plan.reason
    if plan.grant and plan.grant.id not in state.grants:
        plan.grant = plan.grant._replace(author=caller.name, reason=reason)
    sentences, tree = wording.sentences(state, plan), plan.tree(state)
    plan.warnings += plan.weakened_minimums(state)
    try:
        roles.check(state, caller, plan)
        _check_jobs(lab, plan, tree)
    except (Forbidden, BadInput) as refusal:
        if not dry_run:
            raise
        plan.warnings.append(f"This would be refused: {refusal}.")
    pools = [name for name, pool in sorted(lab.scheduler.pools.items()) if pool.nodes]
    claims = list(wording.claims(lab.scheduler.tree, tree, plan.moved, pools))
    if not dry_run:
        if sentences:
            _record(lab, plan, caller.name, reason, lab.scheduler.now)
        if plan.approves:
            requests.decide(lab, plan.approves, "approved", caller.name, "" if reason == plan.reason else reason)
    return wire.BudgetChanges(
        changes=sentences,
        claims=claims,
        warnings=plan.warnings,
        applied=bool(sentences) and not dry_run,
        version=state.version,
        grant=plan.grant and budget_views.of_grant(plan.grant),
    )


def apply(lab: Lab, caller: Caller, tree: BudgetTree, reason: str) -> wire.BudgetChanges:
    return change(lab, caller, Apply(tree), reason)


def install(lab: Lab, author: str, tree: BudgetTree, reason: str) -> None:
    """Record a first tree, even if it is the same as the default one."""
    check_tree(tree, lab.scheduler.jobs.values())
    _record(lab, Plan(tree), author, reason, lab.scheduler.now)


def grants_due(lab: Lab) -> int | None:
    return min((grant.due for grant in lab.budgeting.grants.values()), default=None)


def follow_grants(lab: Lab) -> None:
    """Start and lapse those that are due. Each is dated when it was due, even if the server was down then."""
    state = lab.budgeting
    while due := [grant for grant in state.grants.values() if grant.due <= lab.scheduler.now]:
        grant = min(due, key=lambda grant: (grant.due, grant.id))
        moved_on = grant._replace(state="active" if grant.state == "planned" else "lapsed")
        _record(lab, Plan(state.standing, grant=moved_on), SERVER, grant.reason, grant.due)


def _check_version(lab: Lab, based_on: int | None) -> None:
    newest = lab.budgeting.version
    if based_on is not None and based_on > newest:
        raise Conflict(f"the budgets are at version {newest}, not {based_on}: look at them again")
    if based_on is not None and based_on < newest:
        since = wording.of_versions(versions_since(lab, based_on + 1))
        raise Conflict(f"the budgets have changed since version {based_on} ({since}). Look at them again, and retry")


def _check_jobs(lab: Lab, plan: Plan, tree: BudgetTree) -> None:
    jobs = list(lab.scheduler.jobs.values())
    if move := plan.moved:
        jobs = [replace(job, request=replace(job.request, budget=move.of(job.request.budget))) for job in jobs]
    check_tree(tree, jobs)


def _record(lab: Lab, plan: Plan, author: str, reason: str, at: int) -> None:
    state, writes = lab.budgeting, lab.writes
    edits, sentences = plan.edits(state), wording.sentences(state, plan)
    paths = [*(edit.path for edit in edits), *(plan.moved or ()), *([plan.grant.path] if plan.grant else [])]
    granted = plan.grant.id if plan.grant and plan.grant.id not in state.grants else None
    tree = with_grants(plan.standing, (grant for grant in plan.grants(state) if grant.state == "active"))
    if plan.moved:
        # The commit renames the jobs, and memory is then rebuilt from it. Until then all keeps its old name.
        for record in lab.jobs.values():
            if record.job.attempt:
                lab.save_activity(record, record.job.attempt)
    else:
        lab.scheduler.set_budgets(tree)
        state.standing = plan.standing
        if plan.grant:
            _save_grant(lab, plan.grant)
        sentences += _close_orphans(lab, author)
    state.version += 1
    version = Version(state.version, at, author, reason, sentences, paths, edits, plan.moved, granted, plan.undoes)
    lab.has_budgets = True
    writes.budgeting.versions.append((version, plan.standing))
    writes.trees.append(TreeVersion(author, reason, tree, at, plan.moved))
    lab.note("budgets changed", by=author, reason=reason, changes=sentences)


def _close_orphans(lab: Lab, author: str) -> list[str]:
    """Grants and requests end with their budget."""
    state = lab.budgeting
    for request in [request for request in state.requests.values() if request.path not in state.standing]:
        requests.decide(lab, request, "declined", author, "the budget was archived or removed")
    ended = [revoked(grant, lab.scheduler.now) for grant in state.grants.values() if grant.path not in state.standing]
    for grant in ended:
        _save_grant(lab, grant)
    return [wording.of_grant(grant) for grant in ended]


def _save_grant(lab: Lab, grant: Grant) -> None:
    state = lab.budgeting
    state.last_grant_id = max(state.last_grant_id, grant.id)
    state.grants[grant.id] = lab.writes.budgeting.grants[grant.id] = grant
    if not grant.live:
        del state.grants[grant.id]
