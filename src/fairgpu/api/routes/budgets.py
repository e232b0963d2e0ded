"""The routes /v1/budgets, /v1/budget-history, /v1/grants and /v1/requests, and their request bodies."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from hashlib import sha256
from typing import Annotated, Any, Self, TypeVar

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from pydantic import AfterValidator, AwareDatetime, Field, model_validator

from fairgpu import wire
from fairgpu.api import rate_limits
from fairgpu.api.bodies import Body, List, Name, Seconds, Sentence, to_ms
from fairgpu.api.bridge import Bridge, Server, as_is, reply, to_json
from fairgpu.api.identity import Who
from fairgpu.budgets import changes as budgets
from fairgpu.budgets import requests, roles
from fairgpu.budgets import views as budget_views
from fairgpu.budgets.claims import Claims
from fairgpu.budgets.plan import Proposal
from fairgpu.budgets.proposals import MAX_PEOPLE, Apply, Archive, Give, Rename, Restore, Revoke, Set
from fairgpu.budgets.records import ShareRequest
from fairgpu.budgets.settings import MAX_GPUS
from fairgpu.budgets.state import Budgets
from fairgpu.budgets.tables import BudgetLog
from fairgpu.budgets.undo import Undo
from fairgpu.config import SECTIONS
from fairgpu.controller.lab import Lab
from fairgpu.core.budgets import MAX_LIMIT, MAX_SHARE, parent_of
from fairgpu.errors import BadInput
from fairgpu.executors.slurm.executor import SlurmExecutor
from fairgpu.state.callers import Caller
from fairgpu.units import SECOND, format_duration
from fairgpu.yaml_values import parse_document

T = TypeVar("T")
router = APIRouter(prefix="/v1", tags=["budgets"])
Limit = Annotated[int, Query(ge=1, le=10_000)]


def _explained(reason: str) -> str:
    if not reason.strip():
        raise BadInput("the reason is empty: say why, for the record")
    return reason


Share = Annotated[float, Field(ge=0, le=MAX_SHARE)]
Length = Annotated[Seconds, Field(ge=0.001)]
Reason = Annotated[Sentence, AfterValidator(_explained), Field(json_schema_extra={"minLength": 1})]
People = Annotated[List[Name], Field(max_length=MAX_PEOPLE)]


class ChangeBody(Body):
    reason: Sentence = ""
    dry_run: bool = False
    version: int | None = Field(
        default=None, ge=0, description="If what this changes has changed since this version, the reply is 409"
    )


_NO_TERMS = ChangeBody()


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


class SharesBody(Body):
    share: Share | None = None
    pool: Name | None = Field(None, description="The share is for this pool alone")
    pool_shares: dict[Name, Share | None] = Field(
        {}, description="Shares for single pools. One that is left out stays as it is, and null removes it"
    )

    def shares(self) -> tuple[dict[str, float], dict[str, float | None]]:
        """The budget's own `share` as a field to set, if it is given, and the shares for single pools."""
        if self.pool is None:
            return {} if self.share is None else {"share": self.share}, self.pool_shares
        if self.share is None:
            raise BadInput("a pool says where a share applies: give the share too")
        return {}, self.pool_shares | {self.pool: self.share}


class BudgetBody(ExplainedBody, SharesBody):
    purpose: Sentence | None = None
    members: People | None = None
    managers: People | None = None
    add_members: People = Field([], description="Unlike `members`, this keeps whoever else is on the list")
    remove_members: People = Field([])
    add_managers: People = Field([])
    remove_managers: People = Field([])
    limits: LimitsBody | None = None
    new: bool = Field(False, description="Refuse if there is such a budget")

    def to_proposal(self, path: str) -> Set:
        given = self.model_dump(exclude_none=True, include={"purpose", "members", "managers"})
        fields = {key: tuple(dict.fromkeys(v)) if isinstance(v, list) else v for key, v in given.items()}
        add, remove = (
            {role: names for role in ("members", "managers") if (names := getattr(self, f"{verb}_{role}"))}
            for verb in ("add", "remove")
        )
        share, pool_shares = self.shares()
        limits = self.limits.to_edits() if self.limits else {}
        return Set(path, fields | share | limits, pool_shares, add, remove, self.new)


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


async def _key(request: Request, caller: Who, idempotency_key: Annotated[Name | None, Header()] = None) -> str | None:
    whose = [caller.name, request.method, request.scope["path"], idempotency_key]
    return idempotency_key and sha256(to_json(whose).encode()).hexdigest()


Key = Annotated[str | None, Depends(_key)]


async def _once(server: Bridge, key: str | None, change: Callable[[Budgets], T]) -> T:
    """Make a change once for its key. The webhook hears of each request that it makes or decides."""

    def run(lab: Lab) -> tuple[T, list[tuple[ShareRequest, wire.ShareRequest, list[str]]]]:
        state = lab.budgets
        result = state.once(key, lambda: change(state))
        return result, [
            (each, budget_views.of_request(each, Claims(state)), roles.managers(state.standing, parent_of(each.path)))
            for each in state.unsaved_requests.values()
        ]

    result, news = await server.change(run, as_is)
    for each in news:
        _notify(server, *each)
    return result


async def _change(
    server: Bridge, caller: Caller, key: str | None, proposal: Proposal, body: ChangeBody
) -> wire.BudgetChanges:
    terms = caller, proposal, body.reason, body.dry_run, body.version
    result = await _once(server, None if body.dry_run else key, lambda state: budgets.change(state, *terms))
    if isinstance(slurm := server.controller.executor, SlurmExecutor) and not slurm.status.governed:
        result["warnings"].append("No partition is governed, so budgets change only reports and what-ifs, and no job.")
    return result


@router.get("/budgets", response_model=list[wire.Budget])
async def list_budgets(server: Server, caller: Who, archived: bool = False) -> Response:
    """List the budgets in force, parents before their children. With `archived`, archived ones follow."""
    return reply(await server.read(lambda lab: budget_views.views(lab.budgets, archived)))


@router.put("/budgets", response_model=wire.BudgetChanges)
async def apply_budgets(server: Server, caller: Who, key: Key, body: TreeBody) -> Response:
    """Make the standing tree match the `budgets` of a configuration file."""
    sections = await asyncio.to_thread(read_sections, body.text, body.filename)
    result = await _change(server, caller, key, Apply(sections["budgets"], body.filename), body)
    if sections.get("policy") not in (None, server.controller.policy):
        result["warnings"].append(
            "The file's policy is not the one in force, and is read only when the server starts: "
            f"restart it with --config {body.filename}. Running jobs carry on."
        )
    return reply(result)


@router.patch("/budgets/{path:path}", response_model=wire.BudgetChanges)
async def set_budget(server: Server, caller: Who, key: Key, path: str, body: BudgetBody) -> Response:
    """Change the fields that are given. A share creates a budget that does not exist, or an archived one afresh."""
    return reply(await _change(server, caller, key, body.to_proposal(path), body))


@router.post("/budgets/{path:path}/move", response_model=wire.BudgetChanges)
async def move_budget(server: Server, caller: Who, key: Key, path: str, body: MoveBody) -> Response:
    """Rename or move a branch, with its jobs, usage and history."""
    return reply(await _change(server, caller, key, Rename(path, body.to), body))


@router.post("/budgets/{path:path}/archive", response_model=wire.BudgetChanges)
async def archive_budget(server: Server, caller: Who, key: Key, path: str, body: ExplainedBody) -> Response:
    """The branch takes no more jobs and has no claim. It stays in reports."""
    return reply(await _change(server, caller, key, Archive(path), body))


@router.post("/budgets/{path:path}/restore", response_model=wire.BudgetChanges)
async def restore_budget(server: Server, caller: Who, key: Key, path: str, body: ExplainedBody) -> Response:
    """Bring back an archived branch, with its shares, people and limits."""
    return reply(await _change(server, caller, key, Restore(path), body))


@router.get("/budget-history", response_model=list[wire.BudgetVersion])
async def budget_history(server: Server, caller: Who, path: Sentence | None = None, limit: Limit = 100) -> Response:
    """List changes, newest first. `path` includes the budgets below it, and its earlier names."""
    found = await asyncio.to_thread(BudgetLog(server.controller.store).history, path, limit)
    if path is not None and not found:
        await server.read(lambda lab: lab.scheduler.tree[path])
    return reply([budget_views.of_version(version) for version in found])


@router.post("/budget-history/{version}/undo", response_model=wire.BudgetChanges)
async def undo_budget_change(
    server: Server, caller: Who, key: Key, version: int, body: ChangeBody = _NO_TERMS
) -> Response:
    """Revert one change by making a new one. The reply is 409 if later changes touch the same fields."""
    return reply(await _change(server, caller, key, Undo(version), body))


@router.get("/grants", response_model=list[wire.Grant])
async def list_grants(server: Server, caller: Who, live: bool = False, limit: Limit = 1000) -> Response:
    """List grants, newest first. With `live`, list only those that are planned or active."""
    if live:
        found = await server.read(lambda lab: sorted(lab.budgets.grants.values(), reverse=True)[:limit])
    else:
        found = await asyncio.to_thread(BudgetLog(server.controller.store).grants, limit)
    claims = await _claims(server)
    return reply([budget_views.of_grant(grant, claims) for grant in found])


@router.post("/grants", response_model=wire.BudgetChanges)
async def grant_share(server: Server, caller: Who, key: Key, body: GrantBody) -> Response:
    """Set a share for a time. The reply's `claims` are as they will be once it has started."""
    give = Give(body.path, body.share, to_ms(body.duration), _unix_ms(body.start), _unix_ms(body.end))
    return reply(await _change(server, caller, key, give, body))


@router.post("/grants/{id}/revoke", response_model=wire.BudgetChanges)
async def revoke_grant(server: Server, caller: Who, key: Key, id: int, body: ExplainedBody) -> Response:
    return reply(await _change(server, caller, key, Revoke(id), body))


@router.get("/requests", response_model=list[wire.ShareRequest])
async def list_requests(server: Server, caller: Who, pending: bool = False, limit: Limit = 1000) -> Response:
    """List requests, newest first."""
    if pending:
        found = await server.read(lambda lab: sorted(lab.budgets.requests.values(), reverse=True)[:limit])
    else:
        found = await asyncio.to_thread(BudgetLog(server.controller.store).requests, limit)
    claims = await _claims(server)
    return reply([budget_views.of_request(request, claims) for request in found])


@router.post("/requests", response_model=wire.ShareRequest, status_code=201)
async def request_share(server: Server, caller: Who, key: Key, body: RequestBody) -> Response:
    def ask(state: Budgets) -> wire.ShareRequest:
        request = requests.ask(state, caller, body.path, body.share, to_ms(body.duration), body.reason)
        return budget_views.of_request(request, Claims(state))

    return reply(await _once(server, key, ask), 201)


@router.post("/requests/{id}/approve", response_model=wire.BudgetChanges)
async def approve_request(server: Server, caller: Who, key: Key, id: int, body: ChangeBody = _NO_TERMS) -> Response:
    """The reply is 409 if the request has already been decided."""
    return reply(await _change(server, caller, key, requests.Approve(id), body))


@router.post("/requests/{id}/decline", response_model=wire.ShareRequest)
async def decline_request(server: Server, caller: Who, key: Key, id: int, body: DeclineBody) -> Response:
    """Declining one's own request withdraws it."""

    def decline(state: Budgets) -> wire.ShareRequest:
        return budget_views.of_request(requests.decline(state, caller, id, body.reason), Claims(state))

    return reply(await _once(server, key, decline))


async def _claims(server: Bridge) -> Claims:
    return await server.read(lambda lab: Claims(lab.budgets))


def _notify(server: Bridge, request: ShareRequest, view: wire.ShareRequest, deciders: list[str]) -> None:
    if request.decided:
        news = f"{request.state} by {request.decided_by}. {request.answer or ''}"
    else:
        who = ", ".join(deciders) or "An administrator"
        news = f"{request.reason} ({who} can run `fairgpu budget approve {request.id}`.)"
    length = f" for {format_duration(request.duration)}" if request.duration else ""
    text = f"Request {request.id} from {request.author}, share {request.share:g} for {request.path}{length}: {news}"
    server.controller.webhooks.notify(f"request {request.state}", text.strip(), {"request": view})


def _unix_ms(time: datetime | None) -> int | None:
    return None if time is None else round(time.timestamp() * SECOND)
