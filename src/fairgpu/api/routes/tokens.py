"""/v1/tokens"""

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from fairgpu import wire
from fairgpu.api import accounts
from fairgpu.api.bodies import TokenBody
from fairgpu.api.bridge import Server, as_is, reply
from fairgpu.api.identity import Who, is_root_or_server, may_run_code, session_of
from fairgpu.controller import tokens
from fairgpu.errors import Forbidden
from fairgpu.units import SECOND

router = APIRouter(prefix="/v1", tags=["tokens"])


@router.post("/tokens", response_model=wire.NewToken, status_code=201)
async def create_token(request: Request, server: Server, caller: Who, body: TokenBody = TokenBody()) -> Response:  # noqa: B008
    if session_of(request):
        raise Forbidden("a browser's session may not make a token, which would outlive it: run `fairgpu token create`")
    if request.app.state.multi_user:
        remedy = "a token must name the account that its jobs will run as"
        await run_in_threadpool(accounts.must_be_ordinary, body.user or caller.name, remedy)
        if body.user not in (None, caller.name) and not is_root_or_server(request, caller.name):
            raise Forbidden("a token runs jobs as its account, so only root may create one for someone else")
    if is_root_or_server(request, body.user or caller.name):  # or an administrator could make one in the owner's name
        may_run_code(request, caller)
    lifetime = round(body.lifetime * SECOND)
    token = await server.change(lambda lab: tokens.create(lab, caller, body.user, body.name, lifetime), as_is)
    return reply(token, 201)


@router.get("/tokens", response_model=list[wire.Token])
async def list_tokens(server: Server, caller: Who) -> Response:
    """The caller's valid tokens, or everyone's for an administrator."""
    return reply(await server.read(lambda lab: tokens.views(lab, caller)))


@router.delete("/tokens/{id}", response_model=wire.Token)
async def revoke_token(server: Server, caller: Who, id: int) -> Response:
    return reply(await server.change(lambda lab: tokens.revoke(lab, caller, id), as_is))
