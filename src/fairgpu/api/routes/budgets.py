"""The routes /v1/budgets, /v1/budget-history, /v1/grants and /v1/requests, and their request bodies."""

import asyncio
from datetime import datetime
from typing import Annotated, Any, Self

from fastapi import APIRouter, Query, Response
from pydantic import AfterValidator, AwareDatetime, Field, model_validator

from fairgpu import wire
from fairgpu.api import rate_limits
from fairgpu.api.bodies import Body, List, Name, Seconds, Sentence, to_ms
from fairgpu.api.bridge import Bridge, Server, as_is, reply
from fairgpu.api.identity import Who
from fairgpu.budgets import changes as budgets
from fairgpu.budgets import requests, roles
from fairgpu.budgets import views as budget_views
from fairgpu.budgets.plan import Proposal
from fairgpu.budgets.proposals import Apply, Archive, Give, Rename, Revoke, Set
from fairgpu.budgets.records import ShareRequest
from fairgpu.budgets.settings import MAX_GPUS
from fairgpu.budgets.tables import BudgetLog
from fairgpu.budgets.undo import Undo
from fairgpu.config import SECTIONS
from fairgpu.core.budgets import MAX_LIMIT, MAX_SHARE, parent_of
from fairgpu.errors import BadInput
from fairgpu.executors.slurm.executor import SlurmExecutor
from fairgpu.state.callers import Caller
from fairgpu.units import SECOND, format_duration
from fairgpu.yaml_values import parse_document

router = APIRouter(prefix="/v1", tags=["budgets"])
Limit = Annotated[int, Query(ge=1, le=10_000)]


def _explained(reason: str) -> str:
    if not reason.strip():
        raise BadInput("the reason is empty: say why, for the record")
    return reason


Share = Annotated[float, Field(ge=0, le=MAX_SHARE)]
Length = Annotated[Seconds, Field(ge=0.001)]
Reason = Annotated[Sentence, AfterValidator(_explained), Field(json_schema_extra={"minLength": 1})]
People = Annotated[List[Name], Field(max_length=10_000)]


class ChangeBody(Body):
    reason: Sentence = ""
    dry_run: bool = False
    version: int | None = Field(default=None, ge=0, description="If the tree is at another version, the reply is 409")


class ExplainedBody(ChangeBody):
    """A change that needs a reason, unless it is a dry run."""

    @model_validator(mode="after")
    def _has_reason(self) -> Self:
        if not self.dry_run:
            _explained(self.reason)
        return self


class LimitsBody(Body):
    """A limit that is left out stays as it is, and null lifts it."""

    min_gpus: int | None = Field(None, ge=0, le=MAX_GPUS)
    max_gpus: int | None = Field(None, ge=0, le=MAX_GPUS)
    preempt_after: Seconds | None = None
    max_gpu_hours: float | None = Field(None, ge=0, le=MAX_LIMIT)

    def to_edits(self) -> dict[str, float | None]:
        preempt_after = round((self.preempt_after or 0) * SECOND)
        values = self.model_dump() | {"min_gpus": self.min_gpus or 0, "preempt_after": preempt_after}
        return {key: values[key] for key in self.model_fields_set}


class BudgetBody(ExplainedBody):
    share: Share | None = None
    pool: Name | None = Field(None, description="Set the share for this pool alone")
    purpose: Sentence | None = None
    members: People | None = None
    managers: People | None = None
    limits: LimitsBody | None = None

    def to_fields(self) -> dict[str, Any]:
        given = self.model_dump(exclude_none=True, include={"share", "purpose", "members", "managers"})
        fields = {key: tuple(dict.fromkeys(v)) if isinstance(v, list) else v for key, v in given.items()}
        return fields | (self.limits.to_edits() if self.limits else {})


class TreeBody(ChangeBody):
    text: str = Field(description="A configuration file, in YAML")
    filename: Sentence = "the file"


class MoveBody(ExplainedBody):
    to: Sentence = Field(description="The whole new path")


class GrantBody(ExplainedBody):
    path: Sentence
    share: Share
    duration: Length | None = None
    start: AwareDatetime | None = Field(None, strict=False, description="With a time zone. Default: now")
    end: AwareDatetime | None = Field(None, strict=False, description="In place of `duration`")


class RequestBody(Body):
    path: Sentence
    share: Share
    duration: Length | None = Field(None, description="Default: it asks for a standing share")
    reason: Reason


class DeclineBody(Body):
    reason: Reason


def read_sections(text: str, filename: str) -> dict[str, Any]:
    """Parse a configuration file. A large one takes seconds, so the caller's rate limit is checked first."""
    rate_limits.check()
    sections = parse_document(text, filename).fields(SECTIONS)
    if sections.get("budgets") is None:
        raise BadInput(f"{filename} has no `budgets:` section: add one")
    return sections


async def _change(server: Bridge, caller: Caller, proposal: Proposal, body: ChangeBody) -> wire.BudgetChanges:
    terms = body.reason, body.dry_run, body.version
    result = await server.change(lambda lab: budgets.change(lab.budgets, caller, proposal, *terms), as_is)
    if isinstance(slurm := server.controller.executor, SlurmExecutor) and not slurm.status.governed:
        result["warnings"].append("No partition is governed, so budgets change only reports and what-ifs, and no job.")
    return result


@router.get("/budgets", response_model=list[wire.Budget])
async def list_budgets(server: Server, caller: Who, archived: bool = False) -> Response:
    """List the budgets in force, parents before their children. With `archived`, archived ones follow."""
    return reply(await server.read(lambda lab: budget_views.views(lab.budgets, archived)))


@router.put("/budgets", response_model=wire.BudgetChanges)
async def apply_budgets(server: Server, caller: Who, body: TreeBody) -> Response:
    """Make the standing tree match the `budgets` of a configuration file."""
    sections = await asyncio.to_thread(read_sections, body.text, body.filename)
    result = await _change(server, caller, Apply(sections["budgets"], body.filename), body)
    if sections.get("policy") not in (None, server.controller.policy):
        result["warnings"].append(
            "The file's policy is not the one in force, and is read only when the server starts: "
            f"restart it with --config {body.filename}. Running jobs carry on."
        )
    return reply(result)


@router.patch("/budgets/{path:path}", response_model=wire.BudgetChanges)
async def set_budget(server: Server, caller: Who, path: str, body: BudgetBody) -> Response:
    """Change the fields that are given. A share creates a budget that does not exist, or restores an archived one."""
    return reply(await _change(server, caller, Set(path, body.to_fields(), body.pool), body))


@router.post("/budgets/{path:path}/move", response_model=wire.BudgetChanges)
async def move_budget(server: Server, caller: Who, path: str, body: MoveBody) -> Response:
    """Rename or move a branch, with its jobs, usage and history."""
    return reply(await _change(server, caller, Rename(path, body.to), body))


@router.post("/budgets/{path:path}/archive", response_model=wire.BudgetChanges)
async def archive_budget(server: Server, caller: Who, path: str, body: ExplainedBody) -> Response:
    """The branch takes no more jobs and has no claim. It stays in reports."""
    return reply(await _change(server, caller, Archive(path), body))


@router.get("/budget-history", response_model=list[wire.BudgetVersion])
async def budget_history(server: Server, caller: Who, path: Sentence | None = None, limit: Limit = 100) -> Response:
    """List changes, newest first. `path` includes the budgets below it, and its earlier names."""
    found = await asyncio.to_thread(BudgetLog(server.controller.store).history, path, limit)
    if path is not None and not found:
        await server.read(lambda lab: lab.scheduler.tree[path])
    return reply([budget_views.of_version(version) for version in found])


@router.post("/budget-history/{version}/undo", response_model=wire.BudgetChanges)
async def undo_budget_change(server: Server, caller: Who, version: int, body: ChangeBody = ChangeBody()) -> Response:  # noqa: B008
    """Revert one change by making a new one. The reply is 409 if later changes touch the same fields."""
    return reply(await _change(server, caller, Undo(version), body))


@router.get("/grants", response_model=list[wire.Grant])
async def list_grants(server: Server, caller: Who, live: bool = False, limit: Limit = 1000) -> Response:
    """List grants, newest first. With `live`, list only those that are planned or active."""
    if live:
        found = await server.read(lambda lab: sorted(lab.budgets.grants.values(), reverse=True)[:limit])
    else:
        found = await asyncio.to_thread(BudgetLog(server.controller.store).grants, limit)
    return reply([budget_views.of_grant(grant) for grant in found])


@router.post("/grants", response_model=wire.BudgetChanges)
async def grant_share(server: Server, caller: Who, body: GrantBody) -> Response:
    """Set a share for a time. The reply's `claims` are as they will be once it has started."""
    give = Give(body.path, body.share, to_ms(body.duration), _unix_ms(body.start), _unix_ms(body.end))
    return reply(await _change(server, caller, give, body))


@router.post("/grants/{id}/revoke", response_model=wire.BudgetChanges)
async def revoke_grant(server: Server, caller: Who, id: int, body: ExplainedBody) -> Response:
    return reply(await _change(server, caller, Revoke(id), body))


@router.get("/requests", response_model=list[wire.ShareRequest])
async def list_requests(server: Server, caller: Who, pending: bool = False, limit: Limit = 1000) -> Response:
    """List requests, newest first."""
    if pending:
        found = await server.read(lambda lab: sorted(lab.budgets.requests.values(), reverse=True)[:limit])
    else:
        found = await asyncio.to_thread(BudgetLog(server.controller.store).requests, limit)
    return reply([budget_views.of_request(request) for request in found])


@router.post("/requests", response_model=wire.ShareRequest, status_code=201)
async def request_share(server: Server, caller: Who, body: RequestBody) -> Response:
    duration = to_ms(body.duration)
    request, deciders = await server.change(
        lambda lab: requests.ask(lab.budgets, caller, body.path, body.share, duration, body.reason),
        lambda lab, request: (request, roles.managers(lab.budgets.standing, parent_of(request.path))),
    )
    who = ", ".join(deciders) or "An administrator"
    _notify(server, request, f"{request.reason} ({who} can run `fairgpu budget approve {request.id}`.)")
    return reply(budget_views.of_request(request), 201)


@router.post("/requests/{id}/approve", response_model=wire.BudgetChanges)
async def approve_request(server: Server, caller: Who, id: int, body: ChangeBody = ChangeBody()) -> Response:  # noqa: B008
    """The reply is 409 if the request has already been decided."""
    result = await _change(server, caller, requests.Approve(id), body)
    if not body.dry_run:
        (request,) = await asyncio.to_thread(BudgetLog(server.controller.store).requests, 1, id)
        _notify(server, request, f"approved by {caller.name}. {body.reason}")
    return reply(result)


@router.post("/requests/{id}/decline", response_model=wire.ShareRequest)
async def decline_request(server: Server, caller: Who, id: int, body: DeclineBody) -> Response:
    """Declining one's own request withdraws it."""
    request = await server.change(lambda lab: requests.decline(lab.budgets, caller, id, body.reason), as_is)
    _notify(server, request, f"{request.state} by {caller.name}. {body.reason}")
    return reply(budget_views.of_request(request))


def _notify(server: Bridge, request: ShareRequest, news: str) -> None:
    length = f" for {format_duration(request.duration)}" if request.duration else ""
    text = f"Request {request.id} from {request.author}, share {request.share:g} for {request.path}{length}: {news}"
    fields = {"request": budget_views.of_request(request)}
    server.controller.webhooks.notify(f"request {request.state}", text.strip(), fields)


def _unix_ms(time: datetime | None) -> int | None:
    return None if time is None else round(time.timestamp() * SECOND)
