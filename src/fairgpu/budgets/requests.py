"""A member asks for a share, and a manager above that budget decides, once."""

from dataclasses import dataclass, replace

from fairgpu.budgets import roles
from fairgpu.budgets.plan import Plan
from fairgpu.budgets.proposals import Give, Set
from fairgpu.budgets.records import ShareRequest
from fairgpu.budgets.state import Budgets, BudgetsView
from fairgpu.core.budgets import parent_of
from fairgpu.errors import BadInput, Forbidden
from fairgpu.state.callers import Caller

MAX_PENDING = 20  # This is the limit for each user.


def ask(budgets: Budgets, caller: Caller, path: str, share: float, duration: int | None, reason: str) -> ShareRequest:
    """Asking again for the same, while it is pending, gives the first request."""
    if budgets.standing[path].path not in roles.may_ask_for(budgets.standing, caller.name) and not caller.admin:
        raise Forbidden(f"{caller.name} is not a member of {path!r}: ask one of its members or managers to request it")
    for request in budgets.requests.values():
        if (request.author, request.path, request.share, request.duration, request.reason) == (
            caller.name,
            path,
            share,
            duration,
            reason,
        ):
            return request
    if sum(request.author == caller.name for request in budgets.requests.values()) >= MAX_PENDING:
        raise BadInput(f"{caller.name} has {MAX_PENDING} requests pending: withdraw some with `fairgpu budget decline`")
    return budgets.add_request(path, share, duration, caller.name, reason)


@dataclass(frozen=True, slots=True)
class Approve:
    """A request with a duration becomes a grant that starts at once."""

    request: int

    def plan(self, budgets: BudgetsView) -> Plan:
        request = budgets.pending(self.request)
        path, share, duration = request.path, request.share, request.duration
        plan = Give(path, share, duration).plan(budgets) if duration else Set(path, {"share": share}).plan(budgets)
        return replace(plan, approves=request, reason=f"request {request.id} by {request.author}: {request.reason}")


def decline(budgets: Budgets, caller: Caller, id: int, answer: str) -> ShareRequest:
    """Declining one's own request withdraws it."""
    request = budgets.pending(id)
    if request.author == caller.name:
        return budgets.decide(request, "withdrawn", caller.name, answer)
    if not roles.manages(budgets.standing, caller, parent_of(request.path)):
        raise Forbidden(
            f"{caller.name} may not decide request {id}: that takes a manager above {request.path!r}, "
            "or an administrator"
        )
    return budgets.decide(request, "declined", caller.name, answer)
