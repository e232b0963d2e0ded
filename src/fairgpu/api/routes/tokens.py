"""The routes /v1/tokens and /v1/sign-in, which makes the one-time links of `fairgpu open` and signs out."""

import secrets
from typing import NamedTuple

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from fairgpu import wire
from fairgpu.api import identity
from fairgpu.api.bodies import TokenBody
from fairgpu.api.bridge import Server, as_is, reply
from fairgpu.api.identity import Bearer, SignedOut, Who, is_root_or_server, on_socket, session_of
from fairgpu.controller import tokens
from fairgpu.errors import BadInput, Forbidden
from fairgpu.state.clock import iso
from fairgpu.units import MINUTE, SECOND

router = APIRouter(prefix="/v1", tags=["tokens"])


@router.post("/tokens", response_model=wire.NewToken, status_code=201)
async def create_token(request: Request, server: Server, caller: Who, body: TokenBody = TokenBody()) -> Response:  # noqa: B008
    if session_of(request):
        raise Forbidden("a browser's session may not make a token, which would outlive it: run `fairgpu token create`")
    if request.app.state.multi_user:
        remedy = "a token must name the account that its jobs will run as"
        await run_in_threadpool(identity.check_job_account, body.user or caller.name, remedy)
    is_for_another = body.user not in (None, caller.name)
    if request.app.state.unix_users and is_for_another and not is_root_or_server(request, caller.name):
        raise Forbidden("a token runs jobs as its account, so only root may create one for someone else")
    # Otherwise an administrator could make a token in the owner's name.
    if is_root_or_server(request, body.user or caller.name):
        identity.may_run_code(request, caller)
    lifetime = round(body.lifetime * SECOND)
    token = await server.change(lambda lab: lab.tokens.create(caller, body.user, body.name, lifetime), as_is)
    return reply(token, 201)


@router.get("/tokens", response_model=list[wire.Token])
async def list_tokens(server: Server, caller: Who) -> Response:
    """The caller's valid tokens, or everyone's for an administrator."""
    return reply(await server.read(lambda lab: lab.tokens.views(caller)))


@router.delete("/tokens/{id}", response_model=wire.Token)
async def revoke_token(server: Server, caller: Who, id: int) -> Response:
    return reply(await server.change(lambda lab: lab.tokens.revoke(caller, id), as_is))


LINK_LIFETIME = 5 * MINUTE
MAX_LINKS_PER_USER = 20


class Link(NamedTuple):
    user: str
    parent: str  # This is the digest of the token that asked for the link. It is empty on the Unix socket.
    expires: int


class Links:
    """The unused sign-in links. They are too short-lived to be worth storing. Only the event loop uses this."""

    def __init__(self) -> None:
        self._by_code: dict[str, Link] = {}

    def add(self, link: Link, now: int) -> str:
        theirs = [code for code, old in self._by_code.items() if old.user == link.user]
        dropped = theirs[: -(MAX_LINKS_PER_USER - 1)]  # The user's oldest links make room for this one.
        self._by_code = {code: old for code, old in self._by_code.items() if old.expires > now and code not in dropped}
        self._by_code[code := secrets.token_urlsafe(24)] = link
        return code

    def spend(self, code: str, now: int) -> Link:
        link = self._by_code.pop(code, None)
        if link is None or link.expires <= now:
            raise SignedOut("that link has been used, or has expired")
        return link


@router.post("/sign-in", response_model=wire.SignInLink, status_code=201)
async def create_link(request: Request, server: Server, caller: Who, bearer: Bearer) -> Response:
    """A link that signs one browser in as the caller."""
    state, now = request.app.state, server.controller.clock.now()
    if not identity.is_program(request, bearer):
        raise Forbidden("a browser cannot sign another in: run `fairgpu open`")
    if state.port_url is None:
        raise BadInput("this server has no port, so no dashboard: restart it with --port 8080. Running jobs carry on")
    if state.sign_in.url or on_socket(request):
        origin = state.sign_in.url or state.port_url.replace("//0.0.0.0:", "//localhost:").replace("[::]", "localhost")
    else:
        identity.check_host(request)
        origin = identity.own_origin(request)
    link = Link(caller.name, tokens.digest(bearer.credentials) if bearer else "", now + LINK_LIFETIME)
    url = f"{origin}/sign-in?code={state.links.add(link, now)}"
    return reply(wire.SignInLink(url=url, user=link.user, expires=iso(link.expires)), 201)


@router.delete("/sign-in", status_code=204)
async def sign_out(request: Request, server: Server, caller: Who) -> Response:
    """End the calling browser's session."""
    if cookie := identity.cookie_of(request):
        await server.change(lambda lab: lab.tokens.end_session(cookie), as_is)
    response = Response(status_code=204)
    response.delete_cookie(identity.cookie_name(request))
    return response
