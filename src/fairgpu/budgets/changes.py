"""Previews a change to the budgets, or records it as the next version. A grant starts and lapses as a version too."""

from dataclasses import replace

from fairgpu import wire
from fairgpu.budgets import conflicts, roles, wording
from fairgpu.budgets import views as budget_views
from fairgpu.budgets.claims import Claims
from fairgpu.budgets.plan import Plan, Proposal, with_grants
from fairgpu.budgets.proposals import revoked
from fairgpu.budgets.records import Grant, Version
from fairgpu.budgets.state import Budgets, BudgetsView
from fairgpu.core.admission import check_tree
from fairgpu.core.budgets import BudgetTree
from fairgpu.errors import BadInput, Forbidden
from fairgpu.state.callers import Caller
from fairgpu.units import MINUTE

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
    plan = conflicts.plan_from(budgets, proposal, based_on)
    answer = reason.strip()
    reason = f"{plan.reason}; approved: {answer}" if answer and plan.approves else answer or plan.reason
    if plan.grant and plan.grant.id not in budgets.grants:
        plan.grant = plan.grant._replace(author=caller.name, reason=reason)
        if first := _repeated(budgets, plan.grant):
            plan.grant, plan.warnings = first, [f"You have just made this grant, as grant {first.id}."]
    sentences, tree = wording.sentences(budgets, plan), plan.tree(budgets)
    plan.warnings += wording.hidden_by(plan.hiding(budgets)) + plan.side_effects(budgets)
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
    claims = wording.claims(budgets, plan)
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
        grant=plan.grant and budget_views.of_grant(plan.grant, Claims(budgets)),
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


def _repeated(budgets: BudgetsView, grant: Grant) -> Grant | None:
    """The budget's last grant, if this one only repeats it, as when a command is run again after a lost reply."""
    last = max((other for other in budgets.grants.values() if other.path == grant.path), default=None)
    if last is None or (last.share, last.author, last.reason) != (grant.share, grant.author, grant.reason):
        return None
    delay = grant.starts - last.starts
    return last if 0 <= delay < MINUTE and grant.ends - last.ends in (0, delay) else None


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
