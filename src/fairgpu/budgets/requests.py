"""A member asks for a share, and a manager above that budget decides, once."""

from dataclasses import dataclass, replace
from typing import Literal

from fairgpu.budgets import roles
from fairgpu.budgets.plan import Plan
from fairgpu.budgets.proposals import Give, Set
from fairgpu.controller.lab import Lab
from fairgpu.core.budgets import parent_of
from fairgpu.errors import BadInput, Conflict, Forbidden, NotFound
from fairgpu.state.callers import Caller
from fairgpu.store.budgeting import ShareRequest

MAX_PENDING = 20  # for each user


def ask(lab: Lab, caller: Caller, path: str, share: float, duration: int | None, reason: str) -> ShareRequest:
    state = lab.budgeting
    if not (state.standing.names(path, caller.name) or state.standing.is_open(path) or caller.admin):
        raise Forbidden(f"{caller.name} is not a member of {path!r}: ask one of its members or managers to request it")
    if sum(request.author == caller.name for request in state.requests.values()) >= MAX_PENDING:
        raise BadInput(f"{caller.name} has {MAX_PENDING} requests pending: withdraw some with `fairgpu budget decline`")
    state.last_request_id += 1
    request = ShareRequest(state.last_request_id, path, share, duration, caller.name, reason, lab.scheduler.now)
    state.requests[request.id] = lab.writes.budgeting.requests[request.id] = request
    lab.note("share requested", request=request.id, by=caller.name, budget=path, share=share, reason=reason)
    return request


@dataclass(frozen=True, slots=True)
class Approve:
    """A request with a duration becomes a grant that starts at once."""

    request: int

    def plan(self, lab: Lab) -> Plan:
        request = pending(lab, self.request)
        path, share, duration = request.path, request.share, request.duration
        plan = Give(path, share, duration).plan(lab) if duration else Set(path, {"share": share}).plan(lab)
        return replace(plan, approves=request, reason=f"request {request.id} by {request.author}: {request.reason}")


def decline(lab: Lab, caller: Caller, id: int, answer: str) -> ShareRequest:
    """Declining one's own request withdraws it."""
    request = pending(lab, id)
    if request.author == caller.name:
        return decide(lab, request, "withdrawn", caller.name, answer)
    if not roles.manages(lab.budgeting.standing, caller, parent_of(request.path)):
        raise Forbidden(
            f"{caller.name} may not decide request {id}: that takes a manager above {request.path!r}, "
            "or an administrator"
        )
    return decide(lab, request, "declined", caller.name, answer)


def decide(
    lab: Lab, request: ShareRequest, state: Literal["approved", "declined", "withdrawn"], by: str, answer: str
) -> ShareRequest:
    decided = request._replace(state=state, decided=lab.scheduler.now, decided_by=by, answer=answer or None)
    del lab.budgeting.requests[request.id]
    lab.writes.budgeting.requests[request.id] = decided
    lab.note(f"request {state}", request=request.id, by=by, reason=decided.answer)
    return decided


def pending(lab: Lab, id: int) -> ShareRequest:
    if id in lab.budgeting.requests:
        return lab.budgeting.requests[id]
    if not 1 <= id <= lab.budgeting.last_request_id:
        raise NotFound(f"there is no request {id}. `fairgpu budget requests` lists them")
    request = lab.writes.budgeting.requests.get(id) or lab.store.budget_log.requests(1, id)[0]
    raise Conflict(f"request {id} has been {request.state} by {request.decided_by} already: make a new one if need be")
