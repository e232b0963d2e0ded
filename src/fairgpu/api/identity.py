"""Who is calling. The kernel says so on the Unix socket; on TCP a bearer token, a trusted proxy or a cookie does.

Loopback is no identity.
"""

import os
import pwd
from collections.abc import Awaitable, Callable
from functools import cache
from ipaddress import ip_address
from typing import Annotated

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from fairgpu import wire
from fairgpu.api import accounts, origins
from fairgpu.api.connections import UNIX_PEER, address_of
from fairgpu.config.sign_in import SignIn
from fairgpu.controller import tokens
from fairgpu.controller.controller import Controller
from fairgpu.controller.lab import Caller
from fairgpu.errors import Forbidden

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class SignedOut(Forbidden):
    pass


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # usual in containers
        return f"uid{uid}"


_admin_name = cache(user_name)  # root and the server's account keep their names, and a lookup reads files


def cookie_name(request: Request) -> str:
    """Browsers share cookies among a host's ports, and one person may have tunnels to several servers."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"fairgpu-{port}" if port.isdecimal() else "fairgpu"


def on_socket(request: Request) -> bool:
    return request.client is not None and request.client.host == UNIX_PEER


async def identify(request: Request, bearer: Bearer) -> Caller:
    """It also counts the request against the caller's allowances."""
    try:
        if request.app.state.multi_user:  # accounts may be in a directory that is slow to answer
            caller = await run_in_threadpool(_caller, request, bearer)
        else:
            caller = _caller(request, bearer)
    except Forbidden:
        request.app.state.allowances.count_failure(address_of(request.client))
        raise
    request.app.state.allowances.admit(caller.name, request.scope)
    if request.scope["scheme"] in ("ws", "wss"):  # Each leads into a job, and so to its account.
        may_run_code(request, caller)
    return caller


def _caller(request: Request, bearer: Bearer) -> Caller:
    controller: Controller = request.app.state.controller
    controller.store.must_lead()  # or what it knows of tokens, and of all else, may be stale
    multi_user = request.app.state.multi_user
    if bearer:
        name = tokens.owner_of(controller.lab, bearer.credentials, controller.clock.now())
        if name is None:
            raise SignedOut("that token is unknown, expired or revoked: get another with `fairgpu token create`")
        if multi_user:
            accounts.must_be_ordinary(name, "this token is of no use")
    elif request.client and on_socket(request):
        uid = request.client.port
        if uid in (0, os.geteuid()):
            return Caller(_admin_name(uid), admin=True)
        name = user_name(uid)
        if not multi_user:
            raise SignedOut(f"this socket is private to {user_name(os.geteuid())}: ask them for a token")
        accounts.must_be_named(uid, name)
    elif name := _vouched_for(request) or _signed_in(request, controller):
        origins.check_host(request)
        origins.check_origin(request)
    else:
        raise SignedOut("a token is needed: run `fairgpu token create` on the server and set FAIRGPU_TOKEN")
    admin = is_root_or_server(request, name) or name in request.app.state.sign_in.admins
    return Caller(name, admin, sees_commands=admin or not multi_user)


def only_owner_submits(request: Request) -> bool:
    state = request.app.state
    return bool(state.controller.executor.inherits_env and not (state.multi_user or state.share_account))


def may_run_code(request: Request, caller: Caller) -> None:
    """On a personal server, whoever runs a job has the owner's files, and every secret in the database."""
    if not only_owner_submits(request) or on_socket(request):
        return
    owner = _admin_name(os.geteuid())
    if caller.name != owner:
        raise Forbidden(
            f"this is {owner}'s personal server, where {caller.name}'s jobs would run as {owner} and could read "
            f"everyone's secrets. Ask {owner} to restart it with --multi-user, which runs each job as its submitter, "
            "or with --share-account"
        )
    if getattr(request.state, "vouched_for", False):
        raise Forbidden(f"single sign-on does not prove that you have the Unix account {owner}: use a token of yours")


def is_root_or_server(request: Request, name: str) -> bool:
    """The name `root` says nothing of Unix, unless the server has multi-user mode."""
    return name == _admin_name(os.geteuid()) or (request.app.state.multi_user and name == _admin_name(0))


def seen_by(caller: Caller, job: wire.Job) -> wire.Job:
    """People put secrets in command lines."""
    return job if caller.sees_commands or job["user"] == caller.name else {**job, "command": [], "output": None}


def session_of(request: Request) -> str | None:
    """The cookie that `identify` went by, if it went by one."""
    return getattr(request.state, "session", None)


def _signed_in(request: Request, controller: Controller) -> str | None:
    cookie = request.cookies.get(cookie_name(request), "")
    if session := tokens.session(controller.lab, cookie, controller.clock.now()):
        request.state.session = cookie
    return session.owner if session else None


def _vouched_for(request: Request) -> str | None:
    settings: SignIn = request.app.state.sign_in
    if settings.proxy is None or request.client is None:
        return None
    peer = ip_address(request.client.host)
    peer = getattr(peer, "ipv4_mapped", None) or peer
    names = request.headers.getlist(settings.proxy.header)
    if not any(names) or not any(peer in network for network in settings.proxy.addresses):
        return None
    name = names[0].encode("latin-1").decode(errors="surrogateescape").strip()
    if len(names) > 1 or "," in name or len(name) > 128 or not name.isprintable():
        raise Forbidden(f"{settings.proxy.header} must hold one name: have the proxy replace it, not add to it")
    if request.app.state.multi_user:
        accounts.must_be_elsewhere(str(peer))
        accounts.must_be_ordinary(name, "ask an administrator for an account")
    request.state.vouched_for = True
    return name


class _Identified(HTTPBearer):
    """A dependency that has none of its own: FastAPI takes longer to solve each one than we take to identify."""

    def __init__(self, find: Callable[[Request, HTTPAuthorizationCredentials | None], Awaitable[Caller]]) -> None:
        super().__init__(scheme_name="HTTPBearer", auto_error=False)
        self._find = find

    async def __call__(self, request: Request) -> Caller:  # type: ignore[override]
        return await self._find(request, await super().__call__(request))


async def _submitter(request: Request, bearer: Bearer) -> Caller:
    caller = await identify(request, bearer)
    if session_of(request):  # a browser sends its cookie to every port of this host, and so to anyone's job
        raise Forbidden("a browser's session may not submit jobs: use `fairgpu submit`, or a token")
    may_run_code(request, caller)
    if request.app.state.multi_user:
        await run_in_threadpool(accounts.must_be_ordinary, caller.name, "submit from your own account")
    return caller


Who = Annotated[Caller, Depends(_Identified(identify))]
Submitter = Annotated[Caller, Depends(_Identified(_submitter))]
