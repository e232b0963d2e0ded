"""/v1/sign-in: the one-time links of `fairgpu open`, and signing out."""

import secrets
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from fairgpu import wire
from fairgpu.api import origins
from fairgpu.api.bridge import Server, reply
from fairgpu.api.identity import Bearer, SignedOut, Who, cookie_name, on_socket, session_of
from fairgpu.controller import tokens
from fairgpu.controller.clock import iso
from fairgpu.errors import BadInput, Forbidden
from fairgpu.units import MINUTE

LINK_LIFETIME = 5 * MINUTE
MAX_LINKS_PER_USER = 20
router = APIRouter(prefix="/v1", tags=["tokens"])


class Link(NamedTuple):
    user: str
    parent: str  # the digest of the token that asked for it; empty on the socket
    expires: int


class Links:
    """They are too short-lived to be worth storing. Only the event loop uses this."""

    def __init__(self) -> None:
        self._by_code: dict[str, Link] = {}

    def add(self, link: Link, now: int) -> str:
        theirs = [code for code, old in self._by_code.items() if old.user == link.user]
        dropped = theirs[: -(MAX_LINKS_PER_USER - 1)]  # the oldest, to leave room for this one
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
    if not bearer and not on_socket(request):
        raise Forbidden("a browser cannot sign another in: run `fairgpu open`")
    if state.port_url is None:
        raise BadInput("this server has no port, so no dashboard: restart it with --port 8080. Running jobs carry on")
    if state.sign_in.url or on_socket(request):
        origin = state.sign_in.url or state.port_url.replace("//0.0.0.0:", "//localhost:").replace("[::]", "localhost")
    else:
        origins.check_host(request)
        origin = origins.own_origin(request)
    link = Link(caller.name, tokens.digest(bearer.credentials) if bearer else "", now + LINK_LIFETIME)
    url = f"{origin}/sign-in?code={state.links.add(link, now)}"
    return reply(wire.SignInLink(url=url, user=link.user, expires=iso(link.expires)), 201)


@router.delete("/sign-in", status_code=204)
async def sign_out(request: Request, server: Server, caller: Who) -> Response:
    """End the calling browser's session."""
    if cookie := session_of(request):
        await server.change(lambda lab: tokens.end_session(lab, cookie), lambda *_: None)
    response = Response(status_code=204)
    response.delete_cookie(cookie_name(request))
    return response
