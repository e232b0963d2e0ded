"""/v1/info, /v1/nodes and /v1/tokens"""

from functools import partial

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from fairgpu import wire
from fairgpu._version import __version__
from fairgpu.api import accounts
from fairgpu.api.bodies import DrainBody, TokenBody
from fairgpu.api.bridge import Server, reply
from fairgpu.api.identity import Who, is_root_or_server, session_of
from fairgpu.controller import nodes, tokens
from fairgpu.controller.clock import iso
from fairgpu.controller.lab import Lab
from fairgpu.errors import Forbidden
from fairgpu.units import SECOND

router = APIRouter(prefix="/v1")


def _result(_: Lab, result: object) -> object:
    return result


@router.get("/info", response_model=wire.Info, tags=["server"])
async def show_info(request: Request, server: Server, caller: Who) -> Response:
    policy = server.controller.policy
    info = wire.Info(
        version=__version__,
        user=caller.name,
        admin=caller.admin,
        fake_gpus=request.app.state.fake_gpus,
        multi_user=request.app.state.multi_user,
        time=iso(server.controller.clock.now()),
        window=policy.window / SECOND,
        max_min_runtime=policy.max_min_runtime / SECOND,
        max_grace=policy.max_grace / SECOND,
    )
    return reply(info)


@router.get("/nodes", response_model=list[wire.Node], tags=["nodes"])
async def list_nodes(server: Server, caller: Who) -> Response:
    return reply(await server.read(lambda lab: [nodes.view(lab, name) for name in sorted(lab.nodes)]))


@router.post("/nodes/{name}/drain", response_model=wire.Node, tags=["nodes"])
async def drain_node(server: Server, caller: Who, name: str, body: DrainBody = DrainBody()) -> Response:  # noqa: B008
    """The node takes no new work, and each of its jobs is stopped when its protection ends."""
    drain = partial(nodes.drain, caller=caller, name=name, reason=body.reason, force=body.force)
    return reply(await server.change(drain, lambda lab, _: nodes.view(lab, name)))


@router.post("/nodes/{name}/resume", response_model=wire.Node, tags=["nodes"])
async def resume_node(server: Server, caller: Who, name: str) -> Response:
    return reply(await server.change(lambda lab: nodes.resume(lab, caller, name), lambda lab, _: nodes.view(lab, name)))


@router.post("/tokens", response_model=wire.NewToken, status_code=201, tags=["tokens"])
async def create_token(request: Request, server: Server, caller: Who, body: TokenBody = TokenBody()) -> Response:  # noqa: B008
    if session_of(request):
        raise Forbidden("a browser's session may not make a token, which would outlive it: run `fairgpu token create`")
    if request.app.state.multi_user:
        remedy = "a token must name the account that its jobs will run as"
        await run_in_threadpool(accounts.must_be_ordinary, body.user or caller.name, remedy)
        if body.user not in (None, caller.name) and not is_root_or_server(request, caller.name):
            raise Forbidden("a token runs jobs as its account, so only root may create one for someone else")
    lifetime = round(body.lifetime * SECOND)
    token = await server.change(lambda lab: tokens.create(lab, caller, body.user, body.name, lifetime), _result)
    return reply(token, 201)


@router.get("/tokens", response_model=list[wire.Token], tags=["tokens"])
async def list_tokens(server: Server, caller: Who) -> Response:
    """The caller's valid tokens, or everyone's for an administrator."""
    return reply(await server.read(lambda lab: tokens.views(lab, caller)))


@router.delete("/tokens/{id}", response_model=wire.Token, tags=["tokens"])
async def revoke_token(server: Server, caller: Who, id: int) -> Response:
    return reply(await server.change(lambda lab: tokens.revoke(lab, caller, id), _result))
