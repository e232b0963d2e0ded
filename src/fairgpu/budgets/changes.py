"""Previews a change to the budgets, or records it as the next version. A grant starts and lapses as a version too."""

from dataclasses import replace

from fairgpu import wire
from fairgpu.budgets import roles, wording
from fairgpu.budgets import views as budget_views
from fairgpu.budgets.plan import Plan, Proposal, with_grants
from fairgpu.budgets.proposals import revoked
from fairgpu.budgets.records import Version
from fairgpu.budgets.state import Budgets, BudgetsView
from fairgpu.core.admission import check_tree
from fairgpu.core.budgets import BudgetTree
from fairgpu.errors import BadInput, Conflict, Forbidden
from fairgpu.state.callers import Caller

SERVER = "fairgpu"  # This is the author of changes that happen by themselves.


def change(
    budgets: Budgets,
    caller: Caller,
    proposal: Proposal,
    reason: str,
    dry_run: bool = False,
    based_on: int | None = None,
) -> wire.BudgetChanges:
    """Carry out a proposal. Anyone may ask for a dry run, which reports a refusal as a warning."""
    _check_version(budgets, based_on)
    plan = proposal.plan(budgets)
    answer = reason.strip()
    reason = f"{plan.reason}; approved: {answer}" if answer and plan.approves else answer or plan.reason
    if plan.grant and plan.grant.id not in budgets.grants:
        plan.grant = plan.grant._replace(author=caller.name, reason=reason)
    sentences, tree = wording.sentences(budgets, plan), plan.tree(budgets)
    plan.warnings += plan.weakened_minimums(budgets)
    plan.warnings += [
        f"The secrets and volumes of {owner!r} stay with that path: see that kubernetes.budgets is still right."
        for owner in roles.moved_belongings(budgets, plan)
    ]
    try:
        roles.check(budgets, caller, plan)
        _check_jobs(budgets, plan, tree)
    except (Forbidden, BadInput) as refusal:
        if not dry_run:
            raise
        plan.warnings.append(f"This would be refused: {refusal}.")
    pools = [name for name, pool in sorted(budgets.scheduler.pools.items()) if pool.nodes]
    claims = list(wording.claims(budgets.scheduler.tree, tree, plan.moved, pools))
    if not dry_run:
        if sentences:
            record(budgets, plan, caller.name, reason, budgets.scheduler.now)
        if plan.approves:
            budgets.decide(plan.approves, "approved", caller.name, answer)
    return wire.BudgetChanges(
        changes=sentences,
        claims=claims,
        warnings=plan.warnings,
        applied=bool(sentences) and not dry_run,
        version=budgets.version,
        grant=plan.grant and budget_views.of_grant(plan.grant),
    )


def install(budgets: Budgets, author: str, tree: BudgetTree, reason: str) -> None:
    """Record the lab's own first tree, even if it is the default one. It follows no engine's accounts."""
    check_tree(tree, budgets.scheduler.jobs.values())
    record(budgets, Plan(tree), author, reason, budgets.scheduler.now)
    if budgets.accounts is not None:
        budgets.save_accounts(None)


def follow_grants(budgets: Budgets) -> None:
    """Start and lapse the grants that are due. Each change is dated when it was due, even if the server was down."""
    while due := [grant for grant in budgets.grants.values() if grant.due <= budgets.scheduler.now]:
        grant = min(due, key=lambda grant: (grant.due, grant.id))
        moved_on = grant._replace(state="active" if grant.state == "planned" else "lapsed")
        record(budgets, Plan(budgets.standing, grant=moved_on), SERVER, grant.reason, grant.due)


def _check_version(budgets: BudgetsView, based_on: int | None) -> None:
    newest = budgets.version
    if based_on is not None and based_on > newest:
        raise Conflict(f"the budgets are at version {newest}, not {based_on}: look at them again")
    if based_on is not None and based_on < newest:
        since = wording.of_versions(budgets.versions_since(based_on + 1))
        raise Conflict(f"the budgets have changed since version {based_on} ({since}). Look at them again, and retry")


def _check_jobs(budgets: BudgetsView, plan: Plan, tree: BudgetTree) -> None:
    jobs = list(budgets.scheduler.jobs.values())
    if move := plan.moved:
        jobs = [replace(job, request=replace(job.request, budget=move.of(job.request.budget))) for job in jobs]
    check_tree(tree, jobs)


def record(budgets: Budgets, plan: Plan, author: str, reason: str, at: int) -> None:
    edits, sentences = plan.edits(budgets), wording.sentences(budgets, plan)
    paths = [*(edit.path for edit in edits), *(plan.moved or ()), *([plan.grant.path] if plan.grant else [])]
    granted = plan.grant.id if plan.grant and plan.grant.id not in budgets.grants else None
    tree = with_grants(plan.standing, (grant for grant in plan.grants(budgets) if grant.state == "active"))
    version = Version(
        budgets.version + 1, at, author, reason, sentences, paths, edits, plan.moved, granted, plan.undoes
    )
    budgets.save_version(version, plan.standing, tree)
    if not plan.moved:
        if plan.grant:
            budgets.save_grant(plan.grant)
        version.sentences.extend(_close_orphans(budgets, author))
    budgets.writes.note("budgets changed", by=author, reason=reason, changes=version.sentences)


def _close_orphans(budgets: Budgets, author: str) -> list[str]:
    """End the grants and requests of budgets that are gone. Returns a sentence for each such grant."""
    for request in [request for request in budgets.requests.values() if request.path not in budgets.standing]:
        budgets.decide(request, "declined", author, "the budget was archived or removed")
    now = budgets.scheduler.now
    ended = [revoked(grant, now) for grant in budgets.grants.values() if grant.path not in budgets.standing]
    for grant in ended:
        budgets.save_grant(grant)
    return [wording.of_grant(grant) for grant in ended]
